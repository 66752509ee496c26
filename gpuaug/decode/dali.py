"""A batch through DALI: `mixed` on a GPU, `cpu` without one. DALI is imported on first use."""

import ctypes
import os
import re
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug._cuda import upload
from gpuaug.decode.formats import format_of
from gpuaug.decode.header import Probed
from gpuaug.decode.packed import image_view

# DALI also reads TIFF and BMP, on the CPU only, but it turns some TIFFs although told not to,
# and darkens 16-bit BMPs.
_FORMATS = frozenset({"Jpeg", "Png", "WebP"})
_FAILED_SAMPLE = re.compile(r"Failed to decode sample #(\d+)")
# A failed run names one bad image, so a batch with many is cheaper left to Pillow.
_ATTEMPTS = 3

_live_pipelines: "weakref.WeakSet[Any]" = weakref.WeakSet()


def define_pipeline(placement: str, device_id: int | None, max_batch_size: int, threads: int) -> Any:
    """The one graph, not yet built. `placement` is "cpu" or "mixed"."""
    _quieten()
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(
        batch_size=max_batch_size,
        num_threads=threads,
        device_id=device_id,
        prefetch_queue_depth=1,
        exec_dynamic=True,  # Outputs then outlive later runs, and the pipeline itself.
    )
    with pipeline:
        images = fn.decoders.image(
            fn.external_source(name="encoded", dtype=types.DALIDataType.UINT8, ndim=1),
            device=placement,
            output_type=types.DALIImageType.RGB,
            adjust_orientation=False,
            jpeg_fancy_upsampling=True,  # The same chroma as on the CPU.
            affine=False,  # Pinned threads would collide between lanes and ranks.
        )
        pipeline.set_outputs(images)
    return pipeline


class DaliDecoder:
    """Owns one pipeline, built when first needed and again for a larger batch, an error or a fork."""

    def __init__(self, device: torch.device, threads: int) -> None:
        _quieten()
        from nvidia.nvimgcodec import CodeStream

        self._code_stream = CodeStream
        self._device = device
        self._threads = threads
        self._capacity = 0
        self._pipeline: Any = None

    def decode(self, images: Sequence[Probed]) -> list[Tensor | None]:
        """Views of DALI's own buffer, and `None` for each image that it did not decode.

        Raises `RuntimeError` for a failure that DALI does not put down to one image.
        """
        decoded: list[Tensor | None] = [None] * len(images)
        indices = [index for index, image in enumerate(images) if self._accepts(image)]
        for _ in range(_ATTEMPTS):
            if not indices:
                break
            try:
                shapes, buffer = self._run([images[index].data for index in indices])
            except RuntimeError as error:
                self._pipeline = None  # DALI calls it invalid after any error.
                failed = _FAILED_SAMPLE.search(str(error))
                if failed is None or int(failed[1]) >= len(indices):
                    raise
                del indices[int(failed[1])]
                continue
            offset = 0
            for index, (height, width, channels) in zip(indices, shapes, strict=True):
                if (height, width, channels) == (images[index].height, images[index].width, 3):
                    decoded[index] = image_view(buffer, offset, height, width)
                offset += height * width * channels
            break
        return decoded

    def close(self) -> None:
        used_gpu = self._pipeline in _live_pipelines and self._device.type == "cuda"
        self._pipeline = None
        if used_gpu:
            from nvidia.dali import backend

            # Its pools outlive pipelines, and torch cannot draw on them.
            backend.ReleaseUnusedMemory()  # type: ignore[attr-defined]

    def _accepts(self, image: Probed) -> bool:
        """One header that DALI cannot parse, in a batch of 32 or more, is a segmentation fault."""
        if format_of(image.data) not in _FORMATS:
            return False
        try:
            stream = self._code_stream(image.data)
            # The pixel limit was checked against our reading of the header, so DALI's must agree.
            return (stream.height, stream.width) == (image.height, image.width)
        except RuntimeError:
            return False

    def _run(self, files: list[bytes]) -> tuple[list[tuple[int, int, int]], Tensor]:
        if self._pipeline not in _live_pipelines or len(files) > self._capacity:
            self._build(len(files))
        # Given no stream, `run` returns finished pixels, which any stream may read.
        (output,) = self._pipeline.run(encoded=[np.frombuffer(data, np.uint8) for data in files])
        shapes = output.shape()
        flat = output.as_reshaped_tensor([sum(height * width * depth for height, width, depth in shapes)])
        return shapes, upload(torch.from_dlpack(flat), self._device)

    def _build(self, batch_size: int) -> None:
        self._pipeline = None
        self._capacity = max(self._capacity, 1 << (batch_size - 1).bit_length())
        if self._device.type == "cuda":
            index = torch.cuda.current_device() if self._device.index is None else self._device.index
            self._device = torch.device("cuda", index)
            pipeline = define_pipeline("mixed", index, self._capacity, self._threads)
        else:
            pipeline = define_pipeline("cpu", None, self._capacity, self._threads)
        pipeline.build()
        _live_pipelines.add(pipeline)
        self._pipeline = pipeline


def _quieten() -> None:
    """A bad file is reported as an `ImageError`, and decoding needs neither cuFFT nor NPP."""
    os.environ.setdefault("DALI_NVIMGCODEC_LOG_LEVEL", "1")
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    warnings.filterwarnings("ignore", r"nvidia-dali-cuda\d+ is no longer shipped .* (cuFFT|NPP) is typically")


def _abandon_inherited_pipelines() -> None:
    """Shutting a pipeline down joins threads that a forked child does not have, and so hangs."""
    for pipeline in _live_pipelines:
        # Leaked for good: even a module's references are dropped at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline._pipe))
        pipeline._pipe = None
    _live_pipelines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_pipelines)
