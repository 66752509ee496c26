"""Samples with a clip or with further images. All of a sample's pictures are decoded and drawn together.

The chain is planned for the first image. A frame like that image reuses its program, and for any other the
chain is planned again, with the same draws.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.items import Key
from gpuaug.pipeline.recipe import Recipe
from gpuaug.plan.joined import joined, reordered, structure
from gpuaug.plan.layers import Layers
from gpuaug.plan.plan import Plan, upright_size
from gpuaug.plan.program import Part, Pass, Program
from gpuaug.plan.scaled import Ratio
from gpuaug.render.execute import Images
from gpuaug.targets.images import Path, Picture, UndrawnImages
from gpuaug.targets.table import Packed, Table
from gpuaug.targets.views import ViewTables

Drawn = dict[tuple[Path, int], Images]
"""By picture and view."""


def has_pictures(inputs: Inputs) -> bool:
    return inputs.targets is not None and Key.PICTURES in inputs.targets.cells


def all_images(inputs: Inputs) -> Inputs:
    """A row for each frame of each picture, sample after sample. All samples have equally many."""
    if not has_pictures(inputs):
        return inputs
    later = [
        frame for own in _listed(inputs) for each in own for frame in each.frames[0 if each.path else 1 :]
    ]
    count, each = len(inputs), len(later) // len(inputs)
    rows = np.column_stack([np.arange(count), count + np.arange(len(later)).reshape(count, each)])
    return Inputs.joined([inputs, Inputs.of(later, None, inputs.slot.repeat(each).tolist())]).take(
        rows.ravel()
    )


def weight_of(inputs: Inputs) -> int:
    return inputs.weight + (all_images(inputs).weight if has_pictures(inputs) else 0)


def take_tensors(inputs: Inputs) -> dict[Any, Tensor]:
    """All the images that came decoded, by place, for a worker to send apart. Further ones leave a gap."""
    tensors: dict[Any, Tensor] = dict(inputs.tensors)
    for row, own in enumerate(_cell(inputs) if has_pictures(inputs) else ()):
        for number, picture in enumerate(own or ()):
            for index, frame in enumerate(picture.frames):
                if isinstance(frame, tuple):
                    picture.frames[index], tensors[row, number, index] = frame
    return tensors


def put_back(inputs: Inputs, place: Any, image: Tensor) -> None:
    if isinstance(place, int):
        inputs.tensors[place] = image
    else:
        row, number, index = place
        frames = _cell(inputs)[row][number].frames
        frames[index] = frames[index], image


def plan_pictures(
    inputs: Inputs,
    recipe: Recipe,
    first: tuple[Plan, Program],
    plan: Callable[[Inputs], tuple[Plan, Program]],
) -> list[Program]:
    """Programs over `all_images`, usually one. `plan` plans the chain for one frame of each sample."""
    images, count, ends = all_images(inputs), len(inputs), first[0].ends
    frames = {(): 0} | {each.path: len(each.frames) * each.is_clip for each in _listed(inputs)[0]}
    sources = iter(np.arange(len(images)).reshape(count, -1).T)
    programs = {_form(inputs): _ending_in_a_pass(*first, first[0].size)}
    structures: dict[Hashable, Hashable] = {}
    groups: dict[Hashable, list[tuple[Path, Program, np.ndarray]]] = {}
    for path, length in frames.items():
        rows = [next(sources) for _ in range(length or 1)]
        own = [images.take(each) for each in rows]
        ratio = _checked_ratio(own, path, first[0])
        for frame, numbers in zip(own, rows, strict=True):
            if (form := _form(frame)) not in programs:
                scene, program = plan(frame)
                _check_same_draws(scene, first[0], path)
                programs[form] = _ending_in_a_pass(scene, program, ratio.size(scene.size))
            if form not in structures:
                structures[form] = frame.channels, structure(programs[form], frame.itemsize.tobytes())
            groups.setdefault(structures[form], []).append((path, programs[form], numbers))
        if sum(any(member[0] == path for member in group) for group in groups.values()) > 1:
            raise InputError(f"the frames of {_title(path)} differ in their channels or dtype")
    for end in ends:
        if end.trace.for_one_image:
            raise InputError(f"{end.trace.for_one_image} cannot take a clip or a second image")
        end.trace.forbid_moves("a sample's other frames and images")
    shares_calls = not (recipe.transform._uses_global_generator() or any(end.trace.covers for end in ends))
    return [_as_one(group, frames, len(images), shares_calls) for group in groups.values()]


def by_picture(program: Program, result: Any) -> Drawn:
    """What `render` has made of any program."""
    if not program.parts:
        return {((), view): each for view, each in enumerate(result if program.view_count else [result])}
    pairs = zip(program.parts, result, strict=True)
    return {(part.path, part.view): _clips(images, part.frames) for part, images in pairs}


def with_images(targets: Any, drawn: Drawn, views: tuple[int, ...] = (0,)) -> Any:
    """The table, with the further images in their places."""
    if isinstance(targets, ViewTables):
        return replace(
            targets, groups=[(each, with_images(table, drawn, each)) for each, table in targets.groups]
        )
    cells = dict(targets.cells)
    for key, cell in cells.items():
        if isinstance(cell, Table):
            cells[key] = with_images(cell, drawn, views)
        elif isinstance(cell, UndrawnImages):
            first, *others = parts = [drawn[cell.path, view] for view in views]
            is_batch = isinstance(first, Tensor) and not others
            cells[key] = Packed(first.detach()) if is_batch else [image for part in parts for image in part]  # type: ignore[union-attr]
    return replace(targets, cells=cells)


def _cell(inputs: Inputs) -> list[Any]:
    assert inputs.targets is not None
    return inputs.targets.cells[Key.PICTURES]


def _listed(inputs: Inputs) -> list[list[Picture]]:
    """Each sample's pictures, in one order, with the first image's clip first."""
    by_path = [{each.path: each for each in own or ()} for own in _cell(inputs)]
    paths = list(dict.fromkeys(path for own in by_path for path in own))
    for path in paths:
        found = [_described(own, path) for own in by_path]
        if odd := next((row for row, each in enumerate(found) if each != found[0]), 0):
            raise InputError(
                f"{_title(path)} must be alike in all of a batch's samples, but is {found[0]} in "
                f"{inputs.name[0]} and {found[odd]} in {inputs.name[odd]}"
            )
    return [[own[path] for path in paths] for own in by_path]


def _described(pictures: Mapping[Path, Picture], path: Path) -> str:
    if path in pictures and pictures[path].is_clip:
        return f"a clip of {len(pictures[path].frames)} frames"
    return "missing" if path and path not in pictures else "one image"


def _title(path: Path) -> str:
    if not path:
        return "the first image"
    return f"the image at position {path[-1]}" if isinstance(path[-1], int) else f"the image {path[-1]!r}"


def _form(frame: Inputs) -> tuple[Hashable, ...]:
    """All that a program depends on."""
    columns = (frame.itemsize, frame.size, frame.orientation, frame.reduction)
    return frame.channels, *(column.tobytes() for column in columns)


def _checked_ratio(frames: list[Inputs], path: Path, first: Plan) -> Ratio:
    size, *later = (upright_size(frame.size, frame.orientation) for frame in frames)
    for frame, other in zip(frames[1:], later, strict=True):
        for row in np.flatnonzero((other != size).any(axis=1))[:1]:
            raise InputError(
                f"{frame.name[row]} is {_shown(other[row])}, but its clip's first frame is "
                f"{_shown(size[row])}"
            )
    ratio = Ratio.of(first.trace.source_size, size)
    for row in np.flatnonzero(~ratio.fits)[:1]:
        raise InputError(
            f"{frames[0].name[row]} is {_shown(size[row])}, but must have the proportions of its sample's "
            f"first image, which is {_shown(ratio.first[row])}"
        )
    for trace in (end.trace for end in first.ends if (size != ratio.first).any()):
        steps = [
            *trace.in_pixels,
            *(each.name for each in trace.distortions),
            *["CopyPaste"] * len(trace.covers),
        ]
        if steps:
            raise InputError(
                f"{steps[0]} works in the first image's pixels, so {_title(path)} must have its size"
            )
    return ratio


def _shown(size: np.ndarray) -> str:
    return f"{size[1]}x{size[0]}"


def _check_same_draws(scene: Plan, first: Plan, path: Path) -> None:
    pairs = zip(scene.ends, first.ends, strict=True)
    if not all(np.array_equal(one.trace.total_matrix(), other.trace.total_matrix()) for one, other in pairs):
        raise InputError(
            f"a step would move {_title(path)} otherwise than the first image; a GeometricTransform must "
            "take all its random numbers from its `draws`"
        )


def _ending_in_a_pass(plan: Plan, program: Program, size: np.ndarray) -> Program:
    if isinstance(program.final, Pass):
        return program
    everyone = np.arange(len(size))
    copies = Layers.whole(everyone, program.final, size, plan.planes)
    return replace(program, final=copies.to_pass(everyone, size, plan.channels, as_bytes=False))


def _as_one(
    group: list[tuple[Path, Program, np.ndarray]], frames: dict[Path, int], count: int, shares_calls: bool
) -> Program:
    """Its result lies by picture, view, sample and frame, so that each batch is one block."""
    paths, programs, sources = zip(*group, strict=True)
    program, samples = joined(programs, sources, count, shares_calls), len(sources[0])
    assert isinstance(program.final, Pass)
    outputs = np.arange(len(program.final)).reshape(len(group), -1, samples)
    order, parts = [], []
    for path in dict.fromkeys(paths):
        own = outputs[[each == path for each in paths]]
        order.append(own.transpose(1, 2, 0).ravel())
        parts += [Part(path, view, frames[path], len(own) * samples) for view in range(own.shape[1])]
    return replace(program, final=reordered(program.final, np.concatenate(order)), parts=tuple(parts))


def _clips(images: Any, frames: int) -> Images:
    if not frames:
        return images
    if isinstance(images, Tensor):
        return images.unflatten(0, (-1, frames))
    return [torch.stack(images[start : start + frames]) for start in range(0, len(images), frames)]
