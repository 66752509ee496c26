"""Our classification trainer against Ultralytics' own."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms as v1

import gpuaug
from tests.loader.helpers import picture
from tests.ultralytics.test_trainers import global_settings_stay  # noqa: F401

SETTINGS = {"imgsz": 32, "device": "cpu", "amp": False, "plots": False, "model": "yolo26n-cls.yaml"}


@pytest.fixture(scope="module")
def folder(descriptions, tmp_path_factory):
    """Two classes, each with JPEGs that are upright, turned by EXIF and grey, and a PNG with alpha."""
    root, turned = tmp_path_factory.mktemp("classes"), Image.Exif()
    turned[0x0112] = 6
    for split in ("train", "val"):
        for label, name in enumerate("ab"):
            (place := root / split / name).mkdir(parents=True)
            images = [picture(4 * label + number, 48, 64) for number in range(4)]
            images[0].save(place / "0.jpg")
            images[1].save(place / "1.jpg", exif=turned)
            images[2].convert("L").save(place / "2.jpg")
            images[3].convert("RGBA").save(place / "3.png")
    return root


def trainer_of(folder, kind=None, **settings):
    import gpuaug.ultralytics

    trainer = (kind or gpuaug.ultralytics.ClassificationTrainer)(
        overrides={**SETTINGS, "data": folder, **settings}
    )
    trainer.model = torch.nn.Identity()
    return trainer


def loaders(folder, mode, **settings):
    from ultralytics.models.yolo.classify import ClassificationTrainer

    trainers = [trainer_of(folder, kind, **settings) for kind in (None, ClassificationTrainer)]
    return [trainer.get_dataloader(trainer.data[mode], 8, -1, mode) for trainer in trainers]


@pytest.mark.parametrize("cache", [False, "ram", "disk"])
def test_validation_gives_ultralytics_batch(folder, cache):
    (ours,), (theirs,) = map(list, loaders(folder, "val", cache=cache))
    assert {k: (v.shape, v.dtype) for k, v in ours.items()} == {
        k: (v.shape, v.dtype) for k, v in theirs.items()
    }
    distance, nearest = (ours["img"][:, None] - theirs["img"]).abs().flatten(2).amax(2).min(1)
    assert distance.max() < 2.5 / 255 and sorted(nearest.tolist()) == [*range(8)]
    assert torch.equal(ours["cls"], theirs["cls"][nearest])


def test_training_has_its_distribution(folder):
    torch.manual_seed(0)
    images = [torch.cat([b["img"] for _ in range(12) for b in each]) for each in loaders(folder, "train")]
    for measure in (torch.mean, torch.std, lambda x, axes: (x == 0).float().mean(axes)):
        assert (
            stats.ks_2samp(*(np.array(measure(each, (1, 2, 3)).tolist()) for each in images)).pvalue > 0.001
        )


def test_an_epochs_batches_follow_from_its_number(folder):
    def batch(*epochs):
        loader = (trainer := trainer_of(folder)).get_dataloader(trainer.data["train"], 8, -1)
        return [list(loader) for trainer.epoch in epochs][-1][0]["img"]

    assert torch.equal(batch(0, 1), batch(1)) and not torch.equal(batch(0), batch(1))


def test_the_datasets_own_chain_is_followed_or_refused(folder):
    loader, _ = loaders(folder, "train")
    loader.dataset.torch_transforms = v1.Compose([v1.Resize((8, 12)), v1.ToTensor()])
    assert next(iter(loader))["img"].shape == (8, 3, 8, 12)
    loader.dataset.torch_transforms.transforms.append(torch.sqrt)
    with pytest.raises(gpuaug.ArgumentError, match="torch_transforms, sqrt has no batch-wise form"):
        next(iter(loader))


def test_a_changed_getitem_is_refused(folder, monkeypatch):
    monkeypatch.setattr("ultralytics.data.ClassificationDataset.__getitem__", lambda self, index: None)
    with pytest.raises(gpuaug.ArgumentError, match=r"ClassificationDataset\.__getitem__"):
        loaders(folder, "train")


def test_it_trains_and_validates(folder):
    from ultralytics import YOLO

    import gpuaug.ultralytics

    model = YOLO(SETTINGS["model"])
    settings = {name: value for name, value in SETTINGS.items() if name != "model"}
    trained = model.train(
        data=folder, trainer=gpuaug.ultralytics.ClassificationTrainer, epochs=1, batch=4, **settings
    )
    assert type(model.trainer.validator.dataloader).__module__.startswith("gpuaug")
    assert trained.top1 == model.val(data=folder, imgsz=32, plots=False).top1
