"""A batch of JPEGs through nvImageCodec, the library under DALI's decoder, straight into torch's memory."""

import os
import weakref
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from gpuaug import _cuda, _private
from gpuaug.decode.files import Files
from gpuaug.decode.tuning import DEFAULT_TUNING, Tuning
from gpuaug.pixels import Pixels

ENGINE, CUDA_CORES, CPU = "HW_GPU_ONLY", "HYBRID_CPU_GPU", "CPU_ONLY"
"""The library's back ends. Only some GPUs have a JPEG engine."""

_NO_DEVICE = -99999

_live: "weakref.WeakSet[NvImageCodecDecoder]" = weakref.WeakSet()


class NvImageCodecDecoder:
    """Owns one of the library's decoders, built when first needed, and again after a fork."""

    def __init__(self, device: torch.device, threads: int, tuning: Tuning = DEFAULT_TUNING) -> None:
        self._device = device
        self._threads, self._tuning = threads, tuning
        self._decoder: Any = None
        _live.add(self)

    def decode(self, files: Files, pixels: Pixels) -> None:
        """Put the JPEGs that the library can decode in `pixels`, and leave the rest out.

        On a GPU it has no CPU back end, so nothing is decoded there unnoticed.
        """
        files = files.only(np.array([data[0] == 0xFF for data in files.data], bool))
        if not len(files):
            return
        lengths = 3 * files.size[:, 0] * files.size[:, 1]
        offsets = lengths.cumsum() - lengths
        buffer = torch.empty(int(lengths.sum()), dtype=torch.uint8, device=self._device)
        interface = "__array_interface__" if buffer.is_cpu else "__cuda_array_interface__"
        slots = [
            SimpleNamespace(
                **{
                    interface: {
                        "shape": (height, width, 3),
                        "typestr": "|u1",
                        "data": (at, False),
                        "version": 3,
                    }
                }
            )
            for at, (width, height) in zip(
                (offsets + buffer.data_ptr()).tolist(), files.size.tolist(), strict=True
            )
        ]
        with _cuda.current(self._device):
            library, stream = _library(), _cuda.stream_handle(self._device) or 0
            if self._decoder is None:
                backends = [CPU] if buffer.is_cpu else [ENGINE, CUDA_CORES]
                self._decoder = _new_decoder(self._device, self._threads, backends, self._tuning)
            # The library's own streams wait for `stream`, and then `stream` waits for them.
            results = self._decoder.decode(
                [*map(library.CodeStream, files.data)],
                images=library.as_images(slots, cuda_stream=stream),
                params=library.DecodeParams(apply_exif_orientation=False),
                cuda_stream=stream,
            )
        done = np.array([result is not None for result in results])
        pixels.place(files.number[done], [buffer], 0, offsets[done], 0, files.size[done])

    def close(self) -> None:
        self._decoder = None


def decodes_with(backend: str, jpeg: bytes, device: torch.device) -> bool:
    """Whether this back end works on `device` with no other behind it."""
    with _cuda.current(device):
        try:
            decoder = _new_decoder(device, 1, [backend], DEFAULT_TUNING)
        except RuntimeError:  # the library's way of saying that it has no such back end
            return False
        return decoder.decode(_library().CodeStream(jpeg)) is not None


def _library() -> ModuleType:
    """Importing it starts CUDA, with a context on the current device."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # A bad file is reported as an `ImageError`.
    return import_module("nvidia.nvimgcodec")


def _new_decoder(device: torch.device, threads: int, backends: Sequence[str], tuning: Tuning) -> Any:
    library = _library()
    return library.Decoder(
        device_id=torch.cuda.current_device() if device.type == "cuda" else _NO_DEVICE,
        max_num_cpu_threads=threads,
        backends=[
            library.Backend(
                getattr(library.BackendKind, name),
                load_hint=tuning.hw_decoder_load if name == ENGINE else 1.0,
            )
            for name in backends
        ],
        options=f":fancy_upsampling={tuning.jpeg_fancy_upsampling:d} "
        f"nvjpeg_cuda_decoder:hybrid_huffman_threshold={tuning.hybrid_huffman_threshold}",
    )


def _abandon_inherited_decoders() -> None:
    """Freeing a decoder joins threads that a forked child does not have, and so hangs."""
    for owner in _live:
        _private.leak(owner._decoder)
        owner.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_decoders)
