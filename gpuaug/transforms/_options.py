"""Transforms pickled by version 0.1.0 look for their options here."""

from gpuaug.options import Options

__all__ = ["Options"]
