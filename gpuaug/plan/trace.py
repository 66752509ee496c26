"""Where each sample's contents went, which is all that targets need from a plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.covers import Beneath, Cover
from gpuaug.plan.keyword_log import KeywordLog
from gpuaug.plan.motion import Motion
from gpuaug.plan.regions import Regions, repeated
from gpuaug.plan.remap import Remap
from gpuaug.plan.scene import Piece

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH")


@dataclass(frozen=True)
class Move:
    matrix: np.ndarray
    size: np.ndarray
    active: np.ndarray
    clamps_boxes: bool
    """torchvision clamps boxes after crops, pads and warps, but not after resizes and flips."""


@dataclass(frozen=True)
class BoxFilter:
    """What a box needs in order to stay. Sizes are in output pixels."""

    active: np.ndarray
    min_size: float = 0.0
    min_area: float = 0.0
    min_visibility: float = 0.0
    max_aspect: float = np.inf


@dataclass(frozen=True)
class Clamp:
    """Boxes are cut to the canvas; unless `always`, only those whose own `clamping_mode` asks for it."""

    active: np.ndarray
    always: bool


@dataclass(frozen=True)
class Reformat:
    """From here on, boxes are in this one of `BOX_FORMATS`."""

    active: np.ndarray
    format: int


@dataclass(frozen=True)
class Discard:
    """A step has judged the boxes. torchvision makes zeros of those that it does not keep."""

    active: np.ndarray
    kept: np.ndarray  # (N, the most boxes of any sample)


@dataclass(frozen=True)
class JudgedRegions(Regions):
    """Each region has its own verdicts: a mosaic may lose an object in one picture and keep it in another."""

    dropped: np.ndarray  # (L, the most boxes of any sample)


@dataclass(frozen=True)
class CoveredRegions(JudgedRegions):
    """With a column for each of the trace's covers."""

    under: np.ndarray  # (L, C) which sample's part of the cover lies on the region, or -1
    onto: np.ndarray  # (L, C, 3, 3) from the source to that sample's canvas

    @classmethod
    def of(cls, regions: Regions, most: int) -> "CoveredRegions":
        rows = len(regions)
        dropped, under = np.zeros((rows, most), bool), np.zeros((rows, 0), np.int64)
        return cls(**{"dropped": dropped, "under": under, "onto": np.zeros((rows, 0, 3, 3))} | vars(regions))

    def beneath(self, sample: np.ndarray) -> "CoveredRegions":
        """With one more cover."""
        onto = np.concatenate([self.onto, np.linalg.inv(self.matrix)[:, None]], axis=1)
        return replace(self, under=np.column_stack([self.under, sample]), onto=onto)


@dataclass(frozen=True)
class Distortion:
    """Pixels moved without a matrix. The trace's regions start anew after it, from whole canvases.

    All targets can follow a `Remap`, and semantic masks a `function(samples, images)` that repeats the move.
    """

    name: str
    before: Regions
    size: np.ndarray
    active: np.ndarray
    work: Remap | Callable[..., Any] | None

    def repeated(self, times: int) -> "Distortion":
        """For unmixed samples, unless `times` is 1."""
        if times == 1:
            return self
        count, work = len(self.size), self.work
        assert isinstance(work, Remap | None)
        before, work = (
            self.before.repeated(count, times),
            work and work.take(np.arange(count * times) % count),
        )
        return replace(repeated(self, times), before=replace(before, source=before.sample), work=work)


@dataclass
class Call:
    """A plain function's turn. If `beside` names a target, the function must not move pixels."""

    beside: str | None = None


class Trace:
    def __init__(self, size: np.ndarray) -> None:
        self.source_size = size
        self.history: list[Move | BoxFilter | Clamp | Reformat | Discard | Distortion] = []
        self.covers: list[Cover] = []
        self.calls: list[Call] = []
        self.label_weights: np.ndarray | None = None
        """`(N, N)`: how much of each sample's class is in each output."""
        self.class_count: int | None = None
        self.mixers: dict[str, frozenset[str]] = {}
        """The mixing transforms so far, each with the kinds of target that it cannot carry."""
        self.keeps_torchvision_boxes = False
        self.mirrored = False
        """Whether padding shows a reflection, and so objects that no target describes."""
        self.unlabelled_padding: str | None = None
        """A step whose padding shows a reflection that not even masks follow."""
        self.flips = False
        """Whether the chain has a mirror, even if no sample drew it."""
        self.mask_fill: float | None = None
        """What a translated chain pads masks with."""
        self.unpadded: np.ndarray | None = None
        """If a pixel mask is wanted, the xyxy part of each canvas that is not a batch's padding."""
        self.mask_obstacle: str | None = None
        """Why masks would not come out as a translated chain gives them, if they would not."""
        self.keyword_log: KeywordLog | None = None
        """Kept by an Albumentations chain."""
        self.in_pixels: tuple[str, ...] = ()
        """The steps that have a matrix, but make their pixels themselves, and only at the image's size."""
        self.for_one_image: str | None = None
        """A step whose library would treat further images by the first one's values, which we cannot."""
        self.unwraps = False
        """Whether `tv_tensors` come out as plain tensors."""
        self._regions: Regions | None = None
        self._pending: list[Motion] = []

    @property
    def distortions(self) -> list[Distortion]:
        return [entry for entry in self.history if isinstance(entry, Distortion)]

    @property
    def moved(self) -> bool:
        """Whether boxes need work: the chain has geometry or a filter."""
        return any(not isinstance(entry, Reformat) for entry in self.history) or self.reshaped

    @property
    def reshaped(self) -> bool:
        """Whether the chain has geometry, even if no sample drew it."""
        return bool(self.mixers) or any(isinstance(entry, Move | Distortion) for entry in self.history)

    def total_matrix(self, leg: int = -1) -> np.ndarray:
        """From each source to its canvas, for a chain without mixers. Each distortion starts a new `leg`."""
        totals = [identity := np.eye(3)[None].repeat(len(self.source_size), axis=0)]
        for entry in self.history:
            if isinstance(entry, Move):
                totals[-1] = entry.matrix @ totals[-1]
            elif isinstance(entry, Distortion):
                totals.append(identity)
        return totals[leg]

    @property
    def regions(self) -> Regions:
        """The input samples' images on the canvases. Worked out on demand: many batches have no targets."""
        if self._regions is None:
            self._regions = whole_regions(self.source_size)
        for motion in self._pending:
            self._regions = self._regions.warped(motion.matrix, motion.inverse, motion.limits)
        self._pending = []
        return self._regions

    def box_formats(self, given: int) -> np.ndarray:
        """Each sample's format by now, for boxes that came in the `given` one."""
        formats = np.full(len(self.source_size), given)
        for entry in self.history:
            if isinstance(entry, Reformat):
                formats[entry.active] = entry.format
        return formats

    def repeated(self, times: int) -> "Trace":
        """A trace to go on with separately, as if the batch had come `times` over. If mixed, only once."""
        assert times == 1 or not self.mixers
        trace = repeated(self, times)
        trace.history = [
            entry.repeated(times) if isinstance(entry, Distortion) else repeated(entry, times)
            for entry in self.history
        ]
        trace._pending = [repeated(motion, times) for motion in self._pending]
        trace.mixers = dict(self.mixers)
        trace.calls, trace.covers = list(self.calls), list(self.covers)
        trace.keyword_log = self.keyword_log and self.keyword_log.repeated(times)
        if self._regions is not None and times > 1:
            regions = self._regions.repeated(len(self.source_size), times)
            trace._regions = replace(regions, source=regions.sample)
        return trace

    def forbid_moves(self, target: str) -> None:
        """The plain functions so far would leave this behind."""
        for call in self.calls:
            call.beside = call.beside or target

    def keep_only(self, active: np.ndarray, region: np.ndarray, rank: np.ndarray, most: int) -> None:
        """Of the active samples' boxes, keep the `rank`-th of the image in each `region`."""
        self._refuse_choosing()
        regions = self.regions
        dropped = active[regions.sample, None].repeat(most, axis=1)
        dropped[region, rank] = False
        if isinstance(regions, JudgedRegions):
            self._regions = replace(regions, dropped=dropped | regions.dropped)
        else:
            self._regions = JudgedRegions(**vars(regions), dropped=dropped)
        kept = np.zeros((len(active), most), bool)
        kept[regions.sample[region], rank] = True
        self.history.append(Discard(active, kept))

    def follow(self, motion: Motion) -> None:
        self._pending.append(motion)
        if self.unpadded is not None:
            if not matrices.are_upright(motion.matrix):
                self._refuse_pixel_mask()
            corners = matrices.move(motion.matrix, polygons.from_boxes(self.unpadded))
            self.unpadded = polygons.bounds(polygons.clip(corners, motion.limits))

    def warp(self, matrix: np.ndarray, size: np.ndarray, active: np.ndarray) -> None:
        """Move the targets alone, for a step that has made its pixels in its own way."""
        self.history.append(Move(matrix, size, active, clamps_boxes=True))
        self.follow(Motion.general(matrix, size, size, active))

    def compose(self, pieces: Sequence[Piece], chosen: np.ndarray) -> None:
        self._refuse_pixel_mask()
        regions, samples = self.regions, np.flatnonzero(chosen)
        parts = [regions.take(~chosen[regions.sample])]
        for piece in pieces:
            lent = regions.lent(samples, piece.partner[samples])
            parts.append(lent.warped(piece.matrix, np.linalg.inv(piece.matrix), piece.box))
        self._regions = regions.stack(parts)

    def add_partners(self, samples: np.ndarray, partner: np.ndarray) -> None:
        self._refuse_pixel_mask()
        borrowed = self.regions.lent(np.flatnonzero(samples), partner[samples])
        self._regions = borrowed.stack([self.regions, borrowed])

    def paste(
        self,
        sample: np.ndarray,
        matrix: np.ndarray,
        region: np.ndarray,
        rank: np.ndarray,
        most: int,
        cover: Cover,
    ) -> None:
        """Each `sample` gains the `rank`-th object of a `region`, moved by its own `matrix`, on top."""
        self._refuse_pixel_mask()
        if self.distortions:
            raise InputError(f"CopyPaste cannot be in one chain with {self.distortions[0].name}")
        own = CoveredRegions.of(self.regions, most)
        pairs, row = np.unique(sample * len(own) + region, return_inverse=True)
        borrower, lent = np.divmod(pairs, max(len(own), 1))
        dropped = np.ones((len(pairs), most), bool)
        dropped[row, rank] = False
        forward = matrix[borrower]
        moved = own.matrix[lent] @ np.linalg.inv(forward), matrices.move(forward, own.region[lent])
        copies = CoveredRegions(borrower, own.source[lent], *moved, dropped, own.under[lent], own.onto[lent])
        under = np.where(np.isin(own.sample, sample), own.sample, -1)
        self._regions = own.stack([own.beneath(under), copies.beneath(np.full(len(copies), -1))])
        self.covers.append(cover)

    def beneath(self, region: np.ndarray) -> Iterator[Beneath]:
        """For each cover, those objects in these regions that lie beneath it."""
        if not isinstance(regions := self.regions, CoveredRegions):
            return
        for number, cover in enumerate(self.covers):
            rows = np.flatnonzero((region >= 0) & (regions.under[region, number] >= 0))
            yield Beneath(
                cover, rows, regions.under[region[rows], number], regions.onto[region[rows], number]
            )

    def mix_labels(self, partner: np.ndarray, own_share: np.ndarray, class_count: int | None) -> None:
        weights = np.eye(len(partner)) if self.label_weights is None else self.label_weights
        self.label_weights = own_share[:, None] * weights + (1 - own_share[:, None]) * weights[partner]
        self.class_count = class_count or self.class_count

    def distort(
        self, name: str, size: np.ndarray, active: np.ndarray, work: Remap | Callable[..., Any] | None
    ) -> None:
        self._refuse_pixel_mask()
        if self.covers:
            raise InputError(f"CopyPaste cannot be in one chain with {name}")
        self.history.append(Distortion(name, self.regions, size, active, work))
        self._regions = whole_regions(size)

    def _refuse_choosing(self) -> None:
        """Verdicts go by an object's place in its own image, which a distorted mixture no longer tells."""
        if self.mixers and self.distortions:
            raise InputError(
                f"a step that chooses by the boxes cannot follow both {next(iter(self.mixers))} and "
                f"{self.distortions[0].name}; put {self.distortions[0].name} after it"
            )

    def _refuse_pixel_mask(self) -> None:
        if self.unpadded is not None:
            raise InputError(
                "PadBatch's pixel mask cannot follow a later step that turns, bends or mixes the images; put "
                "PadBatch last, or pass pixel_mask=False"
            )


def whole_regions(size: np.ndarray) -> Regions:
    everyone = np.arange(len(size))
    return Regions(everyone, everyone, np.eye(3)[None].repeat(len(size), axis=0), polygons.frames(size))
