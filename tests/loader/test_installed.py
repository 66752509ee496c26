"""A library is known for one wherever it is installed, and the user's code is not taken for one."""

import importlib
import sys

import pytest

from gpuaug.takeover.installed import is_installed


@pytest.mark.parametrize(("package", "expected"), [("by_pip", True), ("by_user", False), ("editable", False)])
def test_a_folder_that_is_not_pythons_own(tmp_path, monkeypatch, package, expected):
    files = {
        f"{package}/__init__.py": "",
        f"{package}/steps.py": "",
        "by_pip-1.0.dist-info/RECORD": "by_pip/__init__.py,,\nby_pip/steps.py,,\n",
        "editable.egg-info/top_level.txt": "editable\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert is_installed(importlib.import_module(f"{package}.steps").__name__) is expected
    finally:
        del sys.modules[package], sys.modules[f"{package}.steps"]
