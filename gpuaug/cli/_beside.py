"""For the preview: the pictures that belong to each image, from folders of their own, and how each looks."""

import argparse
import glob
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode import read
from gpuaug.decode.maps import decode_map
from gpuaug.errors import DatasetError, ImageError

_MOST_FRAMES = 4
_INVALID = (0, 0, 96)


class Beside(NamedTuple):
    kind: str
    folder: Path

    @classmethod
    def parse(cls, text: str) -> "Beside":
        kind, _, folder = text.partition("=")
        if kind not in ("image", "map", "flow", "clip") or not (folder and Path(folder).is_dir()):
            raise argparse.ArgumentTypeError(f"{text!r} is not image=, map=, flow= or clip= and a folder")
        return cls(kind, Path(folder))

    def read(self, image: str) -> Tensor:
        """What has the image's name, in the folder or in one inside it that is named as the image's is."""
        path, is_clip = Path(image), self.kind == "clip"
        pattern = glob.escape(path.stem) + ("/*" if is_clip else ".*")
        folders = (self.folder / path.parent.name, self.folder)
        files = next(filter(None, (sorted(folder.glob(pattern)) for folder in folders)), [])
        if not files or (len(files) > 1 and not is_clip):
            raise DatasetError(f"{self.folder} has {len(files)} files that match {pattern}, for {path.name}")
        if self.kind in ("map", "flow"):
            return torch.from_numpy(decode_map(read(files[0]), self.kind == "flow"))
        frames = [read(file).decode() for file in files[:: -(-len(files) // _MOST_FRAMES)]]
        if len({(frame.shape, frame.dtype) for frame in frames}) > 1:
            raise ImageError(str(files[0].parent), "its frames differ in size, bands or depth")
        return viewable(torch.stack(frames) if is_clip else frames[0])


def viewable(image: Tensor) -> Tensor:
    """8-bit RGB: the first three bands, and if they are deep, stretched to fill the range."""
    values = image.numpy()[..., np.arange(3) % image.shape[-3], :, :]
    if values.dtype != np.uint8:
        finite = values[np.isfinite(values)].astype(np.float64)
        low, high = np.percentile(finite, (0.5, 99.5)) if len(finite) else (0, 1)
        values = np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1) * 255 + 0.5
    return torch.from_numpy(values.astype(np.uint8))


def tiled(clip: Tensor) -> Tensor:
    """Up to four frames, two by two."""
    frames = torch.cat([clip, clip.new_zeros(_MOST_FRAMES - len(clip), *clip.shape[1:])])
    return frames.unflatten(0, (2, 2)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)


def coloured(kind: str, values: Tensor, original: Tensor) -> Tensor:
    """RGB bytes, on the `original`'s scale. Flow has its direction as the hue, and a map is grey."""
    planes, given = (each.reshape(-1, *each.shape[-2:]).numpy() for each in (values, original))
    rgb = np.array(
        (_wheel if kind == "flow" else _grey)(*(np.nan_to_num(p, posinf=0) for p in (planes, given)))
    )
    rgb[~np.isfinite(planes[0])] = _INVALID
    return torch.from_numpy(rgb).permute(2, 0, 1)


def _grey(planes: np.ndarray, given: np.ndarray) -> Any:
    level = np.interp(planes[0], (given[0].min(), given[0].max()), (0, 255))
    return level.astype(np.uint8)[..., None].repeat(3, axis=2)


def _wheel(planes: np.ndarray, given: np.ndarray) -> Any:
    hue = np.arctan2(planes[1], planes[0]) / (2 * np.pi) % 1
    saturation = (np.hypot(*planes[:2]) / max(np.hypot(*given[:2]).max(), 1e-6)).clip(max=1)
    bands = [Image.fromarray((255 * band).astype(np.uint8)) for band in (hue, saturation, np.ones_like(hue))]
    return Image.merge("HSV", bands).convert("RGB")
