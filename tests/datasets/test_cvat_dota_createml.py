"""CVAT's XML, DOTA's text and Create ML's JSON."""

import json

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import SAMPLES, Sample, assert_holds, load_clean, load_warned, put, put_images

ONE = [Sample("a", width=64, height=48)]


def cvat_image(sample, shapes=None, more=""):
    box = '<box label="{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    shapes = shapes or "\n".join(box.format(name, *corners) for name, corners in sample.objects)
    size = f'width="{sample.width}" height="{sample.height}"'
    return f'<image name="{sample.name}.jpg" {size} {more}>{shapes}</image>'


def cvat(root, shapes, meta=""):
    put_images(root / "images", ONE)
    put(
        root / "annotations.xml",
        f"<annotations><meta>{meta}</meta>\n{cvat_image(*ONE, shapes)}</annotations>",
    )
    return root


def dota_text(sample):
    rows = (f"{x} {y} {r} {y} {r} {b} {x} {b} {name} 0\n" for name, (x, y, r, b) in sample.objects)
    return "imagesource:GoogleEarth\ngsd:0.25\n" + "".join(rows)


def createml_text(*samples):
    def box(name, x, y, r, b):
        return {
            "label": name,
            "coordinates": {"x": (x + r) / 2, "y": (y + b) / 2, "width": r - x, "height": b - y},
        }

    entries = [{"image": f"{s.name}.jpg", "annotations": [box(n, *c) for n, c in s.objects]} for s in samples]
    return json.dumps(entries, indent=1)


def cvat_text(*samples):
    return f"<annotations><version>1.1</version>{''.join(map(cvat_image, samples))}</annotations>"


LAYOUTS = [
    ("cvat", "{split}/annotations.xml", "{split}/images", cvat_text),
    ("cvat", "annotations/{split}.xml", "images/{split}", cvat_text),
    ("createml", "{split}/_annotations.createml.json", "{split}", createml_text),
    ("createml", "{split}/{name}.json", "{split}", createml_text),
    ("dota", "{split}/labelTxt/{name}.txt", "{split}/images", dota_text),
    ("dota", "labels/{split}/{name}.txt", "images/{split}", dota_text),
    ("dota", "{split}/{name}.txt", "{split}", dota_text),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("format", "labels", "images", "text"), LAYOUTS)
def test_layouts(tmp_path, format, labels, images, text, encoding):
    for split, samples in (("train", SAMPLES), ("valid", SAMPLES[1:])):
        put_images(tmp_path / images.format(split=split), samples)
        for group in [[each] for each in samples] if "{name}" in labels else [samples]:
            put(tmp_path / labels.format(split=split, name=group[0].name), text(*group).encode(encoding))
    assert_holds(train := load_clean(tmp_path, "train"))
    assert_holds(val := load_clean(tmp_path, "val"), SAMPLES[1:])
    assert (train.format, val.classes) == (format, ["cat", "dog"])


def test_cvats_subsets_are_splits(tmp_path):
    subsets = {"Train": SAMPLES[0], "Validation": Sample("a", SAMPLES[1].objects, 10, 30)}
    for name, sample in subsets.items():
        put_images(tmp_path / "images" / name, [sample])
    images = "".join(cvat_image(sample, more=f'subset="{name}"') for name, sample in subsets.items())
    put(tmp_path / "annotations.xml", f"<annotations>{images}</annotations>")
    assert_holds(val := load_clean(tmp_path, "val"), [subsets["Validation"]])
    assert (val[0][0].size, val.classes) == ((30, 10), ["cat", "dog"])


def test_cvats_shapes(tmp_path):
    shapes = """<box label="cat" xtl="12" ytl="20" xbr="52" ybr="28" rotation="90.0"/>
    <polygon label="cat" points="2,2;6,2;6,6;2,6"/>
    <ellipse label="cat" cx="20" cy="20" rx="10" ry="5" rotation="90"/>
    <mask label="dog" rle="1, 3, 1, 1" left="30" top="40" width="3" height="2"/>
    <polyline label="wire" points="1,1;9,9"/><points label="eye" points="3,4"/>"""
    dataset, warning = load_warned(cvat(tmp_path, shapes), masks=True)
    boxes = [
        ("cat", (28, 4, 36, 44)),
        ("cat", (2, 2, 6, 6)),
        ("cat", (15, 10, 25, 30)),
        ("dog", (30, 40, 33, 42)),
    ]
    assert_holds(dataset, [Sample("a", boxes)])
    masks = dataset[0][1]["masks"]
    assert masks.sum((1, 2)).tolist() == [320, 16, pytest.approx(50 * np.pi, abs=4), 4]
    assert masks[3, 40:42, 30:33].tolist() == [[0, 1, 1], [1, 0, 1]]
    _, batch = next(iter(gpuaug.DataLoader(dataset, transform=T.Compose([]), device="cpu")))
    assert torch.equal(batch[0]["masks"], masks)
    assert "left out: 2" in warning


def test_cvat_turns_a_box_clockwise(tmp_path):
    cvat(tmp_path, '<box label="cat" xtl="12" ytl="20" xbr="52" ybr="28" rotation="30"/>')
    target = load_clean(tmp_path, rotated_boxes=True, masks=True)[0][1]
    assert target["rotated_boxes"].tolist() == [pytest.approx([32, 24, 40, 8, -30], abs=1e-3)]
    assert (target["masks"][0, 32, 46], target["masks"][0, 16, 46]) == (1, 0)


def test_cvats_points(tmp_path):
    target = load_clean(cvat(tmp_path, '<points label="eye" points="3,4"/>'))[0][1]
    assert (target["keypoints"].tolist(), target["boxes"].tolist()) == ([[[3, 4, 2]]], [[2.5, 3.5, 3.5, 4.5]])
    shapes = """<points label="eyes" points="3,4;5,4" group_id="1"/>
    <box label="cat" xtl="1" ytl="2" xbr="9" ybr="8" group_id="1"/>
    <skeleton label="dog"><points label="tail" points="20,30" occluded="1"/>
    <points label="nose" points="1,1" outside="1"/></skeleton>"""
    parts = "".join(f"<label><name>{name}</name><parent>dog</parent></label>" for name in ("nose", "tail"))
    dataset = load_clean(cvat(tmp_path, shapes, f"<job><labels>{parts}</labels></job>"), keypoints=True)
    assert_holds(dataset, [Sample("a", [("cat", (1, 2, 9, 8)), ("dog", (19.5, 29.5, 20.5, 30.5))])])
    assert dataset[0][1]["keypoints"].tolist() == [[[3, 4, 2], [5, 4, 2]], [[0, 0, 0], [20, 30, 1]]]


def test_cvats_tags_are_classes(tmp_path):
    dataset = load_clean(cvat(tmp_path, '<tag label="cat"/>'))
    assert (dataset.classes, dataset[0][1]) == (["cat"], 0)


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ('<box label="cat" xtl="1" ytl="2" xbr="9"/>', "lacks 'ybr'"),
        ('<polygon label="cat" points="1,2;3,nan;4,5"/>', "not a finite number"),
        ('<mask label="cat" rle="0, 99999999" left="0" top="0" width="1" height="99999999"/>', "do not fit"),
        ('</image><track label="cat"/><image>', "video's tracks"),
    ],
)
def test_cvats_faults(tmp_path, shapes, reason):
    with pytest.raises(DatasetError, match=rf"annotations\.xml.*{reason}"):
        load(cvat(tmp_path, shapes))


def test_dotas_corners_and_difficulty(tmp_path):
    put_images(tmp_path / "train/images", [*ONE, Sample("b")])
    put(tmp_path / "train/labelTxt/a.txt", "10 20 20 10 40 30 30 40 small car 0\n1 1 5 1 5 5 1 5 ship 1\n")
    put(tmp_path / "train/labelTxt/b.txt", ""), put(tmp_path / "data.yaml", "train: train/images\nnames: [a]")
    dataset = load_warned(tmp_path, rotated_boxes=True)[0]
    assert_holds(
        dataset, [Sample("a", [("small car", (10, 10, 40, 40)), ("ship", (1, 1, 5, 5))]), Sample("b")]
    )
    assert dataset[0][1]["rotated_boxes"][0].tolist() == pytest.approx([25, 25, 200**0.5, 800**0.5, 45])
    assert load_warned(tmp_path, difficult=False)[0][0][1]["labels"].tolist() == [1]
    put(tmp_path / "train/labelTxt/b.txt", "\n1 1 5 1 5 5 1 ship\n")
    with pytest.raises(DatasetError, match=r"b\.txt:2: expected four corners"):
        load(tmp_path)
    assert len(load_warned(tmp_path, on_error="skip")[0]) == 1


def test_an_export_overrules_the_names_of_folders(tmp_path):
    put_images(tmp_path / "faces", ONE), put(tmp_path / "collage/b.jpg")
    box = '<box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    put(tmp_path / "annotations.xml", f"<annotations>{cvat_image(*ONE, box)}</annotations>")
    assert_holds(load_warned(tmp_path)[0], [Sample("a", [("cat", (1, 2, 3, 4))])])


def test_a_null_is_no_class(tmp_path):
    box = {"label": None, "coordinates": {"x": 5, "y": 5, "width": 2, "height": 2}}
    put(tmp_path / "a.jpg"), put(tmp_path / "l.json", json.dumps([{"image": "a.jpg", "annotations": [box]}]))
    with pytest.raises(DatasetError, match="a class name is empty"):
        load(tmp_path)
