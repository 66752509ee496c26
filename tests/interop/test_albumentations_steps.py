"""Each of Albumentations' steps against the real one: pixels, targets, and the distribution of its draws."""

import albumentations as A
import cv2
import numpy as np
import pytest

from gpuaug.interop.albumentations import warps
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

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:albumentations")


def case(name, *args, **kwargs):
    """Built inside the test, with p=1 unless it is given."""
    label = ",".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])
    return pytest.param(lambda: getattr(A, name)(*args, **{"p": 1, **kwargs}), id=f"{name}({label})")


def fixed(value):
    return value, value


AFFINE = {
    "scale": {"x": fixed(1.2), "y": fixed(0.8)},
    "rotate": fixed(20),
    "shear": {"x": fixed(9), "y": fixed(-4)},
}

GEOMETRY = [
    case("Resize", 15, 50),
    case("Resize", 9, 11, cv2.INTER_NEAREST),
    case("LongestMaxSize", 21),
    case("LongestMaxSize", max_size_hw=(30, None)),
    case("SmallestMaxSize", [16]),
    case("SmallestMaxSize", max_size_hw=(10, 40)),
    case("RandomScale", fixed(-0.3)),
    case("CenterCrop", 12, 15),
    case("CenterCrop", 30, 15, pad_if_needed=True, fill=90, fill_mask=7),
    case("RandomCrop", 26, 39, pad_if_needed=True, pad_position="bottom_left"),
    case("Crop", 3, 5, 20, 19),
    case("Crop", 3, 5, 41, 28, pad_if_needed=True),
    case("RandomResizedCrop", (12, 17), fixed(1), fixed(0.5)),
    case("RandomSizedCrop", fixed(40), (12, 17)),
    case("Pad", (1, 2, 3, 4), fill=(10, 20, 30), fill_mask=3),
    case("Pad", (1, 2)),
    case("PadIfNeeded", 30, 39),
    case("PadIfNeeded", None, None, 16, 8, position="top_right"),
    case("HorizontalFlip"),
    case("VerticalFlip"),
    case("Transpose"),
    case("NoOp"),
    case("Rotate", fixed(30), fill=(200, 100, 0), fill_mask=9),
    case("Rotate", fixed(-70), cv2.INTER_NEAREST, rotate_method="ellipse"),
    case("Rotate", fixed(12), crop_border=True),
    case("Rotate", fixed(50), crop_border=True),
    case("SafeRotate", fixed(25)),
    case("Affine", **AFFINE, translate_px=fixed(3), fill=80),
    case("Affine", **AFFINE, translate_percent={"x": fixed(-0.1), "y": fixed(0.2)}, rotate_method="ellipse"),
    case("Affine", **AFFINE, fit_output=True),
    case("ShiftScaleRotate", fixed(0.1), fixed(-0.2), fixed(15)),
]


@pytest.mark.parametrize("make", GEOMETRY)
def test_geometry(make):
    assert_same_geometry(with_targets([make()]))


def assert_same_geometry(chain):
    inputs = {"image": picture(), "mask": picture(seed=1)[..., 0], **objects()}
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert_same_targets(actual, expected)
    step = chain[0]
    is_nearest = getattr(step, "interpolation", None) == cv2.INTER_NEAREST
    assert np.mean(gap(actual["image"], expected["image"]) > 1.01) <= 0.005 * is_nearest
    assert np.mean(actual["mask"] != expected["mask"]) <= 0.005


@pytest.mark.parametrize(
    "make",
    [
        case("Resize", 40, 21, cv2.INTER_CUBIC),
        case("Affine", fixed(1.4), rotate=fixed(9), interpolation=cv2.INTER_CUBIC),
    ],
)
def test_cubic_filters_differ_only_at_the_images_edge(make):
    chain = A.Compose([make()])
    gaps = gap(ours(chain, picture())[0]["image"], chain(image=picture())["image"])
    assert gaps[3:-3, 3:-3].max() <= 1.01 and gaps.mean() <= 1


def test_masks_lag_in_a_resize_as_opencvs_do():
    flip = A.HorizontalFlip(p=1)
    chain = A.Compose([flip, A.Crop(3, 2, 33, 22), A.Resize(8, 45), A.VerticalFlip(p=1), A.Pad(2)])
    inputs = {"image": picture(), "mask": picture(seed=1)[..., 0], "masks": [picture(seed=2)[..., 0]]}
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert all(np.array_equal(actual[key], expected[key]) for key in ("mask", "masks"))


def test_with_the_exact_filter_they_do_not():
    chain = A.Compose([A.Resize(9, 50, mask_interpolation=cv2.INTER_NEAREST_EXACT)])
    inputs = {"image": picture(), "mask": picture(seed=1)[..., 0]}
    assert np.mean(ours(chain, **inputs)[0]["mask"] != chain(**inputs)["mask"]) <= 0.04


@pytest.mark.parametrize("options", [{"fill": 200}, {"keep_size": False, "fill": (9, 90, 200)}], ids=str)
@pytest.mark.parametrize(
    "inset", [[0.05, 0.1, 0.2, 0.02, 0.1, 0.15, 0.03, 0.07], [0.3, 0.31, 0.31, 0.3, 0, 0.3, 0, 0]]
)
def test_perspective(monkeypatch, options, inset):
    corners = np.abs([[0, 0], [1, 0], [1, 1], [0, 1]] - np.reshape(inset, (4, 2))) * (WIDTH, HEIGHT)
    monkeypatch.setattr(
        A.augmentations.geometric.functional, "generate_perspective_points", lambda *_: corners
    )
    monkeypatch.setattr("gpuaug.interop.translator.patch_on", lambda step: None)  # both sides get this one
    monkeypatch.setattr(warps.Perspective, "_corners", lambda *_: corners[None])
    assert_same_geometry(with_targets([A.Perspective(p=1, **options)]))


@pytest.mark.parametrize(
    "border", [cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT, cv2.BORDER_WRAP, cv2.BORDER_REFLECT_101]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda border: A.Pad((50, 2, 3, 30), border_mode=border),
        lambda border: A.Affine(fixed(0.4), rotate=fixed(33), border_mode=border, p=1),
    ],
    ids=["Pad", "Affine"],
)
def test_borders(make, border):
    chain, inputs = A.Compose([make(border)]), {"image": picture()}
    if border != cv2.BORDER_REPLICATE:
        inputs["mask"] = picture(seed=1)[..., 0]
    (actual,), expected = ours(chain, **inputs), chain(**inputs)
    assert gap(actual["image"], expected["image"]).max() <= 1.01
    assert np.mean(actual.get("mask", 0) != expected.get("mask", 0)) <= 0.005


COLOUR = [
    case("RandomBrightnessContrast", fixed(-0.15), fixed(0.4)),
    case("RandomBrightnessContrast", fixed(0.3), fixed(-0.2), brightness_by_max=False),
    case("RandomBrightnessContrast", fixed(0.15), fixed(0.4), ensure_safe_range=True),
    case("RandomGamma", fixed(70)),
    case("RGBShift", fixed(20.7), fixed(-33.6), fixed(0.1)),
    case("ColorJitter", fixed(1.3), 0, 0, 0),
    case("ColorJitter", 0, fixed(0.6), 0, 0),
    case("ColorJitter", 0, 0, fixed(1.4), 0),
    case("ToGray"),
    case("ToGray", method="max"),
    case("InvertImg"),
    case("Solarize", fixed(0.4)),
    case("Posterize", 3),
    case("Equalize"),
    case("Equalize", "pil"),
    case("Normalize"),
    case("Normalize", 0.5, 0.25, max_pixel_value=100),
    case("ToFloat"),
    case("ToFloat", 100),
]


@pytest.mark.parametrize("form", ["uint8", "float", "grey"])
@pytest.mark.parametrize("make", COLOUR)
def test_colour(make, form):
    step, image = make(), picture(channels=1 if form == "grey" else 3) // 4 * 3 + 9
    if form == "grey" and np.ndim(getattr(step, "mean", 0)):
        step = A.Normalize(0.4, 0.3)
    chain = A.Compose([A.ToFloat(), step] if form == "float" else [step])
    # Albumentations rounds down.
    assert gap(ours(chain, image)[0]["image"], chain(image=image)["image"]).max() <= 1.05


@pytest.mark.parametrize(
    "make", [case("Posterize", [fixed(2), fixed(5), fixed(7)]), case("ToGray", num_output_channels=1)]
)
def test_steps_that_treat_the_channels_apart(make):
    chain = A.Compose([make()])
    expected = np.atleast_3d(chain(image=picture())["image"])
    assert gap(ours(chain, picture())[0]["image"], expected).max() <= 0.6


@pytest.mark.parametrize(
    "make",
    [
        case("HueSaturationValue", fixed(13.7), fixed(-25.6), fixed(18.7)),
        case("HueSaturationValue", fixed(-8.2), fixed(30.7), fixed(-20.6)),
        case("ColorJitter", 0, 0, 0, fixed(-0.113)),
    ],
)
def test_hue(make):
    """OpenCV's 8-bit hue has 180 steps, so its trip through HSV alone moves a value by up to 5 levels."""
    chain, image = A.Compose([make()]), picture()
    image[0] = image[0, :, :1]  # grey stays grey
    gaps = gap(ours(chain, image)[0]["image"], chain(image=image)["image"])
    assert gaps.max() <= 7 and gaps.mean() <= 0.8 and gaps[0].max() <= 0.01


DRAWS, MOST_DISTANCE = 400, 0.15
"""Two samples of this size from one distribution are further apart once in four thousand times."""


@pytest.mark.parametrize(
    "make",
    [
        case("RandomCrop", 20, 30, p=0.7),
        case("RandomCropFromBorders", 0.1, 0.2, 0.3, 0.05),
        case("RandomResizedCrop", (8, 9), (0.2, 0.9), (0.5, 3)),
        case("RandomSizedCrop", (10, 13), (8, 9), 1.7),
        case("RandomScale", (-0.4, 0.2)),
        case("LongestMaxSize", [9, 12, 20]),
        case("PadIfNeeded", 25, 37, position="random"),
        case("HorizontalFlip", p=0.3),
        case("RandomRotate90"),
        case("D4"),
        case("SquareSymmetry"),
        case("Rotate", (-10, 50)),
        case("SafeRotate", (-10, 50)),
        case("Affine", (0.6, 1.1), (-0.1, 0.2), rotate=(0, 20), shear={"x": (0, 20), "y": (-9, 0)}),
        case("Affine", (0.5, 1.1), translate_px=(-1, 1), keep_ratio=True, balanced_scale=True),
        case("ShiftScaleRotate"),
        case("Perspective", (0.02, 0.2)),
    ],
)
def test_geometric_draws(make):
    chain = A.Compose([make()], keypoint_params=A.KeypointParams("xy", remove_invisible=False), seed=0)
    inputs = {"image": picture(), "keypoints": np.float32([[3, 4], [30, 4], [3, 20]])}

    def features(result):
        first, *others = result["keypoints"]
        across, down = others - first
        return [*result["image"].shape, *first, *across, *down, across[0] - down[1], across[1] * down[0]]

    actual = [features(result) for result in ours(chain, count=DRAWS, **inputs)]
    assert distance(actual, [features(chain(**inputs)) for _ in range(DRAWS)], 0.01) < MOST_DISTANCE


def shift(amount, p):
    return A.RGBShift(fixed(amount), fixed(0), fixed(0), p=p)


@pytest.mark.parametrize(
    "make",
    [
        case("HueSaturationValue", (-5, 30), (0, 80), (-60, 10), p=0.8),
        case("RandomBrightnessContrast", (-0.3, 0.1), (0, 0.5)),
        case("RandomGamma", (40, 130)),
        case("RGBShift", (0, 50), (-70, 10), 30),
        case("ColorJitter", 0.4, 0.5, 0.6, 0.1),
        case("ChannelShuffle"),
        case("ChannelDropout", (1, 2), 200),
        case("Solarize", (0.1, 0.7)),
        case("Posterize", (1, 4)),
        case("OneOf", [shift(10, 0.1), shift(20, 0.3), A.Sequential([shift(40, 0.5)], p=0.4)], p=0.8),
        case("OneOrOther", shift(10, 0.1), shift(20, 0.2), p=0.3),
        case("SomeOf", [shift(10, 1), shift(20, 0.5), shift(40, 1)], 2, p=0.8),
        case("SomeOf", [shift(10, 1), A.InvertImg(p=1)], 3, True),
        case("RandomOrder", [shift(10, 1), A.InvertImg(p=1), shift(40, 1)], 2),
        case("Compose", [shift(10, 0.5), shift(20, 1)], p=0.6),
    ],
    ids=range(15),
)
def test_draws_of_colours_and_containers(make):
    chain, image = A.Compose([make()], seed=0), np.uint8([[[150, 110, 75], [40, 90, 120]]])
    actual = [result["image"].ravel() for result in ours(chain, image, DRAWS)]
    expected = [chain(image=image)["image"].ravel() * 1.0 for _ in range(DRAWS)]
    assert distance(actual, expected, 1.5) < MOST_DISTANCE


@pytest.mark.parametrize(
    "make",
    [
        case("CoarseDropout", (1, 3), (0.1, 0.4), (0.2, 0.3), fill=(1, 2, 3)),
        case("CoarseDropout", (1, 1), (2, 4), (5, 60), fill="random_uniform", p=0.7),
    ],
)
def test_draws_of_dropout(make):
    chain, image = A.Compose([make()], seed=0), np.full((HEIGHT, WIDTH, 3), 255, np.uint8)

    def features(result):
        holes = (result["image"] < 254.9).any(axis=2)
        rows, columns = holes.any(axis=1), holes.any(axis=0)
        darkest = result["image"].min(axis=(0, 1)).round()
        return [holes.sum(), rows.sum(), columns.sum(), rows.argmax(), columns[::-1].argmax(), *darkest]

    actual = [features(result) for result in ours(chain, image, DRAWS)]
    assert distance(actual, [features(chain(image=image)) for _ in range(DRAWS)], 0) < MOST_DISTANCE
