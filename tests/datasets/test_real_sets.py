import json
from xml.etree.ElementTree import parse

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from torchvision.datasets import ImageFolder, VOCDetection

from gpuaug.datasets import load
from gpuaug.errors import DatasetError
from tests.datasets.writers import contents, load_clean, load_warned

pytestmark = pytest.mark.filterwarnings("ignore::gpuaug.errors.GpuaugWarning")


def counts(dataset):
    return len(dataset), sum(len(target["boxes"]) for _, target in dataset)


def test_voc100_matches_torchvision(data):
    dataset = load_clean(data / "voc100")
    assert counts(dataset) == (100, 273)
    for (image, target), xml in zip(dataset, sorted((data / "voc100/Annotations").iterdir()), strict=True):
        expected = VOCDetection.parse_voc_xml(parse(xml).getroot())["annotation"]
        objects = expected["object"]
        corners = [
            [float(each["bndbox"][tag]) for tag in ("xmin", "ymin", "xmax", "ymax")] for each in objects
        ]
        assert image.path.endswith(expected["filename"])
        assert target["boxes"].tolist() == corners
        assert [dataset.classes[label] for label in target["labels"]] == [each["name"] for each in objects]
        assert target["difficult"].tolist() == [each["difficult"] == "1" for each in objects]
    assert counts(load(data / "voc100", difficult=False)) == (100, 273 - 38)


@pytest.mark.parametrize("labels", ["instances_default.json", "instances_v2.json", "darknet", "cvat-voc"])
def test_every_encoding_of_voc100_gives_the_same_boxes(data, labels):
    expected = contents(load(data / "voc100"))
    found = contents(load_clean(data / "voc100-other-labels" / labels, images=data / "voc100/JPEGImages"))
    assert found.keys() == expected.keys()
    for image, objects in expected.items():
        ours = sorted(found[image], key=lambda each: (each[0], np.round(each[1]).tolist()))
        assert ours == [(name, pytest.approx(box, abs=1e-3)) for name, box in sorted(objects)]


def test_image_ids_beyond_int32_survive(data):
    dataset = load(data / "voc100-other-labels/instances_v2.json", images=data / "voc100")
    assert dataset[0][1]["image_id"] == 20180000001


def test_bccd(data):
    splits = [load(data / "bccd", split) for split in ("train", "val", "test")]
    assert [len(split) for split in splits] == [205, 87, 72]
    assert sum(counts(split)[1] for split in splits) == 4888 - 2
    assert all(split.classes == ["Platelets", "RBC", "WBC"] for split in splits)
    assert "zero-size boxes, dropped: 2" in load_warned(data / "bccd", "trainval")[1]


def test_roboflow(data):
    found = [counts(load_clean(data / "roboflow", split)) for split in ("train", "valid", "test")]
    assert found == [(63, 63), (6, 6), (4, 4)]
    assert load(data / "roboflow/valid").classes == ["Empire-State-building"]


@pytest.mark.parametrize(
    "path", ["darknet", "darknet/data", "darknet/data/obj.data", "darknet/data/train.txt"]
)
def test_darknet_reports_its_missing_image(data, path):
    dataset, warning = load_warned(data / path)
    assert counts(dataset) == (10, 35)
    assert dataset.classes == ["air", "bird"]
    assert "missing images, left out: 1" in warning
    assert "train.txt:7: no image 'data/img/air7.jpg'" in warning


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("task", "boxes"), [("instances", 470), ("person_keypoints", 99)])
def test_coco50_matches_pycocotools(data, task, boxes):
    reference = COCO(data / f"coco50/annotations/{task}_train2017.json")
    dataset = load_clean(data / "coco50", "train", masks=True, keypoints=task != "instances")
    assert counts(dataset) == (50, boxes)
    assert dataset.class_ids == sorted(reference.cats)
    for image, target in dataset:
        assert image.path.endswith(reference.imgs[target["image_id"]]["file_name"])
        assert target["masks"].shape == (len(target["boxes"]), *image.size)
        for row, expected in enumerate(reference.imgToAnns[target["image_id"]]):
            x, y, width, height = expected["bbox"]
            assert target["boxes"][row].tolist() == pytest.approx([x, y, x + width, y + height], abs=0.011)
            assert dataset.class_ids[target["labels"][row]] == expected["category_id"]
            assert target["iscrowd"][row] == expected["iscrowd"]
            assert np.array_equal(target["masks"][row], reference.annToMask(expected))
            if "keypoints" in expected:
                assert target["keypoints"][row].flatten().tolist() == expected["keypoints"]
    if task != "instances":
        assert dataset.keypoint_pairs == [(left, left + 1) for left in range(1, 17, 2)]


def test_coco50_without_crowds(data):
    annotations = json.loads((data / "coco50/annotations/instances_train2017.json").read_text())[
        "annotations"
    ]
    dataset = load(data / "coco50", crowd=False)
    assert counts(dataset)[1] == sum(not each["iscrowd"] for each in annotations) < 470
    assert not torch.cat([target["iscrowd"] for _, target in dataset]).any()


COCO_SPLITS = {"train": (1, 1), "val": (1, 2)}
ROBOFLOW_SPLITS = {"train": (2, 2), "val": (1, 2)}
LAYOUTS = {
    "coco_dataset/coco": COCO_SPLITS,
    "coco_dataset/coco_instances": COCO_SPLITS,
    "coco_dataset/coco_roboflow": COCO_SPLITS,
    "coco_dataset/mmdet_coco": COCO_SPLITS,
    "roboflow_dataset/coco": ROBOFLOW_SPLITS,
    "roboflow_dataset/voc": ROBOFLOW_SPLITS,
    "roboflow_dataset/yolo": ROBOFLOW_SPLITS,
    "roboflow_dataset/yolo_obb": ROBOFLOW_SPLITS,
    "voc_dataset/voc_dataset1": {"train": (1, 2), "test": (1, 0)},
    "voc_dataset/voc_dataset3": {None: (1, 1)},
    "yolo_dataset/annotations": {None: (1, 2)},
    "yolo_dataset/labels": {"train": (1, 2), "val": (1, 2)},
    "yolo_dataset/strict": {None: (1, 2)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_detection_layouts(data, layout):
    for split, expected in LAYOUTS[layout].items():
        dataset = load(data / "layouts" / layout, split)
        assert counts(dataset) == expected
        assert all(image.decode().shape[0] == 3 for image, _ in dataset)


@pytest.mark.parametrize(
    ("layout", "split"), [("imagenet_dataset", None), ("imagenet_subsets_dataset", "val")]
)
def test_class_folder_layouts_match_torchvision(data, layout, split):
    dataset, warning = load_warned(data / "layouts" / layout, split)
    reference = ImageFolder(data / "layouts" / layout / (split or ""))
    assert [(image.path, label) for image, label in dataset] == reference.samples
    assert dataset.classes == reference.classes
    assert "without a label, left out: 1" in warning


@pytest.mark.parametrize(
    ("layout", "split", "reason"),
    [
        ("voc_dataset/voc_dataset2", None, "no images"),
        ("coco_dataset/coco_image_info", "train", "no instances"),
        ("voc_dataset", None, "not one dataset.*voc_dataset1, voc_dataset2"),
    ],
)
def test_refused_layouts(data, layout, split, reason):
    with pytest.raises(DatasetError, match=reason):
        load(data / "layouts" / layout, split)
