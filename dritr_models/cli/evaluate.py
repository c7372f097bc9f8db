"""`dritr evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dritr_models.cli.by_arm import read_by_arm
from dritr_models.cli.options import MEASURES, missing_code_option
from dritr_models.cli.outcome import coded
from dritr_models.cli.output import json_option
from dritr_models.cli.paths import INPUT, check_outputs
from dritr_models.cli.reading import file_options, reading
from dritr_models.cli.request import group_codes
from dritr_models.cli.results import Outputs, report_option, show
from dritr_models.cli.sets import read_set, set_options
from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from dritr_models.rules.rule import Rule

_OPTION_OF = {
    "y": "outcome",
    "treatment": "treatment",
    "sample_weight": "weights",
    "clusters": "clusters",
}


@click.command()
@click.argument("rule_file", metavar="RULE", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--outcome", metavar="COLUMN", help="The outcome.  [as at the fit]")
@click.option("--status", metavar="COLUMN", help="A time's status; '' for none.  [as at the fit]")
@click.option("--event", metavar="LABEL", help="The label that counts as 1.  [as at the fit]")
@click.option("--horizon", type=float, metavar="TIME", help="With a status.  [as at the fit]")
@click.option("--measure", type=MEASURES, help="With a status.  [as at the fit]")
@click.option("--treatment", metavar="COLUMN", help="Each patient's arm.  [as at the fit]")
@click.option(
    "--propensity",
    multiple=True,
    metavar="[ARM=]P|COLUMN",
    help="The known chance of each ARM, or of the second; '' estimates it.  [as at the fit]",
)
@click.option("--weights", metavar="COLUMN", help="Weights; '' for none.  [as at the fit]")
@click.option("--clusters", metavar="COLUMN", help="Clusters; '' for none.  [as at the fit]")
@missing_code_option
@click.option("--tau", type=float, help="Judge this quantile of the outcome too.")
@set_options
@click.option("--seed", type=int, default=0, help="Seeds the folds of the outcome models.  [0]")
@report_option
@json_option
@file_options
def evaluate(
    rule_file: Path, data: Path, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Judge a saved rule on a trial in DATA that it was not fitted on."""
    from dritr_models.data.follow_up import refuse_follow_up
    from dritr_models.data.missing_codes import read_missing_codes
    from dritr_models.evaluation import evaluation
    from dritr_models.files.reading import read_table
    from dritr_models.report.findings import Findings
    from dritr_models.rules.rule import load_rule

    check_outputs([report], [rule_file, data])
    rule, table = load_rule(rule_file), read_table(data, reading())
    parts = tuple(read_set(options, table, rule.columns))
    if not parts and (options["c"] is not None or options["k"] is not None):
        raise InputError(
            "--c and --k go with --groups, --mean or --kl here. Without them, --report and --json "
            "give the worst case for a range of c."
        )
    added = read_missing_codes(group_codes(options["missing_codes"]), table.columns.tolist())
    added = {name: x and rule.missing_codes.get(name, ()) + x for name, x in added.items()}
    rule = replace(rule, missing_codes=rule.missing_codes | added)
    inputs = {
        role: _read_input(table, rule, role, options[key]) for role, key in _OPTION_OF.items()
    }
    inputs["propensity"] = _read_propensity(table, rule, options["propensity"])
    settings = {name: options[name] for name in ("horizon", "measure", "tau")}
    if options["status"] or options["horizon"] or "horizon" in rule.settings:
        inputs["status"] = _read_status(table, rule, options["status"], options["event"])
    else:
        inputs["y"] = _read_complete_outcome(inputs["y"], rule, options["event"])
        if options["status"] is None:
            refuse_follow_up(table, inputs["y"], [*rule.columns, inputs["treatment"].name])
    result = evaluation.evaluate(rule, table, **inputs, **settings, random_state=options["seed"])
    if parts:
        c, k = "auto" if options["c"] is None else options["c"], options["k"]
        declared = {"ambiguity": parts, "c": c, "k": result.ambiguity.k if k is None else k}
        result = replace(result, settings=result.settings | declared)
        result.worst_population()  # a set that was asked for must not fail quietly
    show(Findings.of(rule, result), Outputs(as_json, report))


def _read_input(table: "pd.DataFrame", rule: "Rule", role: str, given: str | None) -> Any:
    """The column that the user names, or else the one that the fit used."""
    from dritr_models.data.tables import get_column

    option, name = _OPTION_OF[role], rule.sources.get(role, "") if given is None else given
    if name == "":
        if role in ("y", "treatment"):
            raise InputError(f"Name the {option} with --{option} COLUMN.")
        return None if role == "clusters" and given is None else ""
    try:
        return get_column(table, str(name))
    except InputError as error:
        raise InputError(f"{error} Name another with --{option}.") from error


def _read_complete_outcome(y: "pd.Series", rule: "Rule", event: str | None) -> "pd.Series":
    from dritr_models.data.missing_codes import codes_of

    name = y.name if y.name in rule.missing_codes else rule.sources.get("y")
    codes = codes_of(rule.missing_codes, name)  # they follow the outcome to a column of any name
    label = rule.sources.get("event") if event is None else event
    return coded(y, label, {} if codes is None else {str(y.name): codes})


def _read_status(table: "pd.DataFrame", rule: "Rule", given: str | None, event: str | None) -> Any:
    """Without `event`, a column goes by name, so that the fit's own keeps the fit's label."""
    from dritr_models.data.tables import get_column

    name = rule.sources.get("status") if given is None else given
    if not name:
        return name
    try:
        column = get_column(table, str(name), "Status")
    except InputError as error:
        raise InputError(f"{error} Name another with --status.") from error
    if event is not None:
        return coded(column, event, rule.missing_codes)
    return column.name


def _read_propensity(table: "pd.DataFrame", rule: "Rule", given: tuple[str, ...]) -> Any:
    from dritr_models.data.tables import get_column
    from dritr_models.evaluation.scoring import is_allocation

    def as_at_fit(source: Any) -> Any:
        if isinstance(source, dict):
            return {arm: as_at_fit(part) for arm, part in source.items()}
        return get_column(table, source, "Propensity column") if isinstance(source, str) else source

    if given:
        return "" if given == ("",) else read_by_arm("--propensity", given, table)
    if (source := rule.sources.get("propensity")) is None:
        return ""
    try:
        # A known allocation is taken over only if these arms bear it out.
        return None if is_allocation(source) else as_at_fit(source)
    except InputError as error:
        raise InputError(f"{error} Name another with --propensity.") from error
