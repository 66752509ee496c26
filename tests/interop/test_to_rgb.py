"""CLIP's and open_clip's chains, with their step that converts to RGB."""

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1

import gpuaug
from gpuaug.interop.to_rgb import converts_to_rgb
from tests.loader.helpers import Opened, picture

seen = []


def _convert_image_to_rgb(image):
    seen.append(image)
    return image.convert("RGB")


def anything(image):
    return image if image.mode == "RGB" else image.convert("RGB")


class Converter:
    def __init__(self, mode):
        self.mode = mode

    def __call__(self, image):
        return image.convert(self.mode) if isinstance(image, Image.Image) else image


def test_it_is_known_by_what_it_does():
    assert all(map(converts_to_rgb, [anything, Converter("RGB"), v1.Lambda(lambda x: x.convert("RGB"))]))
    others = [
        _convert_image_to_rgb,
        Converter("L"),
        lambda x: x.convert("L").convert("RGB"),
        lambda x: x.convert("P").convert("RGB"),
        lambda x: x.convert("RGB") if x.width > 9 else None,
        lambda x: x.convert("RGB") if x.mode == "RGB" else x,
        lambda x: x,
    ]
    assert not any(map(converts_to_rgb, others)) and not seen


def clips():
    steps = [v1.Resize(16, v1.InterpolationMode.BICUBIC), v1.CenterCrop(16), anything, v1.ToTensor()]
    return v1.Compose([*steps, v1.Normalize((0.48, 0.46, 0.41), (0.27, 0.26, 0.28))])


def open_clips():
    return pytest.importorskip("open_clip").image_transform(16, is_train=False)


@pytest.mark.parametrize("make", [clips, open_clips])
def test_the_whole_chain_is_ours_and_so_is_the_jpeg(tmp_path, make):
    class Unconverted(Opened):
        def image(self, index):
            return Image.open(self.paths[index])

    for number, mode in enumerate(["RGB", "L", "CMYK", "RGB"]):
        picture(number).convert(mode).save(tmp_path / f"{number}.jpg")
    dataset = Unconverted(sorted(tmp_path.iterdir()), make())
    ((images, _),) = loader = gpuaug.DataLoader(dataset, 4, strict=True)
    expected = torch.stack([dataset[index][0] for index in range(4)])
    torch.testing.assert_close(images, expected, rtol=0, atol=2.5 / 255 / 0.26)
    assert "4 taken over" in str(loader) and "but 2 of 4 images on the CPU before that" in str(loader)
