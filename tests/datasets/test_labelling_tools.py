"""labelme's files and Label Studio's exports."""

import csv
import io
import json

import pytest
import torch

from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import SAMPLES, Sample, assert_holds, load_clean, load_warned, put, put_images

ONE = [Sample("a", width=64, height=48)]


def shape(kind, *points, label="cat", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, "flags": {}, **more}


def labelme(root, sample, shapes=None, saved=str.encode, **more):
    put_images(root, [sample])
    if shapes is None:  # dragged from the lower right corner
        shapes = [shape("rectangle", box[2:], box[:2], label=name) for name, box in sample.objects]
    size = {"imageHeight": sample.height, "imageWidth": sample.width}
    file = {"flags": {}, "shapes": shapes, "imagePath": "..\\old\\x.jpg", "imageData": None, **size, **more}
    put(root / f"{sample.name}.json", saved(json.dumps(file, indent=2)))
    return root


SAVED = [
    str.encode,
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda t: t.encode("utf-16"),
]


@pytest.mark.parametrize("saved", SAVED)
def test_labelme(tmp_path, saved):
    for sample in SAMPLES:
        labelme(tmp_path / "train", sample, saved=saved)
    labelme(tmp_path / "val", SAMPLES[1], saved=saved)
    assert_holds(load_clean(tmp_path, "train"))
    for dataset in (load_clean(tmp_path, "val"), load_clean(tmp_path / "val")):
        assert dataset[0][1]["labels"].tolist() == [1]


def test_labelme_shapes(tmp_path):
    shapes = [
        shape("circle", (20, 20), (23, 24)),
        shape("polygon", (2, 2), (6, 2), (6, 6), (2, 6), group_id=1),
        shape("line", (0, 0), (9, 9)),
        shape("rectangle", (40, 30), (50, 40), group_id=1),
        shape("rectangle", (0, 0), (9, 9), label="__ignore__"),
    ]
    dataset, warning = load_warned(labelme(tmp_path, ONE[0], shapes), masks=True)
    target = dataset[0][1]
    torch.testing.assert_close(target["boxes"], torch.tensor([[15.0, 15, 25, 25], [2, 2, 50, 40]]))
    assert target["masks"].sum((1, 2)).tolist() == [pytest.approx(78.5, abs=3), 16 + 100]
    assert dataset.classes == ["cat"]
    assert "left out: 2" in warning


def test_labelme_flags_are_classes(tmp_path):
    for sample, is_dog in zip(SAMPLES, (True, False), strict=True):
        labelme(tmp_path, sample, [], flags={"__ignore__": False, "cat": not is_dog, "dog": is_dog})
    dataset = load_clean(tmp_path)
    assert (dataset.classes, [label for _, label in dataset]) == (["cat", "dog"], [1, 0])


def test_labelme_files_kept_apart(tmp_path):
    for sample in SAMPLES:
        labelme(tmp_path / "json", sample)
        (tmp_path / f"json/{sample.name}.jpg").unlink()
    put_images(tmp_path / "images", [*SAMPLES, Sample("c")])
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset)
    assert "c.jpg: is in no label file" in warning


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (shape("cuboid", (1, 2), (3, 4)), "'cuboid' of 2 points, cannot be read"),
        (shape("polygon", (1, 2, 3)), r"shapes\[0\].points\[0\]"),
        (shape("rectangle", (1, 2), (3, 4), label=" "), "class name is empty"),
    ],
)
def test_labelme_faults(tmp_path, odd, reason):
    labelme(labelme(tmp_path, SAMPLES[0]), SAMPLES[1], [odd])
    with pytest.raises(DatasetError, match=rf"b\.json: .*{reason}"):
        load(tmp_path)
    dataset, _ = load_warned(tmp_path, on_error="skip")
    assert_holds(dataset, SAMPLES[:1])
    assert list(dataset.skipped) == [str(tmp_path / "b.jpg")]


def region(sample, name, box, **more):
    left, top, right, bottom = (
        100 * value / side for value, side in zip(box, [sample.width, sample.height] * 2, strict=True)
    )
    value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
    return value | {"rectanglelabels": [name]} | more


def export(form, tasks):
    """`tasks` are samples, each with its regions or with its one choice."""
    entries = []
    for number, (sample, values) in enumerate(tasks):
        image = f"/data/upload/1/0a1b2c3d-{sample.name}.jpg"
        size = {"original_width": sample.width, "original_height": sample.height}
        if form == "json":
            values = [{"choices": [values]}] if isinstance(values, str) else values
            results = [{"id": f"r{at}", "value": value, **size} for at, value in enumerate(values)]
            entries.append({"id": number, "annotations": [{"result": results}], "data": {"image": image}})
        else:
            label = values if isinstance(values, str) else [value | size for value in values]
            label = json.dumps(label) if form == "csv" and not isinstance(label, str) else label
            entries.append({"image": image, "id": number, "label": label, "annotator": 1, "annotation_id": 9})
    if form != "csv":
        return json.dumps(entries, indent=1)
    table = csv.DictWriter(file := io.StringIO(newline=None), sorted(entries[0]))
    table.writeheader()
    table.writerows(entries)
    return file.getvalue()


def label_studio(root, form, tasks, saved=str.encode):
    put_images(root / "images", [sample for sample, _ in tasks])
    put(root / f"project-1-at-2024-05-01.{form.partition('-')[0]}", saved(export(form, tasks)))
    return root


FORMS = ["json", "json-min", "csv"]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_label_studio(tmp_path, form, saved):
    tasks = [(sample, [region(sample, *each) for each in sample.objects]) for sample in SAMPLES]
    dataset = load_clean(label_studio(tmp_path, form, tasks, saved))
    assert dataset.format == "label_studio"
    assert_holds(dataset)


@pytest.mark.parametrize("form", FORMS)
def test_label_studio_choices(tmp_path, form):
    dataset = load_clean(label_studio(tmp_path, form, list(zip(SAMPLES, ["dog", "cat"], strict=True))))
    assert [dataset.classes[label] for _, label in dataset] == ["dog", "cat"]


@pytest.mark.parametrize("form", FORMS)
def test_label_studio_turns_a_box_about_its_corner(tmp_path, form):
    label_studio(tmp_path, form, [(ONE[0], [region(ONE[0], "cat", (30, 10, 50, 18), rotation=90)])])
    target = load_clean(tmp_path, rotated_boxes=True)[0][1]
    torch.testing.assert_close(target["boxes"], torch.tensor([[22.0, 10, 30, 30]]))
    torch.testing.assert_close(target["rotated_boxes"][0, :4], torch.tensor([26.0, 20, 20, 8]))
    assert target["rotated_boxes"][0, 4].abs().item() == pytest.approx(90, abs=1e-3)


def test_label_studio_polygons(tmp_path):
    polygon = {"points": [[0, 0], [50, 0], [50, 50], [0, 50]], "polygonlabels": ["cat"]}
    (mask,) = load_clean(label_studio(tmp_path, "json", [(ONE[0], [polygon])]), masks=True)[0][1]["masks"]
    assert (mask.sum(), mask[:24, :32].sum()) == (24 * 32, 24 * 32)


def test_label_studio_reads_one_annotation(tmp_path):
    def annotation(name, **flags):
        return {"result": [{"value": region(ONE[0], name, (1, 2, 3, 4))}], **flags}

    annotations = [
        annotation("cat", ground_truth=True),
        annotation("dog"),
        annotation("x", was_cancelled=True),
    ]
    tasks = [{"annotations": annotations, "data": {"url": "/data/local-files/?d=my%20pets/a.jpg"}}]
    put(tmp_path / "export.json", json.dumps([*tasks, {"annotations": [], "data": {"image": "b.jpg"}}]))
    put_images(tmp_path / "my pets", ONE)
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset, [Sample("a", [("cat", (1, 2, 3, 4))])])
    assert "annotated more than once" in warning
    assert "task 2 has no annotation" in warning


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ({"rle": [0, 1], "brushlabels": ["cat"]}, "brush labels are not read"),
        (region(ONE[0], "cat", (1, 2, 3, 4), image_rotation=90), "turned image"),
        (region(ONE[0], "cat", (1, 2, 3, 4), rectanglelabels=[]), "needs one label"),
    ],
)
def test_label_studio_faults(tmp_path, odd, reason):
    with pytest.raises(DatasetError, match=rf"project-1.*a\.jpg.*{reason}"):
        load(label_studio(tmp_path, "json", [(ONE[0], [odd])]))


def test_a_label_studio_project_of_texts(tmp_path):
    put(tmp_path / "export.json", '[{"annotations": [{"result": []}], "data": {"text": "hello"}}]')
    with pytest.raises(DatasetError, match=r"export\.json: task 1 names no image"):
        load(tmp_path)


def test_a_damaged_cell_is_not_a_background(tmp_path):
    tasks = [(ONE[0], [region(ONE[0], "cat", (1, 2, 3, 4))])]
    label_studio(tmp_path, "csv", tasks, lambda text: text.replace("}]", "").encode())
    with pytest.raises(DatasetError, match=r"\.csv:2: not valid JSON"):
        load(tmp_path)


def test_one_labelme_file_does_not_overrule_class_folders(tmp_path):
    for folder in ("cat", "dog"):
        put_images(tmp_path / folder, SAMPLES)
    dataset, warning = load_warned(labelme(tmp_path / "cat", SAMPLES[0]).parent)
    assert (dataset.format, len(dataset)) == ("class_folders", 4)
    assert "format='labelme' may read it" in warning


def test_a_tasks_own_data_is_not_a_choice(tmp_path):
    put_images(tmp_path, ONE)
    task = {"image": "a.jpg", "camera": "north", "animal": "cat", "annotator": 1, "annotation_id": 1}
    put(tmp_path / "export.json", json.dumps([task]))
    with pytest.raises(DatasetError, match="animal, camera with label_columns="):
        load(tmp_path)
    assert load_clean(tmp_path, label_columns="animal").classes == ["cat"]
