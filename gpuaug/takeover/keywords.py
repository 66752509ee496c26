"""A recorded call of an Albumentations chain, with its masks, boxes and keypoints.

Pictures and masks are planned with their batch. Boxes and keypoints come back as plain lists, for which
nothing can stand in, so they are moved at once. Draws are a function of the sample's position, so the batch's
plan later has the very same ones. From then on, the call's real result is what that plan draws.
"""

import copy
import functools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.interop.albumentations import containers
from gpuaug.pipeline.decoded import UndecodableError
from gpuaug.pipeline.jobs import render_on_host
from gpuaug.takeover import arrays, causes, expressions, notes, one_sample, requests
from gpuaug.takeover.arguments import Target
from gpuaug.takeover.calls import Call
from gpuaug.takeover.expressions import HEIGHT, WIDTH
from gpuaug.takeover.further_images import FurtherImage
from gpuaug.takeover.notes import NeedsValuesError, Notes, Value
from gpuaug.takeover.steps import Segment, Step, leaves
from gpuaug.takeover.undecoded_arrays import UndecodedArray

MASKS, COORDINATES = ("mask", "masks"), ("bboxes", "keypoints")
IMAGES, VOLUMES = ("image", "images"), ("volume", "volumes")
_UNFOLLOWED = ("mask3d", "masks3d")
TARGETS = (*MASKS, *COORDINATES, *_UNFOLLOWED)
# OpenCV makes int32 of int64 in some steps only, and refuses booleans in others.
_MASK_DTYPES = {np.dtype(name) for name in ("uint8", "int8", "int16", "int32", "float32", "float64")}


def kinds_of(real: Any, data: dict[str, Any]) -> dict[str, str]:
    """What each keyword holds, by Albumentations' names. That of a label is its own."""
    return {key: real.additional_targets.get(key, key) for key, value in data.items() if value is not None}


def can_move(real: Any, data: dict[str, Any]) -> bool:
    """Whether we can move all the targets as the chain would."""
    size = data["image"].shape[:2]

    def fits(mask: Any, ndim: tuple[int, ...]) -> bool:
        is_array = type(mask) is np.ndarray and mask.dtype in _MASK_DTYPES and mask.ndim in ndim
        return is_array and mask.size > 0 and mask.shape[:2] == size and len(set(mask.shape)) + 2 > mask.ndim

    for key, kind in kinds_of(real, data).items():
        value = data[key]
        if kind == "masks":
            is_listed = key == kind and type(value) in (list, tuple)
            if not (is_listed or (type(value) is np.ndarray and value.ndim == 3 and len(value))):
                return False
            if not all(fits(mask, (2,)) and mask.dtype == value[0].dtype for mask in value):
                return False
        if kind in IMAGES and not frames_of(kind, value, is_named=key == kind):
            return False
        if kind in _UNFOLLOWED or (kind == "mask" and not fits(value, (2, 3))):
            return False
        if kind in COORDINATES and (
            kind not in real.processors or not isinstance(value, Sequence | np.ndarray)
        ):
            return False
    return True


def frames_of(kind: str, value: Any, is_named: bool = True) -> list[Any]:
    """The arrays of an image or a clip, if it is one. Only under its own name may a clip be a list."""
    is_stack = type(value) is np.ndarray and value.ndim == 4
    if kind == "images" and not (is_stack or (is_named and type(value) in (list, tuple))):
        return []
    frames = [*value] if kind == "images" else [value]
    return frames if all(type(each) in (np.ndarray, UndecodedArray) for each in frames) else []


def are_files(real: Any, key: str, value: Any) -> bool:
    """Whether it is an image or a clip that is yet to be decoded."""
    kind = real.additional_targets.get(key, key)
    return kind in IMAGES and {*map(type, frames_of(kind, value))} == {UndecodedArray}


def hollowed(real: Any, data: dict[str, Any]) -> dict[str, Any]:
    """With a `hollow_image` for each image and clip."""
    result = dict(data)
    for key, kind in kinds_of(real, data).items():
        if kind in IMAGES:
            value = data[key]
            result[key] = hollow_image((len(value), *value[0].shape) if kind == "images" else value.shape)
    return result


@functools.lru_cache(1024)
def hollow_image(shape: tuple[int, ...]) -> np.ndarray:
    """For Albumentations' checks and conversions, which ask an image for its size alone."""
    return np.broadcast_to(np.uint8(0), shape)


@dataclass
class Keywords:
    """What moves with the image: `cells` and `images` go to the table, and `targets` have pixels."""

    cells: dict[Hashable, Tensor] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    images: dict[str, FurtherImage] = field(default_factory=dict)

    @property
    def key(self) -> Hashable:
        """Equal for calls whose targets can share a table."""
        return tuple((key, len(image.frames)) for key, image in self.images.items()) + tuple(
            (key, cell.dtype, cell.shape[:-2] if self.kinds[str(key)] == "mask" else ())
            for key, cell in self.cells.items()
        )

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        return {key: self.cells[key].numpy() for key, kind in self.kinds.items() if kind in COORDINATES}

    def row(self) -> dict[Hashable, Any]:
        return dict((*self.cells.items(), *self.images.items()))


@dataclass(eq=False)
class KeywordCall(Call):
    """
    Attributes:
        whole: A `Compose` of its steps.
        may_plan: It may be planned before its batch is.
        gives_arrays: The dataset may return its arrays, since they are collated as tensors are.
        size: The result's height and width, once it has been planned.
        returned: The values that went into the sample.
    """

    notes: Notes = field(init=False)
    whole: Any = None
    may_plan: bool = False
    gives_arrays: bool = False
    size: tuple[int, int] | None = None
    returned: dict[int, None] = field(default_factory=dict)

    def answer(self, given: dict[str, Any], data: dict[str, Any], channels: int | None) -> Any:
        """The chain's result for the `given` keywords, which it has preprocessed into `data`.

        It is `None` if the real chain must run. `channels` are the result's, if they are known.
        """
        assert self.segment is not None
        keywords = self.arguments = _keywords_of(self.whole, data)  # type: ignore[assignment]
        self._plain, self._rules = self.segment, containers.rules_for_converted(self.whole)
        if self._rules is None or not self._take_images(given, channels):
            return None
        if keywords.cells:
            self.segment = _with_targets(self._plain, tuple(keywords.kinds.items()), *self._rules)
        if channels is None or any(len(data[key]) for key in keywords.coordinates):
            if (outcome := self._plan_now(knows_channels=channels is not None)) is None:
                return None
            channels = outcome.channels
            for key, rows in outcome.rows.items():
                data[key] = _moved_rows(data[key], rows)
        is_array = self.segment.form.container == "array"
        if is_array and channels != 3:
            return None
        self.notes = Notes(self._results(channels, is_array))
        data["image"] = hollow_image(self.size or data["image"].shape)
        stand_ins = [self._stand_in(part) for part in range(len(self.notes.values))]
        for key, masks in zip(keywords.targets, stand_ins[1:], strict=True):
            is_listed = type(given[key]) in (list, tuple)
            data[key] = [masks[number] for number in range(len(data[key]))] if is_listed else masks
        return self.whole.postprocess(data) | {"image": stand_ins[0]}

    def _take_images(self, given: dict[str, Any], channels: int | None) -> bool:
        """Add the further images to the targets, if all are RGB and are read as the first is."""
        assert self.segment is not None and self.segment.form.dtype is not None
        for key, kind in kinds_of(self.whole, given).items():
            if kind in IMAGES and key != "image":
                image = FurtherImage.like(given["image"], frames_of(kind, given[key]), kind == "images")
                steps = leaves(self.whole)
                if (
                    image is None
                    or channels != 3
                    or not all(getattr(s, "brightness_by_max", 1) for s in steps)
                ):
                    return False
                if {*map(requests.reading_of, image.frames)} != {requests.reading_of(self.source)}:
                    return False
                self._keywords.images[key] = image
                self._keywords.targets[key] = Target(key, Tensor, self.segment.form.dtype)
        return True

    def _results(self, channels: int, is_array: bool) -> list[Value]:
        """We draw channels first. Albumentations has them last, until `ToTensorV2`."""
        assert self.segment is not None and self.segment.form.dtype is not None
        described: list[tuple[Any, ...]] = [(self.segment.form.dtype, (channels,), is_array)]
        for key, target in self._keywords.targets.items():
            if image := self._keywords.images.get(key):
                described.append((target.dtype, (len(image.frames),) * image.is_clip + (channels,), is_array))
                continue
            are_last = self._keywords.kinds[key] == "mask" and (
                is_array or not self.steps[-1].real.transpose_mask
            )
            described.append((target.dtype, tuple(self._keywords.cells[key].shape[:-2]), are_last))
        return [
            Value(
                is_array,
                dtype,
                (*planes[:-1], HEIGHT, WIDTH, planes[-1]),
                ("arrange", ("result", number), (1, 2, 0) if len(planes) == 1 else (0, 2, 3, 1)),
            )
            if planes and are_last
            else Value(is_array, dtype, (*planes, HEIGHT, WIDTH), ("result", number))
            for number, (dtype, planes, are_last) in enumerate(described)
        ]

    @property
    def _keywords(self) -> Keywords:
        assert isinstance(self.arguments, Keywords)
        return self.arguments

    def _stand_in(self, part: int) -> Any:
        made = notes.stand_in(self, part, self.notes.values[part])
        self.handles.append(weakref.ref(made))
        return made

    def later(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A stand-in for the result of this call, or `NotImplemented` if the call needs the values."""
        if self.results is not None or self.item is None:
            return NotImplemented
        try:
            changed = self.notes.add(function, args, kwargs, self)
        except NeedsValuesError:
            return NotImplemented
        if changed is None:
            return self._stand_in(len(self.notes.values) - 1)
        vars(changed)["part"] = len(self.notes.values) - 1
        return changed

    def shape_of(self, part: int) -> tuple[int, ...]:
        if self.size is None and self._plan_now() is None:
            return tuple(self.real("shape", part).shape)
        assert self.size is not None
        return self.notes.values[part].shape_at(self.size)

    def real(self, how: str, part: int = 0) -> Any:
        if self.results is None and self.item is not None:
            self._run_because(causes.touched(how))
        return super().real(how, part)

    def deliver(self, part: int) -> None:
        self.returned[part], value = None, self.notes.values[part]
        if self.results is None and value.is_stale:
            self._run_because(causes.touched("through a view that it changes in place"))
        elif self.results is None and value.is_array and not self.gives_arrays:
            self._run_because(causes.no_tensor("a NumPy array, which a collate_fn of your own is given"))

    def _run_because(self, cause: str) -> None:
        assert self.item is not None
        self.item.touched_a_target |= self.draws is not None
        self.item.touched_an_array |= self.notes.values[0].is_array
        self.item.run_for_real(self, cause)

    def _request(self, draws: tuple[int, int]) -> requests.Request:
        assert self.segment is not None
        return requests.Request(self.source, self.segment, *draws, self.arguments)

    def _plan_now(self, knows_channels: bool = True) -> one_sample.Outcome | None:
        """Fix its draws. `None` if the real chain must run."""
        item = self.item
        if not self.may_plan or item is None:
            return None
        number = item.calls.index(self)
        slot, number = (number, 0) if item.slot is None else (item.slot, number)
        draws = slot, (number + 1) * requests.STEPS_A_CALL - 1  # a turn that no waiting call has
        request, keywords, outcome = self._request(draws), self._keywords, None
        try:
            if knows_channels:
                kinds = tuple(keywords.kinds.items())
                chain = _moving_steps(self._plain, self.steps, kinds, self._rules)
                has_masks = bool(keywords.targets)
                outcome = one_sample.by_moves(chain, request, keywords.coordinates, has_masks, item.batch[1])
            outcome = outcome or one_sample.by_whole_plan(request, [*keywords.coordinates], *item.batch)
        except Exception as error:  # The real chain copes with it, or raises just where it is expected to.
            self.cause, item.touched_a_target = causes.unplanned(error), True
            return None
        self.draws, self.size, self._batch = draws, outcome.size, item.batch
        return outcome

    def _run(self) -> list[Any]:
        return self.notes.replayed(self._run_chain() if self.draws is None else self._render(self.draws))

    def _run_chain(self) -> list[Any]:
        """There are no boxes or keypoints, or it would have been planned."""
        keywords, processors = self._keywords, self.whole.processors.values()
        data: dict[str, Any] = {name: [] for each in processors for name in each.params.label_fields or ()}
        data |= {key: image.original() for key, image in keywords.images.items()}
        for key in keywords.targets.keys() - keywords.images.keys():
            mask = keywords.cells[key].numpy()
            data[key] = mask.transpose(1, 2, 0) if keywords.kinds[key] == "mask" and mask.ndim == 3 else mask
        result = self.whole(image=self.source.original(), **data)
        return [result[key] for key in ("image", *keywords.targets)]

    def _render(self, draws: tuple[int, int]) -> list[Any]:
        options, position = self._batch
        inputs, jobs, _ = requests.plan(
            [self._request(draws)], requests.JobOptions(options.backend), position
        )
        job: Any = render_on_host(inputs, jobs, position)[0]
        if job.failures:
            raise UndecodableError(job.failures)
        drawn = [job.images[0], *(job.targets.values(key)[0] for key in self._keywords.targets)]
        results = []
        for number, (tensor, value) in enumerate(zip(drawn, self.notes.values, strict=False)):
            tensor = expressions.evaluate(value.expression, {number: tensor[None]}, copies=True)[0]
            results.append(tensor.numpy() if value.is_array else tensor)
        return results


def _keywords_of(real: Any, data: dict[str, Any]) -> Keywords:
    """Copies of the masks, with their channels first, and of the coordinates, each with its row's number."""
    keywords = Keywords()
    for key, kind in kinds_of(real, data).items():
        value = data[key]
        if kind in MASKS and len(value):
            planes = value.transpose(2, 0, 1) if kind == "mask" and value.ndim == 3 else value
            keywords.cells[key] = torch.from_numpy(planes.copy())
            keywords.targets[key] = Target(key, Tensor, keywords.cells[key].dtype)
        elif kind in COORDINATES:
            width = 4 if kind == "bboxes" else 2
            places = value[:, :width] if len(value) else np.zeros((0, width))
            keywords.cells[key] = torch.from_numpy(
                np.column_stack([places, np.arange(len(value), dtype=float)])
            )
        else:
            continue
        keywords.kinds[key] = kind
    return keywords


def _moved_rows(given: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """The rows of `given` that were kept, with their labels, at their new places."""
    if not len(given):
        return given
    rows = given[moved[:, -1].astype(np.int64)]
    rows[:, : moved.shape[1] - 1] = moved[:, :-1]
    return rows


@functools.lru_cache(256)
def _with_targets(segment: Segment, kinds: tuple[tuple[str, str], ...], boxes: Any, points: Any) -> Segment:
    return replace(segment, transform=containers.with_targets(segment.transform, dict(kinds), boxes, points))


@functools.lru_cache(256)
def _moving_steps(segment: Segment, steps: tuple[Step, ...], kinds: Any, rules: Any) -> Any:
    """The chain that the call is planned with. The steps that move nothing only keep their turn to draw."""
    skipped = {number for number, step in enumerate(steps) if leave_targets((step,))}
    return containers.with_targets(segment.transform, dict(kinds), rules[0], rules[1], skipped)


@functools.lru_cache(256)
def leave_targets(steps: tuple[Step, ...]) -> bool:
    """Whether these steps of Albumentations' move nothing."""
    lineages = ({base.__name__ for base in type(leaf).__mro__} for s in steps for leaf in leaves(s.real))
    return all(names & {"ImageOnlyTransform", "ToTensorV2"} for names in lineages)


def through_first_steps(real: Any, count: int, data: dict[str, Any]) -> dict[str, Any]:
    """`data` after the real chain's first steps, and its checks and conversions of the targets."""
    (head := copy.copy(real)).transforms = real.transforms[:count]
    if count:
        return arrays.with_arrays(head, **data)
    return head(**data | {"image": hollow_image(data["image"].shape)}) | {"image": data["image"]}


def last_steps(real: Any, start: int) -> Any:
    """A `Compose` of the rest, which draws from the same generators and knows of no boxes or keypoints."""
    (tail := copy.copy(real)).transforms = real.transforms[start:]
    tail.processors, tail.check_each_transform = {}, ()
    return tail
