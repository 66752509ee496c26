"""Streams with only the import changed, against torch's loader; and streams that are resumed."""

import gc
import io
import itertools
import json
import multiprocessing
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch.utils import data as stock
from torchvision import transforms as v1

import gpuaug
from tests.loader.helpers import Stream, assert_same, augment, encoded, labels, picture, to_tensor
from tests.loader.test_resume import through_a_file
from tests.loader.test_takeover import ROUNDING

wds, datasets = pytest.importorskip("webdataset"), pytest.importorskip("datasets")

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "error::gpuaug.GpuaugWarning")

SHARDS = [range(9), range(9, 13), range(13, 21), range(21, 24)]
FILES = [encoded(picture(number), quality=95) for number in range(24)]
RANDOM = to_tensor(v1.RandomRotation(90))


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number, shard in enumerate(SHARDS):
        with wds.TarWriter(str(folder / f"{number}.tar")) as tar:
            for n in shard:
                tar.write({"__key__": f"{n:02}", "jpg": FILES[n], "cls": n})
    return str(folder / "{0..3}.tar")


def web(shards, shardshuffle=False):
    return wds.WebDataset(shards, shardshuffle=shardshuffle, nodesplitter=wds.split_by_node)


def tuples(dataset, chain):
    return dataset.decode("pil").to_tuple("jpg", "cls").map_tuple(chain, None)


def hub():
    table = datasets.Dataset.from_dict({"image": FILES, "label": range(24)})
    return table.cast_column("image", datasets.Image()).to_iterable_dataset(4)


def mapped(stream, chain):
    return stream.map(lambda row: {"x": chain(row["image"].convert("RGB"))}, remove_columns="image")


class Plain(stock.IterableDataset):
    def __init__(self, chain, shuffles=False):
        self.chain, self.shuffles, self.epoch = chain, shuffles, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def numbers(self):
        worker = stock.get_worker_info()
        own = [*itertools.chain(*(SHARDS[worker.id :: worker.num_workers] if worker else SHARDS))]
        (random if self.shuffles else random.Random(self.epoch)).shuffle(own)
        return own

    def __iter__(self):
        for number in self.numbers():
            image = self.chain(Image.open(io.BytesIO(FILES[number])))
            yield image, number


class Stateful(Plain):
    """It cannot be replayed, but knows where it stands."""

    left = None

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]

    def __iter__(self):
        self.left = (
            random.SystemRandom().sample(own := self.numbers(), len(own)) if self.left is None else self.left
        )
        while self.left:
            number = self.left.pop()
            yield self.chain(Image.open(io.BytesIO(FILES[number]))), number
        self.left = None


SCRIPTS = {
    "map_tuple": lambda shards, chain: (tuples(web(shards), chain), 4),
    "map": lambda shards, chain: (web(shards).decode("pil").map(lambda s: (chain(s["jpg"]), s["cls"])), 4),
    "shuffled last": lambda shards, chain: (tuples(web(shards), chain).shuffle(6, initial=6, seed=1), 4),
    "batched": lambda shards, chain: (tuples(web(shards), chain).batched(4), None),
    "whole batches": lambda shards, chain: (
        tuples(web(shards), chain).batched(5, partial=False).with_epoch(6),
        None,
    ),
    "Hugging Face": lambda shards, chain: (mapped(hub(), chain), 4),
    "Hugging Face, shuffled": lambda shards, chain: (mapped(hub().shuffle(1, buffer_size=6), chain), 4),
    "Hugging Face, as torch": lambda shards, chain: (mapped(hub(), chain).with_format("torch"), 4),
    "plain": lambda shards, chain: (Plain(chain), 4),
}


@pytest.mark.every_device
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_batches_are_torchs_and_we_decode_them(shards, script, workers, journal, monkeypatch):
    dataset, size = SCRIPTS[script](shards, to_tensor())
    expected, decode = list(stock.DataLoader(dataset, size, num_workers=workers)), JpegImageFile.load_prepare
    monkeypatch.setattr(
        JpegImageFile, "load_prepare", lambda image: journal.note(os.getpid()) or decode(image)
    )
    loader = gpuaug.DataLoader(dataset, size, num_workers=workers, strict=True)
    assert_same(list(loader), expected, ROUNDING)
    assert " 0 left to the real chain" in str(loader) and set(journal.take()) <= {str(os.getpid())}


@pytest.mark.parametrize("script", ["batched", "Hugging Face", "plain"])
def test_the_images_reach_the_gpu(shards, script, gpu):
    batch = next(iter(gpuaug.DataLoader(*SCRIPTS[script](shards, RANDOM))))
    images, numbers = (batch["x"], batch["label"]) if isinstance(batch, dict) else batch
    assert (images.device.type, numbers.device.type) == (gpu, "cpu")


def test_web_loader(shards):
    dataset = tuples(web(shards), to_tensor()).batched(4)
    loaders = [kind(dataset, batch_size=None, num_workers=2) for kind in (gpuaug.WebLoader, wds.WebLoader)]
    assert hasattr(loaders[0], "state_dict") and "level 1" in str(loaders[0])
    ours, theirs = (loader.unbatched().shuffle(8, seed=0).batched(6) for loader in loaders)
    assert_same(list(ours), list(theirs), ROUNDING)
    assert not hasattr(ours, "state_dict")  # which would miss what the shuffle holds


def test_a_stream_that_goes_on_with_its_results_gets_the_real_ones(shards):
    class Twice(Plain):
        def __iter__(self):
            earlier = None
            for image, number in super().__iter__():
                yield (image if earlier is None or number % 3 else image + earlier), number
                earlier = image

    assert_same(
        *(list(kind(Twice(to_tensor()), 4)) for kind in (gpuaug.DataLoader, stock.DataLoader)), 2 * ROUNDING
    )


def test_the_copies_that_a_format_makes_are_copies():
    def twice(row):
        return dict.fromkeys("xy", chain(row["image"]))

    class Changed(stock.IterableDataset):
        def __iter__(self):
            for row in stream:
                yield row["x"].neg_(), row["y"]

    chain = to_tensor()
    stream = hub().map(twice, remove_columns="image").with_format("torch")
    with pytest.warns(gpuaug.GpuaugWarning, match="The stream goes on working"):
        assert_same(*(list(kind(Changed(), 4)) for kind in (gpuaug.DataLoader, stock.DataLoader)))


def test_a_chain_that_runs_on_another_thread_is_named_as_the_cause():
    class Ahead(Plain):
        def __iter__(self):
            with ThreadPoolExecutor(1) as pool:
                return iter(pool.submit(list, super().__iter__()).result())

    with pytest.warns(gpuaug.GpuaugWarning, match="or only on another thread"):
        assert_same(*(list(kind(Ahead(to_tensor()), 4)) for kind in (gpuaug.DataLoader, stock.DataLoader)))


RESUMED = {
    **{name: SCRIPTS[name] for name in ("batched", "Hugging Face", "Hugging Face, shuffled", "plain")},
    "unseeded shuffles": lambda shards, chain: (tuples(web(shards, 100).shuffle(6), chain), 4),
}


@pytest.mark.parametrize(("workers", "taken"), [(0, 2), (2, 3), (3, 5)])
@pytest.mark.parametrize("script", RESUMED)
def test_a_resumed_stream_goes_on_with_the_same_samples_and_draws(shards, script, workers, taken):
    loader, resumed = (gpuaug.DataLoader(*RESUMED[script](shards, RANDOM), num_workers=workers) for _ in "ab")
    loader.set_epoch(3)
    list(itertools.islice(batches := iter(loader), taken))
    resumed.load_state_dict(through_a_file(loader.state_dict()))
    assert_same(list(resumed), rest := list(batches))
    assert rest and sum(len(b["label"] if isinstance(b, dict) else b[1]) for b in resumed) == 24


@pytest.mark.parametrize("taken", [1, 2, 5])
def test_a_stream_with_a_state_continues_from_it(taken):
    loader, resumed = (gpuaug.DataLoader(Stateful(RANDOM), 4, num_workers=2) for _ in "ab")
    given = labels(itertools.islice(batches := iter(loader), taken))
    resumed.load_state_dict(through_a_file(loader.state_dict()))
    rest = list(resumed)
    assert sorted(itertools.chain(*given, *labels(rest))) == [*range(24)]
    if taken > 1:  # and so each worker has drawn its order
        assert_same(rest, list(batches))


@pytest.mark.parametrize("kind", ["own state", "replayed", "torch's batches"])
def test_a_stream_without_a_chain_resumes_too(kind):
    def make():
        stream = hub().cast_column("image", datasets.Image(decode=False))
        if kind == "torch's batches":
            return gpuaug.DataLoader(Stream(range(24)), 5, num_workers=2)
        stream = stream.shuffle(0, buffer_size=5) if kind == "replayed" else stream
        return gpuaug.DataLoader(stream, 5, num_workers=2, transform=augment())

    list(itertools.islice(batches := iter(loader := make()), 3))
    (resumed := make()).load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(batches))


def test_what_is_replayed_is_not_decoded(monkeypatch):
    list(itertools.islice(loader := gpuaug.DataLoader(Plain(RANDOM), 4), 5))
    (resumed := gpuaug.DataLoader(Plain(RANDOM), 4)).load_state_dict(loader.state_dict())
    decoded, decode = [], gpuaug.decode.Decoder.decode_into
    monkeypatch.setattr(JpegImageFile, "load_prepare", None)
    monkeypatch.setattr(
        gpuaug.decode.Decoder, "decode_into", lambda *a: decoded.append(len(a[2])) or decode(*a)
    )
    assert len(list(resumed)) == 1 and decoded == [4]


def test_where_a_resume_cannot_be_exact_it_raises():
    def make(workers=0):
        return gpuaug.DataLoader(Plain(RANDOM, shuffles=True), 4, num_workers=workers)

    next(iter(loader := make()))
    with pytest.raises(gpuaug.StateError, match="needs num_workers=1"):
        make(2).load_state_dict(loader.state_dict())
    (resumed := make()).load_state_dict(loader.state_dict())
    with pytest.raises(gpuaug.StateError, match="does not repeat the order"):
        list(resumed)
    next(batches := iter(loader := make(2)))  # Workers' seeds are saved, and so is what they shuffle by.
    (resumed := make(2)).load_state_dict(state := loader.state_dict())
    assert_same(list(resumed), list(batches))
    resumed.load_state_dict(state | {"rank": 1})
    with pytest.raises(gpuaug.StateError, match="each rank's own state"):
        list(resumed)


@pytest.mark.parametrize("script", ["Hugging Face, shuffled", "plain"])
def test_set_epoch_reaches_the_stream(shards, script):
    (dataset, _), (twin, _) = (SCRIPTS[script](shards, to_tensor()) for _ in "ab")
    loader = gpuaug.DataLoader(dataset, 4, num_workers=2, persistent_workers=True)
    for epoch in (1, 2):
        loader.set_epoch(epoch), twin.set_epoch(epoch)
        assert_same(list(loader), list(stock.DataLoader(twin, 4, num_workers=2)), ROUNDING)
    loader.close()


def test_a_long_stream_runs_in_flat_memory(shards):
    """Each sample that stayed behind would keep its file, its call and its stand-in."""
    loader = gpuaug.DataLoader(tuples(web(shards), RANDOM).shuffle(20).batched(24).with_epoch(22), None)
    counts = []
    for step, _ in enumerate(loader):
        if step in (2, 21):
            gc.collect()
            counts.append(
                sum(str(type(each).__module__).startswith("gpuaug.takeover") for each in gc.get_objects())
            )
    assert 0 < counts[1] <= counts[0] + 50


def run_rank(rank, shards, folder, stage):
    dist.init_process_group("gloo", f"file://{folder}/store-{stage}", rank=rank, world_size=2)
    loader = gpuaug.DataLoader(
        tuples(web(shards).shuffle(5), RANDOM), 2, num_workers=2, decoder="pillow", seed=0
    )
    if stage:
        loader.load_state_dict(torch.load(folder / f"{rank if stage == 1 else 0}.pt"))
    seen = []
    for images, numbers in loader:
        seen += zip(numbers.tolist(), images.sum(dim=(1, 2, 3)).tolist(), strict=True)
        (folder / f"{stage}-{rank}.json").write_text(json.dumps(seen))
        if not stage and len(seen) == 4:
            torch.save(loader.state_dict(), folder / f"{rank}.pt")
            dist.barrier()
            for worker in multiprocessing.active_children():
                worker.kill()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_two_ranks_that_are_killed_and_resumed_see_each_sample_once(shards, tmp_path, monkeypatch):
    """The second run resumes from each rank's own state, and the third from rank 0's."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    seen = []
    for stage in range(3):
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=run_rank, args=(rank, shards, tmp_path, stage)) for rank in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
        assert [process.exitcode for process in ranks] == [0 if stage else -signal.SIGKILL] * 2
        seen.append(
            [
                each
                for rank in range(2)
                for each in json.loads((tmp_path / f"{stage}-{rank}.json").read_text())
            ]
        )
    assert sorted(number for number, _ in seen[0] + seen[1]) == [*range(24)] and seen[2] == seen[1]
