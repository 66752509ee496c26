"""Kornia's modules and plain callables as steps."""

import functools
import random

import kornia
import kornia.augmentation as K
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision import transforms as v1

import gpuaug
from gpuaug import transforms as T
from tests.transforms.helpers import bounds_of, detections, levels, noise, pass_count, share_differing

FUSED = {
    "affine": lambda: K.RandomAffine(30, (0.1, 0.2), (0.7, 1.3), 10, p=0.7),
    "affine, filled": lambda: K.RandomAffine(30, padding_mode="fill", fill_value=[0.2, 0.4, 0.6], p=1),
    "affine, border": lambda: K.RandomAffine(30, padding_mode="border", align_corners=True, p=1),
    "affine, nearest": lambda: K.RandomAffine(30, resample="nearest", p=1),
    "rotation": lambda: K.RandomRotation(40, p=0.7),
    "quarter turns": lambda: K.RandomRotation90((0, 3), p=1),
    "translate": lambda: K.RandomTranslate((-0.2, 0.2), (0, 0.1), p=1),
    "shear": lambda: K.RandomShear((-20, 20), p=1),
    "perspective": lambda: K.RandomPerspective(0.4, p=0.7),
    "mirror": K.RandomHorizontalFlip,
    "upside down": K.RandomVerticalFlip,
    "resize": lambda: K.Resize((13, 41)),
    "resize, unaligned": lambda: K.Resize(17, align_corners=False),
    "resize, nearest": lambda: K.Resize((12, 64), resample="nearest"),
    "longest": lambda: K.LongestMaxSize(20),
    "smallest": lambda: K.SmallestMaxSize(40),
    "resized crop": lambda: K.RandomResizedCrop((20, 22), (0.5, 1)),
    "resized crop, unaligned": lambda: K.RandomResizedCrop((40, 44), (0.5, 1), align_corners=False),
    "resized crop, resampled": lambda: K.RandomResizedCrop((20, 22), (0.5, 1), cropping_mode="resample"),
    "crop": lambda: K.RandomCrop((20, 22)),
    "crop, padded": lambda: K.RandomCrop((34, 22), (1, 2, 3, 4), pad_if_needed=True, fill=0.25),
    "crop, replicated": lambda: K.RandomCrop((30, 30), 4, padding_mode="replicate"),
    "crop, skipped": lambda: K.RandomCrop((20, 22), p=0),
    "center crop": lambda: K.CenterCrop(17),
    "pad to": lambda: K.PadTo((30, 25), pad_value=0.25),
    "pad to, at least": lambda: K.PadTo((30, 25), crop_if_exceeds=False),
}
BLENDED_RIM = {"affine", "affine, filled", "rotation", "translate", "shear", "perspective"}
UNFUSED = {
    "reflection": lambda: K.RandomAffine(30, padding_mode="reflection", p=1),
    "bicubic": lambda: K.RandomRotation(30, resample="bicubic", p=1),
}


def shape_for(name):
    return (4, 3, 28, 28 if name == "quarter turns" else 32)


def recording(module):
    """The list to which the module adds each set of parameters that it draws."""
    drawn, draw = [], module.forward_parameters
    module.forward_parameters = lambda shape: drawn.append(draw(shape)) or drawn[-1]
    return drawn


@pytest.mark.parametrize("name", FUSED | UNFUSED)
def test_pixels_are_the_modules_own(name):
    module, images = (FUSED | UNFUSED)[name](), noise(*shape_for(name))
    drawn = recording(module)
    actual, expected = T.Compose([module])(images, seed=0), module(images, params=drawn[0])
    if name in BLENDED_RIM:  # Kornia blends the rim into the fill, and we cut it
        fade = module(images * 0 + 1, params=drawn[0]) - module(images * 0, params=drawn[0])
        sharp = (fade < 1e-5) | (fade > 1 - 1e-5)
        assert sharp.float().mean() > 0.85
        actual, expected = actual[sharp], expected[sharp]
    assert share_differing(actual, expected, 0.1) <= (0.005 if "nearest" in name else 0)


@pytest.mark.parametrize("name", [*FUSED, "bicubic"])
def test_boxes_follow_the_modules_own_pixels(name):
    module, images = (FUSED | UNFUSED)[name](), torch.zeros(shape_for(name))
    images[:, :, 9:19, 10:20] = 1
    drawn = recording(module)
    _, targets = T.Compose([module])(images, [detections([10, 9, 20, 19])] * 4, seed=0)
    for image, target in zip(module(images, params=drawn[0]), targets, strict=True):
        assert (bounds_of(image[0] > 0.3) - target["boxes"][0]).abs().max() <= 1


def test_a_flip_moves_boxes_by_our_convention():
    target = T.Compose([K.RandomHorizontalFlip(p=1)])(torch.ones(3, 10, 10), detections([2, 2, 4, 4]))[1]
    assert target["boxes"].tolist() == [[6, 2, 8, 4]]


def test_mixed_sizes_uint8_and_grey():
    images = [torch.ones(1, height, 20, dtype=torch.uint8) for height in (10, 40, 10)]
    results = T.Compose([K.LongestMaxSize(8), K.RandomInvert(p=1)])(images)
    assert [tuple(result.shape) for result in results] == [(1, 4, 8), (1, 8, 4), (1, 4, 8)]
    assert levels(results[1], torch.full((1, 8, 4), 254 / 255)) < 0.01


@pytest.mark.parametrize(
    "module",
    [
        K.RandomGaussianBlur(3, (0.5, 2)),
        K.RandomSharpness(),
        K.RandomGaussianNoise(std=0.1),
        K.ColorJiggle(0.2, 0.2, 0.2, 0.1),
        K.RandomErasing(),
    ],
    ids=lambda module: type(module).__name__,
)
def test_intensity_modules_run_on_the_batch_and_leave_boxes(module):
    images, drawn = noise(6, 3, 12, 12), recording(module)
    chain = T.Compose([T.RandomVerticalFlip(1), module])
    actual, targets = chain(images, [detections([1, 1, 4, 4])] * 6, seed=0)
    assert levels(actual, module(images.flip(2), params=drawn[0])) < 0.01
    assert levels(actual, images.flip(2)) > 1
    assert len(drawn) == 1
    assert targets[0]["boxes"].tolist() == [[1, 8, 4, 11]]


@pytest.mark.parametrize("container", [K.AugmentationSequential, K.ImageSequential, torch.nn.Sequential])
def test_containers_are_opened(container):
    steps, images = [K.RandomAffine(20), K.RandomHorizontalFlip()], noise(4, 3, 9, 9)
    chain = T.Compose([container(*steps)])
    assert torch.equal(chain(images, seed=0), T.Compose([T.Compose(steps)])(images, seed=0))
    assert pass_count(chain) == 1


class Wrapper(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images):
        return self.inner(images)


class MyAffine(K.RandomAffine):
    pass


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (K.RandomElasticTransform(), "RandomElasticTransform"),
        (K.AugmentationSequential(K.RandomAffine(5), K.RandomThinPlateSpline()), "RandomThinPlateSpline"),
        (K.auto.TrivialAugment(), "TrivialAugment"),
        (MyAffine(5), "MyAffine"),
        (kornia.geometry.transform.hflip, "hflip"),
        (functools.partial(kornia.geometry.transform.rotate, angle=torch.ones(1)), "rotate"),
        (Wrapper(K.RandomAffine(5)), "Wrapper"),
        (Wrapper(v1.RandomHorizontalFlip()), "Wrapper"),
        (Wrapper(T.RandomHorizontalFlip()), "Wrapper"),
    ],
    ids=range(9),
)
def test_moving_pixels_without_a_matrix_is_refused_by_name(step, name):
    chain, images = T.Compose([step]), noise(1, 3, 8, 8)
    assert chain(images, [3], seed=0)[1] == [3]
    for target in (detections(), {"keypoints": [[1, 1]]}):
        with pytest.raises(gpuaug.InputError, match=f"^{name} moves pixels without a matrix"):
            chain(images, [target])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (K.RandomMixUpV2(), "RandomMixUpV2"),
        (Wrapper(K.RandomMosaic()), "RandomMosaic"),
        (K.ImageSequential(K.RandomInvert(), random_apply=1), "OneOf"),
        (K.RandomCrop((4, 4), 2, padding_mode="reflect"), "RandomCrop"),
        (K.RandomInvert, "call it"),
    ],
    ids=range(5),
)
def test_steps_that_are_refused_at_once(step, message):
    with pytest.raises(gpuaug.ArgumentError, match=message):
        T.Compose([step])


@pytest.mark.parametrize(
    "module",
    [
        K.RandomElasticTransform((9, 9), (3, 3), (0.6, 0.6), p=0.8),
        K.RandomThinPlateSpline(p=1),
        K.RandomJigsaw((2, 2)),
    ],
    ids=lambda module: type(module).__name__,
)
def test_a_semantic_mask_follows_a_distortion(module):
    masks = F.interpolate((noise(4, 1, 4, 4) > 0.5).float(), scale_factor=8)
    chain = T.Compose(
        [T.RandomHorizontalFlip(1), module, T.RandomTranslate(((0.25, 0.25), (0, 0)))], mask_fill=255
    )
    with torch.autocast("cpu"):
        images, targets = chain(masks * 0.5 + 0.5, [{"mask": mask[0].long()} for mask in masks], seed=0)
    moved, images = torch.stack([target["mask"] for target in targets]), images[:, 0]
    assert (moved[images > 0.95] == 1).all()
    assert (moved[(images - 0.5).abs() < 1e-4] == 0).all()
    assert (moved[images == 0] == 255).all()
    assert share_differing(moved[..., 8:], masks[:, 0].flip(-1)[..., :24]) > 0.02


def jitter(images):
    return images * (torch.rand(()) + random.random() + np.random.rand()) / 3


@pytest.mark.parametrize("step", [K.RandomAffine(20, p=1), K.RandomGaussianNoise(p=1), jitter], ids=range(3))
def test_steps_obey_the_seed_and_leave_the_global_generators(step):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    chain, images, before = T.Compose([step]), noise(2, 3, 8, 8), states()
    first = chain(images, seed=0)
    assert states() == before
    jitter(images)
    assert torch.equal(chain(images, seed=0), first)
    assert not torch.equal(chain(images, seed=1), first)


@pytest.mark.parametrize("backend", ["kornia", "fused"])
def test_a_callable_that_works_in_place_leaves_the_input(backend):
    images = noise(2, 3, 6, 6)
    result = T.Compose([torch.Tensor.neg_], backend=backend)(images)
    assert torch.equal(images, noise(2, 3, 6, 6))
    assert levels(result, -images) < 0.01


def test_a_callable_that_works_in_place_leaves_what_a_partner_borrowed():
    images = [noise(3, 6, 6), noise(3, 6, 7)]
    for seed in range(8):
        chains = (T.Compose([torch.clone, T.OneOf([T.Mosaic(), last])]) for last in (torch.neg_, torch.neg))
        assert all(map(torch.equal, *(chain(images, seed=seed) for chain in chains)))


@pytest.mark.parametrize("step", [lambda x: x[..., 1:], lambda x: None, torch.Tensor.long], ids=range(3))
def test_a_callable_must_return_a_like_batch(step):
    with pytest.raises(gpuaug.InputError, match="must return a float batch"):
        T.Compose([step])(noise(2, 3, 6, 6))
