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

from gpuaug import datasets
from gpuaug.decode import EncodedImage, read


class Routed(NamedTuple):
    """An item, and which of several joined datasets it is from."""

    item: Any
    route: int


class UnknownDatasetError(Exception):
    def __init__(self, dataset: object, reason: str = "") -> None:
        super().__init__(
            reason or f"{type(dataset).__name__}.__getitem__ decodes and transforms images itself"
        )
        self.dataset = dataset


@dataclass
class Member(Dataset[Routed]):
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

    def __getitem__(self, index: int) -> Routed:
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
    def has_class_labels(self) -> bool:
        return self.fetch is _folder and self.target_transform is None


def see_through(dataset: Any) -> tuple[Dataset[Routed], list[Member]]:
    """The same samples, undecoded, and the datasets inside. Raises `UnknownDatasetError`."""
    members: list[Member] = []

    def visit(node: Any) -> Dataset[Routed]:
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
    from torchvision.datasets.vision import StandardTransform
    from torchvision.tv_tensors._dataset_wrapper import VisionDatasetTVTensorWrapper

    is_wrapped = _behaves_as(dataset, VisionDatasetTVTensorWrapper)
    fetch = _fetcher(dataset._dataset if is_wrapped else dataset)
    if fetch is _folder and not is_wrapped:
        return Member(dataset, fetch, route, dataset.transform, dataset.target_transform)
    if is_wrapped:
        fetch = _wrapped_folder if fetch is _folder else _wrapped
    both = dataset.transforms
    if type(both) is StandardTransform:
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
    if _behaves_as(dataset, CocoDetection, "_load_image", "_load_target"):
        return _coco
    raise UnknownDatasetError(dataset)


def _ours(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    return dataset[index]


# torchvision's datasets ignore EXIF orientation, so these do.
def _folder(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    path, label = dataset.samples[index]
    return read(path, exif=False), label


def _voc(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    from torchvision.datasets.voc import ET_parse

    target = dataset.parse_voc_xml(ET_parse(dataset.annotations[index]).getroot())
    return read(dataset.images[index], exif=False), target


def _coco(dataset: Any, index: int) -> tuple[EncodedImage, Any]:
    image_id = dataset.ids[index]
    name = dataset.coco.loadImgs(image_id)[0]["file_name"]
    return read(os.path.join(dataset.root, name), exif=False), dataset._load_target(image_id)


def _wrapped_folder(wrapper: Any, index: int) -> tuple[EncodedImage, Any]:
    return _folder(wrapper._dataset, index)


def _wrapped(wrapper: Any, index: int) -> tuple[EncodedImage, Any]:
    from PIL import Image

    image, target = _fetcher(wrapper._dataset)(wrapper._dataset, index)
    # torchvision's wrapper asks the image for its size only, so it gets one that has nothing else.
    stand_in = Image.new("1", (0, 0))
    stand_in._size = image.size[::-1]
    return image, wrapper._wrapper(index, (stand_in, target))[1]
