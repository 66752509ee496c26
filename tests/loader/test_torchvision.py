"""Level 1 against torchvision's own datasets, and level 3's warning."""

import json
import shutil
import warnings

import pytest
import torch
from PIL import Image
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision.datasets import CocoDetection, ImageFolder, VOCDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

import gpuaug
from gpuaug import transforms as T
from tests.loader.helpers import SLACK, assert_same, picture, write_pictures

pytestmark = pytest.mark.every_device

LEVEL = 1 / 255


def classify(kit=v1, size=16):
    ending = [v1.ToTensor()] if kit is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return kit.Compose([kit.Resize(size + 4), kit.CenterCrop(size), *ending])


def detect():
    steps = [v2.ToImage(), v2.RandomHorizontalFlip(1), v2.CenterCrop((20, 18))]
    return v2.Compose([*steps, v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)])


def columns(batch):
    return tuple(zip(*batch, strict=True))


def compare(dataset, atol=2 * LEVEL, **arguments):
    loader = gpuaug.DataLoader(dataset, 4, strict=True, **arguments)
    assert "level 1" in str(loader)
    assert_same(list(loader), list(stock.DataLoader(dataset, 4, **arguments)), atol)


BOXES = [(3, 4, 20, 15), (1, 1, 4, 5)]


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    root = tmp_path_factory.mktemp("voc")
    year = root / "VOCdevkit/VOC2012"
    files = write_pictures(year / "JPEGImages", 5)
    for folder in ("Annotations", "ImageSets/Main"):
        (year / folder).mkdir(parents=True)
    (year / "ImageSets/Main/train.txt").write_text("\n".join(path.stem for path in files))
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(
        f"<object><name>cat</name><bndbox>{corners.format(*b)}</bndbox></object>" for b in BOXES
    )
    for path in files:
        (year / f"Annotations/{path.stem}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """The last image has no annotations."""
    pytest.importorskip("pycocotools")
    root = tmp_path_factory.mktemp("coco")
    images = [{"id": n, "file_name": path.name} for n, path in enumerate(write_pictures(root, 4))]
    annotations = [
        {
            "id": 2 * image + number,
            "image_id": image,
            "category_id": number + 1,
            "bbox": [x, y, right - x, bottom - y],
            "segmentation": [[x, y, right, y, right, bottom]],
        }
        for image in range(3)
        for number, (x, y, right, bottom) in enumerate(BOXES)
    ]
    (root / "labels.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return root, str(root / "labels.json")


@pytest.mark.parametrize("kit", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("collate_fn", [None, columns])
def test_image_folder(class_folders, kit, collate_fn):
    dataset = ImageFolder(class_folders, classify(kit), target_transform=lambda label: {"label": label + 1})
    compare(dataset, collate_fn=collate_fn)
    compare(wrap_dataset_for_transforms_v2(ImageFolder(class_folders, classify(kit))), collate_fn=collate_fn)


def test_subsets_and_joined_datasets_keep_their_own_transforms(class_folders):
    mirrored = v1.Compose([v1.RandomHorizontalFlip(1), classify()])
    first, second = ImageFolder(class_folders, classify()), ImageFolder(class_folders, mirrored)
    joined = stock.Subset(first, torch.tensor([9, 2])) + second + stock.Subset(first, range(3))
    compare(stock.Subset(joined, [0, 5, 15, 1, -1, 7, 2]))
    compare(stock.random_split(joined, [0.5, 0.5])[0])


def test_uint8_stays_uint8(class_folders):
    compare(ImageFolder(class_folders, v2.Compose([v2.CenterCrop(9), v2.PILToTensor()])), atol=0)


def test_voc(voc):
    compare(VOCDetection(voc, transform=classify()))
    compare(VOCDetection(voc, transforms=classify(v2)), collate_fn=columns)
    wrapped = wrap_dataset_for_transforms_v2(VOCDetection(voc, transforms=detect()))
    compare(wrapped, collate_fn=columns)
    compare(stock.Subset(wrapped, [4, 0]) + wrapped, collate_fn=list, num_workers=1)
    compare(wrap_dataset_for_transforms_v2(VOCDetection(voc, transform=classify(v2))), collate_fn=columns)


def test_coco(coco):
    compare(CocoDetection(*coco, transform=classify()), collate_fn=columns)
    keys = ["boxes", "labels", "masks", "image_id"]
    wrapped = wrap_dataset_for_transforms_v2(CocoDetection(*coco, transforms=detect()), keys)
    compare(stock.Subset(wrapped, range(3)), collate_fn=columns)
    with_empty = wrap_dataset_for_transforms_v2(CocoDetection(*coco, transforms=classify(v2)))
    compare(with_empty, collate_fn=columns)


def test_the_loaders_transform_moves_wrapped_boxes_and_refuses_raw_annotations(voc, coco):
    steps = T.Compose([T.CenterCrop((24, 32)), T.RandomHorizontalFlip(1)])
    _, targets = next(
        iter(gpuaug.DataLoader(wrap_dataset_for_transforms_v2(VOCDetection(voc)), transform=steps))
    )
    assert targets[0]["boxes"].tolist() == [[12, 4, 29, 15], [28, 1, 31, 5]]
    for raw in (VOCDetection(voc), CocoDetection(*coco)):
        with pytest.raises(gpuaug.InputError, match="would not move"):
            next(iter(gpuaug.DataLoader(raw, transform=steps)))


def test_exif_is_ignored_as_torchvision_ignores_it(tmp_path):
    (tmp_path / "a").mkdir()
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        picture(orientation).save(tmp_path / f"a/{orientation}.jpg", exif=exif)
    compare(ImageFolder(tmp_path, v1.ToTensor()), atol=1e-6)


def test_the_datasets_transform_is_read_at_each_epoch(class_folders):
    dataset = ImageFolder(class_folders, classify())
    loader = gpuaug.DataLoader(dataset, 2, num_workers=1, persistent_workers=True)
    assert next(iter(loader))[0].shape[-1] == 16
    dataset.transform = classify(size=8)
    assert next(iter(loader))[0].shape[-1] == 8


def test_real_photos_match_torchvisions(data, tmp_path, record_property):
    (tmp_path / "all").mkdir()
    for path in (data / "voc100").rglob("*.jpg"):
        shutil.copy(path, tmp_path / "all")
    dataset = ImageFolder(tmp_path, v1.Compose([v1.Resize(256), v1.CenterCrop(224), v1.ToTensor()]))
    both = (gpuaug.DataLoader(dataset, 20, strict=True), stock.DataLoader(dataset, 20))
    levels = torch.cat([(ours[0].cpu() - torchs[0]).abs() * 255 for ours, torchs in zip(*both, strict=True)])
    print(f"mean {levels.mean():.3f}, max {levels.max():.3f}")
    assert len(levels) == 100 and levels.mean() < 0.5 + SLACK.mean and levels.max() <= 3 + SLACK.most


def test_data_without_images_passes_in_silence_and_moves_only_if_asked():
    dataset = [{"x": torch.ones(2), "name": "a", "pair": (1, 2.0)}] * 3
    with warnings.catch_warnings(action="error", category=gpuaug.GpuaugWarning):
        assert_same(list(gpuaug.DataLoader(dataset, 2)), list(stock.DataLoader(dataset, 2)))
        moved = next(iter(gpuaug.DataLoader(dataset, 2, device="meta")))
    assert moved["x"].is_meta and moved["pair"][1].is_meta and moved["name"] == ["a", "a"]


def test_a_keyword_that_cannot_act_is_not_ignored_in_silence():
    with pytest.raises(gpuaug.ArgumentError, match="dtype= needs the loader's transform="):
        list(gpuaug.DataLoader([torch.ones(3, 4, 4)] * 3, dtype=torch.float16))
    with pytest.warns(gpuaug.GpuaugWarning, match="no effect") as caught:
        list(gpuaug.DataLoader([torch.ones(3, 4, 4)] * 3, cache="1MB"))
    assert len(caught) == 1


def test_the_loaders_transform_gives_floats_after_a_chain_that_ends_in_pil(class_folders):
    folder = ImageFolder(class_folders, v2.Resize((8, 8)))
    images, _ = next(iter(gpuaug.DataLoader(folder, 2, transform=T.RandomHorizontalFlip())))
    assert images.dtype == torch.float32 and images.max() <= 1
