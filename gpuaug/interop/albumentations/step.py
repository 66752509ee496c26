"""What the translation of each of Albumentations' steps derives from."""

import copy
import inspect
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from gpuaug.interop.translator import Translator, UntranslatableError
from gpuaug.plan.draws import Draws
from gpuaug.transforms._base import RandomTransform, Transform

Choices = Mapping[str, Collection[Any]]

# What every step and container holds that says nothing about its result.
_BOOKKEEPING = frozenset(
    {"invalid_args", "params", "processors", "py_random", "random_generator", "seed"}
    | {"deterministic", "replay_mode", "save_key", "save_applied_params"}
)
_RECORDING = ("deterministic", "replay_mode", "save_applied_params")
# What the older versions lack, with the value at which the newer ones act like them.
_ADDED_LATER: dict[str, Any] = {"area_for_downscale": None}


def attributes(step: Any, names: Collection[str], derived: Collection[str] = ()) -> dict[str, Any]:
    """The step's attributes of these `names`. Beside those `derived` from them, it must have no others."""
    held = {name: value for name, value in _ADDED_LATER.items() if name in names}
    held |= {name: value for name, value in vars(step).items() if not name.startswith("_")}
    if unknown := held.keys() - {*names, *derived} - _BOOKKEEPING:
        listed = ", ".join(sorted(unknown))
        raise UntranslatableError(step, f"has {listed}, which Albumentations does not give it")
    if missing := set(names) - held.keys():
        listed = ", ".join(sorted(missing))
        raise UntranslatableError(step, f"lacks {listed}, which Albumentations gives it")
    if recording := next((name for name in _RECORDING if held.get(name)), None):
        raise UntranslatableError(step, f"records or replays its draws ({recording}=True)")
    return {name: held[name] for name in names}


class Step(RandomTransform):
    """A subclass annotates every attribute of the library's step, but for `p`, and gets a copy of each.

    Its `build` is the entry for the table of steps.
    """

    _derived: ClassVar[tuple[str, ...]] = ()
    """Attributes that only repeat the others."""
    _choices: ClassVar[Choices] = {}
    """For the attributes of which we cannot follow every value, those that we can."""

    def __init__(self, p: float = 1.0, **values: Any) -> None:
        super().__init__(p)
        vars(self).update(values)

    @classmethod
    def build(cls, step: Any, translator: Translator) -> Transform:
        lineage = [base for base in reversed(cls.__mro__) if issubclass(base, Step)]
        names = [name for base in lineage for name in inspect.get_annotations(base) if name[0] != "_"]
        values = copy.deepcopy(attributes(step, [*names, "p"], cls._derived))
        for base in lineage:
            for name, allowed in base._choices.items():
                if not any(value is values[name] or np.array_equal(value, values[name]) for value in allowed):
                    raise UntranslatableError(
                        step, f"has {name}={values[name]!r}; we have only {list(allowed)}"
                    )
        if translator.form.container != "array" and translator.form.dtype is not None:
            raise UntranslatableError(step, "is not given a NumPy array")
        ours, before = cls(**values), translator.form
        ours._enter(step, translator)
        if ours.p < 1 and translator.form != before:
            raise UntranslatableError(step, "converts only some of the samples")
        return ours

    def _enter(self, step: Any, translator: Translator) -> None:
        """Refuse what `_choices` cannot express, and tell the translator what this step changes."""


class PixelStep(Step):
    """One that takes values in the image's usual range, and moves nothing."""

    def _enter(self, step: Any, translator: Translator) -> None:
        if translator.form.normalised:
            raise UntranslatableError(step, "is given values outside 0 to 1")


def between(draws: Draws, low: Any, high: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Whole numbers from `low` to `high`, both included."""
    return low + draws.integers(high - low + 1, shape)
