"""What each release stored, and what it made of that. A release's folder is named after its commit."""

import functools
import gzip
import json
import pickle
import zipfile
from pathlib import Path

FOLDER = Path(__file__).parent
RESULTS, PICKLES = "results.json.gz", "pickles.zip"
RELEASES = ("a94a7fe", "b2587fc")


@functools.cache
def results(release):
    return json.loads(gzip.decompress((FOLDER / release / RESULTS).read_bytes()))


def unpickle(release, name):
    with zipfile.ZipFile(FOLDER / release / PICKLES) as archive:
        return pickle.loads(archive.read(f"{name}.pickle"))


def entries(section):
    """`(release, name)` for all that the releases recorded in one section of their results."""
    return [(release, name) for release in RELEASES for name in results(release).get(section, ())]
