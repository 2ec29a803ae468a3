"""Options that several commands share. The flags for settings are derived from `Settings`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from evsr_ros.errors import SettingsError
from evsr_ros.pipeline.settings import Settings, load_settings, value_range

Input = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A ROS 2 or ROS 1 bag, or an .aedat4 file.")
]
ImageTopic = Annotated[str | None, typer.Option(help="The images, where there are several topics.")]
EventTopic = Annotated[str | None, typer.Option(help="The events, where there are several topics.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]

Command = Callable[..., None]
_PANEL = "Settings"


def with_settings(*names: str, **defaults: Any) -> Callable[[Command], Command]:
    """Replace a command's `settings` argument with `--config` and a flag for each of `names`.

    With no names, every setting gets a flag. A flag overrides the file, and the file `defaults`.
    """
    names = names or tuple(Settings.model_fields)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(config: Path | None = None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name, None) for name in names}
            given = {name: value for name, value in flags.items() if value is not None}
            command(settings=_combine(defaults, config, given), **arguments)

        own = inspect.signature(command, eval_str=True).parameters.values()
        config_option = typer.Option(help="A ROS parameter file.", rich_help_panel=_PANEL)
        parameters = [
            *(parameter for parameter in own if parameter.name != "settings"),
            _optional("config", Path, config_option),
            *(_flag(name, defaults) for name in names),
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _combine(defaults: dict[str, Any], config: Path | None, flags: dict[str, Any]) -> Settings:
    if "rate" in flags and "factor" in flags:
        raise SettingsError("give --factor or --rate, not both")
    if flags.get("rate") == 0:
        raise SettingsError("rate 0 is not valid: should be above 0")
    if "factor" in flags:
        flags = {**flags, "rate": 0}  # Or a rate in the file would override the flag.
    from_file = load_settings(config).model_dump(exclude_unset=True) if config else {}
    return Settings().changed(**{**defaults, **from_file, **flags})


def _flag(name: str, defaults: dict[str, Any]) -> inspect.Parameter:
    field = Settings.model_fields[name]
    default = defaults.get(name, field.default)
    span = value_range(name)
    option = typer.Option(
        help=field.description,
        metavar=f"{span[0]:g}..{span[1]:g}"
        if span
        else "|".join(get_args(field.annotation)) or None,
        show_default=str(default) if default else False,
        rich_help_panel=_PANEL,
    )
    return _optional(name, type(field.default), option)


def _optional(name: str, kind: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )
