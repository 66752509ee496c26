"""The check's stages, most valuable first, and how one is run within its time."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu.packages import CHECKOUT

# Each has a CUDA context of its own, and forks workers.
MAX_TEST_PROCESSES = 8
STACK_DUMP_SECONDS = 3
# As a hosted notebook has. Each is a stage, and the folder of its results.
FEW_CORES = {"4-cores": 4, "2-cores": 2}


@dataclass(frozen=True)
class Stage:
    """`arguments` are Python's, and `limit` is in seconds. With `cores`, it may use only so many."""

    name: str
    limit: float
    arguments: Sequence[str]
    cores: int | None = None


@dataclass(frozen=True)
class Outcome:
    passed: bool
    text: str


def all_stages(out: Path, flags: Sequence[str], device: str, rehearses: bool) -> list[Stage]:
    """`flags` are those that both benchmarks take. They come last, so they overrule."""
    pytest = ["-m", "pytest", str(CHECKOUT / "tests"), "-q", "-p", "no:cacheprovider"]
    pytest += ["-p", "xdist.plugin", "-p", "benchmarks.gpu.pytest_plugin"]
    pytest += ["--tb=short", "--continue-on-collection-errors", f"--outcomes={out / 'tests.jsonl'}"]
    pytest += ["--cpu-twins"] * rehearses
    processes = max(1, min(MAX_TEST_PROCESSES, len(os.sched_getaffinity(0)) // 2))
    side_by_side = [f"--numprocesses={processes}", "--dist=worksteal", "--max-worker-restart=16"]

    # One set of settings for every section, or `--only` would drop the earlier ones.
    shared = ["--seconds", "0.5", *flags]
    small = ["--training-batch-size", "2", "3"] * rehearses
    compare = ["-m", "benchmarks.compare", f"--out={out}", *small, *shared, "--only"]

    def on_few_cores(name: str) -> Stage:
        shorter = ["--repeats", "2", "--training-batch-size", "2" if rehearses else "18"]
        main_rows = ["--only", "resnets", "decoding", "training", "scripts"]
        arguments = ["-m", "benchmarks.compare", f"--out={out / name}", *shorter, *shared, *main_rows]
        return Stage(name, 240, arguments, FEW_CORES[name])

    bench = ["-m", "gpuaug.bench", f"--json={out / 'bench.json'}", f"--plot={out / 'bench.png'}", *shared]
    return [
        Stage("doctor", 90, ["-m", "gpuaug", "doctor", f"--device={device}"]),
        Stage("tests", 210, [*pytest, *side_by_side]),
        Stage("training", 200, [*compare, "training"]),
        Stage("resnets", 150, [*compare, "resnets"]),
        Stage("decoding", 90, [*compare, "decoding"]),
        Stage("scripts", 150, [*compare, "scripts"]),
        *map(on_few_cores, FEW_CORES),
        Stage("memory-tests", 90, [*pytest, "--numprocesses=1", "--whole-gpu"]),
        Stage("loaders", 200, [*compare, "loaders"]),
        Stage("kernel", 70, [*compare, "kernel", "augmentation"]),
        Stage("benchmark", 135, bench),
    ]


def run(stage: Stage, limit: float, say: Callable[[str], None]) -> Outcome:
    """Whatever the stage started has ended when this returns, also on Ctrl-C."""
    start = time.monotonic()
    command = [sys.executable, "-u", "-X", "faulthandler", *stage.arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[: stage.cores])  # which the child inherits from its first moment
    try:
        process = subprocess.Popen(command, **streams, text=True, errors="replace", process_group=0)
    finally:
        os.sched_setaffinity(0, allowed)
    relay = threading.Thread(target=lambda: [say(line.rstrip()) for line in process.stdout], daemon=True)
    relay.start()
    try:
        status = process.wait(limit)
    except subprocess.TimeoutExpired:
        status = None
        process.send_signal(signal.SIGABRT)  # The log then shows where each thread stood.
        with suppress(subprocess.TimeoutExpired):
            process.wait(STACK_DUMP_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        relay.join(STACK_DUMP_SECONDS)
    if status is None:
        return Outcome(False, f"STOPPED at its limit of {limit:.0f} s")
    verdict = f"FAILED with status {status}" if status else "passed"
    return Outcome(not status, f"{verdict}, in {time.monotonic() - start:.0f} s of {limit:.0f}")
