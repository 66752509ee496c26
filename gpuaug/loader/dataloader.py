"""The public face of the loader."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import torch
from torch.utils.data import Dataset, IterableDataset, default_collate

from gpuaug import _cuda
from gpuaug.decode.cache import parse_budget
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from gpuaug.loader import items, ranks
from gpuaug.loader.batch import Context
from gpuaug.loader.describe import describe
from gpuaug.loader.engine import Setup
from gpuaug.loader.epochs import Epochs, sampler_epoch, tell_sampler
from gpuaug.loader.iterator import LoaderIterator
from gpuaug.loader.live import Live
from gpuaug.loader.order import Order
from gpuaug.loader.prefetch import Prefetcher
from gpuaug.loader.route import Route, as_transform, choose_route
from gpuaug.loader.skipped import SkipLog, Skipped
from gpuaug.loader.stages import Meters
from gpuaug.plan.draws import derive_seed
from gpuaug.render.backends import Backend, choose_renderer, renderer
from gpuaug.transforms import Compose
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._options import Options
from gpuaug.transforms._recipe import Recipe


class DataLoader(torch.utils.data.DataLoader[Any]):
    """torch's `DataLoader`, which also decodes and augments whole batches on the device.

    It takes torch's arguments and keeps torch's order. `print(loader)` says which stage runs where.

    Args:
        transform: Batch-wise augmentation, such as a `gpuaug.transforms.Compose`.
        device: By default the current CUDA device if there is one, else the CPU. An explicit one never falls
            back.
        seed: Fixes the shuffle and the draws. By default both follow `generator` or torch's global seed.
        backend: "kornia" or "fused"; "auto" is the transform's own choice.
        decoder: "dali" or "pillow"; "auto" is DALI where it is installed.
        on_error: "skip" leaves an unreadable image out of its batch, and lists it in `skipped`.
        max_skipped: How many samples an epoch may skip before it raises: a count, or as a float, a share.
        cache: A budget such as "8GB" for decoded images, kept on `device`.
        reduced_decode: Decode large JPEGs at 1/2, 1/4 or 1/8 scale where the first resize discards that much.
        threads: For decoding and rendering; by default this process's share of the cores. `num_workers` stays
            torch's: processes that run your dataset's `__getitem__`.
        strict: Raise, instead of warning, when the dataset's images cannot be accelerated.
        dtype: The images' dtype, overruling the transform's.
        memory_format: The images' layout, overruling the transform's.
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
        decoder: Literal["auto", "dali", "pillow"] = "auto",
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int | float = 0.5,
        cache: int | str | None = None,
        reduced_decode: bool = False,
        threads: int | None = None,
        strict: bool = False,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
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
        self.dtype, self.memory_format = dtype, memory_format
        self._start_afresh()
        self._check_arguments()

    @property
    def skipped(self) -> list[Skipped]:
        """The `source`, `reason` and `index` of each sample that `on_error="skip"` has left out."""
        return list(self._skipped.values())

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` this epoch, and tell the sampler. Otherwise each is the next epoch."""
        self._epochs.set(arguments.whole("epoch", epoch, 0))
        tell_sampler(self, int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands. Small, and loadable with `torch.load(weights_only=True)`."""
        return self._epochs.state(self, self._live.draws_base_seed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` continue where `state` was saved. Rank 0's state serves every rank."""
        self._epochs.load(self, state)

    def close(self) -> None:
        """End all iterators, threads and workers, and free the cache. Iterating again starts them anew."""
        self._live.close()

    def __iter__(self) -> Any:
        self._check_arguments()
        route, live = choose_route(self.dataset, self.transform), self._live
        if route.obstacle is not None:
            self._complain(f"The dataset's images cannot be accelerated. {route.obstacle}")
        # As in torch, persistent workers serve one iterator, which each `iter()` restarts.
        reused = next(iter(live.iterators), None) if self.persistent_workers else None
        if reused is not None:
            reused.close()
        prefetcher = self._start_epoch(route)
        iterator = LoaderIterator(prefetcher, self._index_sampler) if reused is None else reused
        iterator.serve(prefetcher, functools.partial(self._confirm_epoch, route, sampler_epoch(self)))
        live.iterators.add(iterator)
        return iterator

    def __str__(self) -> str:
        return describe(self, choose_route(self.dataset, self.transform))

    def __getattr__(self, name: str) -> Any:
        # Accelerate asks this just before it swaps a loader for a stock one.
        if name == "_is_accelerate_prepared":
            raise UnavailableError(
                "accelerator.prepare() would replace this gpuaug.DataLoader by a stock one, without its "
                "decoding and augmentation. Use loader = gpuaug.prepare(accelerator, loader) instead."
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def _live(self) -> Live:
        self._process: Live = self._process.here()
        return self._process

    @property
    def _stage_seconds(self) -> dict[str, float]:
        return self._meters.cpu

    def _start_afresh(self) -> None:
        self._epochs, self._process, self._meters = Epochs(), Live(), Meters()
        self._skipped: dict[Any, Skipped] = {}
        self._warned: str | None = None

    def _variant(self, attributes: Mapping[str, Any], spare_seed: int) -> "DataLoader":
        """A new loader with other attributes, even read-only ones. Without a `seed` it draws by the spare."""
        variant = copy.copy(self)
        vars(variant).update(attributes)
        variant._start_afresh()
        variant._epochs.seed = spare_seed if variant.seed is None else None
        return variant

    def _check_arguments(self) -> None:
        for name, allowed in (("decoder", ("auto", "dali", "pillow")), ("on_error", ("raise", "skip"))):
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

    def _complain(self, message: str) -> None:
        if self.strict:
            raise UnavailableError(message)
        if message != self._warned:
            self._warned = message
            warnings.warn(message, GpuaugWarning, stacklevel=3)

    def _start_epoch(self, route: Route) -> Prefetcher:
        device = None if self.device is None else _cuda.resolve_device(self.device)
        fetcher, cursor = self._live.fetcher_for(self, route), self._epochs.begin(self)
        rank, world = ranks.rank_and_world(self._index_sampler)
        seed, generator, shuffle_seed = self._epochs.seed or 0, self.generator, None
        if self._epochs.seed_shuffles:
            shuffle_seed = derive_seed(seed, cursor.epoch)
            generator = generator or torch.Generator().manual_seed(derive_seed(seed, cursor.epoch, rank, 1))
        if cursor.batches:  # The saved run drew this epoch's worker seed, and its generators may be restored.
            generator = (generator or torch.default_generator).clone_state()
        is_stream = isinstance(self.dataset, IterableDataset)
        lead = 0 if is_stream else self.num_workers * (self.prefetch_factor or 2)
        order = Order(self._index_sampler, cursor, lead, shuffle_seed)
        return Prefetcher(
            fetcher.start(order, generator),
            fetcher,
            order,
            cursor,
            functools.partial(self._context, route, fetcher.dataset, seed, cursor.epoch, rank),
            functools.partial(self._pass_on, route, device),
            SkipLog(self._skipped, self.max_skipped),
            self._meters,
            world,
            owns_workers=not self.persistent_workers,
        )

    def _confirm_epoch(self, route: Route, expected: int | None, prefetcher: Prefetcher) -> Prefetcher:
        """A resumed Lightning run sets the sampler's epoch only after it has called `iter()`."""
        if sampler_epoch(self) == expected or prefetcher.cursor is not self._epochs.cursor:
            return prefetcher
        prefetcher.close()
        return self._start_epoch(route)

    def _pass_on(self, route: Route, device: torch.device | None, batch: Any) -> Any:
        """A batch that torch made."""
        idle = [name for name in ("dtype", "memory_format", "cache", "reduced_decode") if getattr(self, name)]
        if idle and route.obstacle is None:
            self._complain(f"{idle[0]}= has no effect: without a transform=, these batches are torch's own")
        return batch if device is None else items.move(batch, device)

    def _options(self) -> Options:
        return Options(self.backend, self.dtype, self.memory_format)

    def _setup(self) -> Setup:
        threads = self.threads or ranks.share_of_cores()
        return Setup(ranks.own_device(self.device), self.decoder, threads, self.cache, self.reduced_decode)

    def _recipe(self, route: Route) -> Recipe:
        return Recipe.of(route.transform or Compose([]), self._options())

    def _engines(self) -> tuple[str, str]:
        """The decoder and the renderer that are really used."""
        setup, recipe = self._setup(), self._recipe(choose_route(self.dataset, self.transform))
        return setup.choose_decoder(), choose_renderer(recipe.options.backend, setup.device)

    def _context(self, route: Route, dataset: Any, seed: int, epoch: int, rank: int) -> Context:
        setup, recipe, batched = self._setup(), self._recipe(route), self.batch_sampler is not None
        return Context(
            self._live.engine_for(setup),
            route,
            recipe,
            renderer(choose_renderer(recipe.options.backend, setup.device)),
            dataset,
            seed,
            epoch,
            rank,
            skips=self.on_error == "skip",
            collate_fn=None if self.collate_fn is default_collate and batched else self.collate_fn,
            batched=batched,
        )
