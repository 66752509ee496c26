"""In each recipe the two sides must do the same work, or the ratio means nothing."""

import json
from contextlib import closing

import pytest
import torch

from benchmarks.recipes.command import main
from benchmarks.recipes.entries import RECIPES
from gpuaug.bench.contenders import Job

SIZE, BATCH = 42, 48


def first_batch(contender):
    with closing(contender.start()) as batches:
        return next(batches)


@pytest.mark.parametrize("name", RECIPES)
def test_both_sides_make_batches_of_one_kind(name, rectangles):
    batch = 2 if name == "clips" else BATCH
    peers, (ours, _) = RECIPES[name].entries(Job(rectangles, torch.device("cpu"), batch, SIZE, [0]))
    images, targets = first_batch(ours)
    views, targets = (
        images if name == "dino" else [images],
        targets["mask"] if name in ("segmentation", "satellite") else targets,
    )
    assert len(views) == (10 if name == "dino" else 1)
    for their_images, their_targets in map(first_batch, peers):
        assert len(their_targets) == len(targets) == batch
        for view, theirs in zip(views, their_images if name == "dino" else [their_images], strict=True):
            assert (view.shape, view.dtype) == (theirs.shape, theirs.dtype)
            assert (view.min() < 0) == (theirs.min() < 0) == (name not in ("ssd", "super-resolution"))


def test_the_command_reports_the_ratio_to_the_best_original(tmp_path, shapes, capsys):
    flags = "--only resnet --device cpu --size 64 --batch-size 2 --seconds 0 --repeats 1 --workers 0"
    main([*flags.split(), "--data", str(shapes), "--json", str(tmp_path / "figures.json")])
    theirs, ours = json.loads((tmp_path / "figures.json").read_text())["resnet"]["contenders"].values()
    tried = theirs["tuning_images_per_second"]
    assert len(tried) == 2 and theirs["label"] == max(tried, key=tried.get)
    ratio = ours["images_per_second"]["median"] / theirs["images_per_second"]["median"]
    assert ours["speedup"]["median"] == pytest.approx(ratio)
    row = capsys.readouterr().out.splitlines()[-1]
    assert theirs["label"] in row and ("missed" in row) == (ratio < 2)
