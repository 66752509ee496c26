"""A pasted object hides what is under it. The pixels tell, for each object has its own colour."""

import tracemalloc

import numpy as np
import pytest
import torch

from gpuaug import transforms as T
from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.overlaps import most_covered
from tests.transforms.helpers import bounds_of

SIDE = 64
PASTE, BORROW = T.CopyPaste(1), T.CopyPaste(1, "batch")
CHAINS = {
    "mirror": [PASTE],
    "pasted on pasted": [BORROW, PASTE, BORROW],
    "then moved": [BORROW, T.RandomHorizontalFlip(), T.RandomCrop(48), T.RandomQuarterTurn()],
    "between mosaics": [T.Mosaic(SIDE), PASTE, T.Mosaic(SIDE)],
}


def scene(seed, count=5):
    """Rectangles that do not touch."""
    rng, boxes = np.random.default_rng(seed), []
    while len(boxes) < count:
        box = np.concatenate([corner := rng.integers(0, SIDE - 20, 2), corner + rng.integers(6, 20, 2)])
        if all((box[:2] > other[2:]).any() or (box[2:] < other[:2]).any() for other in boxes):
            boxes.append(box)
    labels, masks = torch.arange(count) + 1 + count * seed, torch.zeros(count, SIDE, SIDE, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = 1
    image = (masks * labels[:, None, None]).sum(0).byte().expand(3, -1, -1)
    rings = [box[[0, 1, 2, 1, 2, 3, 0, 3]].tolist() for box in boxes]
    return image, {
        "boxes": torch.tensor(np.array(boxes)),
        "labels": labels,
        "masks": masks,
        "polygons": rings,
    }


@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("form", ["masks", "polygons"])
@pytest.mark.parametrize("name", CHAINS)
def test_masks_and_boxes_are_what_shows(name, form, tight):
    images, given = zip(*map(scene, range(6)), strict=True)
    given = [{key: target[key] for key in ("boxes", "labels", form)} for target in given]
    chain = T.Compose(CHAINS[name], draw_polygons="masks", tight_boxes=tight, dtype=torch.uint8)
    trimmed = 0
    for image, target in zip(*chain(images, given, seed=3), strict=True):
        masks = target["masks"].long()
        assert torch.equal((masks * target["labels"][:, None, None]).sum(0), image[0].long())
        assert torch.allclose(torch.stack([*map(bounds_of, masks)]), target["boxes"], atol=1e-3)
        trimmed += (masks.sum((1, 2)) < (target["boxes"][:, 2:] - target["boxes"][:, :2]).prod(1) - 0.5).sum()
    assert trimmed


def test_masks_follow_a_later_warp_at_their_own_stride():
    images, given = zip(*map(scene, range(6)), strict=True)
    given = [{"masks": target["masks"] * 200} for target in given]
    chain = T.Compose([BORROW, T.Resize(100), T.RandomRotate(30)], mask_stride=2)
    for target in chain(images, given, seed=0)[1]:
        assert target["masks"].unique().tolist() == [0, 200]
        assert (target["masks"].bool().sum(0) > 1).sum() <= 2


def test_a_wholly_hidden_object_goes_and_hidden_points_are_marked():
    # The first fills little of its box, so the mirror image of the second may land on all of it.
    masks = torch.zeros(3, SIDE, SIDE, dtype=torch.bool)
    masks[0, 10:14, 10:14], masks[1, 8:16, 48:56], masks[2, 14:40, 2:12] = True, True, True
    target = {
        "boxes": torch.tensor([[0.0, 0, 30, 30], [48, 8, 56, 16], [2, 14, 12, 40]]),
        "labels": torch.arange(3),
        "masks": masks,
        "keypoints": torch.tensor([[[12.0, 12, 2]] * 2, [[50, 10, 2]] * 2, [[10, 15, 2], [5, 30, 2]]]),
    }
    moved = T.Compose([PASTE], keypoint_pairs=())(torch.zeros(3, SIDE, SIDE), target)[1]
    assert moved["labels"].tolist()[:2] == [1, 2]
    assert moved["keypoints"][1].tolist() == [[0, 0, 0], [5, 30, 2]]


@pytest.mark.parametrize("form", ["masks", "polygons", "rotated_boxes"])
@pytest.mark.parametrize("counts", [(0, 0), (0, 5, 5, 0)])
def test_any_step_may_follow_and_any_sample_be_empty(form, counts):
    images, given = zip(*map(scene, range(len(counts))), strict=True)
    given = [target | {"rotated_boxes": torch.tensor(target["polygons"])} for target in given]
    given = [{key: each[key][:n] for key in ("labels", form)} for each, n in zip(given, counts, strict=True)]
    steps = [
        T.CopyPaste(1, "batch", p=0.7),
        PASTE,
        T.DetectionMixUp(),
        T.Views([T.RandomRotate(20), T.Resize(40)]),
    ]
    for view in T.Compose(steps)(images, given, seed=1)[1]:
        assert all(len(target[form]) == len(target["labels"]) for target in view)
        assert sum(len(target["labels"]) for target in view) >= sum(counts)


def test_the_grid_finds_what_comparing_all_pairs_does():
    rng = np.random.default_rng(0)
    corner, sample = rng.uniform(0, 300, (400, 2)), np.sort(rng.integers(3, size=200))
    boxes, covers = np.split(np.hstack([corner, corner + rng.lognormal(2, 1, (400, 2))]), 2)
    common = np.minimum(boxes[:, 2:], covers[:, None, 2:]) - np.maximum(boxes[:, :2], covers[:, None, :2])
    shares = common.clip(0).prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1) * (sample == sample[:, None])
    assert np.allclose(
        most_covered(CurrentBoxes(sample, boxes, sample, sample, 0), sample, covers), shares.max(1)
    )


def test_memory_grows_linearly():
    def peak(count):
        corner = np.random.default_rng(0).uniform(0, 500, (count, 1, 2))
        target = {"polygons": corner + np.array([[0, 0], [5, 0], [5, 5], [0, 5]])}
        tracemalloc.start()
        PASTE(torch.zeros(3, 512, 512, dtype=torch.uint8), target, seed=0)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10)
    assert peak(1500) < 4 * peak(500)
