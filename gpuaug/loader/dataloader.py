"""The public face of the loader."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import torch
from torch.utils.data import Dataset, IterableDataset

from gpuaug import _cuda, _private
from gpuaug.decode import DECODERS
from gpuaug.decode.cache import parse_budget
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from gpuaug.interop import accelerate, lightning, timm_collate
from gpuaug.loader import ranks
from gpuaug.loader.device import DeviceSetup
from gpuaug.loader.epoch import Epoch, LoaderIterator, Lookahead, Services
from gpuaug.loader.host import HostBatch, Samples
from gpuaug.loader.order import Cursor, Order, seeded_generator
from gpuaug.loader.resume import Epochs, sampler_epoch, tell_sampler
from gpuaug.loader.runtime import Runtime
from gpuaug.loader.settings import PASSED_ON, Sampling, Settings
from gpuaug.loader.skipping import SkipLog, Skipped
from gpuaug.loader.source import Source, as_transform, choose_source
from gpuaug.options import Options
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.pipeline.stages import Meters
from gpuaug.render.backends import Backend
from gpuaug.takeover import causes, pairs
from gpuaug.takeover.report import Tally
from gpuaug.transforms import _arguments as arguments


class DataLoader(torch.utils.data.DataLoader[Any]):
    """torch's `DataLoader`, which also decodes and augments whole batches on the device.

    It takes torch's arguments and keeps torch's order. `print(loader)` says which stage runs where.

    Args:
        transform: Batch-wise augmentation, such as a `gpuaug.transforms.Compose`.
        device: Where the images are made and the whole batch is delivered; it never falls back. By default it
            is the current CUDA device if there is one. If only the import has changed, the images go to the
            GPU that the script is using, if any, and the labels stay on the host.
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
        names = ["num_workers", "collate_fn", "generator", "persistent_workers", "in_order", *PASSED_ON]
        if loader.batch_size is None and loader.batch_sampler is not None:
            names += ["batch_sampler"]
        else:
            names += ["batch_size", "drop_last"]
            names += [] if isinstance(loader.dataset, IterableDataset) else ["sampler"]
        return cls(loader.dataset, **{name: getattr(loader, name) for name in names} | keywords)

    @property
    def skipped(self) -> list[Skipped]:
        """The `source`, `reason` and `index` of each sample that `on_error="skip"` has left out."""
        return list(self._skipped.values())

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` this epoch, and tell the sampler or stream. Otherwise each is the next."""
        self._epochs.set(arguments.whole("epoch", epoch, 0))
        tell_sampler(self._sampling(), int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands. Small, and loadable with `torch.load(weights_only=True)`."""
        return self._epochs.state(self._sampling(), self._runtime.draws_base_seed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` continue where `state` was saved. Rank 0's state serves every rank."""
        self._epochs.load(self._sampling(), state)

    def close(self) -> None:
        """End all iterators, threads and workers, and free the cache. Iterating again starts them anew."""
        self._runtime.close()
        pairs.candidates.discard(self)

    def __iter__(self) -> Any:
        self._check_arguments()
        source, runtime = self._unless_paired(self._source()), self._runtime
        if source.obstacle is not None:
            self._complain(causes.complaint(source.obstacle))
        # As in torch, persistent workers serve one iterator, which each `iter()` restarts.
        reused = next(iter(runtime.iterators), None) if self.persistent_workers else None
        if reused is not None:
            reused.close()
        epoch = self._start_epoch(source)
        iterator = LoaderIterator() if reused is None else reused
        iterator.serve(epoch, functools.partial(self._confirm_epoch, sampler_epoch(self._sampling())))
        runtime.iterators.add(iterator)
        return timm_collate.on_prefetchers_stream(iterator)

    def __getattr__(self, name: str) -> Any:
        if name == _private.ACCELERATE_MARK:
            accelerate.serve_replacement(self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def _runtime(self) -> Runtime:
        self._process: Runtime = self._process.here()
        return self._process

    def _start_afresh(self) -> None:
        self._epochs, self._process, self._meters = Epochs(), Runtime(), Meters()
        self._skipped: dict[Any, Skipped] = {}
        self._warned: str | None = None
        self._tally: Tally | None = None
        pairs.candidates.add(self)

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
        Options(self.backend, self.dtype, self.memory_format)

    def _complain(self, message: str, depth: int = 3) -> None:
        if self.strict:
            raise UnavailableError(message)
        if message != self._warned:
            self._warned = message
            warnings.warn(message, GpuaugWarning, stacklevel=depth)

    def _sampling(self) -> Sampling:
        return Sampling.of(self)

    def _source(self) -> Source:
        if self in pairs.paired:
            return Source(self.dataset, self.collate_fn, obstacle=causes.PAIRED)
        return choose_source(self.dataset, self.collate_fn, self.transform, self.take_over)

    def _unless_paired(self, source: Source) -> Source:
        return self._source() if source.is_one_import and pairs.look_for_partner(self) else source

    def _device_setup(self, settings: Settings) -> DeviceSetup:
        may_give_gpu_tensors = settings.source.runs_user_code and not settings.sampling.num_workers
        return DeviceSetup(
            settings.device or ranks.own_device(None),
            self.decoder,
            self.threads or ranks.share_of_cores(),
            self.cache,
            self.reduced_decode,
            shares_stream=self.cache is not None or may_give_gpu_tensors,
        )

    def _start_epoch(self, source: Source) -> Epoch:
        settings, runtime = Settings.of(self, source), self._runtime
        sampling, fetcher = settings.sampling, runtime.fetcher_for(settings)
        cursor, (rank, _) = self._epochs.begin(sampling), ranks.rank_and_world(sampling.index_sampler)
        first = BatchPosition(self._epochs.seed or 0, cursor.epoch, rank, cursor.batches, cursor.samples)
        generator = self._generator(cursor, first, fetcher.draws_base_seed)
        is_seeded = self._epochs.seed_shuffles
        shuffle_state = seeded_generator(first.seed, first.epoch).get_state() if is_seeded else None
        lead = 0 if sampling.is_stream else self.num_workers * (self.prefetch_factor or 2)

        resources = functools.cache(lambda: runtime.resources_for(self._device_setup(settings)))
        self._tally = Tally(source.survey is not None and source.survey.decodes)
        services = Services(
            resources,
            None if self.cache is None else resources().cache,
            self._meters,
            SkipLog(self._skipped, self.max_skipped),
            functools.partial(self._observe, self._tally),
            lambda source: self._unless_paired(source.current()),
        )
        if cursor.stream is not None:
            start = cursor.stream.start(self.batch_size, self.drop_last, first, is_seeded)
            settings = replace(settings, host=settings.host._replace(stream=start))
            cursor.generator_state = (generator or torch.default_generator).get_state()
        order = Order(sampling.index_sampler, cursor, lead, shuffle_state)
        return Epoch(Lookahead(settings, services, fetcher, order, first, generator))

    def _generator(self, cursor: Cursor, first: BatchPosition, torch_draws: bool) -> torch.Generator | None:
        """The one from which torch is to draw its workers' seeds. `None` is the global one."""
        if cursor.stream and cursor.batches and cursor.generator_state is not None:
            return torch.Generator().set_state(cursor.generator_state)  # They get the seeds that they had.
        if not torch_draws or (self._epochs.seed_shuffles and self.generator is None):
            return seeded_generator(first.seed, first.epoch, first.rank, 1)
        # A saved run has drawn this epoch's seed already, and its generators may have been restored.
        return (self.generator or torch.default_generator).clone_state() if cursor.batches else self.generator

    def _confirm_epoch(self, expected: int | None, epoch: Epoch) -> Epoch:
        """A resumed Lightning run settles its epoch only after it has called `iter()`."""
        has_moved = sampler_epoch(self._sampling()) != expected
        has_moved |= expected is None and (lightning.training_epoch() or 0) > epoch.cursor.epoch
        if not has_moved or epoch.cursor is not self._epochs.cursor:
            return epoch
        epoch.close()
        return self._start_epoch(epoch.ahead.settings.source)

    def _observe(self, tally: Tally, source: Source, batch: HostBatch) -> None:
        """Keep count for `print(loader)`, and say so if we turn out to be of no use."""
        if not batch.is_finished:
            pairs.candidates.discard(self)
        tally.add(batch.report)
        obstacle = tally.obstacle if source.survey else source.obstacle
        if obstacle is not None and (self.strict or not tally.has_warned):
            tally.has_warned = True
            self._complain(causes.complaint(obstacle), depth=7)
        if source.takes_all or type(batch.items) is Samples:
            return
        for name in (name for name in ("dtype", "memory_format") if getattr(self, name)):
            raise ArgumentError(f"{name}= needs the loader's transform=; here the dataset's code decides it")
        if (self.cache or self.reduced_decode) and not (source.is_accelerated or obstacle):
            self._complain("cache= and reduced_decode= have no effect: these batches are torch's own", 7)
