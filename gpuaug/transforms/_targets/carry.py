"""Takes each sample's targets to where the plan takes its image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.plan import Plan
from gpuaug.render.masks import MaskMover, distort
from gpuaug.transforms._images import torchvision_kind
from gpuaug.transforms._options import Options
from gpuaug.transforms._targets import guards
from gpuaug.transforms._targets.columns import GEOMETRIC, Column, groups
from gpuaug.transforms._targets.objects import Objects


def carry(
    samples: list[dict[Any, Any]],
    plan: Plan,
    options: Options,
    names: list[str],
    device: torch.device | None,
    guarded: bool,
) -> list[dict[Any, Any]]:
    """New targets for `samples`, each a dict of all but the image, by key or by position.

    What moves goes to `device`; with `None`, it stays on the device that it came on. Without `guarded`,
    what looks like a target and is not moved goes unremarked, as in torchvision.
    """
    samples, trail = [dict(sample) for sample in samples], plan.trail
    levels = list(groups(samples, names, options))
    columns = [column for level in levels for column in level]
    roles = {column.role for column in columns if column.role in GEOMETRIC}
    label = None if roles - {"mask"} else _class_label(columns)
    guards.refuse_unmovable(roles | ({"label"} if label else set()), trail)

    with_objects = [
        level for level in levels if any(c.role in ("boxes", "masks", "keypoints") for c in level)
    ]
    all_objects = [Objects(level, plan, options, device) for level in with_objects]
    carried = [id(column) for objects in all_objects for column in objects.columns]
    others = [c for c in columns if c.role in ("plain", "per_box") and id(c) not in carried]
    if trail.reshaped and guarded:
        for column in others:
            if column is not label or trail.label_weights is None:
                guards.refuse_lookalikes(column, trail, "boxes" in roles)
    for objects in all_objects:
        objects.carry()
        for column in others if objects.reordered and guarded else ():
            guards.check_left_behind(
                column, objects.counts, column.role == "per_box" or isinstance(column.key, int)
            )
    for column in columns:
        if column.role == "mask":
            _carry_mask(column, plan, options, device)
    if trail.label_weights is not None and columns and "mask" not in roles and label is None:
        raise InputError(
            'MixUp and CutMix need a class label: the second element, or the key "label" or "labels"'
        )
    if trail.label_weights is not None and label is not None:
        _mix_labels(label, trail.label_weights, trail.class_count, device)
    if options.record_geometry:
        _record_geometry(samples, plan, device)
    return samples


def _class_label(columns: list[Column]) -> Column | None:
    candidates = [c for c in columns if c.key in (1, "label", "labels") and c.role in ("plain", "per_box")]
    return next((c for c in candidates if not isinstance(c.example, str | bytes | type(None))), None)


def _carry_mask(column: Column, plan: Plan, options: Options, device: torch.device | None) -> None:
    masks, trail = [_cuda.upload(mask, device or mask.device) for mask in column.tensors()], plan.trail
    for sample, (mask, (width, height)) in enumerate(zip(masks, trail.source_size.tolist(), strict=True)):
        if mask.shape[-2:] != (height, width):
            raise column.error(
                sample, f"must have the image's shape {(height, width)}, not {tuple(mask.shape)}"
            )
    fill = _mask_fill(masks[0].dtype, trail.mask_fill if options.mask_fill is None else options.mask_fill)
    for distortion in trail.distortions:
        masks = distort(masks, distortion, fill)
    masks = MaskMover(trail.regions, plan.size).semantic(masks, fill)
    wrapped = torchvision_kind(column.example)
    column.write([mask.as_subclass(type(column.example)) for mask in masks] if wrapped else masks)


def _mask_fill(dtype: torch.dtype, given: float | None) -> float:
    if dtype.is_floating_point or dtype == torch.bool:
        return given or 0
    fill, limits = 255 if given is None else given, torch.iinfo(dtype)
    if fill != int(fill) or not limits.min <= fill <= limits.max:
        raise ArgumentError(f"a {dtype} mask cannot hold the fill {fill:g}; set Compose(mask_fill=)")
    return int(fill)


def _mix_labels(
    column: Column, weights: np.ndarray, class_count: int | None, device: torch.device | None
) -> None:
    tensors = column.tensors()
    if len({tensor.shape for tensor in tensors}) > 1 or tensors[0].ndim > 1:
        raise InputError(f"to be mixed, {column.title} must be a class number, or a vector of one length")
    labels = torch.stack(tensors)
    if labels.ndim == 1:
        if class_count is None or labels.is_floating_point():
            raise InputError("MixUp and CutMix need whole class numbers and num_classes=, or label vectors")
        # Checking labels that are on a GPU would make the host wait.
        if labels.is_cpu and len(
            wrong := np.flatnonzero((labels.numpy() < 0) | (labels.numpy() >= class_count))
        ):
            raise column.error(wrong[0], f"is {labels.numpy()[wrong[0]]}, outside 0 to {class_count - 1}")
        labels = labels[:, None] == torch.arange(class_count, device=labels.device)
    elif class_count not in (None, labels.shape[1]):
        raise InputError(f"{column.title} has length {labels.shape[1]}, but num_classes is {class_count}")
    # Each row has few partners; a sum over them is exact under autocast and TF32, unlike a matrix product.
    partners = np.argsort(-weights, axis=1)[:, : np.count_nonzero(weights, axis=1).max()]
    shares = np.take_along_axis(weights, partners, axis=1).astype(np.float32)
    index, share = (
        _cuda.upload(torch.from_numpy(array.copy()), labels.device) for array in (partners, shares)
    )
    soft = (labels[index].float() * share[..., None]).sum(dim=1)
    column.write(_cuda.upload(soft, device or soft.device).unbind())


def _record_geometry(samples: list[dict[Any, Any]], plan: Plan, device: torch.device | None) -> None:
    trail = plan.trail
    if trail.mixers or trail.distortions:
        name = next(iter(trail.mixers), None) or trail.distortions[0].name
        raise ArgumentError(f"record_geometry=True needs one matrix for each image, and {name} has none")
    holders = [sample.get(1, sample) for sample in samples]
    if not all(isinstance(holder, Mapping) for holder in holders):
        return
    example = next((value for value in holders[0].values() if isinstance(value, Tensor)), None)
    device = device or (torch.device("cpu") if example is None else example.device)
    tables = {
        "matrix": trail.total_matrix().astype(np.float32),
        "source_size": trail.source_size[:, ::-1].copy(),
    }
    for key, table in tables.items():
        for holder, row in zip(holders, _cuda.upload(torch.from_numpy(table), device).unbind(), strict=True):
            holder[key] = row
