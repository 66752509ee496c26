"""Refusals that keep a target from being left behind, or out of step, in silence."""

import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from gpuaug.errors import GpuaugWarning, InputError
from gpuaug.images import torchvision_kind
from gpuaug.options import Options
from gpuaug.plan.trace import Trace
from gpuaug.targets.columns import Column, is_picture
from gpuaug.targets.kinds import KINDS, OBJECT_KINDS

_SPATIAL_NAME = re.compile(
    r"box|segmentation|polygon|landmark|keypoint|points$|^xy|^[xy]_?(min|max)$",
    re.IGNORECASE,
)
_NOT_SPATIAL_NAME = re.compile(
    r"^(num|n|has|is)_|_(id|ids|count|mode|format|labels?|scores?)$", re.IGNORECASE
)
_ABOUT_THE_IMAGE = re.compile(r"^(image|img|ori|orig|original|source)_|^(size|shape|matrix)$", re.IGNORECASE)
_SCALARS = (int, float, str, bytes, bool, type(None), np.generic)
_SHAPE_NAME = re.compile(
    r"(^|_)(segs|segments?|segmentations?|poly(gon)?s?|outlines?|contours?|landmarks?|(key)?points?)$",
    re.IGNORECASE,
)
_NOUNS = {name: kind.noun for name, kind in KINDS.items()} | {
    "label": "a class label",
    "skeleton": "keypoints",
}


def refuse_lookalikes(columns: list[Column], trace: Trace, has_boxes: bool) -> None:
    """Raise for a value that seems to describe places in the image, though no convention moves it."""
    # A name is better evidence than a shape: four objects' ids look like a box.
    for column in sorted(columns, key=lambda column: not _is_spatial_name(column.key)):
        _refuse_lookalike(column, trace, has_boxes)


def refuse_unmoved_shapes(columns: list[Column], options: Options) -> None:
    """`per_box` drops entries with their boxes, but does not move them."""
    for column in columns:
        is_undeclared = column.role == "per_box" and column.key not in dict(options.kinds)
        if is_undeclared and _holds_named_shapes(column):
            raise InputError(
                f"{column.title} would be dropped with the boxes, but would not move with them. "
                f"{_advice(column)} If it holds no coordinates, declare it as the kind 'per_box'."
            )


def _holds_named_shapes(column: Column) -> bool:
    """Polygons have no telling shape, so several numbers for each object count only under such a name."""
    if not _SHAPE_NAME.search(str(column.key)):
        return False
    lists = (value for value in column.values if isinstance(value, list | tuple))
    return any(len(_shape(value) or ()) > 1 for value in column.values) or any(
        isinstance(entry, Mapping)
        for value in lists
        for entry in value  # COCO's run lengths
    )


def _advice(column: Column) -> str:
    if (column.holder, column.key) == ("objects", "bbox"):
        return 'Say how it is written, as in Compose(box_format="xywh"), and it moves.'
    return (
        f"Say what it is with Compose(kinds={{{column.key!r}: ...}}), by one of {tuple(KINDS)}; boxes that "
        "are not xyxy pixels also need box_format=."
    )


def _refuse_lookalike(column: Column, trace: Trace, has_boxes: bool) -> None:
    spatial_name = _is_spatial_name(column.key) or _holds_named_shapes(column)
    if not spatial_name and all(issubclass(kind, _SCALARS) for kind in column.types):
        return
    may_be_a_box = not has_boxes and column.key not in ("label", "labels")
    for sample, (value, (width, height)) in enumerate(
        zip(column.values, trace.source_size.tolist(), strict=True)
    ):
        named = spatial_name and not isinstance(value, str | bytes | bool | type(None))
        if likeness := "coordinates" if named else _likeness(value, height, width, may_be_a_box):
            raise column.error(
                sample,
                f"looks like {likeness}, and would not move with the image. {_advice(column)} Only if it "
                f"should stay as it is, declare it with Compose(passthrough=[{column.key!r}]).",
            )


def _is_spatial_name(key: Any) -> bool:
    return isinstance(key, str) and bool(_SPATIAL_NAME.search(key)) and not _NOT_SPATIAL_NAME.search(key)


def _likeness(value: Any, height: int, width: int, may_be_a_box: bool) -> str | None:
    """What `value`, or something inside it, looks like. `may_be_a_box` is said of four lone numbers."""
    if is_picture(value):
        return "a mask or a second image"
    if kind := torchvision_kind(value):
        return kind
    if (shape := _shape(value)) is not None:
        if (height, width) in (shape[-2:], shape[:2]):
            return "a mask"
        if (len(shape) == 2 and shape[1] in (4, 5)) or (shape == (4,) and may_be_a_box):
            return "boxes"
        if len(shape) == 3 and shape[2] in (2, 3):
            return "keypoints"
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        value = dict(zip(value._fields, value, strict=True))
    if isinstance(value, Mapping):
        if any(_is_spatial_name(key) or key in KINDS for key in value):
            return "annotations"
        value = list(value.values())
    parts = (
        [part for part in value if not isinstance(part, _SCALARS)] if isinstance(value, list | tuple) else []
    )
    return next(filter(None, (_likeness(part, height, width, may_be_a_box) for part in parts)), None)


def _shape(value: Any) -> tuple[int, ...] | None:
    """The shape of an array, or of nested lists of numbers judged by their first entries."""
    if isinstance(value, Tensor | np.ndarray):
        return tuple(value.shape)
    if isinstance(value, list | tuple):
        inner = _shape(value[0]) if value else ()
        return None if inner is None else (len(value), *inner)
    return () if isinstance(value, int | float | np.number) else None


def refuse_unmovable(roles: set[str], trace: Trace) -> None:
    for name, refused in trace.mixers.items():
        if clash := sorted(roles & {*refused, *(OBJECT_KINDS if "objects" in refused else ())}):
            advice = "; use DetectionMixUp" if name == "MixUp" and clash[0] != "mask" else ""
            raise InputError(f"{name} cannot mix samples that have {_NOUNS.get(clash[0], clash[0])}{advice}")
    for distortion in trace.distortions:
        movable = {"label"} if distortion.function is None else {"label", "mask"}
        if clash := sorted(roles - movable):
            noun = _NOUNS.get(clash[0], clash[0])
            raise InputError(f"{distortion.name} moves pixels without a matrix, so {noun} cannot follow it")
    if trace.mask_obstacle and roles & {"mask", "masks"}:
        raise InputError(f"{trace.mask_obstacle}, which we cannot follow for masks")
    if trace.mirrored and (clash := sorted(roles - {"label", "mask"})):
        noun = _NOUNS.get(clash[0], clash[0])
        raise InputError(
            f"padding by reflection would show objects without {noun}; use a constant or edge fill"
        )


def check_left_behind(column: Column, counts: list[int]) -> None:
    """`column` is not dropped or mixed with the boxes. Complain if it has one entry for each."""
    if not any(counts) or column.lengths() != counts:
        return
    message = (
        f"{column.title} has one entry for each box, but is not dropped or mixed with them. Put it beside "
        f"the boxes and declare it with Compose(per_box=[{column.key!r}]), or else with passthrough=. "
        "Neither moves it: if it holds coordinates, say which kind with kinds=."
    )
    if column.role == "per_box" or isinstance(column.key, int) or len(set(counts)) > 1:
        raise InputError(message)
    # With one count in the whole batch it may be chance, as with an image's (height, width) beside two boxes.
    if not _ABOUT_THE_IMAGE.search(str(column.key)):
        warnings.warn(message, GpuaugWarning, stacklevel=2)
