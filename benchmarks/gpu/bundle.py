"""Prepare all that benchmarks/gpu_check.sh needs on a GPU machine without a network: wheels and photos."""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.gpu import dali_archives, packages
from benchmarks.gpu.packages import BUNDLE, CHECKOUT
from gpuaug.bench.options import at_least, plain_errors
from gpuaug.bench.photos import Photos, real_or_synthetic
from gpuaug.decode import probe
from gpuaug.errors import ArgumentError, UnavailableError

MIB = 2**20
# The folders of GPUAUG_TEST_DATA that gpu tests read.
TEST_SETS = ("formats", "voc100")
# More than a photo's lines in the label file take, and more than one box's.
LABEL_BYTES = 256


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu.bundle", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="PATH", help="a dataset of photos with boxes")
    add("--split", help="which of its splits (default: train, if it has several)")
    add(
        "--test-data",
        type=Path,
        default=os.environ.get("GPUAUG_TEST_DATA") or None,
        metavar="PATH",
        help="the tests' real files (default: GPUAUG_TEST_DATA; without them a few tests are skipped)",
    )
    add("--python", default="3.12", metavar="X.Y", help="the GPU machine's Python (default: 3.12)")
    add("--cuda", type=int, choices=(12, 13), default=13, help="the CUDA of its torch (default: 13)")
    add(
        "--dali",
        type=at_least(70),
        metavar="CARD",
        help="also put DALI beside the bundle, for a card of this compute capability, such as 90 for an H100",
    )
    add("--mebibytes", type=at_least(0.0), default=60.0, metavar="N", help="stay under this (default: 60)")
    add(
        "--out", type=Path, default=BUNDLE, metavar="FOLDER", help=f"(default: {BUNDLE.name} in the checkout)"
    )
    options = parser.parse_args(arguments)
    with plain_errors(parser):
        replace_bundle(options)
    for part in sorted(path for path in options.out.iterdir() if path.is_dir()):
        print(f"{size_of(part) / MIB:5.1f} MiB  {part.name}")
    print(f"{size_of(options.out) / MIB:5.1f} MiB  in all, in {options.out}")
    for part in filter(Path.exists, parts(options.out)[1:]):
        print(f"{size_of(part) / MIB:5.1f} MiB  beside it, in {part}")
    if not options.test_data:
        print("There is no --test-data, so the tests on real image files will be skipped.")


def replace_bundle(options: argparse.Namespace) -> None:
    """An earlier bundle stays until the new one is complete."""
    out = options.out
    if out.exists() and any(out.iterdir()) and not (out / "bundle.json").exists():
        raise ArgumentError(f"{out} is not a bundle, and is not empty; name another --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f"{out.name}-", dir=out.parent) as scratch:
        (fresh := Path(scratch, "bundle")).mkdir()
        with real_or_synthetic(options.data, None, options.split) as (photos, _):
            photos.require_boxes()
            fill(fresh, photos, options)
        if options.dali:
            dali_archives.pack(Path(scratch), fresh, options.python, options.dali)
        for number, (made, place) in enumerate(zip(parts(fresh), parts(out), strict=True)):
            if place.exists():
                place.rename(Path(scratch, f"earlier-{number}"))
            if made.exists():
                made.rename(place)


def parts(bundle: Path) -> list[Path]:
    """The bundle and what lies beside it. Each is small enough to travel by itself."""
    return [bundle, packages.peers_folder(bundle), *dali_archives.paths(bundle)]


def fill(folder: Path, photos: Photos, options: argparse.Namespace) -> None:
    facts = {"python": options.python, "cuda": options.cuda, "dali": options.dali, "commit": commit()}
    facts |= {"photos": "photos", "split": None}
    for name in TEST_SETS if options.test_data else ():
        shutil.copytree(options.test_data / name, folder / "test-data" / name, copy_function=shutil.copyfile)
        if photos.path.samefile(options.test_data / name):
            facts |= {"photos": f"test-data/{name}", "split": photos.split}
    for path in folder.rglob("*/"):
        path.chmod(0o755)  # A copy of a read-only folder could not be replaced later.
    try:
        packages.download(packages.requirements(options.cuda), folder / "wheels", options.python)
        for_dali = dali_archives.fetch(folder.parent, options.python) if options.dali else []
        packages.download([*packages.FOR_THE_PEERS, *for_dali], packages.peers_folder(folder), options.python)
    except subprocess.CalledProcessError as error:
        raise UnavailableError(
            f"could not prepare the wheels for Python {options.python}: {error}"
        ) from error
    (folder / "bundle.json").write_text(json.dumps(facts, indent=2) + "\n")
    room = options.mebibytes * MIB - size_of(folder)
    if room <= 0 or (facts["photos"] == "photos" and not copy_photos(photos, folder / "photos", room)):
        raise ArgumentError(
            f"--mebibytes {options.mebibytes:g} is too little: the wheels and the test data take "
            f"{size_of(folder) / MIB:.1f}, and there must be a photo"
        )


def copy_photos(photos: Photos, folder: Path, room: float) -> int:
    """As many as fit, byte for byte, with their boxes as COCO's JSON. Returns how many."""
    classes = [{"id": number, "name": name} for number, name in enumerate(photos.dataset.classes)]
    labels: dict[str, list[dict[str, Any]]] = {"images": [], "annotations": [], "categories": classes}
    room -= len(json.dumps(labels))
    (folder / "images").mkdir(parents=True)
    for number, photo in enumerate(photos.samples):
        room -= Path(photo.path).stat().st_size + LABEL_BYTES * (1 + len(photo.boxes))
        if room <= 0:
            break
        name = f"{number:04}{Path(photo.path).suffix}"
        height, width = probe(photos.dataset[number][0]).size  # the way up in which it was labelled
        shutil.copyfile(photo.path, folder / "images" / name)
        labels["images"].append({"id": number, "file_name": name, "width": width, "height": height})
        for (left, top, right, bottom), label in zip(
            photo.boxes.tolist(), photo.labels.tolist(), strict=True
        ):
            box = {"image_id": number, "category_id": label, "bbox": [left, top, right - left, bottom - top]}
            labels["annotations"].append({"id": len(labels["annotations"]), **box})
    (folder / "annotations.json").write_text(json.dumps(labels))
    return len(labels["images"])


def commit() -> str | None:
    """Noted here, because a checkout may travel without its history."""
    if not shutil.which("git"):
        return None
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=CHECKOUT, capture_output=True)
    return described.stdout.decode().strip() or None


def size_of(part: Path) -> int:
    return sum(path.stat().st_size for path in (part, *part.rglob("*")) if path.is_file())


if __name__ == "__main__":
    main()
