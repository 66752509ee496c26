import torch

from gpuaug.cli import main
from gpuaug.render import backends


def test_a_sound_installation(capsys):
    assert main(["doctor", "--device", "cpu"]) == 0
    report = capsys.readouterr().out
    assert f"torch {torch.__version__.partition('+')[0]}" in report
    assert "fused (numba); its self-check against Kornia passed" in report
    assert "JPEGs     decoded on the CPU" in report
    assert report.endswith("No problems found.\n")


def test_a_kernel_that_draws_wrongly_is_reported_with_a_remedy(capsys, monkeypatch):
    backends.choose_renderer("fused", torch.device("cpu"))
    monkeypatch.setattr(
        "gpuaug.render.cpu.draw.draw", lambda job, images, means, canvas, threads: canvas.flat.zero_()
    )
    assert main(["doctor", "--device", "cpu"]) == 1
    report = capsys.readouterr().out
    assert "PROBLEM: it differs from Kornia" in report and 'backend="kornia"' in report


def test_a_device_that_is_not_here(capsys):
    assert main(["doctor", "--device", "cuda:99"]) == 2
    assert "cuda:99" in capsys.readouterr().err
