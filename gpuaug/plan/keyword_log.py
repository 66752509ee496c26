"""What an Albumentations chain notes for its targets, beside the trace. The names are Albumentations'."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpuaug.plan.regions import repeated

# Albumentations works in float32, so it settles a tie by chance. We settle it as exact arithmetic would.
TIE = 1e-4


@dataclass(frozen=True)
class BoxParams:
    format: str
    label_fields: tuple[str, ...]
    min_area: float
    min_visibility: float
    min_width: float
    min_height: float
    max_accept_ratio: float | None
    clip: bool
    filter_invalid_bboxes: bool
    check_each_transform: bool

    def accepts(self, boxes: np.ndarray) -> np.ndarray:
        """Which xyxy boxes have an allowed size and shape."""
        width, height = (boxes[:, 2:] - boxes[:, :2]).T
        short, long = np.minimum(width, height), np.maximum(width, height)
        is_large = (width >= self.min_width - TIE) & (height >= self.min_height - TIE)
        is_large &= (short > TIE) & (width * height >= self.min_area - TIE)
        return is_large & (long / (self.max_accept_ratio or np.inf) <= short + TIE)


@dataclass(frozen=True)
class PointParams:
    format: str
    label_fields: tuple[str, ...]
    remove_invisible: bool
    check_each_transform: bool


@dataclass(frozen=True)
class Reading:
    """How Albumentations moves targets in one of the history's moves, if not by the pixels' own matrix."""

    boxes: np.ndarray
    points: np.ndarray
    ellipse: bool = False
    """Whether the new box is round the ellipse in the old one, and not round its corners."""
    drops_boxes_outside: bool = False
    masks_lag: bool = False
    """Whether masks are sampled at each pixel's corner, as OpenCV's `INTER_NEAREST` resizes them."""


@dataclass(frozen=True)
class Check:
    """Clip and filter here. One that is not `final` is skipped without `check_each_transform`."""

    active: np.ndarray
    final: bool


@dataclass(frozen=True)
class Holes:
    """`(N, H, 4)` whole xyxy rectangles that were painted over; unused ones are empty."""

    active: np.ndarray
    boxes: np.ndarray


@dataclass
class KeywordLog:
    """What a chain's targets are called, and what happened to them.

    Attributes:
        kinds: What each keyword holds: "bboxes", "keypoints", "mask" or "masks".
        transposes_masks: Whether masks with channels come out with those first.
        readings: By position in the history.
        events: Each with the number of the history's entries that came before it.
    """

    kinds: dict[str, str] = field(default_factory=dict)
    boxes: BoxParams | None = None
    points: PointParams | None = None
    transposes_masks: bool = False
    readings: dict[int, Reading] = field(default_factory=dict)
    events: list[tuple[int, Check | Holes]] = field(default_factory=list)

    def repeated(self, times: int) -> "KeywordLog":
        readings = {place: repeated(reading, times) for place, reading in self.readings.items()}
        events = [(place, repeated(event, times)) for place, event in self.events]
        return replace(self, kinds=dict(self.kinds), readings=readings, events=events)
