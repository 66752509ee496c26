"""The files and labels that Ultralytics' dataset has found and checked, as our samples."""

from pathlib import PurePath
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from gpuaug.decode import EncodedImage
from gpuaug.decode.encoded import in_place_of_imread
from gpuaug.errors import ArgumentError, InputError
from gpuaug.ultralytics import _settings, _stock
from gpuaug.ultralytics._tasks import Detection, Label, Target

_DECODED_ALIKE = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}


class TrainingSet(Dataset[tuple[EncodedImage | Tensor, Target]]):
    """
    Attributes:
        chain: What the next epoch is augmented with.
        mixes: False once the mosaic has been closed.
    """

    def __init__(self, source: Any, task: Detection, args: Any) -> None:
        self.labels: list[Label] = source.labels
        self.im_files: list[str] = source.im_files
        self.task, self._source = task, source
        self._reads_in_its_own_way = _stock.change_in(source, "load_image") is not None
        self._uses_albumentations = _stock.uses_albumentations(source)
        self._configure(args, mixes=True)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[EncodedImage | Tensor, Target]:
        label, file = self.labels[index], self.im_files[index]
        is_ours = PurePath(file).suffix.lower() in _DECODED_ALIKE and not self._reads_in_its_own_way
        image: EncodedImage | Tensor
        # Ultralytics prefers a .npy file, with or without cache="disk", and repairs one that is damaged.
        if is_ours and not self._source.npy_files[index].exists():
            image, shape = in_place_of_imread(file, labelled_size=label["shape"]), label["shape"]
        else:
            image = self._loaded(index)
            shape = image.shape[1:]
        return image, {**self.task.target(label, *shape), "position": index}

    def close_mosaic(self, hyp: Any) -> None:
        self._configure(hyp, mixes=False)

    def _configure(self, args: Any, mixes: bool) -> None:
        self.mixes, self.chain = mixes, _settings.chain(args, self.task, mixes, self._uses_albumentations)

    def _loaded(self, index: int) -> Tensor:
        bgr = np.atleast_3d(self._source.load_image(index)[0])
        if bgr.dtype != np.uint8 or bgr.shape[2] not in (1, 3):
            raise InputError(
                f"{self.im_files[index]}: gpuaug's trainers take bytes with 1 or 3 channels, but load_image "
                f"gave {bgr.dtype} with {bgr.shape[2]}. Leave out trainer=."
            )
        return torch.from_numpy(
            bgr.transpose(2, 0, 1)[[2, 1, 0] if bgr.shape[2] == 3 else [0, 0, 0]]
        ).contiguous()

    def _refuse_transforms(self, transforms: Any) -> NoReturn:
        raise ArgumentError("gpuaug's trainers cannot honour a new dataset.transforms. Leave out trainer=.")

    transforms = property(None, _refuse_transforms)
