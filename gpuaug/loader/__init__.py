"""The `DataLoader`: torch's sampling and workers in front, our decode and render behind.

    order -> source.fetch -> host.prepare -> HostBatch -> device.render -> collate -> the loop
             (in torch's workers, or on our threads)   |   (in the training process)

Start reading at `epoch.py`, which drives this.
"""

from gpuaug.loader.dataloader import DataLoader

__all__ = ["DataLoader"]
