"""Powers of a whole block by short series. C's `pow` takes one value at a time."""

from typing import Any

from gpuaug.render.cpu import simd
from gpuaug.render.cpu.simd import inlined

_EXPONENT_UNIT = float(1 << 23)


@inlined
def _two_to_the(whole: Any) -> Any:
    return simd.from_bit_pattern((whole + 127.0) * _EXPONENT_UNIT)


@inlined
def power(value: Any, exponent: float) -> Any:
    """`2 ** (exponent * log2(value))`, good to about 1e-6, for a positive `value` and a finite result."""
    octave = simd.floor(simd.bit_pattern(value) * (1 / _EXPONENT_UNIT) - 126.5)
    mantissa = value * _two_to_the(0.0 - octave)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    logarithm = octave + 2.885390082 * z * (1.0 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    scaled = simd.larger(logarithm * exponent, -100.0)
    whole = simd.floor(scaled + 0.5)
    rest = (scaled - whole) * 0.693147181
    tail = 1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720)))
    return (1.0 + rest * (1.0 + rest * (1 / 2 + rest * tail))) * _two_to_the(whole)
