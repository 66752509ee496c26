"""What `__getitem__` does with the results of an Albumentations chain, noted before they have values.

Each call is noted twice: as it was made, to be made for real if a value is needed after all, and as an
expression that the device half works out once for all the samples that share it.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug.takeover import arrays, pending
from gpuaug.takeover.expressions import ALL, HEIGHT, WIDTH, Expression
from gpuaug.targets.trees import replaced

_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
TORCH_DTYPES = {np.dtype(name): getattr(torch, name) for name in _NAMES}
NUMPY_DTYPES = {ours: theirs for theirs, ours in TORCH_DTYPES.items()}
_MOST_CONSTANTS = 64
_OPERATORS = {name: name for name in ("add", "sub", "mul", "truediv", "floordiv")}
_OPERATORS |= {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv"}
_OPERATORS |= {"floor_divide": "floordiv"}
_COMPARISONS = {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_COMPARISONS |= {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt"}
_COMPARISONS |= {"greater_equal": "ge"}
_PLAIN = {bool, int, float, str, type, torch.dtype}
_COPIES = {"clone", "tensor"}


class NeedsValuesError(Exception):
    """The call cannot be noted."""


@dataclass
class Value:
    """An array or a tensor that is yet to be made.

    Attributes:
        axes: Their lengths, with `HEIGHT` and `WIDTH` for the picture's.
        memory: Equal for values that may share theirs.
        is_stale: One of those has been changed in place, which `expression` does not know.
    """

    is_array: bool
    dtype: torch.dtype
    axes: tuple[int, ...]
    expression: Expression
    memory: object = None
    is_stale: bool = False

    def shape_at(self, size: Sequence[int]) -> tuple[int, ...]:
        """Its shape, where the picture has this height and width."""
        return tuple({HEIGHT: size[0], WIDTH: size[1]}.get(length, length) for length in self.axes)

    def model(self, shape: Sequence[int] | None = None) -> Any:
        """A tiny one of its kind. The real function, called with that, says what comes of it."""
        array = np.ones((1,) * len(self.axes) if shape is None else shape, NUMPY_DTYPES[self.dtype])
        return array if self.is_array else torch.from_numpy(array)


class _Part(NamedTuple):
    number: int


class Notes:
    """Serves one call of a chain. The first `values` are its results, and each noted call adds one."""

    def __init__(self, results: list[Value]) -> None:
        self.values = [replace(value, memory=object()) for value in results]
        self._calls: list[tuple[Any, Any, Any]] = []

    def add(self, function: Any, args: Any, kwargs: Any, promise: Any) -> Any:
        """Note a call with stand-ins of `promise`. Gives the one that it changes in place, if any."""

        def part(stand_in: Any) -> _Part:
            _require(stand_in.promise is promise and not self.values[stand_in.part].is_stale)
            return _Part(stand_in.part)

        is_simple = (
            not kwargs and isinstance(args[0], pending.Pending) and _PLAIN.issuperset(map(type, args[1:]))
        )
        marked: Any
        if is_simple:
            marked = (part(args[0]), *args[1:]), {}
        else:
            marked = _copied(replaced((args, kwargs), pending.Pending, part))
        name, changed = _without_change(pending.name_of(function), args, kwargs := dict(kwargs))
        _require(name in _RULES)
        if is_simple:
            old = self.values[args[0].part]
            value = _simple(name, function, old.is_array, old.dtype, old.axes, old.expression, *args[1:])
            value = replace(value, memory=value.memory and old.memory)
        else:
            given, named = replaced((args, kwargs), pending.Pending, lambda each: self.values[each.part])
            value = _RULES[name](name, function, given, named)
        if changed is not None:
            old = self.values[changed.part]
            _require((value.dtype, value.is_array) == (old.dtype, old.is_array))
            for other in self.values:
                other.is_stale |= other.memory is old.memory
            value = replace(value, memory=old.memory, is_stale=False)
        self._calls.append((function, *marked))
        self.values.append(value if value.memory else replace(value, memory=object()))
        return changed

    def replayed(self, results: list[Any]) -> list[Any]:
        """All the values, from the chain's real `results`."""
        for function, *marked in self._calls:
            args, kwargs = replaced(marked, _Part, lambda part: results[part.number])
            made = function(*args, **kwargs)
            results.append(args[0] if made is None else made)
        return results


@functools.lru_cache(1024, typed=True)
def _simple(
    name: str, function: Any, is_array: bool, dtype: Any, axes: Any, expression: Expression, *rest: Any
) -> Value:
    """Every sample makes the same calls, and most have one value and some numbers."""
    return _RULES[name](name, function, (Value(is_array, dtype, axes, expression, object()), *rest), {})


def _copied(value: Any) -> Any:
    """The user's code may go on to change an argument."""
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {name: _copied(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | Tensor):
        _require(type(value) in (np.ndarray, Tensor) and not getattr(value, "requires_grad", False))
        return value.clone() if isinstance(value, Tensor) else value.copy()
    return value


def _without_change(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[str, Any]:
    """The name of the call that makes a new value, and the stand-in that this one changes instead."""
    changed, bare = None, name.strip("_")
    if "out" in kwargs:
        out = kwargs.pop("out")
        _require(type(out) is tuple and out[0] is args[0])
        changed = args[0]
    elif bare == "setitem" or name == f"{bare}_":
        _require(bare in _OPERATORS or bare in ("setitem", "squeeze", "unsqueeze"))
        changed = args[0]
    elif name == f"__{bare}__" and bare[0] == "i" and bare[1:] in _OPERATORS:
        changed, bare = args[0], bare[1:]
    _require(not name.startswith("__") or _RULES.get(bare) in (_calculated, _chosen, _indexed))
    _require(changed is None or isinstance(changed, pending.Pending))
    return bare, changed


def _require(condition: Any) -> None:
    if not condition:
        raise NeedsValuesError


def _tried(function: Any, args: Any, kwargs: Any, shape: Sequence[int] | None = None) -> Any:
    args, kwargs = replaced((args, kwargs), Value, lambda value: value.model(shape))
    try:
        result = function(*args, **kwargs)
    except Exception as error:  # The real call will say what is wrong, if anything is.
        raise NeedsValuesError from error
    _require(type(result) is np.ndarray or (type(result) is Tensor and result.is_cpu))
    _require(not getattr(result, "requires_grad", False))
    return result


def _kind_of(model: Any) -> tuple[bool, torch.dtype]:
    is_array = type(model) is np.ndarray
    _require(model.dtype in (TORCH_DTYPES if is_array else NUMPY_DTYPES))
    return is_array, TORCH_DTYPES[model.dtype] if is_array else model.dtype


def _subject(args: Any, kwargs: Any) -> Value:
    """The first argument, if no other is a value."""
    _require(args and isinstance(args[0], Value))
    replaced((args[1:], kwargs), Value, lambda _: _require(False))
    return args[0]


def _arranged(name: str, function: Any, args: Any, kwargs: Any) -> Value:
    """Axes are moved, added or dropped. In the model, each axis is known by its length."""
    value = _subject(args, kwargs)
    lengths = [1 if length == 1 else axis + 2 for axis, length in enumerate(value.axes)]
    model = _tried(function, args, kwargs, lengths)
    order = tuple(None if length == 1 else length - 2 for length in model.shape)
    axes = tuple(1 if axis is None else value.axes[axis] for axis in order)
    return Value(*_kind_of(model), axes, ("arrange", value.expression, order), value.memory)


def _converted(name: str, function: Any, args: Any, kwargs: Any) -> Value:
    if args and type(args[0]) in (list, tuple):
        return _stacked(name, function, args, kwargs)
    value, model = _subject(args, kwargs), _tried(function, args, kwargs)
    _require(model.ndim == len(value.axes))
    is_array, dtype = _kind_of(model)
    memory = value.memory if dtype == value.dtype and name not in _COPIES else None
    return Value(is_array, dtype, value.axes, ("cast", value.expression, dtype), memory)


def _stacked(name: str, function: Any, args: Any, kwargs: Any) -> Value:
    values = args[0]
    _require(all(isinstance(each, Value) and each.axes == values[0].axes for each in values))
    _subject((values[0], *args[1:]), kwargs)
    _require(name == "stack" or function in (np.array, np.asarray))
    model = _tried(function, args, kwargs, [len(values) + 1] * len(values[0].axes))
    _require(model.ndim == len(values[0].axes) + 1)
    (is_array, dtype), axis = _kind_of(model), model.shape.index(len(values))
    axes = (*values[0].axes[:axis], len(values), *values[0].axes[axis:])
    return Value(is_array, dtype, axes, ("stack", axis, *(("cast", v.expression, dtype) for v in values)))


def _indexed(name: str, function: Any, args: Any, kwargs: Any) -> Value:
    """Whole axes, forwards or backwards, new ones, and one entry of an axis that is not the picture's."""
    value, index = _subject(args, kwargs), args[1] if type(args[1]) is tuple else (args[1],)
    _require(all(each is None or each is ... or type(each) in (int, slice) for each in index))
    left = len(value.axes) - sum(each is not None and each is not ... for each in index)
    _require(left >= 0 and index.count(...) < 2)
    at = index.index(...) if ... in index else len(index)
    lengths, entries, axes, flipped = iter(value.axes), list[Any](), list[int](), list[int]()
    for each in (*index[:at], *[slice(None)] * left, *index[at + 1 :]):
        length = 1 if each is None else next(lengths)
        if type(each) is int:
            _require(-length <= each < length)
        else:
            if value.is_array and each == slice(None, None, -1):
                flipped.append(len(axes) + 1)
            else:
                _require(each is None or each == slice(None))
            axes.append(length)
        entries.append(ALL if type(each) is slice else each)
    expression = ("index", value.expression, tuple(entries), tuple(flipped))
    return Value(value.is_array, value.dtype, tuple(axes), expression, value.memory)


def _operands(given: Sequence[Any]) -> tuple[Value, list[Any]]:
    """The first value, and all the operands. Those that are no values must be the same for every pixel."""
    _require(values := [each for each in given if isinstance(each, Value)])
    first = values[0]
    for each in given:
        if isinstance(each, Value):
            _require((each.axes, each.is_array) == (first.axes, first.is_array))
        elif type(each) not in (bool, int, float):
            kinds = (np.ndarray, np.generic, list, tuple) if first.is_array else Tensor
            _require(isinstance(each, kinds) and getattr(each, "is_cpu", True))
            _subject((first, each), {})
            shape = tuple(each.shape) if isinstance(each, Tensor) else np.shape(each)
            pairs = zip(reversed(shape), reversed(first.axes), strict=False)
            _require(len(shape) <= len(first.axes) and all(ours in (1, theirs) for ours, theirs in pairs))
            _require(np.prod(shape) <= _MOST_CONSTANTS)
    return first, list(given)


def _expression(operand: Any, dtype: torch.dtype) -> Expression:
    if isinstance(operand, Value):
        return ("cast", operand.expression, dtype)
    # torch works on halves in single precision, and NumPy does not.
    _require(dtype != torch.float16)
    numbers = np.asarray(operand)
    _require(numbers.dtype in TORCH_DTYPES)
    with np.errstate(all="ignore"):
        cast = numbers.astype(NUMPY_DTYPES[dtype])
    _require(dtype.is_floating_point or np.array_equal(cast, numbers))
    return ("constant", tuple(cast.ravel().tolist()), cast.shape, dtype)


def _calculated(name: str, function: Any, args: Any, kwargs: Any) -> Value:
    _require(len(args) == 2 and not kwargs and function not in (torch.equal, Tensor.equal))
    first, operands = _operands(args[::-1] if name not in _OPERATORS | _COMPARISONS else args)
    name = name if name in _OPERATORS | _COMPARISONS else name[1:]  # as in `__rsub__`
    operation = (_OPERATORS | _COMPARISONS)[name]
    is_array, dtype = _kind_of(_tried(getattr(operator, operation), operands, {}))
    common = _kind_of(_tried(operator.add, operands, {}))[1] if name in _COMPARISONS else dtype
    # Only NumPy lets an integer be divided by 0.
    _require(operation != "floordiv" or (type(operands[1]) is int and operands[1] != 0))
    return Value(is_array, dtype, first.axes, (operation, *(_expression(each, common) for each in operands)))


def _chosen(name: str, function: Any, args: Any, kwargs: Any) -> Value:
    """`where(condition, a, b)`, and `b[condition] = a`."""
    _require(len(args) == 3 and not kwargs and function is not Tensor.where)
    first, (condition, *choices) = _operands(args if name == "where" else (args[1], args[2], args[0]))
    _require(condition is first and first.dtype == torch.bool)
    if name == "where":
        is_array, dtype = _kind_of(_tried(function, args, {}))
    else:
        _require(type(choices[0]) in (bool, int, float))
        is_array, dtype = first.is_array, args[0].dtype
    expressions = (_expression(choice, dtype) for choice in choices)
    return Value(is_array, dtype, first.axes, ("where", first.expression, *expressions))


_RULES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("T", "moveaxis", "movedim", "permute", "rollaxis", "swapaxes", "transpose"), _arranged),
    **dict.fromkeys(("expand_dims", "squeeze", "unsqueeze"), _arranged),
    **dict.fromkeys(("array", "asarray", "ascontiguousarray", "astype", "copy"), _converted),
    **dict.fromkeys(("as_tensor", "clone", "contiguous", "detach", "from_numpy", "tensor"), _converted),
    **dict.fromkeys(("bool", "byte", "double", "float", "half", "int", "long", "to", "type"), _converted),
    **dict.fromkeys((*_OPERATORS, *_COMPARISONS, "radd", "rdiv", "rmul", "rsub", "rtruediv"), _calculated),
    "getitem": _indexed,
    "setitem": _chosen,
    "stack": _stacked,
    "where": _chosen,
}
_FACTS = {"device", "dim", "dtype", "is_cpu", "is_floating_point", "ndim", "ndimension", "requires_grad"}
_SIZES = {"__len__", "numel", "shape", "size"}


class NotedTensor(pending.PendingTensor):
    """Its `promise` is a `KeywordCall`, and its `part` the number of a value."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = pending.name_of(func), kwargs or {}
        given = (each for arg in args for each in (arg if type(arg) in (list, tuple) else (arg,)))
        first = next((each for each in given if isinstance(each, NotedTensor)), None)
        if first is not None and first.promise.results is None and func.__name__ != "__set__":
            value = first.promise.notes.values[first.part]
            if name in _FACTS | _SIZES and args[0] is first:
                shape = first.promise.shape_of(first.part) if name in _SIZES else (1,) * len(value.axes)
                return func(pending.hollow(value.dtype, shape), *args[1:], **kwargs)
            if (result := first.promise.later(func, args, kwargs)) is not NotImplemented:
                return result
        args, kwargs = arrays.realised((args, kwargs), name)
        return pending.with_real(func, args, kwargs, name)


class NotedArray(pending.Pending, arrays.ArrayStandIn):
    """The same for an array."""

    has_attributes = False

    def realised(self, how: str) -> np.ndarray:
        return self.promise.real(how, self.part)

    def fact(self, name: str) -> Any:
        if self.promise.results is not None:
            return getattr(self.realised(name), name)
        if name == "shape":
            return self.promise.shape_of(self.part)
        value = self.promise.notes.values[self.part]
        return len(value.axes) if name == "ndim" else NUMPY_DTYPES[value.dtype]

    def later(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.promise.later(function, args, kwargs)


def stand_in(promise: Any, part: int, value: Value) -> Any:
    made = NotedArray() if value.is_array else pending.hollow(value.dtype, (0,)).as_subclass(NotedTensor)
    vars(made).update(promise=promise, part=part, promised_dtype=value.dtype)
    return made
