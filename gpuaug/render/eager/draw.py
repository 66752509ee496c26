"""Paints a pass a few images at a time: first everyone's lowest layer, then the next."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan.program import SOLID, Pass
from gpuaug.render.canvas import Canvas, to_dtype
from gpuaug.render.eager.colour import recolour
from gpuaug.render.eager.coverage import covered, send
from gpuaug.render.eager.sampling import sample
from gpuaug.render.threads import RenderThreads

# Pixels worked on at once: a CPU wants temporaries that fit its cache, and a GPU few, large launches.
_CHUNK_PIXELS_CPU, _CHUNK_PIXELS_OTHER = 1 << 18, 1 << 24


def draw(job: Pass, images: Pixels, curves: Tensor | None, canvas: Canvas, threads: RenderThreads) -> None:
    like = canvas.flat.new_empty(0, dtype=torch.promote_types(canvas.flat.dtype, torch.float32))
    budget = _CHUNK_PIXELS_CPU if like.device.type == "cpu" else _CHUNK_PIXELS_OTHER
    for start, stop in _chunks(job, budget * 3 // max(job.channels, 3)):
        pixels = _paint(job.part(start, stop), images, curves, like)[:, : canvas.channels]
        canvas.part(start, stop).dense().copy_(to_dtype(pixels, canvas.flat.dtype))


def _chunks(job: Pass, budget: int) -> Iterator[tuple[int, int]]:
    """Runs of images of one size, few enough that neither they nor their padded sources exceed the budget."""
    windows = np.maximum.reduceat(job.window[:, 2:] - job.window[:, :2], job.first[:-1])
    extents, start = np.maximum(windows, job.size), 0
    for stop in range(1, len(job)):
        padded = extents[start : stop + 1].max(axis=0).prod() * (stop + 1 - start)
        if padded > budget or (job.size[stop] != job.size[start]).any():
            yield start, stop
            start = stop
    yield start, len(job)


def _paint(job: Pass, images: Pixels, curves: Tensor | None, like: Tensor) -> Tensor:
    width, height = job.size[0].tolist()
    picture = like.new_empty((len(job), job.colour.shape[1], height, width))
    owner = np.repeat(np.arange(len(job)), np.diff(job.first))
    for rows in _groups(job, owner, images):
        left, top = job.box[rows, :2].min(axis=0).tolist()
        right, bottom = job.box[rows, 2:].max(axis=0).tolist()
        area = [left, top, right, bottom]
        if job.source[rows[0]] == SOLID:
            pixels = recolour(send(job.colour[rows, :, None, None], like), job.steps[rows], curves)
        else:
            pixels = recolour(sample(job, rows, images, area, like), job.steps[rows], curves)

        chosen = slice(None) if len(rows) == len(job) else send(owner[rows], like)
        if job.edges[rows].any() or (job.box[rows] != area).any():
            beneath = picture[chosen, :, top:bottom, left:right]
            pixels = torch.where(
                covered(job.box[rows], job.edges[rows], area, like)[:, None], pixels, beneath
            )
        picture[chosen, :, top:bottom, left:right] = pixels
    return picture


def _groups(job: Pass, owner: np.ndarray, images: Pixels) -> Iterator[np.ndarray]:
    """Layers that can be painted together, lowest first. Counting from the top keeps the photos in step."""
    groups: dict[tuple[int, int, str], list[int]] = {}
    depth = np.arange(len(owner)) - job.first[owner + 1]
    for row in np.flatnonzero((job.box[:, 2:] > job.box[:, :2]).all(axis=1)).tolist():
        image = None if job.source[row] == SOLID else images[job.source[row]]
        kind = (0, "") if image is None else (int(job.filter[row]), str(image.dtype))
        groups.setdefault((int(depth[row]), *kind), []).append(row)
    return (np.array(groups[key]) for key in sorted(groups))
