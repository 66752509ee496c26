"""Transforms that mix a sample with partners from its batch, so that no image is decoded twice."""

import functools

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.overlaps import most_covered
from gpuaug.plan.plan import Piece, Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour, Range, Size
from gpuaug.transforms._base import RandomTransform, Transform
from gpuaug.transforms._resize import fitted

_OBJECTS = frozenset({"objects"})
# Under perspective, the nearest corner of a mosaic is enlarged by at most the inverse of this.
_LEAST_DEPTH = 0.05


def partners(draws: Draws, count: int) -> list[np.ndarray]:
    """Each sample's next neighbours on a shuffled ring: they differ, and all are used equally often."""
    ring = draws.uniform().argsort()
    place = ring.argsort()
    return [ring[(place + step) % len(ring)] for step in range(1, count + 1)]


def _beta(draws: Draws, alpha: float) -> np.ndarray:
    return np.array([np.random.default_rng(seed).beta(alpha, alpha) for seed in sample_seeds(draws)])


def check_equal_sizes(plan: Plan, partner: np.ndarray, name: str) -> None:
    if (plan.size != plan.size[partner])[plan.active].any():
        raise InputError(f"{name} needs images of one size; put a resize or Letterbox before it")


class Mosaic(Transform):
    """Four images around a point, each fitted to `size`, seen through a window of that size.

    Args:
        size: The output's size; by default the sample's own.
        center: The range of the meeting point, in shares of each side.
        scale: The range of a zoom about the middle. It acts before the window, so zooming out shows more.
        translate: The most that the view then shifts, in shares of each side.
        degrees: The most that it turns either way, or a range. Like the next two, this acts before the
            window, whose corners therefore show more of the images and no fill.
        shear: The most that it shears along each axis, in degrees.
        perspective: The most that its depth changes for each pixel along each axis; 0.001 is strong. A draw
            that would put the horizon inside the mosaic is weakened.
        fill: A level from 0 to 255, or three.
        p: Each sample's chance. The others show their own image alone, centred and then moved alike.
        until_epoch: From this epoch on, no sample is a mosaic.
    """

    _mixes = True

    def __init__(
        self,
        size: Size | None = None,
        *,
        center: Range = (0.25, 0.75),
        scale: Range = (1.0, 1.0),
        translate: float = 0.0,
        fill: Colour = 0,
        p: float = 1.0,
        until_epoch: int | None = None,
        degrees: float | Range = 0.0,
        shear: float = 0.0,
        perspective: float = 0.0,
    ) -> None:
        super().__init__()
        self.size = None if size is None else arguments.size(size)
        self.center = arguments.span("center", center, 0, 1)
        self.scale = arguments.span("scale", scale, 0, open_ends=True)
        self.translate = arguments.number("translate", translate, 0, 1)
        self.fill = arguments.fill(fill, edge=False)
        self.p = arguments.probability(p)
        self.until_epoch = None if until_epoch is None else arguments.whole("until_epoch", until_epoch, 0)
        self.degrees = arguments.span("degrees", degrees, -360, 360, around=0)
        self.shear = arguments.number("shear", shear, 0, 44)  # at 45 on both axes, the picture collapses
        self.perspective = arguments.number("perspective", perspective, 0, 1)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.trace.mixers["Mosaic"] = frozenset({"label"})
        size = plan.size if self.size is None else np.full(plan.size.shape, self.size[::-1])
        mixed = draws.chance(self.p)[:, None] & (self.until_epoch is None or plan.epoch < self.until_epoch)
        center = np.rint(size * draws.uniform(*self.center, shape=(2,)))
        zoom = draws.uniform(*self.scale)[:, None].repeat(2, axis=1)
        shift = draws.uniform(-self.translate, self.translate, (2,))
        # The tiles end half a window outside it, like YOLO's double-size canvas, which is never drawn here.
        is_slanted = any(self.degrees) or self.shear or self.perspective
        canvas = np.ceil(2 * zoom * size).astype(np.int64) if is_slanted else size
        offset = zoom * size / 2 if is_slanted else size * (shift + (1 - zoom) / 2)
        box = np.concatenate(
            [(offset - zoom * size / 2).clip(0, canvas), (offset + zoom * size * 1.5).clip(0, canvas)], 1
        )

        pieces: list[Piece] = []
        lenders = [np.arange(len(plan)), *partners(draws, 3)]
        for partner, side in zip(lenders, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
            tile = fitted(plan.size[partner], size)
            corner = np.where(mixed, center - tile * side, (size - tile) // 2)
            matrix = matrices.stretch(zoom * tile / plan.size[partner], zoom * corner + offset)
            pieces.append(Piece(partner, matrix, box * mixed if pieces else box))
        fill = arguments.unit_fill(plan, self.fill)
        plan.compose(pieces if mixed.any() else pieces[:1], canvas, fill)
        if is_slanted:
            slant = self._slant(zoom, size, draws) @ matrices.shift(-zoom * size)
            plan.warp(matrices.shift(size * (shift + 0.5)) @ slant, size, fill=fill)

    def _slant(self, zoom: np.ndarray, size: np.ndarray, draws: Draws) -> np.ndarray:
        """Perspective, a turn and a shear, in that order, of a zoomed mosaic whose middle is the origin."""
        tilt = draws.uniform(-self.perspective, self.perspective, (2,))
        nearest = np.abs(tilt * size).sum(axis=1, keepdims=True)
        perspective = matrices.shift(np.zeros(size.shape))
        perspective[:, 2, :2] = tilt / zoom / np.maximum(nearest / (1 - _LEAST_DEPTH), 1)
        turn = matrices.affine_matrix(angle=draws.uniform(*self.degrees))
        along_x, along_y = draws.uniform(-self.shear, self.shear, (2,)).T
        return matrices.affine_matrix(shear=(along_x, along_y)) @ turn @ perspective

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        if self.size is None:
            return np.ones(len(size))
        return (self.size[::-1] / size).min(axis=1) * self.scale[1]


def _blend(plan: Plan, partner: np.ndarray, own_share: np.ndarray) -> None:
    plan.operate(functools.partial(_blended, own_share), partner)


def _blended(own_share: np.ndarray, samples: np.ndarray, own: Tensor, other: Tensor) -> Tensor:
    weight = _cuda.upload(torch.from_numpy(own_share[samples]).to(own.dtype), own.device)
    return torch.lerp(other, own, weight.view(-1, 1, 1, 1))


def _patches(size: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
    """CutMix's xyxy rectangles. Before the edges cut them, they leave `own_share` of each picture."""
    middle = draws.integers(size, (2,))
    half = (size * np.sqrt(1 - own_share)[:, None] / 2).astype(np.int64)
    return np.concatenate([(middle - half).clip(0), (middle + half).clip(max=size)], axis=1)


def _paste_patches(plan: Plan, partner: np.ndarray, patch: np.ndarray) -> None:
    still = matrices.shift(np.zeros(plan.size.shape))
    own = Piece(np.arange(len(plan)), still, polygons.frame_boxes(plan.size))
    plan.compose([own, Piece(partner, still, patch)], plan.size, None)


class _ClassMixer(RandomTransform):
    _mixes = True

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: str = "default",
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        arguments.labels_getter(labels_getter, 'the label is the second element, or "label" or "labels"')
        self.alpha = arguments.number("alpha", alpha, 0, open_ends=True)
        self.num_classes = None if num_classes is None else arguments.whole("num_classes", num_classes)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        (partner,) = partners(draws, 1)
        check_equal_sizes(plan, partner, type(self).__name__)
        own_share = self._mix(plan, partner, _beta(draws, self.alpha), draws)
        plan.trace.mix_labels(partner, np.where(plan.active, own_share, 1), self.num_classes)

    def _mix(self, plan: Plan, partner: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
        """Mix the pixels, and return the share that each sample really kept."""
        raise NotImplementedError


class MixUp(_ClassMixer):
    """Blend each image with a partner by a share from Beta(alpha, alpha), and give soft labels.

    Labels are class numbers, which need `num_classes`, or vectors. For boxes, see `DetectionMixUp`.
    """

    def _mix(self, plan: Plan, partner: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
        plan.trace.mixers["MixUp"] = _OBJECTS | {"mask"}
        _blend(plan, partner, own_share)
        return own_share


class CutMix(_ClassMixer):
    """Paste a rectangle from a partner, and give soft labels by area. Semantic masks are pasted alike.

    Labels are class numbers, which need `num_classes`, or vectors. For boxes, see `DetectionCutMix`.
    """

    def _mix(self, plan: Plan, partner: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
        plan.trace.mixers["CutMix"] = _OBJECTS
        patch = _patches(plan.size, own_share, draws)
        _paste_patches(plan, partner, patch)
        return 1 - (patch[:, 2:] - patch[:, :2]).prod(axis=1) / plan.size.prod(axis=1)


class DetectionMixUp(RandomTransform):
    """Blend each image with a partner by a share from Beta(alpha, alpha), and keep the objects of both."""

    _mixes = True

    def __init__(self, *, alpha: float = 32.0, p: float = 1.0) -> None:
        super().__init__(p)
        self.alpha = arguments.number("alpha", alpha, 0, open_ends=True)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.trace.mixers["DetectionMixUp"] = frozenset({"mask", "label"})
        (partner,) = partners(draws, 1)
        check_equal_sizes(plan, partner, "DetectionMixUp")
        with plan.only(partner != np.arange(len(plan))):
            _blend(plan, partner, _beta(draws, self.alpha))
            plan.trace.add_partners(plan.active, partner)


class DetectionCutMix(RandomTransform):
    """Paste a rectangle from a partner where it hides no object, with the objects that it shows.

    Each sample tries three rectangles. It stays as it is if all touch one of its boxes, or if the first free
    one holds less than a tenth of each of the partner's.
    """

    _mixes = True
    _TRIES, _LEAST_SHOWN = 3, 0.1

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if (seen := plan.boxes()) is None:
            raise InputError('DetectionCutMix needs targets with "boxes"; for class labels, use CutMix')
        plan.trace.mixers["DetectionCutMix"] = frozenset({"label"})
        (partner,) = partners(draws, 1)
        check_equal_sizes(plan, partner, "DetectionCutMix")
        everyone = np.arange(len(plan))
        tries = np.stack([_patches(plan.size, draws.uniform(), draws) for _ in range(self._TRIES)])
        is_free = np.stack([most_covered(seen, everyone, patch) == 0 for patch in tries])
        patch = tries[is_free.argmax(axis=0), everyone]
        shows_some = most_covered(seen, partner, patch) >= self._LEAST_SHOWN
        with plan.only(is_free.any(axis=0) & shows_some):
            _paste_patches(plan, partner, patch)
