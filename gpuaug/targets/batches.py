"""A batch's targets, packed or padded. Neither makes the host wait for a GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.images import plain
from gpuaug.plan.regions import expand_ranges
from gpuaug.targets.columns import PER_BOX

_PER_OBJECT = ("boxes", "rotated_boxes", "masks", "keypoints", *PER_BOX)


def pack(targets: Sequence[Mapping[str, Any]], per_box: Sequence[str] = ()) -> dict[str, Tensor]:
    """All the batch's objects end to end, with "batch_index" saying whose each is.

    It holds those of "boxes", "rotated_boxes", "labels", "iscrowd", "difficult", "area", "masks", "keypoints"
    and `per_box` that the targets have.
    """
    if not targets or any(_boxes(target) is None for target in targets):
        raise InputError('every target needs "boxes" or "rotated_boxes"')
    keys = [*(key for key in _PER_OBJECT if any(key in target for target in targets)), *per_box]
    packed = {key: _joined(targets, key) for key in keys}
    return {**packed, "batch_index": _send(_slots(targets)[0], packed[keys[0]])}


def pad(
    targets: Sequence[Mapping[str, Any]], max_boxes: int | None = None, per_box: Sequence[str] = ()
) -> dict[str, Tensor]:
    """The keys of `pack` as `(N, max_boxes, ...)` tensors, with a boolean "valid". Labels are padded with -1.

    `max_boxes` is by default the most that any image has. An image with more raises rather than lose some.
    """
    packed, (sample, slot) = pack(targets, per_box), _slots(targets)
    most = int(slot.max(initial=-1)) + 1
    if max_boxes is not None and most > max_boxes:
        raise InputError(f"an image has {most} boxes, more than max_boxes={max_boxes}")
    length = most if max_boxes is None else max_boxes
    packed["valid"] = torch.ones_like(packed.pop("batch_index"), dtype=torch.bool)
    if "labels" in packed and not packed["labels"].is_signed():
        packed["labels"] = packed["labels"].long()
    padded = {}
    for key, values in packed.items():
        blank = values.new_full((len(targets) * length, *values.shape[1:]), -1 if key == "labels" else 0)
        filled = blank.index_copy(0, _send(sample * length + slot, values), values)
        padded[key] = filled.view(len(targets), length, *values.shape[1:])
    return padded


def _boxes(target: Mapping[str, Any]) -> Any:
    return target.get("boxes", target.get("rotated_boxes"))


def _joined(targets: Sequence[Mapping[str, Any]], key: str) -> Tensor:
    values = [_per_object(target, key) for target in targets]
    present = [value for value in values if len(value)] or values[:1]  # an empty one's dtype means little
    if len(shapes := {tuple(value.shape[1:]) for value in present}) > 1:
        raise InputError(f"the entries of {key!r} must have one shape, but have {sorted(shapes)}")
    return torch.cat(present)


def _per_object(target: Mapping[str, Any], key: str) -> Tensor:
    value = target.get(key)
    if not isinstance(value, Tensor) or value.shape[:1] != _boxes(target).shape[:1]:
        raise InputError(f"{key!r} must be a tensor with one entry for each box, in every target")
    return plain(value)


def _slots(targets: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.array([len(_boxes(target)) for target in targets])
    return expand_ranges(np.zeros_like(counts), counts)


def _send(array: np.ndarray, like: Tensor) -> Tensor:
    return _cuda.upload(torch.from_numpy(array), like.device)
