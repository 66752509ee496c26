"""Further images, maps, flow and clips, against references that know nothing of the plan."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d, grid_sample, pad
from torchvision import tv_tensors

import gpuaug
from gpuaug import transforms as T
from gpuaug.errors import ArgumentError, InputError

GEOMETRY = [
    T.RandomCrop(32, pad_if_needed=True),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomRotate(180),
    T.RandomResizedCrop((40, 56), scale=(0.6, 1)),
    T.RandomPerspective(0.3, p=0.7),
    T.Pad((4, 2, 6, 8)),
    T.Letterbox(48),
    T.Resize((43, 51)),
]


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def centres(height, width):
    return torch.stack(torch.meshgrid(torch.arange(width) + 0.5, torch.arange(height) + 0.5, indexing="xy"))


def random_chain(seed):
    return [GEOMETRY[step] for step in np.random.default_rng(seed).choice(len(GEOMETRY), 3)]


def mark(ratio):
    """A soft spot at (30, 22) of a 64x48 image."""
    offset = centres(int(48 * ratio), int(64 * ratio)) / ratio - torch.tensor([30, 22]).view(2, 1, 1)
    return (-offset.square().sum(0, keepdim=True) / 12).exp()


def spot(picture):
    """The centre of its brightness, in shares of its size."""
    plane = picture.nan_to_num(0).reshape(-1, *picture.shape[-2:]).sum(0)
    return (centres(*plane.shape) * plane).sum((1, 2)) / plane.sum() / torch.tensor(plane.shape[::-1])


@pytest.mark.parametrize("backend", ["fused", "kornia"])
def test_a_mark_lands_on_one_spot_in_every_picture(backend):
    kinds = {"large": "image", "small": "image", "depth": "map", "heat": "map", "clip": "clip"}
    target = {"large": mark(3), "small": mark(0.5), "depth": mark(0.5)[0], "heat": mark(2).repeat(2, 1, 1)}
    target |= {"clip": mark(1).expand(2, 3, -1, -1), "keypoints": torch.tensor([[30.0, 22]])}
    checked = 0
    for seed in range(12):
        chain = T.Compose(random_chain(seed), kinds=kinds, keypoint_pairs=(), backend=backend)
        images, moved = chain([mark(1)] * 2, [target] * 2, seed=seed)
        for image, own in zip(images, moved, strict=True):
            size = torch.tensor(image.shape[:0:-1])
            assert own["large"].shape[1:] == (3 * size[1], 3 * size[0])
            if ((own["keypoints"][0] > 9) & (own["keypoints"][0] < size - 9)).all():
                checked += 1
                assert (spot(image) * size - own["keypoints"][0]).abs().max() < 0.4
                for key in kinds:
                    assert ((spot(own[key]) - spot(image)) * size).abs().max() < 0.15, (seed, key)
    assert checked > 12


def test_crops_of_a_pair_are_exact():
    small = noise(6, 3, 48, 64)
    chain = T.Compose(
        [
            T.RandomCrop(40, padding=3, padding_mode="symmetric"),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.RandomRotate((90, 90))]),
            T.CoarseDropout(),
            T.Normalize([0.5], [0.2]),
            T.CutMix(),
        ],
        kinds={1: "image"},
    )
    small, large = chain(small, small.repeat_interleave(4, 2).repeat_interleave(4, 3), seed=0)
    assert large.shape == (6, 3, 160, 160)
    assert torch.equal(large, small.repeat_interleave(4, 2).repeat_interleave(4, 3))


CHAINS = {
    "colour": [T.RandomResizedCrop(24), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandomEqualize()],
    "effects": [T.RandomApply([T.GaussianBlur(5)]), T.RandomErasing(value="random"), T.GaussianNoise()],
    "policies": [T.RandAugment(), T.AugMix()],
    "mixers": [T.Mosaic(32), T.DetectionMixUp()],
    "kornia": [K.RandomElasticTransform(p=0.7), K.RandomAffine(20), K.RandomPlanckianJitter()],
    "views": [T.RandomRotate(20), T.Views([T.RandomCrop(16), T.RandomResizedCrop(8), T.RandomCrop(16)])],
}


@pytest.mark.parametrize("name", CHAINS)
def test_each_frame_and_image_gets_what_it_would_get_alone(name):
    frames = (noise(4, 3, 3, 32, 40) * 255).byte()
    others = noise(4, 3, 32, 40, seed=1)
    chain = T.Compose(CHAINS[name], kinds={1: "image"})

    def views(result):
        return result if name == "views" else [result]

    clips, moved = chain(frames, others, seed=3)
    for frame in range(3):
        for clip, alone in zip(views(clips), views(chain(frames[:, frame], seed=3)), strict=True):
            assert clip.is_contiguous()
            torch.testing.assert_close(clip[:, frame], alone)
    torch.testing.assert_close(moved, chain(others, seed=3))


@pytest.mark.parametrize(
    ("steps", "bands"),
    [
        ([T.RandomRotate(9), T.RandomAutocontrast(1), T.RandomEqualize(1)], 3),
        ([T.Pad(2, fill=200), T.ElasticTransform(fill=200)], 3),
        ([T.CenterCrop(20), T.GaussianBlur(3)], 5),
        ([T.RandomGridDistortion(), T.MixUp()], 5),
    ],
)
def test_deep_pictures_beside_bytes_get_what_they_would_get_alone(steps, bands):
    photos, deep = (noise(2, 3, 16, 24) * 255).byte(), (noise(2, bands, 16, 24) * 4095).to(torch.uint16)
    chain = T.Compose(steps, kinds={1: "image"})
    alone = chain(photos, seed=0), chain(deep, seed=0)
    torch.testing.assert_close(chain(photos, deep, seed=0), alone)
    torch.testing.assert_close(chain(deep, photos, seed=0), alone[::-1])
    torch.testing.assert_close(chain(torch.stack([deep, deep], 1), seed=0)[:, 1], alone[1])


def test_kornia_erases_the_same_place_at_any_resolution():
    chain = T.Compose([K.RandomErasing(p=0.7)], kinds={1: "image"})
    small, large = chain(torch.ones(6, 1, 40, 40), torch.ones(6, 1, 120, 120), seed=0)
    assert (small == 0).sum() > 500 and (avg_pool2d(large, 3) - small).abs().mean() < 0.02
    with pytest.raises(InputError, match="one ratio"):
        chain([torch.ones(1, 8, 8)] * 8, [torch.ones(1, side, side) for side in (16, 24) * 4], seed=0)


def test_a_second_image_may_have_other_channels():
    grey, colour = noise(2, 1, 24, 32), noise(2, 3, 24, 32)
    chain = T.Compose([T.RandomRotate(30)], kinds={1: "image"})
    torch.testing.assert_close(chain(grey, colour, seed=0), (chain(grey, seed=0), chain(colour, seed=0)))


def test_half_of_an_odd_size_is_flipped_whole_and_cropped_to_one_size():
    images, maps = [noise(3, 37, 50), noise(3, 45, 41)], [noise(18, 25), noise(23, 20)]
    _, flipped = T.Compose([T.RandomHorizontalFlip(1)], kinds={1: "map"})(images, maps)
    assert all(torch.equal(new, old.flip(-1)) for new, old in zip(flipped, maps, strict=True))
    _, cropped = T.Compose([T.RandomCrop(30)], kinds={1: "map"})(images, maps)
    assert [each.shape for each in cropped] == [(15, 15)] * 2


def test_a_map_keeps_its_values_and_skips_the_colour_steps():
    ramp = torch.arange(4096).view(1, 64, 64) - 100
    steps = [T.RandomVerticalFlip(1), T.ColorJitter(0.5), T.RandomErasing(1), T.Pad(1)]
    _, moved = T.Compose(steps, kinds={1: "map"}, dtype=torch.uint8)(noise(1, 3, 64, 64), ramp)
    assert torch.equal(moved[:, 1:-1, 1:-1], ramp.flip(1).float())
    assert moved.isnan().sum() == 66**2 - 64**2


@pytest.mark.parametrize("backend", ["fused", "kornia"])
@pytest.mark.parametrize("invalid", [None, 0, -3.4028235e38, float("inf")])
def test_invalid_pixels_never_blend(backend, invalid):
    is_valid = noise(2, 48, 64) > 0.1
    depth = torch.where(is_valid, 1000 + noise(2, 48, 64, seed=1), torch.tensor(np.float32(invalid)))
    named = {} if invalid is None else {"depth": invalid}
    for seed in range(6):
        chain = T.Compose(random_chain(seed), kinds={"depth": "map"}, invalid=named, backend=backend)
        targets = [{"depth": own, "mask": mask} for own, mask in zip(depth, is_valid, strict=True)]
        for own in chain(noise(2, 3, 48, 64), targets, seed=seed)[1]:
            assert torch.equal(
                ~own["depth"].isnan() if invalid is None else own["depth"] != invalid, own["mask"]
            )
            assert (own["depth"][own["mask"]] - 1000.5).abs().max() < 0.501


def texture(points):
    x, y = points
    return torch.stack([(x / 5).sin(), (y / 4).cos(), ((x + y) / 7).sin()]) * 0.4 + 0.5


@pytest.mark.parametrize("ratio", [1, 2])
def test_flow_warps_the_second_frame_onto_the_first(ratio):
    def flow_at(points):
        return torch.stack([3 + points[1] / 30, -2 + points[0] / 40])

    grid = centres(48, 64)
    target = {"next": texture(grid), "flow": flow_at(centres(48 * ratio, 64 * ratio) / ratio) * ratio}
    mirrored = [T.Pad(8, padding_mode="symmetric"), T.RandomRotate(90)]
    for seed, steps in enumerate([*map(random_chain, range(10)), [T.Mosaic(96)], mirrored]):
        chain = T.Compose(steps, kinds={"next": "image", "flow": "flow"})
        images, moved = chain([texture(grid + flow_at(grid))] * 2, [target] * 2, seed=seed)
        for first, own in zip(images, moved, strict=True):
            flow = avg_pool2d(own["flow"], ratio) / ratio
            ends = (centres(*first.shape[1:]) + flow).permute(1, 2, 0) / torch.tensor(first.shape[:0:-1])
            inside = avg_pool2d(pad(flow[:1], [2] * 4, value=torch.nan), 5, 1)  # NaN near any picture's rim
            second = torch.cat([own["next"], inside])[None]
            warped = grid_sample(second, ends[None].nan_to_num(9) * 2 - 1, align_corners=False)[0]
            shows = ((ends > 0) & (ends < 1)).all(-1) & (warped[3] + inside[0]).isfinite()
            error = (warped[:3] - first).abs().amax(0)[shows]
            # Vectors that cross a seam end in another piece.
            assert shows.sum() > 150 and error.quantile(0.7 if seed > 9 else 1) < 0.02, seed


def test_invalid_flow_stays_invalid_under_a_mirror():
    flow = torch.tensor([2.0, 5]).view(2, 1, 1).repeat(1, 8, 8)
    flow[:, 0, 0] = 5
    chain = T.Compose([T.RandomHorizontalFlip(1)], kinds={1: "flow"}, invalid={1: 5})
    _, moved = chain(noise(3, 8, 8), flow)
    assert moved[:, 0, -1].tolist() == [5, 5] and moved[:, 0, 0].tolist() == [-2, 5]


def test_a_picture_that_leaves_the_canvas_is_all_invalid():
    chain = T.Compose([T.Pad((20, 0, -20, 0))], kinds={"depth": "map", "flow": "flow"})
    _, moved = chain(noise(3, 16, 16), {"depth": noise(16, 16), "flow": noise(2, 16, 16)})
    assert moved["depth"].isnan().all() and moved["flow"].isnan().all()


def test_views_and_blends_take_the_other_pictures_along():
    small = noise(4, 1, 16, 16)
    target = [{"large": own.repeat_interleave(2, 1).repeat_interleave(2, 2), "depth": own} for own in small]
    kinds = {"large": "image", "depth": "map"}
    views = T.Compose([T.Views([T.RandomCrop(8), T.RandomCrop(4), T.RandomCrop(8)])], kinds=kinds)
    for view, moved in zip(*views(small, target), strict=True):
        assert torch.equal(view, torch.stack([own["large"][:, ::2, ::2] for own in moved]))
        assert torch.equal(view, torch.stack([own["depth"] for own in moved]))
    target = [{"large": own["large"], "label": label} for label, own in enumerate(target)]
    clips, moved = T.Compose([T.MixUp(num_classes=4)], kinds=kinds)(small[:, None], target)
    for clip, own in zip(clips, moved, strict=True):
        torch.testing.assert_close(own["large"][:, ::2, ::2], clip[0])
        torch.testing.assert_close(torch.tensordot(own["label"], small, 1), clip[0])


def moving_square(frames=3):
    clip, targets = torch.zeros(frames, 1, 48, 64), []
    for frame in range(frames):
        left = 4 + 22 * frame
        clip[frame, :, 14:34, left : left + 12] = 1
        box, masks = torch.tensor([[left, 14.0, left + 12, 34]]), clip[frame].byte()
        targets.append({"boxes": box, "labels": torch.tensor([frame]), "masks": masks})
    return clip, targets


@pytest.mark.parametrize("step", [T.RandomCrop(32), T.Mosaic(64)], ids=["crop", "mosaic"])
def test_each_frame_has_its_own_objects(step):
    clip, dicts = moving_square()
    clips, given = torch.stack([clip, clip.flip(0)]), [dicts, dicts[::-1]]
    chain = T.Compose([step, T.RandomHorizontalFlip()])
    _, as_dicts = chain(clips, given, seed=1)
    stacked = [{key: torch.stack([each[key] for each in own]) for key in own[0]} for own in given]
    _, as_lists = chain(clips, stacked, seed=1)
    for frame in range(3):
        _, alone = chain(clips[:, frame], [own[frame] for own in given], seed=1)
        torch.testing.assert_close([own[frame] for own in as_dicts], alone)
        torch.testing.assert_close([{key: own[key][frame] for key in own} for own in as_lists], alone)
    assert len({len(frame["boxes"]) for own in as_dicts for frame in own}) > 1


def test_a_video_is_one_sample():
    video = tv_tensors.Video(noise(3, 32, 32).expand(5, -1, -1, -1))
    steps = [T.RandomResizedCrop(16), T.ColorJitter(0.5, 0.5)]
    result = T.Compose(steps)(video, seed=0)
    assert type(result) is tv_tensors.Video and result.shape == (5, 3, 16, 16)
    assert torch.equal(result[0], result[4])
    assert torch.equal(T.Compose(steps, kinds={0: "clip"})([*video.data], seed=0), result)


@pytest.mark.parametrize(
    "target",
    [
        noise(3, 192, 256),
        noise(24, 32),
        noise(2, 12, 16).numpy(),
        noise(96, 128, 3),
        {"depth": noise(20, 20)},
    ],
)
def test_an_undeclared_picture_raises(target):
    with pytest.raises(InputError, match=r"a map, flow or a second image.*kinds="):
        T.RandomHorizontalFlip()(noise(3, 48, 64), target)
    T.ColorJitter(0.3)(noise(3, 48, 64), target)


def test_the_new_kinds_are_not_keys():
    target = {"image": "a.jpg", "map": "Paris", "flow": 3, "clip": 7}
    assert T.RandomHorizontalFlip()(noise(3, 48, 64), target)[1] == target


class Unseeded(T.GeometricTransform):
    turns = iter(range(1, 99))

    def matrix(self, width, height, draws):
        return gpuaug.transforms.affine_matrix(angle=np.full(len(width), next(self.turns)))


@pytest.mark.parametrize(
    ("step", "kind", "shape", "message"),
    [
        (T.MixUp(), "map", (24, 32), "MixUp cannot mix samples that have a map"),
        (T.DetectionMixUp(), "flow", (2, 24, 32), "DetectionMixUp cannot mix samples that have flow"),
        (K.RandomThinPlateSpline(), "flow", (2, 24, 32), "RandomThinPlateSpline .* flow"),
        (T.RandomLensDistortion(), "flow", (2, 24, 32), "RandomLensDistortion .* flow"),
        (T.RandomLensDistortion(), "map", (12, 16), "RandomLensDistortion works in"),
        (K.RandomElasticTransform(), "image", (3, 48, 64), "RandomElasticTransform works in"),
        (K.RandomAffine(9, padding_mode="reflection"), "image", (3, 48, 64), "RandomAffine works in"),
        (lambda images: images.roll(3, -1), "image", (3, 48, 64), "moves pixels"),
        (Unseeded(), "image", (3, 48, 64), "from its `draws`"),
        (T.RandomCrop(8), "image", (3, 32, 24), "proportions"),
        (T.RandomCrop(8), "map", (24, 32, 1), "proportions"),
        (T.RandomCrop(8), "flow", (24, 32, 2), r"\(2, H, W\)"),
    ],
)
def test_what_cannot_be_right_raises_by_name(step, kind, shape, message):
    with pytest.raises(InputError, match=message):
        T.Compose([step], kinds={1: kind})(noise(2, 3, 24, 32), noise(2, *shape))


def test_bad_clips_and_settings_raise():
    clip, dicts = moving_square()
    flip = T.Compose([T.RandomHorizontalFlip()], kinds={0: "clip"})
    with pytest.raises(InputError, match="a clip of 3 frames in sample 0 and a clip of 2 frames in sample 1"):
        flip([clip, clip[:2]])
    with pytest.raises(InputError, match="is 24x32, but its clip's first frame is 48x64"):
        flip([clip[0], clip[1, :, ::2, ::2]])
    with pytest.raises(InputError, match="each of the clip's 3 frames"):
        flip(clip, {"boxes": torch.ones(2, 1, 4)})
    with pytest.raises(InputError, match="has one a frame"):
        T.RandomIoUCrop()(clip[None], [dicts])
    with pytest.raises(ArgumentError, match="invalid must give"):
        T.Compose([], invalid={"depth": 0})
