"""YOLO v1's loss, for the whole batch at once and without making the host wait for the device."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gpuaug.bench.model import BOXES_PER_CELL, Prediction

COORDINATE_WEIGHT = 5.0
NO_OBJECT_WEIGHT = 0.5
NO_LABEL = -1


def yolo_loss(output: Tensor, targets: Sequence[Mapping[str, Tensor]], size: int) -> Tensor:
    """The weighted sum of squares, averaged over images. Target boxes are xyxy pixels of a `size` square."""
    prediction = Prediction.split(output)
    boxes, labels = _one_box_per_cell(targets, size, prediction.grid)
    has_object = labels != NO_LABEL

    with torch.no_grad():
        predicted = prediction.boxes()
        overlap = _iou(predicted, boxes[:, :, None])
        distance = (_centres(predicted) - _centres(boxes)[:, :, None]).square().sum(-1)
        distance += (_sizes(predicted) - _sizes(boxes)[:, :, None]).square().sum(-1)
        best = torch.where(overlap.amax(-1) > 0, overlap.argmax(-1), distance.argmin(-1))
        responsible = _one_hot(best, BOXES_PER_CELL) & has_object[..., None]

    offsets = _centres(boxes) * prediction.grid - _column_and_row(boxes, prediction.grid)
    coordinates = (prediction.offsets - offsets[:, :, None]).square().sum(-1)
    coordinates = coordinates + (prediction.root_sizes - _sizes(boxes).sqrt()[:, :, None]).square().sum(-1)
    per_predictor = torch.where(
        responsible,
        COORDINATE_WEIGHT * coordinates + (prediction.confidences - overlap).square(),
        NO_OBJECT_WEIGHT * prediction.confidences.square(),
    )
    classes = (prediction.classes - _one_hot(labels, prediction.classes.shape[-1]).float()).square().sum(-1)
    return (per_predictor.sum() + (classes * has_object).sum()) / len(output)


def _one_box_per_cell(targets: Sequence[Mapping[str, Tensor]], size: int, grid: int) -> tuple[Tensor, Tensor]:
    """The first box whose centre is in each cell, (N, cells, 4) in shares of the image, and its label."""
    boxes = pad_sequence([target["boxes"] for target in targets], batch_first=True) / size
    labels = pad_sequence([target["labels"] for target in targets], batch_first=True, padding_value=NO_LABEL)
    # One more slot of padding, for the cells without a box to point at.
    empty = labels.shape[1]
    boxes = torch.nn.functional.pad(boxes, (0, 0, 0, 1))
    labels = torch.nn.functional.pad(labels, (0, 1), value=NO_LABEL)

    column, row = _column_and_row(boxes, grid).long().unbind(-1)
    slots = torch.arange(empty + 1, device=labels.device).where(labels != NO_LABEL, empty)
    first = slots.new_full((len(targets), grid * grid), empty)
    first.scatter_reduce_(1, row * grid + column, slots, "amin")
    return boxes.gather(1, first[..., None].expand(-1, -1, 4)), labels.gather(1, first)


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _column_and_row(boxes: Tensor, grid: int) -> Tensor:
    return (_centres(boxes) * grid).floor().clamp(0, grid - 1)


def _iou(a: Tensor, b: Tensor) -> Tensor:
    shared_sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = shared_sides.clamp(min=0).prod(-1)
    return shared / (_sizes(a).prod(-1) + _sizes(b).prod(-1) - shared).clamp(min=1e-12)


def _one_hot(indices: Tensor, count: int) -> Tensor:
    return indices[..., None] == torch.arange(count, device=indices.device)
