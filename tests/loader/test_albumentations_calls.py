"""An Albumentations chain in `__getitem__`, with its targets and with what the script does to its results."""

import numpy as np
import pytest
import torch
from torch.utils import data as stock

import gpuaug
from gpuaug.takeover import one_sample
from tests.loader.helpers import Opened, assert_same

A, cv2 = pytest.importorskip("albumentations"), pytest.importorskip("cv2")

pytestmark = pytest.mark.every_device
MEAN = np.array([0.4, 0.5, 0.6], np.float32)


def chain(*last, **rules):
    return A.Compose([A.Crop(4, 2, 28, 22), A.HorizontalFlip(p=1), A.Resize(10, 16), *last], **rules)


def dataset_of(paths, transform, targets, finish=lambda out: out):
    def fetch(self, index):
        self.calls += 1
        image = cv2.imread(str(self.paths[index]))[..., ::-1]
        mask = np.random.default_rng(index).integers(0, 4, image.shape[:2], np.uint8)
        return finish(self.transform(image=image, **targets(mask, index)))

    return type("Own", (Opened,), {"__getitem__": fetch, "calls": 0})(paths[:6], transform)


def check(dataset, is_ours=True, atol=0.01, **arguments):
    """The batches are torch's, each sample is fetched once, and we have decoded all the files or none."""
    expected = list(stock.DataLoader(dataset, 4, **arguments))
    ours = list(loader := gpuaug.DataLoader(dataset, 4, **arguments))
    assert_same(ours, expected, atol)
    assert dataset.calls == 2 * len(dataset)
    assert is_ours is None or loader._tally.images[0] == is_ours * len(dataset), str(loader)


def one_mask(mask, index):
    return {"mask": mask}


def raised(mask, **_):
    return mask + 1


MASKS = {
    "one": one_mask,
    "floats": lambda mask, _: {"mask": mask.astype(np.float32) / 3, "name": "a"},
    "channels": lambda mask, _: {"mask": np.stack([mask == 1, mask == 2], -1).astype(float)},
    "one channel": lambda mask, _: {"mask": mask[..., None].astype(np.int32)},
    "a list": lambda mask, _: {"masks": [mask, 3 - mask]},
    "a stack": lambda mask, _: {"masks": np.stack([mask, 3 - mask]), "mask": mask},
    "additional": lambda mask, _: {"mask": mask, "edges": mask // 2},
}
ENDS = {"array": [], "tensor": [A.ToTensorV2()], "transposed": [A.ToTensorV2(transpose_mask=True)]}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("name", MASKS)
def test_masks(paths, name, end):
    check(
        dataset_of(paths, chain(A.ToFloat(), *ENDS[end], additional_targets={"edges": "mask"}), MASKS[name])
    )


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
@pytest.mark.parametrize(
    ("transform", "targets"),
    [
        (chain(A.ToFloat(), A.ToTensorV2()), lambda mask, _: {"mask": mask.astype(np.int64)}),
        (chain(A.ToFloat(), A.ToTensorV2(), mask_interpolation=cv2.INTER_LINEAR), one_mask),
        (chain(A.Lambda(mask=raised), A.Transpose(p=1), A.ToFloat()), one_mask),
        (chain(A.ToGray(1, p=1), A.ToFloat(), A.ToTensorV2()), one_mask),
        (chain(A.ToGray(1, p=1), A.ToFloat()), one_mask),
    ],
)
def test_what_we_cannot_follow_is_albumentations(paths, transform, targets):
    check(dataset_of(paths, transform, targets), is_ours=None)


def relabelled(out):
    image, mask = out["image"].float(), out["mask"]
    image /= 255
    mask[mask == 3] = 0
    return image, mask.unsqueeze_(0)


def changed_through_a_view(out):
    view = out["mask"][None]
    view += 1
    return out["mask"], view


def divided_in_place(out):
    image = np.ascontiguousarray(out["image"].transpose(2, 0, 1), dtype=np.float32)
    image /= 255.0
    return image, out["mask"].shape, len(image)


ON_TENSORS = {
    "casts": lambda out: (
        out["image"].float() / 255,
        out["mask"].long(),
        out["mask"].type(torch.FloatTensor),
    ),
    "axes": lambda out: (
        out["image"].permute(1, 2, 0).div(255),
        out["mask"].unsqueeze(0),
        out["mask"][..., None],
    ),
    "tests": lambda out: (
        (out["mask"] > 1).to(torch.float32),
        torch.where(out["mask"] == 2, 1, 0),
        1 - out["mask"],
    ),
    "sizes": lambda out: (out["mask"], out["image"].shape, out["mask"].size(1), out["image"].dim()),
    "in place": relabelled,
}
ON_ARRAYS = {
    "transpose": lambda out: (out["image"].transpose(2, 0, 1).astype("float32") / 255, out["mask"][None]),
    "functions": lambda out: (np.moveaxis(out["image"] / 255.0, -1, 0), np.expand_dims(out["mask"], 0)),
    "to torch": lambda out: (
        torch.from_numpy(np.transpose(out["image"], (2, 0, 1))).float().div(255),
        torch.tensor(out["mask"], dtype=torch.long),
    ),
    "means": lambda out: ((out["image"][..., ::-1] / 255 - MEAN) / [1, 2, 3]).T,
    "one-hot": lambda out: np.stack([out["mask"] == value for value in range(4)], axis=-1).astype("float"),
    "in place": divided_in_place,
}
NEED_VALUES = {
    "a sum": lambda out: (int(out["mask"].sum()), out["mask"] * 2),
    "a crop": lambda out: (out["mask"] + 1)[2:5],
    "a view": changed_through_a_view,
    "after its size": lambda out: (out["mask"].shape, out["mask"].max(), out["mask"]),
    "a constructor": lambda out: torch.FloatTensor(np.asarray(out["mask"], np.float32)),
}


@pytest.mark.parametrize("name", ON_TENSORS)
def test_calls_on_tensors_wait(paths, name):
    check(dataset_of(paths, chain(A.ToTensorV2()), one_mask, ON_TENSORS[name]))


@pytest.mark.parametrize("name", ON_ARRAYS)
def test_calls_on_arrays_wait(paths, name):
    check(dataset_of(paths, chain(), one_mask, ON_ARRAYS[name]))


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
@pytest.mark.parametrize("end", ["array", "tensor"])
@pytest.mark.parametrize("name", NEED_VALUES)
def test_other_calls_get_the_values(paths, name, end):
    check(dataset_of(paths, chain(*ENDS[end]), one_mask, NEED_VALUES[name]), is_ours=None, atol=0)


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
def test_a_collate_fn_gets_real_arrays(paths):
    def collate(items):
        return torch.stack([torch.from_numpy(item["mask"]) for item in items])

    check(dataset_of(paths, chain(), one_mask), is_ours=False, collate_fn=collate)


def test_noted_results_go_through_a_collate_fn(paths):
    def collate(items):
        return [torch.stack(column) for column in zip(*items, strict=True)]

    dataset = dataset_of(
        paths, chain(A.ToTensorV2()), one_mask, lambda out: (out["image"], 9 * out["mask"][None])
    )
    check(dataset, atol=1, collate_fn=collate)


def test_the_warning_blames_the_targets_where_they_are_the_cause(paths):
    dataset = dataset_of(paths, chain(A.ToTensorV2()), lambda mask, _: {"mask": mask.astype(np.int64)})
    with pytest.warns(gpuaug.GpuaugWarning, match="move the targets itself"):
        check(dataset, is_ours=False, atol=0)


def test_a_step_that_we_lack_does_not_rule_out_arrays(paths):
    transform = A.Compose([A.CropNonEmptyMaskIfExists(24, 32), *chain().transforms])
    loader = gpuaug.DataLoader(dataset := dataset_of([paths[0]] * 4, transform, one_mask), 4, strict=True)
    assert_same(list(loader), list(stock.DataLoader(dataset, 4)), 1)


def described(value):
    """Its type, dtype and shape, and its numbers to three places."""
    if isinstance(value, list | tuple):
        return isinstance(value, list), [described(entry) for entry in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, described(value.tolist())
    return round(value, 3) if isinstance(value, float) else value


BOXES = [[1, 1, 9, 9], [8, 6, 20, 18], [0, 0, 3, 3], [25, 10, 31, 20], [10, 10, 11, 11]]
POINTS = [(1, 1), (9, 7), (20, 21), (30, 5)]
OBJECTS = {
    "lists": lambda n: {"bboxes": BOXES[:n], "labels": [*range(n)], "keypoints": POINTS, "sides": [*"abcd"]},
    "text": lambda n: {"bboxes": BOXES[:n], "labels": [*"vwxyz"][:n], "keypoints": [], "sides": []},
    "arrays": lambda n: {
        "labels": np.arange(n),
        "bboxes": np.array(BOXES[:n]),
        "keypoints": np.array(POINTS, np.float32),
        "sides": np.arange(4),
    },
    "extra columns": lambda n: {
        "bboxes": np.array([[*box, 7] for box in BOXES[:n]], np.float32),
        "labels": [1.5] * n,
        "keypoints": [(*point, 2) for point in POINTS],
        "sides": [0, 1, 2, 3],
    },
}


@pytest.mark.parametrize("name", OBJECTS)
def test_boxes_and_keypoints(paths, name):
    def finish(out):
        coordinates = {key: described(value) for key, value in out.items() if key not in ("image", "masks")}
        return out["image"], out["masks"], list(out), repr(coordinates), torch.tensor(out["bboxes"])

    def targets(mask, index):
        return OBJECTS[name](index) | {"masks": [mask + number for number in range(index)]}

    boxes = A.BboxParams("pascal_voc", ["labels"], min_area=2, min_visibility=0.45)
    rules = {"bbox_params": boxes, "keypoint_params": A.KeypointParams("xy", ["sides"])}
    check(dataset_of(paths, chain(A.ToFloat(), A.ToTensorV2(), **rules), targets, finish), collate_fn=list)


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
@pytest.mark.parametrize("is_touched", [False, True])
def test_boxes_masks_and_pictures_have_one_draw(tmp_path, is_touched):
    """The box is handed out before the batch is planned, and a touch may come after that."""
    mask = np.zeros((48, 64), np.uint8)
    mask[16:32, 20:44] = 1
    cv2.imwrite(path := str(tmp_path / "box.jpg"), np.dstack([mask * 255] * 3))

    def fetch(self, index):
        for _ in range(1 + index % 2):  # as a script does that tries until a box is left
            out = self.transform(image=cv2.imread(path), mask=mask, bboxes=[[20, 16, 44, 32]])
        if len(out["bboxes"]) != 1 or (is_touched and not out["mask"].any()):
            return None
        return out["image"], out["mask"], torch.tensor(out["bboxes"][0])

    steps = [A.RandomCrop(40, 48), A.D4(), A.Affine(translate_px=(-4, 4)), A.Resize(32, 32), A.ToTensorV2()]
    dataset = type("Own", (Opened,), {"__getitem__": fetch})(
        range(12), A.Compose(steps, A.BboxParams("pascal_voc"))
    )
    ((images, masks, boxes),) = loader = gpuaug.DataLoader(dataset, 12)
    assert len(boxes.unique(dim=0)) > 6 and (is_touched or loader._tally.images[0] == 12)
    for image, mask_drawn, box in zip(images.cpu(), masks.cpu(), boxes, strict=True):
        for shown in (image[0] > 127, mask_drawn):
            y, x = shown.nonzero().T
            assert (torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1]) - box).abs().max() <= 1.5


def test_bad_targets_raise_inside_the_dataset(paths):
    def fetch(self, index):
        image = cv2.imread(str(self.paths[index]))
        try:
            return self.transform(image=image, bboxes=[[2, 4, 20, 20 + 40 * (index % 2)]])["image"]
        except ValueError:
            return torch.zeros(3, 10, 16)

    transform = chain(A.ToFloat(), A.ToTensorV2(), bbox_params=A.BboxParams("pascal_voc"))
    dataset = type("Own", (Opened,), {"__getitem__": fetch})(paths[:4], transform)
    assert_same(list(gpuaug.DataLoader(dataset, 4)), list(stock.DataLoader(dataset, 4)), 0.01)


@pytest.mark.parametrize(
    "step",
    [
        A.RandomResizedCrop((14, 18)),
        A.OneOf([A.Rotate(p=1), A.Perspective(p=1), A.Blur(p=1)], p=0.8),
        A.SomeOf([A.RandomRotate90(), A.LongestMaxSize(40), A.PadIfNeeded(44, 44), A.RandomScale()], 3),
        A.CoarseDropout(hole_height_range=(0.3, 0.5), hole_width_range=(0.3, 0.5)),
        A.SafeRotate(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_planning_only_the_moves_gives_what_a_whole_plan_does(paths, step, monkeypatch):
    def targets(mask, index):
        return {"bboxes": BOXES, "keypoints": POINTS}

    rules = A.BboxParams("pascal_voc", min_visibility=0.4), A.KeypointParams("xy")
    transform = A.Compose([A.RandomGamma(), step, A.RGBShift(), A.VerticalFlip(), A.ToTensorV2()], *rules)
    dataset = dataset_of(paths, transform, targets, lambda out: (out["image"].shape, out))
    quick, by_moves = [], one_sample.by_moves
    monkeypatch.setattr(one_sample, "by_moves", lambda *args: quick.append(by_moves(*args)) or quick[-1])
    (first,) = gpuaug.DataLoader(dataset, 6, seed=0, collate_fn=list)
    monkeypatch.setattr(one_sample, "by_moves", lambda *args: None)
    (second,) = gpuaug.DataLoader(dataset, 6, seed=0, collate_fn=list)
    assert len(quick) == 6 and all(quick)
    for (shape, ours), (_, whole) in zip(first, second, strict=True):
        assert shape == ours["image"].shape == whole["image"].shape
        for key in ("bboxes", "keypoints"):
            np.testing.assert_allclose(ours[key], whole[key], atol=1e-3)
