"""What a chain adds to the targets: each sample's geometry, its file, and the mask of a batch's padding."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import Trace
from gpuaug.targets.padding import PixelMasks
from gpuaug.targets.table import Packed, Table

_ATTRIBUTE = "_gpuaug_records"


class Key(Enum):
    RECORDS = "a second copy of the records, which goes with the images, since not every item has a dict"


def records(images: Tensor | Sequence[Tensor]) -> list[dict[str, Any]]:
    """What `record_geometry` and `record_source` noted for each of these images, whatever their targets.

    Pass the very tensor, or list, that the loader or the transform gave: a copy does not have the records.
    """
    found = [getattr(each, _ATTRIBUTE, None) for each in ([images] if isinstance(images, Tensor) else images)]
    if any(each is None for each in found):
        raise InputError(
            "these images have no records. Make the chain with Compose(record_geometry=True) or "
            "record_source=True, and pass its own result, not a copy or a slice."
        )
    return [row for each in found if each is not None for row in each.rows()]


def attach(images: Any, table: Table | None) -> None:
    """To a batch, or to each image of a list."""
    if table is None:
        return
    if isinstance(images, Tensor):
        setattr(images, _ATTRIBUTE, table)
        return
    for row, image in enumerate(images):
        setattr(image, _ATTRIBUTE, table.take(slice(row, row + 1)))


def geometry(trace: Trace) -> dict[str, Any]:
    if trace.mixers or trace.distortions:
        name = next(iter(trace.mixers), None) or trace.distortions[0].name
        raise ArgumentError(f"record_geometry=True needs one matrix for each image, and {name} has none")
    trace.forbid_moves("the recorded geometry")
    matrix, size = trace.total_matrix().astype(np.float32), trace.source_size[:, ::-1].copy()
    return {"matrix": Packed(torch.from_numpy(matrix)), "source_size": Packed(torch.from_numpy(size))}


def padding(plan: Plan, home: torch.device) -> dict[str, Any]:
    """The pixel mask that `PadBatch` asked for. The images are on `home`."""
    assert plan.trace.unpadded is not None
    if np.count_nonzero(plan.size - plan.size[0]):
        raise InputError("PadBatch's pixel mask needs all images to end in one size; put PadBatch last")
    boxes = np.rint(plan.trace.unpadded).astype(np.int64)
    size = torch.from_numpy(boxes[:, [3, 2]] - boxes[:, [1, 0]]).contiguous()
    return {
        "pixel_mask": PixelMasks(boxes, tuple(plan.size[0].tolist()), home),
        "unpadded_size": Packed(size),
    }


def add(table: Table, step: str, cells: dict[str, Any]) -> None:
    """Add to each sample's target dict, if it has one."""
    holder = table.cells.get(1, table)
    if type(holder) is list and all(isinstance(target, Mapping) for target in holder):  # passed through
        holder = Table.of(holder)
    if not isinstance(holder, Table) or 1 in table.gaps:
        return
    if holder is not table:
        holder = table.cells[1] = replace(holder, cells=dict(holder.cells))
    home = next(filter(None, map(_home, holder.cells.values())), None)
    for key, cell in cells.items():
        if key in holder.cells:
            raise InputError(f"{step} would overwrite the target's {key!r}")
        holder.cells[key] = replace(cell, home=home) if isinstance(cell, Packed) else cell
    table.moved |= set(cells) if holder is table else {1}


def _home(cell: object) -> torch.device | None:
    """The device that a cell's tensors came on."""
    if isinstance(cell, Packed):
        return cell.home or cell.flat.device
    if isinstance(cell, list):
        return cell[0].device if isinstance(cell[0], Tensor) else None
    return getattr(cell, "home", None)
