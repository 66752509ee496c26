"""Mixers, and the transforms that follow a schedule."""

import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from tests.transforms.helpers import detections, levels, noise


def flat(count, height=16, width=16):
    """Image `i` is the level `i + 1` all over."""
    return torch.arange(1, count + 1, dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, 3, height, width)


def whole_boxes(count):
    return [{"boxes": [[0, 0, 16, 16]], "labels": [index + 1]} for index in range(count)]


def test_mosaic_is_four_images_around_a_point():
    images = noise(4, 3, 16, 16)
    targets = [{**target, "name": index} for index, target in enumerate(whole_boxes(4))]
    results, targets = T.Mosaic(center=(0.25, 0.25))(images, targets, seed=0)
    for index, (result, target) in enumerate(zip(results, targets, strict=True)):
        a, b, c, d = images[target["labels"] - 1]
        canvas = torch.cat([torch.cat([a, b], 2), torch.cat([c, d], 2)], 1)
        assert levels(result, canvas[:, 12:28, 12:28]) < 0.01
        assert target["boxes"].tolist() == [[0, 0, 4, 4], [4, 0, 16, 4], [0, 4, 4, 16], [4, 4, 16, 16]]
        assert sorted(target["labels"].tolist()) == [1, 2, 3, 4]
        assert target["labels"][0] - 1 == target["name"] == index


def test_zooming_a_mosaic_out_shows_more_of_it():
    images, targets = T.Mosaic(center=(0.5, 0.5), scale=(0.25, 0.25), fill=114)(flat(4), whole_boxes(4))
    assert targets[0]["boxes"].tolist() == [[4, 4, 8, 8], [8, 4, 12, 8], [4, 8, 8, 12], [8, 8, 12, 12]]
    assert (images[0, 0, 5] * 255).round().tolist()[:8] == [114] * 4 + [1] * 4


@pytest.mark.parametrize(("epoch", "tiles"), [(0, 4), (2, 4), (3, 1), (9, 1)])
def test_mosaic_stops_at_its_epoch(epoch, tiles):
    images, targets = T.Mosaic(24, until_epoch=3)(flat(5), whole_boxes(5), epoch=epoch)
    assert images.shape == (5, 3, 24, 24)
    assert {len((image * 255).round().unique()) for image in images} == {tiles}
    assert {len(target["boxes"]) for target in targets} == {tiles}


def test_a_sample_without_mosaic_is_letterboxed():
    images = noise(3, 3, 10, 20)
    assert levels(T.Mosaic(16, fill=114, p=0)(images), T.Letterbox(16, fill=114)(images)) < 0.01


@pytest.mark.parametrize(
    "mixer",
    [
        T.MixUp(num_classes=9),
        T.CutMix(num_classes=9),
        T.MixUp(num_classes=9, p=0.5),
        T.OneOf([T.MixUp(num_classes=9), T.CutMix(num_classes=9)]),
        T.Compose([T.CutMix(num_classes=9), T.MixUp(num_classes=9)]),
    ],
    ids=range(5),
)
def test_soft_labels_say_how_much_of_each_image_shows(mixer):
    images, labels = mixer(flat(8), torch.arange(1, 9), seed=1)
    torch.testing.assert_close(labels.sum(1), torch.ones(8))
    torch.testing.assert_close(labels @ torch.arange(9.0), images.mean((1, 2, 3)) * 255)
    assert (labels.amax(1) < 1).sum() >= 2


def test_label_vectors_and_keys():
    expected = T.MixUp(num_classes=4)(flat(4), torch.arange(4), seed=0)[1]
    targets = T.MixUp()(flat(4), [{"label": row, "id": 1} for row in torch.eye(4)], seed=0)[1]
    assert torch.equal(torch.stack([target["label"] for target in targets]), expected)
    assert torch.equal(T.MixUp()(flat(4), torch.eye(4), seed=0)[1], expected)


def test_cutmix_pastes_semantic_masks_alike():
    images, targets = T.CutMix()(flat(4), [{"mask": image[0]} for image in flat(4)], seed=0)
    assert torch.equal(
        torch.stack([target["mask"] for target in targets]), (images[:, 0] * 255).round().byte()
    )
    assert any(len(target["mask"].unique()) == 2 for target in targets)


def test_detection_mixup_keeps_the_objects_of_both():
    images, targets = T.Compose([T.DetectionMixUp(), T.Resize(8)])(flat(5), whole_boxes(5), seed=0)
    for index, (image, target) in enumerate(zip(images, targets, strict=True)):
        own, other = target["labels"].tolist()
        assert own == index + 1 != other
        assert 0.25 < (image.mean() * 255 - other) / (own - other) < 0.75
        assert target["boxes"].tolist() == [[0, 0, 8, 8]] * 2
    assert len(T.DetectionMixUp()(flat(1), whole_boxes(1))[1][0]["boxes"]) == 1


@pytest.mark.parametrize(
    ("mixer", "target", "message"),
    [
        (T.MixUp(num_classes=3), detections(), "use DetectionMixUp"),
        (T.CutMix(num_classes=3), detections(), "CutMix cannot mix samples that have boxes"),
        (T.DetectionMixUp(), {"mask": torch.ones(16, 16)}, "semantic mask"),
        (T.Mosaic(), 1, "class label"),
        (T.MixUp(), 1, "num_classes"),
        (T.MixUp(num_classes=3), 3, "outside 0 to 2"),
        (T.MixUp(num_classes=3), {"class": 1}, "need a class label"),
    ],
    ids=range(7),
)
def test_targets_that_cannot_be_mixed(mixer, target, message):
    with pytest.raises(gpuaug.InputError, match=message):
        mixer(flat(2), [target] * 2)


def test_blending_needs_one_size():
    with pytest.raises(gpuaug.InputError, match="one size"):
        T.MixUp()([torch.ones(3, 4, 4), torch.ones(3, 4, 5)])


def test_multi_scale_follows_the_step_and_not_the_seed():
    transform = T.MultiScale([4, 6, (8, 10)], every=3)

    def sizes(seed, epoch):
        return [tuple(transform(flat(1), seed=seed, epoch=epoch, step=step).shape[2:]) for step in range(36)]

    first = sizes(seed=0, epoch=0)
    assert set(first) == {(4, 4), (6, 6), (8, 10)}
    assert first[::3] == first[1::3] == first[2::3]
    assert first == sizes(seed=1, epoch=0) != sizes(seed=0, epoch=1)
