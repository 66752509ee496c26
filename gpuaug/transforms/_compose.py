"""Transforms made of transforms."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from gpuaug import _private
from gpuaug.errors import ArgumentError
from gpuaug.options import Options
from gpuaug.plan.draws import Draws, branch
from gpuaug.plan.plan import Plan
from gpuaug.render.backends import Backend
from gpuaug.targets.kinds import KINDS
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms import _kornia
from gpuaug.transforms._base import Transform, plan_in_turn
from gpuaug.transforms._foreign import OnBatch

Step = Callable[..., Any]

TRANSLATORS: list[Callable[[Step], Transform | None]] = []
"""Each gives another library's step as ours, or `None`. `interop/`, which is built on these, adds its own."""


def adopt(step: Step) -> Transform:
    """Any step that a user may put in a chain, as one of ours."""
    if isinstance(step, Transform):
        return step
    if isinstance(step, type) or not callable(step):
        hint = "; call it to make one" if isinstance(step, type) else ""
        raise ArgumentError(f"a step must be a transform, a Kornia module or a callable, not {step!r}{hint}")
    for translate in TRANSLATORS:
        if (translated := translate(step)) is not None:
            return translated
    if isinstance(step, nn.Module) and (type(step) is nn.Sequential or _kornia.is_sequential(step)):
        return Compose(_private.steps_of(step))
    return _kornia.KorniaGeometry(step) if _kornia.has_matrix(step) else OnBatch(step)


class _Container(Transform):
    _most_views = 0
    """How many of its steps may be, or hold, `Views`."""

    def __init__(self, transforms: Iterable[Step]) -> None:
        super().__init__()
        if not isinstance(transforms, Iterable):
            raise ArgumentError(f"{type(self).__name__} takes a list of transforms, not {transforms!r}")
        self.transforms = tuple(adopt(step) for step in transforms)
        for index, transform in enumerate(self.transforms):
            self.add_module(str(index), transform)
        if sum(transform._has_views() for transform in self.transforms) > self._most_views:
            raise ArgumentError(
                "every sample must get the same views, so a chain can have Views only once, and only inside "
                f"Compose; this {type(self).__name__} has one too many"
            )

    def _children(self) -> Sequence[Transform]:
        return self.transforms

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        undecided = all(child._detail_needed(size) is None for child in self.transforms)
        return None if undecided else np.ones(len(size))


class Compose(_Container):
    """Steps in turn, fused into as few passes over the pixels as keep their meaning.

    A step is one of our transforms, a torchvision transform that we have under the same name, a Kornia
    module, or a callable that takes and returns a float NCHW batch. One that moves pixels beside targets
    raises. The keywords hold for the whole chain; where chains nest, the outer one wins.

    Args:
        transforms: The steps.
        backend: "kornia" works on any device and with autograd; "fused" is one Triton or Numba kernel; "auto"
            takes the fused kernel where it can serve.
        dtype: float32, float16, bfloat16 or uint8. By default float input keeps its dtype and uint8 gives
            float32.
        memory_format: `torch.channels_last` or `torch.contiguous_format`. By default an input batch's own.
        per_box: More target keys with an entry for each box, to be dropped and mixed with the boxes.
        passthrough: Target keys (or positions in a tuple) that look like boxes or masks but must stay as they
            are.
        mask_fill: A semantic mask's value where no image shows. By default 0, or the `mask_fill` of one of
            our datasets.
        keypoint_pairs: Pairs of keypoints that swap when an image is mirrored; `()` says that there are none.
            A chain that mirrors keypoints needs one or the other.
        record_geometry: Add "matrix" and "source_size" to each target dict, for
            `gpuaug.targets.restore_boxes` and its kin.
        record_source: Add each sample's "file", and its "index" in the loader's dataset.
        kinds: What other keys (or positions in a tuple) hold, as in `{1: "mask"}` or `{"bbox": "boxes"}`.
            "image", "map" and "flow" may have a resolution of their own. `{0: "clip"}` says that a list in
            the image's place holds frames.
        invalid: By key, the value that marks a map's or a flow's invalid pixels. By default NaN.
        box_format: That of the given boxes: "xyxy", "xywh" or "cxcywh", in pixels; or with "n" at the end, in
            shares of the image's size. By default "xyxy".
        output_box_format: That of the results, by default the same.
        tight_boxes: Boxes are those around what is left of each object's polygon or mask, and objects with
            nothing left go.
        draw_polygons: Replace polygons by "masks", a plane for each object, or by one "instance_map".
        mask_stride: Instance masks and maps come this many times smaller than the image.
    """

    _most_views = 1

    def __init__(
        self,
        transforms: Iterable[Step],
        *,
        backend: Backend = "auto",
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        per_box: Iterable[Hashable] = (),
        passthrough: Iterable[Hashable] = (),
        mask_fill: float | None = None,
        keypoint_pairs: Iterable[Sequence[int]] | None = None,
        record_geometry: bool = False,
        record_source: bool = False,
        kinds: Mapping[Hashable, str] | None = None,
        box_format: str | None = None,
        output_box_format: str | None = None,
        tight_boxes: bool = False,
        draw_polygons: Literal["masks", "instance_map"] | None = None,
        mask_stride: int = 1,
        invalid: Mapping[Hashable, float] | None = None,
    ) -> None:
        super().__init__(transforms)
        self._own_options = Options(
            backend,
            dtype,
            memory_format,
            _keys(per_box),
            _keys(passthrough),
            None if mask_fill is None else arguments.number("mask_fill", mask_fill),
            None if keypoint_pairs is None else _pairs(keypoint_pairs),
            record_geometry,
            record_source=record_source,
            kinds=_kinds(kinds or {}),
            box_format=box_format,
            output_box_format=output_box_format,
            tight_boxes=tight_boxes,
            draw_polygons=draw_polygons,
            mask_stride=arguments.whole("mask_stride", mask_stride),
            invalid=_invalid(invalid or {}, kinds or {}),
        )

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan_in_turn(self.transforms, plan, draws)

    def _options(self) -> Options:
        return self._own_options.over(super()._options())

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        needs = (child._detail_needed(size) for child in self.transforms)
        return next((need for need in needs if need is not None), None)


def _keys(keys: Iterable[Hashable]) -> tuple[Hashable, ...]:
    return (keys,) if isinstance(keys, str | int) else tuple(keys)


def _kinds(kinds: Mapping[Hashable, str]) -> tuple[tuple[Hashable, str], ...]:
    known = (*KINDS, "per_box")
    if not isinstance(kinds, Mapping) or not all(kind in known for kind in kinds.values()):
        raise ArgumentError(f"kinds must map keys to any of {known}, not {kinds!r}")
    return tuple(kinds.items())


def _invalid(values: Mapping[Hashable, float], kinds: Mapping[Hashable, str]) -> tuple[Any, ...]:
    if not isinstance(values, Mapping) or not all(
        kinds.get(key) in ("map", "flow") and isinstance(value, Real) for key, value in values.items()
    ):
        raise ArgumentError(
            f'invalid must give numbers for keys that kinds= declares as "map" or "flow", not {values!r}'
        )
    return tuple((key, float(value)) for key, value in values.items())


def _pairs(pairs: Iterable[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    pairs = list(pairs)
    if not all(arguments.is_sequence(pair) and len(pair) == 2 for pair in pairs):
        raise ArgumentError(f"keypoint_pairs must be (left, right) pairs of indices, not {pairs!r}")
    indices = [arguments.whole("a keypoint's index", index, 0) for pair in pairs for index in pair]
    if len(set(indices)) < len(indices):
        raise ArgumentError(f"keypoint_pairs names a keypoint twice: {pairs!r}")
    return tuple(zip(indices[::2], indices[1::2], strict=True))


class RandomApply(_Container):
    """Give each sample all of `transforms` with probability `p`, or none of them."""

    def __init__(self, transforms: Iterable[Step] | nn.ModuleList, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = arguments.probability(p)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        with plan.only(draws.chance(self.p)):
            plan_in_turn(self.transforms, plan, draws)


class OneOf(_Container):
    """Give each sample one of `transforms`, chosen by `weights` (equal by default), with probability `p`."""

    def __init__(
        self, transforms: Iterable[Step], weights: Sequence[float] | None = None, p: float = 1.0
    ) -> None:
        super().__init__(transforms)
        count = len(self.transforms)
        self.weights = arguments.numbers("weights", [1] * count if weights is None else weights, (count,), 0)
        if not sum(self.weights):
            raise ArgumentError("OneOf needs at least one transform with a weight above 0")
        self.p = arguments.probability(p)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        applies, bounds = draws.chance(self.p), np.cumsum(self.weights)
        choice = np.searchsorted(bounds, draws.uniform(0, bounds[-1]), side="right")
        for index, transform in enumerate(self.transforms):
            with plan.only(applies & (choice == index)):
                transform._plan(plan, branch(draws))


class SomeOf(_Container):
    """Each sample gets `count` of `transforms`, in the order of the list unless they are `shuffled`."""

    def __init__(
        self, transforms: Iterable[Step], count: int, repeats: bool = False, shuffled: bool = False
    ) -> None:
        super().__init__(transforms)
        self.count, self.repeats, self.shuffled = arguments.whole("count", count, 0), repeats, shuffled

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if self.repeats:
            picks = draws.integers(len(self.transforms), (self.count,))
        else:
            picks = draws.uniform(shape=(len(self.transforms),)).argsort(axis=1)[:, : self.count]
        for chosen, transform in self._turns(picks):
            with plan.only(chosen):
                transform._plan(plan, branch(draws))

    def _turns(self, picks: np.ndarray) -> list[tuple[np.ndarray, Transform]]:
        steps = list(enumerate(self.transforms))
        if self.shuffled:
            return [(slot == index, step) for slot in picks.T for index, step in steps]
        times = range(self.count if self.repeats else 1)
        return [((picks == index).sum(axis=1) > time, step) for index, step in steps for time in times]


class PerDataset(_Container):
    """Each sample gets the chain of the dataset that it came from."""

    def _plan(self, plan: Plan, draws: Draws) -> None:
        for index, transform in enumerate(self.transforms):
            with plan.only(plan.route == index):
                transform._plan(plan, branch(draws))
