"""Other shapes for a batch's list of targets. None of these makes the host wait for a GPU."""

from gpuaug.targets.batches import pack, pad, restore_boxes

__all__ = ["pack", "pad", "restore_boxes"]
