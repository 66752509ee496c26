"""The arguments that say which dataset to open, and how."""

import argparse
from typing import Any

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
        help="whether the labels follow the EXIF orientation (default: by recorded size, then by format)",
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
    parser.add_argument("--encoding", metavar="NAME", help="of the label files, such as cp1252")
    parser.add_argument(
        "--on-error", choices=("raise", "skip"), default="raise", help="skip images whose labels are faulty"
    )


def dataset_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names: tuple[str, ...] = (
        "images",
        "format",
        "classes",
        "exif",
        "max_pixels",
        "max_bytes",
        "encoding",
        "on_error",
    )
    names += (
        "masks",
        "keypoints",
        "rotated_boxes",
        "image_column",
        "label_columns",
        "box_columns",
        "box_format",
    )
    return {name: getattr(arguments, name) for name in names}
