"""Which images a cache holds. Workers keep a copy, so that they do not read those files again."""

from typing import NamedTuple

import numpy as np

from gpuaug._shared_memory import Block

KEY_BYTES = 16
_ROW = np.dtype([("key", f"V{KEY_BYTES}"), ("listing", np.int32, (8,))])
# Workers read the files of any later entries, though these are still not decoded again.
_MOST_SHARED = 1 << 22


class Listing(NamedTuple):
    entry: int
    height: int
    width: int
    orientation: int
    is_jpeg: int
    reduction: int
    bands: int
    itemsize: int


class Catalogue:
    """It only ever grows, so a copy catches up by reading the rows that are new to it."""

    def __init__(self, capacity: int) -> None:
        self.listings: dict[bytes, Listing] = {}
        self._capacity = min(capacity, _MOST_SHARED)
        self._block: Block | None = None

    def add(self, key: bytes, listing: Listing) -> None:
        if self._block is not None and listing.entry < self._capacity:
            self._block.bytes.view(_ROW)[listing.entry] = (key, listing)
        self.listings[key] = listing

    def share(self) -> Block:
        """For `Copy`. No other thread may be adding."""
        if self._block is None:
            self._block = Block.of(max(self._capacity, 1) * _ROW.itemsize)
            for key, listing in self.listings.items():
                self.add(key, listing)
        return self._block


class Copy:
    """A worker's copy of a catalogue."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._listings: dict[bytes, Listing] = {}

    def up_to(self, count: int) -> dict[bytes, Listing]:
        """The listings, given that the catalogue had `count` when it last sent word."""
        rows = self._block.bytes.view(_ROW)[len(self._listings) : count]
        listings = (Listing(*numbers) for numbers in rows["listing"].tolist())
        self._listings.update(zip(rows["key"].tolist(), listings, strict=True))
        return self._listings
