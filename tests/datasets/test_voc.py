import pytest

from gpuaug.datasets import load
from gpuaug.errors import DatasetError, ImageError
from tests.datasets.writers import (
    SAMPLES,
    Sample,
    assert_holds,
    load_clean,
    load_warned,
    put,
    put_images,
    voc_xml,
    write_voc,
)

LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


def write(labels, images, samples=SAMPLES):
    put_images(images, samples)
    for sample in samples:
        put(labels / f"{sample.name}.xml", voc_xml(sample))


def edit(root, old, new):
    path = root / "Annotations/a.xml"
    put(path, path.read_text().replace(old, new, 1))
    return root


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        (".", "."),
        ("annotations", "images"),
        ("xmls", "."),
        (".", "img"),
        ("标注", "图片"),
        ("VOCdevkit/VOC2007/Annotations", "VOCdevkit/VOC2007/JPEGImages"),
        ("Annotations/day 1", "JPEGImages/day 1"),
        ("train/ann", "train/img"),
        ("annotations/train", "images/train"),
    ],
)
def test_folder_names(tmp_path, labels, images):
    write(tmp_path / labels, tmp_path / images)
    assert_holds(load_clean(tmp_path))


def test_a_split_folder_opened_directly_keeps_the_whole_sets_classes(tmp_path):
    write(tmp_path / "train", tmp_path / "train", SAMPLES[:1])
    write(tmp_path / "valid", tmp_path / "valid", SAMPLES[1:])
    assert load(tmp_path / "valid").classes == ["cat", "dog"]


def test_one_image_folder_for_all_splits(tmp_path):
    write(tmp_path / "set/train", tmp_path / "all", SAMPLES[:1])
    write(tmp_path / "set/val", tmp_path / "all", SAMPLES[1:])
    assert_holds(load_clean(tmp_path / "set", "val", images=tmp_path / "all"), SAMPLES[1:])


def test_labelled_subfolders_do_not_pass_for_classes(tmp_path):
    for sample in SAMPLES:
        write(tmp_path / sample.name, tmp_path / sample.name, [sample])
    with pytest.raises(DatasetError, match="not one dataset"):
        load(tmp_path)
    assert_holds(load_clean(tmp_path, format="voc"))


@pytest.mark.parametrize(
    "row", ["{0}.jpg", "{0} -1", "JPEGImages/{0}.jpg Annotations/{0}.xml", "D:\\x\\{0}.jpg"]
)
def test_split_rows_and_their_order(tmp_path, row):
    put(write_voc(tmp_path) / "ImageSets/Main/train.txt", f"{row.format('b')}\n{row.format('a')}")
    put(tmp_path / "ImageSets/Main/cat_train.txt", "a  1\nb -1\n")
    dataset = load_clean(tmp_path)
    assert_holds(dataset)
    assert dataset[0][0].path.endswith("b.jpg")


def test_backgrounds_are_counted(tmp_path):
    write(tmp_path, tmp_path)
    put_images(tmp_path, [Sample("c"), Sample("d")])
    put(tmp_path / "c.xml", "")
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset, [*SAMPLES, Sample("c"), Sample("d")])
    assert "no label file, kept as background: 1" in warning
    assert "empty label file, kept as background: 1" in warning


def test_filename_tag_is_second_to_the_files_own_name(tmp_path):
    assert_holds(load_clean(edit(write_voc(tmp_path), "a.jpg", "b.jpg")))
    (tmp_path / "Annotations/b.xml").rename(tmp_path / "Annotations/renamed.xml")
    put(tmp_path / "ImageSets/Main/train.txt", "a\nrenamed")
    assert_holds(load_clean(tmp_path))


def test_a_stale_filename_tag_does_not_borrow_another_image(tmp_path):
    (edit(write_voc(tmp_path), "a.jpg", "b.jpg") / "JPEGImages/a.jpg").unlink()
    dataset, warning = load_warned(tmp_path)
    assert_holds(dataset, SAMPLES[1:])
    assert "missing images, left out: 1" in warning


def test_two_images_with_one_stem(tmp_path):
    put(write_voc(tmp_path) / "JPEGImages/a.png")
    assert load(tmp_path)[0][0].path.endswith("a.jpg")
    with pytest.raises(DatasetError, match=r"a\.jpg or a\.png"):
        load(edit(tmp_path, "a.jpg", ""))


@pytest.mark.parametrize("flag", ["1", "true", "1.0"])
def test_difficult(tmp_path, flag):
    edit(write_voc(tmp_path), "<difficult>0", f"<difficult>{flag}")
    assert load(tmp_path)[0][1]["difficult"].tolist() == [True, False]
    easy = load(tmp_path, difficult=False)
    assert (easy.classes, easy[0][1]["labels"].tolist()) == (["cat", "dog"], [1])


def test_without_a_recorded_size_the_header_clips(tmp_path):
    edit(edit(write_voc(tmp_path), "<width>40", "<width>0"), "<xmax>40", "<xmax>41")
    assert_holds(load(tmp_path))
    edit(edit(tmp_path, "<xmin>20", "<xmin>60"), "<xmax>41", "<xmax>70")
    with pytest.raises(ImageError, match="lies outside"):
        load(tmp_path)[0]


@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("2.5", "NaN", 4, "not a finite number"),
        ("2.5", "", 4, "not a number"),
        ("2.5", "1,234", 4, "decimals or thousands"),
        ("2.5", "1e30", 4, "too large"),
        ("<ymin>4</ymin>", "", 4, "needs one <ymin>"),
        ("<ymin>4", "<ymin>3</ymin><ymin>4", 4, "each corner once"),
        ("<name>", "<name>owl</name><name>", 4, "one <name>"),
        ("cat", " ", 4, "name is empty"),
        ("cat", "cat & dog", 5, "not valid XML"),
        ("<difficult>0", "<difficult>maybe", 4, "not 0 or 1"),
        ("<width>40", "<width>-40", 3, "whole number"),
        ("<bndbox>", "<robndbox/><bndbox>", 4, "rotated"),
        ("<annotation>", f"<!DOCTYPE a [{LAUGHS}]><annotation>&e9;", 1, "entity amplification"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY x SYSTEM "b.xml">]><annotation>&x;', 1, "'x' not defined"),
    ],
)
def test_faults_name_file_and_line(tmp_path, old, new, line, reason):
    with pytest.raises(DatasetError, match=rf"a\.xml:{line}: .*{reason}"):
        load(edit(write_voc(tmp_path), old, new))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (write_voc(tmp_path) / "Annotations/a.xml").open("r+b") as file:
        file.truncate(1 << 34)
    with pytest.raises(DatasetError, match=r"a\.xml: .*over the limit"):
        load(tmp_path)


def test_a_fault_in_another_split_only_warns(tmp_path):
    write_voc(write_voc(tmp_path, SAMPLES[:1]), SAMPLES[1:], split="val")
    _, warning = load_warned(edit(tmp_path, "</annotation>", ""), "val")
    assert "classes may be absent: 1" in warning


def test_normalised_boxes_are_refused(tmp_path):
    with pytest.raises(DatasetError, match=r"a\.xml:4: .*this format uses pixels"):
        load(write_voc(tmp_path, [Sample("a", [("cat", (0.1, 0.2, 0.5, 0.9))])]))


@pytest.mark.parametrize("name", ["<name>owl</name>", "<name> owl </name>", "<name><![CDATA[owl]]></name>"])
def test_a_class_that_only_another_split_has(tmp_path, name):
    write_voc(write_voc(tmp_path, SAMPLES[:1]), SAMPLES[1:], split="val")
    assert load_clean(edit(tmp_path, "<name>cat</name>", name), "val").classes == ["dog", "owl"]


@pytest.mark.parametrize(
    "more",
    ["<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>", "<width>3</width>", "<pose>Left</pose>"],
)
def test_other_fields_change_nothing(tmp_path, more):
    assert_holds(load_clean(edit(write_voc(tmp_path), "</object>", f"{more}</object>")))
