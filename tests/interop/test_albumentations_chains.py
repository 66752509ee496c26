"""Whole Albumentations chains: their rules for targets, their place in ours, and what is refused."""

import pickle
import re

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image

import gpuaug
from gpuaug import transforms as T
from gpuaug.interop.albumentations import values
from gpuaug.interop.chains import translate_chain, translate_for_loader
from gpuaug.interop.translator import Form, UntranslatableError
from tests.interop.helpers import (
    HEIGHT,
    WIDTH,
    assert_same_targets,
    gap,
    objects,
    ours,
    picture,
    with_targets,
)
from tests.transforms.helpers import detections

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:albumentations")

FROM_ARRAY = Form("array", torch.uint8)


def steps():
    return [
        A.HorizontalFlip(p=0),
        A.Rotate((25, 25), p=1),
        A.Sequential([A.CenterCrop(17, 25), A.OneOf([A.Transpose(p=0.1)], p=1)], p=1),
        A.Compose([A.Affine(scale=(1.3, 1.3), rotate=(-25, -25), p=1), A.Resize(40, 30)]),
        A.Pad(3),
    ]


def in_format(boxes, name):
    if name in ("yolo", "albumentations"):
        boxes = boxes / np.float32([WIDTH, HEIGHT] * 2)
    size = boxes[:, 2:] - boxes[:, :2]
    start = {"coco": boxes[:, :2], "yolo": boxes[:, :2] + size / 2}.get(name)
    return boxes if start is None else np.hstack([start, size])


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"format": "coco", "min_area": 20},
        {"format": "yolo", "min_visibility": 0.6},
        {"format": "albumentations", "min_width": 6, "min_height": 2.5},
        {"max_accept_ratio": 2},
        {"check_each_transform": False, "min_visibility": 0.3},
    ],
    ids=str,
)
def test_boxes_and_keypoints_step_by_step(params):
    chain, inputs = with_targets(steps(), **params), {"image": picture(), **objects(60)}
    inputs["bboxes"] = in_format(inputs["bboxes"], params.get("format"))
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert 3 < len(expected["names"]) < 60 and 3 < len(expected["joints"]) < 60
    assert_same_targets(actual, expected)
    assert gap(actual["image"], expected["image"]).max() <= 1.5


@pytest.mark.parametrize("params", [{}, {"min_area": 15}, {"min_visibility": 0.7}], ids=str)
def test_dropout_shrinks_and_drops_targets(monkeypatch, params):
    noted = []
    monkeypatch.setattr(
        values, "note", lambda trace, holes, note=values.note: (noted.append(holes), note(trace, holes))
    )
    chain = with_targets([A.CoarseDropout((3, 5), (0.2, 0.5), (0.2, 0.5), fill=77, p=1)], **params)
    inputs = {"image": picture(), **objects(60)}
    for sample, actual in enumerate(ours(chain, count=4, **inputs)):
        drawn = {"holes": noted[0].boxes[sample], "seed": 0}
        monkeypatch.setattr(A.CoarseDropout, "get_params_dependent_on_data", lambda *_, d=drawn, **__: d)
        with np.errstate(invalid="ignore"):
            expected = chain(**inputs)
        assert len(expected["names"]) < 60
        assert_same_targets(actual, expected)
        assert gap(actual["image"], expected["image"]).max() < 0.01


def test_lists_extra_columns_and_additional_targets():
    chain = A.Compose(
        steps()[2:3],
        bbox_params={"format": "coco"},
        keypoint_params={"format": "yx", "remove_invisible": False},
        additional_targets={"faces": "bboxes", "depth": "mask", "tips": "keypoints"},
    )
    inputs = {
        "image": picture(),
        "bboxes": [[0, 0, 2, 2, 7], [5, 6, 20, 9, 8]],
        "faces": [(9, 9, 3, 3)],
        "keypoints": [(1, 2, 5), (12, 30, 6)],
        "tips": [(7, 8)],
        "depth": picture(seed=1)[..., 0] / np.float32(9),
        "mask": picture(channels=5, seed=2),
        "masks": [picture(seed=seed)[..., 0] for seed in (3, 4, 5)],
        "label": 3,
    }
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    for key in inputs:
        np.testing.assert_allclose(actual[key], expected[key], atol=1e-4, err_msg=key, strict=False)
    assert actual["bboxes"].shape == (1, 5)


def test_clip_and_filter_invalid_bboxes():
    inputs = {"image": picture(), **objects(3)}
    inputs["bboxes"] = np.float32([[-4, 2, 9, 30], [5, 5, 5, 9], [1, 2, 3, 4]])
    chain = with_targets([A.HorizontalFlip(p=1)], clip=True, filter_invalid_bboxes=True)
    assert_same_targets(ours(chain, **inputs)[0], chain(**inputs))
    for params, advice in (({}, "clip=True"), ({"clip": True}, "filter_invalid_bboxes=True")):
        chain = with_targets([A.HorizontalFlip(p=1)], **params)
        with pytest.raises(ValueError):
            chain(**inputs)
        with pytest.raises(gpuaug.InputError, match=f"sample 0: 'bboxes' holds .*{advice}"):
            ours(chain, **inputs)


@pytest.mark.parametrize("transposed", [True, False])
def test_to_tensor_keeps_bytes(transposed):
    chain = A.Compose([A.HorizontalFlip(p=1), ToTensorV2(transpose_mask=transposed)])
    image, mask = picture(), picture(channels=2, seed=1)
    expected = chain(image=image, mask=mask)
    for run in (translate_for_loader(chain), T.Compose([chain])):
        actual, target = run(image, {"mask": mask})
        assert actual.dtype == torch.uint8 and torch.equal(actual, expected["image"])
        assert torch.equal(target["mask"], expected["mask"])
    with pytest.raises(gpuaug.InputError, match="ToFloat"):
        T.Compose([chain])(torch.zeros(3, 4, 4))


def test_our_boxes_obey_bbox_params_and_take_their_columns_along():
    chain, given = with_targets(steps(), min_area=30), objects()
    masks = torch.arange(30, dtype=torch.uint8)[:, None, None].expand(-1, HEIGHT, WIDTH)
    target = {"boxes": given["bboxes"], "labels": torch.arange(30), "names": given["names"], "masks": masks}
    actual, expected = T.Compose([chain])(picture(), target)[1], chain(image=picture(), **given)
    np.testing.assert_allclose(actual["boxes"], expected["bboxes"], atol=2e-3)
    assert actual["names"] == expected["names"] == [f"box {label}" for label in actual["labels"]]
    assert actual["masks"].amax(dim=(1, 2)).tolist() == actual["labels"].tolist()


def test_after_a_mosaic_the_thresholds_judge_the_last_boxes():
    images, boxes = [picture()] * 4, [[2, 2, 6, 6], [8, 3, 30, 20]]
    flip = A.Compose([A.HorizontalFlip(p=1)], bbox_params=A.BboxParams("coco", ["labels"], min_area=40))
    coco = {"bboxes": in_format(np.float32(boxes), "coco"), "labels": [0, 1]}
    actual = T.Compose([T.Mosaic(40), flip])(images, [coco] * 4, seed=0)[1]
    reference = T.Compose([T.Mosaic(40), T.RandomHorizontalFlip(1), T.FilterBoxes(0, min_area=40)])
    for one, other in zip(actual, reference(images, [detections(*boxes)] * 4, seed=0)[1], strict=True):
        np.testing.assert_allclose(one["bboxes"], in_format(other["boxes"].numpy(), "coco"), atol=1e-4)
        assert one["labels"].tolist() == other["labels"].tolist() and 0 not in one["labels"]


def test_each_view_has_its_own_targets():
    first, second = (with_targets([step]) for step in (A.CenterCrop(15, 20), A.VerticalFlip(p=1)))
    turn, inputs = with_targets([A.Rotate((9, 9), p=1)]), objects()
    _, views = T.Compose([turn, T.Views([first, first, second])])(picture(), inputs)
    for actual, chain in zip(views, (first, first, second), strict=True):
        assert_same_targets(actual, chain(**turn(image=picture(), **inputs)))


def test_single_steps_in_our_chain():
    chain = T.Compose([A.Pad(2, fill_mask=9), T.RandomHorizontalFlip(1), A.Normalize(0.5, 0.5), ToTensorV2()])
    image, target = chain(picture(), detections([0, 0, 4, 4], mask=np.ones((HEIGHT, WIDTH), np.uint8)))
    assert image[0, 0, 0] == pytest.approx(-1) and target["mask"][0, 0] == 9
    assert target["boxes"].tolist() == [[WIDTH - 2, 2, WIDTH + 2, 6]]


@pytest.mark.parametrize("workers", [0, 1])
def test_as_the_loaders_transform(tmp_path, workers):
    Image.fromarray(picture()).save(path := tmp_path / "a.png")
    chain = with_targets([*steps(), A.Normalize(), ToTensorV2()])
    keywords = [{**objects(count), "mask": picture()[..., 0]} for count in (9, 9, 0, 5)]
    items = [{"image": gpuaug.read(path), **rest} for rest in keywords]
    loader = gpuaug.DataLoader(items, 2, transform=chain, num_workers=workers, device="cpu")
    assert "Rotate" in str(loader) and "Checked" not in str(loader)
    for start, batch in zip((0, 2), loader, strict=True):
        assert batch["mask"].shape == (2, 46, 36) and type(batch["bboxes"]) is type(batch["joints"]) is list
        for row in range(2):
            expected = chain(image=picture(), **keywords[start + row])
            assert_same_targets({key: column[row] for key, column in batch.items()}, expected)
            torch.testing.assert_close(batch["image"][row], expected["image"], atol=0.03, rtol=0)


def test_keypoints_that_all_stay_are_stacked():
    chain = A.Compose([A.Resize(8, 8)], keypoint_params=A.KeypointParams("xy", remove_invisible=False))
    items = [(picture(), {"keypoints": [(17, 23), (-34, 0)]})] * 2
    _, target = next(iter(gpuaug.DataLoader(items, 2, transform=chain, device="cpu")))
    assert target["keypoints"].tolist() == [[[4, 8], [-8, 0]]] * 2


def test_a_translation_is_a_copy_that_can_be_pickled():
    chain = A.Compose([A.Affine(rotate=(-9, 9)), A.ColorJitter(), A.Equalize(), A.CoarseDropout()])
    translated, images = T.Compose([chain]), [picture()] * 4
    before = translated(images, seed=1)
    chain[0].scale["x"] = (2, 2)
    assert b"albumentations.augmentations" not in (saved := pickle.dumps(translated))
    assert torch.equal(pickle.loads(saved)(images, seed=1), before)


class MyFlip(A.HorizontalFlip):
    pass


def altered(step, **attributes):
    vars(step).update(attributes)
    return step


def without(step, name):
    delattr(step, name)
    return step


REFUSED = {
    "Superpixels has no": lambda: [A.OneOf([A.Superpixels()])],
    "GridDistortion has border_mode=3": lambda: [A.GridDistortion(border_mode=cv2.BORDER_WRAP)],
    "MyFlip has no": lambda: [MyFlip()],
    "Lambda has no": lambda: [A.Lambda()],
    "Resize has interpolation=3": lambda: [A.Resize(4, 4, cv2.INTER_AREA)],
    "Resize has area_for_downscale='image'": lambda: [altered(A.Resize(4, 4), area_for_downscale="image")],
    "Rotate has interpolation=4": lambda: [A.Rotate(interpolation=cv2.INTER_LANCZOS4)],
    "Rotate has antialias, which": lambda: [altered(A.Rotate(), antialias=True)],
    "Rotate lacks fill_mask, which": lambda: [without(A.Rotate(), "fill_mask")],
    "Sequential has order, which": lambda: [altered(A.Sequential([]), order=1)],
    "Rotate has border_mode=4": lambda: with_targets([A.Rotate(border_mode=cv2.BORDER_REFLECT_101)]),
    "Normalize has normalization='image'": lambda: [A.Normalize(normalization="image")],
    "Normalize converts only some": lambda: [A.Normalize(p=0.5)],
    "ToFloat converts only some": lambda: A.Compose([A.ToFloat()], p=0.5),
    "RandomGamma is given values outside": lambda: [A.Normalize(), A.RandomGamma()],
    "Resize is not given a NumPy array": lambda: [ToTensorV2(), A.Resize(4, 4)],
    "Equalize has mask=": lambda: [A.Equalize(mask=np.ones((4, 4), np.uint8))],
    "CoarseDropout has fill='inpaint_ns'": lambda: [A.CoarseDropout(fill="inpaint_ns")],
    "Pad has arguments that we cannot follow (fill": lambda: [A.Pad(1, (1, 2, 3, 4))],
    "Compose has additional_targets={'b': 'volume'}": lambda: A.Compose(
        [], additional_targets={"b": "volume"}
    ),
    "Compose records": lambda: A.Compose([], save_applied_params=True),
    "ReplayCompose has no": lambda: A.ReplayCompose([]),
    "KeypointParams has format='xya'": lambda: A.Compose([A.NoOp()], keypoint_params={"format": "xya"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_differ_is_refused_by_name(message):
    chain = REFUSED[message]()
    with pytest.raises(UntranslatableError, match=f"^{re.escape(message)}"):
        translate_chain(A.Compose(chain) if isinstance(chain, list) else chain, FROM_ARRAY)


MASK, BOXES = np.ones((HEIGHT, WIDTH), np.uint8), [[1, 1, 5, 5], [20, 9, 25, 15]]
VOC, YOLO = (A.BboxParams(name, ["names"]) for name in ("pascal_voc", "yolo"))


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (lambda: A.Compose([A.Rotate(border_mode=cv2.BORDER_REPLICATE)]), {"mask": MASK}, "border_mode=1"),
        (lambda: A.Compose([A.Resize(4, 4)], mask_interpolation=1), {"mask": MASK}, "mask_interpolation=1"),
        (lambda: A.Compose([A.CoarseDropout(fill_mask=0)]), {"mask": MASK}, "fill_mask=0"),
        (lambda: A.Compose([A.Pad(1), A.Pad(1, fill_mask=3)]), {"mask": MASK}, "one constant"),
        (lambda: A.Compose([A.Pad(1, fill_mask=3)]), {"masks": [MASK]}, "only with 0"),
        (lambda: A.Compose([A.Pad(1, border_mode=cv2.BORDER_WRAP)]), {"boxes": BOXES}, "without boxes"),
        (lambda: A.Compose([A.Pad(1)]), {"bboxes": BOXES}, "no bbox_params"),
        (lambda: A.Compose([A.Pad(1)], VOC), {"bboxes": BOXES}, "label_fields names 'names'"),
        (lambda: A.Compose([A.Pad(1)], VOC), {"bboxes": BOXES, "names": ["a"]}, "has length 1"),
        (lambda: A.Compose([A.Pad(1)], YOLO), {"boxes": BOXES}, "must be xyxy"),
        (
            lambda: A.Compose([A.Crop(0, 0, 9, 9)], VOC),
            {"bboxes": BOXES, "names": ["a", "b"], "labels": [1, 2]},
            "'labels' has one entry for each box",
        ),
        (lambda: A.Compose([A.RandomCrop(30, 9)]), {}, "needs 30x9 pixels, but an image has 23x34"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_targets_that_cannot_follow_are_refused(make, target, message):
    with pytest.raises(gpuaug.InputError, match=message):
        translate_for_loader(make())(picture(), target)
