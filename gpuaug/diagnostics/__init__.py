"""What only watches a loader: `print(loader)`, `gpuaug.profile` and `gpuaug.verify`."""

from gpuaug.diagnostics import describe
from gpuaug.loader import DataLoader

# Given here, so that the loader need not import what watches it.
DataLoader.__str__ = describe.describe  # type: ignore[method-assign, assignment]
