"""The objects of a batch, and the columns that have one entry for each: mixed and dropped together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.plan import legs
from gpuaug.plan.boxes import CurrentBoxes, Instances, survivors, was_dropped
from gpuaug.plan.covers import uncovered
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import BoxFilter, JudgedRegions
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Packed

_UNTOUCHED = (-np.inf, -np.inf, np.inf, np.inf, 1)
_FARTHEST_SHARE = 1.25
_FOR_BOXES = (
    'if they are shares of the image, pass Compose(box_format="xyxyn"), "xywhn" or "cxcywhn", and if they '
    'really are pixels, box_format="xyxy"'
)


class Objects:
    """One dict's worth of objects across the batch.

    Attributes:
        columns: What describes the objects. The first counts them.
        judge: The first column, if its role is among `judges`. It drops the objects that have gone.
        counts: How many each input sample has.
        instances: Those of the output.
        stepwise: Whether the boxes are torchvision's, in a chain that keeps its results.
        bounds: Under `tight_boxes`, the xyxy boxes that the judge has found.
    """

    def __init__(
        self, columns: list[Column], plan: Plan, options: Options, judges: tuple[str, ...] = ("boxes",)
    ) -> None:
        self.columns, self.plan, self.options = columns, plan, options
        leader, trace = columns[0], plan.trace
        self.counts = leader.lengths()
        self._check_lengths()
        self.stepwise = leader.kind == "BoundingBoxes" and trace.keeps_torchvision_boxes and not trace.mixers
        self.judge = leader if leader.role in judges else None
        self.bounds: np.ndarray | None = None
        self._measured: Column | None = None
        # In torchvision, not even boxes decide that an object has gone.
        keeps_all = not trace.mixers and (self.stepwise or self.judge is None)
        self.instances = (Instances.all if keeps_all else Instances.on)(trace, np.array(self.counts))
        if self.judge is None and isinstance(trace.regions, JudgedRegions) and trace.mixers:
            self.instances = self.instances.take(~was_dropped(trace.regions, self.instances))

    @property
    def home(self) -> torch.device:
        """The device of the first column that came as tensors."""
        tensors = (column.example for column in self.columns if isinstance(column.example, Tensor))
        return next((tensor.device for tensor in tensors), torch.device("cpu"))

    def forward(self) -> np.ndarray:
        """Each instance's matrix to its canvas, from its image or from the last distortion."""
        return legs.forward(self.plan.trace.regions, self.instances.region)

    def follow(
        self,
        column: Column,
        given: Outlines,
        sides_of: Callable[[Outlines], np.ndarray] | None = None,
        needs_pixels: bool = False,
    ) -> Outlines:
        """What is left of each instance's outline, on its canvas. If `column` is the judge, some may go."""
        trace, instances = self.plan.trace, self.instances
        whole, share = instances.outlines_on_last_leg(trace, given)
        seen = whole.clipped(legs.half_planes(trace.regions, instances.region)) if trace.reshaped else whole
        if trace.covers:
            seen = self._uncovered(column, seen)
        moved = seen.moved(self.forward())
        is_filtered = any(isinstance(entry, BoxFilter) for entry in trace.history)
        if column is not self.judge or (self.stepwise and not is_filtered):
            return moved
        bounds = moved.bounds().clip(0, np.tile(self.plan.size[instances.sample], 2))
        sides = bounds[:, 2:] - bounds[:, :2] if sides_of is None else sides_of(moved)
        keep = survivors(trace, instances, sides, share * seen.area() / whole.area().clip(1e-12))
        if instances.showing is not None:
            keep &= instances.showing[:, 4] > 0
        if needs_pixels:
            keep &= np.bincount(moved.spans(self.plan.size[instances.sample]).owner, minlength=len(keep)) > 0
        keep |= not (trace.moved or self.options.tight_boxes)
        self.instances, self.bounds = instances.take(keep), bounds[keep] if self.options.tight_boxes else None
        return moved.take(np.flatnonzero(keep))

    def hide(self, column: Column, locate: Callable[[Column, "Objects"], object]) -> None:
        """Work out from this column's outlines what pasted objects hide, before any object is judged."""
        judge, self.judge, self._measured = self.judge, None, column
        locate(column, self)
        self.judge, self._measured = judge, None
        if judge is None and (showing := self.instances.showing) is not None:
            self.instances = self.instances.take(showing[:, 4] > 0)

    def _uncovered(self, column: Column, whole: Outlines) -> Outlines:
        """Both are in the sources."""
        rest, touched = whole, np.zeros(len(whole), bool)
        for beneath in self.plan.trace.beneath(self.instances.region):
            rest, lost = uncovered(rest, beneath)
            touched |= lost
        if column is self._measured:
            share = (rest.area() / whole.area().clip(1e-12)).clip(max=1 - 1e-5)
            measured = np.column_stack([rest.moved(self.forward()).bounds(), share])
            self.instances = replace(self.instances, showing=np.where(touched[:, None], measured, _UNTOUCHED))
        return rest

    def check_unit(self, column: Column, coordinates: np.ndarray) -> None:
        """Refuse pixels that all lie where shares of an image's size would. Each object has a row."""
        if not coordinates.size:
            return
        rows, size = coordinates.reshape(len(coordinates), -1), self.plan.trace.source_size
        sample = np.arange(len(self.counts)).repeat(self.counts)
        if not (is_near := ~(np.abs(rows) > _FARTHEST_SHARE).any(axis=1)).any():
            return
        has_far, has_parts = (
            np.bincount(sample, flags, len(size)) > 0 for flags in (~is_near, (rows % 1 > 0).any(axis=1))
        )
        if (are_shares := has_parts & ~has_far & (size.min(axis=1) >= 8)).any():
            advice = _FOR_BOXES if column.role == "boxes" else "multiply them by the image's width and height"
            raise column.error(
                int(are_shares.argmax()), f"all lie between 0 and 1, but would be read as pixels; {advice}"
            )

    @property
    def reordered(self) -> bool:
        return bool(self.plan.trace.mixers) or len(self.instances.origin) != sum(self.counts)

    def _check_lengths(self) -> None:
        leader = self.columns[0]
        if -1 in self.counts:
            raise leader.error(self.counts.index(-1), "must be an array or a list")
        for column in self.columns[1:]:
            if column.role == "boxes" == leader.role:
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

    def current(self, boxes: np.ndarray, outlines: Outlines | None = None) -> CurrentBoxes:
        """`boxes` has a row for each instance."""
        counts, instances = np.array(self.counts), self.instances
        rank = instances.origin - (counts.cumsum() - counts).repeat(counts)[instances.origin]
        return CurrentBoxes(instances.sample, boxes, instances.region, rank, int(counts.max()), outlines)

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
