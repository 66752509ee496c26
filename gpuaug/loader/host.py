"""The host half: from a dataset's items to planned batches. Workers run it, or else one of our threads."""

import time
from collections.abc import Sequence

from gpuaug.decode.opener import Readers
from gpuaug.loader.reading import Fetched, Prepared, Reading, Rules, choose_scales
from gpuaug.pipeline import flow
from gpuaug.pipeline.flow import WorkOrder
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.together import plan_together


class Host:
    """Serves one epoch. Without a `recipe` it only reads."""

    def __init__(self, rules: Rules, recipe: Recipe | None) -> None:
        self._rules, self._recipe, self._shares_plans = rules, recipe, True
        self.readers = Readers()

    def prepare(self, batches: Sequence[Fetched]) -> list[Prepared]:
        start = time.perf_counter()
        results = self._read(batches)
        read = time.perf_counter()
        if self._recipe is not None:
            self._plan(results, [batch.place for batch in batches], self._recipe)
        shares = (read - start) / len(batches), (time.perf_counter() - read) / len(batches)
        for prepared in results:
            prepared.elapsed = dict(zip(("read", "plan"), shares, strict=True))
        return results

    def _read(self, batches: Sequence[Fetched]) -> list[Prepared]:
        """All the batches' files are opened in one go, so that slow reads overlap even in small batches."""
        readings = [Reading(batch, self._rules) for batch in batches]
        pairs = zip(readings, batches, strict=True)
        wanted = [(reading, slot) for reading, batch in pairs for slot in range(len(batch.items))]
        self.readers.each(Reading.open, wanted)
        return [reading.finish() for reading in readings]

    def _plan(self, results: list[Prepared], places: list[BatchPosition], recipe: Recipe) -> None:
        for prepared in results:
            choose_scales(prepared, recipe)
        due = [
            (p, (p.inputs, place))
            for p, place in zip(results, places, strict=True)
            if p.inputs and not p.error
        ]
        orders = self._plan_together([batch for _, batch in due], recipe)
        for (prepared, (inputs, place)), order in zip(due, orders or [None] * len(due), strict=True):
            try:
                prepared.order = order or flow.plan(inputs, recipe, place)
            except Exception:  # The training process plans it again, and raises with the real traceback.
                prepared.order = None

    def _plan_together(
        self, batches: list[tuple[Inputs, BatchPosition]], recipe: Recipe
    ) -> list[WorkOrder | None] | None:
        if len(batches) < 2 or not self._shares_plans:
            return None
        try:
            orders = plan_together(batches, recipe)
        except Exception:  # Planned one by one, the batch that is at fault raises in its own turn.
            return None
        self._shares_plans = orders is not None
        return orders
