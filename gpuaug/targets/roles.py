"""What each key of a batch's targets means: by its name, by its type, or as it was declared."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.targets import rotated
from gpuaug.targets.clips import FRAMES, PerFrame
from gpuaug.targets.columns import PER_BOX, Column
from gpuaug.targets.images import Picture
from gpuaug.targets.kinds import NAMED_KINDS, OBJECT_KINDS
from gpuaug.targets.table import Table

_TORCHVISION = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints", "Mask": "mask"}
# Hugging Face's detection sets keep their boxes and all that goes with them under these keys.
_OBJECTS, _BOX = "objects", "bbox"


def groups(table: Table, names: list[str], options: Options, by_key: bool) -> Iterator[list[Column]]:
    """The columns of each level of nested dicts. Nested tables are replaced by copies, to be written to.

    Without `by_key` only types count, and "labels", as in torchvision.
    """
    columns, declared = [], dict(options.kinds)
    for key, cell in list(table.cells.items()):
        may_open = key not in options.passthrough and key not in NAMED_KINDS and key not in declared
        if key == _OBJECTS and options.box_format and may_open and type(cell) is list:
            cell = table.cells[key] = [*map(_as_columns, cell)]
        if may_open and isinstance(cell, Table):
            nested = table.cells[key] = replace(cell, cells=dict(cell.cells))
            yield from _under(key, groups(nested, names, within(key, nested, options), by_key))
            continue
        column = Column(table, key, names)
        if key in options.passthrough:
            column.role = "passthrough"
        elif may_open and isinstance(column.example, Mapping):
            if not all(issubclass(kind, Mapping | None) for kind in column.types):
                raise InputError(f"{column.title} is a dict in some samples only")
            column.write(nested := Table.of([value or {} for value in column.values]))
            yield from _under(key, groups(nested, names, within(key, nested, options), by_key))
            continue
        elif column.example is not None:
            column.role = _role(column, declared.get(key), options, by_key)
        columns.append(column)
    _refine_roles(columns, declared)
    yield columns


def within(key: Hashable, nested: Table, options: Options) -> Options:
    """The options for the dicts under `key`. Hugging Face's objects need only their `box_format`."""
    if key != _OBJECTS or _BOX not in nested.cells or options.box_format is None:
        return options
    return replace(
        options, kinds=((_BOX, "boxes"), *options.kinds), per_box=(*options.per_box, *nested.cells)
    )


def object_keys(options: Options) -> set[Hashable]:
    """The keys that describe objects wherever they stand. Keypoints may also be a lone object's."""
    kinds: dict[Any, str] = {**{name: name for name in NAMED_KINDS}, **dict(options.kinds)}
    return {key for key, kind in kinds.items() if kind in OBJECT_KINDS and kind != "keypoints"}


def set_torchvision_points_apart(columns: list[Column]) -> None:
    """In torchvision's own chains, `KeyPoints` have nothing to do with its boxes."""
    if all(column.kind is not None for column in columns if column.role in OBJECT_KINDS):
        for column in columns:
            if column.kind == "KeyPoints" and column.role in ("keypoints", "skeleton"):
                column.role = "points"


def _as_columns(objects: object) -> object:
    """A list with a dict for each object, as a dict of lists."""
    if not isinstance(objects, list) or not all(isinstance(each, Mapping) for each in objects):
        return objects
    return Table.of(objects).cells


def _under(root: Hashable, levels: Iterator[list[Column]]) -> Iterator[list[Column]]:
    for level in levels:
        for column in level:
            column.root, column.holder = root, root if column.holder is None else column.holder
        yield level


def _role(column: Column, declared: str | None, options: Options, by_key: bool) -> str:
    if PerFrame in column.types:
        return FRAMES
    if Picture in column.types:
        return "image"
    if column.kind == "BoundingBoxes" and column.example.format.name in rotated.FORMATS:
        return "rotated_boxes"
    if declared is not None:
        return declared
    if column.key in NAMED_KINDS and by_key:
        return str(column.key)
    if column.kind in _TORCHVISION:
        return _TORCHVISION[column.kind]
    per_box = (*PER_BOX, *options.per_box) if by_key else ("labels",)
    return "per_box" if column.key in per_box else "plain"


def _refine_roles(columns: list[Column], declared: Mapping[Hashable, str]) -> None:
    """Settle the roles that depend on what stands beside a column."""
    boxes = next((column for column in columns if column.role in ("boxes", "rotated_boxes")), None)
    for column in columns:
        # A 3-D `tv_tensors.Mask` under another key is a stack of instances, unless it is one lone plane.
        if column.role == "mask" and column.key not in ("mask", *declared) and column.example.ndim == 3:
            lengths = column.lengths()
            if set(lengths) != {1} or (boxes and boxes.lengths() == lengths):
                column.role = "masks"
    if not any(column.role in OBJECT_KINDS and column.role != "keypoints" for column in columns):
        for column in columns:
            if column.role == "keypoints" and any(tensor.ndim == 2 for tensor in column.tensors()):
                column.role = "skeleton"
