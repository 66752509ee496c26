"""The kinds of dataset that are taken over by recording. Each is compared with torch's loader."""

import dataclasses
import functools
import threading
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuaug
from tests.loader.helpers import Opened, assert_same, labels, picture, to_tensor

pytestmark = pytest.mark.every_device

ROUNDING = 2 / 255


def made_by(fetch, paths, transform=None):
    return type("Own", (Opened,), {"__getitem__": fetch})(paths, transform or to_tensor())


def check(dataset, real=0, atol=ROUNDING, **arguments):
    """Two epochs are torch's, and in the second all but `real` calls were taken over."""
    loader = gpuaug.DataLoader(dataset, 4, strict=True, **arguments)
    expected = list(stock.DataLoader(dataset, 4, collate_fn=arguments.get("collate_fn")))
    for _ in range(2):
        assert_same(list(loader), expected, atol)
    assert "level 1" in str(loader) and f" {real} left to the real chain" in str(loader)
    return loader


def unzip(items):
    return tuple(zip(*items, strict=True))


@dataclasses.dataclass
class Holder:
    chain: object

    def __call__(self, image):
        return self.chain(image)


def in_closure(chain):
    return lambda image: chain(image)


HOLDERS = {
    "attribute": lambda chain: chain,
    "object": Holder,
    "closure": in_closure,
    "partial": lambda chain: functools.partial(Holder.__call__, Holder(chain)),
    "views": lambda chain: in_closure(lambda image, chains=(chain, chain): [each(image) for each in chains]),
    "by hand": lambda chain: lambda image: functools.reduce(lambda x, f: f(x), chain.transforms, image),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("workers", [0, 1])
def test_wherever_the_chain_is_held(paths, holder, workers):
    check(Opened(paths, HOLDERS[holder](to_tensor(v1.RandomHorizontalFlip(1)))), num_workers=workers)


def test_a_chain_that_is_made_for_each_item(paths):
    def fetch(self, index):
        return v1.Compose([v1.CenterCrop(10 + index), v1.Resize(8), v1.ToTensor()])(self.image(index))

    check(made_by(fetch, paths, print))


FLOATS = v2.Compose([v2.ToImage(), v2.Resize((12, 16)), v2.ToDtype(torch.float32, scale=True)])
GIVEN = {
    "unconverted": (Image.open, to_tensor()),
    "turned upright": (lambda path: ImageOps.exif_transpose(Image.open(path)), to_tensor()),
    "grey": (lambda path: Image.open(path).convert("L"), to_tensor()),
    "cropped": (lambda path: Image.open(path).crop((2, 2, 20, 20)), to_tensor()),
    "array": (lambda path: np.array(Image.open(path)), FLOATS),
    "tensor": (lambda path: v2.functional.pil_to_tensor(Image.open(path)), FLOATS),
    "floats": (lambda path: v1.functional.to_tensor(Image.open(path)), v1.Resize((12, 16))),
    "through ToPILImage": (lambda p: np.array(Image.open(p)), v1.Compose([v1.ToPILImage(), to_tensor()])),
}


@pytest.mark.parametrize("given", GIVEN)
def test_whatever_the_chain_is_given(paths, given):
    read, chain = GIVEN[given]
    check(made_by(lambda self, index: {"x": self.transform(read(paths[index])), "y": "text"}, paths, chain))


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("as_array", [False, True])
def test_thumbnails_that_are_not_resampled_are_exact(paths, mode, as_array):
    images = [picture(number).convert(mode) for number in range(11)]
    images = [np.array(image) for image in images] if as_array else images
    chain = v1.Compose(
        [
            *[v1.CenterCrop(8)] * (not as_array),
            v1.ToTensor(),
            v1.Normalize([0.4, 0.5, 0.6][: len(mode)], [0.3]),
        ]
    )
    check(made_by(lambda self, n: chain(images[n]), paths), atol=1e-6)


def test_an_opened_file_is_decoded_by_us(paths, monkeypatch):
    loader = gpuaug.DataLoader(Opened(paths, to_tensor()), 4)
    expected, opened, load = list(loader), [], JpegImageFile.load_prepare

    def note(image):
        opened.append(threading.current_thread())
        load(image)

    monkeypatch.setattr(JpegImageFile, "load_prepare", note)
    assert_same(list(loader), expected)
    assert threading.current_thread() not in opened


@pytest.mark.parametrize("at", range(4))
def test_a_step_that_we_lack_runs_per_sample_and_the_rest_is_ours(class_folders, at):
    steps = [v1.Resize((20, 24)), v1.CenterCrop(16), v1.ToTensor()]
    steps.insert(at, v1.Lambda(ImageOps.flip if at < 3 else torch.sin))
    report = str(check(ImageFolder(class_folders, v1.Compose(steps))))
    assert "per sample: " in report and "Lambda" in report and "batch-wise" in report


def test_images_with_targets(paths):
    def fetch(self, index):
        image = self.image(index)
        boxes = tv_tensors.BoundingBoxes([[2, 3, 20, 15.0]], format="XYXY", canvas_size=image.size[::-1])
        mask = tv_tensors.Mask(torch.zeros(image.size[::-1], dtype=torch.uint8))
        mask[3:15, 2:20] = 1
        return self.transform(image, {"boxes": boxes, "mask": mask, "labels": torch.tensor([index])})

    steps = [v2.RandomHorizontalFlip(1), v2.CenterCrop(20), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    check(made_by(fetch, paths, v2.Compose([*steps, v2.SanitizeBoundingBoxes()])), collate_fn=unzip)


@pytest.mark.parametrize("with_mask", [False, True])
def test_albumentations_keywords(paths, with_mask):
    A = pytest.importorskip("albumentations")

    def fetch(self, index):
        image = np.array(self.image(index))
        return self.transform(image=image, **({"mask": image[..., 0] // 64} if with_mask else {}))

    chain = A.Compose([A.Resize(12, 16), A.HorizontalFlip(p=1), A.Normalize(0, 1), A.ToTensorV2()])
    check(made_by(fetch, paths, chain))


def test_hugging_faces_with_transform(paths):
    datasets, chain = pytest.importorskip("datasets"), to_tensor()
    table = datasets.Dataset.from_dict({"image": [*map(str, paths)]}).cast_column("image", datasets.Image())
    check(table.with_transform(lambda rows: {"x": [chain(image.convert("RGB")) for image in rows["image"]]}))


def test_timms_own_loader(class_folders):
    data = pytest.importorskip("timm.data")
    made = data.create_loader(
        data.create_dataset("", str(class_folders)), (3, 16, 16), 4, device=torch.device("cpu")
    )
    made.loader = torch.utils.data.DataLoader(made.loader.dataset, 4, collate_fn=made.loader.collate_fn)
    expected, made.loader = list(made.loader), gpuaug.DataLoader.from_torch(made.loader, strict=True)
    assert_same(list(made.loader), expected, atol=2)
    with pytest.raises(gpuaug.ArgumentError, match="torch's own"):
        gpuaug.DataLoader.from_torch(made.loader)


def test_from_torch_keeps_the_order(paths):
    for arguments in (
        {"batch_size": 3, "shuffle": True, "drop_last": True},
        {"batch_sampler": [[2, 0], [1]]},
    ):
        theirs, seen = stock.DataLoader(Opened(paths, to_tensor()), **arguments), []
        for loader in (theirs, gpuaug.DataLoader.from_torch(theirs)):
            torch.manual_seed(0)
            seen.append(labels(loader))
        assert seen[0] == seen[1]


def test_draws_differ_by_view_and_epoch_but_not_by_workers_and_resume(paths):
    view = to_tensor(v1.RandomRotation(90))

    def make(**arguments):
        return gpuaug.DataLoader(Opened(paths, lambda i: [view(i), view(i)]), 4, True, seed=1, **arguments)

    loader = make()
    first, second = list(loader), list(loader)
    assert not torch.equal(*first[0][0]) and not torch.equal(first[0][0][0], second[0][0][0])
    assert_same(list(make(num_workers=2)), first)
    next(iter(interrupted := make()))
    (resumed := make()).load_state_dict(interrupted.state_dict())
    assert_same(list(resumed), first[1:])


def test_one_keyword_gives_torchs_batches_and_its_state_still_loads(paths, class_folders):
    chain = to_tensor(v1.RandomRotation(90))
    for dataset in (Opened(paths, chain), ImageFolder(class_folders, chain)):
        seen = []
        for kind in (stock.DataLoader, functools.partial(gpuaug.DataLoader, take_over=False, strict=True)):
            torch.manual_seed(0)
            seen.append(list(kind(dataset, 4, True)))
        assert_same(*seen)
        torch.manual_seed(0)
        next(iter(before := gpuaug.DataLoader(dataset, 4, True, take_over=False)))
        (after := gpuaug.DataLoader(dataset, 4, True)).load_state_dict(before.state_dict())
        assert labels(after) == labels(seen[0][1:])


def test_nothing_shows_outside_our_call(paths):
    chain, seen = to_tensor(), []
    before = [dict(vars(thing)) for thing in (v1.Compose, v1.Resize, JpegImageFile, chain)]

    def elsewhere():
        seen.append((type(image := Image.open(paths[0]).convert("RGB")), type(chain(image))))

    def fetch(self, index):
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        return chain(self.image(index))

    dataset = made_by(fetch, paths, chain)
    for _ in (loader := gpuaug.DataLoader(dataset, 4)):
        assert [dict(vars(thing)) for thing in (v1.Compose, v1.Resize, JpegImageFile, chain)] == before
    assert set(seen) == {(Image.Image, torch.Tensor)} and "11 taken over" in str(loader)
    assert vars(dataset) == {"paths": paths, "transform": chain}


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_worker_sees_the_users_dataset(paths, context):
    check(
        Opened(paths, to_tensor()), num_workers=1, multiprocessing_context=context, worker_init_fn=is_opened
    )


def is_opened(_):
    assert type(stock.get_worker_info().dataset) is Opened


def by_numpy(self, index):
    return np.array(self.image(index).resize((8, 8)))


OBSTACLES = {
    "never given to a step": lambda paths: made_by(by_numpy, paths, print),
    r"result \(flip\)": lambda paths: made_by(lambda self, n: self.transform(self.image(n)).flip(-1), paths),
    "mode RGBA": lambda paths: made_by(lambda self, n: self.transform(self.image(n).convert("RGBA")), paths),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_an_obstacle_is_named_once_and_the_batches_are_torchs(paths, cause):
    dataset = OBSTACLES[cause](paths)
    with pytest.warns(gpuaug.GpuaugWarning, match=cause) as caught:
        loader = gpuaug.DataLoader(dataset, 4)
        assert_same([*loader, *loader], [*stock.DataLoader(dataset, 4)] * 2)
    assert [warning.filename for warning in caught] == [__file__]
    assert "level 3" in str(loader)
    with pytest.raises(gpuaug.UnavailableError, match=cause):
        list(gpuaug.DataLoader(dataset, strict=True))


def test_other_data_is_left_in_silence(paths):
    dataset = stock.StackDataset(torch.rand(11, 3, 4, 4), [*map(str, paths)])
    with warnings.catch_warnings(action="error", category=gpuaug.GpuaugWarning):
        assert_same(list(gpuaug.DataLoader(dataset, 4, strict=True)), list(stock.DataLoader(dataset, 4)))
