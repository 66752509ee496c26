"""A seeded detection set whose JPEGs cost what photos cost: about 500x375 and 90 KB."""

import colorsys
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw

# Shape alone decides the class, so that no colour augmentation can change a label.
CORNERS = {"triangle": 3, "diamond": 4, "star": 10, "disc": 48}
SIZES = ((500, 375), (500, 375), (500, 375), (500, 333), (375, 500))

Annotation = tuple[str, Iterable[float]]


def write_synthetic_set(root: Path, count: int, seed: int = 0) -> None:
    """Write `count` pictures of shapes, with their boxes, in Pascal VOC's layout."""
    for index in range(count):
        image, objects = _paint(np.random.default_rng([seed, index]))
        write_voc_sample(root, f"{index:06}", image, objects)


def write_voc_sample(root: Path, name: str, image: Image.Image, objects: Iterable[Annotation]) -> None:
    for folder in ("JPEGImages", "Annotations"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    image.save(root / "JPEGImages" / f"{name}.jpg", quality=90, subsampling="4:2:0")

    def add(parent: ElementTree.Element, **fields: object) -> ElementTree.Element:
        for tag, value in fields.items():
            ElementTree.SubElement(parent, tag).text = str(value)
        return parent

    annotation = add(ElementTree.Element("annotation"), filename=f"{name}.jpg")
    add(ElementTree.SubElement(annotation, "size"), width=image.width, height=image.height, depth=3)
    for label, (xmin, ymin, xmax, ymax) in objects:
        entry = add(ElementTree.SubElement(annotation, "object"), name=label, difficult=0)
        add(ElementTree.SubElement(entry, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    ElementTree.ElementTree(annotation).write(root / "Annotations" / f"{name}.xml")


def add_grain(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Fine detail is what makes a photo's JPEG large and slow to decode."""
    grain = rng.standard_normal((image.height, image.width, 1), dtype=np.float32) * np.float32(strength)
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def _paint(rng: np.random.Generator) -> tuple[Image.Image, list[Annotation]]:
    size = SIZES[rng.integers(len(SIZES))]
    image = Image.blend(_blotches(size, 4, rng), _blotches(size, 40, rng), 0.3)
    objects: list[Annotation] = []
    # Largest first, so that no shape hides another.
    for radius in np.sort(rng.uniform(25, 110, rng.integers(1, 5)))[::-1]:
        label = str(rng.choice(list(CORNERS)))
        radii = radius * rng.uniform(0.75, 1, 2)
        outline = (_outline(label) * radii + rng.uniform(radii + 1, size - radii - 1)).round().astype(int)
        colour = tuple(round(255 * value) for value in colorsys.hsv_to_rgb(*rng.uniform((0, 0.6, 0.7), 1)))
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), fill=colour)
        objects.append((label, [*outline.min(0).tolist(), *(outline.max(0) + 1).tolist()]))
    return add_grain(image, rng.uniform(10, 20), rng), objects


def _blotches(size: tuple[int, int], across: int, rng: np.random.Generator) -> Image.Image:
    colours = rng.integers(20, 170, (across, across, 1)) + rng.integers(0, 60, (across, across, 3))
    return Image.fromarray(colours.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def _outline(label: str) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, CORNERS[label], endpoint=False)
    points = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    if label == "star":
        points[1::2] *= 0.45
    return points
