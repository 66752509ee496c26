"""Files that are not 8-bit photos: deep pixels, other bands and transparency."""

import json
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import gpuaug
from gpuaug import ImageError, InputError, read
from gpuaug import transforms as T
from gpuaug.cli import main
from gpuaug.decode.encoded import in_place_of_imread
from gpuaug.pipeline import decoded
from tests.decode.samples import TO_UPRIGHT, encode, hwc, jpeg, picture, probed

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


def noise(*shape, dtype=np.uint16, seed=0):
    values = np.random.default_rng(seed).random(shape)
    return (values * np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else values).astype(dtype)


def batches(files, transform=None, **options):
    return gpuaug.DataLoader([(read(file), 0) for file in files], len(files), transform=transform, **options)


@pytest.mark.parametrize("format", ["TIFF", "PNG", "PPM", "JPEG2000"])
def test_a_ramp_of_4096_values_keeps_them_all(format):
    file = encode(RAMP, format)
    np.testing.assert_array_equal(hwc(read(file).decode()), np.dstack([RAMP] * 3), strict=True)
    ((images, _),) = batches([file], T.RandomHorizontalFlip(1))
    np.testing.assert_array_equal((images[0].cpu() * 65535).round(), np.stack([RAMP[:, ::-1]] * 3))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("bands", [2, 3, 4, 13])
def test_a_tiff_keeps_its_bands_however_it_lays_them_out(bands, dtype):
    values = noise(26, 29, bands, dtype=dtype)
    planes = values.transpose(2, 0, 1)
    files = [
        tiff(values, **BANDS),
        tiff(values, **BANDS, byteorder=">", bigtiff=True),
        tiff(values, **BANDS, compression="lzw", predictor=True, tile=(16, 16)),
        tiff(values, photometric="minisblack"),
        tiff(planes, photometric="minisblack", planarconfig="separate", compression="zlib"),
        tiff(planes, photometric="minisblack"),
        tiff(planes, imagej=True),
    ]
    for number, file in enumerate(files):
        np.testing.assert_array_equal(hwc(read(file).decode()), values, f"file {number}", strict=True)


def test_an_array_whose_band_axis_is_in_doubt_is_refused():
    values = noise(20, 16, 12)
    with pytest.raises(ImageError, match=r"shape \(20, 16, 12\), and does not say where the bands are"):
        probed(tiff(values))
    assert read(tiff(values, metadata={"axes": "CYX"})).size == (16, 12)
    assert read(tiff(noise(40, 9, 9))).size == read(tiff(noise(9, 9, 40))).size == (9, 9)


def test_a_fourth_band_is_kept_and_alpha_is_laid_over_white():
    values = np.dstack([picture(), noise(40, 56, dtype=np.uint8)])
    np.testing.assert_array_equal(
        hwc(read(tiff(values, photometric="rgb", extrasamples=[0])).decode()), values
    )
    cover = values[..., 3:] / 255
    premultiplied = np.dstack([np.rint(picture() * cover).astype(np.uint8), values[..., 3]])
    files = [
        tiff(values, photometric="rgb", extrasamples=[2]),
        tiff(premultiplied, photometric="rgb", extrasamples=[1]),
        tiff(values / np.float32(255), photometric="rgb", extrasamples=[2]),
        imagecodecs.png_encode(values * np.uint16(257)),
        encode(values, "PNG"),
        encode(values, "WEBP", lossless=True, exact=True),
    ]
    ((images, _),) = batches(files)
    for image in images:
        assert np.abs(hwc(image) * 255 - (picture() * cover + 255 * (1 - cover))).max() < 0.51


def test_a_drawing_that_is_only_in_the_alpha_shows_on_white(decoder):
    ink = np.eye(9, dtype=np.uint8)
    black = np.dstack([0 * ink] * 3 + [255 * ink])
    palette = Image.fromarray(ink, "P")
    palette.putpalette([0] * 6)
    files = [encode(black, "PNG"), encode(black, "PNG", mode="LA"), encode(black, "TIFF", mode="LA")]
    for format in ("PNG", "GIF"):
        palette.save(file := BytesIO(), format, transparency=0, optimize=False)
        files.append(file.getvalue())
    for pixels in decoder.decode([probed(file) for file in files]):
        np.testing.assert_array_equal(hwc(pixels), np.dstack([255 - 255 * ink] * 3))


def test_other_depths_span_their_range():
    signed = np.array([[-32767, -1, 0, 1, 32767]], np.int16)
    cases = [
        (tiff(signed), signed / 32767),
        (tiff(signed.astype(np.int32)), signed / (2**31 - 1)),
        (tiff(RAMP.astype(np.uint32)), RAMP / (2**32 - 1)),
        (tiff(signed / 7), signed / 7),
        (tiff(RAMP.astype(np.float16)), RAMP.astype(np.float16)),
        (encode(RAMP / np.float32(7), "PPM"), RAMP / 7),
        (tiff(RAMP, photometric="miniswhite"), 65535 - RAMP),
    ]
    for file, expected in cases:
        np.testing.assert_allclose(read(file).decode()[0], expected, rtol=1e-6)
    colour = noise(5, 7, 3)
    np.testing.assert_array_equal(hwc(read(imagecodecs.png_encode(colour)).decode()), colour, strict=True)


def test_bands_are_turned_upright():
    values = noise(5, 7, 4)
    for orientation, turn in TO_UPRIGHT.items():
        file = tiff(values, **BANDS, extratags=[(274, "H", 1, orientation)])
        np.testing.assert_array_equal(hwc(read(file).decode()), turn(values))
        ((images, _),) = batches([file])
        np.testing.assert_array_equal((hwc(images[0]) * 65535).round(), turn(values))


def test_in_place_of_opencv_we_give_its_8_bits():
    cv2 = pytest.importorskip("cv2")
    for values in (noise(9, 11), noise(9, 11, 3), noise(9, 11, 4, dtype=np.uint8)):
        file = imagecodecs.png_encode(values)
        theirs = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
        assert np.abs(hwc(in_place_of_imread(file).decode()).astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("workers", [0, 1])
def test_depths_and_grey_mix_in_a_batch_and_in_the_cache(workers):
    """Odd sizes leave the next image unaligned."""
    colour, grey, floats = noise(5, 7, 3, dtype=np.uint8), noise(5, 7), noise(5, 7, 3, dtype=np.float32)
    files = [encode(colour, "PNG"), encode(grey, "PNG"), tiff(colour), tiff(floats, photometric="rgb")]
    items = [(read(file), 0) for file in files] + [(grey, 0)]
    loader = gpuaug.DataLoader(items, 5, cache="1MB", num_workers=workers)
    greys = np.dstack([grey / 65535] * 3)
    for _ in range(2):
        ((images, _),) = loader
        expected = [colour / 255, greys, colour / 255, floats, greys]
        np.testing.assert_allclose(images.cpu().permute(0, 2, 3, 1), expected, atol=2e-7)


def test_a_batch_that_mixes_band_counts_names_the_files(tmp_path):
    (tmp_path / "photo.jpg").write_bytes(jpeg(8, 8))
    (tmp_path / "tile.tif").write_bytes(tiff(noise(8, 8, 13), **BANDS))
    with pytest.raises(InputError, match=r"photo\.jpg has 3 and .*tile\.tif has 13"):
        list(batches(sorted(tmp_path.iterdir())))


def test_bands_that_are_decoded_in_parts_give_the_same_mosaic(monkeypatch):
    files = [tiff(noise(20, 24, 5, seed=seed), **BANDS) for seed in range(4)]
    ((whole, _),) = gpuaug.DataLoader([(read(f), {}) for f in files], 4, transform=T.Mosaic(16), seed=0)
    monkeypatch.setattr(decoded, "DECODED_BYTES", {"cpu": 6000})
    ((parts, _),) = gpuaug.DataLoader([(read(f), {}) for f in files], 4, transform=T.Mosaic(16), seed=0)
    torch.testing.assert_close(parts, whole, atol=1e-4, rtol=0)


def test_a_float_file_that_would_burn_out_is_refused():
    file = tiff(RAMP.astype(np.float32))
    ((images, _),) = batches([file], T.Normalize([2048], [1024]))
    assert images.max() == pytest.approx(2047 / 1024)
    with pytest.raises(InputError, match="reaches 4095"):
        list(batches([file], T.RandomGamma((0.5, 2))))
    pairs, chain = (
        [(read(tiff(RAMP / 4095)), read(file))],
        T.Compose([T.ColorJitter(0.2)], kinds={1: "image"}),
    )
    with pytest.raises(InputError, match="reaches 4095"):
        list(gpuaug.DataLoader(pairs, 1, transform=chain))


@pytest.mark.parametrize("kind", ["map", "mask"])
def test_maps_and_masks_keep_their_stored_numbers_and_bands(kind):
    bands, turned = noise(12, 20, 5), [(274, "H", 1, 3, True)]
    grey, signed = bands[..., 0], bands[..., 0].astype(np.int64) - 30000
    cases = [
        (tiff(bands, **BANDS), bands),
        (tiff(bands.transpose(2, 0, 1), photometric="minisblack"), bands),  # a page for each band
        (tiff(bands[..., :2].astype(np.uint8), **BANDS), bands[..., :2].astype(np.uint8)),
        (tiff(bands[::-1, ::-1], extratags=turned, **BANDS), bands),
        (tiff(signed), signed),
        (tiff(grey / 4), grey / 4),
        (imagecodecs.png_encode(np.dstack([grey] * 3)), grey),
        (imagecodecs.png_encode(bands[..., :2].copy()), grey),  # with alpha
    ]
    if kind == "map":
        colour, floats = bands[..., :3].copy(), noise(12, 20, 4, dtype=np.float32)
        cases += [(imagecodecs.png_encode(each), each) for each in (colour, colour.astype(np.uint8))]
        cases.append((tiff(floats, photometric="rgb", extrasamples=["unassalpha"]), floats))
    flip = T.Compose([T.RandomHorizontalFlip(1)], kinds={1: kind})
    for file, values in cases:
        _, moved = flip(torch.zeros(3, 12, 20), read(file))
        assert np.array_equal(moved, np.atleast_3d(values).transpose(2, 0, 1).squeeze()[..., ::-1])
    with pytest.raises(ImageError, match="5 bands of 16 bits counts as 800 pixels"):
        flip(torch.zeros(3, 12, 20), read(cases[0][0], max_pixels=799))


def test_flow_in_a_tiff_must_be_floats():
    flow, flip = noise(6, 8, 2, dtype=np.float32), T.Compose([T.RandomVerticalFlip(1)], kinds={1: "flow"})
    _, moved = flip(torch.zeros(3, 6, 8), read(tiff(flow, **BANDS)))
    assert np.array_equal(moved.permute(1, 2, 0), flow[::-1] * (1, -1))
    with pytest.raises(ImageError, match="two bands of floats"):
        flip(torch.zeros(3, 6, 8), read(tiff(noise(6, 8, 2), **BANDS)))


def test_the_pixel_limit_counts_bands_and_depth():
    file = tiff(noise(10, 12, 13), **BANDS)
    assert read(file, max_pixels=1040).size == (10, 12)
    with pytest.raises(ImageError, match="13 bands of 16 bits counts as 1,040 pixels"):
        probed(file, max_pixels=1039)
    with pytest.raises(ImageError, match="3 bands of 16 bits"):
        probed(imagecodecs.png_encode(noise(10, 12, 3)), max_pixels=239)


@pytest.mark.parametrize(
    ("tags", "tile"), [((256, 257), None), ((322, 323), (16, 16))], ids=["image", "tile"]
)
def test_a_small_file_that_claims_gigabytes_is_refused_by_its_header(tags, tile):
    file = BytesIO(tiff(noise(16, 16, 13), **BANDS, compression="zlib", tile=tile))
    with tifffile.TiffFile(file) as opened:
        for tag in tags:
            opened.pages.first.tags[tag].overwrite(9008)
    with pytest.raises(ImageError, match="over max_pixels"):
        probed(file.getvalue())


def test_damaged_deep_files_are_refused():
    values = noise(40, 40, 3)
    packed = tiff(values, **BANDS, compression="zlib")
    for file in (
        tiff(values, **BANDS)[:-9],
        packed[:-9],
        packed[:20],
        packed[:-99] + bytes(99),
        encode(RAMP, "PNG")[:-40],
    ):
        with pytest.raises(ImageError, match=r"damaged|truncated"):
            read(file).decode()


def test_a_dataset_of_tiles_loads_checks_and_previews(tmp_path, capsys):
    values = noise(32, 32, 13) // 16
    for folder in ("images", "masks"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    for name in "ab":
        (tmp_path / "set/images" / f"{name}.tif").write_bytes(tiff(values, **BANDS))
        (tmp_path / "set/masks" / f"{name}.png").write_bytes(encode(np.tri(32, dtype=np.uint8), "PNG"))
    ((images, targets),) = gpuaug.DataLoader(gpuaug.datasets.load(tmp_path / "set"), 2)
    np.testing.assert_array_equal((hwc(images[0]) * 65535).round(), values)
    np.testing.assert_array_equal(targets["mask"][0].cpu(), np.tri(32))

    assert main(["check", str(tmp_path / "set"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"][0]["images"] == 2
    assert main(["preview", str(tmp_path / "set"), "--draws", "1", "-o", str(tmp_path / "sheet.png")]) == 0
    assert (
        np.asarray(Image.open(tmp_path / "sheet.png"))[40:100, 200:300].mean() > 100
    )  # and not nearly black

    (tmp_path / "set/images/b.tif").write_bytes(tiff(values[..., :12], **BANDS))
    assert main(["check", str(tmp_path / "set")]) == 1
    assert "b.tif: it has 12 bands" in capsys.readouterr().out
