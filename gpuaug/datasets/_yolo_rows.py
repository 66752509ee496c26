"""The text files that YOLO and Darknet share: one of objects for each image, and one of class names."""

import re
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from gpuaug.datasets._files import Files
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._text import class_name, number, rows

MAX_CLASSES = 100_000
# Converters leave boxes hanging over the edge, but a value this far out is in pixels.
LOWEST, HIGHEST = -0.5, 1.5
_MOST_FAULTS_A_FILE = 100
_POSE_ADVICE = "; rows with keypoints need kpt_shape in the dataset's YAML"
_SEPARATING_COMMA = re.compile(r",\s|\s,")
PLAIN_BOXES = re.compile(rb"(?:\d{1,5}+(?: \d\.?+\d*+(?:e-\d\d)?+){4} ?+(?:\r?+\n|\Z))++")
"""A file as programs write it, which needs no reading row by row."""


@dataclass(slots=True)
class Row:
    """`box` is normalised xyxy. `points` are the values after the class, or a pose's after its box."""

    line: int
    label: int
    box: tuple[float, float, float, float]
    points: list[float]


def read_rows(
    path: str, ids: Container[int], keypoint_columns: int, files: Files, report: Report
) -> list[Row]:
    """A file's objects. Each faulty row goes to `report`."""
    found, faults = [], 0
    for line, row in rows(files.text(path)):
        try:
            parsed, oddity = _parse(line, row, ids, keypoint_columns)
        except ValueError as error:
            is_last = (faults := faults + 1) == _MOST_FAULTS_A_FILE
            report.problems.append(
                BadFile(path, line, f"{error}{'; the rest is not read' * is_last}").problem
            )
            if is_last:
                break
        else:
            found.append(parsed)
            if oddity:
                report.add("odd_label", path, oddity, line)
    return found


def _fields(row: str) -> list[str]:
    row = row.partition("#")[0].replace(";", " ").replace('"', "")
    if "," in row and ("." in row or _SEPARATING_COMMA.search(row)) and len(row.split()) != 5:
        return row.replace(",", " ").split()
    return [field.rstrip(",").replace(",", ".") for field in row.split()]


def _parse(line: int, row: str, ids: Container[int], keypoint_columns: int) -> tuple[Row, str]:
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
    values, points = (
        (values[:4], values[4:]) if is_pose else (values, values[: len(values) * (len(values) > 4)])
    )
    if label % 1 or int(label) not in ids:
        known = (
            "a whole number from 0" + f" to {len(ids) - 1}" * (len(ids) < MAX_CLASSES)
            if isinstance(ids, range)
            else "one of the ids in `names`"
        )
        raise ValueError(f"unknown class id {quoted(fields[0])}: it must be {known}")
    if min(values) <= LOWEST or max(values) >= HIGHEST:
        worst = max(values, key=lambda value: abs(value - 0.5))
        advice = (
            _POSE_ADVICE
            if worst == 2 and len(values) > 4
            else ": divide pixel coordinates by the image's size"
        )
        raise ValueError(f"{worst:g} is not between 0 and 1{advice}")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Row(line, int(label), (min(xs), min(ys), max(xs), max(ys)), points), oddity
    x, y, width, height = values
    if width < 0 or height < 0:
        width, height, oddity = abs(width), abs(height), "the box has a negative width or height"
    return Row(
        line, int(label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), points
    ), oddity


def could_be_poses(polygons: list[list[float]]) -> bool:
    """Whether these are as likely boxes with keypoints: all alike, inside their box, and not all convex."""
    if len(set(map(len, polygons))) != 1 or len(polygons[0]) < 6:
        return False
    values = np.array(polygons)
    sides = np.diff(corners := values.reshape(len(values), -1, 2), axis=1, append=corners[:, :1])
    turns = sides[..., 0] * np.roll(sides[..., 1], 1, axis=1) - sides[..., 1] * np.roll(
        sides[..., 0], 1, axis=1
    )
    if ((turns >= -1e-9).all(axis=1) | (turns <= 1e-9).all(axis=1)).all():
        return False
    centre, half = values[:, None, :2], values[:, None, 2:4] / 2
    for width in (width for width in (2, 3) if (values.shape[1] - 4) % width == 0):
        points = values[:, 4:].reshape(len(values), -1, width)
        inside = (np.abs(points[..., :2] - centre) <= half * 1.2).all(axis=2) | ~points[..., :2].any(axis=2)
        if (
            inside.mean() >= 0.95
            and (np.abs(centre - 0.5) + half <= 0.52).all()
            and np.isin(points[..., 2:], (0, 1)).all()
        ):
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
