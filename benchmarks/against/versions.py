"""Where each version's source is."""

import io
import subprocess
import zipfile
from pathlib import Path
from typing import NamedTuple

from gpuaug.errors import ArgumentError


class Version(NamedTuple):
    """`root` holds its `gpuaug` package."""

    label: str
    root: Path
    workers: int


def source_of(name: str, repository: Path, scratch: Path) -> Path:
    """The folder `name`, or else that commit's package written to `scratch`."""
    if Path(name, "gpuaug/__init__.py").is_file():
        return Path(name).resolve()
    command = ["git", "-C", str(repository), "archive", "--format=zip", "--end-of-options", name, "gpuaug"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        reason = archive.stderr.decode(errors="replace").strip()
        raise ArgumentError(f"{name} is neither a folder that holds gpuaug/ nor a commit that does: {reason}")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(scratch)
    return scratch.resolve()
