"""Recognises a step of anyone's that only converts a PIL image to RGB, as CLIP's and open_clip's chains have.

Its code must be unable to do anything but look at the image's type and mode, and convert it. It is then
tried on an image of each mode that we take.
"""

import dis
import functools
import types
from typing import Any

import numpy as np
from PIL import Image

from gpuaug.interop.patches import patch_on

_NAMES = {"convert", "mode", "isinstance", "Image", "PIL", "Tensor", "ndarray", "np", "numpy", "torch"}
_EFFECTS = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE", "IMPORT", "BINARY_OP")


def converts_to_rgb(step: Any) -> bool:
    kind = type(step)
    if kind.__name__ == "Lambda" and kind.__module__.startswith("torchvision."):
        return not patch_on(step) and converts_to_rgb(step.lambd) and _passes_trial(step)
    function = step if kind is types.FunctionType else kind.__call__ if callable(step) else None
    if type(function) is not types.FunctionType or not _only_converts(function.__code__):
        return False
    named = [
        function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__
    ]
    held = [*(function.__defaults__ or ()), *getattr(step, "__dict__", {}).values()]
    return (
        all(isinstance(value, types.ModuleType | type) for value in named)
        and all(type(value) is str for value in held)
        and _passes_trial(step)
    )


@functools.lru_cache(256)
def _only_converts(code: types.CodeType) -> bool:
    if "convert" not in code.co_names or not _NAMES.issuperset(code.co_names) or code.co_freevars:
        return False
    if any(isinstance(constant, types.CodeType) for constant in code.co_consts):
        return False
    return not any(each.opname.startswith(_EFFECTS) for each in dis.get_instructions(code))


def _passes_trial(step: Any) -> bool:
    noise = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
    images = Image.fromarray(noise), Image.fromarray(noise[..., 0])
    try:
        return all(step(image) == image.convert("RGB") for image in images)
    except Exception:  # It is no such step, and will raise for its caller too.
        return False
