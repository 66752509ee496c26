"""Several images in one call of another library's chain, against what that library gives."""

from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from gpuaug.pipeline import pictures

A = pytest.importorskip("albumentations")


def photo(seed, size=(160, 120)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize(size)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = [str(tmp_path_factory.mktemp("photos") / "a.jpg") for _ in range(5)]
    for seed, path in enumerate(paths):
        photo(seed).save(path, subsampling=0)
    return paths


class Calls(torch.utils.data.Dataset):
    def __init__(self, files, chain, call):
        self.files, self.chain, self.call = files, chain, call

    def __len__(self):
        return len(self.files) - 1

    def __getitem__(self, index):
        return self.call(self.chain, *self.files[index : index + 2])


def batches(dataset, **options):
    """Ours, torch's, and whether ours was taken over."""
    loader = gpuaug.DataLoader(dataset, 4, **options)
    with mock.patch.object(pictures, "with_images", wraps=pictures.with_images) as spy:
        (ours,), (theirs,) = loader, torch.utils.data.DataLoader(dataset, 4)
    return ours, theirs, spy.called


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0, check_device=False)


def opened(path):
    return Image.open(path).convert("RGB")


def v2_pair(chain, first, second):
    return chain(opened(first), opened(second))


def v2_dict(chain, first, second):
    images = [tv_tensors.Image(opened(path)) for path in (first, second)]
    return chain({"left": images[0], "right": images[1], "mask": tv_tensors.Mask(torch.ones(120, 160))})


FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.5] * 3)]


@pytest.mark.parametrize(("call", "workers"), [(v2_pair, 0), (v2_pair, 1), (v2_dict, 0)])
def test_v2_with_two_images(files, call, workers):
    chain = v2.Compose([v2.Resize(48), v2.RandomHorizontalFlip(1), v2.ColorJitter((0.7, 0.7)), *FLOATS])
    ours, theirs, is_ours = batches(Calls(files, chain, call), num_workers=workers)
    assert is_ours
    assert_close(ours, theirs)


def test_v2_gives_both_one_draw(files):
    chain = v2.Compose([v2.RandomResizedCrop(32), v2.ColorJitter(0.5, 0.5, 0.5), *FLOATS])
    (first, second), _, is_ours = batches(Calls(files[:1] * 5, chain, v2_pair))
    assert is_ours and torch.equal(first, second) and not torch.equal(first[0], first[1])


def v2_unequal(chain, first, second):
    return chain(opened(first), opened(second).resize((320, 240)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("steps", "call"),
    [
        (FLOATS, v2_unequal),  # v2 resizes both to one size
        ([v2.ToTensor(), v2.Normalize([0.5] * 3, [0.5] * 3)], v2_pair),  # it normalises only the first
    ],
)
def test_v2_keeps_its_own_rules_for_a_second_image(files, steps, call):
    assert_close(*batches(Calls(files, v2.Compose([v2.Resize(48), *steps]), call))[:2])


def by_keyword(**options):
    steps = [A.Resize(60, 80), A.HorizontalFlip(p=1), A.RandomGamma((120, 120), p=1)]
    return A.Compose([*steps, A.Normalize(0.5, 0.5), A.ToTensorV2()], **options)


def arrays(*paths):
    return [np.array(opened(path)) for path in paths]


def a_pair(chain, *paths):
    first, second = arrays(*paths)
    return chain(image=first, right=second, mask=np.ones((120, 160), np.uint8))


def a_pair_by_opencv(chain, first, second):
    import cv2

    return chain(image=cv2.imread(first), right=cv2.imread(second))


def a_clip(chain, *paths):
    return chain(images=np.stack(arrays(*paths, paths[0])))


def a_list_of_files(chain, *paths):
    import cv2

    return torch.stack(chain(images=[cv2.imread(path) for path in paths])["images"])


def a_touched_clip(chain, *paths):
    return a_clip(chain, *paths)["images"].numpy()


@pytest.mark.parametrize("call", [a_pair, a_clip])
def test_albumentations_as_the_transform(files, call):
    chain = by_keyword(additional_targets={"right": "image"})
    (ours,) = gpuaug.DataLoader(Calls(files, dict, call), 4, transform=chain)
    assert_close(ours, next(iter(torch.utils.data.DataLoader(Calls(files, chain, call), 4))))


@pytest.mark.parametrize("call", [a_pair, a_pair_by_opencv, a_clip, a_list_of_files, a_touched_clip])
def test_albumentations_with_one_import(files, call):
    ours, theirs, is_ours = batches(Calls(files, by_keyword(additional_targets={"right": "image"}), call))
    assert is_ours == (call is not a_touched_clip)
    assert_close(ours, theirs)


def test_an_undeclared_second_file_is_told_what_to_declare(paths):
    items = [(gpuaug.read(paths[0]), gpuaug.read(paths[1]))]
    with pytest.raises(gpuaug.InputError, match=r"kinds="):
        next(iter(gpuaug.DataLoader(items, transform=gpuaug.transforms.RandomHue(0.1))))
