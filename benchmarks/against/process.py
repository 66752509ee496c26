"""One version's process, seen from outside."""

import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from benchmarks.against.versions import Version
from benchmarks.sections.memory import SAMPLE_SECONDS, process_tree, tree_megabytes
from gpuaug.bench import machine
from gpuaug.errors import UnavailableError

RUNNER = Path(__file__).with_name("runner.py")
PATIENCE_SECONDS = 20


class Process:
    def __init__(self, version: Version, child: subprocess.Popen, answers: IO[bytes]) -> None:
        self._version, self._child, self._answers = version, child, answers
        self.peak_megabytes = 0.0

    def ask(self, method: str, *, watch_memory: bool = False, **arguments: Any) -> Any:
        """Call a method of the runner, and wait until it is idle again. Watching memory disturbs a timing."""
        assert self._child.stdin is not None
        with suppress(BrokenPipeError):  # The missing answer reports it.
            self._child.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
        while watch_memory and not select.select([self._answers], [], [], SAMPLE_SECONDS)[0]:
            self._sample_memory()
        answer = self._answers.readline()
        if not answer:
            raise UnavailableError(f"the process of {self._version.label} ended early; its error is above")
        self._wait_until_idle()
        if watch_memory:
            self._sample_memory()
        return json.loads(answer)

    def _sample_memory(self) -> None:
        self.peak_megabytes = max(self.peak_megabytes, tree_megabytes(self._child.pid))

    def _wait_until_idle(self) -> None:
        tree = process_tree(self._child.pid)
        if not machine.wait_until_idle(PATIENCE_SECONDS, lambda: sum(map(_cpu_seconds, tree))):
            raise UnavailableError(f"{self._version.label} stays busy, and would slow the other's turns")


@contextmanager
def started(version: Version) -> Iterator[Process]:
    path = os.pathsep.join(filter(None, [str(version.root), os.environ.get("PYTHONPATH")]))
    # Answers have a pipe of their own, because libraries print.
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        with open(writing, "wb"):
            child = subprocess.Popen(
                [sys.executable, "-P", str(RUNNER), str(writing)],
                stdin=subprocess.PIPE,
                stdout=2,
                bufsize=0,
                pass_fds=[writing],
                env=os.environ | {"PYTHONPATH": path},
            )
        try:
            process = Process(version, child, answers)
            found = Path(process.ask("where"))
            if found.parents[1] != version.root:
                raise UnavailableError(f"the process of {version.label} imported {found} instead")
            yield process
        finally:
            _stop(child)


def _stop(child: subprocess.Popen) -> None:
    try:
        child.communicate(timeout=PATIENCE_SECONDS)  # The end of its input tells it to leave.
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _cpu_seconds(pid: int) -> float:
    try:
        return machine.cpu_seconds_of(pid)
    except (FileNotFoundError, ProcessLookupError):
        return 0.0  # The process has just ended.
