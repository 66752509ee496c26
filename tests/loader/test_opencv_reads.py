"""OpenCV's reads are put off. Whatever touches one gets the array that it would have been."""

import copy
import hashlib
import pickle
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as stock
from torchvision import transforms

import gpuaug
from tests.loader.helpers import Opened, assert_same, encoded, picture

A, cv2 = pytest.importorskip("albumentations"), pytest.importorskip("cv2")
imread, cvtColor = cv2.imread, cv2.cvtColor  # as after `from cv2 import`

ROUNDING = 2.5 / 255


def reading(read, paths, *steps):
    def fetch(self, index):
        return self.transform(image=read(str(self.paths[index])))["image"]

    chain = A.Compose(steps or [A.Resize(12, 16), A.ToFloat(), A.ToTensorV2()])
    return type("Own", (Opened,), {"__getitem__": fetch})(paths, chain)


def files_among(dataset, atol=ROUNDING, **arguments):
    """How many images reached the device half as files. The batches are torch's."""
    expected = list(stock.DataLoader(dataset, 4, **arguments))
    assert_same(list(loader := gpuaug.DataLoader(dataset, 4, **arguments)), expected, atol)
    return loader._tally.images[0]


def from_bytes(path, flags=cv2.IMREAD_COLOR):
    return cv2.imdecode(np.fromfile(path, np.uint8), flags)


def as_floats(path):
    image = cv2.cvtColor(cv2.imread(path, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB).astype(np.float32)
    image /= 255.0
    return image


def inspected(path):
    image = cv2.imread(path)
    height, _, channels = image.shape
    is_array = image is not None and isinstance(image, np.ndarray) and len(image) == height
    return image if is_array and (channels, image.ndim, image.dtype) == (3, 3, np.uint8) else None


READS = {
    "BGR": lambda path: cv2.imread(path),
    "cvtColor": lambda path: cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB),
    "there and back": lambda path: cv2.cvtColor(cv2.imread(path)[..., ::-1], code=cv2.COLOR_RGB2BGR),
    "reversed": lambda path: cv2.imread(path)[:, :, ::-1],
    "copied": lambda path: cv2.imread(path)[..., ::-1].copy(),
    "contiguous": lambda path: np.ascontiguousarray(cv2.imread(path)[..., ::-1]),
    "unchanged": lambda path: cv2.imread(path, flags=cv2.IMREAD_UNCHANGED),
    "as stored": lambda path: cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION),
    "any colour": lambda path: cv2.imread(path, cv2.IMREAD_ANYCOLOR),
    "by name": lambda path: cvtColor(imread(path), cv2.COLOR_BGR2RGB),
    "imdecode": from_bytes,
    "floats": as_floats,
    "inspected": inspected,
    "Pillow": lambda path: np.array(Image.open(path)),
    "converted": lambda path: np.asarray(Image.open(path).convert("RGB"), dtype=np.uint8),
}


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    """One file for each EXIF orientation."""
    folder = tmp_path_factory.mktemp("turned")
    for number in range(1, 9):
        (exif := Image.Exif())[0x0112] = number
        picture(number).save(folder / f"{number}.jpg", exif=exif, quality=95)
    return sorted(folder.iterdir())


@pytest.mark.every_device
@pytest.mark.parametrize("name", READS)
def test_reads_are_put_off(turned, name):
    assert files_among(reading(READS[name], turned)) == len(turned)


def test_opencv_is_the_judge_of_unusual_exif(tmp_path):
    plain, paths = encoded(picture(0), quality=95), []
    entries = [
        b"\0\3\0\0\0\1\0\6\0\0",
        b"\0\4\0\0\0\1\0\0\0\6",
        b"\0\1\0\0\0\1\6\0\0\0",
        b"\0\3\0\0\0\1\0\x09\0\0",
    ]
    for entry in entries:
        exif = b"Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12" + entry + bytes(4)
        for segments in ([exif], [b"http://ns.adobe.com/xap/1.0/\0<x/>", exif]):
            header = b"".join(b"\xff\xe1" + (len(each) + 2).to_bytes(2) + each for each in segments)
            paths.append(tmp_path / f"{len(paths)}.jpg")
            paths[-1].write_bytes(plain[:2] + header + plain[2:])
    assert files_among(reading(READS["cvtColor"], paths)) == len(paths)


@pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning")
def test_other_files_and_flags_are_opencvs(tmp_path):
    sound = encoded(picture(0), quality=95)
    files = {
        "cut.jpg": sound[:-40],
        "text.jpg": b"no image",
        "empty.jpg": b"",
        "a.png": encoded(picture(1), "PNG"),
    }
    files |= {"grey.jpg": encoded(picture(2).convert("L")), "cmyk.jpg": encoded(picture(3).convert("CMYK"))}
    for name, data in (files | {"sound.jpg": sound}).items():
        (tmp_path / name).write_bytes(data)
    paths = [*sorted(tmp_path.iterdir()), tmp_path / "missing.jpg", tmp_path]

    def fetch(self, index):
        self.transform(image=np.zeros((4, 4, 3), np.uint8))
        flags = (cv2.IMREAD_COLOR, cv2.IMREAD_UNCHANGED, cv2.IMREAD_GRAYSCALE, cv2.IMREAD_REDUCED_COLOR_2)
        images = [cv2.imread(str(self.paths[index]), flag) for flag in flags]
        return [None if image is None else (image.shape, image.tobytes()) for image in images]

    dataset = type("Own", (Opened,), {"__getitem__": fetch})(paths, A.Compose([A.ToTensorV2()]))
    assert next(iter(gpuaug.DataLoader(dataset, 16, collate_fn=list))) == [
        dataset[n] for n in range(len(paths))
    ]


def through_a_view(image):
    view, twin = image[..., ::-1], image.copy()
    image[:8] = (200, 100, 0)
    return np.concatenate([view, twin])


def drawn_on(image):
    cv2.rectangle(image, (2, 2), (12, 9), (0, 0, 255), -1)
    return image


def caught(image):
    try:
        return torch.from_numpy(image).numpy()
    except TypeError:
        return np.zeros_like(image)


TOUCHES = {
    "a view": through_a_view,
    "drawing": drawn_on,
    "from_numpy": caught,
    "resize": lambda image: cv2.resize(image, (20, 10)),
    "HSV": lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2HSV),
    "a list": lambda image: cv2.hconcat([image, image]),
    "arithmetic": lambda image: 255 - image,
    "a crop": lambda image: image[2:20, 3:],
    "rows": lambda image: np.array([*image]),
    "Pillow": lambda image: np.array(Image.fromarray(image).rotate(10)),
    "torchvision": lambda image: transforms.functional.to_tensor(image).permute(1, 2, 0).numpy(),
    "a pickle": lambda image: pickle.loads(pickle.dumps(image)),
    "deepcopy": lambda image: copy.deepcopy(image),
    "a buffer": lambda image: np.asarray(memoryview(image)),
    "a hash": lambda image: image + hashlib.sha1(image).digest()[0],
    "its type": lambda image: image if type(image) is np.ndarray else image * 0,
    "an object": lambda image: cv2.createBackgroundSubtractorMOG2().apply(image)[..., None] // 2 + image // 2,
}


@pytest.mark.parametrize("name", TOUCHES)
def test_a_touch_gets_the_very_array_and_no_second_call(paths, name):
    touch, calls = TOUCHES[name], []

    def read(path):
        calls.append(path)
        return touch(cv2.imread(path))

    dataset = reading(read, paths[:4], A.CenterCrop(8, 8), A.ToTensorV2())
    assert files_among(dataset, atol=1e-6) == 0 and len(calls) == 2 * len(dataset)


def test_c_code_that_was_not_foreseen_gets_the_array_after_all(paths):
    def read(path):
        return vars(cv2)["fl" + "ip"](cv2.imread(path), 1)

    assert files_among(reading(read, paths)) == 0


def test_a_dataset_that_keeps_or_returns_arrays_has_real_ones(paths):
    class Keeping(Opened):
        def __getitem__(self, index):
            image = cv2.imread(str(self.paths[index]))
            self.kept[index], self.last = (image, index), image[..., ::-1]
            return self.transform(image=image)["image"], cv2.imread(str(self.paths[0]))

    (dataset := Keeping(paths[:4], A.Compose([A.Resize(12, 16), A.ToTensorV2()]))).kept = {}
    ((_, returned),) = gpuaug.DataLoader(dataset, 4)
    assert np.array_equal(returned[0], cv2.imread(str(paths[0]))) and type(dataset.last) is np.ndarray
    for image, index in dataset.kept.values():
        assert type(image) is np.ndarray and np.array_equal(image, cv2.imread(str(paths[index])))


@pytest.mark.parametrize("convert", [lambda image: Image.fromarray(image), transforms.ToPILImage()])
def test_opencv_before_torchvision(turned, convert):
    def fetch(self, index):
        return self.transform(convert(cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)))

    chain = transforms.Compose([transforms.Resize((12, 16)), transforms.ToTensor()])
    assert files_among(type("Own", (Opened,), {"__getitem__": fetch})(turned, chain)) == len(turned)


def test_other_threads_and_later_code_see_the_libraries_as_they_are(paths):
    def look():
        return cv2.imread, np.array, torch.from_numpy, type(imread(str(paths[0])))

    before, seen, asked, answered = look(), [], threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (asked.wait(), seen.append(look()), answered.set()))
    other.start()
    ask, wait = [asked.set], [answered.wait]
    read = lambda path: (ask[0](), wait[0](), cv2.imread(path))[-1]  # noqa: E731
    loader = gpuaug.DataLoader(reading(read, paths), 4)
    list(loader), other.join()
    assert loader._tally.images[0] == len(paths)
    assert seen == [before] == [look()] and type(cv2) is type(np) is type(pytest) and imread is cv2.imread
