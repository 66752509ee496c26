"""A column of further images or clips. They are drawn with the first, by `pipeline/pictures.py`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from gpuaug.options import Options
from gpuaug.plan.plan import Plan
from gpuaug.targets.columns import Column

Path = tuple[Hashable, ...]
"""The keys that lead to a picture in its item. The first image has none."""


@dataclass(frozen=True)
class Picture:
    """One sample's image or clip. Each frame is a `Probed` file, or a name and a tensor.

    The first image's clip has `None` for its first frame, which is in the batch's `Inputs`.
    """

    path: Path
    frames: list[Any]
    is_clip: bool


@dataclass(frozen=True)
class UndrawnImages:
    """Holds the column's place until the batch has been rendered. Unless 0, each has `frames`."""

    path: Path
    frames: int


def carry_images(column: Column, plan: Plan, options: Options) -> None:
    picture = column.example
    column.write(UndrawnImages(picture.path, len(picture.frames) * picture.is_clip))
