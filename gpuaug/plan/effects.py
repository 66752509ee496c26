"""Pixel work that no pass can say, because it needs a pixel's neighbours or a random number for each.

An effect is plain data, and each of its arrays has a row for every sample. `render/eager/effects.py` applies
it with Kornia. `render/cpu/effects/` and `render/gpu/` have fast forms that give the same.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpuaug.plan.draws import hashed

NOISE_BITS = 16
"""Noise takes one of `2**NOISE_BITS` equally likely quantiles of the normal distribution."""

NOISE_FACTORS = (0x7FEB352D, 0x046CA68B)
"""The odd multipliers of the hash that picks the quantile. Both fit a signed 32-bit integer."""

NEGLIGIBLE_WEIGHT = 2e-6
"""The fast forms skip smaller weights, as most of a Gaussian's often are. It is 1/2000 of an 8-bit level."""

_RGB_TO_XYZ = [[0.412453, 0.35758, 0.180423], [0.212671, 0.71516, 0.072169], [0.019334, 0.119193, 0.950227]]
TO_XYZ = np.array(_RGB_TO_XYZ) / np.array([[0.95047], [1.0], [1.08883]])
"""From linear sRGB to CIE XYZ, in units of D65's white."""


@dataclass(frozen=True)
class Effect:
    def take(self, rows: np.ndarray) -> Self:
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Convolution(Effect):
    """Weigh each pixel's neighbours by `across` along the row, and then by `kernel`. Neither is flipped.

    All sides are odd. Past its rim, an image is mirrored about its outermost pixels.
    """

    across: np.ndarray  # (N, width)
    kernel: np.ndarray  # (N, height, width)
    clamps: bool = False
    keeps_rim: bool = False
    """Leave the outermost pixels as they were."""


@dataclass(frozen=True)
class Median(Effect):
    """Each channel's median in a square. Past its rim, an image repeats its outermost pixels."""

    side: np.ndarray  # (N,) odd


@dataclass(frozen=True)
class Clahe(Effect):
    """Contrast-limited adaptive histogram equalisation, of the L of CIELAB or of a grey image."""

    clip_limit: np.ndarray  # (N,)
    grid: tuple[int, int]  # columns, rows

    def tile(self, size: np.ndarray) -> np.ndarray:
        """The size of each image's tiles, as OpenCV chooses it. The image is mirrored to fill them."""
        is_uneven = (size % self.grid).any(axis=1, keepdims=True)
        return np.maximum(size // self.grid + is_uneven, 2)

    def most_per_level(self, tile: np.ndarray) -> np.ndarray:
        """Where the histograms of each image's tiles are clipped."""
        area = tile.prod(axis=1)
        return (self.clip_limit * area // 256).clip(1, area)


@dataclass(frozen=True)
class Jpeg(Effect):
    """Kornia's model of a JPEG with 4:2:0 chroma."""

    quality: np.ndarray  # (N,) from 1 to 100
    as_bgr: bool = False
    """Take red for blue, as happens when RGB is given to OpenCV's encoder."""

    @staticmethod
    def coded_size(size: np.ndarray) -> np.ndarray:
        """Whole blocks, with at least one repeated pixel: then further padding cannot change the result."""
        return (size // 16 + 1) * 16


@dataclass(frozen=True)
class Noise(Effect):
    """Add normal noise, which is a hash of the sample's `seed` and each value's channel, row and column."""

    seed: np.ndarray  # (N,)
    mean: np.ndarray  # (N,)
    sigma: np.ndarray  # (N,)
    clamps: bool = True
    per_channel: bool = True
    planes: int = 3

    def keys(self, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Random int32s, `(N, width)` and `(N, height, planes)`. A value hashes their XOR."""
        columns = hashed(self.seed, 2 * np.arange(width))
        rows = hashed(self.seed, 2 * np.arange(self.planes * height) + 1).reshape(-1, height, self.planes)
        return columns, rows if self.per_channel else rows[..., [0] * self.planes]


@dataclass(frozen=True)
class NoisePatches:
    """New images of NumPy's normal noise. They are made with the plan, so a worker can make them."""

    size: np.ndarray  # (N, 2) width, height
    seed: np.ndarray  # (N,)
    sigma: np.ndarray  # (N,)
    channels: int

    def values(self, samples: np.ndarray) -> np.ndarray:
        """The planes of these samples, end to end."""
        ends = (self.size[samples].prod(axis=1) * self.channels).cumsum()
        values = np.empty(ends[-1], np.float32)
        for part, sample in zip(np.split(values, ends[:-1]), samples.tolist(), strict=True):
            np.random.default_rng(self.seed[sample]).standard_normal(dtype=np.float32, out=part)
            if self.sigma[sample] != 1:
                part *= np.float32(self.sigma[sample])
        return values
