"""A tuned peer: its workers send integers, and the training process makes floats of each whole batch."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gpuaug.bench.timing import Batches, Contender


@dataclass(frozen=True)
class LateFloats:
    """With `is_pair`, the second element of a batch is images too."""

    mean: ArrayLike = 0.0
    std: ArrayLike = 1.0
    is_pair: bool = False

    def after(self, contender: Contender) -> Contender:
        label = contender.label.replace(",", ", floats made by the batch,", 1)
        return replace(contender, label=label, start=partial(self._batches, contender))

    def _batches(self, contender: Contender) -> Batches:
        with closing(contender.start()) as batches:
            for images, rest in batches:
                yield self._floats(images), self._floats(rest) if self.is_pair else rest

    def _floats(self, images: Tensor) -> Tensor:
        mean, std = (np.reshape(values, (-1, 1, 1)).astype(np.float32) for values in (self.mean, self.std))
        gain, offset = 1 / (std * torch.iinfo(images.dtype).max), -mean / std
        if not images.is_cpu:
            return torch.addcmul(
                *(torch.from_numpy(a).to(images.device) for a in (offset, gain)), images.float()
            )
        floats = np.multiply(images.numpy(), gain)  # quicker than torch, because NumPy asks for huge pages
        return torch.from_numpy(np.add(floats, offset, out=floats) if offset.any() else floats)
