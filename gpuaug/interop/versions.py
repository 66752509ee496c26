"""The versions of other libraries that we stand in for. `make oldest` runs the tests on each first one."""

import functools
from importlib import import_module

from packaging.version import InvalidVersion, Version

VERSIONS = {
    "albumentations": ("2.0.6", "2.0.8"),  # later ones are the fork AlbumentationsX
    "open_clip": ("3.3", "4.3"),  # earlier chains have none of its own steps that we need
    "timm": ("0.9.2", "1.0"),
    "torchvision": ("0.26", "0.29"),
    "transformers": ("4.50", "5.27"),
    "ultralytics": ("8.4", "8.4"),
}
"""By import name, the first and the last. "1.0" stands for every 1.0.x."""

_CHANGED_IN = {
    ("albumentations", "MotionBlur"): "2.0.8",
    ("timm", "CenterCropOrPad"): "0.9.16",
    ("timm", "ResizeKeepRatio"): "0.9.16",
}
"""The steps that had other arguments or results before this version."""


def unsupported_version(package: str, step: str = "") -> str | None:
    """If we do not follow the installed `package`, or this step of it: its version, and those we follow."""
    return _judge(package, step, str(getattr(import_module(package), "__version__", "of no known version")))


@functools.cache
def _judge(package: str, step: str, installed: str) -> str | None:
    first, last = VERSIONS[package]
    first = _CHANGED_IN.get((package, step), first)
    try:
        release = Version(installed).release
    except InvalidVersion:
        release = ()
    if Version(first).release <= release and release[: last.count(".") + 1] <= Version(last).release:
        return None
    span = " to ".join(dict.fromkeys(end + ".x" * (end.count(".") == 1) for end in (first, last)))
    return f"{package} {installed}, but gpuaug follows only {span}"
