"""Compiles the kernels for GPUs that are not here, and prints what each variant needs, as JSON.

Usage: python -m tests.render.compile_triton CAPABILITY... It needs a process without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpuaug.render.gpu import clahe, convolution, draw, measures, median, noise

POINTERS = {"out": "*fp32", "whole": "*i64", "reals": "*fp32", "curves": "*fp32"}
# Each kernel, what it is launched with, and its pointers that are not as above.
VARIANTS = [
    *(
        (draw.paint, draw.LAUNCH | {"CHANNELS_LAST": channels_last}, {"out": f"*{dtype}"})
        for dtype in ("fp32", "fp16", "bf16", "u8")
        for channels_last in (False, True)
    ),
    (measures.make_curves, measures.LAUNCH, {}),
    (convolution.convolve, convolution.LAUNCH, {}),
    (noise.add_noise, noise.LAUNCH, {}),
    (median.take_median, median.LAUNCH, {}),
    (clahe.equalise_tiles, clahe.LAUNCH, {"out": "*u8"}),
    (clahe.blend_tiles, clahe.LAUNCH, {"curves": "*u8"}),
]


def compiled(capability, function, launch, pointers):
    constants = {name: value for name, value in launch.items() if name in function.arg_names}
    options = {name: value for name, value in launch.items() if name not in constants}
    known = POINTERS | pointers | dict.fromkeys(constants, "constexpr")
    source = ASTSource(function, {name: known.get(name, "i32") for name in function.arg_names}, constants)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def measure(capability, function, launch, pointers):
    kernel = compiled(capability, function, launch, pointers)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    sizes = {name.lower(): int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    code = kernel.asm["ttgir"]
    layouts = dict(re.findall(r"^(#blocked\d*) = (.*)$", code, re.MULTILINE))
    stored = {layouts[name] for name in re.findall(r"tt\.store .*?(#blocked\d*)", code)}
    return {
        "kernel": function.__name__,
        "launch": launch | pointers,
        **sizes,
        "store_layouts": sorted(stored),
        "layout_changes": code.count("ttg.convert_layout"),
    }


if __name__ == "__main__":
    print(json.dumps([measure(int(card), *variant) for card in sys.argv[1:] for variant in VARIANTS]))
