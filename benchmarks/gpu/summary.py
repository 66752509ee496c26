"""One page that says what ran, on what, and whether the GPU targets are met."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import markdown
from benchmarks.gpu.stages import FEW_CORES, Outcome
from benchmarks.targets import TARGETS, races_in

MAIN_SECTIONS = ("training", "resnets", "scripts", "decoding")
TEST_STAGES = ("tests", "memory-tests")
# The page is also the end of the command's output, and should fit on a few screens.
MOST_LISTED = 15


def page(folder: Path, facts: dict[str, str], outcomes: dict[str, Outcome], has_gpu: bool) -> str:
    tests = read_tests(folder / "tests.jsonl")
    results = read_results(folder)
    judged = [judge_tests(tests, outcomes, has_gpu)]
    judged += [target.judge(results) for target in TARGETS if target.needs_gpu]
    few = {name: found for name in FEW_CORES if (found := read_results(folder / name))["sections"]}
    for found in few.values():
        rows = (target.judge(found) for target in TARGETS if target.needs_gpu)
        cores = found["machine"]["cores"]
        judged += [row | {"name": f"{row['name']}, on {cores} cores"} for row in rows if row["figure"]]
    parts = [
        "# The GPU check" if has_gpu else "# A rehearsal of the GPU check, on the CPU",
        markdown.facts(facts),
        *markdown.sections({name: results["sections"].get(name) for name in MAIN_SECTIONS}),
        *(
            f"{name}/comparison.md has these tables on {found['machine']['cores']} cores."
            for name, found in few.items()
        ),
        *_tests(tests),
        "## Stages",
        markdown.facts({name: outcome.text for name, outcome in outcomes.items()}),
        "## Targets",
        markdown.targets(judged),
        *_absent_peers(results["sections"]),
    ]
    return "\n\n".join(parts) + "\n"


def read_results(folder: Path) -> dict[str, Any]:
    path = folder / "comparison.json"
    return json.loads(path.read_text()) if path.exists() else {"machine": {"gpu": None}, "sections": {}}


def read_tests(path: Path) -> dict[str, dict]:
    """By name. A test that failed in any of its phases has failed."""
    tests: dict[str, dict] = {}
    for line in path.read_text().splitlines(keepends=True) if path.exists() else ():
        if line.endswith("\n"):  # else pytest was stopped in mid-line
            entry = json.loads(line)
            if tests.get(entry["test"], {}).get("outcome") != "failed":
                tests[entry["test"]] = entry
    return tests


def judge_tests(tests: dict[str, dict], outcomes: dict[str, Outcome], has_gpu: bool) -> dict[str, Any]:
    counts = Counter(entry["outcome"] for entry in tests.values())
    row = {"name": "GPU: the `gpu` tests", "target": "all pass", "measured": "not measured", "met": None}
    if not has_gpu or not (counts["passed"] or counts["failed"]):
        return row
    row["measured"] = f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"
    if counts["failed"]:
        return row | {"met": False}
    if all(name in outcomes and outcomes[name].passed for name in TEST_STAGES):
        return row | {"met": True}
    return row | {"measured": f"{row['measured']}; not all have run"}


def _tests(tests: dict[str, dict]) -> list[str]:
    if not tests:
        return []
    counts = Counter(entry["outcome"] for entry in tests.values())
    lines = [f"- {outcome}: {count}" for outcome, count in counts.most_common()]
    failed = [name for name, entry in tests.items() if entry["outcome"] == "failed"]
    lines += [f"- **failed:** `{name[:150]}`" for name in failed[:MOST_LISTED]]
    for outcome in ("skipped", "file skipped"):
        reasons = Counter(entry["why"][:100] for entry in tests.values() if entry["outcome"] == outcome)
        lines += [f"- {outcome} ({count}): {reason}" for reason, count in reasons.most_common(MOST_LISTED)]
    return [
        "## Tests",
        "\n".join(lines),
        "tests.jsonl has every outcome, with the traceback of each failure.",
    ]


def _absent_peers(sections: dict[str, dict]) -> list[str]:
    races = [race for section in sections.values() for race in races_in(section)]
    absent = sorted({f"`{peer}`" for race in races for peer in race.get("not_installed", ())})
    return (
        [f"These peers are not installed, so no target counts them: {', '.join(absent)}."] if absent else []
    )
