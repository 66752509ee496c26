"""How NVIDIA's decoders share a batch among a GPU's parts. Only the GPU check varies these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The first three are DALI's arguments of those names, and nvImageCodec has the same under it."""

    hw_decoder_load: float = 0.65
    """The share of a batch for the JPEG engine, if the card has one. This is NVIDIA's default."""
    hybrid_huffman_threshold: int = 1_000_000
    """Pixels above which the GPU helps to decode the Huffman codes. This is NVIDIA's default too."""
    jpeg_fancy_upsampling: bool = True
    """Gives the same chroma as the CPU's decoders, which NVIDIA's default does not."""
    most_threads: int = 8
    """Each keeps buffers on the GPU and in pinned memory, and it only decodes the Huffman codes."""


DEFAULT_TUNING = Tuning()
