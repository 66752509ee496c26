import pytest
import torch
from PIL import Image
from torch.utils.data import DistributedSampler

import gpuaug
from tests.decode.samples import with_missing_table
from tests.loader.helpers import Files, Stream, assert_same, augment, encoded, labels, picture

pytestmark = pytest.mark.every_device

WHOLE = encoded(picture(0, 200, 200), quality=100)
UNDECODABLE = with_missing_table(WHOLE)
FAULTS = {"empty": b"", "text": b"404 Not Found", "half-written": WHOLE[: len(WHOLE) // 2], "missing": None}


def make(files, batch_size=64, **arguments):
    return gpuaug.DataLoader(Files(files), batch_size, transform=augment(), seed=0, **arguments)


@pytest.mark.parametrize("fault", FAULTS)
def test_one_bad_file_among_64(paths, tmp_path, decoder, fault):
    bad, good = tmp_path / "bad.jpg", (paths * 18)[:192]
    if FAULTS[fault] is not None:
        bad.write_bytes(FAULTS[fault])
    files, expected = [*good[:70], bad, *good[71:]], list(make(good, decoder=decoder))

    iterator = iter(make(files, decoder=decoder))
    assert_same(next(iterator), expected[0])
    with pytest.raises(gpuaug.ImageError, match=r"bad\.jpg"):
        next(iterator)
    assert_same(list(iterator), expected[2:])

    loader = make(files, decoder=decoder, on_error="skip")
    expected[1] = [torch.cat([column[:6], column[7:]]) for column in expected[1]]
    assert_same(list(loader), expected)
    list(loader)
    ((source, reason, index),) = loader.skipped
    assert (source, index) == (str(bad), 70) and reason


def test_a_wholly_bad_batch_is_dropped_in_a_single_process(paths):
    assert labels(make([*paths[:2], b"", b"", *paths[:2]], 2, on_error="skip")) == [[0, 1], [4, 5]]


@pytest.mark.parametrize("bad", [b"", UNDECODABLE], ids=["header", "scan"])
def test_ranks_keep_equal_step_counts_when_a_bad_file_is_alone_in_the_last_batch(paths, bad):
    files, stand_ins = [bad, *(paths * 2)[:16]], 0
    for rank in range(2):
        sampler = DistributedSampler(files, 2, rank)
        loader = make(files, 4, on_error="skip", sampler=sampler)
        for epoch in range(12):
            loader.set_epoch(epoch)
            seen, share = labels(loader), list(sampler)
            assert len(seen) == 3 and {label for batch in seen for label in batch} == set(share) - {0}
            stand_ins += share[-1] == 0
        assert [entry.index for entry in loader.skipped] == [0]
    assert stand_ins


def test_grey_images_stay_grey_beside_a_file_that_fails_to_decode():
    items = [torch.ones(1, 8, 8), gpuaug.read(UNDECODABLE)]
    (images,) = gpuaug.DataLoader(items, 2, transform=augment(), on_error="skip")
    assert images.shape == (1, 1, 12, 12)


class Shard(list):
    rank, num_replicas = 0, 2


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stand_in_has_new_draws_and_is_the_same_after_a_resume(paths, workers):
    def start():
        return make(
            [b"", paths[0], b""],
            1,
            on_error="skip",
            max_skipped=2,
            sampler=Shard(range(3)),
            num_workers=workers,
        )

    batches = iter(loader := start())
    given = [next(batches), next(batches)]
    (resumed := start()).load_state_dict(loader.state_dict())
    given += batches
    assert labels(given) == [[1], [1], [1]]
    assert len(torch.cat([images for images, _ in given]).unique(dim=0)) == 3
    assert_same(list(resumed), given[2:])


def test_streams_and_torchs_own_batches_get_stand_ins_too(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    settings = {"batch_size": 2, "on_error": "skip", "max_skipped": 3}
    stream = Stream([(b"", 0), (b"", 1), (WHOLE, 2), (WHOLE, 3), (b"", 4)])
    assert labels(gpuaug.DataLoader(stream, transform=augment(), **settings)) == [[2, 3], [2, 3], [2]]
    assert labels(gpuaug.DataLoader(DecodesItself([WHOLE, WHOLE, b""]), **settings)) == [[0, 1], [0]]


def test_a_rank_with_nothing_to_stand_in_raises():
    with pytest.raises(gpuaug.DatasetError, match="other ranks"):
        list(make([b""] * 3, 1, on_error="skip", max_skipped=3, sampler=Shard(range(3))))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("blank", [None, (None, 7), {"image": None}], ids=repr)
def test_a_collate_fn_gets_the_items_that_have_no_image(blank, workers):
    items, settings = [(gpuaug.read(WHOLE), 0), blank, blank, blank], {"transform": augment(), "seed": 0}
    first, second = gpuaug.DataLoader(items, 2, collate_fn=list, num_workers=workers, **settings)
    assert first[1:] + second == [blank] * 3
    assert_same(first[0][0], next(iter(gpuaug.DataLoader(items[:1], **settings)))[0][0])
    with pytest.raises(gpuaug.InputError, match=r"sample 1.*NoneType"):
        list(gpuaug.DataLoader(items, 2, **settings))


def test_the_failure_budget(paths):
    with pytest.raises(gpuaug.DatasetError, match="128 of this epoch's 128"):
        list(make([b"junk"] * 128, on_error="skip"))
    with pytest.raises(gpuaug.DatasetError, match="512 of this epoch's 512"):
        list(make([b"junk"] * 100_000, on_error="skip"))
    files = [b"", b"", *paths]
    enough = make(files, on_error="skip", max_skipped=2)
    assert labels(enough) == labels(enough) == [list(range(2, 13))]
    for budget in (1, 0.1):
        with pytest.raises(gpuaug.DatasetError, match=f"max_skipped={budget}"):
            list(make(files, on_error="skip", max_skipped=budget))


def test_streams_and_lazy_pil_images_skip_too(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(FAULTS["half-written"])
    with Image.open(tmp_path / "cut.jpg") as cut:
        stream = Stream([(WHOLE, 0), (b"", 1), (cut, 2)])
        loader = gpuaug.DataLoader(stream, 3, transform=augment(), on_error="skip", max_skipped=2)
        assert labels(loader) == [[0]]
    assert [entry.index for entry in loader.skipped] == [None, None]
    assert loader.skipped[1].source.endswith("cut.jpg")


class DecodesItself(Files):
    def __getitem__(self, index):
        return gpuaug.read(self.paths[index]).decode(), index


@pytest.mark.parametrize("workers", [0, 1])
def test_skipping_leaves_torchs_batches_as_torchs(workers):
    dataset = DecodesItself([WHOLE, b"", b"", b"", WHOLE, WHOLE])
    loader = gpuaug.DataLoader(dataset, 2, num_workers=workers, on_error="skip")
    assert [(images.dtype, numbers.tolist()) for images, numbers in loader] == [
        (torch.uint8, [0]),
        (torch.uint8, [4, 5]),
    ]
    assert [entry.index for entry in loader.skipped] == [1, 2, 3]
    with pytest.raises(gpuaug.ImageError, match="0 bytes"):
        list(gpuaug.DataLoader(dataset, 2, num_workers=workers))
