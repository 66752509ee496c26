"""A chain with its settings resolved: what both the loader and a plain call run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Program
from gpuaug.transforms._options import Options
from gpuaug.transforms._targets.carry import carry

if TYPE_CHECKING:
    from gpuaug.transforms._base import Transform


@dataclass(frozen=True)
class Recipe:
    transform: "Transform"
    options: Options
    dtype: torch.dtype

    @classmethod
    def of(cls, transform: "Transform", overrides: Options, dtype: torch.dtype = torch.float32) -> "Recipe":
        options = overrides.over(transform._options())
        return cls(transform, options, options.dtype or transform._dtype_after(None) or dtype)

    def plan(self, plan: Plan, draws: Draws) -> Program:
        self.transform._plan(plan, draws)
        if self.dtype == torch.uint8 and plan.normalised.any():
            raise ArgumentError("normalised images cannot be uint8; choose a float dtype")
        return plan.finish()

    def carry(
        self,
        plan: Plan,
        targets: list[dict[Any, Any]],
        names: list[str],
        device: torch.device | None,
        guarded: bool = True,
    ) -> list[dict[Any, Any]]:
        return carry(targets, plan, self.options, names, device, guarded)
