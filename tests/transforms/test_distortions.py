"""Distortions: torchvision's numbers, and painted marks that stay with their targets in random chains."""

import pickle
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from gpuaug import transforms as T
from gpuaug.interop.chains import translate_for_loader
from tests.interop.helpers import Pictures, distance
from tests.transforms.helpers import bounds_of, detections, levels, noise, planned, share_differing

HEIGHT, WIDTH = 30, 41

DISTORTIONS = [
    T.ElasticTransform(110, 7),
    T.RandomElasticDistortion((0.02, 0.03), 0.15),
    T.RandomGridDistortion(3, (0.6, 1.4), p=0.7),
    T.RandomLensDistortion((-0.15, 0.5)),
]
MOVES = [
    T.RandomHorizontalFlip(),
    T.RandomRotate(180),
    T.RandomTranslate(0.3),
    T.RandomResizedCrop(60, (0.5, 1)),
    T.Letterbox(70),
    T.RandomPerspective(0.3, p=0.8),
    T.RandomQuarterTurn(),
]


def shifts_of(transform, count=1, height=HEIGHT, width=WIDTH):
    """`(count, H, W, 2)`, in pixels."""
    (distortion,) = planned(transform, count, height, width)[0].trace.distortions
    pixels = np.tile(np.indices((height, width))[::-1].reshape(2, -1).T, (count, 1))
    shifts = distortion.work.shift(np.arange(count).repeat(height * width), pixels)
    return torch.from_numpy(shifts).view(count, height, width, 2).float()


@pytest.mark.parametrize(
    "options", [{}, {"fill": [0.2, 0.5, 0.9]}, {"interpolation": "nearest", "fill": 0.4}], ids=str
)
def test_elastic_gives_torchvisions_results_under_the_same_shifts(options):
    theirs, canvas = v2.ElasticTransform(150.0, **options), {"canvas_size": (HEIGHT, WIDTH)}
    chain, image = translate_for_loader(theirs), noise(3, HEIGHT, WIDTH)
    target = {
        "boxes": tv_tensors.BoundingBoxes([[3.2, 4.5, 20.0, 19.9], [0, 0, 41, 30]], format="XYXY", **canvas),
        "points": tv_tensors.KeyPoints([[5.5, 7.2], [30, 21]], **canvas),
    }
    if "fill" not in options:
        target["mask"] = tv_tensors.Mask((image[0] * 9).long())
    (drawn,), (moved,) = chain([image], [target], seed=0)
    params = {"displacement": shifts_of(chain) * 2 / torch.tensor([WIDTH, HEIGHT])}
    assert levels(drawn, theirs.transform(image, params)) < 0.05
    for key, value in target.items():
        torch.testing.assert_close(moved[key], theirs.transform(value, params), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("alpha", "sigma"), [(50.0, 3.0), ([20.0, 70.0], [1.5, 2.5]), (9.0, 0.0)], ids=str)
def test_elastic_shifts_have_torchvisions_distribution(alpha, sigma):
    def features(shifts):
        middle = shifts[:, 7, 5]
        return torch.hstack(
            [
                shifts[:, 0, 0],
                shifts[:, -1, 9],
                middle,
                middle - shifts[:, 7, 7],
                middle - shifts[:, 11, 5],
            ]
        )

    torch.manual_seed(0)
    theirs = v1.ElasticTransform(alpha, sigma)
    expected = torch.cat([theirs.get_params(theirs.alpha, theirs.sigma, [14, 13]) for _ in range(300)])
    actual = shifts_of(translate_for_loader(theirs), 300, 14, 13)
    assert distance(features(actual).numpy(), features(expected * torch.tensor([6.5, 7])).numpy(), 0) < 0.17


def test_verify_finds_elastic_equal_to_torchvisions():
    chain = v2.Compose([v2.ElasticTransform(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    dataset = Pictures(chain)
    dataset.images = [Image.fromarray(image) for image in dataset.images]
    assert gpuaug.verify(gpuaug.DataLoader(dataset, batch_size=4, strict=True)).matches


def test_our_own_shift_as_their_arguments_say():
    assert shifts_of(T.RandomElasticDistortion((0.05, 0.05), 0.1), 100).std() == pytest.approx(1.5, rel=0.05)
    assert shifts_of(T.RandomGridDistortion(stretch=(2, 2))).abs().max() < 1e-5
    corner = shifts_of(T.RandomLensDistortion((0.2, 0.2)))[0, -1, -1]
    middle = torch.tensor([WIDTH - 1, HEIGHT - 1]) / 2
    torch.testing.assert_close(corner, middle * 0.2 * (2 * middle).square().sum() / (WIDTH**2 + HEIGHT**2))


def scene(chooser):
    """Three images. Image `i` has a rectangle in channel `i`, which each kind of target describes."""
    images, targets = [], []
    for index in range(3):
        width, height = chooser.randint(56, 72), chooser.randint(56, 72)
        left, top = chooser.randint(0, width - 30), chooser.randint(0, height - 30)
        right, bottom = chooser.randint(left + 30, width), chooser.randint(top + 30, height)
        images.append(torch.zeros(3, height, width))
        images[-1][index, top:bottom, left:right] = 1
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        targets.append(
            {
                "boxes": torch.tensor([[left, top, right, bottom]]),
                "labels": torch.tensor([index]),
                "masks": images[-1][[index]].bool(),
                "mask": images[-1][index].long() * 1000 * (index + 1),
                "polygons": [corners],
                "keypoints": torch.tensor([[(x, y, 2.0) for x, y in corners]]),
            }
        )
    return images, targets


def random_steps(chooser, moves):
    steps = [*chooser.choices(DISTORTIONS, k=chooser.randint(1, 2)), *chooser.choices(moves, k=2)]
    return chooser.sample(steps, len(steps))


def grown(mask, reach=2):
    return F.max_pool2d(mask[None].float(), 2 * reach + 1, 1, reach)[0] > 0


def painted(rings, shape):
    blank = torch.zeros(3, *shape)
    return T.Compose([], draw_polygons="masks")([blank], [{"polygons": [rings]}])[1][0]["masks"][0].bool()


@pytest.mark.parametrize("seed", range(16))
def test_objects_stay_with_their_paint(seed):
    chooser = random.Random(seed)
    steps = random_steps(chooser, [*MOVES, *[T.Mosaic(80)] * 3])
    chain = T.Compose([*steps, T.FilterBoxes(min_size=0)], keypoint_pairs=())
    for image, target in zip(*chain(*scene(chooser), seed=seed), strict=True):
        for label, paint in enumerate(image):
            masks = target["masks"][target["labels"] == label].any(0)
            assert grown(masks)[paint > 0.9].all() and grown(paint > 0.02)[masks].all()
            assert torch.equal(target["mask"] == 1000 * (label + 1), masks)
        for box, mask, rings in zip(target["boxes"], target["masks"], target["polygons"], strict=True):
            corners = torch.cat(rings)
            torch.testing.assert_close(torch.cat([corners.amin(0), corners.amax(0)]), box, atol=1e-2, rtol=0)
            drawn = painted(rings, mask.shape)
            # A cut can leave a wedge too thin for any pixel, so only what is solid counts.
            assert grown(drawn)[~grown(~mask, 1)].all() and grown(mask)[~grown(~drawn, 1)].all()
            if drawn.sum() > 300:
                assert (drawn & mask).sum() > 0.85 * (drawn | mask).sum()


@pytest.mark.parametrize("seed", range(8))
def test_a_keypoint_lies_where_the_picture_shows_its_coordinates(seed):
    chooser = random.Random(seed)
    y, x = torch.meshgrid(torch.arange(64) + 0.5, torch.arange(72) + 0.5, indexing="ij")
    ruler, points = torch.stack([x / 72, y / 64, torch.ones_like(x)]), noise(1, 40, 2, seed=seed) * 50 + 6
    target = detections([0, 0, 72, 64], keypoints=F.pad(points, (0, 1), value=2))
    chain = T.Compose(random_steps(chooser, [*MOVES, T.Mosaic(80)]), keypoint_pairs=())
    checked = 0
    for image, moved in zip(*chain([ruler] * 2, [target] * 2, seed=seed), strict=True):
        place, size = moved["keypoints"], torch.tensor(image.shape[:0:-1])
        shown = F.grid_sample(image[None], place[None, ..., :2] / size * 2 - 1, align_corners=False)[0]
        is_clear = (place[..., 2] > 0) & (shown[2] > 0.999)
        gaps = (shown[:2].permute(1, 2, 0) * torch.tensor([72, 64]) - points).abs().amax(dim=2)[is_clear]
        assert gaps.quantile(0.85) < 0.2  # the rest may be on a mosaic's seams
        checked += len(gaps)
    assert checked >= 10


def test_points_are_found_even_where_the_picture_folds():
    (distortion,) = planned(T.ElasticTransform(400), 8, 90, 90)[0].trace.distortions
    sample, points = np.arange(8).repeat(500), np.random.default_rng(0).uniform(0, 90, (4000, 2))
    found = distortion.work.moved(sample, points)
    misses = np.abs(found + distortion.work.shift(sample, found - 0.5) - points).max(axis=1)
    assert misses.max() < 2 and np.mean(misses > 0.25) < 0.01


def test_a_rotated_box_encloses_its_paint():
    corners = [(20.0, 10), (44, 28), (35, 40), (11, 22)]
    image = painted(corners, (50, 60)).expand(3, -1, -1).float()
    chain = T.Compose([T.RandomRotate(90), T.RandomLensDistortion((0.9, 0.9)), T.RandomVerticalFlip(1)])
    (drawn,), (moved,) = chain([image], [{"rotated_boxes": torch.tensor(corners).view(1, 8)}], seed=0)
    inside, paint = painted(moved["rotated_boxes"].view(4, 2), (50, 60)), drawn[0] > 0.5
    assert grown(inside, 1)[paint].all() and paint.sum() > 0.85 * inside.sum()


def test_what_was_cut_off_before_a_distortion_counts_against_a_boxs_visibility():
    steps = [T.CenterCrop((HEIGHT, 21)), T.RandomGridDistortion(), T.FilterBoxes(min_visibility=0.5)]
    target = detections([2, 5, 14, 20], [7, 5, 19, 20], [0, 0, 9, 9])
    assert T.Compose(steps)([noise(3, HEIGHT, WIDTH)], [target], seed=0)[1][0]["labels"].tolist() == [1]


def test_crops_choose_by_the_distorted_boxes():
    crop = T.RandomIoUCrop(0.6, sampler_options=(0, 1))
    chain = T.Compose([crop, T.RandomLensDistortion((0.4, 0.6)), crop])
    image = torch.zeros(3, 90, 90)
    image[0, 10:40, 10:40] = image[1, 50:80, 45:85] = 1
    drawn, moved = chain([image] * 12, [detections([10, 10, 40, 40], [45, 50, 85, 80])] * 12, seed=0)
    assert {len(target["labels"]) for target in moved} == {1, 2}
    for picture, target in zip(drawn, moved, strict=True):
        for box, label in zip(target["boxes"], target["labels"], strict=True):
            assert (bounds_of(picture[label] > 0.2) - box).abs().max() <= 1.5


def test_views_share_an_earlier_distortion():
    image = torch.zeros(3, 60, 60)
    image[:, 10:30, 15:50] = 1
    target = detections([15, 10, 50, 30], mask=image[0])
    chain = T.Compose([T.RandomLensDistortion((0, 1)), T.Views([T.RandomGridDistortion()] * 2)])
    for pictures, targets in zip(*chain([image] * 3, [target] * 3, seed=0), strict=True):
        for picture, moved in zip(pictures, targets, strict=True):
            assert (bounds_of(picture[0] > 0.2) - moved["boxes"][0]).abs().max() <= 1.5
            assert share_differing(moved["mask"], picture[0] > 0.5) < 0.02


def test_a_worker_plans_what_the_training_process_would():
    images, targets = scene(random.Random(0))
    chain = T.Compose([*DISTORTIONS, T.Resize((40, 40))], keypoint_pairs=())
    items = list(zip(images, targets, strict=True))
    alone, with_worker = (
        list(gpuaug.DataLoader(items, batch_size=3, transform=chain, seed=0, num_workers=workers))
        for workers in (0, 1)
    )
    torch.testing.assert_close(with_worker, alone, rtol=0, atol=0)


@pytest.mark.parametrize("step", DISTORTIONS, ids=repr)
def test_a_samples_result_does_not_depend_on_its_batch(step):
    images = [noise(3, HEIGHT, WIDTH), noise(3, 50, 33)]
    assert torch.equal(step(images, seed=3)[0], pickle.loads(pickle.dumps(step))(images[:1], seed=3)[0])


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([T.CopyPaste(), T.ElasticTransform()], {}, "CopyPaste cannot be in one chain with ElasticTransform"),
        ([T.ElasticTransform(), T.CopyPaste()], {}, "CopyPaste cannot be in one chain with ElasticTransform"),
        ([T.Mosaic(), T.ElasticTransform(), T.RandomIoUCrop()], {}, "both Mosaic and ElasticTransform"),
        ([T.ElasticTransform()], {"record_geometry": True}, "ElasticTransform has none"),
    ],
)
def test_what_cannot_follow_is_refused_by_name(steps, options, message):
    with pytest.raises((gpuaug.InputError, gpuaug.ArgumentError), match=message):
        T.Compose(steps, **options, keypoint_pairs=())(*scene(random.Random(0)), seed=0)
