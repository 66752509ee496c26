"""Finds out from a set's turned photos whether it was labelled on their stored or their upright pixels."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from gpuaug.datasets._index import ROUNDING_PIXELS, Index
from gpuaug.datasets._report import BadFile, Report, option
from gpuaug.datasets._text import read_bytes
from gpuaug.decode import jpeg
from gpuaug.decode.encoded import EncodedImage, probe
from gpuaug.decode.header import Header
from gpuaug.errors import ImageError

_SAMPLED, _HEADER_BYTES = 64, 96 << 10


def header_of(path: str) -> Header:
    """Of a JPEG, only the start is read. Raises `ImageError` or `BadFile`."""
    if frame := jpeg.read_frame(read_bytes(path, _HEADER_BYTES, only_start=True)):
        return Header(path, frame.height, frame.width, frame.orientation, True)
    return probe(EncodedImage(path))


def settle(index: Index, others: Iterable[Index], report: Report) -> None:
    """The `others` are the other splits. A turned photo that the sample misses raises when it is read."""
    sample = index.paths[:: len(index.paths) // _SAMPLED + 1]
    if not any(_turned(path for path in sample if path.lower().endswith((".jpg", ".jpeg")))):
        return
    own = [*_frames(index, report)]
    shown = {min(fits) for _, fits, _ in own if len(fits) == 1}
    doubtful = [path for path, _, is_in_doubt in own if is_in_doubt]
    for other in others if doubtful and not shown else ():
        shown |= {min(fits) for _, fits, _ in _frames(other, report) if len(fits) == 1}
    if len(shown) == 1:
        index.shown, index.in_doubt = shown.pop(), False
        return
    advice = f"pass {option('exif', True)} if they are upright, or {option('exif', False)} if as stored"
    message = f"is turned by its EXIF orientation, and the set does not show how its labels lie; {advice}"
    for path in doubtful:
        report.reject(path, BadFile(path, None, message))


def _turned(paths: Iterable[str]) -> Iterator[tuple[int, Header]]:
    for at, path in enumerate(paths):
        with suppress(ImageError, BadFile):  # It is no evidence, and raises again when it is loaded.
            if (header := header_of(path)).orientation != 1:
                yield at, header


def _frames(index: Index, report: Report) -> Iterator[tuple[str, set[bool], bool]]:
    """Each turned photo, the values of `exif` that its labels fit, and whether the set has to tell."""
    reach, is_labelled = np.zeros((len(index.paths), 2)), np.full(len(index.paths), bool(index.mask_paths))
    if objects := index.objects:
        np.maximum.at(reach, objects.owners, objects.boxes[:, :1:-1] - ROUNDING_PIXELS)
        is_labelled[objects.owners] = True
    for at, header in _turned(report.track(index.paths)):
        frames = {False: (header.height, header.width), True: header.size}
        recorded = index.sizes is not None and index.sizes[at].all() and tuple(index.sizes[at])
        size = recorded
        with suppress(ImageError, BadFile):
            size = header_of(index.mask_paths[at]).decoded_size() if index.mask_paths else size
        fits = {way for way, frame in frames.items() if (frame == size if size else all(reach[at] <= frame))}
        yield header.name, fits, is_labelled[at] and (len(fits) == 2 or not recorded)
