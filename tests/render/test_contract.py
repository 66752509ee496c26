"""What every transform owes, on every renderer."""

import pytest
import torch
import torch.nn.functional as F

from gpuaug import presets
from gpuaug import transforms as T
from gpuaug.plan.plan import Plan
from gpuaug.plan.remap import Remap
from tests.render.cases import CASES
from tests.render.conftest import Renderer, has_views, levels_apart, noise
from tests.transforms.helpers import bounds_of

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def targets_for(case, images):
    if case.classes:
        return torch.arange(len(images))
    boxes = [torch.tensor([[0, 0, image.shape[2], image.shape[1]]], dtype=torch.float32) for image in images]
    return [{"boxes": box, "labels": torch.tensor([index])} for index, box in enumerate(boxes)]


def drawn_by(renderer, case, images, seed=0):
    """Without targets, unless the transform needs them."""
    if case.by_boxes:
        return renderer(case.transform, images, targets_for(case, images), seed=seed)[0]
    return renderer(case.transform, images, seed=seed)


def test_every_transform_has_a_case():
    covered = {type(part).__name__ for case in CASES.values() for part in case.transform.modules()}
    abstract = {"Draws", "GeometricTransform", "Transform", "affine_matrix"}
    assert set(T.__all__) - abstract <= covered | {"CopyPaste"}  # which needs outlines: see test_outlines.py
    assert set(presets.__all__) <= set(CASES)


@every_case
def test_agrees_with_the_reference_and_repeats_from_a_seed(case, renderer, truth):
    images = noise((11, 13), (12, 9))
    before, targets = [image.clone() for image in images], targets_for(case, images)
    drawn, moved = renderer(case.transform, images, targets, seed=3)
    expected, expected_targets = truth(case.transform, images, targets, seed=3)
    if renderer.device == "cpu" or case is not CASES["kornia-noise"]:  # a GPU has its own noise
        assert levels_apart(drawn, expected) < 0.1
    torch.testing.assert_close(moved, expected_targets, rtol=0, atol=0)
    assert levels_apart(drawn, drawn_by(renderer, case, images, seed=3)) == 0
    assert levels_apart(images, before) == 0


@every_case
def test_a_batch_of_one_1x1_image_without_boxes(case, renderer, truth):
    images = noise((1, 1))
    empty = [{"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}]
    given = torch.tensor([1]) if case.classes else empty
    drawn, targets = renderer(case.transform, images, given)
    assert len(drawn) == len(targets) and (len(drawn) == 1 or has_views(case.transform))
    if renderer.device == "cpu" or case is not CASES["kornia-noise"]:
        assert levels_apart(drawn, truth(case.transform, images, given)[0]) < 0.1
    if not case.classes:
        assert (targets[0]["boxes"].shape, targets[0]["boxes"].dtype) == ((0, 4), torch.float32)
        assert (targets[0]["labels"].shape, targets[0]["labels"].dtype) == ((0,), torch.int64)


@every_case
def test_each_sample_gets_its_own_draw(case, renderer):
    # Mixing an image with copies of itself would show nothing, so two images alternate.
    count = 16 if not renderer.is_interpreted else 6 if case.random else 2
    drawn = drawn_by(renderer, case, noise((8, 10), (8, 10)) * (count // 2), seed=1)[:count]
    distinct = {(image.shape, image.numpy().tobytes()) for image in drawn}
    assert len(distinct) > 2 if case.random else len(distinct) == 2


@every_case
def test_another_seed_gives_other_draws(case):
    images, run = noise((8, 10), (8, 10)) * 6, Renderer("numba")
    results = {
        b"".join(image.numpy().tobytes() for image in drawn_by(run, case, images, seed)) for seed in range(8)
    }
    assert (len(results) > 1) == (case.random or case is CASES["multi-scale"])


@pytest.fixture
def only_geometry(monkeypatch):
    """Steps that change values leave them alone, so paint stays recognisable. Blends and remaps stay."""
    operate = Plan.operate

    def blend(plan, function, partner=None, *others, **options):
        if partner is not None or isinstance(function, Remap):
            operate(plan, function, partner, *others, **options)

    monkeypatch.setattr(Plan, "operate", blend)
    for name in ("recolour", "rescale", "look_up", "paint", "cover"):
        monkeypatch.setattr(Plan, name, lambda *_, **__: None)


SIZES = [(30, 40), (36, 28), (32, 32), (26, 44)]
RECTANGLES = torch.tensor([[3, 4, 24, 19], [9, 12, 25, 33], [2, 13, 20, 29], [18, 2, 41, 17]])


def outline(paint):
    """The box around where `paint` has half its strength or more, to an eighth of a pixel."""
    fine = F.interpolate(paint[None, None], scale_factor=8, mode="bilinear")[0, 0]
    return bounds_of(fine >= fine.max() / 2) / 8


def paint_and_boxes(case, seed):
    """A rectangle is painted into one image at a time. For each output: what that changed, and its boxes."""
    run, blank = Renderer("numba"), [torch.zeros(3, *size, dtype=torch.uint8) for size in SIZES]
    targets = [{"boxes": box[None], "labels": torch.tensor([n])} for n, box in enumerate(RECTANGLES)]
    unpainted, moved = run(case.transform, blank, targets, seed=seed)
    for label, (left, top, right, bottom) in enumerate(RECTANGLES.tolist()):
        images = [image.clone() for image in blank]
        images[label][:, top:bottom, left:right] = 255
        painted, _ = run(case.transform, images, targets, seed=seed)
        for after, before, target in zip(painted, unpainted, moved, strict=True):
            yield (after - before)[0], target["boxes"][target["labels"] == label]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.classes])
def test_boxes_lie_where_the_pixels_went(name, only_geometry):
    case, checked = CASES[name], 0
    for seed in range(8):
        for paint, boxes in paint_and_boxes(case, seed):
            if not len(boxes):  # YOLO's filter drops what is under two pixels across
                assert case.by_boxes or paint.max() < 0.5 or outline(paint).view(2, 2).diff(dim=0).min() < 3
            elif (sides := boxes[0, 2:] - boxes[0, :2]).min() >= 1.5:
                # Blur rounds off the corners of a slanted shape, and nearest sampling steps by whole pixels.
                is_sharp = ((paint < 1e-3) | (paint > 0.999)).all()
                is_upright = paint.sum() / paint.max() > 0.9 * sides.prod()
                (gap,) = (outline(paint) - boxes).abs().amax(1)
                assert gap <= (0.75 if is_upright and not is_sharp else 1.3)
                checked += 1
        if checked >= 4:
            return
    pytest.fail("too few boxes were left to check")
