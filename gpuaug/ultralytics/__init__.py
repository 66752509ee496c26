"""Trainers for Ultralytics, as in `YOLO("yolo26n.yaml").train(data=..., trainer=DetectionTrainer)`.

Ultralytics is under the AGPL. It is an optional extra, and only this package of gpuaug imports it.
"""

from importlib.util import find_spec

from gpuaug.errors import UnavailableError
from gpuaug.interop.versions import unsupported_version

if find_spec("ultralytics") is None:
    raise UnavailableError(
        'gpuaug.ultralytics needs Ultralytics, which is under the AGPL: pip install "gpuaug[ultralytics]"'
    )
if _version := unsupported_version("ultralytics"):
    raise UnavailableError(f"This is {_version}. Install one of those, or train without trainer=.")

from gpuaug.ultralytics._trainers import (
    ClassificationTrainer,
    DetectionTrainer,
    OBBTrainer,
    PoseTrainer,
    SegmentationTrainer,
)

__all__ = ["ClassificationTrainer", "DetectionTrainer", "OBBTrainer", "PoseTrainer", "SegmentationTrainer"]
