"""The image that a chain was given, copied, so that the user's code may go on to change it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.images import plain, torchvision_kind
from gpuaug.interop.translator import Form
from gpuaug.takeover.arrays import ArrayStandIn
from gpuaug.takeover.undecoded import File, Undecoded
from gpuaug.takeover.undecoded_arrays import Reading, UndecodedArray

PIL = Form("PIL", torch.uint8)
_ARRAYS = {np.dtype(np.uint8): Form("array", torch.uint8), np.dtype(np.float32): Form("array", torch.float32)}
_TENSORS = {
    (kind, dtype): Form(kind or "Tensor", dtype)
    for kind in (None, "Image")
    for dtype in (torch.uint8, torch.float32)
}
_MOST_CLASSES = 64


def form_of(value: Any) -> Form | None:
    """`None` unless it is an RGB or grey image that we can take."""
    if isinstance(value, Image.Image):
        return PIL if value.mode in ("RGB", "L") and value.width and value.height else None
    if type(value) in (np.ndarray, UndecodedArray):
        fits = value.size and (value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3)))
        return _ARRAYS.get(value.dtype) if fits else None
    if type(value) is Tensor or (torchvision_kind(value) == "Image" and type(value).__name__ == "Image"):
        bare = plain(value)
        fits = bare.ndim == 3 and len(bare) in (1, 3) and bare.numel() and bare.layout == torch.strided
        if fits and bare.is_cpu and not bare.requires_grad:
            return _TENSORS.get((torchvision_kind(value), bare.dtype))  # type: ignore[arg-type]
    return None


def described(value: Any) -> str:
    if isinstance(value, Image.Image):
        return f"a PIL image of mode {value.mode}"
    if isinstance(value, np.ndarray | Tensor):
        return f"{value.__class__.__name__} of shape {tuple(value.shape)} and dtype {value.dtype}"
    return f"a {type(value).__name__}"


@dataclass(eq=False, slots=True)
class InputImage:
    """`held` is a file, or an array: with the channels first if the image is a tensor.

    Attributes:
        reading: If the image is an array that is still a file, how that is read.
    """

    form: Form
    kind: type
    held: Any
    reading: Reading | None = None

    @classmethod
    def of(cls, value: Any, form: Form) -> "InputImage | None":
        """`None` for floats outside 0 to 1, which our steps would clip where the real ones do not."""
        if isinstance(value, Undecoded):
            if value.jpeg.probed is not None:
                return cls(form, Undecoded, value.jpeg)
            value.decode()
        if isinstance(value, ArrayStandIn):
            reading = value.reading if isinstance(value, UndecodedArray) else None
            if reading is not None and reading.is_unit == (form.dtype != torch.uint8):
                return cls(form, np.ndarray, reading.file, reading)
            value = value.realised("as a chain's input")
        held = np.array(plain(value).numpy() if isinstance(value, Tensor) else value)
        if form.dtype != torch.uint8 and not (held.min() >= 0 and held.max() <= 1):
            return None
        return cls(form, type(value), held)

    @property
    def is_file(self) -> bool:
        return isinstance(self.held, File)

    @property
    def is_bgr(self) -> bool:
        """Whether the chain is given its file's channels in reverse."""
        return self.reading is not None and self.reading.is_bgr

    @property
    def channels(self) -> int:
        if self.is_file:
            return 3
        return (
            len(self.held)
            if issubclass(self.kind, Tensor)
            else self.held.shape[2]
            if self.held.ndim == 3
            else 1
        )

    @property
    def size(self) -> tuple[int, int]:
        """Its height and width."""
        if self.is_file:
            return self.held.probed.size
        return self.held.shape[1:] if issubclass(self.kind, Tensor) else self.held.shape[:2]

    def same_as(self, other: "InputImage") -> bool:
        if self.is_file or other.is_file:
            return self.held is other.held and (self.form, self.is_bgr) == (other.form, other.is_bgr)
        return self.form == other.form and np.array_equal(self.held, other.held)

    def tensor(self) -> Tensor:
        if issubclass(self.kind, Tensor):
            return torch.from_numpy(self.held)
        return torch.from_numpy(self.held.transpose(2, 0, 1) if self.held.ndim == 3 else self.held[None])

    def original(self) -> Any:
        """Another copy of what the chain was given."""
        if self.reading is not None:
            return self.reading.make()
        if self.is_file:
            return self.held.decoded().copy()
        if issubclass(self.kind, Tensor):
            return torch.from_numpy(self.held.copy()).as_subclass(self.kind)
        return Image.fromarray(self.held.copy()) if self.form == PIL else self.held.copy()

    def looks_like_mask(self) -> bool:
        if self.is_file or self.channels == 1:
            return not self.is_file
        image = self.tensor().numpy()
        sparse = image[:, :: len(image[0]) // 32 + 1, :: len(image[0, 0]) // 32 + 1].reshape(3, -1)
        return (
            self.held.dtype == np.uint8 and len(np.unique(np.dot((1, 256, 65536), sparse))) <= _MOST_CLASSES
        )
