"""Draws a contact sheet: rows of pictures with their targets and names."""

import colorsys
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpuaug.datasets._report import plain
from gpuaug.plan.rotated import corners_of

CELL = 320
_GAP = 8
_CAPTION = 20
_FONT_SIZE = 13
_MAX_NAME = 30
_SMALL = 24
_OPACITY = 0.45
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
    target: dict[str, np.ndarray]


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
    target, labels = cell.target, cell.target.get("labels", np.zeros(0, int)).tolist()
    values = np.unique(target["mask"]).tolist() if "mask" in target else []
    regions = [(value, target["mask"] == value) for value in values if value]
    for label, region in (*regions, *zip(labels, target.get("masks", ()), strict=False)):
        cover = (
            Image.fromarray(region.astype(bool)).convert("L").resize((width, height), Image.Resampling.BOX)
        )
        picture.paste(_colour(int(label)), mask=cover.point(lambda level: level * _OPACITY))
    pen, boxes = ImageDraw.Draw(picture), target.get("boxes", np.zeros((0, 4))) * scale
    if "rotated_boxes" in target:
        for corners, label in zip(corners_of(target["rotated_boxes"]) * scale, labels, strict=True):
            pen.polygon(corners.ravel().tolist(), outline=_colour(label), width=2)
    else:
        for (left, top, right, bottom), label in zip(boxes.tolist(), labels, strict=True):
            line = 2 if min(right - left, bottom - top) > _SMALL else 1
            pen.rectangle(
                (left, top, max(left, right - 1), max(top, bottom - 1)), outline=_colour(label), width=line
            )
    for skeleton in target.get("keypoints", ()):
        for number, (x, y, visibility) in enumerate(skeleton.tolist()):
            if visibility > 0:
                pen.circle((x * scale, y * scale), 2.5, fill=_colour(number), outline="black")
    _write_names(pen, boxes, labels, [int(value) for value, _ in regions], classes, picture.size)

    canvas = Image.new("RGB", (CELL, CELL + _CAPTION), _BACKGROUND)
    canvas.paste(picture, (0, _CAPTION))
    caption, font = _writable(cell.caption, ascii(cell.caption)[1:-1])
    ImageDraw.Draw(canvas).text((0, 2), caption, fill="white", font=font)
    return canvas


def _write_names(
    pen: ImageDraw.ImageDraw,
    boxes: np.ndarray,
    labels: list[int],
    others: list[int],
    classes: list[str],
    size: tuple[int, int],
) -> None:
    """Above each box, unless that would hide a small object or another name. The rest go in a key."""
    tall, small = _FONT_SIZE + 3, (boxes[:, 2:] - boxes[:, :2]).min(axis=1) <= _SMALL
    taken, written = boxes[small].tolist(), set()

    def write(label: int, left: float, top: float) -> bool:
        name, font = _writable(
            classes[label][:_MAX_NAME] if label < len(classes) else str(label), f"class {label}"
        )
        length = pen.textlength(name, font) + 4
        left, top = max(min(left, size[0] - length), 0), max(top, 0)
        if any(left < x2 and x1 < left + length and top < y2 and y1 < top + tall for x1, y1, x2, y2 in taken):
            return False
        taken.append([left, top, left + length, top + tall])
        pen.rectangle(taken[-1], fill=_colour(label))
        pen.text((left + 2, top), name, fill="black", font=font)
        written.add(label)
        return True

    for (left, top, _, _), label, is_small in zip(boxes.tolist(), labels, small, strict=True):
        if not (is_small and label in written):
            write(label, left, top - tall)
    for label in dict.fromkeys([*labels, *others]):
        if label not in written:
            any(write(label, 0, top) for top in range(size[1] - tall, 0, -tall))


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
