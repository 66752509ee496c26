"""A pass drawn slowly and obviously: one pixel at a time, in float64, with every source pixel weighed."""

import colorsys

import numpy as np
import torch

from gpuaug.plan.program import SOLID, Colour, Filter, Rim


def draw(job, images, curves, canvas, threads):
    for index, (width, height) in enumerate(job.size):
        picture = np.full((job.colour.shape[1], height, width), np.nan)
        for layer in range(job.first[index], job.first[index + 1]):
            source = None if job.source[layer] == SOLID else images[job.source[layer]].cpu()
            left, top, right, bottom = job.box[layer]
            for y in range(top, bottom):
                for x in range(left, right):
                    centre = np.array([x + 0.5, y + 0.5, 1])
                    if (job.edges[layer] @ centre >= 0).all():
                        rgb = job.colour[layer] if source is None else sample(job, layer, source, centre)
                        for step in job.steps[layer]:
                            rgb = recolour(rgb, int(step[0]), step[1:], curves)
                        picture[:, y, x] = rgb
        assert not np.isnan(picture).any(), "the layers leave a pixel uncovered"
        if canvas.flat.dtype == torch.uint8:
            picture = np.floor(picture.clip(0, 1) * 255 + 0.5)
        canvas.part(index, index + 1).dense()[0] = torch.from_numpy(picture[: canvas.channels])


def sample(job, layer, source, centre):
    left, top, right, bottom = job.window[layer]
    white = {torch.uint8: 255, torch.uint16: 65535}.get(source.dtype)
    window = source[:, top:bottom, left:right].double().numpy() / (white or 1)
    u, v, depth = job.matrix[layer] @ centre
    u, v = u / depth - left, v / depth - top
    across = weights(u, right - left, job.filter[layer], job.support[layer, 0])
    down = weights(v, bottom - top, job.filter[layer], job.support[layer, 1])
    rgb = np.broadcast_to(window @ across @ down / across.sum() / down.sum(), job.colour.shape[1])
    if job.rim[layer]:
        share = tent(np.arange(right - left) + 0.5 - u).sum() * tent(np.arange(bottom - top) + 0.5 - v).sum()
        rgb = (
            rgb * (share if job.rim[layer] == Rim.TORCHVISION else 1) - job.colour[layer]
        ) * share + job.colour[layer]
    return rgb.clip(0, 1) if white else rgb


def tent(offset):
    return np.maximum(1 - np.abs(offset), 0)


def weights(position, length, kind, support):
    position = min(max(position, 0), length)
    if kind in (Filter.COPY, Filter.NEAREST):
        return 1.0 * (np.arange(length) == min(int(position), length - 1))
    d = np.abs(np.arange(length) + 0.5 - position) / support
    if kind in (Filter.ALIASED, Filter.BILINEAR):
        return tent(d)
    a = {Filter.BICUBIC: -0.5, Filter.OPENCV_CUBIC: -0.75, Filter.PILLOW_CUBIC: -1}[kind]
    return np.select([d < 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)])


def recolour(rgb, kind, values, curves):
    amount = values[0]
    if kind == Colour.NONE:
        return rgb
    if kind == Colour.LINEAR:
        return rgb * values[: len(rgb)] + values[len(rgb) : 2 * len(rgb)]
    if kind in (Colour.HUE_SATURATION, Colour.VALUE):
        h, s, v = colorsys.rgb_to_hsv(*rgb)
        if kind == Colour.VALUE:
            return np.array(colorsys.hsv_to_rgb(h, s, min(v * amount, 1)))
        return np.array(colorsys.hsv_to_rgb((h + amount) % 1, min(s * values[1], 1), v))
    if kind == Colour.GAMMA:
        return rgb.clip(0, 1) ** amount
    if kind == Colour.TWO_LINES:
        return np.where(rgb < amount, rgb * values[1] + values[2], rgb * values[3] + values[4]).clip(0, 1)
    if kind == Colour.POSTERISE:
        return np.floor(rgb * amount).clip(0, amount - 1) * values[1]
    if kind == Colour.PICK:
        return rgb[values[:3].astype(int)]
    if kind == Colour.HSV_SHIFT:
        h, s, v = colorsys.rgb_to_hsv(*rgb)
        s, v = np.clip([s + values[1] * (np.ptp(rgb) > 0.5 / 255), v + values[2]], 0, 1)
        return np.array(colorsys.hsv_to_rgb((h + amount) % 1, s, v))
    if kind in (Colour.GAIN, Colour.GREY_BLEND):
        other = 0 if kind == Colour.GAIN else rgb @ (0.2989, 0.587, 0.114)
    else:
        curve = curves[int(values[1])].cpu().numpy()
        if kind == Colour.LOOK_UP:
            return curve[np.arange(3), (rgb.clip(0, 1) * 255.999).astype(int)]
        if kind == Colour.STRETCH:
            return (rgb * curve[:, 0] + curve[:, 1]).clip(0, 1)
        assert kind == Colour.CONTRAST
        other = curve[0, 0]
    return (amount * rgb + (1 - amount) * other).clip(0, 1)
