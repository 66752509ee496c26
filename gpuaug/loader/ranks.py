"""This process's place among others: its rank, its device and its share of the cores."""

import math
import os
from collections.abc import Iterator
from typing import Any

import loky
import torch
import torch.distributed as dist

from gpuaug import _cuda


def samplers(outermost: Any) -> Iterator[Any]:
    """A sampler and those that it wraps, outermost first."""
    seen = set()
    while outermost is not None and id(outermost) not in seen:
        seen.add(id(outermost))
        yield outermost
        inner = getattr(outermost, "batch_sampler", None)
        outermost = getattr(outermost, "sampler", None) if inner is None else inner


def shard_of(index_sampler: Any) -> tuple[int, int] | None:
    """The rank and world size of a distributed sampler, however it is wrapped."""
    for sampler in samplers(index_sampler):
        for names in (("rank", "num_replicas"), ("process_index", "num_processes")):  # torch, Accelerate
            rank, world = (getattr(sampler, name, None) for name in names)
            if isinstance(rank, int) and isinstance(world, int):
                return rank, world
    return None


def rank_and_world(index_sampler: Any) -> tuple[int, int]:
    """A distributed sampler knows best: ranks that it gives the same samples should get the same draws."""
    if shard := shard_of(index_sampler):
        return shard
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def own_device(requested: torch.device | str | int | None) -> torch.device:
    device = _cuda.resolve_device(requested)
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    # A script that says `model.to(local_rank)` without `set_device` leaves device 0 current, and empty.
    unset = (
        requested is None and device == torch.device("cuda", 0) and 0 < local_rank < torch.cuda.device_count()
    )
    return torch.device("cuda", local_rank) if unset and not torch.cuda.memory_allocated(0) else device


def share_of_cores() -> int:
    """Within the affinity mask and the container's quota, split among this machine's ranks."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    usable = loky.cpu_count()  # the least of the mask and the quota
    return cores_for(machine, allowed, usable if usable < allowed else math.inf, _local_ranks())


def cores_for(machine: int, allowed: int, quota: float, ranks: int) -> int:
    # A mask no wider than a fair share is this rank's own, as a launcher that pins its ranks leaves it.
    pinned = allowed <= machine // ranks and allowed < machine and "SLURM_LOCALID" in os.environ
    return max(1, math.floor(min(allowed if pinned else allowed / ranks, quota / ranks)))


def _local_ranks() -> int:
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"):
        if os.environ.get(name, "").isdigit():
            return max(1, int(os.environ[name]))
    world = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
    return min(world, torch.cuda.device_count() or world)
