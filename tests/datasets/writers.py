"""Writes small datasets in each format, and reads any of them back into one comparable form."""

import io
import json
import warnings
from dataclasses import dataclass, field
from functools import cache
from xml.sax.saxutils import escape

import pytest
import yaml
from PIL import Image

from gpuaug.datasets import load
from gpuaug.errors import GpuaugWarning


@dataclass
class Sample:
    name: str
    objects: list[tuple[str, tuple[float, float, float, float]]] = field(default_factory=list)
    width: int = 40
    height: int = 20


CLASSES = ["cat", "dog"]
SAMPLES = [
    Sample("a", [("cat", (2.5, 4, 10, 12)), ("dog", (20, 0, 40, 20))]),
    Sample("b", [("dog", (1, 2, 3, 4))], width=10, height=30),
]


@cache
def jpeg(width=40, height=20):
    file = io.BytesIO()
    Image.new("RGB", (width, height), (200, 90, 30)).save(file, "JPEG")
    return file.getvalue()


def put(path, content=None):
    """Write a file and its folders; a small JPEG unless there is other content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = jpeg() if content is None else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_images(folder, samples):
    for sample in samples:
        put(folder / f"{sample.name}.jpg", jpeg(sample.width, sample.height))


def voc_xml(sample):
    lines = ["<annotation>", f"<filename>{escape(sample.name)}.jpg</filename>"]
    lines += [f"<size><width>{sample.width}</width><height>{sample.height}</height></size>"]
    for name, box in sample.objects:
        lines += ["<object>", f"<name>{escape(name)}</name>", "<difficult>0</difficult>", "<bndbox>"]
        tags = ("xmin", "ymin", "xmax", "ymax")
        lines += [f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True)]
        lines += ["</bndbox>", "</object>"]
    return "\n".join([*lines, "</annotation>\n"])


def yolo_text(sample, classes=CLASSES):
    rows = []
    for name, (left, top, right, bottom) in sample.objects:
        centre = (left + right) / 2 / sample.width, (top + bottom) / 2 / sample.height
        size = (right - left) / sample.width, (bottom - top) / sample.height
        rows.append(" ".join(map(str, (classes.index(name), *centre, *size))) + "\n")
    return "".join(rows)


def coco_dict(samples=SAMPLES, classes=CLASSES):
    images = [
        {"id": 10 + at, "file_name": f"{sample.name}.jpg", "width": sample.width, "height": sample.height}
        for at, sample in enumerate(samples)
    ]
    annotations = [
        {
            "image_id": 10 + at,
            "category_id": 1 + 2 * classes.index(name),
            "bbox": [x, y, right - x, bottom - y],
        }
        for at, sample in enumerate(samples)
        for name, (x, y, right, bottom) in sample.objects
    ]
    categories = [{"id": 1 + 2 * label, "name": name} for label, name in enumerate(classes)]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_voc(root, samples=SAMPLES, classes=CLASSES, split="train"):
    put_images(root / "JPEGImages", samples)
    for sample in samples:
        put(root / "Annotations" / f"{sample.name}.xml", voc_xml(sample))
    put(root / "ImageSets/Main" / f"{split}.txt", "".join(f"{sample.name}\n" for sample in samples))
    return root


def write_coco(root, samples=SAMPLES, classes=CLASSES, split="train", edit=None):
    put_images(root / split, samples)
    contents = coco_dict(samples, classes)
    if edit:
        edit(contents)
    put(root / f"annotations/instances_{split}.json", json.dumps(contents, indent=1, ensure_ascii=False))
    return root


def write_yolo(root, samples=SAMPLES, classes=CLASSES, split="train"):
    put_images(root / "images" / split, samples)
    for sample in samples:
        put(root / "labels" / split / f"{sample.name}.txt", yolo_text(sample, classes))
    description = {folder.name: f"images/{folder.name}" for folder in (root / "images").iterdir()}
    put(root / "set.yaml", yaml.safe_dump({**description, "names": classes}, allow_unicode=True))
    return root


def write_darknet(root, samples=SAMPLES, classes=CLASSES, split="train"):
    put_images(root / "obj", samples)
    for sample in samples:
        put(root / "obj" / f"{sample.name}.txt", yolo_text(sample, classes))
    put(root / f"{split}.txt", "".join(f"data/obj/{sample.name}.jpg\n" for sample in samples))
    put(root / "obj.names", "".join(f"{name}\n" for name in classes))
    lists = "".join(f"{path.stem} = data/{path.name}\n" for path in sorted(root.glob("*.txt")))
    put(root / "obj.data", f"classes = {len(classes)}\n{lists}names = data/obj.names\n")
    return root


WRITERS = {"voc": write_voc, "coco": write_coco, "yolo": write_yolo, "darknet": write_darknet}


def contents(dataset):
    """Each image's name, with the class and box of each of its objects."""
    return {
        image.path.rpartition("/")[2].rpartition(".")[0]: [
            (dataset.classes[label], tuple(box))
            for label, box in zip(target["labels"].tolist(), target["boxes"].tolist(), strict=True)
        ]
        for image, target in dataset
    }


def assert_holds(dataset, samples=SAMPLES):
    expected = {
        sample.name: [(name, pytest.approx(box, abs=1e-3)) for name, box in sample.objects]
        for sample in samples
    }
    assert len(dataset) == len(samples)
    assert contents(dataset) == expected


def load_warned(*arguments, **options):
    """The dataset, and the text of its one warning or else ''."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GpuaugWarning)
        dataset = load(*arguments, **options)
    assert len(caught) <= 1
    return dataset, "".join(str(warning.message) for warning in caught)


def load_clean(*arguments, **options):
    dataset, warning = load_warned(*arguments, **options)
    assert not warning
    return dataset
