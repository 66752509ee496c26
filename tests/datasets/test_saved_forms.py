"""Files as people and their tools save them give the same result as clean ones."""

import re
import unicodedata

import pytest

from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import WRITERS, Sample, assert_holds, load_clean, load_warned, put

CLASSES = ["café table", "猫", "行人"]
SAMPLES = [
    Sample("照片 1.rf.0", [("猫", (2.5, 4, 10, 12)), ("café table", (20, 0, 40, 20))]),
    Sample("b", [("行人", (1, 2, 3.25, 4))]),
]
ALL = r".*"
LINES = r".*\.(txt|data|names|yaml)"
BOXES = r"(b|照片.*)\.txt"
NUMBERS = r"(b|照片.*)\.(txt|xml)"
DECIMAL = r"(?<![\w.])\d+\.\d+(?![\w.])"

FORMS = {
    "byte-order mark": (ALL, lambda text: text.encode("utf-8-sig")),
    "utf-16": (ALL, lambda text: text.encode("utf-16")),
    "utf-16 big-endian": (ALL, lambda text: ("\ufeff" + text).encode("utf-16-be")),
    "utf-16 unmarked": (r".*\.(json|yaml|data|names)", lambda text: text.encode("utf-16-le")),
    "crlf": (ALL, lambda text: text.replace("\n", "\r\n")),
    "crlf twice over": (ALL, lambda text: text.replace("\n", "\r\r\n")),
    "cr": (ALL, lambda text: text.replace("\n", "\r")),
    "no last newline": (ALL, str.rstrip),
    "blank lines": (ALL, lambda text: "\n" + text.replace("\n", "\n \n")),
    "trailing spaces": (ALL, lambda text: text.replace("\n", " \t\n")),
    "decomposed accents": (
        r"(?!b\.).*",
        lambda text: unicodedata.normalize("NFD", text) if "é" in text else text,
    ),
    "no-break space": (ALL, lambda text: text.replace("café ", "café\xa0")),
    "comments": (LINES, lambda text: f"# by hand\n{text}# the end\n"),
    "trailing comments": (BOXES + r"|train\.txt|.*\.data", lambda text: text.replace("\n", " # ok\n")),
    "json quoted numbers": (r".*\.json", lambda text: re.sub(r'(?<!"id":) ([\d.]+)(,?\n)', r' "\1"\2', text)),
    "json float ids": (r".*\.json", lambda text: re.sub(r'(id": \d+)', r"\1.0", text)),
    "tabs": (BOXES, lambda text: text.replace(" ", "\t")),
    "yaml tabs": (r".*\.yaml", lambda text: text.replace("- ", "\t- ")),
    "commas": (BOXES, lambda text: text.replace(" ", ",")),
    "commas and spaces": (BOXES, lambda text: text.replace(" ", ", ")),
    "semicolons": (BOXES, lambda text: text.replace(" ", ";").replace(".", ",")),
    "decimal commas": (NUMBERS, lambda text: re.sub(DECIMAL, lambda m: m[0].replace(".", ","), text)),
    "scientific": (NUMBERS, lambda text: re.sub(DECIMAL, lambda m: f"{float(m[0]):.9E}", text)),
    "class id 1.0": (BOXES, lambda text: re.sub(r"(?m)^(\d) ", r"\1.0 ", text)),
    "backslashes": (LINES, lambda text: text.replace("/", "\\")),
    "another machine": (LINES, lambda text: re.sub("(data|images)/", r"C:\\Users\\li\\\1\\", text)),
    "xml declaration late": (r".*\.xml", lambda text: '\n<?xml version="1.0" encoding="UTF-8"?>' + text),
    "xml gbk declared": (
        r".*\.xml",
        lambda text: f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk"),
    ),
    "xml namespace": (r".*\.xml", lambda text: text.replace("<annotation>", '<annotation xmlns="urn:voc">')),
    "xml capitals": (r".*\.xml", lambda text: re.sub(r"</?\w+>", lambda m: m[0].title(), text)),
}


def label_files(root, pattern):
    paths = (path for path in root.rglob("*.*") if path.suffix != ".jpg")
    return [path for path in paths if re.fullmatch(pattern, path.name)]


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms(tmp_path, form):
    pattern, change = FORMS[form]
    changed = 0
    for kind, write in WRITERS.items():
        root = write(tmp_path / kind, SAMPLES, CLASSES)
        for path in label_files(root, pattern):
            clean = path.read_bytes()
            changed += put(path, change(clean.decode())).read_bytes() != clean
        dataset = load_clean(root)
        assert dataset.format == kind
        assert_holds(dataset, SAMPLES)
    assert changed


def saved_as(encoding, root, kind, *names):
    samples = [Sample("ab"[at], [(name, (1, 2, 3, 4))]) for at, name in enumerate(names)]
    for path in label_files(WRITERS[kind](root, samples, list(names)), ALL):
        put(path, path.read_bytes().decode().encode(encoding))
    return samples


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("encoding", "name"),
    [("latin-1", "café"), ("latin-1", "éléphant"), ("cp1251", "кошка"), ("gbk", "汽车"), ("gbk", "猫")],
)
def test_the_encoding_can_be_named(tmp_path, kind, encoding, name):
    samples = saved_as(encoding, tmp_path, kind, name)
    assert_holds(load_clean(tmp_path, encoding=encoding), samples)
    if name != "猫":
        with pytest.raises(DatasetError, match=r":\d+: .*pass encoding="):
            load(tmp_path)


@pytest.mark.parametrize(
    ("old", "new"), [("[", "[ /* x */"), ("}\n ]", "},\n ]"), ('"bbox"', '"area": NaN, "bbox"')]
)
def test_what_json_lacks_is_named(tmp_path, old, new):
    (path,) = label_files(WRITERS["coco"](tmp_path), ALL)
    put(path, path.read_text().replace(old, new, 1))
    with pytest.raises(
        DatasetError, match=r"\.json:\d+: not valid JSON near .*no comments, NaN or last commas"
    ):
        load(tmp_path)


def test_the_named_encoding_overrules_a_declaration(tmp_path):
    samples = saved_as("utf-8", tmp_path, "voc", "行人")
    put(path := tmp_path / "Annotations/a.xml", b'<?xml version="1.0" encoding="GBK"?>' + path.read_bytes())
    assert_holds(load_clean(tmp_path, encoding="utf-8"), samples)


@pytest.mark.parametrize("rows", ["a.jpg,éléphant\nétés.jpg,chat", "a.jpg,chien\nétés.jpg,chat"])
def test_a_table_in_latin_1_loses_no_class_and_no_image(tmp_path, rows):
    put(tmp_path / "a.jpg"), put(tmp_path / "étés.jpg")
    put(tmp_path / "labels.csv", f"file,label\n{rows}\n".encode("latin-1"))
    with pytest.raises(DatasetError, match=r"labels\.csv:\d: .*pass encoding="):
        load(tmp_path)
    dataset = load_clean(tmp_path, encoding="latin-1")
    assert [dataset.classes[label] for _, label in dataset] == [row.split(",")[1] for row in rows.split()]


def test_a_label_file_that_fits_two_images_is_refused(tmp_path):
    root = WRITERS["yolo"](tmp_path, SAMPLES, CLASSES)
    put(next(root.rglob("b.jpg")).with_suffix(".jpeg"))
    with pytest.raises(DatasetError, match=r"b\.txt: could label either"):
        load(root)
    assert len(load_warned(root, on_error="skip")[0]) == len(SAMPLES) - 1


@pytest.mark.parametrize("kind", WRITERS)
def test_upper_case_extensions_litter_and_odd_folders(tmp_path, kind):
    root = WRITERS[kind](tmp_path / "数据 [v2]", SAMPLES, CLASSES)
    for path in [path for path in root.rglob("*") if path.is_file()]:
        path.rename(path.with_suffix(path.suffix.upper()))
        for litter in (f"._{path.name}", "Thumbs.db", ".DS_Store", f".ipynb_checkpoints/{path.name}"):
            put(path.parent / litter, b"\0\5\x16\7")
    put(tmp_path / "__MACOSX/set/a.jpg", b"\0\5\x16\7")
    assert_holds(load_clean(root), SAMPLES)
    assert_holds(load_clean(tmp_path), SAMPLES)
