"""Level 2: the user's dataset, with `transform=` on the loader."""

import collections
import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils._pytree import tree_leaves
from torchvision import tv_tensors

import gpuaug
from gpuaug import transforms as T
from gpuaug._cuda import SideStream
from tests.loader.helpers import Files, assert_same, augment, encoded, picture

pytestmark = pytest.mark.every_device

PICTURES = [picture(number, 20 + number, 30 - number) for number in range(4)]
FILES = [encoded(image, "PNG") for image in PICTURES]
RESIZE = T.Resize((10, 12))


def chw(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def assert_resized(images, pictures=PICTURES):
    expected = [chw(image.convert("RGB").resize((12, 10), Image.Resampling.BILINEAR)) for image in pictures]
    assert_same(images, torch.stack(expected) / 255, atol=1.5 / 255)


def only_batch(items, transform=RESIZE, **arguments):
    (batch,) = gpuaug.DataLoader(items, len(items), transform=transform, **arguments)
    return batch


FORMS = {
    "read": gpuaug.read,
    "bytes": bytes,
    "byte tensor": lambda file: torch.tensor(list(file), dtype=torch.uint8),
    "byte array": lambda file: np.frombuffer(file, np.uint8),
    "PIL": lambda file: Image.open(io.BytesIO(file)),
    "array": lambda file: np.asarray(Image.open(io.BytesIO(file))),
    "float64 array": lambda file: np.asarray(Image.open(io.BytesIO(file))) / 255,
    "tensor": lambda file: chw(Image.open(io.BytesIO(file))).contiguous(),
    "float tensor": lambda file: chw(Image.open(io.BytesIO(file))) / 255,
    "tv_tensor": lambda file: tv_tensors.Image(Image.open(io.BytesIO(file))),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_image(form, default_device):
    assert_resized(images := only_batch([FORMS[form](file) for file in FILES]))
    assert images.device.type == default_device


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 1}, {"backend": "kornia"}], ids=str)
def test_all_forms_in_one_batch(arguments):
    grey = PICTURES[1].convert("L")
    items = [*(form(FILES[0]) for form in FORMS.values()), np.array(grey)]
    assert_resized(only_batch(items, **arguments), [PICTURES[0]] * len(FORMS) + [grey])


Pair = collections.namedtuple("Pair", ["image", "label"])


def test_a_batch_has_its_items_structure():
    images = only_batch(FILES)
    numbers, names = torch.arange(4), list("abcd")
    assert_same(only_batch([(file, n, 0.5) for n, file in enumerate(FILES)])[:2], [images, numbers])
    assert_same(only_batch([Pair(file, n) for n, file in enumerate(FILES)]), Pair(images, numbers))
    dicts = [{"name": names[n], "image": file, "meta": {"n": n}} for n, file in enumerate(FILES)]
    assert_same(only_batch(dicts), {"name": names, "image": images, "meta": {"n": numbers}})


def test_boxes_move_and_the_datasets_own_stay_as_they_were():
    boxes = torch.tensor([[2.0, 2, 4, 4], [0, 0, 10, 10]])
    items = [(picture(0, 10, 10), {"boxes": boxes[:n], "labels": torch.arange(n)}) for n in (2, 1, 0)]
    images, targets = only_batch(items, T.Compose([T.RandomHorizontalFlip(1), T.Resize((20, 20))]))
    moved = torch.tensor([[12.0, 4, 16, 8], [0, 0, 20, 20]])
    assert_same(targets, [{"boxes": moved[:n], "labels": torch.arange(n)} for n in (2, 1, 0)])
    assert items[0][1]["boxes"].tolist() == [[2, 2, 4, 4], [0, 0, 10, 10]]
    images += images.new_zeros(1, requires_grad=True)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((FILES[0], torch.ones(2, 4)), "would not move"),
        ({"img": FILES[0]}, 'under the key "image"'),
        (("photo.jpg", 0), "sample 0.*str"),
        (torch.ones(20, 30, 3), "sample 0.*HWC"),
    ],
)
def test_nothing_is_guessed(item, message):
    with pytest.raises(gpuaug.InputError, match=message):
        only_batch([item])


def test_unequal_sizes_need_a_collate_fn():
    items = [gpuaug.read(file) for file in FILES]
    with pytest.raises(gpuaug.InputError, match="add a resize"):
        only_batch(items, None)
    assert_same(only_batch(items, None, collate_fn=list), [chw(image) / 255 for image in PICTURES], 1e-6)


def test_dtype_and_memory_format():
    images = only_batch(FILES, dtype=torch.bfloat16, memory_format=torch.channels_last)
    assert images.dtype == torch.bfloat16 and images.is_contiguous(memory_format=torch.channels_last)
    assert_same(images.float(), only_batch(FILES), atol=1 / 255)


@pytest.mark.parametrize("collate_fn", [None, list])
def test_the_whole_batch_goes_to_the_device_and_nothing_comes_back(paths, collate_fn):
    # A meta tensor has no values, so whatever tried to read one on the host would raise.
    items = [(*Files(paths, boxes=True)[n], torch.ones(3)) for n in range(2)]
    items.append((picture(0), *items[0][1:]))
    batch = only_batch(items, augment(), device="meta", cache="1MB", collate_fn=collate_fn)
    assert {leaf.device.type for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor)} == {"meta"}


def test_a_box_covers_its_patch_in_every_exif_orientation(decoder):
    items, stored = [], Image.new("RGB", (48, 32))
    stored.paste("white", (8, 8, 24, 16))
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        file = encoded(stored, exif=exif, quality=95)
        box = (
            ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
            .convert("L")
            .point(lambda v: v > 128)
            .getbbox()
        )
        items.append((gpuaug.read(file), {"boxes": torch.tensor([box], dtype=torch.float32)}))
    for image, target in zip(*only_batch(items, augment(48), decoder=decoder, seed=0), strict=True):
        rows, columns = torch.where(image[0] > image.max() / 2)
        patch = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert_same(target["boxes"][0], patch.float(), atol=1)


def test_a_webdataset_stream(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    shard = str(tmp_path / "shard.tar")
    with webdataset.TarWriter(shard) as writer:
        for number, file in enumerate(FILES):
            writer.write({"__key__": str(number), "png": file, "cls": number})
    stream = webdataset.WebDataset(shard, shardshuffle=False).to_tuple("png", "cls").map_tuple(None, int)
    for workers in (0, 1):
        ((images, labels),) = gpuaug.DataLoader(stream, 4, num_workers=workers, transform=RESIZE)
        assert_resized(images)
        assert labels.tolist() == [0, 1, 2, 3]


def test_a_hugging_face_image_column(tmp_path):
    datasets = pytest.importorskip("datasets")
    (tmp_path / "3.png").write_bytes(FILES[3])
    cells = [
        *({"bytes": file, "path": None} for file in FILES[:3]),
        {"bytes": None, "path": f"{tmp_path}/3.png"},
    ]
    table = datasets.Dataset.from_dict({"image": cells, "label": range(4)})
    for decode in (True, False):
        dataset = table.cast_column("image", datasets.Image(decode=decode))
        for source in (dataset, dataset.to_iterable_dataset()):
            (batch,) = gpuaug.DataLoader(source, 4, transform=RESIZE)
            assert_resized(batch["image"])
            assert batch["label"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("collate_fn", [None, list])
@pytest.mark.parametrize(
    "rest",
    [
        3,
        {"boxes": torch.ones(2, 4), "id": 1},
        {"weight": 0.5, "inner": {"number": torch.ones(2), "name": "a"}},
        {"mask": torch.ones(24, 32), "pair": (torch.ones(1), 2)},
        {"boxes": np.ones((1, 4)), "extra": [torch.ones(3)] * 2},
    ],
    ids=["label", "boxes", "nested", "mask", "lists"],
)
def test_all_of_a_batchs_memory_is_handed_over_to_the_users_stream(monkeypatch, rest, collate_fn):
    """On CUDA, a tensor that was missed would be reused while the training step still reads it."""
    handed = []
    monkeypatch.setattr(SideStream, "hand_over", lambda self, mark, tensors: handed.extend(tensors))
    batch = only_batch([(picture(0), rest)] * 2, collate_fn=collate_fn)
    given = {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(batch) if torch.is_tensor(leaf)}
    assert given <= {tensor.untyped_storage().data_ptr() for tensor in handed}
