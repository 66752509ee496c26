"""Albumentations' blurs, noise, CLAHE and JPEG against the real ones: pixels, and the draws' distribution."""

import albumentations as A
import numpy as np
import pytest

import gpuaug
from gpuaug import transforms as T
from tests.interop.helpers import distance, gap, ours, picture
from tests.interop.test_albumentations_steps import DRAWS, MOST_DISTANCE, case, fixed
from tests.transforms.test_detail import array, textured

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:albumentations")

STRAIGHT = {"allow_shifted": False}
UNEVEN = {"sigma_x_limit": fixed(2.5), "sigma_y_limit": fixed(0.7), "rotate_limit": fixed(25)}


@pytest.mark.parametrize("form", ["uint8", "float", "grey", "tiny"])
@pytest.mark.parametrize(
    "make",
    [
        case("Blur", fixed(5)),
        case("GaussianBlur", 0, fixed(1.3)),
        case("GaussianBlur", fixed(4), fixed(2)),
        case("MedianBlur", fixed(3)),
        case("MedianBlur", fixed(7)),
        case("MotionBlur", fixed(9), **STRAIGHT, angle_range=fixed(33), direction_range=fixed(0.4)),
        case("MotionBlur", fixed(5), **STRAIGHT, angle_range=fixed(250), direction_range=fixed(-0.7)),
        case("AdvancedBlur", fixed(7), **UNEVEN, beta_limit=(0.9999, 1.0001), noise_limit=fixed(1)),
        case("Defocus", fixed(3), fixed(0.4)),
        case("Defocus", fixed(8), fixed(0)),
        case("Defocus", fixed(10), fixed(1.5)),
        case("Sharpen", fixed(0.3), fixed(0.7)),
        case("Emboss", fixed(0.4), fixed(0.6)),
        case("GaussNoise", fixed(0), fixed(0.2)),
        case("MultiplicativeNoise", fixed(1.3), per_channel=True),
        case("MultiplicativeNoise", fixed(0.6)),
    ],
)
def test_pixels(make, form):
    image = picture(3, 4) if form == "tiny" else picture(channels=1 if form == "grey" else 3)
    chain = A.Compose([A.ToFloat(), make()] if form == "float" else [make()])
    allowed = 0.02 if form == "float" else 1.01
    assert gap(ours(chain, image)[0]["image"], chain(image=image)["image"]).max() <= allowed


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("make", "mean_gap"),
    [
        pytest.param(lambda: A.CLAHE(fixed(3), (3, 2), p=1), 1.5, id="CLAHE"),
        pytest.param(lambda: A.ImageCompression("jpeg", fixed(20), p=1), 2, id="JPEG"),
    ],
)
def test_steps_that_differ_as_the_manual_says(make, mean_gap, channels):
    chain, image = A.Compose([make()]), array(textured(1, 64, 99)[0, :channels])
    expected = chain(image=image)["image"]
    assert gap(ours(chain, image)[0]["image"], expected).mean() < mean_gap < gap(image, expected).mean() / 3


@pytest.mark.parametrize(
    "make",
    [
        case("Blur", (3, 8), p=0.8),
        case("GaussianBlur", 0, (0.3, 1.5)),
        case("GaussianBlur", (0, 6), (1, 2)),
        case("MotionBlur", (3, 9), angle_range=(10, 120), direction_range=(-0.2, 1)),
        case("AdvancedBlur", (3, 7), (1, 3), (0.4, 0.8), (0, 60), (0.3, 4), (0.5, 1.5)),
        case("Defocus", (1, 9), (0.2, 1)),
        case("Sharpen", (0.1, 0.4), (0.2, 1)),
        case("Emboss", (0.1, 0.6), (0.2, 1)),
    ],
)
def test_draws_of_kernels(make):
    """A faint dot on grey shows the kernel, with nothing clamped."""
    chain, image = A.Compose([make()], seed=0), np.full((21, 21, 1), 0.25, np.float32)
    image[10, 10] += 0.125
    y, x = np.mgrid[-10:11, -10:11]

    def features(result):
        kernel = 8 * (result[..., 0] - result[0, 0, 0])
        moments = [(kernel * weight).sum() for weight in (x, y, x * x, x * y, y * y)]
        return [result[0, 0, 0], kernel[10, 10], kernel[9, 10], kernel[9, 9], (kernel**2).sum(), *moments]

    actual = [features(result["image"] / 255) for result in ours(chain, image, DRAWS)]
    assert (
        distance(actual, [features(chain(image=image)["image"]) for _ in range(DRAWS)], 3e-3) < MOST_DISTANCE
    )


@pytest.mark.parametrize(
    ("make", "slack"),
    [
        (lambda: A.GaussNoise((0.02, 0.3), (-0.1, 0.2), p=0.8), 0.6),
        (lambda: A.GaussNoise(per_channel=False, p=1), 0.6),
        (lambda: A.MultiplicativeNoise((0.5, 1.4), per_channel=True, p=1), 0.6),
        (lambda: A.MultiplicativeNoise((0.5, 1.4), p=1), 0.6),
        (lambda: A.MedianBlur((3, 7), p=1), 0.01),
        (lambda: A.CLAHE((1, 6), (1, 1), p=1), 0.6),
        (lambda: A.ImageCompression("jpeg", (3, 40), p=1), 1),
    ],
    ids=range(7),
)
def test_draws_by_what_they_change(make, slack):
    chain, image = A.Compose([make()], seed=0), array(textured(1, 16, 31)[0])

    def features(result):
        change = result["image"] * 1.0 - image
        return [*change.mean(axis=(0, 1)), change.std(), np.abs(change[..., 0] - change[..., 1]).mean()]

    actual = [features(result) for result in ours(chain, image, DRAWS)]
    assert distance(actual, [features(chain(image=image)) for _ in range(DRAWS)], slack) < MOST_DISTANCE


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda: [A.GaussNoise(noise_scale_factor=0.5)], "GaussNoise has noise_scale_factor=0.5"),
        (lambda: [A.ImageCompression("webp")], "ImageCompression has compression_type='webp'"),
        (lambda: [A.Sharpen(method="gaussian")], "Sharpen has method='gaussian'"),
        (lambda: [A.MultiplicativeNoise(elementwise=True)], "MultiplicativeNoise has elementwise=True"),
        (lambda: [A.MedianBlur(33)], "MedianBlur .*blur_limit"),
        (lambda: [A.Normalize(), A.GaussianBlur()], "GaussianBlur is given values outside 0 to 1"),
    ],
    ids=range(6),
)
def test_what_we_lack_is_named(steps, message):
    with pytest.raises(gpuaug.ArgumentError, match=message):
        T.Compose([A.Compose(steps())])
