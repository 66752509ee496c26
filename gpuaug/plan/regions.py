"""Convex pieces of source images, placed on the samples' canvases."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from gpuaug.plan import matrices, polygons

_Holder = TypeVar("_Holder")


@dataclass(frozen=True)
class Regions:
    """Row `i` shows the part `region[i]` of an image on the canvas of `sample[i]`. Later rows lie on top.

    The region is clipped to every canvas that the piece passes through, so what one step cut off never comes
    back in a later one, and any chain of geometry stays one matrix and one polygon.
    """

    sample: np.ndarray  # (L,) ascending
    source: np.ndarray  # (L,)
    matrix: np.ndarray  # (L, 3, 3) from the canvas to the source
    region: np.ndarray  # (L, V, 2) on the canvas

    def __len__(self) -> int:
        return len(self.sample)

    def take(self, rows: np.ndarray) -> Self:
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return type(self)(*(column.take(rows, axis=0) for column in vars(self).values()))

    def lent(self, borrowers: np.ndarray, lenders: np.ndarray) -> Self:
        """The rows of the samples `lenders`, each copied to its borrower."""
        start, stop = np.searchsorted(self.sample, (lenders, lenders + 1))
        owner, rows = expand_ranges(start, stop - start)
        return replace(self.take(rows), sample=borrowers[owner])

    def repeated(self, count: int, times: int) -> Self:
        """For a batch of `count` samples that stands `times` over."""
        rows = np.arange(count * times)
        return self.lent(rows, rows % count)

    def warped(self, forward: np.ndarray, inverse: np.ndarray, limits: np.ndarray) -> Self:
        """Moved by each sample's matrix and cut to its xyxy `limits`; rows with nothing left are gone."""
        region, matrix = self.region, forward[self.sample]
        if matrices.is_projective(matrix):  # what lies past a horizon would come back on the other side
            region = polygons.keep_inside(region, matrices.depth(matrix, region) - 1e-6)
        region = polygons.clip(matrices.move(matrix, region), limits[self.sample])
        moved = replace(self, matrix=self.matrix @ inverse[self.sample], region=region)
        return moved.take(polygons.area(region) > 1e-9)

    def in_source(self) -> np.ndarray:
        return matrices.move(self.matrix, self.region)

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """All rows, with each sample's later parts on top."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        corners = max(part.region.shape[1] for part in parts)
        tables = [{**vars(part), "region": polygons.padded(part.region, corners)} for part in parts]
        joined = cls(*(concatenate_padded([table[name] for table in tables]) for name in tables[0]))
        return joined.take(np.argsort(joined.sample, kind="stable"))


def repeated(holder: _Holder, times: int) -> _Holder:
    """A copy of something whose arrays all have a row for each sample, with the batch `times` over."""
    result = copy.copy(holder)
    for name, value in vars(holder).items():
        if isinstance(value, np.ndarray):
            vars(result)[name] = np.concatenate([value] * times)
    return result


def concatenate_padded(columns: list[np.ndarray]) -> np.ndarray:
    """Join along the first axis, filling a shorter second axis with zeros."""
    if len({column.shape[1:] for column in columns}) > 1:
        width = max(column.shape[1] for column in columns)
        gaps = [np.zeros((len(column), width - column.shape[1], *column.shape[2:])) for column in columns]
        columns = [np.concatenate(pair, axis=1) for pair in zip(columns, gaps, strict=True)]
    return np.concatenate(columns)


def expand_ranges(start: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every member of the ranges `start[i]:start[i] + count[i]`, as (which range, value)."""
    owner = np.repeat(np.arange(len(count)), count)
    return owner, np.arange(len(owner)) + (start - (np.cumsum(count) - count))[owner]
