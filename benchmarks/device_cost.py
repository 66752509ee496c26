"""What a batch of each recipe asks of a GPU, counted on fake CUDA tensors, so without one.

A launch is a kernel, Triton's or torch's, or a copy to the device. Traffic is every byte that those read and
write, but for reading the photos and writing the result. So a picture that one pass draws for the next counts
twice, and not at all "outside the passes". A kernel's reading of an image counts once, since neighbours come
from the cache. The unit is the size of the finished batch. Each figure is the worst of several seeds.
"""

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.recipes import chains
from gpuaug import presets
from gpuaug import transforms as T
from tests.render.fake_cuda import fake_cuda

MOST_LAUNCHES, MOST_TRAFFIC = 30, 5
RECIPES: dict[str, Callable[[], object]] = {
    "tiny_yolo": presets.tiny_yolo,
    "simclr": presets.simclr,
    "dino": presets.dino,
    "resnet": lambda: chains.resnet(176),
    "albumentations": lambda: chains.albumentations(224),
    "deit": lambda: chains.deit(224),
}


class Cost(NamedTuple):
    launches: int
    kernels: int
    """Those of the launches that are Triton's."""
    traffic: float
    outside_passes: float
    uploaded_megabytes: float


class _TorchOperations(TorchDispatchMode):
    """Takes an operation to read all of its arguments, which is too much for one that picks from them."""

    launches = traffic = uploaded = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        read, written = _bytes_on_device((args, kwargs)), _bytes_on_device(result)
        if func.namespace == "aten" and written and not func.is_view and "empty" not in func.__name__:
            self.launches += 1
            self.traffic += read + written
            self.uploaded += 0 if read else written
        return result


def _bytes_on_device(tree: object) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.is_cuda)


def cost(recipe: object, batch_size: int = 64, seed: int = 0) -> Cost:
    chain = T.Compose([recipe], backend="fused")
    with fake_cuda() as watch:
        photos = [
            torch.empty(3, 375 - index % 5 * 10, 500 - index % 3 * 20, dtype=torch.uint8, device="cuda")
            for index in range(batch_size)
        ]
        with _TorchOperations() as others:
            batch = _bytes_on_device(chain(photos, seed=seed))
    moved = {True: -batch, False: others.traffic}  # by the passes, and by the rest
    for launch in watch.kernels:
        read = sum(nbytes for number, nbytes in launch.images.items() if number >= batch_size)
        moved[launch.name == "paint"] += read + launch.tables + launch.written
    kernels = len(watch.kernels)
    return Cost(
        kernels + others.launches,
        kernels,
        sum(moved.values()) / batch,
        moved[False] / batch,
        others.uploaded / 1e6,
    )


def worst_cost(name: str, batch_size: int, seeds: int) -> Cost:
    recipe = RECIPES[name]()
    return Cost(*map(max, zip(*(cost(recipe, batch_size, seed) for seed in range(seeds)), strict=True)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.device_cost", description=__doc__)
    parser.add_argument("--batch-size", type=int, default=64, metavar="N", help="(default: 64)")
    parser.add_argument("--seeds", type=int, default=10, metavar="N", help="(default: 10)")
    options = parser.parse_args(arguments)
    print("| recipe | launches | of which kernels | traffic | outside the passes | uploaded, MB |")
    print("|---" * 6 + "|")
    for name in RECIPES:
        launches, kernels, traffic, outside, uploaded = worst_cost(name, options.batch_size, options.seeds)
        print(f"| {name} | {launches} | {kernels} | {traffic:.1f} | {outside:.1f} | {uploaded:.2f} |")


if __name__ == "__main__":
    main()
