"""Every renderer's remap, against SciPy's interpolation at the places that the plan gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from gpuaug import transforms as T
from gpuaug.plan.remap import Grid, Outside, Remap, node_places
from tests.render.conftest import levels_apart, noise

SIZES, FILL = [(6, 21), (9, 5), (1, 1)], (0.1, 0.5, 0.9)
MODES = {
    Outside.FILL: "grid-constant",
    Outside.EDGE: "nearest",
    Outside.MIRROR: "mirror",
    Outside.SYMMETRIC: "reflect",
}


def wave(x, y):
    """Splines give a quadratic exactly."""
    return 0.03 * x**2 - 0.07 * x * y - 2.31, 0.11 * y**2 + 0.13 * x - 3.27


class Waves(T.Transform):
    def __init__(self, spacing, as_bytes=False, **style):
        super().__init__()
        self.spacing, self.as_bytes, self.style = spacing, as_bytes, style

    def _plan(self, plan, draws):
        across, down = self.spacing
        places = (
            (node_places(width, across), node_places(height, down)[:, None]) for width, height in plan.size
        )
        remap = Remap.of(
            [[Grid(nodes, self.spacing) for nodes in wave(*own)] for own in places],
            plan.size,
            np.ones(len(plan)),
        )
        plan.settle(self.as_bytes)
        plan.distort("Waves", replace(remap, fill=np.tile(FILL, (len(plan), 1)), **self.style))


def expected(planes, fills, order, mode="grid-constant"):
    y, x = np.indices(planes.shape[1:])
    dx, dy = wave(x, y)
    drawn = [
        map_coordinates(plane, (y + dy, x + dx), order=order, mode=mode, cval=fill)
        for plane, fill in zip(planes.numpy(), fills, strict=False)
    ]
    return torch.from_numpy(np.stack(drawn))


@pytest.mark.parametrize(
    ("outside", "spacing", "as_bytes", "channels"),
    [
        (Outside.FILL, (3, 2), True, 3),
        (Outside.EDGE, (1, 1), True, 1),
        (Outside.MIRROR, (19, 4), False, 1),
        (Outside.SYMMETRIC, (2, 30), False, 3),
    ],
)
def test_pictures(renderer, outside, spacing, as_bytes, channels):
    images = [image[:channels] for image in noise(*SIZES)]
    drawn = renderer(Waves(spacing, as_bytes, outside=outside), images)
    assert levels_apart(drawn, [expected(image / 255, FILL, 1, MODES[outside]) for image in images]) < 0.05


@pytest.mark.parametrize(("dtype", "most"), [(torch.uint8, 255), (torch.int16, 30000)], ids=str)
def test_masks_keep_their_very_values(renderer, dtype, most):
    masks = [
        torch.randint(most, (1, *size), generator=torch.Generator().manual_seed(0)).to(dtype)
        for size in SIZES[:2]
    ]
    given = [{"mask": mask.to(renderer.device)} for mask in masks]
    _, moved = renderer(Waves((3, 2)), noise(*SIZES[:2]), given, mask_fill=7)
    for mask, target in zip(masks, moved, strict=True):
        assert target["mask"].dtype == dtype and torch.equal(target["mask"].cpu(), expected(mask, [7], 0))


def test_a_map_is_blended_but_never_with_a_hole(renderer):
    depth = 1000 + 50 * torch.rand(2, *SIZES[0], generator=torch.Generator().manual_seed(0))
    depth[:, 2:4, 5:8] = torch.nan
    chain = T.Compose([T.RandomHorizontalFlip(1), Waves((3, 2)), T.RandomVerticalFlip(1)])
    options = {"kinds": {1: "map"}, "invalid": {1: 0}}
    _, (moved,) = renderer(chain, noise(SIZES[0]), [depth.nan_to_num(0).to(renderer.device)], **options)
    moved, depth = moved.cpu().flip(1), depth.flip(2)
    nearest, blended = expected(depth.nan_to_num(0), [0, 0], 0), expected(depth, [0, 0], 1, "nearest")
    assert torch.equal(moved == 0, nearest == 0)
    wanted = torch.where(blended.isnan() | (nearest == 0), nearest, blended)
    # At the rim, which pixel has no weight differs, and with it whether a hole there is met.
    assert ((moved - wanted).abs() < 0.01).float().mean() > 0.97
    assert ((moved - wanted).abs() < 0.01)[moved != nearest].all() and (moved != nearest).sum() > 50
