"""A transform called on tensors, outside the loader."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.images import as_image, check_pixels, plain, torchvision_kind
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Chain, Recipe
from gpuaug.pipeline.stages import Stages
from gpuaug.plan.draws import derive_seed
from gpuaug.render.backends import choose_renderer, needs_kornia, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.memory import fresh
from gpuaug.render.threads import RenderThreads
from gpuaug.targets import recording
from gpuaug.targets.table import Table
from gpuaug.transforms import _arguments as arguments

# Below this, starting threads costs more than it saves.
_PIXELS_A_THREAD = 200_000


def call_alone(
    transform: Chain, images: Any, targets: Any, seed: int | None, epoch: int, step: int | None
) -> Any:
    is_batch = isinstance(images, Tensor) and images.ndim == 4
    is_single = not is_batch and not isinstance(images, list | tuple)
    sources = _sources(images, is_batch, is_single)
    per_sample: list[Any] | None = (
        None if targets is None else [targets] if is_single else _split_targets(targets, len(sources))
    )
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
    named = [(f"sample {index}", source) for index, source in enumerate(sources)]
    table = None if per_sample is None else Table.of([{1: target} for target in per_sample])
    if table is None and recipe.options.record_geometry:
        table = Table(len(sources))
    inputs = Inputs.of(named, table)
    order = flow.plan(inputs, recipe, position)

    layout, device = recipe.options.memory_format, sources[0].device
    channels_last = layout == torch.channels_last if layout else is_batch and _is_channels_last(images)
    draw = renderer(
        choose_renderer(recipe.options.backend, device, needs_kornia(sources, transform.parameters()))
    )
    pixels = max(int(job.size.prod(axis=1).sum()) for job in order.program.passes)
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
    per_sample = list(table.values(1))
    if is_single:
        return per_sample[0]
    if isinstance(targets, Tensor) and len({target.shape for target in per_sample}) == 1:
        return _like(torch.stack(per_sample), targets)
    return per_sample


def _sources(images: Any, is_batch: bool, is_single: bool) -> Sequence[Tensor]:
    if is_batch:
        check_pixels(images)
        return plain(images).unbind()
    sources = [as_image(image) for image in ([images] if is_single else images)]
    if not sources:
        raise InputError("the list of images is empty")
    if len(devices := {str(source.device) for source in sources}) > 1:
        raise InputError(f"the images must be on one device, but are on {sorted(devices)}")
    return sources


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
    wraps = isinstance(result, Tensor) and torchvision_kind(given) in ("Image", "Mask")
    return result.as_subclass(type(given)) if wraps else result
