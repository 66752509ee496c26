"""Datasets that we see through: ours, and torchvision's `ImageFolder`, `VOCDetection` and `CocoDetection`.

They are recognised by the identity of their methods, because a subclass that overrides one may do anything.
The user's objects are only read.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import ConcatDataset, Dataset, Subset

from gpuaug import _private, datasets
from gpuaug.decode import EncodedImage, in_place_of_pillow


class Routed(NamedTuple):
    """An item, and which of several joined datasets it is from."""

    item: Any
    route: int


class Pick(NamedTuple):
    """An item that is yet to be fetched, which any thread may do."""

    member: "Member"
    position: Any


class UnknownDatasetError(Exception):
    def __init__(self, dataset: object, reason: str = "") -> None:
        super().__init__(
            reason or f"{type(dataset).__name__}.__getitem__ decodes and transforms images itself"
        )
        self.dataset = dataset


@dataclass
class Member(Dataset[Routed | Pick]):
    """One known dataset, which gives undecoded images and leaves its transform to us."""

    dataset: Any
    fetch: Callable[[Any, int], tuple[EncodedImage, Any]]
    route: int
    transform: Any = None
    target_transform: Callable[[Any], Any] | None = None
    moves_targets: bool = False
    """Whether `transform` is called with the target too."""

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Routed | Pick:
        """The user's `target_transform` must run where torch would run it."""
        return Pick(self, index) if self.target_transform is None else self.item(index)

    def item(self, index: int) -> Routed:
        image, target = self.fetch(self.dataset, index)
        return Routed(
            (image, target if self.target_transform is None else self.target_transform(target)), self.route
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "transform": None}

    @property
    def is_ours(self) -> bool:
        return self.fetch is _ours

    @property
    def gathers(self) -> bool:
        """Whether it hands over a batch's targets as columns. Mask files are better read side by side."""
        return self.is_ours and not self.dataset._has_mask_files

    @property
    def has_class_labels(self) -> bool:
        return self.fetch is _folder and self.target_transform is None


def see_through(dataset: Any) -> tuple[Dataset[Routed | Pick], list[Member]]:
    """The same samples, undecoded, and the datasets inside. Raises `UnknownDatasetError`."""
    members: list[Member] = []

    def visit(node: Any) -> Dataset[Routed | Pick]:
        if _behaves_as(node, Subset):
            return Subset(visit(node.dataset), node.indices)
        if _behaves_as(node, ConcatDataset):
            return ConcatDataset([visit(part) for part in node.datasets])
        members.append(_member(node, len(members)))
        return members[-1]

    return visit(dataset), members


def _behaves_as(dataset: object, kind: type, *methods: str) -> bool:
    names = ("__getitem__", "__getitems__", *methods)
    same = all(getattr(type(dataset), name, None) is getattr(kind, name, None) for name in names)
    return isinstance(dataset, kind) and same and not any(name in vars(dataset) for name in names)


def _member(dataset: Any, route: int) -> Member:
    if _behaves_as(dataset, datasets.Dataset):
        return Member(dataset, _ours, route)
    if "torchvision" not in sys.modules:
        raise UnknownDatasetError(dataset)

    wrapper = _private.v2_wrapper_class(dataset)
    is_wrapped = wrapper is not None and _behaves_as(dataset, wrapper)
    fetch = _fetcher(_unwrapped(dataset)[0] if is_wrapped else dataset)
    if fetch is _folder and not is_wrapped:
        return Member(dataset, fetch, route, dataset.transform, dataset.target_transform)
    if is_wrapped:
        fetch = _wrapped_folder if fetch is _folder else _wrapped
    both = dataset.transforms
    if _private.is_standard_transform(both):
        return Member(dataset, fetch, route, both.transform, both.target_transform)
    return Member(dataset, fetch, route, both, moves_targets=both is not None)


def _fetcher(dataset: Any) -> Callable[[Any, int], tuple[EncodedImage, Any]]:
    from torchvision.datasets import CocoDetection, DatasetFolder, VOCDetection, folder

    if _behaves_as(dataset, DatasetFolder):
        if dataset.loader not in (folder.default_loader, folder.pil_loader):
            raise UnknownDatasetError(dataset, f"{type(dataset).__name__} has a loader= of its own")
        return _folder
    if _behaves_as(dataset, VOCDetection, "parse_voc_xml"):
        return _voc
    if _behaves_as(dataset, CocoDetection, *_private.COCO_LOADING_METHODS):
        return _coco
    raise UnknownDatasetError(dataset)


def _ours(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    return dataset[index]


def _folder(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    path, label = dataset.samples[index]
    return in_place_of_pillow(path), label


def _voc(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    target = dataset.parse_voc_xml(_private.voc_parser()(dataset.annotations[index]).getroot())
    return in_place_of_pillow(dataset.images[index]), target


def _coco(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    image_id = dataset.ids[index]
    name = dataset.coco.loadImgs(image_id)[0]["file_name"]
    return in_place_of_pillow(os.path.join(dataset.root, name)), _private.coco_annotations(dataset, image_id)


def _unwrapped(wrapper: Any) -> tuple[Any, Callable[[int, Any], Any]]:
    if (parts := _private.v2_wrapper_parts(wrapper)) is None:
        raise UnknownDatasetError(
            wrapper, "This torchvision's wrap_dataset_for_transforms_v2 is new to gpuaug"
        )
    return parts


def _wrapped_folder(wrapper: Any, index: int) -> tuple[EncodedImage, Any]:
    return _folder(_unwrapped(wrapper)[0], index)


def _wrapped(wrapper: Any, index: int) -> tuple[EncodedImage, Any]:
    dataset, wrap = _unwrapped(wrapper)
    image, target = _fetcher(dataset)(dataset, index)
    # torchvision's wrapper asks the image for its size only.
    return image, wrap(index, (_private.image_without_pixels(*image.size[::-1]), target))[1]
