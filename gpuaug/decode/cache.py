"""Decoded images kept on the device, within a budget."""

import math
import re
import threading
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from gpuaug.decode.encoded import EncodedImage, identity
from gpuaug.decode.header import Header
from gpuaug.decode.packed import image_view
from gpuaug.errors import ArgumentError

Entry = tuple[Header, Tensor, int]

# Entries are cut from slabs: allocated one by one among a batch's temporaries, they would each
# strand part of a larger block, and real use would exceed the budget.
_SLAB_BYTES = 64 << 20
_SLAB_GRANULE = 2 << 20
# An entry's key, header and tensor object. It counts where the images are tiny.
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

    def key(self, image: EncodedImage) -> Hashable:
        """Identifies the file as it is now, or the bytes. Raises `ImageError` for a missing file."""
        return identity(image)

    def get(self, key: Hashable) -> Entry | None:
        """The header, the pixels and their reduction. The pixels are the cache's: never write to them."""
        found = self._entries.get(key)
        if found is None:
            return None
        entry, written_on = found
        self._follow(written_on, entry[1])
        return entry

    def put(self, key: Hashable, probed: Header, pixels: Tensor, reduction: int) -> None:
        """Copy (3, H, W) uint8 `pixels` in, unless `key` is there already or they do not fit."""
        _, height, width = pixels.shape
        with self._lock:
            if key in self._entries or (place := self._reserve(3 * height * width)) is None:
                return
            copy = image_view(*place, height, width)
            if copy.is_cpu and pixels.is_cpu:
                np.copyto(copy.numpy(), pixels.numpy())  # torch would start a thread for every core.
            else:
                self._follow(self._slab_stream, copy)
                copy.copy_(pixels)
            header = Header(probed.name, probed.height, probed.width, probed.orientation, probed.is_jpeg)
            self._entries[key] = (header, copy, reduction), self._current_stream()

    def clear(self) -> None:
        """Forget everything. Pixels that were handed out stay valid."""
        with self._lock:
            self._entries: dict[Hashable, tuple[Entry, torch.cuda.Stream | None]] = {}
            self._nbytes = 0
            self._slab: Tensor | None = None
            self._slab_stream: torch.cuda.Stream | None = None
            self._slab_free = 0

    def _reserve(self, size: int) -> tuple[Tensor, int] | None:
        """A slab and the offset of `size` free bytes in it, or `None` if the budget has no room."""
        fits = size <= self._slab_free
        gap = 0 if fits else self._slab_free
        room = self.budget - self._nbytes - gap - _ENTRY_OVERHEAD
        if size > room:
            return None
        if self._slab is None or not fits:
            # A whole number of images of this size, so that large photos leave no large gap.
            wanted = math.ceil(max(_SLAB_BYTES // size, 1) * size / _SLAB_GRANULE) * _SLAB_GRANULE
            self._slab = self._allocate(min(wanted, room))
            self._slab_stream = self._current_stream()
            self._slab_free = len(self._slab)
        offset = len(self._slab) - self._slab_free
        self._slab_free -= size
        self._nbytes += gap + size + _ENTRY_OVERHEAD
        return self._slab, offset

    def _allocate(self, nbytes: int) -> Tensor:
        if self._device.type == "cpu":
            return torch.from_numpy(np.empty(nbytes, np.uint8))  # NumPy asks for huge pages: fewer faults.
        return torch.empty(nbytes, dtype=torch.uint8, device=self._device)

    def _current_stream(self) -> torch.cuda.Stream | None:
        return torch.cuda.current_stream(self._device) if self._has_streams else None

    def _follow(self, stream: torch.cuda.Stream | None, pixels: Tensor) -> None:
        """Order the current stream's use of `pixels` after `stream`'s, without making the host wait."""
        if stream is None:
            return
        current = torch.cuda.current_stream(self._device)
        if current != stream:
            current.wait_stream(stream)
        pixels.record_stream(current)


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
