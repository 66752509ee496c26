"""A format is chosen because it explains the files; odd rows are read, and faulty ones can be skipped."""

import json
import os
import subprocess
import sys

import pytest

from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import (
    SAMPLES,
    WRITERS,
    Sample,
    assert_holds,
    load_clean,
    load_warned,
    put,
    put_images,
    voc_xml,
    write_coco,
    write_voc,
    write_yolo,
    yolo_text,
)

ONE = [Sample("a", [("cat", (12, 20, 52, 28))], width=64, height=48)]


def box_of(dataset):
    return pytest.approx(dataset[0][1]["boxes"][0].tolist(), abs=1e-3)


def test_label_studios_notes_do_not_make_it_coco(tmp_path):
    put_images(tmp_path / "images", SAMPLES)
    for sample in SAMPLES:
        put(tmp_path / f"labels/{sample.name}.txt", yolo_text(sample))
    put(tmp_path / "classes.txt", "cat\ndog\n")
    put(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')
    assert_holds(load_clean(tmp_path))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("annotations.json", '[{"image": "a.jpg", "annotations": [{"label": "cat"}]}]'),
        ("annotations.xml", '<annotations><image name="a.jpg"><box label="cat"/></image></annotations>'),
        ("labels.xlsx", "PK"),
        ("images/a.pts", "1 2"),
        ("labels.parquet", "PAR1"),
        ("images/_annotations.txt", "a.jpg 1,2,20,30,0"),
    ],
)
def test_labels_that_cannot_be_read_are_not_passed_over(tmp_path, name, text):
    put_images(tmp_path / "images", SAMPLES)
    put(tmp_path / name, text)
    with pytest.raises(DatasetError, match=os.path.basename(name)):
        load(tmp_path)
    assert len(load_clean(tmp_path, format="images")) == 2


def test_a_second_format_is_named(tmp_path):
    write_voc(tmp_path)
    for sample in SAMPLES:
        put(tmp_path / f"SegmentationClass/{sample.name}.png", b"\x89PNG")
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset)
    assert "format='masks' may read it" in warning
    assert_holds(load_clean(tmp_path, format="voc"))


def test_two_equal_explanations(tmp_path):
    put(tmp_path / "images/a.jpg")
    put(tmp_path / "masks/a.png", b"\x89PNG")
    put(tmp_path / "labels.csv", "file,label\na.jpg,cat\n")
    with pytest.raises(DatasetError, match="several ways; choose one with format='table' or format='masks'"):
        load(tmp_path)


def test_a_table_that_repeats_the_folders_leaves_them_the_classes(tmp_path):
    for name in ("cat/1.jpg", "cat/2.jpg", "dog/3.jpg"):
        put(tmp_path / name)
    put(tmp_path / "list.csv", "file,label\ncat/1.jpg,0\ncat/2.jpg,0\ndog/3.jpg,1\n")
    assert load_warned(tmp_path)[0].classes == ["cat", "dog"]
    put(tmp_path / "list.csv", "file,label\ncat/1.jpg,old\ncat/2.jpg,young\ndog/3.jpg,old\n")
    assert load_clean(tmp_path).classes == ["old", "young"]


def test_an_empty_coco_file(tmp_path):
    put(write_coco(tmp_path) / "annotations/instances_train.json", "")
    with pytest.raises(DatasetError, match=r"instances_train\.json: is empty"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ({"attributes": {"rotation": 90}}, [28, 4, 36, 44]),
        ({"attributes": {"rotation": 0, "occluded": False}}, [12, 20, 52, 28]),
        ({"bbox": [52, 28, -40, -8]}, [12, 20, 52, 28]),
        ({"bbox": None, "segmentation": [[5, 6, 30, 8, 20, 40]]}, [5, 6, 30, 40]),
    ],
)
def test_odd_coco_boxes(tmp_path, fields, box):
    def edit(contents):
        merged = contents["annotations"][0] | fields
        contents["annotations"] = [{key: value for key, value in merged.items() if value is not None}]

    assert box_of(load_warned(write_coco(tmp_path, ONE, edit=edit))[0]) == box


def test_cvats_rotation_in_voc(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    put(
        write_voc(tmp_path, ONE) / "Annotations/a.xml",
        voc_xml(ONE[0]).replace("</object>", turn + "</object>"),
    )
    assert box_of(load_warned(tmp_path)[0]) == [28, 4, 36, 44]


def test_a_confidence_is_counted(tmp_path):
    put(write_yolo(tmp_path, ONE) / "labels/train/a.txt", yolo_text(ONE[0]).replace("\n", " 0.93\n"))
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset, ONE)
    assert "only one meaning, read: 1" in warning


def test_a_pose_row_is_not_read_as_a_polygon(tmp_path):
    put(write_yolo(tmp_path, ONE) / "labels/train/a.txt", "0 .25 .416667 .25 .5 .2 .3 .3 .5\n")
    with pytest.raises(DatasetError, match="kpt_shape"):
        load(tmp_path)


@pytest.mark.parametrize("row", [".1 .2 .6 .2 .4 .9", ".1 .2 .6 .2 .6 .9 .1 .9"])
def test_a_polygon_with_no_class(tmp_path, row):
    put(write_yolo(tmp_path, ONE) / "labels/train/a.txt", row)
    with pytest.raises(DatasetError, match=r"a\.txt:1: .*polygon with no class"):
        load(tmp_path)


def test_names_with_gaps(tmp_path):
    put(write_yolo(tmp_path, ONE) / "labels/train/a.txt", "3 .5 .5 .2 .2\n")
    put(tmp_path / "set.yaml", "train: images/train\nnames: {1: cup, 3: jug}\n")
    dataset = load_clean(tmp_path)
    assert (dataset.classes, dataset.class_ids) == (["cup", "jug"], [1, 3])
    assert dataset[0][1]["labels"].tolist() == [1]


def spoil(kind, root):
    """Put a fault into the labels of `a`."""
    if kind == "coco":
        path = root / "annotations/instances_train.json"
        contents = json.loads(path.read_text())
        contents["annotations"][0]["bbox"] = [1, 2, "wide", 4]
        put(path, json.dumps(contents))
    else:
        (path,) = [each for each in root.rglob("a.*") if each.suffix != ".jpg"]
        put(path, path.read_text().replace("2.5", "x") + ("" if kind == "voc" else "0 1 x\n"))


@pytest.mark.parametrize("kind", WRITERS)
def test_an_image_with_faulty_labels_can_be_skipped(tmp_path, kind):
    spoil(kind, WRITERS[kind](tmp_path))
    with pytest.raises(DatasetError, match="on_error='skip' leaves out"):
        load(tmp_path)
    dataset, warning = load_warned(tmp_path, on_error="skip")
    assert_holds(dataset, SAMPLES[1:])
    assert [os.path.basename(path) for path in dataset.skipped] == ["a.jpg"]
    assert "faulty labels, left out: 1" in warning


@pytest.mark.parametrize("kind", WRITERS)
def test_skipping_every_image_is_an_error(tmp_path, kind):
    spoil(kind, WRITERS[kind](tmp_path, SAMPLES[:1]))
    with pytest.raises(DatasetError, match=r"(?i)not a number|expected"):
        load(tmp_path, on_error="skip")


def test_input_past_a_limit(tmp_path):
    put(write_yolo(tmp_path) / "labels/train/a.txt", "bad row\n" * 500_000)
    with pytest.raises(DatasetError, match=r"a\.txt:1: ") as caught:
        load(tmp_path)
    assert "and 9" in str(caught.value)  # about a hundred were looked at
    put(tmp_path / "set.yaml", "train: images/train\nnames: [" + "a," * 300_000 + "]")
    with pytest.raises(DatasetError, match=r"set\.yaml.*250,000"):
        load(tmp_path)


def test_a_split_reads_no_labels_of_another_where_the_classes_are_named(tmp_path):
    write_yolo(write_yolo(tmp_path), split="val")
    put(tmp_path / "labels/train/a.txt", "faulty")
    assert_holds(load_clean(tmp_path, "val"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress(tmp_path):
    write_yolo(tmp_path, [Sample(str(number), SAMPLES[0].objects) for number in range(2000)])
    command = [sys.executable, "-c", f"import gpuaug.datasets as d; d.load({str(tmp_path)!r})"]
    screen, terminal = os.openpty()
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        while b"Reading labels" not in shown:
            shown += os.read(screen, 4096)  # raises once the process has ended
    os.close(screen)
    assert process.returncode == 0
