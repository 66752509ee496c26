"""Tells arrays that could be coordinates from labels, embeddings, ids and sizes.

A shape is the same in every batch, so it decides where it can. Values clear such a shape only by what holds
for every sample of a kind, as one-hot rows sum to 1. Other shapes count only if their values look the part.
"""

from dataclasses import dataclass

import numpy as np

from gpuaug.targets.names import Hint

WIDEST_ROW = 9
"""A class and four corners."""

_WIDEST_TELLING_ROW = 5
# A point, a box, four corners, and the usual skeletons of bodies, hands and faces.
_SHARE_COUNTS = {2, 4, 8, 34, 42, 51, 63, 136, 196, 212}
_OVERSHOOT = 1.1


@dataclass(frozen=True)
class Rows:
    """One key's arrays in some samples, cut into rows along the last axis.

    Attributes:
        values: `(R, width)`. Vectors of unequal lengths end in NaN.
        size: `(R, 2)`, the width and height of each row's image.
        are_vectors: Whether each sample is one row.
        are_whole: Whether they have an integer dtype.
    """

    values: np.ndarray
    size: np.ndarray
    are_vectors: bool
    are_whole: bool

    @property
    def width(self) -> int:
        return self.values.shape[1]


def has_telling_shape(shape: tuple[int, ...], hint: Hint) -> bool:
    """The verdict where there are no values to go by."""
    if len(shape) == 1:
        return shape == (4,) and hint is Hint.NONE
    return 2 <= shape[-1] <= WIDEST_ROW and hint is not Hint.ORDINARY


def could_be_coordinates(rows: Rows, hint: Hint) -> bool:
    is_narrow = not rows.are_vectors and rows.width <= WIDEST_ROW
    if hint is Hint.ORDINARY and not is_narrow:
        return False
    if hint is Hint.LABEL and rows.are_vectors and rows.are_whole:
        return False
    if is_narrow and hint is Hint.NONE and len(np.unique(rows.values)) == 1:  # a placeholder says nothing
        return True
    if _are_flags(rows) or _are_distributions(rows) or _are_sizes(rows) or _are_counters(rows):
        return False
    if _are_pixels(rows):
        return True
    if hint is Hint.ORDINARY:
        return False
    if not rows.are_vectors:
        return rows.width <= _WIDEST_TELLING_ROW or _are_shares(rows)
    if rows.width == 2:  # It may be a point from -1 to 1, so only its range can clear it.
        return hint is Hint.NONE and not rows.are_whole and bool(_inside(rows, np.abs(rows.values)).all())
    return _are_shares(rows) or _are_boxes(rows)


def _are_flags(rows: Rows) -> bool:
    """One-hot and multi-hot labels, also with -1 for "unknown"."""
    values = rows.values
    return bool(((values == 0) | (np.abs(values) == 1) | np.isnan(values)).all())


def _are_distributions(rows: Rows) -> bool:
    return bool((rows.values >= 0).all() and (np.abs(rows.values.sum(axis=1) - 1) < 5e-3).all())


def _are_sizes(rows: Rows) -> bool:
    """The image's own, in any order, and with or without its channels."""
    return rows.width <= 3 and bool((np.sort(rows.values)[:, -2:] == np.sort(rows.size)).all())


def _are_counters(rows: Rows) -> bool:
    """One number repeated, or more ids in a row than a box has numbers."""
    steps = np.diff(rows.values)
    shortest = {0: 3, 1: _WIDEST_TELLING_ROW + 1}
    return rows.are_vectors and any(
        rows.width >= width and ((steps == step) | np.isnan(steps)).all() for step, width in shortest.items()
    )


def _inside(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Which are in or near the image, or are missing."""
    side = rows.size.max(axis=1, keepdims=True)
    return ~((values > _OVERSHOOT * side) | (values < -side / 4))


def _are_pixels(rows: Rows) -> bool:
    """They stay in the image, and reach further into it than features or the digits of a label would."""
    values, inside = np.where(np.isnan(rows.values), 0, rows.values), _inside(rows, rows.values)
    if rows.width > WIDEST_ROW and (
        2 * (values > 2).sum() <= (values > 0).sum() or (values < -1).mean() >= 0.1
    ):
        return False
    if rows.are_whole and rows.are_vectors:  # such as tokens, or a label for each of several tasks
        lengths = (~np.isnan(rows.values)).sum(axis=1)
        is_odd = (lengths % 2 == 1) & ~np.isin(lengths, (_WIDEST_TELLING_ROW, *_SHARE_COUNTS))
        fits = inside.all(axis=1) & ~is_odd.any()
    elif rows.width <= WIDEST_ROW:  # beside a box there may be an id, an area or an angle
        fits = inside.sum(axis=1) >= min(rows.width, 4)
    else:
        fits = inside.mean(axis=1) >= 0.9
    if fits.mean() < (0.75 if rows.are_whole else 0.5):
        return False
    second, largest = np.sort(values)[:, -2:].T
    reaches = (second > 2) & (largest >= np.minimum(10 if rows.are_whole else 5, rows.size.max(axis=1) / 4))
    return bool((reaches & fits).any())


def _are_shares(rows: Rows) -> bool:
    """Embeddings run from 0 to 1 too, so it takes a usual width, or a class beside the numbers."""
    if rows.are_whole:
        return False

    def are_in_range(values: np.ndarray) -> bool:  # -1 marks padding, and 2 a point that is visible
        return not (((values < -0.1) & (values != -1)) | ((values > _OVERSHOOT) & (values != 2))).any()

    values, is_narrow = rows.values, not rows.are_vectors and rows.width <= WIDEST_ROW
    if (is_narrow or rows.width in _SHARE_COUNTS) and are_in_range(values):
        return True
    if rows.are_vectors and np.isnan(values[:, -1]).any() and rows.width >= 6:  # flat polygons
        return not ((~np.isnan(values)).sum(axis=1) % 2).any() and are_in_range(values)
    values = values[(values > 0).any(axis=1)]
    layouts = [
        (values[:, :1], values[:, 1:]),
        (values[:, :2], values[:, 2:]),
        (values[:, -1:], values[:, :-1]),
    ]
    return any(
        rest.shape[1] >= 4
        and not (ids % 1).any()
        and are_in_range(rest)
        and (rest[:, 2:4] > 0).all()
        and (rest[:, :4] % 1).any()
        and (rows.width <= WIDEST_ROW or ids.any() or (rest > 0).all())
        for ids, rest in layouts
    )


def _are_boxes(rows: Rows) -> bool:
    """Small numbers in the order of a box's corners, with at most a class beside them."""
    values = rows.values
    if rows.width not in ((4,) if rows.are_whole else (4, 5)) or ((values % 1).any() and values.max() < 4):
        return False
    is_ordered = any((box[:, 2:] > box[:, :2]).all() for box in (values[:, :4], values[:, -4:]))
    return is_ordered and bool((values >= 0).all() and _inside(rows, values).all())
