"""How much boxes cover each other, without comparing each with all."""

import numpy as np

from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.regions import expand_ranges

_PAIRS_AT_ONCE, _CELLS_A_BOX = 1 << 16, 8


def most_covered(
    seen: CurrentBoxes, samples: np.ndarray, covers: np.ndarray, enough: float = np.inf
) -> np.ndarray:
    """For each xyxy box of `covers`, the largest share that it covers of any box of its sample.

    Only boxes in the same cell of a grid are compared, and the search for a cover ends once it has `enough`.
    """
    most, both = np.zeros(len(covers)), np.concatenate([seen.boxes, covers])
    if not len(covers) or not len(seen.boxes):
        return most
    cells, owner = _cells(both - np.tile(both[:, :2].min(axis=0), 2), np.concatenate([seen.sample, samples]))
    is_cover = owner >= len(seen.boxes)
    order = np.argsort(cells[~is_cover])
    member, cover = owner[~is_cover][order], owner[is_cover] - len(seen.boxes)
    start, stop = np.searchsorted(cells[~is_cover][order], (cells[is_cover], cells[is_cover] + 1))
    area = (seen.boxes[:, 2:] - seen.boxes[:, :2]).prod(axis=1).clip(1e-9)
    while (is_open := (start < stop) & (most[cover] < enough)).any():
        cover, start, stop = cover[is_open], start[is_open], stop[is_open]
        count = np.minimum(stop - start, _PAIRS_AT_ONCE // len(cover) + 1)
        which, at = expand_ranges(start, count)
        below, above = seen.boxes[member[at]], covers[cover[which]]
        common = np.minimum(below[:, 2:], above[:, 2:]) - np.maximum(below[:, :2], above[:, :2])
        np.maximum.at(most, cover[which], common.clip(0).prod(axis=1) / area[member[at]])
        start = start + count
    return most


def _cells(boxes: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each cell that a box reaches into, and which box that is."""
    side = np.median(boxes[:, 2:] - boxes[:, :2], axis=0).clip(1)
    while True:
        low, high = (boxes[:, :2] // side).astype(np.int64), (boxes[:, 2:] // side).astype(np.int64)
        if (across := (high - low + 1).clip(1)).prod(axis=1).sum() <= _CELLS_A_BOX * len(boxes):
            break
        side *= 2
    owner, place = expand_ranges(np.zeros(len(boxes), np.int64), across.prod(axis=1))
    y, x = low[owner].T[::-1] + np.divmod(place, across[owner, 0])
    return (sample[owner] * (y.max() + 1) + y) * (x.max() + 1) + x, owner
