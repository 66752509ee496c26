"""The kernel as a GPU would get it, checked without one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gpuaug import presets
from gpuaug import transforms as T
from tests.render.conftest import Renderer, noise

pytest.importorskip("triton")


@pytest.mark.parametrize("capability", [75, 80, 90, 120])
def test_every_variant_compiles_without_spills_and_stores_side_by_side(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.render.compile_triton", str(capability)]
    variants = json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2]))
    assert len(variants) == 8
    for variant in variants:
        assert variant["stack"] == variant["local"] == 0, variant
        # Neighbouring threads hold neighbouring elements of the output.
        lanes = "[8, 4]" if variant["variant"][-1] else "[32]"
        (layout,) = variant["store_layouts"]
        assert f"threadsPerWarp = {lanes}" in layout, variant


@pytest.mark.skipif(torch.cuda.is_available(), reason="the next test checks the real thing")
def test_a_batch_is_one_launch_with_one_upload_and_nothing_to_specialise_on(monkeypatch):
    from gpuaug import _cuda
    from gpuaug.render import triton_kernel

    run, launches, uploads = Renderer("triton"), [], []
    run(T.Resize(2), noise((3, 3)))  # the self-check
    launch, upload = triton_kernel.paint.run, _cuda.upload
    monkeypatch.setattr(triton_kernel.paint, "run", lambda *a, **k: launches.append(a) or launch(*a, **k))
    monkeypatch.setattr(_cuda, "upload", lambda *a: uploads.append(a[0].nbytes) or upload(*a))
    run(presets.yolo(8), noise((9, 7), (5, 11)))
    assert len(launches) == len(uploads) == 1
    assert uploads[0] < 2 * 2048

    arguments = dict(zip(triton_kernel.paint.arg_names, launches[0], strict=True))
    exempt = triton_kernel.paint.kwargs
    varying = set(arguments) - {*exempt["do_not_specialize"], *exempt["do_not_specialize_on_alignment"]}
    assert varying == {"CHANNELS_LAST", "BLOCK"}


@pytest.mark.gpu
def test_new_sizes_and_batch_sizes_do_not_recompile(monkeypatch):
    import triton

    run, compiled = Renderer("triton", "cuda"), []
    run(presets.tiny_yolo(32), noise((40, 50)))
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_post_compile_hook", lambda **details: compiled.append(details)
    )
    for count, size in ((1, 16), (16, 33), (7, 448)):
        for preset in (presets.tiny_yolo, presets.yolo):
            run(preset(size), noise(*[(30 + index, 48) for index in range(count)]))
    assert not compiled
