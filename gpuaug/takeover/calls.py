"""The recorded calls of one `__getitem__`. Each is drawn with its batch, or else runs for real."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gpuaug.images import plain
from gpuaug.takeover import arrays, causes, hooks, pending
from gpuaug.takeover.arguments import Arguments
from gpuaug.takeover.generators import GeneratorWatch, rewound
from gpuaug.takeover.input_image import InputImage
from gpuaug.takeover.requests import JobOptions
from gpuaug.takeover.snapshot import Snapshot
from gpuaug.takeover.steps import Segment, Step
from gpuaug.takeover.undecoded import Undecoded


@dataclass(eq=False)
class Call:
    """Some `steps`, which have yet to be run on `source`.

    Attributes:
        segment: All the steps as ours; `None` if some must run per sample first.
        promised: The class and dtype of the result.
        generators: Those that the steps draw from, with their states at the time of the call.
        parent: The call whose result this one was given. Its steps come first in `steps`.
        slot: The sample that the result went into, and `number` which of its calls this is.
        draws: The slot and the turn that decide its draws, if they had to be fixed before that was known.
        results: The real ones, once there was a `cause` to make them.
        planned: What stands for them otherwise, once the batch is planned.
        copies: How many copies of its image were asked for. Each is a further part of the result.
    """

    item: "Item | None"
    source: InputImage
    steps: tuple[Step, ...]
    segment: Segment | None
    snapshot: Snapshot
    promised: tuple[type, torch.dtype | None]
    generators: dict[str, Any]
    arguments: Arguments | None = None
    parent: "Call | None" = None
    slot: int | None = None
    number: int = 0
    draws: tuple[int, int] | None = None
    results: list[Any] | None = None
    cause: str | None = None
    planned: Sequence[Any] = ()
    handles: list[weakref.ref[Any]] = field(default_factory=list)
    copies: int = 0

    def stand_ins(self) -> list[Any]:
        """What the user's code gets in place of the image, and of each target that moves."""
        targets = () if self.arguments is None else self.arguments.targets.values()
        kinds = [self.promised, *((target.kind, target.dtype) for target in targets)]
        made = [pending.pending(self, part, *kind) for part, kind in enumerate(kinds)]
        self.handles = [weakref.ref(stand_in) for stand_in in made]
        return made

    def copy(self) -> Any:
        """What a stream gets in place of a copy of the image, if there are no targets."""
        self.copies += 1
        return pending.pending(self, self.copies, Tensor, self.promised[1])

    def part(self, number: int) -> Any:
        """Of the real results, or else of the planned ones."""
        return self.results[number] if self.results else self.planned[0 if self.copies else number]

    def real(self, how: str, part: int = 0) -> Any:
        if self.results is None and self.item is None:  # A stream has held on to what it gave earlier.
            for link in (link for link in reversed(lineage(self)) if link.results is None):
                link.run(causes.touched(how))
        if self.results is None and self.item is not None:
            self.item.touched_a_target |= part > self.copies
            self.item.run_for_real(self, causes.touched(how))
        assert self.results is not None
        return self.results[part]

    def deliver(self, part: int) -> None:
        """This part of the result has gone into a sample."""

    def run(self, cause: str) -> None:
        """Run the real steps, as they were when they were called."""
        with self.snapshot.restored():
            self.results, self.cause = hooks.call(None, self._run), cause

    def _run(self) -> list[Any]:
        if self.parent is None:
            value, steps = self.source.original(), self.steps
        else:
            assert self.parent.results is not None
            value, steps = self.parent.results[0], self.steps[len(self.parent.steps) :]
        if self.arguments is None:
            image = run_steps(steps, value)
            return [image, *(plain(image).clone() for _ in range(self.copies))]
        # Given one tuple, a v2 step does just what it does with several arguments.
        return self.arguments.take_apart(run_steps(steps, self.arguments.put_together([value])))


def run_steps(steps: Sequence[Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


class Item:
    """What happens during one call of the dataset, which with `__getitems__` gives several samples.

    Attributes:
        refused: For each chain that ran at once, the cause, if there is one to tell.
        spoiled: Why the result cannot be trusted, so that the dataset must be called again.
        seeded: By seed, the Albumentations chain that has it.
        batch: Its batch's options and position. In that batch, the item has this `slot`.
    """

    def __init__(
        self, watch: GeneratorWatch, is_stream: bool, batch: tuple[JobOptions, Any], slot: int | None
    ) -> None:
        self.watch, self.is_stream, self.batch, self.slot = watch, is_stream, batch, slot
        self.calls: list[Call] = []
        self.images: list[weakref.ref[Any]] = []
        self.refused: list[str | None] = []
        self.spoiled: str | None = None
        self.seeded: dict[int, Any] = {}
        self.touched_a_target = self.touched_an_array = self.needs_real_arrays = self.reseeds = False

    def shared(self, source: InputImage) -> InputImage:
        """Several views of one image have one source."""
        last = self.calls[-1].source if self.calls else None
        return last if last is not None and last.same_as(source) else source

    def run_for_real(self, wanted: Call, cause: str) -> None:
        """Run a call, and with it those that would have drawn before it or are made from it."""
        is_random = any(call.generators for call in lineage(wanted))
        put_back = self.watch.undo_jumps() if is_random else set()
        due = {call for call in self.calls if call is wanted or (is_random and call.generators)}
        roots = {lineage(call)[-1] for call in due}
        for call in self.calls:
            if call.results is None and lineage(call)[-1] in roots:
                try:
                    with rewound({name: s for name, s in call.generators.items() if name not in put_back}):
                        call.run(cause)
                except Exception as error:  # which torch would have raised earlier, at the call
                    self.spoiled = causes.failed(error)
                    raise

    def adopt(self, call: Call) -> None:
        """A stream may give a result later than it made it, as from a shuffle's buffer."""
        for link in reversed(lineage(call)):
            if link.item is not None and link.item is not self:
                link.item.calls.remove(link)
                link.item = self
                self.calls.append(link)

    def settle(self) -> None:
        """We hold no stand-in any more. Make real those that a dataset does, and all in doubt."""
        if not self.watch.left_jumps_alone():  # The dataset counts on what its chains draw.
            self.reseeds = True
            for call in (call for call in self.calls if call.generators and call.results is None):
                self.run_for_real(call, causes.RESEEDS)
        self._make_survivors_real()
        if len(self.calls) > 1 or self.refused:
            self._run_doubtful()
        counts: dict[int | None, int] = {}
        for call in self.calls:
            call.number = counts[call.slot] = counts.get(call.slot, -1) + 1

    def close(self) -> None:
        """In a stream, the calls whose results have not been given yet stay open."""
        given = {link for call in self.calls if call.slot is not None for link in lineage(call)}
        for call in self.calls:
            call.item = self if self.is_stream and call not in given else None
        self.calls = [call for call in self.calls if call.item is self]

    def abandon(self) -> None:
        """Its result is of no use, but the dataset may later return what it has kept from this time."""
        self._make_survivors_real()
        self.close()

    def _make_survivors_real(self) -> None:
        if (
            self.is_stream
        ):  # Its generators hold on to all that they yield. Touching that still makes it real.
            return
        for call in self.calls:
            alive = [each for handle in call.handles if isinstance(each := handle(), pending.Pending)]
            if alive and call.results is None:
                self.run_for_real(call, causes.KEPT)
            call.handles = []
            for stand_in in alive:
                self.needs_real_arrays |= isinstance(stand_in, arrays.ArrayStandIn)
                pending.make_real(stand_in)
        for image in (reference() for reference in self.images):
            if isinstance(image, Undecoded):
                image.decode()
            elif isinstance(image, arrays.ArrayStandIn):
                self.needs_real_arrays = True
                arrays.give_to_holders(image, image.realised("kept"))

    def _run_doubtful(self) -> None:
        used = [call for call in self.calls if call.slot is not None]
        families: dict[Call, int] = {}
        sources: dict[int | None, set[InputImage]] = {}
        for call in used:
            root = lineage(call)[-1]
            families[root] = families.get(root, 0) + 1
            sources.setdefault(call.slot, set()).add(call.source)
        for call in used:
            has_company = len(sources[call.slot]) > 1 or (self.refused and len(sources) == 1)
            if call.results is not None:
                continue
            if families[lineage(call)[-1]] > 1:  # they must share the draws of their first steps
                self.run_for_real(call, causes.touched("as the input of several chains"))
            elif (
                has_company
                and (call.segment is None or call.segment.resamples)
                and call.source.looks_like_mask()
            ):
                self.run_for_real(call, causes.LOOKS_LIKE_MASK)


def lineage(call: Call) -> list[Call]:
    return [call] if call.parent is None else [call, *lineage(call.parent)]


def promise_of(container: str, dtype: torch.dtype | None) -> tuple[type, torch.dtype | None]:
    if container == "Image":
        from torchvision.tv_tensors import Image

        return Image, dtype
    return (pending.PendingImage, None) if container == "PIL" else (Tensor, dtype)  # an array is drawn as one
