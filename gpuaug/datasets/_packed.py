"""Byte strings in two arrays: a list would be copied into each forked worker as its items are touched."""

from collections.abc import Sequence

import numpy as np


class Packed:
    def __init__(self, items: Sequence[bytes]) -> None:
        self.data = b"".join(items)
        self.offsets = np.zeros(len(items) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=self.offsets[1:])

    def __getitem__(self, position: int) -> bytes:
        return self.data[self.offsets.item(position) : self.offsets.item(position + 1)]
