"""Finds out whether a plain function moves pixels, which would leave the targets behind.

Each real call is watched for the torch operations that it applies to the images. That needs no values, so
the host never waits. Only when a call takes a new way that is not purely pixel by pixel is the function tried
on marked pictures.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Beside torch's pointwise operations, these cannot take a pixel elsewhere.
_IN_PLACE = {
    *("shape", "size", "dim", "ndim", "numel", "len", "dtype", "device", "is_cuda", "is_floating_point"),
    *("clone", "contiguous", "detach", "to", "type", "type_as", "float", "double", "half", "byte"),
    *("mean", "std", "var", "sum", "min", "max", "amin", "amax", "rsub", "rdiv", "rpow", "and", "or"),
    *("rand_like", "randn_like", "zeros_like", "ones_like", "empty_like", "full_like", "new_tensor"),
    *("uniform", "normal", "bernoulli", "poisson", "masked_fill", "fill", "zero", "invert"),
}
_MOVING = {"flip", "fliplr", "flipud", "roll", "rot90", "grid_sample", "transpose", "swapaxes", "mT"}
_BACKGROUND, _MARK = (0.15, 0.25, 0.2), (0.7, 0.9, 0.6)
_TRIED_VALUES, _FEWEST_TRIALS, _MOST_TRIALS, _JUDGED_IMAGES = 1 << 24, 3, 32, 16

Run = Callable[[int, Tensor], Tensor]
"""Calls the function on a batch, with the global generators seeded."""


class Watch(TorchFunctionMode):
    """Notes the names of the operations on tensors as large as one plane of `images`."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self._least = images.shape[-2] * images.shape[-1]
        self.names: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling() and self._holds_planes((*args, *kwargs.values())):
            name = getattr(func, "__name__", "")
            if name == "__get__":  # a property, such as `mT`
                name = getattr(func.__self__, "__name__", name)
            elif name == "__setitem__" and not isinstance(args[2], Tensor):
                name = "fill"
            self.names.add(name.strip("_"))
        return func(*args, **kwargs)

    def _holds_planes(self, values: Iterable[Any]) -> bool:
        return any(
            value.numel() >= self._least
            if isinstance(value, Tensor)
            else isinstance(value, list | tuple) and self._holds_planes(value)
            for value in values
        )

    @property
    def way(self) -> frozenset[str] | None:
        """The operations that might move pixels, or `None` if all are known not to.

        It is empty for a function that cannot be watched, such as a compiled one.
        """
        doubtful = frozenset(name for name in self.names if not _keeps_places(name))
        return doubtful if doubtful or not self.names else None


@functools.cache
def _keeps_places(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads: list[str] = getattr(packet, "overloads", list)()
    return name in _IN_PLACE or any(torch.Tag.pointwise in getattr(packet, each).tags for each in overloads)


def moves_pixels(run: Run, seed: int, way: frozenset[str], like: Tensor, device: torch.device) -> bool:
    """Try a function on batches like the real one. The first trial has its `seed`, and so takes its `way`."""
    marks = torch.from_numpy(_marks(len(like), *like.shape[2:])).to(device)
    blank, marked, full = (_painted(where, like) for where in (marks & False, marks, marks | True))

    def result(seed: int, images: Tensor) -> Tensor:
        return run(seed, images.clone())[:_JUDGED_IMAGES].float()

    # A function with a generator of its own differs from call to call.
    noise = _difference(result(seed, blank), result(seed, blank)).mean()
    watch, marks = Watch(like), marks[:_JUDGED_IMAGES]
    for trial in range(seed, seed + min(max(_TRIED_VALUES // like.numel(), _FEWEST_TRIALS), _MOST_TRIALS)):
        with watch:
            seen = run(trial, marked.clone())
        base = result(trial, blank)
        effect, most = _difference(seen[:_JUDGED_IMAGES], base), _difference(result(trial, full), base)
        if _have_moved(marks[:, 0], effect, most, noise):
            return True
    # What only the real call did depends on its pixels or on the function's own state.
    return bool((way - watch.names) & _MOVING)


def _have_moved(marks: Tensor, effect: Tensor, most: Tensor, noise: Tensor) -> bool:
    """Whether marks show where they were not, and also do not where they were.

    A blur only spreads them, and erasing only hides them. `most` is each pixel's effect if all is marked.
    """
    responds = most > 3 * noise + 1e-3
    gained = responds & ~marks & (effect > 0.6 * most)
    lost = responds & marks & (effect <= 0.02 * most + 1.5 * noise)
    enough = (0.05 * marks.sum((1, 2))).clamp_min(2)
    return bool(((gained.sum((1, 2)) >= enough) & (lost.sum((1, 2)) >= enough)).any())


def _difference(first: Tensor, second: Tensor) -> Tensor:
    return (first.float() - second).abs().nan_to_num(0, 0).amax(1)


def _marks(count: int, height: int, width: int) -> np.ndarray:
    """`(N, 1, H, W)`: an eighth of each picture, in squares that line up with a JPEG's blocks."""
    side = min(2 ** int(math.log2(max(min(height, width) // 6, 1))), 8)
    rows, columns = -(-height // side), -(-width // side)
    order = np.random.default_rng(0).random((count, rows * columns)).argsort(axis=1)
    squares = (order < max(rows * columns // 8, 3)).reshape(count, 1, rows, columns)
    return squares.repeat(side, axis=2).repeat(side, axis=3)[..., :height, :width].copy()


def _painted(marks: Tensor, like: Tensor) -> Tensor:
    background, mark = (
        torch.tensor(np.resize(colour, like.shape[1]), dtype=like.dtype, device=marks.device).view(-1, 1, 1)
        for colour in (_BACKGROUND, _MARK)
    )
    images = torch.where(marks, mark, background)
    # With black and white in every picture, a function that stretches the range treats them all alike.
    images[..., 0, 0], images[..., -1, -1] = 0, 1
    return images
