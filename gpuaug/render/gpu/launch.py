"""How a kernel is declared, given its tables, and launched."""

import inspect
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuaug import _cuda

Value: TypeAlias = tl.tensor

_launched: set[tuple[object, ...]] = set()
_first_launch = threading.Lock()


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, with no variants for particular numbers or alignments: new sizes never recompile."""
    parameters = inspect.signature(function).parameters
    varying = [name for name, parameter in parameters.items() if parameter.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=varying, do_not_specialize_on_alignment=varying)


def send(whole: np.ndarray, real: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """Two tables as flat int64 and float32 on the device, by one copy that the host does not wait for."""
    split = 8 * whole.size
    staged = _cuda.staging(split + 4 * real.size, device)
    host = staged.numpy()
    host[:split].view(np.int64)[:], host[split:].view(np.float32)[:] = whole.ravel(), real.ravel()
    sent = _cuda.upload(staged, device)
    return sent[:split].view(torch.int64), sent[split:].view(torch.float32)


def launch(function: Any, programs: int, out: Tensor, *arguments: Tensor | int, **constants: Any) -> None:
    """Run a kernel on the current stream. `out`, its first argument, is all that it writes."""
    # Triton has no lock of its own, and two threads would compile and load one variant at once.
    variant = (function.__name__, out.device, out.dtype, *constants.values())
    with _cuda.current(out.device), nullcontext() if variant in _launched else _first_launch:
        function[(programs,)](out, *arguments, **constants)
    _launched.add(variant)


@triton.jit
def whole_number(row: Value, column: tl.constexpr) -> Value:
    return tl.load(row + column).to(tl.int32)
