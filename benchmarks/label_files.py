"""Time to open a dataset that has a label file for each image.

    python -m benchmarks.label_files

Each measurement is a fresh process, and the files are in the page cache.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.index_scale import write_images

BOXES, CLASSES, SMALL_SHARE = 7, 20, 100
_OPEN = """
import sys, time
from gpuaug.datasets import load
start = time.perf_counter()
load(*sys.argv[1:])
print(time.perf_counter() - start)
"""
_VOC_FILE = """<annotation>
\t<folder>VOC</folder>
\t<filename>{name}.jpg</filename>
\t<size>\n\t\t<width>{width}</width>\n\t\t<height>480</height>\n\t\t<depth>3</depth>\n\t</size>
\t<segmented>0</segmented>
{objects}</annotation>
"""
_VOC_OBJECT = """\t<object>
\t\t<name>class {}</name>
\t\t<pose>Unspecified</pose>
\t\t<truncated>0</truncated>
\t\t<difficult>0</difficult>
\t\t<bndbox>
\t\t\t<xmin>{}</xmin>\n\t\t\t<ymin>{}</ymin>\n\t\t\t<xmax>{}</xmax>\n\t\t\t<ymax>{}</ymax>
\t\t</bndbox>
\t</object>
"""


def write_yolo(root: Path, count: int, rng: np.random.Generator) -> None:
    for split, size in (("train", count), ("val", count // SMALL_SHARE)):
        write_images(root / "images" / split, size)
        (labels := root / "labels" / split).mkdir(parents=True)
        for image, boxes in enumerate(rng.uniform([0.3, 0.3, 0.1, 0.1], 0.6, (size, BOXES, 4)).round(6)):
            rows = (
                " ".join(map(str, [(image + at) % CLASSES, *box])) for at, box in enumerate(boxes.tolist())
            )
            (labels / f"{image:012d}.txt").write_text("\n".join(rows) + "\n")
    (root / "set.yaml").write_text(f"train: images/train\nval: images/val\nnames: {[*range(CLASSES)]}\n")


def write_voc(root: Path, count: int, rng: np.random.Generator) -> None:
    names = [f"{image:012d}" for image in range(count + count // SMALL_SHARE)]
    write_images(root / "JPEGImages", len(names))
    (root / "Annotations").mkdir()
    for image, boxes in enumerate(
        rng.integers([0, 0, 240, 240], [200, 200, 480, 480], (len(names), BOXES, 4))
    ):
        objects = (_VOC_OBJECT.format((image + at) % CLASSES, *box) for at, box in enumerate(boxes.tolist()))
        text = _VOC_FILE.format(name=names[image], width=480 + image % 997, objects="".join(objects))
        (root / f"Annotations/{names[image]}.xml").write_text(text)
    (lists := root / "ImageSets/Main").mkdir(parents=True)
    (lists / "train.txt").write_text("\n".join(names[:count]))
    (lists / "val.txt").write_text("\n".join(names[count:]))


def seconds(root: Path, split: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _OPEN, str(root), split]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{arguments.files:,} files of {BOXES} boxes to train on, and a hundredth as many in val.")
    for name, write in (("YOLO", write_yolo), ("VOC", write_voc)):
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), arguments.files, np.random.default_rng(0))
            for split in ("train", "val"):
                runs = [seconds(Path(scratch), split) for _ in range(arguments.rounds)]
                print(f"{name:5}{split:6}{statistics.median(runs):6.2f} s", flush=True)


if __name__ == "__main__":
    main()
