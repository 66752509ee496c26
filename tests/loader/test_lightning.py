import pytest
from torch.utils.data import DistributedSampler

import gpuaug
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
    # From an epoch's end Lightning restores no loader's state, and tells the epoch to samplers only.
    checkpoints = {"step=1": 1, "step=3": 3, "step=5": 5, **({"epoch=0": 3} if distributed else {})}
    for name, done in checkpoints.items():
        resumed = fit(make, tmp_path / name, epochs=3, checkpoint=tmp_path / f"{name}.ckpt")
        assert_same(resumed, whole[done:])
