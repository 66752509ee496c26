"""The host half inside torch's workers.

torch tells a worker nothing but indices. So each batch of them travels as a `Ticket`, which on arrival leaves
the batch's place and the epoch's transform with the worker, and turns into the bare indices.
"""

import pickle
import signal
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from gpuaug import _private
from gpuaug._shared_memory import Block
from gpuaug.decode import catalogue
from gpuaug.decode.opener import Opener
from gpuaug.errors import Error, GpuaugWarning
from gpuaug.loader.host import Host
from gpuaug.loader.parcels import Outbox, Parcel
from gpuaug.loader.reading import Fetched, Prepared, Rules
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.takeover.recorder import Recorder


def briefing_for(number: int, rules: Rules, recipe: Recipe | None) -> bytes:
    """What is the same all through an epoch. `number` tells it from the last one that the workers had.

    A user's class is not sent: a pickle has only its name, and a worker may know another class by that name,
    or see other globals. Workers plan such a recipe only in the epoch for which they inherit it by a fork.
    """
    is_sent = recipe is not None and recipe.transform._is_all_ours()
    return pickle.dumps((number, rules, recipe if is_sent else None))


class Ticket(NamedTuple):
    """It is sent as plain values, since each class in a pickle costs the training process an import.

    Attributes:
        nominal: The step and start that the batch would have if all before it were whole.
        cached: How many entries the cache has.
    """

    indices: Any
    place: tuple[int, ...]
    nominal: tuple[int, int]
    briefing: bytes
    cached: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, tuple(self)


@dataclass
class Sent:
    """A worker's answer to a ticket."""

    parcel: Parcel
    size: int
    nominal: tuple[int, int]
    elapsed: dict[str, float]

    def __reduce__(self) -> tuple[Any, ...]:
        return _sent, (tuple(self.parcel), self.size, self.nominal, self.elapsed)


def _sent(parcel: tuple[Any, ...], *others: Any) -> Sent:
    return Sent(Parcel(*parcel), *others)


@dataclass
class Worker:
    """Our part of a worker process. It is the `worker_init_fn`, and calls the user's.

    Attributes:
        inherited: The recipe by the first briefing's number. Only a fork gets it.
        outlives_ctrl_c: A terminal sends that to the workers too, and a loop may go on after it.
    """

    user_init: Callable[[int], None] | None
    catalogue_block: Block | None
    outlives_ctrl_c: bool
    inherited: dict[int, Recipe | None]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "inherited": {}}

    def __call__(self, number: int) -> None:
        global _current
        _current, self._number, self._briefing = self, number, b""
        self._catalogue = None if self.catalogue_block is None else catalogue.Copy(self.catalogue_block)
        self._host: Host | None = None
        if self.outlives_ctrl_c:
            signal.signal(
                signal.SIGINT, lambda *_: None
            )  # unlike ignoring it, this does not pass to subprocesses
        if isinstance(dataset := getattr(get_worker_info(), "dataset", None), Recorder):
            _private.show_workers_dataset(dataset.dataset)
        if self.user_init is not None:
            self.user_init(number)

    def begin(self, ticket: Ticket) -> None:
        self._ticket, self._began = ticket, time.perf_counter()
        self._opener = Opener(None if self._catalogue is None else self._catalogue.up_to(ticket.cached))
        self._opener.answer_sizes()

    @property
    def place(self) -> BatchPosition:
        return BatchPosition(*self._ticket.place)

    def send(self, items: list[Any], is_indexed: bool, batched: bool) -> Sent:
        ticket = self._ticket
        indices = (ticket.indices if batched else [ticket.indices]) if is_indexed else None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GpuaugWarning)
            host = self._host_for(ticket.briefing)
            (prepared,) = host.prepare([Fetched.of(items, indices, self.place, self._opener)])
        if prepared.error is not None and not isinstance(prepared.error, Error):
            raise prepared.error  # torch brings it over with its traceback, even if it cannot be pickled
        prepared.warnings = [(str(warning.message), warning.category) for warning in caught]
        return self.post(prepared, len(items))

    def post(self, prepared: Prepared, size: int) -> Sent:
        self._host_for(self._ticket.briefing)  # which renews the outbox
        planning, prepared.elapsed = prepared.elapsed["plan"], {}
        elapsed = {"read": time.perf_counter() - self._began - planning, "plan": planning}
        return Sent(self._outbox.pack(prepared), size, self._ticket.nominal, elapsed)

    def _host_for(self, briefing: bytes) -> Host:
        if self._host is None or briefing != self._briefing:
            if self._host is not None:
                self._host.readers.close()
            # Parcels that an abandoned epoch never opened would keep their blocks for good.
            self._outbox, self._briefing = Outbox(self._number), briefing
            number, rules, recipe = pickle.loads(briefing)
            self._host = Host(rules, self.inherited.get(number, recipe))
        return self._host


_current: Worker | None = None


def current() -> Worker:
    assert _current is not None
    return _current


def _arrive(*fields: Any) -> Any:
    current().begin(ticket := Ticket(*fields))
    return ticket.indices
