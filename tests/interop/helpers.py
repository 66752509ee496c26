"""One input through a real Albumentations chain, and through its translation."""

import albumentations as A
import numpy as np
import torch

from gpuaug.interop.chains import translate_for_loader
from tests.transforms.helpers import noise, to_bytes

HEIGHT, WIDTH = 23, 34


def picture(height=HEIGHT, width=WIDTH, channels=3, seed=0):
    return to_bytes(noise(height, width, channels, seed=seed)).numpy()


def objects(count=30, height=HEIGHT, width=WIDTH):
    """Keywords for `with_targets`. No coordinate is whole, so that rounding decides nothing."""
    rng = np.random.default_rng(0)
    corners = np.sort(rng.uniform(0, 1, (count, 2, 2)), axis=1) * (width, height)
    return {
        "bboxes": corners.reshape(-1, 4).astype(np.float32),
        "names": [f"box {index}" for index in range(count)],
        "keypoints": (rng.uniform(0, 1, (count, 2)) * (width, height)).astype(np.float32),
        "joints": np.arange(count),
    }


def with_targets(steps, seed=0, **box_params):
    return A.Compose(
        steps,
        bbox_params=A.BboxParams(**{"format": "pascal_voc", "label_fields": ["names"], **box_params}),
        keypoint_params=A.KeypointParams("xy", label_fields=["joints"]),
        seed=seed,
    )


def ours(chain, image, count=1, **keywords):
    """`count` results in the form of Albumentations' own, but for images of floats from 0 to 255."""
    images, targets = translate_for_loader(chain)([image] * count, [keywords] * count, seed=0)
    scale = 1 if images[0].dtype == torch.uint8 else 255
    return [
        {"image": result.permute(1, 2, 0).numpy() * scale}
        | {key: value.numpy() if isinstance(value, torch.Tensor) else value for key, value in target.items()}
        for result, target in zip(images, targets, strict=True)
    ]


def gap(actual, expected):
    """Each value's difference in 8-bit levels, from one of Albumentations' images."""
    assert actual.shape == expected.shape
    return np.abs(actual - expected * (1.0 if expected.dtype == np.uint8 else 255))


def assert_same_targets(actual, expected):
    assert actual["names"] == expected["names"]
    assert actual["joints"].tolist() == list(expected["joints"])
    for key, width in (("bboxes", 4), ("keypoints", 2)):
        np.testing.assert_allclose(actual[key], np.reshape(expected[key], (-1, width)), atol=2e-3)


def distance(actual, expected, slack):
    """The columns' largest Kolmogorov-Smirnov statistic, where values within `slack` count as equal."""
    worst = 0.0
    for columns in zip(np.sort(actual, axis=0).T, np.sort(expected, axis=0).T, strict=True):
        for one, other in (columns, columns[::-1]):
            below = np.searchsorted(other, one + slack, side="right") / len(other)
            worst = max(worst, (np.arange(1, len(one) + 1) / len(one) - below).max())
    return worst


class Pictures(torch.utils.data.Dataset):
    """Four arrays, each given to a function."""

    def __init__(self, transform):
        self.transform, self.images = transform, [picture(seed=number) for number in range(4)]

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), index
