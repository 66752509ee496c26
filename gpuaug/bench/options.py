"""Flags, and the handling of mistakes, shared by every benchmark command."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gpuaug._cuda import resolve_device
from gpuaug.bench.photos import MAX_IMAGES, SYNTHETIC_IMAGES
from gpuaug.datasets._report import options_as_flags
from gpuaug.errors import ArgumentError, Error

ORIGINAL_STEP_MS = 43.08


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="PATH", help="a dataset (default: generated photos)")
    add("--images", type=Path, metavar="FOLDER", help="its images, if they are not where its labels say")
    add("--split", help="which of its splits (default: train, if it has several)")
    add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add(
        "--num-images",
        type=at_least(1),
        metavar="N",
        help=f"how many images to use (default: {SYNTHETIC_IMAGES} generated, or the first {MAX_IMAGES})",
    )


def add_shared_flags(parser: argparse.ArgumentParser, seconds: float) -> None:
    add_data_flags(parser)
    add = parser.add_argument
    add("--batch-size", type=at_least(1), metavar="N", help="images in a batch (default: the recipe's)")
    add("--size", type=at_least(64), metavar="PIXELS", help="the output's side (default: the recipe's)")
    add("--repeats", type=at_least(1), default=3, metavar="N", help="turns for each loader (default: 3)")
    add(
        "--seconds",
        type=at_least(0.0),
        default=seconds,
        help=f"least length of a timing (default: {seconds})",
    )
    add(
        "--workers",
        type=at_least(0),
        nargs="+",
        metavar="N",
        help="worker counts to try for torch's loader (default: a few around the number of cores)",
    )


def chosen_device(options: argparse.Namespace) -> torch.device:
    device = resolve_device(options.device)
    if device.type not in ("cpu", "cuda"):
        raise ArgumentError(f"--device must be the CPU or a CUDA device, got {device}")
    if device.type == "cuda":
        torch.cuda.set_device(device)  # torch's loader pins memory for the current device.
    return device


def at_least(minimum: float) -> Callable[[str], Any]:
    """A flag's type: a number of the same type as `minimum`."""

    def number(text: str) -> float:
        value = type(minimum)(text)
        if not minimum <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be {minimum} or more, got {text}")
        return value

    return number


def output_file(text: str) -> Path:
    """A flag's type. It is checked at once, so that a long run does not end with nowhere to write."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write the file {path}")
    return path


@contextmanager
def plain_errors(parser: argparse.ArgumentParser) -> Iterator[None]:
    """End with a message rather than a traceback, where the cause is not a bug."""
    try:
        with options_as_flags():
            yield
    except (Error, OSError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        sys.exit(130)
