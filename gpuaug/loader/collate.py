"""From a finished batch to what the loop gets."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug.errors import InputError
from gpuaug.images import torchvision_kind
from gpuaug.loader import items
from gpuaug.loader.reading import Prepared
from gpuaug.loader.settings import Settings
from gpuaug.options import Options
from gpuaug.pipeline.flow import RenderedBatch
from gpuaug.render.execute import Images
from gpuaug.targets import recording, roles, trees
from gpuaug.targets.columns import PER_BOX
from gpuaug.targets.table import Packed, Table
from gpuaug.targets.views import ViewTables


def stacked(
    made: RenderedBatch, prepared: Prepared, settings: Settings, device: torch.device
) -> tuple[Any, Iterator[Tensor]]:
    """The default collation, and the tensors that all of it is a view of, which only CUDA asks for."""
    inputs, _, images, targets, records = made
    assert targets is not None
    views = [_one_tensor(view, inputs.name) for view in (images if isinstance(images, tuple) else [images])]
    if settings.route.translated is None:
        columns = targets.merged(lambda table: _columns(table, settings.recipe.options, device))
    else:
        columns = trees.move(default_collate(targets.rows()), device)
    image = views if isinstance(images, tuple) else views[0]
    recording.attach(image, records)
    batch = items.rebuild(prepared.shells[inputs.slot[0]], image, columns, batched=True)
    return batch, _bases(views, targets, columns)


def _one_tensor(images: Images, names: list[str]) -> Tensor:
    if not isinstance(images, Tensor):
        other = next(row for row, image in enumerate(images) if image.shape != images[0].shape)
        found = " and ".join(f"{names[n]} is {images[n].shape[1]}x{images[n].shape[2]}" for n in (0, other))
        raise InputError(
            f"a batch's images must end in one size, but {found}; add a resize, or pass a collate_fn"
        )
    # Detached, or autograd would refuse changes in place to this view, which was made under `no_grad`.
    return images.detach()


def _bases(views: list[Tensor], targets: Table | ViewTables, columns: dict[Any, Any]) -> Iterator[Tensor]:
    yield from views
    yield from targets.tensors()
    # The lists of a flat table hold nothing but views of its columns.
    yield from trees.tensors_in(columns, in_lists=not targets.is_flat)


def by_collate_fn(
    made: RenderedBatch | None, prepared: Prepared, settings: Settings, device: torch.device
) -> Any:
    """What the user's `collate_fn` makes of the finished samples."""
    samples = dict(prepared.blanks)
    if made is not None and made.targets is not None:
        if isinstance(made.images, tuple):
            by_view = [_per_sample(view, settings) for view in made.images]
            images: list[Any] = [list(views) for views in zip(*by_view, strict=True)]
        else:
            images = _per_sample(made.images, settings)
            recording.attach(images, made.records)
        for slot, image, rest in zip(
            made.inputs.slot.tolist(), images, made.targets.rows(device), strict=True
        ):
            samples[slot] = items.rebuild(prepared.shells[slot], image, rest)
    listed = [samples[slot] for slot in sorted(samples)]
    return trees.move(settings.collate_fn(listed if settings.sampling.batched else listed[0]), device)


def _per_sample(images: Images, settings: Settings) -> list[Tensor]:
    images = images.detach() if isinstance(images, Tensor) else images
    # Not `unbind`, whose views autograd would forbid a collate_fn to change in place.
    each = [images[row] for row in range(len(images))]
    if (form := settings.route.translated) is not None and form.container == "Image":
        from torchvision.tv_tensors import Image

        return [image.as_subclass(Image) for image in each]
    return each


def _columns(table: Table, options: Options, device: torch.device) -> dict[Any, Any]:
    """Whatever has an entry for each object stays a list, and the rest follows `default_collate`."""
    ragged = {*roles.object_keys(options), "keypoints", *PER_BOX, *options.per_box, *options.ragged}
    ragged |= {key for key, kind in options.kinds if kind != "mask"}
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
                raise InputError(
                    f"the samples' {key!r} cannot be stacked ({error}); pass a collate_fn"
                ) from error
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
    is_named = any(
        key in table.cells for key in (*roles.object_keys(options), "instance_map", *options.ragged)
    )
    return is_named or any(map(_holds_boxes, table.cells.values()))


def _holds_boxes(cell: Any) -> bool:
    example = (
        cell[0] if type(cell) is list else isinstance(cell, Packed) and cell.wrapping and cell.wrapping.like
    )
    return torchvision_kind(example) == "BoundingBoxes"
