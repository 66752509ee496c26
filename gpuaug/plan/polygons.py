"""Batches of convex polygons as `(N, V, 2)` arrays. Shorter ones repeat a corner; empty ones are a point."""

import numpy as np

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
_SHARED_COORDINATES = np.eye(8)[:, [0, 1, 2, 5]] - np.eye(8)[:, [6, 3, 4, 7]]


def from_boxes(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, _CORNERS].astype(np.float64, copy=False)


def frame_boxes(size: np.ndarray) -> np.ndarray:
    """`[0, 0, width, height]` for `(N, 2)` sizes."""
    return np.concatenate([np.zeros(size.shape, size.dtype), size], axis=1)


def frames(size: np.ndarray) -> np.ndarray:
    return from_boxes(frame_boxes(size))


def bounds(polygons: np.ndarray) -> np.ndarray:
    # Reducing over a leading axis is several times faster than over a short inner one.
    corners = np.ascontiguousarray(polygons.transpose(1, 0, 2))
    return np.concatenate([corners.min(axis=0), corners.max(axis=0)], axis=1)


def _fan(polygons: np.ndarray) -> np.ndarray:
    """Signed areas of the triangles that fan out from the first corner."""
    spokes = polygons[:, 1:] - polygons[:, :1]
    return (spokes[:, :-1, 0] * spokes[:, 1:, 1] - spokes[:, :-1, 1] * spokes[:, 1:, 0]) / 2


def signed_area(polygons: np.ndarray) -> np.ndarray:
    return _fan(polygons).sum(axis=1)


def centroid(polygons: np.ndarray) -> np.ndarray:
    areas = _fan(polygons)[..., None]
    middles = (polygons[:, :1] + polygons[:, 1:-1] + polygons[:, 2:]) / 3
    return (middles * areas).sum(axis=1) / areas.sum(axis=1)


def area(polygons: np.ndarray) -> np.ndarray:
    if are_from_boxes(polygons):
        diagonal = polygons[:, 2] - polygons[:, 0]
        return np.abs(diagonal[:, 0] * diagonal[:, 1])
    return np.abs(signed_area(polygons))


def sides(polygons: np.ndarray) -> np.ndarray:
    return np.concatenate([polygons[:, 1:], polygons[:, :1]], axis=1) - polygons


def are_from_boxes(polygons: np.ndarray) -> bool:
    """Whether all still have the form that `from_boxes` gives, as they do in most recipes. A quick test."""
    return polygons.shape[1] == 4 and not np.count_nonzero(polygons.reshape(-1, 8) @ _SHARED_COORDINATES)


def is_rectangle(polygons: np.ndarray) -> np.ndarray:
    """Which polygons have only level and plumb sides."""
    lengths = np.abs(sides(polygons))
    return (np.minimum(lengths[..., 0], lengths[..., 1]) < 1e-9).all(axis=1)


def is_strictly_convex(polygons: np.ndarray) -> np.ndarray:
    first = sides(polygons)
    second = np.roll(first, -1, axis=1)
    turns = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    return (turns > 0).all(axis=1) | (turns < 0).all(axis=1)


def half_planes(polygons: np.ndarray) -> np.ndarray:
    """`(N, V, 3)` lines `(a, b, c)`: `a*x + b*y + c` is a point's distance inside each side."""
    along = sides(polygons) * np.sign(signed_area(polygons))[:, None, None]
    length = np.hypot(along[..., :1], along[..., 1:])
    normal = along[..., ::-1] * (-1, 1) / np.where(length > 1e-7, length, np.inf)
    return np.concatenate([normal, -(normal * polygons).sum(axis=2, keepdims=True)], axis=2)


def padded(polygons: np.ndarray, corners: int) -> np.ndarray:
    if polygons.shape[1] >= corners:
        return polygons
    return polygons[:, np.minimum(np.arange(corners), polygons.shape[1] - 1)]


def clip(polygons: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each polygon's part inside its xyxy box."""
    clamped = np.minimum(np.maximum(polygons, boxes[:, None, :2]), boxes[:, None, 2:])
    if are_from_boxes(polygons) or not (slanted := ~is_rectangle(polygons)).any():
        return clamped
    cut, limits = polygons[slanted], boxes[slanted]
    for side, sign in enumerate((1, 1, -1, -1)):
        cut = keep_inside(cut, sign * (cut[..., side % 2] - limits[:, side, None]))
    clamped = padded(clamped, cut.shape[1])
    clamped[slanted] = padded(cut, clamped.shape[1])
    return clamped


def keep_inside(polygons: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """One round of Sutherland-Hodgman: keep the part where `distance` is not negative."""
    inside = distance >= 0
    if inside.all():
        return polygons
    count, along = len(polygons), sides(polygons)
    next_distance = np.roll(distance, -1, axis=1)
    crosses = inside != (next_distance >= 0)
    share = distance / np.where(crosses, distance - next_distance, 1)
    candidates = np.stack([polygons, polygons + share[..., None] * along], axis=2).reshape(count, -1, 2)
    wanted = np.stack([inside & along.any(axis=2), crosses], axis=2).reshape(count, -1)
    kept = wanted.sum(axis=1)
    order = np.argsort(~wanted, axis=1, kind="stable")
    slots = np.minimum(np.arange(max(kept.max(), 4)), np.maximum(kept - 1, 0)[:, None])
    rows = np.arange(count)[:, None]
    return candidates[rows, order[rows, slots]]
