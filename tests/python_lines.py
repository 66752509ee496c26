"""Counts the Python that a call runs, which unlike its time is the same on every machine."""

import sys
from pathlib import Path

import gpuaug

_PACKAGE = str(Path(gpuaug.__file__).parent)


def lines_run(call):
    """Lines of gpuaug's own, on this thread. Each turn of a loop or a comprehension counts."""
    count, before = 0, sys.gettrace()

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename.startswith(_PACKAGE) else None

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return count
