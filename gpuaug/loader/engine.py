"""What a loader keeps from one epoch to the next: decoders, the cache, batch memory and the side stream."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch

from gpuaug import _cuda
from gpuaug.decode import DecodedCache, Decoder, DecoderKind, choose_decoder
from gpuaug.render.memory import BatchMemory
from gpuaug.render.threads import RenderThreads


@dataclass(frozen=True)
class Setup:
    device: torch.device
    decoder: str
    threads: int
    cache: int | str | None
    reduces: bool

    @property
    def lanes(self) -> int:
        """Batches made at once. Two overlap each other's serial parts; more fight for the GIL."""
        return min(self.threads, 2 if self.device.type != "cpu" else max(2, min(4, self.threads // 2)))

    def choose_decoder(self) -> DecoderKind:
        return choose_decoder(self.decoder, self.device)


class Lane:
    """The tools for one batch at a time."""

    def __init__(self, setup: Setup, threads: int) -> None:
        self._setup = setup
        self.threads = RenderThreads(threads)

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self._setup.choose_decoder(), self._setup.device, self.threads.size)

    def rest(self, for_good: bool) -> None:
        self.threads.close()
        self.threads = RenderThreads(self.threads.size)
        if "decoder" in vars(self):
            (self.decoder.close if for_good else self.decoder.rest)()


class Engine:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.cache = None if setup.cache is None else DecodedCache(setup.cache, setup.device)
        self.memory = BatchMemory(spares=2 * setup.lanes + 2)
        self.scratch = BatchMemory(spares=4 * setup.lanes, is_scratch=True)
        self.stream = _cuda.SideStream(setup.device)
        shares = [(setup.threads + index) // setup.lanes for index in range(setup.lanes)]
        self._idle = deque(Lane(setup, threads) for threads in shares)
        self.callers_lane = Lane(setup, setup.threads)
        """For chains that must be drawn on the user's thread. Our lanes then only decode."""

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        try:
            lane = self._idle.pop()
        except IndexError:  # a second iterator is at work
            lane = Lane(self.setup, self.setup.threads // self.setup.lanes)
        try:
            yield lane
        finally:
            self._idle.append(lane)

    def rest(self, for_good: bool = False) -> None:
        self.callers_lane.rest(for_good)
        for _ in range(len(self._idle)):
            with self.lane() as lane:
                lane.rest(for_good)
            self._idle.rotate()
        if for_good:
            self.memory.clear()
            self.scratch.clear()
            if self.cache is not None:
                self.cache.clear()
