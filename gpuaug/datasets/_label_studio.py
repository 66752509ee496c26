"""Label Studio's own exports: JSON, JSON-MIN and CSV. Its coordinates are percentages."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from gpuaug.datasets import _shapes
from gpuaug.datasets._csv import parse_sheet
from gpuaug.datasets._files import is_image, parts
from gpuaug.datasets._index import Index
from gpuaug.datasets._json import JsonText
from gpuaug.datasets._pictures import Pictures
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._shapes import Labelled, Shape
from gpuaug.datasets._source import Request, Source, label_files, label_files_beside, name_splits
from gpuaug.datasets._text import MAX_LIST_BYTES, class_name, number, peek, tidy

_EXPORT = re.compile(
    r'\s*\[\s*\{(?=.*"(annotations|completions)"\s*:\s*\[)(?=.*"(result|data)"\s*:)'
    r"|(?=.*annotation[_ ]?id).*(annotator|lead[_ ]?time)",
    re.S | re.I,
)
_SUFFIXES = (".json", ".csv", ".tsv")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_HOUSEKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_SHAPES = ("x", "points", "rle")


@dataclass
class _Task:
    """One image's results. Each has the keys of its `value`, and `original_width` and `original_height`."""

    image: str
    regions: list[dict[str, Any]]
    choices: list[str]


def is_export(path: str) -> bool:
    return _EXPORT.match(start := peek(path)) is not None and '"images"' not in start[:256]


def find(path: str, request: Request) -> Source | None:
    found = label_files(path, request.files, _SUFFIXES)
    exports = [*filter(is_export, found)]
    if not exports:
        return None
    top = path if os.path.isdir(path) else os.path.dirname(path)
    splits = name_splits(exports, top)

    def read(split: str, report: Report) -> Index:
        beside = filter(is_export, label_files_beside(path, request.files, _SUFFIXES))
        tasks = {
            each: _tasks(each, request, report if each == splits[split] else Report())
            for each in (*exports, *beside)
        }
        return _index(
            splits[split], split, tasks, Pictures.under(request.images or top, request.files), request, report
        )

    return Source("label_studio", path, list(splits), read, exports.__contains__)


def _tasks(path: str, request: Request, report: Report) -> list[_Task]:
    if path.lower().endswith(".json"):
        entries = JsonText(path, request.files, report).parse(list[dict[str, Any]])
    else:
        text = request.files.text(path, report, MAX_LIST_BYTES)
        sheet = parse_sheet(text, path, lambda cells: any(is_image(cell) for cell in cells))
        keys = [name.lower().replace(" ", "_") for name in sheet.header]
        entries = [
            dict(zip(keys, (_cell(cell, path, line) for cell in cells), strict=False))
            for line, cells in sheet.rows
        ]
    tasks: dict[str, _Task] = {}
    chosen = _fields_of_choices(entries, path, request)
    for position, entry in enumerate(entries, 1):
        try:
            versions = list(_versions(entry, chosen))
        except (AttributeError, KeyError, TypeError) as error:
            raise BadFile(
                path, None, f"task {position} names no image, or is not as Label Studio writes"
            ) from error
        if not versions:
            report.add("unlabelled_image", path, f"task {position} has no annotation")
        for task in versions:
            if task.image in tasks:
                report.add("several_annotations", path, f"{quoted(task.image)} is annotated more than once")
            tasks[task.image] = task
    return list(tasks.values())


def _cell(text: str, path: str, line: int) -> Any:
    if not text.startswith(("[{", '{"')):
        return text
    try:
        return msgspec.json.decode(text.replace("\xa0", " "))
    except msgspec.DecodeError as error:
        raise BadFile(path, line, f"the cell {quoted(text)} is not valid JSON: {error}") from None


def _fields_of_choices(entries: list[dict[str, Any]], path: str, request: Request) -> list[str]:
    """JSON-MIN and CSV put the choices among the tasks' own data."""
    flat = [entry for entry in entries if not isinstance(entry.get("data"), dict)]
    values = [(key, value) for entry in flat for key, value in entry.items() if key not in _HOUSEKEEPING]
    if request.label_columns or any(isinstance(value, list) for _, value in values):
        return request.label_columns or []
    fields = sorted(
        {
            key
            for key, value in values
            if key != "image" and any(not is_image(_path_of(name)) for name in _choices(value))
        }
    )
    named = [key for key in fields if key in ("choice", "label", "class")] or fields
    if len(named) > 1:
        advice = f"name any of {some(fields)} with {option('label_columns')}"
        raise BadFile(path, None, f"it is not clear which field holds the classes; {advice}")
    return named


def _versions(entry: dict[str, Any], chosen: list[str]) -> Iterator[_Task]:
    """Each annotation that counts, with the ground truth last."""
    data = entry["data"] if isinstance(entry.get("data"), dict) else entry
    texts = [value for value in data.values() if isinstance(value, str)]
    image = next((text for text in (data.get("image"), *texts) if text and is_image(_path_of(text))), None)
    image = image or data["image"]
    if data is entry:
        values = [value for key, value in entry.items() if key not in _HOUSEKEEPING and value != image]
        regions = [
            each for value in values if isinstance(value, list) for each in value if isinstance(each, dict)
        ]
        choices = [each for key in chosen for each in _choices(entry.get(key))]
        if entry.get("annotation_id") not in ("", None) or regions or choices:
            yield _Task(image, regions, choices)
        return
    annotations = [
        a for a in entry.get("annotations") or entry.get("completions") or () if not a.get("was_cancelled")
    ]
    for annotation in sorted(annotations, key=lambda each: bool(each.get("ground_truth"))):
        merged: dict[Any, dict[str, Any]] = {}  # A shape and its label may be two results with one id.
        for position, result in enumerate(annotation["result"]):
            merged.setdefault(result.get("id", position), {}).update(result, **result.get("value", {}))
        regions = [each for each in merged.values() if not each.keys().isdisjoint(_SHAPES)]
        whole = (each for each in merged.values() if each not in regions)
        yield _Task(image, regions, [name for each in whole for name in _choices(each)])


def _choices(value: Any) -> list[str]:
    return (
        value.get("choices", [])
        if isinstance(value, dict)
        else [value] * (isinstance(value, str) and bool(value))
    )


def _path_of(address: str) -> str:
    return unquote(address.rpartition("?d=")[2].partition("?")[0])


def _name_of(region: dict[str, Any]) -> str:
    names = [name for key, value in region.items() if key.endswith("labels") for name in value]
    if len(names) != 1:
        raise ValueError(f"a region needs one label, but has {some(map(str, names)) or 'none'}")
    return class_name(str(names[0]))


def _index(
    path: str,
    split: str,
    exports: dict[str, list[_Task]],
    pictures: Pictures,
    request: Request,
    report: Report,
) -> Index:
    every = [task for tasks in exports.values() for task in tasks]
    has_shapes, images = any(task.regions for task in every), []
    for task in exports[path]:
        written = image = _path_of(task.image)
        try:
            spellings = (written, _UPLOAD_PREFIX.sub("", (parts(written) or [""])[-1]))
            found = (pictures.find(name, os.path.dirname(path), split) for name in spellings)
            if not (image := next(filter(None, found), "")):
                report.add("missing_image", path, f"no image {quoted(written)} in {pictures.top}")
            elif has_shapes:
                images.append(Labelled(image, shapes=list(_objects(path, task, request, report))))
            elif task.choices:
                images.append(Labelled(image, names=[class_name(name) for name in task.choices]))
            else:
                report.add("unlabelled_image", image, "has no choice")
        except (ValueError, TypeError, KeyError) as error:
            reason = f"a region lacks {error}" if isinstance(error, KeyError) else error
            report.reject(image, BadFile(path, None, f"{quoted(written)}: {reason}"))
    if has_shapes:
        if chosen := next((task for task in exports[path] if task.choices), None):
            message = f"choices for whole images, such as {quoted(chosen.choices[0])}, beside its regions"
            report.add("unread_labels", path, message)
        regions = (region for task in every for region in task.regions if "keypointlabels" not in region)
        names = {
            tidy(str(n)) for r in regions for key, value in r.items() if key.endswith("labels") for n in value
        }
        return _shapes.index_of_shapes(images, names, request, normalised=True)
    classes = _shapes.ordered(tidy(name) for task in every for name in task.choices)
    return _shapes.index_of_classes(images, *classes, several=any(len(task.choices) > 1 for task in every))


def _objects(path: str, task: _Task, request: Request, report: Report) -> Iterator[Shape]:
    for position, region in enumerate(task.regions, 1):
        what = f"region {position} of {quoted(_path_of(task.image).rpartition('/')[2])}"
        if "rle" in region:
            raise ValueError(
                f"brush labels are not read; export them as PNG masks, for {option('format', 'masks')}"
            )
        if "keypointlabels" in region:
            report.add("not_an_object", path, f"{what} is a keypoint")
            continue
        if region.get("image_rotation"):
            raise ValueError("it was labelled on a turned image, which cannot be followed")
        yield Shape(_name_of(region), [_ring(region) / 100], (path, None, what))


def _ring(region: dict[str, Any]) -> np.ndarray:
    if "points" in region:
        return np.array(region["points"], float)
    x, y = _numbers(region, "x", "y")
    if "radiusX" in region:
        ring = _shapes.ellipse(*_numbers(region, "radiusX", "radiusY"))
    else:
        ring = _shapes.rectangle(0, 0, *_numbers(region, "width", "height"))
    if degrees := number(str(region.get("rotation") or 0)):  # about x and y, and in pixels
        size = np.array(_numbers(region, "original_width", "original_height"))
        ring = _shapes.turned(ring * size, degrees) / size
    return ring + np.array([x, y])


def _numbers(region: dict[str, Any], *keys: str) -> list[float]:
    return [number(str(region[key])) for key in keys]
