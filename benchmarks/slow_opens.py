"""Storage with a network's latency, for one process and the workers that it forks."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterable
from typing import Any


class SlowOpens:
    """Delays each `open` and `os.open` of `paths`. An audit hook stays for the life of the process."""

    def __init__(self, paths: Iterable[str], seconds: float) -> None:
        self._paths, self._seconds = frozenset(paths), seconds
        # No lock, which a stopped worker could leave held. So a count can be lost now and then.
        self._count = multiprocessing.RawValue("q")
        sys.addaudithook(self._on_event)

    @property
    def count(self) -> int:
        """The opens that were delayed, in workers too."""
        return self._count.value

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and os.fsdecode(arguments[0]) in self._paths:
            self._count.value += 1
            time.sleep(self._seconds)  # Lets go of the GIL, as a real wait does.
