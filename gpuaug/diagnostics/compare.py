"""Whether two loaders' batches are alike, part by part: exactly, within rounding, or in distribution."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.images import plain

# As shares of a part's range: the mean gap that rounding explains, and the same for a statistic.
_PIXEL_GAP, _STATISTIC_GAP = 4 / 255, 2 / 255
_STANDARD_ERRORS = 4.5
_STATISTICS = ("size", "mean", "spread", "first channel's mean", "last channel's mean")

Leaves = dict[str, Any]


class Finding(NamedTuple):
    """`varies` says that the part is no picture, and yet differs from run to run."""

    path: str
    matches: bool
    text: str
    varies: bool = False


class Summary(NamedTuple):
    """What is kept of a leaf. `statistics` has a row for each image of a batch, or one for anything else."""

    kind: str
    digest: Any
    statistics: np.ndarray | None


def leaves(batch: Any) -> Leaves:
    """Each leaf by its path. A container is a leaf too, whose value is its class."""
    return dict(_walk(batch, "batch"))


def summaries(batch: Any) -> dict[str, Summary]:
    return {path: _summary(value) for path, value in _walk(batch, "batch")}


def judge(
    pinned_theirs: Sequence[Leaves],
    pinned_ours: Sequence[Leaves],
    theirs: Sequence[dict[str, Summary]],
    theirs_again: Sequence[dict[str, Summary]],
    ours: Sequence[dict[str, Summary]],
    ours_again: Sequence[dict[str, Summary]],
) -> list[Finding]:
    """A finding for each part. Parts of the same kind in one list count as one. The last run may be short."""
    if len(ours) != len(theirs):
        return [Finding("batch", False, f"{len(ours)} batches, where torch gives {len(theirs)}")]
    runs = [_pooled(run) for run in (theirs, theirs_again, ours, ours_again)]
    pinned = [_pooled(run) for run in (pinned_theirs, pinned_ours)]
    findings = []
    for path in dict.fromkeys([*runs[0], *runs[2]]):
        matches, text = _verdict(*(run[path] for run in (*runs, *pinned)))
        pictures = [isinstance(value, Tensor) and is_picture(value) for value in pinned[0][path].values()]
        finding = Finding(path, matches, text, text != "identical" and not any(pictures))
        if not (finding.matches and next(iter(runs[2][path].values())).kind.startswith("<class")):
            findings.append(finding)
    return findings or [Finding("batch", True, "identical")]


def _verdict(
    theirs: dict[Any, Summary],
    again: dict[Any, Summary],
    ours: dict[Any, Summary],
    ours_again: dict[Any, Summary],
    pinned_theirs: Leaves,
    pinned_ours: Leaves,
) -> tuple[bool, str]:
    kinds, expected = ({each.kind for each in side.values()} for side in (ours, theirs))
    if kinds != expected:
        return (
            False,
            f"{' or '.join(sorted(kinds)) or 'missing'}, not {' or '.join(sorted(expected)) or 'missing'}",
        )
    digests = [{place: each.digest for place, each in side.items()} for side in (theirs, again, ours)]
    if digests[2] == digests[0]:
        return True, "identical"
    # Workers that start from one state repeat their draws, as Albumentations' do, so ours are asked too.
    is_random = digests[0] != digests[1] or any(
        each.digest != digests[2].get(at) for at, each in ours_again.items()
    )
    gap = _gap(pinned_theirs, pinned_ours)
    shift = _shifted_statistic(theirs, ours)
    if gap is not None and gap <= _PIXEL_GAP and not shift:
        how = "with the randomness pinned, " if is_random else ""
        return True, how + (f"a mean of {255 * gap:.1f} levels of 255 apart" if gap else "identical")
    if not is_random:
        return False, shift or "other values"
    return not shift, shift or "drawn anew, with the same statistics"


def _gap(theirs: Leaves, ours: Leaves) -> float | None:
    """The mean gap of pictures, as a share of their range. All else must be equal, to its last digits."""
    if not theirs or theirs.keys() != ours.keys():
        return None
    gaps = [0.0]
    for place, expected in theirs.items():
        found = ours[place]
        if not (isinstance(expected, Tensor) and isinstance(found, Tensor)):
            if _summary(expected).digest != _summary(found).digest:
                return None
        elif expected.shape != found.shape:
            return None
        elif is_picture(expected):
            gaps.append(float((found.double() - expected).abs().mean()) / _range(expected))
        elif not torch.allclose(found.double(), expected.double(), 1e-5 * expected.is_floating_point(), 1e-3):
            return None
    return max(gaps)


def _shifted_statistic(theirs: dict[Any, Summary], ours: dict[Any, Summary]) -> str:
    """Names a statistic that differs by more than chance and rounding explain, sample by sample."""
    pairs = [
        (first, second)
        for place in theirs.keys() & ours.keys()
        if (first := theirs[place].statistics) is not None
        and (second := ours[place].statistics) is not None
        and first.shape == second.shape
    ]
    if not pairs:
        return ""
    expected, found = (np.concatenate(side) for side in zip(*pairs, strict=True))
    gaps, scale = (found - expected)[:, :-1], expected[:, -1].max()
    # Student's t for that many standard errors, by Wallace's approximation: few samples say little.
    chance = gaps.std(axis=0) * np.sqrt(np.expm1(_STANDARD_ERRORS**2 / max(len(gaps) - 1.5, 1)))
    for column in np.flatnonzero(np.abs(gaps.mean(axis=0)) > chance + _STATISTIC_GAP * scale):
        mean, expected_mean = found[:, column].mean(), expected[:, column].mean()
        return f"its {_STATISTICS[column]} is {mean:.4g}, where torch's is {expected_mean:.4g}"
    return ""


def _walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        parts: Any = ((f"[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple):
        parts = ((f"[{at}]", part) for at, part in enumerate(value))
    elif dataclasses.is_dataclass(value) or (_is_plain_object(value) and path.count(".") < 3):
        parts = ((f".{name}", part) for name, part in getattr(value, "__dict__", {}).items())
    else:
        yield path, _on_host(value)
        return
    yield path, type(value)
    for step, part in parts:
        yield from _walk(part, path + step)


def _is_plain_object(value: Any) -> bool:
    return type(value).__eq__ is object.__eq__ and hasattr(value, "__dict__") and not isinstance(value, type)


def _on_host(value: Any) -> Any:
    if isinstance(value, Image.Image | np.ndarray) and (array := np.array(value)).dtype.kind in "biuf":
        return torch.from_numpy(array.astype(np.float64) if array.dtype.kind == "u" else array)
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _pooled(batches: Sequence[Mapping[str, Any]]) -> dict[str, dict[Any, Any]]:
    """By path, with `[:]` for all positions but those in the batch itself, which hold different things."""
    pools: dict[str, dict[Any, Any]] = defaultdict(dict)
    for number, batch in enumerate(batches):
        for path, value in batch.items():
            pools[pooled_path(path)][number, path] = value
    return pools


def pooled_path(path: str) -> str:
    return re.sub(r"(?<=[\]\w])(?<!batch)\[\d+\]", "[:]", path)


def _summary(value: Any) -> Summary:
    if not isinstance(value, Tensor):
        return Summary(repr(value) if isinstance(value, type) else type(value).__name__, repr(value), None)
    kind, value = f"{type(value).__name__} of {value.dtype} with {value.ndim} axes", plain(value)
    digest = value.shape, hash(value.double().numpy().tobytes())
    rows = value if value.ndim == 4 and len(value) else [value]
    return Summary(kind, digest, np.array([_statistics(row) for row in rows]))


def _statistics(value: Tensor) -> list[float]:
    """Those of `_STATISTICS`, and then the range."""
    if not value.numel():
        return [0.0] * (len(_STATISTICS) + 1)
    values = value.float().nan_to_num()
    ends = (values[0], values[-1]) if is_picture(value) else (values, values)
    figures = (values.mean(), values.std(correction=0), *(end.mean() for end in ends))
    return [value.numel(), *map(float, figures), _range(values)]


def is_picture(value: Tensor) -> bool:
    has_levels = value.is_floating_point() or (value.dtype == torch.uint8 and len(value.unique()) > 32)
    return value.ndim >= 3 and value.shape[-3] in (1, 3) and min(value.shape[-2:]) > 4 and has_levels


def _range(value: Tensor) -> float:
    return max(float(value.max()) - float(value.min()), 1e-6)
