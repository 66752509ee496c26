"""Draw a sheet with a row for each of a few samples: the original, then augmented versions."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.cli._arguments import add_dataset_arguments, dataset_options, positive
from gpuaug.cli._beside import Beside, coloured, tiled, viewable
from gpuaug.cli._sheet import Cell, draw_sheet
from gpuaug.cli._terminal import tell
from gpuaug.datasets import Dataset, load
from gpuaug.datasets._load import open_source
from gpuaug.datasets._report import plain, progress
from gpuaug.errors import ArgumentError, DatasetError, ImageError

NAME = "preview"
HELP = "draw originals beside augmented samples, with their targets"

_NORMALISED = ("imagenet_train", "imagenet_eval", "detr")
_PRESETS = ("tiny_yolo", "darknet", "yolo", "letterbox_eval", "ssd", "lsj", *_NORMALISED)
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_DEFAULT_OUTPUT = "preview.png"
_MAX_ROWS, _MAX_DRAWS = 32, 16
_MAX_SKIPPED = 50
_NOTHING = 0

Sample = tuple[str, Tensor, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_arguments(parser, "which split (default: train, if there are several)")
    parser.add_argument(
        "--preset", choices=_PRESETS, help="default: tiny_yolo with boxes or masks, else imagenet_train"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help=f"default: {_DEFAULT_OUTPUT}")
    parser.add_argument("--samples", type=positive, default=6, metavar="N", help="rows (default: 6)")
    parser.add_argument("--draws", type=positive, default=3, metavar="N", help="versions a row (default: 3)")
    parser.add_argument("--seed", type=int, default=0, help="chooses samples and draws (default: 0)")
    parser.add_argument(
        "--beside",
        type=Beside.parse,
        action="append",
        default=[],
        metavar="KIND=FOLDER",
        help="also draw each image's second image, map, flow or clip, which has its name in this folder",
    )


def run(arguments: argparse.Namespace) -> int:
    from gpuaug import presets

    if arguments.samples > _MAX_ROWS or arguments.draws > _MAX_DRAWS:
        raise ArgumentError(f"a sheet holds at most {_MAX_ROWS} samples and {_MAX_DRAWS} draws of each")
    if not 0 <= arguments.seed < 2**32:
        raise ArgumentError(f"--seed must be from 0 to {2**32 - 1}")
    options = dataset_options(arguments)
    split = arguments.split or open_source(arguments.path, **options)[0].training_split()
    dataset = load(arguments.path, split, **options)
    output = _output(arguments, dataset)
    samples = _samples(dataset, arguments.samples, arguments.seed)
    pixels = [image for _, image, _ in samples]
    targets = [target if isinstance(target, dict) else {} for _, _, target in samples]
    has_targets = bool(targets[0])
    preset = arguments.preset or ("tiny_yolo" if has_targets else "imagenet_train")
    fill = _NOTHING if dataset._has_mask_files else None
    kinds = {each: each.kind for each in arguments.beside}
    augment = getattr(presets, preset)(keypoint_pairs=dataset.keypoint_pairs, mask_fill=fill, kinds=kinds)
    targets = [
        own | {each: each.read(path) for each in kinds}
        for own, (path, _, _) in zip(targets, samples, strict=True)
    ]

    rows = []
    for (path, image, target), own in zip(samples, targets, strict=True):
        name = os.path.basename(path)
        labels = [] if isinstance(target, dict) else [target] if isinstance(target, int) else target.nonzero()
        caption = f"{', '.join(dataset.classes[label] for label in labels)}: {name}".removeprefix(": ")
        rows.append([_cell(image, target, caption)])
        rows += [[_cell_beside(each, own, own, None)] for each in kinds]
    for draw in progress(range(arguments.draws), "Augmenting"):
        seed = arguments.seed * _MAX_DRAWS + draw
        row = iter(rows)
        for image, moved, own in zip(*augment(pixels, targets, seed=seed), targets, strict=True):
            next(row).append(_cell(_as_bytes(image, preset), moved, f"{preset} {draw + 1}"))
            for each in kinds:
                next(row).append(_cell_beside(each, moved, own, preset))
    draw_sheet(rows, dataset.classes).save(output)
    print(f"Wrote {plain(output)}: {len(samples)} of {len(dataset)} images, through {preset}.")
    return 0


def _output(arguments: argparse.Namespace, dataset: Dataset) -> Path:
    output = Path(arguments.output or _DEFAULT_OUTPUT)
    if output.suffix.lower() not in _SUFFIXES:
        raise ArgumentError(f"{output} must end in one of {', '.join(_SUFFIXES)}")
    if not output.parent.is_dir():
        raise ArgumentError(f"the folder {output.parent} does not exist")
    # Among the images, the sheet would replace a sample or become one.
    folders = {os.path.dirname(dataset._path(position)) for position in range(len(dataset))}
    among_images = output.resolve().parent in {Path(folder).resolve() for folder in folders}
    if among_images or (
        not arguments.output and output.resolve().is_relative_to(Path(arguments.path).resolve())
    ):
        raise ArgumentError(f"{output} would be written into the dataset; choose another place with -o")
    return output


def _samples(dataset: Dataset, count: int, seed: int) -> list[Sample]:
    samples: list[Sample] = []
    skipped = 0
    for position in np.random.default_rng(seed).permutation(len(dataset)).tolist():
        try:
            image, target = dataset[position]
            if dataset._has_mask_files:
                target = {"mask": target["mask"].decode()}
            samples.append((image.path or "", viewable(image.decode()), target))
        except ImageError as error:
            tell(f"warning: left out {plain(error)}")
            skipped += 1
        if len(samples) == count or skipped == _MAX_SKIPPED:
            break
    if not samples:
        raise DatasetError(f"none of the {skipped} images that were tried can be decoded")
    return samples


def _as_bytes(image: Tensor, preset: str) -> Tensor:
    from gpuaug.presets import _IMAGENET_MEAN, _IMAGENET_STD

    if preset in _NORMALISED:
        image = image * torch.tensor(_IMAGENET_STD).view(3, 1, 1) + torch.tensor(_IMAGENET_MEAN).view(3, 1, 1)
    return image.mul(255).round().clamp(0, 255).to(torch.uint8)


def _cell_beside(beside: Beside, target: Any, original: Any, preset: str | None) -> Cell:
    picture = target[beside]
    if beside.kind in ("map", "flow"):
        picture = coloured(beside.kind, picture, original[beside])
    elif preset is not None:
        picture = _as_bytes(picture, preset)
    height, width = picture.shape[-2:]
    caption = f"{beside.kind} from {beside.folder.name}, {height}x{width}"
    return _cell(tiled(picture) if beside.kind == "clip" else picture, None, caption)


def _cell(image: Tensor, target: Any, caption: str) -> Cell:
    picture = Image.fromarray(image.permute(1, 2, 0).numpy())
    arrays = target.items() if isinstance(target, dict) else ()
    return Cell(picture, caption, {key: value.numpy() for key, value in arrays if isinstance(value, Tensor)})
