"""Drawn images as the kernels between passes see them: a row of a table for each, of any size and layout."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from numpy.typing import ArrayLike

from gpuaug.pixels import Pixels
from gpuaug.render.gpu.launch import Value, whole_number
from gpuaug.render.tables import band_groups

# Strides count elements. OFFSET is where the result starts, and the kernel's own SETTINGS come last.
ADDRESS, ITEM_SIZE, CHANNEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE, WIDTH, HEIGHT, OFFSET, SETTINGS = map(
    tl.constexpr, range(9)
)
FIRST_BAND, COLUMNS = tl.constexpr(15), tl.constexpr(16)


def image_table(images: Pixels, numbers: np.ndarray, offset: np.ndarray, *settings: ArrayLike) -> np.ndarray:
    """`images` must outlive the kernel's launch."""
    # The kernels trust this table with raw pointers.
    assert not images.lacks(numbers).any() and not images.held[numbers, :2].any()
    columns = (*images.addresses(numbers), *images.strides[numbers].T, *images.size(numbers).T, offset)
    table = np.zeros((len(numbers), COLUMNS.value), np.int64)
    for index, column in enumerate((*columns, *settings)):
        table[:, index] = column
    return table


def in_groups(table: np.ndarray, reals: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """For a kernel that takes grey or RGB: each image's rows once for each group of its bands."""
    firsts, width = band_groups(channels)
    table, first = table.repeat(len(firsts), axis=0), np.tile(firsts, len(table))
    table[:, ADDRESS.value] += first * table[:, CHANNEL_STRIDE.value] * table[:, ITEM_SIZE.value]
    table[:, OFFSET.value] += first * table[:, WIDTH.value] * table[:, HEIGHT.value]
    table[:, CHANNEL_STRIDE.value] *= width > 1
    table[:, FIRST_BAND.value] = first
    return table, reals.repeat(len(firsts), axis=0)


def settings(count: int) -> list[tl.constexpr]:
    """The columns of a kernel's own settings."""
    return [tl.constexpr(SETTINGS.value + index) for index in range(count)]


class Image(NamedTuple):
    """A row of the table. The compiler does not move a load out of a loop, so it is read once."""

    row: Value
    address: Value
    is_bytes: Value
    is_grey: Value
    channel_stride: Value
    row_stride: Value
    column_stride: Value
    width: Value
    height: Value


@triton.jit
def image_at(whole: Value, index: Value) -> Image:
    row = whole + index * COLUMNS
    plane = tl.load(row + CHANNEL_STRIDE)
    return Image(
        row,
        tl.load(row + ADDRESS),
        whole_number(row, ITEM_SIZE) == 1,
        plane == 0,
        plane,
        tl.load(row + ROW_STRIDE),
        tl.load(row + COLUMN_STRIDE),
        whole_number(row, WIDTH),
        whole_number(row, HEIGHT),
    )


@triton.jit
def run_of_pixels(image: Image, start: Value, BLOCK: tl.constexpr) -> tuple[Value, Value, Value]:
    """x and y of consecutive pixels, and which are the image's. All are safe to read."""
    position = start + tl.arange(0, BLOCK)
    safe = tl.minimum(position, image.width * image.height - 1)
    return safe % image.width, safe // image.width, position == safe


@triton.jit
def mirrored(place: Value, length: Value) -> Value:
    """The pixel that shows at any `place`, when the image is mirrored about its outermost ones."""
    last = length - 1
    return last - tl.abs(last - tl.abs(place) % tl.maximum(2 * last, 1))


@triton.jit
def clamped(value: Value) -> Value:
    """From 0 to 1, with NaN as 0, so that it is safe to make an index of."""
    return tl.where(value > 0, tl.minimum(value, 1.0), 0.0)


@triton.jit
def read(image: Image, channel: Value, x: Value, y: Value) -> Value:
    """Bytes come as 0 to 1. A grey image gives the same for every channel."""
    at = channel * image.channel_stride + y * image.row_stride + x * image.column_stride
    if image.is_bytes:
        value = tl.load(image.address.to(tl.pointer_type(tl.uint8)) + at).to(tl.float32) * (1 / 255)
    else:
        value = tl.load(image.address.to(tl.pointer_type(tl.float32)) + at)
    return value


@triton.jit
def read_rgb(image: Image, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """`read` for all channels. Under one branch, no load waits for the one before."""
    at, plane = y * image.row_stride + x * image.column_stride, image.channel_stride
    if image.is_bytes:
        levels = image.address.to(tl.pointer_type(tl.uint8)) + at
        r = tl.load(levels).to(tl.float32) * (1 / 255)
        g = tl.load(levels + plane).to(tl.float32) * (1 / 255)
        b = tl.load(levels + 2 * plane).to(tl.float32) * (1 / 255)
    else:
        values = image.address.to(tl.pointer_type(tl.float32)) + at
        r, g, b = tl.load(values), tl.load(values + plane), tl.load(values + 2 * plane)
    return r, g, b


@triton.jit
def write(out: Value, image: Image, channel: Value, x: Value, y: Value, value: Value, wanted: Value) -> None:
    """Into planes of float32. Of a grey image, only the first channel."""
    plane = out + tl.load(image.row + OFFSET) + channel * image.width.to(tl.int64) * image.height
    tl.store(plane + (y * image.width + x), value, mask=wanted & ((channel == 0) | ~image.is_grey))
