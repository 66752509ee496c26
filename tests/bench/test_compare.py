import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from benchmarks import compare
from benchmarks.sections import host_time
from benchmarks.sections.memory import peak_of_each_epoch
from benchmarks.targets import TARGETS
from gpuaug.bench.timing import spread

SMALL = "--batch-size 2 --size 128 --seconds 0 --repeats 1 --workers 1 --host-batch-size 64 --megapixels 0.4"


def test_every_section_fills_its_rows_and_earlier_ones_are_kept(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(host_time, "IMAGES", 64)
    monkeypatch.setattr(host_time, "TURNS_A_REPEAT", 1)
    flags = [
        *SMALL.split(),
        "--epochs",
        "3",
        "--data",
        str(shapes),
        "--device",
        "cpu",
        "--out",
        str(tmp_path),
    ]
    compare.main([*flags, "--only", "loaders", "augmentation", "kernel"])
    compare.main([*flags, "--only", "host", "storage", "large", "memory", "start"])

    results = json.loads((tmp_path / "comparison.json").read_text())
    page = (tmp_path / "comparison.md").read_text()
    assert list(results["sections"]) == list(compare.SECTIONS)
    has_dali = "dali" in results["sections"]["loaders"]["contenders"]
    for target, row in zip(TARGETS, results["targets"], strict=True):
        unmeasurable = (
            target.needs_gpu
            or ("DALI" in target.name and not has_dali)
            or (target.section == "host" and "batch 64" not in target.name)
            or "not_measured" in results["sections"][target.section]
        )
        assert (row["measured"] == "not measured") == unmeasurable, row
        assert f"| {row['name']} | {row['target']} | {row['measured']} |" in page
    assert Image.open(tmp_path / "comparison.png").width > 1000


def test_targets_are_taken_against_the_fastest_rival():
    speeds = {"baseline": 10, "torchvision_tensors": 20, "opencv": 50, "fused": 150, "decode": 200}
    roles = {"fused": "ours", "decode": "limit"}
    found = {
        key: {"role": roles.get(key, "peer"), "images_per_second": spread([v])} for key, v in speeds.items()
    }
    results = {"machine": {"gpu": None}, "sections": {"loaders": {"contenders": found}}}

    rows = [target.judge(results) for target in TARGETS[:3]]

    assert [(row["measured"], row["met"]) for row in rows] == [("7.5x", False), ("3.0x", True), ("75%", True)]


@pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="needs PSS")
def test_memory_includes_grandchildren_and_is_split_by_epoch():
    hold = "import time; held = b'x' * 200_000_000; time.sleep(1)"
    script = (
        "import subprocess, sys, time; print(); print(flush=True); time.sleep(0.5); "
        f"subprocess.run([sys.executable, '-c', {hold!r}]); print()"
    )
    first, second = peak_of_each_epoch([sys.executable, "-u", "-c", script])
    assert 200 < second - first < 260


@pytest.mark.skipif(torch.cuda.is_available() or os.name == "nt", reason="would run the whole check")
def test_the_gpu_check_refuses_a_machine_without_a_gpu(tmp_path):
    script = Path(compare.__file__).with_name("gpu_check.sh")
    environment = os.environ | {"PYTHON": sys.executable}
    ended = subprocess.run([script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.strip()) == (1, "torch finds no CUDA device")
    assert not list(tmp_path.iterdir())
