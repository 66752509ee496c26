"""A chain as a list of steps, and the segments of them that we can translate."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gpuaug.interop.chains import LIBRARIES, library_of, translate_chain
from gpuaug.interop.translator import Form, UntranslatableError, objection
from gpuaug.takeover import arrays, generators
from gpuaug.takeover.purity import generators_if_pure
from gpuaug.takeover.snapshot import frozen
from gpuaug.transforms._base import Transform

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
        is_pure: It changes nothing but its result, so it may run later than it was called.
        generators: The global ones that it may draw from.
    """

    def __init__(self, real: Any) -> None:
        self.real, kind = real, type(real)
        self.name = getattr(real, "__name__", kind.__name__)
        self.is_known = is_known(real) and all(map(is_known, leaves(real)))
        self._key = frozen(real) if self.is_known else None
        self._hash = hash(self._key)
        found = _generators_of(real) if self.is_known else generators_if_pure(real)
        self.is_pure, self.generators = found is not None, generators.ALL if found is None else found

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self._key == other._key

    def __call__(self, *inputs: Any) -> Any:
        inputs = arrays.realised(inputs, f"in {self.name}")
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
class Segment:
    """The first `count` of some steps, as our `transform`, which gives `form`."""

    count: int
    transform: Transform
    form: Form
    names: frozenset[str]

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


def first_segment(steps: Sequence[Step], form: Form) -> Segment | None:
    """As many of `steps`, from the first on, as can be translated when they are given `form`."""
    count = next((number for number, step in enumerate(steps) if not step.is_known), len(steps))
    return translated(tuple(steps[:count]), form) if count else None


@functools.lru_cache(512)
def translated(steps: tuple[Step, ...], form: Form) -> Segment | None:
    for count in range(len(steps), 0, -1):
        reals = [step.for_translation() for step in steps[:count]]
        try:
            transform, result = translate_chain(reals, form)
        except UntranslatableError:
            continue
        if count == 1 and isinstance(reals[0], Transform):  # which has its own way to resample
            return Segment(1, reals[0], result, frozenset({"Transform"}))
        return Segment(count, transform, result, frozenset(step.name for step in steps[:count]))
    return None


def ends_in_own_steps(rest: Sequence[Step], segment: Segment) -> bool:
    """Whether the `rest` of a chain is all the user's and gets a tensor, which can be a placeholder."""
    return segment.form.container in ("Tensor", "Image") and not any(step.is_known for step in rest)


def refusal(step: Step, form: Form) -> str:
    """Why no segment starts at `step`."""
    try:
        translate_chain([step.for_translation()], form)
    except UntranslatableError as error:
        return str(error)
    return f"{step.name} has no batch-wise form"


def expected_placement(chain: Any) -> str:
    """Before any call, when what the chain will be given is a guess."""
    steps = tuple(map(Step, in_turn(chain)))
    forms = (Form(container, torch.uint8) for container in ("PIL", "Tensor", "array"))
    form = max(forms, key=lambda form: getattr(first_segment(steps, form), "count", 0))
    return placement(steps, 0, form, defers=not is_albumentations(chain))


def placement(steps: Sequence[Step], start: int, form: Form, defers: bool) -> str:
    """Where each step runs, for `print(loader)`. A step that we lack is taken to keep the image's form."""
    places = ["per sample"] * len(steps)
    while start < len(steps):
        segment = first_segment(steps[start:], form)
        if segment is None:
            start += 1
            continue
        end, form = start + segment.count, segment.form
        may_wait = defers and all(step.is_pure for step in steps[end:])
        is_final = end == len(steps) or (may_wait and ends_in_own_steps(steps[end:], segment))
        if is_final and segment.is_worth_it:
            places[start:end] = ["batch-wise"] * segment.count
        elif may_wait and segment.is_worth_it_on_the_host:
            places[start:end] = ["batch-wise on the host"] * segment.count
        start = end
    legs: list[str] = []
    for number, (step, place) in enumerate(zip(steps, places, strict=True)):
        legs += (
            [f", {step.name}"]
            if number and place == places[number - 1]
            else [f"\n  then {place}: {step.name}"]
        )
    return "".join(legs).removeprefix("\n  then ")
