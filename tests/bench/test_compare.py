import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from benchmarks import compare
from benchmarks.sections import decoding, host_time, kernel, resnets, start
from benchmarks.sections.memory import peak_of_each_epoch
from benchmarks.targets import TARGETS
from gpuaug.bench import machine
from gpuaug.bench.contenders import Job
from gpuaug.bench.timing import spread

SMALL = "--batch-size 2 --size 128 --seconds 0 --repeats 1 --workers 1 --host-batch-size 64 --megapixels 0.4"


def small_model(num_classes):
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(3, num_classes, 3, stride=64), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_every_section_fills_its_rows_and_earlier_ones_are_kept(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(host_time, "IMAGES", 64)
    monkeypatch.setattr(host_time, "TURNS_A_REPEAT", 1)
    monkeypatch.setattr(kernel, "COPY_BYTES", 2**20)
    monkeypatch.setattr(start, "WARM_UPS", 0)
    monkeypatch.setattr(resnets, "MODELS", {"a small model": small_model})
    monkeypatch.setattr(decoding, "SWEEP", {name: values[:1] for name, values in decoding.SWEEP.items()})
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
    compare.main(
        [*flags, "--only", "training", "resnets", "scripts", "decoding", "loaders", "augmentation", "kernel"]
    )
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
    cases = [*results["sections"]["resnets"]["cases"], *results["sections"]["scripts"]["cases"]]
    assert len(cases) == 6
    for case in cases:
        assert {"import", "baseline"} <= set(case["contenders"]) or case["name"] in case["not_installed"]
    assert not has_dali or "| gpuaug on dali, hw_decoder_load=0.0 |" in page
    assert Image.open(tmp_path / "comparison.png").width > 1000


SPEEDS = {"baseline": 10, "torchvision_tensors": 20, "opencv": 50, "opencv_cached": 100}
SPEEDS |= {"fused": 150, "cached": 400, "decode": 200}


def judged(**more):
    roles = {"fused": "ours", "cached": "ours", "decode": "limit"}
    found = {
        key: {"role": roles.get(key, "peer"), "cached": "cached" in key, "images_per_second": spread([speed])}
        for key, speed in SPEEDS.items()
    }
    results = {"machine": {"gpu": None}, "sections": {"loaders": {"contenders": found, **more}}}
    return [
        (row["measured"], row["met"])
        for row in (target.judge(results) for target in TARGETS)
        if row["figure"]
    ]


def test_targets_are_taken_against_the_fastest_rival_of_their_kind():
    assert judged() == [("7.5x", False), ("3.0x", True), ("75%", True), ("20.0x", True), ("4.0x", True)]


def test_no_lead_is_claimed_over_peers_that_had_no_fair_turn():
    assert judged(failed={"dali": "RuntimeError"}) == judged(handicap="few workers") == [("75%", True)]
    assert judged(repeats=0) == []


def test_a_small_dev_shm_is_a_handicap_unless_the_workers_were_chosen(rectangles, monkeypatch):
    job = Job(rectangles, torch.device("cpu"), 18, 448)
    monkeypatch.setattr(machine, "free_shared_memory", lambda: float("inf"))
    assert job.handicap() is None
    monkeypatch.setattr(machine, "free_shared_memory", lambda: 1e6)
    assert "only 0 workers" in job.handicap() and replace(job, workers=[1]).handicap() is None


@pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="needs PSS")
def test_memory_includes_grandchildren_and_is_split_by_epoch():
    hold = "import time; held = b'x' * 200_000_000; time.sleep(1)"
    script = (
        "import subprocess, sys, time; print(); print(flush=True); time.sleep(0.5); "
        f"subprocess.run([sys.executable, '-c', {hold!r}]); print()"
    )
    first, second = peak_of_each_epoch([sys.executable, "-u", "-c", script])
    assert 200 < second - first < 260
