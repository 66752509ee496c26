"""The samples that `on_error="skip"` left out, and the budget for them."""

from typing import Any, NamedTuple

from gpuaug.errors import DatasetError, ImageError

# A share means little before this many samples; a shorter epoch is judged at its end.
_ENOUGH_SAMPLES = 1000


class Skipped(NamedTuple):
    """An entry of `loader.skipped`. A stream's samples have no `index`."""

    source: str
    reason: str
    index: Any  # type: ignore[assignment]


class SkipLog:
    """One epoch's failures. `listed` is the loader's, in which each file stands once."""

    def __init__(self, listed: dict[Any, Skipped], budget: float) -> None:
        self._listed, self._budget = listed, budget
        self._counts: dict[int, int] = {}
        self._count, self._last = 0, ""

    def note(self, step: int, failures: dict[int, ImageError], indices: Any, size: int) -> None:
        """`failures` are by slot. A batch that is made again, after an interrupt, counts once."""
        indices = [] if indices is None else list(indices)
        for slot, error in sorted(failures.items()):
            index = indices[slot] if len(indices) == size else None
            self._listed.setdefault((error.source, repr(index)), Skipped(error.source, error.reason, index))
            self._last = str(error)
        self._count += len(failures) - self._counts.get(step, 0)
        self._counts[step] = len(failures)

    def check(self, seen: int, final: bool) -> None:
        if isinstance(self._budget, int):
            over = self._count > self._budget
        else:
            over = self._count > self._budget * (seen if final else max(seen, _ENOUGH_SAMPLES))
        if over:
            raise DatasetError(
                f"{self._count} of this epoch's {seen} samples so far were skipped, more than "
                f"max_skipped={self._budget}; see loader.skipped. The last was {self._last}"
            )
