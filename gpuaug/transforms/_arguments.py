"""Checks of transforms' arguments. Each error says what is allowed."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Filter

Range = tuple[float, float]
Size = int | Sequence[int]
Colour = float | Sequence[float]
Fill = Colour | Literal["edge"]

IMAGE_CONTAINERS = ("Image", "Tensor", "PIL")


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def is_sequence(value: Any) -> bool:
    return isinstance(_listed(value), Sequence) and not isinstance(value, str | bytes)


def _interval(low: float, high: float, open_ends: bool) -> str:
    left, right = "(" if open_ends or low == -math.inf else "[", ")" if open_ends or high == math.inf else "]"
    return f"{left}{low:g}, {high:g}{right}"


def _fits(value: Any, low: float, high: float, open_ends: bool) -> bool:
    if not isinstance(value, Real) or isinstance(value, bool) or not math.isfinite(value):
        return False
    return low < float(value) < high if open_ends else low <= float(value) <= high


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, open_ends: bool = False
) -> float:
    if not _fits(_listed(value), low, high, open_ends):
        raise ArgumentError(f"{name} must be a number in {_interval(low, high, open_ends)}, not {value!r}")
    return float(value)


def numbers(
    name: str, value: Any, lengths: tuple[int, ...] | None, low: float = -math.inf, high: float = math.inf
) -> tuple[float, ...]:
    values = _listed(value) if is_sequence(value) else [_listed(value)]
    has_length = len(values) in lengths if lengths else len(values) > 0
    if not has_length or not all(_fits(_listed(item), low, high, False) for item in values):
        count = " or ".join(map(str, lengths or ("one", "more")))
        raise ArgumentError(f"{name} must be {count} numbers in {_interval(low, high, False)}, not {value!r}")
    return tuple(float(item) for item in values)


def whole(name: str, value: Any, low: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ArgumentError(f"{name} must be a whole number of at least {low}, not {value!r}")
    return int(value)


def probability(p: Any) -> float:
    return number("p", p, 0, 1)


def span(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    open_ends: bool = False,
    around: float | None = None,
) -> Range:
    """A range `(a, b)` with `a <= b`. With `around`, a number `x` means `around - x` to `around + x`."""
    pair = _listed(value)
    if around is not None and _fits(pair, 0, math.inf, False):
        pair = (around - pair, around + pair)
    valid = (
        is_sequence(pair)
        and len(pair) == 2
        and all(_fits(_listed(end), low, high, open_ends) for end in pair)
    )
    if not valid or pair[0] > pair[1]:
        other = "" if around is None else f", or a number x for ({around:g} - x, {around:g} + x)"
        limits = _interval(low, high, open_ends)
        raise ArgumentError(f"{name} must be a range (low, high) within {limits}{other}, not {value!r}")
    return float(pair[0]), float(pair[1])


def whole_span(name: str, value: Any, low: int) -> tuple[int, int]:
    first, last = span(name, value, low)
    if not (first.is_integer() and last.is_integer()):
        raise ArgumentError(f"{name} must be a range of whole numbers, not {value!r}")
    return int(first), int(last)


def spans_by_axis(name: str, value: Any, limit: float, open_ends: bool = False) -> tuple[Range, Range]:
    """One range for both axes, or one each for x and y."""
    nested = is_sequence(value) and len(value) == 2 and all(is_sequence(item) for item in value)
    x, y = (
        span(name, axis, -limit, limit, open_ends=open_ends, around=0)
        for axis in (value if nested else [value] * 2)
    )
    return x, y


def size(value: Any, name: str = "size") -> tuple[int, int]:
    """(height, width)."""
    sides = list(_listed(value)) if is_sequence(value) else [value]
    if len(sides) not in (1, 2):
        raise ArgumentError(f"{name} must be a whole number or (height, width), not {value!r}")
    return whole(name, sides[0]), whole(name, sides[-1])


def fill(value: Any, edge: bool = True) -> Fill:
    if edge and isinstance(value, str) and value == "edge":
        return "edge"
    if isinstance(value, str):
        allowed = "a level from 0 to 255, or one for each channel" + (', or "edge"' if edge else "")
        raise ArgumentError(f"fill must be {allowed}, not {value!r}")
    levels = numbers("fill", value, None, 0, 255)
    return levels[0] if len(levels) == 1 else levels


def by_type_name(by_type: Mapping[Any, Any]) -> dict[str, Any]:
    """One of torchvision's dicts by type. Pillow's `Image` is "PIL", as `tv_tensors` has that name too."""
    return {
        "PIL"
        if getattr(kind, "__module__", "").startswith("PIL.")
        else getattr(kind, "__name__", kind): value
        for kind, value in by_type.items()
    }


def for_images(by_type: Mapping[Any, Any], containers: Sequence[str] = IMAGE_CONTAINERS) -> Any:
    """The entry of such a dict for the first of `containers` that it names."""
    entries = by_type_name(by_type)
    return next((entries[name] for name in (*containers, "others") if name in entries), None)


def labels_getter(value: Any, advice: str) -> None:
    if value not in ("default", None):
        raise ArgumentError(f'labels_getter must be "default" or None; {advice}')


def torchvision_fill(value: Any, name: str = "fill") -> Colour:
    if isinstance(value, Mapping):
        if "Mask" in by_type_name(value):
            raise ArgumentError(f"{name} is for images; set the masks' with Compose(mask_fill=)")
        value = for_images(value)
    levels = numbers(name, 0 if value is None else value, None)
    return levels[0] if len(levels) == 1 else levels


def rgb(plan: Plan, values: Colour, name: str = "fill") -> np.ndarray:
    """A value for each of the plan's planes."""
    if np.size(values) not in (1, plan.planes):
        raise InputError(
            f"{name}={values} has {np.size(values)} values, but the images have {plan.channels} channels"
        )
    each = np.full(plan.planes, values, np.float64)
    if plan.channels == 1 and np.ptp(each):
        raise InputError(f"{name}={values} has three different values, but the images are grey")
    return each


def unit_fill(plan: Plan, value: Fill) -> Any:
    """Our `fill`, which is 0-255, for the plan."""
    return value if isinstance(value, str) else rgb(plan, value) / 255


def native_fill(plan: Plan, value: Colour, name: str = "fill") -> np.ndarray:
    """torchvision's `fill`, which is in the image's own unit at that step, for the plan."""
    return rgb(plan, value, name) / plan.white[:, None]


_PILLOW_CODES = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def interpolation(value: Any, allowed: tuple[str, ...]) -> str:
    """The name of a torchvision `InterpolationMode`, a Pillow constant or a string."""
    name = getattr(value, "value", value)
    name = _PILLOW_CODES.get(name, name) if isinstance(name, int) else name
    if name not in allowed:
        raise ArgumentError(f"interpolation must be one of {allowed}, not {value!r}")
    return name


def resize_interpolation(value: Any, antialias: bool | None) -> str:
    name = interpolation(value, ("nearest", "nearest-exact", "bilinear", "bicubic"))
    if name == "bicubic" and not antialias:
        raise ArgumentError("bicubic interpolation needs antialias=True")
    return name


def filter_for(name: str, antialias: bool | None) -> Filter:
    if name.startswith("nearest"):
        return Filter.NEAREST
    return Filter.BICUBIC if name == "bicubic" else Filter.BILINEAR if antialias else Filter.ALIASED
