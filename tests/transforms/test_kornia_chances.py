"""A Kornia module that skips samples costs only those that it chose, and no draw of one is an error."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch

from gpuaug import transforms as T
from gpuaug.transforms._kornia_draws import _SEPARABLE
from tests.transforms.helpers import bounds_of, detections, levels, noise
from tests.transforms.test_kornia import recording

ARGUMENTS = {
    "ColorJiggle": (0.3, 0.3, 0.3, 0.1),
    "ColorJitter": (0.3, 0.3, 0.3, 0.1),
    "RandomBrightness": ((0.5, 1.5),),
    "RandomClahe": ((1.0, 40.0), (2, 2)),
    "RandomContrast": ((0.5, 1.5),),
    "RandomElasticTransform": ((9, 9), (3, 3)),
    "RandomFisheye": (torch.tensor([-0.3, 0.3]), torch.tensor([-0.3, 0.3]), torch.tensor([0.9, 1.0])),
    "RandomGamma": ((0.5, 1.5),),
    "RandomGaussianBlur": (3, (0.5, 2)),
    "RandomHue": ((-0.3, 0.3),),
    "RandomJPEG": ((10, 90),),
    "RandomMotionBlur": ((3, 9), 90, 0.5),
    "RandomRain": ((3, 9), (2, 5), (-2, 2)),
    "RandomSaturation": ((0.5, 1.5),),
}


def watched(module):
    """The list to which the module adds the size of each batch that it is given."""
    counts = []
    module.register_forward_pre_hook(lambda _, given: counts.append(len(given[0])))
    return counts


@pytest.mark.parametrize("name", sorted(_SEPARABLE))
def test_only_the_chosen_are_worked_on_and_they_get_what_the_whole_batch_would_give(name):
    # Four is also the length of parameters that all rows share.
    module, images = getattr(K, name)(*ARGUMENTS.get(name, ()), p=0.5), noise(4, 3, 12, 14)
    drawn, counts, chain = recording(module), watched(module), T.Compose([module])
    results = [chain(images, seed=seed) for seed in range(4)]
    chosen = [int(parameters["batch_prob"].sum()) for parameters in drawn]
    assert counts == [count for count in chosen if count]
    assert {1, 2, 3} & set(counts)
    for result, parameters in zip(results, drawn, strict=True):
        assert levels(result, module(images, params=parameters)) < 0.01


class Unknown(K.RandomSharpness):
    """A subclass is given the whole batch and draws for itself, which is how all modules were released."""


@pytest.mark.parametrize("same_on_batch", [False, True])
def test_the_draws_are_those_of_the_module_on_the_whole_batch(same_on_batch):
    images = [noise(3, 8, 9 + index % 3, seed=index) for index in range(12)]
    for seed in range(3):
        ours, released = (
            T.RandomApply([kind(3.0, p=0.5, same_on_batch=same_on_batch)], p=0.8)(images, seed=seed)
            for kind in (K.RandomSharpness, Unknown)
        )
        assert max(map(levels, ours, released)) < 0.01


def test_a_warp_without_a_fused_form_runs_only_on_the_chosen():
    module, images = K.RandomAffine(30, padding_mode="reflection", p=0.4), noise(8, 3, 12, 14)
    drawn, counts = recording(module), watched(module)
    result = T.Compose([module])(images, seed=0)
    assert counts == [drawn[0]["batch_prob"].sum()] != [8]
    assert levels(result, module(images, params=drawn[0])) < 0.01


def is_convex(corners):
    sides = corners.roll(-1, 0) - corners
    following = sides.roll(-1, 0)
    return bool((sides[:, 0] * following[:, 1] > sides[:, 1] * following[:, 0]).all())


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
@pytest.mark.parametrize("method", ["basic", "area_preserving"])
def test_a_perspective_that_would_fold_the_image_is_skipped(resample, method):
    module = K.RandomPerspective(1.0, resample, p=1, sampling_method=method)
    drawn, images = recording(module), torch.zeros(64, 1, 48, 64)
    images[..., 12:36, 16:48] = 1
    results, targets = T.Compose([module])(images, [detections([16, 12, 48, 36])] * 64, seed=0)
    convex = np.array([is_convex(corners) for corners in drawn[0]["end_points"]])
    skipped = np.array([torch.equal(result, images[0]) for result in results])
    assert not convex.all() and skipped[~convex].all()
    assert skipped[convex].mean() < 0.2  # these fold within the half pixel beyond the corners' centres
    for result, target, is_skipped in zip(results, targets, skipped, strict=True):
        if is_skipped:
            assert target["boxes"].tolist() == [[16, 12, 48, 36]]
        elif len(target["boxes"]) and (result > 0.6).any():
            outwards = (bounds_of(result[0] > 0.6) - target["boxes"][0]) * torch.tensor([-1, -1, 1, 1])
            assert outwards.max() <= 1
