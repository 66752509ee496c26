"""Holds torch's random numbers at the value at which `PINNED` holds ours, so that both draw one picture."""

import traceback
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gpuaug.plan.draws import PINNED_UNIT


def _uniform(result: Tensor, _: Tensor, low: float = 0.0, high: float = 1.0, **named: Any) -> Tensor:
    low, high = named.get("from", low), named.get("to", high)
    return result.fill_(low + PINNED_UNIT * (high - low))


def _integers(result: Tensor, *given: Any, **named: Any) -> Tensor:
    bounds = (*given, named.get("low"), named.get("high"))
    low, high = (0, *(int(bound) for bound in bounds if isinstance(bound, Integral)))[-2:]
    return result.fill_(low + int(PINNED_UNIT * (high - low)))


_PINS: dict[Any, Any] = {
    Tensor.uniform_: _uniform,
    torch.rand: lambda result, *_, **__: result.fill_(PINNED_UNIT),
    torch.randint: _integers,
    torch.randperm: lambda result, *_, **__: result.sort().values,
}


def _is_for_a_library() -> bool:
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(None)
    )
    return next(name for name in packages if name not in ("gpuaug", "torch")) in ("torchvision", "timm")


class PinnedTorch(TorchFunctionMode):
    """Pins the first `count` draws on this thread. A step that tries until it succeeds needs that limit.

    Without `pins_all`, only the steps of torchvision and timm are pinned, and the user's code draws as ever.
    """

    def __init__(self, count: int, pins_all: bool = True) -> None:
        super().__init__()
        self._left, self._pins_all = count, pins_all

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._left and func in _PINS and (self._pins_all or _is_for_a_library()):
            self._left -= 1
            return _PINS[func](result, *args, **(kwargs or {}))
        return result
