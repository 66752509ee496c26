"""Regions that also say how their pixels are made."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.program import SOLID, Colour, Filter, Pass, Rim, step_width
from gpuaug.plan.regions import Regions

# Round numbers put pixel centres exactly on borders, where float32 and float64 would pick different sides.
# Looking this far past each centre settles such ties in the same way for every renderer.
TIE_BREAK = np.array([3e-4, 2e-4])


@dataclass(frozen=True)
class Layers(Regions):
    """See `Pass` for the columns. Fill is a layer too, so each colour step reaches only what was there."""

    window: np.ndarray
    filter: np.ndarray
    rim: np.ndarray
    colour: np.ndarray
    steps: np.ndarray

    @classmethod
    def whole(cls, sample: np.ndarray, source: np.ndarray, size: np.ndarray, planes: int = 3) -> Self:
        """Each sample shows all of an image, untouched."""
        count, window = len(sample), polygons.frame_boxes(size)
        return cls(
            sample,
            source,
            matrix=np.eye(3)[None].repeat(count, axis=0),
            region=polygons.from_boxes(window),
            window=window,
            filter=np.zeros(count, np.int64),
            rim=np.zeros(count, np.int64),
            colour=np.zeros((count, planes)),
            steps=np.zeros((count, 0, step_width(planes))),
        )

    @classmethod
    def solid(cls, sample: np.ndarray, boxes: np.ndarray, colour: np.ndarray) -> Self:
        blank = cls.whole(
            sample, np.full(len(sample), SOLID), np.ones((len(sample), 2), np.int64), colour.shape[1]
        )
        return replace(blank, region=polygons.from_boxes(boxes), colour=colour)

    def is_coloured(self) -> np.ndarray:
        return np.any(self.steps[:, :, 0], axis=1)

    def any_by_sample(self, rows: np.ndarray, count: int) -> np.ndarray:
        return np.bincount(self.sample[rows], minlength=count) > 0

    def is_plain(self, count: int) -> np.ndarray:
        """Which samples are one image, square to the canvas, so that its window's rim is the picture's."""
        odd = (self.source == SOLID) | (self.rim != Rim.HARD) | ~polygons.is_rectangle(self.in_source())
        return ~self.any_by_sample(odd, count) & (np.bincount(self.sample, minlength=count) == 1)

    def is_untouched(self, count: int, allowed: Colour = Colour.NONE) -> np.ndarray:
        """Which samples are, at most, cropped, flipped, and given the `allowed` kind of colour step."""
        kinds = self.steps[:, :, 0]
        touched = (self.filter != Filter.COPY) | np.any((kinds != Colour.NONE) & (kinds != allowed), axis=1)
        return self.is_plain(count) & ~self.any_by_sample(touched, count)

    def extended(self, samples: np.ndarray, inverse: np.ndarray, size: np.ndarray) -> Self:
        """Let these plain samples reach over all their next canvas. Sampling repeats the window's rim."""
        corners = polygons.frames(size)
        if (matrices.depth(inverse, corners)[samples] <= 0).any():
            raise InputError('fill="edge" cannot reach past the horizon of a perspective; use a colour')
        rows = samples[self.sample]
        region = self.region.copy()
        region[rows] = polygons.padded(matrices.move(inverse[samples], corners[samples]), region.shape[1])
        return replace(self.resampled(rows, Filter.COPY), region=region)

    def with_rim(self, samples: np.ndarray, rim: Rim, colour: np.ndarray) -> Self:
        """Blend these untouched samples into their `colour`, over the pixel that straddles their rim."""
        rows = samples[self.sample]
        if not rows.any():
            return self
        region = self.region.copy()
        grown = polygons.from_boxes(polygons.bounds(region[rows]) + np.array([-0.5, -0.5, 0.5, 0.5]))
        region[rows] = polygons.padded(grown, region.shape[1])
        colour = np.where(rows[:, None], colour[self.sample], self.colour)
        return replace(self, region=region, rim=np.where(rows, rim, self.rim), colour=colour)

    def over(self, backdrop: Self) -> Self:
        """These layers on a new fill, less a lowest layer that the fill makes redundant."""
        lowest = np.searchsorted(self.sample, backdrop.sample).clip(max=len(self) - 1)
        keep = np.ones(len(self), bool)
        if len(self):
            same = (self.source[lowest] == SOLID) & (self.colour[lowest] == backdrop.colour).all(axis=1)
            redundant = same & (self.sample[lowest] == backdrop.sample) & ~self.is_coloured()[lowest]
            keep[lowest[redundant]] = False
        return self.stack([backdrop, self.take(keep)])

    def resampled(self, rows: np.ndarray, filter: Filter, view: np.ndarray | None = None) -> Self:
        """Give `rows` a filter, which must not reach source pixels outside their region, or the `view`."""
        if not rows.any():
            return self
        region = self.region if view is None else polygons.clip(self.region, view[self.sample])
        seen = polygons.bounds(matrices.move(self.matrix, region))
        low = np.floor(seen[:, :2] + 1e-6).clip(self.window[:, :2], self.window[:, 2:] - 1)
        high = np.ceil(seen[:, 2:] - 1e-6).clip(low + 1, self.window[:, 2:])
        narrowed = np.concatenate([low, high], axis=1).astype(np.int64)
        window = np.where((rows & (self.rim == Rim.HARD))[:, None], narrowed, self.window)
        return replace(
            self, window=window, filter=np.where(rows, np.maximum(self.filter, filter), self.filter)
        )

    def recoloured(self, step: np.ndarray) -> Self:
        """Append one step to each layer. Hue and saturation commute, and share one trip through HSV."""
        if self.steps.shape[1]:
            last = self.steps[:, -1]
            both = (last[:, 0] == Colour.HUE_SATURATION) & (step[:, 0] == Colour.HUE_SATURATION)
            merge = both & ((last[:, 2] == 1) | (step[:, 2] == 1))
            if merge.any():
                steps = self.steps.copy()
                steps[merge, -1, 1] += step[merge, 1]
                steps[merge, -1, 2] *= step[merge, 2]
                self, step = replace(self, steps=steps), np.where(merge[:, None], 0, step)
        if not step[:, 0].any():
            return self
        return replace(self, steps=np.concatenate([self.steps, step[:, None]], axis=1))

    def to_pass(self, samples: np.ndarray, size: np.ndarray, channels: int, as_bytes: bool) -> Pass:
        """The pass that draws `samples`, which ascend and own all these layers, at their `size`."""
        box, edges = coverage(self.region)
        matrix = self.matrix.copy()
        if (nearest := self.filter == Filter.NEAREST).any():
            matrix[nearest] = break_ties(matrix[nearest])
        # A fill is the same wherever it is sampled, and its matrix may have a horizon on the canvas.
        matrix[self.source == SOLID] = np.eye(3)
        widens = (self.filter == Filter.BILINEAR) | (self.filter == Filter.BICUBIC)
        support = np.where(widens[:, None], self._shrinkage(matrix), 1.0)
        first = np.append(np.searchsorted(self.sample, samples), len(self))
        pixels = (self.filter, support, self.rim, self.colour, self.steps)
        return Pass(size, first, self.source, matrix, self.window, box, edges, *pixels, channels, as_bytes)

    def _shrinkage(self, matrix: np.ndarray) -> np.ndarray:
        """Source pixels an output pixel along each source axis; under perspective, at the centroid."""
        jacobian = matrix[:, :2, :2]
        if matrices.is_projective(matrix):
            middle = polygons.centroid(self.region)[:, None]
            bend = matrices.move(matrix, middle)[:, 0, :, None] * matrix[:, None, 2, :2]
            jacobian = (jacobian - bend) / matrices.depth(matrix, middle)[..., None]
        return np.maximum(np.hypot(jacobian[..., 0], jacobian[..., 1]), 1.0)


def coverage(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The whole xyxy box of the pixels whose centres each region may hold, and the edges that then decide."""
    region = region - TIE_BREAK
    box = np.ceil(polygons.bounds(region) - 0.5).astype(np.int64)
    if polygons.are_from_boxes(region) or not (slanted := ~polygons.is_rectangle(region)).any():
        return box, np.zeros((len(box), 0, 3))
    return box, polygons.half_planes(region) * slanted[:, None, None]


def break_ties(matrix: np.ndarray) -> np.ndarray:
    """For nearest sampling: a point on the border of two source pixels takes the later one."""
    return matrices.shift(np.broadcast_to(TIE_BREAK, (len(matrix), 2))) @ matrix
