"""Which decoder to use, and the checks that NVIDIA's really work here."""

import importlib.util
import threading
import warnings
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from gpuaug.decode import check_images, nvimgcodec
from gpuaug.decode.decoder import NAMES, NVIDIA_DECODERS, DecoderKind
from gpuaug.decode.encoded import probe, read
from gpuaug.decode.files import Files
from gpuaug.decode.tuning import DEFAULT_TUNING
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from gpuaug.pixels import Pixels

DECODERS: tuple[str, ...] = ("auto", *NAMES)
_PACKAGES = {
    "dali": "nvidia-dali-cuda120, which is Linux only",
    "nvimgcodec": "nvidia-nvimgcodec-cu12[all], which is for Linux and Windows",
}

# nvJPEG rounds and upsamples chroma a little differently from libjpeg. A wrong layout, channel
# order or offset is out by over 100 levels on the check's pictures.
_TOLERANCE = 16

_faults: dict[tuple[DecoderKind, torch.device], str | None] = {}
_faults_lock = threading.Lock()


def choose_decoder(requested: str, device: torch.device) -> DecoderKind:
    """The decoder for `device`. "auto" is the first of `candidates` that passes `self_check`, or Pillow.

    "auto" warns of one that is installed but fails. An explicit choice raises `UnavailableError`.
    """
    if requested not in DECODERS:
        raise ArgumentError(f"decoder must be one of {DECODERS}, not {requested!r}")
    for kind in NVIDIA_DECODERS:
        if kind == requested:
            if not is_installed(kind):
                raise UnavailableError(f"decoder={kind!r} needs the package {_PACKAGES[kind]}")
            if fault := _fault_of(kind, device):
                raise UnavailableError(fault)
            return kind
    chosen: DecoderKind = "pillow"
    faults = []
    for kind in candidates(device) if requested == "auto" else ():
        if (fault := _fault_of(kind, device)) is None:
            chosen = kind
            break
        faults.append(fault)
    if faults:
        advice = f"{NAMES[chosen]} decodes instead; decoder={chosen!r} chooses it without this warning."
        warnings.warn("\n".join([*faults, advice]), GpuaugWarning, stacklevel=2)
    return chosen


def candidates(device: torch.device) -> list[DecoderKind]:
    """What "auto" tries. On the CPU, nvImageCodec would start CUDA only to do what Pillow does."""
    kinds: dict[str, list[DecoderKind]] = {"cuda": ["dali", "nvimgcodec"], "cpu": ["dali"]}
    return [kind for kind in kinds.get(device.type, []) if is_installed(kind)]


def is_installed(kind: DecoderKind) -> bool:
    return all(importlib.util.find_spec(name) is not None for name in ("nvidia", f"nvidia.{kind}"))


def self_check(kind: DecoderKind, device: torch.device) -> None:
    """Raise `UnavailableError` unless the decoder, through the real hand-off, agrees with plain Pillow."""
    jpegs = check_images.jpegs()
    try:
        with closing(NVIDIA_DECODERS[kind](device, 1, DEFAULT_TUNING)) as decoder:
            decoder.decode(Files.of([probe(read(jpeg)) for jpeg in jpegs]), pixels := Pixels(len(jpegs)))
            lacking = pixels.lacks(np.arange(len(jpegs)))
            faults = [
                disagreement(None if lacking[number] else pixels[number], check_images.by_plain_pillow(jpeg))
                for number, jpeg in enumerate(jpegs)
            ]
    except Exception as error:  # A broken install or driver can raise anything.
        reason = f"{type(error).__name__}: {error}"
        raise UnavailableError(f"{NAMES[kind]} does not work on {device}: {reason}") from error
    if fault := next(filter(None, faults), None):
        raise UnavailableError(f"{NAMES[kind]} failed its self-check on {device}: {fault}")


def disagreement(decoded: Tensor | None, expected: np.ndarray) -> str | None:
    """What is wrong with a (3, H, W) image, if anything. `expected` is (H, W, 3)."""
    if decoded is None:
        return "it could not decode a valid JPEG"
    pixels = decoded.cpu().numpy().transpose(1, 2, 0)
    if pixels.shape != expected.shape:
        return f"it gave the shape {pixels.shape} in place of {expected.shape}"
    difference = np.abs(pixels.astype(np.int16) - expected).max()
    return f"its pixels differ from Pillow's by {difference} levels" if difference > _TOLERANCE else None


def has_backend(backend: str, device: torch.device) -> bool:
    """Whether one of the back ends in `nvimgcodec`, which DALI shares, decodes a JPEG by itself."""
    return nvimgcodec.decodes_with(backend, check_images.jpegs()[0], device)


def _fault_of(kind: DecoderKind, device: torch.device) -> str | None:
    with _faults_lock:
        if (kind, device) not in _faults:
            try:
                self_check(kind, device)
            except UnavailableError as error:
                _faults[kind, device] = str(error)
            else:
                _faults[kind, device] = None
                if kind == "dali" and device.type == "cuda" and (complaint := why_not_on_gpu(device)):
                    warnings.warn(f"{complaint}. Run `gpuaug doctor`.", GpuaugWarning, stacklevel=3)
        return _faults[kind, device]


def why_not_on_gpu(device: torch.device) -> str | None:
    """DALI always has a CPU back end behind nvJPEG, so right pixels do not show where they were decoded."""
    try:
        if has_backend(nvimgcodec.CUDA_CORES, device):
            return None
    except Exception as error:  # as in `self_check`
        return f"DALI may be decoding JPEGs on the CPU: nvImageCodec raised {type(error).__name__}: {error}"
    return f"DALI decodes JPEGs on the CPU, because nvJPEG does not work on {device}"
