import numpy as np
import pytest

from gpuaug import ArgumentError
from gpuaug.plan.draws import branch, derive_seed, draws_for


def test_the_mixer_is_splitmix64():
    # The generator's published first output from the state 0.
    assert derive_seed(0) == 0xE220A8397B1DCDAF >> 1


def test_a_draw_depends_on_the_position_and_not_on_the_batch():
    whole = branch(draws_for(np.arange(10), seed=5)).uniform(shape=(3,))
    assert np.array_equal(branch(draws_for([7, 2], seed=5)).uniform(shape=(3,)), whole[[7, 2]])


def test_streams_are_uniform_and_unrelated():
    positions = np.arange(20_000)
    first = draws_for(positions, 0)
    streams = [first.uniform(), first.uniform(), branch(first).uniform(), branch(first).uniform()]
    streams += [draws_for(positions, *key).uniform() for key in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    streams.append(draws_for(positions + 1, 0).uniform())
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 0.03
    assert np.abs(np.sort(streams) - positions / len(positions)).max() < 0.015


def test_equal_bounds_give_exactly_that_value():
    assert (draws_for(np.arange(100), 0).uniform(0.1, 0.1) == 0.1).all()


def test_bounds_for_each_image_cannot_land_on_another_axis():
    draws, width = draws_for([0, 1], seed=0), np.array([10, 1000])
    assert (draws.uniform(width[:, None] - 1, width[:, None], (2,)).astype(int) == [[9], [999]]).all()
    with pytest.raises(ArgumentError, match="2 axes"):
        draws.uniform(0, width, (2,))
