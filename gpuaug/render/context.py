"""Where and how a batch is drawn."""

from dataclasses import dataclass, field
from types import ModuleType

import torch

from gpuaug.render.backends import Draw, module
from gpuaug.render.canvas import Allocator, allocate
from gpuaug.render.threads import RenderThreads


@dataclass(frozen=True)
class RenderContext:
    """`allocator` gives the memory of the result, and `scratch` that of the images before it."""

    draw: Draw
    device: torch.device
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    threads: RenderThreads = field(default_factory=lambda: RenderThreads(1))
    allocator: Allocator = allocate
    scratch: Allocator = allocate

    @property
    def working_dtype(self) -> torch.dtype:
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def uses_numba(self) -> bool:
        """If so, the work between passes may take its fast CPU form too."""
        return self.draw.__module__ == "gpuaug.render.cpu.draw"

    def triton_form(self, work: type) -> ModuleType | None:
        """The kernels for this kind of work between passes, if Triton draws and has sound ones."""
        if self.draw.__module__ != "gpuaug.render.gpu.draw":
            return None
        return module("gpu.forms").form_of(work, self.device)
