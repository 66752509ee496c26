"""Images of 16 bits, and of other bands than grey or RGB, in every renderer."""

import ctypes
import mmap

import numpy as np
import pytest
import torch
from scipy import ndimage
from torchvision.transforms import v2

from gpuaug import InputError
from gpuaug import transforms as T
from tests.render.conftest import Renderer, levels_apart
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build


def tiles(bands, *sizes, dtype=np.uint16):
    """Laid out as a decoder leaves them."""
    values = (np.random.default_rng(size).random((*size, bands)) for size in sizes)
    white = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1
    return [torch.from_numpy((each * white).astype(dtype)).permute(2, 0, 1) for each in values]


def unit(image):
    return image.double() / (1 if image.is_floating_point() else torch.iinfo(image.dtype).max)


def chain(bands):
    each = np.linspace(0.1, 0.9, bands)
    return T.Compose(
        [
            T.Resize((7, 18), "bicubic"),
            T.RandomRotate(30, fill=each * 255, p=0.5),
            T.RandomGamma((0.5, 2)),
            T.Normalize(each, each[::-1]),
            T.RandomErasing(0.7, value=each),
        ]
    )


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 19])
def test_any_depths_and_layouts_in_one_batch(bands, renderer, truth):
    if renderer.is_interpreted and bands != 4:
        pytest.skip("slow, and the other tests give it grey, RGB and two bands")
    mixed = [
        *tiles(bands, (11, 40)),
        *tiles(bands, (6, 21), dtype=np.float32),
        *tiles(bands, (9, 20), dtype="u1"),
    ]
    planes = [image.contiguous() for image in mixed]
    expected = truth(chain(bands), mixed)
    assert expected.shape == (3, bands, 7, 18)
    for images in [mixed] if renderer.is_interpreted else [mixed, planes]:
        assert levels_apart(renderer(chain(bands), images), expected) < 0.1


@pytest.mark.parametrize(
    "step",
    [
        T.Compose([T.Resize((9, 20)), T.RandomQuarterTurn(), T.RandomInvert(), T.Resize((8, 17))]),
        T.Compose([T.CenterCrop(12), T.RandomLensDistortion((0.3, 0.3), fill=90)]),
        T.Compose([T.Mosaic(12), T.RandomPerspective(0.4, p=1, fill=9000), T.CoarseDropout(fill=40)]),
        T.Compose([T.Resize((8, 9)), T.RandomErasing(1, value="random"), T.RandomRotate(20, "edge")]),
    ],
    ids=["turned", "bent", "layers", "passes"],
)
def test_layers_and_passes(step, renderer, truth):
    images = tiles(5, (13, 30), (12, 11))
    assert levels_apart(renderer(step, images), truth(step, images)) < 0.02


@pytest.mark.parametrize(("dtype", "levels"), [(torch.uint8, 0.51), (torch.float16, 0.2)])
def test_output_dtypes_and_channels_last(dtype, levels, renderer):
    images = tiles(5, (6, 17), (6, 17))
    drawn = renderer(T.RandomHorizontalFlip(1), images, dtype=dtype, memory_format=torch.channels_last)
    assert drawn.dtype == dtype and drawn.is_contiguous(memory_format=torch.channels_last)
    assert levels_apart(unit(drawn), [unit(image).flip(2) for image in images]) < levels


@pytest.mark.parametrize("bands", [1, 3, 13])
def test_every_16_bit_level_survives(bands, renderer):
    ramp = torch.from_numpy(
        np.arange(65536 - 512, 65536, dtype=np.uint16).reshape(1, 16, 32).repeat(bands, 0)
    )
    (drawn,) = renderer(T.RandomVerticalFlip(1), [ramp])
    assert torch.equal((drawn * 65535).round().int(), ramp.int().flip(1))


@pytest.mark.parametrize("bands", [2, 5])
@pytest.mark.parametrize("name", ["kornia", "numba", "triton"])
def test_blurs_and_noise(name, bands):
    if name == "triton" and (torch.cuda.is_available() or not pytest.importorskip("triton")):
        pytest.skip("needs Triton's interpreter")
    run, images = Renderer(name), tiles(bands, (3, 9), (2, 5))[: 1 if name == "triton" else 2]
    values = [unit(image) for image in images]
    blurred = [v2.functional.gaussian_blur(image, 3, 0.8) for image in values]
    assert levels_apart(run(T.GaussianBlur(3, 0.8), images), blurred) < 0.01
    median = torch.from_numpy(ndimage.median_filter(values[0], (1, 3, 3), mode="nearest"))
    if name != "triton":  # its kernel takes one channel at a time anyway, and is slow in the interpreter
        assert levels_apart(run(T.RandomMedianBlur(3), images[:1]), [median]) < 0.01
    noisy = run(step := T.GaussianNoise(clip=False), images)
    assert levels_apart(noisy, Renderer("kornia")(step, images)) < 0.05
    added = (noisy[0] - values[0]).flatten(1)
    assert 0.07 < added.std() < 0.13 and torch.pdist(added).min() > 0.3  # each band has its own


def test_a_torchvision_chain_has_its_units_for_16_bits():
    (image,) = tiles(4, (12, 15))
    steps = [
        v2.Pad(2, fill=3000),
        v2.ToDtype(torch.float32),
        v2.Normalize([900, 1000, 1100, 1200], [500] * 4),
    ]
    torch.testing.assert_close(T.Compose(steps)(image), v2.Compose(steps)(image.int()), rtol=0, atol=1e-3)


def test_an_albumentations_chain_has_its_units_for_16_bits():
    A = pytest.importorskip("albumentations")
    (image,) = tiles(6, (12, 15))
    pad = A.PadIfNeeded(16, 19, fill=3000)
    for last in (
        A.Normalize([0.1] * 6, np.linspace(0.1, 1, 6).tolist(), 10_000),
        A.ToFloat(10_000),
        A.ToFloat(),
    ):
        theirs = A.Compose([pad, A.HorizontalFlip(p=1), last, A.ToTensorV2()])
        expected = theirs(image=image.permute(1, 2, 0).numpy())["image"]
        torch.testing.assert_close(T.Compose([theirs])(image), expected, rtol=1e-5, atol=1e-4)


def test_16_bits_are_not_rounded_to_8_between_passes():
    ramp = torch.from_numpy(np.arange(4096, dtype=np.uint16).reshape(1, 64, 64))
    assert len(T.RandomAutocontrast(1)(ramp).unique()) == 4096


@pytest.mark.parametrize(
    "step",
    [
        *(
            T.RandomHue(0.1, p=0),
            T.RandomSaturation((0, 2)),
            T.RandomHSV(),
            T.RandomGrayscale(),
            T.Grayscale(),
        ),
        *(T.ColorJitter(contrast=0.1), T.RandomPhotometricDistort(), T.RandomChannelPermutation()),
        *(T.RandomAutocontrast(), T.RandomEqualize(), T.RandomCLAHE(), T.RandomJPEG()),
        *(T.RandAugment(), T.TrivialAugmentWide(), T.AutoAugment(), T.AugMix()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_needs_rgb_says_so(step):
    with pytest.raises(InputError, match=f"^{type(step).__name__}.* needs RGB .* 4 channels"):
        step(tiles(4, (8, 8)))


def test_values_must_fit_the_bands():
    with pytest.raises(InputError, match=r"mean=.* has 3 values, but the images have 13 channels"):
        T.Normalize([0.5] * 3, [0.5] * 3)(tiles(13, (20, 20)))
    with pytest.raises(InputError, match="looks like HWC"):
        T.Resize(8)(torch.zeros(64, 64, 13))
    with pytest.raises(InputError, match=r"\(H, W, C\)"):
        T.Resize(8)(np.zeros((13, 64, 64), np.uint16))


def test_the_cpu_kernel_reads_nothing_past_the_last_band():
    if not hasattr(mmap, "PROT_READ"):
        pytest.skip("needs mprotect")
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint16)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    )
    for bands in (2, 13, 17):
        block = memory[: mmap.PAGESIZE // 2][-9 * 12 * bands :]
        block[:] = np.arange(len(block)) * 31
        image = torch.from_numpy(block).view(9, 12, bands).permute(2, 0, 1)
        for step in (T.Resize((5, 20)), T.RandomHorizontalFlip(1), T.RandomRotate((170, 170), "edge")):
            assert levels_apart(Renderer("numba")(step, [image]), Renderer("kornia")(step, [image])) < 0.01


@needs_cuda_build
@pytest.mark.parametrize("backend", ["fused", "kornia"])
def test_more_bands_take_no_more_launches_and_no_wait(backend):
    if backend == "fused":
        pytest.importorskip("triton")
    steps = [T.RandomResizedCrop(16), T.GaussianBlur(3), T.GaussianNoise(), T.Normalize([0.5], [0.2])]
    transform = T.Compose([*steps, T.RandomErasing(1)], backend=backend, memory_format=torch.channels_last)

    def operations(count, bands):
        with fake_cuda() as watch:
            images = torch.empty(count, bands, 30, 30, dtype=torch.uint16, device="cuda")
            assert transform(images, seed=0).shape == (count, bands, 16, 16)
            return watch.operations

    assert 0 < operations(3, 13) <= operations(3, 3) + 3
    if backend == "fused":
        assert operations(40, 13) == operations(3, 13) == operations(3, 29)
