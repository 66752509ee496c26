"""The images and datasets that the record was made from. Changing any of them invalidates it."""

import io

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

import gpuaug

SIZES = [(24, 31), (33, 22), (27, 27), (19, 37), (30, 41), (38, 25), (21, 29)]
BOX_COUNTS = [2, 1, 3, 0, 2, 1, 2]
INDICES = range(len(SIZES))
CLASSES = ("bird", "cat", "dog")

# As shares of the image. None is round, so that no box lands on a filter's threshold.
_BOXES = np.array([[0.13, 0.17, 0.71, 0.79], [0.43, 0.31, 0.97, 0.93], [0.03, 0.59, 0.23, 0.83]])


def pixels(index):
    """An HWC image without symmetry: a slope in each channel, under a fine texture."""
    y, x, channel = np.indices((*SIZES[index], 3))
    slope = (x * (3 + 2 * channel) + y * (8 - 3 * channel) + 53 * index + 90 * channel) % 400
    texture = (x * x * 7 + y * y * 3 + x * y * (channel + 1)) % 41
    return (abs(slope - 200) + texture).astype(np.uint8)


def tensor(index):
    return torch.from_numpy(pixels(index)).permute(2, 0, 1)


def png(index):
    Image.fromarray(pixels(index)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def boxes(index):
    height, width = SIZES[index]
    return torch.tensor(_BOXES[: BOX_COUNTS[index]] * (width, height, width, height), dtype=torch.float32)


def detection(index):
    """Every object has a label of its own, so a dropped or mixed one can be told."""
    return {"boxes": boxes(index), "labels": 10 * index + torch.arange(BOX_COUNTS[index])}


def class_label(index):
    return index


def tv_detection(index):
    corners = boxes(index)
    xywh = torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)
    wrapped = tv_tensors.BoundingBoxes(xywh, format="XYWH", canvas_size=SIZES[index])
    return {**detection(index), "boxes": wrapped}


def every_target(index):
    target, (y, x) = detection(index), torch.from_numpy(np.indices(SIZES[index]))
    left, top, right, bottom = target["boxes"].T[..., None, None]
    points = target["boxes"][:, [[0, 1], [2, 1], [2, 3]]] * 0.9 + 1
    return {
        **target,
        "masks": (left <= x) & (x < right) & (top <= y) & (y < bottom),
        "mask": (40 * ((x // 5 + 2 * (y // 7)) % 5)).to(torch.uint8),
        "keypoints": torch.cat([points, torch.full_like(points[..., :1], 2)], -1),
        "iscrowd": target["labels"] % 2 == 1,
        "track": target["labels"] + 100,
        "anchors": torch.tensor([[1.0, 2, 3, 4]]),
        "name": f"image {index}",
    }


def semantic_mask(index):
    return {"mask": every_target(index)["mask"]}


def keywords(index):
    target = detection(index)
    return {"bboxes": target["boxes"], "labels": target["labels"], "keypoints": torch.tensor([[9.0, 11]])}


def image_path(folder, index):
    return folder / "classes" / CLASSES[index % 3] / f"{index}.png"


def items(folder, target=detection):
    return [(gpuaug.read(image_path(folder, index)), target(index)) for index in INDICES]


def items_with_bad_files(folder):
    """One file fails at its header, and one only when it is decoded."""
    found = items(folder)
    found.insert(2, (gpuaug.read(folder / "text.png"), detection(0)))
    found.insert(6, (gpuaug.read(folder / "damaged.png"), detection(0)))
    return found


class Opened(torch.utils.data.Dataset):
    """A hand-written dataset, which gives each image to its chain `views` times."""

    def __init__(self, folder, chain, views):
        self.paths, self.chain, self.views = [image_path(folder, index) for index in INDICES], chain, views

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        return *(self.chain(image) for _ in range(self.views)), index


class Shards(torch.utils.data.IterableDataset):
    """A stream of two uneven shards, which workers share out."""

    def __init__(self, samples):
        self.shards = [samples[:-2], samples[-2:]]

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for shard in self.shards[worker.id :: worker.num_workers] if worker else self.shards:
            yield from shard


def write_datasets(folder):
    """Class folders, a VOC tree, a YOLO set and two bad files."""
    voc, yolo = folder / "VOCdevkit/VOC2007", folder / "yolo"
    files = {
        folder / "text.png": b"not an image",
        folder / "damaged.png": png(0)[:60] + b"\xff" * 200 + png(0)[260:],
        voc / "ImageSets/Main/train.txt": "\n".join(map(str, INDICES)),
        yolo / "data.yaml": f"train: images/train\nnames: [{', '.join(CLASSES)}]\n",
    }
    for index in INDICES:
        files[image_path(folder, index)] = png(index)
        # torchvision insists on this suffix. The content stays PNG, which every decoder reads alike.
        files[voc / f"JPEGImages/{index}.jpg"] = png(index)
        files[voc / f"Annotations/{index}.xml"] = _voc_labels(index)
        files[yolo / f"images/train/{index}.png"] = png(index)
        files[yolo / f"labels/train/{index}.txt"] = _yolo_labels(index)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def _voc_labels(index):
    height, width = SIZES[index]
    objects = "".join(
        f"<object><name>{CLASSES[(index + row) % 3]}</name><difficult>{int(row == 1)}</difficult><bndbox>"
        f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        # torchvision's wrapper cannot read an image without objects.
        for row, (left, top, right, bottom) in enumerate(
            boxes(index).ceil().long().tolist() or [[2, 3, 9, 8]]
        )
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><filename>{index}.jpg</filename>{size}{objects}</annotation>"


def _yolo_labels(index):
    return "".join(
        f"{(index + row) % 3} {(left + right) / 2:.3f} {(top + bottom) / 2:.3f} "
        f"{right - left:.3f} {bottom - top:.3f}\n"
        for row, (left, top, right, bottom) in enumerate(_BOXES[: BOX_COUNTS[index] or 1])
    )
