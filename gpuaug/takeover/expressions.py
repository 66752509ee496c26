"""What was noted of a sample's results, as plain data that is worked out for many samples at once.

An expression is a tuple: the name of an operation, and its arguments. Its tensors have the samples first.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.render.canvas import Allocator
from gpuaug.render.memory import fresh

Expression = tuple[Any, ...]
HEIGHT, WIDTH = -1, -2
"""The lengths of axes that are known only once the sample is planned."""
ALL = ":"
"""In an index, a whole axis. A slice cannot be hashed."""


def results_in(expression: Expression) -> set[int]:
    """The numbers of the chain's results that it reads."""
    if expression[0] == "result":
        return {expression[1]}
    return set().union(*(results_in(part) for part in expression[1:] if _is_expression(part)))


def evaluate(
    expression: Expression,
    results: Mapping[int, Tensor | list[Tensor]],
    copies: bool,
    allocator: Allocator = fresh,
) -> Tensor:
    """`results` have the samples' tensors stacked or listed. With `copies`, it shares no memory with them."""
    stacked = {n: torch.stack(each) if isinstance(each, list) else each for n, each in results.items()}
    device = next(iter(stacked.values())).device
    operations = _OPERATIONS | {"cast": functools.partial(_cast, allocator=allocator)}

    @functools.cache
    def value_of(part: Expression) -> Tensor:
        name, *args = part
        if name == "result":
            return stacked[args[0]]
        if name == "constant":
            return _cuda.upload(torch.tensor(args[0], dtype=args[2], device="cpu").view(args[1]), device)
        function = operations.get(name) or getattr(operator, name)
        return function(*(value_of(arg) if _is_expression(arg) else arg for arg in args))

    value = value_of(expression)
    value_of.cache_clear()
    stacked.clear()  # `value_of` refers to itself, so only the collector would free them
    return value.clone(memory_format=torch.contiguous_format) if copies else value.contiguous()


def _is_expression(part: Any) -> bool:
    return type(part) is tuple and bool(part) and type(part[0]) is str and part[0] != ALL


def _cast(value: Tensor, dtype: torch.dtype, allocator: Allocator) -> Tensor:
    """On a CPU, the page faults of new memory would cost ten times what the cast does."""
    if value.dtype == dtype or not value.is_contiguous():
        return value.to(dtype)
    return allocator(value.numel(), dtype, value.device).view(value.shape).copy_(value)


def _arrange(value: Tensor, order: tuple[int | None, ...]) -> Tensor:
    """`order` has each new axis's old one, or `None`. Those that it leaves out have the length 1."""
    kept = [axis + 1 for axis in order if axis is not None]
    dropped = [axis for axis in range(1, value.ndim) if axis not in kept]
    entries = (*(None if axis is None else ALL for axis in order), *[0] * len(dropped))
    return _index(value.permute(0, *kept, *dropped), entries, ())


def _index(value: Tensor, entries: tuple[Any, ...], flipped: tuple[int, ...]) -> Tensor:
    value = value[(slice(None), *(slice(None) if entry == ALL else entry for entry in entries))]
    return value.flip(flipped) if flipped else value


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "arrange": _arrange,
    "index": _index,
    "stack": lambda axis, *values: torch.stack(values, axis + 1),
    "where": torch.where,
}
