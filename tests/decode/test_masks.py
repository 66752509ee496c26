"""Mask files keep their values."""

import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import gpuaug
from gpuaug.decode.masks import Legend, MaskFile, decode_mask

VALUES = np.array([[0, 1, 2], [3, 3, 1]], np.uint8)
COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [224, 224, 192]], np.uint8)


def saved(picture, format="PNG", **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def with_palette():
    (picture := Image.fromarray(VALUES)).putpalette(COLOURS.tobytes())
    return picture


def grey_of_four_bits():
    """Pillow cannot write one."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 3, 2, 4, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\x00\x01\x20\x00\x33\x10"),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (saved(VALUES), VALUES),
        (saved(with_palette()), VALUES),
        (saved(with_palette(), bits=8, transparency=0), VALUES),
        (saved(with_palette(), "BMP"), VALUES),
        (grey_of_four_bits(), VALUES),
        (saved(VALUES > 1), (VALUES > 1).astype(np.uint8)),
        (saved(VALUES[..., None].repeat(3, axis=2)), VALUES),
        (saved(VALUES * np.uint16(20_000)), VALUES * np.int32(20_000)),
        (saved(VALUES * np.int32(-70_000), "TIFF"), VALUES * np.int32(-70_000)),
        (saved(VALUES * np.float32(0.5), "TIFF"), VALUES * np.float32(0.5)),
    ],
    ids=[
        "grey",
        "palette",
        "8-bit palette",
        "bmp",
        "4 bits",
        "1 bit",
        "grey rgb",
        "16 bits",
        "32 bits",
        "float",
    ],
)
def test_values_are_kept(data, expected):
    np.testing.assert_array_equal(decode_mask(gpuaug.read(data)), expected, strict=True)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_mask_turns_like_an_image(format):
    (exif := Image.Exif())[0x0112] = 6
    data = saved(VALUES, format, exif=exif)
    assert np.array_equal(decode_mask(gpuaug.read(data)), np.rot90(VALUES, -1))
    assert np.array_equal(decode_mask(gpuaug.read(data, exif=False)), VALUES)


@pytest.mark.parametrize("picture", [COLOURS[VALUES], with_palette()], ids=["rgb", "palette"])
def test_a_legend_of_colours(picture):
    legend = Legend({tuple(colour): 10 * number for number, colour in enumerate(COLOURS.tolist())})
    assert np.array_equal(pickle.loads(pickle.dumps(MaskFile(saved(picture), legend))).decode(), VALUES * 10)
    with pytest.raises(gpuaug.ImageError, match=r"colour \(128, 0, 0\)"):
        MaskFile(saved(picture), Legend({(0, 0, 0): 0})).decode()


def test_a_legend_of_values():
    assert MaskFile(saved(VALUES), Legend({3: 0, 1: 300}, other=-1)).decode().tolist() == [
        [-1, 300, -1],
        [0, 0, 300],
    ]


@pytest.mark.parametrize(
    ("data", "limits", "words"),
    [
        (saved(COLOURS[VALUES]), {}, "in colour"),
        (saved(VALUES)[:-14], {}, "truncated"),
        (saved(VALUES), {"max_pixels": 5}, "max_pixels=5"),
        (b"no picture", {}, "not a JPEG"),
    ],
    ids=["colour", "truncated", "large", "text"],
)
def test_refusals_name_the_file(tmp_path, data, limits, words):
    (path := tmp_path / "mask.png").write_bytes(data)
    with pytest.raises(gpuaug.ImageError, match=rf"mask\.png.*{words}"):
        decode_mask(gpuaug.read(path, **limits))
