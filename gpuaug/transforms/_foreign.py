"""Steps that are not ours: Kornia's modules and plain callables.

They draw from the global generators, so they run on the caller's thread, seeded for each batch, and leave the
generators as they were.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan import matrices
from gpuaug.plan.draws import Draws, derive_seed, sample_seeds
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Filter
from gpuaug.plan.trail import Move
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import Compose
from gpuaug.transforms._geometry import checked_matrices

# Kornia's containers silently leave some children out of their matrix, so only these exact classes are fused.
_WARPS = {
    "RandomAffine",
    "RandomRotation",
    "RandomRotation90",
    "RandomTranslate",
    "RandomShear",
    "RandomPerspective",
}
_FLIPS = {"RandomHorizontalFlip", "RandomVerticalFlip"}
_RESIZES = {"Resize", "LongestMaxSize", "SmallestMaxSize", "RandomResizedCrop"}
_CROPS = {"RandomCrop", "CenterCrop", "PadTo"}
_PURE_DISTORTIONS = {"RandomElasticTransform", "RandomThinPlateSpline", "RandomFisheye", "RandomJigsaw"}


def adopt(step: Callable[..., Any]) -> Transform:
    name, lineage = type(step).__name__, {base.__name__ for base in type(step).__mro__ if _is_kornias(base)}
    is_exact = _is_kornias(type(step), "kornia.augmentation")
    if type(step) is nn.Sequential or (is_exact and name in ("AugmentationSequential", "ImageSequential")):
        if getattr(step, "random_apply", False):
            raise ArgumentError(
                f"{name}(random_apply=) chooses for the whole batch; use OneOf or RandomApply"
            )
        return Compose(step._modules.values())  # type: ignore[attr-defined]
    if "MixAugmentationBaseV2" in lineage and name not in _PURE_DISTORTIONS:
        raise ArgumentError(f"Kornia's {name} would not mix the targets; use our Mosaic, MixUp or CutMix")
    if is_exact and name in _WARPS | _FLIPS | _RESIZES | _CROPS:
        return KorniaGeometry(step)
    return OnBatch(step)


def _is_kornias(kind: type, package: str = "kornia") -> bool:
    return kind.__module__.startswith(package + ".")


def _moves_pixels(step: Callable[..., Any]) -> bool:
    """Whether `step` is, or holds, something of Kornia's or torchvision's that may move pixels."""
    step = getattr(step, "func", step)  # functools.partial
    if getattr(step, "__module__", None) and step.__module__.startswith("kornia.geometry"):
        return True
    for part in step.modules() if isinstance(step, nn.Module) else ():
        lineage = {base.__name__ for base in type(part).__mro__ if _is_kornias(base)}
        augments = bool(lineage & {"_BasicAugmentationBase", "PolicyAugmentBase"})
        geometric = _is_kornias(type(part), "kornia.geometry") or type(part).__module__.endswith(
            "v2._geometry"
        )
        if geometric or (augments and "IntensityAugmentationBase2D" not in lineage):
            return True
    return False


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put them back afterwards."""
    generators = [torch.default_generator]
    if device.type == "cuda" and torch.cuda.is_available():
        generators.append(torch.cuda.default_generators[device.index])
    states, python_state, numpy_state = (
        [g.get_state() for g in generators],
        random.getstate(),
        np.random.get_state(),
    )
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


class _Foreign(Transform):
    def __init__(self, step: Any) -> None:
        super().__init__()
        self.step = step

    @property
    def _name(self) -> str:
        return getattr(self.step, "__name__", type(self.step).__name__)

    def _uses_global_generator(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(self.step) if isinstance(self.step, nn.Module) else self._name


class OnBatch(_Foreign):
    """Runs between two passes, on the float batch."""

    def _plan(self, plan: Plan, draws: Draws) -> None:
        seeds = sample_seeds(draws)

        def run(samples: np.ndarray, images: Tensor) -> Tensor:
            with seeded(seeds[samples[0]], images.device):
                result = self.step(images)
            if not isinstance(result, Tensor) or (result.shape, result.device) != (
                images.shape,
                images.device,
            ):
                found = (
                    f"{tuple(result.shape)} on {result.device}"
                    if isinstance(result, Tensor)
                    else type(result)
                )
                raise InputError(
                    f"{self._name} must return a batch like its {tuple(images.shape)} input, not {found}"
                )
            return result

        plan.operate(run)
        if _moves_pixels(self.step):
            repeatable = _is_kornias(type(self.step)) and self._name in _PURE_DISTORTIONS
            plan.trail.distort(
                self._name, plan.size, np.flatnonzero(plan.active), run if repeatable else None
            )
        if _is_kornias(type(self.step)) and self._name in ("Normalize", "Denormalize"):
            plan.normalised = np.where(plan.active, self._name == "Normalize", plan.normalised)


class KorniaGeometry(_Foreign):
    """Takes the module's matrices without giving it pixels, so that it fuses like a transform of ours."""

    def __init__(self, step: Any) -> None:
        super().__init__(step)
        mode = step.flags.get("padding_mode", step.flags.get("pad_mode", "zeros"))
        self._padding = getattr(mode, "name", mode).lower()
        if self._name in _CROPS and self._padding in ("reflect", "circular"):
            raise ArgumentError(
                f"Kornia's {self._name} with {mode!r} padding is not supported; use Pad or RandomCrop"
            )

    def _plan(self, plan: Plan, draws: Draws) -> None:
        seeds, size = sample_seeds(draws), plan.size.copy()
        matrix = np.eye(3)[None].repeat(len(plan), axis=0)
        drawn = {}
        for width, height in np.unique(plan.size[plan.active], axis=0).tolist():
            samples = np.flatnonzero(plan.active & (plan.size == (width, height)).all(axis=1))
            shape = torch.Size((len(samples), plan.channels, height, width))
            with (
                seeded(derive_seed(seeds[samples[0]]), self.step.device),
                torch.autocast("cpu", enabled=False),
            ):
                drawn[samples[0]] = parameters = self.step.forward_parameters(shape)
                stand_in = torch.empty((), dtype=torch.float64, device="cpu").expand(shape)
                matrix[samples] = self.step.generate_transformation_matrix(
                    stand_in, parameters, self.step.flags
                ).numpy()
            applied = parameters["batch_prob"].cpu().numpy() > 0.5
            size[samples[applied]] = self._output_size(parameters, height, width)[::-1]

        # Kornia's matrices map pixel centres, and carry rounding noise that would turn a crop into a
        # resampling.
        matrix = matrices.shift(np.full((1, 2), 0.5)) @ matrix @ matrices.shift(np.full((1, 2), -0.5))
        matrix = np.where(
            np.abs(matrix - np.rint(matrix)) < [[1e-6], [1e-6], [1e-10]], np.rint(matrix), matrix
        )
        matrix = checked_matrices(matrix, plan, self._name)
        if self._padding == "reflection":  # no fused form, but the matrix still moves the targets
            plan.operate(lambda samples, images: self.step(images, params=drawn[samples[0]]))
            plan.trail.warp(Move(matrix, np.linalg.inv(matrix), size, plan.active, clamps_boxes=True))
            plan.trail.mirrored = True
        else:
            plan.warp(matrix, size, filter=self._filter(), fill=self._fill(plan))

    def _output_size(self, parameters: dict[str, Tensor], height: int, width: int) -> tuple[int, ...]:
        flags = self.step.flags
        if self._name in _WARPS | _FLIPS:
            return height, width
        if isinstance(flags["size"], int):
            return tuple(parameters["output_size"][0].tolist())
        if not flags.get("crop_if_exceeds", True):
            return max(flags["size"][0], height), max(flags["size"][1], width)
        return tuple(flags["size"])

    def _filter(self) -> Filter:
        resample = self.step.flags.get("resample")
        name = "bilinear" if resample is None else resample.name.lower()
        return arguments.filter_for(name, self.step.flags.get("antialias", False))

    def _fill(self, plan: Plan) -> Any:
        if self._name in _RESIZES or self._padding in ("border", "replicate"):
            return "edge"
        flags = self.step.flags
        value = (
            flags.get("fill_value") if self._padding == "fill" else flags.get("fill", flags.get("pad_value"))
        )
        return arguments.rgb(plan, torch.as_tensor(0 if value is None else value).flatten().tolist())
