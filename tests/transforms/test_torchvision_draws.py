"""Each sample's draws are distributed as torchvision's are from call to call."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F
from torchvision.transforms.v2.functional._geometry import _get_inverse_affine_matrix

from gpuaug import transforms as T
from tests.transforms.helpers import bounds_of, drawn_matrices, noise, planned

COUNT, HEIGHT, WIDTH = 1000, 14, 21
LEAST_P = 1e-3


def their_draws(transform, count=COUNT):
    image = torch.zeros(3, HEIGHT, WIDTH)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return [transform.make_params([image]) for _ in range(count)]


def assert_alike(ours, theirs):
    """Each column has one distribution in both, and the columns depend on each other alike."""
    ours, theirs = (np.array(table, float).reshape(len(table), -1).round(4) for table in (ours, theirs))
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > LEAST_P
    varying = np.ptp(theirs, axis=0) > 0
    assert np.abs(np.corrcoef(ours[:, varying].T) - np.corrcoef(theirs[:, varying].T)).max() < 0.16


def both(name, *args, **kwargs):
    ours = drawn_matrices(getattr(T, name)(*args, **kwargs), COUNT, HEIGHT, WIDTH)
    return ours, their_draws(getattr(v2, name)(*args, **kwargs))


@pytest.mark.parametrize(
    "options", [{}, {"scale": (0.9, 1), "ratio": (0.5, 1.4)}, {"scale": (0.45, 1), "ratio": (3, 9)}], ids=str
)
def test_random_resized_crop(options):
    ours, theirs = both("RandomResizedCrop", 8, **options)
    back = np.linalg.inv(ours)
    windows = np.stack([back[:, 1, 2], back[:, 0, 2], back[:, 1, 1] * 8, back[:, 0, 0] * 8], axis=1)
    assert_alike(windows, [[draw[key] for key in ("top", "left", "height", "width")] for draw in theirs])


@pytest.mark.parametrize(
    "options", [{"size": (11, 17)}, {"size": 18, "padding": 1, "pad_if_needed": True}], ids=str
)
def test_random_crop(options):
    ours, theirs = both("RandomCrop", **options)
    assert_alike(ours[:, :2, 2], [(d["padding"][0] - d["left"], d["padding"][1] - d["top"]) for d in theirs])


def test_random_affine():
    ours, theirs = both("RandomAffine", (-10, 40), (0.1, 0.3), (0.7, 1.5), (-5, 20, 0, 10))
    center = [WIDTH / 2, HEIGHT / 2]
    assert_alike(ours[:, :2], [_get_inverse_affine_matrix(center, **draw, inverted=False) for draw in theirs])


def test_random_rotation():
    ours, theirs = both("RandomRotation", (-20, 70))
    assert_alike(np.degrees(np.arctan2(ours[:, 0, 1], ours[:, 0, 0])), [draw["angle"] for draw in theirs])


def test_random_perspective():
    ours, theirs = both("RandomPerspective", 0.5, p=1)
    theirs = np.linalg.inv(np.array([[*draw["coefficients"], 1] for draw in theirs]).reshape(-1, 3, 3))
    corners = np.array([[0, 0, 1], [WIDTH - 1, 0, 1], [WIDTH - 1, HEIGHT - 1, 1], [0, HEIGHT - 1, 1]]).T
    ours, theirs = ((m @ corners)[:, :2] / (m @ corners)[:, 2:] for m in (ours, theirs))
    assert_alike(ours.round(), theirs.round())


def test_random_zoom_out():
    plan, _ = planned(T.RandomZoomOut(p=1), COUNT, HEIGHT, WIDTH)
    before = plan.trace.total_matrix()[:, :2, 2]
    ours = np.concatenate([before, plan.size - before - (WIDTH, HEIGHT)], axis=1)
    assert_alike(ours, [draw["padding"] for draw in their_draws(v2.RandomZoomOut(p=1))])


def test_random_erasing():
    erased = T.RandomErasing(p=1, value=1)(torch.zeros(COUNT, 1, HEIGHT, WIDTH), seed=0)
    theirs = [(d["j"], d["i"], d["j"] + d["w"], d["i"] + d["h"]) for d in their_draws(v2.RandomErasing(p=1))]
    assert_alike([bounds_of(image[0]).tolist() for image in erased], theirs)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_color_jitter_amounts(name):
    image, options = 0.3 + noise(3, 1, 2) / 5, {name: 0.3 if name == "hue" else 1.2}
    ours = T.ColorJitter(**options)(image.expand(400, -1, -1, -1), seed=0)
    draws = their_draws(v2.ColorJitter(**options), 400)
    assert_alike(ours.numpy(), [v2.ColorJitter().transform(image, draw).numpy() for draw in draws])


def test_color_jitter_takes_every_order_equally_often():
    image, amounts = noise(3, 6, 6), {"brightness": 1.6, "contrast": 1.7, "saturation": 1.9, "hue": 0.2}
    candidates = []
    for order in itertools.permutations(amounts):
        candidates.append(image)
        for name in order:
            candidates[-1] = getattr(F, f"adjust_{name}")(candidates[-1], amounts[name])
    jitter = T.ColorJitter(**{name: (amount, amount) for name, amount in amounts.items()})
    results = jitter(image.expand(720, -1, -1, -1), seed=0)
    error, order = (results[:, None] - torch.stack(candidates)).abs().flatten(2).amax(2).min(1)
    assert error.max() < 0.05 / 255
    assert stats.chisquare(order.bincount(minlength=24)).pvalue > LEAST_P


@pytest.mark.parametrize(
    ("transform", "p"),
    [
        (T.RandomHorizontalFlip(), 0.5),
        (T.RandomVerticalFlip(0.2), 0.2),
        (T.RandomGrayscale(), 0.1),
        (T.RandomErasing(), 0.5),
        (T.RandomPerspective(), 0.5),
        (T.RandomApply([T.RandomVerticalFlip(1)], 0.3), 0.3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_chances(transform, p):
    images = noise(3, 8, 8).expand(600, -1, -1, -1)
    changed = ((transform(images, seed=0) - images).abs() > 1e-3).flatten(1).any(1)
    assert stats.binomtest(int(changed.sum()), 600, p).pvalue > LEAST_P


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_shares(name):
    images, options = torch.zeros(600, 1, HEIGHT, WIDTH), {"alpha": 0.6, "num_classes": 600}
    _, labels = getattr(T, name)(**options)(images, torch.arange(600), seed=0)
    theirs = [d.get("lam_adjusted", d.get("lam")) for d in their_draws(getattr(v2, name)(**options), 600)]
    assert_alike(labels.diagonal().numpy(), theirs)
