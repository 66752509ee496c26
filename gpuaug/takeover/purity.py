"""Whether a step of the user's can be shown to change nothing but its result, so that it may run later.

All the code and data that it can reach are looked at, and none of it is run. Anything that we do not know
counts against it. Drawing from a global random generator does not: a later draw is as good as an earlier one.
"""

import dis
import functools
import types
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gpuaug.takeover.generators import ALL
from gpuaug.takeover.installed import is_installed
from gpuaug.takeover.snapshot import Snapshot

# Packages whose functions only compute, but for those in `_EFFECTS`.
_COMPUTING = {"PIL", "cv2", "numpy", "scipy", "skimage", "timm", "torch", "torchvision", "einops", "gpuaug"}
_COMPUTING |= {"abc", "builtins", "collections", "enum", "io", "_io", "math", "numbers", "random", "typing"}
_EFFECTS = {
    "delattr",
    "eval",
    "exec",
    "getattr",
    "globals",
    "input",
    "next",
    "open",
    "print",
    "setattr",
    "vars",
}
_EFFECTS |= {"__dict__", "__import__", "__setattr__", "__setitem__", "register_buffer", "add_module", "train"}
_EFFECTS |= {
    "dump",
    "imshow",
    "imwrite",
    "save",
    "save_image",
    "savetxt",
    "savez",
    "show",
    "tofile",
    "write_png",
}
_EFFECTS |= {
    "get_rng_state",
    "manual_seed",
    "seed",
    "set_rng_state",
    "set_state",
    "setstate",
    "get_worker_info",
}
# These matter only if there is a container within reach, for otherwise they change the image or a local.
_CHANGES = {
    "add",
    "append",
    "clear",
    "copyto",
    "discard",
    "extend",
    "fill",
    "insert",
    "pop",
    "popitem",
    "put",
}
_CHANGES |= {"at", "out", "paste", "remove", "reverse", "setdefault", "shuffle", "sort", "update"}
_STORES = {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL"}
_ENTRIES = {"__call__", "forward", "__getattr__", "__getitem__", "transform", "make_params", "check_inputs"}
_DRAWS = (
    "rand",
    "uniform",
    "normal",
    "bernoulli",
    "multinomial",
    "poisson",
    "choice",
    "sample",
    "get_params",
)


class _Code(NamedTuple):
    names: frozenset[str]
    has_effects: bool
    changes_containers: bool


def generators_if_pure(step: Any) -> frozenset[str] | None:
    """The global generators that `step` may draw from, or `None` if it may change anything else."""
    if not (snapshot := Snapshot([step])).is_complete or not all(map(_is_readable, snapshot.reached)):
        return None
    functions = [v for v in snapshot.reached if isinstance(v, types.FunctionType) and not _computes(v)]
    methods = {v for kind in snapshot.reached if isinstance(kind, type) for v in _methods_of(kind)}
    methods -= {v.__func__ for v in snapshot.reached if isinstance(v, types.MethodType)}
    names, live = set(_ENTRIES), list[_Code]()
    while due := [f for f in functions if f not in methods or f.__name__ in names or "<" in f.__name__]:
        functions = [function for function in functions if function not in due]
        live += (_read(function.__code__) for function in due)
        names.update(*(code.names for code in live))
    attributes = {id(vars(v)) for v in snapshot.reached if type(getattr(v, "__dict__", None)) is dict}
    has_containers = any(_is_container(v) and id(v) not in attributes for v in snapshot.reached)
    if any(code.has_effects or (has_containers and code.changes_containers) for code in live):
        return None
    calls_library = any(_is_library_step(value) for value in snapshot.reached)
    return (
        ALL
        if calls_library or any(word in name.lower() for name in names for word in _DRAWS)
        else frozenset()
    )


@functools.lru_cache(1024)
def _read(code: types.CodeType, own: frozenset[str] = frozenset()) -> _Code:
    """`own` are the variables of the functions round it that are made anew for each call of the step."""
    names, own, has_effects, changes = set(code.co_names), own | set(code.co_cellvars), False, False
    for step in dis.get_instructions(code):
        has_effects |= step.opname in _STORES or (step.opname == "STORE_DEREF" and step.argval not in own)
        has_effects |= step.opname == "IMPORT_NAME" and step.argval.partition(".")[0] not in _COMPUTING
        changes |= step.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
        changes |= step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    keywords = {word for each in code.co_consts if type(each) is tuple for word in each if type(word) is str}
    changes |= any(name in _CHANGES or (name[-1] == "_" != name[0]) for name in names | keywords if name)
    inner = [_read(each, own) for each in code.co_consts if isinstance(each, types.CodeType)]
    return _Code(
        frozenset(names).union(*(each.names for each in inner)),
        has_effects or not _EFFECTS.isdisjoint(names) or any(each.has_effects for each in inner),
        changes or any(each.changes_containers for each in inner),
    )


def _is_readable(value: Any) -> bool:
    """Whether it is data, code that the snapshot has followed, or a part of a package that only computes."""
    if isinstance(value, types.BuiltinFunctionType | types.MethodType) or (
        isinstance(value, types.FunctionType) and _computes(value)
    ):
        return value.__name__ not in _EFFECTS | _CHANGES and value.__name__[-1] != "_"
    if isinstance(value, type):
        return all(_computes(base) or not is_installed(base.__module__) for base in value.__mro__)
    if isinstance(value, types.FunctionType | types.ModuleType):
        return _computes(value) or not is_installed(_module_of(value))
    return True


def _module_of(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        return value.__globals__.get("__name__", "")
    return value.__name__ if isinstance(value, types.ModuleType) else value.__module__


def _computes(value: Any) -> bool:
    return _module_of(value).partition(".")[0] in _COMPUTING


def _methods_of(kind: type) -> list[Any]:
    members = (member for base in kind.__mro__ if not _computes(base) for member in vars(base).values())
    return [member for member in members if isinstance(member, types.FunctionType)]


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | set | np.ndarray | Tensor)


def _is_library_step(value: Any) -> bool:
    """Or anything else of a library's that may draw, for we do not read its code."""
    name = getattr(value, "__name__", "") if callable(value) else ""
    is_class = isinstance(value, type) and any(
        b.__module__.startswith(("torchvision", "timm")) for b in value.__mro__
    )
    return (is_class and name != "Lambda") or any(word in name.lower() for word in _DRAWS)
