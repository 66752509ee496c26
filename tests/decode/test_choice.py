import numpy as np
import pytest
import torch

from gpuaug.decode import check_images, choice, choose_decoder, nvimgcodec, pillow, read, self_check
from gpuaug.decode.choice import disagreement
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from tests.decode.samples import (
    CPU,
    CUDA,
    NVIDIA_KINDS,
    by_pillow,
    hwc,
    jpeg,
    needs_dali,
    needs_nvimgcodec,
    run_python,
)

NO_SUCH_GPU = torch.device("cuda", 99)


def test_explicit_and_unknown_names():
    assert choose_decoder("pillow", NO_SUCH_GPU) == "pillow"
    with pytest.raises(ArgumentError, match="opencv"):
        choose_decoder("opencv", CPU)


@needs_dali
@pytest.mark.filterwarnings("error")
def test_auto_is_dali_where_it_works():
    assert choose_decoder("auto", CPU) == choose_decoder("dali", CPU) == "dali"


@pytest.mark.parametrize("kind", NVIDIA_KINDS)
def test_a_failed_self_check_warns_or_raises(kind):
    assert choose_decoder(kind, CPU) == kind
    with pytest.warns(GpuaugWarning, match=f"(?i){choice.NAMES[kind]} does not work on cuda:99"):
        assert choose_decoder("auto", NO_SUCH_GPU) == "pillow"
    with pytest.raises(UnavailableError, match="cuda:99"):
        choose_decoder(kind, NO_SUCH_GPU)


@pytest.mark.parametrize(
    ("installed", "on_a_gpu", "on_the_cpu"),
    [
        (["dali", "nvimgcodec"], "dali", "dali"),
        (["nvimgcodec"], "nvimgcodec", "pillow"),
        ([], "pillow", "pillow"),
    ],
)
def test_what_auto_takes(monkeypatch, installed, on_a_gpu, on_the_cpu):
    monkeypatch.setattr(choice, "is_installed", installed.__contains__)
    monkeypatch.setattr(
        choice, "_faults", {(kind, device): None for kind in installed for device in (CPU, CUDA)}
    )
    chosen = [choose_decoder("auto", device) for device in (CUDA, CPU, torch.device("mps"))]
    assert chosen == [on_a_gpu, on_the_cpu, "pillow"]


@needs_nvimgcodec
def test_a_back_end_is_tried_with_no_other_behind_it():
    assert choice.has_backend(nvimgcodec.CPU, CPU)
    assert not choice.has_backend(nvimgcodec.CUDA_CORES, CPU)
    assert not choice.has_backend(nvimgcodec.ENGINE, CPU)
    assert "DALI decodes JPEGs on the CPU" in choice.why_not_on_gpu(CPU)


def test_the_self_check_sees_a_wrong_hand_off():
    expected = by_pillow(file := check_images.jpegs()[0])
    right = read(file).decode()
    assert disagreement(right + 3, expected) is None
    wrong_layout = right.permute(1, 2, 0).reshape(right.shape)
    for wrong in (None, right.flip(0), right.roll(1, 2), right[:, 1:], torch.zeros_like(right), wrong_layout):
        assert disagreement(wrong, expected)


@pytest.mark.parametrize("kind", NVIDIA_KINDS)
def test_a_wrong_shortcut_through_pillow_is_not_taken_and_blames_no_other_decoder(monkeypatch, request, kind):
    assert pillow.has_shortcut()
    request.addfinalizer(pillow.has_shortcut.cache_clear)
    pillow.has_shortcut.cache_clear()
    monkeypatch.setattr(pillow, "_decode_bare_jpeg", lambda out, image, reduction: out.fill(63))
    self_check(kind, CPU)
    np.testing.assert_array_equal(hwc(read(jpeg()).decode()), by_pillow(jpeg()))


def test_without_dali_and_with_a_broken_one(tmp_path):
    (tmp_path / "dali").mkdir()
    (tmp_path / "dali" / "__init__.py").write_text("raise OSError('libdali.so: cannot open shared object')")
    script = """
        import sys, types, warnings
        import pytest, torch
        from gpuaug.decode import Decoder, choose_decoder
        from gpuaug.errors import GpuaugWarning, UnavailableError

        assert not [name for name in sys.modules if name.startswith(("nvidia.dali", "nvidia.nvimgcodec"))]
        assert not torch.cuda.is_initialized()
        from tests.decode.samples import CPU, by_pillow, hwc, jpeg, probed

        warnings.simplefilter("error")
        nvidia = sys.modules["nvidia"] = types.ModuleType("nvidia")
        nvidia.__spec__, nvidia.__path__ = pytest.__spec__, []
        (pixels,) = Decoder(choose_decoder("auto", CPU), CPU, threads=1).decode([probed(jpeg())])
        assert (hwc(pixels) == by_pillow(jpeg())).all()
        with pytest.raises(UnavailableError, match="nvidia-dali-cuda120"):
            choose_decoder("dali", CPU)
        with pytest.raises(UnavailableError, match="nvidia-nvimgcodec-cu12"):
            choose_decoder("nvimgcodec", CPU)

        nvidia.__path__ = [sys.argv[1]]
        with pytest.warns(GpuaugWarning, match="libdali.so"):
            assert choose_decoder("auto", CPU) == "pillow"
    """
    run_python(script, tmp_path)
