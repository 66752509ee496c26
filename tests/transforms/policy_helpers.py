"""Ways to compare a policy with another library's, which draws one image at a time."""

import random
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from scipy import stats

from gpuaug.transforms import _slots
from tests.transforms.helpers import noise, planned, smooth, to_bytes

HEIGHT, WIDTH = 36, 50


def photo():
    """Smooth, with a little grain, and short of contrast, so that every operation shows."""
    return to_bytes(0.1 + 0.65 * smooth(1, HEIGHT, WIDTH)[0] + 0.15 * noise(3, HEIGHT, WIDTH))


@contextmanager
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        yield


def our_operations(transform, module, count):
    """For each sample, its (operation, amount)s in turn, less those that do nothing."""
    slots = []
    with pytest.MonkeyPatch.context() as patch:
        for holder in (module, _slots):
            patch.setattr(holder, "plan_slot", lambda plan, slot, warping: slots.append(slot))
        planned(transform, count, HEIGHT, WIDTH)
    rows = np.arange(len(slots[0][0])).reshape(-1, count).T  # AugMix has a row for each of its chains
    return [[(op[row], amount[row]) for row in own for op, amount in slots if op[row]] for own in rows]


def assert_drawn_alike(ours, theirs):
    """The number of operations, the first and last of them, and each one's amounts."""
    for feature in (len, lambda ops: ops and ops[0][0], lambda ops: ops and ops[-1][0]):
        table = np.array(
            [np.bincount([feature(ops) or 0 for ops in side], minlength=20) for side in (ours, theirs)]
        )
        assert stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue > 1e-4
    ours, theirs = (np.array([op for ops in side for op in ops], float) for side in (ours, theirs))
    for op in np.unique(theirs[:, 0]):
        actual, expected = (side[side[:, 0] == op, 1].round(4) for side in (ours, theirs))
        assert stats.ks_2samp(actual, expected, method="asymp").pvalue > 1e-4, _slots.Op(op)
        if np.unique(expected, return_counts=True)[1].min() >= 20:  # it has only a few amounts
            assert set(actual) == set(expected), _slots.Op(op)


def assert_same_pictures(ours, theirs, levels, share=0.0):
    """Each picture of either side is one of the other's, within `levels` for all but a `share` of it."""
    ours, theirs = (images.flatten(1).float().unique(dim=0) for images in (ours, theirs))
    wrong = ((ours[:, None] - theirs).abs() > levels).float().mean(dim=2)
    assert wrong.amin(dim=1).max() <= share
    assert wrong.amin(dim=0).max() <= share


def assert_same_statistics(ours, theirs):
    """For pictures that never repeat: how far they are from their mean, and what that mean is."""
    ours, theirs = ours.float(), theirs.float()
    middle = theirs.mean(0)
    distances = [(images - middle).abs().mean((1, 2, 3)) for images in (ours, theirs)]
    assert stats.ks_2samp(*distances).pvalue > 1e-3
    assert (ours.mean(0) - middle).abs().mean() < 3 * theirs.std(0).mean() / len(theirs) ** 0.5 + 1
