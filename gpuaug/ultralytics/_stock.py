"""Whether the parts of Ultralytics that we stand in for are as it ships them. A change would be lost."""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from ultralytics.data import YOLODataset, augment

from gpuaug.errors import ArgumentError
from gpuaug.interop.patches import patch_in, patch_on

_REPLACED_METHODS = (
    *("__getitem__", "__getitems__", "__len__", "get_image_and_label", "update_labels_info"),
    *("build_transforms", "close_mosaic", "collate_fn"),
)
_LABEL_FORM = {"bbox_format": "xywh", "normalized": True}
_SETTING = bool | int | float | str | tuple | None


def refuse_changes(source: Any, args: Any, builder: Callable[..., Any], loader_builder: Any) -> None:
    """`source` is the dataset that `builder` made, and `loader_builder` is the method that ours replaces."""
    if change := next(filter(None, _changes(source, args, builder, loader_builder)), None):
        raise ArgumentError(f"gpuaug's trainers cannot honour {change}. Undo that, or leave out trainer=.")


def change_in(source: Any, method: str) -> str | None:
    own = getattr(source, method, None)
    if own is not None and (patch := patch_in(own)):
        is_deeper = patch.startswith("ultralytics.")
        return f"a patch of {patch}" if is_deeper else f"the change to {type(source).__name__}.{method}"
    return None


def uses_albumentations(source: Any) -> bool:
    """That depends on whether it is installed, and on its version."""
    chains = (step.transform for step in _steps(source.transforms) if type(step) is augment.Albumentations)
    return any(chain is not None and chain.transforms for chain in chains)


def _changes(source: Any, args: Any, builder: Any, loader_builder: Any) -> Iterator[str | None]:
    if not isinstance(source, YOLODataset):
        yield f"a {type(source).__name__} in place of a YOLODataset"
    if patch := patch_in(loader_builder):
        yield f"a patch of {patch}"
    yield from (change_in(source, method) for method in _REPLACED_METHODS)
    for name, expected in {"augment": True, "rect": False, "imgsz": args.imgsz}.items():
        if getattr(source, name) != expected:
            yield f"a dataset with {name}={getattr(source, name)}"
    if not all("shape" in label and _LABEL_FORM.items() <= label.items() for label in source.labels):
        yield f"labels that lack a shape, or whose form is not {_LABEL_FORM}"
    for step in _steps(source.transforms):
        if type(step).__module__ != augment.__name__:
            yield f"the step {getattr(step, '__name__', type(step).__name__)} in the dataset's transforms"
        if patch := patch_on(step) or (patch_in(type(step).__init__) and f"{type(step).__name__}.__init__"):
            yield f"a patch of {patch}"
    if type(source) is not YOLODataset or patch_in(builder) or patch_in(YOLODataset.__init__):
        usual = source.build_transforms(hyp=copy.copy(args))
        for own, expected in itertools.zip_longest(_steps(source.transforms), _steps(usual)):
            if type(own) is not type(expected) or _settings(own) != _settings(expected):
                yield f"the change to {type(own or expected).__name__} in the dataset's transforms"


def _steps(step: Any) -> Iterator[Any]:
    yield step
    parts = step.transforms if type(step) is augment.Compose else [getattr(step, "pre_transform", None)]
    for part in filter(None, parts):
        yield from _steps(part)


def _settings(step: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(step).items() if isinstance(value, _SETTING)}
