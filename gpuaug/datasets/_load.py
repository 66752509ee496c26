"""`load`, and the steps of it that the command line runs one by one."""

import ctypes
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

from gpuaug.datasets._dataset import Dataset
from gpuaug.datasets._detect import account_for_files, find_source
from gpuaug.datasets._files import Files
from gpuaug.datasets._formats import NAMES, WITH_TYPED_NAMES
from gpuaug.datasets._index import Index, note_similar_classes, reorder_classes, without_images
from gpuaug.datasets._masks import NO_OUTLINE
from gpuaug.datasets._orientation import settle
from gpuaug.datasets._report import BadFile, Report, option, plain, progress, some
from gpuaug.datasets._source import Request, Source
from gpuaug.errors import ArgumentError, DatasetError, DatasetNotFoundError, GpuaugWarning
from gpuaug.options import BOX_FORMATS

_LARGE = 10_000
_SLOW = 2_000  # files, from which on there is a progress bar
_SWITCHES = ("difficult", "crowd", "masks", "keypoints", "rotated_boxes")
_CHOICES = {
    "format": NAMES,
    "on_error": ("raise", "skip"),
    "box_format": BOX_FORMATS,
    "rle_order": ("columns", "rows"),
}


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
    encoding: str | None = None,
    on_error: str = "raise",
    rotated_boxes: bool = False,
    image_column: str | None = None,
    label_columns: str | Sequence[str] | None = None,
    box_columns: str | Sequence[str] | None = None,
    box_format: str | None = None,
    caption_column: str | None = None,
    rle_order: str | None = None,
    mask_folder: str | None = None,
) -> Dataset:
    """Open a dataset as it lies on disk. Nothing is written, and images are left for the loader to decode.

    Whatever had to be dropped, clipped or left out is counted in one `GpuaugWarning`.

    Args:
        path: The dataset's folder, or the file that describes it, such as a COCO JSON or a label table.
        split: Which split to read. Needed only where there are several.
        images: The folder of images, when they are not where the labels say.
        format: Such as `"voc"` or `"class_folders"`, for a folder that could be read in more than one way.
        classes: Class names in the order that the labels should follow.
        difficult: Keep the objects that VOC or DOTA flags as difficult.
        crowd: Keep the regions that COCO flags as crowds.
        masks: Add `masks`, (K, H, W) uint8, from the objects' outlines. COCO's need pycocotools.
        keypoints: Add `keypoints`, (K, J, 3) float32 of x, y and visibility.
        exif: `True` if the labels were drawn on images turned by their EXIF orientation, `False` if on
            the stored pixels. Needed only where the set's turned photos do not show which.
        max_pixels: Refuse larger images. 100 megapixels by default.
        max_bytes: Refuse larger image files.
        encoding: The encoding of the label files, such as `"cp1252"`. By default UTF-8, or what a
            byte-order mark or an XML declaration says.
        on_error: `"skip"` leaves out an image whose labels are faulty, and lists it in `Dataset.skipped`.
        rotated_boxes: Add `rotated_boxes`, (K, 5) float32: centre, width, height, and degrees to the left.
        image_column: The column of a label table that names the images. Like the next five, it is needed
            only where the table leaves doubt.
        label_columns: The one that holds the classes, or several that each hold a class's flag.
        box_columns: The four that hold a box, or one that holds all four numbers.
        box_format: That of those columns: `"xyxy"`, `"xywh"` or `"cxcywh"`, plus `n` if normalised.
        caption_column: The one that holds a caption.
        rle_order: Whether run lengths go down the `"columns"` or along the `"rows"`.
        mask_folder: The name of the folder of masks to read, where there are several.

    Raises:
        DatasetError: The layout or a label cannot be read without guessing.
        DatasetNotFoundError: The path, or every one of the images, does not exist.
    """
    source, request = open_source(**{name: value for name, value in locals().items() if name != "split"})
    if not isinstance(split, str | None):
        raise ArgumentError(f"split must be a name such as 'train', not {split!r}")
    report = Report(track=partial(progress, description="Reading labels", least=_SLOW))
    dataset = read_split(source, source.choose(split), request, report)
    report.raise_errors()
    assert dataset is not None
    # glibc keeps the parser's freed memory, several times the index, for the life of the process.
    if len(dataset) >= _LARGE and sys.platform == "linux" and hasattr(c := ctypes.CDLL(None), "malloc_trim"):
        c.malloc_trim(0)
    if summary := report.summary():
        message = f"{plain(source.path)} was opened, with:\n{summary}\n`gpuaug check` lists every case."
        warnings.warn(message, GpuaugWarning, stacklevel=2)
    return dataset


def open_source(path: object, **options: Any) -> tuple[Source, Request]:
    """Check the arguments, which are those of `load`, and recognise the format."""
    options = {name: value for name, value in options.items() if value is not None or name in _SWITCHES}
    for name in options.keys() & _CHOICES:
        if options[name] not in _CHOICES[name]:
            raise ArgumentError(f"{name} must be one of {some(_CHOICES[name], 20)}, not {options[name]!r}")
    for name in options.keys() & {*_SWITCHES, "exif"}:
        if not isinstance(options[name], bool):
            raise ArgumentError(f"{name} must be True or False, not {options[name]!r}")
    if (encoding := options.pop("encoding", None)) is not None:
        try:
            "a".encode(encoding)
        except (LookupError, TypeError, ValueError):
            raise ArgumentError(f"encoding must be a name such as 'cp1252', not {encoding!r}") from None
    for name in ("label_columns", "box_columns"):
        if (columns := options.get(name)) is not None:
            options[name] = [columns] if isinstance(columns, str) else [*map(str, columns)]
    if len(options.get("box_columns") or "1") not in (1, 4):
        raise ArgumentError(f"box_columns must name four columns, or one, not {options['box_columns']}")
    limits: dict[str, int] = {key: options.pop(key) for key in ("max_pixels", "max_bytes") if key in options}
    for name, limit in limits.items():
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not 1 <= limit < 2**63:
            raise ArgumentError(f"{name} must be a positive number, not {limit!r}")
    root = _existing(path, "path")
    if "images" in options:
        options["images"] = folder = _existing(options["images"], "images")
        if not os.path.isdir(folder):
            raise ArgumentError(f"images must be a folder, but {plain(folder)} is a file")
    if "classes" in options:
        options["classes"] = _names(options["classes"])
    request = Request(limits=limits, files=Files(encoding), **options)
    try:
        return find_source(root, request), request
    except BadFile as error:
        raise DatasetError(str(error)) from None


def read_split(source: Source, split: str, request: Request, report: Report) -> Dataset | None:
    """What can be read of a split. Faulty labels go to `report`; `None` means that they left nothing."""
    try:
        index = source.read(split, report)
        account_for_files(source, index, request, report)
        if request.masks:
            _require_outlines(index, source.path, report)
        index.in_doubt &= request.exif is None and bool(index.objects or index.mask_paths)
        if index.in_doubt:
            settle(index, source.others(split), report)
    except BadFile as error:
        report.problems.append(error.problem)
        return None
    if request.on_error == "skip" and report.rejected:
        index = without_images(index, report.rejected)
        if index.paths:
            report.excuse_rejected()
        else:
            report.rejected.clear()  # Nothing would be left, so the faults stay errors.
    where = plain(source.path) + (f" (split {split!r})" if split else "")
    if not index.paths:
        if report.has_errors():
            return None
        if missing := [problem for problem in report.problems if problem.kind == "missing_image"]:
            advice = f"say where they are with {option('images')}\n  first: {missing[0]}"
            raise DatasetNotFoundError(f"none of the {len(missing)} images of {where} was found; {advice}")
        raise DatasetError(f"{where} has no images")
    if request.classes is not None and not index.mask_paths:  # whose legend has seen to it
        reorder_classes(index, request.classes, where)
    elif source.format in WITH_TYPED_NAMES:
        note_similar_classes(index.classes, source.path, report)
    return Dataset(index, source, split, request, report)


def _require_outlines(index: Index, path: str, report: Report) -> None:
    objects, wanted = index.objects, option("masks", True)
    lacking = [*map(NO_OUTLINE.fullmatch, (objects and objects.segmentations) or ())]
    if objects is None or (lacking and all(lacking)):
        raise BadFile(path, None, f"has no outlines or run lengths, so {wanted} cannot be served")
    for row in compress(range(len(lacking)), lacking):
        file, line, what = objects.locate(row)
        report.reject(
            index.paths[objects.owners[row]], BadFile(file, line, f"{what} has no outline for {wanted}")
        )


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
