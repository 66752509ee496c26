"""One epoch's batches of indices: torch's order, though we read ahead, and replayable for a resume."""

import itertools
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import StateError
from gpuaug.loader.ranks import samplers
from gpuaug.plan.draws import derive_seed
from gpuaug.streams.progress import StreamProgress

_END: Any = object()
_NEIGHBOURS = 8
_SEQUENCES = (list, tuple, np.ndarray, Tensor)

Progress = tuple[int, int, int | None, StreamProgress | None]


@dataclass
class Cursor:
    """How far an epoch has been handed out, and what it takes to get there again."""

    epoch: int
    batches: int = 0
    samples: int = 0
    checksum: int | None = 0
    """Of the indices so far; `None` where they cannot be compared."""
    global_state: Tensor | None = None
    generator_state: Tensor | None = None
    """Those of torch's generator and of the sampler's, just before the sampler first drew."""
    finished: bool = False
    stream: StreamProgress | None = None

    def skip(self, batches: int, batch_size: int) -> None:
        """Stand after these, on the user's word alone."""
        stream = self.stream and self.stream._replace(identity=None)
        self.progress = batches, batches * batch_size, None, stream

    @property
    def progress(self) -> Progress:
        return self.batches, self.samples, self.checksum, self.stream

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self.batches, self.samples, self.checksum, self.stream = progress


def generator_of(index_sampler: Any) -> torch.Generator | None:
    found = (getattr(sampler, "generator", None) for sampler in samplers(index_sampler))
    return next((generator for generator in found if isinstance(generator, torch.Generator)), None)


def seeded_generator(*key: int) -> torch.Generator:
    """For seeds that torch would not have drawn, so that its own generators stay as they are."""
    return torch.Generator().manual_seed(derive_seed(*key))


def checksum_after(checksum: int | None, indices: Any) -> int | None:
    flat = indices if isinstance(indices, _SEQUENCES) else [indices]
    if checksum is None:
        return None
    if set(map(type, flat)) != {int}:
        if not all(hasattr(index, "__index__") and not getattr(index, "ndim", 0) for index in flat):
            return None
        flat = [int(index) for index in flat]
    return zlib.crc32(struct.pack(f"<{len(flat)}q", *flat), checksum)


class Order:
    """The sampler that torch's machinery is given. It starts at `cursor`, without loading what came before.

    Args:
        lead: How many batches torch itself would read ahead. What our deeper look-ahead draws from the
            sampler's generator is held back until then, so that a `break` leaves the generator as torch
            would.
        shuffle_state: If given, stands in for the global generator's whenever the sampler runs.
    """

    def __init__(self, index_sampler: Any, cursor: Cursor, lead: int, shuffle_state: Tensor | None) -> None:
        self._sampler, self.cursor, self._lead = index_sampler, cursor, lead
        self._generator = generator_of(index_sampler)
        self._shuffle_state, self._seeded = shuffle_state, shuffle_state is not None
        self._own_state = shuffle_state if self._seeded else cursor.global_state
        self._replays = self._own_state is not None or cursor.generator_state is not None
        self._batches: Iterator[Any] | None = None
        self._pulled, self._ended = 0, False
        self._horizon = cursor.batches + max(lead, 1)
        self._log: dict[int, Any] = {}
        self._is_pulling = False
        self._held_back: deque[tuple[int, Tensor]] = deque()

    def __iter__(self) -> Iterator[Any]:
        # torch calls this before it draws its workers' seed and, with workers, again after. Some samplers
        # shuffle here and others on the first `next`, so torch's order needs each call passed on.
        if not self._replays and not self._pulled:
            self.cursor.global_state = self.cursor.generator_state = None
            with self._noting_states():
                self._batches = iter(self._sampler)
        return self._issue()

    def handing_out(self, count: int) -> None:
        """The user asks for the epoch's `count`th batch: leave the sampler where torch would."""
        self._horizon = count + self._lead
        for number in [*itertools.takewhile(lambda number: number < count - 1 - _NEIGHBOURS, self._log)]:
            del self._log[number]
        while self._generator is not None and self._held_back and self._held_back[0][0] < self._horizon:
            self._generator.set_state(self._held_back.popleft()[1])
        if self._lead:
            self._batch(self._horizon - 1)

    def issued(self, number: int) -> Any:
        """The indices of a batch that torch has taken, or `None` if the sampler failed to give them."""
        return self._log.get(number)

    def neighbours(self, number: int) -> Iterator[Any]:
        """The indices of the few batches before this one, nearest first, and then of the few after it."""
        before = range(max(number - _NEIGHBOURS, 0), number)
        near = (*reversed(before), *range(number + 1, number + 1 + _NEIGHBOURS))
        return (indices for other in near if (indices := self._batch(other)) is not _END)

    def rewound(self) -> "Order":
        """An order to iterate again after an interrupt. If that hit the sampler, it is replayed."""
        return (
            Order(self._sampler, self.cursor, self._lead, self._shuffle_state) if self._is_pulling else self
        )

    def _issue(self) -> Iterator[Any]:
        for number in itertools.count(self.cursor.batches):
            if (indices := self._batch(number)) is _END:
                return
            yield indices

    def _batch(self, number: int) -> Any:
        while self._pulled <= number and not self._ended:
            self._is_pulling = True
            if self._pulled < self.cursor.batches:
                self._catch_up()
            if (indices := self._pull()) is not _END:
                self._log[self._pulled - 1] = indices
            self._is_pulling = False
        return self._log.get(number, _END)

    def _catch_up(self) -> None:
        cursor = self.cursor
        checksum: int | None = 0
        for number in range(cursor.batches):
            checksum = checksum_after(checksum, indices := self._pull())
            if number >= cursor.batches - _NEIGHBOURS:
                self._log[number] = indices
        if self._ended or cursor.checksum not in (None, checksum):
            raise StateError(
                "the sampler does not repeat the order in which the state was saved; it must have the "
                "same arguments, and depend only on its epoch and on torch's generators"
            )
        cursor.checksum = checksum

    def _pull(self) -> Any:
        if self._batches is not None and self._pulled and self._generator is None and not self._seeded:
            indices = next(self._batches, _END)
        else:
            indices = self._pull_with_generators()
        self._pulled, self._ended = self._pulled + 1, indices is _END
        return indices

    def _pull_with_generators(self) -> Any:
        with ExitStack() as stack:
            if self._generator is not None and self._pulled >= self._horizon:
                stack.enter_context(self._holding_back(self._generator))
            if self._own_state is not None and (self._seeded or not self._pulled):
                stack.enter_context(self._own_global_state(self._own_state))
            if not self._pulled:
                if self._replays and self._generator is not None and self.cursor.generator_state is not None:
                    self._generator.set_state(self.cursor.generator_state)
                stack.enter_context(self._noting_states())
            if self._batches is None:
                self._batches = iter(self._sampler)
            return next(self._batches, _END)

    @contextmanager
    def _noting_states(self) -> Iterator[None]:
        watched = {
            "global_state": None if self._seeded else torch.default_generator,
            "generator_state": self._generator,
        }
        before = {
            name: (generator, generator.get_state()) for name, generator in watched.items() if generator
        }
        yield
        for name, (generator, state) in before.items():
            if getattr(self.cursor, name) is None and not generator.get_state().equal(state):
                setattr(self.cursor, name, state)

    @contextmanager
    def _holding_back(self, generator: torch.Generator) -> Iterator[None]:
        public = generator.get_state()
        generator.set_state(private := self._held_back[-1][1] if self._held_back else public)
        try:
            yield
        finally:
            if not (after := generator.get_state()).equal(private):
                self._held_back.append((self._pulled, after))
            generator.set_state(public)

    @contextmanager
    def _own_global_state(self, state: Tensor) -> Iterator[None]:
        public = torch.get_rng_state()
        torch.set_rng_state(state)
        try:
            yield
        finally:
            self._own_state = torch.get_rng_state()
            torch.set_rng_state(public)
