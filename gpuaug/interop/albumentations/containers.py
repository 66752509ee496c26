"""Albumentations' `Compose`, with its rules for targets, and its other containers."""

import copy
import math
from collections.abc import Collection, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from gpuaug.errors import ArgumentError, InputError
from gpuaug.interop.albumentations.step import attributes
from gpuaug.interop.translator import Form, Translator, UntranslatableError
from gpuaug.options import Options
from gpuaug.plan.draws import Draws
from gpuaug.plan.keyword_log import BoxParams, Check, KeywordLog, PointParams
from gpuaug.plan.keyword_targets import note
from gpuaug.plan.plan import Plan
from gpuaug.targets.keywords import BOX_FORMATS, POINT_FORMATS
from gpuaug.transforms import _compose as ours
from gpuaug.transforms._base import Transform, plan_in_turn
from gpuaug.transforms._torchvision import Stepwise

_KINDS = ("bboxes", "keypoints", "mask", "masks")
_PICTURES = {"image": "image", "images": "clip"}
# Containers pass `mask_interpolation` on to their steps, and the rest only concerns checks of the input.
_DERIVED = (
    *("mask_interpolation", "check_each_transform", "transforms_ps"),
    *("is_check_args", "is_check_shapes", "main_compose"),
)


class Checked(Transform):
    """A step, after which Albumentations clips and filters the targets. It prints as the step."""

    def __init__(self, step: Transform) -> None:
        super().__init__()
        self.step = step

    def _plan(self, plan: Plan, draws: Draws) -> None:
        self.step._plan(plan, draws)
        note(plan.trace, Check(plan.active, final=False))

    def _children(self) -> list[Transform]:
        return [self.step]

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        return self.step._detail_needed(size)

    def __repr__(self) -> str:
        return repr(self.step)


class Chain(ours.RandomApply):
    """The outermost `Compose`. It resamples as often as Albumentations, and keeps a log of its targets."""

    _kinds: dict[str, str]
    _boxes: BoxParams | None
    _points: PointParams | None
    _mask_fill: float | None
    """NaN if the steps disagree."""
    _pictures: tuple[tuple[str, str], ...] = ()
    """The additional targets that are images or clips, with our kinds."""
    _gives_bytes = False
    """Whether it ends in `ToTensorV2` with nothing to make floats of uint8 images."""

    def _plan(self, plan: Plan, draws: Draws) -> None:
        trace = plan.trace
        keyword_log = trace.keyword_log = trace.keyword_log or KeywordLog()
        for held, own in ((keyword_log.boxes, self._boxes), (keyword_log.points, self._points)):
            if held and own and held != own:
                raise ArgumentError(f"two Albumentations chains in one must agree, but have {held} and {own}")
        keyword_log.kinds |= self._kinds
        trace.in_pixels += ("An Albumentations chain with additional images",) * bool(self._pictures)
        keyword_log.boxes, keyword_log.points = (
            keyword_log.boxes or self._boxes,
            keyword_log.points or self._points,
        )
        if self._mask_fill is not None:
            trace.mask_fill = self._mask_fill if trace.mask_fill in (None, self._mask_fill) else math.nan
        was_stepwise, plan.stepwise = plan.stepwise, True
        with plan.only(draws.chance(self.p)):
            plan_in_turn(self.transforms, plan, draws)
            note(trace, Check(plan.active, final=True))
        plan.stepwise = was_stepwise
        if self._gives_bytes and (plan.is_float & plan.active).any():
            raise InputError(
                "ToTensorV2 would give uint8, but the images are floats; put ToFloat() before it"
            )

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None:
        return torch.uint8 if self._gives_bytes else super()._dtype_after(dtype)

    def _options(self) -> Options:
        ragged = []
        for kind, params in (("bboxes", self._boxes), ("keypoints", self._points)):
            if params is not None and getattr(params, "remove_invisible", True):
                ragged += [*(key for key, held in self._kinds.items() if held == kind), *params.label_fields]
        return Options(ragged=tuple(ragged), kinds=(("images", "clip"), *self._pictures)).over(
            super()._options()
        )

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        return np.ones(len(size))

    def _get_name(self) -> str:
        return "Compose"


def compose(step: Any, translator: Translator) -> Transform:
    if not step.main_compose:  # the outer one has given it its own rules for targets
        return sequential(step, translator)
    outer_fills, outer_named = translator.mask_fills, translator.named_mask_fill
    translator.mask_fills = set()
    chain = Chain(_in_turn(step, translator), p=step.p)
    fills = translator.mask_fills
    chain._mask_fill = math.nan if len(fills) > 1 else next(iter(fills), None)
    translator.mask_fills, translator.named_mask_fill = outer_fills | fills, outer_named
    if translator.form == Form("Tensor"):
        chain._gives_bytes, translator.form = True, Form("Tensor", torch.uint8)

    additional = {key: kind for key, kind in step.additional_targets.items() if kind not in _PICTURES}
    chain._pictures = tuple(
        (key, _PICTURES[kind]) for key, kind in step.additional_targets.items() if key not in additional
    )
    chain._kinds = {kind: kind for kind in _KINDS} | additional
    chain._boxes = _params(step, "bboxes", BoxParams, BOX_FORMATS)
    chain._points = _params(step, "keypoints", PointParams, POINT_FORMATS, derived=["angle_in_degrees"])
    for key, kind in additional.items():
        params = {"bboxes": chain._boxes, "keypoints": chain._points}.get(kind)
        if kind not in _KINDS or (params and params.label_fields):
            unfit = "" if params is None else " beside label_fields"
            raise UntranslatableError(step, f"has additional_targets={{{key!r}: {kind!r}}}{unfit}")
    return chain


def rules_for_converted(step: Any) -> tuple[BoxParams | None, PointParams | None] | None:
    """A `Compose`'s rules for the targets that it has checked and converted; `None` if we lack any."""
    try:
        boxes = _params(step, "bboxes", BoxParams, BOX_FORMATS)
        points = _params(step, "keypoints", PointParams, POINT_FORMATS, derived=["angle_in_degrees"])
    except UntranslatableError:
        return None
    return (
        boxes and replace(boxes, format="albumentations", label_fields=(), clip=True),
        points and replace(points, format="xy", label_fields=()),
    )


def with_targets(
    steps: Any,
    kinds: dict[str, str],
    boxes: BoxParams | None,
    points: PointParams | None,
    skipped: Collection[int] = (),
) -> Stepwise:
    """The translated `steps` of a `Compose`, as a chain that moves the targets under these keywords.

    Those whose numbers are `skipped` do nothing. The others draw as they would, also without any targets.
    """
    parts = [ours.Compose([]) if n in skipped else step for n, step in enumerate(steps.transforms)]
    whole = Stepwise(parts)
    if kinds:
        # After the first check, another finds nothing new unless something has moved.
        chain = Chain([part if n and n in skipped else Checked(part) for n, part in enumerate(parts)], p=1)
        chain._kinds, chain._boxes, chain._points, chain._mask_fill = kinds, boxes, points, steps._mask_fill
        whole = Stepwise([chain])
    whole._dtype, whole._mask_fill = steps._dtype, steps._mask_fill
    return whole


def _params(step: Any, name: str, kind: Any, formats: tuple[str, ...], derived: Iterable[str] = ()) -> Any:
    if name not in step.processors:
        return None
    given = step.processors[name].params
    values = attributes(given, [field.name for field in fields(kind)], tuple(derived))
    if values["format"] not in formats:
        raise UntranslatableError(given, f"has format={values['format']!r}; we have only {list(formats)}")
    return kind(**values | {"label_fields": tuple(values["label_fields"] or ())})


def _in_turn(step: Any, translator: Translator) -> list[Transform]:
    steps = attributes(step, ("transforms", "p"), _DERIVED)["transforms"]
    children = translator.optional_steps(steps) if step.p < 1 else [translator.step(child) for child in steps]
    return [Checked(child) for child in children]


def sequential(step: Any, translator: Translator) -> Transform:
    children = _in_turn(step, translator)
    return ours.RandomApply(children, p=step.p) if step.p < 1 else ours.Compose(children)


def _forced(step: Any) -> Any:
    """The step as it acts once it has been chosen. A container heeds that even at p=0, and `SomeOf` never."""
    name = type(step).__name__
    if (
        name in ("SomeOf", "RandomOrder", "OneOrOther")
        or not hasattr(step, "p")
        or isinstance(step, Transform)
    ):
        return step
    if step.p > 0 or name in ("Compose", "Sequential", "OneOf"):
        (step := copy.copy(step)).p = 1
    return step


def one_of(step: Any, translator: Translator) -> Transform:
    steps = attributes(step, ("transforms", "p"), _DERIVED)["transforms"]
    if not steps:
        return ours.Compose([])
    children = translator.optional_steps(map(_forced, steps))
    return ours.OneOf(children, weights=step.transforms_ps, p=step.p)


def one_or_other(step: Any, translator: Translator) -> Transform:
    steps = attributes(step, ("transforms", "p"), _DERIVED)["transforms"]
    children = translator.optional_steps(map(_forced, (steps[0], steps[-1])))
    return ours.OneOf(children, weights=(step.p, 1 - step.p))


def some_of(step: Any, translator: Translator) -> Transform:
    steps = attributes(step, ("transforms", "p", "n", "replace"), _DERIVED)["transforms"]
    children = [Checked(child) for child in translator.optional_steps(steps)]
    chosen = ours.SomeOf(children, step.n, step.replace, shuffled=type(step).__name__ == "RandomOrder")
    return ours.RandomApply([chosen], p=step.p) if step.p < 1 else chosen
