"""Takes each sample's targets to where the plan takes its image."""

from dataclasses import replace

import numpy as np

from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import Trace
from gpuaug.targets import guards
from gpuaug.targets.clips import FRAMES, carry_frames
from gpuaug.targets.columns import Column
from gpuaug.targets.keypoints import carry_skeleton, carry_torchvision_points
from gpuaug.targets.keywords import CARRIED, carry_keywords, locate_keyword_boxes
from gpuaug.targets.kinds import KINDS, NAMED_KINDS, OBJECT_KINDS, PIXEL_KINDS, objects_of
from gpuaug.targets.labels import find_class_label, mix_labels
from gpuaug.targets.lookalikes import find_lookalike
from gpuaug.targets.objects import carry_per_box
from gpuaug.targets.roles import groups, set_torchvision_points_apart
from gpuaug.targets.table import Table

# The roles of keypoints that belong to no object, and so are never dropped.
_LONE_POINTS = {"skeleton": carry_skeleton, "points": carry_torchvision_points}


def carry(given: Table, plan: Plan, options: Options, names: list[str], guarded: bool) -> Table:
    """New targets for the table of all but the images, by key or by position. It needs no device.

    Without `guarded`, a translated chain does as torchvision does: it moves `tv_tensors` alone, and leaves
    the rest unremarked.
    """
    table, trace = replace(given, cells=dict(given.cells)), plan.trace
    guarded = guarded or not trace.keeps_torchvision_boxes
    levels = list(groups(table, names, options, by_key=guarded))
    columns = [column for level in levels for column in level]
    for column in columns if trace.unwraps else ():
        column.unwraps = True
    for level in levels if trace.keeps_torchvision_boxes and not trace.mixers else ():
        set_torchvision_points_apart(level)
    by_keyword = [
        objects
        for level in levels
        if trace.keyword_log
        for objects in carry_keywords(level, plan, options, guarded)
    ]
    roles = {column.role for column in columns if column.role in (*KINDS, *_LONE_POINTS)}
    label = None if by_keyword or roles - PIXEL_KINDS else find_class_label(columns)
    guards.refuse_unmovable(roles | ({"label"} if label else set()), trace)

    all_objects = [
        objects_of(level, plan, options) for level in levels if any(c.role in OBJECT_KINDS for c in level)
    ]
    all_objects += by_keyword
    carried = [column for objects in all_objects for column in objects.columns]
    carried += [column for column in columns if column.role == CARRIED]
    if label and trace.label_weights is not None:
        carried.append(label)
    staying = [c for c in columns if guarded and c.role in ("plain", "per_box") and c not in carried]
    staying = [column for column in staying if column.key not in dict(options.kinds)]
    if guarded and (trace.reshaped or trace.calls):
        _refuse_lookalikes(staying, carried, [objects.counts for objects in all_objects], trace, options)

    for objects in all_objects:
        for column in objects.columns:
            (KINDS[column.role].carry if column.role in KINDS else carry_per_box)(column, objects)
        for column in staying if objects.reordered else ():
            guards.check_left_behind(column, objects.counts)
    for column in columns:
        if column.role in _LONE_POINTS:
            _LONE_POINTS[column.role](column, plan, options)
        elif column.role in KINDS and not KINDS[column.role].per_object:
            KINDS[column.role].carry(column, plan, options)
    for level in levels:
        carry_frames(level, plan, lambda own, frames, names: carry(own, frames, options, names, guarded))
    if trace.label_weights is not None:
        if label:
            mix_labels(label, trace.label_weights, trace.class_count)
        elif columns and not any(column.role in (*PIXEL_KINDS, FRAMES) for column in columns):
            raise InputError(
                'MixUp and CutMix need a class label: the second element, or "label" or "labels"'
            )
    moved = [c for c in columns if c.role in (*PIXEL_KINDS, *_LONE_POINTS, FRAMES) or c.key in NAMED_KINDS]
    table.moved = {column.root for column in (*carried, *moved) if column.role != "passthrough"}
    return table


def _refuse_lookalikes(
    staying: list[Column], carried: list[Column], counts: list[list[int]], trace: Trace, options: Options
) -> None:
    # Labels, and all of Hugging Face's objects, are dropped or mixed without the user's word for each.
    declared = (*options.per_box, *dict(options.kinds))
    implied = [c for c in carried if c.role in ("plain", "per_box") and c.key not in declared]
    if trace.reshaped:
        guards.refuse_stale_record(staying)
        guards.refuse_unmoved_shapes([column for column in carried if column not in implied], options)
    if error := find_lookalike([*staying, *implied], trace.source_size, counts):
        if trace.reshaped:
            raise error
        trace.forbid_moves(f"a value that may describe places ({error})")


def find_boxes(
    given: Table, plan: Plan, options: Options, names: list[str], guarded: bool, with_outlines: bool
) -> CurrentBoxes | None:
    """The boxes, where the plan so far has taken them; `None` if the targets have no place for any."""
    guarded = guarded or not plan.trace.keeps_torchvision_boxes
    levels = list(groups(replace(given, cells=dict(given.cells)), names, options, by_key=guarded))
    for column in (column for level in levels for column in level if column.role == FRAMES):
        raise InputError(
            f"a step that chooses by the boxes needs one set, but {column.title} has one a frame"
        )
    for level in levels if plan.trace.keyword_log else ():
        if (boxes := locate_keyword_boxes(level, plan, options)) is not None:
            return boxes
    roles = ("boxes", "rotated_boxes", "polygons", *["masks"] * (with_outlines or options.tight_boxes))
    found = [own for level in levels if (own := [column for column in level if column.role in roles])]
    if len(found) > 1:
        raise InputError(
            f"a step that chooses by the boxes needs one set of them, but {found[0][0].root!r} and "
            f"{found[1][0].root!r} both hold some; declare one with Compose(passthrough=)"
        )
    if found:
        return _current_boxes(found[0], plan, options, with_outlines)
    if any(column.key in roles and column.example is None for level in levels for column in level):
        nothing = np.zeros(0, np.int64)
        return CurrentBoxes(nothing, np.zeros((0, 4)), nothing, nothing, 0, Outlines.of([]))
    return None


def _current_boxes(columns: list[Column], plan: Plan, options: Options, with_outlines: bool) -> CurrentBoxes:
    objects = objects_of(columns, plan, options)
    wanted = objects.columns if with_outlines else objects.columns[:1]
    located = [locate(column, objects) for column in wanted if (locate := KINDS[column.role].locate)]
    boxes = located[0].bounds() if isinstance(located[0], Outlines) else located[0]
    outlines = next((each for each in reversed(located) if isinstance(each, Outlines)), None)
    return objects.current(boxes, outlines)
