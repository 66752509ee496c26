"""SSD's crop, against torchvision's."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from gpuaug import transforms as T
from gpuaug.loader.source import as_transform
from tests.transforms.helpers import detections, noise
from tests.transforms.test_torchvision_draws import assert_alike

HEIGHT, WIDTH = 30, 44
BOXES = [[2, 3, 20, 22], [25, 12, 41, 28], [30, 1, 34, 6]]
# Each pixel holds its own x and y, so a crop says where it was taken.
RULER = torch.stack(torch.meshgrid(*map(torch.arange, (WIDTH, HEIGHT)), indexing="xy"))[[0, 1, 1]].float()


def their_target(dtype=torch.float32, box_format="XYXY"):
    boxes = v2.functional.convert_bounding_box_format(torch.tensor(BOXES, dtype=dtype), "XYXY", box_format)
    boxes = tv_tensors.BoundingBoxes(boxes, format=box_format, canvas_size=(HEIGHT, WIDTH))
    return {"boxes": boxes, "labels": torch.arange(3)}


def window_of(image):
    return [round(float(image[0, 0, 0])), round(float(image[1, 0, 0])), image.shape[2], image.shape[1]]


@pytest.mark.parametrize(
    "options", [{}, {"min_scale": 0.2, "max_aspect_ratio": 1.2, "sampler_options": [0.2, 0.6], "trials": 5}]
)
def test_the_draws(options):
    ours, moved = T.RandomIoUCrop(**options)(
        RULER.expand(1500, -1, -1, -1), [detections(*BOXES)] * 1500, seed=0
    )
    theirs = v2.Compose([v2.RandomIoUCrop(**options), v2.SanitizeBoundingBoxes()])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        results = [theirs(RULER, their_target()) for _ in range(500)]
    assert_alike(
        [[*window_of(image), len(target["boxes"])] for image, target in zip(ours, moved, strict=True)],
        [[*window_of(image), len(target["boxes"])] for image, target in results],
    )


@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize("form", [(torch.float32, "XYXY"), (torch.int64, "XYWH")], ids=str)
def test_translated_it_gives_torchvisions_targets_for_the_same_window(form, sanitized):
    crop, before = v2.RandomIoUCrop(sampler_options=[0.1]), v2.RandomHorizontalFlip(1)
    after = v2.SanitizeBoundingBoxes() if sanitized else v2.Identity()
    target = {**their_target(*form), "masks": tv_tensors.Mask(noise(3, HEIGHT, WIDTH) > 0.5)}
    chain = as_transform(v2.Compose([before, crop, after]))
    images, moved = chain([RULER.flip(-1)] * 12, [target] * 12, seed=0)
    for image, own in zip(images, moved, strict=True):
        left, top, width, height = window_of(image)
        centres = [(WIDTH - (x1 + x2) / 2, (y1 + y2) / 2) for x1, y1, x2, y2 in BOXES]
        inside = torch.tensor([left < x < left + width and top < y < top + height for x, y in centres])
        drawn = {"left": left, "top": top, "width": width, "height": height, "is_within_crop_area": inside}
        crop.make_params = lambda _, drawn=drawn: drawn
        expected = v2.Compose([before, crop, after])(RULER.flip(-1), target)
        torch.testing.assert_close((image, own), expected, atol=1e-4, rtol=0)


def test_it_sees_the_boxes_where_earlier_steps_left_them():
    """A tight overlap with the box, wherever a mosaic and a turn took it, and verdicts for each picture."""
    images, targets = torch.zeros(8, 3, 20, 20), [detections([4, 4, 16, 16])] * 8
    images[..., 4:16, 4:16] = 1
    crop = T.RandomIoUCrop(0.1, 0.5, sampler_options=[0.5], trials=400)
    steps = [T.Mosaic(40, scale=(0.5, 0.5), center=(0.5, 0.5)), T.RandomRotate((90, 90)), crop]
    for image, target in zip(*T.Compose(steps)(images, targets, seed=0), strict=True):
        ((left, top, right, bottom),) = target["boxes"].tolist()
        assert (right - left) * (bottom - top) >= 0.5 * image[0].numel()
        assert image[:, round(top) + 1 : round(bottom) - 1, round(left) + 1 : round(right) - 1].min() > 0.99


def test_a_box_that_it_dropped_stays_out_of_a_later_mosaic():
    batch, crop = ([RULER] * 6, [detections(*BOXES)] * 6), T.RandomIoUCrop(sampler_options=[0])
    kept = sum(len(target["boxes"]) for target in T.Compose([crop])(*batch, seed=0)[1])
    whole_tiles = T.Mosaic(200, scale=(0.5, 0.5), center=(0.5, 0.5))
    assert (
        sum(len(target["boxes"]) for target in T.Compose([crop, whole_tiles])(*batch, seed=0)[1]) == 4 * kept
    )
    assert kept < 18


def test_an_image_that_no_crop_suits_stays_whole():
    targets = [detections(), detections([0, 0, 1, 1]), {"boxes": None}]
    images, moved = T.RandomIoUCrop(sampler_options=[0.9])([RULER] * 3, targets, seed=0)
    assert torch.equal(images, RULER.expand(3, -1, -1, -1))
    assert moved[1]["boxes"].tolist() == [[0, 0, 1, 1]]
    assert torch.equal(T.RandomIoUCrop()(RULER, {"boxes": None})[0], RULER)


def test_a_samples_crop_does_not_depend_on_its_batch():
    targets = [detections(*BOXES[: count % 4]) for count in range(9)]
    few, many = (T.RandomIoUCrop()([RULER] * n, targets[:n], seed=1)[0] for n in (3, 9))
    assert np.array_equal([*map(window_of, few)], [*map(window_of, many[:3])])


@pytest.mark.parametrize(
    ("target", "complaint"),
    [(None, "needs boxes"), (3, "needs boxes"), ({"a": detections(), "b": detections()}, "one set")],
)
def test_it_needs_one_set_of_boxes(target, complaint):
    with pytest.raises(gpuaug.InputError, match=complaint):
        T.RandomIoUCrop()(RULER, target)
