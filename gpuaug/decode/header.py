"""What is known about an image before it is decoded."""

from dataclasses import dataclass, field
from enum import IntEnum

from gpuaug.errors import ImageError


class StandsIn(IntEnum):
    """The library with which the user's code would have read a file. In its place we give 8-bit RGB."""

    NO = 0
    PILLOW = 1
    OPENCV = 2


@dataclass(slots=True)
class Header:
    """An image's size and orientation.

    Attributes:
        name: The file's path, or "<N bytes>".
        height, width: As stored, which is what the decoders give at full scale.
        orientation: The EXIF orientation, 1 to 8, that the caller must still apply.
        is_jpeg: Whether the image can be decoded at a reduced scale.
        bands: How many the decoders give. Grey has one if it is deeper than 8 bits, and else three.
        itemsize: 1 for uint8, 2 for uint16 and 4 for float32.
    """

    name: str
    height: int
    width: int
    orientation: int
    is_jpeg: bool
    bands: int = field(default=3, kw_only=True)
    itemsize: int = field(default=1, kw_only=True)

    @property
    def size(self) -> tuple[int, int]:
        """(height, width) once the orientation is applied."""
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)

    def decoded_size(self, reduction: int = 1) -> tuple[int, int]:
        """(height, width) of the decoders' output at a scale of 1 / `reduction`."""
        return -(-self.height // reduction), -(-self.width // reduction)


@dataclass(slots=True)
class Probed(Header):
    """An image that has passed the screen, with its bytes or its place in the cache.

    Attributes:
        data: The file, perhaps without metadata. If it has `damage`, an uncompressed one of the same pixels.
        is_bare: A sound and common JPEG, PNG or WebP, with nothing in it that another parser could refuse.
        key: What a cache knows it by.
        entry: Its number in the cache, or -1.
        reduction: The scale of that entry is 1 / this.
        damage: What is wrong with a file that Pillow decodes all the same.
        stands_in: A `StandsIn`.
    """

    data: bytes = field(repr=False)
    is_bare: bool = False
    key: bytes = b""
    entry: int = -1
    reduction: int = 1
    damage: str | None = None
    stands_in: int = StandsIn.NO


def orientation_to_apply(header: Header, exif: bool | None, labelled_size: tuple[int, int] | None) -> int:
    """The labels' recorded size tells which way up they were drawn; `exif` decides where it cannot."""
    if labelled_size is not None:
        fits_stored = labelled_size == (header.height, header.width)
        fits_upright = labelled_size == header.size
        if not fits_stored and not fits_upright:
            height, width = labelled_size
            actual = f"{header.size[1]}x{header.size[0]}"
            if header.orientation > 4:
                actual += f" upright and {header.width}x{header.height} as stored"
            raise ImageError(
                header.name,
                f"its labels are for a {width}x{height} image (width x height), but it is {actual}",
            )
        if fits_stored != fits_upright:
            exif = fits_upright
    if exif is None and header.orientation != 1:
        advice = "pass exif=True if its labels were drawn upright, or exif=False if on the stored pixels"
        raise ImageError(header.name, f"it is turned by its EXIF orientation; {advice}")
    return header.orientation if exif else 1
