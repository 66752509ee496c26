import pytest
import torch

from gpuaug.decode import choose_decoder, read, self_check
from gpuaug.decode.choice import _gradient_jpeg, disagreement
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from tests.decode.samples import CPU, needs_dali, run_python

NO_SUCH_GPU = torch.device("cuda", 99)


def test_explicit_and_unknown_names():
    assert choose_decoder("pillow", NO_SUCH_GPU) == "pillow"
    with pytest.raises(ArgumentError, match="opencv"):
        choose_decoder("opencv", CPU)


@needs_dali
@pytest.mark.filterwarnings("error")
def test_auto_is_dali_where_it_works():
    self_check(CPU)
    assert choose_decoder("auto", CPU) == choose_decoder("dali", CPU) == "dali"


@needs_dali
def test_a_failed_self_check_warns_or_raises():
    with pytest.warns(GpuaugWarning, match="DALI does not work on cuda:99"):
        assert choose_decoder("auto", NO_SUCH_GPU) == "pillow"
    with pytest.raises(UnavailableError, match="cuda:99"):
        choose_decoder("dali", NO_SUCH_GPU)


def test_the_self_check_sees_a_wrong_hand_off():
    right = read(_gradient_jpeg(96, 128)).decode()
    assert disagreement(right + 3, right) is None
    wrong_layout = right.permute(1, 2, 0).reshape(right.shape)
    for wrong in (None, right.flip(0), right.roll(1, 2), right[:, 1:], torch.zeros_like(right), wrong_layout):
        assert disagreement(wrong, right)


def test_without_dali_and_with_a_broken_one(tmp_path):
    (tmp_path / "dali").mkdir()
    (tmp_path / "dali" / "__init__.py").write_text("raise OSError('libdali.so: cannot open shared object')")
    (tmp_path / "nvimgcodec.py").write_text("CodeStream = None; import nvidia.dali")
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

        nvidia.__path__ = [sys.argv[1]]
        with pytest.warns(GpuaugWarning, match="libdali.so"):
            assert choose_decoder("auto", CPU) == "pillow"
    """
    run_python(script, tmp_path)
