"""Answers the hooked calls, and decides for each whether it is recorded or runs for real."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor

from gpuaug.interop.to_rgb import converts_to_rgb
from gpuaug.interop.translator import Form
from gpuaug.takeover import arguments as call_arguments
from gpuaug.takeover import arrays, causes, hooks, keywords, undecoded
from gpuaug.takeover.arguments import Arguments
from gpuaug.takeover.calls import Call, Item, promise_of, run_steps
from gpuaug.takeover.functions import Functions
from gpuaug.takeover.input_image import InputImage, described, form_of
from gpuaug.takeover.pending import Pending
from gpuaug.takeover.snapshot import Snapshot
from gpuaug.takeover.steps import (
    Segment,
    Step,
    first_segment,
    in_turn,
    is_albumentations,
    is_known,
    leaves,
    objection_to,
    placement,
    refusal,
)
from gpuaug.takeover.survey import Survey
from gpuaug.takeover.undecoded_arrays import UndecodedArray

_MOST_CHAINS = 128


class Chain:
    """What we know of one of the user's chains, for as long as its `snapshot` holds.

    Attributes:
        outcomes: By the first step that is ours and the image's form there, the class and dtype that the real
            steps have ended in. They say what to promise when a step that we lack comes last.
    """

    def __init__(self, real: Any) -> None:
        self.real, self.steps = real, tuple(map(Step, in_turn(real)))
        self.snapshot = Snapshot([real], ignored=[step.real for step in self.steps if not step.is_pure])
        self.generators = frozenset().union(*(step.generators for step in self.steps))
        self.own_generator = getattr(real, "py_random", None) if is_albumentations(real) else None
        self.seed = _seed_of(real) if self.own_generator else 0
        self.channels = {
            step.num_output_channels for step in leaves(real) if hasattr(step, "num_output_channels")
        }
        self.needs_colour = _needs_colour(list(leaves(real)))
        self.objection = objection_to(real)
        self.is_for_images = any(is_known(leaf) or objection_to(leaf) for leaf in leaves(real))
        self.outcomes: dict[tuple[int, Form], tuple[type, torch.dtype]] = {}
        self._segments: dict[tuple[int, Form], Segment | None] = {}

    def segment(self, start: int, form: Form) -> Segment | None:
        if (start, form) not in self._segments:
            self._segments[start, form] = first_segment(self.steps[start:], form)
        return self._segments[start, form]


class Listener:
    """Serves one process's share of an epoch, or of several with persistent workers.

    Attributes:
        item: The call of the dataset that is under way.
        reseeds: The dataset counts on the global generators, so random chains run for real.
        defers_steps: Steps that we lack may wait for the whole batch, so that those before them are ours.
        gives_arrays: A chain that ends in an array may be recorded.
        placements: Where the steps of each chain run.
        files: A checksum of the JPEGs that were opened, by which a stream is known again.
    """

    item: Item

    def __init__(self, survey: Survey, collates_arrays: bool = False) -> None:
        self.reseeds, self._makes_chains = survey.restores, survey.makes_chains
        self.defers_steps = self.defers_decoding = self.moves_targets = True
        self.placements: dict[Any, str] = {}
        self.files = 0
        self._chains: dict[int, Chain] = {}
        self.defers_arrays, self._collates_arrays = True, collates_arrays
        self._array_use = use = survey.arrays
        self.gives_arrays = not isinstance(use, str) and use.takes_results
        self._functions = None if isinstance(use, str) else Functions(use, self._copies)
        seeds = [_seed_of(chain) for chain in survey.chains if is_albumentations(chain)]
        # Twins must draw alike, and a stream's positions are only a forecast.
        self._may_plan = len(set(seeds)) == len(seeds) and not survey.is_stream
        self.handlers: hooks.Handlers = {
            **(self._functions.handlers if self._functions else {}),
            **{(kind, "__call__"): self._on_call for kind in survey.kinds},
            (JpegImageFile, "load"): self._on_load,
        }

    def learn_from(self, item: Item) -> None:
        """Give no more stand-ins of a kind that has cost more than it saved."""
        self.reseeds |= item.reseeds
        self.moves_targets &= not item.touched_a_target
        self.defers_arrays &= not item.needs_real_arrays
        self.gives_arrays &= self.defers_arrays and not item.touched_an_array

    def _copies(self) -> list[Any] | None:
        return self.item.images if self.defers_decoding and self.defers_arrays else None

    def _on_load(self, image: Any, load: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return image.load() if self._defer(image) else load(*args, **kwargs)

    def _defer(self, image: Any) -> bool:
        if is_deferred := self.defers_decoding and undecoded.defer(image, self.item.images):
            self.files = zlib.crc32(image.jpeg.data[-32:], self.files)
        return is_deferred

    def _on_call(self, real: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        chain, run = self._chain_of(real), functools.partial(arrays.with_arrays, run)
        if cause := self._doubt(chain):
            self._refuse(chain, cause)
            return run(*args, **kwargs)
        if is_albumentations(real):
            return self._keywords(chain, run, args, kwargs)
        if kwargs or not args or not chain.steps:
            return run(*args, **kwargs)
        if len(args) > 1 or isinstance(args[0], dict | list | tuple):
            return self._with_targets(chain, run, arrays.realised(args, "beside targets"))
        if isinstance(args[0], Pending) and (call := self._continued(chain, args[0])):
            return call.stand_ins()[0]
        return self._image(chain, args[0], 0)

    def _chain_of(self, real: Any) -> Chain:
        known = self._chains.get(id(real))
        if known is not None and known.own_generator not in (None, getattr(real, "py_random", None)):
            self.reseeds = True
        if known is None or not known.snapshot.holds():
            if len(self._chains) >= _MOST_CHAINS:
                self._chains.clear()
            known = self._chains[id(real)] = Chain(real)
        return known

    def _doubt(self, chain: Chain) -> str | None:
        item = self.item
        if chain.objection:
            return f"In the dataset's transform, {chain.objection}."
        if torch.get_default_dtype() != torch.float32:
            return causes.DEFAULT_DTYPE
        if chain.own_generator is not None:
            self.reseeds |= self._makes_chains and chain.real.seed is not None
            twin = item.seeded.setdefault(chain.seed, chain.real)
            if twin is not chain.real:
                for call in [call for call in item.calls if call.results is None]:
                    item.run_for_real(call, causes.SAME_SEED)
                return causes.SAME_SEED
        is_random = chain.generators or chain.own_generator is not None
        return causes.RESEEDS if self.reseeds and is_random else None

    def _image(self, chain: Chain, value: Any, start: int) -> Any:
        """Run the real steps, until all the rest can be ours."""
        steps, first, obstacle = chain.steps, None, None
        for at in range(start, len(steps)):
            form = form_of(value)
            if form is not None and (segment := chain.segment(at, form)) is not None:
                if at + segment.count == len(steps):
                    promised = self._promise(segment, is_alone=at == 0)
                    call = promised and self._record(chain, at, value, form, segment, promised)
                    obstacle = obstacle or (None if promised else self._ending(segment))
                elif all(step.is_pure for step in steps[at:]):
                    first, promised = first or (at, form), chain.outcomes.get((at, form))
                    may_wait = self.defers_steps and promised and first == (at, form)
                    call = self._record(chain, at, value, form, None, promised) if may_wait else None
                else:
                    call = None
                if call:
                    self._learn(chain, first, call.promised)
                    return call.stand_ins()[0]
                if self.reseeds and chain.generators:
                    self._refuse(chain, causes.RESEEDS)
                    return run_steps(steps[at:], value)
            elif form is not None:
                obstacle = causes.unknown(refusal(steps[at], form) + causes.IMPURE * (not steps[at].is_pure))
            before, value = value, steps[at](value)
            if form is None and steps[at].is_known:
                obstacle = causes.unusable(described(before))
        if not (isinstance(value, Tensor) and self._learn(chain, first, (type(value), value.dtype))):
            self._refuse(chain, obstacle or causes.unusable("floats outside 0 to 1"))
        return value

    def _promise(self, segment: Segment, is_alone: bool) -> tuple[type, torch.dtype | None] | None:
        """A chain that ends in a PIL image is recorded too, for another may follow it."""
        container = segment.form.container
        if container == "array" or not (is_alone if container == "PIL" else segment.is_worth_it):
            return None
        return promise_of(container, segment.form.dtype)

    def _ending(self, segment: Segment) -> str:
        kinds = {"array": "a NumPy array", "PIL": "a PIL image"}
        container = segment.form.container
        return causes.no_tensor(kinds[container]) if container in kinds else causes.TOO_LITTLE

    def _learn(self, chain: Chain, first: tuple[int, Form] | None, outcome: Any) -> bool:
        """After a real run: whether the steps from `first` on, which are pure, may wait next time."""
        if first is None or not self.defers_steps or not issubclass(outcome[0], Tensor):
            return False
        if first not in chain.outcomes:
            rest = [chain.segment(at, first[1]) for at in range(first[0], len(chain.steps))]
            is_worth_it = any(
                s and s.is_worth_it_on_the_host and at + s.count < len(rest) for at, s in enumerate(rest)
            )
            is_as_it_was = chain.snapshot.holds() and chain.own_generator is None
            if not (is_worth_it and is_as_it_was and self._in_order(chain)):
                return False
            chain.outcomes[first] = outcome
            if (chain.steps, False) not in self.placements:
                self._note_placement(chain, *first, defers=True)
        return True

    def _in_order(self, chain: Chain) -> bool:
        self.reseeds |= not self.item.watch.are_in_order(chain.generators)
        return not (self.reseeds and chain.generators)

    def _record(
        self,
        chain: Chain,
        start: int,
        image: Any,
        form: Form,
        segment: Segment | None,
        promised: Any,
        **more: Any,
    ) -> Call | None:
        if type(image) is JpegImageFile:
            self._defer(image)
        if not self._in_order(chain) or (source := InputImage.of(image, form)) is None:
            return None
        if source.channels == 1 and chain.needs_colour:
            if start == 0:
                self._refuse(chain, causes.GREY)
            return None
        self._note_placement(chain, start, form, defers=segment is None)
        return self._add(chain, self.item.shared(source), chain.steps[start:], segment, promised, **more)

    def _note_placement(self, chain: Chain, start: int, form: Form, defers: bool) -> None:
        """One that defers steps replaces the one from before, when the chain was only rehearsed."""
        if (chain.steps, defers) not in self.placements and len(self.placements) < _MOST_CHAINS:
            self.placements.pop((chain.steps, False), None)
            self.placements[chain.steps, defers] = placement(chain.steps, start, form, defers)

    def _add(
        self,
        chain: Chain,
        source: InputImage,
        steps: Any,
        segment: Segment | None,
        promised: Any,
        kind: type[Call] = Call,
        **more: Any,
    ) -> Call:
        states = self.item.watch.jump(frozenset().union(*(step.generators for step in steps)))
        call = kind(self.item, source, steps, segment, chain.snapshot, promised, states, **more)
        self.item.calls.append(call)
        return call

    def _continued(self, chain: Chain, given: Pending) -> Call | None:
        """One call for two chains in a row, as in a hand-written `Compose`."""
        parent: Call = given.promise
        if (
            parent.results is not None
            or parent.segment is None
            or parent.arguments
            or parent.item is not self.item
        ):
            return None
        steps = parent.steps + chain.steps
        segment = first_segment(steps, parent.source.form) if parent.snapshot.holds() else None
        if segment is None or segment.count < len(steps) or segment.form.container == "array":
            return None
        if given.has_attributes or not self._in_order(chain):
            return None
        self.placements.pop((parent.steps, False), None)
        self.placements[steps, False] = f"batch-wise: {', '.join(step.name for step in steps)}"
        promised = promise_of(segment.form.container, segment.form.dtype)
        return self._add(chain, parent.source, steps, segment, promised, parent=parent)

    def _with_targets(self, chain: Chain, run: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """v2's `chain(image, target)`. Steps that we lack run at once, with all before them."""
        is_v2 = ".v2." in type(chain.real).__module__
        if len(args) > 1 and not is_v2:
            return run(*args)
        inputs, obstacle = args if len(args) > 1 else args[0], causes.TARGETS
        for at, step in enumerate(chain.steps):
            if all(later.is_known for later in chain.steps[at:]):
                if not isinstance(inputs, dict | list | tuple):
                    return self._image(chain, inputs, at)
                if isinstance(arguments := self._record_arguments(chain, at, inputs), str):
                    self._refuse(chain, arguments)
                    return run_steps(chain.steps[at:], inputs)
                if arguments:
                    return arguments
            elif not step.is_known:
                obstacle = causes.unknown(f"{step.name} has no batch-wise form")
            inputs = step(*inputs) if len(args) > 1 else step(inputs)
        self._refuse(chain, causes.RESEEDS if self.reseeds and chain.generators else obstacle)
        return inputs

    def _record_arguments(self, chain: Chain, start: int, inputs: Any) -> Any:
        """The stand-ins; or why the real steps must run from here; or `None` to try a later start."""
        arguments: Arguments | None = call_arguments.find_images(inputs)
        if arguments is None or (form := form_of(image := arguments.leaves[arguments.image_at])) is None:
            return None
        segment, steps = chain.segment(start, form), chain.steps[start:]
        if segment is None or segment.count < len(steps) or not (promised := self._promise(segment, False)):
            return None
        if isinstance(image, Tensor) and not segment.resamples:  # taking the targets along would cost more
            return causes.TOO_LITTLE
        if not call_arguments.choose_targets(arguments, inputs, steps, self.moves_targets):
            return None
        for at in arguments.further:
            if type(arguments.leaves[at]) is JpegImageFile:
                self._defer(arguments.leaves[at])
        if arguments.further and not (
            self.moves_targets and call_arguments.choose_images(arguments, steps, promised, segment.resamples)
        ):
            return None
        has_masks = any(target.kind.__name__ == "Mask" for target in arguments.targets.values())
        if has_masks and segment.resamples and not chain.generators:
            return causes.SCORED_MASK
        arguments.leaves[arguments.image_at] = None
        call = self._record(chain, start, image, form, segment, promised, arguments=arguments)
        return call and arguments.put_together(call.stand_ins())

    def _keywords(self, chain: Chain, run: Callable[..., Any], args: Any, data: dict[str, Any]) -> Any:
        """Albumentations' `chain(image=...)`. Real steps run until the rest can be ours, with the targets."""
        real, steps = chain.real, chain.steps
        if args or type(real).__name__ != "Compose" or real.p < 1 or real.save_applied_params:
            self._refuse(chain, causes.unknown("the Compose has p below 1, or saves its parameters"))
            return run(*args, **data)
        if "image" not in data and (frames := keywords.frames_of("images", data.get("images"))):
            result = self._keywords(
                chain, lambda image, **rest: run(**rest), (), {"image": frames[0], **data}
            )
            return {key: value for key, value in result.items() if key != "image"}
        waiting = {key: value for key, value in data.items() if keywords.are_files(real, key, value)}
        data = arrays.realised(data | dict.fromkeys(waiting), "as a chain's input") | waiting
        form = form_of(data.get("image"))
        kinds = {kind for key, kind in keywords.kinds_of(real, data).items() if key != "image"}
        if form is None or form.container != "array" or kinds & {*keywords.VOLUMES, "force_apply"}:
            self._refuse(chain, causes.unusable(described(data.get("image")) if form is None else "a volume"))
            return run(**data)
        if not kinds.isdisjoint(keywords.IMAGES):
            may_move = self.moves_targets and (self._may_plan or not real.processors)
            if (
                may_move
                and keywords.can_move(real, data)
                and self._tail(chain, data["image"], form, True) == 0
            ):
                return self._record_keywords(chain, 0, real, data) or run(**data)
            self._refuse(chain, causes.unusable("several images, and only some of its steps could be ours"))
            return run(**data)
        has_targets = bool(real.processors) or not kinds.isdisjoint(keywords.TARGETS)
        start = self._tail(chain, data["image"], form, moves=True)
        moves = has_targets and self.moves_targets and not keywords.leave_targets(steps[start:])
        moves = (
            moves
            and not (real.processors and (start or not self._may_plan))
            and keywords.can_move(real, data)
        )
        with_targets = start
        start = start if moves or not has_targets else self._tail(chain, data["image"], form, moves=False)
        if start == len(steps):
            last = chain.segment(start - 1, form) if steps else None
            cause = self._ending(last) if last else causes.unknown(refusal(steps[-1], form))
            if last and last.form.container == "array" and isinstance(self._array_use, str):
                cause = causes.needs_real_arrays(self._array_use)
            self._refuse(chain, causes.OWN_TARGETS if with_targets < start else cause)
            return run(**data)
        if not start and (moves or not has_targets):
            return self._record_keywords(chain, 0, real, data) or run(**data)
        data = keywords.through_first_steps(real, start, data)
        tail = keywords.last_steps(real, start)
        if moves or not has_targets:
            return self._record_keywords(chain, start, tail, data) or arrays.with_arrays(tail, **data)
        alone = {"image": data["image"]}
        result = self._record_keywords(chain, start, tail, alone) or arrays.with_arrays(tail, **alone)
        if steps[-1].name == "ToTensorV2":  # which converts masks too
            data = steps[-1].real(**data | {"image": np.zeros((1, 1, 3), np.uint8)})
        return data | result

    def _tail(self, chain: Chain, image: Any, form: Form, moves: bool) -> int:
        """The first of an Albumentations chain's steps from which on all can be ours."""
        is_file = type(image) is UndecodedArray
        for start in range(len(steps := chain.steps)):
            segment = chain.segment(start, form)
            if segment is None or start + segment.count < len(steps) or not segment.is_worth_it:
                continue
            if segment.form.container == "array":
                is_worth_it = segment.is_worth_it_on_the_host or (is_file and not start)
                fits = is_worth_it and image.shape[2:] == (3,) and self._may_give_arrays()
            else:
                fits = steps[-1].name == "ToTensorV2"
            if fits and (moves or keywords.leave_targets(steps[start:])):
                return start
        return len(steps)

    def _may_give_arrays(self) -> bool:
        return self.gives_arrays and self._functions is not None and self._functions.is_caller_known()

    def _record_keywords(self, chain: Chain, start: int, whole: Any, given: dict[str, Any]) -> Any:
        """`None` if `whole`, which is the chain from `start` on, must run for real."""
        image = given["image"]
        segment = (form := form_of(image)) and chain.segment(start, form)
        cause, data = causes.unusable(described(image)), keywords.hollowed(whole, given)
        whole.preprocess(data)  # which raises for bad targets, just as the call would
        if form and segment and start + segment.count == len(chain.steps):
            facts = {"whole": whole, "may_plan": self._may_plan, "gives_arrays": self._collates_arrays}
            promised = promise_of("Tensor", segment.form.dtype)
            call = self._record(
                chain, start, image, form, segment, promised, kind=keywords.KeywordCall, **facts
            )
            if isinstance(call, keywords.KeywordCall):
                channels = call.source.channels if chain.channels <= {call.source.channels} else None
                if result := call.answer(given, data, channels):
                    return result
                cause = self.item.calls.pop().cause or causes.KEYWORDS
                self.item.touched_a_target = True
        self._refuse(chain, cause)
        return None

    def _refuse(self, chain: Chain, cause: str) -> None:
        self.item.refused.append(cause if chain.is_for_images else None)


def _needs_colour(steps: list[Any]) -> bool:
    """Given a grey image and three means, one library broadcasts and another raises."""
    makes_colour = any(getattr(step, "num_output_channels", 1) == 3 for step in steps)
    makes_colour |= any(map(converts_to_rgb, steps))
    return not makes_colour and any(
        type(step).__name__ == "Normalize" and np.shape(getattr(step, "mean", 0)) == (3,) for step in steps
    )


def _seed_of(real: Any) -> int:
    """Albumentations' chains with one seed draw alike, and so do copies of one."""
    return real.seed or hash(real.py_random.getstate())
