"""`dritr fit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dritr_models.cli.output import INPUT, OUTPUT, check_outputs, echo_json, json_option
from dritr_models.cli.request import Request, fit_options, read_request


@click.command()
@click.argument("data", type=INPUT)
@fit_options
@click.option("--out", type=OUTPUT, help="Save the rule here, as JSON.")
@json_option
def fit(data: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Learn a rule from the trial in DATA."""
    check_outputs([out], [data])
    run_fit(read_request(data, options), out, as_json)


def run_fit(request: Request, out: Path | None, as_json: bool) -> None:
    """Fit, print the result, and save the rule."""
    from dritr_models.report import text

    estimator = request.estimator.fit(request.X, request.y, **request.arguments)
    rule, trial, solution = estimator.rule_, estimator.trial_, estimator.solution_
    if out:
        rule.save(out)
    if as_json:
        echo_json(
            {
                "method": rule.method,
                "arms": rule.arms,
                "aim": rule.aim,
                "intercept": rule.intercept,
                "coef": rule.coef.to_dict(),
                "settings": rule.settings,
                "rows": len(trial),
                "treated": text.recommended(rule, trial).sum(),
                "solution": {key: x for key, x in asdict(solution).items() if key != "log"},
                "notes": estimator.notes_,
            }
        )
        return
    click.echo(text.rule_section(rule))
    click.echo(text.treated_section(rule, trial))
    click.echo(text.solution_section(rule, solution))
    if out:
        click.echo(f"Saved the rule to {out}. Apply it with: dritr predict {out} DATA", err=True)
