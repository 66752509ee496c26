"""The layout that every decoded image has: RGB bytes, row after row, inside a larger flat buffer."""

from torch import Tensor


def image_view(buffer: Tensor, offset: int, height: int, width: int) -> Tensor:
    """The (3, height, width) view of the HWC pixels at `offset` in a buffer that starts its storage."""
    return buffer.as_strided((3, height, width), (1, 3 * width, 3), offset)
