"""pytest as the GPU check needs it: each outcome is on disk at once, and one test cannot spoil the rest.

A test that hangs or breaks CUDA ends its process. xdist counts it as failed, and goes on in a new one.
"""

import faulthandler
import json
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

UNCAPTURED_STDERR = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", required=True, help="add a line of JSON to this file for each test")
    parser.addoption("--whole-gpu", action="store_true", help="the whole_gpu tests, in place of the others")
    parser.addoption("--cpu-twins", action="store_true", help="also each gpu test's CPU form, if it has one")
    parser.addoption("--test-seconds", type=float, default=100, help="how long one test may take")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[UNCAPTURED_STDERR] = os.dup(2)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("outcomes")))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """A GPU machine need not have every test's packages. Such a file is listed as skipped."""
    report = yield
    call = getattr(report, "call", None)
    cause = call.excinfo.value.__cause__ if report.failed and call and call.excinfo else None
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        package = cause.name.partition(".")[0]
        if not (collector.config.rootpath / package).exists():  # One of our own is missing by mistake.
            report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"needs {cause.name}")
    return report


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def function_of(item: pytest.Item) -> str:
        return item.nodeid.partition("[")[0]

    alone = config.getoption("whole_gpu")
    chosen = {
        item
        for item in items
        if item.get_closest_marker("gpu") and bool(item.get_closest_marker("whole_gpu")) == alone
    }
    twinned = {function_of(item) for item in chosen} if config.getoption("cpu_twins") else set()
    items[:] = [item for item in items if item in chosen or function_of(item) in twinned]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    limit, stderr = item.config.getoption("test_seconds"), item.config.stash[UNCAPTURED_STDERR]
    faulthandler.dump_traceback_later(limit, exit=True, file=stderr)  # It works without the GIL.
    try:
        result = yield
        if fault := _lasting_cuda_fault():
            os.write(stderr, f"{item.nodeid} left CUDA unusable: {fault}\n".encode())
            os._exit(1)
        return result
    finally:
        faulthandler.cancel_dump_traceback_later()


def _lasting_cuda_fault() -> RuntimeError | None:
    """After a fault such as a bad address, every later CUDA call of the process fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return error
    return None


class Recorder:
    def __init__(self, path: str) -> None:
        self._path = path

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._note(report, "file skipped" if report.skipped else "failed")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._note(
                report,
                "failed as expected" if report.skipped and hasattr(report, "wasxfail") else report.outcome,
            )

    def _note(self, report: Any, outcome: str) -> None:
        why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        entry = {"test": report.nodeid, "outcome": outcome, "why": why.removeprefix("Skipped: ")}
        entry |= {
            "seconds": round(getattr(report, "duration", 0), 2),
            **dict(getattr(report, "user_properties", ())),
        }
        with open(self._path, "a") as file:
            print(json.dumps(entry, default=str), file=file)
