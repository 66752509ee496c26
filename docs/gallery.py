"""Draws docs/gallery.jpg: four made-up scenes under each transform, with their targets.

Run `python docs/gallery.py [output]`.
"""

import sys
from pathlib import Path
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from gpuaug import presets
from gpuaug import transforms as T

SIDE, COLUMNS, GAP, CAPTION = 240, 6, 10, 26
OVERSAMPLING = 3
GREY = 114

Target = dict[str, Any]

# Sky at the top, sky at the horizon, far hills, near hills, the balloon's two stripes, the house's walls.
PALETTES = [
    ("#3f8fdc", "#d9f0ff", "#7fb89a", "#4f9a4a", "#e63946", "#fff3d6", "#e9b44c"),
    ("#5a4a9c", "#ffb88a", "#9a6f8f", "#4a5f58", "#ffd23f", "#2a9d8f", "#f1e3d3"),
    ("#2fb4c8", "#fff4cf", "#e3b778", "#cf8f4e", "#7b4fc9", "#ffffff", "#5b8fb9"),
    ("#16265c", "#6f9bd1", "#a9c3e0", "#eef4fb", "#ff7b39", "#ffe8a3", "#b5533c"),
]
BALLOON, HOUSE, PERSON = range(3)
BOX_COLOURS = ("#ffe600", "#00f0ff", "#ff5ce1")
MASK_OUTLINE = (255, 255, 255)
# The keypoints are the left and right hands, and the left and right feet.
KEYPOINT_PAIRS = [(0, 1), (2, 3)]
KEYPOINT_COLOURS = ("#ff2d2d", "#2d6bff") * 2


class Sketch:
    """A transparent sheet that is drawn on large and shrunk afterwards, for smooth outlines."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self._sheet = Image.new("RGBA", (size[0] * OVERSAMPLING, size[1] * OVERSAMPLING))
        self._pen = ImageDraw.Draw(self._sheet)

    def shape(self, kind: str, points: Any, colour: str | None, **options: Any) -> None:
        getattr(self._pen, kind)((np.ravel(points) * OVERSAMPLING).tolist(), fill=colour, **options)

    def line(self, points: Any, colour: str, width: int) -> None:
        self.shape("line", points, colour, width=width * OVERSAMPLING, joint="curve")

    def disc(self, x: float, y: float, radius: float, colour: str) -> None:
        self.shape("ellipse", (x - radius, y - radius, x + radius, y + radius), colour)

    def picture(self) -> Image.Image:
        return self._sheet.reduce(OVERSAMPLING)


def landscape(size: tuple[int, int], palette: tuple[str, ...], phase: float) -> Image.Image:
    width, height = size
    fade = Image.linear_gradient("L").resize(size).point(lambda level: min(255, level * 3 // 2))
    sky = Image.composite(*(Image.new("RGBA", size, colour) for colour in palette[1::-1]), fade)
    sketch, x = Sketch(size), np.linspace(0, width, 80)
    sketch.disc(width * 0.84, height * 0.17, 24, "#fff6c2")
    for dx, dy, radius in ((-24, 5, 13), (-6, -3, 19), (16, 2, 15), (32, 7, 10)):
        sketch.disc(width * 0.58 + dx, height * 0.26 + dy, radius, "#ffffff")
    for colour, level, wave in ((palette[2], 0.56, 48), (palette[3], 0.70, 90)):
        ridge = np.stack([x, height * level + 14 * np.sin(x / wave + phase)], axis=1)
        sketch.shape("polygon", [*ridge, (width, height), (0, height)], colour)
    return Image.alpha_composite(sky, sketch.picture())


def balloon(sketch: Sketch, x: float, y: float, palette: tuple[str, ...]) -> None:
    sketch.line([(x - 16, y + 44), (x - 8, y + 68), (x + 8, y + 68), (x + 16, y + 44)], "#4a3728", 2)
    for stripe, half in enumerate((42, 30, 13)):
        sketch.shape("ellipse", (x - half, y - 46, x + half, y + 50), palette[4 + stripe % 2])
    sketch.shape("rectangle", (x - 10, y + 64, x + 10, y + 78), "#8a5a2b")


def house(sketch: Sketch, x: float, y: float, palette: tuple[str, ...]) -> None:
    sketch.shape("rectangle", (x - 44, y - 56, x + 44, y), palette[6])
    sketch.shape("rectangle", (x + 20, y - 96, x + 33, y - 62), "#6b4436")
    sketch.shape("polygon", [(x - 56, y - 54), (x, y - 100), (x + 56, y - 54)], "#b23a30")
    sketch.shape("rectangle", (x - 30, y - 38, x - 8, y), "#5c3d2e")
    sketch.shape("rectangle", (x + 8, y - 40, x + 32, y - 18), "#4aa3df")


def person(sketch: Sketch, x: float, y: float) -> list[tuple[float, float]]:
    """Someone facing us and waving, and their keypoints."""
    points = [(x + 36, y - 96), (x - 30, y - 46), (x + 17, y), (x - 17, y)]
    sketch.line([points[2], (x, y - 42), points[3]], "#27324d", 11)
    sketch.line([points[0], (x + 22, y - 72), (x - 12, y - 72), points[1]], "#f77f00", 9)
    sketch.line([(x, y - 78), (x, y - 40)], "#f77f00", 24)
    sketch.disc(x, y - 92, 13, "#e8b48a")
    return points


def scene(number: int) -> tuple[Image.Image, Target]:
    palette, (width, height) = PALETTES[number], (400, 300)
    picture = landscape((width, height), palette, phase=1.7 * number)
    sketches = [Sketch((width, height)) for _ in BOX_COLOURS]
    balloon(sketches[BALLOON], (110, 290, 150, 90)[number], 78, palette)
    house(sketches[HOUSE], (290, 110, 300, 250)[number], 250, palette)
    keypoints = torch.zeros(len(sketches), len(KEYPOINT_COLOURS), 3)
    standing = person(sketches[PERSON], (165, 220, 70, 140)[number], 280)
    keypoints[PERSON] = torch.tensor([(x, y, 2) for x, y in standing])

    layers = [sketch.picture() for sketch in sketches]
    for layer in layers:
        picture.alpha_composite(layer)
    return picture.convert("RGB"), {
        "boxes": [layer.getbbox() for layer in layers],
        "labels": [BALLOON, HOUSE, PERSON],
        "masks": np.stack([np.array(layer)[..., 3] > 127 for layer in layers]),
        "keypoints": keypoints,
    }


def annotated(image: torch.Tensor, target: Target) -> Image.Image:
    pixels = image.permute(1, 2, 0).numpy().copy()
    houses = target["masks"][target["labels"] == HOUSE].any(0).numpy()
    pixels[houses & ~np.array(Image.fromarray(houses).filter(ImageFilter.MinFilter(5)))] = MASK_OUTLINE
    sketch = Sketch((SIDE, SIDE))
    for box, label in zip(target["boxes"].tolist(), target["labels"].tolist(), strict=True):
        sketch.shape("rectangle", box, None, outline=BOX_COLOURS[label], width=5)
    for points in target["keypoints"].tolist():
        for (x, y, visible), colour in zip(points, KEYPOINT_COLOURS, strict=True):
            if visible:
                sketch.disc(x, y, 4, "#ffffff")
                sketch.disc(x, y, 3, colour)
    return Image.alpha_composite(Image.fromarray(pixels).convert("RGBA"), sketch.picture())


def examples() -> dict[str, list[Any]]:
    square, letterbox = T.Resize((SIDE, SIDE)), T.Letterbox(SIDE, fill=GREY)
    return {
        "Letterbox": [letterbox],
        "Resize": [square],
        "RandomHorizontalFlip": [square, T.RandomHorizontalFlip(p=1)],
        "RandomTranslate": [square, T.RandomTranslate(((0.22, 0.22), (-0.12, -0.12)), fill=GREY)],
        'RandomScale(fill="edge")': [square, T.RandomScale((0.65, 0.65), fill="edge")],
        "RandomRotate": [square, T.RandomRotate((20, 20), fill=GREY)],
        "RandomShear": [square, T.RandomShear(((18, 18), (0, 0)), fill=GREY)],
        "RandomPerspective": [square, T.RandomPerspective(0.6, p=1, fill=GREY)],
        "RandomResizedCrop": [T.RandomResizedCrop(SIDE, scale=(0.35, 0.45))],
        "RandomZoomOut": [T.RandomZoomOut(GREY, (1.6, 1.6), p=1), square],
        "Mosaic": [T.Mosaic(SIDE, center=(0.45, 0.55), scale=(0.6, 0.6), fill=GREY)],
        "DetectionMixUp": [square, T.DetectionMixUp()],
        "RandomHue": [square, T.RandomHue((0.2, 0.2))],
        "RandomSaturation": [square, T.RandomSaturation((0.35, 0.35))],
        "RandomGamma": [square, T.RandomGamma((2.2, 2.2))],
        "RandomGrayscale": [square, T.RandomGrayscale(p=1)],
        "RandomErasing": [square, T.RandomErasing(p=1, scale=(0.12, 0.12), value=GREY)],
        "Kornia's RandomMotionBlur": [square, K.RandomMotionBlur(17, (20, 20), 0.0, "replicate", p=1)],
        "presets.tiny_yolo()": [presets.tiny_yolo(SIDE)],
        "presets.tiny_yolo(), again": [presets.tiny_yolo(SIDE)],
        "presets.darknet()": [presets.darknet(SIDE)],
        "presets.darknet(), again": [presets.darknet(SIDE)],
        "presets.yolo()": [presets.yolo(SIDE)],
        "presets.yolo(), again": [presets.yolo(SIDE)],
    }


def gallery() -> Image.Image:
    pictures, targets = zip(*(scene(number) for number in range(len(PALETTES))), strict=True)
    tiles, font = examples(), ImageFont.load_default(16)
    step_x, step_y = SIDE + GAP, SIDE + CAPTION + GAP
    page = Image.new(
        "RGB", (COLUMNS * step_x + GAP, -(-len(tiles) // COLUMNS) * step_y + CAPTION + GAP), "white"
    )
    pen = ImageDraw.Draw(page)
    for number, (title, steps) in enumerate(tiles.items()):
        chain = T.Compose(steps, dtype=torch.uint8, keypoint_pairs=KEYPOINT_PAIRS)
        images, moved = chain(pictures, targets, seed=number)
        left, top = GAP + number % COLUMNS * step_x, number // COLUMNS * step_y
        pen.text((left, top + GAP + 4), title, "#222222", font)
        page.paste(annotated(images[0], moved[0]), (left, top + GAP + CAPTION))
    key = "The house's mask is outlined in white. Keypoints: red on the person's left, blue on the right."
    pen.text((GAP, page.height - CAPTION), key, "#666666", font)
    return page


if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_suffix(".jpg")
    gallery().save(output, quality=85, subsampling=0, optimize=True)
