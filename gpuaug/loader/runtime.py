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
        return self if self._pid == os.getpid() else Runtime()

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
_inherited: list[Runtime | LoaderIterator] = []


def _keep_inherited() -> None:
    """A forked child must not finalise its parent's workers, even those that only a cycle still holds."""
    for runtime in list(_all):
        _inherited.extend([runtime, *runtime.iterators])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited)


@atexit.register
def _close_all() -> None:
    """Finalisers would run too late, when the modules that they need are gone."""
    for runtime in list(_all):
        runtime.close()
