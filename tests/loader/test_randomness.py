import random

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler

import gpuaug
from gpuaug import transforms as T
from tests.loader.helpers import Files, assert_same, augment, labels

pytestmark = [pytest.mark.every_device, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


def make(paths, batch_size=4, **arguments):
    # Pillow's pixels never vary, so two pictures differ only if their draws do.
    settings = {"transform": augment(), "decoder": "pillow", **arguments}
    return gpuaug.DataLoader(Files(paths), batch_size, **settings)


def pixels(*epochs):
    return torch.cat([images for loader in epochs for images, _ in loader])


def distinct(images):
    return len(images.unique(dim=0))


def test_copies_of_one_image_all_differ_across_workers_and_epochs(paths):
    loader = make(paths[:1] * 20, num_workers=4, persistent_workers=True)
    assert distinct(pixels(loader, loader)) == 40


def test_a_repeated_index_is_drawn_for_again(paths):
    ((images, order),) = make(paths, sampler=[3, 3, 0])
    assert order.tolist() == [3, 3, 0] and distinct(images) == 3


@pytest.mark.parametrize(
    "arguments",
    [{"num_workers": 1}, {"num_workers": 4}, {"threads": 1}, {"threads": 5}, {"batch_size": 3}],
    ids=str,
)
def test_a_seed_fixes_everything(paths, arguments):
    first, second = make(paths, shuffle=True, seed=5), make(paths, shuffle=True, seed=5, **arguments)
    before = torch.get_rng_state()
    assert_same(pixels(second, second), pixels(first, first))
    assert torch.equal(torch.get_rng_state(), before)


def test_without_a_seed_the_global_one_decides(paths):
    runs = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        runs.append(pixels(make(paths)))
    assert_same(runs[0], runs[1])
    assert distinct(torch.cat(runs)) == 22


def test_set_epoch_repeats_an_epoch(paths):
    loader = make(paths, shuffle=True, seed=0)
    epochs = [list(loader) for _ in range(3)]
    assert labels(epochs[0]) != labels(epochs[1])
    loader.set_epoch(1)
    assert_same([list(loader), list(loader)], epochs[1:])


def test_ranks_get_torchs_indices_and_their_own_draws(paths):
    seen = []
    for rank in range(4):
        sampler = DistributedSampler(range(10), 4, rank)
        loader = make(paths[:1] * 10, 2, sampler=sampler, seed=0)
        loader.set_epoch(3)
        batches = list(loader)
        assert sampler.epoch == 3 and labels(batches) == [list(sampler)[:2], list(sampler)[2:]]
        seen += [batches, list(loader)]  # the draws change even if nobody calls `set_epoch`
        sampler.set_epoch(3)
        assert_same(list(loader), batches)
    assert distinct(pixels(*seen)) == 24


def test_an_epoch_that_is_set_between_iter_and_next_counts(paths):
    loaders = [make(paths, sampler=DistributedSampler(range(11), 1, 0), seed=0) for _ in range(2)]
    early = iter(loaders[0])
    for loader in loaders:
        loader.sampler.set_epoch(2)
    assert_same(list(early), list(loaders[1]))


def test_kornia_modules_obey_the_seed_and_leave_the_global_generators_alone(paths):
    def noisy(images):
        return images + random.random() * np.random.rand() / 9

    steps = [T.Resize((12, 12)), K.RandomAffine(20, p=1), K.RandomGaussianNoise(p=1), noisy]
    runs = []
    for global_seed, seed in ((0, 7), (1, 7), (1, 8)):
        torch.manual_seed(global_seed)
        own = torch.Generator().manual_seed(global_seed)
        runs.append([])
        for batch in make(paths[:1] * 12, transform=steps, seed=seed):
            runs[-1].append(batch)
            assert torch.rand(1) == torch.rand(1, generator=own)
    assert_same(runs[0], runs[1])
    assert distinct(pixels(*runs)) == 24
