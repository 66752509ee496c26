"""Copy-paste: objects cut out along their outlines, and laid on a picture."""

import functools

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan import matrices
from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.covers import Cover
from gpuaug.plan.draws import Draws
from gpuaug.plan.outlines import Spans
from gpuaug.plan.overlaps import most_covered
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import expand_ranges
from gpuaug.render.spans import fill_planes
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import RandomTransform
from gpuaug.transforms._mixing import check_equal_sizes, partners


class CopyPaste(RandomTransform):
    """Paste objects with their targets, cut out along their polygons, masks or rotated boxes.

    They hide what is under them: its masks, polygons and keypoints lose that part, and its boxes shrink to
    what still shows.

    Args:
        share: How many of the objects are pasted, of those that would cover under 30% of each of the
            picture's own boxes. Those that cover least go first.
        source: "mirror" takes them from the picture's mirror image, and "batch" from another sample.
        p: Each sample's chance.
    """

    _mixes = True
    _MOST_COVERED = 0.3

    def __init__(self, share: float = 0.5, source: str = "mirror", p: float = 1.0) -> None:
        super().__init__(p)
        if source not in ("mirror", "batch"):
            raise ArgumentError(f'source must be "mirror" or "batch", not {source!r}')
        self.share, self.source = arguments.number("share", share, 0, 1), source

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        seen, mirrors = plan.boxes(with_outlines=True), self.source == "mirror"
        if seen is None or seen.outlines is None:
            raise InputError('CopyPaste needs targets with "polygons", "masks" or "rotated_boxes"')
        plan.trace.mixers["CopyPaste"] = frozenset({"mask", "label"})
        plan.trace.flips |= mirrors and self.share * self.p > 0
        partner = np.arange(len(plan)) if mirrors else partners(draws, 1)[0]
        check_equal_sizes(plan, partner, "CopyPaste")
        matrix = matrices.stretch(
            np.full(plan.size.shape, (-1.0 if mirrors else 1.0, 1)), plan.size * (mirrors, 0)
        )
        sample, rows = self._choose(seen, np.flatnonzero(plan.active), partner, matrix)
        spans = seen.outlines.take(rows).moved(matrix[sample]).spans(plan.size[sample])
        with plan.only(np.isin(np.arange(len(plan)), sample)):
            cutouts = spans._replace(owner=sample[spans.owner])
            plan.operate(functools.partial(_pasted, cutouts, mirrors), partner)
        plan.trace.paste(
            sample, matrix, seen.region[rows], seen.rank[rows], seen.most, Cover(cutouts, plan.size)
        )

    def _choose(
        self, seen: CurrentBoxes, active: np.ndarray, partner: np.ndarray, matrix: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pasted object's new sample, which ascends, and its row in `seen`."""
        assert seen.outlines is not None
        start, stop = np.searchsorted(seen.sample, (partner[active], partner[active] + 1))
        which, rows = expand_ranges(start, stop - start)
        sample = active[which]
        copies = seen.outlines.take(rows).moved(matrix[sample])
        covered = np.where(
            copies.area() > 0, most_covered(seen, sample, copies.bounds(), self._MOST_COVERED), np.inf
        )
        order = np.lexsort((covered, sample))
        order = order[covered[order] < self._MOST_COVERED]
        sample, rows = sample[order], rows[order]
        rank = np.arange(len(sample)) - np.searchsorted(sample, sample)
        chosen = rank < np.rint(self.share * np.bincount(sample)[sample])
        return sample[chosen], rows[chosen]


def _pasted(cutouts: Spans, mirrors: bool, samples: np.ndarray, own: Tensor, other: Tensor) -> Tensor:
    spans = Spans(*(column[np.isin(cutouts.owner, samples)] for column in cutouts))
    spans = spans._replace(owner=np.searchsorted(samples, spans.owner))
    inside = fill_planes(spans, np.full((len(samples), 2), own.shape[:-3:-1]), own.device)
    return torch.where(
        inside.view(torch.bool).view(-1, 1, *own.shape[2:]), other.flip(-1) if mirrors else other, own
    )
