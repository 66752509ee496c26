"""For each task: a label of Ultralytics' as our target, and our batch in the form that its loss takes."""

import itertools
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda, targets
from gpuaug.errors import ArgumentError
from gpuaug.plan import polygons
from gpuaug.plan.boxes import to_xyxy
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.trace import BOX_FORMATS

Label = dict[str, Any]
"""One image's entry in the `labels` of Ultralytics' dataset. Its coordinates are from 0 to 1."""
Target = dict[str, Any]

_CXCYWH = BOX_FORMATS.index("CXCYWH")
_LEAST_OF_AN_OUTLINE = 0.01


class Detection:
    """Where the labels have polygons, the boxes follow those, as in Ultralytics."""

    name = "detect"

    def __init__(self, args: Any, data: dict[str, Any], labels: list[Label]) -> None:
        self.size: int = args.imgsz
        self.is_grey = data["channels"] == 1
        self.has_outlines = any(len(label["segments"]) for label in labels)

    def settings(self) -> dict[str, Any]:
        """Keywords of `presets.yolo` that the task decides."""
        return {"min_visibility": _LEAST_OF_AN_OUTLINE} if self.has_outlines else {}

    def options(self) -> dict[str, Any]:
        """Keywords of `Compose`."""
        return {"tight_boxes": self.has_outlines}

    def target(self, label: Label, height: int, width: int) -> Target:
        boxes = to_xyxy(label["bboxes"], _CXCYWH) * (width, height, width, height)
        target: Target = {"boxes": _tensor(boxes), "labels": _tensor(label["cls"])}
        if self.has_outlines:
            rings = (
                label["segments"] if len(label["segments"]) else polygons.from_boxes(boxes) / (width, height)
            )
            target["polygons"] = Outlines.of([[ring] for ring in rings]).scaled(width, height)
        return target

    def batch(self, moved: list[Target]) -> dict[str, Tensor]:
        return self._columns(targets.pack(moved))

    def _columns(self, objects: dict[str, Tensor]) -> dict[str, Tensor]:
        low, high = (objects["boxes"] / self.size).split(2, dim=1)
        return {
            "cls": objects["labels"],
            "bboxes": torch.cat([(low + high) / 2, high - low], dim=1),
            "batch_idx": objects["batch_index"].float(),
        }


class Pose(Detection):
    name = "pose"

    def __init__(self, args: Any, data: dict[str, Any], labels: list[Label]) -> None:
        super().__init__(args, data, labels)
        self._mirror_order = order = list(data.get("flip_idx") or ())
        if any(not 0 <= other < len(order) or order[other] != point for point, other in enumerate(order)):
            raise ArgumentError(f"flip_idx must swap keypoints in pairs, which {order} does not")

    def settings(self) -> dict[str, Any]:
        # Without an order, Ultralytics' dataset has told the user that there will be no flips.
        return super().settings() | ({} if self._mirror_order else {"fliplr": 0.0, "flipud": 0.0})

    def options(self) -> dict[str, Any]:
        pairs = [pair for pair in enumerate(self._mirror_order) if pair[0] < pair[1]]
        return {**super().options(), "keypoint_pairs": pairs}

    def target(self, label: Label, height: int, width: int) -> Target:
        keypoints = _tensor(label["keypoints"] * (width, height, 1))
        return {**super().target(label, height, width), "keypoints": keypoints}

    def _columns(self, objects: dict[str, Tensor]) -> dict[str, Tensor]:
        objects["keypoints"][..., :2] /= self.size
        return {**super()._columns(objects), "keypoints": objects["keypoints"]}


class Segmentation(Detection):
    name = "segment"

    def __init__(self, args: Any, data: dict[str, Any], labels: list[Label]) -> None:
        super().__init__(args, data, labels)
        self._stride, self._overlaps, self.has_outlines = args.mask_ratio, args.overlap_mask, True
        if self.size % self._stride:
            raise ArgumentError(f"mask_ratio={self._stride} must divide imgsz={self.size}")

    def options(self) -> dict[str, Any]:
        form = "instance_map" if self._overlaps else "masks"
        return {**super().options(), "draw_polygons": form, "mask_stride": self._stride}

    def batch(self, moved: list[Target]) -> dict[str, Tensor]:
        objects = targets.pack(moved)
        counts = [len(target["boxes"]) for target in moved]
        if self._overlaps:
            ids = torch.stack([target["instance_map"] for target in moved])
            masks = ids.byte() if max(counts) <= 255 else ids
        else:
            masks, ids = (
                objects["masks"],
                torch.stack([_smallest_on_top(target["masks"]) for target in moved]),
            )
        classes = torch.cat([objects["labels"].new_zeros(1), objects["labels"].flatten()])
        before = _cuda.upload(torch.tensor([0, *itertools.accumulate(counts[:-1])]), ids.device)
        semantic = classes[torch.where(ids > 0, ids + before[:, None, None], 0)]
        return {**self._columns(objects), "masks": masks, "sem_masks": semantic}


def _smallest_on_top(masks: Tensor) -> Tensor:
    """Which of `(K, H, W)` masks shows at each pixel, from 1."""
    preference = masks * (masks[:1].numel() + 1 - masks.sum((1, 2), keepdim=True, dtype=torch.int32))
    return torch.cat([preference.new_zeros((1, *masks.shape[1:])), preference]).max(0).indices


class Rotated(Detection):
    name = "obb"

    def options(self) -> dict[str, Any]:
        return {}

    def target(self, label: Label, height: int, width: int) -> Target:
        """As in Ultralytics, a box is the smallest around its points, however many there are."""
        fitted = (cv2.minAreaRect((ring * (width, height)).astype(np.float32)) for ring in label["segments"])
        boxes = np.array([(*centre, *sides, -clockwise) for centre, sides, clockwise in fitted])
        return {"rotated_boxes": _tensor(boxes.reshape(-1, 5)), "labels": _tensor(label["cls"])}

    def _columns(self, objects: dict[str, Tensor]) -> dict[str, Tensor]:
        """Its angle is that of the longer side, clockwise, from -45 up to 135 degrees."""
        centre, sides, degrees = objects["rotated_boxes"].split(2, dim=1)
        degrees = (90 * (sides[:, :1] < sides[:, 1:]) - degrees + 45) % 180 - 45
        lengths = torch.cat([centre, sides.sort(dim=1, descending=True).values], dim=1) / self.size
        boxes = torch.cat([lengths, degrees.deg2rad()], dim=1)
        return {"cls": objects["labels"], "bboxes": boxes, "batch_idx": objects["batch_index"].float()}


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
