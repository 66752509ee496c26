"""One sample's clip, further images and files of targets, made ready for its batch's table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from gpuaug.decode import EncodedImage, Probed, read
from gpuaug.decode.maps import decode_map
from gpuaug.decode.masks import MaskWithVoid, decode_mask
from gpuaug.errors import InputError
from gpuaug.images import as_image, plain
from gpuaug.options import Options
from gpuaug.targets.clips import PerFrame
from gpuaug.targets.columns import PER_BOX
from gpuaug.targets.images import Path, Picture
from gpuaug.targets.kinds import NAMED_KINDS, OBJECT_KINDS
from gpuaug.targets.trees import ATOMS

# The axes of one frame's value, for the kinds that show by theirs whether there is one for each frame.
_AXES = {"boxes": 2, "rotated_boxes": 2, "masks": 3}


class Key(Enum):
    PICTURES = "a sample's further images and its clips, in a list"


@dataclass
class ItemReader:
    """`open_file` screens a file for the batch's decoder. Without it, files are decoded at once."""

    options: Options
    open_file: Callable[[EncodedImage], Probed] | None = None

    def __post_init__(self) -> None:
        kinds: dict[Hashable, str] = {**{name: name for name in NAMED_KINDS}, **dict(self.options.kinds)}
        self._kinds = dict.fromkeys((*PER_BOX, *self.options.per_box), "per_box") | kinds
        self._kinds |= dict.fromkeys(self.options.passthrough, "passthrough")
        self.expects_clips = any(kinds.get(key) == "clip" for key in (0, "image"))

    def read(
        self, image: Any, rest: dict[Any, Any], name: str, is_clip: bool = False
    ) -> tuple[Any, dict[Any, Any]]:
        """The image or its first frame, opened; and the `rest` of the item, with its pictures listed."""
        if isinstance(image, list | tuple) and not (is_clip or self.expects_clips):
            raise InputError(
                f"{name}: expected an image, got a {type(image).__name__}. If it holds the frames of a clip, "
                'declare that with Compose(kinds={0: "clip"}).'
            )
        first = self._picture(image, (), name)
        return first.frames[0], self.read_rest(rest, name, first.frames if first.is_clip else ())

    def read_rest(self, rest: dict[Any, Any], name: str, clip: Sequence[Any] = ()) -> dict[Any, Any]:
        pictures = [Picture((), [None, *clip[1:]], True)] if clip else []
        rest = self._level(rest, (), name, pictures, len(clip))
        return {**rest, Key.PICTURES: pictures} if pictures else rest

    def _level(self, target: Any, path: Path, name: str, pictures: list[Picture], frames: int) -> Any:
        """The same dict, unless something in it is to be opened, or has an entry for each of the `frames`."""
        changed: dict[Hashable, Any] = {}
        by_frame = frames and any(_is_by_frame(self._kinds.get(key), target[key]) for key in target)
        for key, value in target.items():
            kind, new = self._kinds.get(key), value
            if value is None or kind == "passthrough" or (kind is None and type(value) in ATOMS):
                continue
            if kind in ("image", "clip"):
                pictures.append(new := self._picture(value, (*path, key), f"{name}: {key!r}"))
            elif kind in ("mask", "map", "flow"):
                new = _decoded(value, kind, f"{name}: {key!r}")
            elif by_frame and kind in (*OBJECT_KINDS, "per_box"):
                new = _by_frame(value, frames, f"{name}: {key!r}")
            elif isinstance(value, Mapping):
                new = self._level(value, (*path, key), name, pictures, frames)
            elif frames and _are_dicts(value) and len(value) == frames:
                new = PerFrame([self._frame(each, f"{name}: {key!r}") for each in value])
            if new is not value:
                changed[key] = new
        return {**target, **changed} if changed else target

    def _frame(self, target: Any, name: str) -> Any:
        pictures: list[Picture] = []
        target = self._level(target, (), name, pictures, 0)
        if pictures:
            raise InputError(f"{name} has an image in each frame's dict; give those as one clip instead")
        return target

    def _picture(self, value: Any, path: Path, name: str) -> Picture:
        is_clip = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 4
        frames = (plain(value).unbind() if isinstance(value, Tensor) else value) if is_clip else [value]
        if not len(frames):
            raise InputError(f"{name} is a clip with no frames")
        return Picture(path, [self._opened(frame, name) for frame in frames], is_clip)

    def _opened(self, image: Any, name: str) -> Probed | tuple[str, Tensor]:
        if self.open_file is not None and isinstance(image := as_encoded(image, name), EncodedImage):
            return self.open_file(image)
        try:
            return name, as_image(image) if self.open_file is None else as_image(image).detach()
        except InputError as error:
            raise InputError(f"{name}: {error}") from error


def first_key(item: Mapping[Any, Any]) -> str:
    """That of a dict's first image, or of its clip as Albumentations names it."""
    return "images" if "images" in item and "image" not in item else "image"


def as_encoded(image: Any, name: str) -> Any:
    """An `EncodedImage` for a file in any form, and anything else as it is."""
    if isinstance(image, Mapping) and set(image) == {"bytes", "path"}:  # Hugging Face's Image(decode=False)
        image = image["bytes"] or image["path"]
    elif not (isinstance(image, bytes | bytearray | memoryview) or getattr(image, "ndim", 0) == 1):
        return image
    try:
        return read(image)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _decoded(value: Any, kind: str, name: str) -> Any:
    """A file's values, or those of a list of files, stacked."""
    if isinstance(value, EncodedImage):
        values = torch.from_numpy(decode_mask(value) if kind == "mask" else decode_map(value, kind == "flow"))
        if isinstance(value, MaskWithVoid):  # which a wrapper of the user's may hide from the source
            values.void = value.void  # type: ignore[attr-defined]
        return values
    if not (isinstance(value, list | tuple) and value and all(isinstance(v, EncodedImage) for v in value)):
        return value
    planes = [_decoded(file, kind, name) for file in value]
    if len(shapes := {tuple(plane.shape) for plane in planes}) > 1:
        raise InputError(f"{name} has files of several shapes: {sorted(shapes)}")
    vars(stack := torch.stack(planes)).update(vars(planes[0]))
    return stack


def _are_dicts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, Mapping) for each in value)


def _is_by_frame(kind: str | None, value: Any) -> bool:
    axes = 0
    while isinstance(value, list | tuple) and value:
        axes, value = axes + 1, value[0]
    axes += (
        2 if axes and isinstance(value, Sequence) else getattr(value, "ndim", 0)
    )  # a frame without objects
    return kind in _AXES and axes > _AXES[kind]


def _by_frame(value: Any, frames: int, name: str) -> PerFrame:
    if not hasattr(value, "__len__") or len(value) != frames:
        raise InputError(
            f"{name} must have an entry for each of the clip's {frames} frames, as its objects have"
        )
    return PerFrame(list(value))
