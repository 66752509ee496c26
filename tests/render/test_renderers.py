"""Sizes, layouts and chains that take the renderers down each of their paths."""

import ctypes
import mmap
import random

import numpy as np
import pytest
import torch

from gpuaug import presets
from gpuaug import transforms as T
from tests.render.conftest import Renderer, levels_apart, noise

SLANTED = T.Compose([T.Resize((12, 19)), T.RandomRotate(30, fill=80), T.RandomHue(0.2)])
UPRIGHT = T.Compose(
    [T.Resize((12, 19)), T.RandomTranslate(0.2, fill=80), T.RandomHorizontalFlip(), T.RandomHue(0.2)]
)


def random_chain(seed):
    chooser = random.Random(seed)

    def fill():
        return chooser.choice([0, 114, (250, 20, 90), "edge"])

    steps = [
        lambda: T.Resize(
            (chooser.randint(2, 20), chooser.randint(2, 40)), chooser.choice(["bilinear", "bicubic"])
        ),
        lambda: T.RandomTranslate(0.5, fill()),
        lambda: T.RandomScale((0.3, 2), fill()),
        lambda: T.RandomRotate(180, fill(), p=0.7),
        lambda: T.RandomShear(20, fill()),
        lambda: T.RandomPerspective(0.5, p=0.8),
        lambda: T.Letterbox(chooser.randint(4, 20), fill()),
        lambda: T.Mosaic(16, scale=(0.7, 1.3)),
        lambda: T.RandomVerticalFlip(),
        lambda: T.RandomErasing(),
        lambda: T.RandomExposure((0.5, 1)),
        lambda: T.ColorJitter(0.3, 0.3),
    ]
    return T.Compose([chooser.choice(steps)() for _ in range(chooser.randint(2, 5))])


def test_random_chains(renderer, truth):
    for seed in range(5 if renderer.is_interpreted else 30):
        chain, images = random_chain(seed), noise((17, 35), (21, 14), seed=seed)
        assert levels_apart(renderer(chain, images, seed=seed), truth(chain, images, seed=seed)) < 0.2, chain


@pytest.mark.parametrize("chain", [UPRIGHT, SLANTED], ids=["upright", "slanted"])
class TestLayouts:
    def test_sources_of_any_strides_and_dtypes_in_one_batch(self, chain, renderer, truth):
        (image,) = noise((26, 70))
        images = [
            image,
            image.contiguous(),
            image.contiguous()[:, ::2, 1::3],
            image / 255,
            image.contiguous().half() / 255,
            image[:1],
        ]
        assert levels_apart(renderer(chain, images), truth(chain, images)) < 0.1

    @pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
    @pytest.mark.parametrize(
        ("dtype", "levels"), [(torch.uint8, 0.55), (torch.float16, 0.2), (torch.bfloat16, 1.05)]
    )
    def test_output_dtypes_and_formats(self, chain, dtype, levels, memory_format, renderer, truth):
        images = noise((9, 20), (10, 15))
        drawn = renderer(chain, images, dtype=dtype, memory_format=memory_format)
        assert drawn.dtype == dtype and drawn.is_contiguous(memory_format=memory_format)
        assert levels_apart(drawn / (255 if dtype == torch.uint8 else 1), truth(chain, images)) < levels

    def test_grey_stays_one_channel(self, chain, renderer, truth):
        images = [image[:1] for image in noise((9, 20), (10, 15))]
        drawn = renderer(chain, images, memory_format=torch.channels_last)
        assert drawn.shape == (2, 1, 12, 19)
        assert levels_apart(drawn, truth(chain, images)) < 0.1


@pytest.mark.parametrize("angle", [0, 25])
def test_a_strong_shrink_is_antialiased(angle, renderer, truth):
    chain, images = T.Compose([T.Resize((6, 16)), T.RandomRotate((angle, angle))]), noise((45, 83))
    drawn = renderer(chain, images)
    assert levels_apart(drawn, truth(chain, images)) < 0.1
    assert drawn[..., 2:4, 6:10].std() < 0.06  # the noise itself has 0.29


@pytest.mark.parametrize(
    "other",
    [("numba", "cpu"), pytest.param(("triton", "cuda"), marks=pytest.mark.gpu)],
    ids=lambda other: other[0],
)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("preset", [presets.tiny_yolo, presets.yolo, presets.darknet, presets.imagenet_train])
def test_full_size_batches_match_kornia(preset, memory_format, other):
    images = noise((375, 500), (1203, 801))
    drawn = Renderer(*other)(preset(), images, memory_format=memory_format)
    assert levels_apart(drawn, Renderer("kornia")(preset(), images)) < 1


def test_the_cpu_kernel_reads_nothing_past_its_image():
    """Each image ends where an unreadable page begins, and starts where one ends."""
    if not hasattr(mmap, "PROT_READ"):
        pytest.skip("needs mprotect")
    memory = np.frombuffer(mmap.mmap(-1, 5 * mmap.PAGESIZE), np.uint8)
    for page in (0, 4):
        address = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    block = torch.from_numpy(memory[mmap.PAGESIZE : 4 * mmap.PAGESIZE]).random_(0, 256)
    for image in (block.view(-1, 64, 3).permute(2, 0, 1), block.view(3, -1, 64)):
        for chain in (UPRIGHT, SLANTED, T.RandomHorizontalFlip(1), T.RandomRotate((180.5, 180.5), "edge")):
            assert levels_apart(Renderer("numba")(chain, [image]), Renderer("kornia")(chain, [image])) < 0.1


@pytest.mark.parametrize("size", [(7, 9), (45, 70)])
def test_white_stays_exactly_one(renderer, size):
    white = torch.full((1, 3, 23, 31), 255, dtype=torch.uint8)
    assert (renderer(T.Resize(size), white) == 1).all()
