"""Batches that share a planning call get exactly what they would get alone."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from gpuaug import transforms as T
from gpuaug.loader.source import as_transform
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.stages import Stages
from gpuaug.pipeline.together import plan_together
from gpuaug.render.backends import renderer
from gpuaug.render.context import RenderContext
from gpuaug.targets.table import Table
from tests.loader.helpers import assert_same
from tests.render.cases import CASES
from tests.render.conftest import noise

RARELY = {
    "rotated": [T.Resize((9, 9)), T.RandomRotate(30, p=0.2), T.RandomScale((0.7, 1.2)), T.CenterCrop(7)],
    "recoloured": [T.RandomHue(0.2), T.RandomExposure((0.5, 2), p=0.2), T.RandomSaturation((0.5, 2))],
    "enlarged": [T.Resize((14, 14)), T.RandomScale((0.7, 1.35)), T.RandomTranslate(0.1)],
    "resized": v2.Compose([v2.RandomApply([v2.Resize(9)], 0.2), v2.RandomHorizontalFlip(), v2.Pad(2)]),
}
CHAINS = {**{name: case.transform for name, case in CASES.items()}, **RARELY}
SHARED = {"tiny_yolo", "imagenet_train", "letterbox_eval", "rotate", "affine", "hsv", *RARELY}
NEVER_SHARED = {"multi-scale", "mosaic", "mixup", "cutmix", "yolo", "kornia-affine", "kornia-noise"}


def batches_for(has_classes):
    batches, start = [], 0
    for step, count in enumerate((3, 2, 3, 3, 1, 3)):
        images = noise(*((11 + (start + n) % 3, 13 - (start + n) % 4) for n in range(count)), seed=step)
        boxes = [torch.tensor([[1.0, 2, 8, 9], [0, 0, 2, 2]])[: (start + n) % 3] for n in range(count)]
        rows = [
            {1: step if has_classes else {"boxes": own, "labels": torch.arange(len(own))}} for own in boxes
        ]
        batches.append(
            (
                Inputs.of([("a", image) for image in images], Table.of(rows).packed()),
                BatchPosition(1, 2, 3, step, start),
            )
        )
        start += count + 1  # as if one had been skipped
    return batches


def made(inputs, recipe, position, order):
    rendering = RenderContext(renderer("numba"), torch.device("cpu"))
    _, _, images, targets, _ = flow.make(
        inputs, recipe, position, rendering, DecodeContext(), Stages(), order
    )
    return images, targets.rows()


@pytest.mark.parametrize("name", CHAINS)
def test_the_same_bits(name):
    recipe = Recipe.of(as_transform(CHAINS[name]), Options())
    batches = batches_for(name in CASES and CASES[name].classes)
    orders = plan_together(batches, recipe) or [None] * len(batches)
    for (inputs, position), order in zip(batches, orders, strict=True):
        if order is not None:
            assert order.position == position
            assert_same(made(inputs, recipe, position, order), made(inputs, recipe, position, None))
    if name in SHARED | NEVER_SHARED:
        assert any(orders) == (name in SHARED)


def test_a_users_class_sees_one_batch_at_a_time():
    class AsTheFirst(T.GeometricTransform):
        def matrix(self, width, height, draws):
            return T.affine_matrix(angle=np.full(len(width), draws.uniform(0, 90)[0]))

    assert plan_together(batches_for(False), Recipe.of(T.Compose([AsTheFirst()]), Options())) is None
