"""Painted rectangles stay with their boxes, masks and keypoints through random chains."""

import kornia.augmentation as K
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaug import transforms as T
from tests.transforms.helpers import bounds_of

UPRIGHT = [
    T.RandomTranslate(0.3),
    T.RandomScale((0.7, 1.4)),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomEdgeJitter(),
    T.Resize((44, 36)),
    T.Letterbox(40),
    T.CenterCrop(34),
    T.RandomCrop(36, pad_if_needed=True),
    T.RandomResizedCrop(40, (0.5, 1)),
    T.RandomZoomOut(side_range=(1, 1.4)),
    T.RandomQuarterTurn(),
    T.RandomTranspose(),
    T.FixedSizeCrop(38),
    T.ScaleJitter((44, 44), (0.8, 1.2)),
    T.Mosaic(48),
    T.Mosaic(scale=(0.8, 1.3), translate=0.1, p=0.6),
    T.RandomApply([T.Mosaic(), T.Pad((3, 1))]),
    K.Resize((40, 44)),
    K.RandomResizedCrop((40, 40), (0.5, 1)),
]
SLANTED = [
    T.RandomRotate(180),
    T.RandomShear(12),
    T.RandomPerspective(0.3, p=0.8),
    T.RandomAffine(30, (0.1, 0.1), interpolation="bilinear"),
    T.RandomRotation(40, "bilinear", expand=True),
    T.OneOf([T.RandomRotate(30), T.RandomTranslate(0.4)]),
    K.RandomAffine(30, shear=8),
]


@st.composite
def scenes(draw):
    """Three images. Image `i` has a rectangle in channel `i`, of class `i`, and five keypoints on it."""
    images, targets = [], []
    for index in range(3):
        width, height = draw(st.integers(32, 48)), draw(st.integers(32, 48))
        left, top = draw(st.integers(0, width - 14)), draw(st.integers(0, height - 14))
        right, bottom = draw(st.integers(left + 14, width)), draw(st.integers(top + 14, height))
        images.append(torch.zeros(3, height, width))
        images[-1][index, top:bottom, left:right] = 1
        points = [(left, top), (right, top), (right, bottom), (left, bottom), (left + 7, top + 7)]
        targets.append(
            {
                "boxes": torch.tensor([[left, top, right, bottom]]),
                "labels": torch.tensor([index]),
                "masks": images[-1][[index]].bool(),
                "mask": images[-1][index].long() * (index + 1),
                "keypoints": torch.tensor([[(x, y, 2.0) for x, y in points]]),
            }
        )
    return images, targets


def inside(boxes, shape, margin):
    """The pixels that lie within `margin` of any box."""
    left, top, right, bottom = boxes.T[..., None, None]
    x, y = torch.arange(shape[1]), torch.arange(shape[0])[:, None]
    return (
        (x >= left - margin) & (x + 1 <= right + margin) & (y >= top - margin) & (y + 1 <= bottom + margin)
    ).any(0)


def check(scene, steps, seed, upright):
    chain = T.Compose([*steps, T.FilterBoxes(min_size=0)], keypoint_pairs=())
    for image, target in zip(*chain(*scene, seed=seed), strict=True):
        for label, paint in enumerate(image):
            own = target["labels"] == label
            boxes, masks, keypoints = target["boxes"][own], target["masks"][own], target["keypoints"][own]
            assert inside(boxes, paint.shape, 1)[paint > 0.55].all()
            assert masks.any(0)[paint > 0.9].all()
            assert (paint[masks.any(0)] > 0.02).all()
            assert torch.equal(target["mask"] == label + 1, masks.any(0))

            near_paint = F.max_pool2d(F.pad(paint, (0, 1, 0, 1))[None], 3, 1, 1)[0] > 0.02
            for box, mask, points in zip(boxes, masks, keypoints, strict=True):
                assert inside(box[None], paint.shape, 0.51)[mask].all()
                seen = points[points[:, 2] > 0, :2]
                assert ((seen >= box[:2] - 1e-3) & (seen <= box[2:] + 1e-3)).all()
                if (box[2:] - box[:2]).min() < 3:
                    continue
                # A slanted cut can leave a wedge too thin for any pixel, so only whole shapes count there.
                if upright or len(seen) == 5:
                    assert near_paint[seen[:, 1].long(), seen[:, 0].long()].all()
                    assert (bounds_of(mask) - box).abs().max() <= (0.51 if upright else 1.5)
                    painted = bounds_of((paint > 0.02) & inside(box[None], paint.shape, 1))
                    assert (painted - box).abs().max() <= 1
                if len(seen) == 5:
                    torch.testing.assert_close(torch.cat([seen.amin(0), seen.amax(0)]), box)


@settings(max_examples=30)
@given(scenes(), st.lists(st.sampled_from(UPRIGHT), min_size=1, max_size=4), st.integers(0, 999))
def test_upright_chains(scene, steps, seed):
    check(scene, steps, seed, upright=True)


@settings(max_examples=50)
@given(
    scenes(), st.lists(st.sampled_from(SLANTED * 2 + UPRIGHT), min_size=1, max_size=4), st.integers(0, 999)
)
def test_any_chains(scene, steps, seed):
    check(scene, steps, seed, upright=False)
