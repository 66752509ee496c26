"""What a finished plan hands to a renderer.

Images are numbered: the batch's own come first, and each stage appends those it makes.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

SOLID = -1
"""The `source` of a layer that is one colour."""

STEP_WIDTH = 7
"""A colour step is its `Colour` code and six numbers."""

GREY_WEIGHTS = (0.2989, 0.587, 0.114)
"""torchvision's, which do not quite sum to 1."""


class Filter(IntEnum):
    COPY = 0
    """Not resampled yet: every output pixel is a source pixel."""
    NEAREST = 1
    ALIASED = 2
    """Bilinear over 2x2 pixels, however much it shrinks."""
    BILINEAR = 3
    """A tent that widens as the image shrinks, as in Pillow."""
    BICUBIC = 4
    """Keys' cubic with a = -0.5, widened likewise; clamped to 0-1 for uint8 sources."""


class Colour(IntEnum):
    NONE = 0
    LINEAR = 1
    """(three gains, three offsets), not clamped."""
    GAIN = 2
    """(factor) on RGB, clamped."""
    HUE_SATURATION = 3
    """(turns, factor on S) in HSV."""
    VALUE = 4
    """(factor on V) in HSV."""
    GREY_BLEND = 5
    """(factor): 0 is the pixel's grey and 1 the pixel, clamped."""
    CONTRAST = 6
    """(factor): 0 is the mean grey of the layer's source and 1 the pixel, clamped."""
    GAMMA = 7
    """(exponent)."""


@dataclass(frozen=True)
class Pass:
    """N images to draw. Image `i` is its layers `first[i]:first[i + 1]`, painted in that order.

    A layer covers the pixels of `box` whose centres lie inside all its `edges`. It takes each centre through
    `matrix` into its source, clamps it to `window`, filters the window's pixels around it with weights that
    sum to 1, and runs its colour `steps`.
    """

    size: np.ndarray  # (N, 2) width, height
    first: np.ndarray  # (N + 1,)
    source: np.ndarray  # (L,) an image's number, or SOLID
    matrix: np.ndarray  # (L, 3, 3) from output to source
    window: np.ndarray  # (L, 4) whole xyxy in the source
    box: np.ndarray  # (L, 4) whole xyxy in the output
    edges: np.ndarray  # (L, E, 3) a*x + b*y + c >= 0; zeros where the box says it all
    filter: np.ndarray  # (L,)
    support: np.ndarray  # (L, 2) how far the filter is widened along the source's x and y
    faded: np.ndarray  # (L,) blends into `colour` across the window's rim, as torchvision's bilinear warps do
    colour: np.ndarray  # (L, 3)
    steps: np.ndarray  # (L, S, STEP_WIDTH)
    tables: Any = None  # all this as the fused kernels read it, if `render.tables` has prepared it

    def __len__(self) -> int:
        return len(self.size)

    def part(self, start: int, stop: int) -> "Pass":
        """The pass that draws images `start:stop` alone."""
        layers = slice(self.first[start], self.first[stop])
        per_layer = {name: getattr(self, name)[layers] for name in LAYER_FIELDS}
        return Pass(self.size[start:stop], self.first[start : stop + 1] - layers.start, **per_layer)

    @cached_property
    def reach(self) -> np.ndarray:
        """`(L, 2)`: the most source pixels that an output pixel reads along x and along y."""
        radius = np.where(self.filter == Filter.BICUBIC, 2, 1)[:, None] * self.support
        taps = np.where(self.filter[:, None] <= Filter.NEAREST, 1, np.ceil(2 * radius - 1e-6))
        return np.minimum(taps, self.window[:, 2:] - self.window[:, :2]).astype(np.int64)


LAYER_FIELDS = tuple(field.name for field in fields(Pass)[2:-1])
"""Those with a row for each layer."""


@dataclass(frozen=True)
class Operation:
    """Pixel work with no fused form: `function(samples, *batches)` gives a batch like its first.

    There is one batch for each column of `inputs`, and one call for each size of image. Our own functions
    can be pickled, so that a worker can plan them.
    """

    inputs: np.ndarray  # (N, K) numbers of images
    samples: np.ndarray  # (N,) whose they are
    function: Callable[..., Any]


@dataclass(frozen=True)
class Measure:
    """Take the mean grey of these images, for `Colour.CONTRAST`."""

    images: np.ndarray


@dataclass(frozen=True)
class Program:
    stages: tuple[Pass | Operation | Measure, ...]
    final: Pass | np.ndarray
    """The last pass, or the numbers of images that already are the result."""
    image_count: int

    @property
    def passes(self) -> list[Pass]:
        return [stage for stage in (*self.stages, self.final) if isinstance(stage, Pass)]

    def intermediate_pixels(self) -> int:
        return sum(int(stage.size.prod(axis=1).sum()) for stage in self.stages if isinstance(stage, Pass))
