"""Colour steps on a run of pixels held as three planes. Each loop is branch-free, so LLVM vectorises it."""

from typing import Any

import numpy as np

from gpuaug.plan.program import GREY_WEIGHTS, STEP_WIDTH, Colour
from gpuaug.render.cpu.simd import advance, clamp, compiled, inlined, larger, smaller

ZERO, ONE, TWO, THREE, FOUR, SIX, TINY = (np.float32(value) for value in (0, 1, 2, 3, 4, 6, 1e-12))
RED_SHARE, GREEN_SHARE, BLUE_SHARE = (np.float32(weight) for weight in GREY_WEIGHTS)


@compiled
def recolour(red: Any, plane: int, count: int, steps: Any, step_count: int, mean: Any) -> None:
    green, blue = advance(red, plane), advance(red, 2 * plane)
    for index in range(step_count):
        step = advance(steps, index * STEP_WIDTH)
        kind, amount = int(step[0]), np.float32(step[1])
        if kind == Colour.HUE_SATURATION:
            _hue_saturation(red, green, blue, count, np.float32(step[1] % 1 * 6), np.float32(step[2]))
        elif kind == Colour.VALUE:
            _value(red, green, blue, count, amount)
        elif kind == Colour.GREY_BLEND:
            _grey_blend(red, green, blue, count, amount)
        elif kind != Colour.NONE:
            for channel in range(3):
                values = advance(red, channel * plane)
                if kind == Colour.LINEAR:
                    _linear(values, count, np.float32(step[1 + channel]), np.float32(step[4 + channel]))
                elif kind == Colour.GAMMA:
                    _gamma(values, count, amount)
                else:
                    _clamped(
                        values, count, amount, (ONE - amount) * mean if kind == Colour.CONTRAST else ZERO
                    )


@inlined
def _linear(values: Any, count: int, gain: Any, offset: Any) -> None:
    for x in range(count):
        values[x] = values[x] * gain + offset


@inlined
def _clamped(values: Any, count: int, gain: Any, offset: Any) -> None:
    for x in range(count):
        values[x] = clamp(values[x] * gain + offset, ZERO, ONE)


@inlined
def _gamma(values: Any, count: int, exponent: Any) -> None:
    for x in range(count):
        values[x] = clamp(values[x], ZERO, ONE) ** exponent


@inlined
def _hue_saturation(red: Any, green: Any, blue: Any, count: int, sixths: Any, factor: Any) -> None:
    for x in range(count):
        r, g, b = red[x], green[x], blue[x]
        value = larger(larger(r, g), b)
        chroma = value - smaller(smaller(r, g), b)
        rise = g - b if r == value else (b - r if g == value else r - g)
        sector = ZERO if r == value else (TWO if g == value else FOUR)
        hue = rise / (chroma + TINY) + sector + sixths
        hue -= SIX * np.floor(hue / SIX)
        chroma = smaller(chroma * factor, value)
        red[x] = value - chroma * clamp(TWO - abs(hue - THREE), ZERO, ONE)
        green[x] = value - chroma * clamp(abs(hue - TWO) - ONE, ZERO, ONE)
        blue[x] = value - chroma * clamp(abs(hue - FOUR) - ONE, ZERO, ONE)


@inlined
def _value(red: Any, green: Any, blue: Any, count: int, factor: Any) -> None:
    for x in range(count):
        r, g, b = red[x], green[x], blue[x]
        gain = smaller(factor, ONE / larger(larger(r, g), larger(b, TINY)))
        red[x], green[x], blue[x] = smaller(r * gain, ONE), smaller(g * gain, ONE), smaller(b * gain, ONE)


@inlined
def _grey_blend(red: Any, green: Any, blue: Any, count: int, factor: Any) -> None:
    for x in range(count):
        r, g, b = red[x], green[x], blue[x]
        grey = (ONE - factor) * (RED_SHARE * r + GREEN_SHARE * g + BLUE_SHARE * b)
        red[x] = clamp(r * factor + grey, ZERO, ONE)
        green[x] = clamp(g * factor + grey, ZERO, ONE)
        blue[x] = clamp(b * factor + grey, ZERO, ONE)
