"""The project's speed targets, and how each is read from the results."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.sections import resnets, scripts, training
from gpuaug.bench.contenders import BASELINE, FUSED_WITH_WORKERS, count_of_workers
from gpuaug.bench.report import number, percent, times, with_range
from gpuaug.bench.timing import Spread, ratio, spread
from gpuaug.bench.workloads import WORKLOADS

BOUNDS = {"above": operator.gt, "at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    """`read` gets the section's results, and returns `None` if they lack what a fair figure needs."""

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


def races_in(section: dict) -> list[dict]:
    return [race for race in section.get("cases", [section]) if "contenders" in race]


def raced(race: dict) -> dict[str, dict]:
    """The contenders, once each has had a turn."""
    return race["contenders"] if race.get("repeats", 1) else {}


def speed(key: str, against: str) -> Callable[[dict], Spread | None]:
    def read(race: dict) -> Spread | None:
        found = raced(race)
        if key not in found or against not in found:
            return None
        return ratio(found[key]["images_per_second"], found[against]["images_per_second"])

    return read


def figure_of(key: str, name: str) -> Callable[[dict], Spread | None]:
    return lambda race: raced(race).get(key, {}).get(name)


def against_fastest(key: str, is_rival: Callable[[str, dict], bool]) -> Callable[[dict], Spread | None]:
    """There is no figure if a contender failed or the peers were held back: one of them might have won."""

    def read(race: dict) -> Spread | None:
        rivals = {name: row for name, row in raced(race).items() if is_rival(name, row)}
        if not rivals or race.get("failed") or race.get("handicap"):
            return None
        return speed(key, max(rivals, key=lambda name: rivals[name]["images_per_second"]["median"]))(race)

    return read


def is_torchvision(key: str, row: dict) -> bool:
    return key == BASELINE or key.startswith("torchvision")


def reads_files(key: str, row: dict) -> bool:
    return row["role"] == "peer" and not row.get("cached")


def has_a_cache(key: str, row: dict) -> bool:
    return row["role"] == "peer" and bool(row.get("cached"))


def training_targets(batch_size: int) -> list[Target]:
    def in_its_case(read: Callable[[dict], Spread | None]) -> Callable[[dict], Spread | None]:
        work = (batch_size, WORKLOADS["detection"].size)
        return lambda section: next(
            (read(case) for case in section["cases"] if (case["batch_size"], case["size"]) == work), None
        )

    name = f"GPU: tiny-YOLO's steps a second from files, batch {batch_size}, against"
    unloaded = in_its_case(speed("fused", training.NO_LOADING))
    peers = in_its_case(against_fastest("fused", reads_files))
    return [
        Target(f"{name} no loading", "training", unloaded, "at least", 0.97, fine_percent, needs_gpu=True),
        Target(f"{name} the fastest peer", "training", peers, "above", 1, needs_gpu=True),
    ]


def in_case(
    name: str, work: tuple[int, int], read: Callable[[dict], Spread | None]
) -> Callable[[dict], Spread | None]:
    """`work` is the batch size and the side for which the target is set."""

    def in_section(section: dict) -> Spread | None:
        cases = {(case["name"], case["batch_size"], case["size"]): case for case in section["cases"]}
        return read(cases[name, *work]) if (name, *work) in cases else None

    return in_section


def resnet_targets(model: str) -> list[Target]:
    name, work = f"GPU: {model}'s steps a second, against", (resnets.BATCH_SIZE, resnets.SIZE)
    unloaded, dali = (in_case(model, work, speed(scripts.OURS, key)) for key in (training.NO_LOADING, "dali"))
    return [
        Target(f"{name} no loading", "resnets", unloaded, "at least", 0.97, fine_percent, needs_gpu=True),
        Target(f"{name} the all-DALI pipeline", "resnets", dali, "above", 1, needs_gpu=True),
    ]


def script_target(script: str) -> Target:
    lead = against_fastest(scripts.OURS, lambda key, row: key == BASELINE)
    read = in_case(script, (scripts.BATCH_SIZE, scripts.SIZE), lead)
    name = f"GPU: {script} with only the import changed, against torch's loader"
    return Target(name, "scripts", read, "above", 1, needs_gpu=True)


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


def fine_percent(share: float) -> str:
    return f"{share:.1%}"


def seconds(value: float) -> str:
    return f"{number(value)} s"


# fmt: off
TARGETS = [
    Target("images/s against the best torchvision loader",
           "loaders", against_fastest("fused", is_torchvision), "at least", 10),
    Target("against the fastest other peer",
           "loaders", against_fastest("fused", reads_files), "at least", 2.5),
    Target("against decode alone",
           "loaders", speed("fused", "decode"), "at least", 0.55, percent),
    Target("share of time that a simulated 43.08 ms step waits",
           "loaders", figure_of("fused", "simulated_wait_share"), "under", 0.03, percent),
    Target("second epoch with `cache=`, against the best torchvision loader",
           "loaders", against_fastest("cached", is_torchvision), "at least", 20),
    Target("second epoch with `cache=`, against the fastest peer with a cache",
           "loaders", against_fastest("cached", has_a_cache), "above", 1),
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
    *(target for batch_size in training.BATCH_SIZES for target in training_targets(batch_size)),
    *(target for model in resnets.MODELS for target in resnet_targets(model)),
    *map(script_target, scripts.SCRIPTS),
    Target("GPU: images/s from files, against the fastest peer",
           "loaders", against_fastest("fused", reads_files), "above", 1, needs_gpu=True),
    Target("GPU: images/s with `cache=`, against the fastest peer with a cache",
           "loaders", against_fastest("cached", has_a_cache), "above", 1, needs_gpu=True),
    Target("GPU: a whole call on decoded images, against Kornia's modules",
           "kernel", operator.itemgetter("against_kornia_modules"), "at least", 20, needs_gpu=True),
    Target("GPU: the kernel's time against its memory floor",
           "kernel", operator.itemgetter("against_floor"), "at most", 3, needs_gpu=True),
    Target("GPU: share of time that a real tiny-YOLO step waits, with `cache=`",
           "loaders", figure_of("cached", "wait_share"), "under", 0.03, percent, needs_gpu=True),
    Target("GPU: against the all-DALI pipeline",
           "loaders", speed("fused", "dali"), "at least", 1, needs_gpu=True),
]
# fmt: on
