"""Boxes and keypoints follow a trail, on the host, so ragged counts never make it wait for a device."""

from dataclasses import dataclass

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.regions import Regions, expand_ranges
from gpuaug.plan.trail import BoxFilter, Move, Trail


@dataclass(frozen=True)
class Instances:
    """The objects of the output batch, by ascending sample. One input object may appear in several."""

    sample: np.ndarray
    region: np.ndarray
    """The row of the trail's regions that carries each."""
    origin: np.ndarray
    """Its row among all the input batch's objects."""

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
        return Instances(self.sample[keep], self.region[keep], self.origin[keep])


def move_boxes(trail: Trail, instances: Instances, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tightest xyxy box around what is left of each instance, and which of them to keep."""
    regions, boxes = trail.regions, boxes[instances.origin]
    seen = polygons.clip(regions.in_source()[instances.region], boxes)
    moved = polygons.bounds(matrices.move(np.linalg.inv(regions.matrix)[instances.region], seen))
    # Rounding must not push a box past its canvas.
    limits = polygons.bounds(regions.region)[instances.region]
    moved = moved.clip(limits[:, [0, 1, 0, 1]], limits[:, [2, 3, 2, 3]])

    whole = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    visibility = polygons.area(seen) / np.where(whole > 0, whole, np.inf)
    short_side = np.minimum(moved[:, 2] - moved[:, 0], moved[:, 3] - moved[:, 1])
    keep = visibility > 1e-9
    defaulted = np.ones(len(keep), bool)
    for entry in trail.history:
        if isinstance(entry, BoxFilter):
            applies = entry.active[instances.sample]
            keep &= ~applies | (_is_large_enough(entry, moved) & (visibility >= entry.min_visibility - 1e-9))
            defaulted &= ~applies
    sliver = (visibility < 1 - 1e-6) & (short_side < 1 - 1e-9)
    return moved, keep & ~(defaulted & sliver)


def _is_large_enough(rule: BoxFilter, boxes: np.ndarray) -> np.ndarray:
    width, height = boxes[:, 2] - boxes[:, 0] + 1e-9, boxes[:, 3] - boxes[:, 1] + 1e-9
    short, long = np.minimum(width, height), np.maximum(width, height)
    return (short >= rule.min_size) & (width * height >= rule.min_area) & (long / rule.max_aspect <= short)


def move_boxes_stepwise(
    trail: Trail, sample: np.ndarray, boxes: np.ndarray, *, whole: bool, clamped: bool
) -> tuple[np.ndarray, np.ndarray]:
    """torchvision's results: boxed and clamped after each step, and dropped only by a filter.

    `whole` boxes have an integer dtype, which torchvision truncates to each time.
    """
    keep, size = np.ones(len(boxes), bool), trail.source_size
    for entry in trail.history:
        applies = entry.active[sample]
        if isinstance(entry, Move):
            matrix, size = entry.matrix[sample], entry.size
            if whole and not entry.clamps_boxes:
                # Its float32 product decides on which side of a whole number a corner falls.
                factors = matrix[:, [0, 1, 0, 1], [0, 1, 0, 1]].astype(np.float32)
                scaled = boxes.astype(np.float32) * factors + matrix[:, [0, 1, 0, 1], 2]
                boxes = polygons.bounds(polygons.from_boxes(scaled))
            else:
                boxes = polygons.bounds(matrices.move(matrix, polygons.from_boxes(boxes)))
            if clamped and entry.clamps_boxes:
                boxes = np.where(applies[:, None], boxes.clip(0, np.tile(size[sample], 2)), boxes)
            if whole:
                boxes = np.trunc(boxes + 1e-9)
        else:
            inside = ((boxes >= -1e-6) & (boxes <= np.tile(size[sample], 2) + 1e-6)).all(axis=1)
            keep &= ~applies | (inside & _is_large_enough(entry, boxes))
    return boxes, keep


def move_keypoints(regions: Regions, region: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move `(K, J, 2 or 3)` points with their rows of `regions`. Also says which instances were mirrored.

    A point that left the picture gets visibility 0 and, as in COCO, the position (0, 0).
    """
    if (region < 0).any():
        moved, mirrored, shown = np.zeros_like(points), np.zeros(len(points), bool), region >= 0
        moved[shown], mirrored[shown] = move_keypoints(regions, region[shown], points[shown])
        return moved, mirrored
    forward = np.linalg.inv(regions.matrix)[region]
    moved = points.copy()
    moved[..., :2] = matrices.move(forward, points[..., :2])
    if points.shape[-1] == 3:
        edges = polygons.half_planes(regions.in_source())[region]
        distance = points[..., :2] @ edges[..., :2].transpose(0, 2, 1) + edges[:, None, :, 2]
        moved[(points[..., 2] <= 0) | ~(distance >= -1e-6).all(axis=2)] = 0
    return moved, np.linalg.det(forward) < 0
