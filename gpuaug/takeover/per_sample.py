"""Chains with a step that we lack. All before it is drawn on the host, and then it runs for each sample."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.pipeline.decoded import UndecodableError
from gpuaug.pipeline.jobs import render_on_host
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import requests
from gpuaug.takeover.calls import Call, promise_of
from gpuaug.takeover.input_image import InputImage, form_of
from gpuaug.takeover.requests import STEPS_A_CALL, JobOptions, Request
from gpuaug.takeover.snapshot import ChangedError
from gpuaug.takeover.steps import Segment, ends_in_own_steps, first_segment


@dataclass
class Progress:
    """A call whose steps have been run, or requested, up to `at`."""

    call: Call
    value: Any
    at: int = 0


def last_requests(
    calls: Sequence[Call], options: JobOptions, position: BatchPosition
) -> list[tuple[Progress, Request]]:
    """What is left of each call for the device half. One that has nothing left gets its `results`."""
    last = [
        (Progress(call, None, len(call.steps)), _request(call, call.source, call.segment, 0))
        for call in calls
        if call.segment
    ]
    unfinished = [Progress(call, call.source) for call in calls if call.segment is None]
    while unfinished:
        waiting: list[tuple[Progress, Request]] = []
        for progress in unfinished:
            with as_when_called(progress.call):
                request = _advance(progress)
            if request is not None:
                is_last = ends_in_own_steps(progress.call.steps[progress.at :], request.segment)
                (last if is_last else waiting).append((progress, request))
        unfinished = [progress for progress, _ in waiting]
        for progress, image in zip(
            unfinished, _drawn([r for _, r in waiting], options, position), strict=True
        ):
            progress.value = image
    return last


@contextmanager
def as_when_called(call: Call) -> Iterator[None]:
    """For running the user's steps. That they have changed nothing is checked, though it was shown before."""
    with call.snapshot.restored():
        yield
        if not call.snapshot.holds():
            raise ChangedError


def check_outcome(call: Call, kind: type, dtype: Any) -> None:
    if (kind, dtype) != call.promised:
        names = ", ".join(step.name for step in call.steps if not step.is_known)
        raise InputError(f"{names} gave another kind of image than it did at first")


def _request(call: Call, source: InputImage, segment: Segment, at: int) -> Request:
    assert call.slot is not None
    slot, turn = call.draws or (call.slot, call.number * STEPS_A_CALL + at)
    return Request(source, segment, slot, turn, call.arguments)


def _advance(progress: Progress) -> Request | None:
    """Run real steps up to the next segment that is worth drawing, and step over that."""
    call, value = progress.call, progress.value
    for at in range(progress.at, len(call.steps)):
        source = value if type(value) is InputImage else None
        form = source.form if source else form_of(value)
        if form and (segment := first_segment(call.steps[at:], form)):
            is_last, container = at + segment.count == len(call.steps), segment.form.container
            is_due = segment.is_worth_it if is_last else segment.is_worth_it_on_the_host
            if is_due and container != "array" and (source := source or InputImage.of(value, form)):
                if is_last:
                    check_outcome(call, *promise_of(container, segment.form.dtype))
                progress.at = at + segment.count
                return _request(call, source, segment, at)
        value = call.steps[at](value.original() if type(value) is InputImage else value)
    check_outcome(call, type(value), getattr(value, "dtype", None))
    call.results = [value]
    return None


def _drawn(wanted: list[Request], options: JobOptions, position: BatchPosition) -> list[Any]:
    if not wanted:
        return []
    # Crops and the cache are the device half's.
    inputs, jobs, places = requests.plan(wanted, options._replace(crops=False, caches=False), position)
    rendered: list[Any] = render_on_host(inputs, jobs, position)
    if failures := next((job.failures for job in rendered if job.failures), None):
        raise UndecodableError(failures)
    pairs = zip(wanted, places, strict=True)
    return [_as(request.segment.form.container, rendered[job].images[row]) for request, (job, row) in pairs]


def _as(container: str, image: Tensor) -> Any:
    if container == "PIL":
        pixels = image.numpy()
        return Image.fromarray(pixels[0].copy() if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return image if container == "Tensor" else image.as_subclass(promise_of(container, None)[0])
