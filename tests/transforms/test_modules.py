"""Transforms as `nn.Module`s in someone's training step."""

import copy
import pickle

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode

import gpuaug
from gpuaug import presets
from gpuaug import transforms as T
from tests.transforms.helpers import detections, levels, noise, smooth, to_bytes

IMAGES = noise(3, 3, 12, 14)


def chain(**options):
    return presets.tiny_yolo(10, **options)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 0.05), (torch.float16, 1), (torch.bfloat16, 4)])
def test_floats_keep_their_dtype_and_boxes_their_precision(dtype, error):
    targets = [detections([0.123, 0.456, 13.789, 11.001])] * 3
    actual, expected = (chain()(images, targets, seed=0) for images in (IMAGES.to(dtype), IMAGES))
    assert actual[0].dtype == dtype
    assert levels(actual[0], expected[0]) < error
    assert torch.equal(actual[1][0]["boxes"], expected[1][0]["boxes"])


def test_every_form_of_an_image_gives_one_result():
    image = to_bytes(IMAGES[0])
    array = image.permute(1, 2, 0).numpy()
    expected = chain()(IMAGES[:1], seed=0)[0]
    for form in (image, array, array / 255, array[::-1].copy()[::-1], Image.fromarray(array)):
        assert levels(chain()(form, seed=0), expected) < 0.05


@pytest.mark.parametrize("backend", ["kornia", "fused"])
def test_output_dtype_and_layout(backend):
    expected = chain()(IMAGES, seed=0)
    half = chain(dtype=torch.float16, memory_format=torch.channels_last, backend=backend)(IMAGES, seed=0)
    assert (half.dtype, half.stride(1)) == (torch.float16, 1)
    assert levels(half, expected) < 1
    assert levels(chain(dtype=torch.uint8, backend=backend)(IMAGES, seed=0) / 255, expected) < 1
    assert chain(backend=backend)(IMAGES.contiguous(memory_format=torch.channels_last)).stride(1) == 1


def test_grey_is_one_channel_of_a_grey_rgb_image():
    grey = IMAGES[:, :1]
    assert levels(chain()(grey, seed=0), chain()(grey.repeat(1, 3, 1, 1), seed=0)[:, :1]) < 0.01


@pytest.mark.parametrize("backend", ["kornia", "fused"])
def test_autocast_changes_nothing(backend):
    steps = [chain(), K.RandomAffine(20), K.RandomBoxBlur(), T.MixUp(num_classes=3)]
    transform = T.Compose(steps, backend=backend)
    with torch.autocast("cpu"):
        actual = transform(IMAGES, torch.arange(3), seed=0)
    assert all(map(torch.equal, actual, transform(IMAGES, torch.arange(3), seed=0)))


def test_gradients():
    colour = [T.ColorJitter(0.1, 0.1, 0.1), T.RandomHSV(0.05, 0.1, 0.1), T.RandomGamma((0.8, 1.2))]
    transform = T.Compose(
        [T.Mosaic(5), T.RandomRotate(20, fill=90), *colour, K.RandomBoxBlur(p=1), T.MixUp()]
    )
    images = (0.2 + smooth(2, 6, 7) / 2).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda given: transform(given, seed=0), images, fast_mode=True)


def test_without_a_seed_it_follows_torchs():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        first, second = chain()(IMAGES), chain()(IMAGES)
        torch.manual_seed(0)
        assert torch.equal(chain()(IMAGES), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda step: pickle.loads(pickle.dumps(step))], ids=range(2)
)
def test_copies(duplicate):
    steps = [presets.darknet(8), T.OneOf([K.RandomAffine(9), K.RandomInvert()]), torch.sqrt, T.ToTensor()]
    transform = T.Compose(steps, dtype=torch.float16, memory_format=torch.channels_last)
    expected = transform(IMAGES, seed=0)
    assert torch.equal(duplicate(transform)(IMAGES, seed=0), expected)
    assert repr(duplicate(transform)) == repr(transform)


def test_repr_shows_what_was_passed():
    steps = [
        T.RandomTranslate(0.2, fill="edge"),
        T.RandomApply([T.RandomSaturation((1 / 1.5, 1.5), p=1)], p=0.3),
        T.Resize(256, InterpolationMode.BICUBIC),
        torch.sqrt,
    ]
    assert repr(T.Compose(steps, backend="kornia")).splitlines() == [
        "Compose(",
        "  backend='kornia'",
        "  (0): RandomTranslate(fraction=0.2, fill='edge')",
        "  (1): RandomApply(",
        "    p=0.3",
        "    (0): RandomSaturation(factor=(0.6667, 1.5))",
        "  )",
        "  (2): Resize(size=256, interpolation='bicubic')",
        "  (3): sqrt",
        ")",
    ]


def test_transforms_are_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        T.Mosaic().p = 0


def test_inside_a_compiled_step():
    transform, targets = chain(), [detections([1, 1, 9, 9])] * 3

    def step(images, seed):
        images, moved = transform(images * 0.5, targets, seed=seed)
        return images.sum() + moved[0]["boxes"].sum()

    compiled = torch.compile(step, backend="eager")
    for seed in (0, 1):
        torch.testing.assert_close(compiled(IMAGES, seed), step(IMAGES, seed))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.RandomHue(0.7), r"turns .* \[-0.5, 0.5\]"),
        (lambda: T.RandomScale((1.2, 0.8)), r"factor must be a range \(low, high\) within \(0, inf\)"),
        (lambda: T.RandomScale(0.2), "range"),
        (lambda: T.RandomTranslate(20), r"\[-1, 1\]"),
        (lambda: T.RandomRotate(float("nan")), "degrees"),
        (lambda: T.RandomShear(50), "under 90"),
        (lambda: T.RandomHorizontalFlip(2), r"p must be a number in \[0, 1\]"),
        (lambda: T.Letterbox(64, fill=300), r"\[0, 255\]"),
        (lambda: T.Letterbox(64, fill="reflect"), '"edge"'),
        (lambda: T.Resize((0, 4)), "at least 1"),
        (lambda: T.Resize(4.5), "whole number"),
        (lambda: T.Resize(4, "lanczos"), "bilinear"),
        (lambda: T.Resize(8, max_size=8), "max_size"),
        (lambda: T.Pad((1, 2, 3)), "1, 2 or 4"),
        (lambda: T.Normalize([0], [0]), "std"),
        (lambda: T.OneOf([]), "at least one"),
        (lambda: T.OneOf([T.ToImage()], [1, 1]), "weights"),
        (lambda: T.MultiScale([]), "sizes"),
        (lambda: T.Compose(T.ToImage()), "list"),
        (lambda: T.Compose([None]), "callable"),
        (lambda: T.Compose([], backend="cuda"), "fused"),
        (lambda: T.Compose([], dtype=torch.int32), "dtype"),
        (lambda: T.Compose([], keypoint_pairs=[(0, 1), (1, 2)]), "twice"),
    ],
    ids=range(23),
)
def test_wrong_arguments(make, message):
    with pytest.raises(gpuaug.ArgumentError, match=message):
        make()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([torch.zeros(8, 8, 3)], "HWC"),
        ([torch.zeros(2, 8, 8, 3)], "HWC"),
        ([np.zeros((3, 8, 8), np.uint8)], r"\(H, W, C\)"),
        ([torch.zeros(8, 8)], r"\(C, H, W\)"),
        ([torch.zeros(3, 8, 8, dtype=torch.int64)], "uint8"),
        ([torch.zeros(0, 3, 8, 8)], "empty"),
        ([[]], "empty"),
        (["a.jpg"], "gpuaug.read"),
        ([IMAGES, [detections()]], "3 images and 1 targets"),
        ([IMAGES, detections()], "one target for each image"),
    ],
    ids=range(10),
)
def test_wrong_input(inputs, message):
    with pytest.raises(gpuaug.InputError, match=message):
        chain()(*inputs)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(np.eye(2), "shape"), (np.zeros((3, 3)), "inverted"), ([[1, 0, 0], [0, 1, 0], [-0.2, 0, 1]], "horizon")],
    ids=range(3),
)
def test_a_users_wrong_matrix_is_refused_by_name(matrix, message):
    class Mine(T.GeometricTransform):
        def matrix(self, width, height, draws):
            return matrix

    with pytest.raises(gpuaug.ArgumentError, match=f"Mine .*{message}"):
        Mine()(IMAGES)
