"""Hugging Face's image processors under one import, against the real library on torch's loader."""

import json
import random
import warnings
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuaug
from gpuaug.interop.transformers import MODELS
from tests.loader.helpers import Opened, assert_same, picture, to_tensor

transformers = pytest.importorskip("transformers")

IS_V4 = transformers.__version__.startswith("4.")
SUFFIXES = {"pillow": "", "torchvision": "Fast"} if IS_V4 else {"pillow": "Pil", "torchvision": ""}
backends = pytest.mark.parametrize("backend", SUFFIXES)
ROUNDING = 2.5 / 255 / 0.22
SQUARE, SHORT = {"height": 14, "width": 18}, {"shortest_edge": 17}
CROPPED = {"size": SHORT, "crop_size": {"height": 14, "width": 16}}
FITTED = {"size": {"shortest_edge": 20, "longest_edge": 26}}
SETTINGS = {
    **dict.fromkeys(("Bit", "CLIP"), CROPPED),
    **dict.fromkeys(("ConditionalDetr", "DeformableDetr", "Detr"), FITTED),
    "Beit": {"size": SQUARE, "do_center_crop": False},
    "ConvNext": {"size": SHORT},
    "DeiT": {"size": SQUARE, "crop_size": {"height": 11, "width": 11}},
}


def processor_of(model, backend="pillow", **settings):
    if (kind := getattr(transformers, f"{model}ImageProcessor{SUFFIXES[backend]}", None)) is None:
        pytest.skip(f"this transformers has no such {model} processor")
    return kind(**SETTINGS.get(model, {"size": SQUARE}) | settings)


class Samples(Opened):
    """`transform` is given the image and the index, and gives the whole item."""

    def __getitem__(self, index):
        return self.transform(self.image(index), index)


def pixels_of(processor, **keywords):
    return lambda image: processor(image, return_tensors="pt", **keywords)["pixel_values"][0]


def annotations_of(index):
    boxes = [[2.5, 3, 10 + index, 12], [20, 10, 30, 30], [1, 1, 0, 0]][: index % 4]
    objects = [
        {"bbox": box, "category_id": n, "area": box[2] * box[3], "iscrowd": 0} for n, box in enumerate(boxes)
    ]
    for each, (x, y, width, height) in zip(objects, boxes, strict=True):
        each["segmentation"] = [[x, y, x + width, y, x, y + height]]
    return {"image_id": index, "annotations": objects}


def assert_alike(ours, expected, key=None):
    """Only pixels get any slack."""
    assert type(ours) is type(expected)
    if isinstance(expected, Mapping):
        assert list(ours) == list(expected)
        for name in expected:
            assert_alike(ours[name], expected[name], name)
    elif isinstance(expected, list | tuple):
        for pair in zip(ours, expected, strict=True):
            assert_alike(*pair, key)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(ours, expected, strict=True)
    else:
        assert_same(ours, expected, ROUNDING if key in (None, "pixel_values") else 0)


@pytest.fixture
def compare(monkeypatch, journal):
    """Holds our batches to torch's, and checks that Pillow has decoded no JPEG in the user's code."""
    load = ImageFile.ImageFile.load

    def noting(image):
        is_photo = image.format == "JPEG" and image.height in (24, 25, 26)  # and no self-check's
        if is_photo and image.tile and not gpuaug.loader.device._is_our_thread():
            journal.note(image.format)
        return load(image)

    def check(dataset, **arguments):
        expected = list(stock.DataLoader(dataset, 4, **arguments | {"num_workers": 0}))
        with monkeypatch.context() as patch:
            patch.setattr(ImageFile.ImageFile, "load", noting)
            assert_alike(list(loader := gpuaug.DataLoader(dataset, 4, strict=True, **arguments)), expected)
        assert journal.take() == []
        assert "and 0 left to the real chain" in str(loader) and "needs the pixels" not in str(loader)
        return loader

    return check


def left_to_torch(dataset, why, **arguments):
    with pytest.warns(gpuaug.GpuaugWarning, match=why):
        batches = list(gpuaug.DataLoader(dataset, 4, **arguments))
    assert_same(batches, list(stock.DataLoader(dataset, 4, **arguments)))


@backends
@pytest.mark.parametrize("model", MODELS)
def test_each_processor_in_a_dataset(compare, paths, model, backend):
    processor = processor_of(model, backend)
    loader = compare(Opened(paths, lambda image: processor(image, return_tensors="pt")), collate_fn=list)
    assert f"batch-wise: {type(processor).__name__}" in str(loader)


@backends
@pytest.mark.parametrize(
    "keywords",
    [
        {"do_normalize": False},
        {"do_resize": False},
        {"rescale_factor": 1 / 300, "image_mean": 0.4, "image_std": 0.3},
        {"size": {"height": 31, "width": 40}, "resample": 2},
    ],
    ids=str,
)
def test_a_calls_own_settings(compare, paths, keywords, backend):
    compare(Opened(paths, pixels_of(processor_of("CLIP", backend), **keywords)))


@pytest.mark.parametrize(
    "after",
    [
        lambda inputs: inputs.pixel_values.squeeze(),
        lambda inputs: {name: value.squeeze(0) for name, value in inputs.items()},
        lambda inputs: inputs["pixel_values"].squeeze_(),
        lambda inputs: next(iter(inputs["pixel_values"])),
        lambda inputs: inputs["pixel_values"][0].mul_(0.5).flip(-1),
        lambda inputs: v1.RandomHorizontalFlip(1)(inputs["pixel_values"][0]),
        lambda inputs: inputs,
    ],
)
def test_what_scripts_do_next(compare, paths, after):
    processor = processor_of("ViT")
    compare(Opened(paths, lambda image: after(processor(images=image, return_tensors="pt"))))


@backends
@pytest.mark.parametrize("workers", [0, 1])
def test_with_transform_decodes_no_jpeg_in_a_worker(compare, paths, backend, workers):
    datasets, processor = pytest.importorskip("datasets", exc_type=ImportError), processor_of("ViT", backend)

    def transform(batch):
        inputs = processor([image.convert("RGB") for image in batch["image"]], return_tensors="pt")
        inputs["labels"] = batch["label"]
        return inputs

    rows = datasets.Dataset.from_dict({"image": list(map(str, paths)), "label": list(range(len(paths)))})
    dataset = rows.cast_column("image", datasets.Image()).with_transform(transform)
    compare(dataset, num_workers=workers, collate_fn=transformers.default_data_collator)


@backends
@pytest.mark.parametrize("workers", [0, 1])
def test_clip_with_text_in_a_collate_fn(compare, class_folders, tmp_path, backend, workers):
    if transformers.__version__.startswith("4.50") and backend == "torchvision":
        pytest.skip("its CLIPProcessor cannot call a fast processor")
    words = ["<|startoftext|>", "<|endoftext|>", *"catdog", "t</w>", "g</w>"]
    (tmp_path / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
    processor, dataset = (
        transformers.CLIPProcessor(processor_of("CLIP", backend), tokenizer),
        ImageFolder(class_folders),
    )

    def collate(items):
        images, texts = [image for image, _ in items], [dataset.classes[label] for _, label in items]
        return processor(text=texts, images=images, return_tensors="pt", padding=True)

    compare(dataset, collate_fn=collate, num_workers=workers)


@backends
@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.parametrize("model", ["Segformer", "Beit"])
def test_segmentation_labels_are_exact(compare, paths, model, backend, reduces):
    if IS_V4 and reduces and backend == "torchvision":
        pytest.skip("transformers 4 loses the batch's axis here")
    processor = processor_of(model, backend, do_reduce_labels=reduces)

    def item(image, index):
        mask = np.random.default_rng(index).choice(np.uint8([0, 1, 7, 255]), image.size[::-1])
        inputs = processor(image, Image.fromarray(mask), return_tensors="pt")
        for value in inputs.values():
            value.squeeze_()
        return inputs

    compare(Samples(paths, item))


@backends
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("Detr", {}),
        ("Detr", {"size": {"max_height": 30, "max_width": 30}, "pad_size": {"height": 32, "width": 30}}),
        ("Detr", {"do_convert_annotations": False}),
        ("RTDetr", {}),
        ("ConditionalDetr", {}),
        ("DeformableDetr", {}),
    ],
)
def test_detr_in_a_collate_fn_pads_and_makes_labels(compare, paths, model, backend, settings):
    processor = processor_of(model, backend, **settings)

    def collate(items):
        images, indices = zip(*items, strict=True)
        targets = {"annotations": [annotations_of(index | 1) for index in indices]}
        targets |= {"return_segmentation_masks": True} if model == "Detr" and not settings else {}
        return processor(list(images), **targets, return_tensors="pt")

    compare(Opened(paths, lambda image: image), collate_fn=collate)


@backends
def test_detr_in_a_dataset_with_pad_in_the_collate_fn(compare, paths, backend):
    processor = processor_of("Detr", backend)

    def item(image, index):
        inputs = processor(images=image, annotations=annotations_of(index), return_tensors="pt")
        return inputs["pixel_values"].squeeze(), inputs["labels"][0]

    def collate(items):
        images, labels = map(list, zip(*items, strict=True))
        if IS_V4 and backend == "pillow":
            return {**processor.pad(images, return_tensors="pt"), "labels": labels}
        if backend == "pillow":  # whose `pad` takes arrays only
            return {"pixel_values": images, "labels": labels}
        padded, masks, _ = zip(*(processor.pad(image, (26, 28)) for image in images), strict=True)
        return {"pixel_values": torch.stack(padded), "pixel_mask": torch.stack(masks), "labels": labels}

    compare(Samples(paths, item), collate_fn=collate)


@pytest.mark.parametrize("where", ["stream", "collate_fn"])
def test_a_stream(compare, paths, where):
    pixels = pixels_of(processor_of("ViT"))

    class Photos(stock.IterableDataset):
        def __iter__(self):
            for label, path in enumerate(paths):
                yield (
                    (pixels(Image.open(path)) if where == "stream" else Image.open(path).convert("RGB")),
                    label,
                )

    compare(Photos(), collate_fn=stacking(pixels) if where == "collate_fn" else None)


class Generated(stock.IterableDataset):
    def __init__(self, generate):
        self.generate = generate

    def __iter__(self):
        yield from self.generate()


def test_a_stream_that_gives_its_results_later(compare, paths):
    pixels = pixels_of(processor_of("ViT"))
    compare(Generated(lambda: [pixels(Image.open(path)) for path in paths][::-1]))


@pytest.mark.parametrize("format", [None, "torch"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_hugging_face_stream(compare, paths, batched, format):
    datasets, processor = pytest.importorskip("datasets", exc_type=ImportError), processor_of("ViT")
    rows = datasets.Dataset.from_dict({"image": list(map(str, paths)), "label": list(range(len(paths)))})
    stream = rows.cast_column("image", datasets.Image()).to_iterable_dataset()
    stream = stream.map(
        lambda given: processor(given["image"], return_tensors="pt"),
        batched=batched,
        batch_size=7,
        remove_columns="image",
    )
    compare(stream.with_format(format))


def test_a_stream_with_a_processor_resumes(paths):
    processor, crop = processor_of("ViT"), v1.RandomResizedCrop(20)

    def generate():
        for path in paths:
            pixels = processor(crop(Image.open(path)), return_tensors="pt").pixel_values[0]
            yield pixels, path.name

    whole, first, second = (gpuaug.DataLoader(Generated(generate), 4, seed=0, strict=True) for _ in range(3))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(whole)[1:])


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
@pytest.mark.parametrize("use", ["in place", "again", "with the last"])
def test_a_stream_that_goes_on_with_what_it_has_given(paths, use):
    pixels = pixels_of(processor_of("ViT"))

    def generate():
        last = 0
        for path in paths:
            image = pixels(Image.open(path))
            yield (image + last) / 2 if use == "with the last" else image
            if use == "in place":
                image.neg_()
            elif use == "again":
                yield from (image.flip(-1), image)
            last = image

    assert_alike(*(list(kind(Generated(generate), 4)) for kind in (gpuaug.DataLoader, stock.DataLoader)))


@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.parametrize("order", ["BGR", "RGB"])
def test_opencv_before_a_processor(paths, order, is_ours):
    cv2, processor = pytest.importorskip("cv2"), processor_of("ViT")
    keywords = {} if is_ours else {"input_data_format": "channels_last"}

    def fetch(self, index):
        image = cv2.imread(str(self.paths[index]))
        image = image[..., ::-1] if order == "RGB" else image
        return processor(image, return_tensors="pt", **keywords).pixel_values[0]

    dataset = type("Own", (Opened,), {"__getitem__": fetch})(paths, None)
    if is_ours:
        assert_alike(list(loader := gpuaug.DataLoader(dataset, 4)), list(stock.DataLoader(dataset, 4)))
        assert loader._tally.images == (len(paths), 0, 0)
    else:
        left_to_torch(dataset, "input_data_format")


def test_a_chain_before_the_processor_is_drawn_with_it(compare, paths):
    chain, pixels = (
        v1.Compose([v1.RandomHorizontalFlip(1), v1.CenterCrop(20)]),
        pixels_of(processor_of("ViT")),
    )
    loader = compare(Opened(paths, lambda image: pixels(chain(image))))
    assert "batch-wise: RandomHorizontalFlip, CenterCrop, ViTImageProcessor" in str(loader)


def test_grey_and_decoded_images(compare):
    images = [picture(0).convert("L"), picture(1), np.array(picture(2)), v1.PILToTensor()(picture(3))]
    processor = processor_of("CLIP", "torchvision")
    compare(images, collate_fn=lambda items: processor(items, return_tensors="pt"))


def test_settings_that_change_between_calls(compare, paths):
    processor = processor_of("ViT")

    def item(image, index):
        processor.image_mean = [index / 11] * 3
        return pixels_of(processor)(image)

    compare(Samples(paths, item))


@pytest.mark.parametrize("where", ["dataset", "collate_fn"])
def test_pixels_and_mask_reach_the_gpu_and_labels_stay(paths, gpu, where):
    processor = processor_of("Detr", pad_size={"height": 26, "width": 26})

    def process(image, index):
        return processor(image, annotations=annotations_of(index), return_tensors="pt")

    if where == "dataset":
        loader = gpuaug.DataLoader(Samples(paths, process), 4, collate_fn=lambda items: items[1])
    else:
        loader = gpuaug.DataLoader(Opened(paths, lambda i: i), 4, collate_fn=lambda items: process(*items[1]))
    batch = next(iter(loader))
    assert batch.pixel_values.device.type == batch.pixel_mask.device.type == gpu
    assert batch.labels[0].boxes.is_cpu


def test_the_batch_is_the_rendered_tensor_and_no_copy(paths, monkeypatch):
    loader, stack = gpuaug.DataLoader(Opened(paths, pixels_of(processor_of("ViT"))), 4), []
    monkeypatch.setattr(
        gpuaug.loader.collate.Values, "_look_up", noting(gpuaug.loader.collate.Values._look_up, stack)
    )
    assert sorted(images.data_ptr() for images, _ in list(loader)) == sorted(t.data_ptr() for t in stack)


def noting(function, results):
    return lambda *args: results.append(result := function(*args)) or result


@pytest.mark.parametrize("where", ["dataset", "collate_fn"])
@pytest.mark.parametrize("how", ["numpy", "kept"])
def test_code_that_needs_the_pixels_gets_the_real_ones_and_runs_once(paths, where, how):
    pixels, calls, kept = pixels_of(processor_of("ViT")), [], []

    def process(image):
        calls.append(1)
        result = pixels(image) * 2
        return torch.from_numpy(result.numpy()) if how == "numpy" else kept.append(result) or result

    if where == "dataset":
        left_to_torch(Opened(paths, process), "needs the pixels")
    else:
        collate = lambda items: torch.stack([process(image) for image, _ in items])  # noqa: E731
        left_to_torch(Opened(paths, lambda image: image), "needs the pixels", collate_fn=collate)
    assert len(calls) == 2 * len(paths)
    assert_same(kept[:11], kept[11:])


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: pixels_of(processor_of("ViT", resample=1)), "resample=1"),
        (lambda: pixels_of(processor_of("CLIP", crop_size=20)), "cannot follow|does not suit"),
        (lambda: pixels_of(processor_of("ViT"), input_data_format="channels_last"), "input_data_format="),
        (lambda: (lambda p: lambda image: p(image)["pixel_values"][0])(processor_of("ViT")), "NumPy arrays"),
        (
            lambda: pixels_of(processor_of("Levit", size=SHORT, crop_size=12)),
            "not one of the image processors",
        ),
        (lambda: pixels_of(type("Own", (type(processor_of("ViT")),), {})(size=SQUARE)), "Own is not one of"),
    ],
)
def test_what_is_left_to_the_library(paths, make, why):
    left_to_torch(Opened(paths, make()), why)


def test_a_patched_processor_or_another_version_is_left_to_the_library(paths, monkeypatch):
    dataset = Opened(paths, pixels_of(processor := processor_of("ViT")))
    with monkeypatch.context() as patch:
        patch.setattr(type(processor), "normalize", lambda self, image, *args, **kwargs: image)
        left_to_torch(dataset, "has been patched")
    monkeypatch.setattr("transformers.__version__", "4.30.0")
    left_to_torch(dataset, "is from transformers 4.30.0")


def test_the_librarys_errors_are_raised(paths):
    processor = processor_of("CLIP", do_center_crop=False)
    dataset, collate = (
        Opened(paths, lambda i: i),
        lambda items: processor([i for i, _ in items], return_tensors="pt"),
    )
    with pytest.raises((ValueError, RuntimeError)) as expected:
        list(stock.DataLoader(dataset, 4, collate_fn=collate))
    with pytest.raises(expected.type, match=str(expected.value)[:20]):
        list(gpuaug.DataLoader(dataset, 4, collate_fn=collate))


def stacking(chain):
    return lambda items: (torch.stack([chain(image) for image, _ in items]), [label for _, label in items])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "chain",
    [to_tensor(), v2.Compose([v2.Resize((8, 9)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])],
)
def test_a_chain_in_a_collate_fn(compare, class_folders, chain, workers):
    compare(ImageFolder(class_folders), collate_fn=stacking(chain), num_workers=workers)


def test_a_collate_fn_that_opens_the_files(compare, paths):
    chain = to_tensor()
    compare(paths, collate_fn=lambda files: torch.cat([chain(Image.open(file))[None] for file in files]))


def test_each_call_in_a_collate_fn_draws_for_itself(paths):
    chain = v1.Compose([v1.RandomResizedCrop(8), v1.ColorJitter(0.5), v1.ToTensor()])
    collate = lambda items: torch.stack([chain(image) for _ in range(2) for image, _ in items])  # noqa: E731
    loader = gpuaug.DataLoader(Opened(paths[:1] * 8, lambda image: image), 4, collate_fn=collate, strict=True)
    assert len(torch.cat(list(loader)).flatten(1).unique(dim=0)) == 16


def test_a_drawn_size_holds_when_the_pixels_are_needed_later(paths):
    chain = v2.Compose([v2.RandomResize(8, 200), v2.PILToTensor()])

    def collate(items):
        images = [chain(image) for image, _ in items]
        return [tuple(image.shape) for image in images], [image.numpy().shape for image in images]

    with warnings.catch_warnings(action="ignore"):
        promised, real = next(iter(gpuaug.DataLoader(Opened(paths, lambda i: i), 4, collate_fn=collate)))
    assert promised == real


def test_a_collate_fn_that_reseeds_keeps_its_pairs(paths):
    chain = v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()])

    def collate(items):
        seed, results = random.randrange(1000), []
        for _ in range(2):
            torch.manual_seed(seed)
            results.append(torch.stack([chain(image) for image, _ in items]))
        return results

    with pytest.warns(gpuaug.GpuaugWarning, match="collate_fn seeds or restores"):
        for first, second in gpuaug.DataLoader(Opened(paths, lambda i: i), 4, collate_fn=collate):
            assert torch.equal(first, second)
