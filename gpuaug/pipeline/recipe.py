"""A chain with its settings resolved, and the place in a run that decides a batch's draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch

from gpuaug.errors import ArgumentError
from gpuaug.options import Options
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Program


class Chain(Protocol):
    """What the pipeline asks of a `Transform`."""

    def parameters(self) -> Iterator[torch.nn.Parameter]: ...
    def _plan(self, plan: Plan, draws: Draws) -> None: ...
    def _options(self) -> Options: ...
    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None: ...
    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None: ...
    def _depends_on_batch(self) -> bool: ...
    def _plans_across_batches(self) -> bool: ...
    def _is_all_ours(self) -> bool: ...
    def _uses_global_generator(self) -> bool: ...


class BatchPosition(NamedTuple):
    """Where a batch stands: its `step` in the epoch, and the position of its first sample."""

    seed: int
    epoch: int
    rank: int
    step: int
    start: int


@dataclass(frozen=True)
class Recipe:
    """See `carry` for `guarded`. With `crops`, plans say which region of each file they need."""

    transform: Chain
    options: Options
    dtype: torch.dtype
    moves_targets: bool = True
    guarded: bool = True
    crops: bool = False

    @classmethod
    def of(cls, transform: Chain, overrides: Options, dtype: torch.dtype = torch.float32) -> "Recipe":
        options = overrides.over(transform._options())
        return cls(transform, options, options.dtype or transform._dtype_after(None) or dtype)

    @cached_property
    def _depends_on_batch(self) -> bool:
        return self.transform._depends_on_batch()

    def plan(self, plan: Plan, draws: Draws) -> Program:
        plan.depends_on_batch = self._depends_on_batch
        self.transform._plan(plan, draws)
        if self.dtype == torch.uint8 and any(end.normalised.any() for end in plan.ends):
            raise ArgumentError("normalised images cannot be uint8; choose a float dtype")
        return plan.finish()
