"""The `dritr` command. Each command imports the numerical stack only when it runs."""

import errno
import io
import logging
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from dritr_models.core.errors import DritrError, DritrWarning

_NAMES = ("demo", "fit", "predict", "evaluate", "export", "solve", "compare", "solvers", "study")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Commands(click.Group):
    """Each command is the function of its name, in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{name}"), name) if name in _NAMES else None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Write UTF-8 to files and pipes, since a Windows code page lacks signs such as ≥."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                encoding = stream.encoding if stream.isatty() else "utf-8"
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
        try:
            return super().main(*args, **kwargs)
        except OSError as error:  # click itself ends quietly on a closed pipe
            if error.errno not in _NO_ROOM:
                raise
            sys.stdout = io.StringIO()  # or Python would try to write the rest as it exits
            sys.exit(f"Error: Cannot write the output: {error.strerror}. Send it elsewhere.")

    def invoke(self, ctx: click.Context) -> Any:
        """Show the package's errors and warnings as short messages."""
        shown: set[str] = set()
        show_as_python_does = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if not issubclass(category, DritrWarning):
                show_as_python_does(message, category, *place, **more)
            elif str(message) not in shown:
                shown.add(str(message))
                click.echo(f"Note: {message}", err=True)

        # Pyomo logs any exception that passes through it as an error, Ctrl-C included.
        logging.getLogger("pyomo.core").addFilter(_is_no_interrupt)
        with warnings.catch_warnings():
            warnings.simplefilter("always", DritrWarning)
            warnings.showwarning = show
            try:
                return super().invoke(ctx)
            except DritrError as error:
                raise click.ClickException(str(error)) from error


def _is_no_interrupt(_: logging.LogRecord) -> bool:
    return not isinstance(sys.exception(), KeyboardInterrupt)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dritr-models")
def main() -> None:
    """Learn who should get which treatment. Start with: dritr demo"""
