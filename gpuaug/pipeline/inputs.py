"""A batch before it is planned: its images, known by their headers, and its targets."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from gpuaug.decode import Files, Probed
from gpuaug.errors import InputError
from gpuaug.targets.table import Table

# What a sample's targets count for if they hold objects of any kind, such as arrays or open files.
_UNKNOWN_BYTES = 256 << 10


@dataclass(frozen=True)
class Inputs:
    """Columns with a row for each sample. An image is a file's bytes, an entry of the cache, or a tensor."""

    slot: np.ndarray  # (N,) its place in the batch as it was sampled, which decides its draws
    route: np.ndarray  # (N,) which of several joined datasets it is from
    size: np.ndarray  # (N, 2) width and height, as stored
    orientation: np.ndarray  # (N,)
    is_jpeg: np.ndarray  # (N,)
    is_bare: np.ndarray  # (N,) see `Probed`
    reduction: np.ndarray  # (N,) the scale at which it is decoded is 1 / this
    entry: np.ndarray  # (N,) in the cache, or -1
    stands_in: np.ndarray  # (N,) see `Probed`
    bands: np.ndarray  # (N,) likewise
    itemsize: np.ndarray  # (N,) likewise, so 4 for all floats
    name: list[str]
    index: list[Any]  # in the dataset, if it is wanted and known
    key: list[bytes]  # what the cache knows it by
    file: list[Any]  # empty unless it is to be decoded
    tensors: dict[int, Tensor]  # by row, the images that came decoded
    targets: Table | None

    @classmethod
    def of(
        cls,
        images: Sequence[Probed | tuple[str, Tensor]],
        targets: Table | None,
        slots: Sequence[int] | None = None,
        routes: Sequence[int] | int = 0,
    ) -> "Inputs":
        """A decoded image comes with the name by which errors call it."""
        tensors = {row: image[1] for row, image in enumerate(images) if isinstance(image, tuple)}
        headers = [_header(*image) if isinstance(image, tuple) else image for image in images]
        facts = [
            (
                h.width,
                h.height,
                h.orientation,
                h.is_jpeg,
                h.is_bare,
                h.reduction,
                h.entry,
                h.stands_in,
                h.bands,
                h.itemsize,
            )
            for h in headers
        ]
        columns = np.fromiter(itertools.chain.from_iterable(facts), np.int64).reshape(-1, 10)
        orientation, is_jpeg, is_bare, reduction, entry, stands_in, bands, itemsize = columns[:, 2:].T.copy()
        return cls(
            np.arange(len(images)) if slots is None else np.array(slots, np.int64),
            np.full(len(images), routes, np.int64),
            columns[:, :2].copy(),
            orientation,
            is_jpeg > 0,
            is_bare > 0,
            reduction,
            entry,
            stands_in,
            bands,
            itemsize,
            [header.name for header in headers],
            [None] * len(images),
            [header.key for header in headers],
            [header.data for header in headers],
            tensors,
            targets,
        )

    @classmethod
    def joined(cls, parts: Sequence["Inputs"]) -> "Inputs":
        """The images of all, without targets."""
        columns = zip(*(part._columns().values() for part in parts), strict=True)
        joined: list[Any] = [
            [*itertools.chain(*c)] if type(c[0]) is list else np.concatenate(c) for c in columns
        ]
        starts = itertools.accumulate(map(len, parts), initial=0)
        pairs = zip(parts, starts, strict=False)
        tensors = {start + row: image for part, start in pairs for row, image in part.tensors.items()}
        return cls(**dict(zip(parts[0]._columns(), joined, strict=True)), tensors=tensors, targets=None)

    def __len__(self) -> int:
        return len(self.slot)

    @property
    def channels(self) -> int:
        """Grey counts as RGB, unless all the images are grey tensors."""
        if not np.count_nonzero(self.bands != 3):
            return 3
        counts = np.where(self.bands == 1, 3, self.bands)
        if (other := int((counts != counts[0]).argmax())) > 0:
            first, second = (f"{self.name[row]} has {self.bands[row]}" for row in (0, other))
            raise InputError(f"the images of a batch must have as many bands, but {first} and {second}")
        return int(self.bands.max() if len(self.tensors) == len(self) else counts[0])

    @property
    def is_float(self) -> np.ndarray:
        return self.itemsize == 4

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds. It goes by the pixels, so a cache does not change it."""
        tensors = (*self.tensors.values(), *(self.targets.tensors() if self.targets else ()))
        unknown = 0 if self.targets is None or self.targets.is_flat else len(self) * _UNKNOWN_BYTES
        halves = np.where(
            (depth := self.bands * self.itemsize) == 3, 1, 2 * depth
        )  # only photos compress well
        halves[list(self.tensors)] = 1
        files = int(self.size[:, 0] * self.size[:, 1] @ halves) // 2
        return files + sum(t.numel() * t.itemsize for t in tensors) + unknown

    def take(self, rows: np.ndarray) -> "Inputs":
        listed = rows.tolist()
        taken: dict[str, Any] = {
            name: [column[row] for row in listed] if type(column) is list else column[rows]
            for name, column in self._columns().items()
        }
        tensors = {new: self.tensors[row] for new, row in enumerate(listed) if row in self.tensors}
        return Inputs(**taken, tensors=tensors, targets=self.targets and self.targets.take(rows))

    def files(self, regions: np.ndarray | None = None) -> Files:
        """Every row as if it were a file, numbered by row."""
        columns = (
            self.name,
            self.file,
            self.size,
            self.is_bare,
            self.reduction,
            self.stands_in,
            self.bands,
            self.itemsize,
        )
        return Files(np.arange(len(self)), *columns, regions)

    def _columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if name not in ("tensors", "targets")}


def _header(name: str, image: Tensor) -> Probed:
    (bands, height, width), itemsize = image.shape, 4 if image.is_floating_point() else image.itemsize
    return Probed(name, height, width, 1, False, b"", bands=bands, itemsize=itemsize)
