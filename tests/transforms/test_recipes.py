"""The presets of well-known recipes, against the same recipes written with torchvision and Pillow."""

import random

import numpy as np
import pytest
import torch
from PIL import ImageFilter
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from gpuaug import presets
from tests.transforms.helpers import detections
from tests.transforms.policy_helpers import HEIGHT, WIDTH, assert_same_statistics, photo, seeded

COUNT = 250
BOXES = [[4, 5, 30, 28], [26, 12, 47, 33], [20, 2, 31, 12]]
MEAN_COLOUR = (123, 117, 104)
NORMALISE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def cropped(image, target, top, left, height, width):
    """Pads with the mean colour where the window is the larger."""
    padding = [0, 0, max(width - image.shape[2], 0), max(height - image.shape[1], 0)]
    return (
        F.crop(F.pad(image, padding, list(MEAN_COLOUR)), top, left, height, width),
        {**target, "boxes": F.crop(target["boxes"], top, left, height, width)},
    )


def fixed_size_crop(image, target):
    along = random.random()
    top, left = (int(max(side - 40, 0) * along) for side in image.shape[1:])
    return cropped(image, target, top, left, 40, 40)


def random_size_crop(image, target):
    size = [random.randint(19, min(side, 30)) for side in image.shape[1:]]
    corner = [random.randint(0, side - kept) for side, kept in zip(image.shape[1:], size, strict=True)]
    return cropped(image, target, *corner, *size)


DETECTION = {
    "ssd": [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(MEAN_COLOUR),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.Resize((40, 40)),
    ],
    "lsj": [v2.ScaleJitter((40, 40)), fixed_size_crop, v2.RandomHorizontalFlip()],
    "detr": [
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.RandomShortestSize([20, 25, 30]), random_size_crop]),
        v2.RandomShortestSize([24, 26, 27, 29, 30, 32, 34, 35, 37, 38, 40], 67),
    ],
}


def both(name):
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH), dtype=torch.float32)
    theirs, image = v2.Compose([*DETECTION[name], v2.SanitizeBoundingBoxes()]), photo()
    with seeded():
        expected = [theirs(image, {"boxes": boxes, "labels": torch.arange(3)}) for _ in range(COUNT)]
    images, targets = getattr(presets, name)(40)([image] * COUNT, [detections(*BOXES)] * COUNT, seed=0)
    return images, targets, *zip(*expected, strict=True)


def assert_boxes_alike(ours, theirs):
    for label in range(3):
        found = [
            torch.cat([each["boxes"][each["labels"] == label] for each in side]) for side in (ours, theirs)
        ]
        assert abs(len(found[0]) - len(found[1])) < 0.13 * COUNT
        assert stats.ks_2samp(*(boxes.round().numpy() for boxes in found), method="asymp").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", ["ssd", "lsj"])
def test_square_detection_recipes(name):
    images, targets, their_images, their_targets = both(name)
    assert_boxes_alike(targets, their_targets)
    assert_same_statistics(images * 255, torch.stack(their_images))


def test_ssd_zooms_out_on_the_same_colour_for_float_images():
    from_bytes, from_floats = (
        presets.ssd(40)([image] * 20, [detections(*BOXES)] * 20, seed=0)[0]
        for image in (photo(), photo() / 255)
    )
    assert (from_bytes - from_floats).abs().max() < 4 / 255


def test_detr():
    images, targets, their_images, their_targets = both("detr")
    assert_boxes_alike(targets, their_targets)
    sizes = np.array([target["unpadded_size"].tolist() for target in targets])
    expected = np.array([image.shape[1:] for image in their_images])
    assert stats.ks_2samp(sizes, expected, method="asymp").pvalue.min() > 1e-3
    shown = torch.stack([target["pixel_mask"] for target in targets])
    assert images.shape[2:] == (64, 64) and not images.permute(1, 0, 2, 3)[:, ~shown].any()
    their_mean = NORMALISE(photo() / 255).mean((1, 2))
    assert torch.allclose(images.permute(1, 0, 2, 3)[:, shown].mean(1), their_mean, atol=0.15)


def pillow_view(size, scale, interpolation, jitter, blurs, solarises=0.0):
    def blur(image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))

    chain = v2.Compose(
        [
            v2.ToPILImage(),
            v2.RandomResizedCrop(size, scale, interpolation=interpolation),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(*jitter)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([blur], blurs),
            v2.RandomSolarize(128, solarises),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
            NORMALISE,
        ]
    )
    image = photo()
    with seeded():
        return torch.stack([chain(image) for _ in range(COUNT)])


DINO = (v2.InterpolationMode.BICUBIC, (0.4, 0.4, 0.2, 0.1))


@pytest.mark.parametrize(
    ("preset", "count", "view", "recipe"),
    [
        (presets.simclr(28), 2, 1, (28, (0.08, 1), v2.InterpolationMode.BILINEAR, (0.8, 0.8, 0.8, 0.2), 0.5)),
        (presets.dino(28, local_views=0), 2, 0, (28, (0.4, 1), *DINO, 1.0)),
        (presets.dino(28, local_views=0), 2, 1, (28, (0.4, 1), *DINO, 0.1, 0.2)),
        (presets.dino(28), 10, 9, (12, (0.05, 0.4), *DINO, 0.5)),
    ],
    ids=["simclr", "dino's first", "dino's second", "dino's local"],
)
def test_self_supervised_recipes(preset, count, view, recipe):
    views, expected = preset([photo()] * COUNT, seed=0), pillow_view(*recipe)
    assert len(views) == count
    assert_same_statistics(views[view] * 57, expected * 57)  # about a level each
    grain = [images.diff(dim=3).abs().mean((1, 2, 3)) for images in (views[view], expected)]
    assert stats.ks_2samp(*grain).pvalue > 1e-3
