"""RandAugment and its kin, against torchvision."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from gpuaug import transforms as T
from gpuaug.errors import ArgumentError, InputError
from gpuaug.interop.chains import translate_chain
from gpuaug.interop.translator import Form
from gpuaug.transforms import _policies
from gpuaug.transforms._slots import Op
from tests.transforms.helpers import detections, pass_count
from tests.transforms.policy_helpers import (
    assert_drawn_alike,
    assert_same_pictures,
    assert_same_statistics,
    our_operations,
    photo,
    seeded,
)

NEAREST, BILINEAR, BICUBIC = (v1.InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic"))


def many(transform, image, count):
    return transform(image.expand(count, -1, -1, -1), seed=0) * 255


@pytest.mark.parametrize("backend", ["fused", "kornia"])
@pytest.mark.parametrize(
    "options",
    [{}, {"interpolation": BILINEAR}, {"interpolation": BILINEAR, "fill": [0.2, 0.5, 0.9], "magnitude": 23}],
    ids=["nearest", "bilinear", "filled"],
)
def test_every_operation_on_floats_is_torchvisions(options, backend):
    image = photo() / 255
    with seeded():
        theirs = torch.stack([v2.RandAugment(1, **options)(image) for _ in range(200)]) * 255
    ours = many(T.Compose([T.RandAugment(1, **options)], backend=backend), image, 200)
    # A nearest pixel may be either of two at a tie.
    assert_same_pictures(ours, theirs, levels=0.05, share=0 if options else 0.01)


@pytest.mark.parametrize("interpolation", [NEAREST, BILINEAR, BICUBIC])
def test_every_operation_on_a_pil_image_is_torchvisions(interpolation):
    step, image = (
        v1.RandAugment(1, 14, interpolation=interpolation, fill=[10, 100, 200]),
        F.to_pil_image(photo()),
    )
    with seeded():
        theirs = torch.stack([F.pil_to_tensor(step(image)) for _ in range(200)])
    ours = many(translate_chain([step, v1.ToTensor()], Form("PIL", torch.uint8))[0], photo(), 200)
    # Pillow rounds down, and at the rim its cubic repeats pixels where ours leaves them out.
    assert_same_pictures(
        ours, theirs, levels=1.6, share={BILINEAR: 0.002, NEAREST: 0.02, BICUBIC: 0.02}[interpolation]
    )


def their_operations(step, count):
    calls = []

    def note(image, name, magnitude, **_):
        if name != "Identity":
            op = _policies._NAMES[name]
            is_whole = op in (Op.TRANSLATE_X, Op.TRANSLATE_Y)
            calls[-1].append((op, int(magnitude) if is_whole else magnitude + (op in _policies._FACTORS)))
        return image

    step._apply_image_or_video_transform, image = note, photo()
    with seeded():
        for _ in range(count):
            calls.append([])
            step(image)
    return calls


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandAugment", {"num_ops": 3, "magnitude": 17}),
        ("TrivialAugmentWide", {}),
        *(("AutoAugment", {"policy": policy}) for policy in v2.AutoAugmentPolicy),
        ("AugMix", {"severity": 7}),
        ("AugMix", {"all_ops": False, "chain_depth": 2, "mixture_width": 1}),
    ],
)
def test_draws_are_distributed_as_torchvisions(name, options):
    ours = our_operations(getattr(T, name)(**options), _policies, 1500)
    assert_drawn_alike(ours, their_operations(getattr(v2, name)(**options), 1500))


@pytest.mark.parametrize("alpha", [0.3, 2.0])
def test_augmix_blends_as_torchvision_does(alpha):
    image = photo()[:, :20, :24] / 255
    with seeded():
        theirs = torch.stack([v2.AugMix(alpha=alpha)(image) for _ in range(300)]) * 255
    assert_same_statistics(many(T.AugMix(alpha=alpha), image, 300), theirs)


def test_augmix_refuses_boxes():
    with pytest.raises(InputError, match="AugMix moves pixels without a matrix, so boxes"):
        T.AugMix()(photo(), detections([1, 1, 9, 9]))


@pytest.mark.parametrize("slots", [1, 2, 4])
def test_a_slot_costs_one_pass(slots):
    assert pass_count(T.Compose([T.RandomResizedCrop(20), T.RandAugment(slots)])) == slots + 1


def test_a_sample_gets_the_same_picture_in_any_batch():
    chain, images = (
        T.Compose([T.Resize((20, 24)), T.RandAugment(3), T.AugMix()]),
        photo().expand(24, -1, -1, -1),
    )
    assert torch.equal(chain(images, seed=1)[:5], chain(images[:5], seed=1))


def test_gradients_reach_the_image():
    images = (photo() / 255).repeat(30, 1, 1, 1).requires_grad_()
    T.Compose([T.RandAugment(), T.AugMix(mixture_width=1)])(images, seed=0).sum().backward()
    assert images.grad.isfinite().all() and images.grad.any()


@pytest.mark.parametrize(
    "make",
    [lambda: T.RandAugment(magnitude=31), lambda: T.AutoAugment("mnist"), lambda: T.AugMix(severity=11)],
)
def test_bad_arguments(make):
    with pytest.raises(ArgumentError, match="must be"):
        make()
