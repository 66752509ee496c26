"""Albumentations' distortions against the real ones: pixels, targets, and the distribution of the shifts."""

from types import SimpleNamespace

import albumentations as A
import cv2
import numpy as np
import pytest

from gpuaug.interop.albumentations import distortions
from gpuaug.interop.chains import translate_for_loader
from gpuaug.plan.remap import Grid, node_places
from tests.interop.helpers import HEIGHT, WIDTH, distance, gap, objects, ours, picture, with_targets
from tests.interop.test_albumentations_steps import DRAWS, MOST_DISTANCE, case, fixed
from tests.transforms.helpers import planned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:albumentations")

FIXED = [
    case("OpticalDistortion", fixed(0.6), fill=200, fill_mask=9),
    case("OpticalDistortion", fixed(-0.3), cv2.INTER_NEAREST),
    case("OpticalDistortion", fixed(0.4), mode="fisheye", fill=(9, 90, 200)),
    case("OpticalDistortion", fixed(0.9), border_mode=cv2.BORDER_REPLICATE),
    case("OpticalDistortion", fixed(0.9), border_mode=cv2.BORDER_REFLECT),
    case("OpticalDistortion", fixed(0.9), border_mode=cv2.BORDER_REFLECT_101),
    case("GridDistortion", 5, fixed(0.23), normalized=False),
    case("GridDistortion", 10, fixed(-0.21), normalized=False),
]


def assert_same_pixels(actual, expected):
    assert np.mean(gap(actual["image"], expected["image"]) > 1.6) <= 0.005
    for key in {"mask", "masks"} & actual.keys():
        assert np.mean(actual[key] != expected[key]) <= 0.03  # a place between two pixels may go either way


@pytest.mark.parametrize("make", FIXED)
def test_pixels_and_masks(make):
    chain = A.Compose([make()])
    inputs = {"image": picture(), "mask": picture(seed=1)[..., 0]}
    assert_same_pixels(ours(chain, **inputs)[0], chain(**inputs))


@pytest.mark.parametrize("steps", [1, 4, 5, 11])
def test_a_normalised_grid_under_the_same_draws(monkeypatch, steps):
    factors = np.random.default_rng(0).uniform(-0.3, 0.3, (2, steps + 1))
    chain, drawn = A.Compose([A.GridDistortion(steps, p=1)]), iter(factors.ravel())
    inputs = {"image": picture(), "mask": picture(seed=1)[..., 0]}
    monkeypatch.setattr(np.random, "default_rng", lambda seed: SimpleNamespace(uniform=lambda *_: factors))
    (actual,) = ours(chain, **inputs)
    chain[0].py_random.uniform = lambda *_: next(drawn)
    assert_same_pixels(actual, chain(**inputs))


def test_masks_keep_their_lag_on_both_sides_of_a_distortion():
    steps = [A.Resize(30, 41), A.OpticalDistortion(fixed(0.5), p=1), A.HorizontalFlip(p=1), A.Resize(17, 50)]
    inputs = {
        "image": picture(),
        "mask": picture(seed=1)[..., 0],
        "masks": picture(seed=2).transpose(2, 0, 1),
    }
    assert_same_pixels(ours(A.Compose(steps), **inputs)[0], A.Compose(steps)(**inputs))


@pytest.mark.parametrize("make", FIXED[:8:2])
def test_boxes_and_keypoints(make):
    size = {"height": 3 * HEIGHT, "width": 3 * WIDTH}
    chain, inputs = (
        with_targets([A.VerticalFlip(p=1), make()], min_area=60),
        {"image": picture(**size), **objects(**size)},
    )
    # Albumentations leaves a box where it was if nothing of it shows.
    inputs["bboxes"] = inputs["bboxes"] * 0.7 + 3
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert actual["names"] == expected["names"]
    gaps = np.abs(actual["bboxes"] - expected["bboxes"])
    assert gaps.max() <= 1.001 and gaps.mean() <= 0.1
    # It paints each keypoint as a small cross, and takes the top pixel of what shows.
    found = np.isin(actual["joints"], expected["joints"])
    assert found.sum() >= len(expected["joints"]) - 2 and found.mean() > 0.9
    theirs = np.array(expected["keypoints"])[np.isin(expected["joints"], actual["joints"])]
    assert np.abs(actual["keypoints"][found] - theirs - (0, 1)).mean(axis=0).max() <= 0.7


def test_a_box_that_is_pushed_out_of_the_picture_goes():
    chain = A.Compose(
        [A.OpticalDistortion(fixed(-0.5), mode="fisheye", p=1)], bbox_params=A.BboxParams("pascal_voc")
    )
    (actual,) = ours(chain, picture(), bboxes=np.float32([[0, 0, 3, 2], [14, 9, 20, 14]]))
    np.testing.assert_allclose(actual["bboxes"], [[14, 9, 20, 14]], atol=1)


def test_elastic_pixels_under_the_same_shifts(monkeypatch):
    def waves(x, y):
        return 3 * np.sin(x / 9 + y / 7), 2 * np.cos(x / 8 - y / 11)

    fields = waves(np.arange(WIDTH), np.arange(HEIGHT)[:, None])
    grids = [Grid(nodes, (2, 2)) for nodes in waves(node_places(WIDTH, 2), node_places(HEIGHT, 2)[:, None])]
    monkeypatch.setattr(
        A.augmentations.geometric.functional, "generate_displacement_fields", lambda *_, **__: fields
    )
    monkeypatch.setattr("gpuaug.interop.translator.patch_on", lambda step: None)  # both sides get this one
    monkeypatch.setattr(distortions.ElasticTransform, "_shifts", lambda *_: grids)
    chain, inputs = (
        A.Compose([A.ElasticTransform(p=1, fill=70)]),
        {"image": picture(), "mask": picture(seed=1)[..., 0]},
    )
    assert_same_pixels(ours(chain, **inputs)[0], chain(**inputs))


@pytest.mark.parametrize(
    "make",
    [
        case("ElasticTransform", 120, 50),
        case("ElasticTransform", 120, 6),
        case("ElasticTransform", 40, 3, same_dxdy=True, noise_distribution="uniform"),
        case("ElasticTransform", 30, 1.5),
        case("ElasticTransform", 90, 50, approximate=True),
        case("GridDistortion"),
        case("GridDistortion", 3, (-0.1, 0.4), normalized=False),
        case("OpticalDistortion", (-0.2, 0.5)),
    ],
)
def test_draws(make):
    """At corners, at rims and inside, and between neighbours, which shows how smooth the shifts are."""
    pixels = np.array([(0, 0), (33, 22), (16, 0), (0, 12), (15, 11), (17, 11), (15, 15)])
    step = make()
    step.set_random_seed(0)

    def features(shifts):
        shifts = np.asarray(shifts)
        apart = shifts[:, 4:5] - shifts[:, 5:]
        return np.hstack(
            [part.reshape(DRAWS, -1) for part in (shifts, apart, shifts[..., 0] - shifts[..., 1])]
        )

    maps = (step.get_params_dependent_on_data({"shape": (HEIGHT, WIDTH, 3)}, {}) for _ in range(DRAWS))
    expected = [np.dstack([own["map_x"], own["map_y"]])[pixels[:, 1], pixels[:, 0]] - pixels for own in maps]
    (distortion,) = planned(translate_for_loader(A.Compose([step])), DRAWS, HEIGHT, WIDTH)[
        0
    ].trace.distortions
    actual = distortion.work.shift(np.arange(DRAWS).repeat(len(pixels)), np.tile(pixels, (DRAWS, 1)))
    assert distance(features(actual.reshape(DRAWS, -1, 2)), features(expected), 1e-4) < MOST_DISTANCE
