"""Mask files, box formats and records, as a loader's user meets them."""

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug import presets, targets
from gpuaug import transforms as T
from tests.loader.helpers import encoded, picture

pytestmark = pytest.mark.every_device

PHOTO, FLIP = encoded(picture(0, 48, 64)), T.RandomHorizontalFlip(1)
VALUES = np.arange(48 * 64).reshape(48, 64)


def first(items, *steps, workers=0, **options):
    return next(
        iter(gpuaug.DataLoader(items, len(items), num_workers=workers, transform=T.Compose(steps, **options)))
    )


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("mode", ["P", "L", "I;16"])
def test_mask_files_keep_their_values(mode, workers):
    values = VALUES.astype(np.uint16) * 20 if mode == "I;16" else (VALUES % 251).astype(np.uint8)
    file = Image.fromarray(values)
    if mode == "P":
        file.putpalette(bytes(range(256))[::-1] * 3)
    image, mask = gpuaug.read(PHOTO), gpuaug.read(encoded(file, "PNG"))
    _, in_dict = first([(image, {"mask": mask})] * 2, FLIP, workers=workers)
    _, declared = first([(image, mask)] * 2, FLIP, workers=workers, kinds={1: "mask"})
    assert in_dict["mask"].tolist() == declared.tolist() == [values[:, ::-1].tolist()] * 2
    with pytest.raises(gpuaug.InputError, match=r"kinds=\{1: "):
        first([(image, mask)], FLIP)


def test_a_bad_mask_file_is_named_or_skipped(tmp_path):
    (bad := tmp_path / "bad.png").write_bytes(b"text")
    masks = [encoded(Image.new("L", (64, 48), 3), "PNG"), bad]
    items = [(gpuaug.read(PHOTO), {"mask": gpuaug.read(mask)}) for mask in masks]
    with pytest.raises(gpuaug.ImageError, match=r"bad\.png"):
        first(items, FLIP)
    loader = gpuaug.DataLoader(items, 2, transform=FLIP, on_error="skip")
    assert next(iter(loader))[1]["mask"].shape == (1, 48, 64) and loader.skipped[0].index == 1


FORMATS = {
    "xyxy": ([8, 12, 24, 36], [40, 12, 56, 36]),
    "xywh": ([8, 12, 16, 24], [40, 12, 16, 24]),
    "cxcywh": ([16, 24, 16, 24], [48, 24, 16, 24]),
    "xyxyn": ([0.125, 0.25, 0.375, 0.75], [0.625, 0.25, 0.875, 0.75]),
    "xywhn": ([0.125, 0.25, 0.25, 0.5], [0.625, 0.25, 0.25, 0.5]),
    "cxcywhn": ([0.25, 0.5, 0.25, 0.5], [0.75, 0.5, 0.25, 0.5]),
}


@pytest.mark.parametrize("given", FORMATS)
def test_box_formats(given):
    items = [(gpuaug.read(PHOTO), {"boxes": [FORMATS[given][0]]})]
    for wanted in (None, *FORMATS):
        _, (moved,) = first(items, FLIP, box_format=given, output_box_format=wanted)
        assert moved["boxes"].tolist() == [FORMATS[wanted or given][1]]


def test_boxes_in_the_wrong_unit_are_noticed():
    items = [(gpuaug.read(PHOTO), {"boxes": [box]}) for box in ([8, 8, 20, 20], [0.25, 0.25, 0.5, 0.75])]
    for options in ({}, {"box_format": "xywh"}):
        with pytest.raises(gpuaug.InputError, match=r"between 0 and 1.*box_format"):
            first(items, FLIP, **options)
    assert first(items, FLIP, box_format="xyxy")[1][1]["boxes"].tolist() == [[63.5, 0.25, 63.75, 0.75]]
    with pytest.raises(gpuaug.InputError, match="'xyxyn' is from 0 to 1"):
        first([(gpuaug.read(PHOTO), {"boxes": [[8, 8, 20, 20]]})], FLIP, box_format="xyxyn")


@pytest.mark.parametrize("as_rows", [False, True])
def test_hugging_faces_objects(as_rows):
    objects = {"id": [1, 2, 3, 4], "bbox": [[0, 0, 4, 4], *[[20, 20, 8, 8]] * 3], "category": list("abcd")}
    rows = [dict(zip(objects, row, strict=True)) for row in zip(*objects.values(), strict=True)]
    items = [{"image": PHOTO, "objects": rows if as_rows else objects}] * 2
    with pytest.raises(gpuaug.InputError, match="'objects'" if as_rows else "'bbox' looks like.*box_format"):
        first(items, T.CenterCrop(32))
    moved = first(items, T.CenterCrop(32), box_format="xywh")["objects"][1]
    assert (moved["id"], moved["category"]) == ([2, 3, 4], list("bcd"))
    assert moved["bbox"].tolist() == [[4, 12, 8, 8]] * 3


def test_the_advice_for_shapes_beside_boxes_is_safe():
    items = [(gpuaug.read(PHOTO), {"boxes": [[8, 8, 20, 20]], "segmentation": [[[8, 8, 20, 8, 20, 20]]]})]
    for options in ({}, {"per_box": ["segmentation"]}):
        with pytest.raises(gpuaug.InputError, match=r"kinds=\{'segmentation'"):
            first(items, FLIP, **options)
    _, (moved,) = first(items, FLIP, kinds={"segmentation": "polygons"})
    assert moved["segmentation"][0][0].tolist() == [[56, 8], [44, 8], [44, 20]]


@pytest.mark.parametrize(
    "mask",
    [VALUES % 2, (VALUES % 2 * 255).astype(np.uint8), VALUES, np.stack([VALUES % 2, 1 - VALUES % 2])],
    ids=range(4),
)
def test_padding_adds_no_value_to_a_mask(mask):
    moved = first([(gpuaug.read(PHOTO), {"mask": mask})], T.Letterbox(64))[1]["mask"][0].cpu()
    assert np.array_equal(moved, np.pad(mask, [(0, 0)] * (mask.ndim - 2) + [(8, 8), (0, 0)]))


@pytest.mark.parametrize("step", [T.RandomHSV(), T.RandomJPEG(), T.RandomEqualize(1), T.AugMix()], ids=str)
def test_floats_that_run_to_255_are_refused_where_they_would_be_clipped(step):
    items = [torch.zeros(3, 8, 8) for _ in range(6)]
    items[5][1, 3, 3] = 200
    with pytest.raises(gpuaug.InputError, match=r"sample 5.*Divide them by 255"):
        first(items, step)


def test_floats_that_run_to_255_pass_where_they_are_not_clipped():
    items = [torch.full((3, 8, 8), 200.0)]
    assert first(items, FLIP).max() == pytest.approx(200)
    assert first(items, T.ToDtype(torch.uint8), T.RandomInvert(1)).max() == 55
    assert first(items, lambda images: images / 255, T.RandomInvert(1)).max() == pytest.approx(55 / 255)


@pytest.mark.gpu
def test_the_same_is_noticed_on_a_gpu_at_a_later_call():
    with pytest.raises(gpuaug.InputError, match="Divide them by 255"):
        for _ in range(3):
            T.RandomHSV()(torch.full((1, 3, 8, 8), 200.0, device="cuda"))
            torch.cuda.synchronize()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("target", [(), ("a path",), (3,), ({},), ({"boxes": [[0, 0, 8, 8]]},)], ids=str)
def test_records_come_with_any_item(paths, target, workers):
    items = [(gpuaug.read(path), *target) if target else gpuaug.read(path) for path in paths]
    chain = presets.letterbox_eval(16, record_source=True)
    batch = next(
        iter(gpuaug.DataLoader(items, sampler=[7, 2], batch_size=2, num_workers=workers, transform=chain))
    )
    records = targets.records(batch[0] if target else batch)
    assert not target or len(batch) == 2
    assert [(each["index"], each["file"]) for each in records] == [(7, str(paths[7])), (2, str(paths[2]))]
    whole = targets.restore_boxes(torch.tensor([[0.0, 0, 16, 16]]), records[0])
    assert whole.round().tolist() == [[0, 0, *gpuaug.read(paths[7]).size[::-1]]]
    if target and target[0] and isinstance(target[0], dict):
        assert batch[1][0]["index"] == 7
    with pytest.raises(gpuaug.InputError, match="no records"):
        targets.records(torch.zeros(1, 3, 4, 4))
