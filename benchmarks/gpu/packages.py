"""The packages that a machine with torch may lack: fetching them, and installing them out of the way.

Only the standard library is imported here, because this runs before the rest can be.
"""

import importlib.metadata
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUNDLE = CHECKOUT / "gpu-bundle"

# Too large to travel.
ON_THE_MACHINE = ("torch", "torchvision", "numba", "numpy", "pillow", "matplotlib")
FOR_THE_TESTS = ("pytest>=8", "pytest-xdist>=3.5", "hypothesis>=6.100")
FOR_THE_PEERS = ("timm", "albumentations==2.0.8", "albucore==0.0.24", "pydantic", "stringzilla", "simsimd")
# These depend on what is too large, so pip must not follow their dependencies.
WITHOUT_DEPENDENCIES = ("kornia", "kornia-rs", "timm", "albumentations", "albucore")
# torch's own wheels need glibc 2.28, and pip takes each tag literally.
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(5, 29)))


def name_of(requirement_or_wheel: str) -> str:
    text = requirement_or_wheel
    name = text.partition("-")[0] if text.endswith(".whl") else re.split(r"[^\w.-]", text)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def declared() -> list[str]:
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]


def is_small(name: str) -> bool:
    return name not in ON_THE_MACHINE and not name.startswith("nvidia-")


def requirements(cuda: int | None) -> list[str]:
    """gpuaug's small dependencies and the tests', and nvImageCodec for this major CUDA."""
    small = [line for line in declared() if is_small(name_of(line))]
    decoder = [f"nvidia-nvimgcodec-cu{cuda}[nvjpeg]>=0.9"] if cuda else []
    return [*small, "kornia-rs", *FOR_THE_TESTS, *decoder]


def peers_folder(bundle: Path) -> Path:
    """The wheels that only other libraries need, for which the bundle itself has no room."""
    return Path(f"{bundle}-peers")


def download(wanted: Sequence[str], folder: Path, python: str | None = None, follows: bool = True) -> None:
    """Wheels for `python` on Linux x86-64, or for this very interpreter. It `follows` dependencies."""
    target = ["--python-version", python, *(f"--platform={tag}" for tag in PLATFORMS)] if python else []
    alone = [line for line in wanted if name_of(line) in WITHOUT_DEPENDENCIES or not follows]
    for flags, lines in ((["--no-deps"], alone), ([], [line for line in wanted if line not in alone])):
        if lines:
            _pip("download", "--only-binary=:all:", "--dest", str(folder), *target, *flags, *lines)


def missing(wanted: Iterable[str]) -> list[str]:
    """Those of the requirements or wheels that are not installed, in any version."""
    installed = {name_of(package.name or "") for package in importlib.metadata.distributions()}
    # NVIDIA's go together or not at all: nvImageCodec looks for nvJPEG beside itself, and DALI brings both
    # under other names.
    lacks_decoder = not any(name.startswith("nvidia-nvimgcodec") for name in installed)
    names = {each: name_of(each) for each in wanted}
    return [
        each
        for each, name in names.items()
        if (lacks_decoder if name.startswith("nvidia-") else name not in installed)
    ]


def install(wheels: Path, site: Path) -> list[str]:
    """Put in `site` each wheel that the environment lacks, and return their names. Nothing else changes."""
    names = sorted({name_of(wheel) for wheel in missing(path.name for path in wheels.glob("*.whl"))})
    if names:
        _pip("install", "--no-index", "--find-links", str(wheels), "--no-deps", "--target", str(site), *names)
    if (site / "nvidia").is_dir():
        # Some of NVIDIA's wheels make `nvidia` an ordinary package, which would hide this part of it.
        (site / "nvidia/__init__.py").write_text(
            "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
        )
    return names


def _pip(command: str, *arguments: str) -> None:
    quiet = ["--quiet", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", command, *quiet, *arguments], check=True)
