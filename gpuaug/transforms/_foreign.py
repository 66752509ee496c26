"""Steps that are not ours: Kornia's modules and plain callables.

They draw from the global generators, so they run on the caller's thread, seeded for each batch, and leave
the generators as they were.
"""

import functools
import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _kornia_draws as kornia_draws
from gpuaug.transforms._base import Transform

# These move pixels and leave their values alone, so they can be repeated on an image of coordinates.
_PURE_DISTORTIONS = {"RandomElasticTransform", "RandomThinPlateSpline", "RandomFisheye", "RandomJigsaw"}
_TORCHVISION_GEOMETRY = re.compile("Affine|Augment|AugMix|Crop|Elastic|Flip|Pad|Perspective|Rotation|Zoom")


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
        self, plan: Plan, seeds: list[int]
    ) -> Iterator[tuple[np.ndarray, torch.Size, kornia_draws.Parameters]]:
        """For each size of image: its active samples, their shape, and a Kornia module's draws for them."""
        for width, height in np.unique(plan.size[plan.active], axis=0).tolist():
            samples = np.flatnonzero(plan.active & (plan.size == (width, height)).all(axis=1))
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
            drawn = [(samples, parameters) for samples, _, parameters in self._draw_by_size(plan, seeds)]
            chosen = np.zeros(len(plan), bool)
            for samples, parameters in drawn:
                chosen[samples] = kornia_draws.is_chosen(parameters)
            run = self._run_on_chosen(plan, drawn, chosen)
        else:
            # After a mixer, another sample may still show the image that this step changes in place.
            shared = bool(plan.trace.mixers) and not is_kornias
            chosen, run = plan.active, functools.partial(self._run_seeded, seeds, shared)
            plan.operate(run)
        if self._distorts:
            repeat = run if is_kornias and self._name in _PURE_DISTORTIONS else None
            plan.trace.distort(self._name, plan.size, np.flatnonzero(chosen), repeat)
        if is_kornias and self._name in ("Normalize", "Denormalize"):
            plan.normalised = np.where(plan.active, self._name == "Normalize", plan.normalised)
            plan.is_float = plan.is_float | plan.active

    def _run_seeded(self, seeds: list[int], shared: bool, samples: np.ndarray, images: Tensor) -> Tensor:
        with seeded(seeds[samples[0]], images.device):
            return self._checked(self.step(images.clone() if shared else images), images)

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
