import math

import pytest
import torch
from torchvision.ops import box_iou

from gpuaug.bench.loss import yolo_loss
from gpuaug.bench.model import TinyYolo, detect
from gpuaug.errors import ArgumentError

SIZE = 96


def reference_loss(output, targets):
    grid = output.shape[1]
    total = 0.0
    for cells, target in zip(output.double(), targets, strict=True):
        owners = {}
        for box, label in zip((target["boxes"].double() / SIZE).tolist(), target["labels"], strict=True):
            x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
            owners.setdefault((int(y * grid), int(x * grid)), (box, label))
        for row in range(grid):
            for column in range(grid):
                total = total + cell_loss(cells[row, column], row, column, grid, owners.get((row, column)))
    return total / len(output)


def cell_loss(cell, row, column, grid, owner):
    predictors = cell[:10].view(2, 5)
    if owner is None:
        return 0.5 * predictors[:, 4].square().sum()
    box, label = owner
    truth = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]
    overlaps, distances = [], []
    for dx, dy, root_w, root_h, _ in predictors.tolist():
        x, y, w, h = guess = (column + dx) / grid, (row + dy) / grid, root_w**2, root_h**2
        corners = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
        overlaps.append(box_iou(torch.tensor([corners]), torch.tensor([box])).item())
        distances.append(math.dist(guess, truth))
    best = overlaps.index(max(overlaps)) if max(overlaps) > 0 else distances.index(min(distances))
    wanted = torch.tensor([truth[0] * grid - column, truth[1] * grid - row, truth[2] ** 0.5, truth[3] ** 0.5])
    return (
        5 * (predictors[best, :4] - wanted).square().sum()
        + (predictors[best, 4] - overlaps[best]) ** 2
        + 0.5 * predictors[1 - best, 4] ** 2
        + (cell[10:] - torch.eye(len(cell) - 10)[label]).square().sum()
    )


def random_target(count):
    corners = (torch.rand(count, 2, 2) * SIZE).sort(dim=1).values
    return {"boxes": corners.reshape(count, 4), "labels": torch.randint(4, (count,))}


def test_the_default_model_is_darknets():
    with torch.device("meta"):
        model = TinyYolo()
        assert model(torch.empty(2, 3, 448, 448)).shape == (2, 7, 7, 30)
    assert sum(parameter.numel() for parameter in model.parameters()) == 27_095_374


@pytest.mark.parametrize("head", ["linear", "conv"])
def test_a_small_model_has_the_grid_that_was_asked_for(head):
    assert TinyYolo(3, 80, 5, 0.05, head)(torch.rand(2, 3, 80, 80)).shape == (2, 5, 5, 13)


def test_a_grid_that_pooling_cannot_reach_is_refused():
    with pytest.raises(ArgumentError, match="size / grid"):
        TinyYolo(size=100, grid=7)


@pytest.mark.parametrize("counts", [(3, 0, 25, 1), (0, 0)])
def test_the_loss_and_its_gradient_match_a_loop_over_cells(counts, device):
    torch.manual_seed(0)
    targets = [random_target(count) for count in counts]
    output = torch.randn(len(counts), 3, 3, 14, requires_grad=True)
    on_device = [{key: value.to(device) for key, value in target.items()} for target in targets]

    loss, expected = yolo_loss(output.to(device), on_device, SIZE).cpu(), reference_loss(output, targets)

    torch.testing.assert_close(loss, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(each, output) for each in (loss, expected)))


def test_the_output_with_no_loss_detects_the_target():
    target = {"boxes": torch.tensor([[64.0, 30, 88, 54]]), "labels": torch.tensor([2])}
    output = torch.zeros(1, 3, 3, 14)
    output[0, 1, 2, 5:] = torch.tensor([12 / 32, 10 / 32, 0.5, 0.5, 1, 0, 0, 1, 0])

    (found,) = detect(output, SIZE)

    assert yolo_loss(output, [target], SIZE) == pytest.approx(0, abs=1e-6)
    torch.testing.assert_close(found, {**target, "scores": torch.ones(1)})
