"""What a finished plan hands to a renderer.

Images are numbered: the batch's own come first, and each stage appends those it makes.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuaug.plan.effects import Effect

WHITE = 1 - 1e-5
"""Above this, resampled bytes are 1. Rounding in the weights would make a white mask's `long()` 0."""
SOLID = -1
"""The `source` of a layer that is one colour."""

STEP_WIDTH = 7
"""A colour step is its `Colour` code and six numbers, or two for each plane if that is more."""

TO_LEVEL = 255.999
"""A value times this, rounded down, is its place in a curve. That is torchvision's way to 8 bits."""

GREY_CHROMA = 0.5 / 255
"""A pixel whose channels are closer than this would be grey in 8 bits."""

FLAT_RANGE = 1e-6
"""A narrower range is not stretched: resampling leaves a flat picture flat but for its rounding."""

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
    """Keys' cubic with a = -0.5, widened likewise. All cubics are clamped to 0-1 for uint8 sources."""
    OPENCV_CUBIC = 5
    """a = -0.75, over 4x4 pixels however much it shrinks."""
    PILLOW_CUBIC = 6
    """That of Pillow's warps: a = -1, likewise."""


CUBIC_A = (0.5, -0.25)
"""Keys' `a` for a cubic filter is `CUBIC_A[0] + CUBIC_A[1] * filter`."""


class Rim(IntEnum):
    """How a warped picture meets its fill, over the pixel that straddles its edge."""

    HARD = 0
    TORCHVISION = 1
    """Darkened towards the edge, and then blended."""
    BLENDED = 2
    """As if the fill were more pixels of the picture."""
    HOLES = 3
    """Hard, for a plane of floats with NaN in it. Only Triton draws it: see `render/maps.py`."""


class Colour(IntEnum):
    NONE = 0
    LINEAR = 1
    """(a gain for each plane, then an offset for each), not clamped."""
    GAIN = 2
    """(factor) on RGB, clamped."""
    HUE_SATURATION = 3
    """(turns, factor on S) in HSV."""
    VALUE = 4
    """(factor on V) in HSV."""
    GREY_BLEND = 5
    """(factor): 0 is the pixel's grey and 1 the pixel, clamped."""
    CONTRAST = 6
    """(factor, curve): 0 is the mean grey that the curve starts with and 1 the pixel, clamped."""
    GAMMA = 7
    """(exponent)."""
    TWO_LINES = 8
    """(threshold, a gain and an offset below it, a gain and an offset from it on), clamped."""
    POSTERISE = 9
    """(levels, step): which of so many equal ranges the value is in, times the step."""
    PICK = 10
    """(the channels that become R, G and B)."""
    HSV_SHIFT = 11
    """(turns, added to S unless the pixel is grey, added to V) in HSV."""
    STRETCH = 12
    """(-, curve): each channel's curve starts with a gain and an offset. Clamped."""
    LOOK_UP = 13
    """(-, curve): the curve's entry for the value's 8-bit level."""
    EQUALISE = 14
    """For planning only: it becomes a `Measure` and a look-up."""


ANY_BANDS = (Colour.NONE, Colour.GAIN, Colour.GAMMA, Colour.TWO_LINES, Colour.POSTERISE)
"""The steps that treat each value alike. Beside them, only `LINEAR` takes images that are not grey or RGB."""

CURVE = 2
"""The column of a step that holds its curve's number. A curve is 256 values for each of three channels."""


def planes_for(channels: int) -> int:
    """How many values a colour has. Grey is drawn as RGB."""
    return 3 if channels == 1 else channels


def step_width(planes: int) -> int:
    return max(STEP_WIDTH, 1 + 2 * planes)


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
    rim: np.ndarray  # (L,) how it blends into `colour` across the window's edge
    colour: np.ndarray  # (L, planes)
    steps: np.ndarray  # (L, S, step_width)
    channels: int = 3  # of the result; with one, only red is kept
    as_bytes: bool = False  # for a pass that is not the last: RGB bytes in place of float planes
    tables: Any = None  # all this as the fused kernels read it, if `render.tables` has prepared it

    def __len__(self) -> int:
        return len(self.size)

    @property
    def has_bands(self) -> bool:
        """Whether it is neither grey nor RGB."""
        return self.channels not in (1, 3)

    def part(self, start: int, stop: int) -> "Pass":
        """The pass that draws images `start:stop` alone."""
        layers = slice(self.first[start], self.first[stop])
        per_layer = {name: getattr(self, name)[layers] for name in LAYER_FIELDS}
        first = self.first[start : stop + 1] - layers.start
        return replace(self, size=self.size[start:stop], first=first, tables=None, **per_layer)

    def repeated(self, times: int, sources: int) -> "Pass":
        """The whole pass `times` over. Each repeat reads the next `sources` images."""
        per_layer: dict[str, Any] = {
            name: np.concatenate([getattr(self, name)] * times) for name in LAYER_FIELDS
        }
        repeat = np.arange(times)[:, None]
        per_layer["source"] = np.where(self.source == SOLID, SOLID, self.source + sources * repeat).ravel()
        first = np.append(self.first[:-1] + len(self.source) * repeat, times * len(self.source))
        return replace(self, size=np.tile(self.size, (times, 1)), first=first, tables=None, **per_layer)

    @cached_property
    def reach(self) -> np.ndarray:
        """`(L, 2)`: the most source pixels that an output pixel reads along x and along y."""
        radius = np.where(self.filter >= Filter.BICUBIC, 2, 1)[:, None] * self.support
        taps = np.where(self.filter[:, None] <= Filter.NEAREST, 1, np.ceil(2 * radius - 1e-6))
        return np.minimum(taps, self.window[:, 2:] - self.window[:, :2]).astype(np.int64)


LAYER_FIELDS = tuple(field.name for field in fields(Pass)[2:-3])
"""Those with a row for each layer."""


@dataclass(frozen=True)
class Operation:
    """Pixel work with no fused form: an `Effect`, or `function(samples, *batches)`, which gives a like batch.

    A function gets one batch for each column of `inputs`, and one call for each size of image. Effects and
    our own functions can be pickled, so that a worker can plan them.
    """

    inputs: np.ndarray  # (N, K) numbers of images
    samples: np.ndarray  # (N,) whose they are
    function: Callable[..., Any] | Effect


@dataclass(frozen=True)
class Measure:
    """Make the next curves: one from each of these images, for a step of this kind."""

    images: np.ndarray
    kind: Colour


@dataclass(frozen=True)
class Curves:
    """The next curves, which were known on the host."""

    values: np.ndarray  # (N, 3, 256)


@dataclass(frozen=True)
class Patches:
    """The next images, which were made on the host."""

    values: np.ndarray  # their planes of float32, end to end
    size: np.ndarray  # (N, 2) width, height
    channels: int


Stage = Pass | Operation | Measure | Curves | Patches


class Part(NamedTuple):
    """A run of `length` results: one view of the pictures at `path`. Unless 0, each has so many `frames`."""

    path: tuple[Hashable, ...]
    view: int
    frames: int
    length: int


@dataclass(frozen=True)
class Program:
    stages: tuple[Stage, ...]
    final: Pass | np.ndarray
    """The last pass, or the numbers of images of one size that already are the result."""
    image_count: int
    view_count: int = 0
    """Unless 0, the result is the whole batch this many times, one view after another."""
    clips_input: bool = False
    """Whether a step cuts the images' values off at 1 while they are still in their own unit."""
    keeps_unit: bool = True
    """Whether the result still is."""
    parts: tuple[Part, ...] = ()
    """If samples have several pictures, the result is these, one after another."""

    @property
    def passes(self) -> list[Pass]:
        return [stage for stage in (*self.stages, self.final) if isinstance(stage, Pass)]

    @property
    def curve_count(self) -> int:
        measured = sum(len(stage.images) for stage in self.stages if isinstance(stage, Measure))
        return measured + sum(len(stage.values) for stage in self.stages if isinstance(stage, Curves))

    @cached_property
    def intermediate_values(self) -> int:
        passes = (stage for stage in self.stages if isinstance(stage, Pass))
        return sum(job.channels * int(job.size.prod(axis=1).sum()) for job in passes)
