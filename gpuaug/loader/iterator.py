"""What `iter(loader)` gives."""

from collections.abc import Callable
from typing import Any

from gpuaug.loader.prefetch import Prefetcher


class LoaderIterator:
    """When the last reference to it goes, its threads and workers stop."""

    def __init__(self, prefetcher: Prefetcher, index_sampler: Any) -> None:
        self._prefetcher, self._index_sampler = prefetcher, index_sampler
        self._confirm: Callable[[Prefetcher], Prefetcher] | None = None

    def serve(self, prefetcher: Prefetcher, confirm: Callable[[Prefetcher], Prefetcher]) -> None:
        """Take on an epoch. `confirm` may replace it, just before its first batch."""
        self._prefetcher, self._confirm = prefetcher, confirm

    def is_exhausted(self) -> bool:
        return self._prefetcher.is_exhausted()

    def close(self) -> None:
        self._confirm = None
        self._prefetcher.close()

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        if self._confirm is not None:
            self._prefetcher, self._confirm = self._confirm(self._prefetcher), None
        return self._prefetcher.next()

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("a loader's iterator cannot be pickled; save loader.state_dict() instead")

    def __del__(self) -> None:
        self.close()
