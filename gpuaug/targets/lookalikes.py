"""Finds values that seem to describe places in the image, though no convention or declaration moves them."""

import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import Enum
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.images import plain, torchvision_kind
from gpuaug.plan.scaled import Ratio
from gpuaug.targets.columns import Column, is_picture
from gpuaug.targets.coordinates import WIDEST_ROW, Rows, could_be_coordinates, has_telling_shape
from gpuaug.targets.kinds import KINDS, NAMED_KINDS
from gpuaug.targets.names import Hint, hint_of, names_a_map, other_axis

_SCALARS = (int, float, str, bytes, bool, type(None), np.generic)
_NUMBERS_AS_TEXT = re.compile(r"[\s\[(-]*\d[\d\s.,;()\[\]-]*")
# So that the cost does not grow with the batch, or with what a sample holds.
_MOST_ARRAYS, _MOST_ROWS, _MOST_DEPTH, _LONGEST_VECTOR = 32, 64, 6, 1500

_LEAST_SIDE = 8
_PICTURE = "a mask, a map, flow or a second image"

_cleared_on_a_gpu: set[Hashable] = set()

Path = tuple[Hashable, ...]


class _Leaf(NamedTuple):
    """An array, or nested lists of numbers, with its sample's number."""

    sample: int
    value: Any
    shape: tuple[int, ...]


def find_lookalike(
    columns: list[Column], size: np.ndarray, object_counts: Sequence[list[int]]
) -> InputError | None:
    """The error for the first such column. `object_counts` has each sample's, for each set of objects."""
    # A name is better evidence than a shape: four objects' ids look like a box.
    for column in sorted(columns, key=lambda column: hint_of(column.key) is not Hint.PLACES):
        if found := _as_one_axis(column, columns) or _in_column(column, size, object_counts):
            return column.error(
                found[0],
                f"looks like {found[1]}, and would not move with the image. {advice(column)} Only if it "
                f"should stay as it is, declare it with Compose(passthrough=[{column.key!r}]).",
            )
    return None


def advice(column: Column) -> str:
    if (column.holder, column.key) == ("objects", "bbox"):
        return 'Say how it is written, as in Compose(box_format="xywh"), and it moves.'
    return (
        f"Say what it is with Compose(kinds={{{column.key!r}: ...}}), by one of {tuple(KINDS)}; boxes that "
        "are not xyxy pixels also need box_format=."
    )


def shape_of(value: Any) -> tuple[int, ...] | None:
    """That of an array of numbers, or of nested lists of them that are all alike."""
    if isinstance(value, Tensor):
        return tuple(value.shape)
    if isinstance(value, np.ndarray):
        return value.shape if value.dtype.kind in "biuf" else None
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int, float}:
            return (len(value),)
        inner = {shape_of(part) for part in value[:_MOST_ROWS]}
        return (len(value), *shape) if len(inner) == 1 and (shape := inner.pop()) is not None else None
    return () if isinstance(value, Number) else None


def _as_one_axis(column: Column, columns: list[Column]) -> tuple[int, str] | None:
    """A place may be spread over keys, such as "x" and "y"."""
    beside = {other.key: other for other in columns if other.holder == column.holder}
    if (key := other_axis(column.key, beside)) is None:
        return None
    pairs = enumerate(zip(column.values, beside[key].values, strict=True))
    return next(((n, "coordinates") for n, pair in pairs if _is_a_place(column.key, *pair)), None)


def _is_a_place(key: Hashable, x: Any, y: Any) -> bool:
    return x is not None and (key == "counts" or None is not shape_of(x) == shape_of(y))


def _in_column(column: Column, size: np.ndarray, counts: Sequence[list[int]]) -> tuple[int, str] | None:
    hint = hint_of(column.key)
    if hint is not Hint.PLACES and all(issubclass(kind, _SCALARS) for kind in column.types):
        return None
    is_per_object = bool(counts) and column.lengths() in counts
    if hint is not Hint.PLACES and _holds_vectors(column):  # the usual case, which needs no search
        are_classes = hint is Hint.LABEL and not column.example.is_floating_point()
        if are_classes or hint is Hint.ORDINARY or is_per_object:
            return None
        leaves = [_Leaf(n, value, tuple(value.shape)) for n, value in enumerate(column.values) if value.ndim]
        return _as_coordinates((column.key,), leaves, size) if leaves else None
    arrays: dict[tuple[Path, Hashable], list[_Leaf]] = {}
    values = column.values if column.packed is None else column.values[:_MOST_ARRAYS]  # which are all alike
    for sample, (whole, (width, height)) in enumerate(zip(values, size.tolist(), strict=False)):
        for path, value, shape in _leaves(whole, (column.key,)):
            if likeness := _at_sight(path, value, shape, height, width):
                return sample, likeness
            if shape and not (is_per_object and len(path) == len(shape) == 1):
                form = shape[-1] if len(shape) > 1 else None
                arrays.setdefault((path, form), []).append(_Leaf(sample, value, shape))
    for path in dict.fromkeys(path for path, form in arrays if form):
        leaves = [leaf for (other, form), each in arrays.items() if other == path and form for leaf in each]
        if _are_pictures(path, leaves, size):
            return leaves[0].sample, _PICTURE
    return next(filter(None, (_as_coordinates(path, each, size) for (path, _), each in arrays.items())), None)


def _are_pictures(path: Path, leaves: list[_Leaf], size: np.ndarray) -> bool:
    """At another resolution. One array may have its image's proportions by chance, so all of them must."""
    sides = np.array([(leaf.shape[:-3:-1], leaf.shape[1::-1]) for leaf in leaves])  # as CHW, and as HWC
    first = size[[leaf.sample for leaf in leaves]]
    return any(
        own.min() >= _LEAST_SIDE and (any(map(names_a_map, path)) or Ratio.of(first, own).fits.all())
        for own in sides.transpose(1, 0, 2)
    )


def _holds_vectors(column: Column) -> bool:
    if column.packed is not None:
        return column.packed.flat.ndim == 1
    return column.is_plain and all(value.ndim <= 1 for value in column.values)


def _as_coordinates(path: Path, leaves: list[_Leaf], size: np.ndarray) -> tuple[int, str] | None:
    if not _are_coordinates(path, leaves, size):
        return None
    return next((leaf for leaf in leaves if 0 not in leaf.shape), leaves[0]).sample, "coordinates"


def _leaves(value: Any, path: Path, depth: int = 0) -> Iterator[tuple[Path, Any, tuple[int, ...] | None]]:
    """Each array, number or other value inside, with the keys that lead to it and its shape."""
    is_record = hasattr(value, "_fields")
    holds_arrays = isinstance(value, list | tuple) and len(value) and getattr(value[0], "ndim", 0)
    shape = None if holds_arrays else shape_of(value)
    if shape is not None or isinstance(value, _SCALARS) or is_picture(value):
        yield path, value, shape
        if not is_record:
            return
    if depth > _MOST_DEPTH:
        return
    if (fields := _fields(value, opens_objects=depth < 3)) is not None:
        for key, part in fields.items():
            partner = other_axis(key, fields)
            is_place = key in NAMED_KINDS or (partner is not None and _is_a_place(key, part, fields[partner]))
            yield from _leaves(part, (*path, "xy" if is_place else key), depth + 1)
    elif isinstance(value, list | tuple):
        runs = itertools.groupby(value[:_MOST_ROWS], lambda part: shape_of(part) == ())
        # Numbers side by side are one vector, as in [x1, y1, x2, y2, "cat"].
        parts = [part for are_numbers, run in runs for part in ([list(run)] if are_numbers else run)]
        for place, part in enumerate(parts):  # A list's entries are of one kind, and a tuple's may not be.
            yield from _leaves(part, (*path, place if isinstance(value, tuple) else None), depth + 1)
    elif hasattr(value, "__array__") and (array := np.asarray(value)).ndim:
        yield from _leaves(array if shape_of(array) else array[:_MOST_ROWS].tolist(), path, depth + 1)


def _fields(value: Any, opens_objects: bool) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple | Enum) or callable(value) or hasattr(value, "__array__"):
        return None
    return getattr(value, "__dict__", None) if opens_objects else None


def _hint(path: Path) -> Hint:
    """That of the innermost key which has one."""
    return next((hint for key in path[::-1] if (hint := hint_of(key)) is not Hint.NONE), Hint.NONE)


def _at_sight(path: Path, value: Any, shape: tuple[int, ...] | None, height: int, width: int) -> str | None:
    """What one value looks like by its name, type or shape alone."""
    if is_picture(value):
        return _PICTURE
    if kind := torchvision_kind(value):
        return kind
    if shape and (height, width) in (shape[-2:], shape[:2]):
        return _PICTURE
    if _hint(path) is not Hint.PLACES or isinstance(value, bool):
        return None
    is_numeric = shape is not None or (isinstance(value, str) and _NUMBERS_AS_TEXT.fullmatch(value))
    return "coordinates" if is_numeric else None


def _are_coordinates(path: Path, leaves: list[_Leaf], size: np.ndarray) -> bool:
    hint, shape = _hint(path), max((leaf.shape for leaf in leaves), key=lambda shape: shape[-1])
    if not 2 <= shape[-1] <= (_LONGEST_VECTOR if len(shape) <= 2 else WIDEST_ROW):
        return False
    if hint is Hint.POINTS:
        return True
    leaves = [leaf for leaf in leaves if 0 not in leaf.shape][:_MOST_ARRAYS]
    devices = {tensor.device for leaf in leaves if (tensor := _first_tensor(leaf.value)) is not None}
    away = [device for device in devices if device.type != "cpu"]
    if not leaves or not all(map(_cuda.is_real_gpu, away)):
        return has_telling_shape(shape, hint)
    # Reading a GPU's values makes the host wait, so that is done once for each key.
    form = (path, len(shape), shape[-1])
    if away and form in _cleared_on_a_gpu:
        return False
    verdict = could_be_coordinates(_rows(leaves, size), hint)
    if away and not verdict:
        _cleared_on_a_gpu.add(form)
    return verdict


def _first_tensor(value: Any) -> Tensor | None:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value if isinstance(value, Tensor) else None


def _rows(leaves: list[_Leaf], size: np.ndarray) -> Rows:
    arrays = [_array(leaf.value) for leaf in leaves]
    parts = [array.reshape(-1, array.shape[-1])[:_MOST_ROWS] for array in arrays]
    counts = [len(part) for part in parts]
    values = np.full((sum(counts), max(2, *(part.shape[1] for part in parts))), np.nan)
    for part, stop in zip(parts, np.cumsum(counts).tolist(), strict=True):
        values[stop - len(part) : stop, : part.shape[1]] = part
    values[np.isinf(values)] = np.nan
    are_whole = all(array.dtype.kind in "biu" for array in arrays)
    return Rows(
        values, size[[leaf.sample for leaf in leaves]].repeat(counts, axis=0), arrays[0].ndim == 1, are_whole
    )


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        tensor = plain(value).detach().cpu()
        tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
        return np.real((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())
    if isinstance(value, list | tuple) and value and not set(map(type, value)) <= {int, float}:
        return np.stack([_array(part) for part in value[:_MOST_ROWS]])
    return np.real(value if isinstance(value, np.ndarray) else np.array(value))
