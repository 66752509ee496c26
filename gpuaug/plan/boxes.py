"""Boxes and keypoints follow a trace, on the host, so ragged counts never make it wait for a device."""

from dataclasses import dataclass

import numpy as np

from gpuaug.plan import legs, matrices, polygons
from gpuaug.plan.covers import are_covered
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.regions import expand_ranges
from gpuaug.plan.trace import BoxFilter, Clamp, Discard, Distortion, JudgedRegions, Move, Reformat, Trace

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
    earlier: np.ndarray
    """`(K, distortions)`: its region before each of the trace's distortions, or -1."""
    showing: np.ndarray | None = None
    """After a paste, `(K, 5)`: an xyxy box around what is not hidden, and that part's share."""

    @classmethod
    def on(cls, trace: Trace, counts: np.ndarray) -> "Instances":
        origin, earlier = np.arange(counts.sum()), np.zeros((counts.sum(), 0), np.int64)
        for regions in (*(distortion.before for distortion in trace.distortions), trace.regions):
            region, rows = expand_ranges((np.cumsum(counts) - counts)[regions.source], counts[regions.source])
            instances = cls(regions.sample[region], region, origin[rows], earlier[rows])
            if regions is not trace.regions:
                is_gone = isinstance(regions, JudgedRegions) and was_dropped(regions, instances)
                earlier = np.column_stack([instances.earlier, np.where(is_gone, -1, region)])
                origin, counts = instances.origin, np.bincount(instances.sample, minlength=len(counts))
        return instances

    @classmethod
    def all(cls, trace: Trace, counts: np.ndarray) -> "Instances":
        """Every object of unmixed samples; its region is -1 if nothing of its image is left."""
        every = (*(distortion.before for distortion in trace.distortions), trace.regions)
        sample, rows = np.repeat(np.arange(len(counts)), counts), np.full((len(counts), len(every)), -1)
        for leg, regions in enumerate(every):
            rows[regions.sample, leg] = np.arange(len(regions))
        return cls(sample, rows[sample, -1], np.arange(len(sample)), rows[sample, :-1])

    def take(self, keep: np.ndarray) -> "Instances":
        showing = None if self.showing is None else self.showing[keep]
        return Instances(self.sample[keep], self.region[keep], self.origin[keep], self.earlier[keep], showing)

    def outlines_on_last_leg(self, trace: Trace, given: Outlines) -> tuple[Outlines, np.ndarray]:
        """What is left of each one's outline after the last distortion, and what share of it that is."""
        outlines, share = given.take(self.origin), np.ones(len(self.origin))
        for distortion, rows, sample in legs.earlier(trace, self.earlier, self.sample):
            seen = outlines.clipped(legs.half_planes(distortion.before, rows))
            share *= seen.area() / outlines.area().clip(1e-12)
            outlines = legs.distorted_outlines(
                distortion, sample, seen.moved(legs.forward(distortion.before, rows))
            )
        return outlines, share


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
    if trace.distortions:
        return _move_distorted_boxes(trace, instances, boxes)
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


def _move_distorted_boxes(
    trace: Trace, instances: Instances, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Their sides bend, so they go as outlines."""
    regions, rows = trace.regions, instances.region
    whole, share = instances.outlines_on_last_leg(trace, Outlines.of_corners(polygons.from_boxes(boxes)))
    seen, limits = whole.clipped(legs.half_planes(regions, rows)), polygons.bounds(regions.region)[rows]
    moved = (
        seen.moved(legs.forward(regions, rows))
        .bounds()
        .clip(limits[:, [0, 1, 0, 1]], limits[:, [2, 3, 2, 3]])
    )
    visibility = share * seen.area() / whole.area().clip(1e-12)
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
            case Distortion():
                bent = _torchvision_shift(entry, sample, np.ceil(polygons.from_boxes(corners).round(4)))
                corners, clamps = np.where(applies[:, None], polygons.bounds(bent), corners), clamped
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
    regions, rows = trace.regions, instances.region
    start, inside, mirrored = legs.points_to_last_leg(
        trace, instances.earlier, instances.sample, points[..., :2]
    )
    forward = legs.forward(regions, rows) if trace.mixers else trace.total_matrix()[instances.sample]
    moved = points.copy()
    moved[..., :2] = matrices.move(forward, start)
    if points.shape[-1] == 3:
        inside &= legs.are_inside(regions, rows, start)
        for beneath in trace.beneath(rows):
            inside &= ~are_covered(start, beneath)
        moved[(points[..., 2] <= 0) | ~inside] = 0
    return moved, mirrored ^ (np.linalg.det(forward) < 0)


def move_torchvision_points(
    trace: Trace, sample: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """torchvision's `(K, 2)` keypoints, which a flip takes to `W - 1 - x`; and the mirrored samples."""
    points, mirrored = points[:, None], np.zeros(len(trace.source_size), bool)
    for entry in trace.history:
        if isinstance(entry, Move):
            matrix = entry.matrix
            if not entry.clamps_boxes:  # a resize or a flip
                matrix = matrices.shift(-1.0 * (matrix[:, [0, 1], [0, 1]] < 0)) @ matrix
            points, mirrored = matrices.move(matrix[sample], points), mirrored ^ (np.linalg.det(matrix) < 0)
        elif isinstance(entry, Distortion):
            bent = _torchvision_shift(entry, sample, np.trunc(points.round(4)))
            points = np.where(entry.active[sample, None, None], bent, points)
    return points[:, 0], mirrored


def _torchvision_shift(distortion: Distortion, sample: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """torchvision moves `(K, J, 2)` whole pixels back by their own shifts, which nearly undoes those."""
    pixels = pixels.clip(0, distortion.size[sample, None] - 1)
    shift = legs.remap_of(distortion).shift(sample.repeat(pixels.shape[1]), pixels.reshape(-1, 2))
    return pixels - shift.reshape(pixels.shape)
