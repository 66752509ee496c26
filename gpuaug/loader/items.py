"""A dataset's items, taken apart into an image and the rest, and put together again as a batch."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug import _cuda
from gpuaug.decode import EncodedImage, read
from gpuaug.errors import InputError
from gpuaug.transforms._images import torchvision_kind
from gpuaug.transforms._targets.columns import PER_BOX

_SEQUENCES = (list, tuple)
_MAPPINGS = (dict, Mapping)  # dict first, because an abstract class is slow to test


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


def collate(rests: Sequence[Mapping[Any, Any]], per_box: tuple[Hashable, ...]) -> dict[Any, Any]:
    """Whatever has an entry for each object stays a list, and the rest follows `default_collate`."""
    ragged = {"boxes", "masks", "keypoints", *PER_BOX, *per_box} if _has_objects(rests) else set()
    columns: dict[Any, Any] = {}
    for key in dict.fromkeys(key for rest in rests for key in rest):
        values: list[Any] = [rest.get(key) for rest in rests]
        if key in ragged or torchvision_kind(values[0]) == "BoundingBoxes":
            columns[key] = values
        elif all(issubclass(kind, Mapping) for kind in set(map(type, values))):
            columns[key] = values if _has_objects(values) else collate(values, per_box)
        else:
            try:
                columns[key] = default_collate(values)
            except (TypeError, RuntimeError, KeyError) as error:
                raise InputError(
                    f"the samples' {key!r} cannot be stacked ({error}); pass a collate_fn"
                ) from error
    return columns


def _has_objects(targets: Sequence[Mapping[Any, Any]]) -> bool:
    if any("boxes" in target or "masks" in target for target in targets):
        return True
    return any(torchvision_kind(value) == "BoundingBoxes" for value in targets[0].values())


def tensors_in(tree: Any) -> Iterator[Tensor]:
    branches = [tree]
    for branch in branches:
        if isinstance(branch, Tensor):
            yield branch
        elif isinstance(branch, _SEQUENCES):
            branches += branch
        elif isinstance(branch, _MAPPINGS):
            branches += branch.values()


def map_tensors(tree: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, MutableMapping):
        (mapped := copy.copy(tree)).update({key: map_tensors(value, function) for key, value in tree.items()})
        return mapped
    if type(tree) in (list, tuple) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        values = [map_tensors(value, function) for value in tree]
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    return tree


def move(tree: Any, device: torch.device) -> Any:
    """`tree` with its tensors on `device`. Small ones of one dtype share an upload."""
    away = [tensor for tensor in tensors_in(tree) if tensor.device != device]
    if not away:
        return tree
    small: dict[torch.dtype, list[Tensor]] = {}
    for tensor in away:
        if _is_small(tensor):
            small.setdefault(tensor.dtype, []).append(tensor)
    moved = {}
    for group in small.values():
        joined = _cuda.upload(torch.cat([tensor.reshape(-1) for tensor in group]), device)
        parts = joined.split_with_sizes([tensor.numel() for tensor in group])
        moved.update({id(tensor): part.view(tensor.shape) for tensor, part in zip(group, parts, strict=True)})
    return map_tensors(
        tree, lambda tensor: moved[id(tensor)] if id(tensor) in moved else _cuda.upload(tensor, device)
    )


def _is_small(tensor: Tensor) -> bool:
    is_ordinary = type(tensor) is Tensor and tensor.is_cpu and tensor.layout == torch.strided
    return is_ordinary and not tensor.requires_grad and tensor.numel() <= 4096


@dataclass
class ByValue:
    """Pickles as a tensor, but as its bytes: torch would give each tiny tensor a shared-memory file."""

    array: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self.array,)

    @classmethod
    def if_small(cls, tensor: Tensor) -> Any:
        return cls(tensor.numpy()) if _is_small(tensor) and tensor.dtype != torch.bfloat16 else tensor
