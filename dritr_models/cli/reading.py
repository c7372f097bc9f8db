"""The options that say how to read a data file."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dritr_models.files.reading import Reading


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `reading` collects. The command does not receive them."""

    def keep(context: click.Context, option: click.Parameter, value: str | None) -> None:
        context.meta.setdefault(__name__, {})[option.name] = value

    options: dict[str, dict[str, Any]] = {
        "--encoding": {"metavar": "NAME", "help": "For text not in UTF-8, UTF-16 or Windows-1252."},
        "--sheet": {"metavar": "NAME", "help": "The workbook's sheet.  [the first with a table]"},
        "--decimal": {
            "type": click.Choice(["point", "comma"]),
            "help": "The decimal mark, if the file leaves it in doubt.",
        },
    }
    for name, details in options.items():
        command = click.option(name, expose_value=False, callback=keep, **details)(command)
    return command


def reading() -> "Reading":
    """The running command's `file_options`, for `read_table`."""
    from dritr_models.files.reading import Reading

    context = click.get_current_context(silent=True)
    return Reading(**context.meta.get(__name__, {}) if context else {})
