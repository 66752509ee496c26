"""Which decoder to use, and the check that DALI really works here."""

import importlib.util
import threading
import warnings
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode.dali import DaliDecoder
from gpuaug.decode.decoder import DecoderKind
from gpuaug.decode.encoded import probe, read
from gpuaug.decode.files import Files
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from gpuaug.pixels import Pixels

# nvJPEG rounds and upsamples chroma a little differently from libjpeg. A wrong layout, channel
# order or offset is out by over 100 levels on the check's pictures.
_TOLERANCE = 16

_faults: dict[torch.device, str | None] = {}
_faults_lock = threading.Lock()


def choose_decoder(requested: str, device: torch.device) -> DecoderKind:
    """The decoder for `device`: "auto" is DALI where it is installed and passes `self_check`.

    Where DALI is installed but fails, "auto" warns. An explicit "dali" raises `UnavailableError`.
    """
    if requested not in ("auto", "dali", "pillow"):
        raise ArgumentError(f"decoder must be 'auto', 'dali' or 'pillow', got {requested!r}")
    if requested == "pillow":
        return "pillow"
    if not _dali_is_installed():
        if requested == "dali":
            raise UnavailableError(
                "decoder='dali' needs the package nvidia-dali-cuda120, which is Linux only"
            )
        return "pillow"
    fault = _fault_on(device)
    if fault is None:
        return "dali"
    if requested == "dali":
        raise UnavailableError(fault)
    advice = "Pillow decodes instead; decoder='pillow' chooses it without this warning."
    warnings.warn(f"{fault}\n{advice}", GpuaugWarning, stacklevel=2)
    return "pillow"


def self_check(device: torch.device) -> None:
    """Raise `UnavailableError` unless DALI, through the real hand-off, decodes two JPEGs as Pillow does."""
    images = [read(_gradient_jpeg(96, 128)), read(_gradient_jpeg(131, 77))]
    try:
        decoder = DaliDecoder(device, threads=1)
        try:
            decoder.decode(Files.of([probe(image) for image in images]), pixels := Pixels(len(images)))
            decoded = [None if lacks else pixels[n] for n, lacks in enumerate(pixels.lacks(np.arange(2)))]
            faults = [disagreement(got, image.decode()) for got, image in zip(decoded, images, strict=True)]
        finally:
            decoder.close()
    except Exception as error:  # A broken install or driver can raise anything.
        raise UnavailableError(f"DALI does not work on {device}: {type(error).__name__}: {error}") from error
    if fault := next(filter(None, faults), None):
        raise UnavailableError(f"DALI failed its self-check on {device}: {fault}")


def disagreement(decoded: Tensor | None, expected: Tensor) -> str | None:
    """What is wrong with DALI's image, if anything."""
    if decoded is None:
        return "it could not decode a valid JPEG"
    if decoded.shape != expected.shape:
        return f"it gave the shape {tuple(decoded.shape)} in place of {tuple(expected.shape)}"
    difference = np.abs(decoded.cpu().numpy().astype(np.int16) - expected.numpy()).max()
    return f"its pixels differ from Pillow's by {difference} levels" if difference > _TOLERANCE else None


def _dali_is_installed() -> bool:
    return all(importlib.util.find_spec(name) is not None for name in ("nvidia", "nvidia.dali"))


def _fault_on(device: torch.device) -> str | None:
    with _faults_lock:
        if device not in _faults:
            try:
                self_check(device)
                _faults[device] = None
            except UnavailableError as error:
                _faults[device] = str(error)
        return _faults[device]


def _gradient_jpeg(height: int, width: int) -> bytes:
    down, across = np.meshgrid(np.linspace(20, 235, height), np.linspace(20, 235, width), indexing="ij")
    pixels = np.stack([across, down, 255 - (across + down) / 2], axis=-1).astype(np.uint8)
    file = BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=95)
    return file.getvalue()
