"""Boxes, and all that has one entry for each of them: moved, mixed and dropped together."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import GpuaugWarning, InputError
from gpuaug.plan.boxes import Instances, move_boxes, move_boxes_stepwise, move_keypoints
from gpuaug.plan.plan import Plan
from gpuaug.render.masks import MaskMover
from gpuaug.transforms._images import torchvision_kind
from gpuaug.transforms._options import Options
from gpuaug.transforms._targets.columns import Column

# xyxy from each of torchvision's upright formats, as a matrix on the right.
_TO_XYXY = {
    "XYXY": np.eye(4),
    "XYWH": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "CXCYWH": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}


class Objects:
    """One dict's worth of objects across the batch. `device=None` leaves each column where it was."""

    def __init__(
        self, columns: list[Column], plan: Plan, options: Options, device: torch.device | None
    ) -> None:
        self._plan, self._options, self._device = plan, options, device
        leaders = [
            column for role in ("boxes", "masks", "keypoints") for column in columns if column.role == role
        ]
        if len(leaders) > 1 and leaders[1].role == "boxes":
            raise InputError(
                f"both {leaders[0].title} and {leaders[1].title} hold boxes; give each its own dict"
            )
        self._leader = leaders[0]
        self._lone_skeleton = self._leader.role == "keypoints" and any(
            t.ndim == 2 for t in self._leader.tensors()
        )
        followers = [] if self._lone_skeleton else [column for column in columns if column.role == "per_box"]
        self.columns = leaders + followers
        self.counts = self._leader.lengths()
        if self._lone_skeleton:
            if plan.trail.mixers:
                raise InputError(
                    f"to be mixed, {self._leader.title} must have the shape (objects, points, 2 or 3)"
                )
            self.counts = [min(count, 1) for count in self.counts]
        self._check_lengths()
        self._stepwise = plan.trail.keeps_torchvision_boxes and not plan.trail.mixers
        self._stepwise &= torchvision_kind(self._leader.example) == "BoundingBoxes"
        # Only boxes decide that an object has gone, and in torchvision not even they do.
        keeps_all = not plan.trail.mixers and (self._stepwise or self._leader.role != "boxes")
        self._instances = (Instances.all if keeps_all else Instances.on)(
            plan.trail.regions, np.array(self.counts)
        )

    @property
    def reordered(self) -> bool:
        return bool(self._plan.trail.mixers) or len(self._instances.origin) != sum(self.counts)

    def carry(self) -> None:
        for column in self.columns:
            getattr(self, f"_carry_{column.role}")(column)

    def _check_lengths(self) -> None:
        if -1 in self.counts:
            raise self._leader.error(self.counts.index(-1), "must be an array or a list")
        for column in () if self._lone_skeleton else self.columns[1:]:
            if (lengths := column.lengths()) != self.counts:
                sample = int(np.flatnonzero(np.array(lengths) != self.counts)[0])
                found = "no length" if lengths[sample] < 0 else f"length {lengths[sample]}"
                raise column.error(
                    sample, f"has {found}, but {self._leader.title} has length {self.counts[sample]}"
                )

    def _join(self, column: Column, tensors: list[Tensor]) -> Tensor:
        present = [tensor for tensor, count in zip(tensors, self.counts, strict=True) if count]
        try:
            return torch.cat(present) if present else max(tensors, key=lambda tensor: tensor.ndim)
        except RuntimeError as error:
            shapes = sorted({tuple(tensor.shape) for tensor in present})
            raise InputError(
                f"{column.title} differs in shape or device between samples: {shapes}"
            ) from error

    def _deal(self, joined: Tensor, like: Tensor) -> tuple[Tensor, ...]:
        counts = np.bincount(self._instances.sample, minlength=len(self._plan)).tolist()
        return _cuda.upload(joined, self._device or like.device).split_with_sizes(counts)

    def _sample_of(self, row: int) -> int:
        return int(np.searchsorted(np.cumsum(self.counts), row, side="right"))

    def _carry_boxes(self, column: Column) -> None:
        tensors, trail, example = column.tensors(), self._plan.trail, column.example
        for sample, (tensor, count) in enumerate(zip(tensors, self.counts, strict=True)):
            if count and (tensor.ndim != 2 or tensor.shape[1] != 4):
                raise column.error(sample, f"must have the shape (K, 4), not {tuple(tensor.shape)}")
        joined = self._join(column, tensors)
        boxes = _to_numpy(joined).reshape(-1, 4)
        wrapped = torchvision_kind(example) == "BoundingBoxes"
        if wrapped:
            boxes = boxes @ self._to_xyxy(column)
        stepwise = self._stepwise
        if not (
            valid := np.isfinite(boxes).all(axis=1) & ((boxes[:, 2:] >= boxes[:, :2]).all(axis=1) | stepwise)
        ).all():
            row = int(np.flatnonzero(~valid)[0])
            problem = (
                f"holds {boxes[row].tolist()}; boxes are finite (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2"
            )
            raise column.error(self._sample_of(row), problem)

        if trail.moved:
            if stepwise:
                whole, clamped = (
                    not joined.is_floating_point(),
                    getattr(example, "clamping_mode", "soft") is not None,
                )
                boxes, keep = move_boxes_stepwise(
                    trail, self._instances.sample, boxes, whole=whole, clamped=clamped
                )
            else:
                boxes, keep = move_boxes(trail, self._instances, boxes)
            boxes, self._instances = boxes[keep], self._instances.take(keep)
        if wrapped:
            boxes = boxes @ np.linalg.inv(self._to_xyxy(column))
        result = torch.from_numpy(boxes).to(joined.dtype if stepwise else torch.float32)
        column.write(self._wrap(self._deal(result, joined), example))

    def _to_xyxy(self, column: Column) -> np.ndarray:
        name = column.example.format.name
        for sample, value in enumerate(column.values):
            if value is not None and (
                name not in _TO_XYXY or getattr(value, "format", None) != column.example.format
            ):
                raise column.error(
                    sample, f"must be BoundingBoxes in one of the formats {list(_TO_XYXY)}, all alike"
                )
            if value is not None and tuple(value.canvas_size) != (size := self._source_size(sample)):
                raise column.error(
                    sample, f"has canvas_size {tuple(value.canvas_size)}, but the image is {size}"
                )
        return _TO_XYXY[name]

    def _source_size(self, sample: int) -> tuple[int, ...]:
        return tuple(self._plan.trail.source_size[sample, ::-1].tolist())

    def _wrap(self, results: Any, example: Any) -> Any:
        if (kind := torchvision_kind(example)) is None:
            return results
        from torchvision import tv_tensors

        sizes = [{} if kind == "Mask" else {"canvas_size": (h, w)} for w, h in self._plan.size.tolist()]
        return [
            tv_tensors.wrap(result, like=example, **size) for result, size in zip(results, sizes, strict=True)
        ]

    def _carry_per_box(self, column: Column) -> None:
        origin = self._instances.origin
        first = next((value for value in column.values if value is not None and len(value)), column.example)
        is_numeric = isinstance(first, Tensor) or (
            isinstance(first, np.ndarray) and first.dtype.kind in "biuf"
        )
        if not is_numeric and (column.key != "labels" or (len(first) and isinstance(first[0], str))):
            entries = [entry for value in column.values if value is not None for entry in value]
            rows = np.split(origin, np.searchsorted(self._instances.sample, np.arange(1, len(self._plan))))
            column.write([[entries[row] for row in part.tolist()] for part in rows])
            return
        joined = self._join(column, column.tensors())
        if column.key == "labels" and not is_numeric and not len(joined):
            joined = joined.long()
        picked = joined.index_select(0, _cuda.upload(torch.from_numpy(origin), joined.device))
        column.write(self._deal(picked, joined))

    def _carry_keypoints(self, column: Column) -> None:
        tensors = column.tensors()
        joined = self._join(column, [tensor[None] for tensor in tensors] if self._lone_skeleton else tensors)
        if not joined.numel():
            return
        if joined.ndim not in (2, 3) or joined.shape[-1] not in (2, 3):
            raise column.error(
                self._sample_of(0), f"must be (objects, points, 2 or 3), not {tuple(joined.shape)}"
            )
        points = _to_numpy(joined).reshape(len(joined), -1, joined.shape[-1])[self._instances.origin]
        if self._plan.trail.moved:
            points, mirrored = move_keypoints(self._plan.trail.regions, self._instances.region, points)
            points[mirrored] = points[mirrored][
                :, self._mirrored_order(column, points.shape[1], bool(mirrored.any()))
            ]
        results = self._deal(torch.from_numpy(points).float().reshape(-1, *joined.shape[1:]), joined)
        if self._lone_skeleton:
            results = tuple(result.flatten(0, 1) for result in results)
        column.write(self._wrap(results, column.example))

    def _mirrored_order(self, column: Column, count: int, needed: bool) -> np.ndarray:
        order, pairs = np.arange(count), self._options.keypoint_pairs
        if pairs is None and needed and count > 1:
            advice = "Compose(keypoint_pairs=[(left, right), ...]) swaps them; keypoint_pairs=() says there are none"
            warnings.warn(
                f"{column.title} were mirrored without swapping sides. {advice}.", GpuaugWarning, stacklevel=2
            )
        for left, right in pairs or ():
            if max(left, right) >= count:
                raise InputError(
                    f"keypoint_pairs names point {max(left, right)}, but {column.title} has {count}"
                )
            order[left], order[right] = right, left
        return order

    def _carry_masks(self, column: Column) -> None:
        masks, trail, instances = column.tensors(), self._plan.trail, self._instances
        for sample, (mask, count) in enumerate(zip(masks, self.counts, strict=True)):
            if count and mask.shape[1:] != self._source_size(sample):
                expected = "(K, {}, {})".format(*self._source_size(sample))
                raise column.error(sample, f"must have the shape {expected}, not {tuple(mask.shape)}")
        like = max(masks, key=len)
        device = self._device or like.device
        masks, like = [_cuda.upload(mask, device) for mask in masks], like.new_empty(0, device=device)
        mover, starts = MaskMover(trail.regions, self._plan.size), np.cumsum(self.counts) - self.counts
        counts = np.bincount(instances.sample, minlength=len(masks))
        results = [mover.blank(sample, like, [count], 0) for sample, count in enumerate(counts.tolist())]
        for region, first, count in zip(
            *np.unique(instances.region, return_index=True, return_counts=True), strict=True
        ):
            if region >= 0:
                sample, source = instances.sample[first], trail.regions.source[region]
                rows = torch.from_numpy(instances.origin[first : first + count] - starts[source])
                at = first - counts[:sample].sum()
                mover.paste(
                    region,
                    masks[source].index_select(0, _cuda.upload(rows, device)),
                    results[sample][at : at + count],
                )
        column.write(self._wrap(results, column.example))


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
