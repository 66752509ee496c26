"""A batch's samples, and their way from files to pixels on the device."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.decode import DecodedCache, Decoder, EncodedImage, Header, Probed, probe
from gpuaug.errors import ImageError, InputError
from gpuaug.loader.engine import Lane
from gpuaug.loader.fetch import unroute
from gpuaug.loader.items import as_encoded, image_of, rest_of
from gpuaug.plan.program import Pass
from gpuaug.render.execute import Sources
from gpuaug.transforms._images import as_image

DECODED_BYTES = {"cpu": 256 << 20, "cuda": 1 << 30}
"""The most that a lane holds decoded at once, unless one output image needs more by itself."""


@dataclass(slots=True)
class Sample:
    index: Any
    position: int
    item: Any = None
    rest: Any = None
    route: int = 0
    header: Any = None
    encoded: EncodedImage | None = None
    pixels: Tensor | None = None
    reduction: int = 1
    key: Hashable = None
    error: ImageError | None = None

    def open(self, fetched: Any, cache: DecodedCache | None) -> None:
        """Find the image in the item, and learn its size."""
        if isinstance(fetched, ImageError):
            raise fetched
        self.item, self.route = unroute(fetched)
        if type(item := self.item) is tuple and len(item) == 2 and type(item[0]) is EncodedImage:
            # The usual case, without the general one's checks.
            self.encoded, self.rest = item[0], {1: item[1]}
        else:
            self._take_apart()
        if self.encoded is not None:
            self.key = None if cache is None else cache.key(self.encoded)
            if cache is not None and (entry := cache.get(self.key)):
                self.header, self.pixels, self.reduction = entry
            else:
                self.header = probe(self.encoded)

    def _take_apart(self) -> None:
        name = f"sample {self.position} of the epoch" if self.index is None else f"sample {self.index}"
        self.rest, image = rest_of(self.item, name), image_of(self.item)
        try:
            self.encoded = as_encoded(image)
            if self.encoded is None:
                self.pixels = as_image(image).detach()
                self.header = Header(name, self.pixels.shape[1], self.pixels.shape[2], 1, False)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error

    def reduce(self, detail_needed: float) -> None:
        """Decode at the smallest scale that still has the detail that the chain keeps."""
        reduction = next(
            k for k in (8, 4, 2, 1) if k == 1 or (self.header.is_jpeg and k * detail_needed <= 1)
        )
        if self.encoded is not None and self.pixels is not None and reduction != self.reduction:
            self.header, self.pixels = probe(self.encoded), None  # cached for another transform
        self.reduction = reduction

    @property
    def bytes_to_decode(self) -> int:
        return (
            0 if self.pixels is not None else 3 * self.header.height * self.header.width // self.reduction**2
        )


def decode(samples: Sequence[Sample], decoder: Decoder, cache: DecodedCache | None) -> list[Tensor | None]:
    """Each sample's pixels, or `None` with the sample's `error` set."""
    headers: list[Probed] = [sample.header for sample in samples]
    results: list[Tensor | None] = []
    for sample, result in zip(samples, decoder.decode(headers, [s.reduction for s in samples]), strict=True):
        if isinstance(result, ImageError):
            sample.error = result
        elif cache is not None:
            cache.put(sample.key, sample.header, result, sample.reduction)
        results.append(None if isinstance(result, ImageError) else result)
    return results


def upload(samples: Sequence[Sample], device: torch.device) -> None:
    """Send the images that came decoded to the device, in one copy for each dtype."""
    groups: dict[torch.dtype, list[tuple[Sample, Tensor]]] = {}
    for sample in samples:
        if sample.pixels is not None and sample.encoded is None:
            pixels = sample.pixels.float() if sample.pixels.dtype == torch.float64 else sample.pixels
            sample.pixels = pixels if pixels.is_cpu else _cuda.upload(pixels, device)
            if sample.pixels.device != device:
                groups.setdefault(pixels.dtype, []).append((sample, pixels))
    for dtype, members in groups.items():
        lengths = [pixels.numel() for _, pixels in members]
        staged = _cuda.staging(sum(lengths) * dtype.itemsize, device).view(dtype)
        for (_, pixels), slot in zip(members, staged.split_with_sizes(lengths), strict=True):
            slot.view(pixels.shape).copy_(pixels)
        for (sample, pixels), slot in zip(
            members, _cuda.upload(staged, device).split_with_sizes(lengths), strict=True
        ):
            sample.pixels = slot.view(pixels.shape)


class UndecodableError(Exception):
    """A sample failed to decode after its batch was planned."""


class DecodedInParts(Sources):
    """For a batch too large to hold decoded: each pass decodes and draws a few images at a time."""

    def __init__(
        self, samples: Sequence[Sample], lane: Lane, cache: DecodedCache | None, budget: int
    ) -> None:
        super().__init__([sample.pixels for sample in samples])
        self._samples, self._lane, self._cache, self._budget = samples, lane, cache, budget

    def serve(self, job: Pass) -> Iterator[tuple[int, int]]:
        for start, stop, numbers in self._parts(job):
            if numbers:
                wanted = [self._samples[number] for number in numbers]
                self._hold(numbers, decode(wanted, self._lane.decoder, self._cache))
                if any(sample.error for sample in wanted):
                    raise UndecodableError
            yield start, stop
            self._hold(numbers, [None] * len(numbers))

    def _hold(self, numbers: list[int], images: Sequence[Tensor | None]) -> None:
        for number, image in zip(numbers, images, strict=True):
            self.images[number] = image

    def _parts(self, job: Pass) -> Iterator[tuple[int, int, list[int]]]:
        costs = {number: s.bytes_to_decode for number, s in enumerate(self._samples) if s.pixels is None}
        start, held = 0, set[int]()
        for index, sources in enumerate(np.split(job.source, job.first[1:-1])):
            needed = costs.keys() & sources.tolist()
            if held and sum(costs[number] for number in held | needed) > self._budget:
                yield start, index, sorted(held)
                start, held = index, set()
            held |= needed
        yield start, len(job), sorted(held)
