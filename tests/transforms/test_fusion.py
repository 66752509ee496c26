"""Fusing never changes the meaning, and what should be one pass is."""

from pathlib import Path

import kornia.augmentation as K
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaug import presets
from gpuaug import transforms as T
from tests.transforms.helpers import bounds_of, levels, noise, pass_count, planned, smooth


def shift(x, y, **options):
    return T.RandomTranslate(((x, x), (y, y)), **options)


def in_turn(steps, images):
    for step in steps:
        images = step(images, seed=0)
    return images


# With one resampling at most there is no repeated blur, so fused and in turn must agree to the last pixel.
WHOLE_PIXEL_STEPS = [
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
    T.RandomRotate((180, 180)),
    T.RandomQuarterTurn((1, 1)),
    T.RandomTranspose(1),
    T.CenterCrop((12, 20)),
    T.CenterCrop((22, 10)),
    T.Pad((2, 0, 1, 3), (0.1, 0.9, 0.5)),
    T.Pad(2, padding_mode="edge"),
    T.Pad(3, padding_mode="reflect"),
    T.RandomEdgeJitter((-0.2, -0.2), fill="edge"),
    T.RandomEdgeJitter((0.1, 0.1)),
    T.RandomHue((0.3, 0.3)),
    T.RandomSaturation((1.7, 1.7)),
    T.RandomSaturation((0.4, 0.4)),
    T.RandomExposure((1.5, 1.5)),
    T.RandomGamma((0.6, 0.6)),
    T.RandomGrayscale(1),
    T.ColorJitter(contrast=(1.5, 1.5)),
    T.Compose([K.RandomBoxBlur(p=1)]),
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(WHOLE_PIXEL_STEPS), min_size=2, max_size=5))
def test_a_chain_is_its_steps_in_turn(steps):
    images = noise(1, 3, 16, 18)
    assert levels(T.Compose(steps)(images), in_turn(steps, images)) < 0.1


@pytest.mark.parametrize(
    "steps",
    [
        [T.CenterCrop(12), T.Resize((31, 29)), T.RandomHorizontalFlip(1), T.Pad(2, 0.5)],
        [T.RandomVerticalFlip(1), T.CenterCrop(20), T.Resize(7)],
        [T.Resize((9, 11), "nearest"), T.Resize((23, 20))],
        [T.Resize((9, 11)), T.Resize((23, 20), "nearest")],
        [T.Resize((9, 11), "nearest-exact"), T.Resize((23, 20), "nearest-exact")],
        [T.Resize((9, 11), "bicubic"), T.RandomRotate((30, 30))],
        [T.RandomScale((0.7, 0.7), fill=90), T.RandomRotation((20, 20))],
        [T.RandomRotate((30, 30), fill=200), shift(0.25, 0, fill="edge")],
    ],
    ids=range(8),
)
def test_one_resampling_or_unlike_filters_are_exact(steps):
    images = noise(1, 3, 24, 32)
    assert levels(T.Compose(steps)(images), in_turn(steps, images)) < 0.1


def test_repeated_resampling_differs_only_by_blur():
    steps = [
        T.Resize((60, 70)),
        T.RandomRotate((20, 20), fill=255),
        T.RandomScale((0.8, 0.8), fill=255),
        T.RandomShear(((10, 10), (0, 0)), fill=255),
    ]
    images = smooth(1, 50, 64) * 0.8
    fused, stepped = T.Compose(steps)(images), in_turn(steps, images)
    is_fill = (fused > 0.99).float()
    on_rim = F.max_pool2d(is_fill, 5, 1, 2) + F.max_pool2d(-is_fill, 5, 1, 2) > 0
    assert on_rim.float().mean() < 0.3
    assert levels(fused[~on_rim], stepped[~on_rim]) < 3


@pytest.mark.parametrize(
    "steps",
    [
        [T.CenterCrop(8), T.RandomScale((0.4, 0.4))],
        [T.CenterCrop(8), T.Resize(37)],
        [T.CenterCrop(8), T.Pad(6), T.RandomRotate(45)],
        [T.CenterCrop(8), T.RandomScale((0.4, 0.4), fill="edge")],
        [T.RandomScale((3, 3)), T.RandomScale((0.3, 0.3))],
        [T.CenterCrop(8), T.Mosaic(scale=(0.5, 0.5))],
    ],
    ids=range(6),
)
def test_what_was_cut_off_never_returns(steps):
    images = torch.zeros(4, 3, 24, 24)
    images[:, 0] = 1
    images[:, :, 8:16, 8:16] = torch.tensor([0.0, 1, 0])[:, None, None]
    red, green, _ = T.Compose(steps)(images, seed=0).amax((0, 2, 3))
    assert red < 1e-4
    assert green > 0.99


def zoom(factor, **options):
    return T.RandomScale((factor, factor), **options)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize((7, 7)), T.Resize((56, 56))],
        [T.Resize((24, 32)), T.Resize((36, 48))],
        [T.Resize((48, 8)), T.Resize((48, 64))],
        [T.Resize((48, 8)), T.RandomQuarterTurn((1, 1)), T.Resize((32, 48))],
        [T.Resize(8, "bicubic"), T.Resize(40, "bicubic")],
        [T.Resize(8, antialias=False), T.Resize(40)],
        [T.Resize(12), T.RandomHorizontalFlip(1), T.Normalize([0.5], [1]), T.CenterCrop(8), T.Resize(40)],
        [zoom(0.25), zoom(4)],
        [T.Letterbox(12, fill=200), T.RandomAffine((20, 20), scale=(3, 3), interpolation="bilinear")],
        [T.Resize(8), T.Mosaic(64, center=(0.5, 0.5))],
        [T.Mosaic(16, center=(0.5, 0.5)), T.Resize(64)],
        [T.Resize(8), T.Views([T.Resize(40)])],
    ],
    ids=range(12),
)
def test_detail_that_was_thrown_away_never_returns(steps):
    images = noise(1, 3, 48, 64)
    fused, stepped = T.Compose(steps)(images)[0], in_turn(steps, images)[0]
    assert levels(fused, stepped) < 0.1


def test_small_enlargements_add_up():
    steps, images = [T.Resize(8), *(T.Resize(round(8 * 1.2**n)) for n in range(1, 11))], noise(1, 3, 48, 48)
    assert T.Compose(steps)(images).std() < 1.7 * T.Resize(8)(images).std() < images.std() / 3


def test_only_the_samples_that_would_regain_detail_pay_for_a_pass():
    plan, program = planned(T.Compose([T.Resize((15, 20)), T.RandomScale((1, 1.5))]), 32, 30, 40)
    (extra,) = program.stages
    assert 0 < len(extra) == (plan.trace.total_matrix()[:, 0, 0] > 1.25 / 2).sum() < 32
    large_photos = planned(presets.tiny_yolo(), 200, 3000, 4000)[1]
    assert not large_photos.stages


def test_colour_reaches_earlier_fill_but_not_later_fill():
    steps = [shift(0.25, 0, fill=100), T.RandomExposure((2, 2)), shift(0, 0.25, fill=100)]
    result = T.Compose(steps)(torch.full((3, 8, 8), 10, dtype=torch.uint8))[0] * 255
    assert [round(float(result[y, x])) for y, x in [(0, 0), (0, 7), (7, 0), (7, 7)]] == [100, 100, 200, 20]


def test_edge_fill_repeats_the_outermost_pixels():
    images = noise(1, 3, 8, 12)
    expected = F.pad(images, (3, 0, 0, 2), mode="replicate")[..., 2:, :12]
    assert levels(shift(0.25, -0.25, fill="edge")(images), expected) < 0.01


def test_one_of_chooses_for_each_sample_by_weight():
    choices = [T.RandomExposure((factor, factor)) for factor in (2, 3, 4)]
    results = T.OneOf(choices, [3, 0, 1], p=0.8)(torch.full((2000, 1, 1, 1), 0.1), seed=0)
    shares = (results * 10).round().long().flatten().bincount(minlength=5)[1:] / 2000
    assert shares.tolist() == pytest.approx([0.2, 0.6, 0, 0.2], abs=0.03)
    assert shares[2] == 0


def test_random_apply_gives_all_steps_or_none():
    steps, images = [T.Resize((5, 7)), T.RandomGamma((2, 2)), K.RandomInvert(p=1)], noise(12, 3, 9, 9)
    results, applied = T.RandomApply(steps)(images, seed=0), T.Compose(steps)(images)
    assert {result.shape for result in results} == {(3, 9, 9), (3, 5, 7)}
    for result, plain, changed in zip(results, images, applied, strict=True):
        assert levels(result, plain if result.shape == plain.shape else changed) < 0.01


def test_a_samples_result_does_not_depend_on_its_batch():
    warps = T.OneOf([T.RandomPerspective(p=1), T.RandomAffine(20), T.RandomShear(10, fill="edge")])
    erasing = T.RandomErasing(value="random")
    chain = T.Compose([T.RandomResizedCrop(12), warps, T.ColorJitter(0.4, 0.4, 0.4, 0.1), erasing])
    images = [noise(3, 14 + index, 22 - index, seed=index) for index in range(7)]
    whole = chain(images, seed=3)
    for count in (1, 2, 5):
        assert levels(chain(images[:count], seed=3), whole[:count]) < 0.01


GEOMETRY = [T.RandomTranslate(0.1), T.RandomRotate(20), T.RandomScale((0.5, 1)), T.RandomShear(5)]
ONE_PASS_PRESETS = ["tiny_yolo", "darknet", "yolo", "letterbox_eval", "imagenet_train", "imagenet_eval"]
ONE_PASS = {
    **{name: getattr(presets, name)(32) for name in ONE_PASS_PRESETS},
    "ours": T.Compose([T.RandomEdgeJitter(), T.Letterbox(32), *GEOMETRY, T.RandomVerticalFlip()]),
    "perspective": T.Compose([T.Letterbox(32), T.RandomPerspective(), *GEOMETRY, T.RandomPerspective()]),
    "zoom out": T.Compose([T.RandomHSV(), T.RandomZoomOut(), T.RandomResizedCrop(16), T.RandomErasing()]),
    "mosaic": T.Compose([*GEOMETRY, T.Mosaic(32), *GEOMETRY, T.RandomGamma((0.5, 2)), T.CutMix()]),
    "choices": T.Compose([T.OneOf(GEOMETRY), T.RandomApply([T.Compose(GEOMETRY), T.RandomGrayscale()])]),
    "never shrunk": T.Compose([T.Resize(45), T.RandomRotate(20), T.RandomScale((2, 3)), T.Resize(99)]),
    "turns, holes, padding": T.Compose(
        [T.RandomResize(8, 20), T.RandomQuarterTurn(), T.RandomTranspose(), T.CoarseDropout(), T.PadBatch()]
    ),
    "edge": T.Compose([T.Resize(20), T.RandomTranslate(0.2, "edge"), T.RandomScale((0.5, 1), "edge")]),
    "kornia": T.Compose(
        [K.RandomResizedCrop((20, 20)), K.RandomAffine(20), K.RandomPerspective(), K.RandomHorizontalFlip()]
    ),
    "kornia, resized last": T.Compose([K.RandomRotation(20), K.Resize((12, 12), align_corners=False)]),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_one_pass(name):
    assert pass_count(ONE_PASS[name]) == 1


@pytest.mark.parametrize(
    "step",
    [
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.RandomRotation(10),
        K.RandomGaussianBlur(3, (1, 1), p=1),
        T.MixUp(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_two_passes(step):
    assert pass_count(T.Compose([T.Resize(16), step, T.RandomHorizontalFlip()])) == 2


def test_the_documented_transform():
    page = (Path(__file__).parents[2] / "docs" / "transforms.md").read_text(encoding="utf-8")
    namespace = {}
    exec(page.split("## Your own transform")[1].split("```python")[1].split("```")[0], namespace)
    chain = T.Compose(
        [T.Resize(20), namespace["RandomSqueeze"]((0.5, 0.5), fill=255), T.RandomVerticalFlip()]
    )
    image, target = chain(torch.zeros(3, 8, 8), {"boxes": [[0, 0, 8, 8]]})
    assert target["boxes"].tolist() == [bounds_of(image[0] < 0.5).tolist()] == [[5, 0, 15, 20]]
    assert pass_count(chain) == 1


class RandomStretch(T.GeometricTransform):
    """A user's own transform, which also changes the size."""

    def output_size(self, width, height):
        return 2 * width, height

    def matrix(self, width, height, draws):
        return T.affine_matrix(scale=(2, 1), translate=(np.rint(draws.uniform(0, 3)), 0))


def test_a_users_transform_fuses_and_moves_boxes():
    chain = T.Compose([T.Resize((8, 8)), RandomStretch(fill=255)])
    images, targets = chain(torch.zeros(16, 3, 4, 4), [{"boxes": [[0, 1, 2, 3]]}] * 16, seed=0)
    shifts = images[:, 0, 0].sum(1).round().tolist()
    assert set(shifts) == {0, 1, 2, 3}
    assert [target["boxes"].tolist() for target in targets] == [[[x, 2, x + 8, 6]] for x in shifts]
    assert pass_count(T.Compose([RandomStretch(), T.Resize((8, 8))])) == 1
