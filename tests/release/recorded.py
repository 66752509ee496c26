"""Where the record is kept, and how it is read. `record.py` writes it."""

import functools
import gzip
import json
import pickle
import zipfile
from pathlib import Path

FOLDER = Path(__file__).parent / "0.1.0"
INTERFACE, RESULTS, PICKLES = FOLDER / "interface.json", FOLDER / "results.json.gz", FOLDER / "pickles.zip"


@functools.cache
def interface():
    return json.loads(INTERFACE.read_text())


@functools.cache
def results():
    return json.loads(gzip.decompress(RESULTS.read_bytes()))


def unpickle(name):
    with zipfile.ZipFile(PICKLES) as archive:
        return pickle.loads(archive.read(f"{name}.pickle"))
