"""A batch's targets as columns: one key's values in every sample, and what that key means."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode import EncodedImage
from gpuaug.errors import InputError
from gpuaug.transforms._images import plain, torchvision_kind
from gpuaug.transforms._options import Options

GEOMETRIC = ("boxes", "masks", "mask", "keypoints")
OBJECT_ROLES = ("boxes", "masks", "keypoints")
PER_BOX = ("labels", "iscrowd", "difficult", "area")
_KINDS = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints", "Mask": "mask"}


@dataclass(eq=False)
class Column:
    key: Hashable
    holders: list[dict[Any, Any]]
    """Each sample's own copy of the dict with this key, which takes the result."""
    values: list[Any]
    """`None` where a sample lacks the key."""
    names: list[str]
    role: str = "plain"
    """One of `GEOMETRIC`, "skeleton" (a lone object's keypoints), "per_box", "passthrough" or "plain"."""

    def __post_init__(self) -> None:
        self.types = set(map(type, self.values))  # so that most checks need no loop over the samples
        self.is_plain = self.types == {Tensor}
        self.example: Any = next((value for value in self.values if value is not None), None)
        self.kind = torchvision_kind(self.example)

    @property
    def title(self) -> str:
        return f"the element at position {self.key}" if isinstance(self.key, int) else repr(self.key)

    def error(self, sample: int, problem: str) -> InputError:
        return InputError(f"{self.names[sample]}: {self.title} {problem}")

    def lengths(self) -> list[int]:
        """-1 where a value has no length."""
        if self.is_plain:
            return [shape[0] if (shape := value.shape) else -1 for value in self.values]
        return [_length(value) for value in self.values]

    def tensors(self) -> list[Tensor]:
        if self.is_plain:
            return self.values
        return [self._tensor(sample, value) for sample, value in enumerate(self.values)]

    def _tensor(self, sample: int, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return plain(value)
        if isinstance(value, EncodedImage):
            raise self.error(sample, "is undecoded; open a mask with Pillow, which keeps its values")
        try:
            if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
                return torch.stack([plain(item) for item in value])
            array = np.array(() if value is None else value)
            return torch.from_numpy(array.astype(np.int32) if array.dtype == np.uint16 else array)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self.error(sample, f"is not an array of numbers: {error}") from error

    def write(self, results: Any) -> None:
        for holder, before, result in zip(self.holders, self.values, results, strict=True):
            if before is not None or len(result):
                holder[self.key] = result


def _length(value: Any) -> int:
    if value is None:
        return 0
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else -1


def groups(
    holders: list[dict[Any, Any]], names: list[str], options: Options, by_key: bool
) -> Iterator[list[Column]]:
    """The columns of each level of nested dicts. Nested dicts are replaced by copies, to be written to.

    Without `by_key` only types count, and "labels", as in torchvision.
    """
    columns = []
    for key in dict.fromkeys(itertools.chain.from_iterable(holders)):
        column = Column(key, holders, [holder.get(key) for holder in holders], names)
        if key in options.passthrough:
            column.role = "passthrough"
        elif isinstance(column.example, Mapping) and key not in GEOMETRIC:
            if not all(issubclass(kind, Mapping | None) for kind in column.types):
                raise InputError(f"{column.title} is a dict in some samples only")
            copies = [dict(value or {}) for value in column.values]
            column.write(copies)
            yield from groups(copies, names, options, by_key)
            continue
        elif column.example is not None:
            column.role = _role(column, options, by_key)
        columns.append(column)
    _refine_roles(columns)
    yield columns


def _role(column: Column, options: Options, by_key: bool) -> str:
    if column.key in GEOMETRIC and by_key:
        return str(column.key)
    if column.kind in _KINDS:
        return _KINDS[column.kind]
    per_box = (*PER_BOX, *options.per_box) if by_key else ("labels",)
    return "per_box" if column.key in per_box else "plain"


def _refine_roles(columns: list[Column]) -> None:
    """Settle the roles that depend on what stands beside a column."""
    boxes = next((column for column in columns if column.role == "boxes"), None)
    for column in columns:
        # A 3-D `tv_tensors.Mask` under another key is a stack of instances, unless it is one lone plane.
        if column.role == "mask" and column.key != "mask" and column.example.ndim == 3:
            lengths = column.lengths()
            if set(lengths) != {1} or (boxes and boxes.lengths() == lengths):
                column.role = "masks"
    if not any(column.role in ("boxes", "masks") for column in columns):
        for column in columns:
            if column.role == "keypoints" and any(tensor.ndim == 2 for tensor in column.tensors()):
                column.role = "skeleton"


def is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image | EncodedImage) or torchvision_kind(value) in ("Image", "Video")
