"""Steps that leave the pixels alone: which boxes to keep, and the form in which targets come out."""

import math
from typing import Any

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import BOX_FORMATS, BoxFilter, Clamp, Reformat
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform


class _BoxStep(Transform):
    def _detail_needed(self, size: np.ndarray) -> None:
        return None


class FilterBoxes(_BoxStep):
    """Drop boxes, with their labels, masks and keypoints, that end the chain too small or too hidden.

    Wherever it stands, it judges the final boxes. A chain without it drops a box only when clipping leaves
    less than a pixel of it.

    Args:
        min_size: The shortest side, in output pixels.
        min_area: The smallest area, in output pixels.
        min_visibility: The least share of the original box that must still show.
        max_aspect: The most that the longer side may be, in shorter sides.
    """

    def __init__(
        self,
        min_size: float = 1.0,
        min_area: float = 0.0,
        min_visibility: float = 0.0,
        max_aspect: float | None = None,
    ) -> None:
        super().__init__()
        self.min_size = arguments.number("min_size", min_size, 0)
        self.min_area = arguments.number("min_area", min_area, 0)
        self.min_visibility = arguments.number("min_visibility", min_visibility, 0, 1)
        self.max_aspect = None if max_aspect is None else arguments.number("max_aspect", max_aspect, 1)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        limits = (self.min_size, self.min_area, self.min_visibility, self.max_aspect or math.inf)
        plan.trace.history.append(BoxFilter(plan.active, *limits))


class SanitizeBoundingBoxes(FilterBoxes):
    """`FilterBoxes` with torchvision's arguments. Declare other per-box keys with `Compose(per_box=)`."""

    def __init__(
        self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: str | None = "default"
    ) -> None:
        super().__init__(arguments.number("min_size", min_size, 1), arguments.number("min_area", min_area, 1))
        arguments.labels_getter(labels_getter, "name other keys in Compose(per_box=)")


class ClampBoundingBoxes(_BoxStep):
    """Cut the boxes to the image, as torchvision does. Our own geometric steps do that already."""

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        if clamping_mode not in ("auto", "soft", "hard", None):
            raise ArgumentError(
                f'clamping_mode must be "auto", "soft", "hard" or None, not {clamping_mode!r}'
            )
        self.clamping_mode = clamping_mode

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if self.clamping_mode is not None:
            plan.trace.history.append(Clamp(plan.active, always=self.clamping_mode != "auto"))


class ConvertBoundingBoxFormat(_BoxStep):
    """Give the boxes as "XYXY", "XYWH" or "CXCYWH", in pixels, as torchvision does.

    Plain "boxes" go in as xyxy, and come out in this format too. Later steps still move them rightly.
    """

    def __init__(self, format: Any) -> None:
        super().__init__()
        self.format = str(getattr(format, "name", format)).upper()
        if self.format not in BOX_FORMATS:
            raise ArgumentError(f"format must be one of {BOX_FORMATS}, not {format!r}")

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.trace.history.append(Reformat(plan.active, BOX_FORMATS.index(self.format)))


class ToPureTensor(_BoxStep):
    """In a translated chain, makes `tv_tensors` come out as plain tensors."""

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.trace.unwraps = True
