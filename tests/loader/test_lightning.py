import pytest
from torch.utils.data import DistributedSampler

import gpuaug
from gpuaug import transforms as T
from tests.loader.helpers import Files, assert_same, augment
from tests.loader.training import fit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def test_a_trainer_gets_the_loaders_batches(paths, tmp_path):
    pytest.importorskip("lightning")

    def make():
        return gpuaug.DataLoader(Files(paths, boxes=True), 4, shuffle=True, seed=0, transform=augment())

    loader = make()
    assert_same(fit(make, tmp_path, epochs=2), [*loader, *loader])


@pytest.mark.parametrize("distributed", [False, True])
def test_checkpoints_continue_with_the_same_batches(paths, tmp_path, distributed):
    pytest.importorskip("lightning")

    def make():
        order = (
            {"sampler": DistributedSampler(paths, 1, 0), "num_workers": 1}
            if distributed
            else {"shuffle": True}
        )
        return gpuaug.DataLoader(Files(paths), 4, seed=0, transform=augment(), **order)

    whole = fit(make, tmp_path, epochs=3)
    checkpoints = {"step=1": 1, "step=3": 3, "step=5": 5, "epoch=0": 3, "epoch=1": 6}
    for name, done in checkpoints.items():
        resumed = fit(make, tmp_path / name, epochs=3, checkpoint=tmp_path / f"{name}.ckpt")
        assert_same(resumed, whole[done:])


@pytest.mark.parametrize("order", [{"shuffle": True}, {"sampler": [5, 1, 3, 2]}], ids=str)
def test_epochs_advance_though_each_has_a_new_loader(paths, tmp_path, order):
    pytest.importorskip("lightning")

    def make():
        chain = [T.Resize((16, 16)), T.Mosaic(until_epoch=2), augment()]
        return gpuaug.DataLoader(Files(paths, boxes=True), 4, seed=0, transform=chain, **order)

    loader, reloading = make(), {"epochs": 3, "reload_dataloaders_every_n_epochs": 1}
    expected = [*loader, *loader, *loader]
    assert_same(fit(make, tmp_path, **reloading), expected)
    resumed = fit(make, tmp_path / "resumed", checkpoint=tmp_path / "epoch=1.ckpt", **reloading)
    assert_same(resumed, expected[2 * len(loader) :])
