"""Parses the command line, and turns users' mistakes into a message and an exit code."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from gpuaug import __version__
from gpuaug.cli import _check, _doctor, _preview
from gpuaug.cli._terminal import tell
from gpuaug.datasets._report import options_as_flags
from gpuaug.errors import Error

# A subcommand is a module with NAME, HELP, add_arguments(parser) and run(arguments) -> exit code.
_COMMANDS = (_check, _preview, _doctor)

_CANNOT_RUN = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `gpuaug` command and return its exit code."""
    try:
        arguments = _parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), options_as_flags():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            code = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise Python fails again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (Error, OSError) as error:
        tell(f"error: {error}")
        return _CANNOT_RUN
    except KeyboardInterrupt:
        return _INTERRUPTED
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuaug", description="Check or preview a dataset, or check this installation."
    )
    parser.add_argument("--version", action="version", version=f"gpuaug {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        own = commands.add_parser(command.NAME, help=command.HELP, description=command.__doc__)
        command.add_arguments(own)
        own.set_defaults(run=command.run)
    return parser
