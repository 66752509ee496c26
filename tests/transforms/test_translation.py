"""Chains written for torchvision, v1 and v2, as the loader translates them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as nnf
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import gpuaug
from gpuaug import transforms as T
from gpuaug.interop.chains import translate_chain, translate_for_loader
from gpuaug.interop.translator import Form, UntranslatableError
from gpuaug.options import Options
from gpuaug.pipeline.recipe import Recipe
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan
from gpuaug.targets.carry import carry
from gpuaug.targets.table import Table
from tests.transforms.helpers import drawn_matrices, levels, noise, share_differing, to_bytes

BILINEAR, FROM_PILLOW = InterpolationMode.BILINEAR, Form("PIL", torch.uint8)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

CHAINS = {
    "evaluation": lambda tv: [tv.Resize(20), tv.CenterCrop(16), tv.Normalize(MEAN, STD)],
    "two resizes": lambda tv: [tv.Resize(9), tv.Resize((31, 17), InterpolationMode.BICUBIC)],
    "pad, shrink": lambda tv: [tv.Pad((1, 2, 3, 4), 1), tv.Resize(15), tv.RandomVerticalFlip(1)],
    "reflect, turn": lambda tv: [tv.Pad(4, 0, "reflect"), tv.RandomRotation((20, 20), BILINEAR, True)],
    "resize, warp": lambda tv: [
        tv.Resize(19),
        tv.RandomAffine((9, 9), None, (0.8, 0.8), (5, 5), BILINEAR, 1),
    ],
    "colour first": lambda tv: [tv.ColorJitter(brightness=(1.8, 1.8)), tv.Resize(12), tv.Pad(2)],
    "contrast sees fill": lambda tv: [tv.Pad(5), tv.ColorJitter(contrast=(0.4, 0.4)), tv.RandomGrayscale(1)],
    "normalise, pad": lambda tv: [tv.Normalize(MEAN, STD), tv.CenterCrop(40), tv.RandomHorizontalFlip(1)],
    "a crop with one place": lambda tv: [tv.RandomCrop((29, 38), (1, 2, 3, 4))],
    "a central resized crop": lambda tv: [tv.RandomResizedCrop(10, (1, 1), (3, 3))],
    "containers": lambda tv: [
        tv.RandomApply([tv.Pad(1), tv.RandomChoice([tv.Pad(2), tv.Pad(9)], [1, 0])], p=1),
        tv.RandomApply(torch.nn.ModuleList([tv.Pad(5)]), p=0),
    ],
}


@pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", CHAINS)
def test_pixels(name, tv):
    chain, image = tv.Compose(CHAINS[name](tv)), noise(3, 23, 34)
    assert levels(translate_for_loader(chain)(image), chain(image)) < 0.1


@pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("RandomResizedCrop", (9, (0.3, 0.9), (0.5, 1.5))),
        ("RandomCrop", (20, (1, 2), True)),
        ("RandomAffine", (10, (0.1, 0.2), (0.5, 2), 7)),
        ("RandomRotation", (30, BILINEAR, True)),
        ("RandomPerspective", (0.4, 0.8)),
        ("ColorJitter", (0.4, 1.3, (0.2, 0.3), 0.1)),
        ("RandomErasing", (0.9, (0.1, 0.2), (1, 2), "random")),
        ("RandomErasing", (0.9, (0.1, 0.2), (1, 2), (1, 0, 1))),
    ],
    ids=str,
)
def test_a_random_step_becomes_ours_with_the_same_arguments(tv, name, args):
    images, ours = noise(6, 3, 14, 18), T.Compose([getattr(T, name)(*args)])
    translated = translate_for_loader(getattr(tv, name)(*args))
    assert all(map(torch.equal, translated(images, seed=0), ours(images, seed=0)))


@pytest.mark.parametrize(
    "chain",
    [
        v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor()]),
        v1.Compose([v1.Resize((11, 16), InterpolationMode.NEAREST), v1.Pad(2, (10, 20, 30)), v1.ToTensor()]),
        v1.Compose([v1.Resize(10, antialias=False), v1.PILToTensor(), v1.ConvertImageDtype(torch.float16)]),
        v2.Compose([v2.ToImage(), v2.Pad(2, {tv_tensors.Image: 200, "others": 0}), v2.Resize(12)]),
        v2.Compose([v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)]),
        v2.Compose(
            [v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([100], [255]), v2.ToPureTensor()]
        ),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:Anti-alias option is always applied")
def test_chains_from_pillow_images(chain):
    picture = v2.functional.to_pil_image(to_bytes(noise(3, 23, 34)))
    actual, expected = translate_chain(chain, FROM_PILLOW)[0](picture), chain(picture)
    assert actual.dtype == expected.dtype
    assert levels(actual, expected) <= (255 if expected.dtype == torch.uint8 else 1.1)


@pytest.mark.parametrize("from_pillow", [True, False])
@pytest.mark.parametrize(
    "preset",
    [
        models.ResNet50_Weights.IMAGENET1K_V2.transforms(crop_size=16, resize_size=20),
        models.EfficientNet_B0_Weights.DEFAULT.transforms(crop_size=24, resize_size=19),
        models.detection.SSD300_VGG16_Weights.DEFAULT.transforms(),
        models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(resize_size=20),
        models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(resize_size=None),
    ],
    ids=range(5),
)
def test_the_presets_of_weights(preset, from_pillow):
    image = to_bytes(noise(3, 23, 34) / 2 + 0.25)
    if from_pillow:
        image, (ours, form) = v2.functional.to_pil_image(image), translate_chain(preset, FROM_PILLOW)
        assert (form.container, form.dtype) == ("Tensor", torch.float32)
    else:
        ours = T.Compose([preset])
    assert levels(ours(image), preset(image)) * min(getattr(preset, "std", [1])) <= 1.2


@pytest.mark.parametrize(
    ("chain", "dtype"),
    [
        (v1.Compose([v1.ToPILImage(), v1.Pad(2, 90), v1.Resize(12), v1.ToTensor()]), torch.uint8),
        (v2.Compose([v2.ToImage(), v2.Pad(2, 90), v2.ToDtype(torch.float32, scale=True)]), torch.uint8),
        (v1.Compose([v1.ToTensor(), v1.ToPILImage(), v1.Pad(2, 90), v1.ToTensor()]), torch.uint8),
        (v1.Compose([v1.ToTensor(), v1.Pad(2, 1)]), torch.float32),
    ],
    ids=range(4),
)
def test_chains_from_arrays(chain, dtype):
    image = noise(3, 23, 34)
    array = (to_bytes(image) if dtype == torch.uint8 else image).permute(1, 2, 0).numpy()
    ours, form = translate_chain(chain, Form("array", dtype))
    assert form.dtype == torch.float32 and levels(ours(array), chain(array)) <= 1.1


def test_a_step_that_would_leave_an_array_alone_is_refused():
    with pytest.raises(UntranslatableError, match=r"^Resize is given a NumPy array"):
        translate_chain([v2.Resize(4), v2.ToImage()], Form("array", torch.uint8))


def test_random_order_gives_each_order_equally_often():
    steps = [v2.Pad((1, 0, 0, 0), fill) for fill in (0.25, 0.5, 0.75)]
    rows = translate_for_loader(v2.RandomOrder(steps))(torch.zeros(600, 1, 1, 1), seed=0)[:, 0, 0, :3]
    orders, counts = rows.unique(dim=0, return_counts=True)
    assert len(orders) == 6 and (orders.sum(dim=1) == 1.5).all() and counts.min() > 70


class MyResize(v2.Resize):
    pass


@pytest.mark.parametrize(
    ("steps", "culprit"),
    [
        ([v2.TenCrop(4)], "TenCrop"),
        ([v1.Lambda(abs)], "Lambda"),
        ([MyResize(4)], "MyResize"),
        ([v2.Resize(4, InterpolationMode.LANCZOS)], "Resize"),
        ([v2.Normalize(MEAN, STD)], "Normalize"),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.ColorJitter(0.1)], "ColorJitter"),
        ([v1.RandomApply([v1.ToTensor()])], "ToTensor"),
        (
            [v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64})],
            "ToDtype",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_differ_is_refused_by_name(steps, culprit):
    with pytest.raises(UntranslatableError, match=f"^{culprit} "):
        translate_chain(v2.Compose(steps), FROM_PILLOW)


def test_torchvision_steps_in_our_chain_draw_for_each_sample():
    assert len(np.unique(drawn_matrices(T.Compose([v2.RandomRotation(30)]), 8, 9, 9), axis=0)) == 8
    with pytest.raises(gpuaug.ArgumentError, match="TenCrop"):
        T.Compose([v2.TenCrop(4)])


def test_fills_by_type():
    image, target = torch.zeros(3, 2, 2, dtype=torch.uint8), {"mask": torch.ones(2, 2, dtype=torch.uint8)}
    padded, moved = T.Compose([v2.Pad(1, {tv_tensors.Image: 51, tv_tensors.Mask: 7})])(image, target)
    assert padded[0, 0, 0] == pytest.approx(0.2)
    assert moved["mask"][0, 0] == 7
    assert T.Pad(1, {tv_tensors.Image: 51, "others": 0})(image)[0, 0, 0] == pytest.approx(0.2)


BOX_CHAINS = {
    "resize": [v2.Resize((37, 29)), v2.RandomHorizontalFlip(1), v2.Resize(50)],
    "crop": [v2.CenterCrop((20, 27)), v2.RandomVerticalFlip(1), v2.Pad((3, 1))],
    "sanitize": [v2.CenterCrop(21), v2.SanitizeBoundingBoxes(3, 20), v2.Resize(9)],
    "formats": [
        v2.ConvertBoundingBoxFormat("XYWH"),
        v2.RandomShortestSize(23, 29),
        v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.CXCYWH),
        v2.CenterCrop(15),
    ],
    "clamp": [v2.RandomResize(25, 26), v2.ClampBoundingBoxes(), v2.ScaleJitter((70, 40), (0.9, 0.9))],
    "always clamp": [v2.ClampBoundingBoxes("hard"), v2.ConvertBoundingBoxFormat("xyxy")],
    "never clamp": [v2.ClampBoundingBoxes(None), v2.RandomHorizontalFlip(1)],
    "two turns": [
        v2.RandomRotation((25, 25)),
        v2.RandomAffine((9, 9), scale=(1.3, 1.3)),
        v2.SanitizeBoundingBoxes(),
    ],
}


def box_target(dtype=torch.float32, box_format="XYXY", **options):
    generator = torch.Generator().manual_seed(0)
    corner = torch.rand(40, 2, generator=generator) * torch.tensor([40, 28])
    xyxy = torch.cat([corner, corner + torch.rand(40, 2, generator=generator) * 16], 1)
    boxes = v2.functional.convert_bounding_box_format(xyxy, "XYXY", box_format).to(dtype)
    boxes = tv_tensors.BoundingBoxes(boxes, format=box_format, canvas_size=(36, 48), **options)
    return {"boxes": boxes, "labels": torch.arange(40)}


def assert_same_boxes(steps, target):
    chain, image = v2.Compose(steps), noise(3, 36, 48)
    actual, expected = translate_for_loader(chain)(image, target)[1], chain(image, target)[1]
    assert actual["labels"].tolist() == expected["labels"].tolist()
    for name in ("format", "canvas_size", "clamping_mode"):
        assert getattr(actual["boxes"], name) == getattr(expected["boxes"], name)
    torch.testing.assert_close(actual["boxes"], expected["boxes"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("box_format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("name", BOX_CHAINS)
def test_boxes_and_labels(name, dtype, box_format):
    assert_same_boxes(BOX_CHAINS[name], box_target(dtype, box_format))


@pytest.mark.parametrize("name", ["crop", "two turns", "clamp", "always clamp"])
def test_unclamped_boxes(name):
    assert_same_boxes(BOX_CHAINS[name], box_target(clamping_mode=None))


def test_sanitize_finds_inverted_boxes():
    target = box_target()
    target["boxes"][::3] = target["boxes"][::3][:, [2, 1, 0, 3]]
    assert_same_boxes([v2.RandomHorizontalFlip(1), v2.Resize(50), v2.SanitizeBoundingBoxes()], target)


def box_masks(target):
    left, top, right, bottom = target["boxes"].as_subclass(torch.Tensor).T[..., None, None]
    x, y = torch.arange(48), torch.arange(36)[:, None]
    return tv_tensors.Mask(((x >= left) & (x < right) & (y >= top) & (y < bottom)).to(torch.uint8))


@pytest.mark.parametrize("name", ["resize", "crop", "sanitize", "two turns"])
def test_masks_differ_only_on_their_outlines(name):
    chain, target = v2.Compose(BOX_CHAINS[name]), box_target()
    target["masks"] = box_masks(target)
    actual, expected = (
        run(noise(3, 36, 48), target)[1]["masks"] for run in (translate_for_loader(chain), chain)
    )
    assert type(actual) is tv_tensors.Mask
    assert actual.dtype == expected.dtype
    assert share_differing(actual, expected) <= (0 if name == "crop" else 0.05)
    reach = 7 if name == "resize" else 3  # a pixel of the coarsest step, either way
    for one, other in ((actual, expected), (expected, actual)):
        interior = -nnf.max_pool2d(-nnf.pad(one.float(), [reach // 2] * 4), reach, 1)
        assert (other >= interior).all()


@pytest.mark.parametrize("fill", [0, 9, {tv_tensors.Mask: 255, "others": 0}], ids=str)
def test_semantic_masks_are_padded_as_torchvision_pads_them(fill):
    chain, mask = v2.Pad(2, fill), tv_tensors.Mask(torch.ones(4, 4, dtype=torch.uint8))
    assert torch.equal(translate_for_loader(chain)(noise(3, 4, 4), mask)[1], chain(noise(3, 4, 4), mask)[1])


@pytest.mark.parametrize(
    "steps", [[v2.Pad(1, padding_mode="edge")], [v2.Pad(1, 0), v2.Pad(1, 1)]], ids=["edge", "two"]
)
def test_mask_padding_that_we_cannot_follow_is_refused(steps):
    with pytest.raises(gpuaug.InputError, match="mask_fill"):
        translate_for_loader(v2.Compose(steps))(noise(3, 4, 4), tv_tensors.Mask(torch.ones(4, 4)))


def test_a_datasets_own_chain_moves_only_what_torchvision_moves():
    chain = v2.Compose(BOX_CHAINS["sanitize"])
    raw = {"keypoints": [[0] * 51] * 40, "area": [1.0] * 40, "bbox": [[0, 0, 1, 1]] * 40}
    recipe, plan = Recipe.of(translate_for_loader(chain), Options()), Plan(np.array([[48, 36]]))
    recipe.plan(plan, draws_for([0], 0))
    (sample,) = carry(Table.of([{1: {**box_target(), **raw}}]), plan, recipe.options, ["a"], False).rows()
    assert {key: sample[1][key] for key in raw} == raw
    assert sample[1]["labels"].tolist() == chain(noise(3, 36, 48), box_target())[1]["labels"].tolist()


def posed_target():
    boxes = tv_tensors.BoundingBoxes([[1.0, 1, 4, 4], [20, 14, 30, 24]], format="XYXY", canvas_size=(36, 48))
    points = tv_tensors.KeyPoints([[[2.0, 3], [3, 2]], [[22, 20], [28, 15]]], canvas_size=(36, 48))
    loose = tv_tensors.KeyPoints([[5.0, 6], [7, 8], [30, 20]], canvas_size=(36, 48))
    return {"boxes": boxes, "labels": torch.tensor([3, 4]), "keypoints": points, "loose": loose}


class Posed(torch.utils.data.Dataset):
    def __init__(self, chain):
        self.chain = chain

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.chain(tv_tensors.Image(noise(3, 36, 48)), posed_target())


@pytest.mark.parametrize("way", ["transform=", "only the import"])
def test_sanitizing_boxes_keeps_torchvisions_keypoints(way):
    steps = [v2.RandomHorizontalFlip(1), v2.CenterCrop(24), v2.Resize(30), v2.RandomVerticalFlip(1)]
    chain = v2.Compose([*steps, v2.RandomRotation((10, 10)), v2.SanitizeBoundingBoxes()])
    dataset, given = (Posed(chain), None) if way == "only the import" else (Posed(lambda *item: item), chain)
    loader = gpuaug.DataLoader(dataset, transform=given, collate_fn=list, strict=True, device="cpu")
    ((_, moved),), expected = next(iter(loader)), Posed(chain)[0][1]
    assert (len(expected["boxes"]), len(expected["keypoints"])) == (1, 2)
    for key, value in expected.items():
        assert type(moved[key]) is type(value)
        torch.testing.assert_close(moved[key], value, atol=1e-3, rtol=0)
