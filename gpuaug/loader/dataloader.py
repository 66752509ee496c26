"""The public face of the loader."""

import copy
import functools
import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import torch
from torch.utils.data import Dataset, IterableDataset, default_collate, default_convert

from gpuaug import _cuda, _private
from gpuaug.decode import DECODERS
from gpuaug.decode.cache import parse_budget
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from gpuaug.interop import accelerate
from gpuaug.loader import ranks
from gpuaug.loader.describe import describe
from gpuaug.loader.engine import Engine, Setup
from gpuaug.loader.epoch import Epoch
from gpuaug.loader.epochs import Epochs, sampler_epoch, tell_sampler
from gpuaug.loader.iterator import LoaderIterator
from gpuaug.loader.live import Live
from gpuaug.loader.lookahead import Equipment
from gpuaug.loader.order import Order
from gpuaug.loader.released import WrittenForHost
from gpuaug.loader.route import Route, as_transform, choose_route, minding_collate_fn
from gpuaug.loader.settings import Sampling, Settings
from gpuaug.loader.skipped import SkipLog, Skipped
from gpuaug.loader.stages import Meters
from gpuaug.options import Options
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.plan.draws import derive_seed
from gpuaug.render.backends import Backend, choose_renderer
from gpuaug.takeover import causes
from gpuaug.takeover.report import Report, Tally
from gpuaug.targets import trees
from gpuaug.transforms import Compose
from gpuaug.transforms import _arguments as arguments

_NO_STEPS = Compose([])
# torch's arguments that only its own machinery needs.
_PASSED_ON = (
    "pin_memory",
    "pin_memory_device",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)


class DataLoader(torch.utils.data.DataLoader[Any]):
    """torch's `DataLoader`, which also decodes and augments whole batches on the device.

    It takes torch's arguments and keeps torch's order. `print(loader)` says which stage runs where.

    Args:
        transform: Batch-wise augmentation, such as a `gpuaug.transforms.Compose`.
        device: By default the current CUDA device if there is one, else the CPU. An explicit one never falls
            back.
        seed: Fixes the shuffle and the draws. By default both follow `generator` or torch's global seed.
        backend: "kornia" or "fused"; "auto" is the transform's own choice.
        decoder: "dali", "nvimgcodec" or "pillow"; "auto" is DALI where it is installed, or else on a GPU
            nvImageCodec.
        on_error: "skip" leaves an unreadable image out of its batch, and lists it in `skipped`.
        max_skipped: How many samples an epoch may skip before it raises: a count, or as a float, a share.
        cache: A budget such as "8GB" for decoded images, kept on `device`.
        reduced_decode: Decode large JPEGs at 1/2, 1/4 or 1/8 scale where the first resize discards that much.
        threads: For decoding and rendering; by default this process's share of the cores. Files are read and
            batches planned by the `num_workers` processes, or without them by one more thread.
        strict: Raise, instead of warning, when the dataset's images cannot be accelerated.
        dtype: The images' dtype, overruling the transform's.
        memory_format: The images' layout, overruling the transform's.
        take_over: `False` leaves the dataset's own decoding and transforms to it. Without a `transform`, the
            batches are then exactly torch's.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        transform: Callable[..., Any] | None = None,
        device: torch.device | str | int | None = None,
        seed: int | None = None,
        backend: Backend = "auto",
        decoder: Literal["auto", "dali", "nvimgcodec", "pillow"] = "auto",
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int | float = 0.5,
        cache: int | str | None = None,
        reduced_decode: bool = False,
        threads: int | None = None,
        strict: bool = False,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        take_over: bool = True,
    ) -> None:
        sampling = (dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn)
        super().__init__(
            *sampling,
            *(pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator),
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        # Lightning rebuilds a loader from the attributes that are named like its arguments.
        self.transform, self.device, self.seed = transform, device, seed
        self.backend, self.decoder, self.threads, self.strict = backend, decoder, threads, strict
        self.on_error, self.max_skipped = on_error, max_skipped
        self.cache, self.reduced_decode = cache, reduced_decode
        self.dtype, self.memory_format, self.take_over = dtype, memory_format, take_over
        self._void: int | None = None  # see `Options.void`
        self._start_afresh()
        self._check_arguments()

    @classmethod
    def from_torch(cls, loader: torch.utils.data.DataLoader[Any], **keywords: Any) -> "DataLoader":
        """A loader with the arguments of a stock one that a library has built, and with these keywords."""
        if type(loader) is not torch.utils.data.DataLoader:
            raise ArgumentError(f"expected torch's own DataLoader, not {type(loader).__name__}")
        names = ["num_workers", "collate_fn", "generator", "persistent_workers", "in_order", *_PASSED_ON]
        if loader.batch_size is None and loader.batch_sampler is not None:
            names += ["batch_sampler"]
        else:
            names += [
                "batch_size",
                "drop_last",
                *["sampler"] * (not isinstance(loader.dataset, IterableDataset)),
            ]
        return cls(loader.dataset, **{name: getattr(loader, name) for name in names} | keywords)

    @property
    def skipped(self) -> list[Skipped]:
        """The `source`, `reason` and `index` of each sample that `on_error="skip"` has left out."""
        return list(self._skipped.values())

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` this epoch, and tell the sampler. Otherwise each is the next epoch."""
        self._epochs.set(arguments.whole("epoch", epoch, 0))
        tell_sampler(self._sampling(), int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands. Small, and loadable with `torch.load(weights_only=True)`."""
        return self._epochs.state(self._sampling(), self._live.draws_base_seed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` continue where `state` was saved. Rank 0's state serves every rank."""
        self._epochs.load(self._sampling(), state)

    def close(self) -> None:
        """End all iterators, threads and workers, and free the cache. Iterating again starts them anew."""
        self._live.close()

    def __iter__(self) -> Any:
        self._check_arguments()
        route, live = self._route(), self._live
        if route.obstacle is not None:
            self._complain(causes.complaint(route.obstacle))
        elif route.survey is not None and (idle := self._given("dtype", "memory_format")):
            self._complain(f"{idle[0]}= has no effect: the dataset's own chain decides that")
        # As in torch, persistent workers serve one iterator, which each `iter()` restarts.
        reused = next(iter(live.iterators), None) if self.persistent_workers else None
        if reused is not None:
            reused.close()
        epoch, sampling = self._start_epoch(route), self._sampling()
        iterator = LoaderIterator(epoch, sampling.index_sampler) if reused is None else reused
        iterator.serve(epoch, functools.partial(self._confirm_epoch, route, sampler_epoch(sampling)))
        live.iterators.add(iterator)
        return iterator

    def __str__(self) -> str:
        route = self._route()
        return describe(
            self._settings(route), self.device, functools.partial(self._setup, route), self._tally
        )

    def __getattr__(self, name: str) -> Any:
        if name == _private.ACCELERATE_MARK:
            accelerate.serve_replacement(self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def _live(self) -> Live:
        self._process: Live = self._process.here()
        return self._process

    def _start_afresh(self) -> None:
        self._epochs, self._process, self._meters = Epochs(), Live(), Meters()
        self._skipped: dict[Any, Skipped] = {}
        self._warned: str | None = None
        self._tally: Tally | None = None

    def _variant(self, attributes: Mapping[str, Any], spare_seed: int | None = None) -> "DataLoader":
        """A new loader with other attributes, even read-only ones. Without a `seed` it draws by the spare."""
        variant = copy.copy(self)
        vars(variant).update(attributes)
        variant._start_afresh()
        variant._epochs.seed = spare_seed if variant.seed is None else None
        return variant

    def _check_arguments(self) -> None:
        for name, allowed in (("decoder", DECODERS), ("on_error", ("raise", "skip"))):
            if getattr(self, name) not in allowed:
                raise ArgumentError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}")
        if isinstance(self.max_skipped, float):
            arguments.number("max_skipped, as a share,", self.max_skipped, 0, 1)
        else:
            arguments.whole("max_skipped", self.max_skipped, 0)
        if self.seed is not None:
            arguments.whole("seed", self.seed, -(2**63))
        if self.threads is not None:
            arguments.whole("threads", self.threads)
        if self.cache is not None:
            parse_budget(self.cache)
        if self.transform is not None:
            as_transform(self.transform)
        if self.device is not None:
            _cuda.check_available(self.device)
        self._options()

    def _complain(self, message: str, depth: int = 3) -> None:
        if self.strict:
            raise UnavailableError(message)
        if message != self._warned:
            self._warned = message
            warnings.warn(message, GpuaugWarning, stacklevel=depth)

    def _sampling(self) -> Sampling:
        return Sampling(
            self.dataset,
            _private.index_sampler(self),
            self.batch_size,
            self.batch_sampler is not None,
            self.drop_last,
            self.generator,
            self.seed,
            self.num_workers,
            self.persistent_workers,
            self.in_order,
        )

    def _route(self) -> Route:
        route = choose_route(self.dataset, self.transform, self.take_over)
        return minding_collate_fn(route, self.dataset, self.collate_fn)

    def _device_for(self, route: Route) -> torch.device | str | int | None:
        return "cpu" if route.on_host and self.device is None else self.device

    def _settings(self, route: Route) -> Settings:
        sampling, is_cpu = self._sampling(), _cuda.will_be_cpu(self._device_for(route))
        recipe = replace(
            Recipe.of(route.transform or _NO_STEPS, self._options()),
            moves_targets=route.moves_targets,
            guarded=route.translated is None,
            crops=self.cache is None and self.decoder in ("auto", "dali") and is_cpu,
        )
        if recipe.options.keypoint_pairs is None and route.keypoint_pairs:
            recipe = replace(recipe, options=replace(recipe.options, keypoint_pairs=route.keypoint_pairs))
        if recipe.options.void is None and route.mask_fill is not None:
            recipe = replace(recipe, options=replace(recipe.options, void=route.mask_fill))
        stock = {name: getattr(self, name) for name in _PASSED_ON}
        collate_fn = self.collate_fn
        if route.on_host and not is_cpu and collate_fn not in (default_collate, default_convert):
            collate_fn = WrittenForHost(collate_fn)
        pins = route.on_host and self.pin_memory and self.device is None and torch.accelerator.is_available()
        rules = (collate_fn, pins, self.on_error == "skip", self.reduced_decode, self.cache is not None)
        _, world = ranks.rank_and_world(sampling.index_sampler)
        settings = Settings(sampling, stock, route, recipe, *rules, world, _private.promised_length(self))
        # A daemon, such as a `Pool`'s process, may not have children. Our threads can do what is ours.
        is_ours = not route.runs_user_code and self.worker_init_fn is None
        return (
            settings.without_workers()
            if self.num_workers and is_ours and multiprocessing.current_process().daemon
            else settings
        )

    def _start_epoch(self, route: Route) -> Epoch:
        settings, device = (
            self._settings(route),
            None if self.device is None else _cuda.resolve_device(self.device),
        )
        sampling, fetcher = settings.sampling, self._live.fetcher_for(settings)
        cursor, (rank, _) = self._epochs.begin(sampling), ranks.rank_and_world(sampling.index_sampler)
        seed, generator, shuffle_seed = self._epochs.seed or 0, self.generator, None
        if self._epochs.seed_shuffles:
            shuffle_seed = derive_seed(seed, cursor.epoch)
            generator = generator or torch.Generator().manual_seed(derive_seed(seed, cursor.epoch, rank, 1))
        if cursor.batches:  # The saved run drew this epoch's worker seed, and its generators may be restored.
            generator = (generator or torch.default_generator).clone_state()
        if not fetcher.draws_base_seed:
            generator = torch.Generator().manual_seed(derive_seed(seed, cursor.epoch, rank, 1))
        lead = 0 if sampling.is_stream else self.num_workers * (self.prefetch_factor or 2)
        engine = functools.cache(functools.partial(self._engine, route))
        self._tally = tally = Tally(route.survey is not None and route.survey.decodes)
        return Epoch(
            settings,
            Equipment(engine, None if self.cache is None else engine().cache, self._meters),
            fetcher,
            Order(sampling.index_sampler, cursor, lead, shuffle_seed),
            cursor,
            BatchPosition(seed, cursor.epoch, rank, cursor.batches, cursor.samples),
            generator,
            SkipLog(self._skipped, self.max_skipped),
            functools.partial(self._pass_on, route, device),
            functools.partial(self._hear, tally),
        )

    def _confirm_epoch(self, route: Route, expected: int | None, epoch: Epoch) -> Epoch:
        """A resumed Lightning run sets the sampler's epoch only after it has called `iter()`."""
        if sampler_epoch(self._sampling()) == expected or epoch.cursor is not self._epochs.cursor:
            return epoch
        epoch.close()
        return self._start_epoch(route)

    def _pass_on(self, route: Route, device: torch.device | None, batch: Any) -> Any:
        """A batch that torch made."""
        idle = self._given("dtype", "memory_format", "cache", "reduced_decode")
        if idle and route.obstacle is None and route.survey is None:
            self._complain(f"{idle[0]}= has no effect: without a transform=, these batches are torch's own")
        return batch if device is None else trees.move(batch, device)

    def _hear(self, tally: Tally, report: Report) -> None:
        tally.add(report)
        if tally.obstacle is not None and (self.strict or not tally.has_warned):
            tally.has_warned = True
            self._complain(causes.complaint(tally.obstacle), depth=7)

    def _given(self, *keywords: str) -> list[str]:
        return [name for name in keywords if getattr(self, name)]

    def _options(self) -> Options:
        return Options(self.backend, self.dtype, self.memory_format, void=self._void)

    def _setup(self, route: Route) -> Setup:
        threads, device = self.threads or ranks.share_of_cores(), ranks.own_device(self._device_for(route))
        return Setup(device, self.decoder, threads, self.cache, self.reduced_decode)

    def _engine(self, route: Route) -> Engine:
        return self._live.engine_for(self._setup(route))

    def _engines(self) -> tuple[str, str]:
        """The decoder and the renderer that are really used."""
        route = self._route()
        setup, recipe = self._setup(route), self._settings(route).recipe
        return setup.choose_decoder(), choose_renderer(recipe.options.backend, setup.device)
