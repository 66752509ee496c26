"""A tape for one step of a stream, whose generators hold on to their tensors and may give them much later.

Its tensors therefore outlive the step. A batch takes only the calls that its own samples were made by.
"""

from dataclasses import dataclass, replace
from typing import Any

from gpuaug.pipeline.placeholders import Computed, Placeholder
from gpuaug.takeover import pending
from gpuaug.takeover.call_tape import CallTape
from gpuaug.takeover.calls import Call
from gpuaug.takeover.tape import IN_PLACE, Tape, origin
from gpuaug.targets.trees import replaced


@dataclass(slots=True)
class Yielded:
    """Marks where a tensor of this `tape` went. It was made from the images of these `calls`."""

    tape: "StreamTape"
    part: Computed
    calls: list[Call]


class StreamTape(CallTape):
    def run(self, function: Any, argument: Any) -> Any:
        return function(argument)

    def _give_slot(self, call: Call) -> None:
        """It gets one when it is yielded."""

    def answer(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (name := pending.name_of(function)) in IN_PLACE:  # A batch may have the tensor already.
            self.real(f"calls {name} in a stream")
        return super().answer(function, args, kwargs)

    def yielded(self, tensor: Any) -> Any:
        """What stands for it in a sample: a `Yielded`, or the real tensor."""
        parts = {} if self.touched else self._behind(origin(tensor.part), {})
        calls = [self._images[each] for each in parts if each in self._images]
        if any(call.item is None for call in calls):
            self.real("gives them in several samples")
        if tensor.has_attributes:
            self._given.clear()
            pending.make_real(tensor)
            return tensor
        return self.real("", tensor.part) if self.touched else Yielded(self, tensor.part, calls)

    def copy_to(self, tape: Tape, part: Computed, copies: dict[Computed, Computed]) -> Any:
        """`part` on the batch's `tape`, once that is planned. `copies` has the calls that are there."""
        if self.touched:
            return self.real("", part)
        for each in (each for each in self._behind(origin(part), {}) if each not in copies):
            if call := self._images.get(each):
                args, kwargs = ((call.results or call.planned)[0],), {}
            else:
                given = each.arguments, each.keywords
                args, kwargs = replaced(given, Placeholder, lambda other: copies[origin(other)])
            copies[each] = tape.add(replace(each, arguments=args, keywords=kwargs))
        return copies[origin(part)]

    def _behind(self, part: Computed, found: dict[Computed, None]) -> dict[Computed, None]:
        """The calls that `part` needs, in their order."""
        if part not in found:
            given = () if part in self._images else (part.arguments, part.keywords)
            replaced(given, Computed, lambda other: self._behind(origin(other), found))
            found[part] = None
        return found
