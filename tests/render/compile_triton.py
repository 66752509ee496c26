"""Compiles the kernel for GPUs that are not here, and prints what each variant needs, as JSON.

Usage: python -m tests.render.compile_triton CAPABILITY... It needs a process without TRITON_INTERPRET.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpuaug.render import triton_kernel

DTYPES = ("fp32", "fp16", "bf16", "u8")


def measure(capability, dtype, channels_last):
    constants = {"CHANNELS_LAST": channels_last, "BLOCK": triton_kernel.BLOCK}
    pointers = {"out": f"*{dtype}", "whole": "*i64", "reals": "*fp32", "curves": "*fp32"}
    kinds = {
        name: "constexpr" if name in constants else pointers.get(name, "i32")
        for name in triton_kernel.paint.arg_names
    }
    source = ASTSource(triton_kernel.paint, kinds, constants)
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), triton_kernel.LAUNCH)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    sizes = {name.lower(): int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    stores = re.findall(r"tt\.store .*", kernel.asm["ttgir"])
    layouts = dict(re.findall(r"^(#blocked\d*) = (.*)$", kernel.asm["ttgir"], re.MULTILINE))
    used = sorted({layouts[re.search(r"#blocked\d*", store)[0]] for store in stores})
    return {"variant": [capability, dtype, channels_last], **sizes, "store_layouts": used}


if __name__ == "__main__":
    variants = itertools.product(map(int, sys.argv[1:]), DTYPES, (False, True))
    print(json.dumps([measure(*variant) for variant in variants]))
