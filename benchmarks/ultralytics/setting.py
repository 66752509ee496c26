"""Ultralytics kept off the network, and datasets in its layout. The tests use these too."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import yaml

TRAINERS = {
    "detect": "DetectionTrainer",
    "segment": "SegmentationTrainer",
    "pose": "PoseTrainer",
    "obb": "OBBTrainer",
}
MODEL_SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}

Rows = Iterable[Sequence[float]]
"""For each object, its class and then its coordinates from 0 to 1."""


def go_offline(folder: Path) -> None:
    """Call this before Ultralytics is imported. It then keeps its settings in `folder`, and sends nothing."""
    os.environ.update(
        YOLO_CONFIG_DIR=str(folder), YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false"
    )
    from ultralytics.utils import SETTINGS, USER_CONFIG_DIR

    SETTINGS.update(sync=False, runs_dir=str(folder / "runs"))
    # Without a font of this name it would download one, even when told that it is offline.
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")


def trainer_class(whose: str, task: str) -> Any:
    from ultralytics.models import yolo

    import gpuaug.ultralytics

    return getattr({"gpuaug": gpuaug.ultralytics, "ultralytics": getattr(yolo, task)}[whose], TRAINERS[task])


def write_dataset(root: Path, splits: Mapping[str, Iterable[tuple[Path, Rows]]], **description: Any) -> Path:
    """Link each split's images into `root`, with their labels. Returns the path of `data.yaml`."""
    for split, samples in splits.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number, (image, rows) in enumerate(samples):
            (root / f"images/{split}/{number:06}{image.suffix}").symlink_to(image.resolve())
            lines = (" ".join(f"{value:g}" for value in np.round(row, 6)) for row in rows)
            (root / f"labels/{split}/{number:06}.txt").write_text("\n".join(lines))
    (root / "data.yaml").write_text(yaml.safe_dump({s: f"images/{s}" for s in splits} | description))
    return root / "data.yaml"


def relative_box(corners: np.ndarray, size: Sequence[int]) -> list[float]:
    """The centre and the sides of the box around these points, in shares of `size` (width, height)."""
    low, high = (corners.min(axis=0) / size).clip(0, 1), (corners.max(axis=0) / size).clip(0, 1)
    return [*(low + high) / 2, *(high - low)]
