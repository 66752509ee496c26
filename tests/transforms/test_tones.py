"""Steps on tones and channels, against torchvision."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from gpuaug import transforms as T
from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.program import Colour
from gpuaug.render.measures import reduced_together
from tests.transforms.helpers import levels, noise, pass_count, planned, to_bytes

FIXED = {
    "RandomSolarize": {"threshold": 0.4},
    "RandomPosterize": {"bits": 3},
    "RandomInvert": {},
    "RandomAutocontrast": {},
    "RandomEqualize": {},
}
backends = pytest.mark.parametrize("backend", ["fused", "kornia"])


def dull(channels=3):
    """Ragged, dark and short of contrast; one is flat, and one too small to equalise."""
    sizes = [(33, 47), (40, 21), (5, 6)]
    images = [noise(channels, *size, seed=size[0]) ** 2 * 0.6 + 0.1 for size in sizes]
    return [to_bytes(image) for image in (*images, torch.full((channels, 30, 30), 0.3))]


@backends
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", FIXED)
def test_floats_equal_torchvisions(name, channels, backend):
    images = [image / 255 for image in dull(channels)]
    ours = T.Compose([getattr(T, name)(p=1, **FIXED[name])], backend=backend)(images)
    for actual, image in zip(ours, images, strict=True):
        assert levels(actual, getattr(v2, name)(p=1, **FIXED[name])(image)) < 0.01


@backends
@pytest.mark.parametrize("name", FIXED)
def test_bytes_equal_torchvisions(name, backend):
    options = {"threshold": 102} if name == "RandomSolarize" else FIXED[name]
    ours = T.Compose([getattr(T, name)(p=1, **options)], backend=backend, dtype=torch.uint8)(dull())
    for actual, image in zip(ours, dull(), strict=True):
        rounding = name == "RandomAutocontrast"  # torchvision rounds down
        assert (actual.int() - getattr(v2, name)(p=1, **options)(image)).abs().max() <= rounding


def test_a_batch_may_mix_bytes_and_floats():
    images = [image / 255 if index % 2 == 0 else image for index, image in enumerate(dull())]
    for actual, image in zip(T.RandomEqualize(1)(images), dull(), strict=True):
        assert levels(actual, F.equalize(image) / 255) < 0.01


def test_the_batch_wise_measures_of_a_gpu_equal_those_of_each_image():
    for images in ([image / 255 for image in dull()], list(noise(4, 3, 6, 7))):
        expected = [[f(image, (1, 2)) for image in images] for f in (torch.mean, torch.amin, torch.amax)]
        for actual, figures in zip(reduced_together(images, ("mean", "min", "max")), expected, strict=True):
            torch.testing.assert_close(actual, torch.stack(figures))


def test_a_threshold_means_the_same_in_either_unit():
    image = noise(3, 20, 20)
    expected = F.solarize(image, 0.5)
    for threshold, given in itertools.product((0.5, 128), (image, to_bytes(image))):
        assert levels(T.RandomSolarize(threshold, p=1)(given), expected) < 0.01


def test_posterising_comes_before_a_later_resize():
    image = noise(3, 40, 40)
    ours = T.Compose([T.RandomPosterize(1, p=1), T.Resize((9, 9))])(image)
    assert levels(ours, F.resize(F.posterize(image, 1), (9, 9))) < 0.1


@backends
@pytest.mark.parametrize(("given", "wanted"), [(1, 1), (1, 3), (3, 1), (3, 3)])
def test_grayscale(given, wanted, backend):
    images = noise(2, given, 9, 20)
    steps = [v2.Grayscale(wanted), v2.RandomAutocontrast(1), v2.Normalize([0.5], [0.25])]
    assert levels(T.Compose(steps, backend=backend)(images), v2.Compose(steps)(images)) < 0.1


def test_one_channel_for_only_some_images_is_refused():
    with pytest.raises(InputError, match="RandomGrayscale keeps three"):
        T.RandomApply([T.Grayscale()])(noise(16, 3, 4, 4), seed=0)


def test_channel_orders_are_equally_likely():
    image = torch.tensor([0, 0.5, 1]).view(1, 3, 1, 1)
    orders, counts = T.RandomChannelPermutation()(image.expand(600, -1, 1, 1), seed=0).unique(
        dim=0, return_counts=True
    )
    assert sorted(map(tuple, orders.flatten(1).tolist())) == list(itertools.permutations((0, 0.5, 1)))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_photometric_distortion_gives_torchvisions_pictures_as_often():
    """With fixed factors there are only so many results, whichever steps and order an image draws."""
    options = {"brightness": (1.3, 1.3), "contrast": (1.6, 1.6), "saturation": (1.8, 1.8), "hue": (0.1, 0.1)}
    image, theirs = noise(3, 4, 5), v2.RandomPhotometricDistort(**options, p=0.4)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        expected = torch.stack([theirs(image) for _ in range(1200)]).flatten(1)
    ours = T.RandomPhotometricDistort(**options, p=0.4)(image.expand(1200, -1, -1, -1), seed=0).flatten(1)
    known, counts = expected.unique(dim=0, return_counts=True)
    is_same = torch.cdist(ours, known, p=float("inf")) < 0.1 / 255
    assert is_same.any(dim=1).float().mean() > 0.95  # torchvision's run has missed the rarest
    common = counts >= 8
    assert stats.chi2_contingency([counts[common], is_same.sum(0)[common]]).pvalue > 1e-3
    assert pass_count(T.RandomPhotometricDistort()) == 2


def test_photometric_factors_fill_their_ranges():
    _, program = planned(T.RandomPhotometricDistort(p=1), 500, 4, 4)
    steps = np.concatenate([job.steps.reshape(-1, 7) for job in program.passes])
    ranges = {Colour.GAIN: (0.875, 0.25), Colour.CONTRAST: (0.5, 1), Colour.GREY_BLEND: (0.5, 1)}
    for kind, span in (ranges | {Colour.HUE_SATURATION: (-0.05, 0.1)}).items():
        assert stats.kstest(steps[steps[:, 0] == kind, 1], "uniform", span).pvalue > 1e-3


@pytest.mark.parametrize(
    "make", [lambda: T.Grayscale(2), lambda: T.RandomPosterize(9), lambda: T.RandomSolarize(300)]
)
def test_bad_arguments(make):
    with pytest.raises(ArgumentError, match="must be"):
        make()
