"""dritr study: run one of the papers' studies, and show it beside the print."""

from pathlib import Path

import click

from dritr_models.cli.output import echo_json, json_option
from dritr_models.cli.paths import INPUT
from dritr_models.studies import STUDIES


def _read_where(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list]:
    where: dict[str, list] = {}
    for text in texts:
        factor, equals, levels = text.partition("=")
        if not equals:
            raise click.BadParameter(f"write FACTOR=LEVELS, such as n=100,200; got {text!r}.")
        where.setdefault(factor.strip(), []).extend(level.strip() for level in levels.split(","))
    return where


@click.command()
@click.argument("name", type=click.Choice(list(STUDIES)), metavar="NAME")
@click.option("--quick", is_flag=True, help="A few replications, in about a minute.")
@click.option("--replications", type=int, help="Of each cell.  [default: as in the paper]")
@click.option(
    "--where",
    multiple=True,
    callback=_read_where,
    metavar="FACTOR=LEVELS",
    help="Run only these cells, such as n=100,200. May be repeated.",
)
@click.option("--seed", default=0, show_default=True, help="Sets every random draw.")
@click.option("--data", type=INPUT, help="Your copy of the ACTG 175 trial, for its two studies.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for results and plots.  [default: studies/NAME]",
)
@click.option("--jobs", type=int, help="Worker processes; -1 for one on each core.  [default: 1]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@json_option
def study(
    name: str,
    quick: bool,
    replications: int | None,
    where: dict[str, list],
    seed: int,
    data: Path | None,
    out: Path | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Reproduce a published study. Run it again to resume.

    \b
    NAME is one of:
      mean-shift          Mo, Qi and Liu: Tables S.1 to S.12, Figure S.1
      mixture             Mo, Qi and Liu: Tables S.13 to S.15
      actg175-dr          Mo, Qi and Liu: rules for the women of ACTG 175
      study-1             Xiao, Zhang and Lu: Models I and II, Table C3
      study-2             Xiao, Zhang and Lu: Tables B1 and B2
      marginal-quantile   Xiao, Zhang and Lu: Tables D4 and D5
      toys                Xiao, Zhang and Lu: the two examples of section E
      actg175-a-learning  Xiao, Zhang and Lu: robust A-learning on ACTG 175
    """
    from dritr_models.studies.runner import run_study

    result = run_study(
        name,
        out or Path("studies", name),
        quick=quick,
        replications=replications,
        where=where,
        seed=seed,
        data=data,
        n_jobs=jobs,
        scheduler=scheduler,
    )
    written = result.save()
    if as_json:
        tables = {
            "agreement": result.agreement.reset_index(),
            "comparison": result.comparison,
            "summary": result.summary,
        }
        records = {key: table.to_dict("records") for key, table in tables.items()}
        echo_json({"study": name, "failures": result.failures, **records})
    else:
        click.echo(result)
    click.echo(f"Wrote {', '.join(path.name for path in written)} to {result.folder}", err=True)
