"""Other libraries' loaders, a file each. Those in the tables below run the tiny-YOLO recipe.

Each of those moves, clips and drops boxes, and delivers float32 NCHW images on the device. It uses its own
fastest operations for the recipe, also where those do less than ours: several do not antialias.
"""

import importlib
import importlib.util
from collections.abc import Iterable

from gpuaug.bench.contenders import Job
from gpuaug.bench.race import Entry

# A peer's file, and the modules that it needs.
LOADERS = {
    "torchvision_tensors": (),
    "albumentations_pipeline": ("albumentations", "cv2", "scipy"),
    "opencv_by_hand": ("cv2",),
    "opencv_cached": ("cv2",),
    "dali_then_kornia": ("nvidia.dali",),
    "dali_pipeline": ("nvidia.dali",),
}
# On a CPU this would be `torchvision_tensors` without its workers.
GPU_LOADERS = {"torchvision_on_device": ()}
AUGMENTERS = {"kornia_modules": (), "torchtransform_chain": ("torchtransform",)}


def installed_entries(peers: dict, job: Job) -> tuple[list[Entry], dict[str, list[str]]]:
    """The peers that can run here, and for each of the others the modules that it lacks."""
    lacking = {name: missing for name, needs in peers.items() if (missing := not_installed(needs))}
    names = [name for name in peers if name not in lacking]
    return [importlib.import_module(f"{__name__}.{name}").entry(job) for name in names], lacking


def not_installed(modules: Iterable[str]) -> list[str]:
    def found(module: str) -> bool:
        parent = module.rpartition(".")[0]
        return (not parent or found(parent)) and importlib.util.find_spec(module) is not None

    return [module for module in modules if not found(module)]
