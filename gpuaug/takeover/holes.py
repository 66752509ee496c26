"""Items with holes where the recorded results belong, collated as they are and filled in at the end."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gpuaug import _private
from gpuaug.takeover.jobs import Job
from gpuaug.takeover.snapshot import ATOMS

_DEEPEST = 12


class Hole:
    """A `part` of a call's result: 0 is the image. The call becomes a `row` of a `job`."""

    __slots__ = ("call", "job", "part", "row")

    def __init__(self, call: Any, part: int, job: int = 0, row: int = 0) -> None:
        self.call, self.part, self.job, self.row = call, part, job, row

    def __reduce__(self) -> tuple[Any, ...]:
        return Hole, (None, self.part, self.job, self.row)


class Stack:
    """Holes and tensors that `default_collate` would stack."""

    def __init__(self, entries: Sequence[Any]) -> None:
        self.entries = entries


class Span:
    """A stack that is some of a job's images just as they lie."""

    def __init__(self, job: int, rows: range) -> None:
        self.job, self.rows = job, rows


def replaced(tree: Any, kinds: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """`tree` with each leaf of these `kinds` replaced. Only the containers that hold one are copied."""
    kind = type(tree)
    if kind in ATOMS or kind is Tensor or depth > _DEEPEST:
        return tree
    if issubclass(kind, kinds):
        return replace(tree)
    keys: Any = None
    if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        values = tree
    elif issubclass(kind, dict | UserDict):
        held = tree.data if isinstance(tree, UserDict) else tree
        keys, values = list(held), list(held.values())
    elif dataclasses.is_dataclass(kind) and hasattr(tree, "__dict__"):
        keys, values = list(vars(tree)), list(vars(tree).values())
    else:
        return tree
    if ATOMS.issuperset(map(type, values)):
        return tree
    new = [replaced(value, kinds, replace, depth + 1) for value in values]
    if all(a is b for a, b in zip(new, values, strict=True)):
        return tree
    if keys is None:
        return kind(new) if kind in (tuple, list) else kind._make(new)
    twin = copy.copy(tree)
    holder = twin.data if isinstance(twin, UserDict) else twin if isinstance(twin, dict) else vars(twin)
    for key, a, b in zip(keys, new, values, strict=True):
        if a is not b:
            holder[key] = a
    return twin


def collated(items: Any) -> Any:
    """What `default_collate` gives, so that the device half has only the holes to see to."""
    return _private.collate_with(items, {Hole: _stacked, Tensor: _stacked})


def _stacked(entries: Sequence[Any], collate_fn_map: Any = None) -> Any:
    if not any(type(entry) is Hole for entry in entries):
        return torch.stack(list(entries))
    first = entries[0]
    if all(
        type(e) is Hole and (e.part, e.job, e.row) == (0, first.job, first.row + n)
        for n, e in enumerate(entries)
    ):
        return Span(first.job, range(first.row, first.row + len(entries)))
    return Stack(entries)


class Filling:
    """`parts[job][part]` is a batch or a list. A result that fills two holes is copied, as stacking would."""

    def __init__(self, parts: Sequence[Sequence[Any]], jobs: Sequence[Job]) -> None:
        self._parts, self._image_kinds = parts, [job.image_kind for job in jobs]
        self._spans: list[Span] = []
        self._samples: dict[tuple[int, int, int], Tensor] = {}

    def fill(self, tree: Any) -> Any:
        return replaced(tree, Hole | Stack | Span, self._filled)

    def _filled(self, gap: Hole | Stack | Span) -> Tensor:
        if isinstance(gap, Hole):
            return self._sample(gap)
        if isinstance(gap, Stack):
            entries = [self._sample(entry) if type(entry) is Hole else entry for entry in gap.entries]
            ours = next(new for new, old in zip(entries, gap.entries, strict=True) if type(old) is Hole)
            return torch.stack([entry.to(ours.device) for entry in entries])
        images = self._parts[gap.job][0][gap.rows.start : gap.rows.stop]
        if not isinstance(images, Tensor):
            return torch.stack(images)
        is_used = any(
            s.job == gap.job and (gap.rows[0] in s.rows or s.rows[0] in gap.rows) for s in self._spans
        )
        self._spans.append(gap)
        # Detached, or autograd would refuse changes in place to this view, which was made under `no_grad`.
        return images.clone() if is_used else images.detach()

    def _sample(self, hole: Hole) -> Tensor:
        if (key := (hole.job, hole.part, hole.row)) not in self._samples:
            value, kind = self._parts[hole.job][hole.part][hole.row], self._image_kinds[hole.job]
            self._samples[key] = value if hole.part or kind is Tensor else value.as_subclass(kind)
        return self._samples[key]
