"""Everything that needs a GPU: the self-checks, the `gpu` tests and the benchmarks, most valuable first.

Results go to FOLDER as they come; summary.md there says whether the GPU targets are met. Other flags, such as
--data PATH, go to both benchmarks. It runs from a plain checkout on $PYTHON (default: .venv's, else python3),
and changes nothing in that environment. For a machine without a network, first run
`python -m benchmarks.gpu.bundle` on one that has a network. docs/gpu-check.md says more.
"""

# gpuaug and most of `benchmarks` are imported late, once the packages that they need are in place.

import argparse
import importlib.metadata
import json
import math
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.gpu import dali_archives, packages, stages
from benchmarks.gpu.packages import BUNDLE, CHECKOUT
from benchmarks.gpu.stages import Outcome, Stage

RESULTS = ("summary.md", "log.txt", "tests.jsonl", "comparison.json", "comparison.md", "comparison.png")
RESULTS += ("bench.json", "bench.png", *stages.FEW_CORES)
REHEARSAL = ("--device=cpu", "--size=128", "--batch-size=2", "--num-images=6", "--seconds=0", "--repeats=1")
# Less would go to the imports.
LEAST_STAGE_SECONDS = 20
CPU_SLOWNESS = 10


def main(arguments: Sequence[str] | None = None) -> int:
    start, parser = time.monotonic(), _parser()
    options, flags = parse(parser, sys.argv[1:] if arguments is None else arguments)
    import torch

    if not options.rehearse and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A stopped stage's core would take gigabytes.
    with TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        try:
            bundle = read_bundle(options.bundle)
            card = None if options.rehearse else "{}{}".format(*torch.cuda.get_device_capability())
            sys.path.insert(0, str(Path(scratch, "site")))
            dali = provide_dali(bundle, Path(scratch, "site"), card and int(card))
            installed = provide_packages(bundle, Path(scratch), torch.version.cuda)
            set_aside_earlier_results(options.folder)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            parser.exit(1, f"{parser.prog}: error: {error}\n")
        set_environment(bundle, Path(scratch), options.rehearse)
        flags, device = benchmark_flags(parser, [*REHEARSAL * options.rehearse, *flags], bundle)
        facts = describe(device, bundle, installed) | {"DALI": dali}
        listed = stages.all_stages(options.folder, flags, str(device), options.rehearse)
        chosen = [stage for stage in listed if stage.name in options.stages]
        return run_all(chosen, options.folder, facts, device.type == "cuda", start + 60 * options.minutes)


def run_all(chosen: list[Stage], folder: Path, facts: dict[str, str], has_gpu: bool, end: float) -> int:
    """A stage that fails or hangs does not stop the later ones."""
    from benchmarks.gpu import summary

    outcomes = {stage.name: Outcome(False, "not run") for stage in chosen}

    def summarise() -> str:
        (folder / "summary.md").write_text(page := summary.page(folder, facts, outcomes, has_gpu))
        return page

    with (folder / "log.txt").open("w", buffering=1) as log, suppress(KeyboardInterrupt):

        def say(line: str) -> None:
            print(line, file=log)
            print(line, flush=True)

        say(_nvidia_smi())
        for stage in chosen:
            if (left := end - time.monotonic()) < LEAST_STAGE_SECONDS:
                outcomes[stage.name] = Outcome(
                    False, f"not run, for lack of time; use `--stages {stage.name}`"
                )
                continue
            outcomes[stage.name] = Outcome(False, "started, and did not end")
            summarise()
            say(f"== {stage.name}")
            limit = stage.limit * (1 if has_gpu else CPU_SLOWNESS)
            outcomes[stage.name] = stages.run(stage, min(limit, left), say)
            say(f"== {stage.name}: {outcomes[stage.name].text}")
    print(f"\n{summarise()}")
    return int(not all(outcome.passed for outcome in outcomes.values()))


def read_bundle(folder: Path | None) -> dict[str, Any] | None:
    if folder is None and not BUNDLE.exists():
        return None
    folder = (folder or BUNDLE).resolve()
    bundle = json.loads((folder / "bundle.json").read_text()) | {"folder": folder}
    here = "{}.{}".format(*sys.version_info)
    if bundle["python"] != here:
        raise ValueError(
            f"{folder} is for Python {bundle['python']}, but {sys.executable} is {here}. "
            f"Set PYTHON to another, or make the bundle with --python {here}."
        )
    return bundle


def provide_dali(bundle: dict[str, Any] | None, site: Path, card: int | None) -> str:
    """Unpack the bundle's if it is needed and suits the card, and say what the run has. It can do without."""
    if any(
        packages.name_of(each.name or "").startswith("nvidia-dali")
        for each in importlib.metadata.distributions()
    ):
        return "the machine's own"
    if not bundle or not bundle["dali"]:
        return "none; a bundle that is made with --dali carries it"
    if card not in (None, bundle["dali"]):
        return f"none, because the bundle's is for compute capability {bundle['dali']}, not {card}"
    needed = (packages.peers_folder(bundle["folder"]), *dali_archives.paths(bundle["folder"]))
    if absent := [path.name for path in needed if not path.exists()]:
        return f"none, because the bundle has no {' and no '.join(absent)} beside it"
    dali_archives.unpack(bundle["folder"], site)
    importlib.invalidate_caches()
    return f"the bundle's, with GPU code for compute capability {bundle['dali']} alone"


def provide_packages(bundle: dict[str, Any] | None, scratch: Path, cuda: str | None) -> list[str]:
    """What the environment lacks comes from the bundle, else from wheels/, else from pip's index."""
    wheels, site = (bundle["folder"] if bundle else CHECKOUT) / "wheels", scratch / "site"
    if not wheels.is_dir():
        wanted = [*packages.requirements(int(cuda.partition(".")[0]) if cuda else None), "matplotlib"]
        wanted += packages.FOR_THE_PEERS
        packages.download(packages.missing(wanted), wheels := scratch / "wheels")
    installed = packages.install(wheels, site)
    if bundle:
        installed += packages.install(packages.peers_folder(bundle["folder"]), site)
    importlib.invalidate_caches()
    return installed


def set_environment(bundle: dict[str, Any] | None, scratch: Path, rehearses: bool) -> None:
    _put_first("PYTHONPATH", CHECKOUT, scratch / "site")
    # Or a CUDA toolkit that is named there would lend its own nvJPEG or runtime, which may be too old.
    for folder in scratch.glob("site/nvidia/*/lib"):
        _put_first("LD_LIBRARY_PATH", folder)
    os.environ["TMPDIR"] = str(scratch)  # A stage that is stopped cannot tidy up.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # The machine's own plugins are an unknown.
    if rehearses:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    folders = [bundle["folder"] / "test-data"] if bundle else []
    for folder in (*folders, CHECKOUT.parent / "shared/data", CHECKOUT / "shared/data"):
        if folder.is_dir() and not os.environ.get("GPUAUG_TEST_DATA"):
            os.environ["GPUAUG_TEST_DATA"] = str(folder)


def set_aside_earlier_results(folder: Path) -> None:
    """They may have been hard to come by, and must not pass for this run's."""
    folder.mkdir(parents=True, exist_ok=True)
    if earlier := [name for name in RESULTS if (folder / name).exists()]:
        number = 1
        while (shelf := folder / f"earlier-{number}").exists():
            number += 1
        shelf.mkdir()
        for name in earlier:
            (folder / name).rename(shelf / name)


def benchmark_flags(
    parser: argparse.ArgumentParser, flags: list[str], bundle: dict[str, Any] | None
) -> tuple[list[str], Any]:
    """The flags with the bundle's photos, and their device. A mistake ends the run now, not minutes later."""
    from gpuaug._cuda import resolve_device
    from gpuaug.bench.options import add_shared_flags, plain_errors

    shared = argparse.ArgumentParser(parser.prog, usage=parser.usage)
    add_shared_flags(shared, seconds=0.5)
    given = shared.parse_args(flags)
    if given.data is not None and not given.data.exists():
        shared.error(f"--data {given.data} does not exist")
    if given.data is None and bundle:
        split = [f"--split={bundle['split']}"] if bundle["split"] else []
        flags = [f"--data={bundle['folder'] / bundle['photos']}", *split, *flags]
    with plain_errors(shared):
        return flags, resolve_device(given.device)


def describe(device: Any, bundle: dict[str, Any] | None, installed: list[str]) -> dict[str, str]:
    import torch

    from gpuaug.bench import machine
    from gpuaug.bench.report import hardware

    found = machine.describe(device)
    versions = found["versions"] | {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version()}
    return {
        "Machine": f"{hardware({'machine': found})}, {found['system']}",
        "Card and driver": _nvidia_smi(
            "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"
        ),
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "Bundle": f"made at commit {bundle['commit']}" if bundle else "none",
        "Installed for this run": ", ".join(installed) or "nothing",
    }


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """FOLDER counts only in first place. Elsewhere it could be the value of a benchmark's flag."""
    has_folder = bool(arguments) and not arguments[0].startswith("-")
    options, flags = parser.parse_known_args(arguments[has_folder:])
    options.folder = Path(arguments[0] if has_folder else "gpu-check").resolve()
    return options, flags


def _put_first(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _nvidia_smi(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        return "there is no nvidia-smi"
    answer = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    return (answer.stdout + answer.stderr).strip()


def _parser() -> argparse.ArgumentParser:
    names = [stage.name for stage in stages.all_stages(Path(), [], "", False)]
    usage = "benchmarks/gpu_check.sh [FOLDER] [FLAG...]"
    parser = argparse.ArgumentParser("gpu_check.sh", usage, __doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--stages",
        nargs="+",
        choices=names,
        default=names,
        metavar="STAGE",
        help=f"any of: {', '.join(names)}",
    )
    add("--minutes", type=float, default=math.inf, metavar="N", help="end after this long at the latest")
    add(
        "--bundle",
        type=Path,
        metavar="FOLDER",
        help=f"(default: {BUNDLE.name} in the checkout, if it exists)",
    )
    add("--rehearse", action="store_true", help="run on the CPU, with tiny sizes, to see that it all works")
    return parser
