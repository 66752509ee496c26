"""Tells installed packages from the user's own program."""

import functools
import importlib.metadata
import site
import sys
import sysconfig
from pathlib import Path

_FOLDERS = (*map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")), *site.getsitepackages())


@functools.cache
def is_installed(module: str | None) -> bool:
    """Whether a module is Python's or a package's. An editable install is the user's."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    if package in sys.stdlib_module_names or file.startswith(_FOLDERS):
        return True
    first = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    return first.name == "__init__.py" and package in _packages_in(first.parent.parent)


@functools.cache
def _packages_in(folder: Path) -> set[str]:
    """Those that an installer has put there, as pip does with `--user` or `--target`."""
    records = (
        each.read_text("RECORD") or "" for each in importlib.metadata.distributions(path=[str(folder)])
    )
    return {line.partition("/")[0] for record in records for line in record.splitlines()}
