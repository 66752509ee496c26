"""What became of a dataset's calls of its chains, for the warning and for `print(loader)`."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuaug.takeover import causes


class Report(NamedTuple):
    """For one batch.

    Attributes:
        cause: Why some calls ran for real.
        is_final: All calls now will.
        itineraries: Where the steps of each chain run. A chain that has only been rehearsed has one too.
    """

    recorded: int = 0
    real: int = 0
    cause: str | None = None
    is_final: bool = False
    itineraries: tuple[str, ...] = ()


@dataclass
class Tally:
    """The sum of an epoch's reports. `decodes` says whether the dataset is known to open images."""

    decodes: bool
    batches: int = 0
    recorded: int = 0
    real: int = 0
    cause: str | None = None
    is_in_vain: bool = False
    has_warned: bool = False
    itineraries: tuple[str, ...] = ()

    def add(self, report: Report) -> None:
        self.batches += 1
        self.recorded += report.recorded
        self.real += report.real
        self.cause = report.cause if report.is_final else self.cause or report.cause
        self.itineraries = tuple(dict.fromkeys(report.itineraries)) or self.itineraries
        is_rehearsal = report.itineraries and not report.real
        self.is_in_vain = report.is_final or not (self.recorded or is_rehearsal)

    @property
    def obstacle(self) -> str | None:
        """Why images that could have been accelerated are not."""
        return self.cause or (causes.NO_CHAIN if self.decodes else None) if self.is_in_vain else None
