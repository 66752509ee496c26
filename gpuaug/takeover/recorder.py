"""Calls the user's dataset, just as torch would, while a `Listener` records its chains.

    __getitem__ -> stand-ins -> the batch's calls, planned as jobs -> items with placeholders

The dataset is the user's own object, neither copied nor changed. Whenever a result is in doubt, the real
chain runs instead, as it was at the time of the call. Only if that raises, which it should have done inside
`__getitem__`, is the dataset called again, with nobody listening.

If the dataset leaves its images to a chain or a processor in `collate_fn`, that is recorded in the same way,
but it is never called again.
"""

import copy
import functools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug.errors import ImageError
from gpuaug.images import plain
from gpuaug.interop.timm_collate import for_any_device
from gpuaug.interop.transformers import model_of
from gpuaug.pipeline.placeholders import Placeholder
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import arrays, causes, hooks, pending, per_sample, processors, requests
from gpuaug.takeover.arguments import Target
from gpuaug.takeover.batched_notes import apply_notes
from gpuaug.takeover.call_tape import CallTape
from gpuaug.takeover.calls import Call, Item, lineage, promise_of, run_steps
from gpuaug.takeover.generators import GeneratorWatch
from gpuaug.takeover.listener import Listener
from gpuaug.takeover.pending import Pending, PendingImage, PendingTensor
from gpuaug.takeover.report import Report
from gpuaug.takeover.requests import JobOptions
from gpuaug.takeover.snapshot import ChangedError
from gpuaug.takeover.stream_tape import StreamTape, Yielded
from gpuaug.takeover.survey import Survey
from gpuaug.takeover.tape import Tape, asks_for_types, tape_of
from gpuaug.takeover.timm_datasets import TimmChains
from gpuaug.takeover.undecoded import Undecoded, is_from_decoding
from gpuaug.takeover.undecoded_arrays import UndecodedArray
from gpuaug.targets.trees import replaced

# Listening has a price, so it stops after this many samples in a row for which it was in vain.
_PATIENCE = 64
# It also stops if the dataset had to be called again this often, and for this share of its samples.
_MOST_REPEATS, _MOST_REPEATED = 3, 1 / 8


Fetch = Callable[..., Any]
"""Gives a batch's items. With an argument, it calls that with each method of the dataset, index and slot."""
_Plan = Callable[[list[Call]], Tape | None]


@dataclass(slots=True)
class _Result:
    """Marks where a `part` of a call's result went: 0 is the image."""

    call: Call
    part: int


@dataclass
class _Recording:
    """Of a batch's calls of the dataset or, if it has a `plan`, of its call of `collate_fn`."""

    size: int
    batch: tuple[JobOptions, BatchPosition | None]
    may_repeat: bool
    plan: _Plan | None = None
    tapes: list[CallTape] = field(default_factory=list)
    watch: GeneratorWatch = field(default_factory=GeneratorWatch)
    calls: list[Call] = field(default_factory=list)
    refused: list[str | None] = field(default_factory=list)


class Recorder:
    """Serves one process. `files` is a checksum of the JPEGs that were opened for the last batch."""

    def __init__(self, survey: Survey, dataset: Any = None, collate_fn: Any = None) -> None:
        self._listener: Listener | None = (listener := Listener(survey, collate_fn is default_collate))
        self._collate_fn, self._collates = collate_fn, survey.collates and not asks_for_types(collate_fn)
        self._timm = TimmChains(dataset, collate_fn)
        self._tape: CallTape | None = None
        models = {kind: model for kind in survey.kinds if (model := model_of(kind))}
        self._pads = {(kind, "pad"): processors.on_pad for kind, model in models.items() if model.pads}
        self._has_processors = bool(models)
        chains = {
            key: self._timm.around(functools.partial(self._on_chain, handler))
            for key, handler in listener.handlers.items()
            if key[0] in survey.kinds
        }
        calls = {(kind, name): self._on_processor for kind in models for name in ("__call__", "preprocess")}
        formats = _FORMATS if survey.is_stream and "datasets" in sys.modules else {}
        self._handlers: hooks.Handlers = {**listener.handlers, **chains, **calls, **self._pads, **formats}
        self._is_stream, self.files = survey.is_stream, 0
        self._final_cause: str | None = None
        # A stream's batch may have no calls, because they were made before it or out of our hearing.
        self._earlier_cause = causes.UNHEARD if survey.is_stream and survey.decodes else None
        self._suits_stand_ins = False
        self._in_vain = self._decoded_in_vain = self._samples = self._repeats = self._repeated = 0

    def record(
        self, fetch: Fetch, size: int, options: JobOptions, position: BatchPosition | None
    ) -> tuple[Any, Tape | None, Report]:
        """A batch's items. If they have placeholders, the tape has the jobs that will fill those.

        Without a `position` the batch is only passed over, and nothing is planned.
        """
        self.files = 0
        if (listener := self._listener) is None:
            return fetch(), None, Report(0, size, self._final_cause, is_final=True)
        self._samples += size
        recording = _Recording(size, (options, position), may_repeat=not self._is_stream)
        items = self._fetch(listener, fetch, recording)
        self.files = listener.files
        if position is None:
            return items, None, Report()
        plan = functools.partial(self._plan, options=options, position=position)
        items, tape, recorded, reasons = self._resolve(listener, fetch, recording, items, plan)
        if self._is_stream:
            reasons = [cause and cause.replace("__getitem__ ", "The stream ") for cause in reasons]
            if recording.calls and self._earlier_cause == causes.UNHEARD:
                self._earlier_cause = causes.KEPT
        if tape is not None:
            tape.handlers = self._pads
        elif self._timm.has_swapped or (self._collates and self._listener):
            given = [i for i in items if not isinstance(i, ImageError)] if type(items) is list else items
            if not (isinstance(items, ImageError) or (type(items) is list and items and not given)):
                collate_fn = for_any_device(self._collate_fn) or self._collate_fn
                fetch = functools.partial(_collate, collate_fn, given)
                recording = _Recording(size, (options, position), may_repeat=False, plan=plan)
                batch = self._fetch(listener, fetch, recording)
                batch, tape, recorded, more = self._resolve(listener, fetch, recording, batch, plan)
                (tape := tape or Tape()).collated = (batch,)
                reasons += [cause and cause.replace("__getitem__ ", "collate_fn ") for cause in more]
        return items, tape, self._report(size, recorded, reasons)

    def _fetch(self, listener: Listener, fetch: Fetch, recording: _Recording) -> Any:
        listener.files = 0
        with hooks.installed(self._handlers):
            items = fetch(functools.partial(self._listen, listener, recording))
        recording.watch.end_batch()
        return items

    def _resolve(
        self, listener: Listener, fetch: Fetch, recording: _Recording, items: Any, plan: _Plan
    ) -> tuple[Any, Tape | None, list[Call], list[str | None]]:
        """The items with placeholders, their tape, the calls that are ours, and a cause for each other."""
        calls = dict.fromkeys(recording.calls)  # A stream's call is also listed by the item that gives it.
        used = [call for call in calls if call.slot is not None or call.results is not None]
        recorded = [call for call in used if call.results is None]
        reasons = [*(call.cause for call in used if call.results is not None), *recording.refused]
        try:
            tape = plan(recorded)
        except Exception as error:  # A real chain raises, which the dataset may be prepared for.
            if not recording.may_repeat:
                raise
            listener.defers_steps &= not isinstance(error, ChangedError)
            self._count_repeat(cause := causes.failed(error), recording.size)
            return fetch(), None, [], [*reasons, *[cause] * len(recorded)]
        reasons += [call.cause for call in recorded if call.cause]
        items = replaced(items, _Result, lambda at: at.call.part(at.part))
        if self._has_processors or recording.tapes:
            (whole := tape or Tape()).calls += [call for each in recording.tapes for call in each.bind()]
            copies: dict[Any, Any] = {}
            items = replaced(items, Yielded, lambda at: at.tape.copy_to(whole, at.part, copies))
            items = items if tape else whole.finish(items)
        return items, tape, [call for call in recorded if not call.cause], reasons

    def _on_chain(self, handler: hooks.Handler, chain: Any, run: Any, args: Any, kwargs: Any) -> Any:
        if self._tape is None:
            return handler(chain, run, args, kwargs)
        if args and tape_of(args[0]):  # The tape notes what the real steps do.
            return run(*args, **kwargs)
        return self._tape.adopt(handler(chain, run, args, kwargs))

    def _on_processor(self, processor: Any, run: Any, args: Any, kwargs: Any) -> Any:
        assert self._listener is not None and self._tape is not None
        return processors.on_call(self._listener, self._tape, processor, run, args, kwargs)

    def _listen(
        self, listener: Listener, recording: _Recording, get: Any, index: Any, slot: int | None
    ) -> Any:
        if self._listener is None:
            return get(index)
        listener.item = item = Item(
            recording.watch, self._is_stream and not recording.plan, recording.batch, slot
        )
        run, tape = functools.partial(hooks.call, self._handlers, get), None
        if self._has_processors or recording.plan:
            kind = StreamTape if item.is_stream else CallTape
            self._tape = tape = kind(item, slot, recording.size, recording.plan)
            run = functools.partial(tape.run, run)
        try:
            # No name holds the dataset's own result, so its stand-ins live on only if the user has them.
            result = _marked(run(index), slot, item)
            if recording.plan:  # We hold the items, so their images would seem to have been kept.
                item.images.clear()
            item.settle()
        except Exception as error:
            # It is the dataset's own, unless we have made it come late or stand-ins may be to blame.
            is_ours = item.spoiled or is_from_decoding(error) or (item.calls and not self._suits_stand_ins)
            item.needs_real_arrays |= bool(item.images or item.calls) and arrays.is_refusal(error)
            if not (recording.may_repeat and (is_ours or item.needs_real_arrays)):
                item.abandon()
                raise
            item.spoiled = item.spoiled or causes.failed(error)
        finally:
            del listener.item
            self._tape = None
            recording.watch.end_item()
        listener.learn_from(item)
        if item.spoiled is not None and recording.may_repeat:
            item.abandon()
            recording.refused.append(item.spoiled)
            self._count_repeat(item.spoiled, recording.size if slot is None else 1)
            return get(index)
        self._suits_stand_ins |= bool(item.calls)
        self._decoded_in_vain += len(item.images) > 0
        recording.calls += item.calls
        recording.refused += item.refused
        if tape is not None and tape.calls and not (tape.touched or item.is_stream):
            recording.tapes.append(tape)
        item.close()
        return result

    def _plan(self, calls: list[Call], options: JobOptions, position: BatchPosition) -> Tape | None:
        try:
            last = per_sample.last_requests(calls, options, position)
            return _tape_for(last, options, position) if last else None
        except ChangedError:
            raise
        except Exception as error:  # The real chains may cope with what we cannot.
            cause = causes.unplanned(error)
        if self._listener is not None:  # Perhaps it was the targets that we could not follow.
            self._listener.moves_targets &= not any(call.arguments and call.arguments.row() for call in calls)
        for due in (link for call in calls for link in reversed(lineage(call)) if link.results is None):
            due.run(cause)
        return None

    def _count_repeat(self, cause: str | None, samples: int) -> None:
        """Calling a dataset twice is slow, and doubles its side effects."""
        self._repeats, self._repeated = self._repeats + 1, self._repeated + samples
        if self._repeats >= _MOST_REPEATS and self._repeated > _MOST_REPEATED * self._samples:
            self._give_up(cause)

    def _give_up(self, cause: str | None) -> None:
        self._final_cause, self._listener = cause, None

    def _report(self, size: int, recorded: list[Call], reasons: list[str | None]) -> Report:
        cause, listener = next(filter(None, reasons), self._final_cause), self._listener
        if self._is_stream:
            cause = self._earlier_cause = cause if recorded or reasons else self._earlier_cause
        if listener is None:
            return Report(len(recorded), max(len(reasons), size), cause, is_final=True)
        self._in_vain = 0 if recorded else self._in_vain + size
        if any(call.source.is_file for call in recorded):
            self._decoded_in_vain = 0
        listener.defers_decoding &= self._decoded_in_vain < _PATIENCE
        if self._in_vain >= _PATIENCE:
            self._give_up(cause)
        placements = tuple(listener.placements.values())
        return Report(len(recorded), len(reasons), cause, self._listener is None, placements)


def _on_tensor(_: Any, real: Any, args: Any, kwargs: Any) -> Any:
    """Hugging Face's `with_format("torch")` copies each of a stream's tensors with `torch.tensor`."""
    if kwargs or not isinstance(value := args[0], PendingTensor):
        return real(*args, **kwargs)
    if tape_of(value):
        return value.clone()
    call = value.promise
    return call.copy() if call.results is None and call.arguments is None else real(value)


_FORMATS = {
    (torch, "tensor"): hooks.FunctionHandler(
        _on_tensor, lambda frame: frame.f_globals.get("__name__", "").startswith("datasets.")
    )
}


def _collate(collate_fn: Any, items: Any, call: Any) -> Any:
    return call(collate_fn, items, None)


def _marked(result: Any, slot: int | None, item: Item) -> Any:
    """What the dataset gave, with a `_Result` for each stand-in. Without a `slot` it is a whole batch."""
    count = 0

    def give_slot(call: Call, at: int | None) -> None:
        nonlocal count
        call.slot = (count if at is None else at) if call.slot is None else call.slot
        count += 1

    def mark(at: int | None, value: Any) -> Any:
        if isinstance(value, Undecoded):  # a copy, so that the original lives only if the dataset keeps it
            return copy.copy(value)
        if isinstance(value, UndecodedArray):
            return value.realised("returned")
        if isinstance(value.promise, StreamTape):
            if isinstance(value := value.promise.yielded(value), Yielded):
                for call in value.calls:
                    item.adopt(call)
                    give_slot(call, at)
            return value
        item.adopt(call := value.promise)
        if isinstance(value, PendingImage):
            if call.results is None and call.item is item:
                item.run_for_real(call, causes.no_tensor("a PIL image"))
            pending.make_real(value)
            return value
        if value.has_attributes or call.item is not item:
            return value
        give_slot(call, at)
        call.deliver(value.part)
        return _Result(call, value.part)

    if not (item.calls or item.images or item.is_stream):
        return result
    is_batch = slot is None and type(result) is list
    samples = enumerate(result) if is_batch else [(slot, result)]
    marked = [
        replaced(each, Pending | Undecoded | UndecodedArray, functools.partial(mark, at))
        for at, each in samples
    ]
    return marked if is_batch else marked[0]


def _tape_for(
    last: list[tuple[per_sample.Progress, requests.Request]], options: JobOptions, position: BatchPosition
) -> Tape:
    """Plan these requests, and give each call its `planned` results."""
    began = time.perf_counter()
    inputs, jobs, places = requests.plan([request for _, request in last], options, position)
    tape, columns = Tape(lambda: inputs, jobs, position), dict[int, list[Any]]()
    tape.planning = time.perf_counter() - began
    for (progress, request), (job, row) in zip(last, places, strict=True):
        if job not in columns:
            kind, _ = promise_of(request.segment.form.container, None)
            table, targets = (
                tape.targets(job),
                request.arguments.targets.values() if request.arguments else (),
            )
            columns[job] = [tape.images(job, kind)]
            columns[job] += ([_as(target, value) for value in table.values(target.key)] for target in targets)
        call = progress.call
        call.planned = [column[row] for column in columns[job]]
        if own_steps := call.steps[progress.at :]:
            with per_sample.as_when_called(call):
                call.planned = [image := tape.call(functools.partial(run_steps, own_steps), call.planned[0])]
            kind = image.kind if isinstance(image, Placeholder) else type(image)
            per_sample.check_outcome(call, kind, getattr(image, "dtype", None))
    apply_notes(tape, [progress.call for progress, _ in last])
    return tape


def _as(target: Target, value: Any) -> Any:
    if isinstance(value, Placeholder):
        return replace(value, kind=target.kind, dtype=target.dtype)
    value = plain(value) if target.kind is Tensor else value
    return value if value.dtype == target.dtype else value.to(target.dtype)
