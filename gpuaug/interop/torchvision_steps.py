"""torchvision's transforms, v1 and v2, and the presets of its weights. `STEPS`, at the end, lists them."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from gpuaug import transforms as T
from gpuaug.interop.translator import Builder, Form, Library, Translator, UntranslatableError
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform
from gpuaug.transforms._compose import SomeOf
from gpuaug.transforms._filters import ToPureTensor
from gpuaug.transforms._tones import ThreeChannels


def same_name(step: Any, translator: Translator, **changed: Any) -> Transform:
    """Our transform of this name. Each argument is the step's attribute, unless it is in `changed`."""
    if translator.form.container == "array":  # v1 raises, and v2 leaves the array as it is
        raise UntranslatableError(step, "is given a NumPy array")
    ours = getattr(T, type(step).__name__)
    keys = list(inspect.signature(ours.__init__).parameters)[1:]
    values = {key: changed[key] if key in changed else getattr(step, key) for key in keys}
    if "fill" in values:
        values["fill"] = _image_fill(translator, values["fill"], values.get("padding_mode", "constant"))
    if "antialias" in values and translator.form.container == "PIL":
        # Pillow has no switch, and a true nearest.
        mode = getattr(values["interpolation"], "value", values["interpolation"])
        values.update(antialias=True, interpolation="nearest-exact" if mode in ("nearest", 0) else mode)
    return ours(**values)


def colour(step: Any, translator: Translator, **changed: Any) -> Transform:
    """`same_name`, for a step that takes values from 0 to 1."""
    if translator.form.normalised:
        raise UntranslatableError(step, "is given values outside 0 to 1")
    return same_name(step, translator, **changed)


def tensors_only(step: Any, translator: Translator, **changed: Any) -> Transform:
    """`same_name`, for a step that cannot take a PIL image."""
    if translator.form.container == "PIL":
        raise UntranslatableError(step, "is given a PIL image")
    return same_name(step, translator, **changed)


def _is_v2(step: Any) -> bool:
    return ".v2." in type(step).__module__


def _image_fill(translator: Translator, fill: Any, padding_mode: str) -> Any:
    image = mask = fill
    if isinstance(fill, Mapping):
        image = arguments.for_images(fill, translator.form.containers)
        mask = arguments.for_images(fill, ["Mask"])
        translator.named_mask_fill = arguments.by_type_name(fill).get("Mask", translator.named_mask_fill)
    is_constant = padding_mode == "constant" and not arguments.is_sequence(mask)
    translator.mask_fills.add((mask or 0) if is_constant else math.nan)
    return image


def _random_crop(step: Any, translator: Translator) -> Transform:
    if _is_v2(step) and step.padding:
        left, right, top, bottom = step.padding
        return same_name(step, translator, padding=(left, top, right, bottom))
    return same_name(step, translator)


def _erasing(step: Any, translator: Translator) -> Transform:
    return tensors_only(step, translator, value="random" if step.value is None else step.value)


def _gaussian_noise(step: Any, translator: Translator) -> Transform:
    if not step.clip:
        if translator.form.dtype == torch.uint8:
            raise UntranslatableError(step, "with clip=False wraps uint8 values around")
        ours, translator.form = tensors_only(step, translator), replace(translator.form, normalised=True)
        return ours
    return tensors_only(step, translator)


def _policy(step: Any, translator: Translator) -> Transform:
    ours: Any = colour(step, translator)
    ours._follows_pillow = translator.form.container == "PIL"
    return ours


def _normalize(step: Any, translator: Translator) -> Transform:
    ours = tensors_only(step, translator)
    if translator.form.dtype == torch.uint8:
        raise UntranslatableError(step, "is given a uint8 image")
    translator.form = replace(translator.form, normalised=True)
    return ours


def _random_order(step: Any, translator: Translator) -> Transform:
    return SomeOf(translator.optional_steps(step.transforms), len(step.transforms), shuffled=True)


def _to_container(container: str, takes: tuple[str, ...]) -> Builder:
    """A step that changes only the container, and passes on those that it does not take."""

    def build(step: Any, translator: Translator) -> Transform:
        if translator.form.container in takes:
            translator.form = replace(translator.form, container=container)
        return T.ToImage()

    return build


def _to_pure_tensor(step: Any, translator: Translator) -> Transform:
    if translator.form.container == "Image":
        translator.form = replace(translator.form, container="Tensor")
    return ToPureTensor()


def _to_tensor(step: Any, translator: Translator) -> Transform:
    form = translator.form
    if form.container in ("Tensor", "Image") and form.dtype is not None:  # v2 passes tensors through
        return T.ToImage()
    if form.dtype not in (None, torch.uint8):  # an array of floats is not scaled
        translator.form = replace(form, container="Tensor")
        return T.ToImage()
    translator.form = Form("Tensor", torch.float32)
    return T.ToTensor()


def _to_pil_image(step: Any, translator: Translator) -> Transform:
    if translator.form.normalised:
        raise UntranslatableError(step, "is given values outside 0 to 1")
    if step.mode not in (None, "RGB", "L"):
        raise UntranslatableError(step, f"reads the channels as mode={step.mode!r}")
    translator.form = Form("PIL", torch.uint8)
    return T.ToDtype(torch.uint8, scale=True)


def _to_dtype(step: Any, translator: Translator) -> Transform:
    form = translator.form
    if form.container in ("PIL", "array"):
        raise UntranslatableError(
            step, f"is given a {'PIL image' if form.container == 'PIL' else 'NumPy array'}"
        )
    dtype, scale = step.dtype, getattr(step, "scale", True)
    if isinstance(dtype, Mapping):
        entries = arguments.by_type_name(dtype)
        if any(value for name, value in entries.items() if name not in form.containers):
            raise UntranslatableError(step, "converts targets too")
        dtype = arguments.for_images(dtype, form.containers)
    unscaled = not scale and form.dtype in (torch.uint8, None) and dtype != torch.uint8
    translator.form = Form(form.container, dtype, form.normalised or unscaled)
    return T.ToDtype(dtype, scale)


def _preset(step: Any, translator: Translator) -> Transform:
    """What `weights.transforms()` gives. The three kinds differ in which of these steps they have."""
    from torchvision import transforms as v1

    steps = []
    if getattr(step, "resize_size", None):
        steps.append(v1.Resize(step.resize_size, step.interpolation, antialias=step.antialias))
    if hasattr(step, "crop_size"):
        steps.append(v1.CenterCrop(step.crop_size))
    steps += [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)]
    if hasattr(step, "mean"):
        steps.append(v1.Normalize(step.mean, step.std))
    return translator.step(steps)


STEPS: dict[str, Builder] = {
    # Containers
    "Compose": lambda step, translator: translator.step(list(step.transforms)),
    "RandomApply": lambda step, translator: T.RandomApply(translator.optional_steps(step.transforms), step.p),
    "RandomChoice": lambda step, translator: T.OneOf(translator.optional_steps(step.transforms), step.p),
    "RandomOrder": _random_order,
    # Geometry
    "CenterCrop": same_name,
    "ElasticTransform": same_name,
    "Pad": same_name,
    "RandomAffine": same_name,
    "RandomCrop": _random_crop,
    "RandomHorizontalFlip": same_name,
    "RandomIoUCrop": lambda step, translator: same_name(step, translator, sampler_options=step.options),
    "RandomPerspective": same_name,
    "RandomResize": same_name,
    "RandomResizedCrop": same_name,
    "RandomRotation": same_name,
    "RandomShortestSize": same_name,
    "RandomVerticalFlip": same_name,
    "RandomZoomOut": same_name,
    "Resize": same_name,
    "ScaleJitter": same_name,
    # Boxes
    "ClampBoundingBoxes": same_name,
    "ConvertBoundingBoxFormat": same_name,
    "SanitizeBoundingBoxes": same_name,
    # Colour
    "ColorJitter": colour,
    "Grayscale": colour,
    "RandomAutocontrast": colour,
    "RandomChannelPermutation": same_name,
    "RandomEqualize": colour,
    "RandomGrayscale": colour,
    "RandomInvert": same_name,
    "RandomPhotometricDistort": colour,
    "RandomPosterize": colour,
    "RandomSolarize": colour,
    "RGB": lambda step, translator: ThreeChannels(),
    # Policies
    "AugMix": colour,
    "AutoAugment": _policy,
    "RandAugment": _policy,
    "TrivialAugmentWide": _policy,
    # Other pixels
    "GaussianBlur": same_name,
    "GaussianNoise": _gaussian_noise,
    "Normalize": _normalize,
    "RandomAdjustSharpness": colour,
    "RandomErasing": _erasing,
    # Conversions
    "ConvertImageDtype": _to_dtype,
    "Identity": lambda step, translator: T.ToImage(),
    "PILToTensor": _to_container("Tensor", takes=("PIL", "Image")),
    "ToDtype": _to_dtype,
    "ToImage": _to_container("Image", takes=("PIL", "array", "Tensor")),
    "ToPILImage": _to_pil_image,
    "ToPureTensor": _to_pure_tensor,
    "ToTensor": _to_tensor,
    # `weights.transforms()`
    "ImageClassification": _preset,
    "ObjectDetection": _preset,
    "SemanticSegmentation": _preset,
}

LIBRARY = Library("torchvision", "torchvision.transforms", STEPS)
