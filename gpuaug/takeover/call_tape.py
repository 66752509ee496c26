"""A tape for one call of the user's code, whose images are recorded calls that are not planned yet.

A processor's caller goes on with `[0]` or `.squeeze()`, and a `collate_fn` stacks what its chain gives. The
tape notes that, and joins the batch's tape once the batch is planned. If a value is needed before, the real
processor or chain runs.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gpuaug.pipeline.placeholders import Computed
from gpuaug.takeover import causes
from gpuaug.takeover.calls import Call, Item
from gpuaug.takeover.pending import PendingTensor
from gpuaug.takeover.tape import Tape
from gpuaug.targets.trees import replaced

_UNKNOWN = (0,)
_NOT_IN_COLLATE = (
    "The chain in collate_fn is given targets, or has a step that gpuaug lacks. Call it in __getitem__."
)


class CallTape(Tape):
    """
    Args:
        slot: The sample that the code makes, or `None` if it makes all of a batch of this `size`.
        plan: Gives some calls their `planned` results, and returns their tape. Only a `collate_fn` has it.
    """

    def __init__(
        self, item: Item, slot: int | None, size: int, plan: Callable[[list[Call]], Tape | None] | None
    ) -> None:
        super().__init__()
        self._item, self._slot, self._size, self._plan = item, slot, size, plan
        self._images: dict[Computed, Call] = {}
        self._unshaped: list[Computed] = []
        self._planned_on: dict[Call, Tape | None] = {}
        self._sources: dict[int, int] = {}
        self._turns: Counter[int] = Counter()

    def run(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """Its result has placeholders, unless the values were needed."""
        result = self.call(lambda _: function(argument), None)
        return self.finish(result) if self.touched else result

    def image(self, call: Call, shape: tuple[int, ...] = _UNKNOWN) -> Computed:
        """Stands for a call's result. Without a `shape`, the call is planned when it is first used."""
        self._give_slot(call)
        kind: Any = call.promised[0]
        assert call.promised[1] is not None
        self._images[image := Computed(kind, call.promised[1], shape, Tensor.detach, (), {})] = call
        if shape is _UNKNOWN:
            self._unshaped.append(image)
        self.calls.append(image)
        return image

    def _give_slot(self, call: Call) -> None:
        source = self._sources.setdefault(id(call.source.held), len(self._sources))
        call.slot = source % self._size if self._slot is None else self._slot
        call.number = self._turns[call.slot]
        self._turns[call.slot] += 1

    def adopt(self, result: Any) -> Any:
        """What a chain has given, with a tensor of this tape for its stand-in, if this is a `collate_fn`."""

        def adopted(stand_in: Any) -> Any:
            if not isinstance(call := stand_in.promise, Call):
                return stand_in
            if call.results is None and (self.touched or call.segment is None or call.arguments):
                self._item.run_for_real(call, _touched(self.touched) if self.touched else _NOT_IN_COLLATE)
            return self.tensor_for(self.image(call)) if call.results is None else call.results[stand_in.part]

        return result if self._plan is None else replaced(result, PendingTensor, adopted)

    def answer(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._unshaped and not self.touched:
            self._find_shapes()
        return super().answer(function, args, kwargs)

    def bind(self) -> list[Computed]:
        """Its calls, on what has become of each image, for the batch's tape."""
        for image, call in self._images.items():
            value = (call.results or call.planned)[0]
            # A chain may draw its size, and the user's code has counted on the one that was planned.
            if (tape := self._planned_on.get(call)) and tuple(value.shape) != image.shape:
                value = tape.real("", call.planned[0])
            image.arguments = (value,)
        return self.calls

    def _evaluate(self, how: str) -> Any:
        for call in self._images.values():
            if call.results is None and call.item is not None:
                call.item.run_for_real(call, _touched(how))
            call.real(how)  # If the code raised, its item is closed.
        self.bind()
        return super()._evaluate(how)

    def _find_shapes(self) -> None:
        images, self._unshaped = self._unshaped, []
        calls = [self._images[image] for image in images if self._images[image].results is None]
        assert self._plan is not None
        self._planned_on |= dict.fromkeys(calls, self._plan(calls))
        for image in images:
            call = self._images[image]
            image.shape = (*(call.results or call.planned)[0].shape,)


def _touched(how: str) -> str:
    return causes.NEEDS_VALUES.format(how)
