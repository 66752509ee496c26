"""One epoch's batches of indices: torch's order, though we read ahead, and replayable for a resume."""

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

_END: Any = object()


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


def generator_of(index_sampler: Any) -> torch.Generator | None:
    found = (getattr(sampler, "generator", None) for sampler in samplers(index_sampler))
    return next((generator for generator in found if isinstance(generator, torch.Generator)), None)


def checksum_after(checksum: int | None, indices: Any) -> int | None:
    flat = indices if isinstance(indices, list | tuple | np.ndarray | Tensor) else [indices]
    if checksum is None or not all(
        hasattr(index, "__index__") and not getattr(index, "ndim", 0) for index in flat
    ):
        return None
    return zlib.crc32(np.array([int(index) for index in flat], "<i8").tobytes(), checksum)


class Order:
    """The sampler that torch's machinery is given. It starts at `cursor`, without loading what came before.

    Args:
        lead: How many batches torch itself would read ahead. What our deeper look-ahead draws from the
            sampler's generator is held back until then, so that a `break` leaves the generator as torch
            would.
        shuffle_seed: If given, stands in for the global generator whenever the sampler runs.
    """

    def __init__(self, index_sampler: Any, cursor: Cursor, lead: int, shuffle_seed: int | None) -> None:
        self._sampler, self._cursor, self._lead = index_sampler, cursor, lead
        self._generator = generator_of(index_sampler)
        self._seeded = shuffle_seed is not None
        self._own_state = cursor.global_state
        if shuffle_seed is not None:
            self._own_state = torch.Generator().manual_seed(shuffle_seed).get_state()
        self._replays = self._own_state is not None or cursor.generator_state is not None
        self._batches: Iterator[Any] | None = None
        self._pulled, self._ended = 0, False
        self._horizon = cursor.batches + max(lead, 1)
        self._ready: deque[Any] = deque()
        self._held_back: deque[tuple[int, Tensor]] = deque()
        self.issued: deque[Any] = deque()
        """The batches of indices that torch has taken and whose items have not come back yet."""

    def __iter__(self) -> Iterator[Any]:
        # torch calls this before it draws its workers' seed and, with workers, again after. Some samplers
        # shuffle here and others on the first `next`, so torch's order needs each call passed on.
        if not self._replays:
            self._cursor.global_state = self._cursor.generator_state = None
            with self._noting_states():
                self._batches = iter(self._sampler)
        return self._issue()

    def handing_out(self, count: int) -> None:
        """The user asks for the epoch's `count`th batch: leave the sampler where torch would."""
        self._horizon = count + self._lead
        while self._generator is not None and self._held_back and self._held_back[0][0] < self._horizon:
            self._generator.set_state(self._held_back.popleft()[1])
        self.fill()

    def fill(self) -> None:
        while self._lead and self._pulled < self._horizon and not self._ended:
            self._read_ahead()

    def _issue(self) -> Iterator[Any]:
        while self._ready or not self._ended:
            if self._ready:
                self.issued.append(indices := self._ready.popleft())
                yield indices
            else:
                self._read_ahead()

    def _read_ahead(self) -> None:
        if self._pulled < self._cursor.batches:
            self._catch_up()
        if (indices := self._pull()) is not _END:
            self._ready.append(indices)

    def _catch_up(self) -> None:
        cursor = self._cursor
        checksum: int | None = 0
        for _ in range(cursor.batches):
            checksum = checksum_after(checksum, self._pull())
        if self._ended or cursor.checksum not in (None, checksum):
            raise StateError(
                "the sampler does not repeat the order in which the state was saved; it must have the "
                "same arguments, and depend only on its epoch and on torch's generators"
            )
        cursor.checksum = checksum

    def _pull(self) -> Any:
        with ExitStack() as stack:
            if self._generator is not None and self._pulled >= self._horizon:
                stack.enter_context(self._holding_back(self._generator))
            if self._own_state is not None and (self._seeded or not self._pulled):
                stack.enter_context(self._own_global_state(self._own_state))
            if not self._pulled:
                if self._replays and self._generator is not None and self._cursor.generator_state is not None:
                    self._generator.set_state(self._cursor.generator_state)
                stack.enter_context(self._noting_states())
            if self._batches is None:
                self._batches = iter(self._sampler)
            indices = next(self._batches, _END)
        self._pulled, self._ended = self._pulled + 1, indices is _END
        return indices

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
            if getattr(self._cursor, name) is None and not _same(generator.get_state(), state):
                setattr(self._cursor, name, state)

    @contextmanager
    def _holding_back(self, generator: torch.Generator) -> Iterator[None]:
        public = generator.get_state()
        generator.set_state(private := self._held_back[-1][1] if self._held_back else public)
        try:
            yield
        finally:
            if not _same(after := generator.get_state(), private):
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


def _same(first: Tensor, second: Tensor) -> bool:
    return np.array_equal(first.numpy(), second.numpy())
