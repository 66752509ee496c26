"""The plan decides what is decoded: only the region that it needs, and each file once."""

from collections import Counter

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.decode import Decoder
from gpuaug.pipeline import decoded as decoding
from tests.decode.samples import encode, needs_dali
from tests.loader.helpers import Files, assert_same
from tests.render.cases import CASES


def grain(number, **options):
    """Every pixel differs from its neighbours, so that no slip at a region's rim hides."""
    pixels = np.random.default_rng(number).integers(0, 256, (140 + 7 * number, 190 - 5 * number, 3), np.uint8)
    return encode(pixels, **{"quality": 90, **options})


KINDS = [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"mode": "L"}, {"orientation": 6}]
FILES = [*(grain(number, **kind) for number, kind in enumerate(KINDS)), grain(6, format="PNG")]
ZOOM = T.RandomScale((1.5, 3))


@pytest.fixture
def decoded(monkeypatch):
    """For each image that was decoded, its name and the share of its pixels."""
    found, decode_into = [], Decoder.decode_into

    def watched(self, pixels, files):
        errors = decode_into(self, pixels, files)
        held = pixels.held[files.number]
        shares = (held[:, 2:] - held[:, :2]).prod(axis=1) / files.size.prod(axis=1)
        found.extend(zip(files.name, shares.tolist(), strict=True))
        return errors

    monkeypatch.setattr(Decoder, "decode_into", watched)
    return found


def batches(transform, boxes=True, **arguments):
    settings = {"transform": transform, "seed": 0, "collate_fn": list, "device": "cpu", **arguments}
    return list(gpuaug.DataLoader(Files(FILES, boxes), len(FILES), **settings))


@needs_dali
@pytest.mark.parametrize("name", [name for name in CASES if "kornia" not in name])
def test_regions_give_the_same_pixels(name):
    chain, boxes = [CASES[name].transform, ZOOM], not CASES[name].classes
    assert_same(batches(chain, boxes, decoder="dali"), batches(chain, boxes, decoder="pillow"))


@needs_dali
@pytest.mark.parametrize(
    ("arguments", "crops"),
    [({}, True), ({"num_workers": 1}, True), ({"cache": "9MB"}, False), ({"backend": "kornia"}, False)],
    ids=str,
)
def test_only_the_region_is_decoded_unless_the_whole_is_needed(decoded, arguments, crops):
    batches([ZOOM, T.Resize((64, 64))], decoder="dali", **arguments)
    *jpegs, png = (share for _, share in decoded)
    assert png == 1 and (max(jpegs) < 0.6 if crops else min(jpegs) == 1)


@pytest.mark.parametrize("backend", ["fused", "kornia"])
@pytest.mark.parametrize(
    "chain",
    [
        [gpuaug.presets.yolo(48)],
        [
            T.RandomHue(0.2),
            T.Mosaic(48, fill=99),
            T.RandomRotate(30),
            T.ColorJitter(contrast=0.5),
            torch.sqrt,
        ],
        [T.Resize((32, 32)), T.OneOf([T.Mosaic(), T.DetectionMixUp(), T.RandomPerspective(p=1)])],
    ],
    ids=["yolo", "several passes", "some samples"],
)
def test_a_mosaic_over_the_budget_decodes_each_photo_once(decoded, monkeypatch, chain, backend):
    expected = batches(chain, backend=backend)
    decoded.clear()
    monkeypatch.setitem(decoding.DECODED_BYTES, "cpu", 170_000)  # two photos
    assert_same(batches(chain, backend=backend), expected, atol=1e-4)
    assert list(Counter(name for name, _ in decoded).values()) == [1] * len(FILES)
