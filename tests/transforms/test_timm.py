"""timm's chains, as they are, against timm."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import auto_augment as theirs
from timm.data import create_transform
from timm.data import transforms as timm_steps
from timm.data.random_erasing import RandomErasing
from torchvision.transforms.v2 import functional as F

from gpuaug import transforms as T
from gpuaug.errors import ArgumentError
from gpuaug.interop import timm_policies
from gpuaug.transforms._slots import Op
from tests.transforms.helpers import bounds_of, levels, planned
from tests.transforms.policy_helpers import (
    HEIGHT,
    WIDTH,
    assert_drawn_alike,
    assert_same_pictures,
    assert_same_statistics,
    our_operations,
    photo,
    seeded,
)

SETTINGS = {"translate_const": 13, "img_mean": (124, 116, 104)}
OPS = {
    "auto_contrast": (Op.AUTOCONTRAST, 0),
    "equalize": (Op.EQUALISE, 0),
    "invert": (Op.INVERT, 0),
    "rotate": (Op.ROTATE, 1),
    "shear_x": (Op.SHEAR_X, 1),
    "shear_y": (Op.SHEAR_Y, 1),
    "translate_x_rel": (Op.TRANSLATE_X, WIDTH),
    "translate_y_rel": (Op.TRANSLATE_Y, HEIGHT),
    "posterize": (Op.POSTERISE, 1),
    "solarize": (Op.SOLARISE, 1 / 255),
    "solarize_add": (Op.SOLARISE_ADD, 1 / 255),
    "color": (Op.SATURATION, 1),
    "contrast": (Op.CONTRAST, 1),
    "brightness": (Op.BRIGHTNESS, 1),
    "sharpness": (Op.SHARPNESS, 1),
}


# The first version that has each of `create_transform`'s newer arguments.
SINCE = dict.fromkeys(("crop_border_pixels", "train_crop_mode"), "0.9.16") | {"naflex": "1.0.16"}


def created(*args, **options):
    for name in options.keys() & SINCE.keys():
        pytest.importorskip("timm", SINCE[name])
    return create_transform(*args, **options)


def both(step, count, image=None):
    image = photo() if image is None else image
    with seeded():
        results = [step(F.to_pil_image(image)) for _ in range(count)]
    expected = [result if torch.is_tensor(result) else F.pil_to_tensor(result) / 255 for result in results]
    return T.Compose([step])(image.expand(count, -1, -1, -1), seed=0), torch.stack(expected)


@pytest.mark.parametrize("name", [name for name in theirs.NAME_TO_OP if "Blur" not in name])
def test_each_operation(name):
    """Its two signs, with Pillow's two filters."""
    step = theirs.RandAugment([theirs.AugmentOp(name, 1, 7, SETTINGS)], num_layers=1)
    is_warp = name.startswith(("Rotate", "Shear", "Translate"))
    assert_same_pictures(*both(step, 24), levels=1.7 / 255, share=0.025 * is_warp)


def their_operations(step, count):
    calls = []

    def noting(op, unit):
        def note(image, amount=0, **_):
            calls[-1].append((op, amount * unit))
            return image

        return note

    for op in step.ops if hasattr(step, "ops") else [op for ops in step.policy for op in ops]:
        op.aug_fn = noting(*OPS[op.aug_fn.__name__])
    with seeded():
        for _ in range(count):
            calls.append([])
            step(Image.new("RGB", (1, 1)))
    return calls


@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-mstd0.5-inc1",
        "rand-m14-mmax20-n3-p0.8-mstd101",
        "rand-n4-tweights",
        "v0",
        "originalr-mstd1",
        "augmix-m5",
    ],
)
def test_draws_are_distributed_as_timms(config):
    step = create_transform(32, is_training=True, auto_augment=config).transforms[2]
    ours = our_operations(T.Compose([step]), timm_policies, 1500)
    assert_drawn_alike(ours, their_operations(step, 1500))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop_mode": "squash", "interpolation": "bicubic"},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"crop_border_pixels": 3, "input_size": (3, 20, 28)},
    ],
    ids=str,
)
def test_evaluation_chains(options):
    chain = created(**{"input_size": 24, "mean": (0, 0, 0), "std": (1, 1, 1), **options})
    assert levels(*both(chain, 1)) < 1.5


@pytest.mark.parametrize(
    "options",
    [
        {
            "auto_augment": "rand-m9-mstd0.5-inc1",
            "interpolation": "bicubic",
            "re_prob": 0.25,
            "re_mode": "pixel",
        },
        {"auto_augment": "augmix-m5-w2", "interpolation": "random"},
        {"train_crop_mode": "rkrr", "grayscale_prob": 0.2, "interpolation": "bilinear"},
        {"train_crop_mode": "rkrc", "color_jitter": None, "interpolation": "random"},
    ],
    ids=["deit", "augmix", "rkrr", "rkrc"],
)
def test_training_chains(options):
    chain = created(24, is_training=True, **options)
    ours, expected = both(chain, 300)
    assert ours.shape == expected.shape
    assert_same_statistics(ours * 57, expected * 57)  # about a level each
    restored = pickle.loads(pickle.dumps(T.Compose([chain])))
    assert torch.equal(restored(photo().expand(9, -1, -1, -1), seed=0), ours[:9])


@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize("kind", ["CenterCropOrPad", "RandomCropOrPad"])
def test_crop_or_pad(kind, mode):
    pytest.importorskip("timm", "0.9.16")
    step = getattr(timm_steps, kind)((HEIGHT + 3, WIDTH - 3), fill=(9, 99, 199), padding_mode=mode)
    assert_same_pictures(*both(step, 150), levels=0.01 / 255)


def test_resizing_that_keeps_the_ratio_draws_timms_sizes():
    pytest.importorskip("timm", "0.9.16")
    step = timm_steps.ResizeKeepRatio((60, 70), 0.3, "bilinear", 0.7, (0.5, 1.2), True, 0.6, (0.7, 1.6))
    with seeded():
        expected = np.array([step(Image.new("L", (WIDTH, HEIGHT))).size for _ in range(800)])
    plan, _ = planned(T.Compose([step]), 800, HEIGHT, WIDTH)
    assert stats.ks_2samp(plan.size, expected, method="asymp").pvalue.min() > 1e-3


@pytest.mark.parametrize(("mode", "most"), [("const", 1), ("rand", 3), ("pixel", 2)])
def test_erasing(mode, most):
    step, images = (
        RandomErasing(0.7, mode=mode, max_count=most, device="cpu"),
        torch.full((600, 3, 20, 28), 9.0),
    )
    with seeded():
        expected = torch.stack([step(image.clone()) for image in images])

    def figures(batch):
        erased = [(image, image[0] != 9) for image in batch if (image != 9).any()]
        rows = [
            [*bounds_of(at), at.sum(), image[1, at].mean(), len(image[:, at].unique())]
            for image, at in erased
        ]
        return np.array(rows, float)

    ours, expected = figures(T.Compose([step])(images, seed=0)), figures(expected)
    assert abs(len(ours) - len(expected)) < 55
    assert stats.ks_2samp(ours, expected, method="asymp").pvalue.min() > 1e-3


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"auto_augment": "3a"}, "GaussianBlurRand"),
        ({"interpolation": "lanczos"}, "(?i)lanczos"),
        ({"naflex": True}, "RandomResizedCropToSequence"),
    ],
)
def test_what_we_lack_is_named(options, named):
    with pytest.raises(ArgumentError, match=named):
        T.Compose([created(32, is_training=True, **options)])
