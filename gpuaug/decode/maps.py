"""Files of depth, flow and other maps. Like a mask's, their pixels are numbers, and are kept as they are."""

import io
import math
import re
import struct
from collections.abc import Callable

import numpy as np

from gpuaug.decode.encoded import EncodedImage
from gpuaug.decode.formats import check_size
from gpuaug.decode.numbers import NumberFile
from gpuaug.errors import ImageError

_UNKNOWN_FLOW = 1e9
_PFM_HEADER = re.compile(rb"PF\s+(\d+)\s+(\d+)\s+(-?)\S+\s")


def decode_map(file: EncodedImage, is_flow: bool) -> np.ndarray:
    """`(..., height, width)` float32. Raises `ImageError`."""
    source = NumberFile(file)
    name, data = source.name, source.data
    if reader := next((reader for magic, reader in _READERS.items() if data.startswith(magic)), None):
        try:
            values = reader(data, is_flow).astype(np.float32, order="C")
        except (ValueError, TypeError, EOFError, MemoryError, struct.error) as error:
            raise ImageError(name, f"cannot be read as an array: {error}") from error
        if values.ndim < 2:
            raise ImageError(name, f"holds an array of the shape {values.shape}, which is no picture")
        check_size(
            name,
            values.shape[-2],
            values.shape[-1],
            file._max_pixels,
            math.prod(values.shape[:-2]),
            values.itemsize,
        )
        return values
    values = source.numbers(keeps_alpha=True).values
    if is_flow and (values.ndim, len(values), values.dtype.kind) != (3, 2, "f"):
        files = "a .flo, .pfm or .npy file, or a TIFF with two bands of floats"
        raise ImageError(name, f"flow must be {files}; give any other as a (2, H, W) array")
    return values.astype(np.float32)


def _npy(data: bytes, is_flow: bool) -> np.ndarray:
    values = np.load(io.BytesIO(data), allow_pickle=False)
    is_interleaved = is_flow and values.ndim == 3 and len(values) != 2
    return values.transpose(2, 0, 1) if is_interleaved else values


def _flo(data: bytes, is_flow: bool) -> np.ndarray:
    width, height = struct.unpack_from("<II", data, 4)
    values = np.frombuffer(data, "<f4", offset=12).reshape(height, width, 2).transpose(2, 0, 1)
    return np.where(np.abs(values) > _UNKNOWN_FLOW, np.nan, values)


def _pfm(data: bytes, is_flow: bool) -> np.ndarray:
    """With three channels, of which flow uses two. Pillow reads those that have one."""
    if not (header := _PFM_HEADER.match(data)):
        raise ValueError("its header is damaged")
    values = np.frombuffer(data, "<f4" if header[3] else ">f4", offset=header.end())
    return values.reshape(int(header[2]), int(header[1]), 3)[::-1].transpose(2, 0, 1)[: 2 if is_flow else 3]


_READERS: dict[bytes, Callable[[bytes, bool], np.ndarray]] = {b"\x93NUMPY": _npy, b"PIEH": _flo, b"PF": _pfm}
