"""Boxes and keypoints follow a trace, on the host, so ragged counts never make it wait for a device."""

from dataclasses import dataclass

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.covers import are_covered
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.regions import Regions, expand_ranges
from gpuaug.plan.trace import BoxFilter, Clamp, Discard, JudgedRegions, Move, Reformat, Trace

# xyxy from each of `BOX_FORMATS`, as a matrix on the right.
_TO_XYXY = np.array(
    [
        np.eye(4),
        [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]],
    ]
)
_FROM_XYXY = np.linalg.inv(_TO_XYXY)


def to_xyxy(boxes: np.ndarray, format: int | np.ndarray) -> np.ndarray:
    """`format` numbers one of `BOX_FORMATS`, for all the boxes or for each."""
    return (boxes[:, None] @ _TO_XYXY[format])[:, 0] if np.count_nonzero(format) else boxes


def from_xyxy(boxes: np.ndarray, format: int | np.ndarray) -> np.ndarray:
    return (boxes[:, None] @ _FROM_XYXY[format])[:, 0] if np.count_nonzero(format) else boxes


@dataclass(frozen=True)
class Instances:
    """The objects of the output batch, by ascending sample. One input object may appear in several."""

    sample: np.ndarray
    region: np.ndarray
    """The row of the trace's regions that carries each."""
    origin: np.ndarray
    """Its row among all the input batch's objects."""
    showing: np.ndarray | None = None
    """After a paste, `(K, 5)`: an xyxy box around what is not hidden, and that part's share."""

    @classmethod
    def on(cls, regions: Regions, counts: np.ndarray) -> "Instances":
        region, origin = expand_ranges((np.cumsum(counts) - counts)[regions.source], counts[regions.source])
        return cls(regions.sample[region], region, origin)

    @classmethod
    def all(cls, regions: Regions, counts: np.ndarray) -> "Instances":
        """Every object of unmixed samples; its region is -1 if nothing of its image is left."""
        sample, region = np.repeat(np.arange(len(counts)), counts), np.full(len(counts), -1)
        region[regions.sample] = np.arange(len(regions))
        return cls(sample, region[sample], np.arange(len(sample)))

    def take(self, keep: np.ndarray) -> "Instances":
        showing = None if self.showing is None else self.showing[keep]
        return Instances(self.sample[keep], self.region[keep], self.origin[keep], showing)


@dataclass(frozen=True)
class CurrentBoxes:
    """The boxes that are left at some step of a chain, by ascending sample."""

    sample: np.ndarray
    boxes: np.ndarray
    """`(K, 4)` xyxy, on the canvas of that step."""
    region: np.ndarray
    rank: np.ndarray
    """Which of its own image's boxes each is."""
    most: int
    """The most boxes that any image came with."""
    outlines: Outlines | None = None


def _ranks(ascending: np.ndarray) -> np.ndarray:
    """Each entry's place among its equals."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def move_boxes(trace: Trace, instances: Instances, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tightest xyxy box around what is left of each instance, and which of them to keep."""
    regions, boxes = trace.regions, boxes[instances.origin]
    seen = polygons.clip(regions.in_source()[instances.region], boxes)
    moved = polygons.bounds(matrices.move(np.linalg.inv(regions.matrix)[instances.region], seen))
    # Rounding must not push a box past its canvas.
    limits = polygons.bounds(regions.region)[instances.region]
    moved = moved.clip(limits[:, [0, 1, 0, 1]], limits[:, [2, 3, 2, 3]])

    whole = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    visibility = polygons.area(seen) / np.where(whole > 0, whole, np.inf)
    if (showing := instances.showing) is not None:
        moved = moved.clip(showing[:, [0, 1, 0, 1]], showing[:, [2, 3, 2, 3]])
        visibility = visibility * showing[:, 4]
    return moved, survivors(trace, instances, moved[:, 2:] - moved[:, :2], visibility)


def was_dropped(regions: JudgedRegions, instances: Instances) -> np.ndarray:
    """By a step of the chain. `instances` must still be all of their regions'."""
    return regions.dropped[instances.region, _ranks(instances.region)]


def survivors(trace: Trace, instances: Instances, sides: np.ndarray, visibility: np.ndarray) -> np.ndarray:
    """Which instances stay, by their `(K, 2)` sides at the end and the share of each that still shows."""
    regions = trace.regions
    keep = visibility > 1e-9
    if isinstance(regions, JudgedRegions):
        keep &= ~was_dropped(regions, instances)
    defaulted = np.ones(len(keep), bool)
    for entry in trace.history:
        if isinstance(entry, BoxFilter):
            applies = entry.active[instances.sample]
            keep &= ~applies | (_is_large_enough(entry, sides) & (visibility >= entry.min_visibility - 1e-9))
            defaulted &= ~applies
    sliver = (visibility < 1 - 1e-6) & (sides.min(axis=1) < 1 - 1e-9)
    return keep & ~(defaulted & sliver)


def _is_large_enough(rule: BoxFilter, sides: np.ndarray) -> np.ndarray:
    width, height = sides.T + 1e-9
    short, long = np.minimum(width, height), np.maximum(width, height)
    return (short >= rule.min_size) & (width * height >= rule.min_area) & (long / rule.max_aspect <= short)


def move_boxes_stepwise(
    trace: Trace, sample: np.ndarray, boxes: np.ndarray, format: int, whole: bool, clamped: bool
) -> tuple[np.ndarray, np.ndarray]:
    """torchvision's results, as xyxy: boxed and clamped after each step, and dropped only by a filter.

    `whole` boxes have an integer dtype, to which each step truncates them, in their `format` at that step.
    """
    keep, size, formats = np.ones(len(boxes), bool), trace.source_size, np.full(len(boxes), format)
    for entry in trace.history:
        applies, corners, clamps = entry.active[sample], to_xyxy(boxes, formats), False
        match entry:
            case BoxFilter():
                corners = np.trunc(corners) if whole else corners
                inside = ((corners >= -1e-6) & (corners <= np.tile(size[sample], 2) + 1e-6)).all(axis=1)
                keep &= ~applies | (inside & _is_large_enough(entry, corners[:, 2:] - corners[:, :2]))
                continue
            case Discard():
                corners = np.where((~applies | entry.kept[sample, _ranks(sample)])[:, None], corners, 0)
            case Reformat():
                formats = np.where(applies, entry.format, formats)
            case Clamp():
                clamps = clamped or entry.always
            case Move():
                matrix, size, clamps = entry.matrix[sample], entry.size, clamped and entry.clamps_boxes
                if whole and not entry.clamps_boxes and not matrix[:, :2, 2].any():
                    # In a resize, its float32 product decides on which side of a whole number a value falls.
                    factors = matrix[:, [0, 1, 0, 1], [0, 1, 0, 1]]
                    boxes = np.trunc(boxes.astype(np.float32) * factors.astype(np.float32)).astype(np.float64)
                    continue
                corners = _enclose(matrix, corners)
        if clamps:
            corners = np.where(applies[:, None], corners.clip(0, np.tile(size[sample], 2)), corners)
        boxes = np.trunc(from_xyxy(corners, formats).round(9)) if whole else from_xyxy(corners, formats)
    return to_xyxy(boxes, formats), keep


def _enclose(matrix: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The boxes around moved ones. An inverted box stays so under upright moves, for a filter to find."""
    moved = polygons.bounds(matrices.move(matrix, polygons.from_boxes(boxes)))
    inverted = (boxes[:, 2:] < boxes[:, :2]) & matrices.is_upright(matrix)[:, None]
    return np.where(np.tile(inverted, 2), moved[:, [2, 3, 0, 1]], moved)


def move_keypoints(trace: Trace, instances: Instances, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the instances' `(K, J, 2 or 3)` points. Also says which instances were mirrored.

    Where there is a visibility, a point that is cut off or pasted over becomes (0, 0, 0), as in COCO.
    """
    regions, shown = trace.regions, instances.region >= 0
    rows = instances.region[shown]
    forward = np.linalg.inv(regions.matrix)[rows] if trace.mixers else trace.total_matrix()[instances.sample]
    moved = points.copy()
    moved[..., :2] = matrices.move(forward, points[..., :2])
    if points.shape[-1] == 3:
        edges = polygons.half_planes(regions.in_source())[rows]
        distance = points[shown, :, :2] @ edges[..., :2].transpose(0, 2, 1) + edges[:, None, :, 2]
        inside = np.zeros(points.shape[:2], bool)
        inside[shown] = (distance >= -1e-6).all(axis=2)
        for beneath in trace.beneath(instances.region):
            inside &= ~are_covered(points[..., :2], beneath)
        moved[(points[..., 2] <= 0) | ~inside] = 0
    return moved, np.linalg.det(forward) < 0


def torchvision_point_matrices(trace: Trace) -> np.ndarray:
    """Each sample's matrix for torchvision's keypoints, which a flip takes to `W - 1 - x`."""
    total = np.eye(3)[None].repeat(len(trace.source_size), axis=0)
    for entry in trace.history:
        if isinstance(entry, Move):
            total = entry.matrix @ total
            if not entry.clamps_boxes:  # a resize or a flip
                total = matrices.shift(-1.0 * (entry.matrix[:, [0, 1], [0, 1]] < 0)) @ total
    return total
