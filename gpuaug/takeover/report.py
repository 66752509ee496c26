"""What became of a dataset's images and chains, for the warning and for `print(loader)`."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

from gpuaug.takeover import causes


class Report(NamedTuple):
    """For one batch.

    Attributes:
        cause: Why some calls ran for real.
        is_final: All calls now will.
        placements: Where the steps of each chain run. A chain that has only been rehearsed has one too.
        touched: What the user's code did with the images, so that they had to be rendered on the host.
        images: How many reached the device half as JPEG files, as other files, and decoded.
    """

    recorded: int = 0
    real: int = 0
    cause: str | None = None
    is_final: bool = False
    placements: tuple[str, ...] = ()
    touched: str | None = None
    images: tuple[int, int, int] = (0, 0, 0)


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
    placements: tuple[str, ...] = ()
    touched: str | None = None
    touched_batches: int = 0
    images: tuple[int, ...] = (0, 0, 0)

    def add(self, report: Report) -> None:
        self.batches += 1
        self.recorded += report.recorded
        self.real += report.real
        self.touched = self.touched or report.touched
        self.touched_batches += report.touched is not None
        self.images = tuple(map(operator.add, self.images, report.images))
        self.cause = report.cause if report.is_final else self.cause or report.cause
        self.placements = tuple(dict.fromkeys(report.placements)) or self.placements
        is_rehearsal = report.placements and not report.real
        self.is_in_vain = report.is_final or not (self.recorded or is_rehearsal)

    @property
    def obstacle(self) -> str | None:
        """Why images that could have been accelerated are not."""
        return self.cause or (causes.NO_CHAIN if self.decodes else None) if self.is_in_vain else None
