"""Albumentations' weather, and its other steps that draw something for each pixel.

The host draws a map for each sample, with OpenCV where Albumentations does, and the device applies them all.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.interop.albumentations.canvas import block_masks, fill_colour
from gpuaug.interop.albumentations.colour import needs_rgb
from gpuaug.interop.albumentations.detail import opencv_gaussian
from gpuaug.interop.albumentations.step import Choices, PixelStep
from gpuaug.interop.translator import Translator, UntranslatableError
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.render.eager.coverage import send
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms import _neighbours as neighbours
from gpuaug.transforms._arguments import Range

Generator = np.random.Generator
Maps = Mapping[int, np.ndarray]
"""By sample, `(planes, H, W)`."""

_DROPS_PER_ROW = {"default": 1 / 3, "drizzle": 1 / 4, "heavy": 1, "torrential": 2}
_MOST_HUE_NOISE = 0.1
"""In degrees. This much moves a value by under half a level."""


def _cv2() -> Any:
    import cv2  # which comes with Albumentations, and not with us

    return cv2


def _sent(maps: Maps, samples: np.ndarray, like: Tensor) -> Tensor:
    return send(np.stack([maps[sample] for sample in samples.tolist()]), like)


class _Mapped(PixelStep):
    def _maps(self, plan: Plan, draws: Draws) -> Maps:
        seeds, maps = sample_seeds(draws), {}
        plan.trace.in_pixels += (type(self).__name__,)
        for sample in np.flatnonzero(plan.active).tolist():
            width, height = plan.size[sample].tolist()
            drawn = self._draw(np.random.default_rng(seeds[sample]), width, height)
            maps[sample] = self._map(drawn, width, height).reshape(-1, height, width)
        return maps

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        """What Albumentations draws, under its names."""
        raise NotImplementedError

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        raise NotImplementedError


def _blended(maps: Maps, colour: np.ndarray, samples: np.ndarray, images: Tensor) -> Tensor:
    """Each map is how many 255ths of a pixel become its sample's `colour`."""
    towards = send(colour[samples, : images.shape[1], None, None], images)
    return torch.lerp(images, towards, _sent(maps, samples, images).to(images.dtype).div_(255))


def _overlaid(maps: Maps, samples: np.ndarray, images: Tensor) -> Tensor:
    """A map's first plane is a gain, and the rest are added. All are in 255ths."""
    planes = _sent(maps, samples, images).to(images.dtype).div_(255)
    return torch.addcmul(planes[:, 1:], images, planes[:, :1]).clamp_(0, 1)


def _levels(shares: np.ndarray) -> np.ndarray:
    return np.rint(shares * 255).astype(np.uint8)


class RandomShadow(_Mapped):
    shadow_roi: tuple[float, float, float, float]
    num_shadows_limit: tuple[int, int]
    shadow_dimension: int
    shadow_intensity_range: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.operate(functools.partial(_blended, self._maps(plan, draws), fill_colour(plan, 0)))

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        count = generator.integers(*self.num_shadows_limit, endpoint=True)
        low, high = (np.reshape(self.shadow_roi, (2, 2)) * (width, height)).astype(np.int64)
        return {
            "vertices_list": generator.integers(
                low, np.maximum(high, low + 1), (count, self.shadow_dimension, 2)
            ),
            "intensities": generator.uniform(*self.shadow_intensity_range, count),
        }

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        cv2, light = _cv2(), np.full((height, width), 255, np.uint8)
        for corners, intensity in zip(drawn["vertices_list"], drawn["intensities"], strict=True):
            left = cv2.fillPoly(np.full_like(light, 255), [corners.astype(np.int32)], 255 * (1 - intensity))
            light = cv2.multiply(light, left, scale=1 / 255)
        return 255 - light


class RandomRain(_Mapped):
    slant_range: Range
    drop_length: int | None
    drop_width: int
    drop_color: tuple[int, int, int]
    blur_value: int
    brightness_coefficient: float
    rain_type: str

    _choices: ClassVar[Choices] = {"rain_type": tuple(_DROPS_PER_ROW)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        needs_rgb(plan, self)
        plan.operate(functools.partial(_overlaid, self._maps(plan, draws)))
        plan.recolour(Colour.GAIN, self.brightness_coefficient)

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        length, count = self.drop_length or max(1, height // 8), int(height * _DROPS_PER_ROW[self.rain_type])
        if length >= height:
            raise InputError(
                f"RandomRain's drops are {length} pixels long, but an image is only {height} high"
            )
        starts = generator.integers(0, (width, height - length), (count, 2))
        return {"drop_length": length, "slant": generator.uniform(*self.slant_range), "rain_drops": starts}

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        cv2, starts = _cv2(), drawn["rain_drops"]
        lines = np.stack([starts, np.add(starts, (drawn["slant"], drawn["drop_length"]))], axis=1)
        rain = np.zeros((height, width), np.uint8)
        cv2.polylines(rain, lines.astype(np.int32), False, 255, self.drop_width, cv2.LINE_4)
        rain = cv2.blur(rain, (self.blur_value,) * 2)
        added = (cv2.convertScaleAbs(rain, alpha=level / 255) for level in self.drop_color)
        return np.stack([np.full_like(rain, 255), *added])


class RandomSunFlare(_Mapped):
    flare_roi: tuple[float, float, float, float]
    src_radius: int
    src_color: tuple[int, int, int]
    angle_range: Range
    num_flare_circles_range: tuple[int, int]
    method: str

    _choices: ClassVar[Choices] = {"method": ("overlay",)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        needs_rgb(plan, self)
        plan.operate(functools.partial(_overlaid, self._maps(plan, draws)))

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        x, y = (
            (generator.uniform(self.flare_roi[:2], self.flare_roi[2:]) * (width, height)).astype(int).tolist()
        )
        angle = 2 * math.pi * generator.uniform(*self.angle_range)
        along = np.arange(-x, width - x, max(1, int(math.hypot(width, height) / 100)))
        dimmest = np.subtract(self.src_color, int(max(self.src_color) * 0.2)).clip(0)
        circles = [
            (
                generator.uniform(0.05, 0.2),
                (int(x + far * math.cos(angle)), int(y + far * math.sin(angle))),
                int(generator.integers(1, max(2, height // 100), endpoint=True)) ** 3,
                generator.integers(dimmest, self.src_color, endpoint=True).tolist(),
            )
            for far in generator.choice(
                along, generator.integers(*self.num_flare_circles_range, endpoint=True)
            )
        ]
        return {"flare_center": (x, y), "circles": circles}

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        cv2, result = _cv2(), np.zeros((height, width, 4), np.uint8)
        result[..., 0] = 255
        discs = result.copy()
        for alpha, centre, radius, colour in drawn["circles"]:
            result = cv2.addWeighted(
                cv2.circle(discs, centre, radius, (0, *colour), -1), alpha, result, 1 - alpha, 0
            )
        alphas, radii = ([circle[column] for circle in drawn["circles"]] for column in (0, 2))
        # The sun is blended in once for each of its growing discs, from the first that holds the pixel.
        count, sun = self.src_radius // 10, np.zeros((height, width), np.float32)
        left = (1 - np.linspace(0, min(5 * np.average(alphas, weights=radii), 1), count) ** 3).cumprod()
        for radius, share in zip(np.linspace(1, self.src_radius, count)[::-1], 1 - left, strict=True):
            cv2.circle(sun, drawn["flare_center"], int(radius), share, -1)
        discs[:] = (0, *self.src_color)
        return np.stack(cv2.split(cv2.blendLinear(discs, result, sun, 1 - sun)))


class RandomFog(_Mapped):
    alpha_coef: float
    fog_coef_range: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        needs_rgb(plan, self)
        plan.operate(functools.partial(_blended, self._maps(plan, draws), np.ones((len(plan), 3))))
        side = np.where(plan.active, plan.size.min(axis=1) // 30, 0).clip(3) | 1
        kernel = opencv_gaussian(side, np.zeros(len(plan)))
        neighbours.convolve_separably(plan, kernel, kernel)

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        intensity, size = generator.uniform(*self.fog_coef_range), np.array([width, height])
        patch, middle, places = (
            max(1, int(width // 3 * intensity)),
            (size - 1) // 2,
            [np.zeros((0, 2), np.int64)],
        )
        while size.min() > patch and len(places) <= 10:  # ever smaller rectangles about the middle
            count = int(size.prod() / patch**2 * intensity * 10)
            places.append(
                generator.integers(middle - size // 2, middle + size // 2, (count, 2), endpoint=True)
            )
            size = (size * 0.9).astype(np.int64)
        widest = max(2, int(min(width, height) * 0.1 * intensity))
        radii = generator.integers(widest // 2, widest, sum(map(len, places)))
        return {"intensity": intensity, "particle_positions": np.concatenate(places), "radiuses": radii}

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        margin = int(max(drawn["radiuses"], default=0)) + 1
        layers = np.zeros((height + 2 * margin, width + 2 * margin), np.int16)
        for (x, y), radius in zip(
            np.add(drawn["particle_positions"], margin), drawn["radiuses"], strict=True
        ):
            layers[y - radius : y + radius + 1, x - radius : x + radius + 1] += _disc(int(radius))
        fog = 1 - (1 - self.alpha_coef * drawn["intensity"]) ** np.arange(layers.max() + 1)
        return _levels(fog)[layers[margin:-margin, margin:-margin]]


@functools.lru_cache(256)
def _disc(radius: int) -> np.ndarray:
    return _cv2().circle(np.zeros((2 * radius + 1,) * 2, np.int16), (radius, radius), radius, 1, -1)


def _lightness(images: Tensor) -> Tensor:
    return (images.amax(dim=1, keepdim=True) + images.amin(dim=1, keepdim=True)) / 2


def _relit(images: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """With a new L of HLS, and the same hue and saturation."""
    gain = torch.minimum(new, 1 - new) / torch.minimum(old, 1 - old).clamp_min(1e-4)
    return torch.addcmul(new, images - old, gain).clamp_(0, 1)


class RandomSnow(PixelStep):
    brightness_coeff: float
    snow_point_range: Range
    method: str

    _choices: ClassVar[Choices] = {"method": ("bleach",)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        needs_rgb(plan, self)
        below = np.ceil(255 * (draws.uniform(*self.snow_point_range, (1, 1, 1)) / 2 + 1 / 3))
        plan.operate(
            functools.partial(_bleached, dict(enumerate((below - 0.75) / 255)), self.brightness_coeff)
        )


def _bleached(below: Maps, factor: float, samples: np.ndarray, images: Tensor) -> Tensor:
    old = _lightness(images)
    return _relit(
        images, old, torch.where(old < _sent(below, samples, images), old * factor, old).clamp_(0, 1)
    )


class ISONoise(_Mapped):
    intensity: Range
    color_shift: Range

    def _enter(self, step: Any, translator: Translator) -> None:
        super()._enter(step, translator)
        if self.intensity[1] > 2 or self.color_shift[1] * self.intensity[1] > _MOST_HUE_NOISE:
            reason = f"has an intensity over 2, or one times color_shift over {_MOST_HUE_NOISE}"
            raise UntranslatableError(step, reason)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        needs_rgb(plan, self)
        intensity = dict(enumerate(draws.uniform(*self.intensity, (1, 1, 1))))
        plan.operate(functools.partial(_speckled, self._maps(plan, draws), intensity))

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        return {"chances": generator.integers(0, 2**15, (height, width), np.int16)}

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        return drawn["chances"]


def _speckled(chances: Maps, intensities: Maps, samples: np.ndarray, images: Tensor) -> Tensor:
    """A Poisson number of specks lightens each pixel. Their rate, at most 1, grows with the contrast."""
    old, intensity = _lightness(images), _sent(intensities, samples, images)
    rate, counts = (
        old.std(dim=(2, 3), correction=0, keepdim=True) * intensity,
        torch.arange(7, device=old.device),
    )
    below = (rate.flatten(1) ** counts * (-rate.flatten(1) - (counts + 1.0).lgamma()).exp()).cumsum(dim=1)
    specks = torch.searchsorted(
        below * 2**15 - 0.5, _sent(chances, samples, images).flatten(1).to(below.dtype)
    )
    return _relit(images, old, (old + specks.view(old.shape) * intensity * (1 - old)).clamp_(0, 1))


class PixelDropout(_Mapped):
    dropout_prob: float
    per_channel: bool
    drop_value: Any
    mask_drop_value: Any

    _choices: ClassVar[Choices] = {"per_channel": (False,)}

    def _enter(self, step: Any, translator: Translator) -> None:
        arguments.numbers("drop_value", self.drop_value, (1, 3))
        boxes = getattr(step.processors.get("bboxes"), "params", None)
        if boxes is not None and (boxes.min_area or boxes.min_visibility):
            raise UntranslatableError(step, "judges boxes by the pixels that are left, which we do not count")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.operate(functools.partial(_blended, self._maps(plan, draws), fill_colour(plan, self.drop_value)))
        if self.mask_drop_value is not None:
            block_masks(plan, f"PixelDropout has mask_drop_value={self.mask_drop_value}")

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        return {"drop_mask": generator.random((height, width, 1), np.float32) < self.dropout_prob}

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        return drawn["drop_mask"][..., 0] * np.uint8(255)


class GlassBlur(_Mapped):
    sigma: float
    max_delta: int
    iterations: int
    mode: str

    _choices: ClassVar[Choices] = {"mode": ("fast",)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        side = np.rint(np.where(plan.is_float, 8, 6) * self.sigma + 1).astype(np.int64) | 1
        kernel = neighbours.gaussian_kernel(side, np.full(len(plan), self.sigma))
        neighbours.convolve_separably(plan, kernel, kernel)
        plan.operate(functools.partial(_picked, self._maps(plan, draws)))
        neighbours.convolve_separably(plan, kernel, kernel)

    def _draw(self, generator: Generator, width: int, height: int) -> dict[str, Any]:
        reach = self.max_delta
        count = max(width - 2 * reach, 0) * max(height - 2 * reach, 0)
        return {"dxy": generator.integers(-reach, reach, (count, self.iterations, 2), np.int16)}

    def _map(self, drawn: dict[str, Any], width: int, height: int) -> np.ndarray:
        """Which pixel each is, once each inner one has been swapped with a neighbour."""
        order = np.arange(width * height, dtype=np.int32)
        columns, rows = (np.arange(side - self.max_delta, self.max_delta, -1) for side in (width, height))
        own = (rows * width + columns[:, None]).ravel()
        for down, across in drawn["dxy"].transpose(1, 2, 0):
            other = own + down * np.int64(width) + across
            order[own], order[other] = order[other], order[own]
        return order


def _picked(maps: Maps, samples: np.ndarray, images: Tensor) -> Tensor:
    places = _sent(maps, samples, images).flatten(2).long().expand(-1, images.shape[1], -1)
    return images.flatten(2).gather(2, places).view(images.shape)
