"""A batch's images on one device, as places in a few buffers."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_ADDRESSABLE = (torch.uint8, torch.uint16, torch.float32)
# The strides of packed RGB are `width * _A_ROW + _A_PIXEL`.
_A_ROW, _A_PIXEL = np.array([0, 3, 0]), np.array([1, 0, 3])
_NO_BUFFER = np.zeros((1, 3), np.int64)


class Pixels:
    """Numbered images. The fused kernels take their addresses, so no image needs a tensor of its own.

    Each array has a spare last row, which describes no image, for the number -1.

    Attributes:
        held: The xyxy part of each image that is in memory: all of it, unless only a region was decoded.
        strides: In elements: between channels (0 for grey), rows and columns.
        channels: How many it has, if it is not grey.
    """

    def __init__(self, count: int) -> None:
        self.held = np.zeros((count + 1, 4), np.int64)
        self.strides = np.zeros((count + 1, 3), np.int64)
        self.channels = np.full(count + 1, 3)
        self._buffer = np.full(count + 1, -1)
        self._offset = np.zeros(count + 1, np.int64)
        # Flat images end to end, one (C, H, W) image, or an (N, C, H, W) batch.
        self._buffers: list[Tensor] = []
        # For each buffer that has been addressed: its start, its item size, and the step of `_offset`.
        self._facts = _NO_BUFFER[:0]

    @classmethod
    def of(cls, images: Sequence[Tensor]) -> "Pixels":
        pixels = cls(len(images))
        pixels.put(np.arange(len(images)), images)
        return pixels

    def __len__(self) -> int:
        return len(self.held) - 1

    def __getitem__(self, number: int) -> Tensor:
        """The `(C, H, W)` view of what is held of an image."""
        assert self._buffer[number] >= 0
        buffer, offset = self._buffers[self._buffer[number]], int(self._offset[number])
        if buffer.ndim > 1:
            return buffer if buffer.ndim == 3 else buffer[offset]
        left, top, right, bottom = self.held[number].tolist()
        (plane, row, column), height = self.strides[number].tolist(), bottom - top
        shape, strides = (
            (self.channels_of(number), height, right - left),
            (plane or height * row, row, column),
        )
        return buffer.as_strided(shape, strides, buffer.storage_offset() + offset)

    @property
    def buffers(self) -> list[Tensor]:
        return self._buffers

    def channels_of(self, number: int) -> int:
        return self.channels.item(number) if self.strides.item(number, 0) else 1

    def size(self, numbers: np.ndarray) -> np.ndarray:
        """The width and height of what is held."""
        return self.held[numbers, 2:] - self.held[numbers, :2]

    def by_buffer(self, numbers: np.ndarray) -> list[tuple[Tensor, np.ndarray, np.ndarray]]:
        """Each buffer that holds some of these images, their rows in `numbers`, and their offsets."""
        which = self._buffer[numbers]
        groups = ((index, np.flatnonzero(which == index)) for index in sorted(set(which.tolist())))
        return [(self._buffers[index], rows, self._offset[numbers[rows]]) for index, rows in groups]

    def lacks(self, numbers: np.ndarray) -> np.ndarray:
        return self._buffer[numbers] < 0

    def forget(self, numbers: np.ndarray) -> None:
        self._buffer[numbers] = -1

    def place(
        self,
        numbers: np.ndarray,
        buffers: Sequence[Tensor],
        which: np.ndarray | int,
        offset: ArrayLike,
        corner: np.ndarray | int,
        size: np.ndarray,
    ) -> None:
        """These images, or their regions of this `size` at `corner`, lie at `offset` in `buffers[which]`.

        They are RGB bytes, row after row.
        """
        self._buffer[numbers], self._offset[numbers] = which + len(self._buffers), offset
        self._buffers += buffers
        self.held[numbers, :2], self.held[numbers, 2:] = corner, corner + size
        self.strides[numbers] = size[:, :1] * _A_ROW + _A_PIXEL

    def place_in_bytes(
        self,
        numbers: np.ndarray,
        buffers: Sequence[Tensor],
        which: np.ndarray | int,
        offset: np.ndarray,
        size: np.ndarray,
        bands: np.ndarray,
        itemsize: np.ndarray,
    ) -> None:
        """`place`, for whole images of any bands and depths. The buffers and the offsets count bytes."""
        if not np.count_nonzero((bands != 3) | (itemsize != 1)):
            self.place(numbers, buffers, which, offset, 0, size)
            return
        # Each buffer is there once for each dtype.
        views = [b[: len(b) // d.itemsize * d.itemsize].view(d) for d in _ADDRESSABLE for b in buffers]
        self.place(numbers, views, which + itemsize // 2 * len(buffers), offset // itemsize, 0, size)
        self.strides[numbers] = np.column_stack([bands > 1, size[:, 0] * bands, bands])
        self.channels[numbers] = bands

    def lay(
        self,
        numbers: np.ndarray,
        flat: Tensor,
        offset: np.ndarray,
        size: np.ndarray,
        strides: np.ndarray,
        *,
        channels: int = 3,
    ) -> None:
        """These whole images lie end to end in `flat`."""
        self.place(numbers, [flat], 0, offset, 0, size)
        self.strides[numbers], self.channels[numbers] = strides, channels

    def put(self, numbers: np.ndarray, images: Tensor | Sequence[Tensor]) -> None:
        """These images are a batch, or `(C, H, W)` tensors. Any strides will do."""
        is_batch, count = isinstance(images, Tensor), np.arange(len(numbers))
        buffers = [images] if isinstance(images, Tensor) else images
        self._buffer[numbers] = len(self._buffers) + (0 if is_batch else count)
        self._offset[numbers] = count if is_batch else 0
        self._buffers += buffers
        self.held[numbers] = [(0, 0, buffer.shape[-1], buffer.shape[-2]) for buffer in buffers]
        self.strides[numbers] = [_strides(buffer) for buffer in buffers]
        self.channels[numbers] = [buffer.shape[-3] for buffer in buffers]

    def take(self, numbers: np.ndarray, room: int = 0) -> "Pixels":
        """These images, numbered from 0, and `room` for more."""
        rows, taken = np.concatenate([numbers, np.full(room + 1, -1)]), Pixels(0)
        taken.held, taken.strides, taken.channels = self.held[rows], self.strides[rows], self.channels[rows]
        taken._buffer, taken._offset, taken._buffers = (
            self._buffer[rows],
            self._offset[rows],
            [*self._buffers],
        )
        taken._facts = self._facts
        return taken

    def make_addressable(self) -> None:
        """Convert what the kernels cannot read to float32. A buffer is looked at once, for all stages."""
        facts = []
        for index in range(len(self._facts), len(self._buffers)):
            if (buffer := self._buffers[index]).dtype not in _ADDRESSABLE:
                buffer = self._buffers[index] = buffer.float()
                self.strides[self._buffer == index] = _strides(buffer)
            facts.append((buffer.data_ptr(), buffer.itemsize, buffer.stride(0) if buffer.ndim == 4 else 1))
        if facts:
            self._facts = np.concatenate([self._facts, facts])

    def addresses(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each image's pixel (0, 0) is, or would be if it were held, and the size of its elements."""
        self.make_addressable()
        start, itemsize, step = np.concatenate([self._facts, _NO_BUFFER])[self._buffer[numbers]].T
        corner = self.held[:, 1] * self.strides[:, 1] + self.held[:, 0] * self.strides[:, 2]
        return start + (self._offset[numbers] * step - corner[numbers]) * itemsize, itemsize


def _strides(images: Tensor) -> tuple[int, int, int]:
    plane, row, column = images.stride()[-3:]
    return plane if images.shape[-3] > 1 else 0, row, column
