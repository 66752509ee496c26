import io
import itertools
import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils.data import DistributedSampler, Subset, WeightedRandomSampler
from torchvision.datasets import ImageFolder

import gpuaug
from tests.loader.helpers import Files, Stream, assert_same, augment, labels, picture

pytestmark = pytest.mark.every_device

ORDERS = {
    "seed": lambda: {"shuffle": True, "seed": 4},
    "global": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(4)},
    "weighted": lambda: {"sampler": WeightedRandomSampler([1] * 11, 11, generator=torch.Generator())},
    "distributed": lambda: {"sampler": DistributedSampler(range(11), 1, 0)},
    "sequential": dict,
}


def make(paths, order="seed", **arguments):
    settings = {"batch_size": 2, "transform": augment(), "decoder": "pillow", **ORDERS[order](), **arguments}
    return gpuaug.DataLoader(Files(paths), **settings)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    assert file.tell() < 16_000
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("taken", [0, 3, 5, 6, "all"])
def test_the_second_epoch_continues_and_the_third_follows(paths, order, taken):
    loader = make(paths, order)
    list(loader)
    loader.set_epoch(1)
    iterator = iter(loader)
    list(itertools.islice(iterator, None if taken == "all" else taken))
    state = through_a_file(loader.state_dict())
    expected = [epoch for epoch in (list(iterator), list(loader), list(loader)) if epoch]

    resumed = make(paths, order)
    resumed.load_state_dict(state)
    assert_same(resumed.state_dict(), state)
    if order == "global":  # later shuffles are the global generator's, which is the script's to save
        expected = expected[: taken in (3, 5)]
    assert_same([list(resumed) for _ in expected], expected)
    assert len(resumed.dataset.asked) == sum(len(batch[1]) for epoch in expected for batch in epoch)


@pytest.mark.parametrize("order", ["seed", "generator", "global"])
@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0)])
def test_another_worker_count(paths, order, before, after):
    iterator = iter(loader := make(paths, order, num_workers=before))
    next(iterator)
    (resumed := make(paths, order, num_workers=after)).load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(iterator))


@pytest.mark.parametrize("taken", [2, 6, 7])
def test_persistent_workers_draw_from_the_generator_only_once(paths, taken):
    loader, resumed = (make(paths, "generator", num_workers=1, persistent_workers=True) for _ in range(2))
    list(itertools.islice(iterator := iter(loader), taken))
    resumed.load_state_dict(loader.state_dict())
    expected = [epoch for epoch in (list(iterator), list(loader), list(loader)) if epoch]
    assert_same([list(resumed) for _ in expected], expected)


def test_a_script_that_restores_the_global_generator_gets_the_later_shuffles_too(paths):
    next(iterator := iter(loader := make(paths, "global")))
    state, global_state = loader.state_dict(), torch.get_rng_state()
    expected = [*iterator, *loader]
    torch.set_rng_state(global_state)
    (resumed := make(paths, "global")).load_state_dict(state)
    assert_same([*resumed, *resumed], expected)


def test_a_state_from_before_the_first_epoch(paths):
    loader = make(paths)
    (resumed := make(paths, seed=99)).load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(loader))


def test_a_loop_that_sets_its_epochs(paths):
    loader = make(paths, "distributed")
    loader.sampler.set_epoch(2)
    next(iterator := iter(loader))
    state = loader.state_dict()
    (resumed := make(paths, "distributed")).load_state_dict(state)
    resumed.sampler.set_epoch(2)
    assert_same(list(resumed), list(iterator))
    resumed.load_state_dict(state)
    resumed.sampler.set_epoch(3)
    with pytest.warns(gpuaug.GpuaugWarning, match="starts afresh"):
        assert len(list(resumed)) == 6


def test_rank_0s_state_serves_rank_1(paths):
    first, second, resumed = (
        make(paths, "sequential", sampler=DistributedSampler(range(11), 2, rank), seed=1)
        for rank in (0, 1, 1)
    )
    iterators = [iter(first), iter(second)]
    assert labels(map(next, iterators))
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), list(iterators[1]))


def test_skipped_files_do_not_shift_what_follows(paths):
    files = [paths[0], b"", b"", b"", *paths]
    loader, resumed = (make(files, "sequential", on_error="skip") for _ in range(2))
    list(itertools.islice(iterator := iter(loader), 2))
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(iterator))


def test_level_3_continues_too():
    loader, resumed = (gpuaug.DataLoader(range(20), 3, shuffle=True) for _ in range(2))
    next(iterator := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(iterator))


def test_a_stream_whose_place_was_not_saved_restarts_its_epoch_and_says_so():
    stream = Stream([picture(number) for number in range(5)])
    loader, resumed = (gpuaug.DataLoader(stream, 2, transform=augment()) for _ in range(2))
    list(loader)
    first = next(iterator := iter(loader))
    with pytest.warns(gpuaug.GpuaugWarning, match="epoch 1 restarts"):
        resumed.load_state_dict(
            {name: value for name, value in loader.state_dict().items() if name != "stream"}
        )
    assert_same(list(resumed), [first, *iterator])


def test_foreign_states_are_refused(paths):
    state = make(paths).state_dict()
    two_ranks = make(paths, "sequential", sampler=DistributedSampler(range(11), 2, 0))
    for loader, given, message in [
        (make(paths[1:]), state, "another dataset"),
        (make(paths, batch_size=3), state, "another batch size"),
        (two_ranks, state, "another world size"),
        (make(paths), {**state, "version": 2}, "upgrade"),
        (make(paths), {**state, "draws": "other"}, "upgrade"),
        (make(paths), {**state, "epoch": "1"}, "damaged"),
        (make(paths), {**state, "batches": -1}, "damaged"),
        (make(paths), {"weights": 0}, "not the state_dict"),
    ]:
        with pytest.raises(gpuaug.StateError, match=message):
            loader.load_state_dict(given)


@pytest.mark.parametrize("load", [ImageFolder, gpuaug.datasets.load])
def test_a_dataset_is_known_by_its_samples_and_not_by_its_place(class_folders, tmp_path, load):
    moved = shutil.copytree(class_folders, tmp_path / "moved")
    state = gpuaug.DataLoader(Subset(load(class_folders), [0, 1])).state_dict()
    gpuaug.DataLoader(Subset(load(moved), [0, 1])).load_state_dict(state)
    other_indices = Subset(load(moved), [0, 2])
    (moved / "cat/000.jpg").rename(moved / "dog/000.jpg")
    for dataset in (other_indices, Subset(load(moved), [0, 1])):
        with pytest.raises(gpuaug.StateError, match="another dataset"):
            gpuaug.DataLoader(dataset).load_state_dict(state)


def test_a_sampler_that_cannot_be_replayed_is_found_out(paths):
    orders = (random.Random(seed).sample(range(11), 11) for seed in (0, 1))
    loader, resumed = (make(paths, "sequential", sampler=order) for order in orders)
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(gpuaug.StateError, match="does not repeat"):
        list(resumed)


def golden_loader():
    items = [(picture(n), {"boxes": torch.tensor([[8.0, 6, 24, 18]]), "id": n}) for n in range(10)]
    return gpuaug.DataLoader(items, 2, shuffle=True, transform=gpuaug.presets.tiny_yolo(32))


def test_a_state_that_the_first_release_saved_still_continues():
    """Users hold such states: if this fails, mend the code, and never the file."""
    golden = json.loads(Path(__file__).with_name("state_version_1.json").read_text())
    (loader := golden_loader()).load_state_dict(golden["state"])
    found = [(images[n], target) for images, targets in loader for n, target in enumerate(targets)]
    for (image, target), expected in zip(found, golden["rest_of_the_epoch"], strict=True):
        assert target["id"] == expected["id"]
        assert target["boxes"][0].tolist() == pytest.approx(expected["box"], abs=1e-3)
        assert image.mean(dim=(1, 2)).tolist() == pytest.approx(expected["mean_rgb"], abs=2e-3)


def test_a_loader_that_need_not_keep_the_order_continues_too():
    loader, resumed = (gpuaug.DataLoader(range(20), 3, True, num_workers=1, in_order=False) for _ in range(2))
    next(iterator := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(iterator))
