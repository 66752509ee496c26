"""The chain that a translation gives. `interop/` makes it."""

import torch

from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms._compose import Compose


class Stepwise(Compose):
    """A translated chain: it resamples as often as torchvision would, and keeps torchvision's boxes."""

    _mask_fill = 0.0
    """NaN if the chain does not pad masks with one constant."""
    _dtype: torch.dtype | None = None

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.trace.keeps_torchvision_boxes, plan.trace.mask_fill = True, self._mask_fill
        plan.stepwise = True
        super()._plan(plan, draws)
        plan.stepwise = False

    def _get_name(self) -> str:
        return "Compose"  # as printed: the name that its user wrote

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None:
        return super()._dtype_after(dtype) or self._dtype
