"""Draws a contact sheet: rows of pictures with their boxes and names."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from PIL import Image, ImageDraw, ImageFont

from gpuaug.datasets._report import plain

CELL = 320
_GAP = 8
_CAPTION = 20
_FONT_SIZE = 13
_MAX_NAME = 30
_BACKGROUND = (32, 32, 36)
# Pillow's own font covers little beyond ASCII. It looks for these among the system's fonts.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "arial.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("msyh.ttc", "PingFang.ttc", "Hiragino Sans GB.ttc"),
)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@dataclass
class Cell:
    picture: Image.Image
    caption: str
    boxes: Sequence[Sequence[float]] = field(default_factory=list)
    labels: Sequence[int] = field(default_factory=list)


def draw_sheet(rows: list[list[Cell]], classes: list[str]) -> Image.Image:
    across, down = CELL + _GAP, CELL + _CAPTION + _GAP
    sheet = Image.new("RGB", (_GAP + across * max(map(len, rows)), _GAP + down * len(rows)), _BACKGROUND)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            sheet.paste(_draw_cell(cell, classes), (_GAP + x * across, _GAP + y * down))
    return sheet


def _draw_cell(cell: Cell, classes: list[str]) -> Image.Image:
    scale = CELL / max(cell.picture.size)
    width, height = (max(round(side * scale), 1) for side in cell.picture.size)
    picture = cell.picture.resize((width, height), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(picture)
    boxes = [[value * scale for value in box] for box in cell.boxes]
    for (left, top, right, bottom), label in zip(boxes, cell.labels, strict=True):
        pen.rectangle(
            (left, top, max(left, right - 1), max(top, bottom - 1)), outline=_colour(label), width=2
        )
    # Names come second, so that no box is drawn over one.
    for (left, top, _, _), label in zip(boxes, cell.labels, strict=True):
        name, font = _writable(classes[label][:_MAX_NAME], f"class {label}")
        length, tall = pen.textlength(name, font) + 4, _FONT_SIZE + 3
        left, top = max(min(left, width - length), 0), max(top - tall, 0)
        pen.rectangle((left, top, left + length, top + tall), fill=_colour(label))
        pen.text((left + 2, top), name, fill="black", font=font)

    canvas = Image.new("RGB", (CELL, CELL + _CAPTION), _BACKGROUND)
    canvas.paste(picture, (0, _CAPTION))
    caption, font = _writable(cell.caption, ascii(cell.caption)[1:-1])
    ImageDraw.Draw(canvas).text((0, 2), caption, fill="white", font=font)
    return canvas


def _colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbouring labels far apart in hue."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.3 + label * 0.618034) % 1, 0.65, 1))


@lru_cache(maxsize=1024)
def _writable(text: str, otherwise: str) -> tuple[str, Font]:
    """The text with a font that has all its characters, or else its stand-in."""
    text = plain(text)
    for font in _fonts():
        absent = bytes(font.getmask("\U0010ffff"))
        if all(char.isascii() or bytes(font.getmask(char)) != absent for char in set(text)):
            return text, font
    return otherwise, _fonts()[0]


@cache
def _fonts() -> list[Font]:
    return [ImageFont.load_default(_FONT_SIZE), *filter(None, map(_system_font, _SYSTEM_FONTS))]


def _system_font(name: str) -> Font | None:
    try:
        return ImageFont.truetype(name, _FONT_SIZE)
    except OSError:
        return None
