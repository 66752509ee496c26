"""Tune the contenders, then give them turns in rotation."""

import gc
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gpuaug.bench.timing import Contender, Protocol, ratio, spread

# One contender in each of its settings, such as its worker counts.
Entry = Sequence[Contender]


def race(entries: Sequence[Entry], protocol: Protocol, repeats: int, baseline: str) -> dict[str, dict]:
    """The figures of each entry in its fastest setting, by key, with its speed against `baseline`'s."""
    *_, final = standings(entries, protocol, repeats, baseline)
    return final["contenders"]


def standings(
    entries: Sequence[Entry], protocol: Protocol, repeats: int, baseline: str, *, goes_on: bool = False
) -> Iterator[dict[str, Any]]:
    """The race so far: its "contenders" after so many whole "repeats", and the error of each that "failed".

    Args:
        goes_on: A contender that raises is reported and leaves the race, unless it is the baseline.
    """
    trials = sum(len(entry) for entry in entries if len(entry) > 1)
    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    contenders: dict[str, Contender] = {}
    failed: dict[str, str] = {}

    @contextmanager
    def at_its_own_risk(key: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not goes_on or key == baseline:
                raise
            traceback.print_exc()
            failed[key] = f"{type(error).__name__}: {error}"
            contenders.pop(key, None)

    def standing(whole_repeats: int) -> dict[str, Any]:
        found = _figures([each for key, each in contenders.items() if key in runs], runs, baseline)
        return {"contenders": found, "repeats": whole_repeats, "failed": dict(failed)}

    with frozen_heap(), warnings.catch_warnings(), progress(trials + repeats * len(entries)) as announce:
        warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores can win.
        for entry in entries:
            with at_its_own_risk(entry[0].key):
                contenders[entry[0].key] = _fastest(entry, protocol, announce)
        for repeat in range(repeats):
            # Every other repeat runs backwards, so that a drifting machine favours nobody.
            for contender in list(contenders.values())[:: -1 if repeat % 2 else 1]:
                announce(f"repeat {repeat + 1} of {repeats}: {contender.label}")
                with at_its_own_risk(contender.key):
                    for name, value in protocol.take_turn(contender).items():
                        runs[contender.key][name].append(value)
                if not repeat and baseline in runs:
                    yield standing(0)
            if protocol.step_count:
                protocol = replace(protocol, step=None)
            yield standing(repeat + 1)


def _figures(contenders: list[Contender], runs: dict[str, dict], baseline: str) -> dict[str, dict]:
    results: dict[str, dict[str, Any]] = {}
    for contender in contenders:
        figures = {name: spread(values) for name, values in runs[contender.key].items()}
        results[contender.key] = {"label": contender.label, "role": contender.role}
        results[contender.key] |= contender.details | figures
    for result in results.values():
        result["speedup"] = ratio(result["images_per_second"], results[baseline]["images_per_second"])
    return results


@contextmanager
def progress(tasks: int) -> Iterator[Callable[[str], None]]:
    """A function to call before each task. It draws only then, so that drawing is never timed."""
    console = Console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    hidden = not console.is_terminal
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=tasks, completed=-1)

        def announce(description: str) -> None:
            bar.update(task, advance=1, description=description, refresh=True)
            if hidden:
                console.print(f"[{bar.tasks[0].completed + 1}/{tasks}] {description}", markup=False)

        yield announce


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Walking torch's own objects takes the collector 0.3 s, which would land on whoever's turn it is."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _fastest(entry: Entry, protocol: Protocol, announce: Callable[[str], None]) -> Contender:
    if len(entry) == 1:
        return entry[0]
    trial = Protocol(protocol.device, protocol.batch_size, protocol.seconds * 0.75)
    speeds = []
    for contender in entry:
        announce(f"tuning: {contender.label}")
        speeds.append(trial.take_turn(contender)["images_per_second"])
    fastest = entry[speeds.index(max(speeds))]
    tried = {contender.label: speed for contender, speed in zip(entry, speeds, strict=True)}
    return replace(fastest, details=fastest.details | {"tuning_images_per_second": tried})
