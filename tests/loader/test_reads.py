"""Each file is read once, a cached one not at all, and slow reads overlap."""

import os
import threading
import time
from collections import Counter

import pytest
import torch
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuaug
from tests.loader.helpers import Files, assert_same, augment, write_yolo

pytestmark = pytest.mark.every_device


@pytest.fixture
def on_open(monkeypatch):
    def watch(callback):
        def watched(path, *others, **options):
            if str(path).endswith(".jpg"):
                callback(path)
            return real(path, *others, **options)

        real = os.open
        monkeypatch.setattr(os, "open", watched)

    return watch


class Wrapped:
    """A user's dataset around ours, which hides it from the loader."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


def make(dataset, workers=0, **arguments):
    context = {"multiprocessing_context": "fork"} if workers else {}
    settings = {"batch_size": 4, "transform": augment(), "seed": 0, **context, **arguments}
    return gpuaug.DataLoader(dataset, num_workers=workers, **settings)


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Wrapped], ids=["ours", "wrapped"])
@pytest.mark.parametrize(
    "arguments",
    [{}, {"workers": 2}, {"workers": 1, "persistent_workers": True}, {"workers": 1, "reduced_decode": True}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_file_is_read_once_and_then_comes_from_the_cache(tmp_path, on_open, journal, wrap, arguments):
    dataset = wrap(write_yolo(tmp_path, 11))
    plain, cached = make(dataset, **arguments), make(dataset, cache="1MB", **arguments)
    expected = [list(plain), list(plain)]
    on_open(journal.note)
    assert_same(list(cached), expected[0])
    assert list(Counter(journal.take()).values()) == [1] * 11
    assert_same(list(cached), expected[1])
    assert journal.take() == []
    (changed := tmp_path / "images/003.jpg").write_bytes((tmp_path / "images/004.jpg").read_bytes())
    list(cached)
    assert journal.take() == [str(changed)]
    plain.close(), cached.close()


def test_our_datasets_hand_over_columns_and_make_no_items(tmp_path, class_folders, monkeypatch):
    yolo, folders = write_yolo(tmp_path, 7), gpuaug.datasets.load(class_folders)
    plain = gpuaug.datasets.load(tmp_path / "images", format="images")
    views = [
        yolo,
        folders,
        plain,
        Subset(yolo + yolo, torch.tensor([13, 0, -1, 8, 6])),
        Subset(yolo + plain, [0, 8, 1]),
    ]
    expected = [list(make(Wrapped(view))) for view in views]
    monkeypatch.setattr(gpuaug.datasets.Dataset, "__getitem__", None)
    assert_same([list(make(view)) for view in views], expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("coco50", {"masks": True}),
        ("coco50", {"keypoints": True}),
        ("voc100", {"exif": False}),
        ("roboflow", {"split": "val"}),
    ],
)
@pytest.mark.cpu_only
def test_gathered_columns_equal_the_items_of_real_sets(data, name, options):
    dataset = Subset(gpuaug.datasets.load(data / name, **options), [5, 0, 3, 3, 1])
    chain = gpuaug.transforms.Compose([augment(32)], keypoint_pairs=())
    gathered, itemwise = (list(make(each, transform=chain)) for each in (dataset, Wrapped(dataset)))
    if options.get("masks"):  # The one draws outlines at the output's size, and the other shrinks masks.
        ours, theirs = (
            torch.cat([target.pop("masks") for _, targets in side for target in targets])
            for side in (gathered, itemwise)
        )
        assert (ours & theirs).sum() > 0.95 * (ours | theirs).sum()
    assert_same(gathered, itemwise)


@pytest.mark.parametrize("kind", ["ours", "the user's", "torchvision's"])
def test_slow_reads_overlap_without_workers(class_folders, paths, on_open, kind):
    chain = v2.Compose([v2.CenterCrop(8), v2.PILToTensor()])
    dataset, settings = {
        "ours": (gpuaug.datasets.load(class_folders), {}),
        "the user's": (Files(paths), {}),
        "torchvision's": (ImageFolder(class_folders, chain), {"transform": None}),
    }[kind]
    loader, reading, most = make(dataset, batch_size=11, **settings), set(), [0]
    expected = list(make(dataset, batch_size=11, **settings))

    def slowly(_):
        reading.add(threading.get_ident())
        time.sleep(0.1)
        most[0] = max(most[0], len(reading))
        reading.remove(threading.get_ident())

    on_open(slowly)
    assert_same(list(loader), expected)
    assert most[0] >= 4
