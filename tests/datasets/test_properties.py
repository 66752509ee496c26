import re
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaug.datasets import load
from gpuaug.errors import Error
from tests.datasets.writers import WRITERS, Sample, assert_holds, put, write_coco

pytestmark = pytest.mark.filterwarnings("ignore::gpuaug.errors.GpuaugWarning", "error::RuntimeWarning")

ends = st.sampled_from("no01é猫")
names = st.tuples(ends, st.text("an01é猫 .&<'_-", max_size=5), ends).map("".join)


@st.composite
def datasets(draw):
    classes = draw(st.lists(names, min_size=1, max_size=4, unique=True))
    samples = []
    for name in draw(st.lists(names, min_size=1, max_size=4, unique=True)):
        width, height = draw(st.integers(1, 64)), draw(st.integers(1, 64))
        sample = Sample(name, [], width, height)
        for _ in range(draw(st.integers(0, 3))):
            xs, ys = (
                sorted(draw(st.sets(st.integers(0, 8 * side), min_size=2, max_size=2)))
                for side in (width, height)
            )
            box = tuple(eighths / 8 for eighths in (xs[0], ys[0], xs[1], ys[1]))
            sample.objects.append((draw(st.sampled_from(classes)), box))
        samples.append(sample)
    return samples, classes


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=30)
@given(datasets())
def test_what_is_written_is_read(kind, written):
    with tempfile.TemporaryDirectory() as folder:
        dataset = load(WRITERS[kind](Path(folder), *written))
        assert dataset.format == kind
        assert_holds(dataset, written[0])


@settings(max_examples=20)
@given(st.sets(st.tuples(st.sampled_from(["cat", "Dog", "猫", "a b", "1.0"]), names), min_size=1, max_size=6))
def test_class_folders_are_read_as_written(written):
    with tempfile.TemporaryDirectory() as folder:
        expected = {(str(put(Path(folder, label, f"{name}.jpg"))), label) for label, name in written}
        dataset = load(folder)
        assert {(image.path, dataset.classes[label]) for image, label in dataset} == expected


TOKENS = [
    b"",
    b"NaN",
    b"-1",
    b"1e39",
    b"1e999",
    b"9" * 5000,
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'"',
    b'"x"',
    b"\n",
]
TOKENS += [
    b"..",
    b"/",
    b"\\",
    b"\0",
    b"\xff\xfe",
    b"\xd6\xd0",
    b"\\u0000",
    b'"\\ud800"',
    b"*a",
    b"&a ",
    b"<a>",
    b",",
]
mutations = st.lists(
    st.tuples(st.randoms(use_true_random=True), st.sampled_from(TOKENS) | st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)


def mutate(paths, changes):
    """Put a token in place of a word or a sign, or cut the file short there."""
    for random, token in changes:
        path = random.choice(paths)
        pieces = re.findall(rb"[\w.]+|\s+|.", path.read_bytes(), re.S) or [b""]
        at = random.randrange(len(pieces))
        rest = pieces[at + 1 :] if random.random() < 0.9 else []
        path.write_bytes(b"".join([*pieces[:at], token, *rest]))


def assert_sound_or_refused(folder, **options):
    with suppress(Error):
        dataset = load(folder, **options)
        for position in range(len(dataset)):
            with suppress(Error):
                image, target = dataset[position]
                _, height, width = image.decode().shape
                if dataset.format in WRITERS:
                    boxes = target["boxes"]
                    assert ((boxes >= 0) & (boxes <= torch.tensor([width, height] * 2))).all()
                    assert all(0 <= label < len(dataset.classes) for label in target["labels"])


@pytest.mark.parametrize("suffix", ["labels", "images"])
@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=50)
@given(mutations)
def test_mutated_files_raise_only_our_errors(kind, suffix, changes):
    with tempfile.TemporaryDirectory() as folder:
        files = sorted(WRITERS[kind](Path(folder)).rglob("*.*"))
        mutate([path for path in files if (path.suffix == ".jpg") == (suffix == "images")], changes)
        assert_sound_or_refused(folder)


@settings(max_examples=100)
@given(mutations)
def test_mutated_masks_and_keypoints_raise_only_our_errors(changes):
    def edit(contents):
        shapes = [
            [[2, 4, 10, 4, 9, 12]],
            {"size": [20, 40], "counts": "Pi0"},
            {"size": [30, 10], "counts": [9, 291]},
        ]
        for annotation, shape in zip(contents["annotations"], shapes, strict=True):
            annotation.update(segmentation=shape, keypoints=[1, 2, 2, 3, 4, 1])

    with tempfile.TemporaryDirectory() as folder:
        mutate(list(write_coco(Path(folder), edit=edit).rglob("*.json")), changes)
        assert_sound_or_refused(folder, masks=True, keypoints=True)
