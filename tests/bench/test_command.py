import json
import re
import runpy
import sys

import pytest
from PIL import Image

from gpuaug.bench.command import main
from gpuaug.bench.report import conclusion
from gpuaug.bench.timing import spread
from tests.datasets.writers import write_voc

SMALL = ["--batch-size", "2", "--size", "128", "--seconds", "0", "--repeats", "1", "--workers", "1"]
SMALL += ["--python-calls", "30"]


def run(tmp_path, *flags):
    main([*SMALL, "--json", str(tmp_path / "out.json"), *map(str, flags)])
    return json.loads((tmp_path / "out.json").read_text())


def test_the_default_workload_needs_no_data_and_reports_every_figure(device, tmp_path, capsys):
    flags = ["--num-images", 3, "--repeats", 2, "--workers", 1, 2, "--step-ms", 1, "--device", device]
    results = run(tmp_path, *flags, "--plot", tmp_path / "out.png")

    found = results["contenders"]
    assert list(found) == ["without_workers", "baseline", "kornia", "fused", "fused_with_workers"]
    for result in found.values():
        assert len(result["images_per_second"]["runs"]) == 2
        assert result["load_ms"]["min"] * result["images_per_second"]["max"] == pytest.approx(2000)
        assert {"step_ms", "wait_share", "simulated_wait_share", "host_cpu_ms_per_image"} <= set(result)
        assert result["python_loop_slowdown"]["min"] >= result["python_step_slowdown"]["min"] > 0
        assert 0 < result["python_wait_share"]["median"] < 1
    assert (results["python_step_calls"], found["fused_with_workers"]["workers"]) == (30, 1)
    tried = found["baseline"]["tuning_images_per_second"]
    assert len(tried) == 2
    assert found["baseline"]["label"] == max(tried, key=tried.get)
    assert found["kornia"]["renderer"] == "kornia"
    assert found["fused"]["renderer"] == {"cpu": "numba", "cuda": "triton"}[device.type]

    printed = " ".join(capsys.readouterr().out.split())
    for words in ("same long epoch", "Simulated", "GIL", "torch", f"decoder {found['fused']['decoder']}"):
        assert words in printed
    assert Image.open(tmp_path / "out.png").width > 1000


@pytest.mark.parametrize("workload", ["classification", "mosaic"])
def test_the_other_workloads_run_on_real_photos(workload, data, tmp_path):
    if workload == "mosaic":
        pytest.importorskip("cv2")
    flags = ["--workload", workload, "--data", data / "voc100", "--num-images", 4, "--step-ms", 1]
    results = run(tmp_path, *flags)
    assert (results["workload"], results["data"]["images"]) == (workload, 4)
    assert results["contenders"]["fused"]["renderer"] in ("numba", "triton")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "nowhere"),
        (["--data", "."], "error"),
        (["--repeats", "0"], "1 or more"),
        (["--seconds", "nan"], "or more"),
        (["--size", "100"], "128, 192"),
        (["--device", "abacus"], "abacus"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--json", "nowhere/out.json"], "cannot write"),
        (["--plot", "out.doc"], ".png"),
    ],
)
def test_a_mistake_ends_with_a_message(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as ending:
        main(flags)
    assert ending.value.code
    assert message in capsys.readouterr().err


def test_unlabelled_images_suit_classification_only(tmp_path, capsys):
    (tmp_path / "plain").mkdir()
    Image.new("RGB", (60, 40), "red").save(tmp_path / "plain/red.jpg")
    with pytest.raises(SystemExit):
        run(tmp_path, "--data", tmp_path / "plain")
    assert "no boxes" in capsys.readouterr().err
    flags = ["--workload", "classification", "--step-ms", 1, "--python-calls", 0]
    results = run(tmp_path, "--data", tmp_path / "plain", *flags)
    assert "python_step_slowdown" not in results["contenders"]["fused"]
    assert (results["data"]["images"], results["data"]["boxes"]) == (1, 0)


def test_mosaic_without_opencv_says_what_to_install(shapes, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(sys, "argv", ["bench", "--workload", "mosaic", "--data", str(shapes)])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_module("gpuaug.bench", run_name="__main__")
    assert "pip install opencv-python-headless" in capsys.readouterr().err


@pytest.mark.parametrize(("alone", "words"), [(50, r"3.0x .*\(baseline"), (150, r"2.00x .*\(without_w")])
def test_the_last_line_compares_with_the_faster_baseline(alone, words):
    speeds = {"without_workers": alone, "baseline": 100, "fused": 300}
    contenders = {key: {"label": key, "images_per_second": spread([speed])} for key, speed in speeds.items()}
    assert re.search(words, conclusion(contenders))


def test_images_kept_apart(tmp_path, capsys):
    (write_voc(tmp_path / "set") / "JPEGImages").rename(tmp_path / "photos")
    with pytest.raises(SystemExit):
        main(["--data", str(tmp_path / "set")])
    assert "say where they are with --images" in capsys.readouterr().err
    assert run(
        tmp_path,
        "--data",
        str(tmp_path / "set"),
        "--images",
        str(tmp_path / "photos"),
        "--step-ms",
        "0",
        "--python-calls",
        "0",
    )
