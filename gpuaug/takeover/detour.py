"""Chains with a step that we lack. All before it is drawn on the host, and then it runs for each sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import jobs
from gpuaug.takeover.calls import Call, promise_of
from gpuaug.takeover.jobs import Request, Terms
from gpuaug.takeover.source import Source, form_of
from gpuaug.takeover.steps import first_stretch

# A call's turn leaves room for this many steps, each of which may start a stretch with draws of its own.
_STEPS_A_CALL = 256


@dataclass
class _Traveller:
    call: Call
    value: Any
    at: int = 0


def last_requests(calls: Sequence[Call], terms: Terms, place: BatchPosition) -> dict[Call, Request]:
    """What is left of each call for the device half. One that has nothing left gets its `results`."""
    last = {call: _request(call, call.source, call.stretch, 0) for call in calls if call.stretch}
    travellers = [_Traveller(call, call.source) for call in calls if call.stretch is None]
    while travellers:
        waiting = []
        for traveller in travellers:
            if (request := _advance(traveller)) is None:
                continue
            if traveller.at == len(traveller.call.steps):
                last[traveller.call] = request
            else:
                waiting.append((traveller, request))
        travellers = [traveller for traveller, _ in waiting]
        for traveller, image in zip(travellers, _drawn([r for _, r in waiting], terms, place), strict=True):
            traveller.value = image
    return last


def _request(call: Call, source: Source, stretch: Any, at: int) -> Request:
    assert call.slot is not None
    return Request(source, stretch, call.slot, call.number * _STEPS_A_CALL + at, call.cargo)


def _advance(traveller: _Traveller) -> Request | None:
    """Run real steps up to the next stretch that is worth drawing, and step over that."""
    call, value = traveller.call, traveller.value
    for at in range(traveller.at, len(call.steps)):
        source = value if type(value) is Source else None
        form = source.form if source else form_of(value)
        if form and (stretch := first_stretch(call.steps[at:], form)):
            is_last, container = at + stretch.count == len(call.steps), stretch.form.container
            is_due = stretch.is_worth_it if is_last else stretch.is_worth_it_on_the_host
            if is_due and container != "array" and (source := source or Source.of(value, form)):
                if is_last:
                    _check(call, promise_of(container, stretch.form.dtype))
                traveller.at = at + stretch.count
                return _request(call, source, stretch, at)
        value = call.steps[at](value.original() if type(value) is Source else value)
    _check(call, (type(value), getattr(value, "dtype", None)))
    call.results = [value]
    return None


def _check(call: Call, outcome: tuple[type, Any]) -> None:
    if outcome != call.promised:
        names = ", ".join(step.name for step in call.steps if not step.is_known)
        raise InputError(f"{names} gave another kind of image than it did at first")


def _drawn(requests: list[Request], terms: Terms, place: BatchPosition) -> list[Any]:
    if not requests:
        return []
    terms = Terms(terms.options, reduces=terms.reduces)  # the cache is the device half's
    inputs, planned, places = jobs.plan(requests, terms, place)
    parts = jobs.make_on_host(inputs, planned, terms, place)
    return [_as(planned[job].stretch.form.container, parts[job][0][row]) for job, row in places]


def _as(container: str, image: Tensor) -> Any:
    if container == "PIL":
        pixels = image.numpy()
        return Image.fromarray(pixels[0].copy() if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return image if container == "Tensor" else image.as_subclass(promise_of(container, None)[0])
