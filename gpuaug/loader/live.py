"""What a loader has running in one process. Pickling and forking leave it behind."""

import atexit
import os
import weakref
from typing import Any

from gpuaug.loader.engine import Engine, Setup
from gpuaug.loader.fetch import Fetcher
from gpuaug.loader.iterator import LoaderIterator
from gpuaug.loader.settings import Settings


class Live:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._engine: Engine | None = None
        self._persistent: Fetcher | None = None
        self.iterators: weakref.WeakSet[LoaderIterator] = weakref.WeakSet()
        _all.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Live, ()

    def here(self) -> "Live":
        """This one, or in a forked child a new one."""
        if self._pid == os.getpid():
            return self
        _inherited.append(self)
        return Live()

    @property
    def draws_base_seed(self) -> bool:
        return self._persistent is None or self._persistent.draws_base_seed

    def engine_for(self, setup: Setup) -> Engine:
        if self._engine is None or self._engine.setup != setup:
            self._engine = Engine(setup)
        return self._engine

    def fetcher_for(self, settings: Settings) -> Fetcher:
        if self._persistent is not None:
            if self._persistent.signature == Fetcher.signature_of(settings):
                return self._persistent
            self._persistent.close()
        fetcher = Fetcher(settings)
        self._persistent = fetcher if fetcher.is_persistent else None
        return fetcher

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        for iterator in list(self.iterators):
            iterator.close()
        if self._persistent is not None:
            self._persistent.close()
        if self._engine is not None:
            self._engine.rest(for_good=True)
        self._persistent = self._engine = None


_all: "weakref.WeakSet[Live]" = weakref.WeakSet()
# A forked child must neither use nor finalise its parent's workers, so it keeps them referenced here.
_inherited: list[Live] = []


@atexit.register
def _close_all() -> None:
    """Finalisers would run too late, when the modules that they need are gone."""
    for live in list(_all):
        live.close()
