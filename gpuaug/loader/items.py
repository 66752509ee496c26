"""A dataset's items, taken apart into an image and the rest, and put together again as a batch."""

import copy
import functools
from collections.abc import Hashable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug.decode import EncodedImage, read
from gpuaug.errors import InputError
from gpuaug.images import torchvision_kind
from gpuaug.targets import trees
from gpuaug.targets.columns import PER_BOX
from gpuaug.targets.table import Packed, Table


def image_of(item: Any) -> Any:
    if isinstance(item, tuple | list):
        return item[0] if item else None
    return item.get("image") if isinstance(item, Mapping) else item


def as_encoded(image: Any) -> EncodedImage | None:
    if isinstance(image, EncodedImage):
        return image
    if isinstance(image, Mapping) and set(image) == {"bytes", "path"}:  # Hugging Face's Image(decode=False)
        return read(image["bytes"] or image["path"])
    is_file = isinstance(image, bytes | bytearray | memoryview)
    return read(image) if is_file or (isinstance(image, Tensor | np.ndarray) and image.ndim == 1) else None


def rest_of(item: Any, name: str) -> dict[Any, Any]:
    """All but the image, by key or by position."""
    if isinstance(item, tuple | list):
        return dict(enumerate(item[1:], 1))
    if not isinstance(item, Mapping):
        return {}
    if "image" not in item:
        raise InputError(
            f'{name}: a dict must have its image under the key "image", but its keys are {list(item)}'
        )
    return {key: value for key, value in item.items() if key != "image"}


def rebuild(like: Any, image: Any, rest: dict[Any, Any], batched: bool = False) -> Any:
    """An item of the shape of `like`. As in torch, a batch of plain tuples is a list."""
    if isinstance(like, Mapping):
        values = {**{key: image if key == "image" else rest.get(key) for key in like}, **rest}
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


def is_blank(item: Any) -> bool:
    """`None`, or an item with `None` for its image, as datasets give for what they could not load."""
    has_place = (
        bool(item) if isinstance(item, tuple | list) else not isinstance(item, Mapping) or "image" in item
    )
    return has_place and image_of(item) is None


def shell_of(item: Any) -> Any:
    """All that `rebuild` needs to know of an item."""
    if isinstance(item, MutableMapping) and type(item) is not dict:
        (shell := copy.copy(item)).update(dict.fromkeys(item))
        return shell
    if isinstance(item, Mapping):
        return _dict_shell(tuple(item))
    if hasattr(item, "_fields"):
        return type(item)(*[None] * len(item))
    return () if isinstance(item, tuple) else [] if isinstance(item, list) else None


@functools.lru_cache(64)
def _dict_shell(keys: tuple[Hashable, ...]) -> dict[Hashable, None]:
    """One object for all the items that have these keys."""
    return dict.fromkeys(keys)


def collate(table: Table, per_box: tuple[Hashable, ...], device: torch.device) -> dict[Any, Any]:
    """Whatever has an entry for each object stays a list, and the rest follows `default_collate`."""
    ragged = {"boxes", "masks", "keypoints", *PER_BOX, *per_box} if _has_objects(table) else set()
    columns: dict[Any, Any] = {}
    for key, cell in table.cells.items():
        nested = None if key in ragged else _nested(table, key)
        if nested is not None and not _has_objects(nested):
            columns[key] = collate(nested, per_box, device)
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


def _has_objects(table: Table) -> bool:
    return "boxes" in table.cells or "masks" in table.cells or any(map(_holds_boxes, table.cells.values()))


def _holds_boxes(cell: Any) -> bool:
    example = (
        cell[0] if type(cell) is list else isinstance(cell, Packed) and cell.wrapping and cell.wrapping.like
    )
    return torchvision_kind(example) == "BoundingBoxes"
