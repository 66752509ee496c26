"""With only the import changed, the user's code runs when, where and as often as with torch."""

import functools
import itertools
import logging
import random

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuaug
from gpuaug.takeover.purity import generators_if_pure
from tests.loader.helpers import Opened, assert_same, to_tensor
from tests.loader.test_takeover import ROUNDING, made_by, unzip

pytestmark = pytest.mark.filterwarnings("ignore::gpuaug.GpuaugWarning", "ignore:This DataLoader will create")

BOTH = (gpuaug.DataLoader, stock.DataLoader)


# ------------------------------------------------------------------------------- which steps may be put off

NOTES = {"flipped": False}


class Blur:
    def __init__(self):
        self.sigma = [0.1, 2]

    def __call__(self, image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(*self.sigma)))

    def set_epoch(self, epoch):
        self.sigma = [0.1, epoch]


class Scale(torch.nn.Module):
    def forward(self, image):
        return image * 255


def erase(image):
    image[:, :2] = np.random.rand()
    return image


class Rarely:
    def __call__(self, image):
        return self.note(image) if random.random() < 1e-9 else image

    def note(self, image):
        self.noted = True
        return image


def note_globally(image):
    NOTES["flipped"] = True
    return image


def counting():
    count = 0

    def step(image):
        nonlocal count
        count += 1
        return image

    return step


def appending(log):
    return lambda image: log.append(1) or image


@functools.wraps(ImageOps.mirror)
def disguised(image):
    return note_globally(image)


@pytest.mark.parametrize(
    ("step", "draws"),
    [
        (ImageOps.mirror, False),
        (v1.Lambda(lambda x: x * 2), False),
        (Scale(), False),
        (Blur(), True),
        (erase, True),
    ],
)
def test_a_pure_step_is_known_for_one(step, draws):
    assert generators_if_pure(step) == ({"torch", "python", "numpy"} if draws else set())


@pytest.mark.parametrize(
    "step",
    [
        *(Rarely(), note_globally, counting(), appending([]), disguised, v1.RandomApply([Rarely()])),
        functools.partial(lambda log, image: log.add_(1) and image, torch.zeros(1)),
        lambda image, note=[].append: note(image) or image,
        lambda image, counter=itertools.count(): next(counter) and image,  # noqa: B008
        lambda image, rng=random.Random(0): rng.random() and image,  # noqa: B008
        lambda image: print(image) or image,
        lambda image: image.save("debug.png") or image,
        lambda image: logging.info("called") or image,
        lambda image: torch.manual_seed(0) and image,
        lambda image: setattr(Rarely, "seen", True) or image,
    ],
)
def test_any_other_step_is_not(step):
    assert generators_if_pure(step) is None


# ------------------------------------------------------------------------------------ when, and how often


def events_of(make, steps_between=lambda dataset, step: None, **arguments):
    """What each kind of loader gives, and all that the user's code has noted, in order."""
    runs = []
    for kind in BOTH:
        events, batches = [], []
        random.seed(0), torch.manual_seed(0)
        dataset, collate_fn = make(events)
        for step, batch in enumerate(kind(dataset, 2, collate_fn=collate_fn, **arguments)):
            events.append("the loop")
            batches.append(batch)
            steps_between(dataset, step)
        runs.append((batches, events))
    assert runs[0][1] == runs[1][1]
    assert_same(runs[0][0], runs[1][0], ROUNDING)


def restoring(dataset, image):
    state, first = torch.get_rng_state(), dataset.turn(image)
    getattr(torch, "set_rng" + "_state")(state)
    return first, dataset.turn(image)


def resizing(dataset, image):
    result = dataset.transform(image)
    dataset.transform.transforms[0].size = (
        (12, 16) if dataset.transform.transforms[0].size[0] == 8 else (8, 16)
    )
    return result.sum(dim=1) / result.shape[1]


DOINGS = {
    "nothing": lambda dataset, image: dataset.transform(image),
    "torch.tensor": lambda dataset, image: torch.tensor(dataset.transform(image)),
    "restores a generator": restoring,
    "changes the chain": resizing,
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("doing", DOINGS)
def test_every_call_comes_once_and_in_torchs_order(paths, doing):
    def make(events):
        def fetch(self, index):
            events.append(index)
            return DOINGS[doing](self, self.image(index))

        dataset = made_by(fetch, paths)
        dataset.turn = to_tensor(v1.RandomRotation(90))
        return dataset, lambda items: events.append("collate") or stock.default_collate(items)

    events_of(make)


@pytest.mark.parametrize("kind", ["folder", "own"])
def test_a_step_with_a_side_effect_runs_in_place(class_folders, paths, kind):
    def make(events):
        chain = to_tensor(lambda image: events.append(image.size) or image)
        return (ImageFolder(class_folders, chain) if kind == "folder" else Opened(paths, chain)), None

    events_of(make)


def test_a_target_transform_is_not_called_early(class_folders):
    events_of(lambda events: (ImageFolder(class_folders, to_tensor(), lambda y: events.append(y) or y), None))


@pytest.mark.parametrize("how", ["edited", "replaced"])
@pytest.mark.parametrize("kind", ["folder", "own"])
def test_the_next_batch_shows_what_the_loop_did_to_the_chain(class_folders, paths, kind, how):
    def grow(dataset, step):
        if how == "edited":
            dataset.transform.transforms[0].size = (8 + step, 8)
        else:
            dataset.transform = to_tensor(v1.CenterCrop(4 + step))

    chain = to_tensor
    events_of(
        lambda _: (ImageFolder(class_folders, chain()) if kind == "folder" else Opened(paths, chain()), None),
        grow,
    )


def test_a_pure_step_that_the_dataset_sets_for_each_sample(paths):
    class Turn:
        angle = 0

        def __call__(self, image):
            return image.rotate(self.angle)

    def make(events):
        def fetch(self, index):
            events.append(index)
            turn.angle = 180 * (index // 3 % 2)
            return self.transform(self.image(index)), turn.angle

        return made_by(fetch, paths, to_tensor(turn := Turn())), None

    events_of(make)


def test_an_error_of_the_datasets_own_is_not_tried_again(paths):
    failures = [ConnectionError("once")]

    def fetch(self, index):
        image = self.transform(self.image(index))
        if index == 5 and failures:
            raise failures.pop()
        return image

    with pytest.raises(ConnectionError, match="once"):
        list(gpuaug.DataLoader(made_by(fetch, paths), 4))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["folder", "own"])
def test_a_collate_fn_that_changes_the_next_size(class_folders, paths, kind, workers):
    def make(_):
        resize = (chain := to_tensor()).transforms[0]

        def grow():
            resize.size = (resize.size[0] + 1, 16)

        dataset = ImageFolder(class_folders, chain) if kind == "folder" else Opened(paths, chain)
        return dataset, lambda items: grow() or stock.default_collate(items)

    events_of(make, num_workers=workers)


def test_a_worker_init_fn_that_changes_the_chain(class_folders):
    def crop(_):
        stock.get_worker_info().dataset.transform = to_tensor(v1.CenterCrop(4))

    events_of(lambda _: (ImageFolder(class_folders, to_tensor()), None), num_workers=1, worker_init_fn=crop)


# ---------------------------------------------------------------------------------------- loaders in step


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Photos that are dark but for a bright square near their top left corner."""
    (folder := tmp_path_factory.mktemp("marked") / "all").mkdir()
    for number in range(16):
        image = Image.new("RGB", (64, 48), (20 + number,) * 3)
        image.paste((255, 255, 255), (8, 4, 26, 20))
        image.save(folder / f"{number:02}.jpg", quality=95)
    return sorted(folder.iterdir())


def crop_and_flip(*ending):
    return v1.Compose([v1.RandomCrop(36), v1.RandomHorizontalFlip(), *ending])


MASKS = {
    "ends in PIL": lambda self, n: np.array(crop_and_flip()(self.image(n).convert("L"))) > 128,
    "palette": lambda self, n: self.transform(self.image(n).convert("1", dither=0).convert("P"))[0] > 0,
    "an extra step": lambda self, n: self.transform(self.image(n)),
}


@pytest.mark.parametrize("seeding", ["generators", "before each epoch", "before each batch"])
@pytest.mark.parametrize("mask", MASKS)
def test_an_image_loader_and_a_mask_loader_stay_in_step(marked, mask, seeding):
    chain = crop_and_flip(v1.ToTensor())
    extra = v1.Compose([v1.Grayscale(), *chain.transforms]) if mask == "an extra step" else chain
    loaders = [
        gpuaug.DataLoader(
            dataset,
            4,
            num_workers=seeding != "before each batch",
            generator=torch.Generator().manual_seed(1) if seeding == "generators" else None,
        )
        for dataset in (Opened(marked, chain), made_by(MASKS[mask], marked, extra))
    ]
    if seeding == "generators":
        pairs = list(zip(*loaders, strict=True))
    elif seeding == "before each epoch":
        pairs = zip(*[torch.manual_seed(3) and list(loader) for loader in loaders], strict=True)
    else:
        iterators = [torch.rand(1) and iter(loader) for loader in loaders]
        pairs = [[torch.manual_seed(step) and next(each) for each in iterators] for step in range(4)]
    for (images, _), masks in pairs:
        assert torch.equal(images[:, 0] > 0.5, masks.reshape(4, 36, 36) > 0.5)
    assert "keep the two in step" in str(loaders[0])


def test_other_loaders_with_one_seed_are_still_taken_over(marked):
    def make(dataset, **arguments):
        return gpuaug.DataLoader(
            dataset, 4, num_workers=1, generator=torch.Generator(), strict=True, **arguments
        )

    loaders = [
        *(make(Opened(marked, crop_and_flip(v1.ToTensor()))) for _ in "twice"[:2]),
        make(Opened(marked, to_tensor())),
        make(Opened(marked[1:], to_tensor(v1.RandomRotation(9)))),
        make(Opened(marked, to_tensor(v1.RandomRotation(9))), seed=0),
    ]
    assert [len(list(loader)) for loader in loaders] == [4] * 5


# ------------------------------------------------------------------------------------------- random mixes


class Noting:
    """Mirrors some images, and notes that it has: in an attribute, a list or a closure."""

    def __init__(self, where, rule):
        self.mirrored, self.log, self.calls = False, [False], 0
        state = False

        def swap(new):
            nonlocal state
            state, old = new, state
            return old

        self.where, self.rule, self.swap = where, rule, swap

    def __call__(self, image):
        if self.rule == "every fifth":
            self.calls += 1
        if not (random.random() < 0.15 if self.rule == "by chance" else self.calls % 5 == 0):
            return image
        if self.where == "attribute":
            self.mirrored = True
        else:
            self.swap(True) if self.where == "closure" else self.log.append(True)
        return v2.functional.horizontal_flip(image)

    def take(self):
        """Whether it has mirrored the last image. It is then as it was before that."""
        found, self.mirrored = self.mirrored or self.swap(False) or len(self.log) > 1, False
        del self.log[1:]
        return found


def patched_crop(kit):
    """It always cuts away the bottom right, where there is no mark."""
    crop = kit.RandomResizedCrop((48, 64))
    crop.get_params = lambda *_: (0, 0, 44, 60)
    crop.make_params = lambda *_: {"top": 0, "left": 0, "height": 44, "width": 60}
    return crop


def patched_flip(kit):
    flip = kit.RandomHorizontalFlip(1)
    flip.forward = lambda image: image
    return flip


# Each gives a step, and whether that mirrors the mark.
STEPS = {
    "resize": lambda kit: (kit.Resize((24, 32)), False),
    "jitter": lambda kit: (kit.ColorJitter(0.2, 0.2), False),
    "shake": lambda kit: (kit.RandomAffine(3, (0.02, 0.02)), False),
    "flip": lambda kit: (kit.RandomHorizontalFlip(1), True),
    "pure": lambda kit: (kit.Lambda(v2.functional.horizontal_flip), True),
    "patched crop": lambda kit: (patched_crop(kit), False),
    "patched flip": lambda kit: (patched_flip(kit), False),
    **{
        f"{where} {rule}": lambda kit, how=(where, rule): (Noting(*how), False)
        for where in ("attribute", "list", "closure")
        for rule in ("by chance", "every fifth")
    },
}


def mirroring_collate(items):
    images, labels = stock.default_collate(items)
    return images.flip(-1), ~labels


COLLATES = {
    "default": None,
    "unzip": unzip,
    "mirrors": mirroring_collate,
    "reverses": lambda items: stock.default_collate(items[::-1]),
    "numpy": lambda items: (np.stack([image.numpy() for image, _ in items]), [label for _, label in items]),
}


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    names=st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4),
    converts_at=st.integers(0, 4),
    kit=st.sampled_from([v1, v2]),
    is_folder=st.booleans(),
    collate=st.sampled_from(list(COLLATES)),
    workers=st.sampled_from([0, 0, 0, 1, 2]),
)
def test_each_label_still_describes_its_picture(marked, names, converts_at, kit, is_folder, collate, workers):
    made = [STEPS[name](kit) for name in names]
    steps = [step for step, _ in made]
    steps.insert(converts_at, v1.ToTensor())
    chain = v1.Compose([kit.Resize((48, 64)), *steps])

    def is_mirrored(_=None):
        noted = [step.take() for step in steps if isinstance(step, Noting)]
        return (sum(noted) + sum(mirrors for _, mirrors in made)) % 2 == 1

    if is_folder:
        dataset = ImageFolder(marked[0].parent.parent, chain, is_mirrored)
    else:
        dataset = made_by(lambda self, n: (self.transform(self.image(n)), is_mirrored()), marked, chain)
    for kind in BOTH[::-1]:
        random.seed(0), torch.manual_seed(0)
        for images, labels in kind(dataset, 8, collate_fn=COLLATES[collate], num_workers=workers):
            for image, label in zip(map(torch.as_tensor, images), labels, strict=True):
                left, right = (float(half.mean()) for half in image.chunk(2, dim=-1))
                assert (right > left) == bool(label), kind
