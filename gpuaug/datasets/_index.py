"""What a reader returns, and the cleaning that every format's labels go through."""

import re
import unicodedata
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from gpuaug.datasets._report import ERROR, Report, option, quoted, some
from gpuaug.datasets._text import tidy
from gpuaug.decode import read
from gpuaug.errors import DatasetError

MAX_SIDE = 1 << 24
# Overshoot up to this much is rounding or 1-based counting, and not worth a warning.
ROUNDING_PIXELS = 1.5
ROUNDING_FRACTION = 0.01

Locate = Callable[[int], tuple[str, int | None, str]]
"""Gives an object's file, its line if that is cheap to find, and a few words that identify it."""


@dataclass
class Objects:
    """One row for each labelled object."""

    owners: np.ndarray
    """The position of each object's image."""
    boxes: np.ndarray
    columns: dict[str, np.ndarray]
    """Target keys that are served as they are: `labels`, a flag, `keypoints`."""
    locate: Locate
    normalised: bool = False
    segmentations: Sequence[bytes] | None = None

    def take(self, rows: np.ndarray) -> "Objects":
        return replace(
            self,
            owners=self.owners[rows],
            boxes=self.boxes.take(rows, axis=0),
            columns={key: column.take(rows, axis=0) for key, column in self.columns.items()},
            locate=lambda row: self.locate(rows.item(row)),
            segmentations=self.segmentations and [self.segmentations[row] for row in rows.tolist()],
        )


@dataclass
class Index:
    """One split, as its files state it."""

    paths: list[str]
    classes: list[str] = field(default_factory=list)
    class_ids: list[int | None] | None = None
    objects: Objects | None = None
    image_labels: np.ndarray | None = None
    """(N,) classes, or (N, C) flags where an image may have several."""
    mask_paths: list[str] | None = None
    read_mask: Callable[..., Any] = read
    """Makes the target of one of `mask_paths`. It is pickled with the dataset."""
    mask_fill: int | None = None
    image_ids: np.ndarray | None = None
    sizes: np.ndarray | None = None
    """Recorded (height, width), zero where there is none."""
    upright: bool = True
    """Whether this format's labels customarily follow the EXIF orientation."""
    in_doubt: bool = True
    """Whether they may as well be on the stored pixels as on the upright ones."""
    shown: bool | None = None
    """Whether they are upright, if the photos show it."""
    captions: list[str] | None = None
    keypoint_pairs: list[tuple[int, int]] = field(default_factory=list)


def without_images(index: Index, unwanted: Container[str]) -> Index:
    keep = np.array([path not in unwanted for path in index.paths], bool)
    arrays = {name: getattr(index, name) for name in ("image_labels", "image_ids", "sizes")}
    index = replace(index, **{name: array[keep] for name, array in arrays.items() if array is not None})
    for name in ("paths", "mask_paths", "captions"):
        setattr(index, name, getattr(index, name) and list(compress(getattr(index, name), keep)))
    if index.objects:
        index.objects = index.objects.take(np.flatnonzero(keep[index.objects.owners]))
        index.objects.owners = (np.cumsum(keep) - 1)[index.objects.owners]
    return index


def reorder_classes(index: Index, classes: list[str], where: str) -> None:
    """Renumber the labels to follow the user's list of names."""
    labels = index.image_labels if index.objects is None else index.objects.columns["labels"]
    if labels is None:
        raise DatasetError(f"{where} has no labels, so {option('classes')} does not apply")
    position = {tidy(name): label for label, name in enumerate(classes)}
    own = [tidy(name) for name in index.classes]
    used: Any = labels.any(axis=0) if labels.ndim == 2 else np.bincount(labels, minlength=len(own)) > 0
    if absent := [name for label, name in enumerate(own) if used[label] and name not in position]:
        raise DatasetError(f"{where} has classes that are not in {option('classes')}: {some(absent)}")
    if index.class_ids is not None:
        # Of two classes with one name, the one in use keeps its id.
        ids = {own[old]: index.class_ids[old] for old in np.argsort(used, kind="stable")}
        index.class_ids = [ids.get(tidy(name)) for name in classes]
    new = np.array([position.get(name, -1) for name in own], np.int64)
    if labels.ndim == 2:
        index.image_labels = np.zeros((len(labels), len(classes)), labels.dtype)
        index.image_labels[:, new[used]] = labels[:, used]
    else:
        labels[:] = new[labels]
    index.classes = list(classes)


def note_similar_classes(classes: list[str], path: str, report: Report) -> None:
    """Where names are typed for each object, `Dog` beside `dog` is usually a slip. `A` beside `a` is not."""
    first: dict[str, str] = {}
    for name in classes:
        core = re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name)).casefold()
        if len(core) > 1 and not core.isdecimal() and first.setdefault(core, name) != name:
            report.add("similar_classes", path, f"{quoted(first[core])} and {quoted(name)}")


def clean_boxes(objects: Objects, sizes: np.ndarray | None, report: Report) -> np.ndarray:
    """Clip the boxes in place, as far as the sizes are known, and return which ones to keep."""
    boxes = objects.boxes
    limits: np.ndarray = np.full((1, 2), 1 if objects.normalised else np.inf, np.float32)
    if sizes is not None:
        limits = np.where(sizes > 0, sizes, np.inf).astype(np.float32)[objects.owners, ::-1]
    starts, ends = boxes[:, :2], boxes[:, 2:]
    slack = ROUNDING_FRACTION if objects.normalised else ROUNDING_PIXELS
    flat = _either(ends <= starts)
    outside = _either((starts >= limits) | (ends <= 0)) & ~flat
    keep = ~(flat | outside)
    overshoots = _either((starts < -slack) | (ends > limits + slack)) & keep
    for kind, found, message in (
        ("zero_size_box", flat, "has no area; dropped"),
        ("outside_box", outside, "lies outside the image; dropped"),
        ("clipped_box", overshoots, "reaches past the edge of the image; clipped"),
    ):
        for row in np.flatnonzero(found).tolist():
            path, line, what = objects.locate(row)
            report.add(kind, path, f"{what} {message}", line)
    if not objects.normalised and keep.any() and boxes.max() < 2 and (boxes % 1).any():
        path, line, _ = objects.locate(0)
        message = "every box is within 2 pixels of the corner, but this format uses pixels; scale them"
        report.add(ERROR, path, f"{message} by their images' sizes", line)
    np.maximum(starts, 0, out=starts)
    np.minimum(ends, limits, out=ends)
    return keep


def _either(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, 0] | pairs[:, 1]
