"""Tiny runs under Lightning and Accelerate, for one process or several."""

import itertools

import torch
from torch.utils import data as stock

import gpuaug
from tests.loader.helpers import Files, Opened, Stream, assert_same, augment, to_tensor


def fit(make_loader, folder, epochs, checkpoint=None, **settings):
    """The batches that Lightning trains on. It saves after each step and each epoch."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def train_dataloader(self):
            return make_loader()

        def training_step(self, batch):
            seen.append(batch)
            return batch[0].mean() * self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    savers = [
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=savers, **quiet, **settings)
    trainer.fit(Model(), ckpt_path=checkpoint)
    return seen


def forget_loaders(accelerator):
    accelerator._dataloaders.clear()  # `free_memory` does this too, but its collection is slow


def accelerate_treats_ours_as_its_own(accelerator, paths):
    def trace(loader):
        steps = []
        for batch in itertools.chain(loader, loader):
            with accelerator.accumulate():
                gathered = accelerator.gather_for_metrics(batch[1])
                steps.append((batch[1].tolist(), gathered.tolist(), accelerator.sync_gradients))
        assert not accelerator.gradient_state.in_dataloader
        return steps

    for arguments in ({}, {"shuffle": True}, {"shuffle": True, "drop_last": True}):
        torch.manual_seed(accelerator.process_index)
        expected = trace(accelerator.prepare(stock.DataLoader([(0, n) for n in range(11)], 2, **arguments)))
        for dataset, transform in ((Files(paths), augment()), ([(0, n) for n in range(11)], None)):
            torch.manual_seed(accelerator.process_index)
            ours = gpuaug.prepare(
                accelerator, gpuaug.DataLoader(dataset, 2, transform=transform, **arguments)
            )
            assert accelerator.prepare(ours) is ours
            assert trace(ours) == expected
            assert (len(ours), ours.total_batch_size) == (len(expected) / 2, 2 * accelerator.num_processes)

        torch.manual_seed(accelerator.process_index)
        own = gpuaug.DataLoader(Opened(paths, to_tensor()), 2, strict=True, **arguments)
        assert trace(plain := accelerator.prepare(own)) == expected
        assert " 0 left to the real chain" in str(plain.base_dataloader.ours)
        assert sum(len(labels) for _, labels in own) >= 10  # the user's own loader is not sharded

    stream = Stream([Files(paths)[n] for n in range(8)])
    steps = trace(gpuaug.prepare(accelerator, gpuaug.DataLoader(stream, 2, transform=augment())))
    assert [label for _, gathered, _ in steps for label in gathered] == [*range(8)] * 2
    forget_loaders(accelerator)


def accelerates_checkpoints_continue(accelerator, paths, folder):
    def make(global_seed, seed):
        forget_loaders(accelerator)
        torch.manual_seed(global_seed + accelerator.process_index)
        loader = gpuaug.DataLoader(Files(paths), 2, shuffle=True, transform=augment(), seed=seed)
        return gpuaug.prepare(accelerator, loader)

    for seed in (None, 3):
        loader, whole = make(0, seed), []
        for batch in itertools.chain(loader, loader, loader):
            whole.append(batch)
            accelerator.save_state(folder / f"{seed}-{len(whole)}")
        accelerator.wait_for_everyone()
        for done in (len(loader), len(loader) + 1):
            resumed = make(10, seed)
            accelerator.load_state(folder / f"{seed}-{done}")
            assert_same([*resumed, *resumed], whole[done:])
    assert_same(list(make(20, 3)), whole[: len(loader)])
    (skipping := make(30, 3)).set_epoch(1)
    assert_same([*accelerator.skip_first_batches(skipping, 1), *skipping], whole[len(loader) + 1 :])
    forget_loaders(accelerator)
