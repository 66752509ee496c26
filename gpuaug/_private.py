"""Every use of another library's private names. `tests/test_private_names.py` tries each by itself."""

import ctypes
import functools
import inspect
import itertools
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, get_worker_info
from torch.utils.data._utils import collate, pin_memory

ACCELERATE_MARK = "_is_accelerate_prepared"
"""What Accelerate asks a loader just before it swaps it for a stock one."""

COCO_LOADING_METHODS = ("_load_image", "_load_target")
"""A subclass of torchvision's `CocoDetection` that overrides one of these loads items in its own way."""

ALIASES = {
    "__call__": "Module._wrapped_call_impl",
    "forward": "_forward_unimplemented",
    "__compute_resized_output_size": "_compute_resized_output_size",
    "_crop_image_pil": "crop",
    "_pad_image_pil": "pad",
    "convert_to_rgb_pil": "convert_to_rgb",
    **{f"np_{name}": name for name in ("center_crop", "normalize", "rescale", "resize")},
    "hflip": "horizontal_flip",
    "to_grayscale": "rgb_to_grayscale",
    "torch_pad": "pad",
    "vflip": "vertical_flip",
}
"""Names by which torch, torchvision and transformers call functions that they define under another."""

_V2_UTILS = "torchvision.transforms.v2._utils"
_OPERATIONS = {
    ("AugMix", "_AUGMENTATION_SPACE"): 13,
    ("AugMix", "_PARTIAL_AUGMENTATION_SPACE"): 9,
    ("AutoAugment", "_AUGMENTATION_SPACE"): 14,
    ("RandAugment", "_AUGMENTATION_SPACE"): 14,
    ("TrivialAugmentWide", "_AUGMENTATION_SPACE"): 14,
}


def index_sampler(loader: DataLoader[Any]) -> Any:
    """The batch sampler, or without one the sampler."""
    return loader._index_sampler


def promised_length(loader: DataLoader[Any]) -> int | None:
    """What a stream's `len()` was when the loader's was asked for."""
    return loader._IterableDataset_len_called


class FedLoader(DataLoader[Any]):
    """A stock loader whose fetchers get the indices that we give, even a stream's, which has no sampler."""

    @functools.cached_property
    def _index_sampler(self) -> Any:  # Persistent workers keep to the one that they started with.
        return _Feed()

    def iterate(
        self, batches: Callable[[], Iterator[Any]], generator: torch.Generator | None
    ) -> Iterator[Any]:
        """`batches` is called whenever torch would call `iter` on its sampler."""
        self._index_sampler.batches, self.generator = batches, generator
        return iter(self)

    def expect_length(self, length: int | None) -> None:
        """Warn, as the user's loader would, if a stream gives more than its `len()` promised."""
        self._IterableDataset_len_called: Any = length

    def stop_persistent_workers(self) -> None:
        stop_workers(self._iterator)
        self._iterator = None


class _Feed:
    batches: Any

    def __iter__(self) -> Iterator[Any]:
        return self.batches()


class _Endless(IterableDataset[None]):
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _EndlessPipe(_Endless, IterDataPipe[None]):
    """torch shards and seeds the datapipes that it finds inside this one."""


def endless_like(stream: Any) -> Any:
    """A stream of nothing, whose loader calls its `collate_fn` until that raises `StopIteration`."""
    return (_EndlessPipe if isinstance(stream, IterDataPipe) else _Endless)(stream)


def next_fetched(iterator: Any) -> Any:
    """`next` of a loader's iterator. Its span for torch's profiler costs a tenth of a small batch."""
    is_stream = isinstance(iterator._dataset, IterableDataset)  # whose length `next` checks
    return next(iterator) if is_stream or is_profiling() else iterator._next_data()


def stop_workers(iterator: Any) -> None:
    if hasattr(iterator, "_shutdown_workers"):
        iterator._shutdown_workers()


def pinned(batch: Any) -> Any:
    """What `pin_memory=True` makes of a batch, except that tensors on a device are left alone."""
    with _PinningOnlyOnHost():
        return pin_memory.pin_memory(batch)


class _PinningOnlyOnHost(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_needless = func is Tensor.pin_memory and not args[0].is_cpu
        return args[0] if is_needless else func(*args, **kwargs or {})


def collate_with(items: Any, functions: dict[Any, Callable[..., Any]]) -> Any:
    """`default_collate`, with other functions for some types."""
    return collate.collate(items, collate_fn_map=collate.default_collate_fn_map | functions)


def collate_as(kind: type, function: Callable[..., Any]) -> None:
    """Teach `default_collate` a class of ours."""
    collate.default_collate_fn_map[kind] = function


def show_workers_dataset(dataset: Any) -> None:
    """Make this what `get_worker_info().dataset` is. The worker still fetches from its own."""
    object.__setattr__(get_worker_info(), "dataset", dataset)


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves and the structure of some inputs, as torchvision's v2 transforms see them."""
    return _pytree.tree_flatten(tree)


def unflatten(leaves: list[Any], structure: Any) -> Any:
    return _pytree.tree_unflatten(leaves, structure)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling it runs a forward hook, of its own or of all modules."""
    shared = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(module._forward_hooks or module._forward_pre_hooks or shared)


def kernels_of(functional: Callable[..., Any]) -> dict[type, Any] | None:
    """What a functional of torchvision's v2 runs for each type of input."""
    module = sys.modules.get("torchvision.transforms.v2.functional._utils")
    return getattr(module, "_KERNEL_REGISTRY", {}).get(functional)


def target_functions(step: object) -> dict[str, Any] | None:
    """The methods that an Albumentations step bound for its targets when it was made."""
    return getattr(step, "__dict__", {}).get("_key2func")


def is_class_setting(name: str) -> bool:
    """Whether it is one of the data by which a class of torchvision's v2 says what it does."""
    return name == "_transformed_types" or name.endswith("_AUGMENTATION_SPACE")


def edited_setting(step: Any) -> str | None:
    """torchvision derives some attributes from a step's arguments. This names one that no longer agrees."""
    held, name = getattr(step, "__dict__", {}), type(step).__name__
    if not type(step).__module__.startswith("torchvision."):
        return None
    if "_log_ratio" in held and math.dist(held["_log_ratio"].tolist(), [*map(math.log, step.ratio)]) > 1e-5:
        return "ratio"
    if "_fill" in held and held["_fill"] != sys.modules[_V2_UTILS]._setup_fill_arg(step.fill):
        return "fill"
    if name == "AutoAugment" and held.get("policies", held.get("_policies")) != step._get_policies(
        step.policy
    ):
        return "policies"
    table = "_AUGMENTATION_SPACE" if getattr(step, "all_ops", True) else "_PARTIAL_AUGMENTATION_SPACE"
    if hasattr(step, table) and len(getattr(step, table)) != _OPERATIONS.get((name, table)):
        return table
    return None


def is_timeout(error: Exception) -> bool:
    """Whether a loader's iterator gave up waiting, and so has not used up a batch."""
    return type(error) is RuntimeError and str(error).startswith("DataLoader timed out")


def is_dead_worker(error: BaseException) -> bool:
    return type(error) is RuntimeError and str(error).startswith("DataLoader worker (pid")


def untie(error: BaseException) -> None:
    """The frame in which torch raises a worker's error again holds that error, whose traceback holds it.

    That cycle would keep the iterator, with its workers and batches, until the collector runs.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "reraise" and frame.f_globals.get("__name__") == "torch._utils":
            frame.clear()


def is_profiling() -> bool:
    """Whether `torch.profiler` is running, on whichever thread."""
    return torch.autograd.profiler._is_profiler_enabled


def has_views(tensor: Tensor) -> bool:
    with torch._C.DisableTorchFunctionSubclass():
        return tensor._use_count() > 1  # type: ignore[attr-defined]


def is_fake(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and isinstance(tensor, torch._subclasses.FakeTensor)


def steps_of(container: nn.Module) -> list[nn.Module]:
    """Unlike `children()`, this lists a step as often as it was added."""
    return [step for step in container._modules.values() if step is not None]


def v2_wrapper_class(dataset: object) -> type | None:
    """The class that `wrap_dataset_for_transforms_v2` mixed in, if it did. Its module is never imported."""
    bases = (base for base in type(dataset).__mro__ if base.__module__.startswith("torchvision."))
    return next((base for base in bases if base.__name__ == "VisionDatasetTVTensorWrapper"), None)


def v2_wrapper_parts(wrapper: Any) -> tuple[Any, Callable[[int, Any], Any]] | None:
    """The dataset inside, and the function that wraps its samples; `None` if torchvision has moved them."""
    held = vars(wrapper)
    return (held["_dataset"], held["_wrapper"]) if {"_dataset", "_wrapper"} <= held.keys() else None


def is_standard_transform(transforms: object) -> bool:
    """Whether a torchvision dataset's `transforms` only joins its `transform` and `target_transform`."""
    kind = type(transforms)
    return kind.__name__ == "StandardTransform" and kind.__module__.startswith("torchvision.")


def voc_parser() -> Callable[[str], Any]:
    """The XML parser that `VOCDetection` uses, which is defusedxml's where that is installed."""
    from torchvision.datasets.voc import ET_parse

    return ET_parse


def coco_annotations(dataset: Any, image_id: int) -> list[Any]:
    return dataset._load_target(image_id)


def image_without_pixels(width: int, height: int) -> Image.Image:
    """For code that only asks a PIL image for its size."""
    image = Image.new("1", (0, 0))
    image._size = (width, height)
    return image


def describe_image(image: Image.Image, mode: str, size: tuple[int, int]) -> None:
    """Give a PIL image that has no pixels yet its mode and size."""
    image._mode, image._size = mode, size


def when_prepared(hear: Callable[[Any, Any], None]) -> bool:
    """If an accelerator up the stack is preparing a loader, give `hear` it and the one that it makes.

    Accelerate has no hook for that, but it appends each result to a list.
    """
    frames = (
        frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "prepare_data_loader"
    )
    accelerator: Any = next((frame.f_locals.get("self") for frame in frames), None)
    loaders: Any = getattr(accelerator, "_dataloaders", None)
    if not isinstance(loaders, list):
        return False

    class Listening(list[Any]):
        def append(self, prepared: Any) -> None:
            accelerator._dataloaders = loaders
            loaders.append(prepared)
            hear(accelerator, prepared)

    accelerator._dataloaders = Listening(loaders)
    return True


def when_skipping(make: Callable[..., Any]) -> bool:
    """If Accelerate's `skip_first_batches` is the caller, have it build its loader by calling `make`.

    `make` is given the count, and then the arguments of torch's loader. There is no hook for that either.
    """
    for frame, _ in traceback.walk_stack(None):
        names = frame.f_globals
        if frame.f_code.co_name == "skip_first_batches" and names["__name__"] == "accelerate.data_loader":
            break
    else:
        return False
    count, real = (
        frame.f_locals["num_batches"],
        {name: names[name] for name in ("DataLoader", "SkipDataLoader")},
    )

    def build(*arguments: Any, **keywords: Any) -> Any:
        names.update(real)
        return make(count, *arguments, **keywords)

    if isinstance(real["DataLoader"], type):  # and not replaced already
        names.update(dict.fromkeys(real, build))
    return True


def _stage_keywords(stage: Any, name: str) -> dict[str, Any] | None:
    """All the arguments of a WebDataset stage, if it runs the library's function of that name."""
    function = getattr(stage, "f", None)
    if function is None or function is not getattr(sys.modules.get("webdataset.filters"), name, None):
        return None
    return inspect.signature(stage.f).bind(None, *stage.args, **stage.kw).arguments


def shuffle_keywords(stage: Any) -> dict[str, Any] | None:
    return _stage_keywords(stage, "_shuffle")


def batching_collation(stage: Any) -> Callable[[Any], Any] | None:
    if (keywords := _stage_keywords(stage, "_batched")) is None:
        return None
    return keywords.get("collation_fn", sys.modules["webdataset.filters"].default_collation_fn)


def with_keywords(stage: Any, **changes: Any) -> Any:
    _, *given = inspect.signature(stage.f).bind(None, *stage.args, **stage.kw).arguments.items()
    return type(stage)(stage.f, **dict(given) | changes)


def loses_buffer(stream: Any) -> bool:
    """Whether it is a stream of Hugging Face's with a shuffle, whose `state_dict` leaves out the buffer."""
    parts = [getattr(stream, "_ex_iterable", None)]
    for part in filter(None, parts):
        parts += [getattr(part, "ex_iterable", None), *getattr(part, "ex_iterables", ())]
    return any(type(part).__name__ == "BufferShuffledExamplesIterable" for part in parts)


def forget_loaded_state(stream: Any) -> None:
    """A stream of Hugging Face's would start from it again in each pass of the same epoch."""
    if hasattr(stream, "_starting_state_dict"):
        stream._starting_state_dict = None


def adds_samplers(trainer: Any) -> bool:
    """Whether a trainer of Lightning's shards the loaders that it recognises."""
    return trainer._accelerator_connector.use_distributed_sampler


def device_mesh(accelerator: Any) -> Any:
    return accelerator._prepare_device_mesh()


def leak(native: object) -> None:
    """Keep an object for good: even a module's references are dropped at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))


def abandon(dali_pipeline: Any) -> None:
    """Leak the pipeline's native half."""
    leak(dali_pipeline._pipe)
    dali_pipeline._pipe = None
