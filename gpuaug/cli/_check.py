"""Read every label and decode every image. Exits with 0 if there are no errors, 1 if there are, and 2 if
the dataset cannot be opened."""

import argparse
import json
from collections import Counter
from typing import Any

from gpuaug.cli._arguments import add_dataset_arguments, dataset_options
from gpuaug.cli._inspection import inspect
from gpuaug.datasets._load import open_source
from gpuaug.datasets._report import Problem, plain
from gpuaug.errors import Error

NAME = "check"
HELP = "decode a whole dataset and report what is in it and what is wrong"

_COUNTS = {"images": "images", "boxes": "boxes", "difficult": "difficult", "iscrowd": "crowds"}
_COUNTS |= {"backgrounds": "images without boxes"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_arguments(parser, "check only this split (default: all)")
    parser.add_argument(
        "--decoder", choices=("pillow", "dali", "nvimgcodec"), default="pillow", help="default: pillow"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    try:
        source, request = open_source(arguments.path, **dataset_options(arguments))
        splits = source.splits if arguments.split is None else [source.choose(arguments.split)]
        report = inspect(source, splits, request, arguments.decoder)
    except Error as error:
        if arguments.json:
            print(json.dumps({"path": arguments.path, "ok": False, "error": str(error)}, indent=2))
        raise
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if report["ok"] else 1


def _print(report: dict[str, Any]) -> None:
    print(plain(f"{report['path']}: {report['format']}"))
    splits = report["splits"]
    if splits:
        _print_table(splits)
    if report["problems"]:
        print()
    for each in report["problems"]:
        problem = Problem(each["kind"], each["path"], each["line"], each["message"])
        print(f"{each['severity']}: {problem}")
    counts = Counter(problem["severity"] for problem in report["problems"])
    totals = [f"{count} {severity}{'s' * (count != 1)}" for severity, count in counts.items()]
    print(f"\n{', '.join(totals) or 'No problems'}.")


def _print_table(splits: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    for split in splits:
        table.add_column(Text(plain(split["name"] or "all")), justify="right")
    for key, title in _COUNTS.items():
        if key in splits[0]:
            table.add_row(title, *(f"{split.get(key, 0):,}" for split in splits))
    for pick in ("smallest", "median", "largest"):
        sizes = (split["sizes"] and split["sizes"][pick] for split in splits)
        table.add_row(
            f"{pick} image", *(f"{size['width']}x{size['height']}" if size else "" for size in sizes)
        )
    if names := dict.fromkeys(name for split in splits for name in split["classes"]):
        table.add_row()
        table.add_row(f"classes ({len(names)})")
    for name in names:
        counts = (f"{split['classes'].get(name, 0):,}" for split in splits)
        table.add_row(Text(f"  {plain(name)}", overflow="fold"), *counts)
    print()
    console = Console()
    # A pipe has no width, and a number must never be cut short to fit one.
    if not console.is_terminal:
        console.width = 400
    console.print(table)
