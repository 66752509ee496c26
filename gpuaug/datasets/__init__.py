"""Open Pascal VOC, COCO, YOLO, Darknet and folder datasets as they lie on disk."""

from gpuaug.datasets._dataset import Dataset
from gpuaug.datasets._load import load

__all__ = ["Dataset", "load"]
