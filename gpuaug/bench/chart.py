"""Results as a picture."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuaug.bench.report import hardware, number, percent, times, work

COLOURS = {"peer": "#9aa5b1", "ours": "#1f77d0", "limit": "#e1e5ea"}
MUTED = "#52606d"


def draw(results: dict[str, Any], path: Path) -> None:
    """Each loader's speed, slowest at the bottom, beside the share of time that a step waits for it."""
    rows = sorted(results["contenders"].values(), key=lambda row: row["images_per_second"]["median"])
    if results["device"] != "cpu" and any("wait_share" in row for row in rows):
        wait, step = "wait_share", f"a {results['model']} step"
    else:
        wait, step = "simulated_wait_share", f"a simulated {results['simulated_step_ms']} ms step"
    has_wait = any(wait in row for row in rows)

    figure = Figure(figsize=(11, 1.2 + 0.4 * len(rows)), dpi=150, layout="constrained")
    widths = [5, 3] if has_wait else [1]
    panels = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
    speeds = [
        f"{number(row['images_per_second']['median'])}  ({times(row['speedup']['median'])})" for row in rows
    ]
    _bars(panels[0], rows, "images_per_second", speeds, "Images a second")
    panels[0].set_yticks(range(len(rows)), [row["label"] for row in rows])
    if has_wait:
        shares = [percent(row[wait]["median"]) if wait in row else "" for row in rows]
        _bars(panels[1], rows, wait, shares, f"Time spent waiting by\n{step}")
    method = f"median and range of {results['repeats']} interleaved repeats"
    figure.supxlabel(f"{work(results)}\n{hardware(results)}; {method}", fontsize=8.5, color=MUTED)
    figure.savefig(path)


def _bars(axes: Axes, rows: list[dict], name: str, captions: list[str], title: str) -> None:
    longest = max(row[name]["max"] for row in rows if name in row)
    for place, (row, caption) in enumerate(zip(rows, captions, strict=True)):
        if name in row:
            figure = row[name]
            axes.barh(place, figure["median"], height=0.68, color=COLOURS[row["role"]])
            axes.hlines(place, figure["min"], figure["max"], color=MUTED, linewidth=1)
            weight = "bold" if row["role"] == "ours" else "normal"
            axes.text(figure["max"] + longest * 0.02, place, caption, va="center", weight=weight)
    axes.set_xlim(0, longest * 1.32)
    axes.set_xticks([])
    axes.set_title(title, loc="left", fontsize=10.5, weight="bold")
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
