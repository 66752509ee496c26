"""In place of Pillow, gpuaug gives exactly what `Image.open(...).convert("RGB")` gives."""

import numpy as np
import pytest
import torch
from torchvision import datasets
from torchvision.transforms import v2

import gpuaug
from gpuaug.decode import in_place_of_pillow, probe
from tests.decode.samples import by_pillow, encode, hwc, picture

RAMP = np.arange(40 * 56).reshape(40, 56)
CLEAR = np.dstack([picture(), (RAMP % 256).astype(np.uint8)])
FILES = {
    "16.png": encode(RAMP.astype(np.uint16), "PNG"),
    "16.tif": encode(RAMP.astype(np.uint16), "TIFF"),
    "16.pgm": encode(RAMP.astype(np.uint16), "PPM"),
    "32.tif": encode(RAMP.astype(np.int32) - 100, "TIFF"),
    "float.tif": encode(RAMP.astype(np.float32) / 3 - 9, "TIFF"),
    "turned.tif": encode(picture(56, 40), "TIFF", orientation=6),
    "not_turned.png": encode(picture(), "PNG", orientation=6),
    "alpha.png": encode(CLEAR, "PNG"),
    "alpha.tif": encode(CLEAR, "TIFF"),
    "alpha.webp": encode(CLEAR, "WEBP", lossless=True, exact=True),
    "grey_alpha.png": encode(CLEAR, "PNG", mode="LA"),
    "palette.png": encode(picture(), "PNG", mode="P", transparency=100),
}


@pytest.mark.parametrize("name", FILES)
def test_one_file(name, decoder):
    image = in_place_of_pillow(FILES[name])
    np.testing.assert_array_equal(hwc(image.decode()), by_pillow(FILES[name]))
    if name != "turned.tif":  # decoders give the stored image
        np.testing.assert_array_equal(hwc(*decoder.decode([probe(image)])), by_pillow(FILES[name]))


def test_an_image_folder_gives_what_torch_gives(tmp_path):
    (tmp_path / "class").mkdir()
    for name, data in FILES.items():
        (tmp_path / "class" / name).write_bytes(data)
    dataset = datasets.ImageFolder(tmp_path, v2.Compose([v2.CenterCrop(36), v2.PILToTensor()]))
    expected, _ = next(iter(torch.utils.data.DataLoader(dataset, len(FILES))))
    loader = gpuaug.DataLoader(dataset, len(FILES), cache="1MB", strict=True)
    for _ in range(2):
        ((images, _),) = loader
        assert torch.equal(images.cpu(), expected)
