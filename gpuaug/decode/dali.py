"""A batch through DALI: `mixed` on a GPU, `cpu` without one. DALI is imported on first use."""

import os
import re
import warnings
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _private
from gpuaug._cuda import upload
from gpuaug.decode.files import Files
from gpuaug.decode.formats import format_of
from gpuaug.pixels import Pixels
from gpuaug.plan.polygons import frame_boxes

# DALI also reads TIFF and BMP, on the CPU only, but it turns some TIFFs although told not to,
# and darkens 16-bit BMPs.
_FORMATS = frozenset({"Jpeg", "Png", "WebP"})
_FAILED_SAMPLE = re.compile(r"Failed to decode sample #(\d+)")
# A failed run names one bad image, so a batch with many is cheaper left to Pillow.
_ATTEMPTS = 3

_live_pipelines: "weakref.WeakSet[Any]" = weakref.WeakSet()


def define_pipeline(
    placement: str, device_id: int | None, max_batch_size: int, threads: int, crops: bool = False
) -> Any:
    """The graph, not yet built. `placement` is "cpu" or "mixed". With `crops` it decodes regions."""
    _quieten()
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(
        batch_size=max_batch_size,
        num_threads=threads,
        device_id=device_id,
        prefetch_queue_depth=1,
        exec_dynamic=True,  # Outputs then outlive later runs, and the pipeline itself.
    )
    kinds = types.DALIDataType
    with pipeline:
        # The files are not copied: they outlive the run, which returns only when it has finished.
        inputs = [fn.external_source(name="encoded", dtype=kinds.UINT8, ndim=1, no_copy=True)]
        decode: Any = fn.decoders.image
        if crops:
            inputs += [
                fn.external_source(name=name, dtype=kinds.INT64, ndim=1) for name in ("corner", "size")
            ]
            decode = fn.decoders.image_slice
        images = decode(
            *inputs,
            device=placement,
            output_type=types.DALIImageType.RGB,
            adjust_orientation=False,
            jpeg_fancy_upsampling=True,  # The same chroma as on the CPU.
            affine=False,  # Pinned threads would collide between lanes and ranks.
        )
        pipeline.set_outputs(images)
    return pipeline


class DaliDecoder:
    """Owns one pipeline, built when first needed, and again for a larger batch, regions or a fork."""

    def __init__(self, device: torch.device, threads: int) -> None:
        _quieten()
        from nvidia.dali import tensors
        from nvidia.nvimgcodec import CodeStream

        self._code_stream = CodeStream
        self._tensors: Any = tensors
        self._device = device
        self._threads = threads
        self._capacity, self._crops = 0, False
        self._pipeline: Any = None

    def decode(self, files: Files, pixels: Pixels) -> None:
        """Put what DALI can decode in `pixels`, in DALI's own buffer, and leave the rest out.

        Raises `RuntimeError` for a failure that DALI does not put down to one image.
        """
        files = files.only(self._accepts(files))
        for _ in range(_ATTEMPTS):
            if not len(files):
                return
            # Only on the CPU are a region's pixels known to equal those of the whole image.
            region = files.region if self._device.type == "cpu" else None
            held = frame_boxes(files.size) if region is None else region
            size = held[:, 2:] - held[:, :2]
            try:
                shapes, buffer = self._run(files, held, size, crops=region is not None)
            except RuntimeError as error:
                failed = _FAILED_SAMPLE.search(str(error))
                if failed is None or int(failed[1]) >= len(files):
                    raise
                files = files.only(np.arange(len(files)) != int(failed[1]))
                continue
            lengths = shapes[:, 0] * shapes[:, 1] * shapes[:, 2]
            fits = (shapes[:, 0] == size[:, 1]) & (shapes[:, 1] == size[:, 0]) & (shapes[:, 2] == 3)
            pixels.place(files.number[fits], [buffer], 0, (lengths.cumsum() - lengths)[fits], held[fits])
            return

    def close(self) -> None:
        used_gpu = self._pipeline in _live_pipelines and self._device.type == "cuda"
        self._pipeline = None
        if used_gpu:
            from nvidia.dali import backend

            # Its pools outlive pipelines, and torch cannot draw on them.
            backend.ReleaseUnusedMemory()  # type: ignore[attr-defined]

    def _accepts(self, files: Files) -> np.ndarray:
        """One header that DALI cannot parse, in a batch of 32 or more, is a segmentation fault."""
        accepted = files.reduction == 1
        for row, (data, is_jpeg, size) in enumerate(
            zip(files.data, files.is_jpeg.tolist(), files.size.tolist(), strict=True)
        ):
            try:
                stream = self._code_stream(data) if is_jpeg or format_of(data) in _FORMATS else None
                # The pixel limit was checked against our reading of the header, so DALI's must agree.
                if stream is None or [stream.width, stream.height] != size:
                    accepted[row] = False
            except RuntimeError:
                accepted[row] = False
        return accepted

    def _run(
        self, files: Files, held: np.ndarray, size: np.ndarray, crops: bool
    ) -> tuple[np.ndarray, Tensor]:
        if self._pipeline not in _live_pipelines or len(files) > self._capacity or crops > self._crops:
            self._crops |= crops
            self._build(len(files))
        # Given a plain list, DALI would check each file in Python.
        encoded = self._tensors.TensorListCPU(
            list(map(self._tensors.TensorCPU, files.data)), contiguous=False
        )
        regions = {"corner": held[:, :2].copy(), "size": size} if self._crops else {}
        pipeline, self._pipeline = self._pipeline, None  # an error or an interrupt leaves it invalid
        # Given no stream, `run` returns finished pixels, which any stream may read.
        (output,) = pipeline.run(encoded=encoded, **regions)
        self._pipeline = pipeline
        shapes = np.array(output.shape())
        flat = output.as_reshaped_tensor([int(shapes[:, 0] * shapes[:, 1] @ shapes[:, 2])])
        return shapes, upload(torch.from_dlpack(flat), self._device)

    def _build(self, batch_size: int) -> None:
        self._pipeline = None
        self._capacity = max(self._capacity, 1 << (batch_size - 1).bit_length())
        if self._device.type == "cuda":
            index = torch.cuda.current_device() if self._device.index is None else self._device.index
            self._device = torch.device("cuda", index)
            pipeline = define_pipeline("mixed", index, self._capacity, self._threads)
        else:
            pipeline = define_pipeline("cpu", None, self._capacity, self._threads, self._crops)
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
        _private.abandon(pipeline)
    _live_pipelines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_pipelines)
