"""Refusals that keep a target from being left behind, or out of step, in silence."""

from collections.abc import Mapping

from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.plan.remap import Remap
from gpuaug.plan.trace import Trace
from gpuaug.targets.columns import Column
from gpuaug.targets.kinds import KINDS, OBJECT_KINDS, PIXEL_KINDS
from gpuaug.targets.lookalikes import advice, shape_of
from gpuaug.targets.names import is_about_the_image, names_shapes

_NOUNS = {name: kind.noun for name, kind in KINDS.items()} | {
    "label": "a class label",
    "skeleton": "keypoints",
    "points": "keypoints",
}
# The kinds behind the words by which a mixer says what it cannot carry.
_MEANT = {"objects": OBJECT_KINDS, "mask": PIXEL_KINDS}


def refuse_unmoved_shapes(columns: list[Column], options: Options) -> None:
    """`per_box` drops entries with their boxes, but does not move them."""
    for column in columns:
        is_undeclared = column.role == "per_box" and column.key not in dict(options.kinds)
        if is_undeclared and _holds_named_shapes(column):
            raise InputError(
                f"{column.title} would be dropped with the boxes, but would not move with them. "
                f"{advice(column)} If it holds no coordinates, declare it as the kind 'per_box'."
            )


def _holds_named_shapes(column: Column) -> bool:
    """Polygons have no telling shape, so several numbers for each object count only under such a name."""
    if not names_shapes(column.key):
        return False
    entries = (entry for value in column.values if isinstance(value, list | tuple) for entry in value)
    return any(len(shape_of(value) or ()) > 1 for value in column.values) or any(
        isinstance(entry, Mapping | list | tuple) or shape_of(entry) for entry in entries
    )


def refuse_stale_record(columns: list[Column]) -> None:
    """An earlier chain's matrix would map results back to the wrong place."""
    keys = {(column.holder, column.key) for column in columns}
    if any(key == "matrix" and (holder, "source_size") in keys for holder, key in keys):
        raise InputError(
            "'matrix' records an earlier chain's geometry, and would not follow this one's. Join the two in "
            "one Compose(record_geometry=True), or keep the old record with Compose(passthrough=['matrix'])."
        )


def refuse_unmovable(roles: set[str], trace: Trace) -> None:
    roles = roles - {"image", "clip"}  # which take every step, as the first image does
    for name, refused in trace.mixers.items():
        if clash := sorted(roles & {kind for word in refused for kind in _MEANT.get(word, [word])}):
            advice = "; use DetectionMixUp" if name == "MixUp" and clash[0] in OBJECT_KINDS else ""
            raise InputError(f"{name} cannot mix samples that have {_NOUNS.get(clash[0], clash[0])}{advice}")
    for distortion in trace.distortions:
        movable = {"label"} if distortion.work is None else {"label", "mask"}
        if isinstance(distortion.work, Remap):
            movable |= {*OBJECT_KINDS, "skeleton", "points", "map"}
        if clash := sorted(roles - movable):
            noun = _NOUNS.get(clash[0], clash[0])
            raise InputError(f"{distortion.name} moves pixels without a matrix, so {noun} cannot follow it")
    if trace.mask_obstacle and roles & {"mask", "masks"}:
        raise InputError(f"{trace.mask_obstacle}, which we cannot follow for masks")
    if trace.mirrored and (clash := sorted(roles - {"label", *PIXEL_KINDS})):
        noun = _NOUNS.get(clash[0], clash[0])
        raise InputError(
            f"padding by reflection would show objects without {noun}; use a constant or edge fill"
        )
    if placed := sorted(roles - {"label"}):
        trace.forbid_moves(_NOUNS.get(placed[0], placed[0]))


def check_left_behind(column: Column, counts: list[int]) -> None:
    """`column` is not dropped or mixed with the boxes. Raise if it has one entry for each."""
    if not any(counts) or column.lengths() != counts:
        return
    # With one count in the whole batch it may be chance, as with an image's (height, width) beside two boxes.
    if len(set(counts)) == 1 and is_about_the_image(column.key):
        return
    raise InputError(
        f"{column.title} has one entry for each box, but is not dropped or mixed with them. Put it beside "
        f"the boxes and declare it with Compose(per_box=[{column.key!r}]), or else with passthrough=. "
        "Neither moves it: if it holds coordinates, say which kind with kinds=."
    )
