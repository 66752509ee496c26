"""Unusual labels, settings and code: each gives what Ultralytics would, or is refused by name."""

import importlib
import sys

import numpy as np
import pytest
import torch

import gpuaug
from benchmarks.ultralytics import setting
from tests.ultralytics.test_trainers import (  # noqa: F401
    batches,
    copy_of,
    global_settings_stay,
    loader_of,
    trainer_of,
)

STILL = dict.fromkeys(("mosaic", "scale", "translate", "fliplr", "hsv_h", "hsv_s", "hsv_v"), 0.0)


def by_file(whose, task, descriptions, **settings):
    """Each image with its boxes, unaugmented."""
    (batch,) = batches(whose, task, descriptions, 1, batch=32, **STILL | settings)
    parts = [
        (image.float(), batch["bboxes"][batch["batch_idx"] == n]) for n, image in enumerate(batch["img"])
    ]
    return dict(sorted(zip(batch["im_file"], parts, strict=True)))


@pytest.mark.parametrize("version", ["8.3.253", "8.5.0"])
def test_another_version_is_told_those_that_work(descriptions, monkeypatch, version):
    monkeypatch.setattr("ultralytics.__version__", version)
    monkeypatch.delitem(sys.modules, "gpuaug.ultralytics", raising=False)
    with pytest.raises(
        gpuaug.UnavailableError, match=f"ultralytics {version}, but gpuaug follows only 8.4.x"
    ):
        importlib.import_module("gpuaug.ultralytics")


def test_a_rotated_box_is_the_smallest_around_its_points(descriptions, tmp_path):
    data = copy_of(descriptions, "obb", tmp_path)
    outlines = ("0.2 0.4 0.45 0.2 0.8 0.45 0.4 0.6", "0.2 0.3 0.5 0.2 0.8 0.5 0.6 0.7 0.3 0.55")
    for number, outline in enumerate(outlines):
        (data["obb"].parent / f"labels/train/{number:06}.txt").write_text(f"0 {outline}")
    ours, theirs = (list(by_file(whose, "obb", data).values()) for whose in ("gpuaug", "ultralytics"))
    for (_, actual), (_, expected) in zip(ours, theirs, strict=True):
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("batch", [1, 3, 31])
def test_a_small_batch_is_mixed_with_other_images(descriptions, batch):
    with loader_of(trainer_of("gpuaug", "detect", descriptions, **STILL, mixup=1.0), batch) as loader:
        epoch = list(loader)
        own = {label["im_file"]: len(label["cls"]) for label in loader.dataset.labels}
        assert [len(each["img"]) for each in epoch] == [len(part) for part in torch.ones(32).split(batch)]
        assert len(loader) == len(epoch)
    counts = [
        (file, int((each["batch_idx"] == n).sum()))
        for each in epoch
        for n, file in enumerate(each["im_file"])
    ]
    assert sorted(file for file, _ in counts) == sorted(own)
    assert all(1 <= count - own[file] <= 3 for file, count in counts)


@pytest.mark.parametrize("cache", [False, "disk"])
def test_npy_files_are_read_and_repaired(descriptions, tmp_path, cache):
    data, sides = copy_of(descriptions, "detect", tmp_path), []
    for whose in ("gpuaug", "ultralytics"):
        (data["detect"].parent / "images/train/000000.npy").write_bytes(b"damaged")
        np.save(
            data["detect"].parent / "images/train/000001.npy", np.full((36, 48, 3), (0, 9, 200), np.uint8)
        )
        sides.append(list(by_file(whose, "detect", data, cache=cache).values())[:2])
    for ours, theirs in zip(*sides, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert sides[0][1][0][:, 32, 32].tolist() == [200, 9, 0]


def test_its_rare_albumentations_steps_are_given_too(descriptions, tmp_path, monkeypatch):
    import albumentations as A

    from gpuaug.ultralytics import _settings

    def steps(**settings):
        with loader_of(trainer_of("gpuaug", "detect", descriptions, **settings)) as loader:
            return [
                step.p for step in loader.dataset.chain.transforms if type(step).__name__ == "RandomApply"
            ]

    with loader_of(trainer_of("ultralytics", "detect", descriptions, augmentations=None)) as loader:
        theirs = [step for step in loader.dataset.transforms.transforms[3].transform if step.p]
    assert steps() == [] and steps(augmentations=None) == [step.p for step in theirs]
    monkeypatch.setattr(_settings, "_ALBUMENTATIONS_CHANCE", 1.0)
    bgr = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8) // np.uint8([1, 2, 4])
    rgb = torch.from_numpy(bgr[..., ::-1].copy()).permute(2, 0, 1).expand(24, -1, -1, -1)
    for ours, step in zip(_settings._albumentations_steps(), theirs, strict=True):
        chain = A.Compose([step], seed=0)
        step.p, actual = 1, ours(rgb, seed=0).numpy() * 255
        expected = np.stack([chain(image=bgr)["image"][..., ::-1].transpose(2, 0, 1) for _ in range(24)])
        for statistic in (np.mean, np.std):
            np.testing.assert_allclose(statistic(actual, (0, 2, 3)), statistic(expected, (0, 2, 3)), atol=3)


def with_dataset(**members):
    """A trainer whose dataset is a subclass with these members."""
    from ultralytics.data import YOLODataset

    kind = type("Mine", (YOLODataset,), members)

    class Trainer(setting.trainer_class("gpuaug", "detect")):
        def build_dataset(self, img_path, mode="train", batch=None):
            return kind(img_path=img_path, imgsz=64, hyp=self.args, batch_size=batch, data=self.data)

    return Trainer


def test_a_subclass_may_find_its_labels_and_load_its_images(descriptions):
    def get_labels(self):
        labels = super(type(self), self).get_labels()
        return [label | {"bboxes": label["bboxes"] / 2} for label in labels]

    def load_image(self, index):
        return np.full((48, 64, 3), 7, np.uint8), (72, 96), (48, 64)

    mine = by_file(with_dataset(get_labels=get_labels, load_image=load_image), "detect", descriptions)
    for (image, boxes), (_, usual) in zip(
        mine.values(), by_file("gpuaug", "detect", descriptions).values(), strict=True
    ):
        assert (image[:, 8:56] == 7).all()
        torch.testing.assert_close(boxes[:, 2:], usual[:, 2:] / 2)


@pytest.mark.parametrize(
    "method", ["__getitem__", "__len__", "get_image_and_label", "update_labels_info", "build_transforms"]
)
def test_a_subclass_that_makes_its_samples_is_refused(descriptions, method):
    def override(self, *args, **kwargs):
        return getattr(super(type(self), self), method)(*args, **kwargs)

    with pytest.raises(gpuaug.ArgumentError, match=f"the change to Mine.{method}"):
        batches(with_dataset(**{method: override}), "detect", descriptions, 1)


def test_other_transforms_are_refused(descriptions):
    def weaken(self, **kwargs):
        super(type(self), self).__init__(**kwargs)
        self.transforms.transforms[4].hgain = 0.3

    with pytest.raises(gpuaug.ArgumentError, match="the change to RandomHSV"):
        batches(with_dataset(__init__=weaken), "detect", descriptions, 1)
    trainer = trainer_of("gpuaug", "detect", descriptions)
    with loader_of(trainer) as loader, pytest.raises(gpuaug.ArgumentError, match=r"dataset\.transforms"):
        loader.dataset.transforms = None


@pytest.mark.parametrize(
    "path",
    [
        "data.augment.Albumentations.__init__",
        "data.augment.Mosaic.get_indexes",
        "data.dataset.v8_transforms",
        "models.yolo.detect.train.build_dataloader",
    ],
)
def test_a_patch_of_what_we_replace_is_refused(descriptions, monkeypatch, path):
    import pkgutil

    original = pkgutil.resolve_name(f"ultralytics.{path}")
    monkeypatch.setattr(f"ultralytics.{path}", lambda *args, **kwargs: original(*args, **kwargs))
    with pytest.raises(gpuaug.ArgumentError, match=f"a patch of .*{path.rpartition('.')[2]}"):
        batches("gpuaug", "detect", descriptions, 1)
