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
from gpuaug.interop.timm_collate import for_any_device
from gpuaug.pipeline.jobs import Job, render_on_host
from gpuaug.pipeline.placeholders import Computed, Deferred, Placeholder, Rendered, Values
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import hooks, pending
from gpuaug.targets.images import UndrawnImages
from gpuaug.targets.masks import InstanceMasks
from gpuaug.targets.semantic import SemanticMasks
from gpuaug.targets.table import Packed, Table
from gpuaug.targets.trees import ATOMS, replaced

_CPU = torch.device("cpu")
_FACTS = {"shape", "size", "dim", "ndim", "ndimension", "numel", "__len__", "dtype", "is_floating_point"}
_FACTS |= {"device", "is_cpu", "is_cuda", "layout", "is_nested", "is_sparse", "requires_grad", "element_size"}
# These draw nothing at random, give one tensor, and mean the same on every device.
_ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "pow", "neg", "abs", "clamp", "clip", "round", "lerp"}
IN_PLACE = {form.format(name) for name in _ARITHMETIC for form in ("{}_", "__i{}__")}
IN_PLACE |= {"__setitem__", "copy_", "fill_"}
_DEFERRED = IN_PLACE | {form.format(name) for name in _ARITHMETIC for form in ("{}", "__{}__", "__r{}__")}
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
    """Serves one batch, whose `jobs` are planned. Without any, its calls are made on the host.

    Args:
        inputs: Gives the jobs' images, with every file read, if they must be rendered on the host.

    Attributes:
        calls: What the user's code has asked of torch.
        handlers: For the hooked calls of a `collate_fn`.
        collated: What `collate_fn` gave, if it has run already.
        touched: What the user's code did that needed the values, if anything.
        planning: The seconds that it took to plan the jobs, if whoever did that says so.
    """

    def __init__(
        self,
        inputs: Callable[[], Any] = lambda: None,
        jobs: Sequence[Job] = (),
        position: BatchPosition | None = None,
    ) -> None:
        self.inputs, self.jobs, self._position = inputs, jobs, position
        self.handlers: hooks.Handlers = {}
        self.collated: tuple[Any] | None = None
        self.calls: list[Computed] = []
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
        """A job's moved targets, which stay on the host. Only its pictures are left for the device half."""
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
                elif isinstance(cell, UndrawnImages):
                    column, leading = len(masks.cells), (cell.frames,) if cell.frames else ()
                    images, masks.cells[column] = self.images(number, Tensor), cell
                    cells[key] = [replace(each, shape=(*leading, *each.shape), key=column) for each in images]
                elif not isinstance(cell, list | Packed):
                    cells[key] = cell.draw(_CPU)
            return replace(table, cells=cells)

        table = Table(masks.count) if order.targets is None else on_host(order.targets)
        self.jobs[number].order = replace(order, targets=masks)
        return table

    def add(self, call: Computed) -> Computed:
        """Have the device half make this call."""
        self.calls.append(call)
        return call

    def call(self, function: Callable[[Any], Any], tree: Any) -> Any:
        """`function(tree)`, with placeholders in both. A tensor that it keeps or hides is made real."""
        if self._values is not None:
            return function(self._values.fill(tree))
        result = replaced(function(replaced(tree, Placeholder, self.tensor_for)), _Taped, _placeholder_of)
        survivors = list(self._given.values())
        self._given.clear()
        for tensor in survivors:
            self.real("keeps them, or returns them in an object of its own", part=tensor.part)  # type: ignore[attr-defined]
            pending.make_real(tensor)
        return result

    def collate(self, collate_fn: Callable[[Any], Any], items: Any) -> Any:
        if self.collated is not None:
            return self.collated[0]
        if collate_fn is default_collate and self._values is None:  # which needs no tensors to stand in
            kinds = (Rendered, Computed, Tensor, np.ndarray)
            return _private.collate_with(items, dict.fromkeys(kinds, self._stack))
        if asks_for_types(collate_fn):
            self.real("asks for their exact type")
        with hooks.installed(self.handlers):
            function = for_any_device(collate_fn) or collate_fn
            return self.call(functools.partial(hooks.call, self.handlers, function), items)

    def noted(self, call: Computed) -> Tensor:
        """Note a call that is to be made later, and give what stands for its result."""
        return self.tensor_for(self.add(call))

    def stack(self, parts: Sequence[Placeholder]) -> Tensor:
        """Of placeholders with one shape and dtype."""
        return self.tensor_for(self._stacked(parts))  # type: ignore[arg-type]

    def finish(self, tree: Any) -> Any:
        """`Deferred`, or if the values were needed, the finished tree."""
        if self._values is not None:
            return self._values.fill(tree)
        if not self.jobs:
            return self._evaluate("").fill(tree) if self.calls else tree
        if not any(pending.name_of(call.function) in IN_PLACE for call in self.calls):
            self.calls = _shortened(self.calls, tree)
        uses: Counter[Placeholder] = Counter()
        everything = (tree, *((call.arguments, call.keywords) for call in self.calls))
        replaced(everything, Placeholder, lambda placeholder: uses.update([placeholder]) or placeholder)
        for call in self.calls:
            if call.function is torch.stack and (rows := _as_they_lie(call, uses)):
                call.function, call.arguments = Tensor.detach, (rows,)
        return Deferred(tree, self.calls)

    def real(self, how: str, part: Any = None) -> Any:
        if self._values is None:
            self._values, self.touched = self._evaluate(how), how
        return part and self._values.of(part)

    def _evaluate(self, how: str) -> Values:
        rendered = render_on_host(self.inputs(), self.jobs, self._position) if self._position else ()
        return Values(rendered, _CPU, self.calls)

    def answer(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Stands in for a torch function that is given one of our tensors."""
        name = pending.name_of(function)
        if self._values is None:
            if name in _FACTS and function.__name__ != "__set__":
                return function(pending.hollow(args[0].part.dtype, args[0].part.shape), *args[1:], **kwargs)
            if name == "__getitem__" and type(args[1]) is int and (row := _row(args[0].part, args[1])):
                return self.noted(row)
            if name == "unbind" and args[1:] in ((), (0,)) and not kwargs:  # as a loop over it does
                return tuple(args[0][row] for row in range(len(args[0])))
            if name == "squeeze_" and not kwargs and self._squeezes_in_place(*args):
                return args[0]
            given = {key: value for key, value in kwargs.items() if not (key == "out" and value is None)}
            if _may_wait(name, args, given) and (
                call := self._note(_SAME.get(function, function), args, given)
            ):
                if name in IN_PLACE:
                    return None if name == "__setitem__" else args[0]
                return self.tensor_for(call)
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
        self.calls.append(Computed(type(result), result.dtype, (*result.shape,), function, args, kwargs))
        return self.calls[-1]

    def _squeezes_in_place(self, tensor: Any, *axes: Any) -> bool:
        """From now on the tensor stands for a squeezed view of what it was."""
        if (view := self._note(Tensor.squeeze, (tensor, *axes), {})) is not None:
            del self._given[tensor.part]
            tensor.part, self._given[view] = view, tensor
        return view is not None

    def _stacked(self, entries: Sequence[Any]) -> Computed | None:
        """The common case, without the cost of asking torch."""
        if len(forms := {(entry.dtype, (*entry.shape,)) for entry in entries}) != 1:
            return None
        ((dtype, shape),) = forms
        self.calls.append(Computed(Tensor, dtype, (len(entries), *shape), torch.stack, (list(entries),), {}))
        return self.calls[-1]

    def _stack(self, entries: Sequence[Any], collate_fn_map: Any = None) -> Any:
        entries = [torch.as_tensor(entry) if isinstance(entry, np.ndarray) else entry for entry in entries]
        if not any(isinstance(entry, Placeholder) for entry in entries):
            return torch.stack(list(entries))
        return self._stacked(entries) or self.call(torch.stack, list(entries))

    def tensor_for(self, placeholder: Placeholder) -> Tensor:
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
        first, *others = _taped_in((args, *(kwargs or {}).values()))
        if any(other.promise is not first.promise for other in others):  # of several steps of a stream
            return pending.with_real(func, args, kwargs, f"calls {pending.name_of(func)} on several samples")
        return first.promise.answer(func, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")


@functools.cache
def _class_for(kind: type[Tensor]) -> Any:
    made = pending.subclass(_Taped, kind)
    # In a worker, torch's own function would stack them into shared memory.
    _private.collate_as(made, lambda entries, collate_fn_map: torch.stack(entries))
    return made


def asks_for_types(function: Any) -> bool:
    """`isinstance` takes our tensors for real ones, but `type` does not."""
    if isinstance(function, functools.partial):
        return any(asks_for_types(part) for part in (function.func, *function.args) if callable(part))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    is_torchs = function is default_convert or function is default_collate
    return code is not None and not is_torchs and not names_in(code).isdisjoint(("type", "__class__"))


def tape_of(value: Any) -> Tape | None:
    return value.promise if isinstance(value, _Taped) else None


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
    if name not in _DEFERRED or "out" in kwargs or (name in IN_PLACE and not isinstance(args[0], _Taped)):
        return False
    if name == "to":  # and not to a device, which is the user's choice
        return all(
            isinstance(value, torch.dtype | torch.memory_format | bool)
            for value in (*args[1:], *kwargs.values())
        )
    return name != "interpolate" or (
        bool(args) and args[0].is_floating_point()
    )  # CUDA has few kernels for bytes


def _row(whole: Placeholder, row: int) -> Computed | None:
    """The common case, without the cost of asking torch."""
    if whole.kind is not Tensor or not whole.shape or not 0 <= row < whole.shape[0]:
        return None
    return Computed(Tensor, whole.dtype, whole.shape[1:], Tensor.__getitem__, (whole, row), {})


def _shortened(calls: list[Computed], tree: Any) -> list[Computed]:
    """Stacks read past the stacks that were taken apart for them, and calls that nothing needs are left out.

    A processor stacks its images, the dataset takes each out, and `collate_fn` stacks them again.
    """
    for call in calls:
        if _is_plain_stack(call):
            call.arguments = ([origin(entry, ("clone", "detach")) for entry in call.arguments[0]],)
    needed: set[Placeholder] = set()

    def need(part: Placeholder) -> Placeholder:
        needed.add(part.job if isinstance(part, Rendered) and isinstance(part.job, Computed) else part)
        return part

    replaced(tree, Placeholder, need)
    for call in reversed(calls):
        if call in needed:
            replaced((call.arguments, call.keywords), Placeholder, need)
    return [call for call in calls if call in needed]


def _is_plain_stack(value: Any) -> bool:
    is_stack = type(value) is Computed and value.function is torch.stack
    return is_stack and len(value.arguments) == 1 and not value.keywords


def origin(value: Any, idle: tuple[str, ...] = ("detach",)) -> Any:
    """An earlier tensor with the same shape and values, if there is one. `idle` calls change neither."""
    if type(value) is not Computed or not value.arguments:
        return value
    (first, *rest), name = value.arguments, pending.name_of(value.function)
    if name in idle:
        return origin(first, idle)
    if _is_plain_stack(first) and value.shape == first.shape[1:]:
        if name == "squeeze" and first.shape[0] == 1:
            return origin(first.arguments[0][0], idle)
        if name == "__getitem__" and type(rest[0]) is int:
            return origin(first.arguments[0][rest[0]], idle)
    return value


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
