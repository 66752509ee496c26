"""Time well-known recipes on gpuaug's loader, and on torch's with the library that each was written for."""

import argparse
import importlib.util
import json
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks import markdown
from benchmarks.recipes.entries import OURS, RECIPES
from gpuaug.bench.command import describe_run
from gpuaug.bench.contenders import BASELINE, Job
from gpuaug.bench.options import add_shared_flags, chosen_device, output_file, plain_errors
from gpuaug.bench.photos import real_or_synthetic
from gpuaug.bench.race import race
from gpuaug.bench.report import hardware, number, times, with_range
from gpuaug.bench.timing import Protocol
from gpuaug.errors import UnavailableError

HEADER = ("recipe", "best original", "images/s", "gpuaug's images/s", "ratio", "goal", "CPU ms an image")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recipes", description=__doc__)
    add = parser.add_argument
    add_shared_flags(parser, seconds=2.0)
    add("--only", nargs="+", choices=RECIPES, metavar="NAME", help=f"any of: {', '.join(RECIPES)}")
    add("--json", type=output_file, metavar="FILE", help="write every figure here, also those of the tuning")
    options = parser.parse_args(arguments)
    results: dict[str, Any] = {}
    try:
        with plain_errors(parser):
            for name, result in _races(options):
                results[name] = result
                if options.json:
                    options.json.write_text(json.dumps(results, indent=2) + "\n")
    finally:  # A run that is cut short still shows the recipes that it finished.
        if results:
            print(page(list(results.values())))


def _races(options: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    chosen = {name: RECIPES[name] for name in options.only or RECIPES}
    for name, recipe in chosen.items():
        for module in recipe.needs:
            if importlib.util.find_spec(module) is None:
                raise UnavailableError(f'the recipe {name} needs {module}: pip install ".[peers]"')
    device = chosen_device(options)
    with real_or_synthetic(options.data, options.num_images, options.split, options.images) as (photos, _):
        for name, recipe in chosen.items():
            batch_size, size = options.batch_size or recipe.batch_size, options.size or recipe.size
            job = Job(photos, device, batch_size, size, options.workers)
            protocol = Protocol(device, batch_size, options.seconds)
            contenders = race(recipe.entries(job), protocol, options.repeats, BASELINE)
            found = {"goal": recipe.goal, "handicap": job.handicap(), "contenders": contenders}
            yield name, describe_run(job, options, recipe.title) | found


def page(results: list[dict[str, Any]]) -> str:
    first = results[0]
    parts = [
        f"{hardware(first)}; {first['data']['name']}; median (least-most) of {first['repeats']} repeats.",
        markdown.table(HEADER, map(_row, results)),
    ]
    parts += [
        f"**{r['recipe']}'s original was held back:** {r['handicap']}." for r in results if r["handicap"]
    ]
    return "\n\n".join(parts)


def _row(result: dict[str, Any]) -> list[str]:
    theirs, ours = both = result["contenders"][BASELINE], result["contenders"][OURS]
    costs = [each["host_cpu_ms_per_image"] for each in both if "host_cpu_ms_per_image" in each]
    workers = ours["label"].removeprefix("gpuaug, ")
    return [
        f"{result['recipe']}, batch {result['batch_size']} at {result['size']}",
        theirs["label"],
        with_range(theirs["images_per_second"]),
        f"{with_range(ours['images_per_second'])}, {workers}",
        with_range(ours["speedup"], times),
        f"{result['goal']}x, {'met' if ours['speedup']['median'] >= result['goal'] else '**missed**'}",
        " against ".join(number(cost["median"]) for cost in costs),
    ]
