import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuaug.cli import main
from tests.datasets.writers import Sample, put, write_coco, write_voc, write_yolo

COLOUR = (200, 90, 30)


def preview(root, output, *options):
    return main(["preview", str(root), "-o", str(output), "--draws", "1", *options])


def halves(path):
    """The originals' column and the augmented one."""
    return np.array_split(np.asarray(Image.open(path)).astype(int), 2, axis=1)


def bounds(found):
    ys, xs = np.nonzero(found)
    return [xs.min(), ys.min(), xs.max(), ys.max()]


@pytest.mark.parametrize("preset", ["tiny_yolo", "letterbox_eval", "imagenet_eval"])
def test_boxes_are_drawn_on_their_objects(tmp_path, preset):
    root = write_voc(tmp_path / "set", [Sample("a", [("cat", (32, 32, 64, 56))], 96, 96)])
    picture = Image.new("L", (96, 96))
    picture.paste(255, (32, 32, 64, 56))
    picture.save(root / "JPEGImages/a.jpg", "PNG")
    assert preview(root, tmp_path / "sheet.png", "--preset", preset) == 0
    for half in halves(tmp_path / "sheet.png"):
        half = half[30:]
        patch = bounds(half.min(axis=2) > 150)
        outline = bounds((half[..., 1] == 255) & (half[..., 2] < 100))
        # The name sits on top of the box, so the top edge is left out.
        assert [outline[side] for side in (0, 2, 3)] == pytest.approx(
            [patch[side] for side in (0, 2, 3)], abs=5
        )
        assert outline[1] < patch[1] - 10


def test_class_folders_keep_their_colours(tmp_path):
    put(tmp_path / "set/cat/a.jpg")
    assert preview(tmp_path / "set", tmp_path / "sheet.png", "--preset", "imagenet_eval") == 0
    for half in halves(tmp_path / "sheet.png"):
        assert half[100, 100].tolist() == pytest.approx(COLOUR, abs=3)


@pytest.mark.parametrize("preset", ["darknet", "yolo", "imagenet_train"])
def test_the_seed_fixes_the_sheet(tmp_path, preset):
    names = ["$\\frac{$ 猫\n\x1b[0m", "x" * 5000]
    root = write_coco(tmp_path / "set", [Sample("照片", [(name, (1, 1, 30, 15)) for name in names])], names)
    sheets = []
    for seed in "001":
        assert preview(root, tmp_path / "sheet.png", "--preset", preset, "--seed", seed) == 0
        sheets.append((tmp_path / "sheet.png").read_bytes())
    assert sheets[0] == sheets[1] != sheets[2]


def test_bad_images_are_named_and_left_out(tmp_path, capsys):
    root = write_voc(tmp_path / "set")
    put(root / "JPEGImages/a.jpg", "")
    assert preview(root, tmp_path / "sheet.png") == 0
    assert "a.jpg" in capsys.readouterr().err
    put(root / "JPEGImages/b.jpg", "")
    assert preview(root, tmp_path / "sheet.png") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--preset", "big_yolo"], "tiny_yolo"),
        (["-o", "sheet.doc"], "must end in"),
        (["-o", "nowhere/sheet.png"], "does not exist"),
        (["-o", "JPEGImages/a.jpg"], "into the dataset"),
        ([], "into the dataset"),
        (["--samples", "1000"], "at most"),
    ],
)
def test_mistakes_write_nothing(tmp_path, capsys, monkeypatch, options, message):
    monkeypatch.chdir(write_voc(tmp_path))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert main(["preview", ".", *options]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_of_several_splits_the_training_one_is_drawn(tmp_path, capsys):
    root = write_voc(tmp_path / "set", [Sample("a", []), Sample("b", [])], split="train")
    write_voc(root, [Sample("c", [])], split="val")
    assert preview(root, tmp_path / "sheet.png") == 0
    assert "2 of 2 images" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("row", "description", "flag", "inside", "outside"),
    [
        ("0 .1 .1 .9 .1 .1 .9", "", "--masks", (0.3, 0.3), (0.7, 0.7)),
        ("0 .5 .5 .8 .8 .3 .6 2", "kpt_shape: [1, 3]", "--keypoints", (0.3, 0.6), (0.7, 0.6)),
        ("0 .5 .2 .8 .5 .5 .8 .2 .5", "", "--rotated-boxes", (0.65, 0.65), (0.79, 0.79)),
    ],
)
def test_shapes_are_drawn_where_they_are(tmp_path, row, description, flag, inside, outside):
    root = write_yolo(tmp_path / "set", [Sample("a", [], 96, 96)])
    put(root / "labels/train/a.txt", row)
    put(root / "set.yaml", (root / "set.yaml").read_text() + description)
    assert preview(root, tmp_path / "sheet.png", "--preset", "letterbox_eval", flag) == 0
    for half in halves(tmp_path / "sheet.png"):
        is_photo = np.abs(half - COLOUR).max(axis=2) < 6
        left, top, right, bottom = bounds(is_photo)
        seen = [
            is_photo[round(top + y * (bottom - top)), round(left + x * (right - left))]
            for x, y in (inside, outside)
        ]
        assert seen == [False, True]


def test_other_pictures_are_drawn_beneath_their_image(tmp_path, capsys):
    root, flags = write_voc(tmp_path / "set", [Sample("a", [], 96, 48)]), []
    for kind in ("image", "map", "flow", "clip"):
        (tmp_path / kind / "a").mkdir(parents=True)
        flags += ["--beside", f"{kind}={tmp_path / kind}"]
    for name in ("image/a.png", "clip/a/0.png", "clip/a/1.png"):
        Image.new("RGB", (192, 96), (0, 200, 0)).save(tmp_path / name)
    np.save(tmp_path / "map/a.npy", np.arange(48.0)[None].repeat(24, axis=0))
    np.save(tmp_path / "flow/a.npy", np.full((48, 96, 2), (3.0, 0)))
    assert preview(root, tmp_path / "sheet.png", "--preset", "letterbox_eval", *flags) == 0
    _, image, depth, flow, clip = np.array_split(halves(tmp_path / "sheet.png")[1], 5)
    assert image[190, 160].tolist() == clip[105, 240].tolist() == [0, 200, 0]
    assert depth[190, 80, 0] < depth[190, 240, 0] and depth[50, 160].tolist() == [0, 0, 96]
    assert flow[190, 160].tolist() == [255, 0, 0]
    (tmp_path / "image/a.png").unlink()
    bands = np.full((48, 96, 5), (0, 4000, 0, 9, 9), np.uint16)
    tifffile.imwrite(tmp_path / "image/a.tif", bands, photometric="minisblack", planarconfig="contig")
    assert preview(root, tmp_path / "sheet.png", "--preset", "letterbox_eval", *flags) == 0
    assert np.array_split(halves(tmp_path / "sheet.png")[1], 5)[1][190, 160].tolist() == [0, 255, 0]
    (tmp_path / "map/a.npy").unlink()
    assert preview(root, tmp_path / "sheet.png", *flags) != 0
    assert "has 0 files that match a.*" in capsys.readouterr().err
