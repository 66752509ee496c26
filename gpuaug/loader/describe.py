"""What `print(loader)` says."""

import textwrap
from collections.abc import Callable

from gpuaug.loader.engine import Setup
from gpuaug.loader.settings import Settings
from gpuaug.render.backends import choose_renderer
from gpuaug.takeover.report import Tally
from gpuaug.takeover.steps import expected_itinerary
from gpuaug.takeover.survey import Survey


def describe(settings: Settings, device: object, make_setup: Callable[[], Setup], tally: Tally | None) -> str:
    """`device` is as it was given. A loader that only passes torch's batches on needs no setup."""
    route, count = settings.route, settings.sampling.num_workers
    workers = f"{count} worker processes" if count else None
    tally = tally if route.survey is not None and tally is not None and tally.batches else None
    if not route.is_ours or (tally is not None and tally.is_in_vain):
        rows = {
            "all": f"torch's own batches, made on {workers or 'the calling thread'}"
            + (f", moved to {device}" if device else ""),
            "why": (route.obstacle if tally is None else tally.obstacle)
            or "there is no transform=, and no chain was taken over from the dataset",
        }
        return _table("level 3, not accelerated", rows)

    setup = make_setup()
    host = workers or ("our threads" if route.survey is None else "the calling thread")
    renderer = choose_renderer(settings.recipe.options.backend, setup.device)
    stays = "" if settings.draws_in_background else "the calling thread"
    is_unsent = workers and not stays and not settings.recipe.transform._is_all_ours()
    rows = {
        "items": f"the dataset's, on {workers or 'the calling thread'}"
        if route.runs_user_code
        else f"on {host}",
        "read": f"on {host}",
        "plan": f"on {stays or host}"
        + (" if they were forked for this epoch, else on our threads" if is_unsent else ""),
        "decode": f"{setup.choose_decoder()} on {setup.device}, {setup.threads} threads"
        + (f", cache {setup.cache}" if setup.cache else ""),
        "render": f"{renderer} on {setup.device}" + (stays and f", from {stays}"),
        "collate": "collate_fn, on the calling thread" if settings.own_collate_fn else "the default",
        "transform": repr(route.transform),
    }
    if route.survey is not None:
        rows |= _chains(route.survey, tally)
    if route.on_host and device is None:
        rows["device"] = "the host, as with torch; pass device= to do the work on a GPU"
    if route.obstacle:
        rows["slow"] = route.obstacle
    is_own = route.translated or route.survey
    level = "level 1, the dataset's own transform" if is_own else "level 2, the loader's transform"
    return _table(f"{level}, accelerated", rows)


def _chains(survey: Survey, tally: Tally | None) -> dict[str, str]:
    if tally is None:
        expected = dict.fromkeys(map(expected_itinerary, survey.chains)) or ["made in __getitem__"]
        return {
            "transform": "\n".join(expected),
            "calls": "none yet; each is taken over only if that is safe",
        }
    calls = f"{tally.recorded} taken over in this epoch, and {tally.real} left to the real chain"
    rows = {"transform": "\n".join(tally.itineraries), "calls": calls}
    return rows | ({"why": tally.cause} if tally.cause else {})


def _table(title: str, rows: dict[str, str]) -> str:
    lines = (f"  {name:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for name, text in rows.items())
    return "\n".join([f"gpuaug.DataLoader: {title}", *lines])
