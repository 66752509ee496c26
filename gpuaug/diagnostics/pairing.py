"""Whether labels that vary from run to run still belong to their pictures.

With the libraries' draws pinned, a sample often comes out as the same picture in two runs. If torch's loader
then gives it the same label each time, so must ours.
"""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuaug.diagnostics.compare import is_picture, leaves, pooled_path
from gpuaug.images import plain

_SIDE = 16
_ROUNDING = 3 / 255


class Sample(NamedTuple):
    """Its pictures as thumbnails end to end, and by their paths all its other parts."""

    pictures: Tensor
    labels: dict[str, Any]


def samples(batch: Any) -> list[Sample]:
    """A batch that has a stack of pictures is taken apart by that. Any other counts as one sample."""
    parts = {path: plain(v) if isinstance(v, Tensor) else v for path, v in leaves(batch).items()}
    pictures = {
        path: value for path, value in parts.items() if isinstance(value, Tensor) and is_picture(value)
    }
    count = next((len(value) for value in pictures.values() if value.ndim == 4), None)
    rows: dict[Any, dict[str, Any]] = {}
    for path, value in parts.items():
        if isinstance(value, Tensor) and value.shape[:1] == (count,):
            for row, each in enumerate(value):
                rows.setdefault(row, {})[path] = each
        else:
            rows.setdefault(_row_in(path), {})[path] = value
    return [
        Sample(
            torch.cat([torch.zeros(0), *(_thumbnail(v) for path, v in row.items() if path in pictures)]),
            {path: v for path, v in row.items() if path not in pictures},
        )
        for row in rows.values()
    ]


def strays(ours: list[list[Sample]], *theirs: list[list[Sample]]) -> dict[str, str]:
    """By path, what is wrong with the labels that do not go with their pictures as torch's do."""
    pairs = list(itertools.combinations(theirs, 2))
    by_chance = sum((_disagreements(*pair) for pair in pairs), Counter[str]())
    return {
        path: f"{count} samples have torch's picture, but another value here"
        for path, count in _disagreements(ours, theirs[0]).items()
        if count >= 2 + 4 * by_chance[path] / len(pairs) + 2 * bool(by_chance[path])
    }


def _disagreements(first: list[list[Sample]], second: list[list[Sample]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for a, b in zip(itertools.chain(*first), itertools.chain(*second), strict=False):
        if len(a.pictures) != len(b.pictures) or not len(a.pictures):
            continue
        if (a.pictures - b.pictures).abs().mean() <= _ROUNDING * (b.pictures.max() - b.pictures.min()):
            counts.update(
                pooled_path(p) for p, label in a.labels.items() if not _same(label, b.labels.get(p))
            )
    return counts


def _row_in(path: str) -> int | None:
    """The index in a list of the batch's samples, such as `batch[1][7]['boxes']`."""
    pooled = pooled_path(path)
    return int(path[pooled.index("[:]") + 1 :].partition("]")[0]) if "[:]" in pooled else None


def _thumbnail(picture: Tensor) -> Tensor:
    return torch.nn.functional.adaptive_avg_pool2d(picture.float(), _SIDE).flatten()


def _same(first: Any, second: Any) -> bool:
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return repr(first) == repr(second)
    if first.shape != second.shape:
        return False
    # Masks may differ along their edges.
    return bool(
        torch.isclose(first.double(), second.double(), 1e-3, 1e-2).logical_not().sum() <= first.numel() // 16
    )
