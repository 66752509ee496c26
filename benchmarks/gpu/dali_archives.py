"""DALI for a machine without a network: two archives beside the bundle, each small enough to travel.

Most of DALI is GPU code for other cards. That is replaced by zeros, which compress to nothing, so that no
address in a library moves.
Only the standard library is imported here, because `unpack` runs before the rest can be.
"""

import email
import lzma
import mmap
import shutil
import struct
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import packages

MOST_BYTES = 64 * 2**20
# DALI's build for CUDA 12 also runs beside a torch for CUDA 13. Only JPEGs are decoded on the GPU.
LIBRARIES = ("nvidia-nvimgcodec-cu12", "nvidia-nvjpeg-cu12", "nvidia-cuda-runtime-cu12")
FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 5, "dict_size": 128 * 2**20}]

FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
MACHINE_CODE = 2


class Build(NamedTuple):
    """One build of some kernels: machine code for an architecture, or PTX."""

    kind: int
    architecture: int
    entry: bytes


def paths(bundle: Path) -> tuple[Path, Path]:
    """The archives of DALI, and of the libraries that it needs."""
    return Path(f"{bundle}-dali.tar.xz"), Path(f"{bundle}-dali-libraries.tar.xz")


def fetch(scratch: Path, python: str) -> list[str]:
    """Put the contents of both archives in `scratch`. Returns the Python packages that DALI needs."""
    (requirement,) = (line for line in packages.declared() if line.startswith("nvidia-dali"))
    _extract([requirement.partition(";")[0]], scratch / "dali", python)
    (metadata,) = scratch.glob("dali/*.dist-info/METADATA")
    needs = email.message_from_string(metadata.read_text()).get_all("Requires-Dist")
    pinned = {packages.name_of(line): line.replace("[all]", "") for line in needs}
    _extract([pinned.get(name, name) for name in LIBRARIES], scratch / "libraries", python)
    return [line for name, line in pinned.items() if packages.is_small(name)]


def pack(scratch: Path, bundle: Path, python: str, card: int) -> None:
    """Write what was fetched as the archives for this compute capability. It takes minutes."""
    for folder, path in zip((scratch / "dali", scratch / "libraries"), paths(bundle), strict=True):
        _slim(folder, python, card)
        with lzma.open(path, "wb", filters=FILTERS) as file, tarfile.open(fileobj=file, mode="w|") as archive:
            archive.add(folder, ".")
        if (size := path.stat().st_size) >= MOST_BYTES:
            raise OSError(f"{path.name} has {size / 2**20:.1f} MiB, which is too much to travel")


def unpack(bundle: Path, site: Path) -> None:
    for path in paths(bundle):
        with tarfile.open(path, "r|xz") as archive:
            archive.extractall(site, filter="data")


def _extract(wanted: list[str], folder: Path, python: str) -> None:
    packages.download(wanted, wheels := folder.with_suffix(".wheels"), python, follows=False)
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as contents:
            contents.extractall(folder)


def _slim(folder: Path, python: str, card: int) -> None:
    for headers in list(folder.glob("nvidia/*/include")):
        shutil.rmtree(headers)
    for library in list(folder.rglob("*.so*")):
        if ".cpython-" in library.name and f".cpython-{python.replace('.', '')}-" not in library.name:
            library.unlink()
            continue
        if library.name.startswith("libdali"):
            subprocess.run(["strip", library], check=True)
        with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            drop_other_cards(data, card)


def drop_other_cards(data: mmap.mmap | bytearray, card: int) -> None:
    """In an ELF library, zero the GPU code that a card of this compute capability would never load."""
    for name, section in _sections(data):
        for start, body in _fatbins(data, section) if name in (b".nv_fatbin", b"__nv_relfatbin") else ():
            # Only a linker reads the second section.
            kept = _needed(list(_builds(bytes(data[body]))), card) if name == b".nv_fatbin" else []
            entries = b"".join(build.entry for build in kept)
            data[body] = entries.ljust(body.stop - body.start, b"\0")
            struct.pack_into("<Q", data, start + 8, len(entries))


def _needed(builds: list[Build], card: int) -> list[Build]:
    """A card runs machine code of its major version, up to its minor one. Without any, it compiles PTX."""
    fitting = [
        each for each in builds if each.kind == MACHINE_CODE and card // 10 * 10 <= each.architecture <= card
    ]
    best = max((each.architecture for each in fitting), default=None)
    return [each for each in fitting if each.architecture == best] or builds


def _sections(data: mmap.mmap | bytearray) -> Iterator[tuple[bytes, slice]]:
    table, size, count, names_index = struct.unpack_from("<Q10xHHH", data, 0x28)
    headers = [struct.unpack_from("<I20xQQ", data, table + index * size) for index in range(count)]
    for name, start, length in headers:
        name += headers[names_index][1]
        yield bytes(data[name : data.find(b"\0", name)]), slice(start, start + length)


def _fatbins(data: mmap.mmap | bytearray, section: slice) -> Iterator[tuple[int, slice]]:
    """Where each fat binary's header starts, and where its entries lie."""
    end = section.start
    while (start := data.find(FATBIN_MAGIC, end, section.stop)) >= 0:
        header, length = struct.unpack_from("<6xHQ", data, start)
        yield start, slice(start + header, end := start + header + length)


def _builds(entries: bytes) -> Iterator[Build]:
    at = 0
    while at < len(entries):
        kind, header, length, architecture = struct.unpack_from("<H2xIQ12xI", entries, at)
        yield Build(kind, architecture, entries[at : (at := at + header + length)])
