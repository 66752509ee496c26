"""Other shapes for a batch's list of targets, and the way back to the original image."""

from gpuaug.targets.batches import pack, pad
from gpuaug.targets.recording import records
from gpuaug.targets.restore import restore_boxes, restore_keypoints, restore_masks, restore_rotated_boxes

__all__ = [
    "pack",
    "pad",
    "records",
    "restore_boxes",
    "restore_keypoints",
    "restore_masks",
    "restore_rotated_boxes",
]
