"""The project's speed targets, and how each is read from the results."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuaug.bench.contenders import BASELINE, FUSED_WITH_WORKERS, count_of_workers
from gpuaug.bench.report import number, percent, times, with_range
from gpuaug.bench.timing import Spread, ratio, spread

BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    """`read` gets the section's results, and returns `None` if they lack what it needs."""

    name: str
    section: str
    read: Callable[[dict], Spread | None]
    bound: str
    goal: float
    style: Callable[[float], str] = times
    needs_gpu: bool = False

    def judge(self, results: dict[str, Any]) -> dict[str, Any]:
        section = results["sections"].get(self.section)
        measurable = results["machine"]["gpu"] or not self.needs_gpu
        figure = self.read(section) if measurable and section and "not_measured" not in section else None
        return {
            "name": self.name,
            "target": f"{self.bound} {self.style(self.goal)}",
            "measured": with_range(figure, self.style) if figure else "not measured",
            "met": BOUNDS[self.bound](figure["median"], self.goal) if figure else None,
            "figure": figure,
        }


def speed(key: str, against: str) -> Callable[[dict], Spread | None]:
    def read(section: dict) -> Spread | None:
        found = section["contenders"]
        return (
            ratio(found[key]["images_per_second"], found[against]["images_per_second"])
            if against in found
            else None
        )

    return read


def figure_of(key: str, name: str) -> Callable[[dict], Spread | None]:
    return lambda section: section["contenders"][key].get(name)


def against_fastest_peer(section: dict) -> Spread | None:
    peers = {key: found for key, found in section["contenders"].items() if found["role"] == "peer"}
    return speed("fused", max(peers, key=lambda key: peers[key]["images_per_second"]["median"]))(section)


def against_best_torchvision(key: str) -> Callable[[dict], Spread | None]:
    def read(section: dict) -> Spread | None:
        found = section["contenders"]
        best = max(BASELINE, "torchvision_tensors", key=lambda key: found[key]["images_per_second"]["median"])
        return speed(key, best)(section)

    return read


def host_case(name: str, batch_size: int, workers: int) -> Callable[[dict], Spread | None]:
    def read(section: dict) -> Spread | None:
        found = {(case["batch_size"], case["workers"]): case[name] for case in section["cases"]}
        return found.get((batch_size, workers))

    return read


def host_share(batch_size: int, workers: int, goal: float) -> Target:
    name = f"host time as a share of a Python-bound step, batch {batch_size}, {count_of_workers(workers)}"
    return Target(name, "host", host_case("share", batch_size, workers), "at most", goal, percent)


def memory_against_torchvision(section: dict) -> Spread:
    return spread([max(section["gpuaug_megabytes"]) / max(section["torchvision_megabytes"])])


def memory_growth(section: dict) -> Spread | None:
    peaks = section["gpuaug_megabytes"]
    third = len(peaks) // 3
    return spread([max(peaks[-third:]) / max(peaks[:third])]) if third else None


def seconds(value: float) -> str:
    return f"{number(value)} s"


# fmt: off
TARGETS = [
    Target("images/s against the best torchvision loader",
           "loaders", against_best_torchvision("fused"), "at least", 10),
    Target("against the fastest other peer",
           "loaders", against_fastest_peer, "at least", 2.5),
    Target("against decode alone",
           "loaders", speed("fused", "decode"), "at least", 0.55, percent),
    Target("share of time that a simulated 43.08 ms step waits",
           "loaders", figure_of("fused", "simulated_wait_share"), "under", 0.03, percent),
    Target("second epoch with `cache=`, against the best torchvision loader",
           "loaders", against_best_torchvision("cached"), "at least", 20),
    host_share(18, 1, 0.05), host_share(64, 1, 0.07), host_share(256, 1, 0.15),
    host_share(18, 0, 0.09), host_share(64, 0, 0.18), host_share(256, 0, 0.40),
    Target("slowing of a Python-bound loop, batch 64, 1 worker",
           "host", host_case("slowed", 64, 1), "at most", 0.08, percent),
    Target("slow storage, 8 workers, against torch's 8",
           "storage", speed(FUSED_WITH_WORKERS, BASELINE), "at least", 1),
    Target("slow storage, 0 workers, against torch's 8",
           "storage", speed("fused", BASELINE), "at least", 1),
    Target("large photos with `reduced_decode=True`, against torchvision",
           "large", speed("reduced", BASELINE), "at least", 4),
    Target("Kornia backend, against DALI feeding Kornia's modules",
           "loaders", speed("kornia", "dali_kornia"), "at least", 2),
    Target("peak memory, against torchvision's with workers",
           "memory", memory_against_torchvision, "at most", 1),
    Target("peak memory in the last third of the epochs, against the first",
           "memory", memory_growth, "at most", 1.05),
    Target("a warm start's first batch, after the imports",
           "start", operator.itemgetter("seconds_to_first_batch"), "under", 2, seconds),
    Target("GPU: the kernel against Kornia's modules",
           "kernel", operator.itemgetter("against_kornia_modules"), "at least", 20, needs_gpu=True),
    Target("GPU: the kernel's time against its memory floor",
           "kernel", operator.itemgetter("against_floor"), "at most", 3, needs_gpu=True),
    Target("GPU: share of time that a real tiny-YOLO step waits, with `cache=`",
           "loaders", figure_of("cached", "wait_share"), "under", 0.03, percent, needs_gpu=True),
    Target("GPU: against the all-DALI pipeline",
           "loaders", speed("fused", "dali"), "at least", 1, needs_gpu=True),
]
# fmt: on
