"""A dataset's items, taken apart into an image and the rest, and put together again as a batch."""

import copy
import functools
from collections.abc import Hashable, Mapping, MutableMapping
from typing import Any

import numpy as np
from torch import Tensor

from gpuaug.decode import EncodedImage, read
from gpuaug.errors import InputError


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
