"""`dritr demo`."""

from pathlib import Path

import click

from dritr_models.cli.fit import run_fit
from dritr_models.cli.output import OUTPUT, check_outputs, json_option
from dritr_models.cli.request import Request

_COST = 0.2
_STORY = f"""\
The OPT trial (Michalowicz et al. 2006) gave periodontal therapy to half of 823 pregnant women at
four clinics. The outcome is mean pocket depth at the last visit, in mm; smaller is better. Who
should get the therapy, if it is worth its trouble only where it gains {_COST} mm or more?
"""


@click.command()
@click.option("--out", type=OUTPUT, help="Save the rule here, as JSON.")
@click.option(
    "--save-data", type=OUTPUT, help="Save the trial here, as CSV, to try other commands."
)
@json_option
def demo(out: Path | None, save_data: Path | None, as_json: bool) -> None:
    """Fit a robust rule on the periodontal trial that ships with the package."""
    from dritr_models.data import sample
    from dritr_models.data.documents import write_text
    from dritr_models.estimators.dr_itr import DRITR

    check_outputs([out, save_data], [])
    trial = sample.load_opt()
    if save_data:
        write_text(save_data, trial.to_csv(index=False))
    click.echo(_STORY, err=as_json)
    request = Request(
        DRITR(arms=sample.OPT_ARMS, higher_is_better=False, cost=_COST),
        trial[list(sample.OPT_COVARIATES)],
        trial[sample.OPT_OUTCOME],
        {"treatment": trial[sample.OPT_TREATMENT], "propensity": 0.5},
    )
    run_fit(request, out, as_json)
