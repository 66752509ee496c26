import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gpuaug.decode import DecodedCache, Decoder, EncodedImage, Header, read
from gpuaug.decode.catalogue import Listing
from gpuaug.decode.encoded import identity
from gpuaug.errors import ArgumentError, ImageError
from tests.decode.samples import CPU, cached, jpeg, probed

HEADER = Header("a.jpg", 100, 100, 1, True)


def filled(value, side=100):
    return torch.full((3, side, side), value, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("budget", "nbytes"),
    [("8GB", 8 * 10**9), ("512MiB", 2**29), ("1.5 kb", 1500), ("2TiB", 2**41), ("7B", 7), (123, 123), (0, 0)],
)
def test_budgets(budget, nbytes):
    assert DecodedCache(budget, CPU).budget == nbytes


@pytest.mark.parametrize("budget", ["", "lots", "8", "8G", "-1GB", "8iB", -1, 0.5, True, None])
def test_unclear_budgets_are_refused(budget):
    with pytest.raises(ArgumentError, match="8GB"):
        DecodedCache(budget, CPU)


def test_an_entry_is_a_packed_copy_without_the_bytes():
    cache = DecodedCache("1MB", CPU)
    image = probed(jpeg(orientation=6))
    (pixels,) = Decoder("pillow", CPU, threads=1).decode([image], [2])
    expected = pixels.clone()
    assert cached(cache, "key") is None
    cache.put("key", image, pixels, 2)
    pixels.zero_()
    assert cache.catalogue.listings == {"key": Listing(0, 40, 56, 6, True, 2, 3, 1)}
    assert torch.equal(kept := cached(cache, "key"), expected)
    assert kept.stride() == pixels.stride()
    cache.clear()
    assert (cached(cache, "key"), cache.nbytes) == (None, 0)
    cache.put("other", image, pixels, 2)
    assert torch.equal(kept, expected)


def test_keys_follow_the_file_and_the_options(tmp_path):
    key = identity
    path = tmp_path / "a.jpg"
    with pytest.raises(ImageError, match=r"a\.jpg"):
        key(read(path))
    path.write_bytes(jpeg())
    assert key(read(path)) == key(read(str(path)))
    assert key(read(jpeg())) == key(read(bytearray(jpeg())))
    images = [read(path), read(path, exif=False), read(path, max_pixels=9), read(path, max_bytes=9)]
    images += [EncodedImage(path, labelled_size=(56, 40)), read(jpeg()), read(jpeg(seed=1))]
    keys = {key(image) for image in images}
    os.utime(path, ns=(1, 1))
    assert len(keys | {key(read(path))}) == len(images) + 1


@pytest.mark.parametrize(("budget", "sides"), [(0, [9]), (200_000, [100]), (150_000_000, [2000, 1700, 900])])
def test_it_fills_its_budget_and_keeps_the_first_entries(budget, sides):
    cache = DecodedCache(budget, CPU)
    for index in range(27):
        cache.put(index, HEADER, filled(index, sides[index % len(sides)]), 1)
    kept = {index: entry for index in range(27) if (entry := cached(cache, index)) is not None}
    slabs = {
        pixels.untyped_storage().data_ptr(): pixels.untyped_storage().nbytes() for pixels in kept.values()
    }
    assert sum(slabs.values()) <= budget
    assert 0.8 * budget <= sum(pixels.numel() for pixels in kept.values()) <= cache.nbytes <= budget
    assert (0 in kept) == (budget > 0)
    assert all(pixels.numpy().min() == index == pixels.numpy().max() for index, pixels in kept.items())


def test_threads_see_only_complete_entries():
    cache = DecodedCache("10MB", CPU)

    def work(start):
        for index in [*range(start, 200), *range(start)]:
            cache.put(index, HEADER, filled(index), 1)
            if (entry := cached(cache, (index + 1) % 200)) is not None:
                assert (entry.numpy() == (index + 1) % 200).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [0, 1, 2, 100]))
    assert 200 * 30_000 <= cache.nbytes < 200 * 33_000
