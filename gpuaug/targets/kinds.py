"""The kinds of target that move with an image. A new one is a file, and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuaug.options import Options
from gpuaug.plan.plan import Plan
from gpuaug.targets import boxes, flow, images, keypoints, maps, masks, polygons, rotated, semantic
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects


@dataclass(frozen=True)
class Kind:
    """If it is `named`, its name is also a key under which it moves without being declared.

    Attributes:
        carry: Called with the column, and its `Objects`; or if not `per_object`, the plan and the options.
        locate: Gives where the objects are by now, as xyxy boxes or `Outlines`, if this kind can tell.
    """

    noun: str
    carry: Callable[..., None]
    per_object: bool = True
    locate: Callable[[Column, Objects], Any] | None = None
    named: bool = True


KINDS = {
    "rotated_boxes": Kind("rotated boxes", rotated.carry_rotated_boxes, locate=rotated.locate_rotated_boxes),
    "boxes": Kind("boxes", boxes.carry_boxes, locate=boxes.locate_boxes),
    "polygons": Kind("polygons", polygons.carry_polygons, locate=polygons.locate_polygons),
    "masks": Kind("instance masks", masks.carry_instance_masks, locate=masks.locate_masks),
    "keypoints": Kind("keypoints", keypoints.carry_keypoints),
    "mask": Kind("a semantic mask", semantic.carry_semantic_mask, per_object=False),
    "map": Kind("a map", maps.carry_map, per_object=False, named=False),
    "flow": Kind("flow", flow.carry_flow, per_object=False, named=False),
    "image": Kind("another image", images.carry_images, per_object=False, named=False),
    "clip": Kind("another clip", images.carry_images, per_object=False, named=False),
}
"""Of those beside each other, the first decides which objects stay."""

OBJECT_KINDS = tuple(name for name, kind in KINDS.items() if kind.per_object)
PIXEL_KINDS = frozenset(KINDS).difference(OBJECT_KINDS)
NAMED_KINDS = tuple(name for name, kind in KINDS.items() if kind.named)
_OUTLINED = ("masks", "polygons", "rotated_boxes")  # the most exact first


def objects_of(columns: list[Column], plan: Plan, options: Options) -> Objects:
    """The objects that one dict's columns describe."""
    first = ("polygons", "masks") if options.tight_boxes else ()
    roles = dict.fromkeys((*first, *OBJECT_KINDS, "per_box"))
    ordered = [column for role in roles for column in columns if column.role == role]
    objects = Objects(ordered, plan, options, judges=(*first, "rotated_boxes", "boxes", "polygons"))
    outlined = [column for role in _OUTLINED for column in ordered if column.role == role]
    if plan.trace.covers and outlined and (locate := KINDS[outlined[0].role].locate):
        objects.hide(outlined[0], locate)
    return objects
