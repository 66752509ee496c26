"""Colour steps on a run of pixels held as three planes, in whole blocks."""

import math
from typing import Any

from gpuaug.plan.program import CURVE, GREY_CHROMA, GREY_WEIGHTS, STEP_WIDTH, TO_LEVEL, Colour
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.powers import power
from gpuaug.render.cpu.simd import (
    LANES,
    advance,
    block_of,
    clamp,
    compiled,
    if_less,
    inlined,
    larger,
    load,
    magnitude,
    smaller,
    store,
)

RED_SHARE, GREEN_SHARE, BLUE_SHARE = GREY_WEIGHTS
TINY = 1e-12


@compiled
def recolour(red: Any, plane: int, count: int, steps: Any, step_count: int, curves: Any) -> None:
    green, blue = advance(red, plane), advance(red, 2 * plane)
    done = -1
    for index in range(step_count):
        step = advance(steps, index * STEP_WIDTH)
        kind, amount = int(step[0]), step[1]
        if index == done:
            continue
        if kind == Colour.HUE_SATURATION:
            # Exposure or value comes next in every YOLO recipe, and is nearly free while the pixel is in HSV.
            following = int(step[STEP_WIDTH]) if index + 1 < step_count else 0
            done = index + 1 if following == Colour.GAIN or following == Colour.VALUE else -1
            gain = step[STEP_WIDTH + 1] if done > 0 else 1.0
            _to_hsv(red, green, blue, count, step[2], gain, following == Colour.VALUE)
            _from_hsv(red, green, blue, count, amount)
        elif kind == Colour.VALUE or kind == Colour.GREY_BLEND:
            _mix(red, green, blue, count, amount, kind == Colour.VALUE)
        elif kind == Colour.HSV_SHIFT:
            _to_hsv(red, green, blue, count, 1.0, 1.0, kind == Colour.VALUE)
            _shift_saturation_and_value(green, blue, count, step[2], step[3])
            _from_hsv(red, green, blue, count, amount)
        elif kind == Colour.PICK:
            first, second, third = int(step[1]) * plane, int(step[2]) * plane, int(step[3]) * plane
            for x in range(0, count, LANES):
                r, g, b = load(red, first + x), load(red, second + x), load(red, third + x)
                store(red, x, r)
                store(green, x, g)
                store(blue, x, b)
        elif kind != Colour.NONE:
            for channel in range(3):
                recolour_channel(advance(red, channel * plane), count, channel, step, curves)


@inlined
def recolour_channel(values: Any, count: int, channel: int, step: Any, curves: Any) -> None:
    kind, amount = int(step[0]), step[1]
    curve = advance(curves, (3 * int(step[CURVE]) + channel) * 256)
    if kind == Colour.LINEAR:
        scale, offset = block_of(step[1 + channel]), block_of(step[4 + channel])
        for x in range(0, count, LANES):
            store(values, x, load(values, x) * scale + offset)
    elif kind == Colour.GAIN:
        _clamped_line(values, count, amount, 0.0)
    elif kind == Colour.CONTRAST:
        _clamped_line(values, count, amount, (1 - amount) * curve[0])
    elif kind == Colour.STRETCH:
        _clamped_line(values, count, curve[0], curve[1])
    elif kind == Colour.GAMMA:
        _gamma(values, count, amount)
    elif kind == Colour.TWO_LINES:
        for x in range(0, count, LANES):
            value = load(values, x)
            bent = if_less(value, amount, value * step[2] + step[3], value * step[4] + step[5])
            store(values, x, clamp(bent, 0.0, 1.0))
    elif kind == Colour.POSTERISE:
        for x in range(0, count, LANES):
            store(values, x, clamp(simd.floor(load(values, x) * amount), 0.0, amount - 1) * step[2])
    elif kind == Colour.LOOK_UP:
        for x in range(0, count, LANES):
            store(values, x, simd.look_up(curve, clamp(load(values, x), 0.0, 1.0) * TO_LEVEL))


@inlined
def _clamped_line(values: Any, count: int, gain: float, offset: float) -> None:
    gains, offsets = block_of(gain), block_of(offset)
    for x in range(0, count, LANES):
        store(values, x, clamp(load(values, x) * gains + offsets, 0.0, 1.0))


@inlined
def _shift_saturation_and_value(chromas: Any, values: Any, count: int, more: float, brighter: float) -> None:
    for x in range(0, count, LANES):
        chroma, value = load(chromas, x), load(values, x)
        saturation = chroma / (value + TINY) + if_less(GREY_CHROMA, chroma, more, 0.0)
        value = clamp(value + brighter, 0.0, 1.0)
        store(chromas, x, clamp(saturation, 0.0, 1.0) * value)
        store(values, x, value)


# Two sweeps, because a CPU overlaps short chains of dependent instructions far better than one long chain.
@compiled
def _to_hsv(
    red: Any, green: Any, blue: Any, count: int, saturation: float, gain: float, caps_value: bool
) -> None:
    """Leave hue (in sixths of a turn, from -1 to 5), chroma and value in the three planes."""
    for x in range(0, count, LANES):
        r, g, b = load(red, x), load(green, x), load(blue, x)
        value = larger(larger(r, g), b)
        chroma = value - smaller(smaller(r, g), b)
        rise = if_less(r, value, if_less(g, value, r - g + 4.0 * chroma, b - r + 2.0 * chroma), g - b)
        store(red, x, rise / (chroma + TINY))
        scale = smaller(1.0 / (value + TINY), gain) if caps_value else block_of(gain)
        store(green, x, smaller(chroma * saturation, value) * scale)
        store(blue, x, value * scale)


@compiled
def _from_hsv(red: Any, green: Any, blue: Any, count: int, turns: float) -> None:
    shift = block_of(6 * (turns - math.floor(turns - 1 / 6)) - 3)
    for x in range(0, count, LANES):
        hue, chroma, value = load(red, x) + shift, load(green, x), load(blue, x)
        from_cyan = if_less(hue, 3.0, hue, hue - 6.0)
        low, high, peak = value - chroma, smaller(value, 1.0), value + chroma
        store(red, x, clamp(low - chroma + chroma * magnitude(from_cyan), low, high))
        store(green, x, clamp(peak - chroma * magnitude(from_cyan + 1.0), low, high))
        store(blue, x, clamp(peak - chroma * magnitude(from_cyan - 1.0), low, high))


@compiled
def _mix(red: Any, green: Any, blue: Any, count: int, factor: float, scales_value: bool) -> None:
    for x in range(0, count, LANES):
        r, g, b = load(red, x), load(green, x), load(blue, x)
        if scales_value:
            gain = smaller(1.0 / larger(larger(r, g), larger(b, TINY)), factor)
            r, g, b = r * gain, g * gain, b * gain
        else:
            grey = (1 - factor) * (RED_SHARE * r + GREEN_SHARE * g + BLUE_SHARE * b)
            r, g, b = (
                larger(r * factor + grey, 0.0),
                larger(g * factor + grey, 0.0),
                larger(b * factor + grey, 0.0),
            )
        store(red, x, smaller(r, 1.0))
        store(green, x, smaller(g, 1.0))
        store(blue, x, smaller(b, 1.0))


@compiled
def _gamma(values: Any, count: int, exponent: float) -> None:
    for x in range(0, count, LANES):
        given = load(values, x)
        store(values, x, if_less(0.0, given, smaller(power(clamp(given, 1e-30, 1.0), exponent), 1.0), 0.0))
