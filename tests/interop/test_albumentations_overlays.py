"""Weather, safe crops and other steps against the real ones: under the same draws, and their draws."""

import albumentations as A
import cv2
import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.interop.albumentations import overlays
from tests.interop.helpers import (
    HEIGHT,
    WIDTH,
    assert_same_targets,
    distance,
    gap,
    objects,
    ours,
    picture,
    with_targets,
)
from tests.interop.test_albumentations_steps import DRAWS, MOST_DISTANCE, case, fixed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:albumentations")

MAPPED = [
    case("RandomShadow", (0.1, 0.3, 0.9, 1), (1, 3), 4, (0.2, 0.7)),
    case("RandomRain", (-3, 6), drop_color=(90, 150, 200), blur_value=3),
    case("RandomRain", drop_length=5, drop_width=2, rain_type="heavy", brightness_coefficient=1),
    case("RandomSunFlare", src_radius=40, src_color=(250, 200, 100), num_flare_circles_range=(2, 6)),
    case("RandomFog", 0.3, (0.8, 1)),
    case("PixelDropout", 0.2, drop_value=(9, 99, 199)),
    case("GlassBlur", 0.6, 2),
]


@pytest.mark.parametrize("make", MAPPED)
def test_pixels_under_the_same_draws(monkeypatch, make):
    chain, image = A.Compose([make()], seed=0), picture(46, 68)
    expected, drawn = chain(image=image)["image"], dict(chain[0].params)
    monkeypatch.setattr(getattr(overlays, type(chain[0]).__name__), "_draw", lambda *_: drawn)
    gaps = gap(ours(chain, image)[0]["image"], expected)
    assert gaps.max() <= 3 and gaps.mean() <= 0.7 < gap(1.0 * image, expected).mean()


@pytest.mark.parametrize(
    "make",
    [
        case("Downscale", fixed(0.37)),
        case("Downscale", fixed(0.6), {"downscale": cv2.INTER_LINEAR, "upscale": cv2.INTER_LINEAR}),
        case("RandomToneCurve", 0),
    ],
)
def test_steps_that_leave_the_targets(make):
    chain, inputs = with_targets([make()]), {"image": picture(), "mask": picture(seed=1)[..., 0], **objects()}
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert_same_targets(actual, expected)
    assert gap(actual["image"], expected["image"]).max() <= 2.01 and (actual["mask"] == inputs["mask"]).all()


def test_snow():
    """OpenCV's 8-bit hue has 180 steps, and its lightness is rounded before it is multiplied."""
    chain = A.Compose([A.RandomSnow(1.8, fixed(0.2), p=1)])
    gaps = gap(ours(chain, picture())[0]["image"], chain(image=picture())["image"])
    assert np.mean(gaps > 7) <= 0.005 and np.median(gaps) <= 1


@pytest.mark.parametrize(
    "make",
    [
        *MAPPED,
        case("ISONoise", intensity=(0.3, 1)),
        case("RandomSnow"),
        case("RandomToneCurve", 0.2, True),
        case("Downscale", (0.2, 0.8)),
    ],
)
def test_draws(make):
    chain, image, count = A.Compose([make()], seed=0), picture(), 200

    def features(result):
        change = result["image"] - 1.0 * image
        halves = (change[: HEIGHT // 2], change[:, : WIDTH // 2], change[..., 0] - change[..., 2])
        return [
            change.mean(),
            change.std(),
            100 * np.mean(np.abs(change) > 9),
            *(part.mean() for part in halves),
        ]

    actual = [features(result) for result in ours(chain, image, count)]
    assert distance(actual, [features(chain(image=image)) for _ in range(count)], 0.8) < 0.2


def test_shuffled_tiles_take_their_masks_along():
    image = np.indices((HEIGHT, WIDTH), np.uint8)[[0, 1, 1]].transpose(1, 2, 0).copy()
    chain, inputs = (
        A.Compose([A.RandomGridShuffle((2, 3), p=0.8)], seed=0),
        {"mask": image[..., 0] * 7 + image[..., 1]},
    )
    results = ours(chain, image, DRAWS, **inputs)
    for result in results[:9]:
        row, column, _ = result["image"].round().transpose(2, 0, 1)
        assert len(np.unique(row * WIDTH + column)) == row.size and (result["mask"] == row * 7 + column).all()
    actual = [result["image"][::11, ::11].ravel() for result in results]
    assert (
        distance(actual, [chain(image=image)["image"][::11, ::11].ravel() for _ in range(DRAWS)], 0.01)
        < MOST_DISTANCE
    )


@pytest.mark.parametrize("boxes", [[], [[9, 6, 20, 15]], [[5.5, 6, 12, 15], [14, 3.2, 27, 12]]], ids=len)
@pytest.mark.parametrize(
    "make", [case("BBoxSafeRandomCrop", 0.4), case("RandomSizedBBoxSafeCrop", 12, 16, 0.2, p=0.8)]
)
def test_draws_of_safe_crops(make, boxes):
    params = {
        "bbox_params": A.BboxParams("coco"),
        "keypoint_params": A.KeypointParams("xy", remove_invisible=False),
    }
    chain, boxes = (
        A.Compose([A.HorizontalFlip(p=1), A.Pad((4, 0, 0, 2)), make()], **params, seed=0),
        np.float32(boxes).reshape(-1, 4),
    )
    boxes[:, 2:] -= boxes[:, :2]
    inputs = {"image": picture(), "bboxes": boxes, "keypoints": np.float32([[3, 4], [30, 20]])}

    def features(result):
        return [*result["image"].shape, *np.ravel(result["keypoints"]), *np.ravel(result["bboxes"])]

    actual = [features(result) for result in ours(chain, count=DRAWS, **inputs)]
    assert distance(actual, [features(chain(**inputs)) for _ in range(DRAWS)], 0.01) < MOST_DISTANCE


def test_a_safe_crop_round_a_whole_image_only_resizes():
    chain = with_targets([A.RandomSizedBBoxSafeCrop(15, 50)])
    inputs = {"image": picture(), "mask": picture(seed=1)[..., 0], **objects()}
    inputs["bboxes"][0] = 0, 0, WIDTH, HEIGHT
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert_same_targets(actual, expected)
    assert (
        gap(actual["image"], expected["image"]).max() <= 1.01 and (actual["mask"] == expected["mask"]).all()
    )


def test_a_safe_crop_needs_boxes():
    with pytest.raises(gpuaug.InputError, match='BBoxSafeRandomCrop needs "bboxes"'):
        ours(A.Compose([A.BBoxSafeRandomCrop()]), picture())


def test_weather_refuses_a_second_image_of_another_size():
    chain = gpuaug.transforms.Compose([A.RandomShadow(p=1)], kinds={"large": "image"})
    with pytest.raises(gpuaug.InputError, match="RandomShadow works in the first image's pixels"):
        chain(torch.rand(3, 16, 16), {"large": torch.rand(3, 32, 32)})
