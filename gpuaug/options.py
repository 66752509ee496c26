"""The settings that hold for a whole chain."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import Any

import torch

from gpuaug.errors import ArgumentError
from gpuaug.render.backends import Backend, check_backend

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "xyxyn", "xywhn", "cxcywhn")
"""Those that end in "n" are in shares of the image's width and height."""
KEY_LISTS = ("per_box", "passthrough", "ragged", "kinds", "invalid")
"""The settings that add up where chains nest."""


@dataclass(frozen=True)
class Options:
    """See `Compose`."""

    backend: Backend = "auto"
    dtype: torch.dtype | None = None
    memory_format: torch.memory_format | None = None
    per_box: tuple[Hashable, ...] = ()
    passthrough: tuple[Hashable, ...] = ()
    mask_fill: float | None = None
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None
    record_geometry: bool = False
    ragged: tuple[Hashable, ...] = ()
    """Keys that a translated chain gives any number of entries, so that they are never stacked."""
    kinds: tuple[tuple[Hashable, str], ...] = ()
    box_format: str | None = None
    output_box_format: str | None = None
    tight_boxes: bool = False
    draw_polygons: str | None = None
    mask_stride: int = 1
    record_source: bool = False
    void: int | None = None
    """Pads masks of whole numbers if no fill is named. It is a dataset's value to ignore."""
    invalid: tuple[tuple[Hashable, float], ...] = ()

    def __post_init__(self) -> None:
        check_backend(self.backend)
        if self.dtype not in (None, *DTYPES):
            raise ArgumentError(f"dtype must be one of {DTYPES}, not {self.dtype!r}")
        drawn = ("masks", "instance_map")
        for name, choices in {
            "box_format": BOX_FORMATS,
            "output_box_format": BOX_FORMATS,
            "draw_polygons": drawn,
        }.items():
            if getattr(self, name) not in (None, *choices):
                raise ArgumentError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        if self.memory_format not in (None, torch.contiguous_format, torch.channels_last):
            allowed = "torch.contiguous_format or torch.channels_last"
            raise ArgumentError(f"memory_format must be {allowed}, not {self.memory_format!r}")

    def given(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    def over(self, other: "Options") -> "Options":
        """These settings, with `other`'s where none is given. Declared keys add up."""
        if not (given := self.given()):
            return other
        keys = {name: getattr(other, name) + getattr(self, name) for name in KEY_LISTS}
        return Options(**{**other.given(), **given, **keys})
