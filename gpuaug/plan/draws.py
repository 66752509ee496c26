"""Random numbers as a pure function of (seed, epoch, rank, position, which draw).

Saved loader states depend on these exact numbers: a change here needs a new `ALGORITHM`, and the old one
kept.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALGORITHM = "splitmix64-v1"

_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1


def _scramble(value: Any) -> Any:
    """SplitMix64's finaliser, for Python ints and uint64 arrays alike."""
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


def derive_seed(*numbers: int) -> int:
    """One well-mixed 63-bit seed from any integers."""
    key = 0
    for number in numbers:
        key = _scramble((key + _GOLDEN + int(number)) & _MASK)
    return key >> 1


class Draws:
    """A stream of random numbers for each sample of a batch. Every result's first axis is the batch."""

    def __init__(self, keys: NDArray[np.uint64]) -> None:
        self._keys = keys
        self._count = 0

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Floats in `[low, high)`, of shape `(N, *shape)`. Equal bounds give exactly that value."""
        unit = (self._bits(math.prod(shape)) >> 11) * 2.0**-53
        return low + unit.reshape(len(self._keys), *shape) * np.subtract(high, low)

    def integers(self, count: ArrayLike, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Integers from 0 to `count - 1`, of shape `(N, *shape)`."""
        return self.uniform(0, count, shape).astype(np.int64)

    def chance(self, p: float) -> np.ndarray:
        """`(N,)` booleans, each true with probability `p`."""
        return self.uniform() < p

    def _bits(self, count: int) -> NDArray[np.uint64]:
        counters = np.arange(self._count + 1, self._count + count + 1, dtype=np.uint64)
        self._count += count
        return _scramble(self._keys[:, None] + counters * np.uint64(_GOLDEN))


def draws_for(positions: ArrayLike, seed: int, epoch: int = 0, rank: int = 0) -> Draws:
    """The streams of the samples at `positions` in an epoch."""
    steps = np.asarray(positions, dtype=np.uint64) * np.uint64(_GOLDEN)
    return Draws(_scramble(steps + np.uint64(derive_seed(seed, epoch, rank))))


def branch(draws: Draws) -> Draws:
    """New streams for one step, so that how much it draws, or whether it runs, affects no other step."""
    return Draws(draws._bits(1)[:, 0])


def sample_seeds(draws: Draws) -> list[int]:
    """A seed a sample, for libraries that bring their own generator."""
    return (draws._bits(1)[:, 0] >> 1).tolist()
