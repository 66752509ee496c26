"""Pairs, maps, flow and clips from files."""

import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug import transforms as T
from gpuaug.decode import Decoder
from gpuaug.errors import ImageError, InputError
from gpuaug.pipeline import decoded

pytestmark = pytest.mark.every_device


def encoded(array, format="PNG", **options):
    Image.fromarray(array).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def photo(seed, size=(64, 48), format="JPEG", **options):
    coarse = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8))
    return gpuaug.read(encoded(np.asarray(coarse.resize(size)), format, **{"subsampling": 0} | options))


def first_batch(items, transform, **options):
    return next(iter(gpuaug.DataLoader(items, len(items), transform=transform, seed=0, **options)))


def assert_like_decoded(batch, expected):
    torch.testing.assert_close(batch, expected, atol=5 / 255, rtol=0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pair_and_a_depth_map_all_flip(workers):
    depth = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) * 80
    turned = Image.Exif()
    turned[0x0112] = 6
    larges = [photo(1, (256, 192)), photo(2, (192, 256), exif=turned)]
    items = [(photo(0), large, gpuaug.read(encoded(depth))) for large in larges]
    chain = T.Compose([T.RandomHorizontalFlip(1), T.CenterCrop(40)], kinds={1: "image", 2: "map"})
    small, large, moved = first_batch(items, chain, num_workers=workers)
    assert small.shape == (2, 3, 40, 40)
    assert_like_decoded(
        large.cpu(), torch.stack([f.decode() for f in larges]).flip(-1)[..., 16:176, 48:208] / 255
    )
    assert np.array_equal(moved[1].cpu(), depth[2:22, ::-1][:, 6:26])


CLIP = T.Compose([T.RandomResizedCrop(32), T.ColorJitter(0.3, 0.3)], kinds={0: "clip"})


@pytest.mark.parametrize(("workers", "budget"), [(0, None), (1, None), (0, 20_000)])
def test_frame_files_and_tensors_get_one_draw(workers, budget, monkeypatch):
    if budget:  # so that the batch is decoded and drawn in parts
        monkeypatch.setattr(decoded, "DECODED_BYTES", {"cpu": budget, "cuda": budget})
    files = [[photo(5 * clip + frame, (160, 120 + 16 * clip)) for frame in range(5)] for clip in range(3)]
    clips, labels = first_batch([(frames, 7) for frames in files], CLIP, num_workers=workers)
    assert clips.shape == (3, 5, 3, 32, 32) and labels.tolist() == [7] * 3
    tensors = [torch.stack([frame.decode() for frame in frames]) for frames in files]
    assert_like_decoded(clips, first_batch(tensors, T.Compose(CLIP.transforms), num_workers=workers))
    assert_like_decoded(clips[:, 4], first_batch([frames[4] for frames in files], CLIP))


def test_frames_share_one_decode_and_the_cache(monkeypatch):
    decodes, real = [], Decoder.decode_into
    monkeypatch.setattr(Decoder, "decode_into", lambda *given: decodes.append(len(given[2])) or real(*given))
    items = [([photo(3 * clip + frame) for frame in range(3)], photo(9 + clip)) for clip in range(2)]
    chain = T.Compose([T.Resize(8)], kinds={0: "clip", 1: "image"})
    loader = gpuaug.DataLoader(items, 2, transform=chain, cache=1 << 20, reduced_decode=True)
    torch.testing.assert_close(list(loader), list(loader))
    assert decodes == [8]


def test_a_bad_frame_costs_its_whole_sample():
    data = encoded(np.zeros((48, 64, 3), np.uint8), "JPEG")
    bad = gpuaug.read(data[:-30])
    items = [([photo(0), bad if clip == 1 else photo(1)], clip) for clip in range(3)]
    with pytest.raises(ImageError):
        first_batch(items, CLIP)
    clips, labels = first_batch(items, CLIP, on_error="skip")
    assert clips.shape[:2] == (2, 2) and labels.tolist() == [0, 2]


def test_a_list_of_frames_must_be_declared():
    with pytest.raises(InputError, match=r'kinds=\{0: "clip"\}'):
        first_batch([([photo(0), photo(1)], 0)], T.RandomHorizontalFlip())


def test_targets_for_each_frame():
    mask = np.eye(48, 64, dtype=np.uint8)
    boxes = [[[0, 0, 10, 10]], []]
    item = {"image": [photo(0), photo(1)], "mask": [gpuaug.read(encoded(mask * n)) for n in (1, 2)]}
    items = [
        item | {"boxes": boxes, "labels": [[4], []], "by_frame": [{"boxes": each} for each in boxes]}
    ] * 2
    batch = first_batch(items, T.Compose([T.RandomHorizontalFlip(1)], kinds={"image": "clip"}))
    assert batch["image"].shape == (2, 2, 3, 48, 64)
    assert np.array_equal(batch["mask"][1].cpu(), [mask[:, ::-1], 2 * mask[:, ::-1]])
    assert [each.tolist() for each in batch["boxes"][1]] == [[[54, 0, 64, 10]], []]
    assert [each.tolist() for each in batch["labels"][1]] == [[4], []]
    assert [each["boxes"].tolist() for each in batch["by_frame"][1]] == [[[54, 0, 64, 10]], []]


def test_flow_files():
    flow = np.random.default_rng(0).normal(0, 20, (48, 64, 2)).astype("<f4")
    np.save(npy := io.BytesIO(), flow)
    flo = b"PIEH" + struct.pack("<II", 64, 48) + flow.tobytes()
    pfm = b"PF\n64 48\n-1.0\n" + np.dstack([flow, flow[..., :1]])[::-1].tobytes()
    chain = T.Compose([T.RandomVerticalFlip(1)], kinds={1: "flow"})
    _, moved = first_batch([(photo(0), gpuaug.read(file)) for file in (flo, pfm, npy.getvalue())], chain)
    assert (moved.cpu().numpy() == (flow[::-1] * (1, -1)).transpose(2, 0, 1)).all()
    for file, message in ((gpuaug.read(flo[:-4]), "as an array"), (photo(0), "flow must be a")):
        with pytest.raises(ImageError, match=message):
            first_batch([(photo(0), file)], chain)
