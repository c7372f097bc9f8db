"""`dritr compare`."""

from pathlib import Path
from typing import Any

import click

from dritr_models.cli.output import echo_json, json_option
from dritr_models.cli.solver_options import solver_option, verbose_option

_FORMATS = {
    "objective": "{:.9g}",
    "gap": "{:.1e}",
    "violation": "{:.1e}",
    "agreement": "{:.1%}",
    "seconds": "{:.2f}",
}


@click.command()
@click.argument("instances", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--solvers", multiple=True, metavar="NAMES|PROFILE|FOLDER",
              help="Names between commas, a profile, or a folder of profiles.  [all]")  # fmt: skip
@solver_option
@verbose_option
@click.option("--time-limit", default=60.0, show_default=True, metavar="SECONDS",
              help="The limit for each solve.")  # fmt: skip
@click.option("--check", is_flag=True, help="Exit with 1 unless every reference is confirmed.")
@json_option
def compare(
    instances: tuple[Path, ...],
    solvers: tuple[str, ...],
    time_limit: float,
    check: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Solve each of INSTANCES (files or folders) with each solver."""
    from dritr_models.cli.by_arm import split_names
    from dritr_models.exchange import comparison

    chosen = [x for text in solvers for x in ([text] if Path(text).exists() else split_names(text))]
    loaded = comparison.load_instances(instances)
    table = comparison.compare(loaded, chosen or None, time_limit, **settings)
    if as_json:
        echo_json(table.to_dict("records"))
    else:
        formatters = {column: template.format for column, template in _FORMATS.items()}
        shown = table.drop(columns="message")
        click.echo(shown.to_string(index=False, na_rep="-", formatters=formatters))
        explained = table[(table["message"] != "") & (table["status"] != "unsupported")]
        for row in explained.drop_duplicates("message").itertuples():
            click.echo(f"{row.solver} on {row.instance}: {row.message}", err=True)
    if check and (faults := list(comparison.find_faults(loaded, table, chosen, time_limit))):
        raise click.ClickException("\n  ".join(["The check failed:", *faults]))
