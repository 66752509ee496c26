"""What the benchmark runs on, and how much of it a loader uses."""

import importlib.metadata
import multiprocessing
import os
import platform
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gpuaug.loader.ranks import share_of_cores

PACKAGES = (
    "gpuaug",
    "torch",
    "torchvision",
    "kornia",
    "nvidia-dali-cuda120",
    "nvidia-dali-cuda130",
    "nvidia-nvimgcodec-cu12",
    "nvidia-nvimgcodec-cu13",
    "nvidia-nvjpeg-cu12",
    "nvidia-nvjpeg",
    "numba",
    "triton",
    "pillow",
    "opencv-python",
    "opencv-python-headless",
    "albumentations",
    "timm",
    "torchtransform",
)
# Several of the ticks in which the system counts another process's CPU time.
IDLE_SECONDS = 0.05


def describe(device: torch.device) -> dict[str, Any]:
    installed = {
        (package.name or "").lower().replace("_", "-"): package.version
        for package in importlib.metadata.distributions()
    }
    versions = {name: installed[name] for name in PACKAGES if name in installed}
    return {
        "processor": _processor(),
        "cores": share_of_cores(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **versions},
    }


def free_shared_memory() -> float:
    """The bytes through which torch's workers can send batches. Containers often allow only 64 MB."""
    return shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else float("inf")


def cpu_seconds() -> float | None:
    """CPU time of this process and its live workers; `None` if there is no way to ask about the workers."""
    workers = multiprocessing.active_children()
    if workers and not Path("/proc/self/stat").exists():
        return None
    return time.process_time() + sum(cpu_seconds_of(worker.pid) for worker in workers)


def wait_until_idle(limit: float, used: Callable[[], float | None] = cpu_seconds) -> bool:
    """Sleep until `used` CPU time stands still, as it does once prefetching is done, or for `limit` s."""
    end, before = time.perf_counter() + limit, used()
    while time.perf_counter() < end:
        time.sleep(IDLE_SECONDS)
        after = used()
        if before is not None and after is not None and after - before < IDLE_SECONDS / 10:
            return True
        before = after
    return False


def cpu_seconds_of(pid: int | None) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = after_name[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)$", cpuinfo.read_text(), re.M) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
