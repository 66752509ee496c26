"""Programs that version 0.1.0 left to torch expect their samples and batches on the host.

The names below record which of torchvision's chains it accelerated, and so delivered on the GPU. Do not add
to them when another step is translated.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gpuaug.errors import GpuaugWarning
from gpuaug.targets import trees
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform

_CONTAINERS = {"Compose", "RandomApply", "RandomChoice"}
_RESIZES = {"Resize", "RandomResizedCrop"}
_WARPS = {"RandomAffine", "RandomPerspective", "RandomRotation"}
_COLOURS = {"ColorJitter", "RandomGrayscale"}
_OTHERS = {
    *("CenterCrop", "Pad", "RandomCrop", "RandomHorizontalFlip", "RandomVerticalFlip", "RandomZoomOut"),
    *("Normalize", "RandomErasing", "SanitizeBoundingBoxes"),
    *("ConvertImageDtype", "Identity", "PILToTensor", "ToDtype", "ToImage", "ToPureTensor", "ToTensor"),
}
_LINEAR = {"nearest", "bilinear", 0, 2}


def was_accelerated(step: Any) -> bool:
    """For a chain that can be translated today, on a dataset that we see through."""
    name = type(step).__name__
    if isinstance(step, Transform):
        return True
    if type(step) is nn.Sequential:
        return all(map(was_accelerated, step))
    if not type(step).__module__.startswith("torchvision.transforms"):
        return False
    if name in _CONTAINERS:
        return all(map(was_accelerated, step.transforms))
    if name in _RESIZES | _WARPS:
        allowed = _LINEAR | {"nearest-exact", "bicubic", 3} if name in _RESIZES else _LINEAR
        return getattr(step.interpolation, "value", step.interpolation) in allowed
    if name == "ToDtype" and isinstance(step.dtype, Mapping):
        named = arguments.by_type_name(step.dtype)
        return not any(dtype for kind, dtype in named.items() if kind not in ("Image", "Tensor"))
    if name == "SanitizeBoundingBoxes":
        return step.labels_getter in ("default", None)
    return name in _COLOURS | _OTHERS


class WrittenForHost:
    """A `collate_fn` that may never have seen a device. If it refuses samples there, it gets host copies."""

    def __init__(self, collate_fn: Callable[[Any], Any]) -> None:
        self._collate_fn, self._needs_host = collate_fn, False

    def __call__(self, items: Any) -> Any:
        if all(tensor.is_cpu for tensor in trees.tensors_in(items)):
            return self._collate_fn(items)
        if not self._needs_host:
            try:  # on copies, which it may change before it raises
                return self._collate_fn(trees.map_tensors(items, torch.clone))
            except (RuntimeError, TypeError) as error:
                message = f"collate_fn fails on the device ({error}), so its samples are copied to the host"
                warnings.warn(message, GpuaugWarning, stacklevel=2)
                self._needs_host = True
        return self._collate_fn(trees.map_tensors(items, torch.Tensor.cpu))
