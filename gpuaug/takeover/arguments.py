"""What else a torchvision v2 chain is given beside its first image: more images, boxes, masks and labels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug import _private
from gpuaug.images import plain, torchvision_kind
from gpuaug.takeover.further_images import FurtherImage
from gpuaug.takeover.pending import Pending
from gpuaug.takeover.steps import Step, leaves
from gpuaug.targets import rotated

_MOVING = ("BoundingBoxes", "KeyPoints", "Mask")
_LEAVE_TARGETS = {
    *("ConvertImageDtype", "Identity", "PILToTensor", "ToDtype", "ToImage", "ToPureTensor", "ToTensor"),
    *("ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "Normalize", "RandomAdjustSharpness"),
    *("RandomAutocontrast", "RandomEqualize", "RandomGrayscale", "RandomInvert", "RandomPhotometricDistort"),
    *("RandomChannelPermutation", "RandomPosterize", "RandomSolarize"),
}
# The policies refuse a second image, and the noise is drawn anew for it.
_FOR_ONE_IMAGE = {"AugMix", "AutoAugment", "GaussianNoise", "RandAugment", "TrivialAugmentWide"}
_GIVE_PLAIN_TENSORS = {"PILToTensor", "ToPureTensor", "ToTensor"}


class Target(NamedTuple):
    """One leaf that moves. It goes by `key` in the table, and ends as a `kind` of tensor with `dtype`."""

    key: Hashable
    kind: type[Tensor]
    dtype: torch.dtype


@dataclass
class Arguments:
    """A call's inputs as a flat list, with copies of those that will move."""

    leaves: list[Any]
    structure: Any
    image_at: int
    targets: dict[int, Target]
    further: Sequence[int] = ()
    """Where the other images are."""

    @property
    def key(self) -> Hashable:
        """Equal for calls whose targets can share a table."""
        facts = ("format", "clamping_mode", "dtype", "ndim")
        return tuple(
            (target, *(getattr(self.leaves[at], fact, None) for fact in facts))
            for at, target in self.targets.items()
        )

    def row(self) -> dict[Hashable, Any]:
        return {target.key: self.leaves[at] for at, target in self.targets.items()}

    def put_together(self, parts: Sequence[Any]) -> Any:
        """The inputs' structure, with these in place of the image and of the targets that move."""
        result = list(self.leaves)
        for at, part in zip((self.image_at, *self.targets), parts, strict=False):
            result[at] = part
        result = [leaf.original() if isinstance(leaf, FurtherImage) else leaf for leaf in result]
        return _private.unflatten(result, self.structure)

    def take_apart(self, result: Any) -> list[Any]:
        flat, _ = _private.flatten(result)
        return [flat[at] for at in (self.image_at, *self.targets)]


def find_images(inputs: Any) -> Arguments | None:
    """`None` unless v2's rules find an image. They pass over plain tensors after the first."""
    flat, structure = _private.flatten(inputs)
    arrays = [at for at, leaf in enumerate(flat) if isinstance(leaf, Tensor | np.ndarray | Image.Image)]
    if any(isinstance(flat[at], Pending) for at in arrays):
        return None
    images = [at for at in arrays if torchvision_kind(flat[at]) not in _MOVING]
    further = [at for at in images[1:] if type(flat[at]) is not Tensor]
    return Arguments(flat, structure, images[0], {}, further) if images else None


def choose_images(arguments: Arguments, steps: Sequence[Step], promised: Any, resamples: bool) -> bool:
    """Make targets of the further images, and say whether `steps` treat them just as they do the first."""
    names = [type(leaf).__name__ for step in steps for leaf in leaves(step.real)]
    first = arguments.leaves[arguments.image_at]
    if isinstance(first, np.ndarray) or _FOR_ONE_IMAGE & {*names} or _GIVE_PLAIN_TENSORS & {*names[:-1]}:
        return False
    for at in arguments.further:
        image = FurtherImage.like(first, [arguments.leaves[at]])
        if image is None or (resamples and image.frames[0].looks_like_mask()):
            return False
        arguments.leaves[at], arguments.targets[at] = image, Target(f"input {at}", *promised)
    return True


def choose_targets(arguments: Arguments, inputs: Any, steps: Sequence[Step], may_move: bool) -> bool:
    """Choose the targets that `steps` would change, and say whether we can follow them."""
    all_steps = [leaf for step in steps for leaf in leaves(step.real)]
    names = [type(step).__name__ for step in all_steps]
    if not all(".v2." in type(step).__module__ for step in all_steps):
        return False
    moving = {at: leaf for at, leaf in enumerate(arguments.leaves) if torchvision_kind(leaf) in _MOVING}
    ends_plain = steps[-1].name == "ToPureTensor"
    casts = [step.mask_dtype for step in steps if step.mask_dtype is not None]
    if names.count("ToPureTensor") > ends_plain or len(casts) > 1:
        return False
    if _LEAVE_TARGETS.issuperset(names):
        for at, leaf in moving.items():
            leaf = leaf.to(casts[0]) if casts and torchvision_kind(leaf) == "Mask" else leaf
            arguments.leaves[at] = plain(leaf) if ends_plain else leaf
        return True

    kinds = [torchvision_kind(leaf) for leaf in moving.values()]
    filters = [step for step in all_steps if type(step).__name__ == "SanitizeBoundingBoxes"]
    are_ordinary = all(type(leaf).__name__ in _MOVING and leaf.is_cpu for leaf in moving.values())
    # torchvision clamps rotated boxes in a way of its own.
    are_ordinary &= not any(
        getattr(getattr(leaf, "format", 0), "name", 0) in rotated.FORMATS for leaf in moving.values()
    )
    if (moving and not (may_move and are_ordinary)) or kinds.count("BoundingBoxes") > 1:
        return False
    if filters and ("BoundingBoxes" not in kinds or len({step.labels_getter for step in filters}) > 1):
        return False
    targets = {}
    if filters and filters[0].labels_getter is not None:
        if (labels := _labels_at(arguments, inputs)) is None or filters[0].labels_getter != "default":
            return False
        targets[labels] = Target("labels", Tensor, arguments.leaves[labels].dtype)
    for (at, leaf), kind in zip(moving.items(), kinds, strict=True):
        dtype = casts[0] if casts and kind == "Mask" else leaf.dtype
        targets[at] = Target(f"input {at}", Tensor if ends_plain else type(leaf), dtype)
    for at in targets:
        arguments.leaves[at] = arguments.leaves[at].clone()
    arguments.targets = targets
    return True


def _labels_at(arguments: Arguments, inputs: Any) -> int | None:
    holder = inputs[1] if isinstance(inputs, tuple | list) and len(inputs) > 1 else inputs
    if isinstance(holder, Mapping) and [key for key in holder if str(key).lower() == "labels"] == ["labels"]:
        holder = holder["labels"]
    places = [at for at, leaf in enumerate(arguments.leaves) if leaf is holder and at != arguments.image_at]
    return places[0] if len(places) == 1 and type(holder) is Tensor else None
