"""`gpuaug.verify`: a loader's batches beside torch's, on the user's own data."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from gpuaug import _private
from gpuaug.diagnostics import compare
from gpuaug.diagnostics.describe import summary
from gpuaug.diagnostics.pinning import PinnedTorch
from gpuaug.errors import ArgumentError
from gpuaug.loader.dataloader import DataLoader
from gpuaug.loader.order import generator_of
from gpuaug.loader.source import size_of
from gpuaug.plan.draws import PINNED
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._foreign import seeded

_PINNED_SAMPLES, _MOST_PINS = 16, 20_000
_WHERE = ("device", "decode", "render", "why")
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Verification:
    """It is true if the batches match.

    Attributes:
        matches: Whether every part of the batches is as torch's loader gives it.
        speedup: torch's time for the same batches over ours.
    """

    matches: bool
    speedup: float
    _text: str

    def __bool__(self) -> bool:
        return self.matches

    def __str__(self) -> str:
        return self._text


def verify(loader: DataLoader, samples: int = 256, quiet: bool = False) -> Verification:
    """Compare a loader's batches with those of torch's loader, and time both. Prints the result.

    It reads about `samples` samples several times over. The loader and the global generators stay as they
    were.
    """
    if not isinstance(loader, DataLoader):
        raise ArgumentError(f"expected a gpuaug.DataLoader, not {type(loader).__name__}")
    if loader.transform is not None:
        raise ArgumentError("torch's loader has no transform=, so there is nothing to compare these with")
    trial = _Trial(loader, arguments.whole("samples", samples))
    few = max(1, _PINNED_SAMPLES * trial.count // trial.samples)
    pinned = [trial.run(side, PINNED, compare.leaves, few) for side in (trial.theirs, trial.ours)]
    runs = [(trial.theirs, 0), (trial.theirs, 1), (trial.ours, 2)]
    findings = compare.judge(*pinned, *(trial.run(side, seed, compare.summaries) for side, seed in runs))
    turns = [[trial.seconds(side) for side in (trial.theirs, trial.ours)] for _ in range(2)]
    theirs, ours = map(min, zip(*turns, strict=True))

    matches, width = all(finding.matches for finding in findings), max(len(f.path) for f in findings)
    lines = [
        f"{trial.title}. The batches {'match' if matches else 'DO NOT MATCH'} torch's.",
        *(f"  {f.path:<{width}}  {'' if f.matches else 'DIFFERENT: '}{f.text}" for f in findings),
        *(f"{name}: {text}" for name, text in trial.rows.items() if name in _WHERE),
        f"{trial.samples / ours:,.0f} samples a second against torch's {trial.samples / theirs:,.0f}: "
        f"{theirs / ours:.1f} times as fast, over {trial.samples} samples with start-up included.",
    ]
    result = Verification(matches, theirs / ours, "\n".join(lines))
    if not quiet:
        print(result)
    return result


Side = Callable[[int, int], Generator[Any, None, None]]


class _Trial:
    """The first batches of an epoch, from either side, as often as they are needed."""

    def __init__(self, loader: DataLoader, samples: int) -> None:
        self._loader, self._sampling, self.title = loader, loader._sampling(), ""
        self.rows: dict[str, str] = {}
        self._indices: list[Any] = []
        self.samples, self._warned = 0, loader._warned
        with seeded(0, _CPU), _restored(self._sampling.index_sampler):
            for indices in _private.index_sampler(loader):
                self._indices.append(indices)
                self.samples += size_of(indices, self._sampling.batched)
                if self.samples >= samples:
                    break
        if not self._indices:
            raise ArgumentError("the loader has no batches")
        self.count = len(self._indices)

    def run(self, side: Side, seed: int, digest: Callable[[Any], Any], count: int | None = None) -> list[Any]:
        """Pinning reaches only this thread, so a pinned run has no workers."""
        is_pinned = seed == PINNED
        with (
            seeded(0 if is_pinned else seed, _CPU),
            PinnedTorch(_MOST_PINS) if is_pinned else nullcontext(),
            closing(side(seed, 0 if is_pinned else self._loader.num_workers)) as batches,
        ):
            return [digest(batch) for batch in itertools.islice(batches, count or self.count)]

    def seconds(self, side: Side) -> float:
        start = time.perf_counter()
        self.run(side, 0, lambda batch: None)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def theirs(self, seed: int, workers: int) -> Generator[Any, None, None]:
        yield from torch.utils.data.DataLoader(self._loader.dataset, **self._arguments(workers))

    def ours(self, seed: int, workers: int) -> Generator[Any, None, None]:
        names = ("device", "backend", "decoder", "on_error", "reduced_decode", "threads", "take_over")
        keywords = {name: getattr(self._loader, name) for name in names}
        with closing(DataLoader(self._loader.dataset, **self._arguments(workers), **keywords)) as loader:
            loader._epochs.seed, loader._warned = seed, self._warned
            try:
                yield from loader
            finally:
                (self.title, self.rows), self._warned = summary(loader), loader._warned

    def _arguments(self, workers: int) -> dict[str, Any]:
        loader, sampling = self._loader, self._sampling
        names = ("worker_init_fn", "multiprocessing_context", "prefetch_factor") if workers else ()
        if sampling.is_stream:
            order: dict[str, Any] = {"batch_size": sampling.batch_size}
        elif sampling.batched:
            order = {"batch_sampler": self._indices}
        else:
            order = {"sampler": self._indices, "batch_size": None}
        given = {name: getattr(loader, name) for name in ("collate_fn", "pin_memory", *names)}
        return {**order, **given, "num_workers": workers}


@contextmanager
def _restored(index_sampler: Any) -> Iterator[None]:
    generator = generator_of(index_sampler)
    state = None if generator is None else generator.get_state()
    try:
        yield
    finally:
        if generator is not None and state is not None:
            generator.set_state(state)
