"""Lets one thread's calls of other libraries' methods come to us, while we run a user's `__getitem__`.

A hook is a descriptor on the method's class. It gives the very method that it covers to every other thread,
and to whoever asks the class, and it is removed when no thread is listening. A module's function is hooked in
the same way, through a class that the module has for that time.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any

Handler = Callable[..., Any]
"""Called with the instance, its real bound method, and the call's arguments and keywords."""
Handlers = Mapping[tuple[Any, str], Handler]
"""By the owner, which is a class, a module or some `Globals`, and the name."""


@dataclass(frozen=True)
class FunctionHandler:
    """The handler of a module's function, which only the code that it `serves` gets to see."""

    handle: Handler
    serves: Callable[[FrameType], bool]

    def __call__(self, *args: Any) -> Any:
        return self.handle(*args)


class Globals:
    """Those of the user's code, as the owner of a function that it has imported by name."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def __hash__(self) -> int:
        return id(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Globals) and other.names is self.names


class _Thread(threading.local):
    handlers: Handlers | None = None


class _Hook:
    def __init__(self, owner: type, name: str) -> None:
        self._key, self._covered, self.users = (owner, name), vars(owner).get(name), 0
        setattr(owner, name, self)

    def remove(self) -> None:
        if vars(self._key[0]).get(self._key[1]) is self:  # unless someone has patched over it
            if self._covered is None:
                delattr(*self._key)
            else:
                setattr(self._key[0], self._key[1], self._covered)

    def __get__(self, instance: Any, kind: type) -> Any:
        owner, name = self._key
        if self._covered is None:
            real = getattr(super(owner, kind if instance is None else instance), name)
        else:
            real = (
                self._covered.__get__(instance, kind)
                if hasattr(type(self._covered), "__get__")
                else self._covered
            )
        # A subclass may do anything.
        if _thread.handlers is None or type(instance) is not owner:
            return real
        return functools.partial(_handle, self._key, instance, real)


class _FunctionHook:
    """It leaves the module's own entry alone."""

    def __init__(self, module: ModuleType, name: str) -> None:
        self._key, self.users = (module, name), 0
        if "_hooked" not in vars(type(module)):
            module.__class__ = _class_for(module, module.__class__)  # type: ignore[arg-type]
        setattr(type(module), name, self)
        vars(type(module))["_hooked"].add(name)

    def remove(self) -> None:
        module, name = self._key
        delattr(kind := type(module), name)
        vars(kind)["_hooked"].remove(name)
        if not vars(kind)["_hooked"]:
            module.__class__ = kind.__bases__[0]

    def __get__(self, module: ModuleType | None, kind: type) -> Any:
        if module is None:
            return self
        if (name := self._key[1]) not in vars(module):
            raise AttributeError(name)
        handler: Any = _thread.handlers and _thread.handlers.get(self._key)
        if handler and handler.serves(sys._getframe(1)):
            return functools.partial(_handle, self._key, None, vars(module)[name])
        return vars(module)[name]

    def __set__(self, module: ModuleType, value: Any) -> None:
        vars(module)[self._key[1]] = value

    def __delete__(self, module: ModuleType) -> None:
        del vars(module)[self._key[1]]


class _GlobalHook:
    """Globals have no descriptors, so all threads see this. For the others, it only calls the function."""

    def __init__(self, owner: Globals, name: str) -> None:
        self._key, self.real, self.users = (owner, name), owner.names.get(name), 0
        if callable(self.real):
            owner.names[name] = self

    def remove(self) -> None:
        owner, name = self._key
        if owner.names.get(name) is self:
            owner.names[name] = self.real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _handle(self._key, None, self.real, *args, **kwargs)


@functools.cache
def _class_for(module: ModuleType, base: type) -> type:
    return type(base.__name__, (base,), {"__slots__": (), "_hooked": set()})


def _handle(key: tuple[Any, str], instance: Any, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    handlers = _thread.handlers
    if handlers is None or key not in handlers:
        return real(*args, **kwargs)
    _thread.handlers = None
    try:
        return handlers[key](instance, real, args, kwargs)
    finally:
        _thread.handlers = handlers


def unhooked(value: Any) -> Any:
    """The function that a global holds when nobody is listening."""
    return value.real if type(value) is _GlobalHook else value


_thread, _lock = _Thread(), threading.Lock()
_hooks: dict[tuple[Any, str], _Hook | _FunctionHook | _GlobalHook] = {}
_KINDS: dict[type, Any] = {type: _Hook, ModuleType: _FunctionHook, Globals: _GlobalHook}


@contextmanager
def installed(handlers: Handlers) -> Iterator[None]:
    """Put the hooks in place. They do nothing but inside `call`."""
    with _lock:
        for key in handlers:
            if key not in _hooks:
                _hooks[key] = next(hook for kind, hook in _KINDS.items() if isinstance(key[0], kind))(*key)
            _hooks[key].users += 1
    try:
        yield
    finally:
        with _lock:
            for key in handlers:
                _hooks[key].users -= 1
                if not _hooks[key].users:
                    _hooks.pop(key).remove()


def call(handlers: Handlers | None, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`, with this thread's hooked calls going to `handlers`, or with `None` to nobody."""
    before, _thread.handlers = _thread.handlers, handlers
    try:
        return function(*args)
    finally:
        _thread.handlers = before


def _after_fork() -> None:
    global _lock
    _thread.handlers, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
