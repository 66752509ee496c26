"""The batches that are on their way: fetched on the user's thread, and started on ours.

Users' datasets and samplers therefore run where torch would run them, with the global generators to
themselves, and there is no coordinating thread that could hang.
"""

import functools
import pickle
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gpuaug import _private
from gpuaug.decode import DecodedCache
from gpuaug.errors import ImageError
from gpuaug.loader.batch import Batch, Workshop
from gpuaug.loader.engine import Engine
from gpuaug.loader.fetch import Fetcher, Raw, Reported, Thinned, size_of
from gpuaug.loader.parcels import unpack
from gpuaug.loader.reading import Fetched
from gpuaug.loader.recorded import RecordedBatch
from gpuaug.loader.settings import Settings
from gpuaug.loader.stages import Meters, share
from gpuaug.loader.threads import Threads
from gpuaug.loader.workers import Sent
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover.report import Report

# Without workers, the host half takes several batches at once, up to the first of these limits.
_GROUP_BATCHES, _GROUP_SAMPLES, _GROUP_BYTES = 32, 256, 8 << 20


@dataclass
class Turn:
    """A batch that has been fetched: one of `ours`, one of torch's (`plain`), or an `error`.

    Attributes:
        indices: `None` where they are not known.
        failures: By slot, the samples that were skipped.
        is_spent: It has raised, or had nothing to give, and the epoch goes on after it.
        report: What became of the dataset's calls of its chains, if they were recorded.
    """

    place: BatchPosition
    indices: Any
    size: int
    ours: Batch | None = None
    plain: Any = None
    error: Exception | None = None
    failures: dict[int, ImageError] = field(default_factory=dict)
    is_spent: bool = False
    report: Report | None = None


@dataclass(frozen=True)
class Equipment:
    """What the loader lends to an epoch.

    Attributes:
        engine: Called for the first batch that is ours: a loader that only passes torch's on needs no device.
        cache: The engine's, which the host half needs before that.
    """

    engine: Callable[[], Engine]
    cache: DecodedCache | None
    meters: Meters


class Lookahead:
    """One run of torch's iterator, from the batch at `first` on.

    Args:
        batches: The batches of indices.
        issued: Gives a step's indices, once torch has taken them.
        generator: Seeds new workers.

    Attributes:
        turns: By step. The caller removes them.
        is_fetching: Still true after an interrupt that came in mid-fetch.
    """

    def __init__(
        self,
        settings: Settings,
        equipment: Equipment,
        fetcher: Fetcher,
        batches: Iterable[Any],
        issued: Callable[[int], Any],
        first: BatchPosition,
        generator: torch.Generator | None,
    ) -> None:
        self._settings, self._equipment, self._issued = settings, equipment, issued
        self._next = first
        self.turns: dict[int, Turn] = {}
        self.threads: Threads | None = None
        self.is_fetching = self._is_exhausted = False
        self._group, self._reserve = 1, 0
        sampling = settings.sampling
        self._reads_far = not (sampling.num_workers or sampling.is_stream or settings.route.survey)
        self._run = fetcher.start(settings, batches, first, generator, equipment.cache)

    def turn(self, step: int) -> Turn | None:
        """`None` after the last. It and the next few have been started."""
        self._fetch_until(step + 1)
        if self.threads is not None:  # torch's own batches are read no further ahead than torch reads them
            self._start_until(step, step + 1 + self.threads.lanes)
        return self.turns.get(step)

    def move_on(self, turn: Turn) -> None:
        """This batch of ours is about to be handed out, so start another."""
        assert self.threads is not None and turn.ours is not None
        end = turn.place.step + 2 + self.threads.lanes
        self._start_until(turn.place.step + 1, end)
        if not self._reads_far:
            self._group = 1
            return
        # How far we read ahead never depends on timing, so that a run can be repeated.
        weight = turn.ours.prepared.weight if turn.ours.prepared else _GROUP_BYTES
        limits = (_GROUP_BATCHES, _GROUP_SAMPLES // max(turn.size, 1), _GROUP_BYTES // max(weight, 1))
        self._group = max(min(limits), 1)
        if self._settings.route.runs_user_code:  # which may be slow, so no one step waits for many batches
            self._reserve = min(2 * self._group - 2, self._reserve + 1)
            self._fetch_until(end + self._reserve)
        elif self._next.step < end + self._group // 2:
            self._fetch_until(self._next.step + self._group)
        waiting = self._unprepared()
        while len(waiting) >= self._group or (waiting and self._is_exhausted):
            self.threads.prepare(waiting[: self._group])
            del waiting[: self._group]

    def fetch_again(self, turn: Turn) -> None:
        """The last turn was not a batch after all."""
        self._next = self.turns.pop(turn.place.step).place

    def rest(self, cancel: bool = False) -> None:
        if self.threads is not None:
            self.threads.rest(cancel)

    def close(self, persistent_too: bool = False) -> None:
        self._is_exhausted = True
        self.rest(cancel=True)
        self.turns.clear()
        self._run.stop(persistent_too)

    def _start_until(self, first: int, end: int) -> None:
        assert self.threads is not None
        for step in range(first, end):
            self._fetch_until(step + 1)
            if (turn := self.turns.get(step)) and (batch := turn.ours) and batch.work is None:
                if batch.fetched is not None:
                    self.threads.prepare(self._unprepared()[: self._group])
                self.threads.make(batch)

    def _unprepared(self) -> list[Batch]:
        return [turn.ours for turn in self.turns.values() if turn.ours and turn.ours.fetched]

    def _fetch_until(self, end: int) -> None:
        while (place := self._next).step < end and not self._is_exhausted:
            # Nothing is read past an error: a dead worker would raise it again and again.
            if (last := self.turns.get(place.step - 1)) and last.error is not None:
                return
            self.is_fetching = True
            try:
                turn = self._fetch(place)
            except StopIteration:
                self._is_exhausted, self.is_fetching = True, False
                return
            except Exception as error:  # raised in its turn, after the batches before it
                _private.untie(error)
                indices, settings = self._indices_at(place), self._settings
                # Released draws depend on this: a batch that the user's code fails to give has no positions.
                size = 0 if settings.route.runs_user_code else size_of(indices, settings.sampling.batched)
                turn = Turn(place, indices, size, error=error)
            following = BatchPosition(
                place.seed, place.epoch, place.rank, place.step + 1, place.start + turn.size
            )
            self.turns[place.step], self._next, self.is_fetching = turn, following, False

    def _fetch(self, place: BatchPosition) -> Turn:
        start, meters = time.perf_counter(), self._equipment.meters
        route = self._settings.route
        may_be_ours = self.threads is not None or route.transform is not None
        watches = self._reads_far and route.runs_user_code and may_be_ours
        before, fetched = _global_states() if watches else None, self._run.fetch(place)
        # A dataset's draws take turns with the training step's, so reading further ahead would change both.
        self._reads_far &= not watches or before == _global_states()
        fetched, report, is_unfilled = fetched if type(fetched) is Reported else (fetched, None, False)
        share(
            time.perf_counter() - start,
            fetched.elapsed if type(fetched) is Sent else {"read": 1},
            meters.waited,
        )
        turn = self._turn_for(fetched, place, is_unfilled)
        turn.report = report
        return turn

    def _turn_for(self, fetched: Any, place: BatchPosition, is_unfilled: bool) -> Turn:
        indices, batched = self._indices_at(place), self._settings.sampling.batched
        if type(fetched) is Thinned:
            failures = {slot: error for slot, error in enumerate(fetched.errors) if error}
            return Turn(place, indices, len(fetched.errors), plain=fetched.batch, failures=failures)
        if type(fetched) is Sent:
            kind = RecordedBatch if is_unfilled else Batch
            size, batch = fetched.size, kind(place, collect=functools.partial(unpack, fetched.parcel))
        elif is_unfilled:
            size, batch = size_of(indices, batched), RecordedBatch(place, collect=lambda: fetched)
        elif type(fetched) is Raw:
            listed = indices if batched or indices is None else [indices]
            size, batch = (
                len(fetched.items),
                Batch(place, Fetched.of(fetched.items, listed, place, fetched.opener)),
            )
        else:
            return Turn(place, indices, size_of(indices, batched), plain=fetched)
        engine, meters = self._equipment.engine, self._equipment.meters
        self.threads = self.threads or Threads(Workshop(self._settings, engine()), meters)
        return Turn(place, indices, size, batch)

    def _indices_at(self, place: BatchPosition) -> Any:
        return self._issued(place.step) if self._settings.in_order else None


def _global_states() -> tuple[Any, ...]:
    return (
        torch.get_rng_state().numpy().tobytes(),
        random.getstate(),
        pickle.dumps(np.random.get_state(legacy=False)),
    )
