"""Memory for batches. On a CPU, the page faults of a new batch cost as much as drawing it."""

import time
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

_SMALL = 1 << 20
_ALIGNMENT = 64
_PATIENCE = 10  # milliseconds


def fresh(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`, but through NumPy, which asks for huge pages."""
    if device.type != "cpu" or count * dtype.itemsize < _SMALL:
        return torch.empty(count, dtype=dtype, device=device)
    return torch.frombuffer(_block(count * dtype.itemsize), dtype=dtype)


def _block(nbytes: int) -> np.ndarray:
    raw = np.empty(nbytes + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + nbytes]


class BatchMemory:
    """Lends out blocks, and takes one back only when the last tensor that views it has died.

    Other devices have torch's caching allocator, which does the same.

    Args:
        is_scratch: It is for the images between passes, whose number differs from batch to batch.
    """

    def __init__(self, spares: int, is_scratch: bool = False) -> None:
        self._is_scratch = is_scratch
        # A finaliser may run on any thread, even inside `take`, so a lock would deadlock; a deque needs none.
        self._free: deque[np.ndarray] = deque(maxlen=spares)
        self._was_reused = False

    def take(self, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        nbytes = count * dtype.itemsize
        if device.type != "cpu" or nbytes < _SMALL:
            return torch.empty(count, dtype=dtype, device=device)
        # The loop is about to drop its last batch, and a new block would add to the peak for good.
        for _ in range(_PATIENCE if self._was_reused and not self._is_scratch else 0):
            if self._free:
                break
            time.sleep(0.001)
        block = self._find(nbytes)
        self._was_reused = block is not None
        if block is None:  # pages that are never touched cost nothing
            block = _block(1 << nbytes.bit_length() if self._is_scratch else nbytes)
        loan = block[:nbytes]
        weakref.finalize(loan, self._free.append, block).atexit = False
        return torch.frombuffer(loan, dtype=dtype)

    def clear(self) -> None:
        """Free the spare blocks, and those on loan when they come back."""
        spares, self._free = self._free, deque(maxlen=self._free.maxlen)
        spares.clear()

    def _find(self, nbytes: int) -> np.ndarray | None:
        for _ in range(len(self._free)):
            try:
                block = self._free.pop()
            except IndexError:  # another thread was quicker
                break
            if nbytes <= len(block) <= 2 * nbytes:
                return block
            if len(self._free) != self._free.maxlen:
                self._free.appendleft(block)
        return None
