import pytest
import torch

import gpuaug
from tests.loader import training
from tests.loader.helpers import Files, augment


@pytest.fixture
def accelerator():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=4)
    yield accelerator
    accelerator.state._reset_state(reset_partial_state=True)


def test_the_plain_call_fails_loudly(accelerator, paths):
    with pytest.raises(gpuaug.UnavailableError, match=r"gpuaug\.prepare"):
        accelerator.prepare(torch.nn.Linear(1, 1), gpuaug.DataLoader(Files(paths), transform=augment()))


def test_what_cannot_be_prepared_is_refused(accelerator):
    for loader in (torch.utils.data.DataLoader([0]), gpuaug.DataLoader([0], batch_size=None)):
        with pytest.raises(gpuaug.ArgumentError):
            gpuaug.prepare(accelerator, loader)


@pytest.mark.parametrize("seedable", [False, True])
def test_accumulation_metrics_and_checkpoints(accelerator, paths, tmp_path, seedable):
    accelerator.dataloader_config.use_seedable_sampler = seedable
    accelerator.dataloader_config.data_seed = 1
    training.accelerate_treats_ours_as_its_own(accelerator, paths)
    training.accelerates_checkpoints_continue(accelerator, paths, tmp_path)
