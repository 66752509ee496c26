"""`gpuaug.verify`: a loader's batches beside torch's, on the user's own data."""

import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from gpuaug import _private
from gpuaug.diagnostics import compare, pairing
from gpuaug.diagnostics.describe import summary
from gpuaug.diagnostics.pinning import PinnedTorch
from gpuaug.errors import ArgumentError
from gpuaug.loader.dataloader import DataLoader
from gpuaug.loader.order import generator_of
from gpuaug.loader.source import size_of
from gpuaug.plan.draws import PINNED
from gpuaug.takeover import pairs
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._foreign import seeded

_PINNED_SAMPLES, _PINS_A_SAMPLE = 16, 1_000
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
    pinned = [trial.run(side, 0, compare.leaves, few, pins="all") for side in (trial.theirs, trial.ours)]
    runs = [(trial.theirs, 0), (trial.theirs, 1), (trial.ours, 2)]
    summaries = [trial.run(side, seed, compare.summaries) for side, seed in runs]
    findings = compare.judge(*pinned, *summaries, trial.run(trial.ours, 3, compare.summaries, few))  # type: ignore[call-arg]
    if any(finding.varies for finding in findings):
        sides = enumerate([trial.ours, *[trial.theirs] * 3])
        strays = pairing.strays(
            *(trial.run(side, seed, pairing.samples, pins="libraries") for seed, side in sides)
        )
        findings = [
            f._replace(matches=False, text=strays[f.path]) if f.path in strays else f for f in findings
        ]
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


Side = Callable[[int, dict[str, Any]], Generator[Any, None, None]]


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

    def run(
        self,
        side: Side,
        seed: int,
        digest: Callable[[Any], Any],
        count: int | None = None,
        pins: str | None = None,
    ) -> list[Any]:
        """`pins` says whose draws from torch's generator are held at one value: "all" or the "libraries"."""
        arguments, count = self._arguments(), count or self.count
        pin = functools.partial(
            PinnedTorch, _PINS_A_SAMPLE * self.samples * count // self.count, pins == "all"
        )
        if pins and self._loader.num_workers:
            arguments["worker_init_fn"] = functools.partial(_start_pinned, self._loader.worker_init_fn, pin)
        with (
            seeded(seed, _CPU),
            pin() if pins else nullcontext(),
            closing(side(PINNED if pins else seed, arguments)) as batches,
        ):
            return [digest(batch) for batch in itertools.islice(batches, count)]

    def seconds(self, side: Side) -> float:
        start = time.perf_counter()
        self.run(side, 0, lambda batch: None)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def theirs(self, seed: int, arguments: dict[str, Any]) -> Generator[Any, None, None]:
        yield from torch.utils.data.DataLoader(self._loader.dataset, **arguments)

    def ours(self, seed: int, arguments: dict[str, Any]) -> Generator[Any, None, None]:
        """The user's own loader, with its class and keywords, but with the trial's order."""
        stock = vars(torch.utils.data.DataLoader(self._loader.dataset, **arguments))
        with closing(self._loader._variant(stock | {"seed": None, "strict": False}, seed)) as loader:
            loader._warned = self._warned
            if self._loader in pairs.paired:
                pairs.paired.add(loader)
            try:
                yield from loader
            finally:
                (self.title, self.rows), self._warned = summary(loader), loader._warned

    def _arguments(self) -> dict[str, Any]:
        loader, sampling = self._loader, self._sampling
        names = ("worker_init_fn", "multiprocessing_context", "prefetch_factor", "num_workers")
        if sampling.is_stream:
            order: dict[str, Any] = {"batch_size": sampling.batch_size}
        elif sampling.batched:
            order = {"batch_sampler": self._indices}
        else:
            order = {"sampler": self._indices, "batch_size": None}
        return order | {name: getattr(loader, name) for name in ("collate_fn", "pin_memory", *names)}


def _start_pinned(
    user_init: Callable[[int], None] | None, pin: Callable[[], PinnedTorch], number: int
) -> None:
    if user_init is not None:
        user_init(number)
    pin().__enter__()  # for as long as the worker lives


@contextmanager
def _restored(index_sampler: Any) -> Iterator[None]:
    generator = generator_of(index_sampler)
    state = None if generator is None else generator.get_state()
    try:
        yield
    finally:
        if generator is not None and state is not None:
            generator.set_state(state)
