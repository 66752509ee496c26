"""What a loader has running in one process. Pickling and forking leave it behind."""

import atexit
import os
import weakref
from typing import Any

from gpuaug.loader.device import DeviceResources, DeviceSetup
from gpuaug.loader.epoch import LoaderIterator
from gpuaug.loader.settings import Settings
from gpuaug.loader.workers import Fetcher


class Runtime:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._resources: DeviceResources | None = None
        self._persistent: Fetcher | None = None
        self.iterators: weakref.WeakSet[LoaderIterator] = weakref.WeakSet()
        _all.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, ()

    def here(self) -> "Runtime":
        """This one, or in a forked child a new one."""
        if self._pid == os.getpid():
            return self
        _inherited.append(self)
        return Runtime()

    @property
    def draws_base_seed(self) -> bool:
        return self._persistent is None or self._persistent.draws_base_seed

    def resources_for(self, setup: DeviceSetup) -> DeviceResources:
        if self._resources is None or self._resources.setup != setup:
            if self._resources is not None:
                self._resources.rest()
            self._resources = DeviceResources(setup)
        return self._resources

    def fetcher_for(self, settings: Settings) -> Fetcher:
        if self._persistent is not None:
            if self._persistent.signature == Fetcher.signature_of(settings):
                return self._persistent
            self._persistent.stop(persistent_too=True)
        fetcher = Fetcher(settings)
        self._persistent = fetcher if fetcher.is_persistent else None
        return fetcher

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        for iterator in list(self.iterators):
            iterator.close()
        if self._persistent is not None:
            self._persistent.stop(persistent_too=True)
        if self._resources is not None:
            self._resources.rest(for_good=True)
        self._persistent = self._resources = None

    __del__ = close


_all: "weakref.WeakSet[Runtime]" = weakref.WeakSet()
# A forked child must neither use nor finalise its parent's workers, so it keeps them referenced here.
_inherited: list[Runtime] = []


@atexit.register
def _close_all() -> None:
    """Finalisers would run too late, when the modules that they need are gone."""
    for runtime in list(_all):
        runtime.close()
