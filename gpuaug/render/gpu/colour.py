"""The colour steps of the Triton kernel, on a block of pixels."""

import triton
import triton.language as tl

from gpuaug.plan import program
from gpuaug.plan.program import Colour
from gpuaug.render.gpu.launch import Value

# A kernel may only read globals that are constexpr.
LINEAR, GAIN, HUE_SATURATION, VALUE, GREY_BLEND, CONTRAST, GAMMA = (
    tl.constexpr(Colour[name].value)
    for name in ("LINEAR", "GAIN", "HUE_SATURATION", "VALUE", "GREY_BLEND", "CONTRAST", "GAMMA")
)
TWO_LINES, POSTERISE, PICK, HSV_SHIFT, STRETCH, LOOK_UP = (
    tl.constexpr(Colour[name].value)
    for name in ("TWO_LINES", "POSTERISE", "PICK", "HSV_SHIFT", "STRETCH", "LOOK_UP")
)
CURVE, GREY_CHROMA, TO_LEVEL = map(tl.constexpr, (program.CURVE, program.GREY_CHROMA, program.TO_LEVEL))
RED_SHARE, GREEN_SHARE, BLUE_SHARE = map(tl.constexpr, program.GREY_WEIGHTS)


@triton.jit
def unit(value: Value) -> Value:
    return tl.minimum(tl.maximum(value, 0.0), 1.0)


@triton.jit
def _through_hsv(r: Value, g: Value, b: Value, step: Value, shifts: Value) -> tuple[Value, ...]:
    value = tl.maximum(tl.maximum(r, g), b)
    chroma = value - tl.minimum(tl.minimum(r, g), b)
    rise = tl.where(r == value, g - b, tl.where(g == value, b - r, r - g))
    hue = rise / (chroma + 1e-12) + tl.where(r == value, 0.0, tl.where(g == value, 2.0, 4.0))
    hue += 6 * tl.load(step + 1)
    hue -= 6 * tl.floor(hue * (1 / 6))
    if shifts:
        saturation = chroma / (value + 1e-12) + tl.where(chroma > GREY_CHROMA, tl.load(step + 2), 0.0)
        value = unit(value + tl.load(step + 3))
        chroma = unit(saturation) * value
    else:
        chroma = tl.minimum(chroma * tl.load(step + 2), value)
    r = value - chroma * unit(2 - tl.abs(hue - 3))
    g = value - chroma * unit(tl.abs(hue - 2) - 1)
    b = value - chroma * unit(tl.abs(hue - 4) - 1)
    return r, g, b


@triton.jit
def _picked(r: Value, g: Value, b: Value, channel: Value) -> Value:
    return tl.where(channel == 0, r, tl.where(channel == 1, g, b))


@triton.jit
def _recolour_channel(value: Value, channel: tl.constexpr, kind: Value, step: Value, curves: Value) -> Value:
    amount = tl.load(step + 1)
    curve = curves + (3 * tl.load(step + CURVE).to(tl.int32) + channel) * 256
    if kind == LINEAR:
        value = value * tl.load(step + 1 + channel) + tl.load(step + 4 + channel)
    elif kind == GAIN:
        value = unit(value * amount)
    elif kind == CONTRAST:
        value = unit(value * amount + (1 - amount) * tl.load(curve))
    elif kind == STRETCH:
        value = unit(value * tl.load(curve) + tl.load(curve + 1))
    elif kind == GAMMA:
        value = tl.where(value > 0, tl.exp2(amount * tl.log2(tl.minimum(tl.maximum(value, 1e-30), 1.0))), 0.0)
    elif kind == TWO_LINES:
        below = value * tl.load(step + 2) + tl.load(step + 3)
        value = unit(tl.where(value < amount, below, value * tl.load(step + 4) + tl.load(step + 5)))
    elif kind == POSTERISE:
        value = tl.minimum(tl.maximum(tl.floor(value * amount), 0.0), amount - 1) * tl.load(step + 2)
    elif kind == LOOK_UP:
        # Masked as a whole number too, since a pixel outside the layer may hold NaN.
        value = tl.load(curve + ((unit(value) * TO_LEVEL).to(tl.int32) & 255))
    return value


@triton.jit
def recolour(r: Value, g: Value, b: Value, step: Value, curves: Value) -> tuple[Value, ...]:
    kind, amount = tl.load(step).to(tl.int32), tl.load(step + 1)
    if (kind == HUE_SATURATION) | (kind == HSV_SHIFT):
        r, g, b = _through_hsv(r, g, b, step, kind == HSV_SHIFT)
    elif kind == VALUE:
        gain = tl.minimum(amount, 1 / tl.maximum(tl.maximum(r, g), tl.maximum(b, 1e-12)))
        r, g, b = unit(r * gain), unit(g * gain), unit(b * gain)
    elif kind == GREY_BLEND:
        grey = (1 - amount) * (RED_SHARE * r + GREEN_SHARE * g + BLUE_SHARE * b)
        r, g, b = unit(r * amount + grey), unit(g * amount + grey), unit(b * amount + grey)
    elif kind == PICK:
        second, third = tl.load(step + 2), tl.load(step + 3)
        r, g, b = _picked(r, g, b, amount), _picked(r, g, b, second), _picked(r, g, b, third)
    elif kind != 0:
        r = _recolour_channel(r, 0, kind, step, curves)
        g = _recolour_channel(g, 1, kind, step, curves)
        b = _recolour_channel(b, 2, kind, step, curves)
    return r, g, b
