"""Time this checkout against another version of gpuaug, in one interleaved run."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.against.page import page
from benchmarks.against.turns import RECIPES, compare
from benchmarks.against.versions import Version, source_of
from benchmarks.sections.start import CHECKOUT
from gpuaug.bench import machine
from gpuaug.bench.options import add_data_flags, at_least, chosen_device, output_file, plain_errors
from gpuaug.bench.photos import real_or_synthetic


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if len(options.workers) > 2:
        parser.error("--workers takes one count, or this checkout's and the other's")
    if sys.platform != "linux":
        parser.error("this needs Linux, to tell when a process is idle")
    with plain_errors(parser):
        results = _run(options)
        print(page(results))
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")


def _run(options: argparse.Namespace) -> dict[str, Any]:
    device = chosen_device(options)
    with real_or_synthetic(options.data, options.num_images, options.split, options.images) as (
        photos,
        scratch,
    ):
        other = source_of(options.other, CHECKOUT, scratch / "other")
        versions = {
            "this": Version("this checkout", CHECKOUT.resolve(), options.workers[0]),
            "other": Version(Path(options.other).name or other.name, other, options.workers[-1]),
        }
        data = {"path": str(photos.path.resolve()), "split": photos.split, "images": len(photos.samples)}
        data["folder"] = photos.images and str(photos.images.resolve())
        data["device"] = str(device)
        name = options.data.resolve().name if options.data else "generated photos"
        return {
            "machine": machine.describe(device),
            "device": str(device),
            "data": {"name": name, **photos.describe()},
            "versions": {side: {"label": v.label, "workers": v.workers} for side, v in versions.items()},
            "turns": options.turns,
            "seconds": options.seconds,
            "recipes": compare(versions, options.recipes, data, options.turns, options.seconds),
        }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.against", description=__doc__)
    add = parser.add_argument
    add("other", metavar="COMMIT_OR_FOLDER", help="a commit of this repository, or a folder with gpuaug/")
    add_data_flags(parser)
    add("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES), help="(default: all)")
    add("--turns", type=at_least(1), default=12, metavar="N", help="for each version (default: 12)")
    add("--seconds", type=at_least(0.0), default=1.0, help="least length of a timing (default: 1)")
    add(
        "--workers",
        type=at_least(0),
        nargs="+",
        default=[0],
        metavar="N",
        help="num_workers for both versions; or two counts, this checkout's and the other's (default: 0)",
    )
    add("--json", type=output_file, metavar="FILE", help="write every figure here")
    return parser
