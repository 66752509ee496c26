"""Boxes, masks and keypoints at known answers, and the helpers of `gpuaug.targets`."""

import copy

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import gpuaug
from gpuaug import presets
from gpuaug import transforms as T
from gpuaug.targets import pack, pad, restore_boxes
from tests.transforms.helpers import bounds_of, detections

IMAGE, FLIP = torch.zeros(3, 10, 10), T.RandomHorizontalFlip(1)


def right(share):
    return T.RandomTranslate(((share, share), (0, 0)))


def ragged():
    return [detections([1, 1, 3, 3], [2, 2, 9, 8]), detections([0, 0, 5, 5]), detections()]


def test_counts_are_kept_and_none_has_a_shape():
    _, targets = T.Resize(20)([IMAGE] * 3, ragged())
    assert [tuple(target["boxes"].shape) for target in targets] == [(2, 4), (1, 4), (0, 4)]
    assert {(t["boxes"].dtype, t["labels"].dtype) for t in targets} == {(torch.float32, torch.int64)}


def test_coordinates_are_pixel_edges():
    assert FLIP(IMAGE, detections([2, 2, 4, 4]))[1]["boxes"].tolist() == [[6, 2, 8, 4]]
    assert T.Resize(20)(IMAGE, detections([0, 0, 10, 10]))[1]["boxes"].tolist() == [[0, 0, 20, 20]]


def test_a_corner_just_outside_is_clipped():
    assert FLIP(IMAGE, detections([0, 0, 10.000002, 10]))[1]["boxes"].tolist() == [[0, 0, 10, 10]]


@pytest.mark.parametrize(("threshold", "kept"), [(0.19, [0, 1]), (0.2, [0, 1]), (0.21, [1])])
def test_visibility_threshold(threshold, kept):
    chain = T.Compose([right(0.8), T.FilterBoxes(min_visibility=threshold)])
    assert chain(IMAGE, detections([0, 0, 10, 10], [0, 0, 2, 2]))[1]["labels"].tolist() == kept


@pytest.mark.parametrize(
    ("options", "kept"),
    [({"min_size": 3}, [1, 2]), ({"min_area": 20}, [0, 2]), ({"max_aspect": 4}, [1, 2]), ({}, [0, 1, 2])],
)
def test_size_filters_count_output_pixels(options, kept):
    chain = T.Compose([T.FilterBoxes(**options), T.Resize(20)])
    assert chain(IMAGE, detections([0, 0, 1, 9], [0, 0, 2, 2], [0, 0, 5, 5]))[1]["labels"].tolist() == kept


def test_by_default_only_clipped_slivers_go():
    target = detections([4.5, 0, 9, 9], [3, 0, 9, 9], [1, 1, 1.2, 1.2], [6, 0, 9, 9])
    assert right(0.5)(IMAGE, target)[1]["labels"].tolist() == [1, 2]


def test_a_box_fits_what_is_visible_after_a_cut_and_a_turn():
    image = torch.zeros(3, 100, 100)
    image[:, 40:60, 30:70] = 1
    image, target = T.Compose([right(0.5), T.RandomRotate((45, 45))])(image, detections([30, 40, 70, 60]))
    assert (bounds_of(image[0] > 0.3) - target["boxes"][0]).abs().max() <= 1
    assert (target["boxes"][0, 2:] - target["boxes"][0, :2]).tolist() == pytest.approx([20 * 2**0.5] * 2)


def test_all_that_belongs_to_a_box_goes_with_it():
    target = detections(
        [6, 0, 9, 9],
        [0, 0, 4, 4],
        iscrowd=torch.tensor([True, False]),
        difficult=np.array([0, 1]),
        area=[27.0, 16.0],
        names=["gone", "kept"],
        masks=torch.arange(1, 3, dtype=torch.uint8).view(2, 1, 1).repeat(1, 10, 10),
        keypoints=torch.tensor([[[7, 1, 2]], [[1, 1, 2]]]),
        image_id=7,
    )
    before = copy.deepcopy(target)
    moved = T.Compose([right(0.5)], per_box=["names"])(IMAGE, target)[1]
    assert moved.pop("masks").tolist() == [[[0] * 5 + [2] * 5] * 10]
    assert {key: torch.as_tensor(value).tolist() for key, value in moved.items() if key != "names"} == {
        "boxes": [[5, 0, 9, 4]],
        "labels": [1],
        "iscrowd": [False],
        "difficult": [1],
        "area": [16],
        "keypoints": [[[6, 1, 2]]],
        "image_id": 7,
    }
    assert moved["names"] == ["kept"]
    assert all(np.array_equal(target[key], before[key]) for key in before)


def test_lists_arrays_and_missing_keys():
    targets = [
        {"boxes": [[0, 0, 2, 2]], "labels": [3]},
        {"boxes": np.array([[1, 1, 2, 2]], np.uint16), "labels": np.array([4])},
        {"boxes": [], "labels": []},
        {},
    ]
    moved = FLIP([IMAGE] * 4, targets)[1]
    assert [target["boxes"].tolist() for target in moved[:3]] == [[[8, 0, 10, 2]], [[8, 1, 9, 2]], []]
    assert (moved[2]["boxes"].shape, moved[2]["labels"].dtype, moved[3]) == ((0, 4), torch.int64, {})


def test_a_batch_without_any_object():
    target = {"boxes": [], "labels": [], "masks": torch.zeros(0, 10, 10), "keypoints": torch.zeros(0, 17, 3)}
    for moved in presets.yolo(16)([IMAGE] * 2, [target] * 2)[1]:
        assert [tuple(value.shape) for value in moved.values()] == [(0, 4), (0,), (0, 16, 16), (0, 17, 3)]


def test_a_picture_that_left_its_canvas():
    assert right(1)(IMAGE, detections([0, 0, 5, 5]))[1]["boxes"].shape == (0, 4)
    target = {
        "masks": torch.ones(1, 10, 10),
        "keypoints": torch.ones(1, 2, 3),
        "mask": torch.ones(10, 10).long(),
    }
    moved = right(1)(IMAGE, target)[1]
    assert [value.unique().tolist() for value in moved.values()] == [[0], [0], [0]]


@pytest.mark.parametrize(
    ("dtype", "options", "fill"),
    [
        (torch.uint8, {}, 0),
        (torch.int32, {}, 0),
        (torch.uint8, {"mask_fill": 255}, 255),
        (torch.int64, {"mask_fill": -100}, -100),
        (torch.float32, {}, 0),
        (torch.bool, {}, 0),
    ],
)
def test_semantic_mask_fill(dtype, options, fill):
    moved = T.Compose([right(0.3)], **options)(IMAGE, {"mask": torch.ones(10, 10, dtype=dtype)})[1]["mask"]
    assert moved.dtype == dtype
    assert moved[0].tolist() == [fill] * 3 + [1] * 7


def test_a_semantic_mask_is_resized_as_pillows_nearest():
    mask = Image.fromarray(np.arange(100, dtype=np.uint8).reshape(10, 10))
    moved = T.Resize((23, 7))(IMAGE, {"mask": mask})[1]["mask"]
    assert np.array_equal(moved, mask.resize((7, 23), Image.Resampling.NEAREST))


def test_keypoints_swap_sides_in_a_mirror_only():
    target = {"keypoints": torch.tensor([[[5, 1, 2], [2, 3, 1], [7, 4, 2], [0, 0, 0]]])}

    def moved(*steps):
        return T.Compose(steps, keypoint_pairs=[(1, 2)])(IMAGE, target)[1]["keypoints"][0].tolist()

    assert moved(FLIP) == [[5, 1, 2], [3, 4, 2], [8, 3, 1], [0, 0, 0]]
    assert moved(FLIP, T.RandomVerticalFlip(1)) == [[5, 9, 2], [8, 7, 1], [3, 6, 2], [0, 0, 0]]
    assert moved(right(0.4), right(-0.4)) == [[5, 1, 2], [2, 3, 1], [0, 0, 0], [0, 0, 0]]
    for mirror in (FLIP, T.RandomVerticalFlip(1e-9), T.RandomTranspose(1e-9)):  # drawn or not
        with pytest.raises(gpuaug.InputError, match="keypoint_pairs"):
            mirror(IMAGE, target)
    assert torch.equal(T.RandomHorizontalFlip(0)(IMAGE, target)[1]["keypoints"], target["keypoints"].float())


def test_restored_keypoints_swap_back():
    given = torch.tensor([[2.0, 3], [7, 4]])
    chain = T.Compose([FLIP], keypoint_pairs=[(0, 1)], record_geometry=True)
    moved = chain(IMAGE, {"keypoints": given})[1]
    assert torch.equal(gpuaug.targets.restore_keypoints(moved["keypoints"], moved, [(0, 1)]), given)
    with pytest.raises(gpuaug.InputError, match="keypoint_pairs"):
        gpuaug.targets.restore_keypoints(moved["keypoints"], moved)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_a_mask_is_reflected_with_its_image(mode):
    mask = torch.arange(100).view(10, 10)
    moved = T.Pad((1, 2, 3, 4), padding_mode=mode)(IMAGE, {"mask": mask})[1]["mask"]
    assert np.array_equal(moved, np.pad(mask, ((2, 4), (1, 3)), mode))


def test_a_reflection_that_a_mask_cannot_follow_needs_a_fill():
    step, target = (
        K.RandomAffine((30, 30), padding_mode="reflection", p=1),
        {"mask": torch.ones(10, 10).byte()},
    )
    with pytest.raises(gpuaug.InputError, match="mask_fill"):
        T.Compose([step])(IMAGE, target)
    assert T.Compose([step], mask_fill=9)(IMAGE, target)[1]["mask"].unique().tolist() == [1, 9]


def test_a_lone_skeleton_keeps_its_shape_and_its_class_label():
    targets = [{"keypoints": [[1, 2], [6, 4]], "labels": 5}, {"keypoints": [], "labels": 6}]
    moved = T.Compose([FLIP], keypoint_pairs=[(0, 1)])([IMAGE] * 2, targets)[1]
    assert [(t["keypoints"].tolist(), t["labels"]) for t in moved] == [([[4, 4], [9, 2]], 5), ([], 6)]


def test_loose_points_of_any_number():
    moved = right(0.5)([IMAGE] * 2, [{"keypoints": [[1, 2], [6, 4]]}, {"keypoints": [[0, 0]]}])[1]
    assert [target["keypoints"].tolist() for target in moved] == [[[6, 2], [11, 4]], [[5, 0]]]


def test_tv_tensors_move_under_any_key_and_keep_their_types():
    target = {
        "where": tv_tensors.BoundingBoxes([[2, 2, 2, 4]], format="XYWH", canvas_size=(10, 10)),
        "points": tv_tensors.KeyPoints([[[3.0, 4.0]]], canvas_size=(10, 10)),
        "shapes": tv_tensors.Mask(torch.ones(1, 10, 10, dtype=torch.bool)),
        "stuff": tv_tensors.Mask(torch.ones(10, 10, dtype=torch.uint8)),
    }
    image, moved = T.Compose([FLIP, T.Pad((0, 1))])(tv_tensors.Image(IMAGE), target)
    assert type(image) is tv_tensors.Image
    assert [type(value) for value in moved.values()] == [type(value) for value in target.values()]
    assert (moved["where"].tolist(), moved["where"].format.name) == ([[6, 3, 2, 4]], "XYWH")
    assert moved["points"].tolist() == [[[7, 5]]]
    assert moved["where"].canvas_size == moved["points"].canvas_size == (12, 10)
    assert (moved["shapes"][0, :2, 0].tolist(), moved["stuff"][:2, 0].tolist()) == ([0, 1], [0, 1])


def test_a_batch_of_masks_in_one_tensor():
    masks = tv_tensors.Mask(torch.arange(200).view(2, 10, 10))
    moved = FLIP(torch.zeros(2, 3, 10, 10), masks)[1]
    assert type(moved) is tv_tensors.Mask
    assert torch.equal(moved, masks.flip(-1))


def test_pack_and_pad():
    packed, padded = pack(ragged()), pad(ragged(), max_boxes=3)
    assert (packed["batch_index"].tolist(), packed["labels"].tolist()) == ([0, 0, 1], [0, 1, 0])
    assert padded["labels"].tolist() == [[0, 1, -1], [0, -1, -1], [-1, -1, -1]]
    assert torch.equal(padded["boxes"][padded["valid"]], packed["boxes"])
    assert pad(ragged())["boxes"].shape == (3, 2, 4)
    assert pad([detections()])["boxes"].shape == (1, 0, 4)
    with pytest.raises(gpuaug.InputError, match="max_boxes=1"):
        pad(ragged(), max_boxes=1)
    with pytest.raises(gpuaug.InputError, match="'area'"):
        pack([detections([0, 0, 1, 1]), detections([0, 0, 1, 1], area=torch.ones(1))])


def test_unsigned_labels_are_padded_with_minus_one_too():
    target = {"boxes": torch.ones(1, 4), "labels": torch.ones(1, dtype=torch.uint8)}
    assert pad([target], max_boxes=2)["labels"].tolist() == [[1, -1]]


@pytest.mark.parametrize(
    "chain",
    [presets.letterbox_eval(32), T.Compose([T.Resize((9, 50)), FLIP, T.Pad((1, 7))], record_geometry=True)],
    ids=["letterbox", "stretch"],
)
def test_boxes_map_back_to_the_original(chain):
    images, given = [torch.zeros(3, 30, 70), torch.zeros(3, 45, 20)], detections([2, 3, 17, 29])
    for image, target in zip(images, chain(images, [given] * 2)[1], strict=True):
        torch.testing.assert_close(restore_boxes(target["boxes"], target), given["boxes"], atol=1e-4, rtol=0)
        everything = restore_boxes(torch.tensor([[-5.0, -5, 99, 99]]), target)
        assert everything.tolist() == [[0, 0, image.shape[2], image.shape[1]]]


def test_restoring_needs_one_recorded_matrix():
    with pytest.raises(gpuaug.InputError, match="record_geometry"):
        restore_boxes(torch.zeros(1, 4), detections())
    with pytest.raises(gpuaug.ArgumentError, match="Mosaic"):
        presets.yolo(16, record_geometry=True)(IMAGE, detections())
    with pytest.raises(gpuaug.InputError, match="overwrite"):
        presets.letterbox_eval(16)(IMAGE, {"matrix": "the user's"})


@pytest.mark.filterwarnings("error::gpuaug.GpuaugWarning")
def test_real_coco_masks_stay_in_their_boxes(data):
    dataset = gpuaug.datasets.load(data / "coco50", masks=True)
    images, targets = zip(*(dataset[index] for index in range(4)), strict=True)
    _, targets = presets.yolo(96)(images, targets, seed=0)
    assert sum(len(target["boxes"]) for target in targets) > 5
    for target in targets:
        assert len(target["boxes"]) == len(target["labels"]) == len(target["iscrowd"])
        for box, mask in zip(target["boxes"], target["masks"], strict=True):
            if mask.any():
                assert ((bounds_of(mask) - box) * torch.tensor([-1, -1, 1, 1])).max() <= 1
