"""Each private name of another library that we use. A failure here names what that library has changed."""

import ast
import gc
import sys
import time
import warnings
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2

import gpuaug
from gpuaug import _private
from tests.decode.samples import needs_dali
from tests.loader.helpers import Stream, assert_same, running, write_pictures

PACKAGE = Path(gpuaug.__file__).parent


def test_no_other_file_uses_a_private_name_that_is_not_ours():
    trees = {
        file: ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py") if file.name != "_private.py"
    }
    ours = {"_fields", "_make", "_replace", "_asdict", "_private"}  # a named tuple's are documented
    ours |= {"_getframe"}  # and so is this one of `sys`
    ours |= {"_loader", "_twin", "_epoch", "_dataset"}  # set through `vars`
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", None) or getattr(node, "id", None))
    for file, tree in trees.items():
        for node in ast.walk(tree):
            names = [node.attr] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.ImportFrom) and not node.module.startswith("gpuaug"):
                names = [*node.module.split("."), *(alias.name for alias in node.names)]
            foreign = [name for name in names if name[0] == "_" and name[1] != "_" and name not in ours]
            assert not foreign, f"{file}:{node.lineno}"


def test_torchs_index_sampler():
    batched, single = DataLoader(range(3), 2), DataLoader(range(3), None)
    assert _private.index_sampler(batched) is batched.batch_sampler
    assert _private.index_sampler(single) is single.sampler


def test_torch_takes_a_streams_indices_from_the_feed_and_checks_its_length():
    class Sized(Stream):
        def __len__(self):
            return 1

    loader = _private.FedLoader(Sized(range(9)), 4, collate_fn=list)
    assert list(loader.iterate([[None] * 2, [None] * 3].__iter__, None)) == [[0, 1], [2, 3, 4]]
    len(stock := DataLoader(Sized(range(9))))
    loader.expect_length(_private.promised_length(stock))
    with pytest.warns(UserWarning, match="Length of IterableDataset"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_torchs_next_without_its_span(workers):
    iterator = iter(DataLoader(range(2), None, num_workers=workers))
    assert [_private.next_fetched(iterator), _private.next_fetched(iterator)] == [0, 1]
    with pytest.raises(StopIteration):
        _private.next_fetched(iterator)


def test_torchs_count_of_views():
    tensor = torch.zeros(4)
    assert not _private.has_views(tensor)
    view = tensor[1:]
    assert _private.has_views(tensor) and not _private.has_views(view)


def test_what_streams_need():
    import datasets as hugging_face
    import webdataset

    rows = hugging_face.Dataset.from_dict({"n": [1, 2]}).to_iterable_dataset()
    assert _private.loses_buffer(rows.shuffle(seed=0).map(dict)) and not _private.loses_buffer(rows)
    next(iter(rows))
    rows.load_state_dict(rows.state_dict())
    _private.forget_loaded_state(rows)
    assert len(list(rows)) == 2

    shuffle, batched = webdataset.shuffle(5), webdataset.batched(2, collation_fn=list)
    assert _private.shuffle_keywords(_private.with_keywords(shuffle, seed=3)).items() >= {("seed", 3)}
    assert _private.batching_collation(batched) is list and _private.shuffle_keywords(batched) is None


def test_torchs_workers_can_be_stopped():
    before = running()
    loader = _private.FedLoader(range(9), num_workers=1, persistent_workers=True)
    kept = loader.iterate([[0]].__iter__, None)
    assert running() - before
    loader.stop_persistent_workers()
    assert not running() - before and iter(loader) is not kept
    loader.stop_persistent_workers()


def test_torchs_timeout_is_recognised():
    with pytest.raises(RuntimeError) as caught:
        list(DataLoader(range(1), num_workers=1, timeout=0.01, collate_fn=lambda _: time.sleep(0.2)))
    assert _private.is_timeout(caught.value) and not _private.is_timeout(RuntimeError("other"))


def test_a_workers_error_can_be_untied_from_its_traceback():
    before = running()
    gc.disable()
    try:
        list(DataLoader(range(1), num_workers=1, collate_fn=lambda _: 1 / 0))
    except ZeroDivisionError as error:
        assert running() - before
        _private.untie(error)
    finally:
        left = running() - before
        gc.enable()
    assert not left


def test_torchs_profiler_flag():
    with torch.profiler.profile():
        assert _private.is_profiling()
    assert not _private.is_profiling()


def test_torchs_fake_tensors_and_repeated_modules():
    with FakeTensorMode():
        assert _private.is_fake(torch.empty(1))
    assert not _private.is_fake(torch.empty(1)) and not _private.is_fake(torch.nn.Parameter(torch.empty(1)))
    step = torch.nn.Identity()
    assert _private.steps_of(torch.nn.Sequential(step, step)) == [step, step]


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path / "cat", 2)
    return lambda: datasets.ImageFolder(tmp_path, v2.Compose([v2.CenterCrop(8), v2.PILToTensor()]))


def test_torchvisions_wrapper(folder):
    wrapper = datasets.wrap_dataset_for_transforms_v2(inner := folder())
    assert _private.v2_wrapper_class(wrapper) and not _private.v2_wrapper_class(inner)
    dataset, wrap = _private.v2_wrapper_parts(wrapper)
    assert dataset is inner and wrap(0, ("image", 1)) == ("image", 1)
    assert _private.is_standard_transform(inner.transforms or wrapper.transforms)


def test_torchvisions_detection_datasets(tmp_path):
    assert all(callable(getattr(datasets.CocoDetection, name)) for name in _private.COCO_LOADING_METHODS)
    (tmp_path / "a.xml").write_text("<annotation/>")
    assert _private.voc_parser()(str(tmp_path / "a.xml")).getroot().tag == "annotation"


def test_pillows_size():
    assert v2.functional.get_size(_private.image_without_pixels(5, 3)) == [3, 5]


def test_accelerates_mark_and_mesh():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    assert getattr(accelerator.prepare(DataLoader(range(3))), _private.ACCELERATE_MARK)
    assert _private.device_mesh(accelerator) is None

    class Asked(DataLoader):
        def __getattr__(self, name):
            assert _private.when_prepared(lambda *given: heard.append(given))
            raise AttributeError(name)

    heard = []
    prepared = accelerator.prepare(Asked(range(3)))
    assert heard == [(accelerator, prepared)] and type(accelerator._dataloaders) is list
    assert not _private.when_prepared(print)


def test_what_recording_needs():
    assert _private.collate_with([(1, "a"), (2, "b")], {int: lambda batch, **_: sum(batch)}) == [
        3,
        ("a", "b"),
    ]
    leaves, structure = _private.flatten(({"a": 1}, [2]))
    assert _private.unflatten([-leaf for leaf in leaves], structure) == ({"a": -1}, [-2])
    step = v2.Identity()
    assert not _private.has_hooks(step)
    step.register_forward_hook(print)
    assert _private.has_hooks(step)
    _private.describe_image(image := Image.Image(), "RGB", (5, 3))
    assert (image.mode, image.size) == ("RGB", (5, 3))


def test_what_finding_patches_needs():
    import albumentations as A

    assert (
        _private.kernels_of(v2.functional.horizontal_flip)[torch.Tensor]
        is v2.functional.horizontal_flip_image
    )
    assert _private.target_functions(step := A.HorizontalFlip())["image"] == step.apply
    assert {"_log_ratio"} <= vars(v2.RandomResizedCrop(8)).keys() and "_fill" in vars(v2.Pad(1))
    assert (
        _private.edited_setting(v2.AutoAugment()) is _private.edited_setting(v2.AugMix(all_ops=False)) is None
    )
    assert sum(map(_private.is_class_setting, dir(v2.AugMix))) == 3


@needs_dali
def test_dalis_native_pipeline():
    from gpuaug.decode.dali import define_pipeline

    (pipeline := define_pipeline("cpu", None, 1, 1)).build()
    assert type(pipeline._pipe).__module__.startswith("nvidia.dali.backend")


def test_a_change_in_torchvisions_wrapper_breaks_no_loader(folder, monkeypatch):
    wrapper = datasets.wrap_dataset_for_transforms_v2(folder())
    expected = list(DataLoader(wrapper))
    monkeypatch.setitem(sys.modules, "torchvision.tv_tensors._dataset_wrapper", None)
    with warnings.catch_warnings(action="error", category=gpuaug.GpuaugWarning):
        assert_same(list(gpuaug.DataLoader(folder(), device="cpu", strict=True)), expected)
    monkeypatch.setattr(_private, "v2_wrapper_parts", lambda wrapper: None)
    assert_same(list(gpuaug.DataLoader(wrapper)), expected, atol=1e-6)


def test_torchs_pinning():
    class Batch:
        def pin_memory(self):
            return "pinned"

    assert _private.pinned({"a": [Batch(), 1]}) == {"a": ["pinned", 1]}
