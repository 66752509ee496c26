"""The loader's arguments, frozen when an epoch starts. Only `dataloader.py` sees the loader itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import IterableDataset, default_collate

from gpuaug.loader.reading import Rules
from gpuaug.loader.route import Route
from gpuaug.options import Options
from gpuaug.pipeline.recipe import Recipe
from gpuaug.takeover.jobs import Terms
from gpuaug.takeover.survey import Survey
from gpuaug.transforms import Compose
from gpuaug.transforms._colour import ColourTransform
from gpuaug.transforms._values import Conversion


@dataclass(frozen=True)
class Sampling:
    """What decides the order of the samples. All are torch's arguments, but for `seed`."""

    dataset: Any
    index_sampler: Any
    batch_size: int | None
    batched: bool
    drop_last: bool
    generator: torch.Generator | None
    seed: int | None
    num_workers: int
    persistent_workers: bool
    in_order: bool

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)


@dataclass(frozen=True)
class Settings:
    """See `DataLoader`. `stock` holds torch's other arguments, which are only passed on."""

    sampling: Sampling
    stock: dict[str, Any]
    route: Route
    recipe: Recipe
    collate_fn: Callable[[Any], Any]
    pins: bool
    skips: bool
    reduces: bool
    caches: bool
    world: int
    promised_length: int | None

    @property
    def rules(self) -> Rules:
        options, transform = self.recipe.options, self.route.transform
        masks = ("mask", *(key for key, kind in options.kinds if kind == "mask"))
        steps = () if transform is None else transform.modules()
        may_move = not all(
            isinstance(step, Compose | torch.nn.ModuleList | ColourTransform | Conversion) for step in steps
        )
        is_drawn_anew = may_move or options.draw_polygons is not None or options.mask_stride > 1
        return Rules(
            self.reduces,
            passes_blanks=self.own_collate_fn is not None,
            mask_keys=tuple(key for key in masks if key not in options.passthrough),
            takes_outlines=is_drawn_anew and "masks" not in options.passthrough,
            notes_indices=options.record_source,
        )

    @property
    def terms(self) -> Terms:
        return Terms(Options(self.recipe.options.backend), self.recipe.crops, self.reduces, self.caches)

    @property
    def own_collate_fn(self) -> Callable[[Any], Any] | None:
        """The user's, or without batching torch's `default_convert`; `None` for the default collation."""
        return None if self.collate_fn is default_collate and self.sampling.batched else self.collate_fn

    @cached_property
    def draws_in_background(self) -> bool:
        """Kornia's modules and callables use the global generators, so they stay on the user's thread."""
        return not self.recipe.transform._uses_global_generator()

    @property
    def in_order(self) -> bool:
        """Batches that are known to be ours always come in order."""
        return self.sampling.in_order or self.route.is_ours or not self.sampling.num_workers

    @property
    def can_rewind(self) -> bool:
        return self.in_order and not self.sampling.is_stream

    def without_workers(self) -> "Settings":
        stock = self.stock | {"timeout": 0, "prefetch_factor": None, "multiprocessing_context": None}
        return replace(
            self, sampling=replace(self.sampling, num_workers=0, persistent_workers=False), stock=stock
        )

    def unrecorded(self) -> "Settings":
        return replace(self, route=replace(self.route, survey=Survey()))

    def for_one_batch(self) -> "Settings":
        """For a batch out of turn. A dataset that is written for workers may not work without one."""
        if not (self.sampling.num_workers and self.route.runs_user_code):
            return self.without_workers()
        return replace(
            self, sampling=replace(self.sampling, num_workers=1, persistent_workers=False, in_order=True)
        )
