"""What every library's table of steps is written with. `chains.py` lists the libraries."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gpuaug.errors import ArgumentError
from gpuaug.interop.patches import patch_on
from gpuaug.interop.to_rgb import converts_to_rgb
from gpuaug.interop.versions import VERSIONS, unsupported_version
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import Compose
from gpuaug.transforms._tones import ThreeChannels


class UntranslatableError(ArgumentError):
    """Names the step, as `step`, that would come out differently."""

    def __init__(self, step: object, reason: str = "has no batch-wise form") -> None:
        self.step = getattr(step, "__name__", type(step).__name__)
        super().__init__(f"{self.step} {reason}")


def objection(step: object) -> UntranslatableError | None:
    """Why a step of a class that we know may yet do something else: its library's version, or a patch."""
    kind = type(step)
    package = kind.__module__.partition(".")[0]
    if package in VERSIONS and (version := unsupported_version(package, kind.__name__)):
        return UntranslatableError(step, f"is from {version}")
    if patch := patch_on(step):
        return UntranslatableError(step, f"has been patched ({patch})")
    return None


@dataclass(frozen=True)
class Form:
    """What the other library would be holding at some point of a chain."""

    container: str
    """One of "PIL", "array" (NumPy, channels last), "Tensor" and torchvision's "Image"."""
    dtype: torch.dtype | None = None
    """`None` while the user's images, of any type, have not been converted."""
    normalised: bool = False
    """Whether floats may lie outside 0 to 1."""

    @property
    def containers(self) -> tuple[str, ...]:
        return arguments.IMAGE_CONTAINERS if self.dtype is None else (self.container,)


Builder = Callable[[Any, "Translator"], Transform]
"""Makes our transform from a library's step, and updates the translator's `form` if the step converts.

An `ArgumentError` from a builder is reported under the step's name.
"""


@dataclass(frozen=True)
class Library:
    """A library's steps, by the names of their classes, so that the library need not be imported."""

    name: str
    package: str
    steps: Mapping[str, Builder]
    container: str = "Tensor"
    """What its steps are taken to be given when they stand in our `Compose` or the loader's `transform=`."""

    def defines(self, kind: type) -> bool:
        return f"{kind.__module__}.".startswith(f"{self.package}.")


class Translator:
    """Walks one chain from its first step to its last.

    Attributes:
        form: What the next step is given.
        mask_fills: What the steps so far pad masks with; NaN for anything but one constant.
        named_mask_fill: The last fill that a step was given for masks in particular.
    """

    def __init__(self, libraries: Sequence[Library], form: Form) -> None:
        self._libraries, self.form = libraries, form
        self.mask_fills: set[float] = set()
        self.named_mask_fill: float | None = None

    def step(self, step: Any) -> Transform:
        if isinstance(step, Transform):
            return self._ours(step)
        kind = type(step)
        if kind in (list, tuple):
            return Compose([self.step(child) for child in step])
        if (self.form.container == "PIL" or self.form.dtype is None) and converts_to_rgb(step):
            return ThreeChannels()
        # A subclass may do anything, so only a library's own classes count.
        steps = next((library.steps for library in self._libraries if library.defines(kind)), {})
        if kind.__name__ not in steps and kind is not torch.nn.Sequential:
            raise UntranslatableError(step)
        if error := objection(step):
            raise error
        if kind is torch.nn.Sequential:
            return self.step(list(step))
        try:
            return steps[kind.__name__](step, self)
        except UntranslatableError:
            raise
        except ArgumentError as error:
            raise UntranslatableError(step, f"has arguments that we cannot follow ({error})") from error

    def optional_steps(self, steps: Iterable[Any]) -> list[Transform]:
        """Steps that only some samples get, and which therefore must leave the form as it is."""
        before, children = self.form, []
        for step in steps:
            children.append(self.step(step))
            if self.form != before:
                raise UntranslatableError(step, "converts only some of the samples")
        return children

    def _ours(self, step: Transform) -> Transform:
        if step._depends_on_batch():
            raise UntranslatableError(step, "depends on the batch; pass it as the loader's transform=")
        self.form = Form("Tensor", step._dtype_after(None) or torch.float32)
        return step
