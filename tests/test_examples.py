import json
import re
import subprocess
import sys
from argparse import Namespace

import pytest
import torch
from PIL import Image

pytest.importorskip("torchmetrics")
pytest.importorskip("pycocotools")

from benchmarks import train_quality
from examples import train_classifier, train_tiny_yolo
from gpuaug.bench.photos import Photos
from gpuaug.bench.synthetic import write_synthetic_set

TINY = ["--size", "64", "--grid", "2", "--width", "0.03", "--batch-size", "2"]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_synthetic_set(root, 8)
    (root / "ImageSets/Main").mkdir(parents=True)
    for split, indices in {"train": range(6), "val": range(6, 8)}.items():
        (root / f"ImageSets/Main/{split}.txt").write_text("".join(f"{index:06}\n" for index in indices))
    return root


def checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", map_location="cpu", weights_only=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN's gradients are not repeatable")
def test_resumed_training_ends_with_the_same_weights(shapes, tmp_path, capsys):
    flags = [str(shapes), *TINY, "--epochs", "3"]
    train_tiny_yolo.main([*flags, "--out", str(tmp_path / "whole")])
    for stop in ("3", "4", "9"):  # Between epochs, within one, and at the end.
        train_tiny_yolo.main([*flags, "--out", str(tmp_path / "parts"), "--stop-after", stop])

    printed = capsys.readouterr().out
    assert "Resuming after step 4" in printed
    assert "Step 9: mAP@0.5" in printed
    torch.testing.assert_close(
        checkpoint(tmp_path / "parts")["model"], checkpoint(tmp_path / "whole")["model"]
    )
    assert Image.open(tmp_path / "parts/detections.png").width > 448


def test_another_runs_checkpoint_is_refused_and_kept(shapes, tmp_path, capsys):
    flags = [str(shapes), *TINY, "--epochs", "1", "--out", str(tmp_path)]
    train_tiny_yolo.main([*flags, "--stop-after", "1"])
    before = (tmp_path / "checkpoint.pt").read_bytes()
    for change, words in (("--learning-rate=0.5", "--learning-rate 0.002"), ("--train-split=val", "dataset")):
        with pytest.raises(SystemExit):
            train_tiny_yolo.main([*flags, change])
        assert re.search(f"checkpoint.pt is another run's.*{words}.*--out", capsys.readouterr().err)
    assert (tmp_path / "checkpoint.pt").read_bytes() == before


def test_a_dataset_without_boxes_or_splits_ends_with_a_message(tmp_path, capsys):
    Image.new("RGB", (60, 40)).save(tmp_path / "a.jpg")
    for flags, words in (([], "--train-split"), (["--train-split", ""], "has no boxes")):
        with pytest.raises(SystemExit):
            train_tiny_yolo.main([str(tmp_path), *flags])
        assert words in capsys.readouterr().err


def test_torchrun_shares_the_epoch_between_ranks(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    script = [train_tiny_yolo.__file__, shapes, *TINY, "--epochs", "2", "--out", tmp_path]
    subprocess.run([*torchrun, "--nproc-per-node", "2", *script], check=True, timeout=300)
    assert checkpoint(tmp_path)["schedule"]["last_epoch"] == 4


def test_lightning_example_trains(shapes, tmp_path):
    pytest.importorskip("lightning")
    if torch.cuda.device_count() > 1:
        pytest.skip("Lightning would start pytest again on each GPU")
    from examples import train_with_lightning

    flags = ["--split", "train", "--epochs", "2", "--size", "64", "--width", "0.03", "--out", str(tmp_path)]
    train_with_lightning.main([str(shapes), *flags])
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == ["epoch=1-step=2.ckpt"]


@pytest.mark.filterwarnings("error::gpuaug.GpuaugWarning")
def test_classification_example_is_accelerated(tmp_path, capsys):
    for colour in ("red", "blue"):
        (tmp_path / colour).mkdir()
        for index in range(2):
            Image.new("RGB", (60, 40), colour).save(tmp_path / colour / f"{index}.jpg")
    train_classifier.main([str(tmp_path), "--epochs", "1", "--size", "32", "--workers", "2"])
    assert "Epoch 1: training accuracy" in capsys.readouterr().out


def test_quality_runs_are_saved_and_not_repeated(shapes, tmp_path, capsys):
    path = tmp_path / "runs.json"
    flags = ["--data", str(shapes), *TINY, "--test-split", "val", "--epochs", "1", "--json", str(path)]
    flags += ["--seeds", "0", "--workers", "0"]
    train_quality.main([*flags, "--pipelines", "torchvision"])
    (first,) = json.loads(path.read_text())["runs"]
    train_quality.main(flags)

    runs = json.loads(path.read_text())["runs"]
    assert runs[0] == first
    assert [(run["pipeline"], run["steps"]) for run in runs] == [
        ("torchvision", 3),
        ("gpuaug", 3),
        ("none", 3),
    ]
    assert all(0 <= run["map_50"] <= 1 for run in runs)
    assert "| no augmentation" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        train_quality.main([*flags, "--epochs", "2"])
    assert "other settings" in capsys.readouterr().err


@pytest.mark.parametrize("pipeline", ["torchvision-float", "translated"])
def test_torchvisions_chain_keeps_its_range_however_it_is_run(shapes, pipeline):
    photos, options = Photos.load(shapes, split="train"), Namespace(batch_size=6, size=64, workers=0)
    torch.manual_seed(0)
    ((images, targets),) = train_quality.training_loader(pipeline, photos, torch.device("cpu"), options)
    assert images.shape == (6, 3, 64, 64) and 0.5 < images.max() <= 1.001
    assert sum(len(target["boxes"]) for target in targets) > 0


def test_the_gap_to_torchvision_is_taken_seed_by_seed():
    scores = {"torchvision": {0: 0.5, 1: 0.7, 2: 0.1}, "gpuaug": {1: 0.74, 0: 0.52, 3: 0.9}}
    runs = [
        {"pipeline": pipeline, "seed": seed, "map_50": score, "seconds": 1}
        for pipeline, by_seed in scores.items()
        for seed, score in by_seed.items()
    ]
    assert "| +0.030 ± 0.010 | 0.520, 0.740, 0.900 |" in train_quality.table(runs)


@pytest.mark.parametrize(
    ("pipeline", "borrowed"),
    [
        ("gpuaug", set()),
        ("same-geometry", {"RandomAffine"}),
        ("same-colour", {"ColorJitter"}),
        ("same-recipe", {"RandomAffine", "ColorJitter"}),
    ],
)
def test_the_pipelines_in_between_borrow_torchvisions_steps(pipeline, borrowed):
    steps = {type(step).__name__ for step in train_quality.augmentation(pipeline, 64).transforms}
    assert steps & {"RandomAffine", "ColorJitter"} == borrowed
    assert ("RandomScale" in steps) != ("RandomAffine" in steps)
    assert ("RandomHue" in steps) != ("ColorJitter" in steps)
