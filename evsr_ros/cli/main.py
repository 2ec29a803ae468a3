"""The `evsr` command. Each subcommand is the function of that name in the module of that name."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from evsr_ros import __version__
from evsr_ros.cli.console import say
from evsr_ros.errors import EvsrError

COMMANDS = (
    "demo",
    "node",
    "play",
    "process",
    "info",
    "eval",
    "simulate",
    "train",
    "calibrate",
    "bench",
)
_TAKES_ROS_ARGUMENTS = ("node", "play")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A failure that the user can cause is one line on standard error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Importing only the command that runs keeps start-up short.
    app = build_app(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    # As an exception, it lets a command remove its partial output.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = app(arguments, prog_name="evsr", standalone_mode=False)
    except typer.TyperException as error:
        status = _fail(error.format_message(), error.exit_code)
    except (EvsrError, OSError) as error:
        status = _fail(str(error), 1)
    finally:
        signal.signal(signal.SIGTERM, handler)
    sys.exit(status or 0)


def build_app(commands: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_evsr)
    for name in commands:
        lenient = name in _TAKES_ROS_ARGUMENTS
        context = {"allow_extra_args": lenient, "ignore_unknown_options": lenient}
        command = getattr(import_module(f"evsr_ros.cli.{name}"), name)
        app.command(name, context_settings=context)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"evsr {__version__}")
        raise typer.Exit


def _evsr(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """High-rate, high-resolution frames from a frame camera and an event camera."""


def _fail(message: str, status: int) -> int:
    say(f"evsr: {' '.join(message.splitlines())}")
    return status
