"""Datasets for which a recorded chain would be silently wrong. Each must give what torch's loader gives."""

import copy
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from tests.decode.samples import overwritten
from tests.loader.helpers import assert_same, encoded, picture, to_tensor
from tests.loader.test_takeover import ROUNDING, made_by

pytestmark = [pytest.mark.every_device, pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")]

RANDOM = to_tensor(v1.RandomRotation(90), v1.RandomHorizontalFlip())


def check(make, atol=ROUNDING, between=lambda dataset: None, **arguments):
    seen = []
    for kind in (gpuaug.DataLoader, stock.DataLoader):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        loader = kind(dataset := make(), 4, **arguments)
        first = list(loader)
        between(dataset)
        seen.append([first, list(loader)])
    assert_same(*seen, atol)


def reseeding(self, index):
    pair = []
    for image in (self.image(index), self.image(index).convert("L")):
        torch.manual_seed(index + 100)
        pair.append(self.transform(image))
    return pair


def restoring(self, index):
    state, image = torch.get_rng_state(), self.transform(self.image(index))
    torch.set_rng_state(state)
    return image, self.transform(self.image(index).convert("L"))


def restoring_unseen(self, index):
    """Its code does not name the function."""
    state, image = torch.get_rng_state(), self.transform(self.image(index))
    getattr(torch, "set_rng" + "_state")(state)
    return image, self.transform(self.image(index).convert("L"))


def seeding_by_index(self, index):
    torch.manual_seed(index)
    return self.transform(self.image(index))


def seeding_late(self, index):
    """Only these samples count on the generator; the first ones draw nothing."""
    return reseeding(self, index) if index > 5 else [to_tensor()(self.image(index)), torch.zeros(1, 12, 16)]


@pytest.mark.parametrize("fetch", [reseeding, restoring, restoring_unseen, seeding_by_index, seeding_late])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_that_counts_on_the_generator(paths, fetch, workers):
    check(lambda: made_by(fetch, paths, RANDOM), num_workers=workers)


def editing_the_image(self, index):
    result = self.transform(image := self.image(index))
    if index > 4:
        image.paste(0, (0, 0, 20, 20))
    return result


def editing_the_array(self, index):
    chain = v1.Compose([v1.ToTensor(), v1.Resize((12, 16))])
    result = chain(array := np.array(self.image(index)))
    array[: index * 2] = 0
    return result


def editing_the_result(self, index):
    result = self.transform(self.image(index))
    if index > 4:
        result[:, :4] = 0
    return result


def grey_later(self, index):
    return self.transform(self.image(index).convert("L" if index > 7 else "RGB"))


def computing_now_and_then(self, index):
    result = self.transform(self.image(index))
    return result * 0.5 if index % 5 == 4 else result


def computing_under_a_bare_except(self, index):
    try:
        result = self.transform(self.image(index))
        return torch.from_numpy(result.numpy() ** 2) if index > 4 else result
    except:  # noqa: E722
        return torch.zeros(3, 12, 16)


def copying_the_result(self, index):
    result = self.transform(self.image(index))
    return torch.as_tensor(np.array(result)) if index > 4 else result, tuple(result.shape)


def keeping_results(self, index):
    kept = vars(self).setdefault("kept", {})
    if index not in kept:
        kept[index] = self.transform(self.image(index))
    return kept[index]


def changing_the_chain(self, index):
    self.transform.transforms[0].size = (12, 16) if index < 4 else (8, 8)
    return self.transform(self.image(index))


def masking_by_the_same_chain(self, index):
    mask = Image.fromarray(np.array(self.image(index).convert("L")) // 64)
    return self.transform(self.image(index)), (self.transform(mask) * 255).long()


@pytest.mark.parametrize(
    "fetch",
    [
        *(editing_the_image, editing_the_array, editing_the_result, grey_later, computing_now_and_then),
        *(computing_under_a_bare_except, copying_the_result, keeping_results, changing_the_chain),
        masking_by_the_same_chain,
    ],
)
def test_a_dataset_that_does_more(paths, fetch):
    check(lambda: made_by(fetch, paths))


def test_what_a_dataset_keeps_is_real(paths):
    list(gpuaug.DataLoader(dataset := made_by(keeping_results, paths), 4))
    expected = {index: dataset.transform(dataset.image(index)) for index in range(len(paths))}
    assert_same(dataset.kept, expected)


def test_an_attribute_that_is_set_between_epochs(paths):
    def fetch(self, index):
        return self.transform(self.image(index)), getattr(self, "epoch", 0)

    def between(dataset):
        dataset.epoch, dataset.transform = 1, to_tensor(v1.CenterCrop(6))

    check(lambda: made_by(fetch, paths), between=between)


def test_a_step_that_keeps_state(paths):
    class Counting:
        count = 0

        def __call__(self, image):
            self.count += 1
            return image.rotate(20 * self.count)

    def fetch(self, index):
        return self.transform(self.image(index)), self.transform.transforms[1].count

    check(lambda: made_by(fetch, paths, to_tensor(Counting())))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_that_skips_bad_files_by_itself(paths, tmp_path, workers):
    sound = encoded(picture(0, 200, 300).effect_spread(9))
    files = [*paths]
    for at, data in {1: b"text", 5: sound[:2000], 9: overwritten(sound, 1)}.items():
        (path := tmp_path / f"{at}.jpg").write_bytes(data)
        files[at] = path

    def fetch(self, index):
        try:
            return self.transform(self.image(index)), index
        except OSError:
            return fetch(self, index + 1)

    check(lambda: made_by(fetch, files), num_workers=workers)
    plain = made_by(lambda self, index: self.transform(self.image(index)), files[2:8])
    with pytest.raises(OSError, match="truncated"):
        list(gpuaug.DataLoader(plain, 4, num_workers=workers))
    skipping = gpuaug.DataLoader(plain, 4, num_workers=workers, on_error="skip")
    assert [len(batch) for batch in skipping] == [3, 2] and [e.index for e in skipping.skipped] == [3]


def test_two_albumentations_chains_with_one_seed(paths):
    A = pytest.importorskip("albumentations")

    def make():
        steps = [A.RandomCrop(12, 16), A.Normalize(0, 1), A.ToTensorV2()]
        chains = [A.Compose([type(s)(**s.get_transform_init_args()) for s in steps], seed=5) for _ in "ab"]
        return made_by(lambda self, n: [c(image=np.array(self.image(n)))["image"] for c in chains], paths)

    for first, second in gpuaug.DataLoader(make(), 4):
        assert_same(first, second)


def test_a_grey_image_with_three_means(paths):
    def fetch(self, index):
        return self.transform(self.image(index).convert("L"))

    steps = [
        v2.Resize((12, 16)),
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
        v2.Normalize([0.5] * 3, [1] * 3),
    ]
    check(lambda: made_by(fetch, paths, v2.Compose(steps)))


def test_a_mask_for_scoring_is_torchvisions(paths):
    def fetch(self, index):
        image = self.image(index)
        return self.transform(image, tv_tensors.Mask(np.array(image)[..., 0]))

    check(lambda: made_by(fetch, paths, v2.Compose([v2.Resize((12, 16)), v2.ToImage()])), atol=0)


def test_albumentations_chains_that_draw_alike(paths):
    A = pytest.importorskip("albumentations")

    def chain():
        return A.Compose([A.RandomResizedCrop((12, 16)), A.Normalize(), A.ToTensorV2()])

    def by_index(self, index):
        steps = [A.RandomResizedCrop((12, 16)), A.Normalize(), A.ToTensorV2()]
        return A.Compose(steps, seed=index)(image=np.array(self.image(index)))["image"]

    def by_copies(self, index):
        return [each(image=np.array(self.image(index)))["image"] for each in self.transform]

    check(lambda: made_by(by_index, paths))
    copies = made_by(by_copies, paths, [original := chain(), copy.deepcopy(original)])
    assert all(torch.equal(*pair) for pair in gpuaug.DataLoader(copies, 4))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_fn_that_steers_its_dataset(paths, workers):
    class Steered(stock.Dataset):
        batches, transform = 0, to_tensor()

        def __len__(self):
            return len(paths)

        def __getitem__(self, index):
            return self.transform(Image.open(paths[index]).convert("RGB")), self.batches

        def collate(self, items):
            self.batches += 1
            return stock.default_collate(items)

    loader = gpuaug.DataLoader(dataset := Steered(), 1, collate_fn=dataset.collate, num_workers=workers)
    assert [int(seen) for _, seen in loader] == [*range(len(paths))]
