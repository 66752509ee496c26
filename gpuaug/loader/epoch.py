"""One epoch's batches, handed out in turn. A batch counts as given only once the loop has it."""

import functools
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import torch

from gpuaug import _private
from gpuaug.errors import DatasetError, Error, GpuaugWarning, ImageError
from gpuaug.loader.batch import NOTHING, Batch
from gpuaug.loader.fetch import Fetcher
from gpuaug.loader.lookahead import Equipment, Lookahead, Turn
from gpuaug.loader.order import Cursor, Order, Progress, checksum_after
from gpuaug.loader.reading import Prepared
from gpuaug.loader.settings import Settings
from gpuaug.loader.skipped import SkipLog
from gpuaug.loader.stages import share
from gpuaug.pipeline.decoded import UndecodableError
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.plan.draws import derive_seed
from gpuaug.takeover.report import Report

_UNDECODABLE = object()


class Epoch:
    """From `cursor` to the epoch's end.

    Args:
        first: The place of the batch at `cursor`.
        generator: Seeds new workers.
        pass_on: Does what is left to do for a batch that torch made.
        hear: Is told what became of each batch's recorded calls.
    """

    def __init__(
        self,
        settings: Settings,
        equipment: Equipment,
        fetcher: Fetcher,
        order: Order,
        cursor: Cursor,
        first: BatchPosition,
        generator: torch.Generator | None,
        skip_log: SkipLog,
        pass_on: Callable[[Any], Any],
        hear: Callable[[Report], None],
    ) -> None:
        self._settings, self._equipment, self._fetcher, self._order = settings, equipment, fetcher, order
        self.cursor, self._first, self._skip_log, self._pass_on = cursor, first, skip_log, pass_on
        self._pid, self._is_closed, self._was_interrupted = os.getpid(), False, False
        self._hear = hear
        self._spare: Prepared | None = None
        self._ahead = Lookahead(settings, equipment, fetcher, order, order.issued, first, generator)

    def next(self) -> Any:
        """If this raises anything but `StopIteration`, the caller must call `take_back`."""
        if self._pid != os.getpid():
            raise Error("an iterator cannot be used across a fork; call iter(loader) in the child")
        if self._is_closed:
            raise StopIteration
        if self._was_interrupted:
            self._recover()
        cursor, turns = self.cursor, self._ahead.turns
        for step in [*itertools.takewhile(lambda step: step < cursor.batches, turns)]:
            del turns[step]
        while True:
            self._order.handing_out(cursor.batches + 1)
            if (turn := self._ahead.turn(cursor.batches)) is None:
                cursor.finished = True
                self.close()
                self._skip_log.check(cursor.samples, final=True)
                raise StopIteration
            result = NOTHING if turn.is_spent else self._deliver(turn)
            checksum = checksum_after(cursor.checksum, turn.indices)
            cursor.progress = cursor.batches + 1, cursor.samples + turn.size, checksum
            if result is not NOTHING:
                return result

    def take_back(self, progress: Progress, error: BaseException) -> None:
        """The loop got `error` in place of a batch, so a saved state must not count that batch."""
        self.cursor.progress = progress
        self._was_interrupted |= not isinstance(error, Exception) or _private.is_dead_worker(error)
        # The traceback may keep the iterator alive for long. Using it again restarts the threads.
        if self._pid == os.getpid():
            self._ahead.rest(cancel=self._was_interrupted and self._settings.can_rewind)

    def is_exhausted(self) -> bool:
        return self._ahead.turn(self.cursor.batches) is None

    def close(self) -> None:
        if not self._is_closed and self._pid == os.getpid():
            self._is_closed = True
            self._ahead.close()

    def _deliver(self, turn: Turn) -> Any:
        try:
            if turn.report is not None:
                self._hear(turn.report)
            result = self._result_of(turn, self._ahead, then=self._ahead.move_on)
            self._skip_log.note(turn.place.step, self._with_indices(turn))
            self._skip_log.check(self.cursor.samples + turn.size, final=False)
            if result is NOTHING and self._settings.world > 1:
                result = self._stand_in(turn)
        except Exception as error:
            if error is turn.error and _private.is_timeout(error):
                self._ahead.fetch_again(turn)
            # An error that its own traceback leads to would keep the workers until the collector runs.
            turn.is_spent, turn.error, turn.ours = True, None, None
            raise
        if result is NOTHING:
            turn.is_spent, turn.ours = True, None
        return result

    def _result_of(self, turn: Turn, ahead: Lookahead, then: Callable[[Turn], None] | None = None) -> Any:
        if turn.error is not None:
            raise turn.error
        if (batch := turn.ours) is None:
            return NOTHING if turn.failures and len(turn.failures) == turn.size else self._pass_on(turn.plain)
        assert ahead.threads is not None
        start = time.perf_counter()
        batch.wait()
        waited = time.perf_counter() - start
        if then is not None:
            then(turn)
        start = time.perf_counter()
        try:
            result, turn.failures = batch.finish(ahead.threads.shop), batch.failures
        except UndecodableError:
            result = _UNDECODABLE
        if result is _UNDECODABLE:  # The dataset may skip or replace the file, or else raises its own error.
            result, turn.failures = self._out_of_turn(self._settings.unrecorded(), turn.indices, turn.place)
        share(waited + time.perf_counter() - start, batch.stages.elapsed, self._equipment.meters.waited)
        if self._settings.sampling.is_stream and self._settings.skips and self._settings.world > 1:
            self._spare = batch.sound_part() or self._spare
        return result

    def _with_indices(self, turn: Turn) -> list[tuple[Any, ImageError]]:
        if not turn.failures:
            return []
        indices = (
            []
            if turn.indices is None
            else list(turn.indices)
            if self._settings.sampling.batched
            else [turn.indices]
        )
        return [
            (indices[slot] if len(indices) == turn.size else None, error)
            for slot, error in sorted(turn.failures.items())
        ]

    def _stand_in(self, turn: Turn) -> Any:
        """Samples of a batch nearby, with new draws. Without a batch, the other ranks would wait for ever."""
        is_stream = self._settings.sampling.is_stream
        for result in self._from_stream(turn) if is_stream else self._from_neighbours(turn):
            if result is not NOTHING:
                return result
        raise DatasetError(
            "no image of a batch, or of those around it, could be read, and the other ranks would wait for "
            f"it; the first was {turn.failures[min(turn.failures)]}"
        )

    def _from_neighbours(self, turn: Turn) -> Iterator[Any]:
        for indices in self._order.neighbours(turn.place.step):
            indices = [*indices][: turn.size] if self._settings.sampling.batched else indices
            yield self._out_of_turn(self._settings, indices, turn.place)[0]

    def _out_of_turn(
        self, settings: Settings, indices: Any, place: BatchPosition
    ) -> tuple[Any, dict[int, ImageError]]:
        """One batch, fetched by itself, and the samples that it skipped."""
        settings = settings.for_one_batch()
        source = (Fetcher(settings), [indices], {place.step: indices}.get, place, _generator_for(place))
        with closing(Lookahead(settings, self._equipment, *source)) as ahead:
            turn = ahead.turn(place.step)
            return (NOTHING, {}) if turn is None else (self._result_of(turn, ahead), turn.failures)

    def _from_stream(self, turn: Turn) -> Iterator[Any]:
        ahead = self._ahead
        later = [other.ours for step, other in ahead.turns.items() if other.ours and step > turn.place.step]
        for spare in itertools.chain([self._spare], (batch.sound_part() for batch in later)):
            if spare is not None and ahead.threads is not None:
                ahead.threads.make(
                    batch := Batch(turn.place, collect=functools.partial(spare.first, turn.size))
                )
                yield self._result_of(Turn(turn.place, None, turn.size, batch), ahead)

    def _recover(self) -> None:
        """An interrupt may have left anything half done, and the workers dead, so fetch from the cursor."""
        if self._settings.can_rewind:
            self._ahead.close(persistent_too=True)
            self._order = order = self._order.rewound()
            place = self._first._replace(step=self.cursor.batches, start=self.cursor.samples)
            source = (self._fetcher, order, order.issued, place, _generator_for(place))
            self._ahead = Lookahead(self._settings, self._equipment, *source)
        elif self._ahead.is_fetching:
            what = "a stream" if self._settings.sampling.is_stream else "a loader with in_order=False"
            message = (
                f"{what} cannot be rewound, so samples that the interrupt caught in mid-fetch may be missing"
            )
            self._ahead.is_fetching = False
            warnings.warn(message, GpuaugWarning, stacklevel=4)
        self._was_interrupted = False


def _generator_for(place: BatchPosition) -> torch.Generator:
    """For the seeds of workers that torch would not have started, so that its generators stay as they are."""
    return torch.Generator().manual_seed(derive_seed(*place))
