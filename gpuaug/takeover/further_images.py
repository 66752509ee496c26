"""A second image, or a clip, in one call of a chain. It gets the first image's draw."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gpuaug.pipeline.items import Key
from gpuaug.takeover.input_image import InputImage, form_of
from gpuaug.targets.images import Picture


@dataclass(frozen=True)
class FurtherImage:
    frames: list[InputImage]
    is_clip: bool = False

    @classmethod
    def like(cls, first: Any, frames: Sequence[Any], is_clip: bool = False) -> "FurtherImage | None":
        """`None` unless all are of the first image's kind and size. No library keeps a ratio, as we would."""
        form = form_of(first)
        if form is None or any((form_of(each), _shape(each)) != (form, _shape(first)) for each in frames):
            return None
        sources = [source for each in frames if (source := InputImage.of(each, form))]
        return cls(sources, is_clip) if len(sources) == len(frames) > 0 else None

    def original(self) -> Any:
        frames = [frame.original() for frame in self.frames]
        return np.stack(frames) if self.is_clip else frames[0]


def with_pictures(row: dict[Hashable, Any], opened: Callable[[InputImage], Any]) -> dict[Hashable, Any]:
    """One call's targets, with its further images as the pipeline takes them."""
    pictures = {
        key: Picture((key,), [*map(opened, value.frames)], value.is_clip)
        for key, value in row.items()
        if isinstance(value, FurtherImage)
    }
    return {**row, **pictures, Key.PICTURES: [*pictures.values()]} if pictures else row


def _shape(image: Any) -> tuple[Any, ...]:
    return (image.mode, *image.size) if isinstance(image, Image.Image) else tuple(image.shape)
