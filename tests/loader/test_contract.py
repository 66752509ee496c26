"""Both loaders, given the same arguments, at each of the three levels."""

import copy
import functools
import inspect
import pickle

import pytest
import torch
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import gpuaug
from gpuaug import transforms as T
from tests.loader.helpers import Files, Stream, assert_same, augment, labels

pytestmark = [pytest.mark.every_device, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


class Numbered(ImageFolder):
    def __init__(self, root):
        super().__init__(root, v1.Compose([v1.CenterCrop(8), v1.ToTensor()]))
        self.samples = [(path, number) for number, (path, _) in enumerate(self.samples)]


class EagerSampler:
    """Shuffles in `iter()`, where torch's own wait for the first `next`."""

    def __iter__(self):
        return iter(torch.randperm(11).tolist())

    def __len__(self):
        return 11


@pytest.fixture(params=[1, 2, 3], ids="level{}".format)
def pair(request, class_folders, paths):
    """Makers of our loader and of torch's."""
    known = Numbered(class_folders)
    plain = list(known)
    dataset = {1: known, 2: Files(paths), 3: plain}[request.param]
    extra = {"transform": T.CenterCrop(8)} if request.param == 2 else {}
    ours = functools.partial(gpuaug.DataLoader, dataset, decoder="pillow", strict=True, **extra)
    assert f"level {request.param}" in str(ours())
    return ours, functools.partial(stock.DataLoader, plain)


SAMPLINGS = {
    "defaults": lambda g: {},
    "shuffle": lambda g: {"batch_size": 3, "shuffle": True},
    "generator": lambda g: {"batch_size": 3, "shuffle": True, "generator": g},
    "drop_last": lambda g: {"batch_size": 5, "shuffle": True, "drop_last": True, "generator": g},
    "unbatched": lambda g: {"batch_size": None, "shuffle": True, "generator": g},
    "list": lambda g: {"batch_size": 2, "sampler": [3, 3, 0]},
    "eager": lambda g: {"batch_size": None, "sampler": EagerSampler()},
    "weighted": lambda g: {"batch_size": 4, "sampler": stock.WeightedRandomSampler([1] * 11, 9, generator=g)},
    "batch_sampler": lambda g: {"batch_sampler": [[0], [4, 2, 1], [9, 9]]},
    "collate_fn": lambda g: {"batch_size": 4, "collate_fn": tuple},
    "empty": lambda g: {"batch_size": 12, "drop_last": True},
}
WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 1},
}
GRID = [(sampling, "none") for sampling in SAMPLINGS]
GRID += [
    ("generator", "two"),
    ("eager", "two"),
    *((s, "persistent") for s in ("generator", "shuffle", "eager")),
]


def history(make, sampling, workers):
    torch.manual_seed(1)
    generator = torch.Generator().manual_seed(2)
    loader, seen = make(**SAMPLINGS[sampling](generator), **WORKERS[workers]), []
    for stop in (None, 1, None):
        batches = []
        for batch in loader:
            batches.append(batch)
            if len(batches) == stop:
                break
        seen.append((len(loader), batches, generator.get_state().tolist(), torch.rand(1).item()))
    return seen


@pytest.mark.parametrize(("sampling", "workers"), GRID)
def test_batches_and_generators_follow_torchs(pair, sampling, workers):
    ours, torchs = (history(make, sampling, workers) for make in pair)
    assert [epoch[2:] for epoch in ours] == [epoch[2:] for epoch in torchs]
    assert_same([epoch[:2] for epoch in ours], [epoch[:2] for epoch in torchs], atol=1e-6)


def test_the_arguments_are_torchs_in_torchs_order():
    ours, torchs = (inspect.signature(k.__init__).parameters for k in (gpuaug.DataLoader, stock.DataLoader))
    facts = [[(p.name, p.kind, p.default) for p in parameters.values()] for parameters in (ours, torchs)]
    assert facts[0][: len(torchs)] == facts[1]


def test_attributes_stay_as_given(pair):
    ours, torchs = (make(batch_size=3, shuffle=True, drop_last=True) for make in pair)
    dataset = ours.dataset
    own_transform = getattr(dataset, "transform", None)
    assert len(iter(ours)) == len(list(ours)) == 3
    assert isinstance(ours, stock.DataLoader)
    assert ours.dataset is dataset and getattr(dataset, "transform", None) is own_transform
    for name, value in vars(torchs).items():
        if name in ("sampler", "batch_sampler"):
            assert type(getattr(ours, name)) is type(value)
        elif name != "dataset":
            assert getattr(ours, name) == value
    with pytest.raises(ValueError, match="should not be set"):
        ours.batch_size = 2


@pytest.mark.parametrize(
    "arguments",
    [
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"batch_size": 0},
        {"num_workers": -1},
        {"timeout": -1},
        {"timeout": 1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"multiprocessing_context": "spawn"},
        {"sampler": [99]},
    ],
    ids=str,
)
def test_errors_are_torchs(pair, arguments):
    with pytest.raises(Exception) as expected:
        list(pair[1](**arguments))
    with pytest.raises(expected.type) as found:
        list(pair[0](**arguments))
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"decoder": "opencv"},
        {"backend": "fast"},
        {"on_error": "ignore"},
        {"max_skipped": 1.5},
        {"cache": "lots"},
        {"threads": 0},
        {"seed": 0.5},
        {"device": "gpu"},
        {"dtype": torch.int32},
        {"transform": T.Resize},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_our_own_arguments_are_checked_at_once(arguments):
    with pytest.raises(gpuaug.ArgumentError):
        gpuaug.DataLoader([0], **arguments)


@pytest.mark.cpu_only
def test_an_explicit_device_never_falls_back():
    with pytest.raises(gpuaug.UnavailableError, match="CUDA"):
        gpuaug.DataLoader([0], device="cuda")


def test_two_live_iterators(pair):
    seen = []
    for make in pair:
        torch.manual_seed(0)
        loader = make(batch_size=2, shuffle=True)
        seen.append(list(zip(loader, loader, strict=True)))
    assert_same(*seen, atol=1e-6)


def test_a_used_loader_can_be_pickled_and_copied(pair):
    loader = pair[0](batch_size=4, shuffle=True, seed=3, num_workers=1, persistent_workers=True)
    iterator = iter(loader)
    next(iterator)
    with pytest.raises(NotImplementedError):
        pickle.dumps(iterator)
    clones, expected = (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)), list(loader)
    for clone in clones:
        assert_same(list(clone), expected)
        clone.close()
    loader.close()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked(method, class_folders):
    # `target_transform` is the user's code, so the items come from a worker.
    dataset = ImageFolder(class_folders, Numbered(class_folders).transform, target_transform=torch.tensor)
    loader = gpuaug.DataLoader(
        dataset, 4, num_workers=1, multiprocessing_context=method, decoder="pillow", on_error="skip"
    )
    assert "1 worker processes" in str(loader)
    assert_same(list(loader), list(stock.DataLoader(dataset, 4)), atol=1e-6)


@pytest.mark.parametrize(
    "arguments", [{}, {"drop_last": True}, {"num_workers": 2}, {"batch_size": None}], ids=str
)
def test_streams(arguments, class_folders, paths):
    arguments, plain = {"batch_size": 4, **arguments}, Stream(list(Numbered(class_folders)))
    undecoded = Stream([Files(paths)[index] for index in range(11)])
    expected = list(stock.DataLoader(plain, **arguments))
    assert_same(list(gpuaug.DataLoader(plain, **arguments)), expected)
    ours = gpuaug.DataLoader(undecoded, **arguments, transform=T.CenterCrop(8), decoder="pillow")
    assert_same(list(ours), expected, atol=1e-6)


def test_level_3_reads_no_further_ahead_than_torch():
    class Noise(stock.Dataset):
        def __getitems__(self, indices):
            return [torch.rand(1) for _ in indices]

    seen = []
    for kind in (gpuaug.DataLoader, stock.DataLoader):
        torch.manual_seed(0)
        seen.append([(batch, torch.rand(1)) for batch in kind(Noise(), 2, sampler=range(6))])
    assert_same(*seen)


def test_workers_see_the_users_dataset(paths):
    def reverse(_):
        dataset = stock.get_worker_info().dataset
        dataset.paths = dataset.paths[::-1]

    settings = {"batch_size": 11, "transform": T.CenterCrop(8), "decoder": "pillow", "on_error": "skip"}
    context = {"num_workers": 1, "worker_init_fn": reverse, "multiprocessing_context": "fork"}
    assert_same(
        list(gpuaug.DataLoader(Files(paths), **settings, **context)),
        list(gpuaug.DataLoader(Files(paths[::-1]), **settings)),
    )


def test_out_of_order_workers_give_each_sample_once(pair):
    loader = pair[0](batch_size=2, num_workers=2, in_order=False)
    assert sorted(label for batch in labels(loader) for label in batch) == list(range(11))


@pytest.mark.parametrize(("count", "size", "expected"), [(80, 8, [8] * 10), (7, 2, [2, 2, 2, 1])])
def test_batch_sizes(paths, count, size, expected):
    seen = labels(gpuaug.DataLoader(Files(paths[:1] * count), size, True, transform=augment()))
    assert [len(batch) for batch in seen] == expected
    assert sorted(label for batch in seen for label in batch) == list(range(count))
