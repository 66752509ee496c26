"""Bytes to a ragged uint8 batch: the header screen, DALI, Pillow and the cache of decoded images."""

from gpuaug.decode.encoded import EncodedImage, probe, read
from gpuaug.decode.header import Header, Probed

__all__ = ["EncodedImage", "Header", "Probed", "probe", "read"]
