"""What further pictures cost on a GPU, and that every renderer keeps invalid pixels apart."""

import pytest
import torch

from benchmarks.device_cost import _TorchOperations
from gpuaug import transforms as T
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.items import ItemReader
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.stages import Stages
from gpuaug.render.backends import renderer as draw_with
from gpuaug.render.context import RenderContext
from gpuaug.targets.table import Table
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build


@pytest.mark.parametrize("invalid", [torch.nan, -1.0])
def test_every_renderer_draws_a_map_with_holes(renderer, invalid):
    depth = 100 + torch.arange(16.0).expand(12, 16).clone()
    depth[3:6, 4:7], depth[7, 9] = torch.nan, torch.inf
    targets = [{"depth": depth.nan_to_num(invalid, torch.inf), "mask": depth.nan_to_num(0)}]
    options = {"kinds": {"depth": "map"}, "invalid": {"depth": invalid}}
    _, (moved,) = renderer(T.RandomRotate((25, 25)), torch.zeros(1, 1, 12, 16), targets, **options)
    depth, nearest = moved["depth"].cpu(), moved["mask"].cpu()
    is_far = nearest > 200
    assert torch.equal(depth.isinf(), is_far) and is_far.any()
    depth, nearest = depth[~is_far], nearest[~is_far]
    holes, valid = depth[nearest == 0], depth[nearest > 0]
    assert len(holes) > 9 and holes.isclose(torch.tensor(invalid), equal_nan=True).all()
    assert (valid - nearest[nearest > 0]).abs().max() < 0.51 and (valid % 1 > 0.01).float().mean() > 0.6


STEPS = [
    T.RandomResizedCrop(16),
    T.RandomRotate(9),
    T.ColorJitter(contrast=0.3),
    T.GaussianBlur(3),
    T.CutMix(),
]


def launches(count, frames=(), kind=None, value=None):
    """As in the loader, the samples start on the host, and their uploads count. A wait would raise."""
    recipe = Recipe.of(T.Compose(STEPS, kinds={1: kind} if kind else {}), Options("fused"))
    image = torch.zeros(*frames, 3, 24, 32, dtype=torch.uint8)
    image, rest = ItemReader(recipe.options).read(image, {1: value} if kind else {}, "a sample")
    inputs, position = Inputs.of([image] * count, Table.of([rest] * count)), BatchPosition(0, 0, 0, 0, 0)
    order, gpu = flow.plan(inputs, recipe, position), torch.device("cuda:0")
    with fake_cuda() as watch, _TorchOperations() as others:
        contexts = RenderContext(draw_with("triton"), gpu), DecodeContext(gpu)
        flow.make(inputs, recipe, position, *contexts, Stages(), order)
    return len(watch.kernels) + others.launches


@needs_cuda_build
@pytest.mark.parametrize(
    ("frames", "kind", "value", "most"),
    [
        ((9,), None, None, 0),
        ((), "image", torch.zeros(3, 96, 128, dtype=torch.uint8), 0),
        ((), "image", torch.zeros(3, 24, 32, dtype=torch.uint16), 1),  # an upload for each dtype
        ((), "map", torch.ones(12, 16), 3),
        ((9,), "flow", torch.ones(8, 2, 24, 32), 3),
        ((), "map", torch.full((12, 16), torch.nan), 3),
        ((), "flow", torch.full((2, 24, 32), torch.nan), 3),
    ],
    ids=["clip", "image", "16 bits", "map", "flow", "map with holes", "flow with holes"],
)
def test_a_picture_adds_few_launches_and_no_wait(frames, kind, value, most):
    pytest.importorskip("triton")
    for count in (2, 12):
        assert launches(count, frames, kind, value) - launches(count) <= most


@needs_cuda_build
def test_pictures_that_are_on_the_gpu_make_nothing_wait():
    chain = T.Compose(
        STEPS[:2], kinds={"large": "image", "depth": "map", "flow": "flow"}, invalid={"depth": 0}
    )
    shapes = {"large": (3, 48, 64), "depth": (12, 16), "flow": (2, 24, 32)}
    with fake_cuda():
        targets = [{key: torch.empty(shape, device="cuda") for key, shape in shapes.items()}] * 2
        _, moved = chain(torch.empty(2, 4, 3, 24, 32, device="cuda"), targets, seed=0)
        assert [tuple(each.shape) for each in moved[1].values()] == [(3, 32, 32), (8, 8), (2, 16, 16)]
