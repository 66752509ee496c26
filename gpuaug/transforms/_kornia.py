"""Kornia's geometric modules, which give us their matrices and so fuse like transforms of ours."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ArgumentError
from gpuaug.plan import matrices
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Fill, Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._crop import crop
from gpuaug.transforms._foreign import Foreign, is_from
from gpuaug.transforms._geometry import checked_matrices, crosses_horizon, is_invertible
from gpuaug.transforms._kornia_draws import is_chosen

# Kornia's containers silently leave some children out of their matrix, so only these exact classes are fused.
_WARPS = {"RandomAffine", "RandomRotation", "RandomRotation90", "RandomTranslate", "RandomShear"}
_KEEP_SIZE = _WARPS | {"RandomPerspective", "RandomHorizontalFlip", "RandomVerticalFlip"}
_RESIZES = {"Resize", "LongestMaxSize", "SmallestMaxSize", "RandomResizedCrop"}
_CROPS = {"RandomCrop", "CenterCrop", "PadTo"}

# How far Kornia's float32 arithmetic strays from a whole number, for each entry of a matrix.
_NOISE = np.array([[1e-6, 1e-6, 1e-3], [1e-6, 1e-6, 1e-3], [1e-10, 1e-10, 1e-6]])


def _is_one_of(step: object, names: set[str]) -> bool:
    return is_from("kornia.augmentation", type(step)) and type(step).__name__ in names


def has_matrix(step: object) -> bool:
    return _is_one_of(step, _KEEP_SIZE | _RESIZES | _CROPS)


def is_sequential(step: object) -> bool:
    """Whether `step` is a container of Kornia's that only runs its children in turn."""
    if not _is_one_of(step, {"AugmentationSequential", "ImageSequential"}):
        return False
    if getattr(step, "random_apply", False):
        name = type(step).__name__
        raise ArgumentError(f"{name}(random_apply=) chooses for the whole batch; use OneOf or RandomApply")
    return True


class KorniaGeometry(Foreign):
    """Takes the module's draws and matrices without giving it pixels."""

    def __init__(self, step: Any) -> None:
        super().__init__(step)
        mode = step.flags.get("padding_mode", step.flags.get("pad_mode", "zeros"))
        self._padding = getattr(mode, "name", mode).lower()
        self._resample = getattr(step.flags.get("resample"), "name", "bilinear").lower()
        if self._padding in ("reflect", "circular"):
            raise ArgumentError(
                f"Kornia's {self._name} cannot pad by {mode!r} here; use our Pad or RandomCrop"
            )

    def _plan(self, plan: Plan, draws: Draws) -> None:
        seeds, size = sample_seeds(draws), plan.size.copy()
        matrix = np.eye(3)[None].repeat(len(plan), axis=0)
        window = np.concatenate([np.zeros_like(size), size], axis=1)
        drawn, chosen = [], np.zeros(len(plan), bool)
        for samples, shape, on_device in self._draw_by_size(plan, plan.size, seeds):
            drawn.append((samples, on_device))
            parameters = {key: value.detach().cpu() for key, value in on_device.items()}
            with torch.autocast("cpu", enabled=False):
                matrix[samples] = self._matrices(parameters, shape)
            applied = chosen[samples] = is_chosen(parameters)
            size[samples[applied]] = self._output_size(parameters, *shape[2:])[::-1]
            if self._name == "RandomResizedCrop" and self.step.flags["cropping_mode"] == "slice":
                inclusive = parameters["src"][:, [0, 2]].flatten(1).long().numpy()
                window[samples[applied]] = inclusive[applied] + (0, 0, 1, 1)

        if self._name == "RandomResizedCrop":  # so that resampling does not reach past the crop
            crop(plan, window[:, :2], window[:, 2:] - window[:, :2])
            matrix = matrix @ matrices.shift(window[:, :2])
        matrix = np.where(np.abs(matrix - np.rint(matrix)) < _NOISE, np.rint(matrix), matrix)
        if self._name == "RandomPerspective":  # a draw that folds the image over is skipped, as ours does
            chosen &= is_invertible(matrix) & ~crosses_horizon(matrix, plan.size)
            matrix[~chosen] = np.eye(3)
        matrix = checked_matrices(matrix, plan, self._name)
        if self._padding == "reflection" or (self._resample == "bicubic" and self._name in _KEEP_SIZE):
            # These have no fused form, but the matrix still moves the targets.
            self._run_on_chosen(plan, drawn, chosen)
            plan.trace.warp(matrix, size, plan.active)
            plan.trace.in_pixels += (f"Kornia's {self._name}",)
            if self._padding == "reflection":
                plan.trace.mirrored, plan.trace.unlabelled_padding = True, f"Kornia's {self._name}"
        else:
            filter = arguments.filter_for(self._resample, self.step.flags.get("antialias", False))
            plan.warp(matrix, size, filter=filter, fill=self._fill(plan))

    def _matrices(self, parameters: dict[str, Tensor], shape: torch.Size) -> np.ndarray:
        """Kornia's matrices map pixel centres; these map edges."""
        stand_in = torch.empty((), dtype=torch.float64, device="cpu").expand(shape)
        self.step.validate_tensor(stand_in)
        matrix = self.step.generate_transformation_matrix(stand_in, parameters, self.step.flags).numpy()
        if self._name in _RESIZES:  # it solves for a whole homography, and leaves noise where zeros belong
            matrix = matrix * [[1, 0, 1], [0, 1, 1], [0, 0, 1]]
        half = np.full((1, 2), 0.5)
        return matrices.shift(half) @ matrix @ matrices.shift(-half)

    def _output_size(self, parameters: dict[str, Tensor], height: int, width: int) -> tuple[int, ...]:
        flags = self.step.flags
        if self._name in _KEEP_SIZE:
            return height, width
        if isinstance(flags["size"], int):
            return tuple(parameters["output_size"][0].tolist())
        if not flags.get("crop_if_exceeds", True):
            return max(flags["size"][0], height), max(flags["size"][1], width)
        return tuple(flags["size"])

    def _fill(self, plan: Plan) -> Fill:
        if self._name in _RESIZES or self._padding in ("border", "replicate"):
            return "edge"
        flags = self.step.flags
        value = (
            flags.get("fill_value") if self._padding == "fill" else flags.get("fill", flags.get("pad_value"))
        )
        return arguments.rgb(plan, torch.as_tensor(0 if value is None else value).flatten().tolist())
