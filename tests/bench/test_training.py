import pytest
import torch

from benchmarks.sections.training import GpuMemory, Training
from benchmarks.targets import TARGETS
from gpuaug.bench.timing import Contender, spread


@pytest.mark.parametrize(("batch_seconds", "expected"), [(0.001, 100), (0.0125, 80), (0.05, 20)])
def test_steps_a_second_are_those_of_the_steady_state(clock, batch_seconds, expected):
    """Four workers start slowly, deliver all at once, and work on during the steps, which take 10 ms."""

    def start():
        ready = clock.now + 3
        while True:
            ready += 4 * batch_seconds
            clock.sleep(max(0, ready - clock.now))
            yield from [(None, None)] * 4

    protocol = Training(torch.device("cpu"), 5, 1, step=lambda *_: clock.sleep(0.01))
    found = protocol.take_turn(Contender("a", "a", "peer", start, round_size=4))
    assert found == pytest.approx({"steps_per_second": expected, "images_per_second": 5 * expected})


def case(batch_size, size=448, **speeds):
    roles = {"fused": "ours", "no_loading": "limit"}
    found = {
        key: {"role": roles.get(key, "peer"), "images_per_second": spread([v])} for key, v in speeds.items()
    }
    return {"batch_size": batch_size, "size": size, "contenders": found}


def verdicts(gpu, *cases):
    results = {"machine": {"gpu": gpu}, "sections": {"training": {"cases": cases}}}
    rows = [target.judge(results) for target in TARGETS if target.section == "training"]
    return [(row["measured"], row["met"]) for row in rows]


def test_the_targets_are_judged_only_on_a_gpu_and_at_the_real_size():
    small = case(18, no_loading=1000, fused=969, opencv=500, torchvision=100)
    large = case(128, no_loading=1000, fused=970, opencv=990)
    assert verdicts("a card", large, small) == [
        ("96.9%", False),
        ("1.94x", True),
        ("97.0%", True),
        ("0.98x", False),
    ]
    unmeasured = [("not measured", None)] * 4
    assert verdicts(None, small, large) == verdicts("a card", small | {"size": 128}) == unmeasured


@pytest.mark.gpu
@pytest.mark.whole_gpu
def test_gpu_memory_tells_torchs_from_the_rest():
    device = torch.device("cuda", 0)
    memory = GpuMemory(device)
    before = memory.figures()
    torch.empty(200_000_000, dtype=torch.uint8, device=device)
    grown = {name: value - before[name] for name, value in memory.figures().items()}
    assert grown["tensor_megabytes"] == pytest.approx(200, abs=5)
    assert abs(grown["outside_megabytes"]) < 50
