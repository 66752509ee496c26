"""What could be coordinates raises under geometry, in any batch, and ordinary values pass in any batch."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from tests.render.fake_cuda import fake_cuda
from tests.render.test_no_sync import needs_cuda_build, waits_forbidden

IMAGE, FLIP = torch.zeros(3, 48, 64), T.RandomHorizontalFlip()
Point = namedtuple("Point", "x y")


def pixels(rng, *shape):
    return rng.uniform(11, 47, shape).astype(np.float32)


def shares(rng, *shape):
    return rng.uniform(0.05, 0.95, shape).astype(np.float32)


def after_a_class(rng, values):
    return np.concatenate([rng.integers(0, 5, (*values.shape[:-1], 1)), values], -1).astype(np.float32)


def hot(rng, *shape):
    return np.eye(shape[-1], dtype=np.float32)[rng.integers(shape[-1], size=shape[:-1])]


SHAPES = [(2,), (4,), (5,), (8,), (51,), (136,), (1, 2), (17, 2), (17, 3), (3, 6), (3, 8), (3, 9), (3, 4, 2)]
COORDINATES = {
    **{f"pixels {shape}": lambda rng, shape=shape: pixels(rng, *shape) for shape in SHAPES},
    **{f"whole {shape}": lambda rng, shape=shape: pixels(rng, *shape).astype(int) for shape in SHAPES},
    **{f"shares {shape}": lambda rng, shape=shape: shares(rng, *shape) for shape in SHAPES if shape != (5,)},
    "transposed": lambda rng: pixels(rng, 2, 17),
    "flat skeletons": lambda rng: pixels(rng, 3, 51),
    "standardised": lambda rng: rng.normal(size=(68, 2)),
    "a yolo row": lambda rng: after_a_class(rng, shares(rng, 4)),
    "yolo polygons": lambda rng: after_a_class(rng, shares(rng, 3, 12)),
    "a rotated box": lambda rng: np.append(pixels(rng, 4), -80),
    "rows with ids": lambda rng: np.hstack([np.full((2, 2), 139_000), pixels(rng, 2, 4)]),
    "contour": lambda rng: pixels(rng, 9, 1, 2).astype(np.int32),
}
CONTAINERS = {
    "ragged polygons": lambda rng: [pixels(rng, 6).tolist(), pixels(rng, 10).tolist()],
    "ragged shares": lambda rng: [shares(rng, 6).tolist(), shares(rng, 10).tolist()],
    "named rows": lambda rng: [[*pixels(rng, 4).tolist(), "cat"]],
    "dicts": lambda rng: [{"x": 3, "y": 4}],
    "keys": lambda rng: {"cx": 0.5, "cy": 0.2},
    "deep": lambda rng: [{"a": ({"b": torch.from_numpy(pixels(rng, 5, 2))}, "text")}],
    "tuple": lambda rng: Point(1, 2),
    "tensors": lambda rng: list(torch.from_numpy(pixels(rng, 4))),
    "object": lambda rng: SimpleNamespace(where=pixels(rng, 3, 2)),
    "records": lambda rng: np.array([(20.0, 30.0)], [("u", "f4"), ("v", "f4")]),
    "objects": lambda rng: np.array([pixels(rng, 3, 2), pixels(rng, 4, 2)], object),
    "a small box": lambda rng: [1, 2, 3, 4],
    "a small row": lambda rng: torch.arange(5.0),
    "no points": lambda rng: np.zeros((0, 2)),
}
ORDINARY = {
    **{f"one-hot {n}": lambda rng, n=n: hot(rng, n) for n in (2, 4, 5, 8, 136)},
    **{f"multi-hot {n}": lambda rng, n=n: rng.integers(0, 2, n) for n in (2, 4, 5, 20)},
    **{f"soft {n}": lambda rng, n=n: rng.dirichlet(np.ones(n)) for n in (2, 4, 5, 8)},
    **{f"embedding {n}": lambda rng, n=n: rng.normal(size=n) for n in (16, 128, 136, 512)},
    "uncertain": lambda rng: rng.integers(-1, 2, 14).astype(float),
    "one-hot rows": lambda rng: hot(rng, 3, 4),
    "uniform embedding": lambda rng: rng.random(128),
    "rectified features": lambda rng: rng.normal(0, 2, 512).clip(0),
    "token embeddings": lambda rng: rng.normal(size=(7, 32)),
    "tokens": lambda rng: rng.integers(0, 30_000, 16),
    "digits": lambda rng: rng.integers(0, 10, 6),
    "three tasks": lambda rng: rng.integers(0, 40, 3),
    "scores": lambda rng: rng.random(5),
    "one number": lambda rng: pixels(rng, 1),
    "size": lambda rng: np.array([48, 64]),
    "shape": lambda rng: np.array([3, 48, 64]),
}
NAMED = {
    "labels": lambda rng: rng.integers(0, 40, rng.integers(6)),
    "label": lambda rng: rng.normal(size=2),
    "track_ids": lambda rng: rng.integers(0, 40, 4),
    "origSize": lambda rng: rng.integers(20, 40, 2),
    "scale_factor": lambda rng: rng.random(4),
    "embedding": lambda rng: rng.random(8),
    "text_features": lambda rng: rng.normal(size=(3, 4)),
    "input_ids": lambda rng: rng.integers(0, 40, 12),
    "center": lambda rng: np.array(3),
}
FORMS = (torch.from_numpy, np.asarray, np.ndarray.tolist)


def batches(make):
    """Of one sample, where luck counts most, and of several."""
    rng = np.random.default_rng(0)
    return [[make(rng) for _ in range(count)] for count in (1, 1, 1, 1, 1, 1, 3, 3, 8)]


@pytest.mark.parametrize("name", COORDINATES)
def test_coordinates_raise_in_any_form_and_place(name):
    for turn, batch in enumerate(batches(COORDINATES[name])):
        values = [FORMS[turn % 3](value) for value in batch]
        with pytest.raises(gpuaug.InputError, match=r"position 1 looks like .*kinds=\{1:"):
            FLIP([IMAGE] * len(batch), values)
        with pytest.raises(gpuaug.InputError, match=r"'extra' looks like .*passthrough=\['extra'\]"):
            FLIP([IMAGE] * len(batch), [{"meta": {"extra": value}} for value in values])


@pytest.mark.parametrize("name", CONTAINERS)
def test_coordinates_raise_in_any_container(name):
    value = CONTAINERS[name](np.random.default_rng(0))
    with pytest.raises(gpuaug.InputError, match="looks like"):
        FLIP(IMAGE, {"extra": value})
    assert T.Compose([FLIP], passthrough=["extra"])(IMAGE, {"extra": value})[1]["extra"] is value


@pytest.mark.parametrize("key", ["joints", "kpts", "kps", "pts", "coords", "joints_2d", "gtCenters"])
def test_a_name_is_enough(key):
    with pytest.raises(gpuaug.InputError, match=f"'{key}' looks like"):
        FLIP(IMAGE, {key: torch.tensor([-1.5, 0.3, 2.5, 0.1, -0.7, 0.2])})


@pytest.mark.parametrize("key", ["labels", "features"])
def test_a_name_does_not_clear_rows_of_pixels(key):
    target = {key: torch.tensor([[1.0, 10, 12, 30, 40]])}
    for beside in ({}, {"masks": torch.ones(1, 48, 64)}):
        with pytest.raises(gpuaug.InputError, match=f"'{key}' looks like"):
            FLIP(IMAGE, target | beside)


@pytest.mark.parametrize("name", [*ORDINARY, *NAMED])
def test_ordinary_values_pass(name):
    for turn, batch in enumerate(batches((ORDINARY | NAMED)[name])):
        values = [FORMS[turn % 3](value) for value in batch]
        targets = [{name: value} for value in values] if name in NAMED else values
        moved = FLIP([IMAGE] * len(batch), targets)[1]
        for value, target in zip(batch, moved, strict=True):
            assert np.array_equal(value, target[name] if name in NAMED else target)


@pytest.mark.parametrize("workers", [0, 1])
def test_both_sides_in_the_loader(workers):
    points, label = torch.tensor([[10.0, 20], [30, 40]]), torch.tensor([0.0, 1, 0, 1, 0])

    def first(**declared):
        chain = T.Compose([T.RandomHorizontalFlip(1)], **declared)
        items = [(IMAGE, label, points)] * 2
        return next(iter(gpuaug.DataLoader(items, 2, transform=chain, num_workers=workers, device="cpu")))

    with pytest.raises(gpuaug.InputError, match=r"kinds=\{2:"):
        first()
    _, labels, moved = first(kinds={2: "keypoints"}, keypoint_pairs=())
    assert torch.equal(labels[0], label) and moved[0].tolist() == [[54, 20], [34, 40]]


def test_an_earlier_chains_record_does_not_go_stale():
    image, target = gpuaug.presets.letterbox_eval(32)(IMAGE, {})
    with pytest.raises(gpuaug.InputError, match="earlier chain"):
        FLIP(image, target)


@needs_cuda_build
def test_values_that_cannot_be_read_are_judged_by_their_shape():
    with fake_cuda():
        image = torch.zeros(3, 48, 64, device="cuda")
        assert FLIP(image, torch.zeros(5, device="cuda"))[1].is_cuda
        with pytest.raises(gpuaug.InputError, match="looks like"):
            FLIP(image, torch.zeros(17, 2, device="cuda"))


@pytest.mark.gpu
def test_values_on_a_gpu_are_read_once():
    image, label = IMAGE.cuda(), torch.eye(5, device="cuda")[0]
    with pytest.raises(gpuaug.InputError, match="looks like"):
        FLIP(image, {"row": torch.tensor([1.0, 10, 12, 30, 40], device="cuda")})
    FLIP(image, label)
    with waits_forbidden():
        assert FLIP(image, label)[1] is label
