"""Notices float images that run to 255, which a colour step or an 8-bit result would burn out."""

import itertools
import warnings

import numpy as np
import torch

from gpuaug import _cuda
from gpuaug.errors import GpuaugWarning
from gpuaug.pipeline.inputs import Inputs
from gpuaug.plan.program import Colour, Program

# Normalised images reach about 3, and bicubic ones a little over 1.
_TOO_BRIGHT = 8
_SAMPLED_IMAGES, _SAMPLED_SIDE, _GPU_CALLS_A_LOOK = 4, 16, 64
_UNCLIPPED = (Colour.NONE, Colour.LINEAR, Colour.PICK)

_gpu_calls = itertools.count()
_on_the_gpu: list[_cuda.Later] = []


def check_floats(inputs: Inputs, program: Program, dtype: torch.dtype) -> None:
    """Images on a GPU are looked at now and then, and judged at a later call, so that nothing waits."""
    floats = [image for image in inputs.tensors.values() if image.is_floating_point()]
    clips = (not np.isin(job.steps[:, :, 0], _UNCLIPPED).all() for job in program.passes)
    if not floats or not (dtype == torch.uint8 or any(clips)):
        return
    for image in floats[:_SAMPLED_IMAGES]:
        if image.is_cpu:
            rows, columns = (side // _SAMPLED_SIDE + 1 for side in image.shape[1:])
            _judge(float(image.detach()[:, ::rows, ::columns].max()))
    if _cuda.is_real_gpu((image := floats[0]).device):
        if _on_the_gpu and (brightest := _on_the_gpu[0].value()) is not None:
            _on_the_gpu.clear()
            _judge(brightest)
        if next(_gpu_calls) % _GPU_CALLS_A_LOOK == 0:
            _on_the_gpu[:] = [_cuda.Later(image.detach().max())]


def _judge(brightest: float) -> None:
    if brightest > _TOO_BRIGHT:
        message = (
            "float images must be from 0 to 1, but these go far beyond that and are clipped to white. "
            "Divide them by 255, or pass them as uint8."
        )
        warnings.warn(message, GpuaugWarning, stacklevel=2)
