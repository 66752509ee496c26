"""What every transform is."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from gpuaug.options import Options
from gpuaug.plan.draws import Draws, branch, for_views
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._alone import call_alone
from gpuaug.transforms._repr import shown_arguments


class Transform(nn.Module):
    """Base of all transforms. To write your own, derive from `GeometricTransform`.

    A transform is immutable, draws anew for each sample, and never changes its input.
    """

    _mixes = False
    """Whether it takes partners from the batch."""
    _shown: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        transform = super().__new__(cls)
        transform._shown = shown_arguments(cls, args, kwargs)
        return transform

    def __init__(self) -> None:
        super().__init__()
        self._void: int | None = None  # see `Options.void`

    def forward(
        self,
        images: Any,
        targets: Any = None,
        *,
        seed: int | None = None,
        epoch: int = 0,
        step: int | None = None,
    ) -> Any:
        """Augment images, and move their targets with them.

        Args:
            images: An NCHW batch, one CHW image, or a list of images of any sizes; uint8 (0-255),
                uint16 (0-65535) or float (0-1). Clips are an NTCHW batch, a list of TCHW tensors, or one
                `tv_tensors.Video`.
            targets: For each image a dict or a class label; or a tensor of class labels.
            seed: Fixes every draw. By default, one seed is taken from torch's global generator.
            epoch: Changes the draws, and is what `Mosaic(until_epoch=)` looks at.
            step: The batch's number in the epoch, for `MultiScale`.

        Returns:
            The images, or `(images, targets)`. A list of images comes back as one tensor if the sizes agree.
            Under `Views`, the images and any targets that move are lists, with an entry for each view.
        """
        # Planning is data-dependent NumPy, so a compiled caller should step around it.
        call = torch.compiler.disable(call_alone) if torch.compiler.is_compiling() else call_alone
        return call(self, images, targets, seed, epoch, step)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        """Add this step to `plan`, for the plan's active samples."""
        raise NotImplementedError(
            f"{type(self).__name__} must derive from GeometricTransform and define matrix()"
        )

    def _children(self) -> Sequence["Transform"]:
        return ()

    def _options(self) -> Options:
        options = Options(void=self._void)
        for child in self._children():
            options = child._options().over(options)
        return options

    def _uses_global_generator(self) -> bool:
        return any(child._uses_global_generator() for child in self._children())

    def _depends_on_batch(self) -> bool:
        parts = self._children()
        return self._mixes or self._uses_global_generator() or any(part._depends_on_batch() for part in parts)

    def _plans_across_batches(self) -> bool:
        """Whether several batches may share a plan. A user's class might look at its whole batch."""
        parts = all(child._plans_across_batches() for child in self._children())
        return parts and self._is_all_ours() and not self._depends_on_batch()

    def _has_views(self) -> bool:
        return any(child._has_views() for child in self._children())

    def _is_all_ours(self) -> bool:
        is_ours = type(self).__module__.startswith("gpuaug.")
        return is_ours and all(child._is_all_ours() for child in self._children())

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None:
        for child in self._children():
            dtype = child._dtype_after(dtype)
        return dtype

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        """The most of each image's resolution that this step keeps; `None` if the next step decides."""
        return np.ones(len(size))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ and name != "training" and not name.startswith("_"):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed: batches are planned ahead, so "
                "transforms are immutable. Make a new one, and assign it to loader.transform between epochs."
            )
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return self._shown


class RandomTransform(Transform):
    """A transform that each sample gets with probability `p`."""

    _takes_bands = True
    """Whether it takes images that are neither RGB nor grey."""

    def __init__(self, p: float = 1.0) -> None:
        super().__init__()
        self.p = arguments.probability(p)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if not self._takes_bands:
            plan.refuse_bands(type(self).__name__)
        if self.p == 1:
            self._plan_chosen(plan, draws)
        else:
            with plan.only(draws.chance(self.p)):
                self._plan_chosen(plan, draws)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        raise NotImplementedError


def plan_in_turn(transforms: Sequence[Transform], plan: Plan, draws: Draws) -> None:
    for transform in transforms:
        own = branch(draws)
        if not plan.views:
            transform._plan(plan, own)
            continue
        for view in plan.views:
            transform._plan(view.plan, for_views(own, view.numbers))
