"""A comparison is fair only if every contender delivers the same kind of batch, boxes and all."""

import importlib
import shutil
from contextlib import closing
from functools import partial
from itertools import islice

import pytest
import torch
from torchvision.ops import masks_to_boxes

from benchmarks import peers
from gpuaug.bench.contenders import Job
from gpuaug.bench.photos import Photos
from gpuaug.bench.workloads import detection_entries, mosaic_entries

SIZE = 128
ALL_PEERS = peers.LOADERS | peers.GPU_LOADERS | peers.AUGMENTERS


def samples(contender, device):
    torch.manual_seed(0)
    with closing(contender.start()) as batches:
        for images, targets in islice(batches, 3):
            assert (images.shape, images.dtype, images.device) == ((4, 3, SIZE, SIZE), torch.float32, device)
            assert 0 <= images.min() < images.max() <= 1.001
            for image, target in zip(images, targets, strict=True):
                assert (target["boxes"].dtype, target["boxes"].device) == (torch.float32, device)
                assert target["labels"].tolist() == [0] * len(target["boxes"])
                yield image.amax(0).cpu(), target["boxes"].cpu()


def check_boxes_follow_pixels(contender, device):
    seen = []
    for brightness, boxes in samples(contender, device):
        # Albumentations adds to brightness, so black may be lifted.
        white = brightness > max(0.4, (brightness.min() + brightness.max()) / 2)
        torch.testing.assert_close(
            boxes, masks_to_boxes(white[None]) + torch.tensor([0, 0, 1, 1]), atol=2, rtol=0
        )
        seen.append(tuple(boxes[0].tolist()))
    assert len(set(seen)) == len(seen), "each sample has its own draw"


@pytest.mark.parametrize("name", ALL_PEERS)
def test_a_peer_moves_boxes_with_pixels(name, rectangles, device):
    entries, lacking = peers.installed_entries({name: ALL_PEERS[name]}, Job(rectangles, device, 4, SIZE, [0]))
    if lacking:
        pytest.skip(f"needs {lacking[name]}")
    check_boxes_follow_pixels(entries[0][0], device)


def test_the_baseline_and_gpuaug_move_boxes_with_pixels(rectangles, device, tmp_path):
    for (contender,) in detection_entries(Job(rectangles, device, 4, SIZE, [1]), tmp_path):
        check_boxes_follow_pixels(contender, device)


def test_mosaics_move_boxes_with_pixels(rectangles, device, tmp_path):
    pytest.importorskip("cv2")
    for (contender,) in mosaic_entries(Job(rectangles, device, 4, SIZE, [1]), tmp_path):
        counts, white_pixels, unboxed_pixels = [], 0, 0
        for brightness, boxes in samples(contender, device):
            # Brighter than the grey fill, whatever the gain.
            white = brightness > (0.55 if brightness.max() < 0.9 else 0.7)
            white_pixels += white.sum()
            for left, top, right, bottom in boxes.round().int().tolist():
                assert brightness[top + 1 : bottom - 1, left + 1 : right - 1].gt(0.5).all(), contender.label
            for left, top, right, bottom in boxes.round().int().tolist():
                white[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = False
            unboxed_pixels += white.sum()
            counts.append(len(boxes))
        assert max(counts) > 1
        assert unboxed_pixels < 0.05 * white_pixels, "only slivers lose their boxes"


@pytest.mark.parametrize("name", ["dali_pipeline", "dali_then_kornia"])
def test_the_gpu_form_of_a_dali_peer_is_a_valid_graph(name, rectangles):
    pytest.importorskip("nvidia.dali")
    from benchmarks.peers import dali_feed

    graph = importlib.import_module(f"benchmarks.peers.{name}").graph
    job = Job(rectangles, torch.device("cpu"), 4, SIZE)
    pipeline = dali_feed.define(job, partial(dali_feed.detection_outputs, job, graph), 1, "mixed", None)
    pipeline._build_graph()
    assert [output.device for output in pipeline._graph_outputs] == ["gpu", "cpu", "cpu"]


def test_dalis_classification_gives_normalised_crops_and_is_a_valid_graph_for_a_gpu(rectangles, device):
    pytest.importorskip("nvidia.dali")
    from benchmarks.peers import dali_classification, dali_feed

    job = Job(rectangles, device, 4, SIZE)
    images, labels = next(dali_classification.entry(job)[0].start())
    assert (images.shape, images.device, labels.device) == ((4, 3, SIZE, SIZE), device, device)
    assert sorted(labels.tolist()) == [0, 1, 2, 3] and labels.dtype == torch.int64
    black_and_white = torch.tensor([-0.485 / 0.229, (1 - 0.485) / 0.229])
    torch.testing.assert_close(torch.stack(images[:, 0].aminmax()).cpu(), black_and_white, atol=0.1, rtol=0)

    pipeline = dali_feed.define(job, partial(dali_classification.outputs, job), 1, "mixed", None)
    pipeline._build_graph()
    assert [output.device for output in pipeline._graph_outputs] == ["gpu", "gpu"]


def test_the_cached_peer_opens_no_file(shapes, tmp_path):
    pytest.importorskip("cv2")
    from benchmarks.peers import opencv_cached

    photos = Photos.load(shutil.copytree(shapes, tmp_path / "copy"))
    (contender,) = opencv_cached.entry(Job(photos, torch.device("cpu"), 4, SIZE, [0]))
    shutil.rmtree(photos.path)
    assert next(contender.start())[0].shape == (4, 3, SIZE, SIZE)


def test_a_peer_that_is_not_installed_is_listed(rectangles):
    job = Job(rectangles, torch.device("cpu"), 4, SIZE)
    assert peers.installed_entries({"imaginary": ("torch", "no_such.module")}, job) == (
        [],
        {"imaginary": ["no_such.module"]},
    )
