"""Label Studio's own exports: JSON, JSON-MIN and CSV. Its coordinates are percentages."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from gpuaug.datasets import _shapes
from gpuaug.datasets._csv import parse_sheet
from gpuaug.datasets._exports import Entry, Export
from gpuaug.datasets._files import is_image, parts
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._source import Request
from gpuaug.datasets._text import MAX_LIST_BYTES, number, parse_json, peek, read_json

_EXPORT = re.compile(
    r'\s*\[\s*\{(?=.*"(annotations|completions)"\s*:\s*\[)(?=.*"(result|data)"\s*:)'
    r"|(?=.*annotation[_ ]?id).*(annotator|lead[_ ]?time)",
    re.S | re.I,
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_HOUSEKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_SHAPES = ("x", "points", "rle")


def is_export(path: str) -> bool:
    return _EXPORT.match(start := peek(path)) is not None and '"images"' not in start[:256]


def _entries(path: str, request: Request, report: Report) -> Iterator[Entry]:
    if path.lower().endswith(".json"):
        tasks = parse_json(read_json(path, request.files.encoding), list[dict[str, Any]], path)
    else:
        text = request.files.text(path, MAX_LIST_BYTES)
        sheet = parse_sheet(text, path, lambda row: any(map(is_image, row)))
        tasks = [{k.lower().replace(" ", "_"): v for k, v in each.items()} for _, each in sheet.records()]
    entries: dict[str, Entry] = {}
    chosen = _fields_of_choices(tasks, path, request)
    for position, task in enumerate(tasks, 1):
        try:
            versions = [(image, _entry(_path_of(image), *rest)) for image, *rest in _versions(task, chosen)]
        except (AttributeError, KeyError, TypeError) as error:
            message = f"task {position} names no image, or is not as Label Studio writes"
            raise BadFile(path, None, message) from error
        if not versions:
            report.add("unlabelled_image", path, f"task {position} has no annotation")
        for image, entry in versions:
            if image in entries:
                report.add("several_annotations", path, f"{quoted(image)} is annotated more than once")
            entries[image] = entry
    yield from entries.values()


def _entry(image: str, regions: list[dict[str, Any]], choices: list[str]) -> Entry:
    """A region has the keys of its result's `value`, and `original_width` and `original_height`."""
    spellings = image, _UPLOAD_PREFIX.sub("", (parts(image) or [""])[-1])
    classes = [name for region in regions if "keypointlabels" not in region for name in _names(region)]
    return Entry(spellings, classes, map(_object, regions), dict.fromkeys(choices, True) or None)


def _fields_of_choices(entries: list[dict[str, Any]], path: str, request: Request) -> list[str]:
    """JSON-MIN and CSV put the choices among the tasks' own data."""
    flat = [entry for entry in entries if not isinstance(entry.get("data"), dict)]
    values = [(key, value) for entry in flat for key, value in entry.items() if key not in _HOUSEKEEPING]
    if request.label_columns or any(isinstance(value, list) for _, value in values):
        return request.label_columns or []
    texts = ((key, name) for key, value in values for name in _choices(value))
    fields = sorted({key for key, name in texts if key != "image" and not is_image(_path_of(name))})
    named = [key for key in fields if key in ("choice", "label", "class")] or fields
    if len(named) > 1:
        advice = f"name any of {some(fields)} with {option('label_columns')}"
        raise BadFile(path, None, f"it is not clear which field holds the classes; {advice}")
    return named


def _versions(entry: dict[str, Any], chosen: list[str]) -> Iterator[tuple[str, Any, Any]]:
    """The image, regions and choices of each annotation that counts, with the ground truth last."""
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
            yield image, regions, choices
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
        yield image, regions, [name for each in whole for name in _choices(each)]


def _choices(value: Any) -> list[str]:
    if isinstance(value, dict):
        return value.get("choices", [])
    return [value] if value and isinstance(value, str) else []


def _path_of(address: str) -> str:
    return unquote(address.rpartition("?d=")[2].partition("?")[0])


def _names(region: dict[str, Any]) -> list[str]:
    return [str(name) for key, value in region.items() if key.endswith("labels") for name in value]


def _object(region: dict[str, Any]) -> _shapes.Shape | str:
    if "rle" in region:
        raise ValueError(
            f"brush labels are not read; export them as PNG masks, for {option('format', 'masks')}"
        )
    if "keypointlabels" in region:
        return "a region is a keypoint"
    if region.get("image_rotation"):
        raise ValueError("it was labelled on a turned image, which cannot be followed")
    if len(names := _names(region)) != 1:
        raise ValueError(f"a region needs one label, but has {some(names) or 'none'}")
    return _shapes.outlined(names[0], [_ring(region) / 100])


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


find = Export(
    "label_studio", (".json", ".csv", ".tsv"), is_export, _entries, is_normalised=True, is_upright=True
).find
