"""Writes `reference.md` from the docstrings of the public names: `make reference`."""

import enum
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docstring_parser

PAGE = Path(__file__).with_name("reference.md")
MODULES = [
    "gpuaug",
    *(f"gpuaug.{name}" for name in ("transforms", "presets", "targets", "datasets", "ultralytics")),
]
INTRODUCTION = """# Reference

These are all of gpuaug's public names. The page is built from their docstrings by `make reference`.
"""
WIDTH = 100
WITHOUT_CONSTRUCTOR = ("Dataset", "Draws", "Transform")
"""Users are given these, or derive from them."""


def page() -> str:
    parts = [INTRODUCTION.rstrip()]
    for module in map(importlib.import_module, MODULES):
        members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        members = {name: member for name, member in members.items() if not inspect.ismodule(member)}
        parts += [f"## {module.__name__}", " · ".join(f"[{name}](#{name.lower()})" for name in members)]
        for name, member in members.items():
            parts += [f"### {name}", *_entry(name, member)]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, member: Any) -> Iterator[str]:
    if inspect.isclass(member) and issubclass(member, BaseException):
        bases = " and ".join(f"`{base.__name__}`" for base in member.__bases__)
        yield from [*_described(name, member.__doc__), f"It derives from {bases}."]
        return
    if name not in WITHOUT_CONSTRUCTOR:
        yield f"```py\n{_call(name, member)}\n```"
    yield from _described(name, member.__doc__)
    for own, method in vars(member).items() if inspect.isclass(member) else ():
        if not own.startswith("_") and _is_documented_here(method):
            title = own if isinstance(method, property) else _call(own, getattr(member, own), wraps=False)
            first, *rest = _described(own, getattr(member, own).__doc__)
            yield from [f"**`.{title}`** {first}", *rest]


def _is_documented_here(method: Any) -> bool:
    method = getattr(method, "__func__", method)
    return (inspect.isfunction(method) or isinstance(method, property)) and bool(method.__doc__)


def _call(name: str, member: Any, wraps: bool = True) -> str:
    """Its signature, without the annotations."""
    parameters = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in inspect.signature(member).parameters.values()
        if each.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    if len(call) <= WIDTH or not wraps:
        return call
    lines = [""]
    for part in call[len(name) + 1 : -1].split(", "):
        if len(lines[-1]) + len(part) > WIDTH and lines[-1].count("(") == lines[-1].count(")"):
            lines.append("")
        lines[-1] += f"{part}, "
    return f"{name}(\n" + "".join(f"    {line.rstrip()}\n" for line in lines) + ")"


class _Literal(str):
    __repr__ = str.__str__


def _default(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _Literal(f"{type(value).__name__}.{value.name}")
    return _Literal(repr(value).replace("'", '"')) if isinstance(value, str | tuple) else value


def _described(name: str, docstring: str | None) -> list[str]:
    if not docstring:
        raise ValueError(f"{name} is public, and has no docstring")
    parsed = docstring_parser.parse(docstring, docstring_parser.DocstringStyle.GOOGLE)
    items = [f"- {_label(*each.args)}: {' '.join((each.description or '').split())}" for each in parsed.meta]
    return list(filter(None, [(parsed.description or "").strip(), "\n".join(items)]))


def _label(section: str, name: str = "") -> str:
    return {"raises": f"Raises `{name}`", "returns": "Returns"}.get(section, f"`{name}`")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
