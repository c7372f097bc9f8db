"""`dritr fit`."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dritr_models
from dritr_models.cli.by_arm import read_by_arm
from dritr_models.cli.options import fit_options
from dritr_models.cli.outcome import coded
from dritr_models.cli.paths import INPUT, check_outputs
from dritr_models.cli.reading import reading
from dritr_models.cli.request import Request, is_given, read_request
from dritr_models.cli.results import Outputs, output_options, show
from dritr_models.cli.sets import SET_FLAGS
from dritr_models.core.errors import DritrError, DritrWarning, InputError

if TYPE_CHECKING:
    from dritr_models.report.findings import Findings

_LONG_WAIT = 20.0
"""Seconds of refitting that call for a word on how to skip it."""
_UNJUDGED = (
    "There is no verdict, because rewards that were estimated on these patients would flatter the "
    "rule. If they came from other data, give --outcome, --treatment and --external-effect."
)


@click.command()
@click.argument("data", type=INPUT)
@fit_options
@click.option("--target", type=INPUT, help="Calibrate to this sample of the patients to treat.")
@click.option(
    "--target-propensity",
    multiple=True,
    metavar="[ARM=]P|COLUMN",
    help="If the target is a trial: its --propensity.  [estimated]",
)
@click.option(
    "--candidates",
    type=click.Choice(["adapted", "paper"]),
    help="With --target: 'paper' keeps to DR-ITRs.  [adapted]",
)
@click.option(
    "--external-effect",
    is_flag=True,
    help="The --rewards came from other data, so these outcomes can judge the rule.",
)
@output_options
def fit(data: Path, target: Path | None, external_effect: bool, **options: Any) -> None:
    """Learn a rule from the trial in DATA, and judge it on held-out patients."""
    outputs = Outputs(**{field.name: options.pop(field.name) for field in fields(Outputs)})
    candidates, propensity = options.pop("candidates"), options.pop("target_propensity")
    check_outputs([outputs.out, outputs.report], [data, target], options["solver"])
    if external_effect and not (options["rewards"] and options["outcome"]):
        raise InputError("--external-effect needs --rewards, and an --outcome to judge them by.")
    if target is None:
        if candidates or propensity:
            raise InputError("--candidates and --target-propensity need --target FILE.")
        request = read_request(data, options)
    else:
        _check_calibrated_options(options)
        request = _calibrated(read_request(data, options), candidates or "adapted")
        request.arguments.update(_read_target(target, request, propensity))
    show(fit_and_judge(request, outputs, external_effect), outputs)


def fit_and_judge(request: Request, outputs: Outputs, external_effect: bool = False) -> "Findings":
    """Fit the rule. If it cannot be judged, a note says why, and the rule is still given."""
    from sklearn.base import clone

    from dritr_models.evaluation.evaluation import cross_evaluate
    from dritr_models.report.findings import Findings

    estimator = request.estimator.fit(request.X, request.y, **request.arguments)
    if not outputs.verdict:
        return Findings.of(estimator)
    if "rewards" in request.arguments and not external_effect:
        warnings.warn(_UNJUDGED, DritrWarning, stacklevel=1)
        return Findings.of(estimator, notes=[_UNJUDGED])
    resamples = outputs.resamples if outputs.report else 0
    if (wait := estimator.solution_.seconds * (5 + resamples) / outputs.jobs) > _LONG_WAIT:
        skip = "--no-verdict skips this"
        if resamples:
            skip += ", and --resamples 0 most of it"
        click.echo(f"Refitting to judge the rule, for about {wait:,.0f} s. {skip}.", err=True)
    evaluation, stability, notes = None, None, []
    shared = {"random_state": estimator.random_state, "n_jobs": outputs.jobs}
    try:
        arguments = request.arguments | shared | {"external_effect": external_effect}
        quiet = clone(estimator).set_params(verbose=False)  # the log is of the rule's own fit
        evaluation = cross_evaluate(quiet, request.X, request.y, **arguments)
        stability = evaluation.stability(resamples, **shared) if resamples else None
    except DritrError as error:
        missing = "verdict" if evaluation is None else "stability check"
        notes.append(
            f"There is no {missing}, because refitting on part of the rows failed: {error}"
        )
        warnings.warn(notes[-1], DritrWarning, stacklevel=1)
    return Findings.of(estimator, evaluation, stability=stability, notes=notes)


def _check_calibrated_options(options: dict[str, Any]) -> None:
    if options["method"] != "dr":
        raise InputError(f"--target calibrates --method dr, not {options['method']}.")
    if options["rewards"]:
        raise InputError("--target calibrates to outcomes, so it takes no --rewards.")
    for name in ("risk", *SET_FLAGS):
        if is_given(options[name]):
            raise InputError(
                f"--{name} does not apply with --target, which is the population. Drop one."
            )
    for name in ("c", "algorithm"):
        if options[name] is not None:
            raise InputError(f"--{name} does not apply with --target, which chooses it. Drop one.")


def _calibrated(request: Request, candidates: str) -> Request:
    """The request with `CalibratedDRITR` in place of `DRITR`."""
    given, estimator = request.estimator.get_params(), dritr_models.CalibratedDRITR(candidates)
    estimator.set_params(**{name: given[name] for name in given.keys() & estimator.get_params()})
    if not isinstance(given["alpha"], str):
        estimator.set_params(alphas=[given["alpha"]])
    return replace(request, estimator=estimator)


def _read_target(path: Path, request: Request, propensity: Sequence[str]) -> dict[str, Any]:
    """The target's arguments. Its outcome, arms and any status are used if all hold values."""
    from dritr_models.data.tables import get_column, has_column
    from dritr_models.evaluation.verdict import in_words
    from dritr_models.files.reading import read_table

    table = read_table(path, reading())
    assert request.y is not None

    def filled(column: Any) -> Any:
        if column is None or not has_column(table, column.name):
            return None
        found = get_column(table, column.name)
        return found if found.dropna().astype(str).str.strip().ne("").any() else None

    own = {"target_y": request.y, "target_treatment": request.arguments["treatment"]}
    if "status" in request.arguments:
        own["target_status"] = request.arguments["status"]
    found = {role: filled(column) for role, column in own.items()}
    arguments = {"target": table, "target_weight": filled(request.arguments.get("sample_weight"))}
    names = in_words([repr(column.name) for column in own.values()])
    if any(column is None for column in found.values()):
        reason = f"it lacks one of {names}"
        if propensity:
            raise InputError(f"--target-propensity needs a target with outcomes, but {reason}.")
        click.echo(f"Calibrating to the covariates of {path}: {reason}.", err=True)
        return arguments
    click.echo(f"Calibrating to {path} as a trial, with its {names}.", err=True)
    codes = request.estimator.missing_codes or {}
    for role in own.keys() - {"target_treatment"}:
        found[role] = coded(found[role], own[role].attrs.get("event"), codes)
    chance = read_by_arm("--target-propensity", propensity, table)
    return arguments | found | {"target_propensity": chance}
