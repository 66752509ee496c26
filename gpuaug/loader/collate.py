"""The last stage: a batch's placeholders are filled in with what its jobs have rendered."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug import _private
from gpuaug.decode import EncodedImage
from gpuaug.errors import InputError
from gpuaug.images import torchvision_kind
from gpuaug.interop.translator import Form
from gpuaug.loader.host import Empty, HostBatch, Samples
from gpuaug.loader.settings import Settings
from gpuaug.options import Options
from gpuaug.pipeline.flow import RenderedBatch
from gpuaug.pipeline.items import first_key
from gpuaug.pipeline.placeholders import Values
from gpuaug.render.context import RenderContext
from gpuaug.render.execute import Images
from gpuaug.takeover.calls import promise_of
from gpuaug.targets import recording, roles, trees
from gpuaug.targets.clips import FrameLists
from gpuaug.targets.columns import PER_BOX
from gpuaug.targets.kinds import PIXEL_KINDS
from gpuaug.targets.table import Packed, Table


def fill(
    batch: HostBatch, rendered: Sequence[RenderedBatch], settings: Settings, context: RenderContext
) -> tuple[Any, Iterable[Tensor]]:
    """The batch's items without placeholders, and the tensors that they are views of, which CUDA asks for."""
    device = context.device
    if type(batch.items) is not Samples:
        values = Values(rendered, device, batch.items.calls, context.allocator)
        return values.fill(batch.items.tree), values.tensors
    job = rendered[0] if rendered and rendered[0].inputs else None
    if settings.collate_fn is not None:
        samples = _samples(job, batch.items, settings.host.form, device)
        return samples or Empty.BATCH, _bases(job, samples) if job else ()
    return (Empty.BATCH, ()) if job is None else _stacked(job, batch.items, settings, device)


def finish(filled: Any, batch: HostBatch, settings: Settings, device: torch.device | None) -> Any:
    """What is left for the user's thread. `device` is where the batch was rendered, if it was."""
    if filled is Empty.BATCH:
        return filled
    if type(batch.items) is Samples and device is not None:
        if settings.collate_fn is not None:
            return trees.move(settings.collate_fn(filled if settings.host.batched else filled[0]), device)
        if settings.host.form is None:
            return filled
    if settings.given_device is not None:
        return trees.move(filled, settings.given_device)
    return _private.pinned(filled) if settings.pins and batch.jobs else filled


def _stacked(
    job: RenderedBatch, samples: Samples, settings: Settings, device: torch.device
) -> tuple[Any, Iterator[Tensor]]:
    """The default collation."""
    inputs, _, images, targets, records = job
    assert targets is not None
    views = [_one_tensor(view, inputs.name) for view in (images if isinstance(images, tuple) else [images])]
    if settings.host.form is None:
        columns = targets.merged(lambda table: _columns(table, settings.host.recipe.options, device))
    else:
        columns = default_collate(targets.rows())
    image = views if isinstance(images, tuple) else views[0]
    recording.attach(image, records)
    batch = _rebuild(samples.shells[inputs.slot[0]], image, columns, batched=True)
    # The lists of a flat table hold nothing but views of its columns.
    return batch, _bases(job, _unlisted(columns) if targets.is_flat else columns)


def _one_tensor(images: Images, names: list[str]) -> Tensor:
    if not isinstance(images, Tensor):
        other = next(row for row, image in enumerate(images) if image.shape != images[0].shape)
        found = " and ".join(f"{names[n]} is {images[n].shape[-2]}x{images[n].shape[-1]}" for n in (0, other))
        raise InputError(
            f"a batch's images must end in one size, but {found}; add a resize, or pass a collate_fn"
        )
    # Detached, or autograd would refuse changes in place to this view, which was made under `no_grad`.
    return images.detach()


def _bases(job: RenderedBatch, others: Any) -> Iterator[Tensor]:
    yield from trees.tensors_in([job.images, others])
    for table in (job.targets, job.records):
        yield from table.tensors() if table else ()


def _unlisted(columns: dict[Any, Any]) -> list[Any]:
    return [
        _unlisted(each) if type(each) is dict else each for each in columns.values() if type(each) is not list
    ]


def _samples(
    job: RenderedBatch | None, samples: Samples, form: Form | None, device: torch.device
) -> list[Any]:
    """The finished items, for the user's `collate_fn`."""
    items = dict(samples.blanks)
    if job is not None and job.targets is not None:
        if isinstance(job.images, tuple):
            by_view = [_per_sample(view, form) for view in job.images]
            images: list[Any] = [list(views) for views in zip(*by_view, strict=True)]
        else:
            images = _per_sample(job.images, form)
            recording.attach(images, job.records)
        for slot, image, rest in zip(job.inputs.slot.tolist(), images, job.targets.rows(device), strict=True):
            items[slot] = _rebuild(samples.shells[slot], image, rest)
    return [items[slot] for slot in sorted(items)]


def _per_sample(images: Images, form: Form | None) -> list[Tensor]:
    images = images.detach() if isinstance(images, Tensor) else images
    # Not `unbind`, whose views autograd would forbid a collate_fn to change in place.
    each = [images[row] for row in range(len(images))]
    kind = promise_of(form.container, None)[0] if form else Tensor
    return each if kind is Tensor else [image.as_subclass(kind) for image in each]


def _rebuild(like: Any, image: Any, rest: dict[Any, Any], batched: bool = False) -> Any:
    """An item of the shape of `like`. As in torch, a batch of plain tuples is a list."""
    if isinstance(like, Mapping):
        values = {**{key: image if key == first_key(like) else rest.get(key) for key in like}, **rest}
        if type(like) is dict or not isinstance(like, MutableMapping):
            return values
        (same_kind := copy.copy(like)).update(values)
        return same_kind
    if not isinstance(like, tuple | list):
        return image
    parts = [image, *rest.values()]
    if hasattr(like, "_fields"):
        return type(like)(*parts)
    return parts if batched or isinstance(like, list) else tuple(parts)


def _columns(table: Table, options: Options, device: torch.device) -> dict[Any, Any]:
    """Whatever has an entry for each object stays a list, and the rest follows `default_collate`."""
    ragged = {*roles.object_keys(options), "keypoints", *PER_BOX, *options.per_box, *options.ragged}
    ragged |= {key for key, kind in options.kinds if kind not in PIXEL_KINDS}
    ragged = ragged if _has_objects(table, options) else set()
    columns: dict[Any, Any] = {}
    for key, cell in table.cells.items():
        nested = None if key in ragged else _nested(table, key)
        if nested is not None and not _has_objects(nested, roles.within(key, nested, options)):
            columns[key] = _columns(nested, options, device)
        elif nested is not None or key in ragged or _holds_boxes(cell):
            columns[key] = list(table.values(key, device))
        elif isinstance(cell, Packed) and key not in table.gaps and (stacked := cell.stacked()) is not None:
            columns[key] = stacked
        else:
            try:
                columns[key] = trees.move(default_collate(list(table.values(key))), device)
            except (TypeError, RuntimeError, KeyError) as error:
                is_file = isinstance(table.values(key)[0], EncodedImage)
                advice = "declare it in Compose(kinds=...)" if is_file else "pass a collate_fn"
                raise InputError(f"the samples' {key!r} cannot be stacked ({error}); {advice}") from error
    return columns


def _nested(table: Table, key: Hashable) -> Table | None:
    """The table of a key's values, if they are all dicts."""
    cell = table.cells[key]
    if isinstance(cell, Packed):
        return None
    if isinstance(cell, Table) and key not in table.gaps:
        return cell
    values = table.values(key)
    return Table.of(values) if all(issubclass(kind, Mapping) for kind in set(map(type, values))) else None


def _has_objects(table: Table, options: Options) -> bool:
    keys = (*roles.object_keys(options), "instance_map", *options.ragged)
    return not table.cells.keys().isdisjoint(keys) or any(map(_holds_boxes, table.cells.values()))


def _holds_boxes(cell: Any) -> bool:
    if isinstance(cell, FrameLists):
        return True
    like = isinstance(cell, Packed) and cell.wrapping and cell.wrapping.like
    return torchvision_kind(cell[0] if type(cell) is list else like) == "BoundingBoxes"
