import shutil

import pytest

from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import (
    SAMPLES,
    Sample,
    assert_holds,
    load_clean,
    load_warned,
    put,
    put_images,
    write_darknet,
    write_yolo,
    yolo_text,
)

NAMES = "names: [cat, dog]\n"


def write(labels, images, samples=SAMPLES):
    put_images(images, samples)
    for sample in samples:
        put(labels / f"{sample.name}.txt", yolo_text(sample))


def with_rows(root, rows):
    put(write_yolo(root, SAMPLES[:1]) / "labels/train/a.txt", rows)
    return root


@pytest.mark.parametrize(
    "description",
    [
        "train: ../images/train\n",
        "path: .\ntrain: images/train/\nval:\ntest: # none\n",
        "path: ../datasets/gone\ntrain: images/train\n",
        "train: /content/drive/set/images/train\n",
        "train: [images/train]\ndownload: |\n  raise SystemExit\n",
        "train: &all images/train\nval: *all\n",
        "train: list.txt\n",
    ],
)
def test_ways_to_name_a_split(tmp_path, description):
    root = write_yolo(tmp_path / "set")
    put(root / "list.txt", "./images/train/a.jpg\n./images/train/b.jpg")
    assert_holds(load_clean(put(root / "set.yaml", description + NAMES)))


def test_roboflows_path_is_not_taken_for_a_neighbours(tmp_path):
    write(tmp_path / "set/train/labels", tmp_path / "set/train/images")
    write(tmp_path / "train/labels", tmp_path / "train/images", SAMPLES[:1])
    with pytest.raises(DatasetError, match=r"data\.yaml:1: .*could be"):
        load(put(tmp_path / "set/data.yaml", f"train: ../train/images\n{NAMES}"))
    assert_holds(
        load(put(tmp_path / "set/data.yaml", f"train: ../train/images\n{NAMES}roboflow: {{version: 1}}"))
    )


@pytest.mark.parametrize("labels", ["set/labels/train", "disk/labels/train"])
def test_linked_folders(tmp_path, labels):
    write(tmp_path / labels, tmp_path / "disk/images/train")
    put(tmp_path / "set/set.yaml", f"train: images/train\n{NAMES}")
    (tmp_path / "set/images").symlink_to(tmp_path / "disk/images")
    (tmp_path / "disk/images/train/loop").symlink_to(tmp_path / "disk")
    assert_holds(load_clean(tmp_path / "set"))


def test_images_option_with_the_folder_gone(tmp_path):
    shutil.move(write_yolo(tmp_path / "set") / "images", tmp_path / "pictures")
    assert_holds(load_clean(tmp_path / "set", images=tmp_path / "pictures"))


@pytest.mark.parametrize(
    ("labels", "images", "names"),
    [
        (".", ".", "."),
        ("labels", "images", "labels"),
        ("train/labels", "train/images", "."),
        ("img", "img", "."),
    ],
)
def test_without_a_description(tmp_path, labels, images, names):
    write(tmp_path / labels, tmp_path / images)
    dataset, warning = load_warned(tmp_path)
    assert (dataset.classes, "no class names" in warning) == (["0", "1"], True)
    assert_holds(load_clean(tmp_path, classes=["cat", "dog"]))
    put(tmp_path / names / "classes.txt", "cat\ndog\n\n")
    assert_holds(load_clean(tmp_path))


def test_unnamed_classes_are_counted_over_all_splits(tmp_path):
    write(tmp_path / "labels/train", tmp_path / "images/train")
    write(tmp_path / "labels/val", tmp_path / "images/val", [Sample("c", SAMPLES[0].objects[:1])])
    assert load_warned(tmp_path, "val")[0].classes == ["0", "1"]


def test_one_image_folder_for_all_splits(tmp_path):
    write_yolo(write_yolo(tmp_path / "set", SAMPLES[:1]), SAMPLES[1:], split="val")
    put_images(tmp_path / "all", SAMPLES)
    assert_holds(load_clean(tmp_path / "set", "val", images=tmp_path / "all"), SAMPLES[1:])


def test_a_count_without_names(tmp_path):
    put(write_yolo(tmp_path) / "set.yaml", "train: images/train\nnc: 3")
    assert load_warned(tmp_path)[0].classes == ["0", "1", "2"]
    assert_holds(load_clean(tmp_path, classes=["cat", "dog", "owl"]))


@pytest.mark.parametrize("name", ["train_001", "license_plate"])
@pytest.mark.parametrize("labels", ["labels", "images"])
def test_samples_named_like_other_files(tmp_path, labels, name):
    samples = [Sample(name, SAMPLES[0].objects)]
    write(tmp_path / labels, tmp_path / "images", samples)
    assert_holds(load_clean(tmp_path, classes=["cat", "dog"]), samples)


def test_names_stay_as_written(tmp_path):
    put(write_yolo(tmp_path) / "set.yaml", "train: images/train\nnames: {2: null, 0: no, '1': 010}")
    assert load(tmp_path).classes == ["no", "010", "null"]


def test_polygons_give_their_bounds(tmp_path):
    dataset = load(with_rows(tmp_path, "1 0.1 0.5 0.5 0.25 0.75 1.00000002\n0 0.5 0.5 1.00000004 1"))
    assert dataset[0][1]["boxes"].tolist() == [[4, 5, 30, 20], [0, 0, 40, 20]]


def test_pose_rows_are_not_taken_for_polygons(tmp_path):
    with_rows(tmp_path, "0 0.5 0.5 0.5 0.5 0.1 0.1 0.9 0.9")
    put(tmp_path / "set.yaml", f"train: images/train\nkpt_shape: [2, 2]\n{NAMES}")
    assert load(tmp_path)[0][1]["boxes"].tolist() == [[10, 5, 30, 15]]


def test_backgrounds_are_counted(tmp_path):
    samples = [*SAMPLES, Sample("c"), Sample("d"), Sample("e")]
    (write_yolo(tmp_path, samples) / "labels/train/c.txt").unlink()
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset, samples)
    assert "no label file, kept as background: 1" in warning
    assert "empty label file, kept as background: 2" in warning


def test_a_set_with_no_labels_at_all_is_refused(tmp_path):
    shutil.rmtree(write_yolo(tmp_path) / "labels")
    with pytest.raises(DatasetError, match="no image has a label file"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("0 37 0.5 0.1 0.1", "37 is not between 0 and 1.*pixel"),
        ("0 0.1 0.1 0.5 0.5 12 0.5", "12 is not between"),
        ("0 nan 0.5 0.1 0.1", "not a finite number"),
        ("2 0.5 0.5 0.1 0.1", "unknown class id '2'"),
        ("-1 0.5 0.5 0.1 0.1", "unknown class id"),
        ("0.5 0.5 0.5 0.1 0.1", "unknown class id"),
        ("cat 0.5 0.5 0.1 0.1", "'cat' is not a number"),
        ("0 0.5 0.5 0.1", "got 4"),
        ("0 0.5 0.5 0.1 0.1 45", "got 6"),
        ("0,0,5,0,5,0,1,0,1", "got 1"),
    ],
)
def test_faulty_rows_name_file_and_line(tmp_path, row, reason):
    with pytest.raises(DatasetError, match=rf"a\.txt:3: .*{reason}"):
        load(with_rows(tmp_path, f"0 0.5 0.5 0.1 0.1\n\n{row}\n"))


ALIAS_BOMB = "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (f"nc: 3\n{NAMES}", ":2: nc is 3, but there are 2"),
        ("nc: 1e12", ":2: nc: .*whole number"),
        ("names: {0: cat, 0.0: dog}", ":2: a class id is given twice"),
        (f"{NAMES}{NAMES}", ":3: 'names' is given twice"),
        ("names: [cat, [dog]]", ":2: a class name must be a single value"),
        ("names: [cat\nnc: 1", ":3: not valid YAML"),
        (f"{ALIAS_BOMB}names: *k30", ": .*aliases expand past the limit"),
        ("names: &loop [*loop]", ": .*aliases expand past the limit"),
    ],
    ids=range(8),
)
def test_faulty_descriptions(tmp_path, rest, reason):
    with pytest.raises(DatasetError, match=rf"set\.yaml{reason}"):
        load(put(write_yolo(tmp_path) / "set.yaml", f"train: images/train\n{rest}"))


def test_a_missing_split_folder_does_not_stop_the_others(tmp_path):
    put(write_yolo(tmp_path) / "set.yaml", f"train: images/train\ntest: ../test/images\n{NAMES}")
    assert_holds(load_clean(tmp_path, "train"))
    with pytest.raises(DatasetError, match=r"set\.yaml:2: test: .*is not under"):
        load(tmp_path, "test")


def test_several_descriptions_are_listed(tmp_path):
    shutil.copy(write_yolo(tmp_path) / "set.yaml", tmp_path / "other.yml")
    with pytest.raises(DatasetError, match=r"other\.yml, set\.yaml"):
        load(tmp_path)


def test_darknet_names_must_match_the_count(tmp_path):
    put(write_darknet(tmp_path) / "obj.names", "cat\n")
    with pytest.raises(DatasetError, match=r"obj\.names: names 1 classes, but .* 2"):
        load(tmp_path)


def test_a_blank_line_among_uncounted_names_is_ambiguous(tmp_path):
    (write_darknet(tmp_path) / "obj.data").unlink()
    assert_holds(load_clean(tmp_path))
    put(tmp_path / "obj.names", "cat\n\ndog\n")
    with pytest.raises(DatasetError, match=r"obj\.names:2: a blank line"):
        load(tmp_path)


def test_a_copy_of_a_darknet_folder_reads_its_own_files(tmp_path):
    write_darknet(tmp_path / "data", SAMPLES[:1])
    dataset = load_clean(write_darknet(tmp_path / "copy"))
    assert_holds(dataset)
    assert dataset[0][0].path == str(tmp_path / "copy/obj/a.jpg")
