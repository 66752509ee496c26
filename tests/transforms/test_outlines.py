"""Polygons and rotated boxes, against the pixels that were painted with them and against other libraries."""

import numpy as np
import pytest
import torch
from matplotlib.path import Path
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

import gpuaug
from gpuaug import presets, targets
from gpuaug import transforms as T
from tests.transforms.helpers import bounds_of

SIZE = (80, 100)
CHAINS = {
    "flip": [T.RandomHorizontalFlip(1), T.RandomVerticalFlip()],
    "crop": [T.RandomResizedCrop(64, (0.3, 1))],
    "turn": [T.RandomRotate(180), T.RandomCrop(60)],
    "perspective": [T.RandomPerspective(0.5, 1, "bilinear")],
    "mosaic": [T.Mosaic(96, scale=(0.8, 1.3), degrees=40, shear=10, perspective=0.002)],
    "cutmix": [T.Mosaic(96, scale=(0.5, 0.7)), T.DetectionCutMix()],
}
every_chain = pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)


def inside(rings, height, width, stride=1):
    centres = (np.indices((height, width))[::-1].reshape(2, -1).T + 0.5) * stride
    hits = [Path(np.asarray(ring)).contains_points(centres) for ring in rings]
    return torch.from_numpy(np.any([np.zeros(len(centres), bool), *hits], axis=0).reshape(height, width))


def star(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 10, endpoint=False) + rng.random()
    reach = np.tile([rng.uniform(24, 32), 12], 5)[:, None]
    return rng.uniform(35, 48, 2) + reach * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def corners_of(boxes):
    return box_convert(boxes.float(), "cxcywhr", "xyxyxyxy").view(-1, 4, 2)


def painted(rings):
    """Each image is white inside its one object."""
    return torch.stack([inside([ring], *SIZE).float().expand(3, -1, -1) for ring in rings])


def stars(count=6):
    rings = [star(seed) for seed in range(count)]
    boxes = [torch.tensor([[*ring.min(0), *ring.max(0)]]) for ring in rings]
    given = [
        {"boxes": b, "polygons": [r], "labels": [n]}
        for n, (b, r) in enumerate(zip(boxes, rings, strict=True))
    ]
    return painted(rings), given


def assert_covers(image, mask):
    """They differ only where the picture is blurred, or in the few pixels of a step on an edge."""
    assert ((image[0] > 0.95) & ~mask).sum() + ((image[0] < 0.05) & mask).sum() <= 4 + 0.01 * mask.sum()


@every_chain
def test_polygons_and_their_masks_follow_the_pixels(steps):
    images, given = stars()
    moved, listed = T.Compose(steps, tight_boxes=True)(images, given, seed=1)
    _, drawn = T.Compose(steps, tight_boxes=True, draw_polygons="masks")(images, given, seed=1)
    for image, target, with_masks in zip(moved, listed, drawn, strict=True):
        masks = with_masks["masks"].bool()
        assert "polygons" not in with_masks and len(masks) == len(target["labels"]) == len(target["polygons"])
        assert_covers(image, masks.any(0))
        for rings, mask, box in zip(target["polygons"], masks, target["boxes"], strict=True):
            assert (inside(rings, *mask.shape) != mask).sum() <= 1
            points = torch.cat(rings)
            torch.testing.assert_close(torch.cat([points.amin(0), points.amax(0)]), box, atol=1e-3, rtol=0)
    assert sum(len(target["labels"]) for target in listed) >= 6


def test_a_map_of_ids_at_a_fraction_has_the_smallest_on_top():
    small, large, apart = (
        [40, 30, 60, 30, 60, 50, 40, 50],
        star(0),
        [[[0, 0], [9, 0], [0, 9]], [90, 70, 99, 70, 99, 79]],
    )
    given = [{"polygons": [small, large, apart]}, {"polygons": []}]
    chain = T.Compose([T.RandomHorizontalFlip(0)], draw_polygons="instance_map", mask_stride=4)
    _, (first, second) = chain(torch.zeros(2, 3, *SIZE), given)
    expected = torch.zeros(20, 25, dtype=torch.int32)
    for number, rings in ((2, [large]), (1, [small]), (3, apart)):
        expected[inside([np.reshape(ring, (-1, 2)) - 1e-3 for ring in rings], 20, 25, 4)] = number
    assert (first["instance_map"] != expected).sum() <= 2 and first["instance_map"].unique().tolist() == [
        0,
        1,
        2,
        3,
    ]
    assert second["instance_map"].shape == (20, 25) and not second["instance_map"].any()


def test_a_hollow_shape_round_a_corner_keeps_a_tight_box():
    hook = [(10, 5), (60, 5), (60, 10), (15, 10), (15, 50), (45, 50), (45, 55), (10, 55)]
    given = {"boxes": [[10, 5, 60, 55]], "polygons": [hook]}
    _, moved = T.Compose([T.CenterCrop((40, 40))], tight_boxes=True)(torch.zeros(3, *SIZE), given)
    assert moved["boxes"].tolist() == [[0, 30, 15, 35]]


def test_boxes_can_follow_a_thin_mask_and_empty_objects_go():
    masks = torch.zeros(2, 100, 100, dtype=torch.uint8)
    masks[0] = torch.ones(100, 100).triu(-2).tril(2)
    masks[1, :3, :3] = masks[1, -3:, :3] = 1
    given = {"boxes": [[0, 0, 100, 100], [0, 0, 100, 100]], "masks": masks, "labels": [4, 5]}
    _, moved = T.Compose([T.RandomRotate((45, 45))], tight_boxes=True)(torch.zeros(3, 100, 100), given)
    assert moved["labels"].tolist() == [4]
    assert (moved["boxes"][0] - bounds_of(moved["masks"][0])).abs().max() <= 1
    assert (moved["boxes"][0, 2:] - moved["boxes"][0, :2]).min() < 5


@pytest.mark.parametrize("source", ["mirror", "batch"])
def test_copy_paste_brings_pixels_and_targets(source):
    rings = [star(seed) * 0.4 + (60 * (seed % 2), 10 * seed) for seed in range(4)]
    given = [{"polygons": [ring], "labels": [n]} for n, ring in enumerate(rings)]
    chain = T.Compose([T.RandomVerticalFlip(), T.CopyPaste(1, source)], draw_polygons="masks")
    images, moved = chain(painted(rings), given, seed=0)
    for image, target in zip(images, moved, strict=True):
        assert ((image[0] > 0.5) != target["masks"].bool().any(0)).sum() <= 1  # a centre may be on an edge
    assert sum(len(target["labels"]) for target in moved) >= 7
    assert all(len(t["labels"]) == 1 for t in T.CopyPaste(0, source)(painted(rings), given)[1])
    with pytest.raises(gpuaug.InputError, match="polygons"):
        T.CopyPaste()(painted(rings), [{"boxes": [[0, 0, 9, 9]]}] * 4)


ROTATED = torch.tensor([[50.0, 40, 50, 16, angle] for angle in (0, 30, -60, 75, 89, -20)])


@every_chain
def test_rotated_boxes_follow_the_pixels(steps):
    given = [{"rotated_boxes": box[None], "labels": [n]} for n, box in enumerate(ROTATED)]
    for image, target in zip(*T.Compose(steps)(painted(corners_of(ROTATED)), given, seed=2), strict=True):
        boxes, white = target["rotated_boxes"], image[0] > 0.9
        covered = inside(corners_of(boxes + torch.tensor([0, 0, 1.5, 1.5, 0])), *white.shape)
        assert (white & ~covered).sum() <= 2 and len(boxes) == len(target["labels"])
        assert inside(corners_of(boxes), *white.shape).sum() <= 2 * (image[0] > 0.1).sum()
        assert ((boxes[:, :2] >= -1e-3) & (boxes[:, :2] <= white.shape[1] + 1e-3)).all()


@pytest.mark.parametrize("format", ["CXCYWHR", "XYWHR", "XYXYXYXY"])
def test_torchvisions_rotated_boxes_move_as_its_own_do(format):
    boxes = tv_tensors.BoundingBoxes(ROTATED, format="CXCYWHR", canvas_size=SIZE, clamping_mode=None)
    boxes = v2.functional.convert_bounding_box_format(boxes, new_format=tv_tensors.BoundingBoxFormat[format])
    steps = [v2.RandomHorizontalFlip(1), v2.RandomRotation((25, 25)), v2.Pad(3)]
    _, expected = v2.Compose(steps)(image := torch.zeros(3, *SIZE), boxes)
    _, moved = T.Compose(steps)(image, {"boxes": boxes})
    assert (moved["boxes"].format.name, moved["boxes"].canvas_size) == (format, (86, 106))
    ours, theirs = (
        box_convert(b.as_subclass(torch.Tensor), format.lower(), "xyxyxyxy")
        for b in (moved["boxes"], expected)
    )
    assert torch.cdist(ours.view(-1, 4, 2), theirs.view(-1, 4, 2)).amin(2).max() < 0.1


@pytest.mark.parametrize(
    "steps", [[T.Letterbox(64)], [T.Letterbox(160), T.RandomRotate(20), T.RandomVerticalFlip(1)]]
)
def test_results_can_be_mapped_back(steps):
    mask = inside([star(1)], *SIZE).byte()
    given = {"rotated_boxes": ROTATED[1:3], "keypoints": [[[30, 40, 2], [0, 0, 0]]] * 2, "mask": mask}
    chain = T.Compose(steps, record_geometry=True, keypoint_pairs=(), mask_fill=0)
    _, moved = chain(torch.zeros(3, *SIZE), given, seed=0)
    restored = targets.restore_rotated_boxes(moved["rotated_boxes"], moved)
    torch.testing.assert_close(restored, ROTATED[1:3], atol=0.3, rtol=0)
    assert targets.restore_keypoints(moved["keypoints"], moved, ()).round().tolist() == given["keypoints"]
    halved = torch.nn.functional.avg_pool2d(moved["mask"][None].float(), 2)[0]
    for masks, stride in ((moved["mask"], 1), (halved, 2)):
        assert ((targets.restore_masks(masks, moved, stride) > 0.5) != mask).sum() < 0.1 * mask.sum()


@pytest.mark.parametrize(
    "polygons", [[[1, 2, 3, 4, 5, 6, 7]], [{"counts": "a"}], [[[1, 2], [3, 4], [np.nan, 1]]], [5]]
)
def test_wrong_polygons_are_refused_with_their_sample(polygons):
    with pytest.raises(gpuaug.InputError, match="sample 0: 'polygons' must hold"):
        T.RandomHorizontalFlip()(torch.zeros(3, 9, 9), {"polygons": polygons})


def test_the_yolo_preset_turns_before_it_cuts_its_window():
    images = torch.ones(64, 3, 48, 64)
    before = presets.yolo(64, degrees=45, hsv_v=0)(images, seed=0)
    after = T.Compose([presets.yolo(64, hsv_v=0), T.RandomRotate(45, fill=114)])(images, seed=0)
    assert (before < 0.5).float().mean() < (after < 0.5).float().mean() - 0.02


def flipped(target, *steps, **options):
    chain = T.Compose([T.RandomHorizontalFlip(1), *steps], **options)
    return chain([torch.zeros(3, *SIZE)], [target])[1][0]


def test_opencvs_contours_are_polygons():
    contour = np.array([[[10, 10]], [[10, 30]], [[30, 30]]])
    for shape in (contour, [contour]):
        assert flipped({"polygons": [shape]})["polygons"][0][0].tolist() == [[90, 10], [90, 30], [70, 30]]


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        ({"polygons": np.array([[10, 10], [10, 30], [30, 30]])}, {}, "these are points"),
        ({"rotated_boxes": [[10, 10, 50, 10, 10, 30, 50, 30]]}, {}, "go round the box"),
        ({"boxes": [[1, 1, 9, 9]], "poly": [[1, 1, 9, 1, 9, 9]]}, {}, "'poly' looks like.*kinds="),
        ({"boxes": [[1, 1, 9, 9]], "poly": [[1, 1, 9, 1, 9, 9]]}, {"per_box": ["poly"]}, "would not move"),
        ({"objects": {"bbox": [[5, 5, 9, 9]]}}, {}, 'box_format="xywh"'),
        (
            {"objects": {"bbox": [[5, 5, 9, 9]], "pose": [[[6, 6, 2]]]}},
            {"box_format": "xywh"},
            "'pose' looks",
        ),
    ],
)
def test_shapes_that_would_go_astray_are_refused(target, options, reason):
    with pytest.raises(gpuaug.InputError, match=reason):
        flipped(target, **options)


@pytest.mark.parametrize(
    "target", [{"rotated_boxes": [[0.9, 0.5, 0.3, 0.2, 30]]}, {"keypoints": [[[0.1, 0.2, 2]]]}]
)
def test_other_normalised_shapes_are_refused_too(target):
    with pytest.raises(gpuaug.InputError, match="between 0 and 1"):
        flipped(target)


def test_converting_normalised_boxes_gives_pixels():
    moved = flipped(
        {"boxes": [[0.25, 0.5, 0.5, 0.5]]}, T.ConvertBoundingBoxFormat("XYXY"), box_format="cxcywhn"
    )
    assert moved["boxes"].tolist() == [[50, 20, 100, 60]]


def test_values_that_are_only_named_like_shapes_pass():
    extras = {"keypoints_visible": [[1, 0, 1]], "polygon_area": [4.5], "outline": 3}
    moved = flipped({"boxes": [[1, 1, 9, 9]], **extras}, per_box=["keypoints_visible", "polygon_area"])
    assert {key: moved[key] for key in extras} == extras
