"""A batch through DALI: `mixed` on a GPU, `cpu` without one. DALI is imported on first use."""

import ctypes
import os
import re
import warnings
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda, _private
from gpuaug.decode.files import Files
from gpuaug.decode.tuning import DEFAULT_TUNING, Tuning
from gpuaug.pixels import Pixels

_FAILED_SAMPLE = re.compile(r"Failed to decode sample #(\d+)")
# A failed run names one bad image, so a batch with many is cheaper left to Pillow.
_ATTEMPTS = 3
# What each thread's nvJPEG buffers start at: enough for 640x480. They grow for a larger photo.
_DEVICE_PADDING, _PINNED_PADDING = 4 << 20, 2 << 20

_live_pipelines: "weakref.WeakSet[Any]" = weakref.WeakSet()


def define_pipeline(
    placement: str,
    device_id: int | None,
    max_batch_size: int,
    threads: int,
    crops: bool = False,
    tuning: Tuning = DEFAULT_TUNING,
) -> Any:
    """The graph, not yet built. `placement` is "cpu" or "mixed". With `crops` it decodes regions.

    It gives the images and their shapes.
    """
    _configure()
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
        # The files are not copied: they outlive the run, which returns only when it has read them.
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
            hw_decoder_load=tuning.hw_decoder_load,
            hybrid_huffman_threshold=tuning.hybrid_huffman_threshold,
            jpeg_fancy_upsampling=tuning.jpeg_fancy_upsampling,
            affine=False,  # Pinned threads would collide between lanes and ranks.
            device_memory_padding=_DEVICE_PADDING,
            host_memory_padding=_PINNED_PADDING,
        )
        pipeline.set_outputs(images, images.shape())  # Shapes are known on the host, so they need no wait.
    return pipeline


class DaliDecoder:
    """Owns one pipeline, built when first needed, and again for a larger batch, regions or a fork."""

    def __init__(self, device: torch.device, threads: int, tuning: Tuning = DEFAULT_TUNING) -> None:
        _configure()
        from nvidia.dali import tensors

        self._tensors: Any = tensors
        self._device = device
        self._threads, self._tuning = threads, tuning
        self._capacity, self._crops = 0, False
        self._pipeline: Any = None

    def decode(self, files: Files, pixels: Pixels) -> None:
        """Put what DALI can decode in `pixels`, and leave the rest out.

        The files must be bare: one header that DALI cannot parse, in a batch of 32 or more, is a segmentation
        fault. Raises `RuntimeError` for a failure that DALI does not put down to one image.
        """
        for _ in range(_ATTEMPTS):
            if not len(files):
                return
            try:
                self._run(files, pixels)
                return
            except RuntimeError as error:
                failed = _FAILED_SAMPLE.search(str(error))
                if failed is None or int(failed[1]) >= len(files):
                    raise
                files = files.only(np.arange(len(files)) != int(failed[1]))

    def close(self) -> None:
        used_gpu = self._pipeline in _live_pipelines and self._device.type == "cuda"
        self._pipeline = None
        if used_gpu:
            from nvidia.dali import backend

            # Its pools outlive pipelines, and torch cannot draw on them.
            backend.ReleaseUnusedMemory()  # type: ignore[attr-defined]

    def _run(self, files: Files, pixels: Pixels) -> None:
        # Only on the CPU are a region's pixels known to equal those of the whole image.
        region = files.region if self._device.type == "cpu" else None
        corner, size = (0, files.size) if region is None else (region[:, :2], region[:, 2:] - region[:, :2])
        crops = self._crops or region is not None
        if self._pipeline not in _live_pipelines or len(files) > self._capacity or crops != self._crops:
            self._crops = crops
            self._build(len(files))
        pipeline, self._pipeline = self._pipeline, None  # an error or an interrupt leaves it invalid
        # Given a plain list, DALI would check each file in Python. This loop is in C. The one way around it,
        # to slice a single buffer inside the pipeline, copies the files, and costs forty times as much.
        encoded = self._tensors.TensorListCPU([*map(self._tensors.TensorCPU, files.data)], contiguous=False)
        pipeline.feed_input("encoded", encoded)
        if crops:
            pipeline.feed_input("corner", corner + np.zeros_like(size))
            pipeline.feed_input("size", np.ascontiguousarray(size))
        pipeline.schedule_run()
        stream = _cuda.stream_handle(self._device)
        output, shapes = pipeline.outputs(stream)
        self._pipeline = pipeline

        shapes = np.asarray(shapes.as_tensor())
        ends = (lengths := shapes.prod(axis=1)).cumsum()
        flat = self._as_torchs(output, int(ends[-1]), stream)
        pixels.place(files.number, [flat], 0, ends - lengths, corner, size)
        pixels.forget(files.number[(shapes[:, 1::-1] != size).any(axis=1)])

    def _as_torchs(self, output: Any, nbytes: int, stream: int | None) -> Tensor:
        if stream is None:
            return _cuda.upload(torch.from_dlpack(output.as_reshaped_tensor([nbytes])), self._device)
        # DALI frees GPU memory that it has lent out only after a device-wide sync, which would break the
        # capture of a CUDA graph. `output` is bound to `stream`, so it is freed behind this copy, and the
        # host does not wait: DALI would do that while holding the GIL.
        buffer = torch.empty(nbytes, dtype=torch.uint8, device=self._device)
        output.copy_to_external(
            ctypes.c_void_p(buffer.data_ptr()), ctypes.c_void_p(stream), non_blocking=True
        )
        return buffer

    def _build(self, batch_size: int) -> None:
        self._pipeline = None
        self._capacity = max(self._capacity, 1 << (batch_size - 1).bit_length())
        if self._device.type == "cuda":
            index = torch.cuda.current_device() if self._device.index is None else self._device.index
            self._device = torch.device("cuda", index)
            pipeline = define_pipeline("mixed", index, self._capacity, self._threads, tuning=self._tuning)
        else:
            pipeline = define_pipeline("cpu", None, self._capacity, self._threads, self._crops)
        pipeline.build()
        _live_pipelines.add(pipeline)
        self._pipeline = pipeline


def _configure() -> None:
    """Before DALI is first imported. Whatever the user has set stays."""
    # Outputs differ in size from batch to batch, and so fragment the heap unless DALI pools them.
    os.environ.setdefault("DALI_MALLOC_POOL_THRESHOLD", "1M")
    # A bad file is reported as an `ImageError`, and decoding needs neither cuFFT nor NPP.
    os.environ.setdefault("DALI_NVIMGCODEC_LOG_LEVEL", "1")
    warnings.filterwarnings("ignore", r"nvidia-dali-cuda\d+ is no longer shipped .* (cuFFT|NPP) is typically")


def _abandon_inherited_pipelines() -> None:
    """Shutting a pipeline down joins threads that a forked child does not have, and so hangs."""
    for pipeline in _live_pipelines:
        _private.abandon(pipeline)
    _live_pipelines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_pipelines)
