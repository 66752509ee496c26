"""The public helpers: a batch's targets packed or padded, and boxes mapped back to their image."""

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

_PER_OBJECT = ("boxes", "masks", "keypoints", *PER_BOX)


def pack(targets: Sequence[Mapping[str, Any]], per_box: Sequence[str] = ()) -> dict[str, Tensor]:
    """All the batch's objects end to end, with "batch_index" saying whose each is.

    It holds "boxes", and those of "labels", "iscrowd", "difficult", "area", "masks", "keypoints" and
    `per_box` that the targets have.
    """
    if not targets or any("boxes" not in target for target in targets):
        raise InputError('every target needs "boxes"')
    keys = [*(key for key in _PER_OBJECT if any(key in target for target in targets)), *per_box]
    packed = {key: _joined(targets, key) for key in keys}
    return {**packed, "batch_index": _send(_slots(targets)[0], packed["boxes"])}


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


def restore_boxes(boxes: Tensor, target: Mapping[str, Any]) -> Tensor:
    """Map `(K, 4)` xyxy boxes on an augmented image back onto the original, clipped to it.

    `target` is that image's, from a chain with `record_geometry=True` such as `presets.letterbox_eval()`.
    """
    if "matrix" not in target or "source_size" not in target:
        raise InputError("the target has no geometry; make the chain with Compose(record_geometry=True)")
    if boxes.shape[-1:] != (4,):
        raise InputError(f"boxes must have the shape (K, 4), not {tuple(boxes.shape)}")
    rows = _cuda.upload(target["matrix"], boxes.device)
    # The adjugate is the inverse up to a factor, which cancels; unlike `inv`, it does not wait for a GPU.
    back = torch.linalg.cross(rows.roll(-1, 0), rows.roll(-2, 0)).T
    left, top, right, bottom = plain(boxes).float().unbind(-1)
    x, y = torch.stack([left, right, right, left], -1), torch.stack([top, top, bottom, bottom], -1)
    x, y, depth = (row[0] * x + row[1] * y + row[2] for row in back)
    corners = torch.stack([x / depth, y / depth], -1)
    limit = _cuda.upload(target["source_size"], boxes.device).flip(0)
    corners = torch.minimum(corners.clamp_min(0), limit)
    return torch.cat([corners.amin(-2), corners.amax(-2)], -1)


def _joined(targets: Sequence[Mapping[str, Any]], key: str) -> Tensor:
    values = [_per_object(target, key) for target in targets]
    present = [value for value in values if len(value)] or values[:1]  # an empty one's dtype means little
    if len(shapes := {tuple(value.shape[1:]) for value in present}) > 1:
        raise InputError(f"the entries of {key!r} must have one shape, but have {sorted(shapes)}")
    return torch.cat(present)


def _per_object(target: Mapping[str, Any], key: str) -> Tensor:
    value = target.get(key)
    if not isinstance(value, Tensor) or value.shape[:1] != target["boxes"].shape[:1]:
        raise InputError(f"{key!r} must be a tensor with one entry for each box, in every target")
    return plain(value)


def _slots(targets: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.array([len(target["boxes"]) for target in targets])
    return expand_ranges(np.zeros_like(counts), counts)


def _send(array: np.ndarray, like: Tensor) -> Tensor:
    return _cuda.upload(torch.from_numpy(array), like.device)
