"""Hugging Face's image processors as our transforms. `MODELS` lists them.

A model has up to four classes: transformers 4 has `XImageProcessor` (Pillow), `XImageProcessorFast`
(torchvision) and `XFeatureExtractor`, and 5 has `XImageProcessorPil` and `XImageProcessor` (torchvision).
"""

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug import transforms as T
from gpuaug.errors import ArgumentError
from gpuaug.interop.translator import UntranslatableError, objection
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms._base import Transform
from gpuaug.transforms._crop import crop
from gpuaug.transforms._resize import resize

Size = tuple[int, int]
"""Height and width."""


class Model(NamedTuple):
    """What a model's processor does beside resizing, cropping, rescaling and normalising.

    Attributes:
        targets: Its second argument, of which it makes `labels`.
        pads: It pads its images to one size, and gives a `pixel_mask`.
        crops_by_share: It resizes to a larger size, and keeps the share `crop_pct` of that.
    """

    targets: str | None = None
    pads: bool = False
    crops_by_share: bool = False


_SEGMENTS, _DETECTS = Model("segmentation_maps"), Model("annotations", pads=True)
MODELS = {
    "Beit": _SEGMENTS,
    "Bit": Model(),
    "Blip": Model(),
    "CLIP": Model(),
    "ConditionalDetr": _DETECTS,
    "ConvNext": Model(crops_by_share=True),
    "DeformableDetr": _DETECTS,
    "DeiT": Model(),
    "Detr": _DETECTS,
    "RTDetr": _DETECTS,
    "Segformer": _SEGMENTS,
    "Siglip": Model(),
    "ViT": Model(),
}

_CLASS_NAME = re.compile(r"(\w+?)(?:ImageProcessor(?:Fast|Pil)?|FeatureExtractor)")
_SETTINGS = (
    *("do_convert_rgb", "do_resize", "size", "resample", "crop_pct", "do_center_crop", "crop_size"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std", "do_pad", "pad_size"),
    *("return_tensors", "data_format", "input_data_format", "device"),
)
_FOR_LABELS = {
    "do_convert_annotations",
    "do_reduce_labels",
    "format",
    "masks_path",
    "return_segmentation_masks",
}
_FILTERS = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_LEAST_UNCROPPED = 384
_PROBE_HEIGHT = 23


def model_of(kind: type) -> Model | None:
    """`None` for a subclass, which may do anything."""
    name = kind.__module__.startswith("transformers.models.") and _CLASS_NAME.fullmatch(kind.__name__)
    return MODELS.get(name[1]) if name else None


def is_processor(kind: type) -> bool:
    return any(
        base.__name__ == "BaseImageProcessor" and base.__module__.startswith("transformers.")
        for base in kind.__mro__
    )


def objection_to_processor(processor: Any) -> UntranslatableError | None:
    if model_of(type(processor)) is None:
        return UntranslatableError(processor, "is not one of the image processors that gpuaug knows")
    return objection(processor)


class ResizeAndCrop(Transform):
    """The processors' own rules for sizes, which round unlike torchvision's.

    Attributes:
        rounds: The crop's corner is rounded to even, as by the first fast processors, and not down.
    """

    def __init__(
        self, size: dict[str, int] | None, interpolation: str, window: Size | None, rounds: bool = False
    ) -> None:
        super().__init__()
        self.size, self.interpolation, self.window = size, interpolation, window
        self.rounds = rounds

    def corner(self, size: np.ndarray, window: Size) -> np.ndarray:
        """Left and top, in images of these widths and heights."""
        return (np.rint if self.rounds else np.floor)((size - window[::-1]) / 2).astype(np.int64)

    def resized(self, height: int, width: int) -> Size:
        match self.size:
            case None:
                return height, width
            case {"shortest_edge": shortest, "longest_edge": longest}:
                fit = import_module("transformers.image_transforms").get_size_with_aspect_ratio
                return fit((height, width), shortest, longest)
            case {"shortest_edge": shortest}:
                return shortest * height // min(height, width), shortest * width // min(height, width)
            case {"max_height": highest, "max_width": widest}:
                fit = import_module("transformers.image_utils").get_image_size_for_max_height_width
                return fit((height, width), highest, widest)
        return self.size["height"], self.size["width"]

    def _size_for(self, size: np.ndarray) -> np.ndarray:
        return np.array([self.resized(height, width)[::-1] for width, height in size.tolist()])

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if self.size is not None:
            resize(plan, self._size_for(plan.size), self.interpolation)
        if self.window is not None:
            crop(plan, self.corner(plan.size, self.window), np.array(self.window[::-1]))

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return (self._size_for(size) / size).max(axis=1)


class Preprocessing:
    """What a processor does to each image, with the settings of one call. Raises `UntranslatableError`.

    Attributes:
        steps: The same as our transforms, up to the padding.
        example: What the real call gives for one image, which shows the form of its results.
    """

    def __init__(self, processor: Any, keywords: dict[str, Any]) -> None:
        self.__name__, self._processor, self._keywords = (
            type(processor).__name__,
            copy.deepcopy(processor),
            keywords,
        )
        self.model: Model = model_of(type(processor))  # type: ignore[assignment]
        settings = {name: keywords.get(name, getattr(processor, name, None)) for name in _SETTINGS}
        self.converts_to_rgb, self.pads = bool(settings["do_convert_rgb"]), bool(settings["do_pad"])
        refused = {
            **{f"the argument {name}=": name not in _SETTINGS for name in keywords},
            **{f"{name}={settings[name]!r}": settings[name] for name in ("device", "input_data_format")},
            "do_pad=True": self.pads and not self.model.pads,
        }
        if name := next((name for name, is_set in refused.items() if is_set), None):
            raise UntranslatableError(processor, f"has {name}, which gpuaug does not follow")
        try:
            self.pad_size = _pair(settings["pad_size"]) if self.pads and settings["pad_size"] else None
            self._geometry = _geometry(settings, self.model, getattr(processor, "default_to_square", True))
            self._normalize = _normalize(settings)
            self.example = self._processor(probe := self._probe(), **keywords)
        except Exception as error:  # If it is the library's, the user's own call will raise it again.
            raise UntranslatableError(processor, f"has settings that we cannot follow ({error})") from error
        self._check_example(probe, settings["resample"] if settings["do_resize"] else None)
        self.steps = [self._geometry, T.ToTensor(), self._normalize]

    def __call__(self, image: Any) -> Tensor:
        """By the real processor."""
        keywords = {**self._keywords, "return_tensors": "pt", **({"do_pad": False} if self.pads else {})}
        return self._processor(image, **keywords)["pixel_values"][0]

    def size_for(self, height: int, width: int) -> Size | None:
        """`None` where the library would pad before it crops, or raise."""
        resized = self._geometry.resized(height, width)
        size = self._geometry.window or resized
        fits = min(size) > 0 and _is_within(size, resized) and _is_within(size, self.pad_size or size)
        return size if fits else None

    @functools.cached_property
    def fixed_size(self) -> Size | None:
        """The size that every image ends in, if there is one."""
        sizes = {self.size_for(*size) for size in ((1, 1), (1, 10_000), (10_000, 1))}
        return sizes.pop() if len(sizes) == 1 else None

    def labels(self, run: Any, sizes: Sequence[Size], args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The real call makes them, for blank images of one channel with which it does next to nothing."""
        blanks = [np.zeros((1, *size), np.uint8) for size in sizes]
        idle = {
            "do_rescale": False,
            "do_normalize": False,
            "input_data_format": "channels_first",
        }
        idle |= {"do_convert_rgb": False} if self.converts_to_rgb else {}
        return run(blanks, *args, **keywords | idle)["labels"]

    def _probe(self) -> Image.Image:
        """Wide noise. If it can be, its crop lies where rounding down and rounding to even differ."""
        height, width = self._geometry.window or (0, 0)
        height = max(height + 3, _PROBE_HEIGHT)
        widths = range(least := max(width, 5 * height // 2), least + 16)
        width = max(widths, key=lambda each: (self._geometry.resized(height, each)[1] - width) % 4)
        return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))

    def _check_example(self, probe: Image.Image, resample: int | None) -> None:
        """The classes and versions differ in which settings they heed, and in where they crop."""
        (image,), size = self.example["pixel_values"], self.size_for(probe.height, probe.width)
        if not isinstance(image, Tensor):
            raise UntranslatableError(self, 'gives NumPy arrays, since return_tensors="pt" is not passed')
        if (
            size is not None
            and (image.dtype, image.shape) == (torch.float32, (3, *(self.pad_size or size)))
            and {*self.example} == {"pixel_values", *["pixel_mask"] * self.pads}
            and (not self.pads or isinstance(self.example["pixel_mask"], Tensor))
        ):
            values = image[:, : size[0], : size[1]].numpy().transpose(1, 2, 0)
            levels = 255 * (values * self._normalize.std + self._normalize.mean)
            geometry = self._geometry
            resized = probe.resize(geometry.resized(probe.height, probe.width)[::-1], resample)
            for rounds in (False, True):
                self._geometry = ResizeAndCrop(geometry.size, geometry.interpolation, geometry.window, rounds)
                left, top = self._geometry.corner(np.array(resized.size), size)
                if np.abs(levels - np.asarray(resized)[top:, left:][: size[0], : size[1]]).mean() < 1:
                    return
        raise UntranslatableError(self, "has settings that we cannot follow")


_known: dict[tuple[type, str], Preprocessing | UntranslatableError] = {}


def preprocessing(processor: Any, keywords: Mapping[str, Any]) -> Preprocessing | UntranslatableError:
    """For a call with these keywords, less its images and targets."""
    if error := objection_to_processor(processor):
        return error
    keywords = {name: value for name, value in keywords.items() if name not in _FOR_LABELS}
    key = type(processor), repr(([getattr(processor, name, None) for name in _SETTINGS], keywords))
    if key not in _known:
        if len(_known) >= 128:
            _known.clear()
        try:
            _known[key] = Preprocessing(processor, copy.deepcopy(keywords))
        except UntranslatableError as error:
            _known[key] = error
    return _known[key]


def _geometry(settings: dict[str, Any], model: Model, is_square: bool) -> ResizeAndCrop:
    window = _pair(settings["crop_size"]) if settings["do_center_crop"] else None
    if not settings["do_resize"]:
        return ResizeAndCrop(None, "bilinear", window)
    if (resample := settings["resample"]) not in _FILTERS:
        raise ArgumentError(f"resample={resample!r}")
    size = _sides(settings["size"], is_square)
    if model.crops_by_share:
        if window is not None:
            raise ArgumentError("do_center_crop=True")
        side = size["shortest_edge"]
        if side < _LEAST_UNCROPPED:
            size, window = {"shortest_edge": int(side / settings["crop_pct"])}, (side, side)
        else:
            size = _sides(side)
    return ResizeAndCrop(size, _FILTERS[resample], window)


def _normalize(settings: dict[str, Any]) -> T.Normalize:
    """Rescaling and normalising as one step, on values from 0 to 1."""
    gain = 255 * settings["rescale_factor"] if settings["do_rescale"] else 255
    mean, std = (settings["image_mean"], settings["image_std"]) if settings["do_normalize"] else (0, 1)
    return T.Normalize(*((np.broadcast_to(values, 3) / gain).tolist() for values in (mean, std)))


def _sides(size: Any, is_square: bool = True) -> dict[str, int]:
    if isinstance(size, int):
        return {"height": size, "width": size} if is_square else {"shortest_edge": size}
    return {name: side for name, side in dict(size).items() if side}


def _pair(size: Any) -> Size:
    sides = _sides(size)
    return sides["height"], sides["width"]


def _is_within(size: Size, frame: Size) -> bool:
    return size[0] <= frame[0] and size[1] <= frame[1]
