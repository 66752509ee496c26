"""Opens what earlier releases pickled. A pickle names each class by its module, and holds its attributes."""

import pkgutil
import sys
from types import ModuleType
from typing import Any

# By the module that a pickle names: each class there, and where it is now.
_MOVED = {
    "transforms._options": {"Options": "options:Options"},
    "loader.epochs": {"Epochs": "loader.resume:Epochs"},
    "loader.live": {"Live": "loader.runtime:Runtime"},
    "loader.skipped": {"Skipped": "loader.skipping:Skipped"},
    "loader.stages": {"Meters": "pipeline.stages:Meters"},
    "plan.ledger": {"BoxParams": "plan.keyword_log:BoxParams", "PointParams": "plan.keyword_log:PointParams"},
}

# Attributes that a class has gained, with the values that mean what it did without them.
_GAINED: dict[str, dict[str, Any]] = {
    # Where no fill was named, masks of whole numbers were padded with 255.
    "transforms:Transform": {"_void": 255},
    "transforms:Mosaic": {"degrees": (0.0, 0.0), "shear": 0.0, "perspective": 0.0},
    "transforms:Letterbox": {"stride": None},
    "datasets:Dataset": {
        "_mask_paths": None,
        "mask_fill": 255,
        "_captions": None,
        "_shown": None,
        "_in_doubt": False,
    },
    "loader:DataLoader": {"take_over": True, "_tally": None, "_void": 255},
}


def register() -> None:
    for name, classes in _MOVED.items():
        module = sys.modules.setdefault(f"gpuaug.{name}", ModuleType(f"gpuaug.{name}"))
        vars(module).update({old: pkgutil.resolve_name(f"gpuaug.{new}") for old, new in classes.items()})
    for name, attributes in _GAINED.items():
        for attribute, value in attributes.items():
            setattr(pkgutil.resolve_name(f"gpuaug.{name}"), attribute, value)
