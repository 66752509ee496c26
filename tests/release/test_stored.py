"""What a release pickled or saved, as into a checkpoint, still opens and does the same."""

import pickle
from dataclasses import replace

import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from tests.release import recorded, runs
from tests.release.recorded import RELEASES, entries, results, unpickle
from tests.release.summary import assert_as_recorded


def unpickled_chain(release, name):
    return replace(runs.chain_named(name), transform=unpickle(release, name))


@pytest.mark.parametrize(("release", "name"), entries("alone"))
def test_a_chain_called_alone(release, name):
    chain = unpickled_chain(release, name)
    assert_as_recorded(runs.call_alone(chain), results(release)["alone"][name])
    assert type(chain.transform).__name__ in repr(chain.transform)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    "name", ["darknet", "yolo", "kornia-crop-and-blur", "torchvision-steps", "every-target-with-options"]
)
def test_a_chain_in_the_loader(release, name, folder):
    expected = results(RELEASES[0])["chains"][name]
    assert_as_recorded(runs.load_chain(unpickled_chain(release, name), folder), expected)


@pytest.mark.parametrize(("release", "name"), entries("images"))
def test_an_encoded_image(release, name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    image = recorded.unpickle(release, name)
    assert isinstance(image, gpuaug.EncodedImage)
    assert_as_recorded(runs.look_at(image), results(release)["images"][name])


@pytest.mark.parametrize(("release", "name"), entries("refused images"))
def test_an_encoded_image_keeps_its_checks(release, name):
    with pytest.raises(gpuaug.ImageError):
        unpickle(release, name).decode()


@pytest.mark.parametrize("release", RELEASES)
def test_a_loader_from_within_an_epoch_goes_on_with_the_next(release):
    loader = unpickle(release, "loader")
    assert isinstance(loader, gpuaug.DataLoader)
    assert_as_recorded(runs.two_epochs(loader), results(release)["unpickled loader"])


@pytest.mark.parametrize("release", RELEASES)
def test_a_loader_from_within_an_epoch_knows_its_place(release):
    state = unpickle(release, "loader").state_dict()
    assert_as_recorded(runs.resume(state), results(release)["resumed loader"])


@pytest.mark.parametrize("release", RELEASES)
def test_a_state_from_within_an_epoch_resumes(release):
    assert_as_recorded(runs.resume(unpickle(release, "loader-state")), results(release)["resumed loader"])


@pytest.mark.parametrize(("release", "name"), entries("states"))
def test_the_state_of_every_kind_of_loader_resumes(release, name, folder):
    batches = runs.run_loader(name, folder, unpickle(release, f"state-{name}"))
    assert_as_recorded(batches, results(release)["states"][name])


@pytest.mark.parametrize(("release", "name"), [each for each in entries("alone") if "mask-under" in each[1]])
def test_a_stored_chain_keeps_the_fill_of_its_masks(release, name):
    def fill(chain, dtype=torch.uint8):
        target = {"mask": torch.ones(10, 30, dtype=dtype)}
        return chain(torch.zeros(3, 10, 30), target, seed=0)[1]["mask"][0, 0]

    stored = unpickle(release, name)
    assert fill(pickle.loads(pickle.dumps(stored))) == fill(T.Compose([stored])) == 255
    assert fill(stored, torch.float32) == fill(T.Compose([stored], mask_fill=0)) == 0
    assert fill(pickle.loads(pickle.dumps(T.Letterbox(20)))) == 0


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_loader_keeps_the_fill_of_its_masks(release):
    loader = unpickle(release, "loader")
    loader.dataset[:] = [(torch.zeros(3, 4, 4), {"mask": torch.ones(4, 4).byte()})] * len(loader.dataset)
    loader.transform = [T.Pad(1)]  # A list of steps becomes a chain only when an epoch starts.
    assert next(iter(loader))[1]["mask"][0, 0, 0] == 255
