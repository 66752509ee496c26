"""Answers the hooked functions of OpenCV, NumPy, Pillow and torch, which make or take arrays."""

import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from gpuaug.decode import jpeg
from gpuaug.takeover import arrays, hooks, undecoded, undecoded_arrays
from gpuaug.takeover.array_use import ArrayUse
from gpuaug.takeover.notes import NotedTensor

_READ_IN_COLOUR = 1
# They pass the user's arrays on to torch and Pillow.
_PASSING = ("timm.", "torchvision.")


class Functions:
    """Serves one `Listener`.

    Args:
        copies: Gives the list of the item's undecoded images, or `None` if decoding is not to be put off.
    """

    def __init__(self, use: ArrayUse, copies: Callable[[], list[Any] | None]) -> None:
        self._use, self._copies = use, copies
        self.handlers = {
            key: hooks.FunctionHandler(functools.partial(self._on_call, *origin), self._serves)
            for key, origin in use.functions.items()
        }

    def is_caller_known(self) -> bool:
        """Whether all the code between the loader and the present call has been looked at."""
        frame: types.FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not hooks.call.__code__:
            module = frame.f_globals.get("__name__", "")
            if frame.f_code not in self._use.codes and not module.startswith(
                ("gpuaug.", "torch.utils.data.")
            ):
                return False
            frame = frame.f_back
        return True

    def _serves(self, frame: types.FrameType) -> bool:
        return frame.f_code in self._use.codes or frame.f_globals.get("__name__", "").startswith(_PASSING)

    def _on_call(self, module: str, name: str, _: Any, real: Any, args: Any, kwargs: Any) -> Any:
        is_own = isinstance(real, types.BuiltinFunctionType) or getattr(real, "__module__", None) == module
        if not is_own or getattr(real, "__name__", None) != name or not args:  # someone has patched it
            return arrays.with_arrays(real, *args, **kwargs)
        if module == "torch" and isinstance(args[0], NotedTensor):
            return NotedTensor.__torch_function__(real, (), args, kwargs)
        if (reader := _READERS.get((module, name))) and (copies := self._copies()) is not None:
            made = reader(self, real, copies, args[0], [*args[1:], *kwargs.values()], list(kwargs))
            if made is not None:
                return made
        return arrays.answer(real, args, kwargs)

    def _read(self, real: Any, copies: list[Any], source: Any, rest: list[Any], names: list[str]) -> Any:
        is_file = real.__name__ == "imread"
        rest = rest or [_READ_IN_COLOUR] * is_file
        if [*map(type, rest)] != [int] or not rest[0] or names not in ([], ["flags"]):
            return None
        data = _jpeg_at(source) if is_file else _bytes_of(source)
        decode = vars(sys.modules["cv2"])["imdecode"]
        if not (data and isinstance(decode, types.BuiltinFunctionType) and self.is_caller_known()):
            return None
        return undecoded_arrays.from_opencv(data, str(source) if is_file else None, rest[0], decode, copies)

    def _from_pillow(
        self, real: Any, copies: list[Any], image: Any, rest: list[Any], names: list[str]
    ) -> Any:
        if not (type(image) is JpegImageFile or isinstance(image, undecoded.Undecoded)):
            return None
        if len(rest) > 1 or names not in ([], ["dtype"]) or not self.is_caller_known():
            return None
        undecoded.defer(image, copies)
        if not isinstance(image, undecoded.Undecoded) or image.jpeg.copies is not copies:
            return None
        made = undecoded_arrays.from_pillow(image, real)
        return arrays.answer(np.asarray, (made, *rest), {})


_READERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("cv2", "imread"): Functions._read,
    ("cv2", "imdecode"): Functions._read,
    ("numpy", "array"): Functions._from_pillow,
    ("numpy", "asarray"): Functions._from_pillow,
}


def _jpeg_at(path: Any) -> bytes | None:
    """`None` for any other file, or if there is none. OpenCV then says what it has to say."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb", buffering=0) as file:
        return jpeg.MAGIC + file.read() if file.read(len(jpeg.MAGIC)) == jpeg.MAGIC else None


def _bytes_of(buffer: Any) -> bytes | None:
    fits = type(buffer) is np.ndarray and buffer.dtype == np.uint8 and buffer.flags.c_contiguous
    return buffer.tobytes() if fits and buffer.size and buffer.size == max(buffer.shape, default=0) else None
