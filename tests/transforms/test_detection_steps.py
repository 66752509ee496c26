"""The resizes, crops, turns, holes and padding of the detection recipes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms import v2

import gpuaug
from gpuaug import transforms as T
from gpuaug.loader.source import as_transform
from tests.loader.helpers import assert_same
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build
from tests.transforms.helpers import bounds_of, detections, levels, noise, planned
from tests.transforms.test_torchvision_draws import COUNT, HEIGHT, WIDTH, assert_alike, their_draws


@pytest.mark.parametrize(
    "step",
    [
        v2.ScaleJitter((50, 20), (0.7, 0.7)),
        v2.ScaleJitter((33, 64), (1, 1), "bicubic"),
        v2.RandomShortestSize(17, antialias=False),
        v2.RandomShortestSize([30], 37, "nearest"),
        v2.RandomResize(19, 20),
    ],
    ids=lambda step: type(step).__name__,
)
def test_the_resizes_give_torchvisions_sizes_and_pixels(step):
    images = [noise(3, height, width) for height in (9, 23, 49) for width in (11, 23, 34, 47)]
    for actual, image in zip(as_transform(step)(images), images, strict=True):
        assert levels(actual, step(image)) < 0.1


@pytest.mark.parametrize(
    "step",
    [v2.ScaleJitter((90, 40)), v2.RandomShortestSize([30, 9, 9, 20], 40), v2.RandomResize(5, 9)],
    ids=lambda step: type(step).__name__,
)
def test_the_resizes_draw_as_torchvisions(step):
    ours = planned(as_transform(step), COUNT, HEIGHT, WIDTH)[0].size[:, ::-1]
    image = torch.zeros(1, HEIGHT, WIDTH)
    assert_alike(ours, [v2.functional.resize(image, **draw).shape[1:] for draw in their_draws(step)])
    assert (ours / (HEIGHT, WIDTH)).max() <= as_transform(step)._detail_needed(np.array([[WIDTH, HEIGHT]]))


def test_plain_boxes_come_out_in_the_format_and_are_still_moved_rightly():
    chain = T.Compose([T.ConvertBoundingBoxFormat("cxcywh"), T.RandomHorizontalFlip(1)])
    assert chain(noise(3, 8, 10), detections([1, 2, 5, 4]))[1]["boxes"].tolist() == [[7, 3, 4, 2]]
    outside = detections([-2, 2, 12, 4])
    assert T.ConvertBoundingBoxFormat("XYWH")(noise(3, 8, 10), outside)[1]["boxes"].tolist() == [
        [-2, 2, 14, 2]
    ]
    assert T.ClampBoundingBoxes()(noise(3, 8, 10), outside)[1]["boxes"].tolist() == [[0, 2, 10, 4]]


def test_a_batch_in_mixed_formats_is_refused():
    with pytest.raises(gpuaug.InputError, match="one format"):
        T.RandomApply([T.ConvertBoundingBoxFormat("XYWH")])(noise(9, 3, 2, 2), [detections()] * 9, seed=0)


def test_fixed_size_crop():
    image = noise(3, 20, 30)
    padded = F.pad(image, (0, 2, 0, 4), value=0.2)
    assert levels(T.FixedSizeCrop((24, 32), fill=51)(image), padded) < 0.01
    assert any(
        levels(T.FixedSizeCrop((24, 25), fill=51)(image, seed=0), padded[..., left : left + 25]) < 0.01
        for left in range(5)
    )
    # The references take one random number for both axes.
    ours = -planned(T.FixedSizeCrop((4, 8)), COUNT, HEIGHT, WIDTH)[0].trace.total_matrix()[:, :2, 2]
    shares = np.random.default_rng(0).random(COUNT)
    assert_alike(ours, [(int((WIDTH - 8) * share), int((HEIGHT - 4) * share)) for share in shares])


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        *((T.RandomQuarterTurn((n, n)), lambda x, n=n: x.rot90(n, (-2, -1))) for n in (-1, 0, 1, 2, 3)),
        (T.RandomTranspose(1), lambda x: x.mT),
    ],
    ids=range(6),
)
def test_turns_and_transposes_move_whole_pixels(step, expected):
    image, mask = noise(3, 5, 8), torch.zeros(5, 8, dtype=torch.uint8)
    mask[1:3, 2:7] = 1
    turned, target = step(image, detections([2, 1, 7, 3], mask=mask))
    assert torch.equal(turned, expected(image))
    assert torch.equal(target["mask"], expected(mask))
    assert torch.equal(target["boxes"][0], bounds_of(expected(mask)))


def test_all_quarter_turns_are_equally_likely_and_only_a_transpose_swaps_sides():
    corners = T.RandomQuarterTurn()(torch.arange(4.0).view(1, 2, 2).expand(800, 1, 2, 2), seed=0)[:, 0, 0, 0]
    assert corners.long().bincount().tolist() == pytest.approx([200] * 4, abs=45)
    target = {"keypoints": torch.tensor([[1.0, 2], [3, 1]])}
    for step, expected in (
        (T.RandomTranspose(1), [[1, 3], [2, 1]]),
        (T.RandomQuarterTurn((1, 1)), [[2, 3], [1, 1]]),
    ):
        moved = T.Compose([step], keypoint_pairs=[(0, 1)])(noise(3, 4, 4), target)[1]
        assert moved["keypoints"].tolist() == expected


def test_coarse_dropout():
    images, target = torch.ones(300, 1, 20, 40), detections([0, 0, 9, 9])
    one, moved = T.CoarseDropout((1, 1), (0.1, 0.3), (0.5, 0.5), fill=51)(images, [target] * 300, seed=0)
    boxes = torch.stack([bounds_of(image[0] < 1) for image in one])
    assert one.unique().tolist() == pytest.approx([0.2, 1])
    assert (boxes[:, 2:] - boxes[:, :2]).unique(dim=0).tolist() == [[20, height] for height in range(2, 7)]
    assert torch.cat([boxes[:, :2].amin(0), boxes[:, 2:].amax(0)]).tolist() == [0, 0, 40, 20]
    assert_same(moved[0], target)
    counts = (T.CoarseDropout((0, 2), (0, 0), (0, 0))(images, seed=0) == 0).sum((1, 2, 3))
    assert counts.bincount().tolist() == pytest.approx([100] * 3, abs=30)
    assert torch.equal(T.CoarseDropout((0, 0))(images), images)


RAGGED = [noise(3, 5, 11), noise(3, 9, 6), noise(3, 2, 2)]


def test_pad_batch_pads_after_normalising_and_says_where():
    normalise, targets = T.Normalize([0.5], [0.25]), [detections([0, 0, 2, 2])] * 3
    batch, moved = T.Compose([normalise, T.PadBatch(4)])(RAGGED, targets)
    assert batch.shape == (3, 3, 12, 12)
    for image, padded, target in zip(RAGGED, batch, moved, strict=True):
        _, height, width = image.shape
        room = (0, 12 - width, 0, 12 - height)
        assert levels(padded, F.pad(normalise(image), room)) < 0.01
        assert_same(target["pixel_mask"], F.pad(torch.ones(height, width, dtype=torch.bool), room))
        assert (target["unpadded_size"].tolist(), target["boxes"].tolist()) == (
            [height, width],
            [[0, 0, 2, 2]],
        )
    assert T.PadBatch(1, pixel_mask=False)(RAGGED, [{}] * 3)[1] == [{}] * 3
    assert T.PadBatch(1)(RAGGED).shape == (3, 3, 9, 11)


def test_the_pixel_mask_follows_upright_steps_and_refuses_others():
    ones, targets = [torch.ones_like(image) for image in RAGGED], [{}] * 3
    steps = [T.PadBatch(4), T.RandomHorizontalFlip(), T.RandomCrop(10), T.PadBatch(7)]
    batch, moved = T.Compose(steps)(ones, targets, seed=1)
    assert torch.equal(batch[:, 0] == 1, torch.stack([target["pixel_mask"] for target in moved]))
    for step in (T.RandomRotate(9), T.Mosaic(), T.DetectionMixUp(), T.RandomZoomOut(p=1)):
        with pytest.raises(gpuaug.InputError, match="put PadBatch last"):
            T.Compose([T.PadBatch(), step])(ones, targets, seed=0)
    with pytest.raises(gpuaug.InputError, match="overwrite"):
        T.PadBatch()(ones, [{"pixel_mask": 1}] * 3)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 1])
def test_in_the_loader_each_batch_and_view_has_its_own_size(workers):
    items = [{"image": image, "id": 4} for image in RAGGED]
    views = T.Compose([T.Views([[], T.RandomTranspose(1)]), T.PadBatch(2)])
    first, second = gpuaug.DataLoader(items, 2, num_workers=workers, transform=views, device="cpu")
    assert [view.shape for view in first["image"]] == [(2, 3, 10, 12), (2, 3, 12, 10)]
    assert [mask.sum((1, 2)).tolist() for mask in first["pixel_mask"]] == [[55, 54]] * 2
    assert_same(second["pixel_mask"], [torch.ones(1, 2, 2, dtype=torch.bool)] * 2)
    assert first["id"].tolist() == [4, 4]


@needs_cuda_build
def test_the_pixel_mask_is_one_tensor_on_the_images_device():
    with fake_cuda():
        images = [torch.zeros(image.shape, device="cuda") for image in RAGGED]
        masks = [target["pixel_mask"] for target in T.PadBatch(4)(images, [detections()] * 3)[1]]
        assert all(mask.is_cuda for mask in masks)
        assert [mask.storage_offset() for mask in masks] == [0, 144, 288]


def test_letterbox_with_a_stride_pads_no_more_than_it_must():
    image, target = T.Letterbox(64, fill=255, stride=16)(torch.zeros(3, 18, 32), detections([0, 0, 32, 18]))
    assert image.shape == (3, 48, 64)
    assert target["boxes"].tolist() == [bounds_of(image[0] < 0.5).tolist()] == [[0, 6, 64, 42]]
    assert T.Letterbox(64, upscale=False, stride=16)(torch.zeros(3, 18, 32)).shape == (3, 32, 32)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: T.Letterbox(60, stride=32), "multiple of stride"),
        (lambda: T.PadBatch(0), "stride"),
        (lambda: T.RandomResize(9, 9), "max_size"),
        (lambda: T.RandomShortestSize([]), "min_size"),
        (lambda: T.ScaleJitter((9, 9), (0, 1)), "scale_range"),
        (lambda: T.RandomIoUCrop(max_scale=1.5), "max_scale"),
        (lambda: T.RandomIoUCrop(sampler_options=[]), "sampler_options"),
        (lambda: T.RandomQuarterTurn((0, 1.5)), "whole numbers"),
        (lambda: T.CoarseDropout(height=(8, 16)), "height"),
        (lambda: T.ClampBoundingBoxes("firm"), "clamping_mode"),
        (lambda: T.Compose([v2.ConvertBoundingBoxFormat("XYWHR")]), "ConvertBoundingBoxFormat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(make, complaint):
    with pytest.raises(gpuaug.ArgumentError, match=complaint):
        make()
