"""`dritr solvers`."""

import click

from dritr_models.cli.output import echo_json, json_option


@click.command()
@json_option
def solvers(as_json: bool) -> None:
    """Show which solvers are installed, what each can solve, and how to get the rest."""
    from dritr_models.backends.catalogue import KNOWN

    rows = [
        {
            "name": solver.name,
            "installed": solver.is_installed,
            "classes": solver.ordered_classes,
            "path": solver.executable,
            "install": solver.install,
        }
        for solver in KNOWN.values()
    ]
    if as_json:
        echo_json(rows)
        return
    click.echo(f"{'solver':8}{'installed':11}solves")
    for solver in KNOWN.values():
        classes = " ".join(solver.ordered_classes)
        where = f"  ({solver.executable})" if solver.executable else ""
        click.echo(f"{solver.name:8}{'yes' if solver.is_installed else 'no':11}{classes}{where}")
    click.echo(
        "\n'auto' takes the first installed solver that can solve the model. --solver also takes "
        "any\nother Pyomo solver's name, or a TOML profile."
    )
    if missing := [solver for solver in KNOWN.values() if not solver.is_installed]:
        click.echo("\nTo get the rest:")
    for solver in missing:
        click.echo(f"  {solver.name:8}{solver.install}")
