"""The text files that YOLO and Darknet share: one of objects for each image, and one of class names."""

import io
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from gpuaug.datasets._files import Files
from gpuaug.datasets._index import Objects
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._source import Request
from gpuaug.datasets._text import MAX_LABEL_BYTES, class_name, number, read_bytes, rows

MAX_CLASSES = 100_000
# Converters leave boxes hanging over the edge, but a value this far out is in pixels.
LOWEST, HIGHEST = -0.5, 1.5
_MOST_FAULTS_A_FILE = 100
_POSE_ADVICE = "; rows with keypoints need kpt_shape in the dataset's YAML"
_SEPARATING_COMMA = re.compile(r",\s|\s,")
PLAIN_BOXES = re.compile(rb"(?:\d{1,5}+(?: \d\.?+\d*+(?:e-\d\d)?+){4} ?+(?:\r?+\n|\Z))++")
"""A file as programs write it, which needs no reading row by row."""
Pairs = list[tuple[str, str | None]]
"""Each image, with its label file if it has one."""


@dataclass(slots=True)
class Row:
    """`box` is normalised xyxy. `points` are the values after the class, or a pose's after its box."""

    line: int
    label: int
    box: tuple[float, float, float, float]
    points: list[float]


def _fields(row: str) -> list[str]:
    row = row.partition("#")[0].replace(";", " ").replace('"', "")
    if "," in row and ("." in row or _SEPARATING_COMMA.search(row)) and len(row.split()) != 5:
        return row.replace(",", " ").split()
    return [field.rstrip(",").replace(",", ".") for field in row.split()]


def _parse(line: int, row: str, ids: Collection[int], keypoint_columns: int) -> tuple[Row, str]:
    fields, oddity = _fields(row), ""
    is_pose = keypoint_columns > 0 and len(fields) == 5 + keypoint_columns
    if len(fields) >= 6 and len(fields) % 2 == 0 and number(fields[0]) % 1:
        raise ValueError(f"{quoted(row)} looks like a polygon with no class; start each row with a class id")
    if len(fields) == 6 and not is_pose and 0 < number(fields[5]) <= 1:
        fields, oddity = fields[:5], "the sixth value is taken for a confidence"
    if not is_pose and (len(fields) < 5 or len(fields) % 2 == 0 or (keypoint_columns and len(fields) != 5)):
        more = f"{keypoint_columns} keypoint values" if keypoint_columns else "or a class and a polygon"
        advice = _POSE_ADVICE * (not keypoint_columns and len(fields) > 6)
        raise ValueError(
            f"expected `class x y width height`, {more}; got {len(fields)} in {quoted(row)}{advice}"
        )
    label, *values = map(number, fields)
    points = values[4:] if is_pose else values if len(values) > 4 else []
    values = values[:4] if is_pose else values
    if label % 1 or int(label) not in ids:
        known = "a whole number from 0" + f" to {len(ids) - 1}" * (len(ids) < MAX_CLASSES)
        known = known if isinstance(ids, range) else "one of the ids in `names`"
        raise ValueError(f"unknown class id {quoted(fields[0])}: it must be {known}")
    if min(values) <= LOWEST or max(values) >= HIGHEST:
        worst = max(values, key=lambda value: abs(value - 0.5))
        is_flag = worst == 2 and len(values) > 4
        advice = _POSE_ADVICE if is_flag else ": divide pixel coordinates by the image's size"
        raise ValueError(f"{worst:g} is not between 0 and 1{advice}")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Row(line, int(label), (min(xs), min(ys), max(xs), max(ys)), points), oddity
    x, y, width, height = values
    if width < 0 or height < 0:
        width, height, oddity = abs(width), abs(height), "the box has a negative width or height"
    box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Row(line, int(label), box, points), oddity


def _could_be_poses(polygons: list[Row]) -> bool:
    """Whether these are as likely boxes with keypoints: all alike, inside their box, and not all convex."""
    if len({len(row.points) for row in polygons}) != 1 or len(polygons[0].points) < 6:
        return False
    values = np.array([row.points for row in polygons])
    sides = np.diff(corners := values.reshape(len(values), -1, 2), axis=1, append=corners[:, :1])
    before = np.roll(sides, 1, axis=1)
    turns = sides[..., 0] * before[..., 1] - sides[..., 1] * before[..., 0]
    if ((turns >= -1e-9).all(axis=1) | (turns <= 1e-9).all(axis=1)).all():
        return False
    centre, half = values[:, None, :2], values[:, None, 2:4] / 2
    for width in (width for width in (2, 3) if (values.shape[1] - 4) % width == 0):
        points = values[:, 4:].reshape(len(values), -1, width)
        inside = (np.abs(points[..., :2] - centre) <= half * 1.2).all(axis=2) | ~points[..., :2].any(axis=2)
        are_boxes = (np.abs(centre - 0.5) + half <= 0.52).all()
        if are_boxes and inside.mean() >= 0.95 and np.isin(points[..., 2:], (0, 1)).all():
            return True
    return False


def whole_number(text: str) -> int:
    """A count or an id in a description. Raises `ValueError` with the reason."""
    value = number(text)
    if value % 1 or not 0 <= value <= MAX_CLASSES:
        raise ValueError(f"{quoted(text)} is not a whole number from 0 to {MAX_CLASSES:,}")
    return int(value)


def read_names(path: str, count: int | None, files: Files) -> list[str]:
    """One name a line. `count`, where it is known, settles whether blank lines were meant as classes."""
    names: list[str] = []
    gap = None
    for line, row in enumerate(files.text(path).split("\n"), 1):
        if not row.strip():
            gap = gap or line
        # `#` and `#1` are names in sets of characters and of parts.
        elif not row.lstrip().startswith("# "):
            if gap and count is None:
                raise BadFile(path, gap, "a blank line may or may not take a class id; remove it or name it")
            try:
                names.append(class_name(row))
            except ValueError as error:
                raise BadFile(path, line, str(error)) from None
    if not names or count not in (None, len(names)):
        expected = "" if count is None else f", but the dataset declares {count}"
        raise BadFile(path, None, f"names {len(names)} classes{expected}")
    return names


def read_objects(
    pairs: Pairs, ids: Collection[int], keypoint_shape: tuple[int, int], request: Request, report: Report
) -> Objects:
    """Their labels are the files' own ids. `keypoint_shape` is zeros where none is declared."""
    is_plain = not (request.masks or request.keypoints or request.rotated_boxes)
    table, left = _plain_boxes(pairs, ids, report) if is_plain else (np.zeros((0, 7)), range(len(pairs)))
    owners: list[int] = []
    parsed: list[Row] = []
    for owner in report.track(left):
        photo, label = pairs[owner]
        if label is None:
            report.add("missing_labels", photo, "no label file")
            continue
        found = _rows_of(photo, label, ids, keypoint_shape[0] * keypoint_shape[1], request, report)
        owners += [owner] * len(found)
        parsed += found
    if parsed:
        others = [(owner, row.line, row.label, *row.box) for owner, row in zip(owners, parsed, strict=True)]
        table = np.concatenate([table, others])
        table = table[table[:, 0].argsort(kind="stable")]
    image, line = table[:, :2].astype(np.int64).T

    def locate(row: int) -> tuple[str, int | None, str]:
        return str(pairs[image[row]][1]), line.item(row), "the box"

    columns = {"labels": table[:, 2].astype(np.int64)}
    objects = Objects(image, table[:, 3:].astype(np.float32), columns, locate, normalised=True)
    if not is_plain:
        _add_shapes(objects, parsed, keypoint_shape, request)
    elif not keypoint_shape[0] and len(parsed) == len(table) and _could_be_poses(parsed):
        advice = f"Give kpt_shape in the YAML for keypoints, or pass {option('masks', True)} for polygons"
        raise BadFile(*locate(0)[:2], f"these rows could be polygons, or boxes with keypoints. {advice}")
    return objects


def _plain_boxes(pairs: Pairs, ids: Collection[int], report: Report) -> tuple[np.ndarray, Sequence[int]]:
    """Each row's image, line, id and corners in the files that are beyond doubt; and the other images."""
    texts, owners = [], []
    for owner, (_, label) in enumerate(report.track(pairs)):
        with suppress(BadFile):  # `_rows_of` meets it again
            if label and PLAIN_BOXES.fullmatch(data := read_bytes(label, MAX_LABEL_BYTES)):
                texts.append(data.rstrip())
                owners.append(owner)
    counts = np.array([text.count(b"\n") + 1 for text in texts], np.int64)
    values = np.loadtxt(io.BytesIO(b"\n".join(texts)), ndmin=2) if texts else np.zeros((0, 5))
    image = np.array(owners, np.int64).repeat(counts)
    line = np.arange(len(values)) - (counts.cumsum() - counts).repeat(counts) + 1
    is_read = np.zeros(len(pairs), bool)
    is_read[owners] = True
    is_read[image[~np.isin(values[:, 0], list(ids)) | (values[:, 1:] >= HIGHEST).any(axis=1)]] = False
    centre, half = values[:, 1:3], values[:, 3:] / 2
    table = np.column_stack([image, line, values[:, 0], centre - half, centre + half])
    return table[is_read[image]], np.flatnonzero(~is_read).tolist()


def _rows_of(
    image: str, label: str, ids: Collection[int], keypoint_columns: int, request: Request, report: Report
) -> list[Row]:
    """A file's objects, or none if any row is faulty."""
    found, faults = [], []
    try:
        written = rows(request.files.text(label))
    except BadFile as error:
        written, faults = iter(()), [error]
    for line, row in written:
        try:
            parsed, oddity = _parse(line, row, ids, keypoint_columns)
            if request.rotated_boxes and len(parsed.points) not in (0, 8):
                raise ValueError(
                    f"has {len(parsed.points) // 2} corners; {option('rotated_boxes', True)} needs four"
                )
        except ValueError as error:
            is_last = len(faults) + 1 == _MOST_FAULTS_A_FILE
            faults.append(BadFile(label, line, f"{error}{'; the rest is not read' * is_last}"))
            if is_last:
                break
        else:
            found.append(parsed)
            if oddity:
                report.add("odd_label", label, oddity, line)
    for fault in faults:
        report.reject(image, fault)
    if not found and not faults:
        report.add("empty_labels", label, "is empty")
    return [] if faults else found


def _add_shapes(
    objects: Objects, parsed: list[Row], keypoint_shape: tuple[int, int], request: Request
) -> None:
    count, width = keypoint_shape
    name = "keypoints" if request.keypoints else "masks" if request.masks else "rotated_boxes"
    is_served = bool(count) == request.keypoints and not (count and request.masks)
    if parsed and not (is_served and any(row.points for row in parsed)):
        lack = "its YAML has no kpt_shape" if request.keypoints and not count else "its rows hold none"
        raise BadFile(objects.locate(0)[0], None, f"{option(name, True)} cannot be served: {lack}")
    if request.keypoints:
        points = np.array([row.points or [0] * (count * width) for row in parsed], np.float32)
        points = points.reshape(len(parsed), count, width or 3)
        if width == 2:  # Without a flag, a point is missing where it is negative or at the origin.
            is_there: Any = (points >= 0).all(axis=2) & points.any(axis=2)
            points = np.dstack([points, np.ones(points.shape[:2], np.float32)]) * is_there[..., None]
        objects.columns["keypoints"] = points
    if request.rotated_boxes:
        corners = [row.points or [row.box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)] for row in parsed]
        objects.columns["rotated_boxes"] = np.array(corners, np.float32).reshape(-1, 8)
    if request.masks:
        objects.segmentations = [msgspec.json.encode([row.points]) for row in parsed]
