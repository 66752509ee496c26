"""What a loader with one worker costs the training process: `python -m benchmarks.against.host_cost OTHER`.

The images are 16x16, in files padded to a photo's size, so the pixels cost nearly nothing, as on a GPU. The
figure is the CPU time of the training process's Python threads for one batch.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.against.process import started
from benchmarks.against.versions import Version, source_of
from benchmarks.markdown import table
from benchmarks.sections.start import CHECKOUT
from gpuaug.bench.options import at_least, plain_errors
from gpuaug.bench.report import times, with_range
from gpuaug.bench.timing import ratio, spread

ROWS = [("tiny_yolo", 18), ("tiny_yolo", 64), ("tiny_yolo", 256), ("deit", 64)]
IMAGES = 1024
_CORNERS = "<xmin>2</xmin><ymin>2</ymin><xmax>12</xmax><ymax>13</ymax>"
_OBJECT = f"<object><name>a</name><bndbox>{_CORNERS}</bndbox></object>"
_LABELS = f"<annotation><size><width>16</width><height>16</height></size>{_OBJECT * 3}</annotation>"


def write_thumbnails(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(IMAGES):
        image = Image.fromarray(rng.integers(0, 255, (16, 16, 3), np.uint8))
        image.save(folder / f"{number}.jpg", comment=b" " * 60_000)
        (folder / f"{number}.xml").write_text(_LABELS)


def measure(versions: list[Version], folder: Path, turns: int) -> list[list[str]]:
    figures: dict[tuple[tuple[str, int], int], list[float]] = {}
    with ExitStack() as stack:
        processes = [stack.enter_context(started(version)) for version in versions]
        for turn in range(turns):
            for row in ROWS:
                for side, process in [*enumerate(processes)][:: -1 if turn % 2 else 1]:
                    cost = process.ask("host_cost", path=str(folder), chain=row[0], batch_size=row[1])
                    figures.setdefault((row, side), []).append(cost)
    rows = []
    for row in ROWS:
        this, other = (spread(figures[row, side]) for side in (0, 1))
        costs = [with_range(each, "{:.2f}".format) for each in (this, other)]
        rows.append([f"{row[0]}, batch {row[1]}", *costs, with_range(ratio(this, other), times)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.against.host_cost", description=__doc__)
    parser.add_argument("other", metavar="COMMIT_OR_FOLDER")
    parser.add_argument("--turns", type=at_least(1), default=7, metavar="N", help="(default: 7)")
    options = parser.parse_args()
    with plain_errors(parser), tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "thumbnails")).mkdir()
        write_thumbnails(folder)
        other = source_of(options.other, CHECKOUT, Path(scratch, "other"))
        versions = [Version("this checkout", CHECKOUT.resolve(), 1), Version(options.other, other, 1)]
        rows = measure(versions, folder, options.turns)
    print(table(["ms a batch", *(version.label for version in versions), "ratio"], rows))


if __name__ == "__main__":
    main()
