"""Whether a library's step still runs only the code that the library shipped.

A patch may be older than our import, so there is no original to compare with. Instead we follow the names in
the step's methods, and ask of each function where it was compiled, and under which name. `functools.wraps`
changes neither. The verdict is kept for as long as those names hold the same values.
"""

import functools
import inspect
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from gpuaug import _private
from gpuaug.interop.versions import VERSIONS

_FOLLOWED = {*VERSIONS, "albucore"}
"""The packages whose code is followed."""
_IMPORTED = {
    "PIL",
    "SimSIMD",
    "cv2",
    "httpx",
    "httpx2",
    "huggingface_hub",
    "numpy",
    "packaging",
    "requests",
    "stringzilla",
    "torch",
}
_TRUSTED = {*_FOLLOWED, *_IMPORTED, *sys.stdlib_module_names} - {"unittest"}
"""Those too, and the ones that they import names from."""
_ENTRIES = ("__call__", "forward", "targets", "preprocess", "filter", "postprocess")
"""The methods by which a step, or a part of one, is called."""
_PARTS = {
    "AugMixAugment": ("ops",),
    "AugmentOp": ("aug_fn", "level_fn"),
    "AutoAugment": ("policy",),
    "ColorJitter": ("transforms",),
    "Compose": ("processors",),
    "RandAugment": ("ops",),
}
"""Where a class keeps functions and objects that are not steps, but that its calls run."""


def patch_on(step: object) -> str | None:
    """The name of something that calling `step` would use, and that is not its library's.

    The steps in a container are not asked.
    """
    held, kind = getattr(step, "__dict__", {}), type(step)
    if isinstance(step, nn.Module) and _private.has_hooks(step):
        return "a forward hook"
    code = _code_of(kind)
    if name := code.patch or next(iter(code.members & held.keys()), None) or _private.edited_setting(step):
        return name
    for part in _flat([_private.target_functions(step), *map(held.get, _PARTS.get(kind.__name__, ()))]):
        if isinstance(part, MethodType) and getattr(kind, part.__name__, None) is part.__func__:
            continue
        is_object = _package(type(part)) in _FOLLOWED
        if name := patch_on(part) if is_object else patch_in(part):
            return name
    return None


def patch_in(function: Any) -> str | None:
    """The same for a function, which may be bound to an object or to arguments."""
    while isinstance(function, MethodType | functools.partial):
        function = function.__func__ if isinstance(function, MethodType) else function.func
    return _code_of(function).patch if isinstance(function, FunctionType) else type(function).__name__


def watcher(values: Iterable[Any]) -> Callable[[], Any]:
    """A quick function whose result changes when a library's class or function among `values` is patched."""
    roots = (v for v in values if isinstance(v, type | FunctionType) and _package(v) in _FOLLOWED)
    return _reader(tuple(map(_code_of, roots)))


class _Code:
    """All of the libraries' code that a class's calls, or a function, can reach.

    Attributes:
        patch: The first name found that holds something else.
        members: The class's attributes that an instance must not hide.
        names: For each class and module, the names that were looked up in it.
        tables: The dicts of functions that were looked into.
    """

    def __init__(self, root: type | FunctionType) -> None:
        self.patch: str | None = None
        self.members: set[str] = set()
        self.names: dict[Any, set[str]] = defaultdict(set)
        self.tables: dict[int, dict[Any, Any]] = {}
        self._bases = root.__mro__[:-1] if isinstance(root, type) else ()
        self._seen: set[Any] = set()
        if isinstance(root, type):
            self._visit_members(_ENTRIES)
        else:
            self._visit(root, root.__qualname__, is_named=False)
        self.read = _reader.__wrapped__((self,))
        self.values = self.read()

    def _visit_members(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._seen or (name.startswith("__") and name != "__call__"):
                continue
            self._seen.add(name)
            for base in self._bases:
                if (owner := next((b for b in base.__mro__[:-1] if name in vars(b)), None)) is None:
                    continue
                value = _member(owner, name)
                if callable(value) or isinstance(value, property) or _private.is_class_setting(name):
                    self.members.add(name)
                    self.names[base].add(name)
                    self._visit(getattr(value, "fget", value), f"{owner.__name__}.{name}", owner=owner)

    def _visit_globals(self, module: ModuleType, names: frozenset[str]) -> None:
        if (module, names) in self._seen:
            return
        self._seen.add((module, names))
        for name in sorted(names & vars(module).keys()):
            value = vars(module)[name]
            if callable(value) or isinstance(value, ModuleType):
                self.names[module].add(name)
                self._visit(value, f"{module.__name__}.{name}")
            if isinstance(value, ModuleType) and _package(value) in _FOLLOWED:
                self._visit_globals(value, names)

    def _visit(self, value: Any, path: str, is_named: bool = True, owner: type | None = None) -> None:
        if isinstance(value, dict):
            self.tables[id(value)] = value
            for entry in _flat(value):
                self._visit(entry, path, is_named=False)
        elif callable(value) or isinstance(value, ModuleType):
            if _package(value) not in _TRUSTED or (is_named and not _belongs(value, path, owner)):
                self.patch = self.patch or path
                return
            if isinstance(value, FunctionType) and _package(value) in _FOLLOWED and value not in self._seen:
                self._follow(value)
            if not isinstance(value, ModuleType | type):
                self._visit(getattr(value, "__wrapped__", None), path, is_named=False)

    def _follow(self, function: FunctionType) -> None:
        self._seen.add(function)
        names = names_in(function.__code__)
        self._visit_members(sorted(names))
        self._visit_globals(sys.modules[function.__globals__["__name__"]], names)
        self._visit(_private.kernels_of(function), f"a kernel of {function.__name__}")


_known: dict[Any, _Code] = {}


def _code_of(root: Any) -> _Code:
    code = _known.get(root)
    if code is None or code.read() != code.values:
        code = _Code(root)
        if _package(root) in _TRUSTED:  # the user's own must be free to go
            _known[root] = code
    return code


@functools.lru_cache(256)
def _reader(codes: tuple[_Code, ...]) -> Callable[[], Any]:
    names, tables = defaultdict[Any, set[str]](set), {}
    for code in codes:
        tables.update(code.tables)
        for owner, looked_up in code.names.items():
            names[owner] |= looked_up
    getters: list[Callable[[], Any]]
    getters = [functools.partial(operator.attrgetter(*each), owner) for owner, each in names.items()]
    getters += [functools.partial(dict.copy, table) for table in tables.values()]

    def read() -> Any:
        try:
            return [*map(operator.call, getters)]
        except AttributeError:  # a patch that added a name has been undone
            return None

    return read


def _member(owner: type, name: str) -> Any:
    """As the class gives it, so that the hooks of `takeover/`, which give the real method, do not count."""
    value = getattr(owner, name)
    return value.__func__ if isinstance(value, MethodType) and value.__self__ is owner else value


def _belongs(value: Any, path: str, owner: type | None) -> bool:
    """Whether it was defined under this name. Otherwise `hflip = vflip` would pass."""
    name = path.rpartition(".")[2]
    if isinstance(value, ModuleType | type) or _package(type(value)) == "typing":
        return True
    if owner is not None and any(value is getattr(base, name, None) for base in owner.__bases__):
        return True
    if isinstance(value, MethodType | functools.partial):
        return False
    inner = inspect.unwrap(value)
    defined = (
        inner.__code__.co_qualname if isinstance(inner, FunctionType) else getattr(inner, "__name__", "")
    )
    expected = f"{owner.__name__}.{name.removeprefix(f'_{owner.__name__}')}" if owner else name  # unmangled
    return defined in (expected, _private.ALIASES.get(name))


def _package(value: Any) -> str:
    """The package in which it was written, whatever it says of itself."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    elif isinstance(value, ModuleType):
        module = value.__name__
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    return str(module).partition(".")[0]


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _flat(entry)
    elif value is not None:
        yield value


@functools.lru_cache(4096)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that some code mentions."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)
