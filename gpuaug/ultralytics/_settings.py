"""Ultralytics' settings as ours, and the few that have no counterpart."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import psutil
import torch

from gpuaug import presets
from gpuaug import transforms as T
from gpuaug.errors import ArgumentError
from gpuaug.ultralytics._tasks import Detection

_MIXING = ("mosaic", "mixup", "cutmix", "copy_paste")
_GEOMETRY = ("scale", "translate", "degrees", "shear", "perspective", "flipud", "fliplr")
_COLOUR = ("hsv_h", "hsv_s", "hsv_v", "bgr")

# Ultralytics' automatic batch size leaves 40% of a GPU free.
_SHARE_OF_GPU, _SHARE_OF_FREE_RAM = 0.25, 0.5


def chain(args: Any, task: Detection, mixes: bool) -> T.Compose:
    settings = {name: getattr(args, name) for name in (*_MIXING, *_GEOMETRY, *_COLOUR)}
    if not mixes:
        settings |= dict.fromkeys(_MIXING, 0.0)
    if not task.has_outlines:
        settings["copy_paste"] = 0.0
    if task.is_grey:
        settings |= dict.fromkeys(_COLOUR, 0.0)
    recipe = presets.yolo(
        args.imgsz, copy_paste_mode=args.copy_paste_mode, **{**settings, **task.overrides()}
    )
    return T.Compose([recipe, T.RandomGrayscale(1)]) if task.is_grey else recipe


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


def remarks(args: Any, task: Detection) -> Iterator[str]:
    """What the user should know about settings that do less here than they might expect."""
    if args.copy_paste and not task.has_outlines:
        yield "copy_paste has no effect, as in Ultralytics, because the labels have no polygons."
    if getattr(args, "augmentations", None) is None and find_spec("albumentations"):
        yield (
            "Blur, MedianBlur, ToGray and CLAHE, which Ultralytics gives to 1% of images each where "
            "Albumentations is installed, are left out. augmentations=[] silences this."
        )


def caches_in_memory(args: Any) -> bool:
    return args.cache is True or str(args.cache).lower() == "ram"


def cache_budget(device: torch.device, ranks: int) -> int:
    """Bytes. The cache takes only what it fills."""
    if device.type == "cuda":
        return int(_SHARE_OF_GPU * torch.cuda.get_device_properties(device).total_memory)
    return int(_SHARE_OF_FREE_RAM * psutil.virtual_memory().available / ranks)
