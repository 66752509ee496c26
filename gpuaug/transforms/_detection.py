"""The crops and the padding of the detection recipes."""

from collections.abc import Sequence

import numpy as np

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.draws import Draws, branch_for
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import expand_ranges
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Fill, Size
from gpuaug.transforms._base import Transform
from gpuaug.transforms._crop import crop

# torchvision tries for ever. With its default options, one sample in five million would need more than this.
_MOST_ROUNDS = 100


class RandomIoUCrop(Transform):
    """SSD's crop, as in torchvision: it overlaps some box by an IoU drawn from `sampler_options`.

    An option of 1 or more leaves the image whole, and so does having no box that any crop can satisfy. Boxes
    whose centres lie outside the crop are dropped.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale, self.max_scale = arguments.span(
            "(min_scale, max_scale)", (min_scale, max_scale), 0, 1
        )
        self.min_aspect_ratio, self.max_aspect_ratio = arguments.span(
            "(min_aspect_ratio, max_aspect_ratio)", (min_aspect_ratio, max_aspect_ratio), 0
        )
        options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if sampler_options is None else sampler_options
        if not arguments.is_sequence(options) or not len(options):
            raise ArgumentError(f"sampler_options must be a list of at least one IoU, not {options!r}")
        self.options = arguments.numbers("sampler_options", options, (len(options),))
        self.trials = arguments.whole("trials", trials)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if (seen := plan.boxes()) is None:
            raise InputError(
                'RandomIoUCrop needs boxes: give each image a target with "boxes". A dataset must pass them '
                "to the chain too, as torchvision's do for transforms= but not for transform=."
            )
        window, cropped = polygons.frame_boxes(plan.size), np.zeros(len(plan), bool)
        undecided = np.flatnonzero(plan.active & (np.bincount(seen.sample, minlength=len(plan)) > 0))
        for _ in range(_MOST_ROUNDS):
            if not len(undecided):
                break
            own = branch_for(draws, undecided)
            least_iou = np.array(self.options)[own.integers(len(self.options))]
            tries, allowed = self._propose(plan.size[undecided], own)
            allowed &= _best_ious(seen, undecided, tries) >= least_iou.clip(0)[:, None]
            found = allowed.any(axis=1) & (least_iou < 1)
            window[undecided[found]] = tries[:, found, allowed[found].argmax(axis=1)].T
            cropped[undecided[found]] = True
            undecided = undecided[~found & (least_iou < 1)]
        with plan.only(cropped):
            plan.keep_boxes(seen, _holds_centre(window[seen.sample].T, seen.boxes.T))
            crop(plan, window[:, :2], window[:, 2:] - window[:, :2])

    def _propose(self, size: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """xyxy windows as `(4, N, trials)`, and which of them have an allowed shape."""
        shares, places = draws.uniform(shape=(2, 2, self.trials)).transpose(1, 2, 0, 3)
        whole = size.T[..., None]
        width, height = sides = np.floor(
            whole * (self.min_scale + (self.max_scale - self.min_scale) * shares)
        )
        corner, aspect = np.floor((whole - sides) * places), width / height.clip(1)
        allowed = (self.min_aspect_ratio <= aspect) & (aspect <= self.max_aspect_ratio)
        return np.concatenate([corner, corner + sides]), allowed


def _holds_centre(window: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Both have x1, y1, x2 and y2 along their first axis."""
    centre = (boxes[:2] + boxes[2:]) / 2
    return np.all((window[:2] < centre) & (centre < window[2:]), axis=0)


def _best_ious(seen: CurrentBoxes, samples: np.ndarray, tries: np.ndarray) -> np.ndarray:
    """For each try, the highest IoU among the boxes whose centres it holds, or -1. Every sample has a box."""
    start, stop = np.searchsorted(seen.sample, (samples, samples + 1))
    owner, rows = expand_ranges(start, counts := stop - start)
    boxes, window = seen.boxes[rows].T[..., None], tries[:, owner]
    common = (np.minimum(boxes[2:], window[2:]) - np.maximum(boxes[:2], window[:2])).clip(0).prod(axis=0)
    union = (boxes[2:] - boxes[:2]).prod(axis=0) + (window[2:] - window[:2]).prod(axis=0) - common
    ious = np.where(_holds_centre(window, boxes), common / union.clip(1e-9), -1)
    return np.maximum.reduceat(ious, counts.cumsum() - counts)


class FixedSizeCrop(Transform):
    """The crop of large-scale jitter, as in torchvision's detection references.

    A larger image is cropped to `size`, at a place along its diagonal. A smaller one is padded on the right
    and at the bottom with `fill`: a level from 0 to 255, three of them, or "edge".
    """

    def __init__(self, size: Size, fill: Fill = 0) -> None:
        super().__init__()
        self.size = arguments.size(size)
        self.fill = arguments.fill(fill)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        size = np.array(self.size[::-1])
        corner = np.floor((plan.size - size).clip(0) * draws.uniform()[:, None])
        plan.warp(matrices.shift(-corner), size, fill=arguments.unit_fill(plan, self.fill))


class RandomSizeCrop(Transform):
    """DETR's crop. Each side is from `least` to `most` pixels, but no longer than the image's."""

    def __init__(self, least: int, most: int) -> None:
        super().__init__()
        self.least, self.most = least, most

    def _plan(self, plan: Plan, draws: Draws) -> None:
        least, most = plan.size.clip(max=self.least), plan.size.clip(max=self.most)
        size = least + draws.integers(most - least + 1, (2,))
        crop(plan, draws.integers(plan.size - size + 1, (2,)), size)


class PadBatch(Transform):
    """Pad all images on the right and at the bottom, to the batch's largest height and width.

    Args:
        stride: Both sides are rounded up to a multiple of this.
        fill: A level from 0 to 255, three of them, or "edge". After `Normalize`, 0 is the mean.
        pixel_mask: Add "pixel_mask", which is true where there is no padding, and "unpadded_size" (height,
            width) to each target dict.
    """

    def __init__(self, stride: int = 32, fill: Fill = 0, pixel_mask: bool = True) -> None:
        super().__init__()
        self.stride = arguments.whole("stride", stride)
        self.fill = arguments.fill(fill)
        self.pixel_mask = pixel_mask

    def _plan(self, plan: Plan, draws: Draws) -> None:
        unpadded, size = plan.size, -(-plan.size.max(axis=0) // self.stride) * self.stride
        still = matrices.shift(np.zeros(unpadded.shape))
        plan.warp(still, size, fill=arguments.unit_fill(plan, self.fill), clamps_boxes=False)
        if self.pixel_mask:
            plan.note_padding(unpadded)

    def _depends_on_batch(self) -> bool:
        return True
