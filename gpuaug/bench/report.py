"""Results as text."""

from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from gpuaug.bench.contenders import BASELINE, WITHOUT_WORKERS
from gpuaug.bench.timing import Spread, ratio

Format = Callable[[float], str]


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"


def times(factor: float) -> str:
    return f"{factor:.{2 if factor < 3 else 1}f}x"


def with_range(figure: Spread, style: Format = number, separator: str = " ") -> str:
    if figure["min"] == figure["max"]:
        return style(figure["median"])
    return f"{style(figure['median'])}{separator}({style(figure['min'])}-{style(figure['max'])})"


COLUMNS: dict[str, tuple[str, Format]] = {
    "images_per_second": ("images/s", number),
    "speedup": ("speed-up", times),
    "load_ms": ("loading ms a batch", number),
    "host_cpu_ms_per_image": ("host CPU ms an image", number),
    "step_ms": ("real step ms", number),
    "wait_share": ("real step waits", percent),
    "simulated_wait_share": ("simulated step waits", percent),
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
        f"prefetch queue, for {results['seconds']} s or more. Figures are the median (least-most) of "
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
    notes["In use"] = "; ".join(
        f"{result['label']}: decoder {result['decoder']}, renderer {result['renderer']}"
        for result in contenders.values()
        if "decoder" in result
    )
    header = Table.grid(padding=(0, 2))
    header.add_column(style="bold", no_wrap=True)
    for name, text in notes.items():
        header.add_row(name, text)

    # Loaders go across, so that the table fits 80 columns.
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for result in contenders.values():
        table.add_column(result["label"].replace(", ", "\n"), justify="right", overflow="fold")
    for name, (title, style) in COLUMNS.items():
        if any(name in result for result in contenders.values()):
            cells = (with_range(r[name], style, "\n") if name in r else "-" for r in contenders.values())
            table.add_row(title, *cells, style="bold" if name == "speedup" else None)

    console = Console(markup=False, highlight=False)
    console.print(header, table)
    console.print(conclusion(contenders))


def conclusion(contenders: dict[str, Any]) -> str:
    # On one core, or with tiny images, workers cost more than they give.
    baselines = contenders[BASELINE], contenders[WITHOUT_WORKERS]
    best = max(baselines, key=lambda result: result["images_per_second"]["median"])
    speedup = ratio(contenders["fused"]["images_per_second"], best["images_per_second"])
    return f"gpuaug loads {times(speedup['median'])} as fast as the best baseline ({best['label']})."
