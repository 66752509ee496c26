"""Generated image files, and the small helpers that the decode tests share."""

import importlib.util
import subprocess
import sys
import textwrap
import zlib
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gpuaug.decode import Files, probe, read
from gpuaug.decode.decoder import NVIDIA_DECODERS
from gpuaug.pixels import Pixels

CPU = torch.device("cpu")
CUDA = torch.device("cuda", 0)

HAS_DALI = all(importlib.util.find_spec(name) for name in ("nvidia", "nvidia.dali"))
needs_dali = pytest.mark.skipif(not HAS_DALI, reason="needs DALI")
HAS_NVIMGCODEC = all(importlib.util.find_spec(name) for name in ("nvidia", "nvidia.nvimgcodec"))
needs_nvimgcodec = pytest.mark.skipif(not HAS_NVIMGCODEC, reason="needs nvImageCodec")
NVIDIA_KINDS = [pytest.param("dali", marks=needs_dali), pytest.param("nvimgcodec", marks=needs_nvimgcodec)]
KINDS = ["pillow", *NVIDIA_KINDS]

# The EXIF standard's table, as what to do to the stored (H, W, C) array.
TO_UPRIGHT = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[:, ::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[::-1],
}


def picture(height=40, width=56, seed=0):
    """Smooth colours with no symmetry."""
    corners = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(corners).resize((width, height), Image.Resampling.BILINEAR))


def encode(pixels, format="JPEG", *, mode=None, orientation=None, **options):
    image = Image.fromarray(pixels)
    if orientation is not None:
        exif = Image.Exif()
        exif[0x0112] = orientation
        options["exif"] = exif.tobytes()
    file = BytesIO()
    (image.convert(mode) if mode else image).save(file, format, **options)
    return file.getvalue()


def jpeg(height=40, width=56, seed=0, **options):
    return encode(picture(height, width, seed), quality=90, **options)


def photo(height=96, width=128, seed=0):
    """With grain, so that most of its file is pixel data, as a real photo's is."""
    grain = np.random.default_rng(seed).integers(-20, 21, (height, width, 1))
    return (picture(height, width, seed) + grain).clip(0, 255).astype(np.uint8)


def overwritten(data, seed, count=512):
    """With random bytes somewhere in its second half."""
    random = np.random.default_rng(seed)
    at = int(random.integers(len(data) // 2, len(data) - count - 16))
    return data[:at] + random.bytes(count) + data[at + count :]


def with_chunk(png, kind, body, at=33):
    """By default it follows the header chunk."""
    return png[:at] + len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) + png[at:]


def with_claimed_size(data, height, width):
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + height.to_bytes(2) + width.to_bytes(2) + data[at + 4 :]


def with_stray_bytes(data):
    return data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


def with_missing_table(data):
    """A JPEG that passes every header screen and that no codec can decode."""
    at = data.index(b"\xff\xc0") + 12
    return data[:at] + b"\x03" + data[at + 1 :]


def probed(source, **options):
    return probe(read(source, **options))


def by_nvidia_alone(kind, device, files):
    """With no Pillow behind it."""
    with closing(NVIDIA_DECODERS[kind](device, 2)) as decoder:
        decoder.decode(Files.of([probed(file) for file in files]), pixels := Pixels(len(files)))
    return [pixels[number] for number in range(len(files))]


def cached(cache, key):
    """An entry's pixels, or `None`."""
    if (listing := cache.catalogue.listings.get(key)) is None:
        return None
    cache.get(np.array([listing.entry]), pixels := Pixels(1), np.array([0]))
    return pixels[0]


def by_pillow(data):
    return np.asarray(Image.open(BytesIO(data)).convert("RGB"))


def hwc(pixels):
    assert isinstance(pixels, torch.Tensor), pixels
    return pixels.cpu().numpy().transpose(1, 2, 0)


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b)


def run_python(script, *arguments):
    """Run `script` in a fresh interpreter, which must exit cleanly."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == 0, result.stderr
    return result
