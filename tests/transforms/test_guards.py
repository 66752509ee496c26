"""Nothing is left unmoved in silence, and ordinary targets raise no alarm."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import gpuaug
from gpuaug import presets
from gpuaug import transforms as T
from tests.transforms.helpers import detections

pytestmark = pytest.mark.filterwarnings("error::gpuaug.GpuaugWarning")

IMAGE, FLIP = torch.zeros(3, 10, 12), T.RandomHorizontalFlip()
CUT = T.CenterCrop(4)
KEPT, LOST = [5, 4, 7, 6], [0, 0, 2, 2]


def formatted(canvas_size=(10, 12), box_format="XYWH"):
    return tv_tensors.BoundingBoxes(
        torch.ones(1, len(box_format)), format=box_format, canvas_size=canvas_size
    )


@dataclass
class Annotation:
    where: torch.Tensor


LOOKALIKES = {
    "bboxes": [[1, 1, 2, 2]],
    "rois": torch.ones(3, 4),
    "rows": np.ones((2, 5)),
    "corners": (1, 1, 2, 2),
    "depth": torch.ones(1, 10, 12),
    "flow": np.ones((10, 12, 2)),
    "trimap": Image.new("L", (12, 10)),
    "joints": torch.ones(2, 17, 3),
    "segmentation": [[1, 1, 2, 2, 3, 1]],
    "annotations": [{"bbox": [1, 1, 2, 2], "category_id": 1}],
    "pair": (torch.ones(3, 4), torch.ones(3)),
    "wrapped": [formatted()],
    "record": Annotation(torch.ones(3, 4)),
    "xmin": 3,
}


@pytest.mark.parametrize("key", LOOKALIKES)
def test_a_lookalike_raises_under_geometry_unless_declared(key):
    target = {key: LOOKALIKES[key]}
    with pytest.raises(gpuaug.InputError, match=f"sample 0: '{key}' looks like .*passthrough"):
        T.RandomHorizontalFlip(p=0)(IMAGE, target)
    assert T.Compose([FLIP], passthrough=[key])(IMAGE, target)[1][key] is target[key]
    assert T.RandomHue(0.1)(IMAGE, target)[1][key] is target[key]


def test_lookalikes_without_a_key_or_deep_inside():
    voc = {"annotation": {"object": [{"name": "cat", "bndbox": {"xmin": "1"}}]}}
    for target in (torch.ones(10, 12), torch.ones(2, 4), voc):
        with pytest.raises(gpuaug.InputError, match="looks like"):
            FLIP(IMAGE, target)


@pytest.mark.parametrize(
    "target",
    [3, "cat", torch.tensor(3), torch.ones(20), {"label": torch.ones(4), "attention_mask": torch.ones(77)}],
    ids=range(5),
)
def test_targets_about_the_whole_image_pass(target):
    assert str(FLIP(IMAGE, target)[1]) == str(target)


@pytest.mark.parametrize("chain", [CUT, presets.yolo(16, keypoint_pairs=())], ids=["crop", "mosaic"])
@pytest.mark.parametrize("counts", [(1,), (2,), (2, 2), (1, 1), (2, 0, 4), (0, 0)], ids=str)
def test_detr_and_torchvision_reference_targets_pass(chain, counts):
    targets = [
        detections(
            *[LOST, KEPT, KEPT, LOST][:count],
            masks=torch.ones(count, 10, 12, dtype=torch.bool),
            keypoints=torch.ones(count, 17, 3),
            area=torch.ones(count),
            iscrowd=torch.zeros(count, dtype=torch.int64),
            image_id=torch.tensor([5]),
            orig_size=torch.tensor([10, 12]),
            size=torch.tensor([10, 12]),
            num_boxes=count,
            file_name="a.jpg",
            captions=[],
        )
        for count in counts
    ]
    for target in chain([IMAGE] * len(counts), targets, seed=0)[1]:
        assert (
            len({len(target[key]) for key in ("boxes", "labels", "masks", "keypoints", "area", "iscrowd")})
            == 1
        )
        assert target["orig_size"].tolist() == [10, 12]


def test_our_coco_items_pass(tmp_path):
    Image.new("RGB", (12, 10)).save(tmp_path / "a.jpg")
    person = {"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye"]}
    shape = {
        "bbox": [2, 2, 4, 4],
        "segmentation": [[2, 2, 6, 2, 6, 6, 2, 6]],
        "keypoints": [3, 3, 2, 5, 4, 1],
    }
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 12, "height": 10}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "iscrowd": 0, **shape}],
        "categories": [person],
    }
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    dataset = gpuaug.datasets.load(tmp_path / "labels.json", images=tmp_path, masks=True, keypoints=True)
    _, target = T.Compose([T.RandomHorizontalFlip(1)], keypoint_pairs=dataset.keypoint_pairs)(*dataset[0])
    assert target["keypoints"].tolist() == [[[7, 4, 1], [9, 3, 2]]]
    assert torch.equal(target["masks"], dataset[0][1]["masks"].flip(-1))


def test_an_undeclared_entry_for_each_box_is_noticed_when_boxes_go():
    targets = [detections(LOST, KEPT, track=torch.tensor([7, 8])), detections(KEPT, track=torch.tensor([9]))]
    with pytest.raises(gpuaug.InputError, match=r"per_box=\['track'\]"):
        CUT([IMAGE] * 2, targets)
    with pytest.raises(gpuaug.InputError, match=r"per_box=\['track'\]"):
        CUT([IMAGE] * 2, [targets[0]] * 2)
    assert T.Compose([CUT], per_box=["track"])(IMAGE, targets[0])[1]["track"].tolist() == [8]


def test_labels_apart_from_their_boxes_are_noticed():
    with pytest.raises(gpuaug.InputError, match="beside"):
        CUT(IMAGE, {"objects": {"boxes": [LOST, KEPT]}, "labels": [0, 1]})


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (detections([1, 1, float("nan"), 2]), "finite"),
        (detections(KEPT, [5, 1, 2, 2]), r"\[5.0, 1.0, 2.0, 2.0\]"),
        ({"boxes": [KEPT], "labels": [1, 2]}, "'labels' has length 2, but 'boxes' has length 1"),
        ({"boxes": [KEPT], "labels": 1}, "no length"),
        ({"boxes": torch.ones(1, 5)}, r"\(K, 4\)"),
        ({"boxes": torch.ones(4)}, r"\(K, 4\)"),
        ({"boxes": [[1, 2], [1]]}, "not an array"),
        ({"mask": torch.ones(12, 10)}, r"shape \(10, 12\)"),
        ({"masks": torch.ones(10, 12)}, r"\(K, 10, 12\)"),
        ({"boxes": [KEPT], "keypoints": torch.ones(1, 51)}, "2 or 3"),
        ({"boxes": formatted((12, 10))}, "canvas_size"),
        ({"rotated_boxes": torch.ones(2, 4)}, r"\(K, 5\)"),
    ],
    ids=range(12),
)
def test_wrong_targets_are_refused_with_their_sample(target, message):
    with pytest.raises(gpuaug.InputError, match=f"sample 0: .*{message}"):
        FLIP(IMAGE, target)


@pytest.mark.parametrize("order", [1, -1])
def test_plain_boxes_among_formatted_ones_are_refused(order):
    with pytest.raises(gpuaug.InputError, match="all alike"):
        FLIP([IMAGE] * 2, [{"boxes": torch.ones(1, 4)}, {"boxes": formatted()}][::order])


def test_reflected_objects_would_have_no_boxes():
    with pytest.raises(gpuaug.InputError, match="reflection"):
        T.Pad(2, padding_mode="reflect")(IMAGE, detections(KEPT))
