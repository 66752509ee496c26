"""Record what release 0.1.0 does, for the tests in this folder to compare with.

From the repository's root, with `gpuaug/` and `tests/render/cases.py` as they were in commit a94a7fe:

    python -m tests.release.record

It was run once, and its output in `0.1.0/` is committed:

- `interface.json`: the public names, signatures and bases, and the commands' flags.
- `results.json.gz`: shapes, targets and pixel signatures of everything in `runs.py`, and the pickles' reprs.
- `pickles.zip`: every chain, encoded images, and a loader and its state from within an epoch.

A failing test means that a user would see a change, so mend the code and leave the record. The script refuses
to run on other code. Kornia's steps draw with Kornia's code and shuffles come from torch's, so a new version
of either can change those results too; `interface.json` says which versions made them.
"""

import contextlib
import gzip
import json
import pickle
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import gpuaug
from tests.release import inputs, interface, recorded, runs
from tests.release.summary import summarise

COMMIT = "a94a7fe"
ROOT = Path(__file__).resolve().parents[2]


def main():
    changed = subprocess.run(
        ["git", "diff", "--quiet", COMMIT, "--", "gpuaug", "tests/render/cases.py"], cwd=ROOT
    )
    if changed.returncode or not Path(gpuaug.__file__).resolve().is_relative_to(ROOT / "gpuaug"):
        sys.exit(f"The record must be made by the code of {COMMIT}, imported from this checkout.")
    recorded.FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        folder = inputs.write_datasets(Path(name))
        pickles, pickled_results = record_pickles()
        results = {
            "alone": {name: summarise(runs.call_alone(chain)) for name, chain in runs.CHAINS.items()},
            "chains": {
                name: summarise(runs.load_chain(chain, folder)) for name, chain in runs.CHAINS.items()
            },
            "loaders": {name: summarise(runs.run_loader(name, folder)) for name in runs.LOADERS},
            **pickled_results,
        }
    recorded.RESULTS.write_bytes(gzip.compress(json.dumps(results, separators=(",", ":")).encode(), mtime=0))
    with zipfile.ZipFile(recorded.PICKLES, "w") as archive:
        for name, data in pickles.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.pickle"), data, zipfile.ZIP_DEFLATED)
    write_interface()


def record_pickles():
    """The pickles, and what this release gets from them. Paths are relative to the datasets' folder."""
    images = {
        "read-bytes": gpuaug.read(inputs.png(0)),
        "read-path": gpuaug.read("classes/cat/1.png", exif=False, max_pixels=10_000, max_bytes=20_000),
        "labelled-size": gpuaug.EncodedImage(inputs.png(3), labelled_size=inputs.SIZES[3]),
    }
    refused = {
        "over-max-pixels": gpuaug.read(inputs.png(0), max_pixels=100),
        "over-max-bytes": gpuaug.read(inputs.png(0), max_bytes=100),
        "wrong-labelled-size": gpuaug.EncodedImage(inputs.png(0), labelled_size=(5, 5)),
    }
    objects = {name: chain.transform for name, chain in runs.CHAINS.items()} | images | refused
    pickles = {name: pickle.dumps(value) for name, value in objects.items()}
    with contextlib.closing(runs.loader_in_memory()) as loader:
        list(loader)
        batches = iter(loader)
        next(batches)
        pickles |= {"loader": pickle.dumps(loader), "loader-state": pickle.dumps(loader.state_dict())}
    return pickles, {
        "reprs": {name: repr(value) for name, value in objects.items()},
        "images": {name: summarise(runs.look_at(image)) for name, image in images.items()},
        "refused images": list(refused),
        "unpickled loader": summarise(runs.two_epochs(pickle.loads(pickles["loader"]))),
        "resumed loader": summarise(runs.resume(pickle.loads(pickles["loader-state"]))),
    }


def write_interface():
    """As JSON with a line for each name."""
    sections = {
        "made with": {name: version(name) for name in ("torch", "torchvision", "kornia", "numpy")},
        "names": interface.names(),
        "commands": interface.commands(),
    }
    blocks = [
        f'"{title}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(entry)}' for key, entry in table.items())
        + "\n}"
        for title, table in sections.items()
    ]
    recorded.INTERFACE.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    main()
