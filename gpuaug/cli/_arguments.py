"""The arguments that say which dataset to open, and how."""

import argparse
import inspect
from typing import Any

from gpuaug.datasets import load
from gpuaug.datasets._formats import NAMES
from gpuaug.options import BOX_FORMATS


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_dataset_arguments(parser: argparse.ArgumentParser, split_help: str) -> None:
    parser.add_argument("path", metavar="PATH", help="the dataset's folder, or its JSON, YAML or .data file")
    parser.add_argument("--split", metavar="NAME", help=split_help)
    parser.add_argument("--images", metavar="FOLDER", help="where the images are, if not with the labels")
    parser.add_argument("--format", choices=NAMES, help="for a folder that could be read in several ways")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="the class names, in order")
    parser.add_argument(
        "--exif",
        action=argparse.BooleanOptionalAction,
        help="whether the labels follow the EXIF orientation (default: what the set shows)",
    )
    parser.add_argument("--max-pixels", type=positive, metavar="N", help="refuse larger images")
    parser.add_argument("--max-bytes", type=positive, metavar="N", help="refuse larger image files")
    parser.add_argument("--masks", action="store_true", help="read the objects' masks too")
    parser.add_argument("--keypoints", action="store_true", help="read their keypoints too")
    parser.add_argument("--rotated-boxes", action="store_true", help="read their rotated boxes too")
    parser.add_argument("--image-column", metavar="NAME", help="of a label table")
    parser.add_argument("--label-columns", nargs="+", metavar="NAME", help="of a label table")
    parser.add_argument("--box-columns", nargs="+", metavar="NAME", help="of a label table: four, or one")
    parser.add_argument("--box-format", choices=BOX_FORMATS, help="of those columns")
    parser.add_argument("--caption-column", metavar="NAME", help="of a label table")
    parser.add_argument("--rle-order", choices=("columns", "rows"), help="of a table's run lengths")
    parser.add_argument("--mask-folder", metavar="NAME", help="which folder of masks to read")
    parser.add_argument("--encoding", metavar="NAME", help="of the label files, such as cp1252")
    parser.add_argument(
        "--on-error", choices=("raise", "skip"), default="raise", help="skip images whose labels are faulty"
    )


def dataset_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = inspect.signature(load).parameters.keys() - {"path", "split"}
    return {name: value for name, value in vars(arguments).items() if name in names}
