import json
import os
import subprocess
import sys

import pytest

from gpuaug.cli import main
from tests.datasets.test_segmentation import VALUES, png
from tests.datasets.writers import SAMPLES, WRITERS, Sample, jpeg, put, write_coco, write_voc, write_yolo


def check(capsys, *arguments):
    code = main(["check", *map(str, arguments), "--json"])
    return code, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_clean_set(tmp_path, capsys, kind):
    code, report = check(capsys, WRITERS[kind](tmp_path))
    assert (code, report["ok"], report["format"], report["problems"]) == (0, True, kind, [])
    (split,) = report["splits"]
    assert (split["name"], split["images"], split["boxes"]) == ("train", 2, 3)
    assert split["classes"] == {"cat": 1, "dog": 2}
    assert split["sizes"]["smallest"] == {"width": 10, "height": 30}


def test_every_problem_is_listed_once_with_its_path(tmp_path, capsys):
    objects = SAMPLES[0].objects
    samples = [Sample(name, objects) for name in ("cut", "empty", "gone", "nan", "resized", "text")]
    samples.append(Sample("flat", [("cat", (1, 1, 1, 5))]))
    write_voc(write_voc(tmp_path, samples), samples[:3], split="val")
    put(tmp_path / "JPEGImages/cut.jpg", jpeg()[:-20])
    put(tmp_path / "JPEGImages/empty.jpg", "")
    put(tmp_path / "JPEGImages/resized.jpg", jpeg(80, 80))
    (tmp_path / "JPEGImages/gone.jpg").unlink()
    for name in ("nan", "text"):
        path = tmp_path / f"Annotations/{name}.xml"
        put(path, path.read_text().replace("2.5", name))

    code, report = check(capsys, tmp_path)
    assert (code, report["ok"]) == (1, False)
    found = [(os.path.basename(each["path"]), each["line"], each["kind"]) for each in report["problems"]]
    assert sorted(found) == [
        ("cut.jpg", None, "bad_image"),
        ("empty.jpg", None, "bad_image"),
        ("flat.xml", 4, "zero_size_box"),
        ("gone.xml", None, "missing_image"),
        ("nan.xml", 4, "label_error"),
        ("resized.jpg", None, "bad_image"),
        ("text.xml", 4, "label_error"),
    ]
    assert main(["check", str(tmp_path)]) == 1
    text = capsys.readouterr().out
    assert all(each["path"] in text for each in report["problems"])
    assert text.endswith("6 errors, 1 warning.\n")


def test_warnings_alone_pass(tmp_path, capsys):
    code, report = check(capsys, write_yolo(tmp_path, [*SAMPLES, Sample("c")]))
    assert (code, report["splits"][0]["backgrounds"]) == (0, 1)
    assert [problem["severity"] for problem in report["problems"]] == ["warning"]


def test_one_unreadable_split_does_not_hide_the_others(tmp_path, capsys):
    write_coco(write_coco(tmp_path), split="val")
    for path in (tmp_path / "val").iterdir():
        path.unlink()
    code, report = check(capsys, tmp_path)
    assert (code, [split["name"] for split in report["splits"]]) == (1, ["train"])
    assert check(capsys, tmp_path, "--split", "train")[0] == 0


def test_names_stay_plain_text(tmp_path, capsys):
    names = ["[bold]cat[/x] :smile:", "\x1b[2Jdog\u202e"]
    samples = [Sample("a", [(name, (1, 1, 5, 5)) for name in names]), Sample("\x1b]0;title\a")]
    put(write_coco(tmp_path, samples, names) / "train/\x1b]0;title\a.jpg", "broken")
    assert main(["check", str(tmp_path)]) == 1
    text = capsys.readouterr().out
    assert names[0] in text and r"\x1b[2Jdog\u202e" in text and r"\x1b]0;title\x07" in text
    assert not set(text) & set("\x1b\a\u202e")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["check"], "required"),
        (["check", "{}/nowhere"], "does not exist"),
        (["check", "{}", "--split", "test"], "its splits are: train"),
        (["check", "{}", "--images", "{}/ImageSets"], "with --images"),
        (["check", "{}", "--max-pixels", "0"], "positive"),
        (["check", "{}", "--masks"], "--masks is for yolo"),
    ],
)
def test_mistakes_give_a_message_and_status_2(tmp_path, capsys, arguments, message):
    write_voc(tmp_path)
    assert main([argument.format(tmp_path) for argument in arguments]) == 2
    assert message in capsys.readouterr().err


def test_json_is_printed_even_when_nothing_opens(tmp_path, capsys):
    code, report = check(capsys, tmp_path)
    assert (code, report["ok"]) == (2, False)
    assert "no dataset" in report["error"]


def test_as_a_module_with_a_terminal_and_an_ascii_pipe(tmp_path):
    pty = pytest.importorskip("pty")
    write_voc(tmp_path, [Sample("a", [("猫", (1, 1, 5, 5))])])
    screen, terminal = pty.openpty()
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "TERM": "xterm"}
    command = [sys.executable, "-m", "gpuaug", "check", tmp_path]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, text=True)
    os.set_blocking(screen, False)
    drawn = os.read(screen, 1 << 16)
    os.close(terminal)
    os.close(screen)
    assert done.returncode == 0
    assert r"\u732b" in done.stdout and b"Reading labels" in drawn


def test_real_sets(data, capsys):
    code, report = check(capsys, data / "darknet", "--split", "train")
    assert (code, report["splits"][0]["classes"]) == (1, {"air": 28, "bird": 7})
    assert report["splits"][0]["sizes"]["largest"] == {"width": 3872, "height": 2592}
    assert ["air7.jpg" in problem["message"] for problem in report["problems"]] == [True]
    _, report = check(capsys, data / "formats")
    assert [os.path.basename(problem["path"]) for problem in report["problems"]] == ["testorig12.jpg"]


def test_a_name_that_looks_like_options_stays_as_it_is(tmp_path, capsys):
    put(tmp_path / "set split='x' images=y.jpg", "")
    assert main(["check", str(tmp_path)]) == 1
    assert "set split='x' images=y.jpg" in " ".join(capsys.readouterr().out.split())


def test_masks_are_decoded_and_measured(tmp_path, capsys):
    for name, mask in {"a": png(), "b": png(VALUES[1:]), "c": png()[:60]}.items():
        put(tmp_path / f"images/{name}.jpg")
        put(tmp_path / f"masks/{name}.png", mask)
    code, report = check(capsys, tmp_path)
    assert (code, [os.path.basename(each["path"]) for each in report["problems"]]) == (1, ["b.png", "c.png"])
    assert report["problems"][0]["message"] == "is 40x19, but its image is 40x20"
