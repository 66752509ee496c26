"""A batch's targets as columns: one key's values in every sample, and what that key means."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode import EncodedImage
from gpuaug.errors import InputError
from gpuaug.images import plain, torchvision_kind
from gpuaug.options import Options
from gpuaug.targets.table import Packed, Table, Wrapping

GEOMETRIC = ("boxes", "masks", "mask", "keypoints")
OBJECT_ROLES = ("boxes", "masks", "keypoints")
PER_BOX = ("labels", "iscrowd", "difficult", "area")
_KINDS = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints", "Mask": "mask"}


class Column:
    """One key of a table that is being carried. `write` puts the result in the table.

    Attributes:
        role: One of `GEOMETRIC`, "skeleton" (a lone object's keypoints), "per_box", "passthrough" or "plain".
        root: The key or position in the item under which it lies, at any depth.
        packed: The values, if they are one tensor already.
        types: Those of the values, so that most checks need no loop over the samples.
    """

    def __init__(self, table: Table, key: Hashable, names: list[str], role: str = "plain") -> None:
        self.key, self.names, self.role = key, names, role
        self.root, self.unwraps = key, False
        self._table, self._given = table, replace(table, cells={key: (cell := table.cells[key])})
        self.packed = cell if isinstance(cell, Packed) and cell.counts is not None else None
        if self.packed is None:
            self.types = set(map(type, self.values))
            self.example: Any = next((value for value in self.values if value is not None), None)
        else:
            self.types, self.example = {Tensor}, cell.flat
        self.is_plain = self.types == {Tensor}
        self.kind = torchvision_kind(self.example)

    @cached_property
    def values(self) -> list[Any]:
        """`None` where a sample lacks the key."""
        return list(self._given.values(self.key))

    @property
    def title(self) -> str:
        return f"the element at position {self.key}" if isinstance(self.key, int) else repr(self.key)

    def error(self, sample: int, problem: str) -> InputError:
        return InputError(f"{self.names[sample]}: {self.title} {problem}")

    def lengths(self) -> list[int]:
        """-1 where a value has no length."""
        if self.packed is not None and self.packed.counts is not None:
            return self.packed.counts
        if self.is_plain:
            return [shape[0] if (shape := value.shape) else -1 for value in self.values]
        return [_length(value) for value in self.values]

    def tensors(self) -> list[Tensor]:
        if self.is_plain:
            return self.values
        return [self._tensor(sample, value) for sample, value in enumerate(self.values)]

    def _tensor(self, sample: int, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return plain(value)
        if isinstance(value, EncodedImage):
            raise self.error(sample, "is undecoded; open a mask with Pillow, which keeps its values")
        try:
            if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
                return torch.stack([plain(item) for item in value])
            array = np.array(() if value is None else value)
            return torch.from_numpy(array.astype(np.int32) if array.dtype == np.uint16 else array)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self.error(sample, f"is not an array of numbers: {error}") from error

    def write(self, cell: Any) -> None:
        self._table.cells[self.key] = cell

    def wrapping(self, size: np.ndarray) -> Wrapping | None:
        """What makes results on canvases of this size the `tv_tensors` that the column held, if it did."""
        return None if self.kind is None else Wrapping(self.example, size, unwraps=self.unwraps)


def _length(value: Any) -> int:
    if value is None:
        return 0
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else -1


def groups(table: Table, names: list[str], options: Options, by_key: bool) -> Iterator[list[Column]]:
    """The columns of each level of nested dicts. Nested tables are replaced by copies, to be written to.

    Without `by_key` only types count, and "labels", as in torchvision.
    """
    columns = []
    for key, cell in table.cells.items():
        may_open = key not in options.passthrough and key not in GEOMETRIC
        if may_open and isinstance(cell, Table):
            nested = table.cells[key] = replace(cell, cells=dict(cell.cells))
            yield from _under(key, groups(nested, names, options, by_key))
            continue
        column = Column(table, key, names)
        if key in options.passthrough:
            column.role = "passthrough"
        elif may_open and isinstance(column.example, Mapping):
            if not all(issubclass(kind, Mapping | None) for kind in column.types):
                raise InputError(f"{column.title} is a dict in some samples only")
            column.write(nested := Table.of([value or {} for value in column.values]))
            yield from _under(key, groups(nested, names, options, by_key))
            continue
        elif column.example is not None:
            column.role = _role(column, options, by_key)
        columns.append(column)
    _refine_roles(columns)
    yield columns


def _under(root: Hashable, levels: Iterator[list[Column]]) -> Iterator[list[Column]]:
    for level in levels:
        for column in level:
            column.root = root
        yield level


def _role(column: Column, options: Options, by_key: bool) -> str:
    if column.key in GEOMETRIC and by_key:
        return str(column.key)
    if column.kind in _KINDS:
        return _KINDS[column.kind]
    per_box = (*PER_BOX, *options.per_box) if by_key else ("labels",)
    return "per_box" if column.key in per_box else "plain"


def _refine_roles(columns: list[Column]) -> None:
    """Settle the roles that depend on what stands beside a column."""
    boxes = next((column for column in columns if column.role == "boxes"), None)
    for column in columns:
        # A 3-D `tv_tensors.Mask` under another key is a stack of instances, unless it is one lone plane.
        if column.role == "mask" and column.key != "mask" and column.example.ndim == 3:
            lengths = column.lengths()
            if set(lengths) != {1} or (boxes and boxes.lengths() == lengths):
                column.role = "masks"
    if not any(column.role in ("boxes", "masks") for column in columns):
        for column in columns:
            if column.role == "keypoints" and any(tensor.ndim == 2 for tensor in column.tensors()):
                column.role = "skeleton"


def is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image | EncodedImage) or torchvision_kind(value) in ("Image", "Video")
