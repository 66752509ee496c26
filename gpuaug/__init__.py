"""Decode and augment whole batches of images, with their boxes, on the GPU.

The public interface is the names below, and the `__all__` of the modules among them. The rest is internal.
"""

from gpuaug import datasets, presets, targets, transforms
from gpuaug.decode import EncodedImage, read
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
from gpuaug.loader import DataLoader
from gpuaug.loader.profile import profile
from gpuaug.loader.verify import verify

__version__ = "0.1.0"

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
    "datasets",
    "prepare",
    "presets",
    "profile",
    "read",
    "targets",
    "transforms",
    "verify",
]
