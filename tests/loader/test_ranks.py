import math

import pytest

from gpuaug.loader.ranks import cgroup_quota, cores_for, share_of_cores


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


V1 = {"cpu/job/cpu.cfs_quota_us": "150000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        ({"self": "0::/\n", "cpu.max": "max 100000\n"}, math.inf),
        (
            {"self": "0::/pod/job\n", "pod/cpu.max": "200000 100000\n", "pod/job/cpu.max": "800000 100000\n"},
            2,
        ),
        ({"self": "0::/seen/from/the/host\n", "cpu.max": "50000 100000\n"}, 0.5),
        ({"self": "5:memory:/other\n4:cpu,cpuacct:/job\n", **V1}, 1.5),
        ({"self": "4:cpu:/job\n", **V1, "cpu/job/cpu.cfs_quota_us": "-1\n"}, math.inf),
    ],
)
def test_cgroup_quota(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path, tmp_path / "self") == expected
