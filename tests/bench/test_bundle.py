import importlib.metadata
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("resource", reason="the check runs on Linux")

from benchmarks.gpu import bundle, check, dali_archives, packages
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


def nvjpeg():
    """A real library with GPU code for many cards, and small enough for a test."""
    nvidia = pytest.importorskip("nvidia")
    found = [path for folder in nvidia.__path__ for path in Path(folder).glob("nvjpeg/lib/libnvjpeg.so.12")]
    return found[0] if found else pytest.skip("needs nvJPEG for CUDA 12")


@pytest.mark.parametrize(("card", "runs"), [(90, "90"), (87, "86")])
def test_slimming_keeps_just_the_code_that_the_card_would_load(card, runs, tmp_path):
    """NVIDIA's own tool says what is where."""
    cuobjdump, original = pytest.importorskip("triton").knobs.nvidia.cuobjdump.path, nvjpeg().read_bytes()
    dali_archives.drop_other_cards(slimmed := bytearray(original), card)
    assert len(slimmed) == len(original) and slimmed.count(0) > original.count(0) + len(original) // 4

    def extracted(name, library):
        (folder := tmp_path / name).mkdir()
        (folder / "library").write_bytes(library)
        subprocess.run([cuobjdump, "-xelf", f"sm_{runs}.cubin", "library"], cwd=folder, capture_output=True)
        return sorted(path.read_bytes() for path in folder.glob("*.cubin"))

    assert extracted("before", original) == extracted("after", slimmed) != []


def test_dali_travels_beside_the_bundle_and_is_unpacked_only_for_its_card(
    make, shapes, tmp_path, monkeypatch
):
    library, fetched = nvjpeg().read_bytes(), []
    needs = "Requires-Dist: numpy\nRequires-Dist: gast<1\nRequires-Dist: nvidia-nvimgcodec-cu12[all]<0.10"
    files = {
        "nvidia/dali/include/a.h": "",
        "nvidia/dali/a.cpython-39-x86_64.so": "",
        "d.dist-info/METADATA": needs,
    }

    def download(wanted, folder, python, follows=True):
        fetched.extend(wanted)
        folder.mkdir()
        with zipfile.ZipFile(folder / "some.whl", "w") as wheel:
            for name, contents in (
                files if "dali" in wanted[0] else {"nvidia/a.so": library * (not follows)}
            ).items():
                wheel.writestr(name, contents)

    monkeypatch.setattr(packages, "download", download)
    monkeypatch.setattr(
        dali_archives, "FILTERS", [dali_archives.FILTERS[1] | {"preset": 0, "dict_size": 2**20}]
    )
    out = make("--data", shapes, "--dali", 90, "--python", "{}.{}".format(*sys.version_info))
    assert {"gast<1", "nvidia-nvimgcodec-cu12<0.10"} <= set(fetched) and "numpy" not in fetched

    monkeypatch.setattr(importlib.metadata, "distributions", list)
    facts, site = check.read_bundle(out), tmp_path / "site"
    assert "capability 90, not 80" in check.provide_dali(facts, site, 80) and not site.exists()
    assert check.provide_dali(facts, site, 90).startswith("the bundle's")
    assert sorted(path.name for path in site.rglob("*") if path.is_file()) == ["METADATA", "a.so"]
    assert (site / "nvidia/a.so").read_bytes().count(0) > library.count(0)
    dali_archives.paths(out)[1].unlink()
    assert "has no out-dali-libraries.tar.xz" in check.provide_dali(facts, site, 90)
