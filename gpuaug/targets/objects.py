"""The objects of a batch, and the columns that have one entry for each: mixed and dropped together."""

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.plan.boxes import Instances
from gpuaug.plan.plan import Plan
from gpuaug.targets.columns import OBJECT_ROLES, Column
from gpuaug.targets.table import Packed


class Objects:
    """One dict's worth of objects across the batch.

    Attributes:
        columns: What describes the objects. The first counts them; boxes come first, as they drop some.
        counts: How many each input sample has.
        instances: Those of the output.
        stepwise: Whether the boxes are torchvision's, in a chain that keeps its results.
    """

    def __init__(self, columns: list[Column], plan: Plan) -> None:
        self.plan, trail = plan, plan.trail
        self.columns = [c for role in (*OBJECT_ROLES, "per_box") for c in columns if c.role == role]
        leader = self.columns[0]
        self.counts = leader.lengths()
        self._check_lengths()
        self.stepwise = leader.kind == "BoundingBoxes" and trail.keeps_torchvision_boxes and not trail.mixers
        # Only boxes decide that an object has gone, and in torchvision not even they do.
        keeps_all = not trail.mixers and (self.stepwise or leader.role != "boxes")
        self.instances = (Instances.all if keeps_all else Instances.on)(trail.regions, np.array(self.counts))

    @property
    def reordered(self) -> bool:
        return bool(self.plan.trail.mixers) or len(self.instances.origin) != sum(self.counts)

    def _check_lengths(self) -> None:
        leader = self.columns[0]
        if -1 in self.counts:
            raise leader.error(self.counts.index(-1), "must be an array or a list")
        for column in self.columns[1:]:
            if column.role == "boxes":
                raise InputError(f"both {leader.title} and {column.title} hold boxes; give each its own dict")
            if (lengths := column.lengths()) != self.counts:
                sample = int(np.flatnonzero(np.array(lengths) != self.counts)[0])
                found = "no length" if lengths[sample] < 0 else f"length {lengths[sample]}"
                raise column.error(
                    sample, f"has {found}, but {leader.title} has length {self.counts[sample]}"
                )

    def sample_of(self, row: int) -> int:
        """The input sample that has this row of a joined column."""
        return int(np.searchsorted(np.cumsum(self.counts), row, side="right"))

    def join(self, column: Column) -> Tensor:
        """All the column's entries end to end. Empty ones, whose dtype and shape mean little, have no say."""
        if column.packed is not None:
            return column.packed.flat
        tensors = column.tensors()
        present = [tensor for tensor, count in zip(tensors, self.counts, strict=True) if count]
        try:
            return torch.cat(present) if present else max(tensors, key=lambda tensor: tensor.ndim)
        except RuntimeError as error:
            shapes = sorted({tuple(tensor.shape) for tensor in present})
            raise InputError(
                f"{column.title} differs in shape or device between samples: {shapes}"
            ) from error

    def deal(self, column: Column, results: Tensor, home: torch.device) -> None:
        """Give each sample its share of `results`, which has a row for each instance."""
        column.write(Packed(results, self.counts_after(), column.wrapping(self.plan.size), home))

    def counts_after(self) -> list[int]:
        return np.bincount(self.instances.sample, minlength=len(self.counts)).tolist()


def carry_per_box(column: Column, objects: Objects) -> None:
    """Arrays of numbers, and lists of class numbers, come out as tensors. Other lists stay lists."""
    origin = objects.instances.origin
    present = () if column.is_plain else zip(column.values, objects.counts, strict=True)
    first = next((value for value, count in present if count), column.example)
    is_array = isinstance(first, Tensor) or (isinstance(first, np.ndarray) and first.dtype.kind in "biuf")
    if is_array or (column.key == "labels" and not any(isinstance(entry, str) for entry in first)):
        joined = objects.join(column)
        if not is_array and not len(joined):
            joined = joined.long()
        if objects.reordered:
            joined = joined.index_select(0, _cuda.upload(torch.from_numpy(origin), joined.device))
        objects.deal(column, joined, joined.device)
    else:
        entries = [entry for value in column.values if value is not None for entry in value]
        rows = np.split(origin, np.cumsum(objects.counts_after())[:-1])
        column.write([[entries[row] for row in part.tolist()] for part in rows])


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
