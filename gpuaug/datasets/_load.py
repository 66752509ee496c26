"""`load`, and the steps of it that the command line runs one by one."""

import ctypes
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from gpuaug.datasets._dataset import Dataset
from gpuaug.datasets._detect import FORMATS, find_source
from gpuaug.datasets._index import reorder_classes
from gpuaug.datasets._report import BadFile, Report, plain
from gpuaug.datasets._source import Request, Source
from gpuaug.errors import ArgumentError, DatasetError, DatasetNotFoundError, GpuaugWarning

_LARGE = 10_000


def load(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    images: str | os.PathLike[str] | None = None,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    difficult: bool = True,
    crowd: bool = True,
    masks: bool = False,
    keypoints: bool = False,
    exif: bool | None = None,
    max_pixels: int | None = None,
    max_bytes: int | None = None,
) -> Dataset:
    """Open a dataset as it lies on disk. No image is opened and nothing is written.

    Whatever had to be dropped, clipped or left out is counted in one `GpuaugWarning`.

    Args:
        path: The dataset's folder, or its COCO JSON, YOLO YAML, Darknet `.data` or list file.
        split: Which split to read. Needed only where there are several.
        images: The folder of images, when they are not where the labels say.
        format: `"voc"`, `"coco"`, `"yolo"`, `"darknet"`, `"class_folders"` or `"images"`, for a folder
            that could be read in more than one way.
        classes: Class names in the order that the labels should follow.
        difficult: Keep the objects that VOC flags as difficult.
        crowd: Keep the regions that COCO flags as crowds.
        masks: Add `masks`, (K, H, W) uint8. COCO only; needs pycocotools.
        keypoints: Add `keypoints`, (K, J, 3) float32 of x, y and visibility. COCO only.
        exif: `True` if the labels were drawn on images turned by their EXIF orientation, `False` if on
            the stored pixels. By default the recorded size tells, and failing that the format's custom.
        max_pixels: Refuse larger images. 100 megapixels by default.
        max_bytes: Refuse larger image files.

    Raises:
        DatasetError: The layout or a label cannot be read without guessing.
        DatasetNotFoundError: The path, or every one of the images, does not exist.
    """
    source, request = open_source(
        path,
        images=images,
        format=format,
        classes=classes,
        difficult=difficult,
        crowd=crowd,
        masks=masks,
        keypoints=keypoints,
        exif=exif,
        max_pixels=max_pixels,
        max_bytes=max_bytes,
    )
    if not isinstance(split, str | None):
        raise ArgumentError(f"split must be a name such as 'train', not {split!r}")
    report = Report()
    dataset = read_split(source, source.choose(split), request, report)
    report.raise_errors()
    assert dataset is not None
    if len(dataset) >= _LARGE:
        _return_free_memory()
    if summary := report.summary():
        message = f"{plain(source.path)} was opened, with:\n{summary}\n`gpuaug check` lists every case."
        warnings.warn(message, GpuaugWarning, stacklevel=2)
    return dataset


def open_source(
    path: object,
    *,
    images: object = None,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    max_pixels: int | None = None,
    max_bytes: int | None = None,
    **switches: Any,
) -> tuple[Source, Request]:
    """Check the arguments and recognise the format."""
    if format is not None and format not in FORMATS:
        raise ArgumentError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    for name, value in switches.items():
        if not isinstance(value, bool) and not (name == "exif" and value is None):
            raise ArgumentError(f"{name} must be True or False, not {value!r}")
    limits = {}
    for name, limit in (("max_pixels", max_pixels), ("max_bytes", max_bytes)):
        if limit is not None:
            if isinstance(limit, bool) or not isinstance(limit, int | float) or not 1 <= limit < 2**63:
                raise ArgumentError(f"{name} must be a positive number, not {limit!r}")
            limits[name] = int(limit)
    root = _existing(path, "path")
    folder = None if images is None else _existing(images, "images")
    if folder is not None and not os.path.isdir(folder):
        raise ArgumentError(f"images must be a folder, but {plain(folder)} is a file")
    request = Request(folder, format, None if classes is None else _names(classes), limits=limits, **switches)
    try:
        source = find_source(root, request)
    except BadFile as error:
        raise DatasetError(str(error)) from None
    if (request.masks or request.keypoints) and source.format != "coco":
        raise ArgumentError(f"masks and keypoints are read from COCO only; {plain(root)} is {source.format}")
    return source, request


def read_split(source: Source, split: str, request: Request, report: Report) -> Dataset | None:
    """What can be read of a split. Faulty labels go to `report`; `None` means that they left nothing."""
    try:
        index = source.read(split, report)
    except BadFile as error:
        report.problems.append(error.problem)
        return None
    where = plain(source.path) + (f" (split {split!r})" if split else "")
    if not index.paths:
        if report.has_errors():
            return None
        missing = [problem for problem in report.problems if problem.kind == "missing_image"]
        if missing:
            raise DatasetNotFoundError(
                f"none of the {len(missing)} images of {where} was found; say where they are with images=\n"
                f"  first: {missing[0]}"
            )
        raise DatasetError(f"{where} has no images")
    if request.classes is not None:
        reorder_classes(index, request.classes, where)
    return Dataset(index, source, split, request, report)


def _return_free_memory() -> None:
    """glibc keeps the parser's freed memory, several times the index, for the life of the process."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _existing(path: object, name: str) -> str:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise ArgumentError(f"{name} must be a path, not {path!r}")
    written = os.path.expanduser(os.fsdecode(path))
    for spelling in (written, written.replace("\\", "/")):
        if os.path.exists(spelling):
            # Only `..` needs links resolved; otherwise labels are looked for beside the link.
            return os.path.realpath(spelling) if ".." in spelling.split(os.sep) else os.path.abspath(spelling)
    raise DatasetNotFoundError(f"{plain(written)} does not exist")


def _names(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, str | set | frozenset) or not hasattr(classes, "__iter__"):
        raise ArgumentError(f"classes must be a list of names, not {classes!r}")
    names = list(classes)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ArgumentError("classes must be a list of different names")
    return [str(name) for name in names]
