import colorsys
import math

import kornia.enhance
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from tests.transforms.helpers import levels, noise

IMAGES = noise(2, 3, 12, 12)


@pytest.fixture(params=["kornia", "fused"])
def run(request):
    return lambda step, images=IMAGES: T.Compose([step], backend=request.param)(images, seed=0)


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0.03, 0.4])
def test_hue_is_kornias(run, turns):
    assert (
        levels(run(T.RandomHue((turns, turns))), kornia.enhance.adjust_hue(IMAGES, turns * 2 * math.pi))
        < 0.01
    )


@pytest.mark.parametrize("factor", [0, 0.5, 1.5, 4])
def test_saturation_is_kornias(run, factor):
    expected = kornia.enhance.adjust_saturation(IMAGES, float(factor))
    assert levels(run(T.RandomSaturation((factor, factor))), expected) < 0.01


def test_exposure_and_gamma(run):
    assert levels(run(T.RandomExposure((1.5, 1.5))), (IMAGES * 1.5).clamp(max=1)) < 0.01
    assert levels(run(T.RandomGamma((2.2, 2.2))), IMAGES**2.2) < 0.05


def test_hsv_gain_clips_s_and_v(run):
    pixels = []
    for rgb in IMAGES.movedim(1, -1).reshape(-1, 3).tolist():
        hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
        pixels.append(colorsys.hsv_to_rgb((hue + 0.1) % 1, min(saturation * 1.6, 1), min(value * 1.4, 1)))
    expected = torch.tensor(pixels).view(2, 12, 12, 3).movedim(-1, 1)
    assert levels(run(T.RandomHSV((0.1, 0.1), (1.6, 1.6), (1.4, 1.4))), expected) < 0.01


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_black_stays_black_and_white_stays_white(run, dtype):
    black = torch.zeros(2, 3, 4, 4, dtype=dtype)
    assert torch.equal(run(T.RandomHue(0.4), black), black)
    assert torch.equal(run(T.RandomHSV(), black), black)
    assert torch.equal(run(T.RandomSaturation((0.2, 3)), black + 1), black + 1)


def test_darknets_gains_are_inverted_half_the_time():
    gains = gpuaug.presets.darknet(1)(torch.full((2000, 3, 1, 1), 0.5), seed=0)[:, 0].flatten() * 2
    assert (gains.min(), gains.max()) == pytest.approx((0.75, 1 / 0.75), abs=0.01)
    assert (gains > 1).float().mean() == pytest.approx(0.5, abs=0.04)


def test_colour_after_normalize_is_refused():
    with pytest.raises(gpuaug.InputError, match="before Normalize"):
        T.Compose([T.Normalize([0.5], [0.2]), T.RandomHue(0.1)])(IMAGES)
