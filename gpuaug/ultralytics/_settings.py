"""Ultralytics' settings as ours, and the few that have no counterpart."""

from typing import Any

import psutil
import torch

from gpuaug import presets
from gpuaug import transforms as T
from gpuaug.errors import ArgumentError
from gpuaug.interop.albumentations import colour, detail
from gpuaug.presets import _SwapRedAndBlue
from gpuaug.ultralytics._tasks import Detection

_MIXING = ("mosaic", "mixup", "cutmix", "copy_paste")
_GEOMETRY = ("scale", "translate", "degrees", "shear", "perspective", "flipud", "fliplr")
_COLOUR = ("hsv_h", "hsv_s", "hsv_v", "bgr")
_ALBUMENTATIONS_CHANCE = 0.01

# Ultralytics' automatic batch size leaves 40% of a GPU free.
_SHARE_OF_GPU, _SHARE_OF_FREE_RAM = 0.25, 0.5


def chain(args: Any, task: Detection, mixes: bool, uses_albumentations: bool) -> T.Compose:
    settings = {name: getattr(args, name) for name in (*_MIXING, *_GEOMETRY, *_COLOUR)}
    if not mixes:
        settings |= dict.fromkeys(_MIXING, 0.0)
    if not task.has_outlines:  # nor has it an effect in Ultralytics
        settings["copy_paste"] = 0.0
    if task.is_grey:
        settings |= dict.fromkeys(_COLOUR, 0.0)
    recipe = presets.yolo(args.imgsz, copy_paste_mode=args.copy_paste_mode, **settings | task.settings())
    steps = list(recipe.transforms)
    if uses_albumentations:
        before_hsv = [type(step) for step in steps].index(T.RandomHSV)
        steps[before_hsv:before_hsv] = _albumentations_steps()
    return T.Compose([*steps, *([T.RandomGrayscale(1)] if task.is_grey else [])], **task.options())


def _albumentations_steps() -> list[T.Transform]:
    """What Ultralytics adds where Albumentations is installed. It gives those steps BGR images."""
    swap = _SwapRedAndBlue(1.0)
    grey = colour.ToGray(num_output_channels=3, method="weighted_average")
    steps = (
        [detail.Blur(blur_limit=(3, 7))],
        [T.RandomMedianBlur((3, 7))],
        [swap, grey],
        [swap, T.RandomCLAHE(), swap],
    )
    return [T.RandomApply(each, _ALBUMENTATIONS_CHANCE) for each in steps]


def refuse_unsupported(args: Any, data: dict[str, Any]) -> None:
    refused = {
        "rect=True": args.rect,
        "augmentations=": getattr(args, "augmentations", None),
        f"a dataset with channels: {data['channels']}": data["channels"] not in (1, 3),
    }
    if names := [name for name, is_set in refused.items() if is_set]:
        raise ArgumentError(
            f"gpuaug's trainers cannot honour {' or '.join(names)}. Leave that out, or leave out trainer=."
        )


def caches_in_memory(args: Any) -> bool:
    return args.cache is True or str(args.cache).lower() == "ram"


def cache_budget(device: torch.device, ranks: int) -> int:
    """Bytes. The cache takes only what it fills."""
    if device.type == "cuda":
        return int(_SHARE_OF_GPU * torch.cuda.get_device_properties(device).total_memory)
    return int(_SHARE_OF_FREE_RAM * psutil.virtual_memory().available / ranks)
