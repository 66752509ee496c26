"""Memory that the training process and its workers both see."""

import mmap
import os
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Block:
    """Zeroed bytes. `multiprocessing` sends a block to another process without copying them.

    On Linux it is a file without a name, whose pages cost nothing until they are written, and which a
    container's small /dev/shm does not limit. Elsewhere it is torch's shared memory.
    """

    def __init__(self, handle: int | Tensor) -> None:
        self._handle = handle
        if isinstance(handle, Tensor):
            self.bytes = handle.numpy()
        else:
            self.bytes = np.frombuffer(mmap.mmap(handle, 0), np.uint8)
            weakref.finalize(self, os.close, handle)

    @classmethod
    def of(cls, nbytes: int) -> "Block":
        if not hasattr(os, "memfd_create"):
            return cls(torch.zeros(nbytes, dtype=torch.uint8, device="cpu").share_memory_())
        descriptor = os.memfd_create("gpuaug")
        os.ftruncate(descriptor, nbytes)
        return cls(descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._handle, Tensor):
            return Block, (self._handle,)
        return _received, (reduction.DupFd(self._handle),)


def _received(descriptor: Any) -> Block:
    return Block(descriptor.detach())
