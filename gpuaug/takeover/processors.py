"""Answers the calls of Hugging Face's image processors.

Each image becomes a recorded call. Stacking, padding and `pixel_mask` are noted on the tape, and the labels
are made by the real processor.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from gpuaug.interop.transformers import Preprocessing, Size, model_of, objection_to_processor, preprocessing
from gpuaug.interop.translator import Form, UntranslatableError
from gpuaug.pipeline.placeholders import Computed, Placeholder
from gpuaug.takeover import arrays, causes, undecoded
from gpuaug.takeover.call_tape import CallTape
from gpuaug.takeover.calls import Call
from gpuaug.takeover.input_image import InputImage, described, form_of
from gpuaug.takeover.listener import Listener
from gpuaug.takeover.pending import PendingImage
from gpuaug.takeover.snapshot import Snapshot
from gpuaug.takeover.steps import Segment
from gpuaug.takeover.tape import Tape, tape_of
from gpuaug.takeover.undecoded_arrays import UndecodedArray
from gpuaug.transforms._torchvision import Stepwise

_UNWATCHED = Snapshot([])  # A `Preprocessing` has its own copy of the processor.
_RESULT = (Tensor, torch.float32)
_OPAQUE_MODES = ("1", "CMYK", "L")
_MOST_CHANNELS = 4  # The library may take so short a side for the channels.


def on_call(
    listener: Listener, tape: CallTape, processor: Any, run: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Stands in for `processor(images, ...)` and for its `preprocess`."""
    run = functools.partial(arrays.with_arrays, run)
    result = _recorded(listener, tape, processor, run, args, dict(kwargs))
    if not isinstance(result, str):
        return result
    listener.item.refused.append(result)
    return run(*args, **kwargs)


def on_pad(processor: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Stands in for `pad(images, return_tensors="pt")` of transformers 4, which goes through NumPy."""
    images: Sequence[Any] = args[0] if len(args) == 1 and type(args[0]) in (list, tuple) else ()
    tapes = set(map(tape_of, images))
    if (
        len(tapes) != 1
        or (tape := tapes.pop()) is None
        or tape.touched
        or kwargs != {"return_tensors": "pt"}
        or "return_pixel_mask" not in inspect.signature(run).parameters
        or processor.pad_size is not None
        or objection_to_processor(processor)
        or any(image.ndim != 3 or len(image) != 3 or image.dtype != images[0].dtype for image in images)
    ):
        return run(*args, **kwargs)
    return import_module("transformers").BatchFeature(_padded(tape, [image.part for image in images], None))


def _recorded(
    listener: Listener, tape: CallTape, processor: Any, run: Any, args: Any, keywords: dict[str, Any]
) -> Any:
    """The call's result, or why the real processor must make it."""
    name, second = type(processor).__name__, getattr(model_of(type(processor)), "targets", None)
    if tape.touched:
        return causes.NEEDS_VALUES.format(tape.touched)
    if len(args) > 1 + bool(second):
        return f"{name} is given its settings by position. Pass them by name."
    if torch.get_default_dtype() != torch.float32:
        return causes.DEFAULT_DTYPE
    given = args[0] if args else keywords.pop("images", None)
    settings = {key: value for key, value in keywords.items() if key != second}
    if isinstance(step := preprocessing(processor, settings), UntranslatableError):
        return f"{step}."
    has_targets = (args[1] if len(args) > 1 else keywords.get(second or "")) is not None
    images = list(given) if type(given) in (list, tuple) and given else [given]
    calls, sizes, given_sizes = [], [], []
    for image in images:
        if type(image) is not UndecodedArray:
            image = arrays.realised(image, "as a processor's input")
        needs_size = has_targets and step.model.pads  # for its boxes
        if isinstance(image, PendingImage) and not needs_size and (call := _continued(listener, step, image)):
            assert step.fixed_size is not None
            calls.append(call)
            sizes.append(step.fixed_size)
            given_sizes.append(step.fixed_size)
            continue
        if step.converts_to_rgb and isinstance(image, Image.Image) and image.mode in _OPAQUE_MODES:
            image = image.convert("RGB")
        if (source := _source(listener, image)) is None:
            return f"{name} is given {described(image)}. Give it RGB images of bytes, as they were opened."
        height, width = _size_of(image)
        if min(height, width) <= _MOST_CHANNELS or (size := step.size_for(height, width)) is None:
            return f"{name} is given an image of {width}x{height}, which does not suit its sizes."
        steps: Any = (step,)
        calls.append(Call(listener.item, source, steps, _segment(step, None), _UNWATCHED, _RESULT, {}))
        sizes.append(size)
        given_sizes.append((height, width))
    stacks = isinstance(step.example["pixel_values"], Tensor)
    if stacks and not step.pads and len(set(sizes)) > 1:
        return f"{name} gives images of different sizes, which it cannot stack."
    labels = {"labels": step.labels(run, given_sizes, args[1:], keywords)} if has_targets else {}

    listener.item.calls += calls
    for call in calls:
        if call.parent is not None:
            listener.placements.pop((call.parent.steps, False), None)
        if (call.steps, False) not in listener.placements:
            names = [*(each.name for each in call.steps[:-1]), name]
            listener.placements[call.steps, False] = f"batch-wise: {', '.join(names)}"
    parts = [tape.image(call, (3, *size)) for call, size in zip(calls, sizes, strict=True)]
    result = copy.copy(step.example)
    if step.pads:
        result.update(_padded(tape, parts, step.pad_size))
    else:
        result["pixel_values"] = tape.stack(parts) if stacks else [*map(tape.tensor_for, parts)]
    result.update(labels)
    return result


def _source(listener: Listener, image: Any) -> InputImage | None:
    if listener.defers_decoding:
        undecoded.defer(image, listener.item.images)
    form = form_of(image)
    source = InputImage.of(image, form) if form and form.dtype == torch.uint8 else None
    return source if source and source.channels == 3 else None


def _size_of(image: Any) -> Size:
    if isinstance(image, Image.Image):
        return image.height, image.width
    return (*(image.shape[1:] if isinstance(image, Tensor) else image.shape[:2]),)


def _continued(listener: Listener, step: Preprocessing, image: PendingImage) -> Call | None:
    """One call for a chain that ends in a PIL image and for the processor that is given it."""
    parent: Call = image.promise
    if parent.results is not None or parent.segment is None or parent.arguments or image.has_attributes:
        return None
    is_rgb = parent.source.channels == 3 and not any("Grayscale" in name for name in parent.segment.names)
    if not (is_rgb and step.fixed_size and parent.item is listener.item and parent.snapshot.holds()):
        return None
    steps: Any = (*parent.steps, step)
    segment = _segment(step, parent.segment)
    return Call(parent.item, parent.source, steps, segment, _UNWATCHED, _RESULT, {}, parent=parent)


@functools.lru_cache(256)
def _segment(step: Preprocessing, before: Segment | None) -> Segment:
    earlier: Any = before.transform.transforms if before else ()  # type: ignore[attr-defined]
    transform = Stepwise([*earlier, *step.steps])
    transform._dtype = torch.float32
    count = before.count + 1 if before else 1
    return Segment(
        count, transform, Form("Tensor", torch.float32, normalised=True), frozenset({step.__name__})
    )


def _padded(tape: Tape, images: Sequence[Placeholder], size: Size | None) -> dict[str, Tensor]:
    """To `size`, or else to the largest height and width."""
    sizes = torch.tensor([image.shape[1:] for image in images])
    size = size or (*sizes.amax(0).tolist(),)
    if (sizes == torch.tensor(size)).all():
        values = tape.stack(images)
    else:
        shape = (len(images), 3, *size)
        values = tape.noted(Computed(Tensor, images[0].dtype, shape, _pad_and_stack, ([*images], size), {}))
    mask = Computed(Tensor, torch.int64, (len(images), *size), _pixel_mask, (sizes, size), {})
    return {"pixel_values": values, "pixel_mask": tape.noted(mask)}


def _pad_and_stack(images: Sequence[Tensor], size: Size) -> Tensor:
    batch = images[0].new_zeros((len(images), 3, *size))
    for padded, image in zip(batch, images, strict=True):
        padded[:, : image.shape[1], : image.shape[2]] = image
    return batch


def _pixel_mask(sizes: Tensor, size: Size) -> Tensor:
    rows, columns = (
        torch.arange(side, device=sizes.device) < sizes[:, axis, None] for axis, side in enumerate(size)
    )
    return (rows[:, :, None] & columns[:, None]).long()
