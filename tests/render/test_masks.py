"""Every renderer gives masks the very values of their nearest pixels, in a few operations a batch."""

import numpy as np
import pytest
import torch

from gpuaug import transforms as T
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.targets.table import Table
from tests.render.conftest import noise
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build

SIZES = [(11, 13), (12, 9)]
DTYPES = {torch.uint8: 200, torch.bool: 2, torch.int64: 2**40, torch.int16: 200, torch.float32: 1e9}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("step", [T.RandomRotate(60), T.RandomPerspective(0.5, 1), T.Letterbox(10)], ids=repr)
def test_values_are_those_of_the_nearest_pixel(renderer, step, dtype):
    generator = torch.Generator().manual_seed(0)
    masks = [
        (torch.rand(2, *size, generator=generator).double() * DTYPES[dtype]).long().to(dtype)
        for size in SIZES
    ]
    given = [{"mask": mask.to(renderer.device), "masks": mask.to(renderer.device)} for mask in masks]
    _, moved = renderer(step, noise(*SIZES), given, record_geometry=True, mask_fill=1)
    for mask, target in zip(masks, moved, strict=True):
        y, x = np.indices(target["mask"].shape[1:]) + 0.5
        back = np.linalg.inv(target["matrix"].double().cpu())
        u, v, depth = np.einsum("ij,jyx->iyx", back, [x, y, np.ones_like(x)])
        u, v = (torch.from_numpy(np.floor(axis / depth + 2e-4)).long() for axis in (u, v))
        shown = (u >= 0) & (u < mask.shape[2]) & (v >= 0) & (v < mask.shape[1])
        picked = mask[:, v.clamp(0, mask.shape[1] - 1), u.clamp(0, mask.shape[2] - 1)]
        for key, fill in (("mask", 1), ("masks", 0)):
            assert target[key].dtype == dtype
            assert torch.equal(target[key].cpu(), picked.masked_fill(~shown, fill))


TARGETS = {
    "semantic": ({"mask": torch.ones(20, 30, dtype=torch.int64)}, {}),
    "instances": ({"masks": torch.ones(3, 20, 30, dtype=torch.bool)}, {}),
    "polygons": ({"polygons": [[2, 2, 28, 3, 15, 18]] * 3}, {"draw_polygons": "masks"}),
    "map": ({"polygons": [[2, 2, 28, 3, 15, 18]] * 3}, {"draw_polygons": "instance_map", "mask_stride": 2}),
}


@needs_cuda_build
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("count", [2, 64])
def test_masks_add_at_most_ten_operations_a_batch(kind, count):
    target, options = TARGETS[kind]
    recipe = Recipe.of(T.Compose([T.Mosaic(24, degrees=30)], **options), Options())
    inputs = Inputs.of([("", torch.zeros(3, 20, 30))] * count, Table.of([target] * count))
    order = flow.plan(inputs, recipe, BatchPosition(0, 0, 0, 0, 0))
    with fake_cuda() as watch:
        rows = order.targets.to(torch.device("cuda", 0)).rows()
        assert all(value.is_cuda for row in rows for value in row.values())
        assert watch.operations <= 10 and watch.uploads == 1
