"""Whether a chain is still what it was. It is asked at every call, so the answer must be quick."""

import functools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug.interop.chains import library_of
from gpuaug.interop.patches import names_in, patch_on, watcher
from gpuaug.takeover.installed import is_installed
from gpuaug.targets.trees import ATOMS
from gpuaug.transforms._base import Transform

_CONSTANTS = (Enum, torch.dtype, torch.device, np.dtype, np.generic, np.ufunc, PurePath, frozenset, Transform)
# What Albumentations notes on a step at each call.
_SCRATCH = {"params", "_images_was_list", "_masks_was_list", "processors", "check_each_transform"}
_OWN_GENERATORS = {"random_generator", "py_random"}
_MOST_OBJECTS, _MOST_ENTRIES, _MOST_BYTES = 2000, 256, 1 << 16


class ChangedError(RuntimeError):
    def __str__(self) -> str:
        return "a step keeps state, or was changed between calls in a way that cannot be undone"


class Snapshot:
    """All the state that some steps can reach: attributes, closures, and the globals that their code names.

    Attributes:
        is_complete: False if some of it is too large to watch, or hidden, as an iterator's is.
        reached: The objects that it is in. Those that are `ignored` lead nowhere.
    """

    def __init__(self, roots: Iterable[Any], ignored: Iterable[Any] = ()) -> None:
        self.is_complete = True
        self._live: list[Any] = []
        self._getters: list[Callable[[], Any]] = []
        self._variables: list[tuple[Any, str]] = []
        self.reached = queue = list(roots)
        seen = set(map(id, ignored))
        for value in queue:
            if type(value) not in ATOMS and id(value) not in seen:
                seen.add(id(value))
                if len(seen) > _MOST_OBJECTS:
                    self.is_complete = False
                    break
                queue += self._watch(value)
        self._getters.append(watcher(queue))
        self._copies = [container.copy() for container in self._live]
        self._values = [get() for get in self._getters]
        self._saved = [holder[name] for holder, name in self._variables]

    def holds(self) -> bool:
        try:
            return self._live == self._copies and [get() for get in self._getters] == self._values
        except (KeyError, ValueError, RuntimeError):  # a name has gone, or now holds another array
            return False

    @contextmanager
    def restored(self) -> Iterator[None]:
        """For a moment, all is as it was. Raises `ChangedError` if that cannot be done."""
        if self.holds():
            yield
        else:
            now = [container.copy() for container in self._live], [h[name] for h, name in self._variables]
            try:
                self._put(self._copies, self._saved)
                if not self.holds():
                    raise ChangedError
                yield
            finally:
                self._put(*now)

    def _put(self, copies: list[Any], values: list[Any]) -> None:
        for container, saved in zip(self._live, copies, strict=True):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(saved)
        for (holder, name), value in zip(self._variables, values, strict=True):
            holder[name] = value

    def _watch(self, value: Any) -> Iterable[Any]:
        """Watch one object, and give those that it leads to."""
        if isinstance(value, (*_CONSTANTS, types.ModuleType)):
            return ()
        if isinstance(value, dict | list | set | tuple):
            if len(value) > _MOST_ENTRIES:
                return self._give_up()
            self._live += [] if isinstance(value, tuple) else [value]
            return value.values() if isinstance(value, dict) else value
        if isinstance(value, np.ndarray | Tensor):
            if value.nbytes > _MOST_BYTES or not getattr(value, "is_cpu", True):
                return self._give_up()
            self._getters.append(functools.partial(_contents, value))
            return ()
        if isinstance(value, types.FunctionType):
            return self._watch_function(value)
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.BuiltinFunctionType):
            return (value.__self__,)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, staticmethod | classmethod | property):
            return (value.fget if isinstance(value, property) else value.__func__,)
        if isinstance(value, type):
            bases = (vars(base) for base in value.__mro__ if not is_installed(base.__module__))
            return [v for held in bases for v in self._watch_names(held, filter(_is_behaviour, held))]
        if library_of(value) and is_installed(type(value).__module__) and patch_on(value):
            self._give_up()  # a patch on its class may keep state anywhere
        if _is_albumentations(value):
            self._getters.append(vars(value).__len__)
            watched = self._watch_names(vars(value), vars(value).keys() - _SCRATCH - _OWN_GENERATORS)
            return [*watched, type(value)]
        if type(getattr(value, "__dict__", None)) is not dict or _has_hidden_state(value):
            return self._give_up()
        return vars(value), type(value)

    def _watch_function(self, function: types.FunctionType) -> list[Any]:
        reached = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            if cell != types.CellType():
                self._getters.append(functools.partial(getattr, cell, "cell_contents"))
                self._variables.append((_Cell(cell), ""))
                reached.append(cell.cell_contents)
        if not is_installed(function.__globals__.get("__name__")):  # which `functools.wraps` leaves alone
            names = names_in(function.__code__)
            reached += (values := self._watch_names(function.__globals__, names))
            for module in values:
                if isinstance(module, types.ModuleType) and not is_installed(module.__name__):
                    reached += self._watch_names(vars(module), names)
        return reached

    def _watch_names(self, namespace: Any, names: Iterable[str]) -> list[Any]:
        if present := [name for name in names if name in namespace]:
            self._getters.append(functools.partial(operator.itemgetter(*present, present[0]), namespace))
        self._variables += [(namespace, name) for name in present if type(namespace) is dict]
        return [namespace[name] for name in present]

    def _give_up(self) -> tuple[()]:
        self.is_complete = False
        return ()


class _Cell(NamedTuple):
    """A closure's variable, as a namespace."""

    cell: types.CellType

    def __getitem__(self, _: Any) -> Any:
        return self.cell.cell_contents

    def __setitem__(self, _: Any, value: Any) -> None:
        self.cell.cell_contents = value


def frozen(value: Any) -> Any:
    """Hashable, and equal for two of a library's steps that have the same settings."""
    if type(value) in ATOMS:
        return type(value), value
    if isinstance(value, list | tuple):
        return type(value), *map(frozen, value)
    if isinstance(value, dict):
        return dict, *((key, frozen(entry)) for key, entry in value.items())
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, np.ndarray | Tensor):
        return value.dtype, tuple(value.shape), _contents(value)
    if isinstance(value, types.MethodType):
        return value.__func__
    if isinstance(value, _CONSTANTS):
        return value
    if library_of(value) and hasattr(value, "__dict__"):
        held = vars(value).items()
        skipped = _SCRATCH | _OWN_GENERATORS if _is_albumentations(value) else ()
        return type(value), *((name, frozen(v)) for name, v in held if name not in skipped)
    return _Itself(value)


class _Itself:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value


def _is_behaviour(name: str) -> bool:
    return name in ("__call__", "__getattr__", "__getitem__") or not name.startswith(("__", "_abc_"))


def _is_albumentations(value: Any) -> bool:
    return "py_random" in getattr(value, "__dict__", ())


def _has_hidden_state(value: Any) -> bool:
    """Whether its class has slots, or a base that is written in C, as `random.Random` has."""
    return type(value) is not types.SimpleNamespace and type(value).__basicsize__ > _Itself.__basicsize__


def _contents(array: np.ndarray | Tensor) -> Any:
    return array.tobytes() if isinstance(array, np.ndarray) else tuple(array.flatten().tolist())
