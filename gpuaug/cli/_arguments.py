"""The arguments that say which dataset to open, and how."""

import argparse
from typing import Any

from gpuaug.datasets._detect import FORMATS


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_dataset_arguments(parser: argparse.ArgumentParser, split_help: str) -> None:
    parser.add_argument("path", metavar="PATH", help="the dataset's folder, or its JSON, YAML or .data file")
    parser.add_argument("--split", metavar="NAME", help=split_help)
    parser.add_argument("--images", metavar="FOLDER", help="where the images are, if not with the labels")
    parser.add_argument("--format", choices=FORMATS, help="for a folder that could be read in several ways")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="the class names, in order")
    parser.add_argument(
        "--exif",
        action=argparse.BooleanOptionalAction,
        help="whether the labels follow the EXIF orientation (default: by recorded size, then by format)",
    )
    parser.add_argument("--max-pixels", type=positive, metavar="N", help="refuse larger images")
    parser.add_argument("--max-bytes", type=positive, metavar="N", help="refuse larger image files")


def dataset_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("images", "format", "classes", "exif", "max_pixels", "max_bytes")
    return {name: getattr(arguments, name) for name in names}
