"""Hugging Face Accelerate, whose own `prepare()` swaps our loader for a stock one.

After the plain call, we make that stock loader's batches. With our `prepare`, Accelerate prepares a stock
twin that is never iterated: it lends us its sharded sampler, and tells the accelerator where the epoch ends.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from gpuaug import _private
from gpuaug.errors import ArgumentError, UnavailableError


def serve_replacement(loader: Any) -> None:
    """Accelerate is about to build a stock loader from this one's arguments."""
    advice = "Use loader = gpuaug.prepare(accelerator, loader) instead."
    if loader.transform is not None:  # which Accelerate's other loaders would drop in silence
        raise UnavailableError(f"accelerator.prepare() would lose this loader's transform=. {advice}")

    def serve(accelerator: Any, prepared: Any) -> None:
        if type(stock := getattr(prepared, "base_dataloader", None)) is not DataLoader:
            loader._complain(f"accelerator.prepare() has made a loader that cannot be accelerated. {advice}")
            return
        device = accelerator.device if accelerator.device_placement and loader.device is None else None
        stock.__class__ = _Served
        vars(stock).update(original=loader, device=device or loader.device, told=(told := list[int]()))
        prepared.set_epoch = functools.partial(_set_epoch, prepared.set_epoch, told)

    if not _private.when_prepared(serve):
        serve(None, None)


class _Served(DataLoader[Any]):
    """The stock loader inside Accelerate's, which keeps its sharded sampler and gets its batches from us."""

    original: Any
    told: list[int]
    skipped = 0

    @functools.cached_property
    def ours(self) -> Any:
        names = ("dataset", "sampler", "batch_sampler", "batch_size", "drop_last", "collate_fn", "device")
        return self.original._variant({name: getattr(self, name) for name in names})

    def __getattribute__(self, name: str) -> Any:
        if name == "multiprocessing_context":  # which is asked just before a loader is built from this one
            _private.when_skipping(self._skipping)
        return super().__getattribute__(name)

    def _skipping(self, count: int, *arguments: Any, **keywords: Any) -> "_Served":
        """Accelerate passes over a stream's batches itself, and leaves those of any other to the sampler."""
        (twin := _Served(*arguments, **keywords)).told = self.told
        vars(twin)["ours"] = self.ours
        if isinstance(self.dataset, IterableDataset):
            self.told += self.told[-1:]
        else:
            twin.skipped, keywords["batch_sampler"].set_epoch = count, self.told.append
        return twin

    def __iter__(self) -> Any:
        self.ours._epochs.skipped_batches = self.skipped
        # Accelerate sets its own count before each epoch, but that stands still after a `break`.
        if len(self.told) > 1:
            self.ours.set_epoch(self.told[-1])
        self.told.clear()
        return iter(self.ours)


def _set_epoch(accelerates: Any, told: list[int], epoch: int) -> None:
    told.append(epoch)
    accelerates(epoch)


def prepare(accelerator: Any, loader: Any) -> "PreparedLoader":
    """What `accelerator.prepare(loader)` does for torch's loader. Every process must call it.

    The result gives this process's batches on the accelerator's device. `accumulate`, `gather_for_metrics`,
    `save_state` and `load_state` know it; a loaded state continues mid-epoch by itself.
    """
    from accelerate.data_loader import get_sampler
    from accelerate.utils import broadcast_object_list

    if isinstance(loader, PreparedLoader):
        return loader
    _check(accelerator, loader)
    sampler = get_sampler(loader)
    follows_seed = loader.seed is not None and getattr(sampler, "generator", False) is None
    twin = _prepared_twin(accelerator, loader)
    if follows_seed:
        sampler.generator = None  # Accelerate has put one there, drawn from the global seed.
    # Every process must cut its batches from the same shuffle, and save the same state.
    peeked = torch.randint(2**62, (), generator=torch.default_generator.clone_state(), device="cpu")
    seed, spare_seed = broadcast_object_list([loader.seed, int(peeked)])
    changes = {"dataset": twin.dataset, "batch_sampler": twin.batch_sampler, "seed": seed}
    if isinstance(loader.dataset, IterableDataset):
        changes["batch_size"] = twin.batch_size
    if accelerator.device_placement and loader.device is None:
        changes["device"] = accelerator.device
    prepared = PreparedLoader(loader._variant(changes, spare_seed), twin)
    prepared._synchronise()
    return accelerator.prepare_data_loader(prepared)


def _shared(state: Mapping[str, Any]) -> dict[str, Any]:
    """A stream's place, less what only one process knows."""
    own: dict[str, Any] = {"places": {}, "identity": None, "last_worker": -1}
    return {"stream": state["stream"] | own, "generator_state": None} if "stream" in state else {}


def _check(accelerator: Any, loader: Any) -> None:
    if type(loader).__name__ == "Profile":
        raise ArgumentError("prepare the loader first, and give the result to gpuaug.profile()")
    if not (isinstance(loader, DataLoader) and hasattr(loader, "_variant")):
        raise ArgumentError(
            f"expected a gpuaug.DataLoader, not {type(loader).__name__}; give that to accelerator.prepare()"
        )
    if loader.batch_sampler is None:
        raise ArgumentError("Accelerate shards batches, so the loader needs a batch_size or a batch_sampler")
    if accelerator.dispatch_batches:
        raise ArgumentError(
            "dispatch_batches=True would load every batch in one process; leave it unset for gpuaug's loader"
        )


def _prepared_twin(accelerator: Any, loader: Any) -> Any:
    from accelerate.data_loader import prepare_data_loader

    if isinstance(loader.dataset, IterableDataset):
        stock = DataLoader(loader.dataset, loader.batch_size, drop_last=loader.drop_last)
    else:
        stock = DataLoader(loader.dataset, batch_sampler=loader.batch_sampler)
        vars(stock)["drop_last"] = loader.drop_last  # `gather_for_metrics` depends on it
    return prepare_data_loader(
        stock,
        num_processes=accelerator.num_processes,
        process_index=accelerator.process_index,
        split_batches=accelerator.split_batches,
        rng_types=list(accelerator.rng_types),
        dispatch_batches=False,
        even_batches=accelerator.even_batches,
        use_seedable_sampler=accelerator.use_seedable_sampler,
        data_seed=accelerator.dataloader_config.data_seed,
        torch_device_mesh=_private.device_mesh(accelerator),
    )


class PreparedLoader:
    """This process's share of a `gpuaug.DataLoader`, with that loader's attributes. Made by `prepare`."""

    use_stateful_dataloader = True

    def __init__(self, loader: Any, twin: Any) -> None:
        vars(self).update(_loader=loader, _twin=twin, _epoch=0, **{_private.ACCELERATE_MARK: True})

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` this epoch."""
        self._loader.set_epoch(epoch)
        self._twin.set_epoch(epoch)
        vars(self)["_epoch"] = epoch

    def state_dict(self) -> dict[str, Any]:
        """The same in every process, because `save_state` has them all write it to one file."""
        state = self._loader.state_dict()
        return state if state["world_size"] == 1 else {**state, "rank": 0, "checksum": None, **_shared(state)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` continue where `state` was saved."""
        self._loader.load_state_dict(state)
        vars(self)["_epoch"] = self._loader._epochs.upcoming(self._loader._sampling())

    def __iter__(self) -> Iterator[Any]:
        self._synchronise()
        self.set_epoch(self._epoch)
        vars(self)["_epoch"] += 1
        self._twin.begin()
        try:
            batches: Any = iter(self._loader)
            for batch, self._twin.end_of_dataloader in iter(batches.next_and_whether_last, None):
                yield batch
        finally:
            self._twin.end()

    def __len__(self) -> int:
        return len(self._loader)

    def __str__(self) -> str:
        return str(self._loader)

    def __getattr__(self, name: str) -> Any:
        # Only code that is about to build a stock loader from this one's arguments asks for this.
        if name == "multiprocessing_context" and not _private.when_skipping(self._skipping):
            raise UnavailableError(
                "a stock loader in place of this one would lose its decoding and augmentation"
            )
        if name.startswith("__") or name in ("_loader", "_twin"):
            raise AttributeError(name)
        return getattr(self._twin if name in _ACCELERATES_NAMES else self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != _private.ACCELERATE_MARK:
            setattr(self._loader, name, value)

    def _skipping(self, count: int, *arguments: Any, **keywords: Any) -> "PreparedLoader":
        self._loader._epochs.skipped_batches = count
        return self

    def _synchronise(self) -> None:
        from accelerate.utils import synchronize_rng_states

        synchronize_rng_states(self._twin.rng_types, self._twin.synchronized_generator)


_ACCELERATES_NAMES = (
    "total_batch_size",
    "total_dataset_length",
    "end_of_dataloader",
    "remainder",
    "get_sampler",
)
