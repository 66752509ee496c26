"""DALI's own reader and decoder at their defaults, and nothing after them."""

from typing import Any

from nvidia.dali import fn

from benchmarks.peers import dali_feed
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import Entry


def entry(job: Job) -> Entry:
    def outputs(placement: str) -> list[Any]:
        return [fn.decoders.image(dali_feed.read(job)[0], device=placement)]

    return dali_feed.pipelines(job, "dali", "DALI's own reader", outputs, lambda images: (images, None))
