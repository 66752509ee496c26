"""The two halves of a batch whose dataset's chains were recorded. `takeover/` does the recording."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gpuaug import _private
from gpuaug.errors import ImageError
from gpuaug.loader.batch import Batch, Worked, Workshop, give_head_start
from gpuaug.loader.reading import Prepared
from gpuaug.takeover import holes, jobs
from gpuaug.takeover.jobs import Job
from gpuaug.takeover.recorder import Taken
from gpuaug.targets import trees


class Unfilled(NamedTuple):
    """What `collate_fn` is given, or what the default one gives, with holes; and the jobs that fill them."""

    tree: Any
    jobs: Sequence[Job]


def prepare(taken: Taken, collates: bool, started: float) -> Prepared:
    """The end of the host half. With `collates`, it does the default collation."""
    tree, failures = taken.fetched, {}
    if type(tree) is list:
        failures = {slot: item for slot, item in enumerate(tree) if isinstance(item, ImageError)}
        tree = [item for slot, item in enumerate(tree) if slot not in failures]
    unfilled = Unfilled(holes.collated(tree) if collates else tree, taken.jobs)
    elapsed = {"read": 0.0, "plan": time.perf_counter() - started}
    return Prepared(taken.inputs, failures=failures, unfilled=unfilled, elapsed=elapsed)


class RecordedBatch(Batch):
    """`finish` raises `UndecodableError` for a bad file, which only the real dataset knows how to treat."""

    def run(self, shop: Workshop, ordered: float, mark: torch.cuda.Event | None) -> Worked:
        give_head_start(ordered)
        settings, stream, prepared = shop.settings, shop.engine.stream, self._prepared(shop)
        (tree, planned), inputs = prepared.unfilled, prepared.inputs
        assert inputs is not None
        self.failures, self.prepared = prepared.failures, None
        with stream.after(mark), shop.engine.lane() as lane:
            tools = (shop.studio(lane), shop.supply(lane), self.stages)
            parts = jobs.make(inputs, planned, settings.terms, self.place, *tools)
            with self.stages.running("collate"):
                tree = holes.Filling(parts, planned).fill(tree)
                if settings.own_collate_fn is None:
                    tree = _delivered(tree, shop)
            return Worked(batch=tree, tensors=trees.tensors_in([parts, tree]), ready=stream.mark())

    def finish(self, shop: Workshop) -> Any:
        worked = self._worked()
        shop.engine.stream.hand_over(worked.ready, worked.tensors)
        if (collate_fn := shop.settings.own_collate_fn) is None:
            return worked.batch
        with self.stages.running("collate"):
            return _delivered(collate_fn(worked.batch), shop)


def _delivered(batch: Any, shop: Workshop) -> Any:
    if shop.settings.pins:
        return _private.pinned(batch)
    return batch if shop.device.type == "cpu" else trees.move(batch, shop.device)
