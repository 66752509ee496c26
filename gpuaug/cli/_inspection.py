"""Reads every label and decodes every image of a dataset, and keeps count."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from gpuaug._cuda import resolve_device
from gpuaug.datasets import Dataset
from gpuaug.datasets._load import read_split
from gpuaug.datasets._report import ERROR, Problem, Report, progress
from gpuaug.datasets._source import Request, Source
from gpuaug.decode import Decoder, Probed, choose_decoder, probe
from gpuaug.errors import DatasetError, ImageError
from gpuaug.loader.ranks import share_of_cores

_ERRORS = {ERROR, "unreadable_split", "missing_image", "bad_image"}
_BATCH_IMAGES = 32
_BATCH_BYTES = 256 << 20


def inspect(source: Source, splits: list[str], request: Request, decoder_name: str) -> dict[str, Any]:
    """The report that `--json` prints. Raises the first split's error if no split can be opened."""
    device = resolve_device("cpu" if decoder_name == "pillow" else None)
    threads = min(share_of_cores(), 16)
    problems: list[Problem] = []
    refusals: list[DatasetError] = []
    summaries = []
    with closing(Decoder(choose_decoder(decoder_name, device), device, threads)) as decoder:
        queue = _DecodeQueue(decoder, problems)
        for split in splits:
            report = Report(problems=[], track=partial(progress, description=f"Reading labels {split}"))
            try:
                dataset = read_split(source, split, request, report)
            except DatasetError as error:
                dataset = None
                refusals.append(error)
                report.add("unreadable_split", source.path, " ".join(str(error).split()))
            problems += report.problems
            if dataset is not None:
                summaries.append(_summary(dataset, queue, problems))
    if len(refusals) == len(splits):
        raise refusals[0]
    listed = _listed(problems)
    return {
        "path": source.path,
        "format": source.format,
        "ok": not any(problem["severity"] == "error" for problem in listed),
        "splits": summaries,
        "problems": listed,
    }


class _DecodeQueue:
    """Decodes in batches of bounded size, and each file once however many splits share it."""

    def __init__(self, decoder: Decoder, problems: list[Problem]) -> None:
        self._decoder = decoder
        self._problems = problems
        self._seen: set[str] = set()
        self._waiting: list[Probed] = []
        self._bytes = 0

    def add(self, image: Probed) -> None:
        if image.name in self._seen:
            return
        self._seen.add(image.name)
        if image.damage:
            message = f"{image.damage}; it loads, but part of the picture may be wrong"
            self._problems.append(Problem("damaged_image", image.name, None, message))
        self._waiting.append(image)
        self._bytes += len(image.data) + image.height * image.width * image.bands * image.itemsize
        if len(self._waiting) >= _BATCH_IMAGES or self._bytes >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        results = self._decoder.decode(self._waiting) if self._waiting else []
        self._problems += [_bad_image(result) for result in results if isinstance(result, ImageError)]
        self._waiting, self._bytes = [], 0


def _bad_image(error: ImageError) -> Problem:
    return Problem("bad_image", error.source, None, error.reason)


def _summary(dataset: Dataset, queue: _DecodeQueue, problems: list[Problem]) -> dict[str, Any]:
    sizes, bands = [], {}
    for position in progress(range(len(dataset)), f"Decoding {dataset.split or ''}"):
        try:
            encoded, target = dataset[position]
            image = probe(encoded)
            if dataset._has_mask_files and (shape := target["mask"].decode().shape) != image.size:
                sizes_differ = f"is {shape[1]}x{shape[0]}, but its image is {image.size[1]}x{image.size[0]}"
                raise ImageError(target["mask"].path, sizes_differ)
        except ImageError as error:
            problems.append(_bad_image(error))
        else:
            sizes.append(image.size)
            bands[image.name] = 3 if image.bands == 1 else image.bands  # grey goes with RGB
            queue.add(image)
    queue.flush()
    for usual, _ in Counter(bands.values()).most_common(1):
        odd = {
            name: f"it has {count} bands, where most have {usual}"
            for name, count in bands.items()
            if count != usual
        }
        problems += [Problem("bad_image", name, None, message) for name, message in odd.items()]

    columns = dataset._columns
    labels = columns.get("labels", dataset._image_labels)
    counts: Counter[str] = Counter(dict.fromkeys(dataset.classes, 0))
    if labels is not None:
        totals = np.bincount(labels) if labels.ndim == 1 else np.count_nonzero(labels, axis=0)
        for name, count in zip(dataset.classes, totals.tolist(), strict=False):
            counts[name] += count
    summary: dict[str, Any] = {"name": dataset.split, "images": len(dataset)}
    if columns:
        summary["boxes"] = len(columns["boxes"])
        summary["backgrounds"] = int((np.diff(dataset._starts) == 0).sum())
        summary |= {flag: int(columns[flag].sum()) for flag in ("difficult", "iscrowd") if flag in columns}
    summary["classes"] = dict(counts)
    summary["sizes"] = None
    if sizes:
        sizes.sort(key=lambda size: (size[0] * size[1], size))
        picks = {"smallest": sizes[0], "median": sizes[len(sizes) // 2], "largest": sizes[-1]}
        summary["sizes"] = {name: {"width": size[1], "height": size[0]} for name, size in picks.items()}
    return summary


def _listed(problems: list[Problem]) -> list[dict[str, Any]]:
    """Errors first, and each problem once: splits overlap, and read each other's files for their classes."""
    ordered = sorted(problems, key=lambda problem: problem.kind not in _ERRORS)
    unique: dict[tuple[str, int | None, str], Problem] = {}
    for problem in ordered:
        unique.setdefault((problem.path, problem.line, problem.message), problem)
    return [
        {"severity": "error" if problem.kind in _ERRORS else "warning", **asdict(problem)}
        for problem in unique.values()
    ]
