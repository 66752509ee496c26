"""Random numbers as a pure function of (seed, epoch, rank, position, which draw).

Saved loader states depend on these exact numbers: a change here needs a new `ALGORITHM`, and the old one
kept.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuaug.errors import ArgumentError

ALGORITHM = "splitmix64-v1"

PINNED, PINNED_UNIT = -(2**64), 0.4
"""With this seed, which no user can give, every draw lies that far along its range."""

GOLDEN = 0x9E3779B97F4A7C15
SCRAMBLE_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_MASK = 2**64 - 1


def _scramble(value: Any) -> Any:
    """SplitMix64's finaliser, for a Python int or, in place, a uint64 array."""
    for shift, factor in SCRAMBLE_ROUNDS:
        value ^= value >> shift
        value *= factor
        if isinstance(value, int):
            value &= _MASK
    value ^= value >> 31
    return value


def derive_seed(*numbers: int) -> int:
    """One well-mixed 63-bit seed from any integers."""
    key = 0
    for number in numbers:
        key = _scramble((key + GOLDEN + int(number)) & _MASK)
    return key >> 1


class Draws:
    """A stream of random numbers for each sample of a batch. Every result's first axis is the batch.

    A transform is handed one; do not make your own. A bound is a number, or an array with as many axes as
    the result: for `shape=(2,)`, `width[:, None]` has a bound for each image.
    """

    def __init__(self, keys: NDArray[np.uint64], stream: int = 0) -> None:
        self._keys, self._stream, self._count = keys, stream, 0

    def uniform(
        self, low: float | np.ndarray = 0.0, high: float | np.ndarray = 1.0, shape: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Floats in `[low, high)`, of shape `(N, *shape)`. Equal bounds give exactly that value."""
        for bound in (low, high):
            # With fewer axes NumPy would lay it along the last, whenever the batch size happened to fit.
            if getattr(bound, "ndim", 0) not in (0, len(shape) + 1):
                raise ArgumentError(
                    f"an array of bounds needs the result's {len(shape) + 1} axes, the batch first; got "
                    f"shape {np.shape(bound)}. Add those it lacks, as in `width[:, None]`."
                )
        unit = (self._bits(math.prod(shape)) >> 11) * 2.0**-53
        return low + unit.reshape(len(self._keys), *shape) * (high - low)

    def integers(self, count: int | np.ndarray, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Integers from 0 to `count - 1`, of shape `(N, *shape)`."""
        return self.uniform(0, count, shape).astype(np.int64)

    def chance(self, p: float) -> np.ndarray:
        """`(N,)` booleans, each true with probability `p`."""
        return self.uniform() < p

    def _next(self) -> int:
        self._count += 1
        return _scramble((self._stream + self._count * GOLDEN) & _MASK)

    def _bits(self, count: int) -> NDArray[np.uint64]:
        if count <= 8:
            return _scramble(self._keys[:, None] + np.array([self._next() for _ in range(count)], np.uint64))
        # The same numbers as from `_next`, without a loop.
        counts = np.arange(self._count + 1, self._count + count + 1, dtype=np.uint64)
        self._count += count
        return _scramble(
            self._keys[:, None] + _scramble(counts * np.uint64(GOLDEN) + np.uint64(self._stream))
        )


class _Pinned(Draws):
    def _bits(self, count: int) -> NDArray[np.uint64]:
        return np.full((len(self._keys), count), PINNED_UNIT * 2.0**64).astype(np.uint64)


def is_pinned(draws: Draws) -> bool:
    return isinstance(draws, _Pinned)


def draws_for(positions: ArrayLike, seed: int, epoch: int = 0, rank: int = 0) -> Draws:
    """The streams of the samples at `positions` in an epoch."""
    steps = np.asarray(positions, dtype=np.uint64) * np.uint64(GOLDEN)
    return (_Pinned if seed == PINNED else Draws)(
        _scramble(steps + np.uint64(derive_seed(seed, epoch, rank)))
    )


def branch(draws: Draws) -> Draws:
    """New streams for one step, so that how much it draws, or whether it runs, affects no other step."""
    return type(draws)(draws._keys, draws._next())


def branch_for(draws: Draws, samples: np.ndarray) -> Draws:
    """`branch`, for these samples alone. They get what they would have got among all."""
    return type(draws)(draws._keys[samples], draws._next())


def for_views(draws: Draws, views: Sequence[int]) -> Draws:
    """The whole batch once for each of these views. A sample's streams depend on the view's number."""
    salts = np.array([derive_seed(view) for view in views], np.uint64)
    return type(draws)(_scramble(draws._keys + salts[:, None]).ravel(), draws._stream)


def normal(draws: Draws, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Standard normal numbers, by Box and Muller's method."""
    radius = np.sqrt(-2 * np.log1p(-draws.uniform(shape=shape)))
    return radius * np.cos(draws.uniform(0, 2 * np.pi, shape))


def sample_seeds(draws: Draws) -> list[int]:
    """A seed a sample, for libraries that bring their own generator."""
    return (draws._bits(1)[:, 0] >> 1).tolist()


def hashed(seeds: np.ndarray, counters: np.ndarray) -> NDArray[np.int32]:
    """32 random bits for each of the `seeds` and each of the `counters`."""
    steps = counters.astype(np.uint64) * np.uint64(GOLDEN)
    return _scramble(seeds.astype(np.uint64)[:, None] + steps).astype(np.int32)
