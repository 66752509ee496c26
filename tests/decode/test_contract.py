"""Every decoder gives what Pillow's `open` and `load` give, and refuses what they refuse."""

import json
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torchvision import datasets
from torchvision import transforms as tv

import gpuaug
from gpuaug import transforms as T
from gpuaug.cli import main
from gpuaug.decode import jpeg as jpeg_format
from tests.decode.samples import (
    KINDS,
    by_pillow,
    difference,
    encode,
    hwc,
    overwritten,
    photo,
    probed,
    with_chunk,
    with_missing_table,
    with_stray_bytes,
)

pytestmark = pytest.mark.filterwarnings("error::gpuaug.errors.GpuaugWarning")

PHOTO = photo()
JPEGS = {
    "baseline": encode(PHOTO, quality=95),
    "progressive": encode(PHOTO, quality=95, progressive=True),
    "restarts": encode(PHOTO, quality=95, restart_marker_blocks=2),
    "progressive with restarts": encode(PHOTO, quality=95, progressive=True, restart_marker_rows=1),
    "grey": encode(PHOTO, quality=95, mode="L"),
    "with EXIF": encode(PHOTO, quality=95, orientation=1),
}
JPEG, PNG = JPEGS["baseline"], encode(PHOTO, "PNG")


def animated(format):
    first, second = Image.fromarray(PHOTO), Image.fromarray(PHOTO[::-1])
    first.save(file := BytesIO(), format, save_all=True, append_images=[second])
    return file.getvalue()


def without_adobe_segment(data):
    at = data.index(b"\xff\xee")
    return data[:at] + data[at + 16 :]


SOUND = {
    **JPEGS,
    "4:4:4": encode(PHOTO, subsampling=0),
    "4:2:2": encode(PHOTO, subsampling=1),
    "RGB": encode(PHOTO, keep_rgb=True),
    "RGB by its channels' names": without_adobe_segment(encode(PHOTO, keep_rgb=True)),
    "CMYK": encode(PHOTO, mode="CMYK"),
    "CMYK, not Adobe's": without_adobe_segment(encode(PHOTO, mode="CMYK")),
    "a trailer": JPEG + b"\xff\x01 and more",
    "two pictures": animated("MPO"),
    "padding before the end": JPEG[:-2] + b"\xff\xff\xff\xd9",
    "stray bytes in the header": with_stray_bytes(JPEG),
    "one pixel": encode(PHOTO[:1, :1]),
    **{f"PNG {mode}": encode(PHOTO, "PNG", mode=mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    "PNG with gamma": with_chunk(PNG, b"gAMA", (100_000).to_bytes(4)),
    **{f"animated {format}": animated(format) for format in ("PNG", "WEBP", "GIF")},
    "lossless WebP": encode(PHOTO, "WEBP", lossless=True),
    **{
        format: encode(PHOTO, format) for format in ("WEBP", "BMP", "TIFF", "PPM", "TGA", "PCX", "ICO", "SGI")
    },
}


def damaged_files():
    sound = {**JPEGS, "PNG": PNG, "WebP": encode(PHOTO, "WEBP", quality=95), "GIF": encode(PHOTO, "GIF")}
    files = {
        "a missing table": with_missing_table(JPEG),
        "an end in mid-scan": JPEG[:3000] + b"\xff\xd9" + JPEG[3000:],
    }
    for name, data in sound.items():
        files |= {f"{name}, overwritten {seed}": overwritten(data, seed) for seed in range(8)}
        files |= {f"{name}, less {count} bytes": data[:-count] for count in (1, 2, 12, 1000)}
        files[f"{name}, zeros for its end"] = data[:-1000] + bytes(1000)
        files[f"{name}, a hole"] = data[:2000] + data[3000:]
    return files


DAMAGED = damaged_files()


def verdict(data):
    try:
        return by_pillow(data)
    except (OSError, SyntaxError, ValueError):
        return None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def load(files, kind, device, transform=(), **arguments):
    """By name, the pixels of the files that load; and the names of the others."""
    names = list(files)
    loader = gpuaug.DataLoader(
        [(gpuaug.read(data), name) for name, data in files.items()],
        batch_size=40,
        collate_fn=list,
        transform=T.Compose(list(transform)),
        dtype=torch.uint8,
        device=device,
        decoder=kind,
        on_error="skip",
        max_skipped=len(files),
        **arguments,
    )
    images = {name: hwc(image) for batch in loader for image, name in batch}
    return images, {names[entry.index] for entry in loader.skipped}


def assert_as_pillow(pixels, expected, name, device):
    if device == "cpu":
        assert np.array_equal(pixels, expected), name
    else:  # nvJPEG rounds a little differently
        assert difference(pixels, expected).mean() < 2, name


def test_what_pillow_gives(kind, device):
    images, refused = load(SOUND, kind, device)
    assert not refused and not [name for name, data in SOUND.items() if probed(data).damage]
    for name, data in SOUND.items():
        assert_as_pillow(images[name], by_pillow(data), name, device)


def test_damaged_files_get_pillows_verdict(kind, device):
    expected = {name: verdict(data) for name, data in DAMAGED.items()}
    images, refused = load(DAMAGED, kind, device)
    assert refused == {name for name, pixels in expected.items() if pixels is None}
    assert min(len(refused), len(images)) > 30
    for name, pixels in images.items():
        # Damage that leaves no stray marker cannot be found, and a GPU may garble it in its own way.
        if device == "cpu" or not probed(DAMAGED[name]).is_bare:
            assert_as_pillow(pixels, expected[name], name, device)


def test_damage_outside_the_decoded_region_counts(kind, device):
    large = encode(photo(256, 256), quality=95)
    files = {seed: overwritten(large, seed, 4096) for seed in range(12)} | {"sound": large}
    # libjpeg smooths such a picture, and differently at a region's rim.
    files["scans missing"] = encode(photo(256, 256), progressive=True)[:2500] + b"\xff\xd9"
    images, refused = load(files, kind, device, [T.CenterCrop(16)], num_workers=1)
    assert len(refused) > 6 and refused == {name for name, data in files.items() if verdict(data) is None}
    for name, pixels in images.items():
        assert_as_pillow(pixels, by_pillow(files[name])[120:136, 120:136], name, device)


@pytest.mark.parametrize("name", JPEGS)
def test_damage_in_mid_scan_is_found_before_any_decoder_runs(name, tmp_path):
    refused = [data for seed in range(40) if verdict(data := overwritten(JPEGS[name], seed, 1500)) is None]
    assert len(refused) > 10
    for data in refused:
        (path := tmp_path / "photo.jpg").write_bytes(data)
        with pytest.raises(gpuaug.ImageError, match=r"photo\.jpg: (damaged|truncated) JPEG"):
            probed(path)


@pytest.mark.parametrize("name", ["baseline", "restarts"])
def test_a_stray_marker_is_found_across_the_blocks_of_the_search(monkeypatch, name):
    monkeypatch.setattr(jpeg_format, "_BLOCK", 64)
    data = JPEGS[name]
    frame = jpeg_format.read_frame(data)
    assert jpeg_format.find_damage(data, frame) is None
    for at in range(frame.scan_start, frame.scan_start + 200):
        assert f"at byte {at:,}" in jpeg_format.find_damage(data[:at] + b"\xff\x42" + data[at:], frame)


@pytest.mark.parametrize("chunk", [b"iCCP", b"zTXt"])
def test_a_png_with_more_metadata_than_pillow_allows(kind, device, chunk):
    data = with_chunk(PNG, chunk, b"large\0\0" + zlib.compress(bytes(2 << 20)))
    assert verdict(data) is None
    np.testing.assert_array_equal(load({"large": data}, kind, device)[0]["large"], PHOTO)


def write_classes(root, files):
    """Pillow, too, goes by a file's content, and not by its name."""
    (root / "cat").mkdir()
    for name, data in files.items():
        (root / "cat" / f"{name}.jpg").write_bytes(data)
    return root


def allow_truncated_images(worker=None):
    ImageFile.LOAD_TRUNCATED_IMAGES = True


@pytest.mark.parametrize("in_a_worker", [False, True], ids=["here", "in a worker alone"])
def test_load_truncated_images_is_honoured_in_place_of_pillow(
    kind, device, tmp_path, monkeypatch, in_a_worker
):
    files = {"cut": JPEG[:3000], "progressive": JPEGS["progressive"][:3000], "png": PNG[:9000], "sound": JPEG}
    files["overwritten"] = overwritten(JPEG, 0, 2000)
    folder = datasets.ImageFolder(write_classes(tmp_path, files), tv.PILToTensor())
    with pytest.raises(gpuaug.ImageError, match=r"cut\.jpg: truncated"):
        list(gpuaug.DataLoader(folder, 5, device=device, decoder=kind, strict=True))

    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", not in_a_worker)
    arguments = {"num_workers": 1, "worker_init_fn": allow_truncated_images} if in_a_worker else {}
    ((expected, _),) = torch.utils.data.DataLoader(folder, 5, **arguments)
    ((images, _),) = gpuaug.DataLoader(folder, 5, device=device, decoder=kind, strict=True, **arguments)
    for (path, _), image, reference in zip(folder.samples, images, expected, strict=True):
        assert_as_pillow(hwc(image), hwc(reference), path, device)


def test_load_truncated_images_lets_no_damaged_jpeg_into_our_own_datasets(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for data in (JPEG[:-40], overwritten(JPEG, 0, 2000)):
        with pytest.raises(gpuaug.ImageError, match="LOAD_TRUNCATED_IMAGES holds only for"):
            gpuaug.read(data).decode()


def test_check_names_what_pillow_refuses_and_warns_of_what_it_salvages(kind, tmp_path, capsys):
    files = {name: data for name, data in DAMAGED.items() if name.startswith(("a", "baseline", "PNG"))}
    root = write_classes(tmp_path, {**files, "sound": JPEG})
    assert main(["check", str(root), "--decoder", kind, "--json"]) == 1
    found = {"error": set(), "warning": set()}
    for problem in json.loads(capsys.readouterr().out)["problems"]:
        found[problem["severity"]].add(Path(problem["path"]).stem)
    assert found["error"] == {name for name, data in files.items() if verdict(data) is None}
    assert {"baseline, zeros for its end", "an end in mid-scan"} <= found["warning"] <= set(files)
