"""A seed gives the batches that it gave in the release. The record says which names are pinned."""

import pytest

from tests.release import recorded, runs
from tests.release.summary import assert_as_recorded, differences, summarise
from tests.render.cases import CASES

RESULTS = recorded.results(recorded.RELEASES[0])


@pytest.mark.parametrize("name", RESULTS["alone"])
def test_a_chain_called_alone(name):
    assert_as_recorded(runs.call_alone(runs.CHAINS[name]), RESULTS["alone"][name])


@pytest.mark.parametrize("name", RESULTS["chains"])
def test_a_chain_in_the_loader(name, folder):
    assert_as_recorded(runs.load_chain(runs.CHAINS[name], folder), RESULTS["chains"][name])


@pytest.mark.parametrize("name", RESULTS["loaders"])
def test_a_loader(name, folder):
    assert_as_recorded(runs.run_loader(name, folder), RESULTS["loaders"][name])


@pytest.mark.parametrize(
    "name", ["yolo", "zoom-out", "cutmix", "kornia-noise", "size-schedule", "every-target-with-options"]
)
def test_a_chain_with_two_workers(name, folder):
    assert_as_recorded(runs.load_chain(runs.CHAINS[name], folder, num_workers=2), RESULTS["chains"][name])


@pytest.mark.parametrize(
    "name", ["image-folder-v2", "torchvision-boxes", "load-voc", "bad-files-in-mosaics", "second-rank"]
)
def test_a_loader_with_two_workers(name, folder):
    assert_as_recorded(runs.run_loader(name, folder, num_workers=2), RESULTS["loaders"][name])


@pytest.mark.parametrize(
    "options",
    [
        {"decoder": "pillow"},
        {"backend": "kornia"},
        {"cache": "1MB"},
        {"threads": 1},
        {"threads": 4},
        {"num_workers": 2, "persistent_workers": True},
    ],
    ids=lambda options: ",".join(f"{key}={value}" for key, value in options.items()),
)
def test_an_option_that_should_change_nothing(options, folder):
    name = "bad-files-in-mosaics"
    assert_as_recorded(runs.run_loader(name, folder, **options), RESULTS["loaders"][name])


@pytest.mark.parametrize("name", [name for name in RESULTS["alone"] if name in CASES and CASES[name].random])
def test_the_pixel_signature_alone_notices_other_draws(name):
    other = summarise(runs.call_alone(runs.CHAINS[name], seed=6))
    pixels = {path: entry for path, entry in RESULTS["alone"][name].items() if "signature" in entry}
    assert list(differences(other, pixels))
