"""What holds for every format."""

import io
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from gpuaug.datasets import Dataset, load
from gpuaug.errors import ArgumentError, DatasetError, DatasetNotFoundError, ImageError
from tests.datasets.writers import (
    SAMPLES,
    WRITERS,
    Sample,
    assert_holds,
    jpeg,
    load_clean,
    load_warned,
    put,
    write_voc,
)


@pytest.fixture(params=WRITERS)
def kind(request):
    return request.param


@pytest.fixture
def write(kind):
    return WRITERS[kind]


def test_items(tmp_path, kind, write):
    dataset, _ = load_warned(write(tmp_path, [*SAMPLES, Sample("c")]))
    extra = {"voc": {"difficult"}, "coco": {"iscrowd", "image_id"}}.get(kind, set())
    assert isinstance(dataset, Dataset) and isinstance(dataset, torch.utils.data.Dataset)
    assert (dataset.format, dataset.split) == (kind, "train")
    assert f"{kind}, split='train', 3 images, 3 boxes, 2 classes: cat, dog" in repr(dataset)
    for (_, target), count in zip(dataset, (2, 1, 0), strict=True):
        assert target.keys() == {"boxes", "labels"} | extra
        assert (target["boxes"].shape, target["boxes"].dtype) == ((count, 4), torch.float32)
        assert (target["labels"].shape, target["labels"].dtype) == ((count,), torch.int64)
    assert dataset[np.int64(-3)][0].path == dataset[torch.tensor(0)][0].path
    with pytest.raises(IndexError):
        dataset[-4]


def test_targets_are_the_callers_own(tmp_path, write):
    dataset = load(write(tmp_path))
    for _, target in dataset:
        target["boxes"].zero_()
        target["labels"].zero_()
    assert_holds(dataset)


def test_pickles_and_serves_threads(tmp_path, write):
    dataset = pickle.loads(pickle.dumps(load(write(tmp_path))))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_holds, [dataset] * 20))


def test_holds_no_python_object_for_each_sample(tmp_path, write):
    def objects(count):
        samples = [Sample(f"i{at}", SAMPLES[0].objects) for at in range(count)]
        state = vars(load(write(tmp_path / str(count), samples)))
        values = [*state.values(), *state["_columns"].values(), *vars(state["_names"]).values()]
        assert all(value.dtype != object for value in values if isinstance(value, np.ndarray))
        return sum(len(value) for value in values if isinstance(value, list | tuple | dict | set))

    assert objects(2) == objects(30)


def test_fingerprint_follows_the_samples_not_the_folder(tmp_path, write):
    first = load(write(tmp_path / "one"))._fingerprint()
    assert load(shutil.copytree(tmp_path / "one", tmp_path / "far/away"))._fingerprint() == first
    changes = (
        [SAMPLES[0]],
        [SAMPLES[0], Sample("c", SAMPLES[1].objects, 10, 30)],
        [SAMPLES[0], Sample("b", [("dog", (1, 2, 3, 5))], 10, 30)],
        [SAMPLES[0], Sample("b", [("cat", (1, 2, 3, 4))], 10, 30)],
    )
    others = {load(write(tmp_path / str(at), samples))._fingerprint() for at, samples in enumerate(changes)}
    assert len(others | {first}) == 5


def test_needs_no_sound_image_and_writes_nothing(tmp_path, write):
    write(tmp_path)
    for path in tmp_path.rglob("*.jpg"):
        path.write_text("not an image")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    dataset = load_clean(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    with pytest.raises(ImageError, match=r"a\.jpg"):
        dataset[0][0].decode()


def test_splits_share_classes_and_must_be_named(tmp_path, kind, write):
    write(tmp_path, SAMPLES[:1])
    write(tmp_path, SAMPLES[1:], ["dog"] if kind == "coco" else ["cat", "dog"], split="valid")
    with pytest.raises(DatasetError, match=r"several splits.*train, valid"):
        load(tmp_path)
    with pytest.raises(DatasetError, match=r"no split 'test'.*train, valid"):
        load(tmp_path, "test")
    assert load(tmp_path, "train").classes == load(tmp_path, "val").classes == ["cat", "dog"]
    assert_holds(load(tmp_path, "val"), SAMPLES[1:])


def test_classes_option(tmp_path, kind, write):
    dataset = load(write(tmp_path), classes=["background", "dog", "cat"])
    assert_holds(dataset)
    assert dataset[0][1]["labels"].tolist() == [2, 1]
    assert dataset.class_ids == {"voc": [0, 1, 2], "coco": [None, 3, 1]}.get(kind, [None, 1, 0])
    with pytest.raises(DatasetError, match="not in classes=: dog"):
        load(tmp_path, classes=["cat"])


def test_images_kept_elsewhere(tmp_path, write):
    root, elsewhere = write(tmp_path / "set"), tmp_path / "pictures"
    elsewhere.mkdir()
    for path in list(root.rglob("*.jpg")):
        path.rename(elsewhere / path.name)
    with pytest.raises(DatasetNotFoundError, match="images="):
        load(root)
    assert_holds(load_clean(root, images=elsewhere))


def test_one_warning_counts_everything(tmp_path, write):
    objects = [
        ("cat", box) for box in ((5, 5, 5, 9), (5, 9, 8, 9), (30, 5, 48, 9), (41, 5, 45, 9), (0, 0, 40.2, 20))
    ]
    write(tmp_path, [Sample("a", objects), SAMPLES[1], Sample("c", SAMPLES[1].objects)])
    next(tmp_path.rglob("b.jpg")).unlink()
    dataset, warning = load_warned(tmp_path)
    kept = [("cat", (30, 5, 40, 9)), ("cat", (0, 0, 40, 20))]
    assert_holds(dataset, [Sample("a", kept), Sample("c", SAMPLES[1].objects)])
    for count in ("left out: 1", "zero-size boxes, dropped: 2", "their image, dropped: 1", "clipped: 1"):
        assert count in warning


def test_limits_reach_the_images(tmp_path, write):
    write(tmp_path)
    for limit in ({"max_pixels": 799}, {"max_bytes": 100}):
        with pytest.raises(ImageError, match=next(iter(limit))):
            load(tmp_path, **limit)[0][0].decode()


def patch_with_orientation(orientation, upright):
    """A JPEG with a bright patch, and its sample as labelled upright or on the stored pixels."""
    picture = Image.new("L", (48, 32))
    picture.paste(255, (8, 0, 24, 8))
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    picture.save(file, "JPEG", exif=exif, quality=95)
    seen = ImageOps.exif_transpose(Image.open(file)) if upright else picture
    return file.getvalue(), Sample(
        "a", [("cat", seen.point(lambda level: level > 128).getbbox())], *seen.size
    )


def assert_box_covers_patch(dataset):
    image, target = dataset[0]
    ys, xs = torch.nonzero(image.decode()[0] > 128).T.tolist()
    assert target["boxes"][0].tolist() == pytest.approx(
        [min(xs), min(ys), max(xs) + 1, max(ys) + 1], abs=1e-3
    )


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_land_on_their_objects(tmp_path, kind, write, orientation, upright):
    file, sample = patch_with_orientation(orientation, upright)
    put(next(write(tmp_path, [sample]).rglob("a.jpg")), file)
    if orientation == 1 or (kind in ("voc", "coco") and orientation >= 5):
        assert_box_covers_patch(load(tmp_path))
    else:
        with pytest.raises(DatasetError, match=r"a\.jpg: is turned .*exif=True .*exif=False"):
            load(tmp_path)
    assert_box_covers_patch(load(tmp_path, exif=upright))


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("kind", ["voc", "coco"])
def test_the_rest_of_the_set_shows_the_frame(tmp_path, write, split, upright):
    (file, sample), (other_file, other) = (patch_with_orientation(each, upright) for each in (3, 6))
    other.name = "b"
    write(write(tmp_path, [other], split=split), [sample, other] if split == "train" else [sample])
    put(next(tmp_path.rglob("a.jpg")), file), put(next(tmp_path.rglob("b.jpg")), other_file)
    assert_box_covers_patch(load(tmp_path, "train"))


@pytest.mark.parametrize("labels", ["table", "masks"])
def test_labels_with_no_recorded_size_show_it_by_theirs(tmp_path, labels):
    file, sample = patch_with_orientation(6, upright=True)
    put(tmp_path / "images/a.jpg", file)
    if labels == "table":
        put(tmp_path / "t.csv", "file,label,x1,y1,x2,y2\na.jpg,cat,2,30,9,46")
    else:
        Image.new("L", (sample.width, sample.height)).save(put(tmp_path / "masks/a.png"))
    assert load(tmp_path)[0][0].size == (48, 32)


def test_a_rare_turned_photo_is_refused_when_it_is_read(tmp_path):
    file, sample = patch_with_orientation(3, upright=True)
    write_voc(tmp_path, [Sample(str(at)) for at in range(65)] + [sample])
    put(tmp_path / "JPEGImages/a.jpg", file)
    with pytest.raises(ImageError, match=r"a\.jpg: .*exif=True"):
        load(tmp_path)[-1][0].decode()


def test_exif_option_overrules_a_misleading_size(tmp_path):
    file, sample = patch_with_orientation(8, upright=True)
    sample.width, sample.height = sample.height, sample.width
    put(write_voc(tmp_path, [sample]) / "JPEGImages/a.jpg", file)
    assert_box_covers_patch(load(tmp_path, exif=True))


@pytest.mark.parametrize("exif", [None, True])
@pytest.mark.parametrize("kind", ["voc", "coco"])
def test_a_size_that_fits_neither_way_is_reported(tmp_path, write, exif):
    put(next(write(tmp_path).rglob("a.jpg")), jpeg(80, 40))
    with pytest.raises(ImageError, match=r"a\.jpg.*80.*40"):
        load(tmp_path, exif=exif)[0][0].decode()


@pytest.mark.parametrize(
    "options",
    [
        {"split": 1},
        {"format": "pascal"},
        {"classes": "cat"},
        {"classes": ["cat", "cat"]},
        {"exif": "yes"},
        {"masks": True},
        {"max_pixels": 0},
        {"images": 3},
    ],
    ids=str,
)
def test_wrong_arguments(tmp_path, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        load(write_voc(tmp_path), **options)


def test_wrong_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        load(tmp_path / "nowhere")
    for path in (tmp_path, put(tmp_path / "set.zip", "PK")):
        with pytest.raises(DatasetError, match="holds no dataset"):
            load(path)
