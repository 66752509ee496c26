"""Our trainers against Ultralytics' own, with the real package."""

import itertools
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
import yaml
from scipy import stats

import gpuaug
from benchmarks.ultralytics import setting

every_task = pytest.mark.parametrize("task", setting.TRAINERS)
QUIET = {"imgsz": 64, "device": "cpu", "augmentations": [], "amp": False, "plots": False, "val": False}
STRONG = {"degrees": 30, "shear": 5, "perspective": 0.001, "flipud": 0.5, "mixup": 0.3, "cutmix": 0.3}


@pytest.fixture(autouse=True)
def global_settings_stay():
    """Ultralytics makes torch deterministic, and changes its number of threads."""
    threads = torch.get_num_threads()
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(threads)


def model_of(task):
    return f"yolo26n{setting.MODEL_SUFFIXES[task]}.yaml"


def trainer_of(whose, task, descriptions, workers=0, **settings):
    given = {**QUIET, "data": str(descriptions[task]), "model": model_of(task), "task": task, **settings}
    trainer = (setting.trainer_class(whose, task) if isinstance(whose, str) else whose)(overrides=given)
    trainer.model, trainer.stride, trainer.args.workers = torch.nn.Identity(), 32, workers
    trainer.model.stride = torch.tensor([32])
    return trainer


@contextmanager
def loader_of(trainer, batch=16, rank=-1):
    loader = trainer.get_dataloader(trainer.data["train"], batch, rank=rank)
    yield loader
    getattr(loader, "close", list)()  # its own has none in the first versions


def batches(whose, task, descriptions, count, rank=-1, batch=16, **settings):
    with loader_of(trainer := trainer_of(whose, task, descriptions, **settings), batch, rank) as loader:
        epochs = (each for trainer.epoch in itertools.count() for each in loader)
        return list(itertools.islice(epochs, count))


def copy_of(descriptions, task, folder, **changes):
    original = descriptions[task]
    copy = shutil.copytree(original.parent, folder / "set", ignore=shutil.ignore_patterns("*.npy", "*.cache"))
    (copy / "data.yaml").write_text(yaml.safe_dump(yaml.safe_load(original.read_text()) | changes))
    return {task: copy / "data.yaml"}


def form(batch):
    def shape(key, value):
        is_per_object = len(value) == len(batch["cls"]) != 16
        return (
            (value.dtype, value.shape[is_per_object:])
            if torch.is_tensor(value)
            else (type(value), len(value))
        )

    return {key: shape(key, value) for key, value in batch.items()}


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        *((task, settings) for task in setting.TRAINERS for settings in ({}, STRONG)),
        ("segment", {"overlap_mask": False, "mask_ratio": 2, "copy_paste": 0.8}),
        ("segment", {"copy_paste": 0.8, "copy_paste_mode": "mixup", "mosaic": 0.0}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value) or "defaults",
)
def test_batches_are_like_its_own(descriptions, task, settings):
    sides = [batches(whose, task, descriptions, 14, **settings) for whose in ("gpuaug", "ultralytics")]
    assert form(sides[0][0]) == {"ratio_pad": (tuple, 16)} | form(sides[1][0])  # the first versions lack it
    ours, theirs = (torch.cat([batch["bboxes"] for batch in side]) for side in sides)
    assert len(ours) == pytest.approx(len(theirs), rel=0.15)
    for column in range(2, ours.shape[1]):
        assert stats.ks_2samp(ours[:, column], theirs[:, column]).statistic < 0.13
    for key in {"img", "masks", "keypoints"} & sides[0][0].keys():
        # It keeps the place of a keypoint that is cut off, so only the visibility can be compared.
        part = (..., 2) if key == "keypoints" else ...
        filled = [(torch.cat([each[key][part] for each in side]) > 0).float().mean().item() for side in sides]
        # Its masks include every pixel that an edge touches, which is much of objects as small as these.
        assert filled[0] == pytest.approx(filled[1], rel=0.3 if key == "masks" else 0.1)


def test_masks_and_classes_lie_on_their_objects(descriptions):
    (batch,) = batches("gpuaug", "segment", descriptions, 1, degrees=40, mask_ratio=1, hsv_v=0)
    assert (batch["img"][:, 0][batch["masks"] > 0] > 100).float().mean() > 0.97
    for image, (ids, classes) in enumerate(zip(batch["masks"], batch["sem_masks"], strict=True)):
        own = batch["batch_idx"] == image
        for number, (box, label) in enumerate(
            zip(batch["bboxes"][own] * 64, batch["cls"][own], strict=True), 1
        ):
            places = (ids == number).nonzero().flip(1) + 0.5
            assert ((places - box[:2]).abs() <= box[2:] / 2 + 0.01).all() and (
                classes[ids == number] == label
            ).all()


def test_rotated_boxes_lie_on_their_objects(descriptions):
    (batch,) = batches("gpuaug", "obb", descriptions, 1, degrees=40, hsv_v=0, mosaic=0, scale=0, translate=0)
    x, y, length, _, angle = batch["bboxes"].T
    ends = [
        (64 * (c + 0.35 * length * f(angle))).long().clamp(0, 63) for c, f in ((y, torch.sin), (x, torch.cos))
    ]
    assert (batch["img"][batch["batch_idx"].long(), 0, *ends] > 128).float().mean() > 0.9


def test_the_seed_decides_and_the_cache_and_workers_do_not(descriptions):
    def images(**settings):
        return torch.cat([batch["img"] for batch in batches("gpuaug", "detect", descriptions, 3, **settings)])

    expected = images(seed=1)
    assert not torch.equal(images(seed=2), expected)
    assert torch.equal(images(seed=1, cache="ram", workers=2), expected)


@pytest.mark.parametrize("cache", [False, "disk"])
def test_grey_images(descriptions, tmp_path, cache):
    grey = copy_of(descriptions, "detect", tmp_path, channels=1)
    (batch,) = batches("gpuaug", "detect", grey, 1, cache=cache)
    assert batch["img"].shape == (16, 1, 64, 64)


@every_task
def test_two_epochs_through_close_mosaic(descriptions, task, tmp_path):
    from ultralytics import YOLO

    counts, model = [], YOLO(model_of(task))

    class Counting(setting.trainer_class("gpuaug", task)):
        def preprocess_batch(self, batch):
            counts.append((self.epoch, int(batch["batch_idx"].long().bincount().max())))
            return super().preprocess_batch(batch)

    model.train(
        data=descriptions[task], trainer=Counting, epochs=2, close_mosaic=1, project=tmp_path, **QUIET
    )
    assert [epoch for epoch, _ in counts] == [0, 0, 1, 1]
    assert max(most for _, most in counts[:2]) > 3 >= max(most for _, most in counts[2:])
    assert model.trainer.loss.isfinite() and model.trainer.last.exists()


def test_a_run_resumed_inside_close_mosaic_and_retried_after_a_nan(descriptions, tmp_path):
    from ultralytics import YOLO

    seen = []

    class Troubled(setting.trainer_class("gpuaug", "detect")):
        def preprocess_batch(self, batch):
            seen.append((self.epoch, batch["img"].clone(), int(batch["batch_idx"].long().bincount().max())))
            if len(seen) == 3:
                raise KeyboardInterrupt
            return super().preprocess_batch(batch)

        def validate(self):
            self.loss = self.loss * (torch.nan if len(seen) == 5 else 1)
            self.best_fitness = 1.0  # the first versions retry only a run that had done well
            return {}, torch.nan if len(seen) == 5 else 1.0

        def final_eval(self):
            pass

    settings = {"epochs": 4, "close_mosaic": 3, "batch": 32, "project": tmp_path, **QUIET}
    with pytest.raises(KeyboardInterrupt):
        YOLO(model_of("detect")).train(data=descriptions["detect"], trainer=Troubled, **settings)
    YOLO(next(tmp_path.rglob("last.pt"))).train(trainer=Troubled, resume=True)
    epochs, images, most = zip(*seen, strict=True)
    assert epochs == (0, 1, 2, 2, 3, 3) and most[0] > 3 >= max(most[1:])
    assert torch.equal(images[2], images[3]) and len({each.numpy().tobytes() for each in images}) == 5


def test_a_new_loader_goes_on_where_the_last_one_was(descriptions):
    """The first versions close the mosaic of a resumed run with no `reset`, and not again in a new loader."""
    trainer = trainer_of("gpuaug", "detect", descriptions)
    with loader_of(trainer) as trainer.train_loader:
        trainer.epoch = trainer.start_epoch = 5
        trainer._close_dataloader_mosaic()
        closed = next(iter(trainer.train_loader))
    with loader_of(trainer) as loader:
        assert torch.equal(next(iter(loader))["img"], closed["img"])
    assert closed["batch_idx"].long().bincount().max() <= 3


def test_ranks_share_an_epoch_and_the_launcher_finds_the_trainer(descriptions, monkeypatch):
    from ultralytics.utils import dist

    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    files = []
    for rank in range(2):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        files += batches("gpuaug", "detect", descriptions, 1, rank=rank)[0]["im_file"]
    assert len(set(files)) == len(files) == 32
    monkeypatch.undo()
    trainer = gpuaug.ultralytics.PoseTrainer(
        overrides={**QUIET, "data": str(descriptions["pose"]), "model": model_of("pose")}
    )
    with open(dist.generate_ddp_file(trainer)) as file:
        script = file.read()
    assert "trainer.train()" in script
    done = subprocess.run(
        [sys.executable, "-c", script.replace("trainer.train()", "print(type(trainer))")],
        capture_output=True,
        text=True,
    )
    assert "gpuaug.ultralytics._trainers.PoseTrainer" in done.stdout, done.stderr


def test_what_cannot_be_honoured_is_named(descriptions):
    with pytest.raises(gpuaug.ArgumentError, match="rect=True"):
        batches("gpuaug", "detect", descriptions, 1, rect=True)
    with pytest.raises(gpuaug.ArgumentError, match="for the task 'obb'"):
        gpuaug.ultralytics.OBBTrainer(overrides={"task": "detect"})
