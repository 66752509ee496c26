"""How a prepared batch gets from a worker to the training process: in shared memory that is reused.

A block holds a flag, the batch's files and decoded images end to end, and a pickle of the rest. The worker
sets the flag when it sends the block, and the training process clears it when the last view has gone.
"""

import io
import itertools
import os
import pickle
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug._shared_memory import Block
from gpuaug.images import plain, torchvision_kind
from gpuaug.loader.reading import Prepared

_ALIGNMENT = 64
_IN_USE = 0
_NUMPY_DTYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_NUMPY_DTYPES |= {torch.float16, torch.float32, torch.float64}


class Parcel(NamedTuple):
    """What goes through torch's queue. It carries its `block` only the first time that this is used."""

    shelf: tuple[int, int]
    block: Block | None
    pickle_start: int
    pickle_stop: int


class Outbox:
    """One worker's blocks. There are as many as it has batches on their way at once."""

    def __init__(self, worker: int) -> None:
        self._worker = worker
        self._blocks: list[Block] = []

    def pack(self, prepared: Prepared) -> Parcel:
        inputs, bulk, layouts = prepared.inputs, [], {}
        if inputs is not None:
            images = {row: _memory_of(image) for row, image in inputs.tensors.items()}
            bulk = [*inputs.file, *(data for data, _ in images.values())]
            layouts = {row: layout for row, (_, layout) in images.items()}
            prepared = replace(prepared, inputs=replace(inputs, file=[], tensors={}))
        lengths = [len(data) for data in bulk]
        room = (-(-length // _ALIGNMENT) * _ALIGNMENT for length in lengths)
        *starts, end = itertools.accumulate(room, initial=_ALIGNMENT)
        _Pickler(file := io.BytesIO(), protocol=5).dump((prepared, starts, lengths, layouts))

        number, is_new = self._free_block(end + file.tell())
        memory = self._blocks[number].bytes.data
        memory[_IN_USE] = 1
        for start, data in zip([*starts, end], [*bulk, file.getbuffer()], strict=True):
            memory[start : start + len(data)] = data
        return Parcel(
            (self._worker, number), self._blocks[number] if is_new else None, end, end + file.tell()
        )

    def _free_block(self, nbytes: int) -> tuple[int, bool]:
        """A block's number, and whether the training process has yet to see it."""
        free = (number for number, block in enumerate(self._blocks) if not block.bytes[_IN_USE])
        number = next(free, len(self._blocks))
        if is_new := number == len(self._blocks) or len(self._blocks[number].bytes) < nbytes:
            self._blocks[number : number + 1] = [Block.of(nbytes + nbytes // 2)]
        return number, is_new


class Inbox:
    """The workers' blocks, in the training process."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int], Block] = {}

    def receive(self, parcel: Parcel) -> Parcel:
        """The parcel with its block, for `unpack`."""
        if parcel.block is not None:
            self._blocks[parcel.shelf] = parcel.block
        return Parcel(parcel.shelf, self._blocks[parcel.shelf], parcel.pickle_start, parcel.pickle_stop)


def unpack(parcel: Parcel) -> Prepared:
    """The files and images stay in the block. The rest is copied out, since the user may keep it."""
    assert parcel.block is not None
    shared = parcel.block.bytes
    # Made from the buffer, and not by slicing, so that its slices refer to it and not to `shared`.
    lent = np.frombuffer(shared.data, np.uint8)
    weakref.finalize(lent, _give_back, shared, os.getpid()).atexit = False
    prepared, starts, lengths, layouts = pickle.loads(lent[parcel.pickle_start : parcel.pickle_stop].data)
    if (inputs := prepared.inputs) is not None:
        bulk = [lent[start : start + length] for start, length in zip(starts, lengths, strict=True)]
        inputs.file.extend(bulk[: len(inputs)])
        for (row, (dtype, shape, strides)), data in zip(layouts.items(), bulk[len(inputs) :], strict=True):
            inputs.tensors[row] = torch.frombuffer(data, dtype=dtype).as_strided(shape, strides)
    return prepared


def _give_back(shared: np.ndarray, borrower: int) -> None:
    if os.getpid() == borrower:  # and not a fork that has dropped its copy of the views
        shared[_IN_USE] = 0


def _memory_of(image: Tensor) -> tuple[memoryview, tuple[Any, ...]]:
    """A `(C, H, W)` image's bytes, and what it takes to make the image of them again."""
    image = image.cpu()
    image = image if image.permute(1, 2, 0).is_contiguous() else image.contiguous()
    flat = image.as_strided((image.numel(),), (1,)).view(torch.uint8)
    return flat.numpy().data, (image.dtype, tuple(image.shape), image.stride())


class _Pickler(pickle.Pickler):
    """Arrays and tensors in forms that load quickly. torch's own way runs `torch.load` for each."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return np.ndarray, (value.shape, value.dtype.str, bytearray(np.ascontiguousarray(value)))
        if not isinstance(value, Tensor):
            return NotImplemented
        if torchvision_kind(value):
            return _as_subclass, (plain(value), type(value), vars(value))
        is_ordinary = type(value) is Tensor and value.is_cpu and value.layout == torch.strided
        if is_ordinary and not value.requires_grad and value.dtype in _NUMPY_DTYPES:
            return torch.from_numpy, (value.numpy(),)
        return NotImplemented


def _as_subclass(tensor: Tensor, kind: type[Tensor], attributes: dict[str, Any]) -> Tensor:
    vars(wrapped := tensor.as_subclass(kind)).update(attributes)
    return wrapped
