"""Bytes to a ragged batch: the screen, DALI, nvImageCodec, Pillow, tifffile and the cache."""

from gpuaug.decode.cache import DecodedCache
from gpuaug.decode.choice import DECODERS, choose_decoder, self_check
from gpuaug.decode.decoder import Decoder, DecoderKind
from gpuaug.decode.encoded import EncodedImage, in_place_of_pillow, probe, read
from gpuaug.decode.files import Files
from gpuaug.decode.header import Header, Probed

__all__ = [
    "DECODERS",
    "DecodedCache",
    "Decoder",
    "DecoderKind",
    "EncodedImage",
    "Files",
    "Header",
    "Probed",
    "choose_decoder",
    "in_place_of_pillow",
    "probe",
    "read",
    "self_check",
]
