"""Results as text."""

import statistics
import textwrap
from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from gpuaug.bench.contenders import BASELINE, WITHOUT_WORKERS
from gpuaug.bench.timing import Spread, ratio

Format = Callable[[float], str]

HEADING_WIDTH = len("torchvision")


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.1 else f"{share:.1%}"


def times(factor: float) -> str:
    return f"{factor:.{2 if factor < 3 else 1}f}x"


def with_range(figure: Spread, style: Format = number, layout: str = "{} ({})") -> str:
    if figure["min"] == figure["max"]:
        return style(figure["median"])
    dash = " to " if figure["min"] < 0 else "-"
    return layout.format(style(figure["median"]), f"{style(figure['min'])}{dash}{style(figure['max'])}")


COLUMNS: dict[str, tuple[str, Format]] = {
    "images_per_second": ("images/s", number),
    "speedup": ("speed-up", times),
    "load_ms": ("loading ms a batch", number),
    "host_cpu_ms_per_image": ("host CPU ms an image", number),
    "step_ms": ("real step ms", number),
    "wait_share": ("real step waits", percent),
    "simulated_wait_share": ("simulated step waits", percent),
    "python_step_slowdown": ("Python step slowed", times),
    "python_wait_share": ("Python step waits", percent),
    "python_loop_slowdown": ("Python loop slowed", times),
}


def hardware(results: dict[str, Any]) -> str:
    machine = results["machine"]
    return f"{machine['processor']}, {machine['cores']} cores, {machine['gpu'] or 'no GPU in use'}"


def work(results: dict[str, Any]) -> str:
    size = results["size"]
    return f"{results['recipe']}, batch {results['batch_size']} at {size}x{size}, {results['data']['name']}"


def context(results: dict[str, Any]) -> dict[str, str]:
    data, machine = results["data"], results["machine"]
    return {
        "Machine": f"{hardware(results)}, {machine['system']}",
        "Versions": ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
        "Work": f"{work(results)} ({data['images']} images of {data['mean_kilobytes']:.0f} KB on average, "
        f"{data['boxes']} boxes)",
        "Method": f"Every loader gets the same long epoch: the images, reshuffled and repeated to "
        f"{results['epoch_length']:,} samples. Each is timed alone, after a warm-up that empties its "
        f"prefetch queue, for {results['seconds']} s or more. Figures are the median and range of "
        f"{results['repeats']} interleaved repeats. Host CPU includes worker processes.",
    }


def show(results: dict[str, Any]) -> None:
    contenders = results["contenders"]
    notes = context(results)
    if results["model"]:
        notes["Real step"] = f"{results['model']}: forward, loss and backward on {results['device']}"
    if results["simulated_step_ms"]:
        notes["Simulated"] = (
            f"a sleep of {results['simulated_step_ms']} ms, in place of an accelerator's step"
        )
    if results["python_step_calls"]:
        notes["Python step"] = _python_step_note(results)
    notes["In use"] = "; ".join(
        f"{result['label']}: decoder {result['decoder']}, renderer {result['renderer']}"
        for result in contenders.values()
        if "decoder" in result
    )
    header = Table.grid(padding=(0, 2))
    header.add_column(style="bold", no_wrap=True)
    for name, text in notes.items():
        header.add_row(name, text)

    console = Console(markup=False, highlight=False)
    console.print(header, "", figures_table(contenders), "", sep="\n")
    console.print(conclusion(contenders))


def figures_table(contenders: dict[str, Any]) -> Table:
    """Loaders go across, and only the rows' titles wrap, so that 80 columns hold every figure whole."""
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
    table.add_column(overflow="fold")
    for result in contenders.values():
        lines = (textwrap.fill(part, HEADING_WIDTH) for part in result["label"].split(", "))
        table.add_column("\n".join(lines), justify="right", no_wrap=True)
    for name, (title, style) in COLUMNS.items():
        if any(name in result for result in contenders.values()):
            cells = (with_range(r[name], style, "{}\n{}") if name in r else "-" for r in contenders.values())
            table.add_row(title, *cells, style="bold" if name == "speedup" else None)
    return table


def _python_step_note(results: dict[str, Any]) -> str:
    alone = statistics.median(r["python_step_alone_ms"]["median"] for r in results["contenders"].values())
    return (
        f"{results['python_step_calls']:,} tiny torch calls ({number(alone)} ms), like a small model on a "
        'fast GPU, timed in turn beside each loader and with that loader at rest. "Step slowed" is the '
        "step's own time against its time alone: it shares the GIL with a loader's threads, and the cores "
        'with its threads and workers. "Waits" is the share of the loop spent in next(). A slow loader can '
        'leave the step alone and make it wait, so compare loaders by "loop slowed", which counts both.'
        + (" On a CPU the pixels' work is part of all three." if results["device"] == "cpu" else "")
    )


def conclusion(contenders: dict[str, Any]) -> str:
    # On one core, or with tiny images, workers cost more than they give.
    baselines = contenders[BASELINE], contenders[WITHOUT_WORKERS]
    best = max(baselines, key=lambda result: result["images_per_second"]["median"])
    speedup = ratio(contenders["fused"]["images_per_second"], best["images_per_second"])
    return f"gpuaug loads {times(speedup['median'])} as fast as the best baseline ({best['label']})."
