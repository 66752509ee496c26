"""Today's YOLO recipe by hand in OpenCV, and the pieces that any such recipe needs."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from gpuaug.bench.contenders import RecipeDataset, Sample
from gpuaug.bench.photos import Photo

FILL = (114, 114, 114)
LEVELS = np.arange(256, dtype=np.float32)

Tile = tuple[np.ndarray, np.ndarray, np.ndarray]


def one_thread_in_workers() -> None:
    """Workers already fill the cores."""
    if torch.utils.data.get_worker_info() is not None:
        cv2.setNumThreads(0)


def read_bgr(path: str) -> np.ndarray:
    one_thread_in_workers()
    image = cv2.imread(path, cv2.IMREAD_COLOR)
    if image is None:
        raise OSError(f"OpenCV cannot read {path}")
    return image


def new_generator() -> np.random.Generator:
    """Seeded from torch's generator, which differs in each worker."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def warp(
    image: np.ndarray, scale: np.ndarray, shift: np.ndarray, size: int, fill: Sequence[int]
) -> np.ndarray:
    """Move the point p to `p * scale + shift`. OpenCV's matrices map pixel centres, not edges."""
    matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
    return cv2.warpAffine(image, matrix, (size, size), borderValue=fill)


def move_boxes(boxes: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return np.sort(boxes.reshape(-1, 2, 2) * scale + shift, axis=1).reshape(-1, 4).astype(np.float32)


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


def jitter_to_rgb(bgr: np.ndarray, hue: float, saturation: float, value: float) -> torch.Tensor:
    """One round trip through HSV and one table look-up; the result is a CHW view."""
    table = np.stack([(LEVELS + round(hue * 180)) % 180, LEVELS * saturation, LEVELS * value], axis=-1)
    hsv = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV, dst=bgr)
    cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)[None], dst=hsv)
    return torch.from_numpy(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv)).permute(2, 0, 1)


class MosaicDataset(RecipeDataset):
    """Each image of a batch is decoded and resized once, then also serves as its neighbours' partner."""

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        rng = new_generator()
        tiles = [self._load(self.samples[index]) for index in indices]
        canvas = np.empty((2 * self.size, 2 * self.size, 3), np.uint8)
        groups = ([tile, *(tiles[i] for i in rng.integers(len(tiles), size=3))] for tile in tiles)
        return [self._augment(canvas, *self._paste(canvas, group, rng), rng) for group in groups]

    def _load(self, photo: Photo) -> Tile:
        image = read_bgr(photo.path)
        stored = np.array(image.shape[1::-1])
        resized = np.maximum(1, np.rint(stored * self.size / stored.max())).astype(int)
        boxes = photo.boxes * np.tile(resized / stored, 2)
        return cv2.resize(image, tuple(resized.tolist())), boxes, photo.labels

    def _paste(
        self, canvas: np.ndarray, tiles: list[Tile], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lay four tiles around a random point, and return their boxes and labels."""
        canvas.fill(FILL[0])
        centre = rng.integers(self.size // 2, 3 * self.size // 2, 2)
        all_boxes = []
        for (image, boxes, _), before in zip(tiles, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
            extent = np.array(image.shape[1::-1])
            x, y = corner = centre - extent * before
            (left, top), (right, bottom) = np.clip([corner, corner + extent], 0, len(canvas))
            canvas[top:bottom, left:right] = image[top - y : bottom - y, left - x : right - x]
            all_boxes.append((boxes + np.tile(corner, 2)).clip(0, len(canvas)))
        return np.concatenate(all_boxes), np.concatenate([labels for _, _, labels in tiles])

    def _augment(
        self, canvas: np.ndarray, boxes: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> Sample:
        scale = rng.uniform(0.5, 1.5) * np.array([rng.choice((-1, 1)), 1])
        shift = self.size * rng.uniform(0.4, 0.6, 2) - self.size * scale
        image = warp(canvas, scale, shift, self.size, FILL)
        whole = move_boxes(boxes, scale, shift)
        visible = whole.clip(0, self.size)
        short, long = np.sort(sides(visible), axis=1).T
        keep = (short > 2) & (long < 100 * short) & (short * long > 0.1 * sides(whole).prod(axis=1))
        pixels = jitter_to_rgb(image, *rng.uniform((-0.015, 0.3, 0.6), (0.015, 1.7, 1.4)))
        return pixels, torch.from_numpy(visible[keep]), torch.from_numpy(labels[keep])
