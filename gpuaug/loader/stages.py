"""Where a loader's time has gone, for `gpuaug.profile`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuaug.pipeline.stages import STAGES


@dataclass
class Meters:
    """Seconds over a loader's life.

    Attributes:
        waited: By stage, what the user's thread spent inside the loader.
        host_cpu: What the host half has cost the training process, and so could cost workers instead.
    """

    waited: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    host_cpu: float = 0.0


def share(seconds: float, elapsed: Mapping[str, float], totals: dict[str, float]) -> None:
    """Add a wait to `totals`, shared among a batch's stages by their length.

    Blaming the stage that ran during the wait would always blame the last.
    """
    if whole := sum(elapsed.values()):
        for name, part in elapsed.items():
            totals[name] = totals.get(name, 0.0) + seconds * part / whole
