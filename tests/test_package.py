"""The package as a whole: its public surface, its dependencies, and life without the optional ones."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import gpuaug

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = (gpuaug, gpuaug.datasets, gpuaug.presets, gpuaug.targets, gpuaug.transforms)


def run(script, **options):
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("module", PUBLIC_MODULES, ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring_and_is_in_the_manual(module):
    manual = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    for name in module.__all__:
        value = getattr(module, name)
        members = (
            [member for key, member in vars(value).items() if key[0] != "_"] if inspect.isclass(value) else []
        )
        documented = [value, *(m for m in members if inspect.isfunction(m) and m.__name__ != "extra_repr")]
        assert value.__doc__ and all(inspect.getdoc(part) for part in documented), name
        assert re.search(rf"\b{name}\b", manual), f"{name} is not in the manual"


def test_importing_loads_nothing_heavy_and_does_not_start_cuda():
    loaded = run(
        "import sys, gpuaug, torch; assert not torch.cuda.is_initialized(); print(*sys.modules)"
    ).split()
    heavy = {
        "nvidia.dali",
        "nvidia.nvimgcodec",
        "triton",
        "numba",
        "torchvision",
        "matplotlib",
        "kornia",
        "rich",
        "ultralytics",
        "yaml",
        "pycocotools",
    }
    assert {"gpuaug.loader", "gpuaug.datasets"} <= set(loaded) and not heavy & set(loaded)


def test_everything_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0].lower() for line in project["dependencies"]}
    come_with_others = {"llvmlite", "triton", "nvidia"}
    imported_on_request = {"accelerate", "cv2", "psutil", "pycocotools", "ultralytics", "webdataset"}
    imported = set()
    for file in ROOT.glob("gpuaug/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [alias.name for alias in node.names]
                )
                imported.update(name.partition(".")[0] for name in names)
    owners = packages_distributions()
    for name in imported - sys.stdlib_module_names - come_with_others - imported_on_request - {"gpuaug"}:
        assert declared & {owner.lower() for owner in owners[name]}, name


WITHOUT = """
import io, sys, warnings
sys.modules.update(dict.fromkeys({hidden!r}))  # importing these now fails, as where they are not installed
import torch, gpuaug
from PIL import Image
from gpuaug.cli import main
warnings.simplefilter("error", gpuaug.GpuaugWarning)
Image.new("RGB", (40, 30), (255, 0, 0)).save(file := io.BytesIO(), "JPEG")
item = gpuaug.read(file.getvalue()), {{"boxes": torch.tensor([[0.0, 0, 20, 15]])}}
loader = gpuaug.DataLoader([item] * 2, 2, transform=gpuaug.transforms.Resize((8, 8)), device="cpu")
images, targets = next(iter(loader))
assert images[:, 0].min() > 0.98 and images[:, 1:].max() < 0.02
assert targets[1]["boxes"].tolist() == [[0, 0, 4, 4]]
assert main(["doctor", "--device", "cpu"]) == 0
print(*gpuaug.diagnostics.describe.engines(loader))
"""


@pytest.mark.parametrize(
    ("hidden", "engines"),
    [
        (["nvidia.dali", "nvidia.nvimgcodec", "triton"], "pillow numba"),
        (["nvidia.dali", "nvidia.nvimgcodec", "triton", "numba"], "pillow kornia"),
    ],
)
def test_works_without(hidden, engines):
    assert run(WITHOUT.format(hidden=hidden)).splitlines()[-1] == engines
