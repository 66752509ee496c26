"""Where a stream stands, as the training process knows it, and the way back there."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpuaug.errors import StateError
from gpuaug.interop import webdataset
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.plan.draws import derive_seed
from gpuaug.streams.reader import NEEDS_OWN_STATE, Mark, Place, StreamStart


class StreamProgress(NamedTuple):
    """As of the last batch that was handed out. See `StreamStart` for what its fields are for."""

    workers: int
    epoch: int | None
    stage_seeds: list[Any]
    places: dict[int, Place]
    last_worker: int = -1
    identity: int | None = 0
    """Of all the batches so far; `None` if another rank saved it."""

    @classmethod
    def new(cls, stream: Any, workers: int, told_epoch: int | None) -> "StreamProgress":
        epoch = getattr(stream, "epoch", told_epoch) if hasattr(stream, "set_epoch") else None
        return cls(
            max(workers, 1), epoch if isinstance(epoch, int) else None, webdataset.stage_seeds(stream), {}
        )

    @classmethod
    def loaded(cls, saved: Mapping[str, Any], stream: Any, workers: int, is_own: bool) -> "StreamProgress":
        if saved["workers"] != max(workers, 1):
            raise StateError(
                f"a stream's order depends on its workers, so this state needs num_workers={saved['workers']}"
            )
        if not is_own and saved["stage_seeds"] != webdataset.stage_seeds(stream):
            raise StateError(NEEDS_OWN_STATE)
        if saved["epoch"] is not None:
            stream.set_epoch(saved["epoch"])
        places = {worker: Place(*place) for worker, place in saved["places"].items() if is_own}
        return cls(**{**saved, "places": places, "identity": saved["identity"] if is_own else None})

    def saved(self) -> dict[str, Any]:
        return self._asdict() | {"places": {worker: tuple(place) for worker, place in self.places.items()}}

    def after(self, mark: Mark) -> "StreamProgress":
        identity = None if self.identity is None else derive_seed(self.identity, mark.identity)
        places = self.places | {mark.worker: mark.place} if mark.place.state is not None else {}
        return self._replace(places=places, last_worker=mark.worker, identity=identity)

    def start(
        self, batch_size: int | None, drop_last: bool, first: BatchPosition, is_seeded: bool
    ) -> StreamStart:
        """For an epoch that goes on at `first`. `is_seeded` if every rank's seeds follow from one."""
        replayed, seed = 0 if self.places else first.step, derive_seed(first.seed, first.epoch, first.rank)
        is_blind = replayed > 0 and self.identity is None and not is_seeded
        facts = (self.epoch, seed, self.stage_seeds, self.places, self.last_worker, replayed, is_blind)
        return StreamStart(batch_size, drop_last, *facts)


class Replay:
    """Passes over what comes before the batch at `first`, if a stream is to be replayed up to `saved`."""

    def __init__(self, saved: StreamProgress | None, first: BatchPosition) -> None:
        self._count, self._expected = (first.step, saved.identity) if saved else (0, None)
        self._position = self.first = first._replace(step=0, start=0) if saved else first
        self._identity = 0

    def fetch(self, fetch: Callable[[BatchPosition], Any], position: BatchPosition) -> Any:
        while self._count:
            try:
                batch = fetch(at := self._position)
            except StopIteration:
                self._refuse("has ended before the place")
            self._position = at._replace(step=at.step + 1, start=at.start + batch.size)
            self._identity, self._count = derive_seed(self._identity, batch.mark.identity), self._count - 1
            if not self._count and self._expected not in (None, self._identity):
                self._refuse("does not repeat the order")
        while (batch := fetch(position)).is_pass:
            pass
        return batch

    def _refuse(self, what: str) -> None:
        self._count = 1  # so that the iterator cannot go on as if all were well
        raise StateError(
            f"the stream {what} in which the state was saved, so samples would be lost or come twice. "
            "Seed its shuffles, or give it state_dict() and load_state_dict(); or go on to the next epoch "
            "with loader.set_epoch(state['epoch'] + 1)"
        )
