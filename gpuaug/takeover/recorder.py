"""Calls the user's dataset, just as torch would, while a `Listener` records its chains.

    __getitem__ -> stand-ins -> holes in the items -> jobs, planned -> (the device half draws and fills them)

The dataset is the user's own object, neither copied nor changed. Whenever a result is in doubt, the real
chain runs instead; and where it is too late for that, the dataset is called again with nobody listening.
"""

import copy
import functools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.utils.data import Dataset, Subset

from gpuaug.errors import ImageError, without_traceback
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import causes, detour, holes, hooks, jobs, pending
from gpuaug.takeover.calls import Call, Item
from gpuaug.takeover.generators import Watch
from gpuaug.takeover.holes import Hole
from gpuaug.takeover.jobs import Job, Terms
from gpuaug.takeover.listener import Listener
from gpuaug.takeover.pending import Pending, PendingImage
from gpuaug.takeover.report import Report
from gpuaug.takeover.survey import Survey
from gpuaug.takeover.undecoded import Undecoded

# Listening has a price, so it stops after this many samples in a row for which it was in vain.
_PATIENCE = 64
# It also stops if the dataset had to be called again this often, and for this share of its samples.
_MOST_REPEATS, _MOST_REPEATED = 3, 1 / 8


@dataclass
class Recording:
    """A batch as the dataset gave it, with holes. `Recorder.finish` makes it `Taken`."""

    recorder: "Recorder"
    indices: Any
    batched: bool
    fetched: Any = None
    calls: list[Call] = field(default_factory=list)
    holes: list[Hole] = field(default_factory=list)
    refused: list[str | None] = field(default_factory=list)
    looked_up: int = 0

    @property
    def size(self) -> int:
        return len(self.indices) if self.batched and hasattr(self.indices, "__len__") else 1


class Taken(NamedTuple):
    """What `collate_fn` is to be given, and the jobs that fill its holes. Without jobs it has none."""

    fetched: Any
    report: Report
    inputs: Inputs | None = None
    jobs: Sequence[Job] = ()


class Recorder(Dataset[Recording]):
    """With an empty `survey` it never listens. With `skips`, a bad image's error takes its item's place."""

    def __init__(self, dataset: Any, survey: Survey, skips: bool) -> None:
        self.dataset, self._skips = dataset, skips
        self._listener = Listener(survey) if survey.kinds else None
        self._final_cause: str | None = None
        self._has_given_up = False
        self._in_vain = self._decoded_in_vain = self._samples = self._repeats = self._repeated = 0

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Recording:
        return self._record(index, batched=False, listener=self._listener)

    def __getitems__(self, indices: Any) -> Recording:
        return self._record(indices, batched=True, listener=self._listener)

    def finish(self, recording: Recording, terms: Terms, place: BatchPosition) -> Taken:
        """The rest of the host half."""
        used = [call for call in recording.calls if call.slot is not None or call.results is not None]
        recorded = [call for call in used if call.results is None]
        reasons = [*(call.cause for call in used if call.results is not None), *recording.refused]
        inputs, planned, has_failed = None, [], False
        try:
            inputs, planned = self._plan(recorded, recording.holes, terms, place)
        except Exception as error:  # Either the real chain raises it too, perhaps to be caught, or it copes.
            reasons, recorded = [*reasons, *[causes.failed(error)] * len(recorded)], []
            self._count_repeat(reasons[-1], recording.size)
            has_failed = True
        if has_failed:
            recording = self._record(recording.indices, recording.batched, None)
        fetched = recording.fetched
        if any(hole.call.results is not None for hole in recording.holes):
            fetched = holes.replaced(fetched, Hole, lambda h: h.call.results[h.part] if h.call.results else h)
        for hole in recording.holes:
            hole.call = None
        return Taken(fetched, self._report(recording, recorded, reasons), inputs, planned)

    def give_up(self, recording: Recording, cause: str) -> Recording:
        """Stop listening, and fetch this batch again."""
        self._give_up(cause)
        return self._record(recording.indices, recording.batched, None)

    def _record(self, indices: Any, batched: bool, listener: Listener | None) -> Recording:
        recording = Recording(self, indices, batched)
        if listener is None:
            recording.fetched = self._fetch(recording, lambda get, index, slot: get(index))
            return recording
        self._samples += recording.size
        watch = Watch()
        with hooks.installed(listener.handlers):
            recording.fetched = self._fetch(
                recording, lambda *a: self._listen(listener, recording, watch, *a)
            )
        watch.end_batch()
        return recording

    def _fetch(self, recording: Recording, call: Callable[[Any, Any, int | None], Any]) -> Any:
        """As torch's fetcher does. `call` gets the slot, or `None` for a whole batch."""
        dataset, indices = self.dataset, recording.indices
        if recording.batched and _fetches_in_bulk(dataset):
            try:
                return call(dataset.__getitems__, indices, None)
            except OSError as error:
                if not self._skips or _as_image_error(error, indices) is None:
                    raise
        items = []
        for slot, index in enumerate(indices if recording.batched else [indices]):
            try:
                items.append(call(dataset.__getitem__, index, slot))
            except OSError as error:
                if not self._skips or (skipped := _as_image_error(error, index)) is None:
                    raise
                items.append(skipped)
        return items if recording.batched else items[0]

    def _listen(
        self, listener: Listener, recording: Recording, watch: Watch, get: Any, index: Any, slot: int | None
    ) -> Any:
        if self._has_given_up:
            return get(index)
        listener.item = item = Item(watch)
        found: list[Hole] = []
        try:
            # No name holds the dataset's own result, so its stand-ins live on only if the user has them.
            result = _with_holes(hooks.call(listener.handlers, get, index), slot, item, found)
            item.settle()
        except Exception as error:
            if not item.calls and not (item.images and isinstance(error, OSError)):
                raise
            item.spoiled = item.spoiled or causes.failed(error)
        finally:
            del listener.item
        if not watch.end_item():
            listener.reseeds, item.spoiled = True, causes.RESEEDS
        listener.moves_targets &= not item.touched_a_target
        if item.spoiled is not None:
            item.abandon()
            recording.refused.append(item.spoiled)
            result = get(index)
            if item.spoiled != causes.RESEEDS:
                self._count_repeat(item.spoiled, recording.size if slot is None else 1)
            return result
        item.close()
        self._decoded_in_vain += len(item.images) > 0
        recording.calls += item.calls
        recording.holes += found
        recording.refused += item.refused
        recording.looked_up += item.looked_up
        return result

    def _plan(self, calls: list[Call], found: list[Hole], terms: Terms, place: BatchPosition) -> Any:
        snapshots = {call.snapshot for call in calls if call.stretch is None}
        if not all(snapshot.holds() for snapshot in snapshots):
            self._stop_deferring()
        requests = detour.last_requests(calls, terms, place)
        if not all(snapshot.holds() for snapshot in snapshots):
            self._stop_deferring()
        if not requests:
            return None, []
        inputs, planned, places = jobs.plan(list(requests.values()), terms, place)
        place_of = dict(zip(requests, places, strict=True))
        for hole in found:
            hole.job, hole.row = place_of.get(hole.call, (0, 0))
        return inputs, planned

    def _stop_deferring(self) -> None:
        assert self._listener is not None
        self._listener.defers_steps = False
        raise RuntimeError("a step that we lack keeps state, or is changed between calls")

    def _count_repeat(self, cause: str | None, samples: int) -> None:
        """Calling a dataset twice is slow, and doubles its side effects."""
        self._repeats, self._repeated = self._repeats + 1, self._repeated + samples
        if self._repeats >= _MOST_REPEATS and self._repeated > _MOST_REPEATED * self._samples:
            self._give_up(cause)

    def _give_up(self, cause: str | None) -> None:
        self._has_given_up, self._final_cause, self._listener = True, cause, None

    def _report(self, recording: Recording, recorded: list[Call], reasons: list[str | None]) -> Report:
        cause, listener = next(filter(None, reasons), self._final_cause), self._listener
        size, taken = recording.size, len(recorded) + recording.looked_up
        if listener is None:
            return Report(taken, max(len(reasons), size), cause, self._has_given_up)
        self._in_vain = 0 if taken else self._in_vain + size
        if any(call.source.is_file for call in recorded):
            self._decoded_in_vain = 0
        listener.defers_decoding &= self._decoded_in_vain < _PATIENCE
        if self._in_vain >= _PATIENCE:
            self._give_up(cause)
        return Report(taken, len(reasons), cause, self._has_given_up, tuple(listener.itineraries.values()))


def _with_holes(result: Any, slot: int | None, item: Item, found: list[Hole]) -> Any:
    def hole_for(at: int | None, value: Any) -> Any:
        if isinstance(value, Undecoded):  # a copy, so that the original lives only if the dataset keeps it
            return copy.copy(value)
        call = value.promise
        if isinstance(value, PendingImage):
            if call.results is None:
                item.run_for_real(call, causes.no_tensor("a PIL image"))
            pending.make_real(value)
            return value
        if value.has_attributes or call.item is not item:
            return value
        call.slot = (len(found) if at is None else at) if call.slot is None else call.slot
        found.append(Hole(call, value.part))
        return found[-1]

    if not item.calls and not item.images:
        return result
    is_batch = slot is None and type(result) is list
    samples = enumerate(result) if is_batch else [(slot, result)]
    marked = [
        holes.replaced(each, Pending | Undecoded, functools.partial(hole_for, at)) for at, each in samples
    ]
    return marked if is_batch else marked[0]


def _fetches_in_bulk(dataset: Any) -> bool:
    """A plain `Subset` only asks its dataset for each sample in turn."""
    methods = ("__getitem__", "__getitems__")
    if all(getattr(type(dataset), name, None) is getattr(Subset, name) for name in methods):
        return _fetches_in_bulk(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


def _as_image_error(error: OSError, index: Any) -> ImageError | None:
    """For an error that is ours or Pillow's."""
    if isinstance(error, ImageError):
        return without_traceback(error)
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if not frame.f_globals.get("__name__", "").startswith("PIL."):
        return None
    name = error.filename or getattr(frame.f_locals.get("self"), "filename", None) or f"sample {index}"
    return ImageError(str(name), str(error))
