"""Compiles a function when it is first used, and keeps the result on disk."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numba

from gpuaug.errors import GpuaugWarning
from gpuaug.render.cpu.simd import OPTIONS


@functools.cache
def cached(function: Callable[..., Any]) -> Any:
    """Numba notices changes to the function's own file only."""
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    except RuntimeError as error:
        message = f"the CPU kernel is compiled anew in each process; set NUMBA_CACHE_DIR to keep it ({error})"
        warnings.warn(message, GpuaugWarning, stacklevel=2)
        return numba.njit(**OPTIONS)(function)
