"""What the docs promise on instances, which no other test looks at."""

import pytest

import gpuaug
from tests.release import runs


def test_documented_attributes(folder):
    runs.two_epochs(loader := runs.LOADERS["bad-files"](folder))
    documented = [
        (loader, "dataset sampler batch_size num_workers transform skipped"),
        (loader.skipped[0], "index source reason"),
        (loader.dataset[0][0], "path size decode"),
        (gpuaug.ImageError("a.png", "is damaged"), "source reason"),
        (gpuaug.datasets.load(folder / "VOCdevkit/VOC2007"), "classes class_ids format keypoint_pairs split"),
        (gpuaug.profile(loader), "__iter__ __len__ dataset set_epoch state_dict load_state_dict"),
    ]
    assert not [name for owner, names in documented for name in names.split() if not hasattr(owner, name)]


def test_a_missing_dataset_is_also_a_file_not_found_error(tmp_path):
    with pytest.raises(gpuaug.DatasetError) as raised:
        gpuaug.datasets.load(tmp_path / "absent")
    assert isinstance(raised.value, FileNotFoundError)
