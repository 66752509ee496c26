"""A library's step that someone has patched is the user's own code, and is never translated."""

import contextlib
import functools
import subprocess
import sys
from unittest import mock

import albumentations as A
import numpy as np
import pytest
import timm.data
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from timm.data import auto_augment
from torch import nn
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import _presets, v2

import gpuaug
from gpuaug import _private
from gpuaug import transforms as T
from gpuaug.interop.chains import LIBRARIES
from gpuaug.interop.patches import _code_of, patch_in, patch_on
from tests.interop.helpers import Pictures, picture

patch = mock.patch.object


def wrapped(owner, name):
    """The original, in a wrapper that passes for it."""
    original = getattr(owner, name)
    return patch(owner, name, functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs)))


@contextlib.contextmanager
def own_kernel(functional):
    class Depth(tv_tensors.TVTensor):
        pass

    with mock.patch.dict(_private.kernels_of(functional)):
        v2.functional.register_kernel(functional, Depth)(lambda depth: depth)
        yield


@contextlib.contextmanager
def without(table, key):
    with mock.patch.dict(table):
        del table[key]
        yield


def rand_augment():
    return auto_augment.rand_augment_transform("rand-m9", {})


def with_boxes():
    return A.Compose([A.HorizontalFlip()], A.BboxParams("coco"))


def crop():
    return v1.RandomResizedCrop(8)


F, flip = v1.functional, v1.RandomHorizontalFlip
PATCHES = {
    "instance": (crop, lambda step: patch(step, "get_params", lambda *_: (0, 0, 9, 9))),
    "forward": (flip, lambda step: patch(step, "forward", F.vflip)),
    "hook": (flip, lambda step: step.register_forward_hook(print)),
    "pre-hook": (v2.Identity, lambda step: step.register_forward_pre_hook(print)),
    "global hook": (flip, lambda step: nn.modules.module.register_module_forward_hook(print)),
    "sequential": (lambda: nn.Sequential(flip()), lambda step: step.register_forward_hook(print)),
    "mock": (crop, lambda step: patch(v1.RandomResizedCrop, "get_params")),
    "autospec": (flip, lambda step: patch(flip, "forward", autospec=True)),
    "wraps": (crop, lambda step: wrapped(v1.RandomResizedCrop, "forward")),
    "inherited": (flip, lambda step: wrapped(flip, "__call__")),
    "torch's base": (flip, lambda step: wrapped(nn.Module, "__call__")),
    "base": (v2.RandomHorizontalFlip, lambda step: wrapped(v2.Transform, "_call_kernel")),
    "another's method": (flip, lambda step: patch(flip, "forward", v1.RandomVerticalFlip.forward)),
    "container": (lambda: v1.Compose([flip()]), lambda step: wrapped(v1.Compose, "__call__")),
    "functional": (flip, lambda step: wrapped(F, "hflip")),
    "another functional": (flip, lambda step: patch(F, "hflip", F.vflip)),
    "partial": (crop, lambda step: patch(F, "resize", functools.partial(F.resize, antialias=False))),
    "under a functional": (flip, lambda step: wrapped(F.F_pil, "hflip")),
    "v2 functional": (v2.RandomHorizontalFlip, lambda step: wrapped(v2.functional, "horizontal_flip")),
    "kernel": (v2.RandomHorizontalFlip, lambda step: own_kernel(v2.functional.horizontal_flip)),
    "operations": (v2.RandAugment, lambda step: without(step._AUGMENTATION_SPACE, "Rotate")),
    "policies": (v1.AutoAugment, lambda step: patch(step, "policies", step.policies[:1])),
    "stale ratio": (lambda: v2.RandomResizedCrop(8), lambda step: patch(step, "ratio", (1, 1))),
    "stale fill": (lambda: v2.Pad(1), lambda step: patch(step, "fill", 9)),
    "timm": (rand_augment, lambda step: wrapped(auto_augment.AugmentOp, "__call__")),
    "timm's op": (rand_augment, lambda step: wrapped(step.ops[3], "aug_fn")),
    "A instance": (A.RandomGamma, lambda step: wrapped(step, "get_params")),
    "A class": (A.HorizontalFlip, lambda step: wrapped(A.HorizontalFlip, "apply_to_bboxes")),
    "A base": (A.Blur, lambda step: wrapped(A.BasicTransform, "should_apply")),
    "A functional": (A.Blur, lambda step: wrapped(A.augmentations.blur.functional, "box_blur")),
    "A's list": (A.ColorJitter, lambda step: patch(step, "transforms", [lambda image, _: image] * 4)),
    "A's boxes": (with_boxes, lambda step: wrapped(A.core.bbox_utils, "filter_bboxes")),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patched_step_is_refused_by_name_until_the_patch_is_undone(name):
    make, patched = PATCHES[name]
    T.Compose([step := make()])
    with patched(step), pytest.raises(gpuaug.ArgumentError, match=f"{type(step).__name__} has been patched"):
        T.Compose([step])
    T.Compose([step])


def test_a_patch_concerns_only_the_steps_that_run_it():
    with wrapped(F, "hflip"), wrapped(v1.RandomCrop, "__repr__"):
        assert patch_on(flip()) == "torchvision.transforms.functional.hflip"
        assert patch_on(v1.RandomCrop(8)) is None


def test_no_class_that_we_translate_seems_patched_as_it_is_shipped():
    modules = (v1, v2, _presets, A, A.pytorch, timm.data.transforms, timm.data.random_erasing, auto_augment)
    names = {name for library in LIBRARIES for name in library.steps}
    kinds = [getattr(module, name) for module in modules for name in names if hasattr(module, name)]
    assert len(kinds) > 150 and {kind: name for kind in kinds if (name := _code_of(kind).patch)} == {}
    functions = filter(None, [*auto_augment.NAME_TO_OP.values(), *auto_augment.LEVEL_TO_ARG.values()])
    assert not any(map(patch_in, functions))


def test_a_patch_from_before_our_import():
    script = """
import functools, torchvision.transforms as v1
v1.functional.hflip = functools.wraps(v1.functional.hflip)(lambda image: image)
import gpuaug
gpuaug.transforms.Compose([v1.RandomHorizontalFlip()])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "RandomHorizontalFlip has been patched (torchvision.transforms.functional.hflip)" in done.stderr


def epoch(loader):
    return torch.cat([images for images, _ in loader])


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
@pytest.mark.parametrize("kind", ["folder", "own class"])
@pytest.mark.parametrize("where", ["instance", "class", "functional", "nested"])
def test_the_loader_runs_a_patch_that_comes_between_epochs(tmp_path, kind, where):
    (tmp_path / "class").mkdir()
    for number in range(4):
        Image.fromarray(picture(seed=number)).save(tmp_path / f"class/{number}.png")
    step = v1.RandomResizedCrop(8)
    chain = v1.Compose([v1.RandomApply([v1.RandomApply([step], 1)], 1), v1.Resize(12), v1.ToTensor()])
    dataset = datasets.ImageFolder(tmp_path, chain)
    if kind == "own class":
        dataset = Pictures(lambda image: chain(Image.fromarray(image)))
    patched = {
        "instance": patch(step, "get_params", lambda *_: (0, 0, 8, 8)),
        "class": patch(v1.RandomResizedCrop, "get_params", return_value=(0, 0, 8, 8)),
        "functional": patch(F, "resized_crop", lambda image, *_, **__: image.crop((0, 0, 8, 8))),
        "nested": patch(v1.RandomApply, "forward", lambda self, image: image.crop((0, 0, 8, 8))),
    }
    loader = gpuaug.DataLoader(dataset, 2, device="cpu")
    before = epoch(loader)
    with patched[where]:
        expected = epoch(torch.utils.data.DataLoader(dataset, 2))
        assert (epoch(loader) - expected).abs().max() < 0.01 < (before - expected).abs().max()


def test_a_patch_that_lasts_for_one_sample():
    chain = A.Compose([step := A.RandomGamma((100, 100), p=1), A.Resize(9, 9), A.ToFloat(), ToTensorV2()])

    def transform(image):
        on_class = patch(A.RandomGamma, "apply_with_params", lambda *_, image: {"image": image * 0})
        on_step = patch(step, "apply_with_params", lambda *_, image: {"image": image * 0})
        number = next(n for n in range(4) if np.array_equal(image, picture(seed=n)))
        with {1: on_class, 3: on_step}.get(number, contextlib.nullcontext()):
            return chain(image=image)["image"]

    images = epoch(gpuaug.DataLoader(Pictures(transform), 4))
    assert images.flatten(1).any(1).tolist() == [True, False, True, False]
