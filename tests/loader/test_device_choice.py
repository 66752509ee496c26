"""Where a batch is made and delivered. The meta device stands for a GPU, where there is none."""

from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuaug
from gpuaug import _cuda
from tests.loader.helpers import Files, Opened, augment, to_tensor
from tests.loader.test_takeover import made_by, unzip
from tests.loader.training import fit


def places(batch):
    return [leaf.device.type for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor)]


def policy():
    return to_tensor(v1.RandAugment(), v1.GaussianBlur(3))


ONE_IMPORT = {
    "ImageFolder": lambda folder, paths: ImageFolder(folder, to_tensor()),
    "a policy": lambda folder, paths: ImageFolder(folder, policy()),
    "target_transform": lambda folder, paths: ImageFolder(folder, to_tensor(), torch.tensor),
    "own dataset": lambda folder, paths: Opened(paths, policy()),
    "own step between": lambda folder, paths: Opened(paths, to_tensor(lambda image: image.rotate(9))),
    "own step last": lambda folder, paths: Opened(paths, v1.Compose([to_tensor(), lambda x: x * 2 - 1])),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("script", ONE_IMPORT)
def test_one_import_draws_on_the_gpu_in_use_and_leaves_the_labels(class_folders, paths, gpu, script, workers):
    loader = gpuaug.DataLoader(ONE_IMPORT[script](class_folders, paths), 4, num_workers=workers, strict=True)
    assert [places(batch) for batch in loader] == [[gpu, "cpu"]] * 3
    assert f"device     {gpu}" in str(loader) and "holds memory there" in str(loader)


@pytest.mark.parametrize("script", ONE_IMPORT)
def test_with_device_the_whole_batch_goes_there(class_folders, paths, gpu, script):
    dataset = ONE_IMPORT[script](class_folders, paths)
    assert places(next(iter(gpuaug.DataLoader(dataset, 4, device=gpu)))) == [gpu] * 2
    assert places(next(iter(gpuaug.DataLoader(dataset, 4, device="cpu")))) == ["cpu"] * 2


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("script", ["ImageFolder", "own dataset"])
def test_each_epoch_looks_again(class_folders, paths, gpu, monkeypatch, script, workers):
    dataset = ONE_IMPORT[script](class_folders, paths)
    loader = gpuaug.DataLoader(dataset, 4, num_workers=workers, persistent_workers=workers > 0)
    with monkeypatch.context() as before_the_model_is_built:
        before_the_model_is_built.setattr(_cuda, "device_in_use", lambda: None)
        assert places(next(iter(loader))) == ["cpu"] * 2 and "holds no memory on a GPU" in str(loader)
    assert places(next(iter(loader))) == [gpu, "cpu"]
    loader.close()


def test_a_transform_or_our_dataset_takes_the_current_gpu_unasked(class_folders, paths, gpu, monkeypatch):
    monkeypatch.setattr(_cuda, "device_in_use", lambda: None)
    for dataset in (Files(paths), gpuaug.datasets.load(class_folders), ImageFolder(class_folders, policy())):
        assert places(next(iter(gpuaug.DataLoader(dataset, 4, transform=augment())))) == [gpu] * 2
    assert places(next(iter(gpuaug.DataLoader(gpuaug.datasets.load(class_folders))))) == [gpu] * 2


def test_masks_are_drawn_and_boxes_are_not(paths, gpu):
    def fetch(self, index):
        size = (image := self.image(index)).size[::-1]
        boxes = tv_tensors.BoundingBoxes([[2, 3, 20, 15.0]], format="XYXY", canvas_size=size)
        return self.transform(image, {"mask": tv_tensors.Mask(torch.ones(size)), "boxes": boxes})

    chain = v2.Compose([v2.RandomResizedCrop(8), v2.ToImage(), v2.ToDtype(torch.float32, True)])
    dataset = made_by(fetch, paths, chain)
    assert places(next(iter(gpuaug.DataLoader(dataset, 1)))) == [gpu, gpu, "cpu"]
    assert places(next(iter(gpuaug.DataLoader(dataset, 1, collate_fn=unzip)))) == [gpu, gpu, "cpu"]


@pytest.mark.parametrize("script", ["ImageFolder", "own dataset"])
def test_only_what_stays_on_the_host_is_pinned(class_folders, paths, gpu, script):
    pinned = []

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.pin_memory:
                pinned.append(args[0].tolist())
            return args[0] if func is torch.Tensor.pin_memory else func(*args, **kwargs or {})

    loader = gpuaug.DataLoader(ONE_IMPORT[script](class_folders, paths), 11, pin_memory=True)
    with (
        mock.patch("torch.accelerator.is_available", return_value=True),
        mock.patch("torch.accelerator.current_accelerator", return_value=torch.device("cuda")),
        Noting(),
    ):
        ((images, labels),) = loader
    assert images.device.type == gpu and pinned[-1:] == [labels.tolist()]


def test_lightning(class_folders, gpu, tmp_path):
    pytest.importorskip("lightning")
    batches = []

    class Noting(gpuaug.DataLoader):
        def __iter__(self):
            return (
                batches.append(places(batch)) or [torch.zeros(1), batch[1]] for batch in super().__iter__()
            )

    fit(lambda: Noting(ImageFolder(class_folders, policy()), 4), tmp_path, epochs=1)
    assert batches == [[gpu, "cpu"]] * 3


@pytest.mark.parametrize("places_batches", [False, True])
def test_accelerate(paths, gpu, places_batches):
    accelerator = pytest.importorskip("accelerate").Accelerator(device_placement=places_batches)
    try:
        batch = next(iter(accelerator.prepare(gpuaug.DataLoader(Opened(paths, policy()), 4))))
        assert places(batch) == ([accelerator.device.type] * 2 if places_batches else [gpu, "cpu"])
    finally:
        accelerator.state._reset_state(reset_partial_state=True)


@pytest.mark.parametrize(
    ("held", "current", "local_rank", "expected"),
    [
        ([0, 0, 0], 0, None, None),
        ([0, 0, 0], 2, 2, None),
        ([9, 0, 0], 0, None, 0),
        ([0, 9, 0], 0, None, 1),  # model.to("cuda:1")
        ([1, 9, 0], 0, None, 1),  # and a stray tensor on the default device
        ([0, 9, 1], 2, None, 2),  # set_device(2)
        ([9, 0, 0], 2, None, 0),
        ([9, 0, 5], 0, 2, 2),  # a rank that has loaded a checkpoint onto device 0
        ([5, 9, 0], 0, 0, 0),
    ],
)
def test_which_gpu_is_in_use(monkeypatch, held, current, local_rank, expected):
    facts = {"is_initialized": True, "device_count": len(held), "current_device": current}
    for name, fact in facts.items():
        monkeypatch.setattr(torch.cuda, name, lambda fact=fact: fact)
    monkeypatch.setattr(torch.cuda, "memory_allocated", held.__getitem__)
    monkeypatch.setenv("LOCAL_RANK", str(-1 if local_rank is None else local_rank))
    assert _cuda.device_in_use() == (None if expected is None else torch.device("cuda", expected))


def test_print_and_verify_say_where_the_decoding_really_runs(paths):
    opened = gpuaug.DataLoader(Opened(paths, to_tensor()), 4, decoder="pillow")
    decoded = gpuaug.DataLoader(Opened(paths, v1.Compose([lambda image: image.rotate(9), to_tensor()])), 4)
    assert "the first batch will tell" in str(opened)
    for loader, expected in ((opened, "pillow on cpu"), (decoded, "on the CPU, before the images reach us")):
        list(loader)
        assert f"decode     {expected}" in str(loader) and "will tell" not in str(loader)
        report = str(gpuaug.verify(loader, samples=4, quiet=True))
        assert f"decode: {expected}" in report and "device: cpu, because" in report
