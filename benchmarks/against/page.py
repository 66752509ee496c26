"""The two versions' figures as Markdown."""

from typing import Any

from benchmarks.against.turns import RECIPES
from benchmarks.markdown import table
from gpuaug.bench.contenders import count_of_workers
from gpuaug.bench.options import ORIGINAL_STEP_MS
from gpuaug.bench.report import hardware, number, percent, times, with_range

FIGURES = {
    "images_per_second": ("images/s", number),
    "wait_share": (f"a sleeping {ORIGINAL_STEP_MS} ms step waits", percent),
    "peak_megabytes": ("peak PSS, MB", number),
}


def page(results: dict[str, Any]) -> str:
    data = results["data"]
    note = (
        f"{hardware(results)}; {data['name']} ({data['images']} images). Timings are the median "
        f"(least-most) of {results['turns']} interleaved turns of {results['seconds']:g} s or more. Ratios "
        "are this checkout's figure over the other's, turn by turn."
    )
    versions = [f"{v['label']}, {count_of_workers(v['workers'])}" for v in results["versions"].values()]
    rows = []
    for recipe, figures in results["recipes"].items():
        for name, found in figures.items():
            title, style = FIGURES[name]
            sides = [with_range(found[side], style) for side in results["versions"]]
            rows.append([RECIPES[recipe].title, title, *sides, with_range(found["ratio"], times)])
    return f"{note}\n\n{table(['recipe', '', *versions, 'ratio'], rows)}"
