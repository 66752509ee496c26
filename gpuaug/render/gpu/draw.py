"""The fused renderer for CUDA: ragged images in, the finished batch out, in one launch.

A program instance paints BLOCK consecutive pixels of one image, so its stores coalesce. All that varies
between batches is read from the tables, and only the output's dtype and layout choose a compiled variant.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan import layers
from gpuaug.plan.program import CUBIC_A, STEP_WIDTH, WHITE, Filter, Pass, Rim
from gpuaug.render import tables as t
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu.colour import recolour, unit
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number
from gpuaug.render.threads import RenderThreads

# Left to itself, the assembler aims at 64 registers, and on Turing spills to reach that.
LAUNCH = {"BLOCK": 256, "num_warps": 4} | ({} if torch.version.hip else {"maxnreg": 80})

# A kernel may only read globals that are constexpr.
OFFSET, WIDTH, HEIGHT, FIRST_LAYER, END_LAYER, IMAGE_COLUMNS = map(
    tl.constexpr, (t.OFFSET, t.WIDTH, t.HEIGHT, t.FIRST_LAYER, t.END_LAYER, t.IMAGE_COLUMNS)
)
ADDRESS, KIND, CHANNEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE = map(
    tl.constexpr, (t.ADDRESS, t.KIND, t.CHANNEL_STRIDE, t.ROW_STRIDE, t.COLUMN_STRIDE)
)
FILTER, RIM, TAPS, WINDOW, BOX, LAYER_COLUMNS = map(
    tl.constexpr, (t.FILTER, t.RIM, t.TAPS, t.WINDOW, t.BOX, t.LAYER_COLUMNS)
)
SUPPORT, COLOUR, EDGES, NOTHING, BYTES, SHORTS, STEP = map(
    tl.constexpr, (t.SUPPORT, t.COLOUR, t.EDGES, t.NOTHING, t.BYTES, t.SHORTS, STEP_WIDTH)
)
NEARLY_WHITE = tl.constexpr(WHITE)
NEAREST, BICUBIC = tl.constexpr(Filter.NEAREST.value), tl.constexpr(Filter.BICUBIC.value)
A_START, A_SLOPE = map(tl.constexpr, CUBIC_A)
HARD, TORCHVISION, HOLES = (tl.constexpr(rim.value) for rim in (Rim.HARD, Rim.TORCHVISION, Rim.HOLES))
TIE_BREAK = tl.constexpr(tuple(layers.TIE_BREAK.tolist()))


@triton.jit
def _covered(layer: Value, real: Value, edge_count: Value, x: Value, y: Value) -> Value:
    inside = (x >= whole_number(layer, BOX)) & (x < whole_number(layer, BOX + 2))
    inside = inside & (y >= whole_number(layer, BOX + 1)) & (y < whole_number(layer, BOX + 3))
    index = 0
    while index < edge_count:
        edge = real + EDGES + 3 * index
        inside = inside & (tl.load(edge) * (x + 0.5) + tl.load(edge + 1) * (y + 0.5) + tl.load(edge + 2) >= 0)
        index += 1
    return inside


@triton.jit
def _find_taps(layer: Value, real: Value, axis: tl.constexpr, centre: Value) -> tuple[Value, Value, Value]:
    """The first source pixel to read; and in filter units, its offset from `centre` and the taps' pitch."""
    low, high, kind = (
        whole_number(layer, WINDOW + axis),
        whole_number(layer, WINDOW + 2 + axis),
        whole_number(layer, FILTER),
    )
    centre = tl.minimum(tl.maximum(centre, low.to(tl.float32)), high.to(tl.float32))
    support = tl.load(real + SUPPORT + axis)
    radius = tl.where(kind <= NEAREST, 0.5, tl.where(kind >= BICUBIC, 2 * support, support))
    first = tl.floor(centre - (radius - 0.5)).to(tl.int32)
    first = tl.minimum(tl.maximum(first, low), high - whole_number(layer, TAPS + axis))
    pitch = tl.where(kind <= NEAREST, 0.0, 1 / support)
    return first, (first + 0.5 - centre) * pitch, pitch


@triton.jit
def _weight(offset: Value, kind: Value) -> Value:
    distance = tl.abs(offset)
    weight = tl.maximum(1 - distance, 0.0)
    if kind >= BICUBIC:
        a = A_START + A_SLOPE * kind.to(tl.float32)
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        weight = tl.where(distance < 1, near, tl.where(distance < 2, far, 0.0))
    return weight


@triton.jit
def _filter(source: Value, layer: Value, real: Value, u: Value, v: Value, wanted: Value) -> tuple[Value, ...]:
    column, across, column_pitch = _find_taps(layer, real, 0, u)
    row, down, row_pitch = _find_taps(layer, real, 1, v)
    plane, row_stride = tl.load(layer + CHANNEL_STRIDE), tl.load(layer + ROW_STRIDE)
    step, kind = tl.load(layer + COLUMN_STRIDE), whole_number(layer, FILTER)
    columns, rows = whole_number(layer, TAPS), whole_number(layer, TAPS + 1)
    corner = source + row * row_stride + column * step
    r, g, b, total = tl.zeros_like(u), tl.zeros_like(u), tl.zeros_like(u), tl.zeros_like(u)
    j = 0
    while j < rows:
        row_weight = _weight(down + j * row_pitch, kind)
        i = 0
        while i < columns:
            weight = row_weight * _weight(across + i * column_pitch, kind)
            at = corner + (j * row_stride + i * step)
            r += weight * tl.load(at, mask=wanted, other=0).to(tl.float32)
            g += weight * tl.load(at + plane, mask=wanted, other=0).to(tl.float32)
            b += weight * tl.load(at + 2 * plane, mask=wanted, other=0).to(tl.float32)
            total += weight
            i += 1
        j += 1
    scale = 1 / total
    return r * scale, g * scale, b * scale


@triton.jit
def _share_inside(layer: Value, axis: tl.constexpr, centre: Value) -> Value:
    low, high = whole_number(layer, WINDOW + axis), whole_number(layer, WINDOW + 2 + axis)
    return unit(centre - low + 0.5) + unit(high - centre + 0.5) - 1


@triton.jit
def _nearest(layer: Value, axis: tl.constexpr, centre: Value) -> Value:
    low, high = whole_number(layer, WINDOW + axis), whole_number(layer, WINDOW + 2 + axis)
    return tl.minimum(tl.maximum(tl.floor(centre + TIE_BREAK[axis]).to(tl.int32), low), high - 1)


@triton.jit
def _from_levels(levels: Value, white: tl.constexpr) -> Value:
    value = unit(levels * (1 / white))
    return tl.where(value < NEARLY_WHITE, value, 1.0)


@triton.jit
def _sample(layer: Value, real: Value, x: Value, y: Value, wanted: Value) -> tuple[Value, ...]:
    px, py = x + 0.5, y + 0.5
    fill_r, fill_g, fill_b = tl.load(real + COLOUR), tl.load(real + COLOUR + 1), tl.load(real + COLOUR + 2)
    r, g, b = tl.zeros_like(px) + fill_r, tl.zeros_like(px) + fill_g, tl.zeros_like(px) + fill_b
    kind = whole_number(layer, KIND)
    if kind != NOTHING:
        depth = tl.where(wanted, tl.load(real + 6) * px + tl.load(real + 7) * py + tl.load(real + 8), 1.0)
        u = (tl.load(real) * px + tl.load(real + 1) * py + tl.load(real + 2)) / depth
        v = (tl.load(real + 3) * px + tl.load(real + 4) * py + tl.load(real + 5)) / depth
        address = tl.load(layer + ADDRESS)
        if kind == BYTES:
            r, g, b = _filter(address.to(tl.pointer_type(tl.uint8)), layer, real, u, v, wanted)
            r, g, b = _from_levels(r, 255), _from_levels(g, 255), _from_levels(b, 255)
        elif kind == SHORTS:
            r, g, b = _filter(address.to(tl.pointer_type(tl.uint16)), layer, real, u, v, wanted)
            r, g, b = _from_levels(r, 65535), _from_levels(g, 65535), _from_levels(b, 65535)
        else:
            r, g, b = _filter(address.to(tl.pointer_type(tl.float32)), layer, real, u, v, wanted)
        if whole_number(layer, RIM) == HOLES:
            at = _nearest(layer, 1, v) * tl.load(layer + ROW_STRIDE) + _nearest(layer, 0, u)
            is_hole = (r != r) | (tl.abs(r) == float("inf"))
            nearest = tl.load(address.to(tl.pointer_type(tl.float32)) + at, mask=wanted & is_hole, other=0)
            r = tl.where(is_hole, tl.where(nearest != nearest, fill_r, nearest), r)
        elif whole_number(layer, RIM) != HARD:
            share = _share_inside(layer, 0, u) * _share_inside(layer, 1, v)
            dimmed = tl.where(whole_number(layer, RIM) == TORCHVISION, share, 1.0)
            r = (r * dimmed - fill_r) * share + fill_r
            g = (g * dimmed - fill_g) * share + fill_g
            b = (b * dimmed - fill_b) * share + fill_b
    return r, g, b


@triton.jit
def _store(at: Value, value: Value, wanted: Value) -> None:
    if at.dtype.element_ty == tl.uint8:
        value = unit(value) * 255 + 0.5
    tl.store(at, value.to(at.dtype.element_ty), mask=wanted)


@kernel
def paint(
    out: Value,
    whole: Value,
    reals: Value,
    curves: Value,
    image_count: Value,
    blocks: Value,
    real_columns: Value,
    edge_count: Value,
    step_count: Value,
    channels: Value,
    CHANNELS_LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    image = whole + (tl.program_id(0) // blocks) * IMAGE_COLUMNS
    width = whole_number(image, WIDTH)
    area, start = width * whole_number(image, HEIGHT), (tl.program_id(0) % blocks) * BLOCK
    position = start + tl.arange(0, BLOCK)
    x, y = position % width, position // width
    red, green, blue = (
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
    )

    index, end = whole_number(image, FIRST_LAYER), whole_number(image, END_LAYER)
    while index < end:
        layer = whole + image_count * IMAGE_COLUMNS + index * LAYER_COLUMNS
        real = reals + index * real_columns
        # Rows alone decide whether a block skips a layer: a test on every pixel would need a reduction.
        if (start < whole_number(layer, BOX + 3) * width) & (
            start + BLOCK > whole_number(layer, BOX + 1) * width
        ):
            wanted = _covered(layer, real, edge_count, x, y)
            r, g, b = _sample(layer, real, x, y, wanted)
            step = 0
            while step < step_count:
                row = real + EDGES + 3 * edge_count + step * STEP
                r, g, b = recolour(r, g, b, row, curves)
                step += 1
            red, green, blue = tl.where(wanted, r, red), tl.where(wanted, g, green), tl.where(wanted, b, blue)
        index += 1

    out += tl.load(image + OFFSET)
    if CHANNELS_LAST:
        channel = tl.arange(0, 4)[None, :]
        pixels = tl.where(channel == 0, red[:, None], tl.where(channel == 1, green[:, None], blue[:, None]))
        _store(
            out + position[:, None].to(tl.int64) * 3 + channel,
            pixels,
            (position[:, None] < area) & (channel < 3),
        )
    else:
        _store(out + position, red, position < area)
        if channels == 3:
            _store(out + area + position, green, position < area)
            _store(out + area + area + position, blue, position < area)


def draw(job: Pass, images: Pixels, curves: Tensor | None, canvas: Canvas, threads: RenderThreads) -> None:
    packed = t.addressed(job, images, canvas)
    whole, reals = send(packed.whole, packed.real, canvas.flat.device)
    blocks = triton.cdiv(packed.most.area, LAUNCH["BLOCK"])
    count = packed.image_count
    counts = (count, blocks, packed.real.shape[1], packed.edge_count, packed.step_count, packed.channels)
    tables = (whole, reals, reals if curves is None else curves)
    interleaved = canvas.channels_last and canvas.channels == 3
    launch(paint, count * blocks, canvas.flat, *tables, *counts, CHANNELS_LAST=interleaved, **LAUNCH)
