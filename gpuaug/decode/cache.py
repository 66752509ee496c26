"""Decoded images kept on the device, within a budget."""

import math
import re
import threading

import numpy as np
import torch
from torch import Tensor

from gpuaug._shared_memory import Block
from gpuaug.decode.catalogue import Catalogue, Listing
from gpuaug.decode.header import Header
from gpuaug.errors import ArgumentError
from gpuaug.pixels import Pixels

# Entries are cut from slabs: allocated one by one among a batch's temporaries, they would each
# strand part of a larger block, and real use would exceed the budget.
_SLAB_BYTES = 64 << 20
_SLAB_GRANULE = 2 << 20
# An entry's bookkeeping, here and in the workers. It counts where the images are tiny.
_ENTRY_OVERHEAD = 1536

_BUDGET = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([KMGT])(I?))?B\s*", re.IGNORECASE)


class DecodedCache:
    """Admits images until the budget is full, and then keeps them. Safe to share between threads.

    Nothing is evicted: in shuffled epochs each image is used once, so the least recently used
    is the likeliest to be needed next.

    Args:
        budget: Bytes, or a size such as "8GB" or "512MiB".
        device: Where the pixels are kept.
    """

    def __init__(self, budget: int | str, device: torch.device) -> None:
        self.budget = parse_budget(budget)
        self._device = device
        # Fake CUDA tensors exist without a driver, and streams need one.
        self._has_streams = device.type == "cuda" and torch.cuda.is_available()
        self._lock = threading.Lock()
        self.clear()

    @property
    def nbytes(self) -> int:
        """How much of the budget is spent: pixels, bookkeeping and gaps."""
        return self._nbytes

    def get(self, entries: np.ndarray, pixels: Pixels, numbers: np.ndarray) -> None:
        """Make these entries the images `numbers`. The memory is the cache's: never write to it."""
        places = np.array([*map(self._places.__getitem__, entries.tolist())])
        slabs = self._slabs[:]
        if self._has_streams:
            self._follow(set(places[:, 0].tolist()))
        pixels.place_in_bytes(numbers, slabs, places[:, 0], places[:, 1], places[:, 2:4], *places[:, 4:].T)

    def put(self, key: bytes, header: Header, image: Tensor, reduction: int) -> None:
        """Copy a decoded (C, H, W) image in, unless `key` is there already or it does not fit."""
        (bands, height, width), itemsize = image.shape, image.itemsize
        with self._lock:
            if key in self.catalogue.listings or (offset := self._reserve(image.nbytes, itemsize)) is None:
                return
            slab = len(self._slabs) - 1
            room = self._slabs[slab][offset : offset + image.nbytes].view(image.dtype)
            copy = room.view(height, width, bands).permute(2, 0, 1)
            if copy.is_cpu and image.is_cpu:
                np.copyto(copy.numpy(), image.numpy())  # torch would start a thread for every core.
            else:
                self._follow({slab})
                copy.copy_(image)
                self._writers[slab] |= self._current_streams()
            facts = (
                header.height,
                header.width,
                header.orientation,
                header.is_jpeg,
                reduction,
                bands,
                itemsize,
            )
            self._places.append((slab, offset, width, height, bands, itemsize))
            self.catalogue.add(key, Listing(len(self._places) - 1, *facts))

    def share_catalogue(self) -> Block:
        with self._lock:
            return self.catalogue.share()

    def clear(self) -> None:
        """Forget everything. Pixels that were handed out stay valid."""
        with self._lock:
            self.catalogue = Catalogue(self.budget // _ENTRY_OVERHEAD)
            self._places: list[
                tuple[int, ...]
            ] = []  # each entry's slab, offset, width, height, bands, item size
            self._slabs: list[Tensor] = []
            self._writers: list[frozenset[torch.cuda.Stream]] = []  # for each slab
            self._read_by: dict[torch.cuda.Stream, set[int]] = {}
            self._nbytes = self._slab_free = 0

    def _reserve(self, size: int, alignment: int) -> int | None:
        """The offset of `size` free bytes in the last slab, or `None` if the budget has no room."""
        padding = (self._slab_free - len(self._slabs[-1])) % alignment if self._slabs else 0
        fits = size + padding <= self._slab_free
        gap = padding if fits else self._slab_free
        room = self.budget - self._nbytes - gap - _ENTRY_OVERHEAD
        if size > room:
            return None
        if fits:
            self._slab_free -= padding
        else:
            # A whole number of images of this size, so that large photos leave no large gap.
            wanted = math.ceil(max(_SLAB_BYTES // size, 1) * size / _SLAB_GRANULE) * _SLAB_GRANULE
            self._slabs.append(self._allocate(min(wanted, room)))
            self._writers.append(self._current_streams())
            self._slab_free = len(self._slabs[-1])
        offset = len(self._slabs[-1]) - self._slab_free
        self._slab_free -= size
        self._nbytes += gap + size + _ENTRY_OVERHEAD
        return offset

    def _allocate(self, nbytes: int) -> Tensor:
        if self._device.type == "cpu":
            return torch.from_numpy(np.empty(nbytes, np.uint8))  # NumPy asks for huge pages: fewer faults.
        return torch.empty(nbytes, dtype=torch.uint8, device=self._device)

    def _current_streams(self) -> frozenset[torch.cuda.Stream]:
        return frozenset([torch.cuda.current_stream(self._device)] if self._has_streams else [])

    def _follow(self, slabs: set[int]) -> None:
        """Order the current stream's use of these slabs after all writes, without making the host wait."""
        for current in self._current_streams():
            for writer in frozenset().union(*map(self._writers.__getitem__, slabs)) - {current}:
                current.wait_stream(writer)
            read = self._read_by.setdefault(current, set())
            for slab in slabs - read:  # the allocator remembers it for as long as the slab lives
                self._slabs[slab].record_stream(current)
            read |= slabs


def parse_budget(budget: int | str) -> int:
    """Bytes. "GB" is 10**9 and "GiB" is 2**30."""
    if isinstance(budget, int | np.integer) and not isinstance(budget, bool) and budget >= 0:
        return int(budget)
    if isinstance(budget, str) and (match := _BUDGET.fullmatch(budget)):
        number, prefix, binary = match.groups()
        power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
        return round(float(number) * (1024 if binary else 1000) ** power)
    raise ArgumentError(
        f"cache must be a number of bytes or a size such as '8GB' or '512MiB', got {budget!r}"
    )
