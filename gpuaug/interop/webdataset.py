"""WebDataset's pipelines. The user's own is only read: where a stage must differ, we run a copy."""

import copy
import functools
import random
import sys
from collections.abc import Callable
from typing import Any

from gpuaug import _private
from gpuaug.errors import UnavailableError


def is_pipeline(dataset: Any) -> bool:
    return "webdataset" in sys.modules and isinstance(dataset, sys.modules["webdataset"].DataPipeline)


def uncollated(dataset: Any, collate_fn: Callable[[Any], Any]) -> tuple[Any, Callable[[Any], Any]]:
    """If it ends in `.batched`, that gives lists instead, and its collation goes in front of `collate_fn`."""
    last = dataset.pipeline[-1] if is_pipeline(dataset) and dataset.pipeline else None
    if (collation := _private.batching_collation(last)) is None:
        return dataset, collate_fn
    stages = [*dataset.pipeline[:-1], _private.with_keywords(last, collation_fn=None)]
    return _with_stages(dataset, stages), functools.partial(_in_turn, collation, collate_fn)


def has_unseeded_shuffle(dataset: Any) -> bool:
    return any(map(_is_unseeded, _shuffles(dataset)))


def stage_seeds(dataset: Any) -> list[Any]:
    """`WebDataset` picks its shards' seed by chance when it is made, and `detshuffle` counts its epochs."""
    settings = (_private.shuffle_keywords(stage) or vars(stage) for stage in _shuffles(dataset))
    return [{name: each[name] for name in ("seed", "epoch") if name in each} for each in settings]


def seeded(dataset: Any, seed: int, seeds: list[Any]) -> Any:
    """With these `stage_seeds`. A shuffle that would take its seed from the clock follows `seed` instead."""
    if not (shuffles := _shuffles(dataset)):
        return dataset
    twins = {}
    for number, (stage, saved) in enumerate(zip(shuffles, seeds, strict=False)):
        if _is_unseeded(stage):
            twins[id(stage)] = _private.with_keywords(stage, rng=random.Random(seed + number))
        elif _private.shuffle_keywords(stage) is not None:
            twins[id(stage)] = _private.with_keywords(stage, **saved)
        elif stage.epoch < 0:  # a `detshuffle` that has yet to run in this process
            vars(stage).update(saved)
    return _with_stages(dataset, [twins.get(id(stage), stage) for stage in dataset.pipeline])


def web_loader(loader: Any) -> Any:
    """A `WebLoader` round this loader."""
    try:
        import webdataset
    except ImportError as error:
        raise UnavailableError("gpuaug.WebLoader needs `pip install webdataset`") from error
    return _web_loader_class(webdataset)(loader)


@functools.cache
def _web_loader_class(webdataset: Any) -> type:
    class WebLoader(webdataset.WebLoader):
        def __init__(self, loader: Any) -> None:
            webdataset.DataPipeline.__init__(self, loader)

        def __getattr__(self, name: str) -> Any:
            """A later stage may hold samples that the loader takes for given, so then there is no state."""
            if name == "set_epoch" or (name in ("state_dict", "load_state_dict") and len(self.pipeline) == 1):
                return getattr(self.pipeline[0], name)
            raise AttributeError(f"this WebLoader has no attribute {name!r}")

        def __str__(self) -> str:
            return str(self.pipeline[0])

    return WebLoader


def _shuffles(dataset: Any) -> list[Any]:
    """`shardshuffle=False` makes a stage too, whose buffer holds nothing."""

    def shuffles(stage: Any) -> bool:
        keywords = _private.shuffle_keywords(stage)
        return type(stage).__name__ == "detshuffle" if keywords is None else keywords.get("bufsize", 2) > 1

    return list(filter(shuffles, dataset.pipeline)) if is_pipeline(dataset) else []


def _is_unseeded(stage: Any) -> bool:
    keywords = _private.shuffle_keywords(stage)
    return keywords is not None and keywords.get("seed") is None and keywords.get("rng") is None


def _with_stages(dataset: Any, stages: list[Any]) -> Any:
    (twin := copy.copy(dataset)).pipeline = stages
    return twin


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], Any], items: Any) -> Any:
    return second(first(items))
