"""Open datasets as they lie on disk, and as labelling tools export them."""

from gpuaug.datasets._dataset import Dataset
from gpuaug.datasets._load import load

__all__ = ["Dataset", "load"]
