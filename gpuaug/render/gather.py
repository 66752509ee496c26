"""Between images of any sizes and one padded batch, by launches whose number does not depend on the batch."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.render.canvas import Canvas, to_dtype

Border = Literal["mirror", "repeat"]


def stacked(images: Pixels, numbers: np.ndarray, dtype: torch.dtype) -> Tensor:
    """Drawn images of one size. If they are a whole batch already, that is not copied."""
    groups = images.by_buffer(numbers)
    buffer, _, offset = groups[0]
    if len(groups) == 1 and buffer.ndim == 4:
        is_whole = np.array_equal(offset, np.arange(len(buffer)))
        return to_dtype(buffer if is_whole else buffer.index_select(0, _sent(offset, buffer)), dtype)
    if buffer.is_cpu:  # which has no launches to save, and copies rows far faster than it indexes values
        return torch.stack([to_dtype(images[number], dtype) for number in numbers.tolist()])
    return padded(images, numbers, dtype, images.size(numbers)[0], "repeat")


def padded(
    images: Pixels,
    numbers: np.ndarray,
    dtype: torch.dtype,
    size: np.ndarray,
    border: Border,
    margin: tuple[int, int] = (0, 0),
) -> Tensor:
    """Drawn images as a batch of this width and height, with a `margin` more on each side.

    Each image starts at the margin's inner corner, and its `border` fills the rest.
    """
    parts, order = [], []
    for buffer, rows, offset in images.by_buffer(numbers):
        own = images.size(numbers[rows])
        x, y = (_places(own[:, axis], size[axis], margin[axis], border) for axis in range(2))
        if buffer.ndim == 4:
            part = buffer
            for axis, places in ((0, offset), (2, y[0]), (3, x[0])):
                if not np.array_equal(places, np.arange(buffer.shape[axis])):
                    part = part.index_select(axis, _sent(places, buffer))
        else:
            starts, steps = _addresses(
                offset, images.strides[numbers[rows]], images.channels_of(numbers[rows[0]]), x, y
            )
            part = buffer[_sent(starts, buffer) + _sent(steps, buffer)]
        parts.append(to_dtype(part, dtype))
        order.append(rows)
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts).index_select(0, _sent(np.concatenate(order).argsort(), parts[0]))


def trimmed(batch: Tensor, size: np.ndarray) -> Tensor | Canvas:
    """The top left of each image, of its own `size`."""
    channels, (width, height) = batch.shape[1], size.max(axis=0).tolist()
    batch = batch[..., :height, :width]
    if (size == size[0]).all():
        return batch.contiguous()
    total, x, y = channels * int(size.prod(axis=1).sum()), np.arange(width)[None], np.arange(height)[None]
    canvas = Canvas.over(batch.new_empty(total + 1), size, channels)
    starts, steps = _addresses(canvas.offset, canvas.strides(), channels, x, y)
    # All the padding lands on one spare element.
    starts = np.where((y < size[:, 1:])[:, None, :, None], starts, total)
    steps = np.where((x < size[:, :1])[:, None, None], steps, total)
    canvas.flat[(_sent(starts, batch) + _sent(steps, batch)).clamp_max_(total)] = batch
    return canvas


def _places(own: np.ndarray, length: int, margin: int, border: Border) -> np.ndarray:
    """`(N, margin + length + margin)`: which of its `own` columns, or rows, each image shows."""
    places, last = np.arange(-margin, length + margin), own[:, None] - 1
    if border == "repeat":
        return places.clip(0, last)
    return last - np.abs(last - places % np.maximum(2 * last, 1))


def _addresses(
    offset: np.ndarray, strides: np.ndarray, channels: int, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each row starts, `(N, C, H, 1)`, and how far along it each column lies, `(N, 1, 1, W)`."""
    planes = offset[:, None] + strides[:, :1] * np.arange(channels)
    starts = planes[:, :, None] + (strides[:, 1:2] * y)[:, None]
    return starts[..., None], (strides[:, 2:] * x)[:, None, None]


def _sent(array: np.ndarray, like: Tensor) -> Tensor:
    return _cuda.upload(torch.from_numpy(array), like.device)
