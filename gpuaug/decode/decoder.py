"""A batch of screened files to ragged uint8 images on a device."""

import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gpuaug._cuda import staging, upload
from gpuaug.decode.dali import DaliDecoder
from gpuaug.decode.header import Probed
from gpuaug.decode.packed import image_view
from gpuaug.decode.pillow import decode_into
from gpuaug.errors import ArgumentError, GpuaugWarning, ImageError

DecoderKind = Literal["dali", "pillow"]


class Decoder:
    """Decodes batches for one thread at a time. Pillow takes whatever DALI does not.

    Args:
        kind: As `choose_decoder` returns it.
        device: Where the images go.
        threads: How many images are decoded at once.
    """

    def __init__(self, kind: DecoderKind, device: torch.device, threads: int) -> None:
        if kind not in ("dali", "pillow"):
            raise ArgumentError(f"kind must be 'dali' or 'pillow', got {kind!r}")
        if threads < 1:
            raise ArgumentError(f"threads must be at least 1, got {threads!r}")
        self.kind = kind
        self._dali = DaliDecoder(device, threads) if kind == "dali" else None
        self._pillow = PillowDecoder(device, threads)

    def decode(
        self, images: Sequence[Probed], reductions: Sequence[int] | None = None
    ) -> list[Tensor | ImageError]:
        """For each image, a (3, H, W) uint8 view of packed HWC pixels, or the error that names it.

        The images are in stored orientation. What DALI decodes shares one buffer, and the rest another.
        On CUDA they are ready for the current stream.

        Args:
            images: From `probe`.
            reductions: For each image 1, or for a JPEG also 2, 4 or 8: its size is then
                `image.decoded_size(reduction)`, and it is decoded on the CPU.
        """
        if reductions is None:
            reductions = [1] * len(images)
        _check_reductions(images, reductions)
        results: dict[int, Tensor | ImageError] = {}
        if self._dali is not None:
            whole = [index for index, reduction in enumerate(reductions) if reduction == 1]
            try:
                decoded = self._dali.decode([images[index] for index in whole])
            except RuntimeError as error:
                message = f"DALI failed on a batch, so Pillow decodes it: {error}"
                warnings.warn(message, GpuaugWarning, stacklevel=2)
            else:
                results = {i: pixels for i, pixels in zip(whole, decoded, strict=True) if pixels is not None}
        if rest := [index for index in range(len(images)) if index not in results]:
            outcomes = self._pillow.decode([images[i] for i in rest], [reductions[i] for i in rest])
            results.update(zip(rest, outcomes, strict=True))
        return [results[index] for index in range(len(images))]

    def rest(self) -> None:
        """End the Python threads. A DALI pipeline is costly to build, so it stays."""
        self._pillow.close()

    def close(self) -> None:
        """Free the pipeline and the threads. Decoded images stay valid, and `decode` would start anew."""
        if self._dali is not None:
            self._dali.close()
        self._pillow.close()


class PillowDecoder:
    """Decodes into one host buffer, which goes to the device in one copy."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device = device
        self._threads = threads
        self._pool: ThreadPoolExecutor | None = None
        self._pool_pid = 0

    def decode(self, images: Sequence[Probed], reductions: Sequence[int]) -> list[Tensor | ImageError]:
        sizes = [image.decoded_size(reduction) for image, reduction in zip(images, reductions, strict=True)]
        *offsets, total = accumulate((3 * height * width for height, width in sizes), initial=0)
        host = staging(total, self._device)
        flat = host.numpy()
        slots = [
            flat[at : at + 3 * h * w].reshape(h, w, 3) for at, (h, w) in zip(offsets, sizes, strict=True)
        ]
        spread = self._own_pool().map if self._threads > 1 and len(images) > 1 else map
        errors = list(spread(_try_decode, slots, images, reductions))
        buffer = upload(host, self._device)
        return [
            image_view(buffer, offset, *size) if error is None else error
            for error, offset, size in zip(errors, offsets, sizes, strict=True)
        ]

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


def _try_decode(out: np.ndarray, image: Probed, reduction: int) -> ImageError | None:
    try:
        decode_into(out, image, reduction)
    except ImageError as error:
        # Without its traceback, which would keep the batch alive for as long as the error is listed.
        return ImageError(error.source, error.reason)
    return None


def _check_reductions(images: Sequence[Probed], reductions: Sequence[int]) -> None:
    if len(reductions) != len(images):
        raise ArgumentError(f"got {len(reductions)} reductions for {len(images)} images")
    for image, reduction in zip(images, reductions, strict=True):
        if reduction != 1 and not (image.is_jpeg and reduction in (2, 4, 8)):
            raise ArgumentError(
                f"{image.name}: reduction must be 1, or 2, 4 or 8 for a JPEG, got {reduction!r}"
            )
