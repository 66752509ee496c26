"""Label tables, as programs and spreadsheets save them."""

import csv
import io
import json
import pickle

import numpy as np
import pytest

import gpuaug
from gpuaug import transforms as T
from gpuaug.datasets import load
from gpuaug.errors import ArgumentError, DatasetError
from tests.datasets.writers import (
    SAMPLES,
    Sample,
    assert_holds,
    jpeg,
    load_clean,
    load_warned,
    put,
    put_images,
)

BOXES = [(sample, name, box) for sample in SAMPLES for name, box in sample.objects]
TABLES = {
    "class": [["id", "label"], ["a", "dog"], ["b", "old cat"]],
    "flags": [["filename", " dog", " old cat"], ["a.jpg", " 1", " 1"], ["b.jpg", " 0", " 1"]],
    "boxes": [
        ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"],
        *([f"{sample.name}.jpg", sample.width, sample.height, name, *box] for sample, name, box in BOXES),
    ],
}


def text(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return file.getvalue()


def write(root, table, name="train.csv", folder="train"):
    put_images(root / folder, SAMPLES)
    put(root / name, table if isinstance(table, str | bytes) else text(table))
    return root


def classes_of(dataset):
    return [
        dataset.classes[target]
        if isinstance(target, int)
        else {name for name, flag in zip(dataset.classes, target.tolist(), strict=True) if flag}
        for _, target in dataset
    ]


def with_commas(rows):
    return [
        [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows
    ]


FORMS = {
    "clean": text,
    "windows": lambda rows: text(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "unicode text": lambda rows: text(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "semicolons": lambda rows: text(with_commas(rows), delimiter=";"),
    "declared separator": lambda rows: "sep=;\n" + text(rows, delimiter=";"),
    "quoted decimal commas": lambda rows: text(with_commas(rows)),
    "all quoted": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "upper-case header": lambda rows: text([[c.upper() if c[0] != " " else c for c in rows[0]], *rows[1:]]),
    "title": lambda rows: text([["Pets, by hand"], [], *rows]),
    "padded title": lambda rows: text([["Pets", *[""] * (len(rows[0]) - 1)], *rows]),
    "empty rows": lambda rows: text([*rows[:2], [""] * len(rows[0]), *rows[2:], [], [""] * len(rows[0])]),
    "empty columns": lambda rows: text([["", *row, "", ""] for row in rows]),
    "index column": lambda rows: text([[at - 1 if at else "", *row] for at, row in enumerate(rows)]),
    "repeated header": lambda rows: text([*rows[:2], rows[0], *rows[2:]]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", TABLES)
def test_saved_forms(tmp_path, kind, form):
    dataset = load_clean(write(tmp_path, FORMS[form](TABLES[kind])))
    assert (dataset.format, dataset.split) == ("table", "train")
    if kind == "boxes":
        assert_holds(dataset)
    else:
        assert classes_of(dataset) == (
            ["dog", "old cat"] if kind == "class" else [{"dog", "old cat"}, {"old cat"}]
        )


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("train/_annotations.csv", "train"),
        ("train.csv", "train_images"),
        ("labels.tsv", "images/all"),
        ("annotations/boxes.CSV", "images"),
    ],
)
def test_places(tmp_path, name, folder):
    assert_holds(load_clean(write(tmp_path, TABLES["boxes"], name, folder)))
    assert_holds(load_clean(tmp_path / name, images=tmp_path / folder))


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def yolos(sample, box):
    x, y, width, height = xywh(box)
    sides = [sample.width, sample.height] * 2
    return [v / side for v, side in zip([x + width / 2, y + height / 2, width, height], sides, strict=True)]


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("x1 y1 x2 y2", lambda sample, box: box, {}),
        ("x0 y0 x1 y1", lambda sample, box: box, {}),
        ("xmin xmax ymin ymax", lambda sample, box: [*box[::2], *box[1::2]], {}),
        ("x y w h", lambda sample, box: xywh(box), {}),
        ("x1 y1 bw bh", lambda sample, box: xywh(box), {}),
        ("x_center y_center width height", yolos, {}),
        ("bbox", lambda sample, box: [str(xywh(box))], {"box_format": "xywh"}),
        ("p q r s", yolos, {"box_columns": list("pqrs"), "box_format": "cxcywhn"}),
    ],
)
def test_box_columns(tmp_path, header, cells, options):
    rows = [[sample.name, name, *cells(sample, box)] for sample, name, box in BOXES]
    assert_holds(load_clean(write(tmp_path, [["image_id", "label", *header.split()], *rows]), **options))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("image_name,tags\na,haze water\nb,water\n", [{"haze", "water"}, {"water"}]),
        ("image,finding\na.jpg,Mass|Big Heart\nb.jpg,Mass\n", [{"Mass", "Big Heart"}, {"Mass"}]),
        ("file,label\na.jpg,cat\na.jpg,dog\nb.jpg,dog\n", [{"cat", "dog"}, {"dog"}]),
        ("id,label\na,10\nb,2.0\n", ["10", "2"]),
        ("id,label\na,007\nb,NA\n", ["007", "NA"]),
        ("Image,Id\na,w_1\nb,w_1\n", ["w_1", "w_1"]),
        ("id,classes\na,Early Blight\nb,Late Blight\n", ["Early Blight", "Late Blight"]),
        ("""id,labels\na,"['cat', 'dog']"\nb,['dog']\n""", [{"cat", "dog"}, {"dog"}]),
        ("id,label\na,cat;dog\nb,dog\n", [{"cat", "dog"}, {"dog"}]),
        ("Exported,2024-01-02\nid,label\na,cat\nb,dog\n", ["cat", "dog"]),
        ("a.jpg,cat\nb.jpg,dog\n", ["cat", "dog"]),
        ("file    label\na.jpg   cat\nb.jpg     dog\n", ["cat", "dog"]),
        ("path,class_id,class\nC:\\pets\\train\\a.jpg,1,dog\nC:\\pets\\train\\B.JPG,0,cat\n", ["dog", "cat"]),
    ],
)
def test_classes(tmp_path, table, expected):
    assert classes_of(load_warned(write(tmp_path, table))[0]) == expected


def test_splits_share_their_classes(tmp_path):
    write(tmp_path, "id,label\na,cat\nb,dog\n")
    write(tmp_path, "id,label\na,dog\nb,dog\n", "val.csv", "val")
    write(tmp_path, "id\na\nb\n", "test.csv", "test")
    put(tmp_path / "sample_submission.csv", "id,label\na,cat\nb,cat\n")
    assert [(image.path, label) for image, label in load_clean(tmp_path, "val")] == [
        (str(tmp_path / "val" / name), 1) for name in ("a.jpg", "b.jpg")
    ]
    assert [target for _, target in load_clean(tmp_path, "test")] == [{}, {}]


def test_a_column_of_splits(tmp_path):
    write(tmp_path, "file,label,split\na.jpg,cat,train\nb.jpg,dog,valid\n", "all.csv", "images")
    assert [label for _, label in load_clean(tmp_path, "val")] == [1]


def test_ids_that_lost_their_zeros(tmp_path):
    put(tmp_path / "images/007.jpg")
    put(tmp_path / "images/070.jpg")
    put(tmp_path / "labels.csv", "id,label\n70,cat\n7,dog\n")
    assert [image.path[-7:] for image, _ in load_clean(tmp_path)] == ["070.jpg", "007.jpg"]


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("id,colour,size\na,red,big\nb,blue,big\n", "which columns hold the classes.*label_columns="),
        ("id,label,bbox\na,cat,1 2 3 4\n", "several ways; pass box_format="),
        ("id,label,x_start,y_start,dx,dy\na,cat,1,2,3,4\n", "which columns hold the box.*box_columns="),
        ("id,label,x,y,w,h,angle\na,cat,1,2,3,4,30\n", "'angle' holds a kind of label that is not read"),
        ("ImageId,ClassId,EncodedPixels\na.jpg,1,9 5 1 2\n", r"train\.csv:2: its runs must"),
        ("ImageId,ClassId,EncodedPixels\na.jpg,1,1 5 900 2\n", "past the 40x20 pixels"),
        ("id,rle\na.jpg,1 5\n", "rle_order='columns' or rle_order='rows'"),
        ("id,label,polygon\na,cat,1 2 3 4 5 6\n", "'polygon' holds a kind"),
        ("cat,5,4,8,9,a.jpg,40,20\n", "box_format='xyxy' or box_format='xywh'"),
        ("a.jpg,5,4,8,9,cat\n", "box_format='xyxy' or box_format='xywh'"),
        ("id   label\na    old cat\n", r"train\.csv:2: the row has 3 cells"),
        ("id,cat,dog\na,1,0\na,1,0\nb,n/a,1\n", r"train\.csv:4: 'n/a' is not 0 or 1"),
        ("a.jpg,0,10,2,20,30\n", "which columns hold the classes"),
        ("id,label\na,0.25\nb,1\n", r"train\.csv:2: '0.25' is a measure"),
        ("id,label,x,y,w,h\na,cat,1,2,3,4\nb,cat,1,2,x,4\n", r"train\.csv:3: 'x' is not a number"),
        ('id,label\na,"cat\nb,dog\n', r"train\.csv:2: .*quote left open"),
        ("id,label\na,cat\nb,dog,2\n", r"train\.csv:3: the row has 3 cells"),
    ],
)
def test_doubts_and_faults_are_named(tmp_path, table, reason):
    with pytest.raises(DatasetError, match=reason):
        load(write(tmp_path, table))


def test_columns_can_be_named(tmp_path):
    write(tmp_path, "left,right,Colour,size\na.jpg,b.jpg,red,big\nb.jpg,a.jpg,blue,big\n")
    with pytest.raises(DatasetError, match=r"which column names the images.*image_column="):
        load(tmp_path)
    dataset = load_clean(tmp_path, image_column="right", label_columns="colour")
    assert (dataset[0][0].path[-5:], classes_of(dataset)) == ("b.jpg", ["red", "blue"])
    with pytest.raises(DatasetError, match="has no column 'hue'"):
        load(tmp_path, image_column="left", label_columns="hue")
    with pytest.raises(ArgumentError, match="is for label_studio, table only"):
        load(tmp_path / "train", label_columns="colour")


def test_what_is_left_over_is_counted(tmp_path):
    dataset, warning = load_warned(write(tmp_path, "id,label,age\na,cat,3\nc,dog,4\n"))
    assert classes_of(dataset) == ["cat"]
    for part in ("empty or not read: 1", "train.csv:3: no image 'c'", "b.jpg: has no row"):
        assert part in warning


def test_a_table_in_a_text_file_can_be_asked_for(tmp_path):
    write(tmp_path, "a.jpg,cat\nb.jpg,dog\n", "pets.txt")
    with pytest.raises(DatasetError, match="format='table' may read it"):
        load(tmp_path)
    assert classes_of(load_clean(tmp_path, format="table")) == ["cat", "dog"]


def test_flags_come_in_batches(tmp_path):
    dataset = load(write(tmp_path, TABLES["flags"]), classes=["old cat", "bird", "dog"])
    _, flags = next(iter(gpuaug.DataLoader(dataset, 2, transform=T.Resize((8, 8)), device="cpu")))
    assert flags.tolist() == [[1.0, 0.0, 1.0], [1.0, 0.0, 0.0]]


@pytest.mark.parametrize(
    ("table", "part"),
    [("id,label\na,Dog\nb,dog.\n", "'Dog' and 'dog.'"), ("id,label\na,\nb,\n", "empty or not read: 1")],
)
def test_likely_slips_are_named(tmp_path, table, part):
    assert part in load_warned(write(tmp_path, table))[1]


def test_a_table_without_rows(tmp_path):
    put(tmp_path / "labels/train.csv", "id,label\n")
    with pytest.raises(DatasetError, match=r"train\.csv: is empty"):
        load(tmp_path)


def test_flags_mean_the_same_in_every_split(tmp_path):
    write(tmp_path, "filename,cat,dog\na.jpg,1,0\nb.jpg,0,1\n", "train/_classes.csv")
    write(tmp_path, "filename,eel,dog\na.jpg,1,0\nb.jpg,0,1\n", "test/_classes.csv", "test")
    assert load_clean(tmp_path, "train").classes == ["cat", "dog", "eel"]
    assert [flags.tolist() for _, flags in load_clean(tmp_path, "test")] == [[0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("header", ["id,label", "file,class", "id,label,fold"])
def test_a_split_has_the_others_classes_however_it_is_opened(tmp_path, header):
    write(tmp_path, f"{header}\na,cat\nb,dog\n", "train/labels.csv")
    write(tmp_path, "id,label\na,dog\nb,dog\n", "val/labels.csv", "val")
    for arguments in ((tmp_path, "val"), (tmp_path / "val",), (tmp_path / "val/labels.csv",)):
        assert [label for _, label in load_clean(*arguments)] == [1, 1]


@pytest.mark.parametrize("column", ["photographer", "bytes", "prediction", "split"])
def test_a_table_of_other_facts_leaves_class_folders_alone(tmp_path, column):
    names, values = ("cat/a.jpg", "cat/b.jpg", "dog/c.jpg"), ("train", "val", "train")
    for name in names:
        put(tmp_path / name)
    put(tmp_path / "facts.csv", text([["file", column], *zip(names, values, strict=True)]))
    dataset, warning = load_warned(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert "format='table' may read it" in warning


@pytest.mark.parametrize("folder", ["{}-jpg", "{0}/{0}", "{}_v2"])
def test_folders_that_only_hold_images_are_no_classes(tmp_path, folder):
    put_images(tmp_path / folder.format("test"), SAMPLES)
    write(tmp_path, "id,breed\na,pug\nb,chow\n", "trainLabels.csv", folder.format("train"))
    dataset = load_clean(tmp_path)
    assert (dataset[0][0].path, dataset.classes) == (
        str(tmp_path / folder.format("train") / "a.jpg"),
        ["chow", "pug"],
    )


@pytest.mark.parametrize("row", ["{name},{box},{id}.jpg,{width},{height}", "{id}.jpg,{box},{name}"])
@pytest.mark.parametrize("written", [tuple, xywh])
def test_the_whole_set_shows_corners_or_sizes(tmp_path, row, written):
    """Alone, the first box fits both."""
    samples = [Sample("a", [("cat", (2, 4, 10, 12)), ("dog", (25, 0, 40, 20))]), SAMPLES[1]]
    rows = [
        row.format(name=name, box=",".join(map(str, written(box))), id=s.name, width=s.width, height=s.height)
        for s in samples
        for name, box in s.objects
    ]
    assert_holds(load_clean(write(tmp_path, "\n".join(rows))), samples)


def test_makesenses_row(tmp_path):
    put(tmp_path / "a.jpg", jpeg(64, 48)), put(tmp_path / "labels.csv", "cat,5,10,30,20,a.jpg,64,48")
    with pytest.raises(DatasetError, match="box_format='xyxy' or box_format='xywh'"):
        load(tmp_path)
    assert_holds(load_clean(tmp_path, box_format="xywh"), [Sample("a", [("cat", (5, 10, 35, 30))])])


def metadata(root, suffix, fields):
    records = [{"file_name": f"{sample.name}.jpg", **fields(sample)} for sample in SAMPLES]
    cells = [[c if isinstance(c, str) else json.dumps(c) for c in each.values()] for each in records]
    table = text([[*records[0]], *cells]) if suffix == "csv" else "\n".join(map(json.dumps, records))
    return write(root, table, f"train/metadata.{suffix}")


def by_column(sample):
    names, boxes = zip(*sample.objects, strict=True)
    return {"objects": {"bbox": [*map(xywh, boxes)], "categories": names, "area": [7] * len(names)}}


def by_object(sample):
    return {"objects": [{"label": name, "bbox": xywh(box)} for name, box in sample.objects]}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("objects", [by_column, by_object])
def test_metadata_with_objects(tmp_path, suffix, objects):
    metadata(tmp_path, suffix, objects)
    assert_holds(load_clean(tmp_path, "train", box_format="xywh"))


def test_metadata_with_no_object_is_a_background(tmp_path):
    lines = '{"file_name": "a.jpg", "objects": {"bbox": [[30, 2, 8, 19]], "category": [3]}}\n'
    lines += '{"file_name": "b.jpg", "objects": {"bbox": [], "category": []}}'
    dataset = load_clean(write(tmp_path, lines, "train/metadata.jsonl"))
    assert_holds(dataset, [Sample("a", [("3", (30, 2, 38, 20))]), Sample("b")])


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_metadata_with_labels_and_captions(tmp_path, suffix):
    metadata(tmp_path, suffix, lambda sample: {"text": f'A "{sample.name}", seen; twice'})
    captions = [f'A "{name}", seen; twice' for name in "ab"]
    dataset = pickle.loads(pickle.dumps(load_clean(tmp_path)))
    assert [target for _, target in dataset] == [{"caption": each} for each in captions]
    _, targets = next(iter(gpuaug.DataLoader(dataset, 2, transform=T.Resize((8, 8)), device="cpu")))
    assert list(targets["caption"]) == captions
    metadata(tmp_path, suffix, lambda sample: {"text": sample.name, "label": len(sample.objects)})
    assert classes_of(load_warned(tmp_path)[0]) == ["2", "1"]
    assert load_clean(tmp_path, caption_column="text")[1][1] == {"caption": "b"}


def test_each_of_an_images_captions_is_an_item(tmp_path):
    dataset = load_clean(metadata(tmp_path, "jsonl", lambda sample: {"captions": ["one", "two"]}))
    assert [(image.path[-5], target["caption"]) for image, target in dataset][1:3] == [
        ("a", "two"),
        ("b", "one"),
    ]


def run_lengths(mask, order):
    edges = np.flatnonzero(np.diff(mask.ravel(order), prepend=0, append=0)).reshape(-1, 2)
    return " ".join(f"{start + 1} {stop - start}" for start, stop in edges)


@pytest.mark.parametrize(
    ("rows", "order", "name"),
    [
        ("ImageId,ClassId,EncodedPixels\na.jpg,3,{}\nb.jpg,3,\n", "F", "3"),
        ("Image_Label,EncodedPixels\na.jpg_Fish,{}\nb.jpg_Fish,\n", "F", "Fish"),
        ("id,rle_mask\na,{}\nb,-1\n", "F", "object"),
        ("id,rle_mask\na,{}\nb,\n", "C", "object"),
    ],
)
def test_run_lengths(tmp_path, rows, order, name):
    mask = np.zeros((20, 40), np.uint8)
    mask[4:12, 3:10] = mask[10:15, 8:22] = 1
    write(tmp_path, rows.format(run_lengths(mask, order)))
    assert_holds(load_clean(tmp_path), [Sample("a", [(name, (3, 4, 22, 15))]), Sample("b")])
    dataset = load_clean(tmp_path, masks=True)
    assert np.array_equal(dataset[0][1]["masks"], [mask])
    assert dataset[1][1]["masks"].shape == (0, 30, 10)


def test_a_square_does_not_show_the_order_of_run_lengths(tmp_path):
    mask = np.tril(np.indices((400, 400)).sum(0) % 2).astype(np.uint8)  # a cell past csv's usual limit
    put(tmp_path / "a.jpg", jpeg(400, 400)), put(tmp_path / "t.csv", f"id,rle\na,{run_lengths(mask, 'C')}")
    with pytest.raises(DatasetError, match="rle_order="):
        load(tmp_path)
    assert np.array_equal(load_clean(tmp_path, masks=True, rle_order="rows")[0][1]["masks"], [mask])


@pytest.mark.parametrize("dump", [repr, json.dumps])
def test_a_cell_may_hold_an_images_boxes(tmp_path, dump):
    boxes = [dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)) for _, box in SAMPLES[0].objects]
    write(tmp_path, [["fname", "bbox", "num_balloons"], ["a.jpg", dump(boxes), 2], ["b.jpg", "[]", 0]])
    expected = [Sample("a", [("object", box) for _, box in SAMPLES[0].objects]), Sample("b")]
    assert_holds(load_warned(tmp_path)[0], expected)


@pytest.mark.parametrize("nest", [lambda lists: lists, lambda lists: {"objects": lists}])
def test_metadata_with_lists_of_boxes_and_classes(tmp_path, nest):
    """Centres would fit too, but Hugging Face's boxes are COCO's."""
    rows = [
        {"file_name": "a.jpg", **nest({"bboxes": [[20, 10, 4, 2], [9, 9, 2, 2]], "labels": ["cat", "dog"]})},
        {"file_name": "b.jpg", **nest({"bboxes": [], "labels": []})},
    ]
    write(tmp_path, "\n".join(map(json.dumps, rows)), "train/metadata.jsonl")
    expected = [Sample("a", [("cat", (20, 10, 24, 12)), ("dog", (9, 9, 11, 11))]), Sample("b")]
    assert_holds(load_clean(tmp_path), expected)


@pytest.mark.parametrize(
    ("header", "box", "written"),
    [("xmin,ymin,xmax,ymax", "2,3,1,2", "xywh"), ("x,y,w,h", "8,20,9,28", "xyxy")],
)
def test_boxes_that_belie_their_header_are_asked_about(tmp_path, header, box, written):
    write(tmp_path, f"file,label,{header}\nb.jpg,cat,{box}\nb.jpg,dog,{box}\n")
    with pytest.raises(DatasetError, match=f"several ways.*box_format='{written}'"):
        load(tmp_path)


def test_one_slip_among_many_boxes_shows_nothing(tmp_path):
    write(tmp_path, "file,label,bbox\n" + "a.jpg,cat,20 10 4 2\n" * 99 + "a.jpg,cat,36 10 8 2\n")
    with pytest.raises(DatasetError, match="box_format='xywh' or box_format='cxcywh'"):
        load(tmp_path)


def test_rows_of_an_image_and_a_class_need_no_option(tmp_path):
    write(tmp_path, "a.jpg   dog\nb.jpg   cat\n", "train.txt", "images")
    dataset = load_clean(tmp_path)
    assert [dataset.classes[label] for _, label in dataset] == ["dog", "cat"]


def test_text_beside_the_images_is_not_yolos(tmp_path):
    write(tmp_path, "file_name,text\na.jpg,A dog\nb.jpg,\n", "train/metadata.csv")
    put(tmp_path / "train/a.txt", "A dog"), put(tmp_path / "train/b.txt", "2 cats")
    dataset, warning = load_warned(tmp_path)
    assert [target for _, target in dataset] == [{"caption": "A dog"}]
    assert "'b.jpg' has no caption" in warning


def test_a_namesake_in_another_folder_does_not_get_the_labels(tmp_path):
    write(tmp_path, "file,label\nphotos/a.jpg,dog\nphotos/c.jpg,cat\n", folder="photos")
    put(tmp_path / "drawn/c.jpg")
    dataset, warning = load_warned(tmp_path / "train.csv")
    assert [image.path for image, _ in dataset] == [str(tmp_path / "photos/a.jpg")]
    assert "no image 'photos/c.jpg'" in warning


def test_an_id_names_the_image_and_not_its_mask(tmp_path):
    write(tmp_path, "id,EncodedPixels\na,22 3\n", folder="images")
    put(tmp_path / "masks/a.jpg")
    image, target = load_warned(tmp_path / "train.csv")[0][0]
    assert (image.path, target["boxes"].tolist()) == (str(tmp_path / "images/a.jpg"), [[1, 1, 2, 4]])


def test_a_pasted_name_and_a_row_of_totals(tmp_path):
    put(tmp_path / "a b.jpg")
    put(tmp_path / "t.csv", "label,file,x1,y1,x2,y2\ncat,a\xa0b.jpg,1,2,3,4\nTotal,,1,2,3,4\n")
    dataset = load_warned(tmp_path)[0]
    assert_holds(dataset, [Sample("a b", [("cat", (1, 2, 3, 4))])])
    assert dataset.classes == ["cat"]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ('[\n{\n"file_name": "a.jpg"\n}\n]', r"jsonl:1: "),
        ("".join(f'{{"file_name": "a.jpg", "{at}": 1}}\n' for at in range(5000)), "5,001 columns"),
    ],
    ids=["array", "sparse"],
)
def test_lines_that_make_no_table(tmp_path, rows, reason):
    write(tmp_path, rows, "train/metadata.jsonl")
    with pytest.raises(DatasetError, match=reason):
        load(tmp_path)
