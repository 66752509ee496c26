"""Notices a dataset that seeds or restores a global random generator, and so counts on a chain's draws.

A recorded chain draws nothing, so it would leave no trace for a restored state to undo. It therefore moves
the generator on. From then on, each state must lie further along the same stream than the last.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

# In 32-bit words: how far a recorded chain moves a generator, and how far we search for the next state.
_JUMP = 256
_SEARCHES = (64, 1 << 13, 1 << 22)


class _Kind(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    jump: Callable[[], Any]
    stream: Callable[[Any, int], bytes]
    """The next words that a state would give."""
    same: Callable[[Any, Any], bool]


def _torch_stream(state: np.ndarray, count: int) -> bytes:
    generator = torch.Generator().set_state(torch.from_numpy(state))
    return torch.empty(count, dtype=torch.int32, device="cpu").random_(generator=generator).numpy().tobytes()


def _python_stream(state: Any, count: int) -> bytes:
    (generator := random.Random(0)).setstate(state)
    return generator.randbytes(4 * count)


def _numpy_stream(state: dict[str, Any], count: int) -> bytes:
    generator = getattr(np.random, state["bit_generator"])(0)
    generator.state = state
    return generator.random_raw(count).astype(np.uint32).tobytes()


def _numpy_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    pairs = zip(first["state"].values(), second["state"].values(), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


_KINDS = {
    "torch": _Kind(
        lambda: torch.default_generator.get_state().numpy(),
        lambda state: torch.default_generator.set_state(torch.from_numpy(state)),
        lambda: torch.empty(_JUMP, dtype=torch.int32, device="cpu").random_(),
        _torch_stream,
        lambda first, second: first.tobytes() == second.tobytes(),
    ),
    "python": _Kind(
        random.getstate, random.setstate, lambda: random.getrandbits(32 * _JUMP), _python_stream, tuple.__eq__
    ),
    "numpy": _Kind(
        lambda: np.random.get_state(legacy=False),
        np.random.set_state,
        lambda: np.random.random(_JUMP // 2),
        _numpy_stream,
        _numpy_same,
    ),
}
ALL = frozenset(_KINDS)


@contextmanager
def rewound(states: Mapping[str, Any]) -> Iterator[None]:
    """For a moment, these generators are in these states."""
    now = {name: _KINDS[name].get() for name in states}
    try:
        for name, state in states.items():
            _KINDS[name].set(state)
        yield
    finally:
        for name, state in now.items():
            _KINDS[name].set(state)


class GeneratorWatch:
    """Serves one batch."""

    def __init__(self) -> None:
        self._last = {name: kind.get() for name, kind in _KINDS.items()}
        # Where each generator would be without our jumps, for as long as nobody else draws from it.
        self._undisturbed = dict(self._last)
        # The same for the present item, and the generators that have been drawn from since.
        self._before_jumps: dict[str, Any] = {}
        self._drawn_from: set[str] = set()
        self._was_in_order = True

    def are_in_order(self, names: Iterable[str]) -> bool:
        """Whether these generators have only been drawn from since they were last looked at."""
        for name in names:
            kind, last = _KINDS[name], self._last[name]
            if kind.same(state := kind.get(), last):
                continue
            self._last[name] = state
            self._undisturbed.pop(name, None)
            self._drawn_from.add(name)
            mark = kind.stream(state, 2)
            self._was_in_order &= any(mark in kind.stream(last, count) for count in _SEARCHES)
        return self._was_in_order

    def jump(self, names: Iterable[str]) -> dict[str, Any]:
        """Move these generators on, and give the states from which a real call would have drawn."""
        states = {name: self._last[name] for name in names}
        for name in states:
            if name not in self._before_jumps:
                self._before_jumps[name] = self._last[name]
                self._drawn_from.discard(name)
            _KINDS[name].jump()
            self._last[name] = _KINDS[name].get()
        return states

    def undo_jumps(self) -> set[str]:
        """The item's chains are to run after all. Put back the generators that nobody has used since."""
        names = self._before_jumps.keys() - self._drawn_from if self.left_jumps_alone() else set()
        for name in names:
            self._put_back(name, self._before_jumps.pop(name))
        return names

    def left_jumps_alone(self) -> bool:
        return not self._before_jumps or self.are_in_order(self._before_jumps)

    def end_item(self) -> None:
        self._before_jumps = {}

    def end_batch(self) -> None:
        """A dataset that draws nothing by itself leaves the generators as they were."""
        for name, state in self._undisturbed.items():
            if self._last[name] is not state and _KINDS[name].same(_KINDS[name].get(), self._last[name]):
                _KINDS[name].set(state)

    def _put_back(self, name: str, state: Any) -> None:
        _KINDS[name].set(state)
        self._last[name] = state
