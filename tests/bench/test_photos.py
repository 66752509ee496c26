from collections import Counter

import numpy as np
from PIL import Image

from gpuaug.bench.photos import LongEpoch, Photos, real_or_synthetic
from gpuaug.bench.synthetic import write_synthetic_set


def test_generated_photos_are_seeded(shapes, tmp_path):
    write_synthetic_set(tmp_path / "same", 1)
    write_synthetic_set(tmp_path / "other", 1, seed=1)
    first, same, other = (
        (root / "JPEGImages/000000.jpg").read_bytes()
        for root in (shapes, tmp_path / "same", tmp_path / "other")
    )
    assert first == same != other


def test_generated_photos_weigh_what_real_ones_do(shapes, data):
    generated, real = (Photos.load(root).describe()["mean_kilobytes"] for root in (shapes, data / "voc100"))
    assert 0.8 < generated / real < 1.2


def test_generated_boxes_hold_vivid_shapes(shapes):
    for photo in Photos.load(shapes).samples:
        saturation = np.asarray(Image.open(photo.path).convert("HSV"))[..., 1]
        for left, top, right, bottom in photo.boxes.astype(int):
            x, y = (left + right) // 2, (top + bottom) // 2
            assert saturation[y - 3 : y + 3, x - 3 : x + 3].mean() > 130


def test_of_several_splits_the_training_one_is_taken(data):
    with real_or_synthetic(data / "roboflow", None, None) as (photos, _):
        assert (photos.split, len(photos.samples)) == ("train", 63)


def test_the_long_epoch_is_the_same_whole_shuffles_every_time():
    epoch = LongEpoch(7, length=30)
    order = list(epoch)
    assert order == list(epoch)
    assert len(order) == len(epoch) == 30
    assert Counter(order[:28]) == dict.fromkeys(range(7), 4)
    assert order[:7] != order[7:14]
