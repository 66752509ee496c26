"""Peak host memory of a whole process tree, epoch by epoch, beside a simulated step."""

import re
import select
import subprocess
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks.sections.start import CHECKOUT, fresh_process
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import progress
from gpuaug.loader.ranks import share_of_cores

SAMPLE_SECONDS = 0.05
# More epochs could only raise its peak, and they are slow.
BASELINE_EPOCHS = 5


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    if not reports_pss():
        return {"not_measured": "this system does not report PSS"}
    workers = max(1, job.workers[0] if job.workers else share_of_cores())
    with progress(2) as announce:
        announce(f"memory: torchvision, {workers} workers")
        epochs = min(options.epochs, BASELINE_EPOCHS)
        baseline = peak_of_each_epoch(fresh_process(job, "torchvision", epochs=epochs, num_workers=workers))
        announce(f"memory: gpuaug, {options.epochs} epochs")
        ours = peak_of_each_epoch(fresh_process(job, "gpuaug", epochs=options.epochs))
    return {"workers": workers, "torchvision_megabytes": baseline, "gpuaug_megabytes": ours}


def reports_pss() -> bool:
    rollup = Path("/proc/self/smaps_rollup")
    return rollup.exists() and "Pss_Anon" in rollup.read_text()


def peak_of_each_epoch(command: list[str]) -> list[float]:
    peaks = [0.0]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, cwd=CHECKOUT) as child:
        assert child.stdout is not None
        while True:
            peaks[-1] = max(peaks[-1], tree_megabytes(child.pid))
            if select.select([child.stdout], [], [], SAMPLE_SECONDS)[0]:
                if not child.stdout.readline():
                    break
                peaks.append(peaks[-1] if len(peaks) == 1 else tree_megabytes(child.pid))
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    # The first line ends the start-up, which is carried into the first epoch; after the last comes the exit.
    return peaks[1:-1]


def tree_megabytes(root: int) -> float:
    """PSS, with libraries counted once and in full: their share would depend on what else has them open."""
    private = libraries = 0
    for pid in process_tree(root):
        kilobytes = _numbers(Path(f"/proc/{pid}/smaps_rollup")) | _numbers(Path(f"/proc/{pid}/status"))
        private += kilobytes.get("Pss_Anon", 0) + kilobytes.get("Pss_Shmem", 0)
        libraries = max(libraries, kilobytes.get("RssFile", 0))
    return (private + libraries) * 1024 / 1e6


def process_tree(root: int) -> list[int]:
    parents = {
        folder.name: _numbers(folder / "status").get("PPid") for folder in Path("/proc").glob("[0-9]*")
    }
    tree = [root]
    for pid in tree:
        tree += [int(child) for child, parent in parents.items() if parent == pid]
    return tree


def _numbers(path: Path) -> dict[str, int]:
    try:
        text = path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return {}  # The process has just ended.
    return {name: int(value) for name, value in re.findall(r"^(\w+):\s+(\d+)", text, re.M)}
