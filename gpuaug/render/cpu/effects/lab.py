"""Lines of sRGB to CIELAB and back, in place. L runs from 0 to 255, and a and b lack their usual factors."""

from typing import Any

import numpy as np

from gpuaug.plan.effects import TO_XYZ
from gpuaug.render.cpu.powers import power
from gpuaug.render.cpu.simd import LANES, advance, compiled, if_less, inlined, larger, load, store

_TO_XYZ, _TO_RGB = (tuple(matrix.ravel().tolist()) for matrix in (TO_XYZ, np.linalg.inv(TO_XYZ)))


@inlined
def _mix(lines: Any, plane: int, width: int, m: Any) -> None:
    for x in range(0, width, LANES):
        first, second, third = load(lines, x), load(lines, plane + x), load(lines, 2 * plane + x)
        store(lines, x, first * m[0] + second * m[1] + third * m[2])
        store(lines, plane + x, first * m[3] + second * m[4] + third * m[5])
        store(lines, 2 * plane + x, first * m[6] + second * m[7] + third * m[8])


@compiled
def _curve(lines: Any, plane: int, width: int, curve: Any) -> None:
    """A straight line up to a knee, and from there `gain * (scale * value + shift) ** exponent + offset`."""
    slope, intercept, knee, scale, shift, exponent, gain, offset = curve
    for channel in range(3):
        line = advance(lines, channel * plane)
        for x in range(0, width, LANES):
            value = load(line, x)
            bent = power(larger(value, knee) * scale + shift, exponent) * gain + offset
            store(line, x, if_less(knee, value, bent, value * slope + intercept))


@compiled
def to_lab(lines: Any, plane: int, width: int) -> None:
    _curve(lines, plane, width, (1 / 12.92, 0.0, 0.04045, 1 / 1.055, 0.055 / 1.055, 2.4, 1.0, 0.0))
    _mix(lines, plane, width, _TO_XYZ)
    _curve(lines, plane, width, (7.787, 4 / 29, 0.008856, 1.0, 0.0, 1 / 3, 1.0, 0.0))
    for x in range(0, width, LANES):
        fx, fy, fz = load(lines, x), load(lines, plane + x), load(lines, 2 * plane + x)
        store(lines, x, (fy * 116.0 - 16.0) * 2.55)
        store(lines, plane + x, fx - fy)
        store(lines, 2 * plane + x, fy - fz)


@inlined
def _cubed(f: Any) -> Any:
    return if_less(0.2068966, f, f * f * f, (f - 4 / 29) * (1 / 7.787))


@compiled
def to_rgb(lines: Any, plane: int, width: int) -> None:
    for x in range(0, width, LANES):
        fy = (load(lines, x) * (1 / 2.55) + 16.0) * (1 / 116)
        store(lines, x, _cubed(fy + load(lines, plane + x)))
        store(lines, plane + x, _cubed(fy))
        store(lines, 2 * plane + x, _cubed(larger(fy - load(lines, 2 * plane + x), 0.0)))
    _mix(lines, plane, width, _TO_RGB)
    _curve(lines, plane, width, (12.92, 0.0, 0.0031308, 1.0, 0.0, 1 / 2.4, 1.055, -0.055))
