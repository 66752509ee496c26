"""No transform makes the host wait for the GPU: on fake CUDA tensors, and on real ones with a GPU."""

from contextlib import contextmanager

import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.targets.trees import move, tensors_in
from tests.render.cases import CASES
from tests.render.fake_cuda import HostSyncError, fake_cuda
from tests.render.test_contract import every_case, targets_for

needs_cuda_build = pytest.mark.skipif(
    torch.version.cuda is None, reason="fake CUDA needs a CUDA build of torch"
)


def ragged():
    return [torch.zeros(3, *size, dtype=torch.uint8, device="cuda") for size in ((11, 13), (12, 9), (11, 13))]


@needs_cuda_build
@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[torch.tensor([0])],
        lambda x: torch.ones(2).to(x.device),
    ],
)
def test_the_audit_catches_waits(mistake):
    with fake_cuda(), pytest.raises(HostSyncError):
        mistake(torch.empty(4, device="cuda"))


@needs_cuda_build
@pytest.mark.parametrize("backend", ["auto", "kornia"])
@every_case
def test_on_fake_cuda(case, backend):
    with fake_cuda():
        images = ragged()[:2]
        drawn, _ = T.Compose([case.transform], backend=backend)(images, targets_for(case, images), seed=0)
        assert all(image.is_cuda and image.dtype == torch.float32 for image in tensors_in(drawn))


@needs_cuda_build
def test_masks_and_labels_that_are_on_the_gpu_stay_there():
    with fake_cuda():
        images = ragged()
        targets = [
            {
                **target,
                "mask": image[0],
                "masks": image[:1],
                "labels": torch.zeros(1, dtype=torch.long, device="cuda"),
            }
            for target, image in zip(targets_for(CASES["yolo"], images), images, strict=True)
        ]
        _, moved = T.Compose([T.Mosaic(12), T.RandomRotate(20)])(images, targets, seed=0)
        assert all(target[key].is_cuda for target in moved for key in ("mask", "masks", "labels"))


@needs_cuda_build
def test_packing_padding_and_restoring_on_fake_cuda():
    with fake_cuda() as watch:
        images = ragged()
        _, targets = gpuaug.presets.letterbox_eval(8)(images, targets_for(CASES["yolo"], images))
        before = watch.uploads
        targets = move(targets, torch.device("cuda", 0))
        assert watch.uploads - before == 2  # one for the floats and one for the integers
        assert gpuaug.targets.pack(targets)["batch_index"].is_cuda
        assert gpuaug.targets.pad(targets)["valid"].is_cuda
        assert gpuaug.targets.restore_boxes(targets[0]["boxes"], targets[0]).is_cuda


@contextmanager
def waits_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["fused", "kornia"])
@every_case
def test_on_a_gpu(case, backend):
    images, transform = ragged(), T.Compose([case.transform], backend=backend)
    transform(images, targets_for(case, images), seed=0)  # first uses run the self-checks, which do wait
    with waits_forbidden():
        drawn, _ = transform(images, targets_for(case, images), seed=0)
    assert all(image.is_cuda for image in tensors_in(drawn))
