import pytest
import torch
from PIL import Image
from torch.utils.data import DistributedSampler

import gpuaug
from tests.loader.helpers import Files, Stream, assert_same, augment, encoded, labels, picture

WHOLE = encoded(picture(0, 200, 200), quality=100)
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


def test_a_wholly_bad_batch_is_dropped_alone_and_raises_among_ranks(paths):
    files = [*paths[:2], b"", b"", *paths[:2]]
    assert labels(make(files, 2, on_error="skip")) == [[0, 1], [4, 5]]
    with pytest.raises(gpuaug.DatasetError, match="other ranks"):
        list(make(files, 1, on_error="skip", sampler=DistributedSampler(files, 2, 0, shuffle=False)))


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
