"""Which epoch is next and which seed it has; the saved form of that; and where a saved epoch continues."""

import hashlib
import os
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from gpuaug.errors import GpuaugWarning, StateError
from gpuaug.interop import lightning
from gpuaug.loader.order import Cursor, generator_of
from gpuaug.loader.ranks import rank_and_world, samplers
from gpuaug.loader.settings import Sampling
from gpuaug.plan.draws import ALGORITHM
from gpuaug.streams.progress import StreamProgress
from gpuaug.targets.trees import replaced

VERSION = 1

_FIELDS: dict[str, Any] = {
    "version": int,
    "draws": str,
    "dataset": str,
    "batch_size": int | None,
    "world_size": int,
    "rank": int,
    "seed": int | None,
    "seed_shuffles": bool,
    "epoch": int,
    "sampler_epoch": int | None,
    "batches": int,
    "samples": int,
    "checksum": int | None,
    "global_state": Tensor | None,
    "generator_state": Tensor | None,
}


class _Seen(int):
    """Marks a sampler's `epoch` as used. `sampler.set_epoch(n)` replaces it, even with the same number.

    Without this, a script that never calls `set_epoch` would get the same augmentation in every epoch.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _epoch_keeper(sampling: Sampling) -> Any:
    found = samplers(sampling.index_sampler)
    return next((s for s in found if isinstance(getattr(s, "__dict__", {}).get("epoch"), int)), None)


def sampler_epoch(sampling: Sampling) -> int | None:
    keeper = _epoch_keeper(sampling)
    return None if keeper is None else int(keeper.epoch)


def _mark_seen(sampling: Sampling, epoch: int | None) -> None:
    if epoch is not None and (keeper := _epoch_keeper(sampling)) is not None:
        keeper.epoch = _Seen(epoch)


def tell_sampler(sampling: Sampling, epoch: int) -> None:
    for sampler in [sampling.dataset] if sampling.is_stream else samplers(sampling.index_sampler):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)


class Epochs:
    skipped_batches = 0
    """How many the next epoch leaves out at its start, unless a loaded state says where it stands."""

    def __init__(self) -> None:
        self.seed: int | None = None
        """Of the draws; fixed when the first epoch starts, unless it was given or loaded."""
        self.seed_shuffles = False
        self.cursor: Cursor | None = None
        """That of the latest iterator, or of a state that was loaded since."""
        self._next = 0
        self._asked: int | None = None
        self._sampler_epoch: int | None = None
        self._resumes = False

    def set(self, epoch: int) -> None:
        self._asked = epoch

    def upcoming(self, sampling: Sampling) -> int:
        """The epoch that the next `iter()` would be."""
        keeper = _epoch_keeper(sampling)
        if keeper is not None and not isinstance(keeper.epoch, _Seen):
            return keeper.epoch
        if self._asked is not None:
            return self._asked
        # A state may have been saved after the last batch, before the loop had noticed.
        following = self._next + (self._resumes and _is_complete(self.cursor, sampling))
        if (told := lightning.training_epoch()) is None:
            return following
        # Lightning may ask for an epoch's iterator twice, or go round a short loader several times in one.
        return max(told, following if self.cursor is None or self.cursor.batches else self.cursor.epoch)

    def begin(self, sampling: Sampling) -> Cursor:
        """The place at which this `iter()` starts."""
        if self.seed is None:
            self.seed_shuffles = (given := sampling.seed) is not None
            self.seed = _peek_base_seed(sampling.generator)[0] if given is None else int(given)
        epoch, saved = self.upcoming(sampling), self.cursor if self._resumes else None
        self._sampler_epoch = sampler_epoch(sampling)
        self.cursor = saved if saved is not None and saved.epoch == epoch else Cursor(epoch)
        if saved is not None and saved is not self.cursor:
            if _is_complete(saved, sampling):
                self.cursor.generator_state = _generator_state_after(saved, sampling)
            elif saved.batches:
                message = (
                    f"the state is from epoch {saved.epoch}, but epoch {epoch} was set, and starts afresh"
                )
                warnings.warn(message, GpuaugWarning, stacklevel=4)
        if sampling.is_stream and not (self.cursor.stream and self.cursor.batches):
            self.cursor.stream = StreamProgress.new(sampling.dataset, sampling.num_workers, self._asked)
        if self.skipped_batches and not self.cursor.batches:
            self.cursor.skip(self.skipped_batches, _heading(sampling)["batch_size"] or 1)
        _mark_seen(sampling, self._sampler_epoch)
        self.skipped_batches = 0
        self._next, self._asked, self._resumes = epoch + 1, None, False
        return self.cursor

    def state(self, sampling: Sampling, draws_base_seed: bool) -> dict[str, Any]:
        cursor, its_sampler_epoch = self.cursor, self._sampler_epoch
        moved_on = self._asked is not None and not (self._resumes and self._asked == self._next)
        if cursor is None or cursor.finished or moved_on:
            cursor, its_sampler_epoch = Cursor(self.upcoming(sampling)), sampler_epoch(sampling)
        generator_state = cursor.generator_state
        if generator_state is None:
            generator_state = _first_draw_state(sampling, draws_base_seed and cursor is not self.cursor)
        given_seed = sampling.seed if self.seed is None else None
        return {
            **_heading(sampling),
            "seed": self.seed if given_seed is None else int(given_seed),
            "seed_shuffles": given_seed is not None or self.seed_shuffles,
            "epoch": int(cursor.epoch),
            "sampler_epoch": its_sampler_epoch,
            "batches": cursor.batches,
            "samples": cursor.samples,
            "checksum": cursor.checksum,
            "global_state": cursor.global_state,
            "generator_state": generator_state,
            **({"stream": cursor.stream.saved()} if cursor.stream else {}),
        }

    def load(self, sampling: Sampling, state: Mapping[str, Any]) -> None:
        _check(state, own := _heading(sampling))
        # `torch.load(map_location=)` may have moved these.
        states = {name: state[name] for name in ("global_state", "generator_state")}
        states = replaced(states, Tensor, lambda saved: saved.cpu().clone())
        is_own = state["rank"] == own["rank"]
        checksum = state["checksum"] if is_own else None
        cursor = Cursor(state["epoch"], state["batches"], state["samples"], checksum, **states)
        cursor.generator_state = cursor.generator_state if is_own or not sampling.is_stream else None
        unordered = sampling.num_workers and not sampling.in_order and state["checksum"] is None
        if cursor.batches and "stream" in state:
            cursor.stream = StreamProgress.loaded(
                state["stream"], sampling.dataset, sampling.num_workers, is_own
            )
        elif cursor.batches and (sampling.is_stream or unordered):
            message = f"version 0.1.0 did not save this loader's place, so epoch {cursor.epoch} restarts"
            warnings.warn(message, GpuaugWarning, stacklevel=3)
            cursor.batches = cursor.samples = cursor.checksum = 0
        if state["seed"] is not None and (is_own or sampling.seed is None):
            self.seed, self.seed_shuffles = state["seed"], state["seed_shuffles"]
        self.cursor, self._next, self._resumes, self._asked = cursor, cursor.epoch, True, None
        self._sampler_epoch = state["sampler_epoch"]
        if self._sampler_epoch is not None:
            tell_sampler(sampling, self._sampler_epoch)
            _mark_seen(sampling, self._sampler_epoch)


def _peek_base_seed(generator: torch.Generator | None) -> tuple[int, Tensor]:
    """The seed that torch is about to draw for its workers, and the generator's state after that."""
    copy = (generator or torch.default_generator).clone_state()
    seed = torch.empty((), dtype=torch.int64, device=copy.device).random_(generator=copy)
    return int(seed), copy.get_state()


def _first_draw_state(sampling: Sampling, draws_base_seed: bool) -> Tensor | None:
    """The state in which the sampler will find its generator."""
    if (generator := generator_of(sampling.index_sampler)) is None:
        return None
    is_drawn_from = draws_base_seed and generator is sampling.generator
    return _peek_base_seed(generator)[1] if is_drawn_from else generator.get_state()


def _generator_state_after(saved: Cursor, sampling: Sampling) -> Tensor | None:
    """Runs the saved epoch's sampler to its end, which may draw once more."""
    if saved.generator_state is None or (generator := generator_of(sampling.index_sampler)) is None:
        return None
    generator.set_state(saved.generator_state)
    deque(sampling.index_sampler, maxlen=0)
    return _first_draw_state(sampling, not sampling.persistent_workers)


def _is_complete(cursor: Cursor | None, sampling: Sampling) -> bool:
    if cursor is None or not cursor.batches:
        return False
    has_length = all(hasattr(sampler, "__len__") for sampler in samplers(sampling.index_sampler))
    return has_length and cursor.batches == len(sampling.index_sampler)


def _heading(sampling: Sampling) -> dict[str, Any]:
    """The fields that say whose state it is."""
    rank, world = rank_and_world(sampling.index_sampler)
    sizes = (getattr(holder, "batch_size", None) for holder in (sampling, *samplers(sampling.index_sampler)))
    return {
        "version": VERSION,
        "draws": ALGORITHM,
        "dataset": _fingerprint(sampling.dataset),
        "batch_size": next((size for size in sizes if isinstance(size, int)), None),
        "world_size": world,
        "rank": rank,
    }


def _check(state: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Raise unless a loader with the heading `own` can continue from `state`."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise StateError("this is not the state_dict() of a gpuaug.DataLoader")
    if state["version"] != VERSION or state.get("draws") != ALGORITHM:
        raise StateError(
            f"the state has version {state['version']} with draws {state.get('draws')!r}, and this gpuaug "
            f"reads version {VERSION} with {ALGORITHM!r}; upgrade gpuaug"
        )
    for name, kind in _FIELDS.items():
        if name not in state or not isinstance(state[name], kind):
            raise StateError(f"the state is damaged: {name!r} is missing or has the wrong type")
    if min(state["epoch"], state["batches"], state["samples"]) < 0:
        raise StateError("the state is damaged: it holds a negative count")
    for name in ("dataset", "batch_size", "world_size"):
        if state[name] != own[name]:
            what = name.replace("_", " ")
            raise StateError(f"the state is from another {what}: {state[name]}, not {own[name]}")


def _fingerprint(dataset: Any) -> str:
    """What can be told of a dataset without loading a sample, and wherever its folder is."""
    if isinstance(dataset, IterableDataset):
        return "a stream"
    parts: list[Any] = []
    if isinstance(dataset, Subset):
        parts = [_fingerprint(dataset.dataset), np.asarray(dataset.indices).tolist()]
    elif isinstance(dataset, ConcatDataset):
        parts = [_fingerprint(part) for part in dataset.datasets]
    elif hasattr(dataset, "_fingerprint"):  # ours is a method, and Hugging Face's varies with its transform
        parts = [dataset._fingerprint()] if callable(dataset._fingerprint) else []
    elif any(base.__module__.startswith("torchvision.datasets") for base in type(dataset).__mro__):
        held = (getattr(dataset, name, None) for name in ("samples", "images", "ids"))
        files = next((entries for entries in held if isinstance(entries, list)), [])
        parts = [_portable(entry) for entry in files[:: len(files) // 1000 + 1]]
    count = f"{len(dataset)} samples" if hasattr(dataset, "__len__") else "no length"
    digest = f", digest {hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]}" if parts else ""
    return f"{type(dataset).__name__} with {count}{digest}"


def _portable(entry: Any) -> Any:
    if isinstance(entry, tuple | list):
        return [_portable(part) for part in entry]
    if isinstance(entry, str | os.PathLike):
        return os.path.basename(entry)
    return entry if isinstance(entry, int) else None
