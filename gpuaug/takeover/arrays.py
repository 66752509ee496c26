"""What stands in for a NumPy array whose values have not been made.

C code reads an `ndarray`'s memory without asking, also a subclass's. So a stand-in is no `ndarray` and has no
memory: `isinstance` takes it for one, and whoever wants values must ask it, and gets the real array's.
Only code that asks is given one (`array_use.py`), and `functions.py` asks on behalf of OpenCV and torch.
"""

import gc
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpuaug.targets.trees import ATOMS, replaced

# With these, NumPy would make a view that keeps the stand-in alive. Without them, it calls `__array__`.
_HIDDEN = {"__array_interface__", "__array_struct__"}
_METHODS = {"astype", "copy", "squeeze", "swapaxes", "transpose"}
_LEAVES = ATOMS | {np.ndarray}
_DEEPEST = 4


def _asking(function: Any) -> Callable[..., Any]:
    return lambda self, *args: answer(function, (self, *args), {})


class ArrayStandIn(NDArrayOperatorsMixin):
    """A subclass says what it can answer without the values. Its own attributes are set through `vars`."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def realised(self, how: str) -> np.ndarray:
        """The array that it stands for, which is always the same one."""
        raise NotImplementedError

    def fact(self, name: str) -> Any:
        """Its `shape`, `ndim` or `dtype`."""
        raise NotImplementedError

    def later(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A stand-in for the result of this call, or `NotImplemented` if the call needs the values."""
        raise NotImplementedError

    shape = property(lambda self: self.fact("shape"))
    ndim = property(lambda self: self.fact("ndim"))
    dtype = property(lambda self: self.fact("dtype"))
    size = property(lambda self: math.prod(self.shape))

    def __getattr__(self, name: str) -> Any:
        if name in _HIDDEN or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if name in _METHODS:
            return lambda *args, **kwargs: answer(getattr(np.ndarray, name), (self, *args), kwargs)
        return self.transpose() if name == "T" else getattr(self.realised(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.realised(name), name, value)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return (np.array if copy else np.asarray)(self.realised("as an array"), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return answer(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        result = answer(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)
        return kwargs["out"][0] if len(kwargs.get("out", ())) == 1 else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.realised("pickled").__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self.copy("K")

    __getitem__, __setitem__, __contains__ = map(
        _asking, (operator.getitem, operator.setitem, operator.contains)
    )
    __iter__, __bool__, __int__, __float__, __bytes__ = map(_asking, (iter, bool, int, float, bytes))
    __repr__, __str__, __format__, __dir__ = map(_asking, (repr, str, format, dir))


def first_stand_in(values: Any) -> ArrayStandIn | None:
    """Among some arguments, or in a list that is one of them."""
    for value in values:
        for each in value if type(value) in (list, tuple) else (value,):
            if issubclass(type(each), ArrayStandIn):
                return each
    return None


def answer(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `function`, later if that is possible, and otherwise now and with the real arrays."""
    first = first_stand_in(args)
    if first is not None and (result := first.later(function, args, kwargs)) is not NotImplemented:
        return result
    return with_arrays(function, *args, **kwargs)


def with_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _LEAVES.issuperset(map(type, (*args, *kwargs.values()))):
        args, kwargs = realised((args, kwargs), getattr(function, "__name__", "a step that runs in place"))
    return function(*args, **kwargs)


def realised(tree: Any, how: str) -> Any:
    return replaced(tree, ArrayStandIn, lambda stand_in: stand_in.realised(how))


def is_refusal(error: Exception) -> bool:
    """Whether C code has refused a stand-in, which `array_use.py` should have foreseen."""
    words = [kind.__name__ for kind in ArrayStandIn.__subclasses__()]
    return any(word in str(error) for word in (*words, "is not a numpy array"))


def give_to_holders(old: Any, new: Any, depth: int = 0) -> None:
    """Whoever has kept `old` gets `new`, for a stand-in cannot turn into an array. This searches the heap."""
    wanted = id(old)  # A comprehension would put `old` in a cell, which is a holder and would be changed.
    for holder in gc.get_referrers(old):
        if isinstance(holder, tuple) and depth < _DEEPEST:
            entries = [new if id(entry) == wanted else entry for entry in holder]
            give_to_holders(holder, tuple.__new__(type(holder), entries), depth + 1)
        elif isinstance(holder, types.CellType):
            holder.cell_contents = new
        elif isinstance(holder, list):
            holder[:] = [new if id(entry) == wanted else entry for entry in holder]
        else:
            held = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            for key in [key for key, entry in held.items() if id(entry) == wanted]:
                held[key] = new
