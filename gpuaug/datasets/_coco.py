"""COCO JSON: boxes and crowd flags, and on request masks and keypoints."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from gpuaug.datasets._coco_json import Category, CocoFile
from gpuaug.datasets._coco_layout import JsonFile, choose_splits, describe, image_folder, json_files, root_of
from gpuaug.datasets._files import stem
from gpuaug.datasets._index import MAX_SIDE, Index, Objects
from gpuaug.datasets._masks import NO_OUTLINE, box_around, pycocotools_mask
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._source import Request, Source
from gpuaug.datasets._text import tidy
from gpuaug.plan.rotated import corners_of

_INTEGER = re.compile(r"\s*(-?(0|[1-9]\d{0,17}))(\.0*)?\s*")
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|(?-i:^[LR](?=[A-Z]))", re.I)


def find(path: str, request: Request) -> Source | None:
    if os.path.isdir(path):
        found = json_files(path, request.files)
    else:
        found = [describe(path)] if path.lower().endswith(".json") or request.format == "coco" else []
    if not found:
        return None
    splits = choose_splits(found, request.keypoints)
    own = {file.path for file in found}
    # Panoptic segments are pictures in a folder that is named after their file.
    segments = tuple(stem(file.path) + os.sep for file in found if file.task in ("panoptic", "stuff"))

    def read(split: str, report: Report) -> Index:
        return _read(splits[split], request, report)

    return Source("coco", path, list(splits), read, lambda file: file in own or file.startswith(segments))


def _read(where: JsonFile, request: Request, report: Report) -> Index:
    if request.masks:
        pycocotools_mask()
    file = CocoFile(where.path, request.files)
    contents = file.contents(masks=request.masks, keypoints=request.keypoints)
    images, annotations, categories = contents.images, contents.annotations, contents.categories
    if annotations is None or not (annotations or categories):
        raise BadFile(file.path, None, "has no instances; for the pictures alone, open their folder")

    classes, class_ids, label_of = _classes(file, categories, where, request, report)
    ids = _unique_ids(file, "images", images)
    owners = _look_up(annotations, "image_id", dict(zip(ids, range(len(ids)), strict=True)))
    labels = _look_up(annotations, "category_id", label_of)
    boxes, is_missing, is_blank = _boxes(file, annotations, report)
    faults = {
        "category_id {0.category_id!r} is not among the categories": labels < 0,
        "has neither a bbox of four numbers nor an outline": is_missing,
        "bbox {0.bbox} is not finite, or too large to be pixels": ~(np.abs(boxes) <= MAX_SIDE).all(axis=1),
        "has an angle, whose unit and direction COCO does not define": _flags(annotations, "angle"),
    }
    keep = owners >= 0
    for row in np.flatnonzero(~keep).tolist():
        message = f"annotations[{row}] is for image {annotations[row].image_id!r}, which is not listed"
        report.add("orphan_annotation", file.path, message)
    if annotations and not keep.any():
        raise file.fault("annotations", 0, "no annotation's image_id is the id of an image")
    faulty = dict(file.unreadable)
    for message, found in faults.items():
        keep &= ~found
        for row in np.flatnonzero(found & ~is_blank).tolist():
            faulty.setdefault(row, message.format(annotations[row]))

    sizes = _sizes(file, images)
    names = [image.file_name for image in images]
    folder = image_folder(where, names, request)
    paths = request.files.find_images(names, [folder])
    present = np.array([path is not None for path in paths], bool)
    for row in np.flatnonzero(~present).tolist():
        report.add("missing_image", file.path, f"no image {names[row]!r} in {folder}")
    for row, message in faulty.items():
        if (owner := owners.item(row)) >= 0:
            image = paths[owner] or os.path.join(folder, names[owner])
            report.reject(image, file.fault("annotations", row, message))
    keep[keep] = present[owners[keep]]
    rows = np.flatnonzero(keep)
    owners, boxes = owners[rows], boxes[rows]
    for row in rows[(boxes[:, 2] < 0) | (boxes[:, 3] < 0)].tolist():
        report.add("odd_label", file.path, f"the bbox of annotations[{row}] has a negative width or height")
    turns = (getattr(each.attributes, "rotation", 0) or each.rotation or 0 for each in annotations)
    boxes, corners = _placed(boxes, np.nan_to_num(np.fromiter(turns, float))[rows], request.rotated_boxes)

    def locate(row: int) -> tuple[str, int | None, str]:
        return where.path, None, f"the box of annotations[{rows[row]}], in {quoted(names[owners[row]])},"

    columns = {"labels": labels[rows], "iscrowd": _flags(annotations, "iscrowd")[rows]}
    if request.rotated_boxes:
        columns["rotated_boxes"] = corners.reshape(-1, 8).astype(np.float32)
    objects = Objects((np.cumsum(present) - 1)[owners], boxes.astype(np.float32), columns, locate)
    index = Index(list(filter(None, paths)), classes, class_ids, objects, sizes=sizes[present], upright=False)
    if all(isinstance(each, int) and abs(each) < 2**63 for each in ids):
        index.image_ids = np.array(ids, np.int64)[present]
    if request.masks:
        objects.segmentations = [bytes(annotations[row].segmentation) for row in rows.tolist()]
    if request.keypoints:
        columns["keypoints"], index.keypoint_pairs = _keypoints(file, annotations, categories)
        columns["keypoints"] = columns["keypoints"][rows]
    return index


def _boxes(file: CocoFile, annotations: Sequence[Any], report: Report) -> tuple[np.ndarray, ...]:
    """Each `bbox`, or else the box around the outline; which have neither; and which say that by `[]`."""
    written = [annotation.bbox or () for annotation in annotations]
    lengths = np.fromiter(map(len, written), np.int64, len(written))
    outlined = file.contents(masks=True, keypoints=False).annotations if (lengths == 0).any() else []
    is_blank = np.zeros(len(written), bool)
    for row in np.flatnonzero(lengths != 4).tolist():
        box = None if lengths[row] else box_around(bytes(outlined[row].segmentation))
        written[row], lengths[row] = box or (0, 0, 0, 0), 4 if box else 0
        if box:
            report.add("odd_label", file.path, f"annotations[{row}] has no bbox, so its outline's is taken")
        elif annotations[row].bbox == () and NO_OUTLINE.fullmatch(outlined[row].segmentation):
            is_blank[row] = True  # as tiling tools write for an empty tile
            report.add("zero_size_box", file.path, f"annotations[{row}] has an empty bbox and no outline")
    boxes = np.fromiter(chain.from_iterable(written), float, 4 * len(written)).reshape(-1, 4)
    return boxes, lengths != 4, is_blank


def _flags(annotations: Sequence[Any], name: str) -> np.ndarray:
    return np.fromiter(map(bool, map(attrgetter(name), annotations)), bool, len(annotations))


def _placed(boxes: np.ndarray, degrees: np.ndarray, with_all_corners: bool) -> tuple[np.ndarray, np.ndarray]:
    """The xyxy boxes around these xywh ones once they are turned, and the corners of those that are."""
    start, end, turned = boxes[:, :2], boxes[:, :2] + boxes[:, 2:], (degrees != 0) | with_all_corners
    centres = (start + end)[turned] / 2
    corners = corners_of(np.column_stack([centres, np.abs(boxes[turned, 2:]), -degrees[turned]]))
    placed = np.hstack([np.minimum(start, end), np.maximum(start, end)])
    placed[turned] = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return placed, corners


def _id(written: int | str) -> int | str:
    """Some tools quote their numbers, and not everywhere."""
    integer = _INTEGER.fullmatch(written) if isinstance(written, str) else None
    return int(integer[1]) if integer else written


def _unique_ids(file: CocoFile, section: str, entries: Sequence[Any]) -> list[int | str]:
    ids = [_id(entry.id) for entry in entries]
    if len(set(ids)) < len(ids):
        first: dict[int | str, int] = {}
        row = next(row for row, each in enumerate(ids) if first.setdefault(each, row) != row)
        raise file.fault(section, row, f"id {ids[row]!r} is also the id of {section}[{first[ids[row]]}]")
    return ids


def _look_up(annotations: Sequence[Any], key: str, table: dict[int | str, int]) -> np.ndarray:
    """Each annotation's `key` through `table`, and -1 where it is absent."""
    written = attrgetter(key)
    found = np.fromiter(map(table.get, map(written, annotations), repeat(-1)), np.int64, len(annotations))
    for row in np.flatnonzero(found < 0).tolist():
        found[row] = table.get(_id(written(annotations[row])), -1)
    return found


def _sizes(file: CocoFile, images: Sequence[Any]) -> np.ndarray:
    sides = chain.from_iterable((image.height or 0, image.width or 0) for image in images)
    sizes = np.fromiter(sides, float, 2 * len(images)).reshape(-1, 2)
    valid = ((sizes >= 0) & (sizes <= MAX_SIDE) & (sizes == np.floor(sizes))).all(axis=1)
    if not valid.all():
        raise file.fault("images", int(valid.argmin()), "width and height are not whole numbers of pixels")
    return (sizes * sizes.all(axis=1, keepdims=True)).astype(np.int32)


def _by_name(categories: Sequence[Category]) -> dict[tuple[str, int], int | str]:
    """Ids in ascending order, by name. A count tells namesakes apart: Roboflow repeats the first name."""
    seen: Counter[str] = Counter()
    ids = {}
    for category in sorted(categories, key=lambda each: (isinstance(_id(each.id), str), _id(each.id))):
        name = tidy(str(category.name))
        ids[name, seen[name]] = _id(category.id)
        seen[name] += 1
    return ids


def _classes(
    file: CocoFile, categories: list[Category], where: JsonFile, request: Request, report: Report
) -> tuple[list[str], list[int | None], dict[int | str, int]]:
    """The classes of all the splits, matched by name: tools number each split's categories anew."""
    _unique_ids(file, "categories", categories)
    for row in (row for row, category in enumerate(categories) if not tidy(str(category.name))):
        raise file.fault("categories", row, "a class name is empty")
    own = _by_name(categories)
    family = {where}
    if where.family is not None and request.classes is None:
        beside = json_files(root_of(where.path), request.files)
        family |= {each for each in beside if each.family == where.family}
    keys: dict[tuple[str, int], object] = {}
    for member in sorted(family, key=lambda each: (not each.split.lower().startswith("train"), each.path)):
        try:
            keys |= own if member == where else _by_name(CocoFile(member.path, request.files).categories())
        except BadFile as error:
            report.add("unknown_classes", member.path, error.problem.message, error.problem.line)
    ids = [own.get(key) for key in keys]
    label_of = {each: label for label, each in enumerate(ids) if each is not None}
    return [name for name, _ in keys], [each if isinstance(each, int) else None for each in ids], label_of


def _keypoints(
    file: CocoFile, annotations: Sequence[Any], categories: list[Category]
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    skeletons = {tuple(map(str, category.keypoints)) for category in categories if category.keypoints}
    if len(skeletons) > 1:
        raise BadFile(file.path, None, "its categories have different keypoints, which one array cannot hold")
    names = skeletons.pop() if skeletons else ()
    count = len(names) or next((len(each.keypoints) // 3 for each in annotations if each.keypoints), 0)
    if not count or (annotations and not any(each.keypoints for each in annotations)):
        raise BadFile(file.path, None, f"has no keypoints, so {option('keypoints', True)} cannot be served")
    points = np.zeros((len(annotations), 3 * count), np.float32)
    for row, annotation in enumerate(annotations):
        if values := annotation.keypoints:
            if len(values) != 3 * count or not all(abs(value) <= MAX_SIDE for value in values):
                raise file.fault("annotations", row, f"keypoints is not {count} finite triples")
            points[row] = values
    return points.reshape(-1, count, 3), _mirror_pairs(names)


def _mirror_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """Pair `left_eye` with `right_eye`, `l_ear` with `r_ear` and `LHip` with `RHip`."""
    sides: dict[str, dict[str, int]] = {}
    for position, name in enumerate(names):
        if side := _SIDE.search(name):
            rest = name[: side.start()] + "|" + name[side.end() :]
            sides.setdefault(rest.lower(), {})[side[0][0].lower()] = position
    return [(pair["l"], pair["r"]) for pair in sides.values() if len(pair) == 2]
