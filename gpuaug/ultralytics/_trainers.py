"""Ultralytics' trainers, each with our loader for its training batches."""

from typing import Any

from ultralytics.models.yolo import classify, detect, obb, pose, segment
from ultralytics.utils.patches import override_configs
from ultralytics.utils.torch_utils import torch_distributed_zero_first

from gpuaug.errors import ArgumentError
from gpuaug.ultralytics import _settings, _stock, _tasks
from gpuaug.ultralytics._classification import ClassificationLoader
from gpuaug.ultralytics._dataset import TrainingSet
from gpuaug.ultralytics._loader import TrainingLoader


class DetectionTrainer(detect.DetectionTrainer):
    """Ultralytics' trainer for boxes, with gpuaug decoding and augmenting the training images."""

    _task: type[_tasks.Detection] = _tasks.Detection

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_other_task(self, self._task.name, kwargs)
        super().__init__(*args, **kwargs)
        _settings.refuse_unsupported(self.args, self.data)

    def get_dataloader(
        self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """Our loader for training, and Ultralytics' own for validation."""
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        with torch_distributed_zero_first(rank), override_configs(self.args, _without_ram_cache(self.args)):
            source = self.build_dataset(dataset_path, mode, batch_size)
        _stock.refuse_changes(source, self.args, self.build_dataset, super().get_dataloader)
        dataset = TrainingSet(source, self._task(self.args, self.data, source.labels), self.args)
        # If the first epoch runs out of memory it builds a new loader, whose mosaic some versions leave open.
        last = getattr(getattr(self, "train_loader", None), "dataset", None)
        if (
            isinstance(last, TrainingSet)
            and not last.mixes
            and getattr(self, "epoch", -1) == self.start_epoch
        ):
            dataset.close_mosaic(self.args)
        return TrainingLoader(
            dataset, self.args, batch_size, self.device, rank != -1, lambda: getattr(self, "epoch", 0)
        )


class PoseTrainer(DetectionTrainer, pose.PoseTrainer):
    """Ultralytics' trainer for keypoints, with gpuaug decoding and augmenting the training images."""

    _task = _tasks.Pose


class SegmentationTrainer(DetectionTrainer, segment.SegmentationTrainer):
    """Ultralytics' trainer for instance masks, with gpuaug decoding and augmenting the training images."""

    _task = _tasks.Segmentation


class OBBTrainer(DetectionTrainer, obb.OBBTrainer):
    """Ultralytics' trainer for rotated boxes, with gpuaug decoding and augmenting the training images."""

    _task = _tasks.Rotated


class ClassificationTrainer(classify.ClassificationTrainer):
    """Ultralytics' trainer for classes, with gpuaug decoding and transforming for training and validation."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_other_task(self, "classify", kwargs)
        super().__init__(*args, **kwargs)

    def get_dataloader(
        self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """Our loader, with the dataset and the sampler of Ultralytics' own."""
        with override_configs(self.args, {**_without_ram_cache(self.args), "workers": 0}):
            stock = super().get_dataloader(dataset_path, batch_size, rank, mode)
        return ClassificationLoader(stock, self.args, self.device, lambda: getattr(self, "epoch", 0))


def _refuse_other_task(trainer: Any, task: str, kwargs: dict[str, Any]) -> None:
    if (asked := (kwargs.get("overrides") or {}).get("task", task)) != task:
        raise ArgumentError(
            f"{type(trainer).__name__} is for the task {task!r}, but the model's is {asked!r}"
        )


def _without_ram_cache(args: Any) -> dict[str, Any]:
    """Our own cache stands in for the one in RAM, which would be filled and never read."""
    return {"cache": False if _settings.caches_in_memory(args) else args.cache}
