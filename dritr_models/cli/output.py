"""What the commands share: how files are read, JSON output, and the guard on input files."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    from dritr_models.data.files import Reading

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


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
    from dritr_models.data.files import Reading

    context = click.get_current_context(silent=True)
    return Reading(**context.meta.get(__name__, {}) if context else {})


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Refuse, before any work, to write over an input, twice to one path, or into no folder."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        for other in taken:
            both_exist = path.exists() and other.exists()
            if path.resolve() == other.resolve() or (both_exist and path.samefile(other)):
                raise InputError(f"Writing {path} would replace {other}. Choose another name.")
        if not path.resolve().parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        taken.append(path)


def echo_json(result: Any) -> None:
    click.echo(json.dumps(_plain(result), indent=1, ensure_ascii=False))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
