"""A batch's targets as one table, with a cell for each key. Each sample gets its dict only at the end."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.images import torchvision_kind
from gpuaug.plan.regions import expand_ranges
from gpuaug.targets import trees

_SCALARS = frozenset({int, float, str, bytes, bool, type(None)})


class Gap(Enum):
    ABSENT = "the sample lacks the key"


@dataclass(frozen=True)
class Wrapping:
    """Makes results the kind of `tv_tensors` that `like` is, on canvases of the `(N, 2)` `size`.

    Attributes:
        format: The name of the boxes' format.
        unwraps: Leave them plain tensors after all, as `ToPureTensor` does. They still collate as their kind.
    """

    like: Tensor
    size: np.ndarray
    format: str | None = None
    unwraps: bool = False

    def __call__(self, results: Sequence[Tensor]) -> list[Tensor]:
        from torchvision import tv_tensors

        if self.unwraps:
            return list(results)
        format = {} if self.format is None else {"format": tv_tensors.BoundingBoxFormat[self.format]}
        has_canvas = torchvision_kind(self.like) in ("BoundingBoxes", "KeyPoints")
        sizes = [
            {"canvas_size": (height, width)} if has_canvas else {} for width, height in self.size.tolist()
        ]
        pairs = zip(results, sizes, strict=True)
        return [tv_tensors.wrap(result, like=self.like, **format, **size) for result, size in pairs]


@dataclass(frozen=True)
class Packed:
    """The samples' tensors end to end.

    Attributes:
        counts: How many rows of `flat` each sample has. With `None` it has one, without that axis.
        home: The device that the values came on, if `flat` is elsewhere.
    """

    flat: Tensor
    counts: list[int] | None = None
    wrapping: Wrapping | None = None
    home: torch.device | None = None

    @classmethod
    def of(cls, values: list[Any]) -> "Packed | None":
        """`None` unless the values are small tensors on the host that differ at most in length."""
        if type(values[0]) is not Tensor or not all(type(v) is Tensor and trees.is_small(v) for v in values):
            return None
        shapes = [value.shape for value in values]
        if len({value.dtype for value in values}) > 1 or len({(len(s), *s[1:]) for s in shapes}) > 1:
            return None
        return (
            cls(torch.cat(values), [shape[0] for shape in shapes]) if shapes[0] else cls(torch.stack(values))
        )

    def values(self) -> Sequence[Any]:
        # Autograd need not track these views, whose making is most of what a sample's targets cost.
        parts = self.flat.unbind() if self.counts is None else self.flat.unsafe_split_with_sizes(self.counts)
        return parts if self.wrapping is None else self.wrapping(parts)

    def stacked(self) -> Tensor | None:
        """What stacking the values would give, if `flat` is that already."""
        if self.wrapping is not None or (self.counts is not None and len(set(self.counts)) > 1):
            return None
        return (
            self.flat if self.counts is None else self.flat.unflatten(0, (len(self.counts), self.counts[0]))
        )

    def take(self, rows: np.ndarray | slice) -> "Packed":
        wrapping = self.wrapping and replace(self.wrapping, size=self.wrapping.size[rows])
        if self.counts is None:
            return Packed(self.flat[rows], None, wrapping, self.home)
        if isinstance(rows, slice):
            start, counts = sum(self.counts[: rows.start]), self.counts[rows]
            return Packed(self.flat[start : start + sum(counts)], counts, wrapping, self.home)
        lengths = np.array(self.counts)
        _, entries = expand_ranges((lengths.cumsum() - lengths)[rows], lengths[rows])
        return Packed(self.flat[entries], lengths[rows].tolist(), wrapping, self.home)


class Undrawn(Protocol):
    """Values that have pixels, and so are made on the device. `None` is the one that they came on."""

    def draw(self, device: torch.device | None) -> "list[Any] | Packed": ...


@dataclass
class Table:
    """What would be a dict in each of `count` samples.

    Attributes:
        cells: For each key a list of values, a `Packed`, an `Undrawn`, or the `Table` of nested dicts.
        gaps: By key, the samples that had `None` or nothing there. They still do, unless they gain objects.
        moved: In a result of `carry`, the keys under which something has followed the image.
    """

    count: int
    cells: dict[Hashable, Any] = field(default_factory=dict)
    gaps: dict[Hashable, dict[int, Gap | None]] = field(default_factory=dict)
    moved: set[Hashable] = field(default_factory=set)

    @classmethod
    def of(cls, rows: Sequence[Mapping[Any, Any]]) -> "Table":
        table = cls(len(rows))
        for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
            values = table.cells[key] = [row.get(key) for row in rows]
            if gaps := [sample for sample, value in enumerate(values) if value is None]:
                table.gaps[key] = {sample: None if key in rows[sample] else Gap.ABSENT for sample in gaps}
        return table

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table | None":
        """One after another; `None` unless they are flat and alike."""
        if not all(table.is_flat for table in tables) or any(t._form != tables[0]._form for t in tables[1:]):
            return None
        whole = cls(sum(table.count for table in tables))
        for key, first in tables[0].cells.items():
            cells = [table.cells[key] for table in tables]
            if isinstance(first, Packed):
                counts = first.counts and [count for cell in cells for count in cell.counts]
                whole.cells[key] = Packed(torch.cat([cell.flat for cell in cells]), counts)
            else:
                whole.cells[key] = (
                    cls.joined(cells) if isinstance(first, Table) else [*itertools.chain(*cells)]
                )
        return whole

    @property
    def is_flat(self) -> bool:
        """Whether it is only numbers and text, so that no sample has an object of its own."""
        return not self.gaps and all(
            cell.is_flat if isinstance(cell, Table) else isinstance(cell, Packed) or _are_scalars(cell)
            for cell in self.cells.values()
        )

    @property
    def _form(self) -> list[Any]:
        return [
            (key, cell._form if isinstance(cell, Table) else _form_of(cell))
            for key, cell in self.cells.items()
        ]

    def packed(self) -> "Table":
        """The same, with as few objects as give exactly these rows again."""
        cells = dict(self.cells)
        for key, values in self.cells.items():
            if set(map(type, values)) == {dict} and len(set(map(tuple, values))) == 1:
                cells[key] = Table.of(values).packed()
            else:
                cells[key] = Packed.of(values) or values
        return Table(self.count, cells, self.gaps)

    def take(self, rows: np.ndarray | slice) -> "Table":
        samples = range(self.count)[rows] if isinstance(rows, slice) else rows.tolist()
        taken = Table(len(samples))
        for key, cell in self.cells.items():
            taken.cells[key] = [cell[sample] for sample in samples] if type(cell) is list else cell.take(rows)
        for key, gaps in self.gaps.items():
            if left := {row: gaps[sample] for row, sample in enumerate(samples) if sample in gaps}:
                taken.gaps[key] = left
        return taken

    def to(self, device: torch.device | None) -> "Table":
        """With what is packed uploaded, and what is undrawn drawn. `None` is each cell's own device."""
        cells = dict(self.cells)
        for key, cell in self.cells.items():
            if isinstance(cell, Packed):
                flat = _cuda.upload(cell.flat, device or cell.home or cell.flat.device)
                cells[key] = Packed(flat, cell.counts, cell.wrapping)
            elif type(cell) is not list:
                cells[key] = cell.to(device) if isinstance(cell, Table) else cell.draw(device)
        return Table(self.count, cells, self.gaps)

    def tensors(self) -> Iterator[Tensor]:
        for cell in self.cells.values():
            if isinstance(cell, Table):
                yield from cell.tensors()
            elif isinstance(cell, Packed):
                yield cell.flat
            elif not _are_scalars(cell):
                yield from trees.tensors_in(cell)

    def values(self, key: Hashable, device: torch.device | None = None) -> Sequence[Any]:
        """Each sample's value, or `None`. Tensors that lie loose in a list go to `device`, if it is given."""
        cell = self.cells[key]
        if type(cell) is list:
            values = cell if device is None or _are_scalars(cell) else trees.move(cell, device)
        else:
            values = cell.rows(device) if isinstance(cell, Table) else cell.values()
        if gaps := self.gaps.get(key):
            return [None if n in gaps and (v is None or not len(v)) else v for n, v in enumerate(values)]
        return values

    def merged(self, collate: Callable[["Table"], dict[Any, Any]]) -> dict[Any, Any]:
        """As in `ViewTables`, for a batch that has one set of targets."""
        return collate(self)

    def rows(self, device: torch.device | None = None) -> list[dict[Any, Any]]:
        rows: list[dict[Any, Any]] = [{} for _ in range(self.count)]
        for key in self.cells:
            for row, value in zip(rows, self.values(key, device), strict=True):
                row[key] = value
            for sample, gap in self.gaps.get(key, {}).items():
                if gap is Gap.ABSENT and rows[sample][key] is None:
                    del rows[sample][key]
        return rows


def _are_scalars(cell: Any) -> bool:
    return type(cell) is list and _SCALARS.issuperset(map(type, cell))


def _form_of(cell: Packed | list[Any]) -> Any:
    if isinstance(cell, Packed):
        return cell.counts is None, cell.flat.dtype, cell.flat.shape[1:]
    return set(map(type, cell))
