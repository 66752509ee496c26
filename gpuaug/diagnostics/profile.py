"""Where a training loop's time goes: to waiting for batches, or to computing on them."""

import itertools
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch.utils.data import DataLoader, IterableDataset

from gpuaug import _cuda, _private
from gpuaug.errors import ArgumentError
from gpuaug.interop import lightning
from gpuaug.loader.ranks import rank_and_world, shard_of, share_of_cores
from gpuaug.pipeline.stages import HOST_STAGES, STAGES, Meters

Item = TypeVar("Item")

_BOTTLENECK_SHARE = 0.1
_NOTABLE_HOST_SHARE = 0.05


def profile(loader: Iterable[Item], *, quiet: bool = False) -> "Profile[Item]":
    """Wrap any loader, torch's too, to learn whether your loop waits for it.

    Iterate over the result in the loader's place; its length and attributes are the loader's. It prints a
    report when the first loop over it ends, and `print()` gives the report for all loops so far, with the
    time to restart between them. On CUDA the times are the GPU's own, so a wait during which it is still
    busy does not count. Wrap last: Lightning and Accelerate do not shard the result.

    Args:
        loader: Any iterable of batches.
        quiet: Do not print the first report.
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise ArgumentError(f"expected a loader or another iterable, not {type(loader).__name__}")
    return Profile(loader, quiet)


class _Moment(NamedTuple):
    host: float
    event: torch.cuda.Event | None

    def since(self, earlier: "_Moment") -> float:
        if self.event is None or earlier.event is None:
            return self.host - earlier.host
        self.event.synchronize()
        earlier.event.synchronize()
        return max(earlier.event.elapsed_time(self.event) / 1000, 0)


class _Turn(NamedTuple):
    """The wait for a batch and the step on it; or, without `done`, the wait for the loop to end."""

    asked: _Moment
    given: _Moment
    done: _Moment | None
    is_first: bool = False


class Profile(Generic[Item]):
    """A loader with a stopwatch. Made by `profile`."""

    def __init__(self, loader: Iterable[Item], quiet: bool) -> None:
        self._loader, self._owes_report = loader, not quiet
        self._device: torch.device | None = None
        self._unsettled: deque[_Turn] = deque()
        self._start_up, self._is_warm, self._has_restarted = 0.0, False, False
        self._batches, self._waiting, self._restarting, self._computing = 0, 0.0, 0.0, 0.0
        self._by_stage = dict.fromkeys(STAGES, 0.0)
        self._host_cpu = 0.0

    def __iter__(self) -> Iterator[Item]:
        _refuse_if_unsharded(self._loader)
        return map(_raised_or_given, self._timed(self._now(), iter(self._loader)))

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._loader, name, value)

    def __str__(self) -> str:
        self._settle(everything=True)
        if not self._batches:
            return "gpuaug.profile: nothing is timed yet. It takes a loop of two whole batches or more."
        idle = self._waiting + self._restarting
        total = max(idle + self._computing, 1e-9)
        rows = [("waiting", self._waiting)]
        if self._is_ours:
            measured = sum(self._by_stage.values())
            rows += [(f"  {name}", self._waiting * part / measured) for name, part in self._by_stage.items()]
        if restarts_show := self._restarting / total >= 0.005:
            rows.append(("restarting", self._restarting))
        rows.append(("computing", self._computing))
        clock = "the host" if self._device is None else self._device
        lines = [
            f"gpuaug.profile: {self._batches} batch{'' if self._batches == 1 else 'es'}, timed on {clock}",
            f"  {'start-up':<10} {1000 * self._start_up:9.1f} ms to the first batch, which is left out below",
            *(
                f"  {name:<10} {1000 * s / self._batches:9.1f} ms a batch {s / total:5.0%}"
                for name, s in rows
            ),
        ]
        return "\n".join([*lines, *self._advice(idle, total), _verdict(idle / total, restarts_show)])

    def _advice_on_workers(self, total: float) -> Iterator[str]:
        if not isinstance(workers := getattr(self, "num_workers", None), int):
            return
        cores, waits = share_of_cores(), self._waiting / total >= _BOTTLENECK_SHARE
        more = f"Try num_workers={max(2 * workers, min(2, cores))}."
        if not self._is_ours:
            if waits and workers < cores:
                yield f"More workers would help, since not all of the {cores} cores have one. {more}"
        elif waits and 2 * sum(self._by_stage[name] for name in HOST_STAGES) >= sum(self._by_stage.values()):
            yield f"More workers would help: the wait is mostly for reading and planning. {more}"
        elif waits:
            yield "More workers would not help: the wait is mostly for decoding and rendering."
        elif not workers and self._host_cpu / total >= _NOTABLE_HOST_SHARE:
            yield (
                f"Reading and planning use this process for {self._host_cpu / total:.0%} of the time. If "
                f"your step is bound by Python they slow it, and workers would help. {more}"
            )

    @property
    def _is_ours(self) -> bool:
        """If not, torch made the batches, unseen by us."""
        return any(self._by_stage[name] for name in STAGES[1:])

    def _advice(self, idle: float, total: float) -> Iterator[str]:
        yield from self._advice_on_workers(total)
        with_start_up = (idle + self._start_up) / (total + self._start_up)
        if not self._has_restarted and idle / total < _BOTTLENECK_SHARE <= with_start_up:
            yield (
                f"If every epoch starts this slowly, the loop waits {with_start_up:.0%} of the time: "
                "print() this after a few epochs."
            )
        respawns = getattr(self, "num_workers", 0) and not getattr(self, "persistent_workers", True)
        if respawns and self._restarting / total >= _BOTTLENECK_SHARE:
            yield "persistent_workers=True would spare it starting its workers for each epoch."

    def _timed(self, asked: _Moment, batches: Iterator[Item]) -> "Iterator[Item | _Raised]":
        before: Meters | None = None
        numbers = itertools.count()
        try:
            for batch in _surviving_errors(batches):
                if isinstance(batch, _Raised):
                    yield batch
                    continue
                number, given, after = next(numbers), self._now(), self._meters_now()
                self._start_up = self._start_up or given.host - asked.host
                yield batch
                done = self._now()
                # The first step to finish holds what happens only once, such as compiling.
                if self._is_warm:
                    self._unsettled.append(_Turn(asked, given, done, is_first=number == 0))
                    self._has_restarted |= number == 0
                self._is_warm = True
                if before is not None and after is not None:
                    self._host_cpu += after.host_cpu - before.host_cpu
                    for name in STAGES:
                        self._by_stage[name] += after.waited[name] - before.waited[name]
                self._settle(everything=False)
                asked, before = done, after
            self._unsettled.append(_Turn(asked, self._now(), None))
        finally:
            if self._owes_report:
                self._settle(everything=True)
                if self._batches:
                    self._owes_report = False
                    print(self)

    def _now(self) -> _Moment:
        self._device = self._device or _cuda.device_in_use()
        return _Moment(time.perf_counter(), None if self._device is None else _cuda.timestamp(self._device))

    def _meters_now(self) -> Meters | None:
        meters = getattr(self._loader, "_meters", None)
        return None if meters is None else Meters(dict(meters.waited), meters.host_cpu)

    def _settle(self, everything: bool) -> None:
        """Add up the batches that the device has finished. Within a loop, the host never waits for it."""
        while self._unsettled:
            asked, given, done, is_first = self._unsettled[0]
            event = (done or given).event
            if not (everything or event is None or event.query()):
                break
            self._unsettled.popleft()
            if is_first or done is None:
                self._restarting += given.since(asked)
            else:
                self._waiting += given.since(asked)
            if done is not None:
                self._batches += 1
                self._computing += done.since(given)


class _Raised(list[BaseException]):
    """An error on its way through a generator, which raising it there would end."""


def _surviving_errors(batches: Iterator[Item]) -> Iterator[Item | _Raised]:
    """A loader's iterator may go on after an error or an interrupt, and so must ours."""
    while True:
        try:
            batch: Item | _Raised = next(batches)
        except StopIteration:
            return
        except BaseException as error:
            batch = _Raised([error])
        yield batch


def _raised_or_given(batch: Item | _Raised) -> Item:
    if isinstance(batch, _Raised):
        raise batch.pop()
    return batch


def _refuse_if_unsharded(loader: object) -> None:
    """Lightning and Accelerate shard a `DataLoader`, and silently pass over a wrapper such as ours."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return
    _, world = rank_and_world(loader)
    if world == 1 or shard_of(loader) or _private.ACCELERATE_MARK in vars(loader):
        return
    loop, accelerate = lightning.iterating_loop(), sys.modules.get("accelerate.state")
    if _private.adds_samplers(loop.trainer) if loop else accelerate and accelerate.is_initialized():
        raise ArgumentError(
            f"the profiled loader has no distributed sampler, so each of the {world} ranks would get all "
            "of its samples. Lightning and Accelerate cannot add one through gpuaug.profile(): give it a "
            "DistributedSampler, or profile what prepare() returns."
        )


def _verdict(share: float, with_restarts: bool) -> str:
    finding = "Loading is the bottleneck" if share >= _BOTTLENECK_SHARE else "Loading is not the bottleneck"
    if share > 0.99:
        return f"{finding}: the loop only waits, so it would gain all that a faster loader does."
    return (
        f"{finding}: the loop waits {share:.0%} of the time{', restarts included' if with_restarts else ''}, "
        f"so a loader that never kept it waiting would make it at most {1 / (1 - share):.2f} times as fast."
    )
