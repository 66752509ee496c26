"""YOLO's polygons, keypoints and rotated boxes, and COCO's, on their way through the loader."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import Sample, load_clean, put, write_coco, write_yolo

ONE = [Sample("a", [("cat", (8, 8, 24, 32))], width=64, height=48)]
POSE = "0 .25 .416667 .25 .5 .25 .25 2 .125 .5 2 .375 .5 1\n"
FLIP = T.Compose([T.RandomHorizontalFlip(p=1)])


def yolo(root, rows, description=""):
    put(write_yolo(root, ONE) / "labels/train/a.txt", rows)
    put(root / "set.yaml", (root / "set.yaml").read_text() + description)
    return root


def flipped(dataset):
    return next(iter(gpuaug.DataLoader(dataset, transform=FLIP, device="cpu")))[1][0]


def coco(root, **fields):
    def edit(contents):
        contents["annotations"][0] |= fields
        contents["categories"][0]["keypoints"] = ["nose", "left_eye", "right_eye"]

    return write_coco(root, ONE, edit=edit)


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_outlines_become_masks(tmp_path, kind):
    corners = np.array([(8, 12), (32, 12), (32, 24), (16, 24), (16, 36), (8, 36)])
    if kind == "yolo":
        yolo(tmp_path, " ".join(map(str, [0, *(corners / (64, 48)).ravel()])))
    else:
        coco(tmp_path, segmentation=[corners.ravel().tolist()])
    expected = np.zeros((1, 48, 64), np.uint8)
    expected[0, 12:24, 8:32] = expected[0, 24:36, 8:16] = 1
    dataset = load_clean(tmp_path, masks=True)
    np.testing.assert_array_equal(dataset[0][1]["masks"], expected)
    np.testing.assert_array_equal(flipped(dataset)["masks"], expected[..., ::-1])


def test_masks_that_do_not_move_stay_pycocotools_own(tmp_path):
    dataset = load_clean(coco(tmp_path, segmentation=[[8.5, 12.5, 32.5, 9.5, 20.5, 36.5]]), masks=True)
    _, (target,) = next(iter(gpuaug.DataLoader(dataset, transform=T.RandomHSV(), device="cpu")))
    assert torch.equal(target["masks"], dataset[0][1]["masks"])


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_the_loader_swaps_left_and_right(tmp_path, kind):
    if kind == "yolo":
        yolo(tmp_path, POSE, "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\n")
    else:
        coco(tmp_path, keypoints=[16, 12, 2, 8, 24, 2, 24, 24, 1])
    dataset = load_clean(tmp_path, keypoints=True)
    assert dataset.keypoint_pairs == [(1, 2)]
    assert dataset[0][1]["keypoints"].tolist() == [[[16, 12, 2], [8, 24, 2], [24, 24, 1]]]
    assert flipped(dataset)["keypoints"].tolist() == [[[48, 12, 2], [40, 24, 1], [56, 24, 2]]]


def test_keypoints_without_visibility(tmp_path):
    yolo(tmp_path, "0 .25 .416667 .25 .5 .25 .25 0 0\n", "kpt_shape: [2, 2]\n")
    target = load_clean(tmp_path, keypoints=True)[0][1]
    assert (target["keypoints"][0, :, 2] > 0).tolist() == [True, False]
    torch.testing.assert_close(target["boxes"], torch.tensor([[8.0, 8, 24, 32]]), atol=1e-3, rtol=0)


def test_rotated_boxes(tmp_path):
    # 20 by 10 pixels, and its first side climbs 12 in 16.
    corners = np.array([(20, 30), (36, 18), (42, 26), (26, 38)])
    yolo(tmp_path, " ".join(map(str, [0, *(corners / (64, 48)).ravel()])))
    dataset, degrees = load_clean(tmp_path, rotated_boxes=True), np.degrees(np.arctan2(12, 16))
    assert dataset[0][1]["rotated_boxes"][0].tolist() == pytest.approx([31, 28, 20, 10, degrees], abs=1e-3)
    assert flipped(dataset)["rotated_boxes"][0].tolist() == pytest.approx(
        [33, 28, 20, 10, -degrees], abs=1e-3
    )


@pytest.mark.parametrize(
    ("rows", "description", "option", "reason"),
    [
        (POSE, "", "keypoints", "kpt_shape"),
        (POSE, "kpt_shape: [3, 3]\nflip_idx: [0, 2]\n", "keypoints", "flip_idx"),
        (POSE, "kpt_shape: [4, 3]\n", "keypoints", r"a\.txt:1"),
        ("0 .1 .1 .9 .1 .5 .9\n", "", "rotated_boxes", r"a\.txt:1"),
    ],
)
def test_what_the_rows_do_not_hold(tmp_path, rows, description, option, reason):
    with pytest.raises(DatasetError, match=reason):
        load(yolo(tmp_path, rows, description), **{option: True})
