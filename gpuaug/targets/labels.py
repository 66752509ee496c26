"""Class labels, which only `MixUp` and `CutMix` change."""

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Packed


def find_class_label(columns: list[Column]) -> Column | None:
    candidates = [c for c in columns if c.key in (1, "label", "labels") and c.role in ("plain", "per_box")]
    return next((c for c in candidates if not isinstance(c.example, str | bytes | None)), None)


def mix_labels(column: Column, weights: np.ndarray, class_count: int | None) -> None:
    vectors = _vectors(column, class_count)
    # Each row has few partners; a sum over them is exact under autocast and TF32, unlike a matrix product.
    partners = np.argsort(-weights, axis=1)[:, : np.count_nonzero(weights, axis=1).max()].copy()
    shares = np.take_along_axis(weights, partners, axis=1).astype(np.float32)
    index, share = (_cuda.upload(torch.from_numpy(array), vectors.device) for array in (partners, shares))
    soft = (vectors[index].float() * share[..., None]).sum(dim=1)
    column.write(Packed(soft))


def _vectors(column: Column, class_count: int | None) -> Tensor:
    tensors = column.tensors()
    if len({tensor.shape for tensor in tensors}) > 1 or tensors[0].ndim > 1:
        raise InputError(f"to be mixed, {column.title} must be a class number, or a vector of one length")
    labels = torch.stack(tensors)
    if labels.ndim == 2:
        if class_count not in (None, labels.shape[1]):
            raise InputError(f"{column.title} has length {labels.shape[1]}, but num_classes is {class_count}")
        return labels
    if class_count is None or labels.is_floating_point():
        raise InputError("MixUp and CutMix need whole class numbers and num_classes=, or label vectors")
    if labels.is_cpu:  # checking labels that are on a GPU would make the host wait
        for sample, label in enumerate(labels.tolist()):
            if not 0 <= label < class_count:
                raise column.error(sample, f"is {label}, outside 0 to {class_count - 1}")
    return labels[:, None] == torch.arange(class_count, device=labels.device)
