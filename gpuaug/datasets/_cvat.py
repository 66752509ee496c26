"""CVAT's XML for images: boxes, polygons, ellipses, masks, points, skeletons and tags."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuaug.datasets._exports import MAX_BYTES, Entry, Export
from gpuaug.datasets._files import grouped
from gpuaug.datasets._masks import RunLengths
from gpuaug.datasets._report import BadFile, Report, option
from gpuaug.datasets._shapes import Shape, ellipse, outlined, rectangle, turned
from gpuaug.datasets._source import Request
from gpuaug.datasets._text import number, parse_xml, peek, read_bytes, root_tag

_AREAS, _POINTS = ("box", "polygon", "ellipse", "mask"), ("points", "skeleton")


def is_own(path: str) -> bool:
    return root_tag(path) == "annotations" and any(tag in peek(path) for tag in ("<meta", "<image"))


def _entries(path: str, request: Request, report: Report) -> Iterator[Entry]:
    root = parse_xml(read_bytes(path, MAX_BYTES), path, request.files.encoding)
    if (track := root.find("track")) is not None:
        raise BadFile(path, track.sourceline, "holds a video's tracks; export it as 'CVAT for images'")
    has_areas, has_points = (next(root.iter(*tags), None) is not None for tags in (_AREAS, _POINTS))
    if request.keypoints and not has_points:
        raise BadFile(path, None, f"has no points, so {option('keypoints', True)} cannot be served")
    kinds = _AREAS + _POINTS * (request.keypoints or not (has_areas or request.masks))
    parts: dict[str, list[str]] = {}  # of each skeleton
    for label in root.iterfind("meta//label[parent]"):
        parts.setdefault(label.findtext("parent"), []).append(label.findtext("name"))
    for image in root.iterfind("image"):
        name, subset = image.get("name", ""), image.get("subset", "")
        try:
            size = number(image.get("height") or "0"), number(image.get("width") or "0")
        except ValueError as error:
            raise BadFile(path, image.sourceline, str(error)) from None
        drawn = [each for each in image if each.tag != "tag" and each.get("outside") != "1"]
        points_of = _grouped_points(drawn) if "points" in kinds else {}
        attached = set(points_of.values())
        drawn = [each for each in drawn if each not in attached]
        yield Entry(
            [f"{subset}/{name}" if subset else name],
            [each.get("label", "") for each in drawn if each.tag in kinds],
            _objects(drawn, kinds, points_of, parts, size),
            {tag.get("label", ""): True for tag in image.iterfind("tag")} or None,
            size,
            subset,
        )


def _grouped_points(drawn: list[Any]) -> dict[Any, Any]:
    """Points that are grouped with one other shape are its keypoints."""
    groups = grouped((each.get("group_id"), each) for each in drawn if each.get("group_id"))
    pairs = (sorted(group, key=lambda e: e.tag in _POINTS) for group in groups.values() if len(group) == 2)
    return {area: points for area, points in pairs if area.tag in _AREAS and points.tag in _POINTS}


def _objects(
    drawn: list[Any], kinds: tuple[str, ...], points_of: dict[Any, Any], parts: dict[str, Any], size: Any
) -> Iterator[Shape | str]:
    for each in drawn:
        name, line = each.get("label", ""), each.sourceline
        if each.tag not in kinds:
            advice = f", which {option('keypoints', True)} reads" if each.tag in _POINTS else ""
            yield f"the <{each.tag}> on line {line}{advice}"
            continue
        source = each if each.tag in _POINTS else points_of.get(each)
        keypoints = [] if source is None else _keypoints(source, parts)
        if each.tag == "mask":
            shape = _mask(each, size)
        elif each.tag in _AREAS:
            shape = outlined(name, [_ring(each)], line)
        else:  # The box is around the pixels that the points are in, so that one point has an area too.
            seen = np.array([point[:2] for point in keypoints if point[2]] or [(-1, -1)])
            shape = outlined(name, [rectangle(*seen.min(axis=0) - 0.5, *seen.max(axis=0) + 0.5)], line)
        shape.keypoints = keypoints
        yield shape


def _numbers(element: Any, *keys: str) -> list[float]:
    return [number(element.attrib[key]) for key in keys]


def _ring(element: Any) -> np.ndarray:
    degrees = number(element.get("rotation") or "0")  # clockwise, about the centre
    if element.tag == "box":
        left, top, right, bottom = _numbers(element, "xtl", "ytl", "xbr", "ybr")
        return rectangle(left, top, right, bottom, degrees)
    if element.tag == "ellipse":
        return turned(ellipse(*_numbers(element, "rx", "ry")), degrees) + _numbers(element, "cx", "cy")
    return np.array([[*map(number, point.split(","))] for point in element.attrib["points"].split(";")])


def _keypoints(element: Any, parts: dict[str, list[str]]) -> list[tuple[float, ...]]:
    """With COCO's visibility. A skeleton's are in the order in which the task declares them."""
    if element.tag == "points":
        visibility = 0 if element.get("outside") == "1" else 1 if element.get("occluded") == "1" else 2
        return [(x, y, visibility) if visibility else (0, 0, 0) for x, y in _ring(element).tolist()]
    own = {each.get("label"): _keypoints(each, parts)[0] for each in element.iterfind("points")}
    return [own.get(name, (0, 0, 0)) for name in parts.get(element.get("label"), own)]


def _mask(element: Any, size: tuple[float, float]) -> Shape:
    x, y, width, height = map(int, _numbers(element, "left", "top", "width", "height"))
    counts = [int(count) for count in element.attrib["rle"].split(",")]
    if sum(counts) != width * height or min(*counts, width - 1) < 0 or width > size[1] or height > size[0]:
        raise ValueError(f"the run lengths on line {element.sourceline} do not fit their box and the image")
    outline = RunLengths((height, width), counts, by_rows=True, origin=(x, y))
    return Shape(element.get("label", ""), (x, y, x + width, y + height), element.sourceline, outline=outline)


find = Export("cvat", (".xml",), is_own, _entries, has_splits=True).find
