"""A batch of screened files to ragged images on a device."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from gpuaug._cuda import staging, upload
from gpuaug.decode.dali import DaliDecoder
from gpuaug.decode.depth import DTYPES
from gpuaug.decode.files import Files
from gpuaug.decode.header import Probed
from gpuaug.decode.nvimgcodec import NvImageCodecDecoder
from gpuaug.decode.on_host import decode_into
from gpuaug.decode.tuning import DEFAULT_TUNING, Tuning
from gpuaug.errors import ArgumentError, GpuaugWarning, ImageError, without_traceback
from gpuaug.pixels import Pixels

DecoderKind = Literal["dali", "nvimgcodec", "pillow"]


class NvidiaDecoder(Protocol):
    def decode(self, files: Files, pixels: Pixels) -> None:
        """Put what it can of these bare, unreduced files in `pixels`, ready for the current stream."""

    def close(self) -> None: ...


NVIDIA_DECODERS: dict[DecoderKind, Callable[[torch.device, int, Tuning], NvidiaDecoder]] = {
    "dali": DaliDecoder,
    "nvimgcodec": NvImageCodecDecoder,
}
NAMES = {"dali": "DALI", "nvimgcodec": "nvImageCodec", "pillow": "Pillow"}


class Decoder:
    """Decodes batches for one thread at a time. Pillow takes whatever NVIDIA's decoder does not.

    Args:
        kind: As `choose_decoder` returns it.
        device: Where the images go.
        threads: How many images are decoded at once.
        tuning: For NVIDIA's decoders on a GPU.
    """

    def __init__(
        self, kind: DecoderKind, device: torch.device, threads: int, tuning: Tuning = DEFAULT_TUNING
    ) -> None:
        if kind not in NAMES:
            raise ArgumentError(f"kind must be one of {tuple(NAMES)}, got {kind!r}")
        if threads < 1:
            raise ArgumentError(f"threads must be at least 1, got {threads!r}")
        self.kind = kind
        allowed = min(threads, tuning.most_threads) if device.type == "cuda" else threads
        self._nvidia = None if kind == "pillow" else NVIDIA_DECODERS[kind](device, allowed, tuning)
        self._pillow = PillowDecoder(device, threads)

    def decode(
        self, images: Sequence[Probed], reductions: Sequence[int] | None = None
    ) -> list[Tensor | ImageError]:
        """For each image, a (C, H, W) view of packed HWC pixels, or the error that names it.

        The images are in stored orientation. What Pillow decodes shares one buffer, and the rest another.
        On CUDA they are ready for the current stream.

        Args:
            images: From `probe`.
            reductions: For each image 1, or for a JPEG also 2, 4 or 8: its size is then
                `image.decoded_size(reduction)`, and it is decoded on the CPU.
        """
        if reductions is not None:
            _check_reductions(images, reductions)
        pixels = Pixels(len(images))
        errors = self.decode_into(pixels, Files.of(images, reductions))
        return [errors.get(number) or pixels[number] for number in range(len(images))]

    def decode_into(self, pixels: Pixels, files: Files) -> dict[int, ImageError]:
        """Put the images in `pixels`, and return the errors of the others by their numbers."""
        if self._nvidia is not None:
            try:
                self._nvidia.decode(files.only(files.is_bare & (files.reduction == 1)), pixels)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                message = f"{NAMES[self.kind]} failed on a batch, so Pillow decodes it: {error}"
                warnings.warn(message, GpuaugWarning, stacklevel=2)
        left = pixels.lacks(files.number)
        return self._pillow.decode(files.only(left), pixels) if np.count_nonzero(left) else {}

    def rest(self) -> None:
        """End the Python threads. NVIDIA's decoder is costly to build, so it stays."""
        self._pillow.close()

    def close(self) -> None:
        """Free everything. Decoded images stay valid, and `decode` would start anew."""
        if self._nvidia is not None:
            self._nvidia.close()
        self._pillow.close()


class PillowDecoder:
    """Decodes into one host buffer, which goes to the device in one copy. tifffile helps it."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device = device
        self._threads = threads
        self._pool: ThreadPoolExecutor | None = None
        self._pool_pid = 0

    def decode(self, files: Files, pixels: Pixels) -> dict[int, ImageError]:
        size, lengths = files.decoded_size, files.decoded_bytes
        aligned = lengths + -lengths % files.itemsize.max()
        offsets, host = aligned.cumsum() - aligned, staging(int(aligned.sum()), self._device)
        flat = host.numpy()

        def attempt(row: int) -> ImageError | None:
            slot = flat[offsets[row] : offsets[row] + lengths[row]].view(DTYPES[files.itemsize[row]])
            try:
                decode_into(slot.reshape(*size[row, ::-1], -1), files.probed(row), int(files.reduction[row]))
            except ImageError as error:
                return without_traceback(error)
            return None

        spread = self._own_pool().map if self._threads > 1 and len(files) > 1 else map
        errors = list(spread(attempt, range(len(files))))
        sound = np.array([error is None for error in errors])
        layout = (column[sound] for column in (offsets, size, files.bands, files.itemsize))
        pixels.place_in_bytes(files.number[sound], [upload(host, self._device)], 0, *layout)
        return {number: error for number, error in zip(files.number.tolist(), errors, strict=True) if error}

    def close(self) -> None:
        if self._pool is not None and self._pool_pid == os.getpid():
            self._pool.shutdown()
        self._pool = None

    def _own_pool(self) -> ThreadPoolExecutor:
        # A forked child inherits the pool without its threads.
        if self._pool is None or self._pool_pid != os.getpid():
            self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="gpuaug-pillow")
            self._pool_pid = os.getpid()
        return self._pool


def _check_reductions(images: Sequence[Probed], reductions: Sequence[int]) -> None:
    if len(reductions) != len(images):
        raise ArgumentError(f"got {len(reductions)} reductions for {len(images)} images")
    for image, reduction in zip(images, reductions, strict=True):
        if reduction != 1 and not (image.is_jpeg and reduction in (2, 4, 8)):
            raise ArgumentError(
                f"{image.name}: reduction must be 1, or 2, 4 or 8 for a JPEG, got {reduction!r}"
            )
