"""Store this commit's pickles and loader states, with what they give, for later releases to open.

    python -m tests.release.record

Run it on a release, add the new folder to `recorded.RELEASES`, and never write that folder again. Kornia's
steps draw with Kornia's code and shuffles come from torch's, so the results name the versions that made them.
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

from tests.release import inputs, recorded, runs
from tests.release.summary import summarise


def main():
    if subprocess.run(["git", "diff", "--quiet", "HEAD", "--", "gpuaug"]).returncode:
        sys.exit("Commit the changes in gpuaug/ first: the record is named after its commit.")
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], text=True).strip()
    with tempfile.TemporaryDirectory() as name:
        pickles, results = record(inputs.write_datasets(Path(name)))
    (folder := recorded.FOLDER / commit).mkdir()
    text = json.dumps(results, separators=(",", ":"))
    (folder / recorded.RESULTS).write_bytes(gzip.compress(text.encode(), mtime=0))
    with zipfile.ZipFile(folder / recorded.PICKLES, "w") as archive:
        for name, data in pickles.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.pickle"), data, zipfile.ZIP_DEFLATED)


def record(folder):
    chains = {name: runs.chain_named(name) for name in (*runs.CHAINS, *runs.TRANSLATED)}
    pickles = {name: pickle.dumps(chain.transform) for name, chain in chains.items()}
    states = {name: runs.state_within_an_epoch(name, folder) for name in runs.RESUMED}
    pickles |= {f"state-{name}": pickle.dumps(state) for name, state in states.items()}
    with contextlib.closing(runs.loader_in_memory()) as loader:
        list(loader)
        next(iter(loader))
        pickles |= {"loader": pickle.dumps(loader), "loader-state": pickle.dumps(loader.state_dict())}
    return pickles, {
        "made with": {name: version(name) for name in ("torch", "torchvision", "kornia", "numpy")},
        "alone": {name: summarise(runs.call_alone(chain)) for name, chain in chains.items()},
        "states": {name: summarise(runs.run_loader(name, folder, state)) for name, state in states.items()},
        "unpickled loader": summarise(runs.two_epochs(pickle.loads(pickles["loader"]))),
        "resumed loader": summarise(runs.resume(pickle.loads(pickles["loader-state"]))),
    }


if __name__ == "__main__":
    main()
