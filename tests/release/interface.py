"""The public names, signatures and flags as plain data, and which changes to them break a caller."""

import argparse
import inspect
import runpy
import sys
from unittest import mock

import torch

import gpuaug
from tests.release import runs

MODULES = (gpuaug, gpuaug.datasets, gpuaug.presets, gpuaug.targets, gpuaug.transforms)
INTERNAL_CONSTRUCTORS = ("gpuaug.datasets.Dataset", "gpuaug.transforms.Draws")
PROTOCOLS = ("__getitem__", "__iter__", "__len__")
TORCH_BASES = {
    torch.nn.Module: "torch.nn.Module",
    torch.utils.data.DataLoader: "torch.utils.data.DataLoader",
    torch.utils.data.Dataset: "torch.utils.data.Dataset",
}

# The attributes that the docs promise on instances, which a look at the class would not show.
DOCUMENTED_ATTRIBUTES = {
    "DataLoader": ("dataset", "sampler", "batch_size", "num_workers", "transform", "skipped"),
    "DataLoader.skipped[0]": ("index", "source", "reason"),
    "EncodedImage": ("path", "size", "decode"),
    "ImageError": ("source", "reason"),
    "datasets.load()": ("classes", "class_ids", "format", "keypoint_pairs", "split"),
    "profile()": ("__iter__", "__len__", "dataset", "set_epoch", "state_dict", "load_state_dict"),
}


def instances(folder):
    """One object for each key of `DOCUMENTED_ATTRIBUTES`."""
    loader = runs.LOADERS["bad-files"](folder)
    runs.two_epochs(loader)
    return {
        "DataLoader": loader,
        "DataLoader.skipped[0]": loader.skipped[0],
        "EncodedImage": loader.dataset[0][0],
        "ImageError": gpuaug.ImageError("a.png", "is damaged"),
        "datasets.load()": gpuaug.datasets.load(folder / "VOCdevkit/VOC2007"),
        "profile()": gpuaug.profile(loader),
    }


def names():
    """`{dotted name: entry}` for everything in an `__all__`, and for the classes' members."""
    public = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
    known_bases = TORCH_BASES | {value: name for name, value in public.items() if inspect.isclass(value)}
    table = {}
    for name, value in public.items():
        table[name] = _entry(value)
        if inspect.isclass(value):
            table[name]["bases"] = [
                known_bases.get(base, base.__name__)
                for base in value.__mro__[1:-1]
                if base in known_bases or base.__module__ == "builtins"
            ]
            if name not in INTERNAL_CONSTRUCTORS:
                table[name]["parameters"] = parameters(value.__init__)[1:] if _is_ours(value.__init__) else []
            table |= {f"{name}.{member}": _member_entry(value, member) for member in _members(value)}
    return table


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "gpuaug"


def _members(kind):
    defined = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    # `extra_repr` is a hook for torch, not for callers.
    return sorted(name for name in defined - {"extra_repr"} if name[0] != "_" or name in PROTOCOLS)


def _entry(value):
    if inspect.ismodule(value):
        return {"kind": "module"}
    if inspect.isclass(value):
        return {"kind": "class"}
    return {"kind": "function", "parameters": parameters(value)} if callable(value) else {"kind": "attribute"}


def _member_entry(kind, name):
    member = getattr(kind, name)
    if not callable(member):
        return {"kind": "attribute"}
    # Python calls the protocols by position, so their parameters' names are free.
    return (
        {"kind": "method"} if name in PROTOCOLS else {"kind": "method", "parameters": parameters(member)[1:]}
    )


def parameters(function):
    """A `[name, kind, default]` each. The default is a `repr`, or `None` where there is none."""
    return [
        [_starred(p), p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _starred(parameter):
    return {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, parameter.name)


def broken_names(table, recorded):
    for name, old in recorded.items():
        if name not in table:
            yield f"{name} is gone"
        elif (new := table[name])["kind"] != old["kind"]:
            yield f"{name} was a {old['kind']}, and is now a {new['kind']}"
        else:
            for base in old.get("bases", ()):
                if base not in new["bases"]:
                    yield f"{name} no longer derives from {base}"
            if "parameters" in old:
                yield from (
                    f"{name}: {fault}" for fault in broken_parameters(new["parameters"], old["parameters"])
                )


def broken_parameters(current, recorded):
    new, old = ({name: rest for name, *rest in listed} for listed in (current, recorded))
    for position, (name, kind, default) in enumerate(recorded):
        if name not in new:
            yield f"{name} is gone"
            continue
        new_kind, new_default = new[name]
        if new_kind != kind:
            yield f"{name} was {kind}, and is now {new_kind}"
        elif "POSITIONAL" in kind and (new_position := list(new).index(name)) != position:
            yield f"{name} moved from position {position} to {new_position}"
        if default is not None and new_default != default:
            yield f"the default of {name} was {default}, and is now {new_default or 'gone'}"
    if (order := [name for name in new if name in old]) != [name for name in old if name in new]:
        yield f"the order is now {', '.join(order)}"
    for name, (kind, default) in new.items():
        if name not in old and default is None and not kind.startswith("VAR"):
            yield f"{name} is new and has no default"


class _Parsing(BaseException):
    """Stops a command when it starts to read its arguments, and carries its parser out."""


def _parser_of(module):
    def stop(parser, *_, **__):
        raise _Parsing(parser)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop),
        mock.patch("sys.argv", sys.argv[:1]),
    ):
        try:
            runpy.run_module(module, run_name="__main__")
        except _Parsing as parsing:
            return parsing.args[0]
    raise AssertionError(f"python -m {module} did not use argparse")


def commands():
    """`{command: {flag: entry}}`. Positional arguments go by their number."""
    return _flags("gpuaug", _parser_of("gpuaug")) | _flags(
        "python -m gpuaug.bench", _parser_of("gpuaug.bench")
    )


def _flags(command, parser):
    table = {command: {}}
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for name, subparser in action.choices.items():
                table |= _flags(f"{command} {name}", subparser)
            continue
        for flag in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            table[command][flag] = {
                "nargs": action.nargs,
                "default": repr(action.default),
                "required": action.required,
                "choices": None if action.choices is None else list(action.choices),
            }
    return table


def broken_flags(flags, recorded):
    for flag, old in recorded.items():
        if (new := flags.get(flag)) is None:
            yield f"{flag} is gone"
            continue
        for field in ("nargs", "default"):
            if new[field] != old[field]:
                yield f"the {field} of {flag} was {old[field]}, and is now {new[field]}"
        if new["choices"] is not None and old["choices"] is None:
            yield f"{flag} now takes only {new['choices']}"
        elif new["choices"] is not None and (lost := set(old["choices"]) - set(new["choices"])):
            yield f"{flag} no longer takes {sorted(lost)}"
    for flag, new in flags.items():
        if new["required"] and not recorded.get(flag, {}).get("required"):
            yield f"{flag} is now required"
