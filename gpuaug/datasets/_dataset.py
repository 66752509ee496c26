"""The dataset that `load` returns."""

import hashlib
import operator
import os
from typing import Any

import numpy as np
import torch
import torch.utils.data

from gpuaug.datasets._index import Index, clean_boxes
from gpuaug.datasets._masks import draw_mask, rings_of
from gpuaug.datasets._packed import Packed
from gpuaug.datasets._report import Report, some
from gpuaug.datasets._source import Request, Source
from gpuaug.decode import EncodedImage
from gpuaug.errors import ImageError, without_traceback
from gpuaug.plan import rotated
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.regions import expand_ranges
from gpuaug.render.spans import fill_planes
from gpuaug.targets.table import Packed as PackedCell
from gpuaug.targets.table import Table


class Dataset(torch.utils.data.Dataset[tuple[EncodedImage, Any]]):
    """Undecoded images with their targets. Made by `load`, not directly.

    An item is `(image, target)`. For detection the target is a dict of new tensors: `boxes`, (K, 4) float32
    xyxy in pixels, and `labels`, (K,) int64; for VOC also `difficult`, for COCO `iscrowd` and `image_id`,
    and on request `masks`, `keypoints` and `rotated_boxes`. For one class it is an int, for several a float32
    vector of flags, for semantic segmentation `{"mask": ...}`, for a caption `{"caption": text}`, and for
    plain images `{}`.

    Attributes:
        classes: The class names; a label is a position in this list.
        class_ids: For each class, the id that the label files use (COCO's `category_id`). Formats that
            have only names give the labels themselves. `None` for a class that the files do not declare.
        keypoint_pairs: Positions of the (left, right) keypoints, which trade places in a mirror image.
        mask_fill: The masks' value to ignore, such as VOC's 255, or `None`. Chains pad them with it.
        format: One of those that `load` takes.
        split: The split's name, or `None` for a dataset that has no splits.
        skipped: The paths of the images that `on_error="skip"` left out, each with its first fault.
    """

    def __init__(self, index: Index, source: Source, split: str, request: Request, report: Report) -> None:
        self.classes: list[str] = index.classes
        self.class_ids: list[int | None] = index.class_ids or list(range(len(index.classes)))
        self.keypoint_pairs: list[tuple[int, int]] = index.keypoint_pairs
        self.mask_fill: int | None = index.mask_fill
        has_labels = index.objects or index.classes or index.mask_paths or index.captions
        self.format: str = source.format if has_labels else "images"
        self.split: str | None = split or None
        self.skipped: dict[str, str] = {path: str(faults[0]) for path, faults in report.rejected.items()}
        self._source = source.path
        shared = os.path.commonprefix(index.paths)  # noqa: RUF071 (cut back to a whole folder below)
        self._folder = shared[: shared.rfind(os.sep) + 1]
        start = len(self._folder)
        self._names = Packed([path[start:].encode("utf-8", "surrogatepass") for path in index.paths])
        self._count = len(index.paths)
        self._sizes = index.sizes
        self._image_ids = index.image_ids
        self._image_labels = index.image_labels
        self._mask_paths = Packed([*map(os.fsencode, index.mask_paths)]) if index.mask_paths else None
        self._read_mask = index.read_mask
        self._forced = request.exif is not None
        self._exif = index.upright if request.exif is None else request.exif
        self._shown, self._in_doubt = index.shown, index.in_doubt
        self._captions = Packed([text.encode() for text in index.captions]) if index.captions else None
        self._limits = request.limits
        self._columns: dict[str, np.ndarray] = {}
        self._starts = np.zeros(1, np.int64)
        self._segmentations: Packed | None = None
        self._normalised = False
        if objects := index.objects:
            # A forced orientation may contradict the recorded size, so clipping waits for the header.
            keep = clean_boxes(objects, None if self._forced else index.sizes, report)
            for flag, wanted in (("difficult", request.difficult), ("iscrowd", request.crowd)):
                if not wanted and flag in objects.columns:
                    keep &= ~objects.columns[flag]
            rows = np.flatnonzero(keep)
            objects = objects.take(rows[np.argsort(objects.owners[rows], kind="stable")])
            self._starts = np.searchsorted(objects.owners, np.arange(len(self) + 1))
            self._columns, self._normalised = {"boxes": objects.boxes, **objects.columns}, objects.normalised
            self._segmentations = None if objects.segmentations is None else Packed(objects.segmentations)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[EncodedImage, Any]:
        image, position = self._image(index), operator.index(index) % self._count
        path, size = self._path(position), self._recorded_size(position)
        trusted = None if self._forced else size
        if not self._columns:
            return image, self._whole_image_target(position)

        start, stop = self._starts.item(position), self._starts.item(position + 1)
        columns = {key: column[start:stop].copy() for key, column in self._columns.items()}
        if trusted is None and (start < stop or size):
            self._fit(columns, image.size, size, path)
        target: dict[str, Any] = {
            key: torch.from_numpy(column) for key, column in _as_served(columns).items()
        }
        if self._segmentations is not None:
            # The header is read first, so that a false recorded size cannot claim the memory.
            target["masks"] = self._masks(range(start, stop), image.size, path, as_outlines=False)
        if self._image_ids is not None:
            target["image_id"] = self._image_ids.item(position)
        return image, target

    def __repr__(self) -> str:
        facts = [self.format, *([f"split={self.split!r}"] if self.split else []), f"{len(self)} images"]
        if self._columns:
            facts.append(f"{len(self._columns['boxes'])} boxes")
        if self.classes:
            facts.append(f"{len(self.classes)} classes: {some(self.classes, 5)}")
        return f"Dataset({self._source!r}, {', '.join(facts)})"

    def _image(self, index: int) -> EncodedImage:
        position = operator.index(index)
        if not -self._count <= position < self._count:
            raise IndexError(f"index {position} is out of range for {self._count} images")
        position %= self._count
        trusted = None if self._forced else self._recorded_size(position)
        exif: bool | None = self._exif if self._shown is None else self._shown
        if self._in_doubt and (not self._columns or self._starts[position] < self._starts[position + 1]):
            exif = None
        return EncodedImage(self._path(position), exif=exif, labelled_size=trusted, **self._limits)

    def _whole_image_target(self, position: int) -> Any:
        if self._mask_paths:
            return {"mask": self._read_mask(os.fsdecode(self._mask_paths[position]), exif=self._exif)}
        labels = self._image_labels
        if labels is None:
            return {"caption": self._captions[position].decode()} if self._captions else {}
        return labels.item(position) if labels.ndim == 1 else torch.tensor(labels[position]).float()

    def _gather(
        self, positions: np.ndarray, sizes: np.ndarray, as_outlines: bool
    ) -> tuple[Table, dict[int, ImageError]]:
        """What the items hold after their images, whose `(N, 2)` widths and heights are known.

        The errors are by row, for the images that their labels do not fit. Mask files are not gathered.
        """
        positions, count = positions % self._count, len(positions)
        if not self._columns and (labels := self._image_labels) is not None:
            own: Any = labels[positions]
            cell = own.tolist() if own.ndim == 1 else PackedCell(torch.tensor(own).float())
            return Table(count, {1: cell}), {}
        if not self._columns:
            return Table(count, {1: Table.of([*map(self._whole_image_target, positions.tolist())])}), {}
        first, counts = self._starts[positions], self._starts[positions + 1] - self._starts[positions]
        owner, rows = expand_ranges(first, counts)
        columns = {key: column.take(rows, axis=0) for key, column in self._columns.items()}
        unfitted = np.ones(count, bool)
        if self._sizes is None and self._normalised:
            _scale(columns, sizes.astype(np.float32)[owner])
            unfitted[:] = False
        elif self._sizes is not None and not self._forced:
            unfitted = ~self._sizes[positions].all(axis=1)

        errors, ends, masks = {}, counts.cumsum(), [None] * count
        for row in np.flatnonzero(unfitted | (self._segmentations is not None)).tolist():
            position, (width, height) = positions.item(row), sizes[row].tolist()
            path, recorded = self._path(position), self._recorded_size(position)
            try:
                if unfitted[row]:
                    part = slice(ends[row] - counts[row], ends[row])
                    self._fit({k: v[part] for k, v in columns.items()}, (height, width), recorded, path)
                if self._segmentations is not None:
                    objects = range(first[row], first[row] + counts[row])
                    masks[row] = self._masks(objects, (height, width), path, as_outlines)
            except ImageError as error:
                errors[row] = without_traceback(error)
        cells: dict[Any, Any] = {
            key: PackedCell(torch.from_numpy(column), counts.tolist())
            for key, column in _as_served(columns).items()
        }
        if self._segmentations is not None:
            cells["masks"] = masks
        if self._image_ids is not None:
            cells["image_id"] = self._image_ids[positions].tolist()
        return Table(count, {1: Table(count, cells)}), errors

    def _masks(self, rows: range, size: tuple[int, int], path: str, as_outlines: bool) -> Any:
        """These objects' `(K, H, W)` masks, or their `Outlines`, for the loader to move and then draw."""
        assert self._segmentations is not None
        is_cocos = self.format == "coco" and not as_outlines
        shapes: list[Any] = []
        for number, row in enumerate(rows, 1):
            try:
                shapes.append((draw_mask if is_cocos else rings_of)(self._segmentations[row], *size))
            except ValueError as error:
                raise ImageError(path, f"the mask of object {number} cannot be drawn: {error}") from error
        if is_cocos:
            return torch.from_numpy(np.array(shapes, np.uint8).reshape(len(rows), *size))
        outlines, canvas = Outlines.of(shapes), np.full((len(rows), 2), size[::-1])
        outlines = outlines.scaled(size[1], size[0]) if self._normalised else outlines
        if as_outlines:
            return outlines
        return fill_planes(outlines.spans(canvas), canvas, torch.device("cpu")).view(len(rows), *size)

    @property
    def _has_mask_files(self) -> bool:
        return bool(self._mask_paths)

    def _path(self, position: int) -> str:
        return self._folder + self._names[position].decode("utf-8", "surrogatepass")

    def _recorded_size(self, position: int) -> tuple[int, int] | None:
        if self._sizes is None:
            return None
        height, width = self._sizes.item(2 * position), self._sizes.item(2 * position + 1)
        return (height, width) if height and width else None

    def _fit(self, columns: dict[str, np.ndarray], size: tuple[int, int], recorded: Any, path: str) -> None:
        """Bring the boxes, in place, into an image whose size only its header could tell."""
        height, width = size
        if recorded and sorted(recorded) != sorted(size):
            raise ImageError(path, f"is {width}x{height}, but was labelled as {recorded[1]}x{recorded[0]}")
        boxes, limits = columns["boxes"], np.array([width, height, width, height], np.float32)
        if self._normalised:
            _scale(columns, limits[None, :2])
            return
        if (boxes[:, :2] >= limits[:2]).any():
            raise ImageError(path, f"is {width}x{height}, and one of its boxes lies outside that")
        np.minimum(boxes, limits, out=boxes)

    def _fingerprint(self) -> str:
        """A digest of the samples that does not depend on where the dataset is kept."""
        digest = hashlib.sha256(ascii((self.classes, list(self._columns), self._exif, self._forced)).encode())
        digest.update(self._names.data.replace(os.sep.encode(), b"/"))
        for packed in filter(None, (self._segmentations, self._captions)):
            digest.update(packed.data)
        per_image = (self._names.offsets, self._sizes, self._image_ids, self._image_labels, self._starts)
        for array in (*per_image, *self._columns.values()):
            if array is not None:
                digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
        return digest.hexdigest()


def _scale(columns: dict[str, np.ndarray], size: np.ndarray) -> None:
    """From shares of each object's `(width, height)` to pixels, in place."""
    for key in columns.keys() & {"boxes", "rotated_boxes"}:
        columns[key] *= np.tile(size, columns[key].shape[1] // 2)
    if "keypoints" in columns:
        columns["keypoints"][..., :2] *= size[:, None]


def _as_served(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Rotated boxes are kept as corners, since an angle is only known once the image's size is."""
    if "rotated_boxes" not in columns:
        return columns
    corners = columns["rotated_boxes"].reshape(-1, 4, 2).astype(np.float64)
    return columns | {"rotated_boxes": rotated.from_corners(corners).astype(np.float32)}
