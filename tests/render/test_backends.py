"""Choosing a renderer, the first-use self-check, and the CPU kernel's cache."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.render import backends
from tests.render.conftest import noise

CPU = torch.device("cpu")


@pytest.fixture
def triton_on_cpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("needs Triton's interpreter")
    pytest.importorskip("triton")
    from gpuaug.render.gpu import draw

    monkeypatch.setitem(backends._FUSED, "cpu", "triton")
    backends._fault.cache_clear()
    yield draw
    backends._fault.cache_clear()


def test_auto_takes_the_fused_kernel_where_it_can_serve():
    assert backends.choose_renderer("auto", CPU) == "numba"
    assert backends.choose_renderer("auto", torch.device("meta")) == "kornia"
    image = torch.rand(3, 4, 4, requires_grad=True)
    assert T.Compose([T.Resize(2)])(image).requires_grad
    with pytest.raises(gpuaug.UnavailableError, match="require gradients"):
        T.Compose([T.Resize(2)], backend="fused")(image)


def test_a_sound_kernel_passes_the_self_check(triton_on_cpu):
    assert backends.choose_renderer("fused", CPU) == "triton"


@pytest.mark.parametrize("fault", ["no antialiasing", "writes nothing", "does not compile"])
def test_a_faulty_kernel_warns_under_auto_and_raises_when_asked_for(fault, triton_on_cpu, monkeypatch):
    def faulty(job, *rest):
        if fault == "does not compile":
            raise RuntimeError("ptxas exited")
        if fault == "no antialiasing":
            backends.renderer("numba")(type(job)(**{**_fields(job), "support": job.support**0}), *rest)

    monkeypatch.setattr(triton_on_cpu, "draw", faulty)
    cause = "ptxas exited" if fault == "does not compile" else "differs from Kornia"
    with pytest.warns(gpuaug.GpuaugWarning, match=cause):
        assert backends.choose_renderer("auto", CPU) == "kornia"
    with pytest.raises(gpuaug.UnavailableError, match=cause):
        backends.choose_renderer("fused", CPU)


def _fields(job):
    return {name: getattr(job, name) for name in job.__dataclass_fields__}


@pytest.mark.gpu
def test_the_gpu_passes_the_self_check():
    assert backends.choose_renderer("fused", torch.device("cuda", 0)) == "triton"


def _in_child(queue):
    queue.put(gpuaug.presets.tiny_yolo(448, backend="fused")(noise((50, 60)) * 3, seed=0).numpy())


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_the_cpu_kernel_works_in_a_child_forked_after_use():
    expected = gpuaug.presets.tiny_yolo(448, backend="fused")(noise((50, 60)) * 3, seed=0)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=_in_child, args=(queue,), daemon=True)
    child.start()
    assert torch.equal(torch.from_numpy(queue.get(timeout=60)), expected)
    child.join()


SCRIPT = """
import torch, gpuaug
from gpuaug.render.cpu.draw import entry_point
resize = gpuaug.transforms.Compose([gpuaug.transforms.Resize(2)], backend="fused")
assert resize(torch.ones(3, 4, 4)).min() > 0.99
print(sum(entry_point().stats.cache_hits.values()))
"""


def _run(folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.run(
        command, cwd=folder, env={**inherited, **environment}, capture_output=True, text=True, check=True
    )


def test_the_cpu_kernel_is_loaded_from_disk_by_the_next_process():
    backends.choose_renderer("fused", CPU)
    kept = {"NUMBA_CACHE_DIR": os.environ["NUMBA_CACHE_DIR"]} if "NUMBA_CACHE_DIR" in os.environ else {}
    assert _run(Path(gpuaug.__file__).parents[1], **kept).stdout.strip() == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
def test_an_install_with_nowhere_to_write_still_works_and_says_so(tmp_path):
    shutil.copytree(
        Path(gpuaug.__file__).parent, tmp_path / "gpuaug", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the folder's place stops root too, whom permissions would not.
    blocked = tmp_path / "gpuaug/render/cpu/__pycache__"
    blocked.touch()
    result = _run(tmp_path, XDG_CACHE_HOME=str(blocked), HOME=str(blocked))
    assert result.stdout.strip() == "0"
    assert "NUMBA_CACHE_DIR" in result.stderr


def test_a_learnable_step_gets_its_gradient():
    step = torch.nn.Conv2d(3, 3, 1)
    T.Compose([step, T.Normalize([0.5], [0.5])])(torch.rand(2, 3, 4, 4)).sum().backward()
    assert torch.allclose(step.bias.grad, torch.full((3,), 2 * 16 / 0.5))
