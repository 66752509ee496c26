import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from gpuaug.decode import Decoder, read
from gpuaug.errors import ArgumentError, ImageError
from tests.decode.samples import (
    CPU,
    NVIDIA_KINDS,
    TO_UPRIGHT,
    by_nvidia_alone,
    by_pillow,
    difference,
    encode,
    hwc,
    jpeg,
    picture,
    probed,
    with_stray_bytes,
)


def format_files(data):
    return [path for path in sorted((data / "formats").rglob("*.*")) if path.name != "testorig12.jpg"]


def has_transparency(path):
    with Image.open(path) as file:
        return file.has_transparency_data


def upright_reference(path):
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    values = np.asarray(image.convert("RGBA"))
    if path.suffix == ".png" and image.mode in (
        "L",
        "I;16",
        "RGB",
        "RGBA",
    ):  # Pillow keeps only 8 bits of some
        values = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    elif image.mode.startswith("I;16"):
        values = np.atleast_3d(image)
    values = values / np.iinfo(values.dtype).max
    if values.shape[2] in (2, 4):
        values = values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]
    return values


def test_every_real_format(decoder, data):
    paths = format_files(data)
    assert len(paths) > 200
    images = [probed(path) for path in paths]
    for path, image, pixels in zip(paths, images, decoder.decode(images), strict=True):
        upright = TO_UPRIGHT[image.orientation](hwc(pixels))
        if upright.shape[2] == 3 and upright.dtype == np.uint16 and not has_transparency(path):
            assert difference(upright >> 8, by_pillow(path.read_bytes())).max() == 0, path
            continue
        assert np.abs(upright - upright_reference(path) * np.iinfo(upright.dtype).max).max() < 0.51, path


def test_real_jpegs_against_their_published_pngs(decoder, data):
    folder = data / "formats" / "go_image"
    for name in ("video-001", "video-001.cmyk", "video-001.rgb", "video-001.221212", "video-005.gray"):
        (pixels,) = decoder.decode([probed(folder / f"{name}.jpeg")])
        assert difference(hwc(pixels), by_pillow((folder / f"{name}.png").read_bytes())).mean() < 5, name


def test_real_photos_in_every_orientation_show_one_scene(data):
    first, *others = (
        hwc(read(path).decode()) for path in sorted(data.glob("formats/exif_orientation/*.jpg"))
    )
    assert len(others) == 8
    assert all(difference(first[::8, ::8], other[::8, ::8]).mean() < 5 for other in others)


def test_twelve_bit_jpeg_is_refused_by_name(data):
    with pytest.raises(ImageError, match=r"testorig12\.jpg: 12-bit"):
        probed(data / "formats" / "mozjpeg" / "testorig12.jpg")


@pytest.mark.parametrize("kind", NVIDIA_KINDS)
def test_nvidias_decoders_take_the_common_files_themselves(kind):
    options = [{}, {"progressive": True}, {"mode": "L"}, {"orientation": 6}, {"restart_marker_rows": 1}]
    files = [jpeg(**each) for each in options] + [jpeg() + jpeg(seed=1)]
    if kind == "dali":
        files += [
            encode(picture(), "PNG"),
            encode(picture(), "PNG", orientation=6),
            encode(picture(), "WEBP"),
        ]
    assert all(probed(file).is_bare for file in files)
    for file, pixels in zip(files, by_nvidia_alone(kind, CPU, files), strict=True):
        np.testing.assert_array_equal(hwc(pixels), by_pillow(file))


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {"quality": 98, "subsampling": 0}),
        ("JPEG", {"quality": 98, "mode": "CMYK"}),
        ("PNG", {}),
        ("PNG", {"mode": "RGBA"}),
        ("WEBP", {"lossless": True}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("AVIF", {"quality": 100, "subsampling": "4:4:4", "speed": 10}),
    ],
)
def test_decoders_give_the_stored_image_and_decode_turns_it(decoder, format, options):
    stored = picture()
    files = [encode(stored, format, orientation=orientation, **options) for orientation in TO_UPRIGHT]
    images = [probed(file) for file in files]
    assert [image.orientation for image in images] == list(TO_UPRIGHT)
    for file, image, pixels in zip(files, images, decoder.decode(images), strict=True):
        upright = TO_UPRIGHT[image.orientation](stored)
        assert difference(hwc(pixels), stored).max() <= 6
        assert difference(hwc(read(file).decode()), upright).max() <= 6
        assert difference(hwc(read(file, exif=False).decode()), stored).max() <= 6
        assert read(file).size == upright.shape[:2]


def test_untidy_jpegs_load(decoder):
    files = [jpeg() + b"trailing bytes", with_stray_bytes(jpeg())]
    for pixels in decoder.decode([probed(file) for file in files]):
        np.testing.assert_array_equal(hwc(pixels), by_pillow(jpeg()))


@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_reduced_decoding_averages_blocks(decoder, reduction):
    files = [
        jpeg(161, 243, **options) for options in ({}, {"progressive": True}, {"mode": "L"}, {"mode": "CMYK"})
    ]
    files.append(with_stray_bytes(files[0]))
    images = [probed(file) for file in files]
    *reduced, whole = decoder.decode([*images, images[0]], [reduction] * len(images) + [1])
    np.testing.assert_array_equal(hwc(whole), by_pillow(files[0]))
    for file, pixels in zip(files, reduced, strict=True):
        blocks = np.asarray(Image.fromarray(by_pillow(file)).reduce(reduction))
        assert difference(hwc(pixels), blocks).mean() < 2


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_reduced_size_is_rounded_up_however_small(mode):
    decoder = Decoder("pillow", CPU, threads=1)
    for height, width in [(1, 1), (1, 50), (3, 17), (7, 9), (15, 15), (17, 5), (33, 64)]:
        decoded = decoder.decode([probed(jpeg(height, width, mode=mode))] * 4, [1, 2, 4, 8])
        expected = [(np.ceil(height / k), np.ceil(width / k), 3) for k in (1, 2, 4, 8)]
        assert [hwc(pixels).shape for pixels in decoded] == expected


@pytest.mark.parametrize(("format", "reductions"), [("JPEG", [3]), ("PNG", [2]), ("JPEG", [1, 1])])
def test_impossible_reductions_are_refused(format, reductions):
    with pytest.raises(ArgumentError, match="reduction"):
        Decoder("pillow", CPU, threads=1).decode([probed(encode(picture(), format))], reductions)
