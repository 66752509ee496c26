"""Transforms that mix a sample with partners from its batch, so that no image is decoded twice."""

import functools

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Piece, Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour, Range, Size
from gpuaug.transforms._base import RandomTransform, Transform
from gpuaug.transforms._resize import fitted

_OBJECTS = frozenset({"boxes", "masks", "keypoints"})


def _partners(draws: Draws, count: int) -> list[np.ndarray]:
    """Each sample's next neighbours on a shuffled ring: they differ, and all are used equally often."""
    ring = draws.uniform().argsort()
    place = ring.argsort()
    return [ring[(place + step) % len(ring)] for step in range(1, count + 1)]


def _beta(draws: Draws, alpha: float) -> np.ndarray:
    return np.array([np.random.default_rng(seed).beta(alpha, alpha) for seed in sample_seeds(draws)])


def _check_equal_sizes(plan: Plan, partner: np.ndarray, name: str) -> None:
    if (plan.size != plan.size[partner])[plan.active].any():
        raise InputError(f"{name} needs images of one size; put a resize or Letterbox before it")


class Mosaic(Transform):
    """Four images around a point, each fitted to `size`, seen through a window of that size.

    Args:
        size: The output's size; by default the sample's own.
        center: The range of the meeting point, in shares of each side.
        scale: The range of a zoom about the middle. It acts before the window, so zooming out shows more.
        translate: The most that the view then shifts, in shares of each side.
        fill: A level from 0 to 255, or three.
        p: Each sample's chance. The others show their own image alone, centred, zoomed and shifted alike.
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
    ) -> None:
        super().__init__()
        self.size = None if size is None else arguments.size(size)
        self.center = arguments.span("center", center, 0, 1)
        self.scale = arguments.span("scale", scale, 0, open_ends=True)
        self.translate = arguments.number("translate", translate, 0, 1)
        self.fill = arguments.fill(fill, edge=False)
        self.p = arguments.probability(p)
        self.until_epoch = None if until_epoch is None else arguments.whole("until_epoch", until_epoch, 0)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.trail.mixers["Mosaic"] = frozenset({"label"})
        size = plan.size if self.size is None else np.full(plan.size.shape, self.size[::-1])
        mixed = draws.chance(self.p)[:, None] & (self.until_epoch is None or plan.epoch < self.until_epoch)
        center = np.rint(size * draws.uniform(*self.center, shape=(2,)))
        zoom = draws.uniform(*self.scale)[:, None].repeat(2, axis=1)
        offset = size * (draws.uniform(-self.translate, self.translate, (2,)) + (1 - zoom) / 2)
        # The tiles end half a window outside it, like YOLO's double-size canvas, which is never drawn here.
        box = np.concatenate(
            [(offset - zoom * size / 2).clip(0, size), (offset + zoom * size * 1.5).clip(0, size)], 1
        )

        pieces: list[Piece] = []
        partners = [np.arange(len(plan)), *_partners(draws, 3)]
        for partner, side in zip(partners, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
            tile = fitted(plan.size[partner], size)
            corner = np.where(mixed, center - tile * side, (size - tile) // 2)
            matrix = matrices.stretch(zoom * tile / plan.size[partner], zoom * corner + offset)
            pieces.append(Piece(partner, matrix, box * mixed if pieces else box))
        plan.compose(pieces if mixed.any() else pieces[:1], size, arguments.unit_fill(plan, self.fill))

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        if self.size is None:
            return np.ones(len(size))
        return (self.size[::-1] / size).min(axis=1) * self.scale[1]


def _blend(plan: Plan, partner: np.ndarray, own_share: np.ndarray) -> None:
    plan.operate(functools.partial(_blended, own_share), partner)


def _blended(own_share: np.ndarray, samples: np.ndarray, own: Tensor, other: Tensor) -> Tensor:
    weight = _cuda.upload(torch.from_numpy(own_share[samples]).to(own.dtype), own.device)
    return torch.lerp(other, own, weight.view(-1, 1, 1, 1))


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
        (partner,) = _partners(draws, 1)
        _check_equal_sizes(plan, partner, type(self).__name__)
        own_share = self._mix(plan, partner, _beta(draws, self.alpha), draws)
        plan.trail.mix_labels(partner, np.where(plan.active, own_share, 1), self.num_classes)

    def _mix(self, plan: Plan, partner: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
        """Mix the pixels, and return the share that each sample really kept."""
        raise NotImplementedError


class MixUp(_ClassMixer):
    """Blend each image with a partner by a share from Beta(alpha, alpha), and give soft labels.

    Labels are class numbers, which need `num_classes`, or vectors. For boxes, see `DetectionMixUp`.
    """

    def _mix(self, plan: Plan, partner: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
        plan.trail.mixers["MixUp"] = _OBJECTS | {"mask"}
        _blend(plan, partner, own_share)
        return own_share


class CutMix(_ClassMixer):
    """Paste a rectangle from a partner, and give soft labels by area. Semantic masks are pasted alike.

    Labels are class numbers, which need `num_classes`, or vectors.
    """

    def _mix(self, plan: Plan, partner: np.ndarray, own_share: np.ndarray, draws: Draws) -> np.ndarray:
        plan.trail.mixers["CutMix"] = _OBJECTS
        size, middle = plan.size, draws.integers(plan.size, (2,))
        half = (size * np.sqrt(1 - own_share)[:, None] / 2).astype(np.int64)
        low, high = (middle - half).clip(0), (middle + half).clip(max=size)
        still = matrices.shift(np.zeros(size.shape))
        own = Piece(np.arange(len(plan)), still, polygons.frame_boxes(size))
        plan.compose([own, Piece(partner, still, np.concatenate([low, high], axis=1))], size, None)
        return 1 - (high - low).prod(axis=1) / size.prod(axis=1)


class DetectionMixUp(RandomTransform):
    """Blend each image with a partner by a share from Beta(alpha, alpha), and keep the objects of both."""

    _mixes = True

    def __init__(self, *, alpha: float = 32.0, p: float = 1.0) -> None:
        super().__init__(p)
        self.alpha = arguments.number("alpha", alpha, 0, open_ends=True)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.trail.mixers["DetectionMixUp"] = frozenset({"mask", "label"})
        (partner,) = _partners(draws, 1)
        _check_equal_sizes(plan, partner, "DetectionMixUp")
        with plan.only(partner != np.arange(len(plan))):
            _blend(plan, partner, _beta(draws, self.alpha))
            plan.trail.add_partners(plan.active, partner)
