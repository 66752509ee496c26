"""PIL images that count as loaded, but keep their JPEG file until someone asks for a pixel."""

import io
import traceback
import weakref
from typing import Any

from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from gpuaug import _private
from gpuaug.decode import Probed, in_place_of_pillow, probe
from gpuaug.errors import ImageError


class LateDecodeError(ImageError):
    """OpenCV would have given `None`, but the user's code has been told of an image."""


class File:
    """A JPEG that has passed our screen. The copies of an image share one, and are listed in `copies`."""

    def __init__(self, data: bytes, probed: Probed | None = None, copies: list[Any] | None = None) -> None:
        self.data, self.probed, self.copies = data, probed, [] if copies is None else copies
        self._decoded: Image.Image | None = None

    def decoded(self) -> Image.Image:
        if self._decoded is None:
            self._decoded = self._decode()
        return self._decoded

    def _decode(self) -> Image.Image:
        image: Any = Image.open(io.BytesIO(self.data))
        ImageFile.ImageFile.load(image)
        return image

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.data,)


class Undecoded(Image.Image):
    """Everything in Pillow that needs pixels reads `im`. That turns this into the real image."""

    _stands_for: type = Image.Image
    jpeg: File

    @classmethod
    def of(cls, file: File, size: tuple[int, int], info: dict[Any, Any]) -> "Undecoded":
        image = cls()
        _private.describe_image(image, "RGB", size)
        image.jpeg, image.info = file, dict(info)
        file.copies.append(weakref.ref(image))
        return image

    @property
    def im(self) -> Any:
        self.decode()
        return self.im

    @im.setter
    def im(self, pixels: Any) -> None:
        self._become_real()
        self.im = pixels

    def decode(self) -> None:
        self.im = self.jpeg.decoded().im.copy()

    def load(self) -> Any:
        return _Access(self)

    def copy(self) -> "Undecoded":
        return Undecoded.of(self.jpeg, self.size, self.info)

    def __copy__(self) -> "Undecoded":
        return _restored(type(self), vars(self))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _restored, (type(self), vars(self))

    def close(self) -> None:
        self._become_real()
        self.close()

    def __eq__(self, other: object) -> bool:
        for image in (self, other):
            if isinstance(image, Undecoded):
                image.decode()
        return self == other

    def _become_real(self) -> None:
        self.__class__ = self._stands_for
        del self.jpeg


class _UndecodedFile(Undecoded, JpegImageFile):
    _stands_for = JpegImageFile


class _Access:
    """What `load` returns. Most callers drop it."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image

    def _real(self) -> Any:
        if isinstance(self._image, Undecoded):
            self._image.decode()
        return self._image.load()

    def __getitem__(self, place: Any) -> Any:
        return self._real()[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._real()[place] = colour


def _restored(kind: type[Undecoded], state: dict[str, Any]) -> Undecoded:
    vars(image := object.__new__(kind)).update(state)
    return image


def is_from_decoding(error: Exception) -> bool:
    """Whether it comes later than it would have, because we had put the decoding off."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, LateDecodeError) or any(each.f_code is File.decoded.__code__ for each in frames)


def defer(image: Any, copies: list[weakref.ref[Any]]) -> bool:
    """Make an opened image `Undecoded`, in place of loading it, if it is a sound RGB JPEG.

    Any other is left to Pillow, which then raises just where the user's code expects it to.
    """
    if type(image) is not JpegImageFile or image.mode != "RGB" or image.fp is None or image.decoderconfig:
        return False
    if [tile[:3] for tile in image.tile] != [("jpeg", (0, 0, *image.size), 0)]:
        return False
    image.fp.seek(0)
    try:
        probed = probe(in_place_of_pillow(data := image.fp.read()))
    except ImageError:
        return False
    if probed.damage or not probed.is_jpeg or (probed.width, probed.height) != image.size:
        return False
    probed.name = str(image.filename or getattr(image.fp, "name", probed.name))
    image.__exit__()  # closes the file if Pillow opened it, as loading does
    image.tile, image.readonly = [], 0
    vars(image)["jpeg"], image.__class__ = File(data, probed, copies), _UndecodedFile
    copies.append(weakref.ref(image))
    return True
