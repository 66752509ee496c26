"""A batch's targets as columns: one key's values in every sample."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode import EncodedImage
from gpuaug.decode.masks import decode_mask
from gpuaug.errors import InputError
from gpuaug.images import plain, torchvision_kind
from gpuaug.plan.outlines import Outlines
from gpuaug.targets.table import Packed, Table, Wrapping

PER_BOX = ("labels", "iscrowd", "difficult", "area")


class Column:
    """One key of a table that is being carried. `write` puts the result in the table.

    Attributes:
        role: One of `KINDS`, "skeleton" (a lone object's keypoints), "points" (torchvision's), "per_box",
            "passthrough" or "plain".
        root: The key or position in the item under which it lies, at any depth.
        packed: The values, if they are one tensor already.
        types: Those of the values, so that most checks need no loop over the samples.
    """

    def __init__(self, table: Table, key: Hashable, names: list[str], role: str = "plain") -> None:
        self.key, self.names, self.role = key, names, role
        self.root, self.unwraps = key, False
        self.outlines: Outlines | None = None
        """Those of instance masks, once they have been traced."""
        self.holder: Hashable = None
        """The key of the nested dict that it is in."""
        self._table, self._given = table, replace(table, cells={key: (cell := table.cells[key])})
        self.packed = cell if isinstance(cell, Packed) and cell.counts is not None else None
        if self.packed is None:
            self.types = set(map(type, self.values))
            self.example: Any = next((value for value in self.values if value is not None), None)
        else:
            self.types, self.example = {Tensor}, cell.flat
        self.is_plain = self.types == {Tensor}
        self.kind = torchvision_kind(self.example)

    @cached_property
    def values(self) -> list[Any]:
        """`None` where a sample lacks the key."""
        return list(self._given.values(self.key))

    @property
    def title(self) -> str:
        return f"the element at position {self.key}" if isinstance(self.key, int) else repr(self.key)

    def error(self, sample: int, problem: str) -> InputError:
        return InputError(f"{self.names[sample]}: {self.title} {problem}")

    def lengths(self) -> list[int]:
        """-1 where a value has no length."""
        if self.packed is not None and self.packed.counts is not None:
            return self.packed.counts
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
            if self.role != "mask":
                raise self.error(sample, 'is undecoded, which only a "mask", "map", "flow" or "image" may be')
            return torch.from_numpy(decode_mask(value))
        try:
            if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
                return torch.stack([plain(item) for item in value])
            array = np.array(() if value is None else value)
            return torch.from_numpy(array.astype(np.int32) if array.dtype == np.uint16 else array)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self.error(sample, f"is not an array of numbers: {error}") from error

    def write(self, cell: Any) -> None:
        self._table.cells[self.key] = cell

    def write_as(self, key: Hashable, cell: Any) -> None:
        """Put the result under another key, in place of this column."""
        if key != self.key and key in self._table.cells:
            raise InputError(f"drawing {self.title} would overwrite the target's {key!r}")
        if key != self.key:
            del self._table.cells[self.key]
        self._table.gaps = {other: gaps for other, gaps in self._table.gaps.items() if other != self.key}
        self.root = key if self.root == self.key else self.root
        self._table.cells[key] = cell

    def wrapping(self, size: np.ndarray) -> Wrapping | None:
        """What makes results on canvases of this size the `tv_tensors` that the column held, if it did."""
        return None if self.kind is None else Wrapping(self.example, size, unwraps=self.unwraps)


def _length(value: Any) -> int:
    if value is None:
        return 0
    return len(value) if isinstance(value, list | tuple | Outlines) or getattr(value, "ndim", 0) > 0 else -1


def is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image | EncodedImage) or torchvision_kind(value) in ("Image", "Video")
