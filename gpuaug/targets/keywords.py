"""Targets under an Albumentations chain, by the names of its keywords: "bboxes", "keypoints" and the rest."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.plan.boxes import CurrentBoxes, Instances, from_xyxy, move_boxes, to_xyxy
from gpuaug.plan.keyword_log import BoxParams, KeywordLog
from gpuaug.plan.keyword_targets import follow_boxes, follow_points, trace_of_masks
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import BoxFilter, Distortion, Move, Reformat
from gpuaug.targets import guards
from gpuaug.targets.columns import Column
from gpuaug.targets.kinds import OBJECT_KINDS, objects_of
from gpuaug.targets.masks import carry_instance_masks
from gpuaug.targets.objects import Objects, to_numpy
from gpuaug.targets.semantic import carry_semantic_mask
from gpuaug.targets.table import Packed, Table, Undrawn

# Each format's number among ours; and the formats that are in shares of the image's size.
_LAYOUTS = {"pascal_voc": 0, "albumentations": 0, "coco": 1, "yolo": 2}
_RELATIVE = ("albumentations", "yolo")
BOX_FORMATS = tuple(_LAYOUTS)
POINT_FORMATS = ("xy", "yx", "xyz")

CARRIED = "keyword"
"""The role of a column that has been seen to here."""


def carry_keywords(level: list[Column], plan: Plan, options: Options, guarded: bool) -> list[Objects]:
    """Move one dict's boxes, keypoints and masks. The objects' remaining `columns` are yet to follow them.

    Our own "boxes" obey the chain's `bbox_params` too, and take the usual columns with them.
    """
    keyword_log = plan.trace.keyword_log
    assert keyword_log is not None
    present = {c.key: c for c in level if c.example is not None and c.role != "passthrough"}
    ours = present.get("boxes") if guarded else None
    found = []
    for key, kind in keyword_log.kinds.items():
        column = present.get(key)
        if column is None or _is_left_to_us(column, keyword_log, present, guarded):
            continue
        guards.refuse_unmovable({"boxes" if kind == "bboxes" else kind}, plan.trace)
        if kind in ("mask", "masks"):
            (seen := copy.copy(plan)).trace = trace_of_masks(plan.trace)
            (_carry_mask if kind == "mask" else _carry_masks)(column, seen, options)
        elif (params := keyword_log.boxes if kind == "bboxes" else keyword_log.points) is None:
            wanted = "bbox_params" if kind == "bboxes" else "keypoint_params"
            raise InputError(f"the samples have {key!r}, but the Albumentations chain has no {wanted}")
        elif missing := [name for name in params.label_fields if name not in {c.key for c in level}]:
            raise InputError(f"label_fields names {missing[0]!r}, but there is no such key beside {key!r}")
        else:
            objects = _objects(column, [c for c in level if c.key in params.label_fields], plan, options)
            if kind == "bboxes":
                _carry_boxes(column, objects)
            else:
                _carry_points(column, objects, options)
            found.append(objects)
        column.role = CARRIED
    if ours is not None and keyword_log.boxes is not None:
        found.append(_carry_our_boxes(ours, level, plan, options))
    return found


def _is_left_to_us(column: Column, keyword_log: KeywordLog, present: dict, guarded: bool) -> bool:
    """Keys that both conventions have follow ours where the rest of the dict does."""
    if not guarded or "bboxes" in present:
        return False
    if column.key == "keypoints":
        return keyword_log.points is None or any(tensor.ndim == 3 for tensor in column.tensors())
    return column.key == "masks" and "boxes" in present


def _objects(leader: Column, labels: list[Column], plan: Plan, options: Options) -> Objects:
    leader.role = "boxes"
    for column in labels:
        column.role = "per_box"
    objects = Objects([leader, *labels], plan, options)
    objects.columns = labels
    for column in labels:
        column.role = CARRIED
    return objects


def _carry_our_boxes(column: Column, level: list[Column], plan: Plan, options: Options) -> Objects:
    params = _box_params(plan)
    if options.box_format or options.output_box_format or options.tight_boxes:
        raise InputError("box_format, output_box_format and tight_boxes do not go with a chain's bbox_params")
    if params.format != "pascal_voc" or column.kind is not None:
        raise InputError(
            f'the chain\'s bbox_params has format={params.format!r}, but "boxes" must be xyxy in pixels. '
            'Use format="pascal_voc" with arrays of numbers, or put boxes of that format under "bboxes".'
        )
    guards.refuse_unmovable({other.role for other in level} & set(OBJECT_KINDS), plan.trace)
    for other in level:
        if other.key in params.label_fields and other.role == "plain":
            other.role = "per_box"
    objects = objects_of(level, plan, options)
    objects.columns.sort(key=lambda other: other is not column)
    objects.judge = column
    _carry_boxes(column, objects)
    followers = objects.columns[1:]
    objects.columns = [copy.copy(other) for other in followers]  # these keep their roles
    for other in (column, *followers):
        other.role = CARRIED
    return objects


def _box_params(plan: Plan) -> BoxParams:
    assert plan.trace.keyword_log is not None and plan.trace.keyword_log.boxes is not None
    return plan.trace.keyword_log.boxes


def _rows(column: Column, objects: Objects, width: int) -> tuple[np.ndarray, torch.device]:
    """The column's entries end to end. Numbers after the first `width` go along unchanged."""
    joined = objects.join(column)
    if not len(joined):
        return np.zeros((0, max(width, joined.shape[-1] if joined.ndim == 2 else 0))), joined.device
    if joined.ndim != 2 or joined.shape[1] < width:
        shape = tuple(column.tensors()[sample := objects.sample_of(0)].shape)
        raise column.error(sample, f"must have the shape (K, {width} or more), not {shape}")
    return to_numpy(joined).copy(), joined.device


def _refuse(column: Column, objects: Objects, rows: np.ndarray, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise column.error(objects.sample_of(row), f"holds {rows[row].round(6).tolist()}, which {problem}")


def locate_keyword_boxes(level: list[Column], plan: Plan, options: Options) -> CurrentBoxes | None:
    """A dict's "bboxes", where the plan so far has taken them."""
    column = next((column for column in level if column.key == "bboxes"), None)
    if column is None or plan.trace.keyword_log is None or plan.trace.keyword_log.boxes is None:
        return None
    if column.example is None:
        nothing = np.zeros(0, np.int64)
        return CurrentBoxes(nothing, np.zeros((0, 4)), nothing, nothing, 0)
    boxes = _moved_boxes(column, objects := _objects(column, [], plan, options))[1]
    return objects.current(boxes)


def _carry_boxes(column: Column, objects: Objects) -> None:
    plan, format = objects.plan, _box_params(objects.plan).format
    rows, boxes, device = _moved_boxes(column, objects)
    sample = objects.instances.sample
    unit = np.tile(plan.size[sample], 2) if format in _RELATIVE else 1
    rows[:, :4] = from_xyxy(boxes / unit, plan.trace.box_formats(_LAYOUTS[format])[sample])
    objects.deal(column, torch.from_numpy(rows).float(), device)


def _moved_boxes(column: Column, objects: Objects) -> tuple[np.ndarray, np.ndarray, torch.device]:
    """Of those that stay, the rows as they came and the xyxy boxes by now. The others leave `objects`."""
    plan, trace, params = objects.plan, objects.plan.trace, _box_params(objects.plan)
    rows, device = _rows(column, objects, 4)
    sample = np.repeat(np.arange(len(plan)), objects.counts)
    frame, is_relative = np.tile(trace.source_size[sample], 2), params.format in _RELATIVE
    boxes = to_xyxy(rows[:, :4], _LAYOUTS[params.format]) * (frame if is_relative else 1)
    is_inside = ((boxes >= -1e-5 * frame) & (boxes <= (1 + 1e-5) * frame)).all(axis=1)
    if not (params.clip or params.filter_invalid_bboxes):
        problem = f"as {params.format} is not inside the image; BboxParams(clip=True) clips such boxes"
        _refuse(column, objects, rows, ~is_inside, problem)
    boxes = boxes.clip(0, frame)
    is_valid = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    if not params.filter_invalid_bboxes:
        problem = f"as {params.format} is empty; BboxParams(filter_invalid_bboxes=True) drops such boxes"
        _refuse(column, objects, rows, ~is_valid, problem)
    boxes[~is_valid] = 0

    if trace.mixers or not all(isinstance(entry, Move | Reformat | Distortion) for entry in trace.history):
        # Our own steps have mixed or judged the boxes, so the thresholds judge only those at the end.
        (judged := copy.copy(trace)).history = [*trace.history]
        judged.history.append(BoxFilter(np.ones(len(plan), bool), min_visibility=params.min_visibility))
        instances = Instances.on(trace, np.array(objects.counts))
        boxes, keep = move_boxes(judged, instances, boxes)
        keep &= params.accepts(boxes)
    else:
        instances = Instances.all(trace, np.array(objects.counts))
        boxes, keep = follow_boxes(trace, params, sample, boxes)
    objects.instances = instances = instances.take(keep := keep & is_valid[instances.origin])
    return rows[instances.origin], boxes[keep], device


def _carry_points(column: Column, objects: Objects, options: Options) -> None:
    trace = objects.plan.trace
    assert trace.keyword_log is not None and trace.keyword_log.points is not None
    params = trace.keyword_log.points
    if trace.mixers or options.keypoint_pairs:
        raise InputError(
            f"to be mixed or swapped in pairs, {column.title} must have the shape (objects, points, 2 or 3)"
        )
    rows, device = _rows(column, objects, len(params.format))
    objects.instances = instances = Instances.all(trace, np.array(objects.counts))
    axes = [params.format.index(axis) for axis in "xy"]
    points = rows[:, axes]
    if params.remove_invisible:
        is_inside = ((points >= 0) & (points < trace.source_size[instances.sample])).all(axis=1)
        problem = "is not inside the image; KeypointParams(remove_invisible=False) allows that"
        _refuse(column, objects, rows, ~is_inside, problem)
    rows[:, axes], keep = follow_points(trace, params, instances.sample, points)
    objects.instances = instances.take(keep)
    objects.deal(column, torch.from_numpy(rows[keep]).float(), device)


def _carry_masks(column: Column, plan: Plan, options: Options) -> None:
    if plan.trace.mask_fill not in (None, 0):
        raise InputError(f'{column.title} can be padded only with 0; set fill_mask=0, or use one "mask"')
    column.role = "masks"
    carry_instance_masks(column, Objects([column], plan, options))


@dataclass(frozen=True)
class _ChannelsLast:
    masks: Undrawn

    def draw(self, device: torch.device | None) -> list[Tensor]:
        drawn = self.masks.draw(device)
        return [mask.permute(1, 2, 0) for mask in (drawn.values() if isinstance(drawn, Packed) else drawn)]


def _carry_mask(column: Column, plan: Plan, options: Options) -> None:
    """Albumentations' masks have any channels last."""
    assert plan.trace.keyword_log is not None
    masks, sizes = column.tensors(), plan.trace.source_size[:, ::-1].tolist()
    if not all(mask.ndim == 3 and [*mask.shape[:2]] == size for mask, size in zip(masks, sizes, strict=True)):
        carry_semantic_mask(column, plan, options)
        return
    table = Table(len(masks), {column.key: [mask.permute(2, 0, 1) for mask in masks]})
    carry_semantic_mask(Column(table, column.key, column.names), plan, options)
    planes = table.cells[column.key]
    column.write(planes if plan.trace.keyword_log.transposes_masks else _ChannelsLast(planes))
