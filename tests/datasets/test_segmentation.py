"""Images with a mask file each."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import gpuaug
from gpuaug import transforms as T
from gpuaug.datasets import load
from gpuaug.errors import DatasetError, ImageError
from tests.datasets.writers import load_clean, load_warned, put

VALUES = np.zeros((20, 40), np.uint8)
VALUES[4:12, 3:10], VALUES[:, 20:] = 1, 2
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (51, 221, 255)], np.uint8)


def png(values=VALUES, palette=None):
    picture, file = Image.fromarray(values), io.BytesIO()
    if palette is not None:
        picture.putpalette(palette.ravel().tolist())
    picture.save(file, "PNG")
    return file.getvalue()


def masks_of(dataset):
    """Through the loader, as a user gets them."""
    loader = gpuaug.DataLoader(dataset, transform=T.Compose([]), device="cpu")
    return [target["mask"][0].numpy() for _, target in loader]


def assert_masks(dataset, *expected):
    assert dataset.format == "masks"
    for found, wanted in zip(masks_of(dataset), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("x/{}.jpg", "x/{}.png"),
        ("images/{}.jpg", "masks/{}.png"),
        ("Images/{}.JPG", "Masks/{}.PNG"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("images/{}.jpg", "labels/{}_L.png"),
        ("img/{}_sat.jpg", "gt/{}_gt.png"),
        ("photos/{}.jpg", "drawn/{}.png"),
        ("image_{}.jpg", "mask_{}.png"),
        ("archive/set/images/{}.jpg", "archive/set/masks/{}.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    for name, values in (("a", VALUES), ("b", VALUES[:, ::-1])):
        put(tmp_path / image.format(name))
        put(tmp_path / mask.format(name), png(values))
    assert_masks(load_clean(tmp_path), VALUES, VALUES[:, ::-1])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/images/1.jpg", "{}/masks/1.png"),
        ("images/{}/1.jpg", "annotations/{}/1.png"),
        ("{}/1.jpg", "{}_labels/1.png"),
        ("{}/1.jpg", "{}annot/1.png"),
    ],
)
def test_namesakes_in_two_splits_keep_their_own_masks(tmp_path, image, mask):
    for split, values in (("train", VALUES), ("val", 2 - VALUES)):
        put(tmp_path / image.format(split))
        put(tmp_path / mask.format(split), png(values))
    assert_masks(load_clean(tmp_path, "train"), VALUES)
    assert_masks(load_clean(tmp_path, "val"), 2 - VALUES)


def test_lists_of_pairs_name_the_splits(tmp_path):
    for split, name, values in (("train", "a", VALUES), ("val", "b", 2 - VALUES)):
        put(tmp_path / f"images/{name}.jpg")
        put(tmp_path / f"masks/{name}.png", png(values))
        put(tmp_path / f"{split}.txt", f"/home/li/images/{name}.jpg /home/li/masks/{name}.png\r\n")
    assert_masks(load_clean(tmp_path, "val"), 2 - VALUES)


@pytest.mark.parametrize("mask", [png(COLOURS[VALUES]), png(2 - VALUES, COLOURS[::-1]), png(VALUES)])
@pytest.mark.parametrize(
    ("name", "legend"),
    [
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nground:0,0,0::\ncat:250,50,83::\nold dog:51,221,255::",
        ),
        (
            "class_dict.csv",
            "\ufeffname;r;g;b\r\nground;0;0;0\r\ncat;250;50;83\r\n;;;\r\nold dog;51;221;255\r\n",
        ),
        ("class_dict.csv", "b,g,r,name,note,\n0,0,0.0,ground,x,\n83,50,250,cat,,\n255,221,51,old dog,,\n"),
        ("label_colors.txt", "0 0 0\tground\n250 50 83\tcat\n51 221 255\told dog\n"),
    ],
)
def test_a_colour_map_names_the_classes(tmp_path, name, legend, mask):
    put(tmp_path / "JPEGImages/a.jpg")
    put(tmp_path / "SegmentationClass/a.png", mask)
    put(tmp_path / "SegmentationObject/a.png", png(9 * VALUES))
    put(tmp_path / "ImageSets/Segmentation/default.txt", "a\n")
    put(tmp_path / name, legend)
    dataset = pickle.loads(pickle.dumps(load_clean(tmp_path)))
    assert dataset.classes == ["ground", "cat", "old dog"]
    assert_masks(dataset, VALUES)
    assert_masks(load_clean(tmp_path, classes=["old dog", "ground"]), np.array([1, 255, 0])[VALUES])


@pytest.mark.parametrize(
    ("legend", "reason"), [("a:0,0,0\n", r"colour \(51, 221, 255\)"), (None, "labelmap")]
)
def test_a_colour_of_no_class_names_its_file(tmp_path, legend, reason):
    put(tmp_path / "images/a.jpg")
    put(tmp_path / "masks/a.png", png(COLOURS[VALUES]))
    if legend:
        put(tmp_path / "labelmap.txt", legend)
    with pytest.raises(ImageError, match=f"a.png.*{reason}"):
        masks_of(load(tmp_path))


def test_roboflows_values(tmp_path):
    put(tmp_path / "train/a.rf.1.jpg")
    put(tmp_path / "train/a.rf.1_mask.png", png())
    put(tmp_path / "train/_classes.csv", "Pixel Value, Class\n0, background\n1, cat\n2, dog\n")
    put(tmp_path / "visualizations/a.rf.1.jpg")
    dataset, warning = load_warned(tmp_path)
    assert dataset.classes == ["background", "cat", "dog"]
    assert dataset[0][0].path.endswith("train/a.rf.1.jpg")
    assert_masks(dataset, VALUES)
    assert "images without a label, left out: 1" in warning


def cityscapes(root, *kinds):
    put(root / "leftImg8bit/train/ulm/ulm_000000_000019_leftImg8bit.png", png(COLOURS[VALUES]))
    road_car_person = {"labelIds": [7, 26, 24], "labelTrainIds": [0, 13, 11]}
    for kind in kinds:
        values = np.array(road_car_person.get(kind, [7, 99, 98]), np.uint8)[VALUES]
        put(root / f"gtFine/train/ulm/ulm_000000_000019_gtFine_{kind}.png", png(values))
    put(root / "gtFine/train/ulm/ulm_000000_000019_gtFine_polygons.json", '{"objects": [{"label": "car"}]}')
    return root


@pytest.mark.parametrize(
    ("kinds", "count"), [(["labelIds"], 34), (["labelIds", "labelTrainIds"], 19), (["labelTrainIds"], 19)]
)
def test_cityscapes(tmp_path, kinds, count):
    dataset = load_clean(cityscapes(tmp_path, "color", "instanceIds", *kinds), "train")
    assert len(dataset.classes) == count
    (mask,) = masks_of(dataset)
    np.testing.assert_array_equal(
        np.array(dataset.classes)[mask], np.array(["road", "car", "person"])[VALUES]
    )


def test_cityscapes_without_its_classes_is_refused(tmp_path):
    with pytest.raises(DatasetError, match=r"instanceIds\.png: looks like a mask"):
        load(cityscapes(tmp_path, "instanceIds"))


def test_unpaired_files_are_counted(tmp_path):
    for name in "abc":
        put(tmp_path / f"images/{name}.jpg")
    for name in "abd":
        put(tmp_path / f"masks/{name}.png", png())
    dataset, warning = load_warned(tmp_path)
    assert len(dataset) == 2
    assert "c.jpg: has no mask" in warning
    assert "d.png: is the mask of no image" in warning


def test_two_masks_for_one_image(tmp_path):
    for name in ("images/a.jpg", "images/b.jpg"):
        put(tmp_path / name)
    for name in ("a.png", "b.png", "b_mask.png"):
        put(tmp_path / "masks" / name, png())
    with pytest.raises(DatasetError, match=r"b\.jpg: its mask could be any of"):
        load(tmp_path)
    assert list(load_warned(tmp_path, on_error="skip")[0].skipped) == [str(tmp_path / "images/b.jpg")]


@pytest.mark.parametrize("folders", [("masks", "gt"), ("labels/coarse", "labels/fine")])
def test_two_folders_of_masks(tmp_path, folders):
    for split in ("train", "val"):
        put(tmp_path / split / "images/a.jpg")
        for folder, values in zip(folders, (VALUES, 2 - VALUES), strict=True):
            put(tmp_path / split / folder / "a.png", png(values))
    first, second = (folder.rpartition("/")[2] for folder in folders)
    with pytest.raises(DatasetError, match=f"several folders of masks.*mask_folder='{first}'"):
        load(tmp_path, "val")
    assert_masks(load_clean(tmp_path, "val", mask_folder=first), VALUES)
    assert_masks(load_clean(tmp_path, "val", mask_folder=second), 2 - VALUES)


def test_a_second_folder_may_mark_its_masks_as_annotations(tmp_path):
    put(tmp_path / "images/1_image.jpg")
    put(tmp_path / "masks/1_mask.png", png(VALUES))
    put(tmp_path / "annotations/1_annotation.png", png(2 - VALUES))
    with pytest.raises(DatasetError, match="mask_folder='annotations' or mask_folder='masks'"):
        load(tmp_path)
    assert_masks(load_clean(tmp_path, mask_folder="annotations"), 2 - VALUES)


def test_masks_kept_apart(tmp_path):
    put(tmp_path / "one/a.jpg")
    put(tmp_path / "two/a.png", png())
    assert_masks(load_clean(tmp_path / "two", images=tmp_path / "one", format="masks"), VALUES)


def test_a_class_may_be_called_mask(tmp_path):
    for name in ("mask/1.png", "mask/2.png", "no_mask/1.png", "no_mask/2.png"):
        put(tmp_path / name, png(COLOURS[VALUES]))
    assert load_clean(tmp_path).classes == ["mask", "no_mask"]


def test_the_mask_moves_with_its_image(tmp_path):
    put(tmp_path / "images/a.png", png(COLOURS[VALUES]))
    put(tmp_path / "masks/a.png", png())
    flip = T.Compose([T.RandomHorizontalFlip(p=1)])
    images, targets = next(iter(gpuaug.DataLoader(load(tmp_path), transform=flip, device="cpu")))
    np.testing.assert_array_equal(targets["mask"][0], VALUES[:, ::-1])
    np.testing.assert_allclose(images[0].permute(1, 2, 0) * 255, COLOURS[VALUES[:, ::-1]], atol=0.5)


PHOTO = png(np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("x/{}.png", "y/{}.png"),
        ("CameraRGB/{}.png", "CameraSeg/{}.png"),
        ("raw/{}.png", "approved/{}_L.png"),
        ("{}.png", "{}_Annotation.png"),
        ("images/{}.png", "labels/{}_P.png"),
    ],
)
def test_masks_are_known_by_their_looks(tmp_path, image, mask):
    for name in "12":
        put(tmp_path / image.format(name), PHOTO)
        put(tmp_path / mask.format(name), png())
    assert_masks(load_clean(tmp_path), VALUES, VALUES)


@pytest.mark.parametrize("name", ["mask", "label", "Ford GT"])
def test_photos_are_known_by_theirs(tmp_path, name):
    for path in (f"{folder}/{number}.png" for folder in (name, "other") for number in "12"):
        put(tmp_path / path, PHOTO)
    assert load_clean(tmp_path).classes == [name, "other"]


DISC = (np.hypot(*(np.indices((20, 40)) - np.array([9, 17])[:, None, None])) < 8).astype(np.uint8)


def lossy(values, kind="JPEG", quality=75):
    Image.fromarray(values).save(file := io.BytesIO(), kind, quality=quality)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mask", "legend", "expected"),
    [
        (lossy(DISC * 255), {}, DISC * 255),
        (lossy(np.dstack([DISC * 255] * 3), quality=60), {}, DISC * 255),
        (lossy(DISC * 255, "WEBP"), {}, DISC * 255),
        (lossy(DISC * 0), {}, DISC * 0),
        (lossy(DISC * 255), {"classes.txt": "sky\nsun"}, DISC),
        (lossy(DISC * 255), {"labelmap.txt": "sun:255,255,255::\nsky:0,0,0::"}, 1 - DISC),
        (
            lossy(DISC[..., None] * np.uint8([250, 220, 83]), quality=95),
            {"labelmap.txt": "sky:0,0,0::\nsun:250,220,83::"},
            DISC,
        ),
    ],
    ids=range(7),
)
def test_two_classes_survive_lossy_compression(tmp_path, mask, legend, expected):
    put(tmp_path / "train_images/1.jpg")
    put(tmp_path / f"train_masks/1.{'webp' if b'WEBP' in mask else 'jpg'}", mask)
    for name, text in legend.items():
        put(tmp_path / name, text)
    assert_masks(load_clean(tmp_path), expected)


@pytest.mark.parametrize(
    "values", [VALUES, DISC, VALUES * 127, COLOURS[VALUES], np.uint8([0, 255, 30])[VALUES]], ids=range(5)
)
def test_other_lossy_masks_are_refused(values):
    with pytest.raises(ImageError, match="again as a PNG"):
        T.Compose([])(np.zeros((20, 40), np.uint8), {"mask": gpuaug.read(lossy(values))})


@pytest.mark.parametrize(
    ("name", "mask", "legend", "options", "void"),
    [
        ("SegmentationClass/a.png", VALUES, {}, {}, 255),
        ("gtFine/a_gtFine_labelTrainIds.png", VALUES, {}, {}, 255),
        ("masks/a.png", np.uint8([0, 1, 255])[VALUES], {}, {}, 255),
        ("masks/a.png", VALUES, {"classes.txt": "sky\ncat\nVoid"}, {}, 2),
        ("masks/a.png", VALUES, {"classes.txt": "sky\ncat\ndog"}, {"classes": ["sky", "cat"]}, 255),
        ("masks/a.png", VALUES, {"classes.txt": "sky\ncat\ndog"}, {}, None),
        ("masks/a.png", VALUES, {}, {}, None),
        ("masks/a.png", np.uint8([0, 128, 255])[VALUES], {}, {}, None),
        ("masks/a.png", np.uint16([1, 255, 300])[VALUES], {}, {}, None),
        ("SegmentationClass/a.png", DISC * 255, {}, {}, None),
        ("masks/a.png", DISC * 255, {"classes.txt": "sky\nsun"}, {}, None),
    ],
    ids=range(11),
)
def test_a_dataset_supplies_its_void(tmp_path, name, mask, legend, options, void):
    put(tmp_path / "images/a.jpg"), put(tmp_path / name, png(mask))
    for file, text in legend.items():
        put(tmp_path / file, text)
    dataset = pickle.loads(pickle.dumps(load_clean(tmp_path, **options)))
    assert dataset.mask_fill == void
    assert T.Letterbox(40)(*pickle.loads(pickle.dumps(dataset[0])))[1]["mask"][0, 0] == (void or 0)


def test_a_sound_part_does_not_get_a_faulty_namesakes_mask(tmp_path):
    for path in ("train/good/1.png", "test/good/1.png", "test/cracked/1.png"):
        put(tmp_path / path, PHOTO)
    put(tmp_path / "ground_truth/cracked/1_mask.png", png())
    assert load_warned(tmp_path, "test")[0].classes == ["cracked", "good"]
    dataset, _ = load_warned(tmp_path, "test", format="masks")
    assert [image.path for image, _ in dataset] == [str(tmp_path / "test/cracked/1.png")]


@pytest.mark.parametrize(
    ("name", "legend"),
    [("class_dict.csv", "name,r,g,b\nfield,0,0,0\nroad,255,255,255"), ("classes.txt", "field\nroad")],
)
def test_white_is_the_second_of_two_classes(tmp_path, name, legend):
    put(tmp_path / "images/a.jpg")
    put(tmp_path / "masks/a.png", png(np.uint8(255) * (VALUES == 1)))
    put(tmp_path / name, legend)
    assert_masks(load_clean(tmp_path), VALUES == 1)


def test_a_table_of_run_lengths_is_no_rival(tmp_path):
    for name in "ab":
        put(tmp_path / f"images/{name}.jpg")
        put(tmp_path / f"masks/{name}.png", png())
    put(tmp_path / "masks.csv", "img,rle_mask\na.jpg,1 5 20 3\nb.jpg,7 2\n")
    put(tmp_path / "train.txt", "images/b.jpg\n")
    assert_masks(load_warned(tmp_path, "train")[0], VALUES)


@pytest.mark.parametrize(
    ("folder", "options", "fill"),
    [("SegmentationClass", {}, 255), ("SegmentationClass", {"mask_fill": 0}, 0), ("masks", {}, 0)],
)
def test_the_loader_pads_with_the_datasets_void(tmp_path, folder, options, fill):
    put(tmp_path / "images/a.jpg"), put(tmp_path / folder / "a.png", png())
    chain = T.Compose([T.Letterbox(40)], **options)
    for dataset in (load_clean(tmp_path), list(load_clean(tmp_path))):
        _, target = next(iter(gpuaug.DataLoader(dataset, transform=chain, device="cpu")))
        assert target["mask"][0, 0, 0] == fill


def test_a_row_of_totals_is_no_colour(tmp_path):
    put(tmp_path / "images/a.jpg")
    put(tmp_path / "masks/a.png", png())
    put(tmp_path / "class_dict.csv", "name,r,g,b\ncat,250,50,83\ndog,51,221,255\nTotal,301,271,338\n")
    with pytest.raises(gpuaug.DatasetError, match=r"class_dict.csv:4.*'Total'.*up to 255"):
        load_clean(tmp_path)
