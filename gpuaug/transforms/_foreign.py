"""Steps that are not ours: Kornia's modules and plain callables.

They draw from the global generators, so they run on the caller's thread, seeded for each batch, and leave
the generators as they were.
"""

import copy
import functools
import random
import re
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpuaug import _cuda
from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import Call
from gpuaug.transforms import _kornia_draws as kornia_draws
from gpuaug.transforms._base import Transform
from gpuaug.transforms._moving import Watch, moves_pixels

# These move pixels and leave their values alone, so they can be repeated on an image of coordinates.
_PURE_DISTORTIONS = {"RandomElasticTransform", "RandomThinPlateSpline", "RandomFisheye", "RandomJigsaw"}
_TORCHVISION_GEOMETRY = re.compile("Affine|Augment|AugMix|Crop|Elastic|Flip|Pad|Perspective|Rotation|Zoom")
_SMALL_SIDE = 16

_cleared: "weakref.WeakKeyDictionary[OnBatch, set[Hashable]]" = weakref.WeakKeyDictionary()
"""For each plain function, the ways through it that have been tried and move no pixels."""


def is_from(package: str, kind: Any) -> bool:
    return f"{getattr(kind, '__module__', None)}.".startswith(f"{package}.")


def _kornia_lineage(step: object) -> set[str]:
    return {base.__name__ for base in type(step).__mro__ if is_from("kornia", base)}


def _parts(step: Any) -> list[Any]:
    step = getattr(step, "func", step)  # functools.partial
    return list(step.modules()) if isinstance(step, nn.Module) else [step]


def _moves_pixels(part: Any) -> bool:
    """Whether `part` is something of Kornia's, torchvision's or ours that may move pixels."""
    if is_from("torchvision", type(part)):
        return bool(_TORCHVISION_GEOMETRY.search(type(part).__name__))
    if isinstance(part, Transform):  # hidden in a foreign module, it cannot tell the plan what it does
        return True
    lineage = _kornia_lineage(part)
    augments = bool(lineage & {"_BasicAugmentationBase", "PolicyAugmentBase"})
    return is_from("kornia.geometry", part) or (augments and "IntensityAugmentationBase2D" not in lineage)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put them back afterwards."""
    generators = [torch.default_generator]
    if device.type == "cuda" and torch.cuda.is_available():
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    states = [generator.get_state() for generator in generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        for generator in generators:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _watched(watch: Watch, step: Callable[..., Any], images: Tensor) -> Any:
    with watch:
        return step(images)


class Foreign(Transform):
    def __init__(self, step: Any) -> None:
        super().__init__()
        self.step = step

    @property
    def _name(self) -> str:
        named = getattr(self.step, "func", self.step)
        return getattr(named, "__name__", type(named).__name__)

    def _uses_global_generator(self) -> bool:
        return True

    def _draw_by_size(
        self, plan: Plan, size: np.ndarray, seeds: list[int]
    ) -> Iterator[tuple[np.ndarray, torch.Size, kornia_draws.Parameters]]:
        """For each size of image: its active samples, their shape, and a Kornia module's draws for them."""
        for width, height in np.unique(size[plan.active], axis=0).tolist():
            samples = np.flatnonzero(plan.active & (size == (width, height)).all(axis=1))
            shape = torch.Size((len(samples), plan.channels, height, width))
            with seeded(seeds[samples[0]], self.step.device), torch.autocast("cpu", enabled=False):
                parameters = self.step.forward_parameters(shape)
            yield samples, shape, parameters

    def _run_on_chosen(
        self, plan: Plan, drawn: list[tuple[np.ndarray, kornia_draws.Parameters]], chosen: np.ndarray
    ) -> Callable[[np.ndarray, Tensor], Tensor]:
        """Plan a Kornia module's call on the `chosen` samples, with their rows of what it has drawn."""
        by_first = {
            samples[rows[0]]: kornia_draws.of_rows(parameters, rows)
            for samples, parameters in drawn
            if len(rows := np.flatnonzero(chosen[samples]))
        }

        def run(samples: np.ndarray, images: Tensor) -> Tensor:
            return self.step(images, params=by_first[samples[0]])

        with plan.only(chosen):
            plan.operate(run)
        return run

    def __repr__(self) -> str:
        return repr(self.step) if isinstance(self.step, nn.Module) else self._name


class OnBatch(Foreign):
    """Runs between two passes, on the float batch."""

    def __init__(self, step: Callable[..., Any]) -> None:
        super().__init__(step)
        for part in _parts(step):
            name = type(part).__name__
            if "MixAugmentationBaseV2" in _kornia_lineage(part) and name not in _PURE_DISTORTIONS:
                raise ArgumentError(
                    f"Kornia's {name} would not mix the targets; use our Mosaic, MixUp or CutMix"
                )
        self._distorts = any(map(_moves_pixels, _parts(step)))

    def _plan(self, plan: Plan, draws: Draws) -> None:
        seeds, is_kornias = sample_seeds(draws), is_from("kornia", type(self.step))
        if kornia_draws.skips_samples(self.step):
            by_size = self._draw_by_size(plan, plan.pixel_size, seeds)
            drawn = [(samples, parameters) for samples, _, parameters in by_size]
            chosen = np.zeros(len(plan), bool)
            for samples, parameters in drawn:
                chosen[samples] = kornia_draws.is_chosen(parameters)
            run = self._run_on_chosen(plan, drawn, chosen)
        else:
            # After a mixer, another sample may still show the image that this step changes in place.
            shared = bool(plan.trace.mixers) and not is_kornias
            call = Call(None if plan.trace.unpadded is None else "PadBatch's pixel mask")
            if self._may_move:
                plan.trace.calls.append(call)
            chosen, run = plan.active, functools.partial(self._run_seeded, seeds, shared, call, plan.epoch)
            plan.operate(run)
        plan.keeps_unit &= is_kornias  # a function may well divide by 255
        if self._distorts:
            repeat = run if is_kornias and self._name in _PURE_DISTORTIONS else None
            plan.trace.distort(self._name, plan.size, chosen, repeat)
        if is_kornias and self._name in ("Normalize", "Denormalize"):
            plan.normalised = np.where(plan.active, self._name == "Normalize", plan.normalised)
            plan.convert()

    @property
    def _may_move(self) -> bool:
        """Whether only trying it can tell. Kornia's own augmentations are known by their classes."""
        is_known = all(is_from("kornia.augmentation", type(part)) for part in _parts(self.step))
        return not (is_known or self._distorts) and getattr(self.step, "moves_pixels", True)

    def _run_seeded(
        self, seeds: list[int], shared: bool, call: Call, epoch: int, samples: np.ndarray, images: Tensor
    ) -> Tensor:
        seed, given = seeds[samples[0]], images.clone() if shared else images
        if call.beside is None or not self._may_move:
            return self._run(self.step, seed, given)
        watch = Watch(images)
        result = self._run(functools.partial(_watched, watch, self.step), seed, given)
        # A schedule may change a function between epochs, and tiny images prove little.
        case = (watch.way, epoch, min(images.shape[2:]) < _SMALL_SIDE)
        if (way := watch.way) is not None and case not in _cleared.setdefault(self, set()):
            if self._is_seen_to_move(seed, way, images):
                raise InputError(
                    f"{self._name} moves pixels, so it would leave behind {call.beside}. Use one of our "
                    "transforms or Kornia's modules, or derive from GeometricTransform. Only if the targets "
                    "are right where they are, give the function the attribute moves_pixels = False."
                )
            _cleared[self].add(case)
        return result

    def _is_seen_to_move(self, seed: int, way: frozenset[str], images: Tensor) -> bool:
        """The trials leave the step's own attributes and buffers as they were."""
        buffers = list(self.step.buffers()) if isinstance(self.step, nn.Module) else []
        saved = [buffer.clone() for buffer in buffers]
        has_values = images.device.type not in ("cuda", "meta") or _cuda.is_real_gpu(images.device)
        device = images.device if has_values else torch.device("cpu")
        with torch.no_grad():
            moves = moves_pixels(
                functools.partial(self._run, copy.copy(self.step)), seed, way, images, device
            )
        for buffer, before in zip(buffers, saved, strict=True):
            buffer.data.copy_(before)
        return moves

    def _run(self, step: Callable[..., Any], seed: int, images: Tensor) -> Tensor:
        with seeded(seed, images.device):
            return self._checked(step(images), images)

    def _checked(self, result: Any, images: Tensor) -> Tensor:
        if not isinstance(result, Tensor):
            found = type(result).__name__
        elif (result.shape, result.device) != (images.shape, images.device):
            found = f"{tuple(result.shape)} on {result.device}"
        elif not result.is_floating_point() and result.dtype != torch.uint8:
            found = str(result.dtype)
        else:
            return result
        raise InputError(
            f"{self._name} must return a float batch like its {tuple(images.shape)}, not {found}"
        )
