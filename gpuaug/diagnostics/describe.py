"""What `print(loader)` says: which stage runs where, and why."""

import textwrap

from gpuaug.loader import DataLoader
from gpuaug.loader.device import DeviceSetup
from gpuaug.loader.settings import Settings
from gpuaug.render.backends import choose_renderer
from gpuaug.takeover.report import Tally
from gpuaug.takeover.steps import expected_placement
from gpuaug.takeover.survey import Survey


def describe(loader: DataLoader) -> str:
    title, rows = summary(loader)
    lines = (f"  {name:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for name, text in rows.items())
    return "\n".join([title, *lines])


def engines(loader: DataLoader) -> tuple[str, str]:
    """The decoder and the renderer that are really used."""
    settings = Settings.of(loader, loader._source())
    setup = loader._device_setup(settings)
    return setup.choose_decoder(), choose_renderer(settings.host.options.backend, setup.device)


def summary(loader: DataLoader) -> tuple[str, dict[str, str]]:
    """A title, and a text for each stage. What the latest epoch has shown counts over what was expected."""
    settings = Settings.of(loader, source := loader._source())
    workers = f"{count} worker processes" if (count := settings.sampling.num_workers) else None
    tally = loader._tally if loader._tally is not None and loader._tally.batches else None
    has_rendered = tally is not None and any(tally.images)
    is_in_vain = source.survey is not None and tally is not None and tally.is_in_vain
    if is_in_vain or not (source.is_ours or has_rendered):
        rows = {
            "all": f"torch's own batches, made on {workers or 'the calling thread'}"
            + (f", moved to {loader.device}" if loader.device is not None else ""),
            "why": (tally.obstacle if tally and is_in_vain else source.obstacle)
            or "there is no transform=, and no chain was taken over from the dataset",
        }
        return "gpuaug.DataLoader: level 3, not accelerated", rows

    setup, (decoder, renderer) = loader._device_setup(settings), engines(loader)
    host = workers or ("our threads" if settings.reads_ahead else "the calling thread")
    stays = "" if settings.renders_ahead else "the calling thread"
    is_unsent = workers and not stays and not settings.host.recipe.transform._is_all_ours()
    collator = host if source.collates_in_place else "the calling thread"
    rows = {
        "device": _device(settings, setup),
        "items": f"the dataset's, on {workers or 'the calling thread'}"
        if source.runs_user_code
        else f"on {host}",
        "read": f"on {host}",
        "plan": f"on {stays or host}"
        + (" if they were forked for this epoch, else on our threads" if is_unsent else ""),
        "decode": _decoding(decoder, setup, source.survey is not None, tally),
        "render": f"{renderer} on {setup.device}" + (stays and f", from {stays}"),
        "collate": f"collate_fn, on {collator}" if settings.collate_fn else "the default",
        "transform": repr(source.transform),
    }
    if tally is not None and tally.touched:
        cause = f"because your collate_fn or a step of yours needs the pixels: it {tally.touched}"
        for name in ("decode", "render"):
            if tally.touched_batches == tally.batches:
                rows[name] = f"on the CPU, {cause}"
            else:
                rows[name] += f"\nbut {tally.touched_batches} of {tally.batches} batches on the CPU, {cause}"
    if source.survey is not None:
        rows |= _chains(source.survey, tally)
    if source.obstacle:
        rows["slow"] = source.obstacle
    level = (
        "level 1, the dataset's own transform" if source.is_one_import else "level 2, the loader's transform"
    )
    return f"gpuaug.DataLoader: {level}, accelerated", rows


def _device(settings: Settings, setup: DeviceSetup) -> str:
    is_cpu = setup.device.type == "cpu"
    if settings.given_device is not None:
        return f"{setup.device}, as device= says, for the whole batch"
    if not settings.source.is_one_import:
        return (
            "cpu, because there is no GPU"
            if is_cpu
            else f"{setup.device}, the current GPU, for the whole batch"
        )
    if is_cpu:
        return (
            "cpu, because this process holds no memory on a GPU; move the model there first, or pass device="
        )
    return f"{setup.device}, because this process holds memory there; labels stay on the host"


def _decoding(decoder: str, setup: DeviceSetup, is_recorded: bool, tally: Tally | None) -> str:
    on_cpu = decoder == "pillow" or setup.device.type == "cpu"
    ours = f"{decoder} on {'cpu' if on_cpu else setup.device}, {setup.threads} threads"
    ours += f", cache {setup.cache}" if setup.cache else ""
    ours += "; reduced JPEGs on the CPU" if setup.reduces and not on_cpu else ""
    if tally is None or not any(tally.images):
        return ours + (
            ", for JPEGs that the dataset only opens; the first batch will tell" if is_recorded else ""
        )
    jpegs, others, decoded = tally.images
    cause = "the dataset gives them decoded" + (
        ", or a step that runs per sample needs their pixels" * is_recorded
    )
    if not (jpegs or others):
        return f"on the CPU, before the images reach us, because {cause}"
    total = sum(tally.images)
    ours += (
        f"\nbut {others} of {total} images on the CPU, because they are not JPEGs"
        if others and not on_cpu
        else ""
    )
    return ours + (
        f"\nbut {decoded} of {total} images on the CPU before that, because {cause}" if decoded else ""
    )


def _chains(survey: Survey, tally: Tally | None) -> dict[str, str]:
    if tally is None:
        expected = dict.fromkeys(map(expected_placement, survey.chains)) or ["made in __getitem__"]
        return {
            "transform": "\n".join(expected),
            "calls": "none yet; each is taken over only if that is safe",
        }
    calls = f"{tally.recorded} taken over in this epoch, and {tally.real} left to the real chain"
    rows = {"transform": "\n".join(tally.placements), "calls": calls}
    return rows | ({"why": tally.cause} if tally.cause else {})
