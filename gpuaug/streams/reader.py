"""One process's pass over a stream."""

import copy
import pickle
import random
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from gpuaug import _private
from gpuaug.decode import EncodedImage
from gpuaug.decode.encoded import name_of
from gpuaug.errors import StateError
from gpuaug.interop import webdataset
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.plan.draws import derive_seed
from gpuaug.targets.trees import leaves

NEEDS_OWN_STATE = (
    "this stream is shuffled by chance, so another rank's state cannot say where it stood; load each "
    "rank's own state, or give the loader and the stream's shuffles a seed="
)


class Place(NamedTuple):
    """How far one worker has read. `state` is the stream's own, if it has one that is exact."""

    batches: int = 0
    samples: int = 0
    has_ended: bool = False
    state: Any = None


class Mark(NamedTuple):
    """Comes with each batch. `identity` is a checksum of what tells its samples apart."""

    worker: int
    place: Place
    identity: int


class StreamStart(NamedTuple):
    """How an epoch's readers begin.

    Attributes:
        epoch: For the stream's `set_epoch`, which a persistent worker's copy has missed.
        seed: For the shuffles that have none.
        stage_seeds: Those that a WebDataset chose for itself when the epoch first began.
        places: By worker, where to continue. Those up to `last_worker` have had their turn in this round.
        replayed: Otherwise, how many batches are only to be passed over.
        is_blind: Nothing that was saved can show whether that replay is true.
    """

    batch_size: int | None
    drop_last: bool
    epoch: int | None
    seed: int
    stage_seeds: list[Any]
    places: dict[int, Place]
    last_worker: int
    replayed: int
    is_blind: bool


class StreamReader:
    """`previous` is this process's reader of the last epoch, if it had one."""

    def __init__(self, stream: Any, start: StreamStart, previous: "StreamReader | None") -> None:
        self._start, self._worker = start, getattr(get_worker_info(), "id", 0)
        self._place = start.places.get(self._worker, Place())
        self._passes = bool(start.places) and self._worker <= start.last_worker
        if previous and get_worker_info() and start.epoch not in (None, previous._start.epoch):
            stream.set_epoch(start.epoch)
        self._has_state = has_exact_state(stream)
        if self._place.state is not None:
            stream.load_state_dict(copy.deepcopy(self._place.state))
        self._stream = webdataset.seeded(stream, derive_seed(start.seed, self._worker), start.stage_seeds)
        if start.is_blind and webdataset.has_unseeded_shuffle(stream):
            raise StateError(NEEDS_OWN_STATE)
        self._items: Iterator[Any] = iter(()) if self._place.has_ended else iter(self._stream)

    def passes_turn(self) -> bool:
        """torch asks worker 0 first, though another may be due."""
        passes, self._passes = self._passes, False
        return passes

    def own_position(self, forecast: BatchPosition) -> BatchPosition:
        """One that no other worker's batches change, for a batch that cannot be planned again."""
        return forecast._replace(step=self._place.batches, start=(self._worker << 32) + self._place.samples)

    def read(self, call: Callable[..., Any] = lambda get, index, slot: get(index)) -> Any:
        """The next batch's items, as torch takes them. `call` is as for a dataset with indices."""
        if (size := self._start.batch_size) is None:
            return call(next, self._items, None)
        items = []
        try:
            for slot in range(0 if self._place.has_ended else size):
                items.append(call(next, self._items, slot))
        except StopIteration:
            self._place = self._place._replace(has_ended=True)
        if not items or (self._start.drop_last and len(items) < size):
            raise StopIteration
        return items

    def replays(self, position: BatchPosition) -> bool:
        """A forecast is never too early, so a batch that is due will not be taken for one that is not."""
        return position.step < self._start.replayed

    @contextmanager
    def checking(self, replays: bool) -> Iterator[None]:
        """A blind replay can be trusted only if the stream leaves nothing to chance."""
        before = _generator_states() if replays and self._start.is_blind else None
        yield
        if before is not None and before != _generator_states():
            raise StateError(NEEDS_OWN_STATE)

    def mark(self, items: Any, size: int, files: int) -> Mark:
        """Count a batch that has been read. `files` is a checksum of the images that were opened for it."""
        _private.forget_loaded_state(self._stream)
        state = copy.deepcopy(self._stream.state_dict()) if self._has_state else None
        batches, samples, has_ended, _ = self._place
        self._place = Place(batches + 1, samples + size, has_ended, state)
        return Mark(
            self._worker, self._place, zlib.crc32(repr([*map(_identity, leaves(items))]).encode(), files)
        )


def has_exact_state(stream: Any) -> bool:
    is_stateful = hasattr(stream, "state_dict") and hasattr(stream, "load_state_dict")
    return is_stateful and not _private.loses_buffer(stream)


def _generator_states() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()))


def _identity(value: Any) -> Any:
    """Names, numbers of classes and files tell a sample. Pixels and measures may be drawn anew."""
    if isinstance(value, bytes):
        return len(value), value[-32:]
    if isinstance(value, EncodedImage):
        return name_of(value)
    if type(value) is Tensor and value.is_cpu and not value.is_floating_point() and value.numel() <= 16:
        return value.tolist()
    return int(value) if isinstance(value, int | np.integer) else value if isinstance(value, str) else None
