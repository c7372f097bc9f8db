"""`dritr demo`."""

import textwrap
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import dritr_models
from dritr_models.cli.fit import fit_and_judge
from dritr_models.cli.paths import OUTPUT, check_outputs
from dritr_models.cli.request import Request
from dritr_models.cli.results import Outputs, output_options, show
from dritr_models.core.errors import DritrWarning

_COST = 0.2
_TRIAL = (
    "The OPT trial (Michalowicz et al. 2006) gave periodontal therapy to half of 823 pregnant "
    "women at four clinics. The outcome is mean pocket depth at the last visit, in mm; smaller is "
    f"better. Who should get the therapy, if it is worth its trouble only where it gains {_COST} "
    "mm or more?"
)
_BUDGET = " There is room to treat {:.0%} of the women."
_CLINIC = (
    " Here the rule is for clinic {0}, which is left out of the trial. It is learned at the other "
    "three and calibrated to the covariates of the women at {0}, whose outcomes then test it."
)


@click.command()
@click.option(
    "--target-clinic",
    type=click.Choice(["KY", "MN", "MS", "NY"], case_sensitive=False),
    help="Train on the other clinics, and calibrate to this one.",
)
@click.option("--budget", type=click.FloatRange(0, 1), help="The largest share to treat.")
@click.option(
    "--save-data", type=OUTPUT, help="Save the trial here, as CSV, to try other commands."
)
@output_options
def demo(
    target_clinic: str | None, budget: float | None, save_data: Path | None, **options: Any
) -> None:
    """Fit a robust rule on the periodontal trial that ships with the package."""
    from dritr_models.data import sample
    from dritr_models.files.documents import write_text

    outputs, trial = Outputs(**options), sample.load_opt()
    check_outputs([outputs.out, outputs.report, save_data], [])
    story = _TRIAL + ("" if budget is None else _BUDGET.format(budget))
    story += _CLINIC.format(target_clinic) if target_clinic else ""
    click.echo(textwrap.fill(story, 96) + "\n", err=outputs.as_json)

    settings = {"arms": sample.OPT_ARMS, "higher_is_better": False, "cost": _COST, "budget": budget}
    source, target = (
        trial[trial["Clinic"] != target_clinic],
        trial[trial["Clinic"] == target_clinic],
    )
    covariates = [
        name for name in sample.OPT_COVARIATES if not (target_clinic and name == "Clinic")
    ]
    arguments = {"treatment": source[sample.OPT_TREATMENT], "propensity": 0.5}
    request = Request(
        (dritr_models.CalibratedDRITR if target_clinic else dritr_models.DRITR)(**settings),
        source[covariates],
        source[sample.OPT_OUTCOME],
        arguments | ({"target": target[covariates]} if target_clinic else {}),
    )
    findings = fit_and_judge(request, outputs)
    if target_clinic and outputs.verdict:
        with warnings.catch_warnings(action="ignore", category=DritrWarning):
            test = dritr_models.evaluate(findings.rule, target, sample.OPT_OUTCOME, propensity=0.5)
        notes = tuple(f"In the test at {target_clinic}: {note}" for note in test.notes)
        findings = replace(findings, in_target=test, notes=findings.notes + notes)
    if not outputs.as_json:
        click.echo(err=True)  # parts the notes on the data from the findings
    show(findings, outputs, preface=story)
    if save_data:
        write_text(save_data, trial.to_csv(index=False))
    if not (outputs.as_json or outputs.report):
        click.echo("\nFor plots and diagnostics: dritr demo --report report.html", err=True)
