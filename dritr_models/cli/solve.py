"""`dritr solve`."""

from pathlib import Path
from typing import Any

import click

from dritr_models.cli.output import echo_json, json_option
from dritr_models.cli.paths import INPUT, OUTPUT, check_outputs
from dritr_models.cli.solver_options import solver_option, verbose_option


@click.command()
@click.argument("instance_file", metavar="INSTANCE", type=INPUT)
@click.option("--solver", default="auto", metavar="NAME|PROFILE", help="See: dritr solvers.")
@solver_option
@verbose_option
@click.option("--time-limit", type=float, metavar="SECONDS", help="Return the best rule by then.")
@click.option("--out", type=OUTPUT, help="Save the rule here, as JSON.")
@json_option
def solve(
    instance_file: Path,
    solver: str,
    time_limit: float | None,
    out: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Solve the full model in the file INSTANCE, and compare with its reference."""
    from dritr_models.exchange.instances import Instance
    from dritr_models.report import text
    from dritr_models.report.findings import policy_record

    check_outputs([out], [instance_file], solver)
    instance = Instance.load(instance_file)
    rule = instance.solve(solver, time_limit, **settings)
    solution, reference, match = rule.solution, instance.reference, instance.against_reference(rule)
    assert solution is not None
    if out:
        rule.save(out)
    if as_json:
        echo_json(
            {
                "method": rule.method,
                **policy_record(rule),
                "solution": solution.as_dict(),
                "reference": reference and reference.model_dump() | match,
            }
        )
        return
    click.echo(text.rule_section(rule))
    click.echo(text.solution_section(rule, solution))
    if reference:
        verdict = (
            f"{reference.solver} reached {reference.objective:.9g} ({reference.status}). The "
            f"relative gap is {match['gap']:.1e}, and {match['agreement']:.1%} of decisions agree."
        )
        click.echo(text.section("The reference", text.paragraph(verdict)))
