"""The `DataLoader`: torch's sampling and workers in front, our decode and render behind."""

from gpuaug.loader.dataloader import DataLoader

__all__ = ["DataLoader"]
