"""Several views of each image, in the loader."""

import pytest
import torch
from torch.utils.data import default_collate

import gpuaug
from gpuaug import transforms as T
from gpuaug.decode import Decoder
from gpuaug.pipeline import decoded
from tests.loader.helpers import Files, assert_same, augment

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

LOCAL = T.Compose([T.RandomResizedCrop(6), T.ColorJitter(contrast=0.4)])
VIEWS = T.Compose([T.RandomVerticalFlip(), T.Views([LOCAL, augment(), LOCAL])])


def batches(dataset, **arguments):
    return list(gpuaug.DataLoader(dataset, **{"batch_size": 4, "transform": VIEWS, "seed": 0, **arguments}))


def test_a_batch_has_a_tensor_for_each_view_from_one_decode(paths, monkeypatch):
    names, decode_into = [], Decoder.decode_into

    def watched(self, pixels, files):
        names.extend(files.name)
        return decode_into(self, pixels, files)

    monkeypatch.setattr(Decoder, "decode_into", watched)
    (views, labels), *_ = ours = batches(Files(paths))
    assert [view.shape for view in views] == [(4, 3, 6, 6), (4, 3, 12, 12), (4, 3, 6, 6)]
    assert all(view.is_contiguous() for view in views)
    assert labels.tolist() == [0, 1, 2, 3]
    assert sorted(names) == sorted(map(str, paths))
    assert_same(batches(Files(paths), collate_fn=lambda samples: default_collate(samples)), ours)


def test_it_is_the_chain_called_alone_with_or_without_workers(paths):
    dataset = Files(paths, boxes=True)
    ours = batches(dataset)
    images, targets = zip(*(dataset[index] for index in range(4)), strict=True)
    assert_same(ours[0], list(VIEWS(images, targets, seed=0)), atol=1e-5)
    assert_same(batches(dataset, num_workers=1), ours)


def test_in_a_dict_only_what_moves_comes_for_each_view(paths):
    box, rest = torch.tensor([[2.0, 2, 9, 9]]), {"labels": torch.tensor([5]), "id": 3}
    items = [{"image": gpuaug.read(paths[0]), "boxes": box, "mask": torch.ones(24, 32), **rest}] * 2
    views = T.Views([[], T.Resize((12, 16))])
    (batch,) = batches(items, transform=views)
    assert [view.shape[2:] for view in batch["image"]] == [(24, 32), (12, 16)]
    assert [view.shape for view in batch["mask"]] == [(2, 24, 32), (2, 12, 16)]
    assert_same(batch["boxes"], [[box, box], [box / 2, box / 2]])
    assert_same(batch["labels"], [[rest["labels"]] * 2] * 2)
    assert batch["id"].tolist() == [3, 3]
    sample, _ = batches(items, transform=views, batch_size=None)
    assert_same([sample["boxes"], sample["id"], len(sample["image"])], [[box, box / 2], 3, 2])


def test_a_bad_file_is_left_out_of_every_view(paths):
    ((views, labels),) = batches(Files([paths[0], b"no image", paths[2]]), on_error="skip")
    ((expected, _),) = batches(Files(paths[:3]))
    assert labels.tolist() == [0, 2]
    assert_same(views, [view[[0, 2]] for view in expected], atol=1e-5)


def test_a_batch_over_the_memory_budget_is_the_same(paths, monkeypatch):
    expected = batches(Files(paths, boxes=True))
    monkeypatch.setitem(decoded.DECODED_BYTES, "cpu", 500)
    assert_same(batches(Files(paths, boxes=True)), expected, atol=1e-4)


def test_a_view_of_unequal_sizes_is_named(paths):
    with pytest.raises(gpuaug.InputError, match=r"must end in one size, but .*000\.jpg is 24x32"):
        batches(Files(paths), transform=T.Views([LOCAL, []]))
