"""What the values or colours in a dataset's mask files mean."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuaug.datasets._candidates import sampled_colours
from gpuaug.datasets._csv import Row, parse_sheet
from gpuaug.datasets._report import BadFile, option, quoted, some
from gpuaug.datasets._source import Request
from gpuaug.datasets._table_columns import key
from gpuaug.datasets._text import class_name, read_bytes, rows, tidy
from gpuaug.datasets._yolo_rows import whole_number
from gpuaug.decode import png
from gpuaug.decode.masks import Legend, is_lossy

_IGNORE, _VOC_BORDER = 255, (224, 224, 192)
_A_GREY, _WHITE = 0x010101, 0xFFFFFF
_FIRST_CLASSES, _MOST_CLASSES = 32, 200
_VOID = re.compile(r"_*(void|ignored?|unlabell?ed)_*", re.I)
_COLOUR_FILES = ("labelmap.txt", "labelmap.csv", "label_colors.txt", "class_dict.csv")
FILES = (*_COLOUR_FILES, "_classes.csv", "class_names.txt", "classes.txt")
_RGB = r"(?P<stored>\d+[\s,;]+\d+[\s,;]+\d+)"
_ROWS = (
    re.compile(rf"(?P<name>.+?)\s*[:,;\t]\s*{_RGB}(:.*)?"),
    re.compile(rf"{_RGB}\s+(?P<name>.+)"),
    re.compile(r"(?P<stored>\d+)\s*[,;\t]\s*(?P<name>.+)"),
)
_COLUMNS = ("(class|label)(name)?|name", "r|red", "g|green", "b|blue", "(pixel)?value")
# The byte of a PNG's header that says what its pixels are.
_KIND_AT, _GREY, _PALETTE = 25, (b"\0", b"\4"), b"\3"


def find(
    top: str, own: list[str], every: list[str], request: Request
) -> tuple[list[str], Legend | None, int | None]:
    """The classes, if they are named; how a split's `own` masks become them; and their value to ignore."""
    mask = own[0]
    head = read_bytes(mask, _KIND_AT + 1, only_start=True)
    kind = head[_KIND_AT:] if head.startswith(png.MAGIC) else None
    entries = _from_file(top, os.path.dirname(mask), request)
    if not entries and (ids := re.search(r"_label(train)?ids\.png$", mask.lower())):
        from torchvision.datasets import Cityscapes

        values = [(each.train_id if ids[1] else each.id, each.name) for each in Cityscapes.classes]
        entries = [(value, name) for value, name in values if 0 <= value < _IGNORE]
    lossy = is_lossy(head)
    sampled = (
        set() if lossy else {code for each in sampled_colours(every) for code in np.unique(each).tolist()}
    )
    if entries and (kind in _GREY and type(entries[0][0]) is tuple):  # saved without its colour map
        greys = [(colour[0], name) for colour, name in entries if len(set(colour)) == 1]
        entries = [*enumerate(name for _, name in entries), *greys]
    elif [stored for stored, _ in entries] == [0, 1] and (lossy or sampled == {0, _WHITE}):
        entries.append((_IGNORE, entries[1][1]))
    if not entries:
        is_voc = "segmentationclass" in mask[len(top) :].lower() and not lossy and sampled != {0, _WHITE}
        is_coloured = is_voc and kind not in (None, _PALETTE, *_GREY)
        voc = Legend({_voc_colour(n): n for n in range(256)}) if is_coloured else None
        return request.classes or [], voc, _IGNORE if is_voc or _shows_void(sampled) else None
    names = list(dict.fromkeys(name for _, name in entries))
    classes = request.classes or names
    if request.classes and set(names).isdisjoint(map(tidy, classes)):
        raise BadFile(top, None, f"none of its classes is in {option('classes')}: {some(names)}")
    label_of = {tidy(name): label for label, name in enumerate(classes)}
    legend = {stored: label_of.get(name, _IGNORE) for stored, name in entries}
    border: Any = _VOC_BORDER if type(entries[0][0]) is tuple else _IGNORE
    has_border = border not in legend and (
        int.from_bytes(_VOC_BORDER) in sampled
        or (_WHITE in sampled and (255, 255, 255) not in legend)
        or mask.lower().endswith("_labeltrainids.png")
    )
    named = (label for name, label in label_of.items() if _VOID.fullmatch(name))
    void = _IGNORE if has_border or not set(names) <= label_of.keys() else next(named, None)
    return classes, Legend(legend if lossy else {border: _IGNORE, **legend}), void


def _shows_void(codes: set[int]) -> bool:
    """Far above small class numbers, 255 is a void. Beside 0 alone, other shades or larger ids, it is not."""
    others = [code / _A_GREY for code in codes - {0, _WHITE}] or [_IGNORE]
    return _WHITE in codes and min(others) < _FIRST_CLASSES and max(others) < _MOST_CLASSES


def _from_file(top: str, folder: str, request: Request) -> list[tuple[Any, str]]:
    """Each stored value or colour, with its name."""
    places = [near for near in (folder, os.path.dirname(folder), top) if near.startswith(top)]
    paths = (request.files[near].file(name) for near in places for name in FILES)
    if (path := next(filter(None, paths), None)) is None:
        return []
    entries: list[tuple[Any, str]] = []
    for line, (name, *numbers) in (_of_table if path.lower().endswith(".csv") else _of_text)(path, request):
        try:
            values = tuple(map(whole_number, numbers)) or (len(entries),)
            if len(values) > 1 and max(values) > 255:  # as in a spreadsheet's row of totals
                raise ValueError(f"{name!r} has the colour {values}, but colours go up to 255")
            entries.append((values if len(values) > 1 else values[0], class_name(name)))
        except ValueError as error:
            raise BadFile(path, line, str(error)) from None
    stored = [each for each, _ in entries]
    if len(set(stored)) < len(stored) or len(set(map(type, stored))) > 1:
        raise BadFile(path, None, "must give each class a colour, or each a value, of its own")
    return entries


def _of_table(path: str, request: Request) -> list[Row]:
    """Each name, with its colour or value. Where no header says which is which, the name leads a colour."""
    sheet = parse_sheet(request.files.text(path), path, lambda cells: any(c[:1].isdecimal() for c in cells))
    named = [at for each in _COLUMNS for at, name in enumerate(sheet.header) if re.fullmatch(each, key(name))]
    usual = {2: [1, 0], 4: [0, 1, 2, 3]}
    if (order := named if len(named) in usual else usual.get(len(sheet.header))) is None:
        raise BadFile(path, None, "expected the columns name, r, g and b, or a value and a name")
    return [(line, [cells[at] for at in order]) for line, cells in sheet.rows]


def _of_text(path: str, request: Request) -> Iterator[Row]:
    for line, row in rows(request.files.text(path)):
        if found := next(filter(None, (pattern.fullmatch(row.replace('"', "")) for pattern in _ROWS)), None):
            yield line, [found["name"], *re.findall(r"\d+", found["stored"])]
        elif "class" in os.path.basename(path).lower():
            yield line, [row]
        elif row.strip(",;\t"):
            raise BadFile(path, line, f"expected a class and its colour, not {quoted(row)}")


def _voc_colour(value: int) -> tuple[int, ...]:
    """The value's bits, dealt in turn to red, green and blue from their highest bit down."""
    return tuple(
        sum((value >> (3 * place + channel) & 1) << (7 - place) for place in range(3)) for channel in range(3)
    )
