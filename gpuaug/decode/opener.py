"""Undecoded images' headers and bytes: each file read once, and many at a time if that helps."""

import contextvars
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from gpuaug.decode.catalogue import Listing
from gpuaug.decode.encoded import EncodedImage, identity, name_of, probe, probe_for_size
from gpuaug.decode.header import Probed

_MOST_REMEMBERED_BYTES = 256 << 20

# Threads only cost time where a file comes from memory or a local disk, in well under this many seconds.
_SLOW_READ = 0.0003
# Reads are slow once they have overrun that by this much in all. A single one counts for only part of it,
# because a thread may also stall for the GIL or for a core.
_OVERRUN, _MOST_A_READ = 0.03, 0.012
_READING_THREADS = 32


class Opener:
    """Serves one batch. `listings` are those of the cache, if there is one."""

    def __init__(self, listings: Mapping[bytes, Listing] | None) -> None:
        self._listings = listings
        self._remembered: dict[EncodedImage, Probed] = {}
        self._remembered_bytes = 0

    def open(self, image: EncodedImage) -> Probed:
        """For an image that is cached, the result names its `entry` and has no `data`."""
        if self._remembered and image in self._remembered:
            return self._remembered[image]
        if self._listings is None:
            return probe(image)
        if (listing := self._listings.get(key := identity(image))) is None:
            (probed := probe(image)).key = key
            return probed
        entry, height, width, orientation, is_jpeg, reduction, bands, itemsize = listing
        header = (name_of(image), height, width, orientation, bool(is_jpeg))
        return Probed(
            *header, b"", False, key, entry, reduction, None, image._stands_in, bands=bands, itemsize=itemsize
        )

    def answer_sizes(self) -> contextvars.Token[Callable[[EncodedImage], Probed]]:
        """From now on, what a dataset reads for `EncodedImage.size` is kept for `open`."""
        return probe_for_size.set(self._open_and_remember)

    @contextmanager
    def answering_sizes(self) -> Iterator[None]:
        token = self.answer_sizes()
        try:
            yield
        finally:
            probe_for_size.reset(token)

    def _open_and_remember(self, image: EncodedImage) -> Probed:
        probed = self.open(image)
        if image not in self._remembered and self._remembered_bytes < _MOST_REMEMBERED_BYTES:
            self._remembered[image] = probed
            self._remembered_bytes += len(probed.data)
        return probed


class Readers:
    """Threads for slow storage. None starts until a read has been slow."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._were_all_slow = False  # then one more slow read is proof enough

    def each(self, read: Callable[..., None], arguments: Sequence[tuple[Any, ...]]) -> None:
        """Call `read` with each of `arguments`: in turn while that is quick, and then many at once."""

        def seconds_for(given: tuple[Any, ...]) -> float:
            start = time.perf_counter()
            read(*given)
            return time.perf_counter() - start

        left, overrun = iter(arguments), _OVERRUN - _MOST_A_READ / 2 if self._were_all_slow else 0.0
        self._were_all_slow = False
        for given in left:
            if (overrun := overrun + min(seconds_for(given) - _SLOW_READ, _MOST_A_READ)) >= _OVERRUN:
                self._pool = self._pool or ThreadPoolExecutor(_READING_THREADS, "gpuaug-read")
                self._were_all_slow = min(self._pool.map(seconds_for, left), default=math.inf) > _MOST_A_READ

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown()
