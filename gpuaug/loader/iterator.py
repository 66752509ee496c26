"""What `iter(loader)` gives."""

from collections.abc import Callable
from typing import Any

from gpuaug.loader.epoch import Epoch


class LoaderIterator:
    """When the last reference to it goes, its threads and workers stop."""

    def __init__(self, epoch: Epoch, index_sampler: Any) -> None:
        self._epoch, self._index_sampler = epoch, index_sampler
        self._confirm: Callable[[Epoch], Epoch] | None = None

    def serve(self, epoch: Epoch, confirm: Callable[[Epoch], Epoch]) -> None:
        """Take on an epoch. `confirm` may replace it, just before its first batch."""
        self._epoch, self._confirm = epoch, confirm

    def next_and_whether_last(self) -> tuple[Any, bool]:
        return self._give(lambda epoch: (epoch.next(), epoch.is_exhausted()))

    def close(self) -> None:
        self._confirm = None
        self._epoch.close()

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        return self._give(Epoch.next)

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("a loader's iterator cannot be pickled; save loader.state_dict() instead")

    def __del__(self) -> None:
        self.close()

    def _give(self, take: Callable[[Epoch], Any]) -> Any:
        if self._confirm is not None:
            self._epoch, self._confirm = self._confirm(self._epoch), None
        progress = self._epoch.cursor.progress
        try:
            return take(self._epoch)
        except StopIteration:
            raise
        except BaseException as error:
            self._epoch.take_back(progress, error)
            raise
