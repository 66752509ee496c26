"""Time and memory to open a COCO-sized dataset, beside pycocotools and at ten times the size.

    python benchmarks/index_scale.py

Each measurement is a fresh process, the two libraries take turns, and times are process CPU time without
the imports. The images are empty files, so opening any of them would fail. The large run needs about
7 GB of memory and 2 GB of disk; `--times 1` leaves it out.
"""

import argparse
import gc
import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

IMAGES, BOXES, CLASSES = 120_000, 860_000, 80
OUTLINE_POINTS = 24
_CHUNK = 100_000
_LINKS_PER_FILE = 50_000


def write_images(folder: Path, count: int) -> None:
    """Hard links, which are quicker to make than files and need no inodes."""
    folder.mkdir(parents=True)
    for image in range(count):
        path = f"{folder}/{image:012d}.jpg"
        if image % _LINKS_PER_FILE == 0:
            original = path
            Path(path).touch()
        else:
            os.link(original, path)


def write_annotations(path: Path, images: int, boxes: int, outlines: bool) -> None:
    """COCO's own fields, with the annotations in no order."""
    rng = np.random.default_rng(0)
    shapes = [
        json.dumps([shape]) for shape in rng.uniform(0, 480, (64, 2 * OUTLINE_POINTS)).round(2).tolist()
    ]
    with path.open("w") as file:
        file.write('{"images": [')
        file.writelines(
            f'{"," if image else ""}{{"file_name": "{image:012d}.jpg", '
            f'"height": 480, "width": 640, "id": {image}}}'
            for image in range(images)
        )
        file.write('], "annotations": [')
        for start in range(0, boxes, _CHUNK):
            count = min(_CHUNK, boxes - start)
            owners, labels = rng.integers(images, size=count), rng.integers(1, CLASSES + 1, size=count)
            rows = zip(
                owners.tolist(),
                labels.tolist(),
                rng.uniform(1, 240, (count, 4)).round(2).tolist(),
                strict=True,
            )
            file.writelines(
                f'{"," if at else ""}{{"segmentation": {shapes[at % 64] if outlines else "[]"}, '
                f'"area": 702.5, "iscrowd": 0, "image_id": {owner}, "bbox": {box}, '
                f'"category_id": {label}, "id": {at}}}'
                for at, (owner, label, box) in enumerate(rows, start)
            )
        categories = [{"id": label, "name": f"class {label}"} for label in range(1, CLASSES + 1)]
        file.write(f'], "categories": {json.dumps(categories)}}}')


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def measure(library: str, path: str) -> dict[str, float]:
    from pycocotools.coco import COCO

    from gpuaug.datasets import load

    before, start = resident_megabytes(), time.process_time()
    with redirect_stdout(sys.stderr):
        opened = load(path) if library == "gpuaug" else COCO(path)
    figures = {"seconds": time.process_time() - start}
    gc.collect()
    figures["held"] = resident_megabytes() - before
    figures["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6 - before
    if library == "gpuaug":
        figures["index"] = len(pickle.dumps(opened, protocol=5)) / 1e6
        positions = np.random.default_rng(0).integers(len(opened), size=20_000).tolist()
        start = time.process_time()
        for position in positions:
            opened[position]
        figures["item"] = (time.process_time() - start) / len(positions) * 1e6
    return figures


def in_turns(libraries: list[str], path: Path, rounds: int) -> dict[str, list[dict[str, float]]]:
    runs: dict[str, list[dict[str, float]]] = {library: [] for library in libraries}
    for _ in range(rounds):
        for library in libraries:
            command = [sys.executable, __file__, "--measure", library, str(path)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{library} failed with status {done.returncode}:\n{done.stderr}")
            runs[library].append(json.loads(done.stdout))
    return runs


def print_case(title: str, runs: dict[str, list[dict[str, float]]]) -> dict[str, float]:
    """Print each library's medians, and return ours."""
    medians = {
        library: {key: statistics.median(run[key] for run in each) for key in each[0]}
        for library, each in runs.items()
    }
    for library, figures in medians.items():
        cells = (
            f"{figures[key]:9.1f}" if key in figures else " " * 9 for key in ("peak", "held", "index", "item")
        )
        print(f"{title:22}{library:13}{figures['seconds']:8.2f}{''.join(cells)}", flush=True)
    if "pycocotools" in runs:
        pairs = zip(runs["gpuaug"], runs["pycocotools"], strict=True)
        ratios = sorted(ours["seconds"] / theirs["seconds"] for ours, theirs in pairs)
        print(
            f"{'':22}{'time ratio':13}{statistics.median(ratios):8.2f}  ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )
    return medians["gpuaug"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--times", type=int, default=10, help="the size of the large run")
    parser.add_argument("--fraction", type=float, default=1.0, help="shrink every run, for a quick try")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return

    images, boxes, times = int(IMAGES * arguments.fraction), int(BOXES * arguments.fraction), arguments.times
    print(f"1x is {images:,} images and {boxes:,} boxes. Memory is in MB, above what the imports take.")
    print(f"{'':35}{'open, s':>8}{'peak':>9}{'held':>9}{'index':>9}{'item, us':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "instances.json")
        write_images(Path(scratch, "images"), images)
        for title, outlines in (("1x, with outlines", True), ("1x, boxes only", False)):
            write_annotations(path, images, boxes, outlines)
            small = print_case(title, in_turns(["gpuaug", "pycocotools"], path, arguments.rounds))
    if times > 1:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "instances.json")
            write_images(Path(scratch, "images"), times * images)
            write_annotations(path, times * images, times * boxes, outlines=False)
            large = print_case(f"{times}x, boxes only", in_turns(["gpuaug"], path, arguments.rounds))
        growth = "".join(f"{large[key] / small[key]:9.1f}" for key in ("peak", "held", "index", "item"))
        print(f"{'':22}{'over 1x':13}{large['seconds'] / small['seconds']:8.1f}{growth}")


if __name__ == "__main__":
    main()
