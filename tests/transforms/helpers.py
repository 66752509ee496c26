import numpy as np
import torch
import torch.nn.functional as F

from gpuaug.options import Options
from gpuaug.pipeline.recipe import Recipe
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Pass


def noise(*shape, seed=0):
    """Floats that 8 bits can hold. Every pixel differs from its neighbours, so no slip hides."""
    return torch.randint(0, 256, shape, generator=torch.Generator().manual_seed(seed)) / 255


def smooth(count, height, width, seed=0):
    return F.interpolate(
        noise(count, 3, 3, 3, seed=seed), (height, width), mode="bilinear", align_corners=True
    )


def to_bytes(images):
    return (images * 255).round().to(torch.uint8)


def levels(actual, expected):
    """The largest difference, in 8-bit levels."""
    assert actual.shape == expected.shape
    return float((actual.double() - expected.double()).abs().max()) * 255


def share_differing(actual, expected, tolerance=0.5):
    assert actual.shape == expected.shape
    return float(((actual.double() - expected.double()).abs() * 255 > tolerance).double().mean())


def planned(transform, count, height, width, seed=0):
    """The plan and the program of `transform(images, seed=seed)`, for float images."""
    plan = Plan(np.full((count, 2), (width, height)), is_float=np.ones(count, bool))
    return plan, Recipe.of(transform, Options()).plan(plan, draws_for(np.arange(count), seed))


def drawn_matrices(transform, count, height, width, seed=0):
    plan, _ = planned(transform, count, height, width, seed)
    return plan.trace.total_matrix()


def pass_count(transform):
    _, program = planned(transform, 16, 30, 40)
    return sum(isinstance(stage, Pass) for stage in (*program.stages, program.final))


def detections(*boxes, **others):
    return {
        "boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4),
        "labels": torch.arange(len(boxes)),
        **others,
    }


def bounds_of(mask):
    """The xyxy box of a 2-D mask's pixels."""
    rows, columns = mask.nonzero().T
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()
