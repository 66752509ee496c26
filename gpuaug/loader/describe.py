"""What `print(loader)` says."""

import textwrap
from collections.abc import Callable

from gpuaug.loader.engine import Setup
from gpuaug.loader.settings import Settings
from gpuaug.render.backends import choose_renderer


def describe(settings: Settings, device: object, make_setup: Callable[[], Setup]) -> str:
    """`device` is as it was given. A loader that only passes torch's batches on needs no setup."""
    route, count = settings.route, settings.sampling.num_workers
    workers = f"{count} worker processes" if count else None
    if route.transform is None:
        rows = {
            "all": f"torch's own batches, made on {workers or 'the calling thread'}"
            + (f", moved to {device}" if device else ""),
            "why": route.obstacle
            or "there is no transform=; only images from gpuaug.read(...) would be ours to decode",
        }
        return _table("level 3, not accelerated", rows)

    setup, host = make_setup(), workers or "our threads"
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
    if route.on_host and device is None:
        rows["device"] = "the host, as with torch; pass device= to do the work on a GPU"
    if route.obstacle:
        rows["slow"] = route.obstacle
    level = "level 1, the dataset's own transform" if route.translated else "level 2, the loader's transform"
    return _table(f"{level}, accelerated", rows)


def _table(title: str, rows: dict[str, str]) -> str:
    lines = (f"  {name:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for name, text in rows.items())
    return "\n".join([f"gpuaug.DataLoader: {title}", *lines])
