"""A pass drawn slowly and obviously: one pixel at a time, in float64, with every source pixel weighed."""

import colorsys

import numpy as np
import torch

from gpuaug.plan.program import SOLID, Colour, Filter


def draw(job, images, means, canvas, crew):
    for index, (width, height) in enumerate(job.size):
        picture = np.full((3, height, width), np.nan)
        for layer in range(job.first[index], job.first[index + 1]):
            source = None if job.source[layer] == SOLID else images[job.source[layer]].cpu()
            mean = None if means is None else float(means[job.source[layer]])
            left, top, right, bottom = job.box[layer]
            for y in range(top, bottom):
                for x in range(left, right):
                    centre = np.array([x + 0.5, y + 0.5, 1])
                    if (job.edges[layer] @ centre >= 0).all():
                        rgb = job.colour[layer] if source is None else sample(job, layer, source, centre)
                        for step in job.steps[layer]:
                            rgb = recolour(rgb, int(step[0]), step[1:], mean)
                        picture[:, y, x] = rgb
        assert not np.isnan(picture).any(), "the layers leave a pixel uncovered"
        canvas.part(index, index + 1).dense()[0] = torch.from_numpy(picture[: canvas.channels])


def sample(job, layer, source, centre):
    left, top, right, bottom = job.window[layer]
    is_bytes = source.dtype == torch.uint8
    window = source[:, top:bottom, left:right].double().numpy() / (255 if is_bytes else 1)
    u, v, depth = job.matrix[layer] @ centre
    u, v = u / depth - left, v / depth - top
    across = weights(u, right - left, job.filter[layer], job.support[layer, 0])
    down = weights(v, bottom - top, job.filter[layer], job.support[layer, 1])
    rgb = np.broadcast_to(window @ across @ down / across.sum() / down.sum(), 3)
    if job.faded[layer]:
        share = tent(np.arange(right - left) + 0.5 - u).sum() * tent(np.arange(bottom - top) + 0.5 - v).sum()
        rgb = (rgb * share - job.colour[layer]) * share + job.colour[layer]
    return rgb.clip(0, 1) if is_bytes else rgb


def tent(offset):
    return np.maximum(1 - np.abs(offset), 0)


def weights(position, length, kind, support):
    position = min(max(position, 0), length)
    if kind in (Filter.COPY, Filter.NEAREST):
        return 1.0 * (np.arange(length) == min(int(position), length - 1))
    d = np.abs(np.arange(length) + 0.5 - position) / support
    if kind != Filter.BICUBIC:
        return tent(d)
    a = -0.5
    return np.select([d < 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)])


def recolour(rgb, kind, values, mean):
    amount = values[0]
    if kind == Colour.NONE:
        return rgb
    if kind == Colour.LINEAR:
        return rgb * values[:3] + values[3:]
    if kind in (Colour.HUE_SATURATION, Colour.VALUE):
        h, s, v = colorsys.rgb_to_hsv(*rgb)
        if kind == Colour.VALUE:
            return np.array(colorsys.hsv_to_rgb(h, s, min(v * amount, 1)))
        return np.array(colorsys.hsv_to_rgb((h + amount) % 1, min(s * values[1], 1), v))
    if kind == Colour.GAMMA:
        return rgb.clip(0, 1) ** amount
    other = {Colour.GAIN: 0, Colour.GREY_BLEND: rgb @ (0.2989, 0.587, 0.114), Colour.CONTRAST: mean}[kind]
    return (amount * rgb + (1 - amount) * other).clip(0, 1)
