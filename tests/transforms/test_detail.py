"""Blur, sharpness, noise, CLAHE and JPEG against independent references, in Kornia's and in the fast form."""

import io
import pickle

import cv2
import kornia
import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy import ndimage, stats
from torchvision import transforms as v1
from torchvision.transforms import v2

import gpuaug
from gpuaug import transforms as T
from gpuaug.plan.program import Pass, Patches
from gpuaug.transforms import _neighbours as neighbours
from tests.transforms.helpers import levels, noise, pass_count, planned, share_differing, smooth, to_bytes

STEPS = {
    "gaussian": T.GaussianBlur((9, 5), (0.1, 3)),
    "noise": T.GaussianNoise(0.05, 0.2),
    "sharpness": T.RandomAdjustSharpness(2.5, p=0.8),
    "motion": T.RandomMotionBlur((1, 7), p=0.8),
    "median": T.RandomMedianBlur((1, 7)),
    "clahe": T.RandomCLAHE((1, 60), (2, 3), p=0.8),
    "jpeg": T.RandomJPEG((1, 100), p=0.8),
    "remap": T.RandomElasticDistortion((0, 0.1), 0.3, fill=70, p=0.8),
    "erasing": T.RandomErasing(0.8, value="random"),
}
every_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
SIZES = ((16, 32), (33, 70), (1, 1), (2, 19), (17, 3), (16, 32), (21, 16))


@pytest.fixture(params=["kornia", "fused"])
def run(request):
    return lambda step, images, seed=0: T.Compose([step], backend=request.param)(images, seed=seed)


def textured(count, height, width):
    """Like a photo: gradients with some grain, in 8 bits."""
    return to_bytes(0.9 * smooth(count, height, width) + 0.1 * noise(count, 1, height, width)) / 255


def array(image):
    return np.ascontiguousarray(to_bytes(image).permute(1, 2, 0).numpy())


def tensor(pixels):
    return torch.from_numpy(np.atleast_3d(np.array(pixels))).permute(2, 0, 1) / 255


def mean_levels(actual, expected):
    return float((actual - expected).abs().mean()) * 255


@every_step
@pytest.mark.parametrize("channels", [1, 3])
def test_the_fast_form_gives_kornias_result_at_any_size(step, channels):
    images = [noise(channels, *size, seed=seed) for seed, size in enumerate(SIZES)]
    fast, eager = (T.Compose([step], backend=backend)(images, seed=1) for backend in ("fused", "kornia"))
    # Where a value is rounded to a level, the last bit can decide.
    allowed = 0.002 if step in (STEPS["clahe"], STEPS["jpeg"]) else 0
    assert (
        share_differing(*(torch.cat([one.flatten() for one in form]) for form in (fast, eager)), 0.01)
        <= allowed
    )
    assert max(map(levels, fast, images)) > 10


@every_step
def test_a_sample_does_not_depend_on_the_rest_of_its_batch(step, run):
    images = [noise(3, *size, seed=seed) for seed, size in enumerate(SIZES)]
    assert levels(run(step, images)[0], run(step, images[:1])[0]) < 0.01
    assert levels(run(step, images)[0], run(step, [images[0]] * 3)[0]) < 0.01


class AsBytes(T.Transform):
    def _plan(self, plan, draws):
        plan.settle(as_bytes=True)


@every_step
def test_images_that_lie_in_several_buffers_or_as_bytes(step, run):
    images = [to_bytes(noise(3, *size, seed=seed)) for seed, size in enumerate(SIZES)]
    scattered = T.Compose([T.OneOf([AsBytes(), torch.clone, T.ToImage()]), step])
    assert max(map(levels, run(scattered, images), run(T.Compose([T.ToImage(), step]), images))) < 0.01


@pytest.mark.parametrize("name", ["gaussian", "noise", "sharpness", "median", "jpeg"])
def test_a_batch_over_the_budget_is_worked_on_in_parts(name, monkeypatch):
    images, chain = [noise(3, *size) for size in SIZES], T.Compose([STEPS[name]], backend="kornia")
    whole = chain(images, seed=0)
    monkeypatch.setattr("gpuaug.render.eager.effects._CHUNK_PIXELS_CPU", 1100)
    assert max(map(levels, chain(images, seed=0), whole)) < 0.01


@every_step
def test_it_is_planned_as_plain_data_for_just_the_samples_that_drew_it(step):
    assert not step._depends_on_batch()
    program = pickle.loads(pickle.dumps(planned(T.RandomApply([step], p=0.25), 64, 20, 20)[1]))
    *passes, operation = program.stages
    count = len(operation.size if isinstance(operation, Patches) else operation.samples)
    assert 4 < count < 28 and all(isinstance(job, Pass) and len(job) == count for job in passes)


@pytest.mark.parametrize("name", ["gaussian", "noise", "sharpness", "median", "erasing"])
def test_gradients_reach_images_of_different_sizes(name):
    values = torch.linspace(0.4, 0.5, 35, dtype=torch.float64)[noise(35).argsort()]
    images = [values[:20].view(1, 4, 5).requires_grad_(), values[20:].view(1, 5, 3).requires_grad_()]
    assert torch.autograd.gradcheck(lambda *given: tuple(STEPS[name](given, seed=0)), images, fast_mode=True)


@pytest.mark.parametrize(
    "step",
    [
        v2.GaussianBlur((7, 3), 1.3),
        v1.GaussianBlur(23, (0.4, 0.4)),
        v2.RandomAdjustSharpness(0, p=1),
        v1.RandomAdjustSharpness(3.5, p=1),
        v2.GaussianNoise(0.3, 0),
        v2.GaussianNoise(-0.3, 0, clip=False),
    ],
    ids=repr,
)
def test_pixels_are_torchvisions(step, run):
    images = noise(2, 3, 13, 37)
    assert levels(run(step, images), step(images)) < 0.01


def test_sharpness_is_pillows_and_kornias_for_each_samples_own_factor(run):
    class Sharpen(T.Transform):
        def _plan(self, plan, draws):
            neighbours.sharpen(plan, factors)

    factors, images = np.array([0.1, 1.0, 1.9]), noise(3, 3, 9, 20)
    results = run(Sharpen(), images)
    assert levels(results, kornia.enhance.sharpness(images, torch.from_numpy(factors))) < 0.01
    for image, factor, result in zip(images, factors, results, strict=True):
        assert (
            levels(result, tensor(ImageEnhance.Sharpness(Image.fromarray(array(image))).enhance(factor)))
            < 1.5
        )


def impulses(count, side):
    images = torch.zeros(count, 1, side, side)
    images[..., side // 2, side // 2] = 1
    return images


def test_sigma_is_drawn_as_torchvision_draws_it():
    step, images = v2.GaussianBlur(5, (0.5, 2)), impulses(400, 9)
    torch.manual_seed(0)
    ours, theirs = T.Compose([step])(images, seed=0), torch.stack([step(image) for image in images])
    assert stats.ks_2samp(ours[:, 0, 4, 4], theirs[:, 0, 4, 4]).pvalue > 0.01


def test_noise_is_normal_and_unrelated_along_every_axis(run):
    values = run(T.GaussianNoise(0.5, 2, clip=False), torch.zeros(4, 3, 100, 100)).numpy()
    assert stats.kstest(values.ravel(), "norm", (0.5, 2)).pvalue > 0.01
    assert 3.8 < np.abs(values - 0.5).max() / 2 < 4.5
    for shift in ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (0, 0, 1, 1), (0, 0, 0, 16)):
        assert abs(np.corrcoef(values.ravel(), np.roll(values, shift, range(4)).ravel())[0, 1]) < 0.012
    # Rows and columns each have a key, which a weak hash would show at the corners of rectangles.
    signs = np.sign(values - 0.5)
    assert (
        abs((signs[..., 1:, 1:] * signs[..., :-1, 1:] * signs[..., 1:, :-1] * signs[..., :-1, :-1]).mean())
        < 0.012
    )


def test_motion_blur_is_a_centred_line(run):
    assert levels(run(T.RandomMotionBlur(1), noise(4, 3, 5, 5)), noise(4, 3, 5, 5)) < 0.01
    images = noise(1, 3, 12, 20)
    for degrees, size in ((0, (5, 1)), (90, (1, 5))):
        expected = cv2.blur(images[0].permute(1, 2, 0).numpy(), size)
        actual = run(T.RandomMotionBlur(5, (degrees, degrees)), images)[0]
        assert levels(actual, torch.from_numpy(expected).permute(2, 0, 1)) < 0.01
    line = run(T.RandomMotionBlur(9, (45, 45)), impulses(1, 19))[0, 0]
    assert line[7, 11] > 0.05 and line[7, 7] == 0  # up and to the right
    assert levels(line, line.flip(0, 1)) < 0.01 and line.sum() == pytest.approx(1)


@pytest.mark.parametrize("side", [3, 5, 7, 11])
def test_the_median_is_scipys(side, run):
    images = noise(1, 3, 9, 70)
    expected = ndimage.median_filter(images.numpy(), (1, 1, side, side), mode="nearest")
    assert torch.equal(run(T.RandomMedianBlur(side), images), torch.from_numpy(expected))


def test_every_odd_side_and_every_quality_is_as_likely():
    sides = planned(T.RandomMedianBlur((3, 7)), 900, 4, 4)[1].stages[-1].function.side
    qualities = planned(T.RandomJPEG((98, 100)), 900, 4, 4)[1].stages[-1].function.quality
    for drawn, expected in ((sides, [3, 5, 7]), (qualities, [98, 99, 100])):
        values, counts = np.unique(drawn, return_counts=True)
        assert values.tolist() == expected and counts.min() > 250


@pytest.mark.parametrize("grid", [(4, 3), (1, 1), (8, 2)])
def test_clahe_is_kornias_on_the_lightness(grid, run):
    images = textured(2, 40, 54)
    lab = kornia.color.rgb_to_lab(images)
    lab[:, :1] = 100 * kornia.enhance.equalize_clahe((lab[:, :1] * 2.55).round() / 255, 3.0, grid)
    assert share_differing(run(T.RandomCLAHE(3, grid), images), kornia.color.lab_to_rgb(lab), 0.05) < 0.002


@pytest.mark.parametrize("size", [(64, 96), (64, 99), (61, 99)])
def test_clahe_is_near_opencvs(size, run):
    image = textured(1, *size)[0, :1]
    actual, opencv = run(T.RandomCLAHE(4, (2, 3)), image), cv2.createCLAHE(4.0, (3, 2))
    expected = tensor(opencv.apply(array(image)))
    assert mean_levels(actual, expected) < 1.2 < 10 < mean_levels(image, expected)
    if size == (64, 96):  # OpenCV blends the tiles half a pixel off centre, which turning the image cancels
        turned = tensor(opencv.apply(array(image.flip(1, 2)))).flip(1, 2)
        assert levels(actual, (expected + turned) / 2) < 1.5


def test_jpeg_is_kornias_at_every_quality(run):
    class EveryQuality(T.Transform):
        def _plan(self, plan, draws):
            neighbours.compress(plan, np.arange(1, 101))

    images = noise(100, 3, 15, 20)
    expected = kornia.enhance.jpeg_codec_differentiable(images, torch.arange(1.0, 101))
    assert ((run(EveryQuality(), images) - expected).abs().amax((1, 2, 3)) * 255 < 0.02).sum() >= 97


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_nearer_to_a_real_one_than_the_image_is(channels, run):
    image, file = textured(1, 48, 64)[0, :channels], io.BytesIO()
    Image.fromarray(array(image).squeeze()).save(file, "JPEG", quality=20)
    real = tensor(Image.open(file))
    assert mean_levels(run(T.RandomJPEG(20), image), real) < 0.4 * mean_levels(image, real)


def test_erasing_with_noise_takes_no_pass_and_leaves_no_seam(run):
    erasing, resize, images = T.RandomErasing(1, value="random"), T.Resize((7, 9)), noise(4, 3, 20, 30)
    assert pass_count(T.Compose([resize, erasing, T.RandomHorizontalFlip()])) == 1
    in_turn = resize(run(T.Compose([erasing]), images))
    assert levels(run(T.Compose([erasing, resize]), images), in_turn) < 0.01


@pytest.mark.parametrize("name", ["clahe", "jpeg"])
def test_values_out_of_range_are_clamped_and_normalised_ones_refused(name, run):
    images = noise(3, 3, 8, 8) * 3 - 1
    images[0, 0, 0, 0] = torch.nan
    step = type(STEPS[name])()
    assert levels(run(step, images), run(step, images.nan_to_num(0).clamp(0, 1))) < 0.01
    with pytest.raises(gpuaug.InputError, match=f"{name.upper()}.* before Normalize"):
        run(T.Compose([T.Normalize([0.5], [0.5]), step]), images)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.GaussianBlur(4), "kernel_size must be odd"),
        (lambda: T.GaussianBlur((3, 3, 3)), "kernel_size"),
        (lambda: T.GaussianBlur(3, 0), "sigma"),
        (lambda: T.GaussianBlur(3, (2, 1)), "sigma"),
        (lambda: T.GaussianNoise(sigma=-1), "sigma"),
        (lambda: T.RandomAdjustSharpness(-1), "sharpness_factor"),
        (lambda: T.RandomMotionBlur(0), "length"),
        (lambda: T.RandomMedianBlur((3, 6)), "kernel_size must be odd"),
        (lambda: T.RandomMedianBlur(101), "kernel_size"),
        (lambda: T.RandomCLAHE(0), "clip_limit"),
        (lambda: T.RandomCLAHE(grid_size=0), "grid_size"),
        (lambda: T.RandomJPEG((0, 50)), "quality"),
        (lambda: T.RandomJPEG(50.5), "quality takes whole numbers"),
    ],
    ids=range(13),
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(gpuaug.ArgumentError, match=message):
        make()
