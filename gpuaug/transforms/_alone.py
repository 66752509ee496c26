"""A transform called on tensors, outside the loader."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.images import check_pixels, plain, torchvision_kind
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.items import ItemReader
from gpuaug.pipeline.pictures import all_images
from gpuaug.pipeline.recipe import BatchPosition, Chain, Recipe
from gpuaug.pipeline.stages import Stages
from gpuaug.plan.draws import derive_seed
from gpuaug.render.backends import choose_renderer, needs_kornia, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.memory import fresh
from gpuaug.render.threads import RenderThreads
from gpuaug.targets import recording
from gpuaug.targets.table import Packed, Table
from gpuaug.transforms import _arguments as arguments

# Below this, starting threads costs more than it saves.
_PIXELS_A_THREAD = 200_000


def call_alone(
    transform: Chain, images: Any, targets: Any, seed: int | None, epoch: int, step: int | None
) -> Any:
    reader = ItemReader(transform._options())
    is_single = _is_one_sample(images, reader.expects_clips)
    is_batch = not is_single and isinstance(images, Tensor)
    samples = _samples(images, is_batch, is_single)
    rests: list[dict[Any, Any]] = [{}] * len(samples)
    if targets is not None:
        rests = [{1: each} for each in ([targets] if is_single else _split_targets(targets, len(samples)))]
    names = (f"sample {index}" for index in range(len(samples)))
    named, rests = map(list, zip(*map(reader.read, samples, rests, names), strict=True))
    inputs = Inputs.of(named, Table.of(rests) if any(rests) or reader.options.record_geometry else None)
    sources = list(all_images(inputs).tensors.values())
    if len(devices := {str(source.device) for source in sources}) > 1:
        raise InputError(f"the images must be on one device, but are on {sorted(devices)}")
    if seed is None:
        seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    arguments.whole("seed", seed, -(2**63))

    dtypes = {source.dtype for source in sources}
    keeps_dtype = len(dtypes) == 1 and sources[0].is_floating_point()
    recipe = Recipe.of(transform, Options(), sources[0].dtype if keeps_dtype else torch.float32)
    epoch, step = (
        arguments.whole("epoch", epoch, 0),
        step if step is None else arguments.whole("step", step, 0),
    )
    key, step = (seed, derive_seed(seed)) if step is None else (derive_seed(seed, step), step)
    position = BatchPosition(key, epoch, rank=0, step=step, start=0)
    order = flow.plan(inputs, recipe, position)

    layout, device = recipe.options.memory_format, sources[0].device
    channels_last = layout == torch.channels_last if layout else is_batch and _is_channels_last(images)
    draw = renderer(
        choose_renderer(recipe.options.backend, device, needs_kornia(sources, transform.parameters()))
    )
    pixels = max(int(job.size.prod(axis=1).sum()) for program in order.programs for job in program.passes)
    with closing(RenderThreads(min(torch.get_num_threads(), pixels // _PIXELS_A_THREAD + 1))) as threads:
        rendering = RenderContext(draw, device, recipe.dtype, channels_last, threads, fresh, fresh)
        _, _, result, moved, records = flow.make(
            inputs, recipe, position, rendering, DecodeContext(), Stages(), order
        )

    views = result if isinstance(result, tuple) else (result,)
    outputs = [_like(view[0] if is_single else view, images) for view in views]
    output = outputs if isinstance(result, tuple) else outputs[0]
    recording.attach(output, records)
    if moved is None or targets is None:
        return output
    return output, moved.merged(lambda table: {1: _shaped_like(targets, table, is_single)})[1]


def _shaped_like(targets: Any, table: Table, is_single: bool) -> Any:
    per_sample, cell = list(table.values(1)), table.cells[1]
    if is_single:
        return per_sample[0]
    if isinstance(targets, Tensor) and isinstance(cell, Packed) and (stacked := cell.stacked()) is not None:
        return _like(stacked, targets)
    if isinstance(targets, Tensor) and len({target.shape for target in per_sample}) == 1:
        return _like(torch.stack(per_sample), targets)
    return per_sample


def _is_one_sample(images: Any, expects_clips: bool) -> bool:
    """Four axes, or a list of images, are a batch unless they are known to be a clip."""
    if isinstance(images, list | tuple):
        return expects_clips and not any(
            isinstance(i, list | tuple) or getattr(i, "ndim", 0) == 4 for i in images[:1]
        )
    axes = getattr(images, "ndim", 0)
    return axes < 4 or (axes == 4 and (expects_clips or torchvision_kind(images) == "Video"))


def _samples(images: Any, is_batch: bool, is_single: bool) -> Sequence[Any]:
    if is_batch:
        check_pixels(images)
        return plain(images).unbind()
    if not (is_single or len(images)):
        raise InputError("the list of images is empty")
    return [images] if is_single else images


def _split_targets(targets: Any, count: int) -> list[Any]:
    if isinstance(targets, Mapping) or not isinstance(targets, list | tuple | Tensor | np.ndarray):
        raise InputError(
            f"a batch needs a list with one target for each image, not a {type(targets).__name__}"
        )
    if (found := len(targets) if getattr(targets, "ndim", 1) else 0) != count:
        raise InputError(f"got {count} images and {found} targets")
    if torchvision_kind(targets) == "Mask":
        return [_like(mask, targets) for mask in plain(targets).unbind()]  # type: ignore[arg-type]
    return list(targets)


def _is_channels_last(images: Tensor) -> bool:
    return images.is_contiguous(memory_format=torch.channels_last) and not images.is_contiguous()


def _like(result: Any, given: Any) -> Any:
    wraps = isinstance(result, Tensor) and torchvision_kind(given) in ("Image", "Mask", "Video")
    return result.as_subclass(type(given)) if wraps else result
