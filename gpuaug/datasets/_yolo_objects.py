"""A split's label files as arrays, with their polygons, keypoints or rotated boxes on request."""

import io
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from gpuaug.datasets._index import Objects
from gpuaug.datasets._report import ERROR, BadFile, Report, option
from gpuaug.datasets._source import Request
from gpuaug.datasets._text import MAX_LABEL_BYTES, read_bytes
from gpuaug.datasets._yolo_rows import HIGHEST, PLAIN_BOXES, Row, could_be_poses, read_rows

Pairs = list[tuple[str, str | None]]
"""Each image, with its label file if it has one."""


def read_objects(
    pairs: Pairs, ids: Collection[int], keypoint_shape: tuple[int, int], request: Request, report: Report
) -> Objects:
    """Their labels are the files' own ids. `keypoint_shape` is zeros where none is declared."""
    is_plain = not (request.masks or request.keypoints or request.rotated_boxes)
    table, left = _plain_boxes(pairs, ids, report) if is_plain else (np.zeros((0, 7)), range(len(pairs)))
    owners: list[int] = []
    rows: list[Row] = []
    for owner in report.track(left):
        photo, label = pairs[owner]
        found = _rows_of(photo, label, ids, keypoint_shape[0] * keypoint_shape[1], request, report)
        owners += [owner] * len(found)
        rows += found
    if rows:
        others = [(owner, row.line, row.label, *row.box) for owner, row in zip(owners, rows, strict=True)]
        table = np.concatenate([table, others])
        table = table[table[:, 0].argsort(kind="stable")]
    image, line = table[:, :2].astype(np.int64).T

    def locate(row: int) -> tuple[str, int | None, str]:
        return str(pairs[image[row]][1]), line.item(row), "the box"

    columns = {"labels": table[:, 2].astype(np.int64)}
    objects = Objects(image, table[:, 3:].astype(np.float32), columns, locate, normalised=True)
    if (
        is_plain
        and not keypoint_shape[0]
        and len(rows) == len(table)
        and could_be_poses([row.points for row in rows])
    ):
        raise BadFile(
            *locate(0)[:2],
            "these rows could be polygons, or boxes with keypoints. Give kpt_shape in the dataset's YAML for "
            f"keypoints, or pass {option('masks', True)} for polygons",
        )
    if not is_plain:
        _add_shapes(objects, rows, pairs, keypoint_shape, request, report)
    return objects


def _plain_boxes(pairs: Pairs, ids: Collection[int], report: Report) -> tuple[np.ndarray, Sequence[int]]:
    """Each row's image, line, id and corners in the files that are beyond doubt; and the other images."""
    texts, owners = [], []
    for owner, (_, label) in enumerate(report.track(pairs)):
        with suppress(BadFile):  # `read_rows` meets it again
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
    image: str,
    label: str | None,
    ids: Collection[int],
    keypoint_columns: int,
    request: Request,
    report: Report,
) -> list[Row]:
    if label is None:
        report.add("missing_labels", image, "no label file")
        return []
    before, found = len(report.problems), []
    try:
        found = read_rows(label, ids, keypoint_columns, request.files, report)
    except BadFile as error:
        report.problems.append(error.problem)
    for row in found if request.rotated_boxes else ():
        if len(row.points) not in (0, 8):
            message = f"has {len(row.points) // 2} corners, and {option('rotated_boxes', True)} needs four"
            report.problems.append(BadFile(label, row.line, message).problem)
    if faults := [each for each in report.problems[before:] if each.kind == ERROR]:
        report.rejected[image] = faults
        return []
    if not found and len(report.problems) == before:
        report.add("empty_labels", label, "is empty")
    return found


def _add_shapes(
    objects: Objects,
    rows: list[Row],
    pairs: Pairs,
    keypoint_shape: tuple[int, int],
    request: Request,
    report: Report,
) -> None:
    count, width = keypoint_shape
    name = "keypoints" if request.keypoints else "masks" if request.masks else "rotated_boxes"
    if rows and (
        bool(count) != request.keypoints or not any(row.points for row in rows) or (count and request.masks)
    ):
        lack = "its YAML has no kpt_shape" if request.keypoints and not count else "its rows hold none"
        raise BadFile(objects.locate(0)[0], None, f"{option(name, True)} cannot be served: {lack}")
    if request.keypoints:
        points = np.array([row.points or [0] * (count * width) for row in rows], np.float32)
        points = points.reshape(len(rows), count, width or 3)
        if width == 2:  # Without a flag, a point is missing where it is negative or at the origin.
            is_there: Any = (points >= 0).all(axis=2) & points.any(axis=2)
            points = np.dstack([points, np.ones(points.shape[:2], np.float32)]) * is_there[..., None]
        objects.columns["keypoints"] = points
    if request.rotated_boxes:
        corners = [row.points or [row.box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)] for row in rows]
        objects.columns["rotated_boxes"] = np.array(corners, np.float32).reshape(-1, 8)
    if request.masks:
        objects.segmentations = [msgspec.json.encode([row.points]) for row in rows]
        for at in (at for at, row in enumerate(rows) if not row.points):
            path, line, _ = objects.locate(at)
            fault = BadFile(path, line, f"is a box, and {option('masks', True)} needs a polygon")
            report.reject(pairs[objects.owners[at]][0], fault)
