"""Takes each sample's targets to where the plan takes its image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.plan import Plan
from gpuaug.plan.trail import Trail
from gpuaug.transforms._options import Options
from gpuaug.transforms._targets import guards
from gpuaug.transforms._targets.boxes import carry_boxes
from gpuaug.transforms._targets.columns import GEOMETRIC, OBJECT_ROLES, groups
from gpuaug.transforms._targets.keypoints import carry_keypoints, carry_skeleton
from gpuaug.transforms._targets.labels import find_class_label, mix_labels
from gpuaug.transforms._targets.masks import carry_instance_masks, carry_semantic_mask
from gpuaug.transforms._targets.objects import Objects, carry_per_box


def carry(
    samples: list[dict[Any, Any]],
    plan: Plan,
    options: Options,
    names: list[str],
    device: torch.device | None,
    guarded: bool,
) -> list[dict[Any, Any]]:
    """New targets for `samples`, each a dict of all but the image, by key or by position.

    What moves goes to `device`; with `None`, it stays on the device that it came on. Without `guarded`, a
    translated chain does as torchvision does: it moves `tv_tensors` alone, and leaves the rest unremarked.
    """
    samples, trail = [dict(sample) for sample in samples], plan.trail
    guarded = guarded or not trail.keeps_torchvision_boxes
    levels = list(groups(samples, names, options, by_key=guarded))
    columns = [column for level in levels for column in level]
    roles = {column.role for column in columns if column.role in (*GEOMETRIC, "skeleton")}
    label = None if roles - {"mask"} else find_class_label(columns)
    guards.refuse_unmovable(roles | ({"label"} if label else set()), trail)

    all_objects = [
        Objects(level, plan, device) for level in levels if any(c.role in OBJECT_ROLES for c in level)
    ]
    carried = [column for objects in all_objects for column in objects.columns]
    if label and trail.label_weights is not None:
        carried.append(label)
    staying = [c for c in columns if guarded and c.role in ("plain", "per_box") and c not in carried]
    for column in staying if trail.reshaped else ():
        guards.refuse_lookalikes(column, trail, "boxes" in roles)

    for objects in all_objects:
        _carry_objects(objects, options)
        for column in staying if objects.reordered else ():
            guards.check_left_behind(column, objects.counts)
    for column in columns:
        if column.role == "mask":
            carry_semantic_mask(column, plan, options.mask_fill, device)
        elif column.role == "skeleton":
            carry_skeleton(column, plan, options.keypoint_pairs, device)
    if trail.label_weights is not None:
        if label:
            mix_labels(label, trail.label_weights, trail.class_count, device)
        elif columns and "mask" not in roles:
            raise InputError(
                'MixUp and CutMix need a class label: the second element, or "label" or "labels"'
            )
    if options.record_geometry:
        _record_geometry(samples, trail, device)
    return samples


def _carry_objects(objects: Objects, options: Options) -> None:
    for column in objects.columns:
        match column.role:
            case "boxes":
                carry_boxes(column, objects)
            case "masks":
                carry_instance_masks(column, objects)
            case "keypoints":
                carry_keypoints(column, objects, options.keypoint_pairs)
            case _:
                carry_per_box(column, objects)


def _record_geometry(samples: list[dict[Any, Any]], trail: Trail, device: torch.device | None) -> None:
    if trail.mixers or trail.distortions:
        name = next(iter(trail.mixers), None) or trail.distortions[0].name
        raise ArgumentError(f"record_geometry=True needs one matrix for each image, and {name} has none")
    holders = [sample.get(1, sample) for sample in samples]
    if not all(isinstance(holder, Mapping) for holder in holders):
        return  # a bare class label has nowhere to keep it, and no boxes to restore
    example = next((value for value in holders[0].values() if isinstance(value, Tensor)), None)
    device = device or (torch.device("cpu") if example is None else example.device)
    matrix, size = trail.total_matrix().astype(np.float32), trail.source_size[:, ::-1].copy()
    for key, table in (("matrix", matrix), ("source_size", size)):
        for holder, row in zip(holders, _cuda.upload(torch.from_numpy(table), device).unbind(), strict=True):
            if key in holder:
                raise InputError(f"record_geometry=True would overwrite the target's {key!r}")
            holder[key] = row
