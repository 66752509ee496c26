"""A torchvision name has torchvision's arguments, defaults and pixels."""

import inspect

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from gpuaug import transforms as T
from tests.transforms.helpers import (
    bounds_of,
    drawn_matrices,
    levels,
    noise,
    planned,
    share_differing,
    to_bytes,
)

SHAPES = [(23, 34), (30, 21), (16, 16)]
MODES = ["constant", "edge", "reflect", "symmetric"]
RGB = (0.2, 0.5, 0.9)
CLOSE = 0.05


def worst(name, *args, measure=levels, **kwargs):
    ours, theirs = getattr(T, name)(*args, **kwargs), getattr(v2, name)(*args, **kwargs)
    images = [noise(3, *shape) for shape in SHAPES]
    return max(measure(result, theirs(image)) for result, image in zip(ours(images), images, strict=True))


@pytest.mark.parametrize("name", sorted(set(T.__all__) & set(dir(v2)) - {"Transform", "Compose"}))
def test_arguments_and_defaults(name):
    def described(kind):
        parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return [(p.name, p.kind, getattr(p.default, "value", p.default)) for p in named]

    ours, theirs = described(getattr(T, name)), described(getattr(v2, name))
    assert ours[: len(theirs)] == theirs
    assert [extra[0] for extra in ours[len(theirs) :]] == (["p"] if name in ("MixUp", "CutMix") else [])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"antialias": False},
        {"interpolation": InterpolationMode.BICUBIC},
        {"interpolation": InterpolationMode.NEAREST},
        {"interpolation": InterpolationMode.NEAREST_EXACT},
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [(9, 13), (48, 64), (11, 52), 12, [40]], ids=str)
def test_resize(size, options):
    assert worst("Resize", size, **options) < CLOSE


@pytest.mark.parametrize(("size", "max_size"), [(20, 25), (None, 19), (10, 100)])
def test_resize_with_max_size(size, max_size):
    assert worst("Resize", size, max_size=max_size) < CLOSE


@pytest.mark.parametrize("size", [(7, 9), (31, 17), (90, 130)], ids=str)
def test_resize_is_pillows_bilinear(size):
    picture = F.to_pil_image(to_bytes(noise(3, 45, 60)))
    expected = F.pil_to_tensor(picture.resize(size[::-1], Image.Resampling.BILINEAR)) / 255
    assert levels(T.Resize(size)(picture), expected) <= 1


@pytest.mark.parametrize("size", [7, (10, 13), (25, 25), (40, 11), (35, 37)], ids=str)
def test_center_crop(size):
    assert worst("CenterCrop", size) < CLOSE


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", [3, (2, 5), (1, 0, 4, 7), (3, -2, -4, 5), 15], ids=str)
def test_pad(padding, mode):
    assert worst("Pad", padding, fill=RGB if mode == "constant" else 0, padding_mode=mode) < CLOSE


def test_fill_is_in_the_images_own_unit():
    image = to_bytes(noise(3, 8, 8))
    steps = [("Pad", 1, 128), ("ToDtype", torch.float32, True), ("Pad", 1, 0.25)]
    ours, theirs = (lib.Compose([getattr(lib, name)(*args) for name, *args in steps]) for lib in (T, v2))
    assert levels(ours(image), theirs(image)) < CLOSE


@pytest.mark.parametrize("name", ["RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale"])
def test_steps_without_parameters(name):
    assert worst(name, p=1) < CLOSE


def fixed_affines():
    yield {"degrees": (17, 17)}
    yield {"degrees": (-100, -100), "scale": (0.6, 0.6), "fill": RGB}
    yield {"degrees": (5, 5), "scale": (1.4, 1.4), "shear": (12, 12), "fill": 1}
    yield {"degrees": (33, 33), "shear": (-8, -8, 21, 21), "center": (4, 9.5)}


def fixed_rotations():
    for expand in (False, True):
        for angle in (0, 31, 90, 180, -125):
            yield {"degrees": (angle, angle), "expand": expand, "fill": RGB}
        yield {"degrees": (24, 24), "expand": expand, "center": (5, 11)}


WARPS = [("RandomAffine", o) for o in fixed_affines()] + [("RandomRotation", o) for o in fixed_rotations()]


@pytest.mark.parametrize(("name", "options"), WARPS, ids=str)
def test_bilinear_warps_to_the_rim(name, options):
    assert worst(name, **options, interpolation=InterpolationMode.BILINEAR) < CLOSE


# A quarter turn that keeps the size can put every centre on a border between pixels, where rounding decides.
@pytest.mark.parametrize(("name", "options"), [w for w in WARPS if w[1]["degrees"] != (90, 90)], ids=str)
def test_nearest_warps(name, options):
    assert worst(name, **options, measure=share_differing) < 0.005


@pytest.mark.parametrize("interpolation", [InterpolationMode.BILINEAR, InterpolationMode.NEAREST])
def test_perspective(interpolation):
    transform, images = T.RandomPerspective(0.6, 1, interpolation, RGB), noise(6, 3, 23, 34)
    start = np.array([[0, 0, 1], [33, 0, 1], [33, 22, 1], [0, 22, 1]])
    matrices = drawn_matrices(transform, 6, 23, 34)
    for image, result, matrix in zip(images, transform(images, seed=0), matrices, strict=True):
        end = start @ matrix.T
        end = np.rint(end[:, :2] / end[:, 2:]).tolist()
        expected = F.perspective(image, start[:, :2].tolist(), end, interpolation, list(RGB))
        assert share_differing(result, expected, CLOSE) <= (interpolation.value == "nearest") * 0.01


@pytest.mark.parametrize("mode", MODES)
def test_random_crop(mode):
    fill = 0.5 if mode == "constant" else 0
    transform, images = T.RandomCrop((20, 12), (1, 2, 3, 0), True, fill, mode), noise(6, 3, 14, 18)
    matrices = drawn_matrices(transform, 6, 14, 18)
    for image, result, matrix in zip(images, transform(images, seed=0), matrices, strict=True):
        padded = F.pad(image, [1, 6, 3, 4], fill, mode)
        assert levels(result, F.crop(padded, int(6 - matrix[1, 2]), int(1 - matrix[0, 2]), 20, 12)) < CLOSE


@pytest.mark.parametrize("mode", [InterpolationMode.BILINEAR, InterpolationMode.BICUBIC])
def test_random_resized_crop(mode):
    transform, images = T.RandomResizedCrop((13, 17), interpolation=mode), noise(8, 3, 23, 34)
    backwards = np.linalg.inv(drawn_matrices(transform, 8, 23, 34))
    for image, result, back in zip(images, transform(images, seed=0), backwards, strict=True):
        window = [round(side) for side in (back[1, 2], back[0, 2], back[1, 1] * 13, back[0, 0] * 17)]
        assert levels(result, F.resized_crop(image, *window, [13, 17], mode)) < CLOSE


def test_random_zoom_out():
    transform, images = T.RandomZoomOut(RGB, (1, 3), p=1), noise(4, 3, 9, 12)
    plan, _ = planned(transform, 4, 9, 12)
    corners = plan.trace.total_matrix()[:, :2, 2].astype(int)
    for image, result, corner, size in zip(
        images, transform(images, seed=0), corners, plan.size, strict=True
    ):
        padding = [*corner.tolist(), *(size - corner - (12, 9)).tolist()]
        assert levels(result, F.pad(image, padding, list(RGB))) < CLOSE


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
@pytest.mark.parametrize("amount", [0.3, 1.7])
def test_color_jitter(name, amount):
    amount = (amount - 1) / 2 if name == "hue" else amount
    assert worst("ColorJitter", **{name: (amount, amount)}) < CLOSE


def test_color_jitter_of_grey_images():
    image, options = noise(1, 9, 9), {"contrast": (1.4, 1.4), "saturation": (2, 2), "hue": (0.2, 0.2)}
    assert levels(T.ColorJitter(**options)(image), v2.ColorJitter(**options)(image)) < CLOSE


def test_normalize():
    assert worst("Normalize", (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)) < CLOSE


@pytest.mark.parametrize("scale", [False, True])
def test_to_dtype(scale):
    image = to_bytes(noise(3, 5, 5))
    assert levels(T.ToDtype(torch.float32, scale)(image), v2.ToDtype(torch.float32, scale)(image)) < CLOSE


def test_erasing_covers_one_rectangle():
    images, value = noise(6, 3, 20, 24), (2.0, 3.0, 4.0)
    for image, result in zip(images, T.RandomErasing(p=1, value=value)(images, seed=0), strict=True):
        left, top, right, bottom = bounds_of(result[0] > 1).int().tolist()
        expected = F.erase(image, top, left, bottom - top, right - left, torch.tensor(value)[:, None, None])
        assert levels(result, expected) < CLOSE


def test_erasing_with_noise_is_standard_normal():
    result = T.RandomErasing(p=1, value="random")(torch.full((40, 3, 20, 20), 100.0), seed=0)
    erased = result[result < 50]
    assert abs(erased.mean()) < 0.05
    assert abs(erased.std() - 1) < 0.05
