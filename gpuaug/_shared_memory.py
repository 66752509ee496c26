"""Memory that the training process and its workers both see, and messages that travel in it."""

import io
import itertools
import mmap
import os
import pickle
import weakref
from collections.abc import Sequence
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64
_IN_USE = 0
_LARGE = 1 << 18
_NUMPY_DTYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_NUMPY_DTYPES |= {torch.float16, torch.float32, torch.float64}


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


class Message(NamedTuple):
    """What goes through a queue. It carries its `block` only the first time that this is used.

    The block holds a flag, some buffers end to end, and a pickle. The sender sets the flag, and the receiver
    clears it when the last view of a buffer has gone.
    """

    address: tuple[int, int]
    block: Block | None
    pickle_start: int
    pickle_stop: int


class Outbox:
    """One sender's blocks. There are as many as it has messages on their way at once."""

    def __init__(self, sender: int) -> None:
        self._sender = sender
        self._blocks: list[Block] = []

    def pack(self, value: Any, buffers: Sequence[Any]) -> Message:
        large: list[memoryview] = []

        def stays_inside(array: pickle.PickleBuffer) -> bool:
            """A large array goes straight to the block, for the pickle's own memory would be new."""
            if (data := array.raw()).nbytes >= _LARGE:
                large.append(data)
            return data.nbytes < _LARGE

        _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=stays_inside).dump(value)
        buffers = [*large, *buffers]
        lengths = [len(data) for data in buffers]
        room = (-(-length // _ALIGNMENT) * _ALIGNMENT for length in lengths)
        *starts, end = itertools.accumulate(room, initial=_ALIGNMENT)
        contents = pickle.dumps((file.getvalue(), len(large), starts, lengths))

        number, is_new = self._free_block(end + len(contents))
        memory = self._blocks[number].bytes.data
        memory[_IN_USE] = 1
        for start, data in zip([*starts, end], [*buffers, contents], strict=True):
            memory[start : start + len(data)] = data
        return Message(
            (self._sender, number), self._blocks[number] if is_new else None, end, end + len(contents)
        )

    def _free_block(self, nbytes: int) -> tuple[int, bool]:
        """A block's number, and whether the receiver has yet to see it."""
        free = (number for number, block in enumerate(self._blocks) if not block.bytes[_IN_USE])
        number = next(free, len(self._blocks))
        if is_new := number == len(self._blocks) or len(self._blocks[number].bytes) < nbytes:
            self._blocks[number : number + 1] = [Block.of(nbytes + nbytes // 2)]
        return number, is_new


class Inbox:
    """The senders' blocks, in the receiving process."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int], Block] = {}

    def unpack(self, message: Message) -> tuple[Any, list[np.ndarray]]:
        """The value is copied out, since the user may keep it. The buffers stay in the block."""
        if message.block is not None:
            self._blocks[message.address] = message.block
        shared = self._blocks[message.address].bytes
        # Made from the buffer, and not by slicing, so that its slices refer to it and not to `shared`.
        lent = np.frombuffer(shared.data, np.uint8)
        weakref.finalize(lent, _give_back, shared, os.getpid()).atexit = False
        value, large, starts, lengths = pickle.loads(lent[message.pickle_start : message.pickle_stop].data)
        buffers = [lent[start : start + length] for start, length in zip(starts, lengths, strict=True)]
        return pickle.loads(value, buffers=map(np.copy, buffers[:large])), buffers[large:]


def _give_back(shared: np.ndarray, borrower: int) -> None:
    if os.getpid() == borrower:  # and not a fork that has dropped its copy of the views
        shared[_IN_USE] = 0


class _Pickler(pickle.Pickler):
    """Arrays and tensors in forms that load quickly. torch's own way runs `torch.load` for each."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            data = pickle.PickleBuffer(np.require(value, requirements=["C", "W"]).data)
            return np.ndarray, (value.shape, value.dtype.str, data)
        if not isinstance(value, Tensor):
            return NotImplemented
        if type(value).__module__.startswith("torchvision.tv_tensors"):
            return _as_subclass, (value.as_subclass(Tensor), type(value), vars(value))
        is_ordinary = type(value) is Tensor and value.is_cpu and value.layout == torch.strided
        if is_ordinary and not (value.requires_grad or vars(value)) and value.dtype in _NUMPY_DTYPES:
            return torch.from_numpy, (value.numpy(),)
        return NotImplemented


def _as_subclass(tensor: Tensor, kind: type[Tensor], attributes: dict[str, Any]) -> Tensor:
    vars(wrapped := tensor.as_subclass(kind)).update(attributes)
    return wrapped
