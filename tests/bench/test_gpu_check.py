"""The check has one chance, so whatever goes wrong in a stage must cost no more than that stage."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytest.importorskip("resource", reason="the check runs on Linux")

from benchmarks.gpu import check, stages, summary
from benchmarks.gpu.packages import CHECKOUT
from benchmarks.gpu.stages import Outcome, Stage
from gpuaug.bench.timing import spread

HANGS = """
import subprocess, sys, time
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
def stuck_here(): time.sleep(600)
stuck_here()
"""


def test_the_script_refuses_a_machine_without_a_gpu(tmp_path):
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    script = CHECKOUT / "benchmarks/gpu_check.sh"
    ended = subprocess.run([script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.strip()) == (1, "torch finds no CUDA device")
    assert not list(tmp_path.iterdir())


def test_flags_reach_both_benchmarks_and_overrule_the_bundle(shapes, tmp_path):
    parser, bundle = check._parser(), {"folder": tmp_path, "photos": "photos", "split": None}
    options, flags = check.parse(parser, ["out", "--data", str(shapes), "--minutes", "2", "--seconds", "3"])
    assert (options.folder.name, options.minutes) == ("out", 2)
    flags, _ = check.benchmark_flags(parser, flags, bundle)
    assert flags == ["--data", str(shapes), "--seconds", "3"]
    timed = [
        stage for stage in stages.all_stages(tmp_path, flags, "cuda", False) if "--seconds" in stage.arguments
    ]
    assert {stage.arguments[1] for stage in timed} == {"benchmarks.compare", "gpuaug.bench"}
    assert all(" ".join(["--seconds", "0.5", *flags]) in " ".join(stage.arguments) for stage in timed)

    options, flags = check.parse(parser, ["--repeats", "1"])
    assert options.folder.name == "gpu-check"
    assert check.benchmark_flags(parser, flags, bundle)[0] == [f"--data={tmp_path}/photos", "--repeats", "1"]
    for mistake in (["--dta", "x"], ["--data", "nowhere"], ["--device", "cuda:99"]):
        with pytest.raises(SystemExit, match=r"[12]"):
            check.benchmark_flags(parser, mistake, bundle)


def test_a_stage_that_hangs_or_fails_spares_the_later_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    chosen = [
        Stage("hangs", 2, ["-c", no_core + HANGS]),
        Stage("fails", 60, ["-c", "exit(3)"]),
        Stage("reads", 60, ["-c", "assert 'status 3' in open('summary.md').read()"]),
    ]
    assert check.run_all(chosen, tmp_path, {}, True, time.monotonic() + 600) == 1
    page, log = (tmp_path / "summary.md").read_text(), (tmp_path / "log.txt").read_text()
    for words in ("hangs:** STOPPED", "fails:** FAILED with status 3", "reads:** passed"):
        assert words in page
    assert "in stuck_here" in log
    grandchild = Path("/proc", log.partition("== hangs\n")[2].split()[0], "cmdline")
    assert not grandchild.exists() or not grandchild.read_text()

    assert check.run_all(chosen[2:], tmp_path, {}, True, time.monotonic()) == 1
    assert "lack of time; use `--stages reads`" in (tmp_path / "summary.md").read_text()


def test_a_stage_on_few_cores_has_only_those_and_its_own_verdicts(tmp_path):
    before, lines = os.sched_getaffinity(0), []
    stages.run(
        Stage("one", 60, ["-c", "import os; print(len(os.sched_getaffinity(0)))"], 1), 60, lines.append
    )
    assert lines == ["1"] and os.sched_getaffinity(0) == before

    speeds = {"no_loading": 100, "import": 98, "dali": 99}
    found = {key: {"images_per_second": spread([speed])} for key, speed in speeds.items()}
    case = {"name": "ResNet-50", "batch_size": 128, "size": 224, "contenders": found}
    results = {"machine": {"gpu": "a card", "cores": 4}, "sections": {"resnets": {"cases": [case]}}}
    (tmp_path / "4-cores").mkdir()
    (tmp_path / "4-cores/comparison.json").write_text(json.dumps(results))
    page = summary.page(tmp_path, {}, {}, True)
    assert "ResNet-50's steps a second, against no loading, on 4 cores | at least 97.0% | 98.0% | yes" in page
    assert "all-DALI pipeline, on 4 cores | above 1.00x | 0.99x | **no**" in page
    assert "ResNet-50's steps a second, against no loading | at least 97.0% | not measured" in page


def test_earlier_results_are_kept_apart(tmp_path):
    for text in ("first", "second"):
        (tmp_path / "summary.md").write_text(text)
        check.set_aside_earlier_results(tmp_path)
    assert [path.read_text() for path in sorted(tmp_path.rglob("summary.md"))] == ["first", "second"]
    assert not (tmp_path / "summary.md").exists()


TESTS = """
import sys, time, types, pytest
gpu = pytest.mark.gpu

@gpu
def test_hangs(): time.sleep(600)

@gpu
def test_breaks_cuda():
    def synchronize(): raise RuntimeError("an illegal memory access")
    cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)

@gpu
def test_fails(): assert 1 + 1 == 3

@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_passes(device): assert "torch" not in sys.modules

@gpu
@pytest.mark.whole_gpu
def test_measures_the_card(): pass

def test_needs_no_gpu(): pass
"""


def test_one_bad_test_does_not_spoil_the_rest(tmp_path):
    (tmp_path / "ours").mkdir()
    files = {"all": TESTS, "lacks": "import not_on_this_machine", "broken": "import ours.mistyped"}
    for name, text in files.items():
        (tmp_path / f"test_{name}.py").write_text(text)
    (stage,) = (stage for stage in stages.all_stages(tmp_path, [], "cuda", False) if stage.name == "tests")
    arguments = [str(tmp_path) if word == str(CHECKOUT / "tests") else word for word in stage.arguments]
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, *arguments, "--numprocesses=1", "--test-seconds=1"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    tests = summary.read_tests(tmp_path / "tests.jsonl")
    assert {name.rpartition("test_")[2]: entry["outcome"] for name, entry in tests.items()} == {
        **dict.fromkeys(["hangs", "breaks_cuda", "fails", "broken.py"], "failed"),
        "passes[cuda]": "passed",
        "lacks.py": "file skipped",
    }
    assert "assert (1 + 1) == 3" in tests["test_all.py::test_fails"]["why"]
    assert "in test_hangs" in ended.stderr and "illegal memory access" in ended.stderr


@pytest.mark.parametrize(
    ("found", "ended", "has_gpu", "expected"),
    [
        (["passed", "skipped"], True, True, "1 passed, 0 failed, 1 skipped | yes"),
        (["passed", "failed"], False, True, "1 passed, 1 failed, 0 skipped | **no**"),
        (["passed"], False, True, "1 passed, 0 failed, 0 skipped; not all have run |  |"),
        (["skipped"], True, True, "not measured |  |"),
        (["passed"], True, False, "not measured |  |"),
    ],
)
def test_the_tests_pass_only_if_all_have_run_on_a_gpu(tmp_path, found, ended, has_gpu, expected):
    lines = [json.dumps({"test": outcome, "outcome": outcome, "why": ""}) + "\n" for outcome in found]
    (tmp_path / "tests.jsonl").write_text("".join(lines) + '{"test": "cut sh')
    outcomes = {"tests": Outcome(True, ""), "memory-tests": Outcome(ended, "")}
    assert f"| all pass | {expected}" in summary.page(tmp_path, {}, outcomes, has_gpu)
