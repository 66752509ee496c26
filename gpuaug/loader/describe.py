"""What `print(loader)` says."""

import textwrap
from typing import Any

from torch.utils.data import default_collate

from gpuaug.loader.fetch import fetches_on_threads
from gpuaug.loader.route import Route


def describe(loader: Any, route: Route) -> str:
    workers = f"{loader.num_workers} worker processes" if loader.num_workers else "the calling thread"
    if route.transform is None:
        rows = {
            "all": f"torch's own batches, made on {workers}"
            + (f", moved to {loader.device}" if loader.device else "")
        }
        rows["why"] = (
            route.obstacle
            or "there is no transform=; only images from gpuaug.read(...) would be ours to decode"
        )
        return _table("level 3, not accelerated", rows)

    (decoder, renderer), setup = loader._engines(), loader._setup()
    on_threads = fetches_on_threads(loader, route)
    where = "the calling thread" if route.transform._uses_global_generator() else "our threads"
    rows = {
        "items": "on our threads; no worker process is needed"
        if on_threads
        else f"the dataset's, on {workers}",
        "decode": f"{decoder} on {setup.device}, {setup.threads} threads"
        + (f", cache {loader.cache}" if loader.cache else ""),
        "plan": f"on the host, on {where}",
        "render": f"{renderer} on {setup.device}",
        "collate": "the default"
        if loader.collate_fn is default_collate
        else "collate_fn, on the calling thread",
        "transform": repr(route.transform),
    }
    if route.obstacle:
        rows["slow"] = route.obstacle
    level = "level 1, the dataset's own transform" if route.translated else "level 2, the loader's transform"
    return _table(f"{level}, accelerated", rows)


def _table(title: str, rows: dict[str, str]) -> str:
    lines = (f"  {name:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for name, text in rows.items())
    return "\n".join([f"gpuaug.DataLoader: {title}", *lines])
