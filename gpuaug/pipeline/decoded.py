"""From a batch's inputs to its pixels on the device: uploaded, taken from the cache, or decoded."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.decode import DecodedCache, Decoder, Files, Header
from gpuaug.errors import ImageError
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.parts import within_budget
from gpuaug.pipeline.pictures import all_images
from gpuaug.pixels import Pixels
from gpuaug.plan.program import Pass

DECODED_BYTES = {"cpu": 256 << 20, "cuda": 1 << 30}
"""The most that a device worker holds decoded at once, unless one image needs more by itself."""


@dataclass(frozen=True)
class DecodeContext:
    """What provides pixels. The defaults are for a transform called alone, which leaves all where it is.

    Attributes:
        decoder: Called only when there is a file to decode.
        takes_regions: Whether the renderer can draw from a part of an image.
    """

    device: torch.device | None = None
    decoder: Callable[[], Decoder] | None = None
    cache: DecodedCache | None = None
    takes_regions: bool = False

    @property
    def budget(self) -> float:
        return math.inf if self.device is None else DECODED_BYTES.get(self.device.type, DECODED_BYTES["cpu"])


class UndecodableError(Exception):
    """Files that passed the header screen have failed to decode. `errors` has them by row."""

    def __init__(self, errors: dict[int, ImageError]) -> None:
        self.errors = errors


class DecodedImages:
    """A batch's own images. All are in `pixels`, unless that would exceed the budget.

    Attributes:
        waiting: The files that `serve` decodes a few at a time instead.
    """

    def __init__(self, inputs: Inputs, decoding: DecodeContext, regions: np.ndarray | None = None) -> None:
        inputs = all_images(inputs)
        self.decoding, self._inputs = decoding, inputs
        self.pixels, self._first_row = Pixels(len(inputs)), 0
        self.waiting: Files | None = None
        if inputs.tensors:
            images = list(inputs.tensors.values())
            images = images if decoding.device is None else _uploaded(images, decoding.device)
            self.pixels.put(np.array(list(inputs.tensors)), images)
        if decoding.cache is not None:
            self._take_from(decoding.cache)
        files = inputs.files(regions if decoding.takes_regions and decoding.cache is None else None)
        if inputs.tensors or decoding.cache is not None:
            files = files.only(self.pixels.lacks(files.number))
        if len(files):
            if files.decoded_bytes.sum() <= decoding.budget:
                self._decode(files, self.pixels)
            else:
                self.waiting = files

    def take(self, rows: np.ndarray) -> "DecodedImages":
        """A range of the images. Errors still name the whole batch's rows."""
        part = copy.copy(self)
        part.pixels, part._first_row = self.pixels.take(rows), self._first_row + int(rows[0])
        if self.waiting is not None:
            files = self.waiting.only(np.isin(self.waiting.number, rows))
            part.waiting = replace(files, number=files.number - rows[0]) if len(files) else None
        return part

    def serve(self, job: Pass, images: Pixels) -> Iterator[tuple[int, int, Pixels]]:
        if (files := self.waiting) is None:
            yield 0, len(job), images
            return
        costs = dict(zip(files.number.tolist(), files.decoded_bytes.tolist(), strict=True))
        for start, stop, numbers in within_budget(job, costs, self.decoding.budget):
            held = images.take(np.arange(len(images)))
            if numbers:
                self._decode(files.only(np.isin(files.number, numbers)), held)
            yield start, stop, held

    def _take_from(self, cache: DecodedCache) -> None:
        inputs, entry = self._inputs, self._inputs.entry.copy()
        # Another batch may have brought an image in since this one's file was read.
        for row in np.flatnonzero(entry < 0).tolist():
            listing = cache.catalogue.listings.get(inputs.key[row])
            if listing is not None and listing.reduction == inputs.reduction[row]:
                entry[row] = listing.entry
        if len(rows := np.flatnonzero(entry >= 0)):
            cache.get(entry[rows], self.pixels, rows)

    def _decode(self, files: Files, pixels: Pixels) -> None:
        assert self.decoding.decoder is not None
        if errors := self.decoding.decoder().decode_into(pixels, files):
            raise UndecodableError({self._first_row + number: error for number, error in errors.items()})
        if (cache := self.decoding.cache) is None:
            return
        inputs = self._inputs
        for number in files.number[files.decoded_bytes <= cache.budget - cache.nbytes].tolist():
            row = self._first_row + number
            (width, height), orientation = inputs.size[row].tolist(), int(inputs.orientation[row])
            header = Header(inputs.name[row], height, width, orientation, bool(inputs.is_jpeg[row]))
            cache.put(inputs.key[row], header, pixels[number], int(inputs.reduction[row]))


def _uploaded(images: list[Tensor], device: torch.device) -> list[Tensor]:
    """Images that came decoded, on the device, by one copy for each dtype."""
    images = [image.float() if image.dtype == torch.float64 else image for image in images]
    images = [image if image.is_cpu else _cuda.upload(image, device) for image in images]
    away: dict[torch.dtype, list[int]] = {}
    for row, image in enumerate(images):
        if image.device != device:
            away.setdefault(image.dtype, []).append(row)
    for dtype, rows in away.items():
        lengths = [images[row].numel() for row in rows]
        staged = _cuda.staging(sum(lengths) * dtype.itemsize, device).view(dtype)
        for row, slot in zip(rows, staged.split_with_sizes(lengths), strict=True):
            slot.view(images[row].shape).copy_(images[row])
        for row, slot in zip(rows, _cuda.upload(staged, device).split_with_sizes(lengths), strict=True):
            images[row] = slot.view(images[row].shape)
    return images
