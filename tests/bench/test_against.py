import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import gpuaug
from benchmarks.against import command, runner, turns
from benchmarks.against.process import started
from benchmarks.against.versions import Version, source_of
from gpuaug.errors import UnavailableError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# A version that starts at once, prints, and has nothing but the public names.
STAND_IN = """
import itertools
from unittest.mock import MagicMock
print("a library's banner")
datasets, presets, DataLoader = MagicMock(), MagicMock(), MagicMock()
DataLoader.return_value.__iter__ = lambda _: itertools.repeat((MagicMock(is_cuda=False), None))
"""


def write_version(root, source):
    (root / "gpuaug").mkdir(parents=True)
    (root / "gpuaug/__init__.py").write_text(source)
    return root.resolve()


def test_each_version_runs_in_its_own_process(shapes, tmp_path, monkeypatch, capsys):
    larger = write_version(tmp_path / "new", STAND_IN + "held = b'x' * 200_000_000")
    monkeypatch.setattr(command, "CHECKOUT", larger)
    other, out = write_version(tmp_path / "old", STAND_IN), tmp_path / "out.json"
    flags = "--recipes tiny_yolo --turns 2 --seconds 0 --workers 1 0 --device cpu"
    command.main([str(other), "--data", str(shapes), "--json", str(out), *flags.split()])

    found = json.loads(out.read_text())["recipes"]["tiny_yolo"]
    assert len(found["images_per_second"]["ratio"]["runs"]) == len(found["wait_share"]["this"]["runs"]) == 2
    if turns.reports_pss():
        assert 180 < found["peak_megabytes"]["this"]["max"] - found["peak_megabytes"]["other"]["max"] < 220
    assert "| this checkout, 1 worker | old, 0 workers | ratio |" in capsys.readouterr().out


@pytest.mark.parametrize("name", turns.RECIPES)
def test_every_recipe_runs_on_this_checkout(name, shapes):
    held = runner.Runner()
    held.open(str(shapes), None, 6, round_size=1, device="cpu", **turns.RECIPES[name].settings)
    assert held.turn(0, step_ms=1)["images_per_second"] > 0
    held.train(0, step_ms=1)
    held.close()


def test_turns_alternate_and_ratios_pair_them(monkeypatch):
    log = []

    def process(side, speeds):
        def ask(method, **_):
            log.append(side)
            return {"images_per_second": speeds.pop(0)}

        return SimpleNamespace(ask=ask)

    monkeypatch.setattr(turns, "reports_pss", lambda: False)
    processes = {"this": process("t", [20, 90, 40]), "other": process("o", [10, 30, 40])}
    found = turns.take_turns(processes, "cached", 3, 0, lambda _: None)
    assert "".join(log) == "tootto"
    assert found["images_per_second"]["ratio"] == {"median": 2, "min": 1, "max": 3, "runs": [2, 3, 1]}


def test_a_turn_leaves_out_what_was_prefetched(shapes, clock, monkeypatch):
    def batches():
        for index in range(10**6):
            clock.sleep(0.01 if index > 8 else 0)
            yield SimpleNamespace(is_cuda=False), None

    monkeypatch.setattr(gpuaug, "DataLoader", lambda *_, **__: batches())
    held = runner.Runner()
    held.open(str(shapes), None, 6, "tiny_yolo", round_size=2, batch_size=5)
    assert held.turn(0.2, step_ms=30) == pytest.approx({"images_per_second": 500, "wait_share": 0.25})


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_commit_is_written_out_as_it_was(tmp_path):
    repository = write_version(tmp_path / "repository", "committed")
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ("init -q", "add .", "commit -q --no-gpg-sign -m first"):
        subprocess.run([*git, *words.split()], check=True)
    (repository / "gpuaug/__init__.py").write_text("edited")
    assert (source_of("HEAD", repository, tmp_path / "out") / "gpuaug/__init__.py").read_text() == "committed"


def test_a_version_that_cannot_start_is_named(tmp_path):
    broken = Version("old", write_version(tmp_path, "raise ImportError"), 0)
    with pytest.raises(UnavailableError, match="old ended early"), started(broken):
        pass


@pytest.mark.parametrize(
    ("flags", "message"), [(["nowhere"], "error"), (["HEAD", "--workers", "1", "2", "3"], "one count")]
)
def test_a_mistake_ends_with_a_message(flags, message, shapes, capsys):
    with pytest.raises(SystemExit) as ending:
        command.main([*flags, "--data", str(shapes)])
    assert ending.value.code
    assert message in capsys.readouterr().err
