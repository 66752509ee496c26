import os
import pickle
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from gpuaug.decode import EncodedImage, probe, read
from gpuaug.decode.exif import exif_orientation
from gpuaug.errors import ArgumentError, ImageError, InputError
from tests.decode.samples import by_pillow, encode, hwc, jpeg, picture, probed, with_chunk, with_claimed_size


@pytest.mark.parametrize(
    "wrap",
    [
        bytes,
        bytearray,
        memoryview,
        lambda data: np.frombuffer(data, np.uint8),
        lambda data: torch.tensor(list(data), dtype=torch.uint8),
    ],
)
def test_bytes_in_any_container(wrap):
    data = jpeg()
    image = read(wrap(data))
    assert (image.path, image.size, repr(image)) == (None, (40, 56), f"EncodedImage(<{len(data)} bytes>)")
    np.testing.assert_array_equal(hwc(image.decode()), by_pillow(data))


def test_a_buffer_may_be_reused_after_read():
    buffer = bytearray(jpeg())
    image = read(memoryview(buffer))
    buffer[:] = bytes(len(buffer))
    assert image.size == (40, 56)


@pytest.mark.parametrize("source", [None, 3, [1], picture(), torch.zeros(4), Image.new("RGB", (2, 2))])
def test_other_sources_are_refused(source):
    with pytest.raises(InputError, match="expected a path"):
        read(source)


def test_a_path_is_opened_late_and_pickled_without_its_bytes(tmp_path):
    path = tmp_path / "图 1.jpg"
    image = read(path, exif=False)
    path.write_bytes(jpeg(200, 300, orientation=6))
    assert (image.path, image.size) == (str(path), (200, 300))
    pickled = pickle.dumps(image)
    assert len(pickled) < len(str(path)) + 120
    assert pickle.loads(pickled).size == (200, 300)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not a JPEG"),
        (encode(picture(), "EPS"), "not a JPEG"),
        (jpeg()[:100], "damaged"),
        (jpeg()[:-60], "truncated"),
        (encode(picture(), "PNG")[:-60], "truncated"),
        (jpeg(comment=b"\xff\xd9")[:-60], "truncated"),
        (with_claimed_size(jpeg(), 0, 56), "size of 56x0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(tmp_path, content, reason):
    path = tmp_path / "bad.jpg"
    path.write_bytes(content)
    with pytest.raises(ImageError) as caught:
        probed(path)
    assert caught.value.source == str(path)
    assert reason in caught.value.reason


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "missing.jpg", tmp_path, tmp_path / "pipe", "nul\0.jpg"):
        with pytest.raises(ImageError) as caught:
            probed(path)
        assert caught.value.source == str(path)


def test_pixel_limit():
    assert probed(jpeg(), max_pixels=40 * 56).height == 40
    with pytest.raises(ImageError, match="max_pixels=2,239"):
        probed(jpeg(), max_pixels=40 * 56 - 1)
    with pytest.raises(ImageError, match="max_pixels=100,000,000"):
        probed(with_claimed_size(jpeg(), 12_000, 12_000))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_pillows_own_limit_does_not_apply(monkeypatch, format):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read(encode(picture(), format)).decode().shape == (3, 40, 56)


def test_where_pillow_insists_on_its_limit_the_error_says_so(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(ImageError, match="MAX_IMAGE_PIXELS"):
        read(encode(picture(), "TIFF")).decode()


def test_byte_limit(tmp_path):
    with open(tmp_path / "huge.jpg", "wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(ImageError, match="max_bytes"):
        probed(tmp_path / "huge.jpg")
    with pytest.raises(ImageError, match="max_bytes=100"):
        probed(jpeg(), max_bytes=100)


@pytest.mark.parametrize("limit", [0, -1, None, "1GB", float("nan")])
def test_limits_must_be_positive_numbers(limit):
    with pytest.raises(ArgumentError, match="max_bytes"):
        read("a.jpg", max_bytes=limit)


@pytest.mark.parametrize(
    ("size", "tag", "exif", "labelled", "applied"),
    [
        ((40, 56), 6, True, None, 6),
        ((40, 56), 6, False, None, 1),
        ((40, 56), 6, True, (40, 56), 1),
        ((40, 56), 6, False, (56, 40), 6),
        ((40, 56), 3, True, (40, 56), 3),
        ((40, 56), 3, False, (40, 56), 1),
        ((40, 40), 8, True, (40, 40), 8),
        ((40, 40), 8, False, (40, 40), 1),
    ],
)
def test_labelled_size_tells_which_way_up(size, tag, exif, labelled, applied):
    header = probe(EncodedImage(jpeg(*size, orientation=tag), exif=exif, labelled_size=labelled))
    assert (header.height, header.width, header.orientation) == (*size, applied)


def test_a_labelled_size_that_fits_neither_way():
    with pytest.raises(ImageError, match=r"40x56 image.* is 56x40"):
        probe(EncodedImage(jpeg(), labelled_size=(56, 40)))


@pytest.mark.parametrize(("order", "mark"), [("<", b"II"), (">", b"MM")])
def test_exif_in_both_byte_orders_and_cut_anywhere(order, mark):
    exif = mark + struct.pack(order + "HIH HHI4s HHIH2x", 42, 8, 2, 0x10F, 2, 4, b"abc", 0x112, 3, 1, 7)
    assert exif_orientation(exif) == exif_orientation(b"Exif\0\0" + exif) == 7
    assert {exif_orientation(exif[:length]) for length in range(len(exif))} == {1}


@pytest.mark.parametrize("tag", [0, 9, 65535])
def test_an_invalid_orientation_means_upright(tag):
    assert probed(jpeg(orientation=tag)).orientation == 1


def test_png_exif_after_the_pixels():
    png = encode(picture(), "PNG")
    body = b"MM" + struct.pack(">HIH HHIH2x I", 42, 8, 1, 0x112, 3, 1, 6, 0)
    assert read(with_chunk(png, b"eXIf", body, at=-12)).size == (56, 40)
