"""Takes each sample's targets to where the plan takes its image."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ArgumentError, InputError
from gpuaug.options import Options
from gpuaug.plan.boxes import Sighting
from gpuaug.plan.plan import Plan
from gpuaug.plan.trail import Trail
from gpuaug.targets import guards
from gpuaug.targets.boxes import carry_boxes, sight_boxes
from gpuaug.targets.columns import GEOMETRIC, OBJECT_ROLES, groups
from gpuaug.targets.keypoints import carry_keypoints, carry_skeleton
from gpuaug.targets.keywords import CARRIED, carry_keywords
from gpuaug.targets.labels import find_class_label, mix_labels
from gpuaug.targets.masks import carry_instance_masks, carry_semantic_mask
from gpuaug.targets.objects import Objects, carry_per_box
from gpuaug.targets.padding import PixelMasks
from gpuaug.targets.table import Packed, Table


def carry(given: Table, plan: Plan, options: Options, names: list[str], guarded: bool) -> Table:
    """New targets for the table of all but the images, by key or by position. It needs no device.

    Without `guarded`, a translated chain does as torchvision does: it moves `tv_tensors` alone, and leaves
    the rest unremarked.
    """
    table, trail = replace(given, cells=dict(given.cells)), plan.trail
    guarded = guarded or not trail.keeps_torchvision_boxes
    levels = list(groups(table, names, options, by_key=guarded))
    columns = [column for level in levels for column in level]
    for column in columns if trail.unwraps else ():
        column.unwraps = True
    by_keyword = [
        objects
        for level in levels
        if trail.ledger
        for objects in carry_keywords(level, plan, options, guarded)
    ]
    roles = {column.role for column in columns if column.role in (*GEOMETRIC, "skeleton")}
    label = None if by_keyword or roles - {"mask"} else find_class_label(columns)
    guards.refuse_unmovable(roles | ({"label"} if label else set()), trail)

    all_objects = [Objects(level, plan) for level in levels if any(c.role in OBJECT_ROLES for c in level)]
    all_objects += by_keyword
    carried = [column for objects in all_objects for column in objects.columns]
    carried += [column for column in columns if column.role == CARRIED]
    if label and trail.label_weights is not None:
        carried.append(label)
    staying = [c for c in columns if guarded and c.role in ("plain", "per_box") and c not in carried]
    for column in staying if trail.reshaped else ():
        guards.refuse_lookalikes(column, trail, "boxes" in roles or bool(by_keyword))

    for objects in all_objects:
        _carry_objects(objects, options)
        for column in staying if objects.reordered else ():
            guards.check_left_behind(column, objects.counts)
    for column in columns:
        if column.role == "mask":
            carry_semantic_mask(column, plan, options.mask_fill)
        elif column.role == "skeleton":
            carry_skeleton(column, plan, options.keypoint_pairs)
    if trail.label_weights is not None:
        if label:
            mix_labels(label, trail.label_weights, trail.class_count)
        elif columns and "mask" not in roles:
            raise InputError(
                'MixUp and CutMix need a class label: the second element, or "label" or "labels"'
            )
    moved = [column for column in columns if column.role in ("mask", "skeleton") or column.key in GEOMETRIC]
    table.moved = {column.root for column in (*carried, *moved) if column.role != "passthrough"}
    if options.record_geometry:
        _record_geometry(table, trail)
    return table


def find_boxes(
    given: Table, plan: Plan, options: Options, names: list[str], guarded: bool
) -> Sighting | None:
    """The boxes, where the plan so far has taken them; `None` if the targets have no place for any."""
    guarded = guarded or not plan.trail.keeps_torchvision_boxes
    levels = groups(replace(given, cells=dict(given.cells)), names, options, by_key=guarded)
    columns = [column for level in levels for column in level]
    boxes = [column for column in columns if column.role == "boxes"]
    if len(boxes) > 1:
        raise InputError(
            f"a step that chooses by the boxes needs one set of them, but {boxes[0].root!r} and "
            f"{boxes[1].root!r} both hold some; declare one with Compose(passthrough=)"
        )
    if boxes:
        return sight_boxes(boxes[0], Objects(boxes, plan))
    if any(column.key == "boxes" and column.example is None for column in columns):
        nothing = np.zeros(0, np.int64)
        return Sighting(nothing, np.zeros((0, 4)), nothing, nothing, 0)
    return None


def _record(table: Table, step: str, cells: dict[str, Any]) -> None:
    """Add to each sample's target dict. A bare class label has nowhere to keep anything."""
    holder = table.cells.get(1, table)
    if type(holder) is list and all(isinstance(target, Mapping) for target in holder):  # passed through
        holder = Table.of(holder)
    if not isinstance(holder, Table) or 1 in table.gaps:
        return
    if holder is not table:
        holder = table.cells[1] = replace(holder, cells=dict(holder.cells))
    home = next(filter(None, map(_home, holder.cells.values())), None)
    for key, cell in cells.items():
        if key in holder.cells:
            raise InputError(f"{step} would overwrite the target's {key!r}")
        holder.cells[key] = replace(cell, home=home) if isinstance(cell, Packed) else cell
    table.moved |= set(cells) if holder is table else {1}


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


def _record_geometry(table: Table, trail: Trail) -> None:
    if trail.mixers or trail.distortions:
        name = next(iter(trail.mixers), None) or trail.distortions[0].name
        raise ArgumentError(f"record_geometry=True needs one matrix for each image, and {name} has none")
    matrix, size = trail.total_matrix().astype(np.float32), trail.source_size[:, ::-1].copy()
    cells = {"matrix": Packed(torch.from_numpy(matrix)), "source_size": Packed(torch.from_numpy(size))}
    _record(table, "record_geometry=True", cells)


def record_padding(table: Table, plan: Plan, home: torch.device) -> None:
    """Add the pixel mask that `PadBatch` asked for to a result of `carry`. The images are on `home`."""
    if plan.trail.unpadded is None:
        return
    if np.count_nonzero(plan.size - plan.size[0]):
        raise InputError("PadBatch's pixel mask needs all images to end in one size; put PadBatch last")
    boxes = np.rint(plan.trail.unpadded).astype(np.int64)
    size = torch.from_numpy(boxes[:, [3, 2]] - boxes[:, [1, 0]]).contiguous()
    masks = PixelMasks(boxes, tuple(plan.size[0].tolist()), home)
    _record(table, "PadBatch", {"pixel_mask": masks, "unpadded_size": Packed(size)})


def _home(cell: object) -> torch.device | None:
    """The device that a cell's tensors came on."""
    if isinstance(cell, Packed):
        return cell.home or cell.flat.device
    first = next(iter(cell if isinstance(cell, list) else getattr(cell, "masks", ())), None)
    return first.device if isinstance(first, Tensor) else None
