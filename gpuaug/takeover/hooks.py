"""Lets one thread's calls of other libraries' methods come to us, while we run a user's `__getitem__`.

A hook is a descriptor on the method's class. It gives the very method that it covers to every other thread,
and to whoever asks the class, and it is removed when no thread is listening.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

Handler = Callable[..., Any]
"""Called with the instance, its real bound method, and the call's arguments and keywords."""
Handlers = Mapping[tuple[type, str], Handler]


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
        return functools.partial(self._call, instance, real)

    def _call(self, instance: Any, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        handlers = _thread.handlers
        if handlers is None or self._key not in handlers:
            return real(*args, **kwargs)
        _thread.handlers = None
        try:
            return handlers[self._key](instance, real, args, kwargs)
        finally:
            _thread.handlers = handlers


_thread, _lock = _Thread(), threading.Lock()
_hooks: dict[tuple[type, str], _Hook] = {}


@contextmanager
def installed(handlers: Handlers) -> Iterator[None]:
    """Put the hooks in place. They do nothing but inside `call`."""
    with _lock:
        for key in handlers:
            if key not in _hooks:
                _hooks[key] = _Hook(*key)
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
