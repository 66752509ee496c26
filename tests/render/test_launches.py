"""The device's operations are few, and do not grow in number with the batch."""

from functools import partial

import numpy as np
import pytest
import torch

from benchmarks import device_cost
from gpuaug import transforms as T
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.recipe import Recipe
from gpuaug.pixels import Pixels
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan
from gpuaug.render.backends import renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.execute import render
from tests.python_lines import lines_run
from tests.render.cases import CASES
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build
from tests.transforms.test_detail import STEPS

pytestmark = needs_cuda_build


@pytest.fixture(params=["kornia", "fused"])
def operations(request, monkeypatch):
    """Kornia's passes take many operations, so only the work between them is counted."""
    if request.param == "fused":
        pytest.importorskip("triton")
    monkeypatch.setattr("gpuaug.render.eager.draw.draw", lambda *_: None)

    def count(step, sizes):
        # The blur leaves some samples in one buffer and the rest in another.
        chain = T.Compose(
            [T.RandomApply([T.GaussianBlur(3)]), step], dtype=torch.float16, backend=request.param
        )
        with fake_cuda() as watch:
            images = [torch.empty(3, *size, dtype=torch.uint8, device="cuda") for size in sizes]
            before = watch.operations
            chain(images, seed=0)
            return watch.operations - before

    return count


@pytest.mark.parametrize("name", device_cost.RECIPES)
def test_a_recipe_keeps_to_its_launches_and_traffic(name):
    for needed in ("triton", *{"deit": ["timm"], "albumentations": ["albumentations"]}.get(name, [])):
        pytest.importorskip(needed)
    cost = device_cost.worst_cost(name, batch_size=64, seeds=3)
    assert 2 <= cost.launches <= device_cost.MOST_LAUNCHES
    assert cost.traffic <= device_cost.MOST_TRAFFIC


@pytest.mark.parametrize(
    ("step", "launches", "traffic", "outside"),
    [
        (T.RandomHue(0.1), 2, 0, 0),
        # A pass writes the pictures, the step reads them and writes its own, and a pass reads those.
        (T.GaussianBlur(5), 6, 4, 2),
        (torch.sqrt, 5, 4, 2),
        (T.RandomCLAHE(), 7, 5, 3),
        (T.ColorJitter(contrast=0.5), 6, 3, 1),
    ],
    ids=["none", "blur", "callable", "clahe", "measure"],
)
def test_the_count_is_what_a_chain_plainly_needs(step, launches, traffic, outside):
    pytest.importorskip("triton")
    cost = device_cost.cost(T.Compose([T.Resize((400, 400)), step, T.RandomHorizontalFlip(1)]), batch_size=4)
    assert cost.launches == launches
    assert (cost.traffic, cost.outside_passes) == pytest.approx((traffic, outside), abs=0.03)


@pytest.mark.parametrize("name", ["dino", "resnet", "albumentations", "deit"])
def test_rendering_runs_no_python_for_each_image(name):
    """Both batches draw the same operations, the larger one three times each."""
    for needed in ("triton", "timm", "albumentations"):
        pytest.importorskip(needed)
    recipe, counts = Recipe.of(T.Compose([device_cost.RECIPES[name]()]), Options()), []
    for count in (40, 120):
        size, numbers = np.full((count, 2), 50), np.arange(count)
        program = recipe.plan(Plan(size), draws_for(numbers % 40, seed=0))
        with fake_cuda():
            flat, sources = torch.empty(7500 * count, dtype=torch.uint8, device="cuda"), Pixels(count)
            sources.place(numbers, [flat], 0, 7500 * numbers, 0, size)
            context = RenderContext(renderer("triton"), flat.device)
            counts.append(lines_run(partial(render, program, sources, context)))
    assert 100 < counts[1] <= counts[0]


def sizes(count, is_ragged):
    return [(20 + index * is_ragged, 50 - index % 7 * is_ragged) for index in range(count)]


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("is_ragged", [False, True], ids=["one size", "ragged"])
def test_effects(name, is_ragged, operations):
    step = T.RandomMedianBlur(7) if name == "median" else STEPS[name]
    if name == "clahe" and is_ragged:  # one call for each size of tile, so here there are two of those
        few, many = ([(20, 46 + index % 2 + index % 3 // 2 * 9) for index in range(n)] for n in (24, 72))
    else:
        few, many = sizes(12, is_ragged), sizes(60, is_ragged)
    assert 0 < operations(step, many) <= operations(step, few) + 4  # a buffer that is taken whole saves a few


@pytest.mark.parametrize("step", [torch.sqrt, T.DetectionMixUp()], ids=["callable", "mixer"])
def test_functions_of_a_batch(step, operations):
    assert 0 < operations(step, sizes(60, False)) <= operations(step, sizes(12, False)) + 4


def test_a_function_takes_one_gather_for_each_size(operations):
    assert operations(torch.sqrt, [(8, 9), (9, 8)] * 40) == operations(torch.sqrt, [(8, 9), (9, 8)] * 10)


@pytest.mark.parametrize(
    "name", ["rand-augment", "trivial-augment", "auto-augment", "augmix", "measured", "photometric", "dino"]
)
def test_policies_and_recipes(name, operations, monkeypatch):
    """Both batches draw the same operations, the larger one three times each."""
    monkeypatch.setattr(flow, "draws_for", lambda positions, *rest: draws_for(positions % 30, *rest))
    is_ragged = name != "augmix"  # its blend is a function of a batch
    few, many = (operations(CASES[name].transform, sizes(30, is_ragged) * times) for times in (2, 6))
    assert 0 < many <= few + 4
