"""Refuses float images that run to 255, which a colour step or an 8-bit result would burn out."""

from contextlib import suppress

import numpy as np
import torch

from gpuaug import _cuda
from gpuaug.decode.on_host import decode_upright
from gpuaug.errors import ImageError, InputError
from gpuaug.pipeline.inputs import Inputs
from gpuaug.plan.program import Program

# Normalised images reach about 3, and bicubic ones a little over 1.
_TOO_BRIGHT = 8

_on_the_gpu: list[_cuda.Later] = []


def check_floats(inputs: Inputs, program: Program, dtype: torch.dtype) -> None:
    """On a GPU, a batch's first image is judged at a later call, so that nothing waits.

    Of files, which must be decoded for this, only those of one sample are judged.
    """
    if not (program.clips_input or (program.keeps_unit and dtype == torch.uint8)):
        return
    files = [row for row in np.flatnonzero(inputs.is_float).tolist() if len(inputs.file[row])]
    for row in (row for row in files if inputs.slot[row] == inputs.slot[files[0]]):
        with suppress(ImageError):  # which is raised again when the batch is decoded
            _judge(inputs.name[row], float(np.fmax.reduce(decode_upright(inputs.files().probed(row)), None)))
    floats = {row: image.detach() for row, image in inputs.tensors.items() if image.is_floating_point()}
    for row, image in floats.items():
        if image.is_cpu:
            _judge(inputs.name[row], float(image.amax()))
    for first in [image for image in floats.values() if _cuda.is_real_gpu(image.device)][:1]:
        if _on_the_gpu and (brightest := _on_the_gpu[0].value()) is not None:
            _on_the_gpu.clear()
            _judge("an image of an earlier batch", brightest)
        if not _on_the_gpu:
            _on_the_gpu.append(_cuda.Later(first.amax()))


def _judge(name: str, brightest: float) -> None:
    if brightest > _TOO_BRIGHT:
        raise InputError(
            f"{name} reaches {brightest:.4g}, and would be clipped to white: float images must be "
            "from 0 to 1. Divide them by 255, or by whatever is white in them, or pass them as uint8."
        )
