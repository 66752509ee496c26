"""Whether all the code that a dataset can reach would ask an array's stand-in for its values.

Python code does, and so does NumPy. The functions of OpenCV and torch do not, so those that the code names
are hooked. Anything that we do not know counts against it, and the dataset then gets real arrays only.
"""

import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuaug.interop.patches import names_in
from gpuaug.interop.transformers import model_of
from gpuaug.takeover import hooks
from gpuaug.takeover.installed import is_installed

# Packages that ask, or that hold data and are given no pictures.
_ASKING = {"PIL", "albumentations", "cv2", "gpuaug", "numpy", "timm", "torch", "torchvision"}
_ASKING |= {"datasets", "h5py", "lmdb", "pandas", "polars", "pyarrow", "pycocotools"}
_ASKING |= {"defusedxml", "easydict", "lxml", "omegaconf", "yacs", "yaml"}
# Of Python's own, all but those that read an object's memory, or take it to a thread that is not hooked.
_ASKING |= sys.stdlib_module_names - {"_hashlib", "base64", "concurrent", "ctypes", "hashlib", "zlib"}
_REVEALING = {"Thread", "ThreadPool", "__array_interface__", "__class__", "write"}
_REVEALING_BUILTINS = {"eval", "exec", "memoryview", "type"}
# These cast an array, but take anything else for a list of their own kind of number.
_CONSTRUCTORS = {f"{kind}Tensor" for kind in ("Bool", "Byte", "Char", "Int", "Long", "Short")}
_HOOKED = {
    "numpy": ("array", "asarray", "ascontiguousarray"),
    "torch": ("as_tensor", "asarray", "from_numpy", "tensor"),
    "PIL.Image": ("fromarray",),
}


@dataclass
class ArrayUse:
    """
    Attributes:
        codes: All that was looked at. A stand-in is given only to these.
        functions: Where to hook each function that may be given one, with its module's and its own name.
        takes_results: A chain's result may be a stand-in too.
    """

    codes: set[types.CodeType] = field(default_factory=set)
    functions: dict[tuple[Any, str], tuple[str, str]] = field(default_factory=dict)
    takes_results: bool = True


def array_use(functions: list[types.FunctionType], values: Iterable[Any], held: list[Any]) -> ArrayUse | str:
    """For a dataset that has these `functions` and reaches these `values`; or the name of what may not ask.

    `held` are those values that are in an attribute or a container, where we cannot hook them.
    """
    use = ArrayUse({code for function in functions for code in _with_inner(function.__code__)})
    names = frozenset[str]().union(*(names_in(function.__code__) for function in functions))
    use.takes_results = names.isdisjoint(_CONSTRUCTORS)
    hooked = {(module, name) for module, listed in _HOOKED.items() for name in listed}
    hooked |= {("cv2", name) for name in names if isinstance(_opencv().get(name), types.BuiltinFunctionType)}
    use.functions = {(sys.modules[module], name): (module, name) for module, name in hooked}
    known = {id(vars(owner)[name]): origin for (owner, name), origin in use.functions.items()}

    def origin_of(value: Any) -> tuple[str, str] | None:
        is_opencvs = isinstance(value, types.BuiltinFunctionType) and _opencv().get(value.__name__) is value
        return ("cv2", value.__name__) if is_opencvs else known.get(id(value))

    readings = [_read(code) for code in use.codes]
    modules, opencvs_names = {name for each in readings for name in each.imports}, {"cv", "cv2"}
    for function in functions:
        namespace = function.__globals__
        for name in names_in(function.__code__) & namespace.keys():
            if isinstance(value := hooks.unhooked(namespace[name]), types.ModuleType):
                modules.add(value.__name__)
                opencvs_names |= {name} if value.__name__ == "cv2" else set()
            elif origin := origin_of(value):  # as after `from cv2 import imread`
                use.functions[hooks.Globals(namespace), name] = origin
        held = held + [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    of_opencv = {name for each in readings for owner, name in each.attributes if owner in opencvs_names}
    of_opencv |= {name for module, name in use.functions.values() if module == "cv2"}
    own = {_package(function.__module__) for function in functions if function.__name__ == "__getitem__"}
    obstacles = [
        *(names & _REVEALING),
        *(name for each in readings for name in each.globals & _REVEALING_BUILTINS),
        *(f"cv2.{name}" for name in of_opencv if _makes_object(name)),
        *(".".join(origin) + " as a value" for origin in map(origin_of, held) if origin),
        *(module for module in modules if not _is_known(module, own)),
        *(_name_of(value) for value in values if not (origin_of(value) or _asks(value, own))),
    ]
    return min(obstacles) if obstacles else use


def _opencv() -> dict[str, Any]:
    return vars(sys.modules["cv2"]) if "cv2" in sys.modules else {}


def _makes_object(name: str) -> bool:
    """The objects that OpenCV makes have methods, which cannot be hooked. Nor are its submodules."""
    is_maker = isinstance(_opencv().get(name), type | types.ModuleType) or "create" in name
    return is_maker and name not in ("error", "ocl")


def _asks(value: Any, own: set[str]) -> bool:
    if model_of(kind := type(value)):  # whose calls are hooked
        return True
    if issubclass(kind, types.ModuleType):
        return _is_known(value.__name__, own)
    if issubclass(kind, type):
        return _is_known(value.__module__, own) and value.__module__ != "cv2"
    if kind is types.FunctionType:  # Albumentations' steps ask, but its functions go straight to OpenCV.
        return _is_known(value.__module__, own) and _package(value.__module__) != "albumentations"
    if kind is types.BuiltinFunctionType:
        return _package(value.__module__ or type(value.__self__).__module__) in _ASKING - {"cv2"}
    if kind.__name__ in ("cython_function_or_method", "fused_cython_function"):
        return _package(value.__module__) in _ASKING
    # An `lru_cache` would keep a stand-in where we cannot replace it.
    return _asks(kind, own) and kind.__name__ != "_lru_cache_wrapper"


def _name_of(value: Any) -> str:
    named = value if isinstance(value, type | types.ModuleType | types.FunctionType) else type(value)
    return getattr(value, "__name__", named.__name__) if callable(value) else named.__name__


def _is_known(module: str | None, own: set[str]) -> bool:
    """Or else a part of the user's program that is written in Python, and so has been looked at."""
    if _package(module) in _ASKING | own:
        return True
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ".py"
    return module in sys.modules and not is_installed(module) and path.endswith(".py")


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner(constant)


class _Reading(NamedTuple):
    """`attributes` are pairs of a variable and the attribute that is read from it."""

    globals: set[str]
    imports: set[str]
    attributes: set[tuple[Any, str]]


@functools.lru_cache(1024)
def _read(code: types.CodeType) -> _Reading:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    reads = [pair for pair in itertools.pairwise(steps) if pair[1].opname in ("LOAD_ATTR", "LOAD_METHOD")]
    return _Reading(
        {step.argval for step in steps if step.opname == "LOAD_GLOBAL"},
        {step.argval for step in steps if step.opname == "IMPORT_NAME"},
        {(owner.argval, step.argval) for owner, step in reads if isinstance(owner.argval, str)},
    )
