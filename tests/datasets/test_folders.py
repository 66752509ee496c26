import pytest

from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import load_clean, load_warned, put


def tree(root, *names):
    for name in names:
        put(root / name)
    return root


def labelled(dataset):
    return [(image.path.rpartition("/")[2], dataset.classes[label]) for image, label in dataset]


@pytest.mark.parametrize("wrapper", [".", "archive/PetImages", "images"])
def test_class_folders(tmp_path, wrapper):
    tree(tmp_path / wrapper, "dog/2.JPG", "dog/more/3.png", "猫/1.jpg", "dog/._2.JPG", "dog/Thumbs.db")
    put(tmp_path / wrapper / "dog/notes.txt", "good boys")
    dataset = load_clean(tmp_path)
    assert labelled(dataset) == [("2.JPG", "dog"), ("3.png", "dog"), ("1.jpg", "猫")]
    assert (dataset.format, type(dataset[0][1])) == ("class_folders", int)
    assert [label for _, label in load(tmp_path, classes=["猫", "dog"])] == [1, 1, 0]


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("training_set", "test_set")])
def test_a_class_absent_from_one_split_keeps_its_label(tmp_path, train, test):
    tree(tmp_path, f"{train}/cat/1.jpg", f"{train}/dog/2.jpg", f"{test}/dog/3.jpg")
    assert [label for _, label in load(tmp_path, "test")] == [1]
    assert [label for _, label in load(tmp_path / test)] == [1]
    with pytest.raises(DatasetError, match="several splits"):
        load(tmp_path)


def test_an_unlabelled_split_adds_no_class(tmp_path):
    tree(tmp_path, "train/cat/1.jpg", "train/dog/2.jpg", "test/images/3.jpg")
    assert load(tmp_path, "train").classes == ["cat", "dog"]
    assert (load(tmp_path, "test").format, load(tmp_path, "test")[0][1]) == ("images", {})


def test_a_class_may_be_called_train(tmp_path):
    assert load(tree(tmp_path, "bus/1.jpg", "train/2.jpg")).classes == ["bus", "train"]


def test_plain_folder(tmp_path):
    dataset, warning = load_warned(tree(tmp_path, "b.jpg", "a.webp", "more/c.png", "d.HEIC"))
    assert [(image.path, target) for image, target in dataset] == [
        (str(tmp_path / name), {}) for name in ("a.webp", "b.jpg", "more/c.png")
    ]
    assert (dataset.classes, dataset.split) == ([], None)
    assert "unsupported image type, left out: 1" in warning
    with pytest.raises(DatasetError, match="has no splits"):
        load(tmp_path, "train")


def test_format_images_ignores_the_classes(tmp_path):
    assert [target for _, target in load(tree(tmp_path, "a/1.jpg", "b/2.jpg"), format="images")] == [{}, {}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("masks/2.png", None),
        ("images/1.json", '{"shapes": []}'),
        ("images/_annotations.csv", "filename,xmin"),
        ("train.csv", "image,label"),
        ("result.json", ""),
        ("export.json", '[{"image": "1.jpg", "annotations": []}]'),
    ],
)
def test_labels_of_other_tools_are_not_silently_ignored(tmp_path, name, content):
    put(tree(tmp_path, "images/1.jpg") / name, content)
    with pytest.raises(DatasetError, match=r"looks like (labels|a mask).*format='images'"):
        load(tmp_path)
    assert len(load(tmp_path, format="images")) >= 1


def test_links_are_followed_but_loops_are_not(tmp_path):
    tree(tmp_path, "set/cat/1.jpg", "disk/2.jpg")
    (tmp_path / "set/dog").symlink_to(tmp_path / "disk")
    (tmp_path / "set/cat/up").symlink_to(tmp_path)
    (tmp_path / "set/self").symlink_to(tmp_path / "set")
    assert labelled(load(tmp_path / "set")) == [("1.jpg", "cat"), ("2.jpg", "dog")]
