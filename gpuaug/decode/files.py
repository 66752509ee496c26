"""What a decoder is given: screened files, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuaug.decode import jpeg
from gpuaug.decode.header import Probed


@dataclass(frozen=True)
class Files:
    number: np.ndarray  # (N,) each image's number among the `Pixels` that it is decoded into
    name: Sequence[str]
    data: Sequence[Any]  # bytes, or views of shared memory
    size: np.ndarray  # (N, 2) width and height, as stored
    is_bare: np.ndarray  # (N,) see `Probed`
    reduction: np.ndarray  # (N,) 1, or for a JPEG also 2, 4 or 8
    stands_in: np.ndarray  # (N,) see `Probed`
    bands: np.ndarray  # (N,) likewise
    itemsize: np.ndarray  # (N,) likewise
    region: np.ndarray | None = None  # (N, 4) the xyxy part that is needed; a decoder may give more

    @classmethod
    def of(cls, images: Sequence[Probed], reductions: Sequence[int] | None = None) -> "Files":
        return cls(
            np.arange(len(images)),
            [image.name for image in images],
            [image.data for image in images],
            np.array([(image.width, image.height) for image in images], np.int64).reshape(-1, 2),
            np.array([image.is_bare for image in images], bool),
            np.ones(len(images), np.int64) if reductions is None else np.array(reductions, np.int64),
            *np.array([(i.stands_in, i.bands, i.itemsize) for i in images], np.int64).reshape(-1, 3).T,
        )

    def __len__(self) -> int:
        return len(self.number)

    @property
    def decoded_size(self) -> np.ndarray:
        return -(-self.size // self.reduction[:, None])

    @property
    def decoded_bytes(self) -> np.ndarray:
        size = self.decoded_size
        return size[:, 0] * size[:, 1] * self.bands * self.itemsize

    def only(self, chosen: np.ndarray) -> "Files":
        if np.count_nonzero(chosen) == len(chosen):
            return self
        rows = np.flatnonzero(chosen)
        name, data = ([column[row] for row in rows.tolist()] for column in (self.name, self.data))
        arrays = {key: column[rows] for key, column in vars(self).items() if isinstance(column, np.ndarray)}
        return Files(name=name, data=data, **arrays)

    def probed(self, row: int) -> Probed:
        width, height = self.size[row].tolist()
        data = bytes(self.data[row])
        header = (self.name[row], height, width, 1, data.startswith(jpeg.MAGIC))
        facts = {
            name: getattr(self, name).item(row) for name in ("is_bare", "stands_in", "bands", "itemsize")
        }
        return Probed(*header, data, **facts)
