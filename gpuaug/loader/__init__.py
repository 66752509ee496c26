"""The `DataLoader`: torch's sampling and workers in front, our decode and render behind.

    order -> source.fetch -> host.prepare -> HostBatch -> device.start, device.take -> collate -> the loop
             (workers.py runs these, in torch's workers or without)  |  (in the training process)

`DataLoader.__iter__` has `choose_source` pick a source, and starts an epoch. `epoch.py` then drives the rest.

If only the import has changed, `source.fetch` does more: it plans the batch itself, and runs the script's
`collate_fn` there and then, on placeholders (`takeover/tape.py`). `collate` then only fills those in.
"""

from gpuaug.loader.dataloader import DataLoader

__all__ = ["DataLoader"]
