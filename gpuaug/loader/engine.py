"""What a loader keeps from one epoch to the next: decoders, the cache, batch memory and the side stream."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch

from gpuaug import _cuda
from gpuaug.decode import DecodedCache, Decoder, choose_decoder
from gpuaug.render.memory import BatchMemory
from gpuaug.render.threads import Crew


@dataclass(frozen=True)
class Setup:
    device: torch.device
    decoder: str
    threads: int
    cache: int | str | None

    @property
    def lanes(self) -> int:
        """Batches in the making at once. Two overlap each other's serial parts; more cost memory and fight for the GIL."""
        return min(self.threads, 2 if self.device.type != "cpu" else max(2, min(4, self.threads // 2)))


class Lane:
    """The tools for one batch at a time."""

    def __init__(self, setup: Setup, threads: int) -> None:
        self._setup = setup
        self.crew = Crew(threads)

    @cached_property
    def decoder(self) -> Decoder:
        device = self._setup.device
        # DALI decodes on CPUs and CUDA devices only.
        asked = (
            "pillow"
            if self._setup.decoder == "auto" and device.type not in ("cpu", "cuda")
            else self._setup.decoder
        )
        return Decoder(choose_decoder(asked, device), device, self.crew.size)

    def rest(self, for_good: bool) -> None:
        """End the Python threads. A DALI pipeline is costly to build on a GPU, so it waits for the next epoch."""
        self.crew.close()
        self.crew = Crew(self.crew.size)
        if "decoder" in vars(self) and (for_good or self.decoder.kind == "pillow"):
            self.decoder.close()


class Engine:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.pid = setup, os.getpid()
        self.cache = None if setup.cache is None else DecodedCache(setup.cache, setup.device)
        self.memory = BatchMemory(spares=2 * setup.lanes + 2)
        self.stream = _cuda.SideStream(setup.device)
        shares = [(setup.threads + index) // setup.lanes for index in range(setup.lanes)]
        self._idle = deque(Lane(setup, threads) for threads in shares)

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
        for _ in range(len(self._idle)):
            with self.lane() as lane:
                lane.rest(for_good)
            self._idle.rotate()
        if for_good:
            self.memory.clear()
            if self.cache is not None:
                self.cache.clear()
