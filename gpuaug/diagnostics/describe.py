"""What `print(loader)` says: which stage runs where, and why."""

import textwrap
from collections.abc import Iterator

from gpuaug.decode import choose_decoder
from gpuaug.loader import DataLoader
from gpuaug.loader.device import DeviceSetup
from gpuaug.loader.settings import Settings
from gpuaug.render.backends import choose_renderer
from gpuaug.takeover.report import Tally
from gpuaug.takeover.steps import expected_placement
from gpuaug.takeover.survey import Survey

_CALLER = "the calling thread"
_IF_FORKED = " if they were forked for this epoch, else on our threads"
_NOTHING_TO_DO = "there is no transform=, and no chain was taken over from the dataset"


def describe(loader: DataLoader) -> str:
    title, rows = summary(loader)
    lines = (f"  {name:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for name, text in rows.items())
    return "\n".join([title, *lines])


def engines(loader: DataLoader) -> tuple[str, str]:
    """The decoder and the renderer that are really used."""
    settings = Settings.of(loader, loader._source())
    setup = loader._device_setup(settings)
    decoder = choose_decoder(setup.decoder, setup.device)
    return decoder, choose_renderer(settings.host.options.backend, setup.device)


def summary(loader: DataLoader) -> tuple[str, dict[str, str]]:
    """A title, and a text for each stage. What the latest epoch has shown counts over what was expected."""
    settings = Settings.of(loader, source := loader._source())
    workers = f"{count} worker processes" if (count := settings.sampling.num_workers) else None
    tally = loader._tally or Tally(False)
    is_in_vain = source.survey is not None and tally.is_in_vain
    if is_in_vain or not (source.is_accelerated or any(tally.images)):
        moved = "" if loader.device is None else f", moved to {loader.device}"
        why = (tally.obstacle if is_in_vain else source.obstacle) or _NOTHING_TO_DO
        rows = {"all": f"torch's own batches, made on {workers or _CALLER}{moved}", "why": why}
        return "gpuaug.DataLoader: level 3, not accelerated", rows

    setup, (decoder, renderer) = loader._device_setup(settings), engines(loader)
    host, plans = workers or ("our threads" if settings.reads_ahead else _CALLER), settings.host.plans
    is_unsent = workers and plans and not settings.host.recipe.transform._is_all_ours()
    collator = host if source.collates_at_fetch else _CALLER
    rows = {
        "device": f"{setup.device}, {_why_there(settings, setup)}",
        "items": f"the dataset's, on {workers or _CALLER}" if source.runs_user_code else f"on {host}",
        "read": f"on {host}",
        "plan": f"on {host if plans else _CALLER}{_IF_FORKED if is_unsent else ''}",
        "decode": "\n".join(_decoding(decoder, setup, source.survey, tally)),
        "render": f"{renderer} on {setup.device}" + ("" if plans else f", from {_CALLER}"),
        "collate": f"collate_fn, on {collator}" if settings.collate_fn else "the default",
        "transform": repr(source.transform),
    }
    for name in ("decode", "render") if tally.touched else ():
        where = f"on the CPU, because your collate_fn or a step of yours needs the pixels: it {tally.touched}"
        some = f"{rows[name]}\nbut {tally.touched_batches} of {tally.batches} batches "
        rows[name] = where if tally.touched_batches == tally.batches else some + where
    if source.survey is not None:
        rows |= _chains(source.survey, tally)
    if source.obstacle:
        rows["slow"] = source.obstacle
    level = "1, the dataset's own transform" if source.is_one_import else "2, the loader's transform"
    return f"gpuaug.DataLoader: level {level}, accelerated", rows


def _why_there(settings: Settings, setup: DeviceSetup) -> str:
    is_cpu = setup.device.type == "cpu"
    if settings.given_device is not None:
        return "as device= says, for the whole batch"
    if not settings.source.is_one_import:
        return "because there is no GPU" if is_cpu else "the current GPU, for the whole batch"
    if is_cpu:
        return "because this process holds no memory on a GPU; move the model there first, or pass device="
    return "because this process holds memory there; labels stay on the host"


def _decoding(decoder: str, setup: DeviceSetup, survey: Survey | None, tally: Tally) -> Iterator[str]:
    is_recorded = survey is not None
    (jpegs, others, decoded), total = tally.images, sum(tally.images)
    cause = "the dataset gives them decoded" + ", or a step that runs per sample needs them" * is_recorded
    if survey is not None and isinstance(survey.arrays, str):
        cause += f"; its code uses {survey.arrays}, so its arrays are always decoded"
    if decoded and not (jpegs or others):
        yield f"on the CPU, before the images reach us, because {cause}"
        return
    device = "cpu" if decoder == "pillow" else str(setup.device)
    yield f"{decoder} on {device}, {setup.threads} threads" + f", cache {setup.cache}" * bool(setup.cache)
    if is_recorded and not total:
        yield "but only for JPEGs that the dataset has merely opened; the first batch will tell"
    if setup.reduces and device != "cpu":
        yield "but on the CPU for JPEGs that reduced_decode= shrinks"
    if others and device != "cpu":
        yield f"but {others} of {total} images on the CPU, because they are not JPEGs"
    if decoded:
        yield f"but {decoded} of {total} images on the CPU before that, because {cause}"


def _chains(survey: Survey, tally: Tally) -> dict[str, str]:
    if not tally.batches:
        expected = dict.fromkeys(map(expected_placement, survey.chains)) or ["made in __getitem__"]
        return {
            "transform": "\n".join(expected),
            "calls": "none yet; each is taken over only if that is safe",
        }
    calls = f"{tally.recorded} taken over in this epoch, and {tally.real} left to the real chain"
    rows = {"transform": "\n".join(tally.placements), "calls": calls}
    return rows | ({"why": tally.cause} if tally.cause else {})
