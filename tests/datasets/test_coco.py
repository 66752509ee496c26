import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from gpuaug.datasets import load
from gpuaug.errors import DatasetError, ImageError
from tests.datasets.writers import (
    SAMPLES,
    Sample,
    assert_holds,
    coco_dict,
    load_clean,
    load_warned,
    put,
    put_images,
    write_coco,
)


def setting(section, position, **values):
    return lambda contents: contents[section][position].update(values)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("result.json", "images"),
        ("annotations/instances_train2017.json", "images/train2017"),
        ("train/_annotations.coco.json", "train"),
        ("train/labels.json", "train/data"),
        ("annotations/cars_train.json", "train/images"),
        ("export/annotations.json", "export"),
    ],
)
def test_folder_names(tmp_path, labels, images):
    put_images(tmp_path / images, SAMPLES)
    path = put(tmp_path / labels, json.dumps(coco_dict()))
    assert_holds(load_clean(tmp_path))
    assert_holds(load_clean(path))


@pytest.mark.parametrize("name", ["train\\a.jpg", "D:\\old\\train\\a.jpg", "/gone/a.jpg", "./A.JPG", "a.png"])
def test_file_names(tmp_path, name):
    assert_holds(load_clean(write_coco(tmp_path, edit=setting("images", 0, file_name=name))))


def test_a_missing_image_does_not_borrow_a_listed_namesake(tmp_path):
    dataset, warning = load_warned(write_coco(tmp_path, edit=setting("images", 0, file_name="b.png")))
    assert_holds(dataset, SAMPLES[1:])
    assert "no image 'b.png'" in warning


def test_splits_that_reuse_file_names_get_their_own_images(tmp_path):
    write_coco(write_coco(tmp_path), split="val")
    put_images(tmp_path / "images", SAMPLES)
    assert load(tmp_path, "val")[0][0].path == str(tmp_path / "val/a.jpg")


@pytest.mark.parametrize("padding", [0, 3 << 20])
def test_classes_are_matched_by_name_across_splits(tmp_path, padding):
    write_coco(tmp_path, edit=setting("images", 0, note="x" * padding))
    write_coco(tmp_path, SAMPLES[1:], ["owl", "dog"], split="val")
    train, val = load(tmp_path, "train"), load(tmp_path / "annotations/instances_val.json")
    assert train.classes == val.classes == ["cat", "dog", "owl"]
    assert (train.class_ids, val.class_ids) == ([1, 3, None], [None, 3, 1])
    assert_holds(val, SAMPLES[1:])


def test_a_repeated_category_name_keeps_both_ids(tmp_path):
    write_coco(tmp_path, edit=lambda contents: contents["categories"].append({"id": 0, "name": "cat"}))
    assert load(tmp_path).class_ids == [0, 1, 3]
    assert load(tmp_path, classes=["cat", "dog"]).class_ids == [1, 3]


@pytest.mark.parametrize("more", [{}, {"segmentation": [], "category_id": None}, {"category_id": -1}])
def test_an_empty_tile_is_a_background(tmp_path, more):
    dataset, warning = load_warned(write_coco(tmp_path, edit=setting("annotations", 2, bbox=[], **more)))
    assert_holds(dataset, [SAMPLES[0], Sample("b")])
    assert "empty bbox and no outline" in warning


def test_text_ids_and_no_sizes(tmp_path):
    def edit(contents):
        for image in contents["images"]:
            image.update(id=f"id-{image['id']}", width=None)
        for annotation in contents["annotations"]:
            annotation["image_id"] = f"id-{annotation['image_id']}"
        contents["annotations"].insert(1, contents["annotations"].pop())

    dataset = load_clean(write_coco(tmp_path, edit=edit))
    assert_holds(dataset)
    assert "image_id" not in dataset[0][1]


def test_an_annotation_of_no_image_is_counted(tmp_path):
    dataset, warning = load_warned(write_coco(tmp_path, edit=setting("annotations", 2, image_id=99)))
    assert_holds(dataset, [SAMPLES[0], Sample("b")])
    assert "unlisted image, dropped: 1" in warning


@pytest.mark.parametrize(
    ("section", "values", "reason"),
    [
        ("annotations", {"category_id": 2}, "category_id 2 is not among"),
        ("annotations", {"bbox": [1, 2, None, 4]}, "got `null`"),
        ("annotations", {"bbox": [1, 2, "inf", 4]}, "not finite"),
        ("annotations", {"bbox": [1, 2, 3, 4, 45]}, "a bbox of four numbers"),
        ("annotations", {"angle": 0.3}, "has an angle"),
        ("images", {"id": 10}, "also the id of images"),
        ("images", {"width": 1e12}, "whole numbers"),
        ("categories", {"id": 1}, "also the id of categories"),
    ],
)
def test_faults_name_file_and_entry(tmp_path, section, values, reason):
    write_coco(tmp_path, edit=setting(section, 1, **values))
    with pytest.raises(DatasetError, match=rf"instances_train\.json: {section}\[1\]: .*{reason}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"images": [\n{"id": 1,\n', ":3: not valid JSON"),
        ('{"images": [],\n"annotations": [oops]}', ":2: not valid JSON"),
        ('[{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]', ": not a COCO file"),
        ('{"info": ' + "[" * 100_000, ": .*nested too deeply"),
    ],
    ids=["cut short", "syntax", "results", "deep"],
)
def test_broken_files(tmp_path, text, reason):
    with pytest.raises(DatasetError, match=rf"x\.json{reason}"):
        load(put(tmp_path / "x.json", text))


def test_masks_of_every_kind_follow_their_boxes(tmp_path):
    expected = np.zeros((20, 40), np.uint8, order="F")
    expected[4:12, 2:10] = 1
    shapes = [
        [[2, 4, 10, 4, 10, 12, 2, 12], [0, 0, 30, 15]],
        {"size": [20, 40], "counts": coco_mask.encode(expected)["counts"].decode()},
        {"size": [20, 40], "counts": [44, *[8, 12] * 7, 8, 608]},
        [],
    ]

    def edit(contents):
        for annotation, shape in zip(contents["annotations"], [[[0, 0, 9, 0, 9, 9]], *shapes], strict=True):
            annotation["segmentation"] = shape

    sample = Sample("a", [("cat", (1, 1, 1, 1)), *[("cat", (2, 4, 10, 12))] * 4])
    with pytest.raises(DatasetError, match=r"annotations\[4\].* has no outline"):
        load(write_coco(tmp_path, [sample, Sample("b")], edit=edit), masks=True)
    shapes[-1] = shapes[0]
    dataset, _ = load_warned(write_coco(tmp_path, [sample, Sample("b")], edit=edit), masks=True)
    assert np.array_equal(dataset[0][1]["masks"], [expected] * 4)
    assert dataset[1][1]["masks"].shape == (0, 20, 40)


@pytest.mark.parametrize(
    "shape",
    [
        {"size": [20, 40], "counts": [5, 5]},
        {"size": [20, 40], "counts": "\x01"},
        {"size": [40, 20], "counts": [800]},
        [[0, 0, 1e12, 0, 5, 5]],
        [[0, 0, 5]],
        "text",
    ],
    ids=str,
)
def test_a_broken_mask_names_its_image(tmp_path, shape):
    sample, edit = Sample("a", [("cat", (2, 4, 10, 12))]), setting("annotations", 0, segmentation=shape)
    dataset, _ = load_warned(write_coco(tmp_path, [sample], edit=edit), masks=True)
    with pytest.raises(ImageError, match=r"a\.jpg: the mask of object 1"):
        dataset[0]


def test_keypoints(tmp_path):
    def edit(contents):
        contents["categories"][0]["keypoints"] = ["RHip", "tail", "l_ear", "LHip", "r_ear", "left_horn"]
        contents["annotations"][0]["keypoints"] = [3, 4, 2] * 6

    dataset = load(write_coco(tmp_path, edit=edit), keypoints=True)
    assert dataset.keypoint_pairs == [(3, 0), (2, 4)]
    assert dataset[0][1]["keypoints"].tolist() == [[[3, 4, 2]] * 6, [[0, 0, 0]] * 6]


@pytest.mark.parametrize("wanted", ["masks", "keypoints"])
def test_asking_for_what_is_not_there(tmp_path, wanted):
    with pytest.raises(DatasetError, match=f"{wanted}=True cannot be served"):
        load(write_coco(tmp_path), **{wanted: True})


def test_no_box_is_made_from_run_lengths_of_an_absurd_size(tmp_path):
    runs = {"size": [1, 10**10], "counts": [0, 10**10]}
    with pytest.raises(DatasetError, match="neither a bbox"):
        load(write_coco(tmp_path, edit=setting("annotations", 0, bbox=None, segmentation=runs)))
