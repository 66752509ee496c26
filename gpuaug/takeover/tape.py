"""Runs the user's code, such as a `collate_fn`, on images that are planned but not yet rendered.

The code gets tensors that have their shape and dtype, but no values. What it asks of torch is noted, and the
device half does that later. If it needs a value, the batch is rendered on the host there and then.
"""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate, default_convert

from gpuaug import _private
from gpuaug.interop.patches import names_in
from gpuaug.interop.timm_collate import is_fast_collate, stacking_collate
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.jobs import Job, render_on_host
from gpuaug.pipeline.placeholders import Computed, Deferred, Placeholder, Rendered, Values
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import pending
from gpuaug.targets.masks import InstanceMasks
from gpuaug.targets.semantic import SemanticMasks
from gpuaug.targets.table import Packed, Table
from gpuaug.targets.trees import ATOMS, replaced

_CPU = torch.device("cpu")
_FACTS = {"shape", "size", "dim", "ndim", "ndimension", "numel", "__len__", "dtype", "is_floating_point"}
_FACTS |= {"device", "is_cpu", "is_cuda", "layout", "is_nested", "is_sparse", "requires_grad", "element_size"}
# These draw nothing at random, give one tensor, and mean the same on every device.
_ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "pow", "neg", "abs", "clamp", "clip", "round", "lerp"}
_IN_PLACE = {form.format(name) for name in _ARITHMETIC for form in ("{}_", "__i{}__")}
_IN_PLACE |= {"__setitem__", "copy_", "fill_"}
_DEFERRED = _IN_PLACE | {form.format(name) for name in _ARITHMETIC for form in ("{}", "__{}__", "__r{}__")}
_DEFERRED |= {"stack", "cat", "concat", "roll", "flip", "clone", "contiguous", "detach", "pad", "interpolate"}
_DEFERRED |= {
    "__getitem__",
    "index_select",
    "permute",
    "transpose",
    "squeeze",
    "unsqueeze",
    "reshape",
    "view",
}
_DEFERRED |= {"flatten", "expand", "repeat", "to", "float", "half", "bfloat16", "long", "byte", "__rdiv__"}
# These two are wrapped in a way that cannot be pickled.
_SAME: dict[Any, Any] = {Tensor.__pow__: Tensor.pow, Tensor.__ipow__: Tensor.pow_}


class Tape:
    """Serves one batch, whose `jobs` are planned.

    Args:
        inputs: Gives the jobs' images, with every file read, if they must be rendered on the host.

    Attributes:
        touched: What the user's code did that needed the values, if anything.
        planning: The seconds that it took to plan the jobs, if whoever did that says so.
    """

    def __init__(self, inputs: Callable[[], Inputs], jobs: Sequence[Job], position: BatchPosition) -> None:
        self.inputs, self.jobs, self._position = inputs, jobs, position
        self._calls: list[Computed] = []
        self._given: weakref.WeakValueDictionary[Placeholder, Tensor] = weakref.WeakValueDictionary()
        self._values: Values | None = None
        self.touched: str | None = None
        self.planning = 0.0

    def images(self, number: int, kind: type[Tensor]) -> list[Rendered]:
        """A placeholder for each of a job's images."""
        order, dtype = self.jobs[number].order, self.jobs[number].recipe.dtype
        assert order is not None and order.shapes is not None
        return [
            Rendered(kind, dtype, (*shape,), number, row) for row, shape in enumerate(order.shapes.tolist())
        ]

    def targets(self, number: int) -> Table:
        """A job's moved targets, which stay on the host. Only its masks are left for the device half."""
        order: Any = self.jobs[number].order
        masks = Table(len(order.shapes))

        def on_host(table: Table) -> Table:
            cells = dict(table.cells)
            for key, cell in table.cells.items():
                if isinstance(cell, Table):
                    cells[key] = on_host(cell)
                elif isinstance(cell, InstanceMasks | SemanticMasks) and key not in table.gaps:
                    cells[key] = _mask_placeholders(cell, number, len(masks.cells))
                    masks.cells[len(masks.cells)] = cell
                elif not isinstance(cell, list | Packed):
                    cells[key] = cell.draw(_CPU)
            return replace(table, cells=cells)

        table = Table(masks.count) if order.targets is None else on_host(order.targets)
        self.jobs[number].order = replace(order, targets=masks)
        return table

    def call(self, function: Callable[[Any], Any], tree: Any) -> Any:
        """`function(tree)`, with placeholders in both. A tensor that it keeps or hides is made real."""
        if self._values is not None:
            return function(self._values.fill(tree))
        result = replaced(function(replaced(tree, Placeholder, self._tensor_for)), _Taped, _placeholder_of)
        survivors = list(self._given.values())
        self._given.clear()
        for tensor in survivors:
            self.real("keeps them, or returns them in an object of its own", part=tensor.part)  # type: ignore[attr-defined]
            pending.make_real(tensor)
        return result

    def collate(self, collate_fn: Callable[[Any], Any], items: Any) -> Any:
        if collate_fn is default_collate and self._values is None:  # which needs no tensors to stand in
            return _private.collate_with(items, dict.fromkeys((Rendered, Computed, Tensor), self._stack))
        if _asks_for_types(collate_fn):
            self.real("asks for their exact type")
        return self.call(stacking_collate if is_fast_collate(collate_fn, items) else collate_fn, items)

    def finish(self, tree: Any) -> Any:
        """`Deferred`, or if the values were needed, the finished tree."""
        if self._values is not None:
            return self._values.fill(tree)
        uses: Counter[Placeholder] = Counter()
        everything = (tree, *((call.arguments, call.keywords) for call in self._calls))
        replaced(everything, Placeholder, lambda placeholder: uses.update([placeholder]) or placeholder)
        for call in self._calls:
            if call.function is torch.stack and (rows := _as_they_lie(call, uses)):
                call.function, call.arguments = Tensor.detach, (rows,)
        return Deferred(tree, self._calls)

    def real(self, how: str, part: Any = None) -> Any:
        if self._values is None:
            self.touched = how
            self._values = Values(render_on_host(self.inputs(), self.jobs, self._position), _CPU, self._calls)
        return part and self._values.of(part)

    def answer(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Stands in for a torch function that is given one of our tensors."""
        name = pending.name_of(function)
        if self._values is None:
            if name in _FACTS and function.__name__ != "__set__":
                return function(pending.hollow(args[0].part.dtype, args[0].part.shape), *args[1:], **kwargs)
            given = {key: value for key, value in kwargs.items() if not (key == "out" and value is None)}
            if _may_wait(name, args, given) and (
                call := self._note(_SAME.get(function, function), args, given)
            ):
                if name in _IN_PLACE:
                    return None if name == "__setitem__" else args[0]
                return self._tensor_for(call)
        return pending.with_real(function, args, kwargs, f"calls {name}")

    def _note(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Computed | None:
        """`None` if the call would raise, or if its result's shape depends on the values."""
        try:
            args, kwargs = _for_later(args), {key: _for_later(value) for key, value in kwargs.items()}
            is_plain_stack = function is torch.stack and args[1:] in ((), (0,)) and not kwargs
            if is_plain_stack and (call := self._stacked(args[0])):
                return call
            twins, named = replaced((args, kwargs), Placeholder | Tensor, _without_values)
            result = function(*twins, **named)
        except Exception:  # The real call will say what is wrong, if anything is.
            return None
        result = twins[0] if result is None else result
        self._calls.append(Computed(type(result), result.dtype, (*result.shape,), function, args, kwargs))
        return self._calls[-1]

    def _stacked(self, entries: Sequence[Any]) -> Computed | None:
        """The common case, without the cost of asking torch."""
        if len(forms := {(entry.dtype, (*entry.shape,)) for entry in entries}) != 1:
            return None
        ((dtype, shape),) = forms
        self._calls.append(Computed(Tensor, dtype, (len(entries), *shape), torch.stack, (list(entries),), {}))
        return self._calls[-1]

    def _stack(self, entries: Sequence[Any], collate_fn_map: Any = None) -> Any:
        if not any(isinstance(entry, Placeholder) for entry in entries):
            return torch.stack(list(entries))
        return self._stacked(entries) or self.call(torch.stack, list(entries))

    def _tensor_for(self, placeholder: Placeholder) -> Tensor:
        if (tensor := self._given.get(placeholder)) is None:
            tensor = pending.hollow(placeholder.dtype, placeholder.shape).as_subclass(
                _class_for(placeholder.kind)
            )
            vars(tensor).update(promise=self, part=placeholder, promised_dtype=placeholder.dtype)
            self._given[placeholder] = tensor
        return tensor


class _Taped(pending.PendingTensor):
    """Its `promise` is a tape, and its `part` a placeholder."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, *_ = _taped_in((args, *(kwargs or {}).values()))
        return first.promise.answer(func, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")


@functools.cache
def _class_for(kind: type[Tensor]) -> Any:
    made = pending.subclass(_Taped, kind)
    # In a worker, torch's own function would stack them into shared memory.
    _private.collate_as(made, lambda entries, collate_fn_map: torch.stack(entries))
    return made


def _asks_for_types(function: Any) -> bool:
    """`isinstance` takes our tensors for real ones, but `type` does not."""
    if isinstance(function, functools.partial):
        return any(_asks_for_types(part) for part in (function.func, *function.args) if callable(part))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    is_torchs = function is default_convert or function is default_collate
    return code is not None and not is_torchs and not names_in(code).isdisjoint(("type", "__class__"))


def _placeholder_of(tensor: _Taped) -> Any:
    return tensor if tensor.has_attributes else tensor.part


def _taped_in(value: Any) -> Iterator[_Taped]:
    if isinstance(value, _Taped):
        yield value
    for entry in value if isinstance(value, list | tuple) else ():
        yield from _taped_in(entry)


def _for_later(value: Any) -> Any:
    """A copy of an argument, since the user's code may go on to change it. Raises if we cannot make one."""
    if isinstance(value, _Taped):
        return value.part
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_for_later, value))
    if isinstance(value, slice):
        return slice(
            *(bound if bound is None else int(bound) for bound in (value.start, value.stop, value.step))
        )
    if (
        type(value) in ATOMS
        or value is ...
        or isinstance(value, torch.dtype | torch.memory_format | np.generic)
    ):
        return value
    if type(value) is np.ndarray or (type(value) is Tensor and value.is_cpu and not value.requires_grad):
        return value.clone() if isinstance(value, Tensor) else value.copy()
    raise TypeError(type(value))


def _without_values(value: Placeholder | Tensor) -> Tensor:
    if isinstance(value, Placeholder):
        return torch.empty(value.shape, dtype=value.dtype, device="meta").as_subclass(value.kind)
    return value.to("meta") if value.ndim else value


def _may_wait(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name not in _DEFERRED or "out" in kwargs or (name in _IN_PLACE and not isinstance(args[0], _Taped)):
        return False
    if name == "to":  # and not to a device, which is the user's choice
        return all(
            isinstance(value, torch.dtype | torch.memory_format | bool)
            for value in (*args[1:], *kwargs.values())
        )
    return name != "interpolate" or (
        bool(args) and args[0].is_floating_point()
    )  # CUDA has few kernels for bytes


def _as_they_lie(stack: Computed, uses: Counter[Placeholder]) -> Rendered | None:
    """A stack of images that lie side by side needs no copy, unless something else can see them."""
    if stack.keywords or len(stack.arguments) > 1:
        return None
    first = (entries := stack.arguments[0])[0]
    if type(first) is not Rendered or type(first.rows) is not int:
        return None
    is_run = all(
        type(entry) is Rendered
        and (entry.job, entry.key, entry.rows, uses[entry]) == (first.job, None, row, 1)
        for row, entry in enumerate(entries, first.rows)
    )
    rows = slice(first.rows, first.rows + len(entries))
    return Rendered(Tensor, stack.dtype, stack.shape, first.job, rows) if is_run else None


def _mask_placeholders(cell: InstanceMasks | SemanticMasks, job: int, key: int) -> list[Rendered]:
    if isinstance(cell, InstanceMasks):
        size, wrapping, dtype = cell.stacks.size, cell.stacks.wrapping, cell.dtype
        leading: list[tuple[int, ...]] = [(count,) for count in cell.stacks.counts or ()]
    else:
        size, wrapping, dtype = cell.size, cell.wrapping, cell.job.dtype
        leading = [cell.leading] * len(size)
    kind = Tensor if wrapping is None or wrapping.unwraps else type(wrapping.like)
    shapes = ((*axes, height, width) for axes, (width, height) in zip(leading, size.tolist(), strict=True))
    return [Rendered(kind, dtype, shape, job, row, key) for row, shape in enumerate(shapes)]
