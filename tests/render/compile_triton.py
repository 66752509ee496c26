"""Compiles the kernels for a GPU that is not here, and prints what each variant needs, as JSON.

Usage: python -m tests.render.compile_triton CAPABILITY. It needs a process without TRITON_INTERPRET. Real
chains make the launches, which go Triton's own way up to the last step. So the variants are those that a GPU
would compile, and an argument that Triton refuses or specialises on shows here.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from gpuaug import transforms as T
from gpuaug.render import backends
from gpuaug.render.gpu import forms


def launch_everything():
    for count, side in ((1, 1), (16, 48), (3, 301)):
        images = torch.zeros(count, 3, side, side, dtype=torch.uint8)
        layouts = (torch.contiguous_format, torch.channels_last)
        for dtype, layout in itertools.product(
            (torch.float32, torch.half, torch.bfloat16, torch.uint8), layouts
        ):
            T.Compose([T.RandomHue(0.1)], dtype=dtype, memory_format=layout)(images)
        steps = [T.RandomEqualize(p=1), T.GaussianBlur(count | 1), T.GaussianNoise(), T.RandomMedianBlur(3)]
        T.Compose([*steps, T.RandomCLAHE(grid_size=count), T.RandomGridDistortion(count)])(images)
        T.Compose(steps[1:])(torch.zeros(count, 13, side, side + 13, dtype=torch.uint16))


def compiled_for(capability):
    """Each variant, with whether it stores channels last."""
    variants, run = {}, triton.JITFunction.run

    def compile_only(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        variants[kernel.hash] = kernel, options.get("CHANNELS_LAST", False)

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.dict(backends._FUSED, cpu="triton"),
        # The self-checks need values.
        mock.patch.object(backends, "_fault", lambda name, device: None),
        mock.patch.object(forms, "_fault", lambda work, device: None),
    ):
        launch_everything()
    return variants.values()


def measure(kernel, channels_last):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    sizes = {name.lower(): int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    layouts = dict(re.findall(r"^(#blocked\d*) = (.*)$", kernel.asm["ttgir"], re.MULTILINE))
    stored = {layouts[name] for name in re.findall(r"tt\.store .*?(#blocked\d*)", kernel.asm["ttgir"])}
    return {"kernel": kernel.name, "channels_last": channels_last, **sizes, "store_layouts": sorted(stored)}


if __name__ == "__main__":
    print(json.dumps([measure(*variant) for variant in compiled_for(int(sys.argv[1]))]))
