"""The options that every command with a solver shares."""

from typing import Any

import click


def _read(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> Any:
    if not settings:
        return None
    from dritr_models.backends.catalogue import read_options

    return read_options(settings)


def _keep_output_clean(_: click.Context, __: click.Parameter, is_verbose: bool) -> Any:
    return "stderr" if is_verbose else False


solver_option = click.option(
    "--solver-option",
    "solver_options",
    multiple=True,
    callback=_read,
    metavar="NAME=VALUE",
    help="One of the solver's own options.",
)
verbose_option = click.option(
    "--verbose",
    is_flag=True,
    callback=_keep_output_clean,
    help="Show the solver's log on standard error.",
)
