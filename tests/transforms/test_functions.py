"""A plain function that moves pixels beside targets raises, and one that leaves them in place does not."""

import itertools
import random

import kornia
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF

import gpuaug
from gpuaug import transforms as T
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build
from tests.transforms.helpers import detections, noise

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding")

BOXES = detections([2, 2, 9, 8])
OWN = np.random.default_rng(0)


def erased(images):
    top, left = (random.randrange(side // 2) for side in images.shape[2:])
    return TF.erase(images, top, left, images.shape[2] // 2, images.shape[3] // 2, torch.tensor(1.0))


def flipped_by_sample(images):
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.2, images.flip(-1), images)


MOVING = {
    "hflip": TF.hflip,
    "vflip": lambda x: x.flip(-2),
    "roll by one": lambda x: x.roll(1, -1),
    "transposed": lambda x: x.mT,
    "quarter turns": lambda x: x.rot90(random.randrange(4), (2, 3)),
    "crop and pad": lambda x: F.pad(x[..., 3:, :], (0, 0, 0, 3)),
    "zoom": lambda x: F.interpolate(x[..., 2:-2, 2:-2], x.shape[2:], mode="bilinear"),
    "rotated": lambda x: TF.rotate(x, 10),
    "indexed": lambda x: x[..., torch.arange(x.shape[-1] - 1, -1, -1)],
    "numpy": lambda x: torch.from_numpy(x.numpy()[..., ::-1].copy()),
    "kornia": lambda x: kornia.geometry.hflip(x),
    "other samples": lambda x: x.roll(1, 0),
    "by sample": flipped_by_sample,
    "and recoloured": lambda x: 1 - TF.gaussian_blur(x.flip(-1), 3) + 0.1 * torch.randn_like(x),
    "and own noise": lambda x: x.flip(-1) + torch.from_numpy(OWN.normal(0, 0.03, x.shape)).float(),
}
STAYING = {
    "gamma": torch.sqrt,
    "bgr": lambda x: x.flip(1),
    "there and back": lambda x: x.permute(0, 2, 3, 1).flip(1).flip(1).permute(0, 3, 1, 2),
    "hue": lambda x: TF.adjust_hue(x, 0.3),
    "contrast": lambda x: TF.adjust_contrast(x, random.uniform(0, 3)),
    "equalised": TF.equalize,
    "stretched noise": lambda x: TF.autocontrast(x + 0.1 * torch.randn_like(x)),
    "solarised blur": lambda x: TF.solarize(TF.gaussian_blur(x, 5), 0.5),
    "standardised": lambda x: (x - x.flatten(1).mean(1).view(-1, 1, 1, 1)) / x.std(),
    "own noise": lambda x: torch.from_numpy(x.numpy() + OWN.normal(0, 0.2, x.shape)).float(),
    "own salt": lambda x: torch.from_numpy(np.where(OWN.random(x.shape) < 0.1, 1, x.numpy())),
    "wide blur": lambda x: TF.gaussian_blur(x, 21, 8.0),
    "rolled blur": lambda x: (x + x.roll(1, -1) + x.roll(-1, -1)) / 3,
    "motion blur": lambda x: kornia.filters.motion_blur(x, 7, 30.0, 0.5),
    "median": lambda x: kornia.filters.median_blur(x, 5),
    "edges": kornia.filters.sobel,
    "sharpened": lambda x: TF.adjust_sharpness(x, 3),
    "pixelated": lambda x: F.interpolate(F.avg_pool2d(x, 4), x.shape[2:]),
    "blurred and erased": lambda x: erased(TF.gaussian_blur(x, 9, 3.0)),
    "jpeg": lambda x: TF.jpeg((x * 255).byte(), 20) / 255,
}


@pytest.mark.parametrize("side", [12, 48])
@pytest.mark.parametrize("name", MOVING)
def test_a_function_that_moves_pixels_raises(name, side):
    chain, images = T.Compose([MOVING[name]]), torch.zeros(2, 3, side, side)
    with pytest.raises(gpuaug.InputError, match="moves pixels, so it would leave behind boxes"):
        chain(images, [BOXES] * 2, seed=1)
    assert chain(images, torch.tensor([3, 4]), seed=1)[1].tolist() == [3, 4]


@pytest.mark.parametrize("size", [(12, 16), (48, 64)])
@pytest.mark.parametrize("name", STAYING)
def test_a_function_that_leaves_pixels_in_place_works(name, size):
    moved = T.Compose([STAYING[name]])(noise(2, 3, *size), [BOXES] * 2, seed=0)[1]
    assert moved[0]["boxes"].tolist() == [[2, 2, 9, 8]]


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ({"mask": torch.zeros(48, 64)}, {}),
        ({"keypoints": [[20, 30]]}, {}),
        (torch.tensor([[20.0, 30]]), {}),
        ({}, {"record_geometry": True}),
    ],
    ids=range(4),
)
def test_whatever_would_be_left_behind(target, options):
    with pytest.raises(gpuaug.InputError, match="moves pixels"):
        T.Compose([TF.hflip], **options)(noise(3, 48, 64), target)


def test_a_rare_move_raises_in_the_batch_that_has_it():
    calls = itertools.count()
    chain = T.Compose([lambda x: x.flip(-1) if next(calls) == 5 else x * 1])
    for _ in range(5):
        chain(noise(3, 48, 64), BOXES)
    with pytest.raises(gpuaug.InputError, match="moves pixels"):
        chain(noise(3, 48, 64), BOXES)


def test_trials_change_neither_the_result_nor_the_steps_state():
    step, images = torch.nn.BatchNorm2d(3), noise(2, 3, 20, 20)
    result, _ = T.Compose([step])(images, [BOXES] * 2)
    reference = torch.nn.BatchNorm2d(3)
    assert torch.allclose(result, reference(images), atol=1e-5)
    assert torch.allclose(step.running_mean, reference.running_mean)


def test_a_function_can_be_vouched_for():
    def jitter(images):
        return images.roll(1, -1)

    jitter.moves_pixels = False
    assert torch.equal(T.Compose([jitter])(image := noise(3, 20, 20), BOXES)[0], image.roll(1, -1))


def test_in_the_loader_and_under_views():
    chain = T.Compose([T.Resize((20, 20)), T.Views([T.RandomHSV(), TF.hflip])])
    with pytest.raises(gpuaug.InputError, match="moves pixels"):
        next(iter(gpuaug.DataLoader([(noise(3, 48, 64), BOXES)] * 2, 2, transform=chain, device="cpu")))


@needs_cuda_build
def test_later_batches_cost_no_trial_and_no_wait():
    calls = []
    chain = T.Compose([lambda x: calls.append(x.is_cuda) or F.avg_pool2d(x, 3, 1, 1)])
    with fake_cuda():
        images = torch.zeros(1, 3, 20, 20, device="cuda")
        chain(images, [BOXES])
        calls.clear()
        chain(images, [BOXES])
    assert calls == [True]
