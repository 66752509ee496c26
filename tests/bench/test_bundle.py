import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu import bundle, packages
from gpuaug.bench.photos import Photos


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes a bundle whose wheels take 100 KB, without a network."""

    def download(wanted, folder, python):
        folder.mkdir()
        (folder / "some.whl").write_bytes(bytes(100_000))

    def make(*flags):
        bundle.main(["--out", str(tmp_path / "out"), *map(str, flags)])
        return tmp_path / "out"

    monkeypatch.setattr(packages, "download", download)
    monkeypatch.delenv("GPUAUG_TEST_DATA", raising=False)
    return make


def test_it_holds_the_photos_that_fit_with_their_boxes(make, shapes):
    originals, counts = Photos.load(shapes), []
    for mebibytes in (60, 0.4):
        out = make("--data", shapes, "--mebibytes", mebibytes)
        assert sum(path.stat().st_size for path in out.rglob("*.*")) < mebibytes * 2**20
        copies = Photos.load(out / json.loads((out / "bundle.json").read_text())["photos"])
        assert copies.dataset.classes == originals.dataset.classes
        for copy, original in zip(copies.samples, originals.samples, strict=False):
            assert Path(copy.path).read_bytes() == Path(original.path).read_bytes()
            np.testing.assert_allclose(copy.boxes, original.boxes)
            assert copy.labels.tolist() == original.labels.tolist()
        counts.append(len(copies.samples))
    assert counts[0] == 6 and 2 <= counts[1] <= 4


def test_photos_that_the_tests_need_too_travel_once(make, shapes, tmp_path):
    for name in bundle.TEST_SETS:
        shutil.copytree(shapes, tmp_path / "sets" / name)
    out = make("--data", tmp_path / "sets/voc100", "--test-data", tmp_path / "sets")
    assert len(list(out.rglob("*.jpg"))) == 6 * len(bundle.TEST_SETS)
    assert len(Photos.load(out / json.loads((out / "bundle.json").read_text())["photos"]).samples) == 6


def test_a_mistake_costs_neither_the_last_bundle_nor_other_files(make, shapes, tmp_path, capsys):
    files = sorted(make("--data", shapes).parent.rglob("*"))
    for flags, message in [
        (["--mebibytes", 0.1], "too little"),
        (["--data", tmp_path / "nowhere"], "nowhere"),
        (["--test-data", tmp_path], "formats"),
        (["--out", tmp_path], "not a bundle"),
    ]:
        with pytest.raises(SystemExit, match="1"):
            make("--data", shapes, *flags)
        assert message in capsys.readouterr().err
        assert sorted(tmp_path.rglob("*")) == files


def test_the_wheels_are_the_small_dependencies_and_a_gpu_decoder():
    names = set(map(packages.name_of, packages.requirements(13)))
    assert {"kornia", "kornia-rs", "msgspec", "pytest", "nvidia-nvimgcodec-cu13"} <= names
    assert not {"torch", "numpy", "nvidia-dali-cuda120", "nvidia-nvimgcodec-cu12"} & names


def test_only_what_is_missing_is_installed(tmp_path):
    for name in ("numpy", "not_here"):
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1")
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    assert packages.install(tmp_path, tmp_path / "site") == ["not-here"]
    assert [path.name for path in (tmp_path / "site").glob("*.py")] == ["not_here.py"]
