"""A chain as a list of steps, and the stretches of them that we can translate."""

import copy
import functools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from gpuaug.interop.chains import LIBRARIES, library_of, translate_chain
from gpuaug.interop.translator import Form, UntranslatableError, objection
from gpuaug.options import Options
from gpuaug.pipeline.recipe import Recipe
from gpuaug.takeover import generators
from gpuaug.takeover.snapshot import frozen
from gpuaug.transforms._base import Transform

BATCH_WISE = "batch-wise"

_CONVERSIONS = {"ConvertImageDtype", "Identity", "PILToTensor", "ToImage", "ToPILImage", "ToPureTensor"}
_CONVERSIONS |= {"MaybePILToTensor", "MaybeToTensor", "ToDtype", "ToTensor", "ToTensorV2"}
_PRESETS = {"ImageClassification", "ObjectDetection", "SemanticSegmentation"}
_FIXED = _CONVERSIONS | _PRESETS | {"CenterCrop", "Grayscale", "Normalize", "Pad", "Resize"}
# By themselves, these cost less than handing an image to a renderer does.
_LIGHT = _CONVERSIONS - {"ToTensor", "MaybeToTensor", "ToDtype", "ConvertImageDtype"}
_MOVES = {"CenterCrop", "Pad", "RandomCrop", "RandomHorizontalFlip", "RandomVerticalFlip"}


def has_table_entry(kind: type) -> bool:
    return any(kind.__name__ in library.steps and library.defines(kind) for library in LIBRARIES)


def objection_to(step: Any) -> UntranslatableError | None:
    """For a step or container that we would know, but for its library's version or a patch."""
    return objection(step) if type(step) is nn.Sequential or has_table_entry(type(step)) else None


def is_albumentations(step: Any) -> bool:
    return type(step).__module__.startswith("albumentations.")


def in_turn(chain: Any) -> list[Any]:
    """The steps that calling `chain` would call, one after the other."""
    kind = type(chain)
    if kind is nn.Sequential and not objection(chain):
        return [step for part in chain for step in in_turn(part)]
    if kind.__name__ == "Compose" and is_known(chain):
        parts = list(chain.transforms)
        return parts if is_albumentations(chain) else [step for part in parts for step in in_turn(part)]
    return [chain]


def leaves(step: Any) -> Iterator[Any]:
    """All that a step holds, through every container of a library's."""
    # Albumentations' `ColorJitter` has `transforms` too, but those are its own functions.
    is_container = library_of(step) and hasattr(step, "transforms") and not hasattr(step, "hue")
    if (type(step) is nn.Sequential or is_container) and not objection_to(step):
        for part in step if type(step) is nn.Sequential else step.transforms:
            yield from leaves(part)
    else:
        yield step


def is_known(step: Any) -> bool:
    if isinstance(step, Transform):
        return step._is_all_ours()
    return has_table_entry(type(step)) and not objection(step)


class Step:
    """One step. Two are equal if they are a library's, with the same settings.

    Attributes:
        generators: The global ones that it may draw from.
    """

    def __init__(self, real: Any) -> None:
        self.real, kind = real, type(real)
        self.name = getattr(real, "__name__", kind.__name__)
        self.is_known = is_known(real) and all(map(is_known, leaves(real)))
        self._key = frozen(real) if self.is_known else None
        self._hash = hash(self._key)
        self.generators = _generators_of(real) if self.is_known else generators.ALL

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self._key == other._key

    def __call__(self, *inputs: Any) -> Any:
        return self.real(image=inputs[0])["image"] if is_albumentations(self.real) else self.real(*inputs)

    @property
    def mask_dtype(self) -> torch.dtype | None:
        """What it makes of masks, if it is a `ToDtype` that names them."""
        dtypes = self.real.dtype if self.name == "ToDtype" and self.is_known else None
        named = dtypes.items() if isinstance(dtypes, Mapping) else ()
        return next((dtype for kind, dtype in named if getattr(kind, "__name__", "") == "Mask"), None)

    def for_translation(self) -> Any:
        """Masks are converted after they have moved."""
        if self.mask_dtype is None:
            return self.real
        step = copy.copy(self.real)
        step.dtype = {k: v for k, v in step.dtype.items() if getattr(k, "__name__", "") != "Mask"}
        return step


def _generators_of(step: Any) -> frozenset[str]:
    if isinstance(step, Transform):
        return frozenset({"torch"})
    if is_albumentations(step) or type(step).__name__ in _FIXED:
        return frozenset()
    is_simple = type(step).__module__.startswith("torchvision.") and not hasattr(step, "transforms")
    if is_simple or (
        type(step).__name__ == "RandomApply" and type(step).__module__.startswith("torchvision.")
    ):
        return frozenset({"torch"}).union(*map(_generators_of, getattr(step, "transforms", ())))
    return generators.ALL


@dataclass(frozen=True, eq=False)
class Stretch:
    """The first `count` of some steps, as our `transform`, which gives `form`."""

    count: int
    transform: Transform
    form: Form
    names: frozenset[str]

    @functools.cached_property
    def maps_values(self) -> bool:
        return self.names <= _CONVERSIONS | {"Normalize"}

    @functools.cached_property
    def resamples(self) -> bool:
        """Or does anything else that a mask's values would not survive exactly."""
        return not self.names <= _CONVERSIONS | _MOVES | {"Normalize"}

    @property
    def is_worth_it(self) -> bool:
        return not self.names <= _LIGHT

    @property
    def is_worth_it_on_the_host(self) -> bool:
        return not self.names <= _LIGHT | _MOVES

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.count, self.transform, self.form, self.names))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@functools.lru_cache(256)
def _unpickled(data: bytes) -> Stretch:
    return Stretch(*pickle.loads(data))


@functools.lru_cache(256)
def recipe_for(stretch: Stretch, options: Options, moves_targets: bool, crops: bool) -> Recipe:
    recipe = Recipe.of(stretch.transform, options)
    return replace(recipe, moves_targets=moves_targets, guarded=False, crops=crops)


def first_stretch(steps: Sequence[Step], form: Form) -> Stretch | None:
    """As many of `steps`, from the first on, as can be translated when they are given `form`."""
    count = next((number for number, step in enumerate(steps) if not step.is_known), len(steps))
    return translated(tuple(steps[:count]), form) if count else None


@functools.lru_cache(512)
def translated(steps: tuple[Step, ...], form: Form) -> Stretch | None:
    for count in range(len(steps), 0, -1):
        reals = [step.for_translation() for step in steps[:count]]
        try:
            transform, result = translate_chain(reals, form)
        except UntranslatableError:
            continue
        if count == 1 and isinstance(reals[0], Transform):  # which has its own way to resample
            return Stretch(1, reals[0], result, frozenset({"Transform"}))
        return Stretch(count, transform, result, frozenset(step.name for step in steps[:count]))
    return None


def refusal(step: Step, form: Form) -> str:
    """Why no stretch starts at `step`."""
    try:
        translate_chain([step.for_translation()], form)
    except UntranslatableError as error:
        return str(error)
    return f"{step.name} has no batch-wise form"


def expected_itinerary(chain: Any) -> str:
    """Before any call, when what the chain will be given is a guess."""
    steps = tuple(map(Step, in_turn(chain)))
    forms = (Form(container, torch.uint8) for container in ("PIL", "Tensor", "array"))
    form = max(forms, key=lambda form: getattr(first_stretch(steps, form), "count", 0))
    return itinerary(steps, 0, form, defers=not is_albumentations(chain))


def itinerary(steps: Sequence[Step], start: int, form: Form, defers: bool, last: str = BATCH_WISE) -> str:
    """Where each step runs, for `print(loader)`. A step that we lack is taken to keep the image's form."""
    places = ["per sample"] * len(steps)
    while start < len(steps):
        stretch = first_stretch(steps[start:], form)
        if stretch is None:
            start += 1
            continue
        end, form = start + stretch.count, stretch.form
        if end == len(steps) and stretch.is_worth_it:
            places[start:end] = [last] * stretch.count
        elif defers and stretch.is_worth_it_on_the_host:
            places[start:end] = ["batch-wise on the host"] * stretch.count
        start = end
    legs: list[str] = []
    for number, (step, place) in enumerate(zip(steps, places, strict=True)):
        legs += (
            [f", {step.name}"]
            if number and place == places[number - 1]
            else [f"\n  then {place}: {step.name}"]
        )
    return "".join(legs).removeprefix("\n  then ")
