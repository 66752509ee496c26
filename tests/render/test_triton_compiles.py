"""The kernels as a GPU would get them, checked without one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gpuaug import presets
from gpuaug import transforms as T
from tests.render.conftest import Renderer, noise

pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("capability", [75, 80, 90, 120])
def test_every_variant_compiles_without_spills_and_stores_side_by_side(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.render.compile_triton", str(capability)]
    variants = json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))
    source = "".join(path.read_text() for path in (ROOT / "gpuaug/render/gpu").glob("*.py"))
    assert {variant["kernel"] for variant in variants} == set(re.findall(r"@kernel\ndef (\w+)", source))
    assert len(variants) == 8 + 7  # a pass's dtypes and layouts, and one of each other kernel
    for variant in variants:
        assert variant["stack"] == variant["local"] == 0, variant
        # Neighbouring threads hold neighbouring elements of the output.
        lanes = "[1, 32]" if variant["kernel"] == "convolve" else "[32]"
        lanes = "[8, 4]" if variant["channels_last"] else lanes
        (layout,) = variant["store_layouts"]
        assert f"threadsPerWarp = {lanes}" in layout, variant


@pytest.mark.skipif(torch.cuda.is_available(), reason="the next test checks the real thing")
def test_a_batch_is_one_launch_with_one_upload(monkeypatch):
    from gpuaug import _cuda
    from gpuaug.render.gpu.draw import paint

    run, launches, uploads = Renderer("triton"), [], []
    run(T.Resize(2), noise((3, 3)))  # the self-check
    launch, upload = paint.run, _cuda.upload
    monkeypatch.setattr(paint, "run", lambda *a, **k: launches.append(a) or launch(*a, **k))
    monkeypatch.setattr(_cuda, "upload", lambda *a: uploads.append(a[0].nbytes) or upload(*a))
    run(presets.yolo(8), noise((9, 7), (5, 11)))
    assert len(launches) == len(uploads) == 1
    assert uploads[0] < 2 * 2048


@pytest.mark.gpu
def test_new_sizes_and_batch_sizes_do_not_recompile(monkeypatch):
    import triton

    run, compiled = Renderer("triton", "cuda"), []
    effects = [T.ColorJitter(contrast=0.5), T.GaussianNoise(), T.RandomMedianBlur(3), T.RandomCLAHE()]
    run(T.Compose([presets.tiny_yolo(32), T.GaussianBlur(3), *effects]), noise((40, 50)))
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_post_compile_hook", lambda **details: compiled.append(details)
    )
    for count, size in ((1, 16), (16, 33), (7, 448)):
        for preset in (presets.tiny_yolo, presets.yolo):
            chain = T.Compose([preset(size), T.GaussianBlur(size % 7 * 2 + 1), *effects])
            run(chain, noise(*[(30 + index, 48) for index in range(count)]))
    assert not compiled
