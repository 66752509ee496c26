"""A transform's `repr` shows its arguments as they were passed, not as it keeps them."""

import inspect
from enum import Enum
from typing import Any


def shown_arguments(kind: type[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """`name=value` for each argument that is not the default. Steps are left to `nn.Module` to list."""
    parameters = inspect.signature(kind.__init__).parameters
    positional = [name for name, p in parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD][1:]
    shown = []
    for name, value in (*zip(positional, args, strict=False), *kwargs.items()):
        if name not in ("transforms", "step"):
            text = _short(value)
            if name not in parameters or text != _short(parameters[name].default):
                shown.append(f"{name}={text}")
    return ", ".join(shown)


def _short(value: Any) -> str:
    if isinstance(value, Enum):
        return _short(value.value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_short, value))}{',' * (len(value) == 1)})"
    return repr(value)
