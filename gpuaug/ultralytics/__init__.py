"""Trainers for Ultralytics, as in `YOLO("yolo26n.yaml").train(data=..., trainer=DetectionTrainer)`.

Ultralytics is under the AGPL. It is an optional extra, and only this package of gpuaug imports it.
"""

from importlib.util import find_spec

from gpuaug.errors import UnavailableError

if find_spec("ultralytics") is None:
    raise UnavailableError(
        'gpuaug.ultralytics needs Ultralytics, which is under the AGPL: pip install "gpuaug[ultralytics]"'
    )

from gpuaug.ultralytics._trainers import DetectionTrainer, OBBTrainer, PoseTrainer, SegmentationTrainer

__all__ = ["DetectionTrainer", "OBBTrainer", "PoseTrainer", "SegmentationTrainer"]
