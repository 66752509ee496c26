"""torchvision's transforms, v1 and v2, as ours. Whatever would come out differently is refused by name."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from gpuaug import transforms as T
from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import Compose, OneOf, RandomApply

_COLOUR = {"ColorJitter", "RandomGrayscale"}
_SAME_NAME = _COLOUR | {
    "CenterCrop",
    "Normalize",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
}


class UntranslatableError(ArgumentError):
    def __init__(self, step: object, reason: str = "has no batch-wise form") -> None:
        self.step = getattr(step, "__name__", type(step).__name__)
        super().__init__(f"{self.step} {reason}")


@dataclass(frozen=True)
class Form:
    """What torchvision would be holding at some point of a chain."""

    container: str  # "PIL", "Tensor" or "Image"
    dtype: torch.dtype | None = None
    """`None` while the user's images, of any type, have not been converted."""
    normalised: bool = False

    @property
    def containers(self) -> tuple[str, ...]:
        return arguments.IMAGE_CONTAINERS if self.dtype is None else (self.container,)


class Stepwise(Compose):
    """A translated chain: it resamples as often as torchvision would, and keeps torchvision's boxes."""

    _mask_fill = 0.0
    """NaN if the chain does not pad masks with one constant."""
    _dtype: torch.dtype | None = None

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.trail.keeps_torchvision_boxes, plan.trail.mask_fill = True, self._mask_fill
        plan.stepwise = True
        super()._plan(plan, draws)
        plan.stepwise = False

    def _get_name(self) -> str:
        return "Compose"  # as printed: the name that its user wrote

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None:
        return super()._dtype_after(dtype) or self._dtype


def is_torchvision(step: object) -> bool:
    return any(base.__module__.startswith("torchvision.transforms") for base in type(step).__mro__)


def translate_step(step: Callable[..., Any]) -> Transform:
    """A torchvision transform in one of our chains, where it follows our conventions for targets."""
    translator = _Translator(Form("Tensor"))
    ours = _explained(lambda: translator.step(step))
    fill = translator.named_mask_fill
    return ours if fill is None else Compose([ours], mask_fill=fill)


def translate_for_loader(chain: Callable[..., Any]) -> Transform:
    return _explained(lambda: translate_chain(chain, Form("Tensor"))[0])


def _explained(translate: Callable[[], Transform]) -> Transform:
    try:
        return translate()
    except UntranslatableError as error:
        raise ArgumentError(
            f"torchvision's {error}, and on a batch it would draw once for all images. Keep it in the "
            "dataset's own transform, or use a Kornia module inside gpuaug.transforms.Compose."
        ) from None


def translate_chain(chain: Callable[..., Any], form: Form) -> tuple[Stepwise, Form]:
    """The chain, and the form of its result."""
    translator = _Translator(form)
    top = translator.step(chain)
    stepwise = Stepwise(top.transforms if type(top) is Compose and not top._options().given() else [top])
    stepwise._dtype = translator.form.dtype
    if fills := translator.mask_fills:
        stepwise._mask_fill = fills.pop() if len(fills) == 1 else math.nan
    return stepwise, translator.form


class _Translator:
    def __init__(self, form: Form) -> None:
        self.form = form
        self.mask_fills: set[float] = set()
        self.named_mask_fill: float | None = None

    def step(self, step: Any) -> Transform:
        name = type(step).__name__
        if isinstance(step, Transform):
            return self._ours(step)
        if type(step) is torch.nn.Sequential:
            return Compose([self.step(child) for child in step])
        # A subclass may do anything, so only torchvision's own classes count.
        if not type(step).__module__.startswith("torchvision.transforms"):
            raise UntranslatableError(step)
        try:
            if name == "Compose":
                return Compose([self.step(child) for child in step.transforms])
            if name in ("RandomApply", "RandomChoice"):
                return self._random_container(step)
            return self._same_name(step) if name in _SAME_NAME else self._conversion(step)
        except UntranslatableError:
            raise
        except ArgumentError as error:
            raise UntranslatableError(step, f"has arguments that we cannot follow ({error})") from error

    def _ours(self, step: Transform) -> Transform:
        if step._depends_on_batch():
            raise UntranslatableError(step, "depends on the batch; pass it as the loader's transform=")
        self.form = Form("Tensor", step._dtype_after(None) or torch.float32)
        return step

    def _random_container(self, step: Any) -> Transform:
        before, children = self.form, []
        for child in step.transforms:
            children.append(self.step(child))
            if self.form != before:
                raise UntranslatableError(child, "converts only some of the samples")
        return (
            RandomApply(children, step.p) if type(step).__name__ == "RandomApply" else OneOf(children, step.p)
        )

    def _conversion(self, step: Any) -> Transform:
        name, form = type(step).__name__, self.form
        if name == "Identity" or (name == "ToPureTensor" and form.container == "PIL"):
            return T.ToImage()
        if name in ("ToImage", "PILToTensor", "ToPureTensor"):
            self.form = replace(form, container="Image" if name == "ToImage" else "Tensor")
            return T.ToImage()
        if name == "ToTensor":
            if form.container != "PIL" and form.dtype is not None:  # v2 passes tensors through
                return T.ToImage()
            self.form = Form("Tensor", torch.float32)
            return T.ToTensor()
        if name not in ("ToDtype", "ConvertImageDtype"):
            raise UntranslatableError(step)
        if form.container == "PIL":
            raise UntranslatableError(step, "is given a PIL image")
        dtype, scale = step.dtype, getattr(step, "scale", True)
        if isinstance(dtype, Mapping):
            entries = arguments.by_type_name(dtype)
            if any(value for name, value in entries.items() if name not in form.containers):
                raise UntranslatableError(step, "converts targets too")
            dtype = arguments.for_images(dtype, form.containers)
        unscaled = not scale and form.dtype in (torch.uint8, None) and dtype != torch.uint8
        self.form = Form(form.container, dtype, form.normalised or unscaled)
        return T.ToDtype(dtype, scale)

    def _same_name(self, step: Any) -> Transform:
        name = type(step).__name__
        ours = getattr(T, name)
        values = {
            key: getattr(step, key) for key in inspect.signature(ours.__init__).parameters if key != "self"
        }
        if name in _COLOUR and self.form.normalised:
            raise UntranslatableError(step, "is given values outside 0 to 1")
        if name in ("Normalize", "RandomErasing") and self.form.container == "PIL":
            raise UntranslatableError(step, "is given a PIL image")
        if name == "Normalize":
            if self.form.dtype == torch.uint8:
                raise UntranslatableError(step, "is given a uint8 image")
            self.form = replace(self.form, normalised=True)
        if "fill" in values:
            values["fill"] = self._image_fill(values["fill"], values.get("padding_mode", "constant"))
        if "antialias" in values and self.form.container == "PIL":  # Pillow has no switch, and a true nearest
            mode = getattr(values["interpolation"], "value", values["interpolation"])
            values.update(antialias=True, interpolation="nearest-exact" if mode in ("nearest", 0) else mode)
        if name == "RandomCrop" and ".v2." in type(step).__module__ and step.padding:
            left, right, top, bottom = step.padding
            values["padding"] = (left, top, right, bottom)
        if name == "RandomErasing" and step.value is None:
            values["value"] = "random"
        return ours(**values)

    def _image_fill(self, fill: Any, padding_mode: str) -> Any:
        image = mask = fill
        if isinstance(fill, Mapping):
            image = arguments.for_images(fill, self.form.containers)
            mask = arguments.for_images(fill, ["Mask"])
            self.named_mask_fill = arguments.by_type_name(fill).get("Mask", self.named_mask_fill)
        is_constant = padding_mode == "constant" and not arguments.is_sequence(mask)
        self.mask_fills.add((mask or 0) if is_constant else math.nan)
        return image
