"""Which columns of a label table name the image, the classes and the box. What is in doubt is asked for."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from gpuaug.datasets._csv import BOXES, PROSE, Sheet
from gpuaug.datasets._files import is_image
from gpuaug.datasets._pictures import Pictures
from gpuaug.datasets._report import BadFile, option, quoted, some
from gpuaug.datasets._source import Request, is_split

_IMAGE = re.compile(r"(image|img|file|photo|picture)?(name|id|path|file|filename)?|idcode|frame|fname")
_LABEL = re.compile(
    r"(label|class|classe|category|categorie|target|tag|breed|species|diagnosis|attribute)s?(name|ids?)?"
)
_COORDINATE = re.compile(r"(b?box)?([xy](\d|min|max|start|end)?|(min|max|start|end)[xy])")
_SIZES = ("(b?box|b)?w(idth)?", "(b?box|b)?h(eight)?")
_BOXES = {
    "xyxy": (
        "(bbox)?(xmin|x1|left|xtl|minx)",
        "(bbox)?(ymin|y1|top|ytl|miny)",
        "(bbox)?(xmax|x2|right|xbr|maxx)",
        "(bbox)?(ymax|y2|bottom|ybr|maxy)",
    ),
    "cxcywh": ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", *_SIZES),
    "xywh": ("(b?box)?(x[01]?|xmin|left)", "(b?box)?(y[01]?|ymin|top)", *_SIZES),
}
_UNREADABLE = re.compile(
    "(angle|rotation).*|theta|encodedpixels|rle(mask)?|predictionstring|segmentation|polygons?|[xy][34]"
    "|regionshapeattributes|mask(rle|path|file|name)?"
)
_RUNS = re.compile("encodedpixels|rle(s|mask)?|maskrle|segmentation|annotation|encoding")
_HARMLESS = re.compile(r"\d+|unnamed\d*|index|id|k?fold|(image|img)?(width|height)")
_BESIDE_BOXES = re.compile(r"source|area|num\w+s|\w*count")
_FLAG = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?|(true|false|)", re.I)
_SAMPLED_ROWS, _ENOUGH_TO_REPEAT = 200, 50


@dataclass
class Columns:
    """Positions in the sheet. `box` has four, or one that holds all four numbers."""

    image: int
    labels: list[int] = field(default_factory=list)
    box: list[int] = field(default_factory=list)
    box_format: str | None = None
    runs: int | None = None
    caption: int | None = None
    size: list[int] = field(default_factory=list)
    split: int | None = None
    unread: list[int] = field(default_factory=list)
    has_flags: bool = False
    """Whether each of `labels` is named after a class."""

    @property
    def has_objects(self) -> bool:
        return bool(self.box) or self.runs is not None


@dataclass
class Table:
    sheet: Sheet
    columns: Columns

    @property
    def kind(self) -> tuple[bool, ...]:
        columns = self.columns
        return bool(columns.box), columns.has_objects, bool(columns.labels), columns.has_flags


def key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


@lru_cache(maxsize=64)
def flag(cell: str) -> bool | None:
    found = _FLAG.fullmatch(cell)
    return found and (found[1] or found[4].lower()) in ("1", "true")


def image_columns(sheet: Sheet, pictures: Pictures) -> list[int]:
    """Those that could name the images. Numbers, which could be anything, need a header that says so."""
    sample = [cells for _, cells in sheet.rows[:: len(sheet.rows) // _SAMPLED_ROWS + 1]]
    certain, possible = [], []
    for at, name in enumerate(sheet.header):
        cells = [row[at] for row in sample]
        found = [cell for cell in cells if is_image(cell) or (cell and pictures.named(cell))]
        is_named = _IMAGE.fullmatch(key(name)) is not None or (at == 0 and not sheet.has_header)
        if any(map(is_image, found)) and 2 * len(found) >= len(cells):
            certain.append(at)
        elif found and (is_named or (2 * len(found) >= len(cells) and not all(map(str.isdecimal, found)))):
            possible.append(at)
    possible = [at for at in possible if _IMAGE.fullmatch(key(sheet.header[at]))] or possible
    are_alike = len({tuple(pictures.named(sample[0][at])) for at in certain}) == 1
    return certain[:1] if are_alike else certain or possible


def split_column(sheet: Sheet) -> int | None:
    named = (at for at, name in enumerate(sheet.header) if key(name) in ("split", "set", "subset", "dataset"))
    return next((at for at in named if all(map(is_split, set(sheet.column(at))))), None)


def runs_column(sheet: Sheet) -> int | None:
    for at in (at for at, name in enumerate(sheet.header) if _RUNS.fullmatch(key(name))):
        if re.fullmatch(r"\d+ \d[\d ]*", next((cell for cell in sheet.column(at) if " " in cell), "")):
            return at
    return None


def choose(sheet: Sheet, pictures: Pictures, request: Request) -> Columns:
    names = [key(name) for name in sheet.header]
    given = request.image_column
    images = _named(sheet, [given], "image_column") if given else image_columns(sheet, pictures)
    if len(images) != 1:
        raise _unclear(sheet, "which column names the images", "image_column")
    columns = Columns(images[0], box_format=request.box_format)
    if os.path.basename(sheet.path) == "_classes.csv" and not request.label_columns:  # Roboflow's
        return replace(columns, labels=[at for at in range(len(names)) if at != images[0]], has_flags=True)
    if request.caption_column:
        return replace(columns, caption=_named(sheet, [request.caption_column], "caption_column")[0])
    if not sheet.has_header and len(names) == 8 and images == [5]:  # makesense.ai's
        return replace(columns, labels=[0], box=[1, 2, 3, 4], size=[7, 6])
    if request.box_columns:
        columns.box = _named(sheet, request.box_columns, "box_columns")
    else:
        columns.box, format = _find_box(sheet, names, images[0])
        columns.box_format = request.box_format or format
    taken = (*images, *columns.box, runs := None if request.box_columns else runs_column(sheet))
    rest = [at for at in range(len(names)) if at not in taken and any(sheet.column(at))]
    columns.runs, columns.box = runs, columns.box if runs is None else []
    sides = [[at for at in rest if re.fullmatch(f"(image|img)?{s}", names[at])] for s in ("height", "width")]
    columns.size = [*map(min, sides)] if columns.box and all(sides) else []
    columns.split = split_column(sheet)
    rest = [at for at in rest if at != columns.split]
    telling = [at for at in rest if not (sheet.has_header and _is_harmless(sheet, at, names[at]))]
    # An id that repeats is an individual's, and so the class where there is no other.
    ids = [at for at in rest if names[at] == "id" and not columns.has_objects]
    rest = telling or [at for at in ids if _repeats(sheet, at)]
    if request.label_columns:
        columns.labels = _named(sheet, request.label_columns, "label_columns")
    for at in rest:
        is_zero = set(sheet.column(at)) <= {"", "0", "0.0", "0,0"}
        is_harmless = is_zero or (not columns.box and (request.label_columns or _are_flags(sheet, at)))
        if _UNREADABLE.fullmatch(names[at]) and not is_harmless:
            message = f"its column {quoted(sheet.header[at])} holds a kind of label that is not read"
            raise BadFile(sheet.path, None, message)
    telling = [at for at in rest if PROSE.fullmatch(names[at]) or _LABEL.fullmatch(names[at])]
    is_captioned = len(telling) == 1 and PROSE.fullmatch(names[telling[0]])
    if is_captioned and not (columns.labels or columns.has_objects):
        return replace(columns, caption=telling[0], unread=[at for at in rest if at not in telling])
    if not request.label_columns:
        if not columns.box and sum(bool(_COORDINATE.fullmatch(names[at])) for at in rest) > 1:
            raise _unclear(sheet, "which columns hold the box", "box_columns")
        columns.labels = _find_labels(sheet, names, rest, columns.has_objects)
        empty = [at for at, name in enumerate(names) if _LABEL.fullmatch(name) and not any(sheet.column(at))]
        columns.unread = [at for at in rest if at not in columns.labels] + empty
    columns.has_flags = len(columns.labels) > 1
    return columns


def _is_harmless(sheet: Sheet, at: int, name: str) -> bool:
    """Numbers may also be the names of classes, above their flags."""
    return _HARMLESS.fullmatch(name) is not None and not (name.isdecimal() and at and _are_flags(sheet, at))


def _find_box(sheet: Sheet, names: list[str], image: int) -> tuple[list[int], str | None]:
    if not sheet.has_header:  # RetinaNet's: a path, two corners and a class
        is_retinanets = len(names) == 6 and image == 0 and not "".join(sheet.column(5)).isdecimal()
        return [1, 2, 3, 4] * is_retinanets, None
    if {"x0", "y0", "x1", "y1"} <= set(names) and "x2" not in names:
        return [names.index(name) for name in ("x0", "y0", "x1", "y1")], "xyxy"
    for format, patterns in _BOXES.items():
        # The shorter name is the box's, where there are `w` and `width`.
        found = [
            sorted((len(name), at) for at, name in enumerate(names) if re.fullmatch(pattern, name))
            for pattern in patterns
        ]
        if all(found):
            return [own[-1 if names[own[-1][1]].startswith("b") else 0][1] for own in found], format
    return [at for at, name in enumerate(names) if BOXES.fullmatch(name)][:1], None


def _find_labels(sheet: Sheet, names: list[str], rest: list[int], has_boxes: bool) -> list[int]:
    named = [at for at in rest if _LABEL.fullmatch(names[at])]
    pairs = {(row[named[0]], row[named[1]]) for _, row in sheet.rows} if len(named) == 2 else None
    if pairs and len(pairs) == max(len(set(sheet.column(at))) for at in named):
        # an id and its name
        named = [max(named, key=lambda at: not all(map(str.isdecimal, filter(None, sheet.column(at)))))]
    has_no_other = sheet.has_header and all(_BESIDE_BOXES.fullmatch(names[at]) for at in rest)
    if len(named) == 1 or (has_boxes and not named and has_no_other):
        return named
    if len(rest) == 1:
        is_measure = len(sheet.rows) >= _ENOUGH_TO_REPEAT and not _repeats(sheet, rest[0])
        if not (is_measure or PROSE.fullmatch(names[rest[0]]) or names[rest[0]] in ("confidence", "score")):
            return rest
    elif not rest or (not has_boxes and all(_are_flags(sheet, at) for at in rest)):
        return rest
    raise _unclear(sheet, "which columns hold the classes", "label_columns")


def _repeats(sheet: Sheet, at: int) -> bool:
    return len(set(sheet.column(at))) < len(sheet.rows)


def _are_flags(sheet: Sheet, at: int) -> bool:
    """A few odd cells are faults of their rows."""
    cells = [*filter(None, sheet.column(at))]
    return 2 * sum(flag(cell) is None for cell in cells) < max(len(cells), 1)


def _named(sheet: Sheet, wanted: list[str], name: str) -> list[int]:
    keys = [key(each) for each in sheet.header]
    for each in wanted:
        if each not in sheet.header and key(each) not in keys:
            message = f"has no column {quoted(each)}, which {option(name)} names, only {some(sheet.header)}"
            raise BadFile(sheet.path, None, message)
    return [sheet.header.index(each) if each in sheet.header else keys.index(key(each)) for each in wanted]


def _unclear(sheet: Sheet, what: str, name: str) -> BadFile:
    advice = f"name any of {some(sheet.header)} with {option(name)}"
    return BadFile(sheet.path, None, f"it is not clear {what}; {advice}")
