"""What a dataset holds and what its code mentions, found without calling it.

This only decides whether to listen, and what to say. Whether a chain is taken over is decided at each call.
"""

import functools
import itertools
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from PIL import Image
from torch import Tensor, nn
from torch.utils.data import IterableDataset

from gpuaug import datasets
from gpuaug.decode import EncodedImage, read
from gpuaug.interop.chains import LIBRARIES
from gpuaug.interop.patches import names_in
from gpuaug.interop.to_rgb import converts_to_rgb
from gpuaug.interop.transformers import is_processor, objection_to_processor
from gpuaug.takeover import causes
from gpuaug.takeover.array_use import ArrayUse, array_use
from gpuaug.takeover.steps import has_table_entry, is_known, leaves, objection_to
from gpuaug.targets.trees import ATOMS
from gpuaug.transforms._base import Transform

_ENTRIES = {
    "__getitem__",
    "__getitems__",
    "__iter__",
    "__next__",
    "__call__",
    "forward",
    "__enter__",
    "__exit__",
}
_DECODERS = {"imread", "imdecode", "decode_image", "read_image", "decode_jpeg", "decode_png", "decode_webp"}
_RESTORERS = {"set_rng_state", "fork_rng", "setstate", "set_state", "set_random_seed", "set_random_state"}
# Packages whose code says nothing about this dataset. Of the first few, nor do the objects.
_OPAQUE = {"pandas", "pyarrow", "polars", "h5py", "logging", "threading", "pathlib", "pycocotools", "PIL"}
_GENERAL = _OPAQUE | {
    "torch",
    "numpy",
    "scipy",
    "cv2",
    "datasets",
    "transformers",
    "gpuaug",
    "albumentations",
}
_GENERAL |= sys.stdlib_module_names
_CONTAINERS = (
    ("torchvision.transforms", "Compose"),
    ("torchvision.transforms.v2", "Compose"),
    ("albumentations", "Compose"),
)
_MOST_OBJECTS, _MOST_ENTRIES = 3000, 64


@dataclass
class Survey:
    """
    Attributes:
        chains: Those that it holds.
        kinds: The classes whose calls are worth recording, also those of the chains that its code makes.
        decodes: Its code opens image files.
        reads: It uses `gpuaug.read`, and so leaves its images to the loader.
        restores: Its code puts a random generator back.
        collates: Its `collate_fn` has a chain or a processor.
        objection: Why a step that it holds is left to its library.
        arrays: How it uses arrays; or what it uses that rules out stand-ins for them.
    """

    chains: list[Any] = field(default_factory=list)
    kinds: set[type] = field(default_factory=set)
    makes_chains: bool = False
    decodes: bool = False
    reads: bool = False
    restores: bool = False
    is_stream: bool = False
    collates: bool = False
    objection: str | None = None
    arrays: ArrayUse | str = "too many objects"

    @property
    def is_promising(self) -> bool:
        return bool(self.kinds) and not self.reads

    @property
    def obstacle(self) -> str | None:
        """Why images that could have been accelerated will not be, if that is known already."""
        if self.is_promising or self.reads or not (self.decodes or self.chains or self.objection):
            return None
        return self.objection or causes.NO_CHAIN

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "chains": [], "arrays": Survey.arrays}


def survey(dataset: Any, collate_fn: Any = None) -> Survey:
    found = _Search((dataset, collate_fn)).found
    found.collates = bool(_Search(collate_fn).found.kinds)
    found.is_stream = isinstance(dataset, IterableDataset)
    if found.is_stream:  # Its generators hold on to what they yield, so we could not take a stand-in back.
        found.arrays = "a stream"
    if found.kinds or found.makes_chains:
        found.kinds.update(getattr(sys.modules[at], name) for at, name in _CONTAINERS if at in sys.modules)
    return found


class _Search:
    """Breadth first, through objects and through the methods whose names have been met in code."""

    def __init__(self, dataset: Any) -> None:
        self.found, self._names = Survey(), set(_ENTRIES)
        self._classes: dict[type, None] = {}
        queue = [dataset]
        seen: dict[int, Any] = {}
        held: list[Any] = []
        while queue:
            for value in queue:
                if type(value) not in ATOMS and id(value) not in seen and len(seen) < _MOST_OBJECTS:
                    seen[id(value)] = value
                    queue += (reached := list(self._visit(value)))
                    held += reached if type(value) is not types.FunctionType else ()
            members = (vars(kind)[name] for kind in self._classes for name in self._names & vars(kind).keys())
            queue = [m for m in members if type(m) not in ATOMS and id(m) not in seen]
            queue = queue if len(seen) < _MOST_OBJECTS else []
        if len(seen) < _MOST_OBJECTS and (self.found.kinds or self.found.makes_chains):
            functions = [v for v in seen.values() if type(v) is types.FunctionType and _says_something(v)]
            self.found.arrays = array_use(functions, seen.values(), held)

    def _visit(self, value: Any) -> Iterable[Any]:
        found, kind = self.found, type(value)
        if issubclass(kind, dict):
            return _some(dict.values(value))
        if kind in (list, tuple):
            return _some(value)
        if value is read or value is EncodedImage or issubclass(kind, EncodedImage | datasets.Dataset):
            found.reads = True
        elif value is Image.open:
            found.decodes = True
        elif kind is types.FunctionType:
            return self._visit_function(value)
        elif kind is types.MethodType:  # Albumentations' steps hold their own methods, to call them by key.
            is_a_steps = _package(value.__func__) == "albumentations"
            return (value.__self__,) if is_a_steps else (value.__func__, value.__self__)
        elif kind is functools.partial:
            return value.func, value.args, value.keywords
        elif kind in (staticmethod, classmethod, property):
            return (value.fget if kind is property else value.__func__,)
        elif issubclass(kind, type):
            self._visit_class(value)
        elif not issubclass(kind, Tensor | types.ModuleType) and _package(kind) not in _OPAQUE:
            return self._visit_object(value)
        return ()

    def _visit_object(self, value: Any) -> Iterable[Any]:
        found, kind = self.found, type(value)
        if is_processor(kind):
            if (error := objection_to_processor(value)) is None:
                found.kinds.add(kind)
                return ()
            found.objection = found.objection or f"{error}."
        if error := objection_to(value):
            found.objection = found.objection or f"In the dataset's transform, {error}."
        is_hookable = kind is nn.Sequential or has_table_entry(kind) or isinstance(value, Transform)
        if is_hookable and any(map(is_known, steps := list(leaves(value)))):
            found.chains.append(value)
            # The user's code may call its steps one by one.
            found.kinds.update(
                [kind, *(type(step) for step in steps if is_known(step) and not converts_to_rgb(step))]
            )
            return [step for step in steps if not is_known(step)]
        if kind.__name__ == "Image" and _package(kind) == "datasets":  # Hugging Face's column type
            found.decodes |= value.decode
        self._add_class(kind)
        slots = (v for base in kind.__mro__ if _package(base) not in _GENERAL for v in _slots(base, value))
        return [*(vars(value).values() if kind.__dictoffset__ else ()), *slots]

    def _visit_class(self, kind: type) -> None:
        if has_table_entry(kind):
            self.found.kinds.add(kind)
            self.found.makes_chains = True
        else:
            self._add_class(kind)

    def _add_class(self, kind: type) -> None:
        self._classes.update((base, None) for base in kind.__mro__ if _says_something(base))

    def _visit_function(self, function: types.FunctionType) -> list[Any]:
        cells = (cell for cell in function.__closure__ or () if cell != types.CellType())
        reached = [function.__defaults__, function.__kwdefaults__, *(cell.cell_contents for cell in cells)]
        if not _says_something(function):
            return reached
        found, names = self.found, names_in(function.__code__)
        self._names |= names - {"__init__"}
        found.decodes |= not _DECODERS.isdisjoint(names) or {"Image", "open"} <= names
        found.restores |= not _RESTORERS.isdisjoint(names)
        found.reads |= {"gpuaug", "read"} <= names
        found.makes_chains |= "Compose" in names
        namespaces = [function.__globals__]
        for namespace in namespaces:
            for value in (namespace[name] for name in names if name in namespace):
                if not isinstance(value, types.ModuleType):
                    reached.append(value)
                elif not any(vars(value) is known for known in namespaces):
                    namespaces.append(vars(value))
        return reached


def _package(thing: Any) -> str:
    return str(thing.__module__).partition(".")[0]


def _says_something(thing: Any) -> bool:
    module = f"{thing.__module__}."
    return _package(thing) not in _GENERAL and not any(module.startswith(f"{x.package}.") for x in LIBRARIES)


def _some(values: Iterable[Any]) -> list[Any]:
    """A long container is a table of samples, and its first entry speaks for the rest."""
    first = list(itertools.islice(values, _MOST_ENTRIES + 1))
    return first[:1] if len(first) > _MOST_ENTRIES else first


def _slots(base: type, value: Any) -> Iterable[Any]:
    members = (member for member in vars(base).values() if isinstance(member, types.MemberDescriptorType))
    return [getattr(value, member.__name__, None) for member in members]
