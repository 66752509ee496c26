"""The comparison's results as one Markdown page."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from benchmarks.targets import fine_percent
from gpuaug.bench.report import COLUMNS, Format, context, number, percent, with_range

TRAINING_COLUMNS: dict[str, tuple[str, Format]] = {
    "steps_per_second": ("steps/s", number),
    "speedup": ("against no loading", fine_percent),
    "tensor_megabytes": ("peak MB in tensors", "{:,.0f}".format),
    "reserved_megabytes": ("peak MB reserved by torch", "{:,.0f}".format),
    "outside_megabytes": ("MB taken outside torch", "{:,.0f}".format),
}


def page(results: dict[str, Any]) -> str:
    parts = [
        "# gpuaug beside its peers",
        facts(context(results)),
        "## Targets",
        targets(results["targets"]),
        *sections(results["sections"]),
    ]
    return "\n\n".join(parts) + "\n"


def facts(texts: dict[str, str]) -> str:
    return "\n".join(f"- **{name}:** {text}" for name, text in texts.items())


def targets(judged: Iterable[dict]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    rows = [(row["name"], row["target"], row["measured"], verdicts[row["met"]]) for row in judged]
    return table(("", "target", "measured", "met"), rows)


def sections(measured: dict[str, dict]) -> Iterator[str]:
    for name, (title, describe) in SECTIONS.items():
        if section := measured.get(name):
            reason = section.get("not_measured")
            yield f"## {title}"
            yield f"Not measured: {reason}." if reason else describe(section)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _race(section: dict, columns: dict[str, tuple[str, Format]] = COLUMNS) -> str:
    found = sorted(section["contenders"].values(), key=lambda row: -row["images_per_second"]["median"])
    names = [name for name in columns if name != "load_ms" and any(name in row for row in found)]
    rows = [
        [row["label"], *(with_range(row[n], columns[n][1]) if n in row else "" for n in names)]
        for row in found
    ]
    lines = [table(["", *(columns[name][0] for name in names)], rows)] if rows else []
    ours = section["contenders"].get("fused") or next((row for row in found if "renderer" in row), {})
    if "renderer" in ours:
        lines.append(f"gpuaug's decoder: {ours['decoder']}. Its renderer: {ours['renderer']}.")
    for row in found:
        if row["role"] == "ours" and "arrives_on" in row:
            lines.append(f"gpuaug's images arrive on `{row['arrives_on']}`.")
    if "repeats" in section:
        lines.append(f"Whole repeats: {section['repeats']}.")
    if section.get("handicap"):
        lines.append(f"**The peers were held back:** {section['handicap']}.")
    for key, error in section.get("failed", {}).items():
        lines.append(f"**Failed:** `{key}`, with {' '.join(error.split())[:300]}")
    for peer, modules in section.get("not_installed", {}).items():
        lines.append(f"Not measured: `{peer}`, because {' and '.join(modules)} is not installed.")
    return "\n\n".join(lines)


def _training(section: dict) -> str:
    parts = [
        "tiny-YOLO v1 in float32: forward, loss, backward and SGD, with no wait for the device between "
        "steps. Every loader reads files. torch's memory includes the model's, which is all that the row "
        "with no loading has."
    ]
    for case in section["cases"]:
        parts += [
            f"### Batch {case['batch_size']} at {case['size']}x{case['size']}",
            _race(case, TRAINING_COLUMNS),
        ]
    return "\n\n".join(parts)


def _cases(note: str, columns: dict[str, tuple[str, Format]], section: dict) -> str:
    parts = [note]
    for case in section["cases"]:
        work = f"batch {case['batch_size']} at {case['size']}x{case['size']}"
        parts += [f"### With {case['name']}, {work}", _race(case, columns)]
    return "\n\n".join(parts)


_RESNETS = (
    "An `ImageFolder` with a random crop and a flip. The step is forward, loss, backward and SGD, under "
    "autocast and channels-last, with no wait for the device between steps."
)
_SCRIPTS = "Both loaders get the same dataset and arguments, and the loop moves each batch to the device."


def _decoding(section: dict) -> str:
    note = (
        f"Batches of {section['batch_size']}. gpuaug's decoder is given screened files from memory, two "
        "batches at a time. The speed-up is against its default settings."
    )
    return f"{note}\n\n{_race(section)}"


def _large(section: dict) -> str:
    size = section["data"]["mean_kilobytes"] / 1000
    note = f"The data's photos, enlarged to {section['megapixels']:g} megapixels with added grain"
    return f"{note} ({size:.1f} MB each), in batches of {section['batch_size']}.\n\n{_race(section)}"


def _kernel(section: dict) -> str:
    rows = [
        ("Kornia's modules, whole call", with_range(section["kornia_modules_us"])),
        ("gpuaug, whole call", with_range(section["call_us"])),
        (f"gpuaug's {section['renderer']} kernel alone", with_range(section["kernel_us"])),
        (
            f"floor: {section['bytes_per_image'] / 1e6:.2f} MB an image, at the "
            f"{number(section['gigabytes_per_second']['median'])} GB/s of a plain copy",
            with_range(section["floor_us"]),
        ),
    ]
    return table((f"batch {section['batch_size']}", "microseconds an image"), rows)


def _host(section: dict) -> str:
    note = (
        f"Images of {section['side']}x{section['side']} in files of {section['file_kilobytes']:g} KB, so "
        f"that the pixels cost next to nothing, beside a step of {section['calls']:,} tiny torch calls. CPU "
        "time is that of the training process's Python threads."
    )
    columns = {
        "step_ms": ("the step alone, ms", number),
        "cpu_ms": ("CPU ms a batch", number),
        "share": ("as a share of the step", percent),
        "slowed": ("the loop is slowed by", percent),
    }
    rows = [
        [str(case["batch_size"]), str(case["workers"])]
        + [with_range(case[name], style) for name, (_, style) in columns.items()]
        for case in section["cases"]
    ]
    return f"{note}\n\n{table(['batch', 'workers', *(title for title, _ in columns.values())], rows)}"


def _storage(section: dict) -> str:
    note = (
        f"Each open of an image file takes {section['open_ms']:g} ms longer. Every loader runs the same "
        f"`ImageFolder` script, in batches of {section['batch_size']} at {section['size']}x{section['size']}."
    )
    return f"{note}\n\n{_race(section)}"


def _memory(section: dict) -> str:
    names = {
        f"torchvision, {section['workers']} workers": "torchvision_megabytes",
        "gpuaug": "gpuaug_megabytes",
    }
    peaks = {name: section[key] for name, key in names.items()}
    rows = [
        (name, str(len(each)), *map(number, (max(each), each[0], each[-1]))) for name, each in peaks.items()
    ]
    return table(("PSS of the process tree", "epochs", "peak MB", "in the first", "in the last"), rows)


def _start(section: dict) -> str:
    seconds = with_range(section["seconds_to_first_batch"])
    return f"From `import torch, gpuaug` to the first batch, with the kernel cached on disk: {seconds} s."


SECTIONS: dict[str, tuple[str, Callable[[dict], str]]] = {
    "training": ("Training", _training),
    "resnets": ("Feeding a ResNet", partial(_cases, _RESNETS, TRAINING_COLUMNS)),
    "scripts": ("Only the import changed", partial(_cases, _SCRIPTS, COLUMNS)),
    "decoding": ("The decoder's settings", _decoding),
    "loaders": ("Loaders", _race),
    "augmentation": ("Augmentation alone", _race),
    "kernel": ("The kernel and its memory floor", _kernel),
    "host": ("Host time", _host),
    "storage": ("Slow storage", _storage),
    "large": ("Large photos", _large),
    "memory": ("Memory", _memory),
    "start": ("Start-up", _start),
}
