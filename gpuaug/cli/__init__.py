"""The `gpuaug` command."""

from gpuaug.cli._main import main

__all__ = ["main"]
