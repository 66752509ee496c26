import math

import pytest

from gpuaug.loader.ranks import cores_for, share_of_cores


@pytest.mark.parametrize(
    ("machine", "allowed", "quota", "ranks", "expected"),
    [
        (64, 64, math.inf, 1, 64),
        (64, 64, math.inf, 8, 8),
        (64, 8, math.inf, 4, 2),
        (64, 64, 6.5, 1, 6),
        (64, 64, 16, 4, 4),
        (2, 2, 0.5, 8, 1),
    ],
)
def test_cores_follow_the_mask_the_quota_and_the_ranks(monkeypatch, machine, allowed, quota, ranks, expected):
    monkeypatch.delenv("SLURM_LOCALID", raising=False)
    assert cores_for(machine, allowed, quota, ranks) == expected


def test_a_mask_that_slurm_gave_one_rank_is_not_split_again(monkeypatch):
    monkeypatch.setenv("SLURM_LOCALID", "1")
    assert cores_for(64, 8, math.inf, 4) == 8


def test_torchruns_ranks_share_the_cores(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4096")
    assert share_of_cores() == 1


def test_a_limit_on_the_container_counts(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # which loky treats as it does a cgroup's quota
    assert share_of_cores() == 1
