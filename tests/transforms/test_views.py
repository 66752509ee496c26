"""Several views of each image."""

import copy
import pickle

import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from tests.loader.helpers import assert_same
from tests.transforms.helpers import detections, levels, noise, planned

FLIP = T.RandomHorizontalFlip(1)
LOCAL = T.Compose([T.RandomResizedCrop(6), T.RandomRotate(20), T.ColorJitter(0.4, 0.4)])


def scenes(count=3):
    images = noise(count, 3, 12, 16)
    return images, [
        detections([0, 0, 3, 3], [5, 4, 12, 9 + n % 2], id=n, masks=image[:2] > 0.5)
        for n, image in enumerate(images)
    ]


def test_each_view_is_what_its_chain_gives_alone():
    images, targets = scenes()
    shared, after = [T.Pad((2, 0, 0, 1), 0.5), T.ColorJitter(contrast=(0.5, 0.5))], T.Normalize([0.5], [2])
    chains = [FLIP, [T.CenterCrop(8), T.Resize(5)], FLIP, torch.sqrt]
    views, moved = T.Compose([*shared, T.Views(chains), after])(images, targets)
    assert type(views) is type(moved) is list
    for view, own, chain in zip(views, moved, chains, strict=True):
        steps = chain if isinstance(chain, list) else [chain]
        expected = T.Compose([*shared, *steps, after])(images, targets)
        assert_same((view, own), expected, atol=1e-5)
    assert [target["labels"].tolist() for target in moved[1]] == [[1]] * 3


def test_steps_before_are_drawn_once_and_steps_after_for_each_view():
    images, jitter = noise(4, 3, 8, 8), T.Compose([T.RandomRotate(90), T.RandomGamma((0.5, 2))])
    first, second = T.Compose([jitter, T.Views([[], []])])(images, seed=0)
    assert torch.equal(first, second)
    assert levels(first, T.Compose([jitter])(images, seed=0)) < 0.01
    first, second = T.Compose([T.Views([[]] * 2), jitter])(images, seed=0)
    assert (first - second).abs().amax((1, 2, 3)).min() > 0.05


def test_repeats_of_one_object_draw_as_copies_of_it_do():
    def run(*chains):
        shared = [T.RandomZoomOut(), T.RandomIoUCrop(), T.RandomVerticalFlip()]
        return T.Compose([*shared, T.Views(chains), T.RandomHue(0.2)])(*scenes(), seed=4)

    local = T.Compose([T.RandomIoUCrop(), LOCAL])
    together = run(local, T.Resize((4, 4)), local, local)
    assert_same(together, run(local, T.Resize((4, 4)), copy.deepcopy(local), copy.deepcopy(local)), atol=1e-5)
    assert levels(together[0][0], together[0][2]) > 20


def test_repeats_add_no_stages_even_after_pickling():
    few, many = (pickle.loads(pickle.dumps(T.Views([T.Resize(8), *[LOCAL] * count]))) for count in (1, 8))
    assert len(planned(few, 4, 12, 16)[1].stages) == len(planned(many, 4, 12, 16)[1].stages) > 0


def test_class_labels_stay_single_and_one_image_gives_images():
    views, labels = T.Views([LOCAL, FLIP])(noise(2, 3, 9, 9), torch.tensor([7, 8]))
    assert [view.shape for view in views] == [(2, 3, 6, 6), (2, 3, 9, 9)]
    assert labels.tolist() == [7, 8]
    views, targets = T.Views([[], FLIP])(noise(3, 9, 9), detections([0, 0, 2, 2]))
    assert [view.shape for view in views] == [(3, 9, 9)] * 2
    assert [target["boxes"].tolist() for target in targets] == [[[0, 0, 2, 2]], [[7, 0, 9, 2]]]


def test_a_mixer_takes_partners_from_its_own_view():
    images = torch.eye(3)[..., None, None].repeat(1, 1, 4, 4)
    views, labels = T.Views([T.MixUp(num_classes=3)] * 2)(images, torch.arange(3), seed=0)
    assert not torch.equal(*labels)
    for view, soft in zip(views, labels, strict=True):
        torch.testing.assert_close(view[..., 0, 0], soft)


def test_a_callable_that_works_in_place_spoils_no_other_view():
    images = noise(2, 3, 4, 4)
    blank, kept = T.Compose([torch.square, T.Views([torch.Tensor.zero_, []])])(images)
    assert not blank.any()
    assert levels(kept, images.square()) < 0.01


def test_a_lookalike_is_refused_if_any_view_moves():
    with pytest.raises(gpuaug.InputError, match="'bbox' looks like"):
        T.Views([[], FLIP])(noise(3, 4, 4), {"bbox": [0, 0, 1, 1]})


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: T.Views([]), "a chain for each view"),
        (lambda: T.Views(FLIP), "a chain for each view"),
        (lambda: T.RandomApply([T.Views([FLIP])]), "RandomApply"),
        (lambda: T.Views([T.Views([FLIP])]), "only once"),
        (lambda: T.Compose([T.Views([FLIP]), T.Compose([T.Views([FLIP])])]), "only once"),
        (lambda: T.Views([T.Compose([], mask_fill=1), T.Compose([], mask_fill=2)]), "mask_fill"),
        (lambda: T.Views([T.ToDtype(torch.uint8), FLIP])(noise(3, 2, 2)), "one dtype"),
        (lambda: T.Compose([T.Views([T.Normalize([0], [1])])], dtype=torch.uint8)(noise(3, 2, 2)), "uint8"),
    ],
    ids=range(8),
)
def test_refusals(make, complaint):
    with pytest.raises(gpuaug.ArgumentError, match=complaint):
        make()
