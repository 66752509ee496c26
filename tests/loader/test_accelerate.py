import pytest
import torch
from torchvision import transforms as v1

import gpuaug
from tests.loader import training
from tests.loader.helpers import Files, Opened, Stream, assert_same, augment, to_tensor
from tests.loader.test_takeover import made_by


@pytest.fixture
def accelerator():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=4)
    yield accelerator
    accelerator.state._reset_state(reset_partial_state=True)


def test_the_plain_call_refuses_to_lose_a_transform(accelerator, paths):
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


def test_the_plain_call_warns_where_it_cannot_accelerate(accelerator, paths):
    from accelerate.data_loader import prepare_data_loader

    loader = gpuaug.DataLoader(Opened(paths, to_tensor()), 4)
    with pytest.warns(gpuaug.GpuaugWarning, match=r"gpuaug\.prepare"):
        hasattr(loader, "_is_accelerate_prepared")
    assert_same(list(prepare_data_loader(loader)), list(torch.utils.data.DataLoader(loader.dataset, 4)))


def test_skipping_batches_after_the_plain_call(accelerator, paths):
    dataset = Opened(paths, to_tensor(v1.RandomRotation(90)))
    prepared, unbroken = (accelerator.prepare(gpuaug.DataLoader(dataset, 4, True, seed=0)) for _ in range(2))
    epochs = [list(unbroken) for _ in range(3)]
    prepared.set_epoch(1)
    assert_same([*accelerator.skip_first_batches(prepared, 1), *prepared], [*epochs[1][1:], *epochs[2]])


def test_the_plain_call_passes_the_epoch_on(accelerator, paths):
    def make():
        return gpuaug.DataLoader(Opened(paths, to_tensor(v1.RandomRotation(90))), 4, True, seed=0)

    loader, prepared = make(), accelerator.prepare(make())
    epochs = [list(loader) for _ in range(5)]
    for _ in range(2):
        prepared.set_epoch(2)
        assert_same(list(prepared), epochs[2])
    assert_same([next(iter(prepared)), next(iter(prepared))], [epochs[3][0], epochs[4][0]])


def test_hugging_faces_trainer(accelerator, paths, tmp_path):
    transformers = pytest.importorskip("transformers")
    seen, chain = [], to_tensor()

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            seen.append((pixel_values, labels))
            return {"loss": super().forward(pixel_values).mean()}

    class Rows(Opened):
        def __getitem__(self, index):
            return {"pixel_values": chain(self.image(index)), "labels": index}

    class Faster(transformers.Trainer):
        def get_train_dataloader(self):
            self.loader = self.accelerator.prepare(
                gpuaug.DataLoader(self.train_dataset, 4, True, collate_fn=self.data_collator, strict=True)
            )
            return self.loader

    arguments = transformers.TrainingArguments(
        tmp_path, num_train_epochs=2, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True
    )
    (trainer := Faster(Model(16, 1), arguments, train_dataset=Rows(paths, None))).train()
    images, labels = map(torch.cat, zip(*seen, strict=True))
    assert sorted(labels.tolist()) == sorted([*range(11)] * 2)
    assert_same(images, torch.stack([Rows(paths, None)[n]["pixel_values"] for n in labels]), atol=2 / 255)
    assert "11 taken over" in str(trainer.loader.base_dataloader.ours)


@pytest.mark.parametrize("kind", ["one import", "transform", "stream"])
def test_hugging_faces_trainer_resumes_as_if_unbroken(accelerator, paths, tmp_path, kind):
    transformers = pytest.importorskip("transformers")

    def train(checkpoint=None):
        seen, chain = [], to_tensor(v1.ColorJitter(0.5))
        items = [{"image": gpuaug.read(paths[0])}] * 11
        dataset = {
            "one import": made_by(lambda self, index: {"image": chain(self.image(0))}, paths, chain),
            "transform": items,
            "stream": Stream(items),
        }[kind]

        class Model(torch.nn.Linear):
            def forward(self, image):
                seen.append(image)
                return {"loss": super().forward(image).mean()}

        class Faster(transformers.Trainer):
            def get_train_dataloader(self):
                if kind == "one import":
                    return self.accelerator.prepare(gpuaug.DataLoader(dataset, 4, True, seed=0))
                loader = gpuaug.DataLoader(dataset, 4, kind != "stream", transform=chain, seed=0)
                return gpuaug.prepare(self.accelerator, loader)

        settings = {"use_cpu": True, "report_to": [], "save_steps": 1, "disable_tqdm": True}
        arguments = transformers.TrainingArguments(tmp_path, max_steps=9, **settings)
        Faster(Model(16, 1), arguments, train_dataset=dataset).train(checkpoint)
        return seen

    whole = train()
    assert len(torch.cat(whole).unique(dim=0)) == 33
    for done in (1,) if kind == "stream" else (3, 4):
        assert_same(train(str(tmp_path / f"checkpoint-{done}")), whole[done:])
