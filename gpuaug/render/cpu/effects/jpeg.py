"""Kornia's JPEG: to YCbCr, chroma halved, each block's DCT rounded softly, and all the way back."""

import functools
import io
import math
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from gpuaug.plan.effects import Jpeg
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.effects import rows
from gpuaug.render.cpu.simd import LANES, advance, compiled, inlined, load, store

# The numbers: settings; luma's and chroma's steps, two blocks wide; and for each direction of the DCT, its
# matrix and then its 15 diagonals, two blocks wide.
_PITCH, _CODED_WIDTH, _CODED_HEIGHT, _RED = range(4)
_STEPS, _STEPS_SIZE, _DCT_SIZE = 4, 8 * LANES, 64 + 15 * LANES
_FORWARD = _STEPS + 2 * _STEPS_SIZE
_BACKWARD = _FORWARD + _DCT_SIZE

# Kornia blurs chroma by a Gaussian of sigma 0.5 before it averages pairs, which makes a filter of four taps.
_OUTER = math.exp(-2) / (1 + 2 * math.exp(-2)) / 2
_INNER = 0.5 - _OUTER


def prepare(effect: Jpeg, size: np.ndarray) -> tuple[np.ndarray, int]:
    coded, count = effect.coded_size(size), len(size)
    pitch = rows.pitch_for(coded[:, 0])
    settings = np.stack(np.broadcast_arrays(pitch, *coded.T, 2 * effect.as_bgr), axis=1)
    numbers = np.hstack([settings, _steps()[effect.quality - 1], np.tile(_transforms(), (count, 1))])
    return numbers.astype(np.float32), (3 * int(coded[:, 1].max()) + 9) * pitch


def _soft_floor(value: np.ndarray) -> np.ndarray:
    return np.floor(value) + (value % 1 - 0.5) ** 3


@functools.cache
def _steps() -> np.ndarray:
    """The quantisation steps for each quality, by libjpeg's formula with Kornia's soft floors and limits."""
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "JPEG", quality=50)  # at which the standard's tables are unscaled
    file.seek(0)
    standard = np.reshape(list(JpegImagePlugin.JpegImageFile(file).quantization.values()), (2, 8, 8))
    quality = np.arange(1, 101).reshape(-1, 1, 1, 1)
    steps = (standard * _soft_floor(np.where(quality < 50, 5000 / quality, 200 - 2 * quality)) + 50) / 100
    limited = steps.clip(1, 255)
    steps = limited - 0.02 * np.sign(steps - limited) * np.expm1(-np.abs(steps - limited))
    return np.tile(_soft_floor(steps), 2).reshape(100, -1)


@functools.cache
def _transforms() -> np.ndarray:
    index = np.arange(8)
    dct = np.cos(np.pi * index[:, None] * (index + 0.5) / 8) * np.where(index, 1 / 2, 8**-0.5)[:, None]
    parts = []
    for matrix in (dct, dct.T):
        diagonals = np.pad(matrix, ((0, 0), (7, 7)))[index, index + np.arange(15)[:, None]]
        parts += [matrix.ravel(), np.tile(diagonals, 2).ravel()]
    return np.concatenate(parts)


@compiled
def _transform(strip: Any, spare: Any, pitch: int, width: int, dct: Any) -> None:
    """Take each block of eight rows through a matrix: down its columns, and then along its rows."""
    for x in range(0, width, LANES):
        for row in range(8):
            total = simd.block_of(0.0)
            for tap in range(8):
                total += load(strip, tap * pitch + x) * dct[8 * row + tap]
            store(spare, row * pitch + x, total)
    for row in range(8):
        for x in range(0, width, LANES):
            total = simd.block_of(0.0)
            for tap in range(15):
                total += load(spare, row * pitch + x + tap - 7) * load(dct, 64 + tap * LANES)
            store(strip, row * pitch + x, total)


@compiled
def _code(plane: Any, spare: Any, pitch: int, width: int, height: int, numbers: Any, steps: Any) -> None:
    for top in range(0, height, 8):
        strip = advance(plane, top * pitch)
        _transform(strip, spare, pitch, width, advance(numbers, _FORWARD))
        for row in range(8):
            step = load(steps, row * LANES)
            for x in range(row * pitch, row * pitch + width, LANES):
                scaled = load(strip, x) / step
                whole = simd.floor(scaled + 0.5)
                rest = scaled - whole
                store(strip, x, (whole + rest * rest * rest) * step)
        _transform(strip, spare, pitch, width, advance(numbers, _BACKWARD))


@compiled
def _halve(plane: Any, spare: Any, pitch: int, width: int, height: int) -> None:
    """In place. Each row is written only once the next has read what it replaces."""
    line, halved = spare, advance(spare, pitch)
    for y in range(0, height + 2, 2):
        if y < height:
            above, below = rows.mirrored(y - 1, height) * pitch, rows.mirrored(y + 2, height) * pitch
            for x in range(0, width, LANES):
                outer = load(plane, above + x) + load(plane, below + x)
                inner = load(plane, y * pitch + x) + load(plane, (y + 1) * pitch + x)
                store(line, x, outer * _OUTER + inner * _INNER)
            rows.mirror_ends(line, width, np.int64(1), np.int64(1))
        for x in range(0, width // 2 if y else 0, LANES):
            store(plane, (y // 2 - 1) * pitch + x, load(halved, x))
        for x in range(width // 2):
            outside, inside = line[2 * x - 1] + line[2 * x + 2], line[2 * x] + line[2 * x + 1]
            halved[x] = outside * np.float32(_OUTER) + inside * np.float32(_INNER)


@inlined
def _doubled_row(plane: Any, pitch: int, y: int, width: int, half: Any, line: Any) -> None:
    near, far = y // 2 * pitch, max(y // 2 + (1 if y % 2 else -1), 0) * pitch
    for x in range(0, width // 2 + 2, LANES):
        store(half, x, load(plane, near + x) * 0.75 + load(plane, far + x) * 0.25)
    half[-1] = half[0]
    for x in range((width + 1) // 2):
        line[2 * x] = half[x] * np.float32(0.75) + half[x - 1] * np.float32(0.25)
        line[2 * x + 1] = half[x] * np.float32(0.75) + half[x + 1] * np.float32(0.25)


@compiled
def apply(image: Any, numbers: Any, scratch: Any) -> None:
    width, height, is_grey = image[rows.WIDTH], image[rows.HEIGHT], image[rows.CHANNELS] == 1
    pitch, coded_width = int(numbers[_PITCH]), int(numbers[_CODED_WIDTH])
    coded_height, red = int(numbers[_CODED_HEIGHT]), int(numbers[_RED])
    spare, luma, area = advance(scratch, LANES), advance(scratch, 9 * pitch), coded_height * pitch
    reds, greens, blues = (
        advance(spare, red * pitch),
        advance(spare, pitch),
        advance(spare, (2 - red) * pitch),
    )

    for y in range(coded_height):
        for channel in range(3):
            line = advance(spare, channel * pitch)
            rows.read_row(image, channel, rows.nearest(y, height), line)
            rows.clamp_line(line, width)
            rows.repeat_ends(line, width, np.int64(0), coded_width - width)
        for x in range(0, coded_width, LANES):
            r, g, b = load(reds, x) * 255.0, load(greens, x) * 255.0, load(blues, x) * 255.0
            grey = r * 0.299 + g * 0.587 + b * 0.114
            store(luma, y * pitch + x, grey - 128.0)
            store(luma, area + y * pitch + x, (b - grey) * 0.564 - 0.5)
            store(luma, 2 * area + y * pitch + x, (r - grey) * 0.713 - 0.5)

    _code(luma, spare, pitch, coded_width, coded_height, numbers, advance(numbers, _STEPS))
    for plane in range(1, 3):
        chroma, steps = advance(luma, plane * area), advance(numbers, _STEPS + _STEPS_SIZE)
        _halve(chroma, spare, pitch, coded_width, coded_height)
        _code(chroma, spare, pitch, coded_width // 2, coded_height // 2, numbers, steps)

    for y in range(height):
        _doubled_row(advance(luma, area), pitch, y, width, advance(spare, 3 * pitch), blues)
        _doubled_row(advance(luma, 2 * area), pitch, y, width, advance(spare, 3 * pitch), reds)
        for x in range(0, width, LANES):
            grey, cb, cr = load(luma, y * pitch + x) + 128.0, load(blues, x) + 0.5, load(reds, x) + 0.5
            store(reds, x, (grey + cr * 1.4025245) * (1 / 255))
            store(greens, x, (grey - cr * 0.7144035 - cb * 0.3443401) * (1 / 255))
            store(blues, x, (grey + cb * 1.7730496) * (1 / 255))
        for channel in range(image[rows.CHANNELS]):
            line = greens if is_grey else advance(spare, channel * pitch)
            rows.clamp_line(line, width)
            rows.write_row(image, channel, y, line)
