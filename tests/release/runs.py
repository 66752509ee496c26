"""What is run, both to make the record and to compare with it."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import kornia.augmentation as K
import torch
import torchvision
from torchvision import transforms as v1
from torchvision.transforms import v2

import gpuaug
from benchmarks.recipes import chains as recipes
from gpuaug import presets
from gpuaug import transforms as T
from tests.release import inputs
from tests.render.cases import CASES

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class OwnWarp(T.GeometricTransform):
    """A user's transform, which draws in each of the three ways."""

    def matrix(self, width, height, draws):
        scale = draws.uniform(0.7, 1.3, (2,))
        shift = draws.integers(5), 3 * draws.chance(0.5)
        return T.affine_matrix(scale=tuple(scale.T), translate=shift, center=(width / 2, height / 2))

    def output_size(self, width, height):
        return 26, 20


@dataclass
class Chain:
    transform: T.Transform
    target: object = inputs.detection
    """Gives the target of the image with an index."""


CHAINS = {
    **{
        name: Chain(case.transform, inputs.class_label if case.classes else inputs.detection)
        for name, case in CASES.items()
    },
    "every-target-with-options": Chain(
        T.Compose(
            [T.RandomRotate(25), T.RandomResizedCrop((18, 22), (0.4, 1)), T.RandomHorizontalFlip()],
            dtype=torch.float16,
            memory_format=torch.channels_last,
            per_box=["track"],
            passthrough=["anchors"],
            mask_fill=250,
            keypoint_pairs=[(0, 1)],
            record_geometry=True,
        ),
        inputs.every_target,
    ),
    "kornia-backend": Chain(presets.tiny_yolo(16, backend="kornia")),
    "kornia-crop-and-blur": Chain(
        T.Compose([K.RandomResizedCrop((12, 14)), K.RandomGaussianBlur(3, (0.5, 1.5))])
    ),
    "torchvision-steps": Chain(
        T.Compose([v2.RandomResizedCrop(12), v1.ColorJitter(0.3, hue=0.1), T.RandomHorizontalFlip()]),
        inputs.tv_detection,
    ),
    "callable": Chain(T.Compose([T.RandomResizedCrop(12), torch.square, T.RandomVerticalFlip()])),
    "own-transform": Chain(OwnWarp(fill=70, p=1.0)),
    "mosaic-schedule": Chain(presets.yolo(20, mosaic_until_epoch=1)),
    "size-schedule": Chain(T.MultiScale([8, 12, 16, 20], every=2)),
    # The releases padded masks with 255 unasked, and their pickles of these two still do.
    "mask-under-padding": Chain(
        T.Compose([T.Letterbox(20), T.RandomRotate(30)], mask_fill=255), inputs.semantic_mask
    ),
    "mask-under-one-step": Chain(T.Compose([T.Letterbox(20)], mask_fill=255), inputs.semantic_mask),
}


def _albumentations_with_boxes():
    import albumentations as A

    return A.Compose(
        [A.RandomCrop(16, 16), A.HorizontalFlip(), A.ToTensorV2()],
        A.BboxParams("pascal_voc", ["labels"], min_visibility=0.2),
        A.KeypointParams("xy"),
    )


TRANSLATED = {
    "resnet": lambda: Chain(T.Compose([recipes.resnet(12)]), inputs.class_label),
    "deit": lambda: Chain(T.Compose([recipes.deit(16)]), inputs.class_label),
    "albumentations": lambda: Chain(T.Compose([recipes.albumentations(24)]), inputs.class_label),
    "albumentations-boxes": lambda: Chain(T.Compose([_albumentations_with_boxes()]), inputs.keywords),
    "albumentations-mask": lambda: Chain(T.Compose([recipes.segmentation(16)]), inputs.semantic_mask),
}
"""Made when they are asked for, since they import their libraries."""


def chain_named(name):
    return CHAINS[name] if name in CHAINS else TRANSLATED[name]()


def call_alone(chain, seed=5):
    """Two calls on the same four images: with a seed, and with an epoch and a step too."""
    images, targets = [inputs.tensor(i) for i in range(4)], [chain.target(i) for i in range(4)]
    if chain.target is inputs.class_label:
        targets = torch.tensor(targets)
    return {
        "seed": chain.transform(images, targets, seed=seed),
        "epoch and step": chain.transform(images, targets, seed=seed, epoch=2, step=3),
    }


def make_loader(dataset, transform=None, **options):
    """With seven samples, the third batch is short."""
    defaults = {"batch_size": 3, "shuffle": True, "seed": 11, "device": "cpu", "strict": True}
    return gpuaug.DataLoader(dataset, transform=transform, **defaults | options)


def two_epochs(loader):
    with closing(loader):
        epochs = {f"epoch {epoch}": list(loader) for epoch in range(2)}
        return {**epochs, "skipped": {entry.index: Path(entry.source).name for entry in loader.skipped}}


def load_chain(chain, folder, **options):
    ragged = isinstance(chain.transform([inputs.tensor(0), inputs.tensor(1)], seed=0), list)
    samples = inputs.items(folder, chain.target)
    return two_epochs(make_loader(samples, chain.transform, collate_fn=list if ragged else None, **options))


def _unzip(samples):
    return tuple(zip(*samples, strict=True))


def _image_folder(chain, folder, **options):
    return make_loader(torchvision.datasets.ImageFolder(folder / "classes", chain), **options)


def _joined_folders(folder, **options):
    """Each part has a chain of its own, and the loader's follows both."""
    first, second = (
        torchvision.datasets.ImageFolder(folder / "classes", v1.Compose([crop, v1.ToTensor()]))
        for crop in (v1.RandomResizedCrop(12), v1.RandomCrop(12))
    )
    joined = torch.utils.data.Subset(first, [0, 2, 4, 6]) + torch.utils.data.Subset(second, [1, 3, 5])
    return make_loader(joined, T.RandomHue(0.2), **options)


def _detection_chain():
    return v2.Compose(
        [
            v2.ToImage(),
            v2.RandomZoomOut(fill=100, side_range=(1, 2)),
            v2.RandomCrop(18),
            v2.RandomHorizontalFlip(),
            v2.Resize((14, 16)),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )


def _torchvision_voc(folder, **options):
    voc = torchvision.datasets.VOCDetection(folder, "2007", "train", transforms=_detection_chain())
    return make_loader(torchvision.datasets.wrap_dataset_for_transforms_v2(voc), collate_fn=_unzip, **options)


def _torchvision_boxes(folder, **options):
    return make_loader(inputs.items(folder, inputs.tv_detection), _detection_chain(), **options)


def _loaded(path, preset, folder, **options):
    return make_loader(gpuaug.datasets.load(folder / path), preset(20), **options)


def _bad_files(preset, folder, **options):
    return make_loader(inputs.items_with_bad_files(folder), preset(16), on_error="skip", **options)


def _stream(folder, **options):
    return make_loader(inputs.Shards(inputs.items(folder)), presets.tiny_yolo(16), shuffle=None, **options)


def _plain(folder, **options):
    return make_loader(inputs.items(folder), presets.tiny_yolo(16), **options)


def _own_generator(folder, **options):
    return _plain(folder, seed=None, generator=torch.Generator().manual_seed(4), **options)


def _second_rank(folder, **options):
    sampler = torch.utils.data.DistributedSampler(inputs.INDICES, num_replicas=2, rank=1, seed=2)
    loader = _plain(folder, shuffle=None, sampler=sampler, **options)
    loader.set_epoch(3)
    return loader


def _dict_items(folder, **options):
    """The image comes in each form that an item may hold."""
    forms = (inputs.png, inputs.pixels, inputs.tensor, lambda index: gpuaug.read(inputs.png(index)))
    samples = [{"image": forms[index % 4](index), "label": index} for index in inputs.INDICES]
    return make_loader(samples, presets.imagenet_train(12), **options)


def _own_dataset(chain, folder, views=1, **options):
    return make_loader(inputs.Opened(folder, chain, views), **options)


def _flip_and_jitter(*between):
    steps = [
        v1.RandomResizedCrop(12),
        *between,
        v1.RandomHorizontalFlip(),
        v1.ColorJitter(0.4),
        v1.ToTensor(),
    ]
    return v1.Compose(steps)


def _mirrored(image):
    return image.flip(-1)


LOADERS = {
    "image-folder-v1": partial(
        _image_folder,
        v1.Compose(
            [v1.RandomResizedCrop(12), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)]
        ),
    ),
    "image-folder-v2": partial(
        _image_folder,
        v2.Compose(
            [
                v2.Resize(16),
                v2.RandomCrop(14, padding=2),
                v2.RandomChoice([v2.RandomRotation(20), v2.ColorJitter(0.4, 0.4, 0.4, 0.1)]),
                v2.RandomApply([v2.RandomPerspective(0.3, p=1)]),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.RandomErasing(),
            ]
        ),
    ),
    "image-folder-uint8": partial(
        _image_folder, v2.Compose([v2.Resize(14), v2.CenterCrop(12), v2.PILToTensor()])
    ),
    "joined-image-folders": _joined_folders,
    "torchvision-voc": _torchvision_voc,
    "torchvision-boxes": _torchvision_boxes,
    "load-voc": partial(_loaded, "VOCdevkit/VOC2007", presets.tiny_yolo),
    "load-yolo": partial(_loaded, "yolo", presets.yolo),
    "load-class-folders": partial(_loaded, "classes", presets.imagenet_train),
    "bad-files": partial(_bad_files, presets.tiny_yolo),
    "bad-files-in-mosaics": partial(_bad_files, presets.yolo),
    "stream": _stream,
    "stream-with-two-workers": partial(_stream, num_workers=2),
    "unshuffled": partial(_plain, shuffle=False),
    "global-seed": partial(_plain, seed=None),
    "own-generator": _own_generator,
    "second-rank": _second_rank,
    "drop-last": partial(_plain, drop_last=True),
    "unbatched": partial(_plain, batch_size=None),
    "uint8-channels-last": partial(_plain, dtype=torch.uint8, memory_format=torch.channels_last),
    "dict-items": _dict_items,
    "image-folder-policy": partial(_image_folder, _flip_and_jitter(v1.RandAugment())),
    "image-folder-collate-fn": partial(_image_folder, _flip_and_jitter(), collate_fn=_unzip),
    "own-dataset": partial(_own_dataset, _flip_and_jitter()),
    "own-dataset-views": partial(_own_dataset, _flip_and_jitter(), views=2),
    "own-dataset-collate-fn": partial(_own_dataset, _flip_and_jitter(), collate_fn=_unzip),
    "own-dataset-own-step": partial(_own_dataset, v1.Compose([_flip_and_jitter(), _mirrored])),
}
RESUMED = [name for name in LOADERS if not name.startswith("stream")]
"""Those that can continue in mid-epoch."""


def run_loader(name, folder, state=None, **options):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(8)
        loader = LOADERS[name](folder, **options)
        if state is not None:
            loader.load_state_dict(state)
        return two_epochs(loader)


def state_within_an_epoch(name, folder):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(9)
        with closing(LOADERS[name](folder)) as loader:
            list(loader)
            next(iter(loader))
            return loader.state_dict()


def loader_in_memory():
    """It holds no path, so its pickle opens anywhere."""
    samples = [(gpuaug.read(inputs.png(index)), inputs.detection(index)) for index in inputs.INDICES]
    samples.append((gpuaug.read(b"not an image"), inputs.detection(0)))
    return make_loader(samples, presets.tiny_yolo(16), on_error="skip", threads=2)


def resume(state):
    loader = loader_in_memory()
    loader.load_state_dict(state)
    return two_epochs(loader)


def look_at(image):
    return {"path": image.path, "size": image.size, "pixels": image.decode()}
