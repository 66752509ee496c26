"""The recipes, and the turns that two versions take on each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from benchmarks.against.process import Process, started
from benchmarks.against.versions import Version
from benchmarks.sections.memory import reports_pss
from gpuaug.bench.contenders import thread_round
from gpuaug.bench.options import ORIGINAL_STEP_MS
from gpuaug.bench.race import progress
from gpuaug.bench.timing import ratio, spread


@dataclass(frozen=True)
class Recipe:
    """`step_ms` is the sleeping step whose waiting is timed, if any."""

    title: str
    settings: dict[str, Any]
    step_ms: float | None = None


_TINY_YOLO = {"preset": "tiny_yolo", "batch_size": 18}
RECIPES = {
    "tiny_yolo": Recipe("`tiny_yolo()`, batch 18", _TINY_YOLO, ORIGINAL_STEP_MS),
    "cached": Recipe("`tiny_yolo()`, batch 18, warm `cache=`", _TINY_YOLO | {"cache": "4GB"}),
    "imagenet": Recipe("`imagenet_train()`, batch 64", {"preset": "imagenet_train", "batch_size": 64}),
}


def compare(
    versions: Mapping[str, Version], names: Sequence[str], data: dict[str, Any], turns: int, seconds: float
) -> dict[str, dict]:
    """Each recipe's figures, for the versions "this" and "other", and their ratio."""
    round_size = max(thread_round(), *(version.workers for version in versions.values()))

    def settings(name: str, version: Version) -> dict[str, Any]:
        return data | RECIPES[name].settings | {"num_workers": version.workers, "round_size": round_size}

    results = {}
    with progress(len(versions) + len(names) * (turns + 1)) as announce:
        # Compiling would add to the peak memory of a version whose kernels are not cached yet.
        for version in versions.values():
            announce(f"filling the kernel cache of {version.label}")
            with started(version) as process:
                for name in names:
                    process.ask("open", **settings(name, version))
        for name in names:
            announce(f"{name}: starting")
            with ExitStack() as stack:
                processes = {side: stack.enter_context(started(each)) for side, each in versions.items()}
                for side, process in processes.items():
                    process.ask("open", watch_memory=True, **settings(name, versions[side]))
                results[name] = take_turns(processes, name, turns, seconds, announce)
    return results


def take_turns(
    processes: Mapping[str, Process], name: str, turns: int, seconds: float, announce: Callable[[str], None]
) -> dict[str, dict]:
    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: {side: [] for side in processes})
    for turn in range(turns):
        announce(f"{name}: turn {turn + 1} of {turns}")
        # Every other turn runs backwards, so that a drifting machine favours nobody.
        for side in list(processes)[:: -1 if turn % 2 else 1]:
            figures = processes[side].ask("turn", seconds=seconds, step_ms=RECIPES[name].step_ms)
            for figure, value in figures.items():
                runs[figure][side].append(value)
    if reports_pss():
        for side, process in processes.items():
            process.ask("turn", watch_memory=True, seconds=seconds, step_ms=None)
            process.ask("train", watch_memory=True, seconds=seconds, step_ms=ORIGINAL_STEP_MS)
            runs["peak_megabytes"][side].append(process.peak_megabytes)
    return {figure: _side_by_side(**sides) for figure, sides in runs.items()}


def _side_by_side(this: list[float], other: list[float]) -> dict[str, Any]:
    return {"this": spread(this), "other": spread(other), "ratio": ratio(spread(this), spread(other))}
