"""What every transform owes, on every renderer."""

import pytest
import torch

from gpuaug import presets
from gpuaug import transforms as T
from tests.render.cases import CASES
from tests.render.conftest import Renderer, levels_apart, noise

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def targets_for(case, images):
    if case.classes:
        return torch.arange(len(images))
    boxes = [torch.tensor([[0, 0, image.shape[2], image.shape[1]]], dtype=torch.float32) for image in images]
    return [{"boxes": box, "labels": torch.tensor([index])} for index, box in enumerate(boxes)]


def test_every_transform_has_a_case():
    covered = {type(part).__name__ for case in CASES.values() for part in case.transform.modules()}
    abstract = {"Draws", "GeometricTransform", "Transform", "affine_matrix"}
    assert set(T.__all__) - abstract <= covered
    assert set(presets.__all__) <= set(CASES)


@every_case
def test_agrees_with_the_reference_and_repeats_from_a_seed(case, renderer, truth):
    images = noise((11, 13), (12, 9))
    before, targets = [image.clone() for image in images], targets_for(case, images)
    drawn, moved = renderer(case.transform, images, targets, seed=3)
    expected, expected_targets = truth(case.transform, images, targets, seed=3)
    if renderer.device == "cpu" or case is not CASES["kornia-noise"]:  # a GPU has its own noise
        assert levels_apart(drawn, expected) < 0.1
    torch.testing.assert_close(moved, expected_targets, rtol=0, atol=0)
    assert levels_apart(drawn, renderer(case.transform, images, seed=3)) == 0
    assert levels_apart(images, before) == 0


@every_case
def test_a_batch_of_one_1x1_image_without_boxes(case, renderer, truth):
    images = noise((1, 1))
    empty = [{"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}]
    drawn, targets = renderer(case.transform, images, torch.tensor([1]) if case.classes else empty)
    assert len(drawn) == len(targets) == 1
    if renderer.device == "cpu" or case is not CASES["kornia-noise"]:
        assert levels_apart(drawn, truth(case.transform, images)) < 0.1
    if not case.classes:
        assert (targets[0]["boxes"].shape, targets[0]["boxes"].dtype) == ((0, 4), torch.float32)
        assert (targets[0]["labels"].shape, targets[0]["labels"].dtype) == ((0,), torch.int64)


@every_case
def test_each_sample_gets_its_own_draw(case, renderer):
    # Mixing an image with copies of itself would show nothing, so two images alternate.
    count = 16 if not renderer.is_interpreted else 6 if case.random else 2
    drawn = renderer(case.transform, noise((8, 10), (8, 10)) * (count // 2), seed=1)
    distinct = {(image.shape, image.numpy().tobytes()) for image in drawn}
    assert len(distinct) > 2 if case.random else len(distinct) == 2


@every_case
def test_another_seed_gives_other_draws(case):
    images, run = noise((8, 10), (8, 10)) * 6, Renderer("numba")
    results = {
        b"".join(image.numpy().tobytes() for image in run(case.transform, images, seed=seed))
        for seed in range(8)
    }
    assert (len(results) > 1) == (case.random or case is CASES["multi-scale"])
