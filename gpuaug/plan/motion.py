"""Geometry on its way into a plan. Most recipes only stretch and shift, and such steps are merged first."""

from dataclasses import dataclass

import numpy as np

from gpuaug.plan import matrices, polygons


@dataclass(frozen=True)
class Motion:
    """One move of every sample's picture onto a new canvas."""

    matrix: np.ndarray
    inverse: np.ndarray
    size: np.ndarray
    active: np.ndarray
    limits: np.ndarray
    """The xyxy box on the new canvas to which the picture is cut."""
    resampling: np.ndarray
    exposed: np.ndarray
    """Whose new canvas the picture does not cover."""
    seen: np.ndarray | None = None
    """The xyxy box on the old canvas that was still in view when the picture was last resampled."""

    @classmethod
    def general(
        cls, matrix: np.ndarray, old_size: np.ndarray, size: np.ndarray, active: np.ndarray
    ) -> "Motion":
        inverse, limits = np.linalg.inv(matrix), polygons.frame_boxes(size)
        corners = polygons.from_boxes(limits)
        behind = np.any(matrices.depth(inverse, corners) < 1e-9, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            source = matrices.move(inverse, corners)
        outside = np.any((source < -1e-9) | (source > old_size[:, None] + 1e-9), axis=(1, 2))
        return cls(matrix, inverse, size, active, limits, ~matrices.is_lossless(matrix), behind | outside)


class UprightRun:
    """Axis-aligned moves in a row: `point * factor + offset`, and what stays in view of the first canvas."""

    def __init__(self, size: np.ndarray) -> None:
        self.resampling = self._active = np.zeros(len(size), bool)
        self._size = size
        self._factor, self._offset = np.ones(size.shape), np.zeros(size.shape)
        self._view = self._seen = polygons.frame_boxes(size).astype(np.float64)

    def add(self, matrix: np.ndarray, size: np.ndarray, active: np.ndarray, resampling: np.ndarray) -> None:
        factor = matrix.reshape(-1, 9)[:, 0:5:4]
        self._factor, self._offset = self._factor * factor, self._offset * factor + matrix[:, :2, 2]
        self._seen = np.where(resampling[:, None], self._view, self._seen)
        self.resampling, self._active, self._size = self.resampling | resampling, self._active | active, size
        one, other = -self._offset / self._factor, (size - self._offset) / self._factor
        low = np.maximum(self._view[:, :2], np.minimum(one, other))
        high = np.minimum(self._view[:, 2:], np.maximum(one, other))
        self._view = np.concatenate([low, np.maximum(low, high)], axis=1)

    def merged(self) -> Motion:
        factor, offset, size = self._factor, self._offset, self._size
        one, other = self._view[:, :2] * factor + offset, self._view[:, 2:] * factor + offset
        low, high = np.minimum(one, other), np.maximum(one, other)
        low, high = (np.where(end < 1e-9, 0, np.where(end > size - 1e-9, size, end)) for end in (low, high))
        exposed = np.any((low > 0) | (high < size), axis=1)
        matrix, inverse = matrices.stretch(factor, offset), matrices.stretch(1 / factor, -offset / factor)
        limits = np.concatenate([low, high], axis=1)
        return Motion(matrix, inverse, size, self._active, limits, self.resampling, exposed, self._seen)
