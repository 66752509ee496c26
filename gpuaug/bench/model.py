"""Tiny YOLO v1. With the defaults it is Darknet's `yolov1-tiny.cfg`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_convert

from gpuaug.errors import ArgumentError

FILTERS = (16, 32, 64, 128, 256, 512, 1024, 256)
BOXES_PER_CELL = 2
STRIDES = tuple(2**pools for pools in range(7))


class Prediction(NamedTuple):
    """The network's output, with the grid's cells in one row."""

    offsets: Tensor  # (N, cells, BOXES_PER_CELL, 2): the box's centre within its cell
    root_sizes: Tensor  # (N, cells, BOXES_PER_CELL, 2): square roots of width and height, in images
    confidences: Tensor  # (N, cells, BOXES_PER_CELL)
    classes: Tensor  # (N, cells, classes)
    grid: int

    @classmethod
    def split(cls, output: Tensor) -> "Prediction":
        cells = output.float().flatten(1, 2)
        boxes = cells[..., : 5 * BOXES_PER_CELL].unflatten(-1, (BOXES_PER_CELL, 5))
        classes = cells[..., 5 * BOXES_PER_CELL :]
        return cls(boxes[..., :2], boxes[..., 2:4], boxes[..., 4], classes, output.shape[1])

    def boxes(self) -> Tensor:
        """Every predictor's box as xyxy, in shares of the image."""
        cell = torch.arange(self.grid**2, device=self.offsets.device)
        corners = torch.stack([cell % self.grid, cell // self.grid], dim=-1)
        centres = (corners[:, None] + self.offsets) / self.grid
        return box_convert(torch.cat([centres, self.root_sizes**2], dim=-1), "cxcywh", "xyxy")


class TinyYolo(nn.Module):
    """Maps (N, 3, size, size) images to (N, grid, grid, 2 * 5 + classes).

    Args:
        width: A factor on the number of filters.
        head: "linear" is the original. "conv" shares its weights between cells, so it learns from a few
            hundred images without pre-training.
    """

    def __init__(
        self, classes: int = 20, size: int = 448, grid: int = 7, width: float = 1.0, head: str = "linear"
    ) -> None:
        super().__init__()
        if grid < 1 or size / grid not in STRIDES:
            raise ArgumentError(f"size / grid must be one of {STRIDES}, got {size} / {grid}")
        if head not in ("linear", "conv"):
            raise ArgumentError(f"head must be 'linear' or 'conv', got {head!r}")
        layers: list[nn.Module] = []
        channels = 3
        for depth, full_width in enumerate(FILTERS):
            filters = max(FILTERS[0], round(full_width * width))
            layers += [
                nn.Conv2d(channels, filters, 3, padding=1, bias=False),
                nn.BatchNorm2d(filters),
                nn.LeakyReLU(0.1, inplace=True),
            ]
            if 2**depth < size // grid:
                layers.append(nn.MaxPool2d(2))
            channels = filters
        outputs = 5 * BOXES_PER_CELL + classes
        if head == "linear":
            layers += [nn.Flatten(), nn.Linear(channels * grid**2, outputs * grid**2)]
            layers.append(nn.Unflatten(1, (outputs, grid, grid)))
        else:
            layers.append(nn.Conv2d(channels, outputs, 1))
        self.layers = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).permute(0, 2, 3, 1)


def detect(output: Tensor, size: int, min_score: float = 0.01, max_overlap: float = 0.5) -> list[dict]:
    """Each image's "boxes" (xyxy pixels), "scores" and "labels", best first, after suppression."""
    prediction = Prediction.split(output.detach())
    class_scores, classes = prediction.classes.clamp(0, 1).max(dim=-1)
    all_scores = (prediction.confidences.clamp(0, 1) * class_scores[..., None]).flatten(1)
    all_labels = classes.repeat_interleave(BOXES_PER_CELL, dim=1)
    all_boxes = prediction.boxes().flatten(1, 2).clamp(0, 1) * size
    detections = []
    for boxes, scores, labels in zip(all_boxes, all_scores, all_labels, strict=True):
        kept = batched_nms(boxes, scores, labels, max_overlap)
        kept = kept[scores[kept] > min_score][:100]  # COCO's evaluation reads no more
        detections.append({"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]})
    return detections
