"""What the release pickled, as into a checkpoint, still opens and does the same."""

from dataclasses import replace

import pytest

import gpuaug
from tests.release import recorded, runs
from tests.release.summary import assert_as_recorded

RESULTS = recorded.results()


def unpickled_chain(name):
    return replace(runs.CHAINS[name], transform=recorded.unpickle(name))


@pytest.mark.parametrize("name", RESULTS["reprs"])
def test_repr(name):
    assert repr(recorded.unpickle(name)) == RESULTS["reprs"][name]


@pytest.mark.parametrize("name", RESULTS["alone"])
def test_a_chain_called_alone(name):
    assert_as_recorded(runs.call_alone(unpickled_chain(name)), RESULTS["alone"][name])


@pytest.mark.parametrize(
    "name", ["darknet", "yolo", "kornia-crop-and-blur", "torchvision-steps", "every-target-with-options"]
)
def test_a_chain_in_the_loader(name, folder):
    assert_as_recorded(runs.load_chain(unpickled_chain(name), folder), RESULTS["chains"][name])


def test_every_released_transform_and_preset_has_a_pickle():
    pickled = {type(part).__name__ for name in RESULTS["alone"] for part in recorded.unpickle(name).modules()}
    released = {
        name.rpartition(".")[2]
        for name, entry in recorded.interface()["names"].items()
        if name.startswith("gpuaug.presets.") or "gpuaug.transforms.Transform" in entry.get("bases", ())
    }
    assert released - pickled - set(RESULTS["alone"]) == {"GeometricTransform"}  # abstract


@pytest.mark.parametrize("name", RESULTS["images"])
def test_an_encoded_image(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    image = recorded.unpickle(name)
    assert isinstance(image, gpuaug.EncodedImage)
    assert_as_recorded(runs.look_at(image), RESULTS["images"][name])


@pytest.mark.parametrize("name", RESULTS["refused images"])
def test_an_encoded_image_keeps_its_checks(name):
    image = recorded.unpickle(name)
    with pytest.raises(gpuaug.ImageError):
        image.decode()


def test_a_loader_from_within_an_epoch_goes_on_with_the_next():
    loader = recorded.unpickle("loader")
    assert isinstance(loader, gpuaug.DataLoader)
    assert repr(loader.transform) == repr(runs.loader_in_memory().transform)
    assert_as_recorded(runs.two_epochs(loader), RESULTS["unpickled loader"])


def test_a_loader_from_within_an_epoch_knows_its_place():
    assert_as_recorded(runs.resume(recorded.unpickle("loader").state_dict()), RESULTS["resumed loader"])


def test_a_state_from_within_an_epoch_resumes():
    assert_as_recorded(runs.resume(recorded.unpickle("loader-state")), RESULTS["resumed loader"])
