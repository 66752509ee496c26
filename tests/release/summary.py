"""Nested batches as a flat table of small numbers, and the comparison of two such tables."""

from collections.abc import Mapping

import numpy as np
import torch

TOLERANCES = {
    "values": 1e-3,  # pixels for boxes and keypoints; integers are thereby exact
    "signature": 0.05,  # 8-bit levels
}


def summarise(value, path="result", key=None):
    """`{path: entry}` for `value` and all that it holds. An entry has a "kind", and may have numbers."""
    if isinstance(value, torch.Tensor):
        return {path: _tensor_entry(value, key)}
    if not isinstance(value, Mapping | list | tuple):
        return {path: {"kind": repr(value)}}
    table = {path: {"kind": f"{type(value).__name__} of {len(value)}"}}
    for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        table |= summarise(part, f"{path}[{name!r}]", name)
    return table


def assert_as_recorded(value, recorded):
    found = list(differences(summarise(value), recorded))
    assert not found, "\n".join([f"{len(found)} differences from the release:", *found[:5]])


def differences(table, recorded):
    for path, old in recorded.items():
        new = table.get(path, {"kind": "missing"})
        if new["kind"] != old["kind"]:
            yield f"{path} is {new['kind']}, but was {old['kind']}"
            continue
        for name, tolerance in TOLERANCES.items():
            if name in old and not np.allclose(new[name], old[name], rtol=0, atol=tolerance):
                yield f"{path} has the {name} {new[name]}, but had {old[name]}"


def _tensor_entry(tensor, key):
    kind = f"{type(tensor).__name__} {tensor.dtype} {tuple(tensor.shape)}"
    if hasattr(tensor, "canvas_size"):
        kind += f" {tensor.format.name} on {tuple(tensor.canvas_size)}"
    if tensor.ndim == 4 and not tensor.is_contiguous():
        kind += " channels_last" if tensor.is_contiguous(memory_format=torch.channels_last) else " strided"
    values = tensor.as_subclass(torch.Tensor).double().numpy()
    if key == "mask" or (tensor.ndim >= 3 and key != "keypoints"):
        in_levels = values * 255 if tensor.is_floating_point() or tensor.dtype == torch.bool else values
        return {"kind": kind, "signature": _signature(in_levels).round(2).ravel().tolist()}
    return {"kind": kind, "values": values.round(4).ravel().tolist()}


def _signature(planes):
    """Four weighted means of each plane, which follow its colour, its two slopes and its fine detail."""
    height, width = planes.shape[-2:]
    y, x = np.indices((height, width))
    scatter = (x * x * 31 + y * y * 17 + x * y * 13 + x * 7 + y * 3) % 101 % 2
    weights = np.stack([np.ones_like(x), (2 * x + 1) / width, (2 * y + 1) / height, 2 * scatter])
    weights[1:] -= 1
    return np.einsum("...yx,wyx->...w", planes, weights) / (height * width)
