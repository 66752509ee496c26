"""The loader's arguments, frozen when an epoch starts."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import IterableDataset, default_collate

from gpuaug import _cuda, _private
from gpuaug.loader import ranks
from gpuaug.loader.host import HostSettings
from gpuaug.loader.source import Source
from gpuaug.options import Options
from gpuaug.pipeline.recipe import Recipe
from gpuaug.takeover.requests import JobOptions
from gpuaug.transforms import Compose
from gpuaug.transforms._colour import ColourTransform
from gpuaug.transforms._values import Conversion

NO_STEPS = Compose([])
PASSED_ON = (
    "pin_memory",
    "pin_memory_device",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)
"""torch's arguments that only its own machinery needs."""


@dataclass(frozen=True)
class Sampling:
    """What decides the order of the samples. All are torch's arguments, but for `seed`."""

    index_sampler: Any
    is_stream: bool
    batched: bool
    dataset: Any
    batch_size: int | None
    drop_last: bool
    generator: torch.Generator | None
    seed: int | None
    num_workers: int
    persistent_workers: bool
    in_order: bool

    @classmethod
    def of(cls, loader: Any) -> "Sampling":
        is_stream, batched = isinstance(loader.dataset, IterableDataset), loader.batch_sampler is not None
        same = (getattr(loader, field.name) for field in fields(cls)[3:])
        return cls(_private.index_sampler(loader), is_stream, batched, *same)


@dataclass(frozen=True)
class Settings:
    """See `DataLoader`.

    Attributes:
        stock: The arguments in `PASSED_ON`.
        collate_fn: `None` for the default collation. Without batching it is torch's `default_convert`.
        device: Where batches are decoded and rendered. `None` is this rank's default, which is looked up only
            when it is needed, because that starts CUDA.
        given_device: The loader's `device=`, where whole batches are delivered.
    """

    sampling: Sampling
    stock: dict[str, Any]
    source: Source
    host: HostSettings
    collate_fn: Callable[[Any], Any] | None
    device: torch.device | None
    given_device: torch.device | None
    pins: bool
    world: int
    promised_length: int | None

    @classmethod
    def of(cls, loader: Any, source: Source) -> "Settings":
        sampling, stock = Sampling.of(loader), {name: getattr(loader, name) for name in PASSED_ON}
        device = given = None if loader.device is None else _cuda.resolve_device(loader.device)
        if given is None and source.is_one_import:
            device = _cuda.device_in_use() or torch.device("cpu")
        is_default = loader.collate_fn is default_collate and sampling.batched
        host = _host_settings(loader, source, _cuda.will_be_cpu(device), sampling.batched, not is_default)
        settings = cls(
            sampling,
            stock | {"pin_memory": loader.pin_memory and (source.collates_at_fetch or not source.takes_all)},
            source,
            host,
            None if is_default else loader.collate_fn,
            device,
            given,
            loader.pin_memory and torch.accelerator.is_available(),
            ranks.rank_and_world(sampling.index_sampler)[1],
            _private.promised_length(loader),
        )
        # A daemon, such as a `Pool`'s process, may not have children. Our threads can do what is ours.
        if multiprocessing.current_process().daemon and not (source.runs_user_code or loader.worker_init_fn):
            return settings.without_workers()
        return settings

    @cached_property
    def reads_ahead(self) -> bool:
        """Without workers, torch runs a script's code only when the loop asks for its batch, and so do we."""
        return self.sampling.num_workers > 0 or not self.source.collates_at_fetch

    def without_workers(self) -> "Settings":
        stock = self.stock | {"timeout": 0, "prefetch_factor": None, "multiprocessing_context": None}
        sampling = replace(self.sampling, num_workers=0, persistent_workers=False)
        return replace(self, sampling=sampling, stock=stock)

    def for_one_batch(self, source: Source) -> "Settings":
        """For a batch out of turn. A dataset that is written for workers may not work without one."""
        if not (self.sampling.num_workers and source.runs_user_code):
            return replace(self.without_workers(), source=source)
        sampling = replace(self.sampling, num_workers=1, persistent_workers=False)
        return replace(self, sampling=sampling, source=source)


def _host_settings(
    loader: Any, source: Source, is_cpu: bool, batched: bool, has_collate_fn: bool
) -> HostSettings:
    transform = source.transform or NO_STEPS
    recipe = Recipe.of(
        transform, Options(loader.backend, loader.dtype, loader.memory_format, void=loader._void)
    )
    options, crops = recipe.options.over(Options(**source.options)), is_cpu and loader.cache is None
    crops &= loader.decoder in ("auto", "dali")
    may_move = not all(
        isinstance(step, Compose | torch.nn.ModuleList | ColourTransform | Conversion)
        for step in transform.modules()
    )
    is_drawn_anew = may_move or options.draw_polygons is not None or options.mask_stride > 1
    return HostSettings(
        Recipe(transform, options, recipe.dtype, source.moves_targets, source.form is None, crops),
        plans=not transform._uses_global_generator(),
        form=source.form,
        options=JobOptions(options.backend, crops, loader.reduced_decode, loader.cache is not None),
        batched=batched,
        skips=loader.on_error == "skip",
        passes_blanks=has_collate_fn,
        takes_outlines=is_drawn_anew and "masks" not in options.passthrough,
    )
