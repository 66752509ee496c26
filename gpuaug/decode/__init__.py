"""Bytes to a ragged uint8 batch: the header screen, DALI, Pillow and the cache of decoded images."""

from gpuaug.decode.cache import DecodedCache
from gpuaug.decode.choice import choose_decoder, self_check
from gpuaug.decode.decoder import Decoder, DecoderKind
from gpuaug.decode.encoded import EncodedImage, probe, read
from gpuaug.decode.files import Files
from gpuaug.decode.header import Header, Probed

__all__ = [
    "DecodedCache",
    "Decoder",
    "DecoderKind",
    "EncodedImage",
    "Files",
    "Header",
    "Probed",
    "choose_decoder",
    "probe",
    "read",
    "self_check",
]
