"""Which part of each file a program reads. A JPEG decodes faster if the rest is left out."""

from collections.abc import Sequence

import numpy as np

from gpuaug.pipeline.inputs import Inputs
from gpuaug.plan import matrices, polygons
from gpuaug.plan.program import Program

# For smaller images, working the regions out costs more than it saves.
_LEAST_PIXELS = 128 * 128


def needed_regions(programs: Sequence[Program], inputs: Inputs) -> np.ndarray | None:
    """An xyxy box in each stored image, or `None` if all are best decoded whole."""
    size = inputs.size
    pays = inputs.is_jpeg & (inputs.reduction == 1) & (size[:, 0] * size[:, 1] >= _LEAST_PIXELS)
    if not pays.any():
        return None
    low, high = size - 1, np.ones_like(size)  # one pixel of an image that does not show at all
    for job in (job for program in programs for job in program.passes):
        rows = np.flatnonzero((job.source >= 0) & (job.source < len(inputs)))
        window, matrix, reach = job.window[rows], job.matrix[rows], job.reach[rows]
        # Under perspective, a corner of a layer's box may lie beyond the horizon.
        if len(rows) and not matrices.is_projective(matrix):
            seen = polygons.bounds(matrices.move(matrix, polygons.from_boxes(job.box[rows])))
            # The kernels sum in another order at a window's rim, so it stays clear of every filter's taps.
            margin = reach // 2 + 3
            start = (np.floor(seen[:, :2]).astype(np.int64) - margin).clip(
                window[:, :2], window[:, 2:] - reach
            )
            stop = (np.ceil(seen[:, 2:]).astype(np.int64) + margin).clip(start + reach, window[:, 2:])
            window = np.concatenate([start, stop], axis=1)
        np.minimum.at(low, job.source[rows], window[:, :2])
        np.maximum.at(high, job.source[rows], window[:, 2:])
    regions = np.concatenate([np.minimum(low, high - 1), high], axis=1)
    return np.where(pays[:, None], regions, polygons.frame_boxes(size))
