"""Decode and augment whole batches of images, with their boxes, on the GPU.

The public interface is the names below, and the `__all__` of the modules among them. The rest is internal.
"""

import importlib
from types import ModuleType
from typing import Any

from gpuaug import _stored, datasets, presets, targets, transforms
from gpuaug.decode import EncodedImage, read
from gpuaug.diagnostics.profile import profile
from gpuaug.diagnostics.verify import verify
from gpuaug.errors import (
    ArgumentError,
    DatasetError,
    Error,
    GpuaugWarning,
    ImageError,
    InputError,
    StateError,
    UnavailableError,
)
from gpuaug.interop.accelerate import prepare
from gpuaug.interop.webdataset import web_loader
from gpuaug.loader import DataLoader

__version__ = "0.2.0"

_stored.register()

__all__ = [
    "ArgumentError",
    "DataLoader",
    "DatasetError",
    "EncodedImage",
    "Error",
    "GpuaugWarning",
    "ImageError",
    "InputError",
    "StateError",
    "UnavailableError",
    "WebLoader",
    "datasets",
    "prepare",
    "presets",
    "profile",
    "read",
    "targets",
    "transforms",
    "verify",
]


def WebLoader(*arguments: Any, **keywords: Any) -> Any:
    """WebDataset's `WebLoader`, round a `gpuaug.DataLoader` with these arguments."""
    return web_loader(DataLoader(*arguments, **keywords))


def __getattr__(name: str) -> ModuleType:
    if name == "ultralytics":  # an optional extra under the AGPL, loaded only for those who ask
        return importlib.import_module("gpuaug.ultralytics")
    raise AttributeError(f"module 'gpuaug' has no attribute {name!r}")
