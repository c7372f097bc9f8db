"""The sections on the rule itself: what it says, who it treats, and how it was found."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.core.radii import describe_radius
from dritr_models.core.solution import Solution
from dritr_models.data.missing_codes import EVERY_COLUMN
from dritr_models.evaluation.curves import ambiguity_of
from dritr_models.evaluation.diagnostics import covariate_means
from dritr_models.evaluation.verdict import arm_names, decimals, in_words
from dritr_models.formulations.components import Role, role_of
from dritr_models.report.blocks import (
    Aside,
    Block,
    Formula,
    Plot,
    Table,
    by_row,
    intervals,
    number,
    section,
)
from dritr_models.report.findings import Findings
from dritr_models.rules.linear import Linear
from dritr_models.rules.rule import Rule, Setting

_FLAT = 1e-4
"""Scores whose range is under this share of their size differ by the solver's rounding alone."""
_MOST_CANDIDATES = 8
_SMALLEST_GROUP = 5
"""The means of fewer patients would come close to showing their rows."""
_FORMS = {
    "convex": "One convex model of the loss, with any edits added.",
    "majorant": "A sequence of convex models, each lying above the smoothed risk (BSUM).",
    "joint": "One nonlinear model of the smoothed worst-case risk and its dual variables.",
    "exact": "An integer model, with a yes-or-no variable for each patient's recommendation.",
}


def state_rule(rule: Rule, scores: Array | None = None) -> Iterator[Block]:
    """What a rule says. Patients' `scores` show whether it tells any of them apart."""
    names, ambiguity = arm_names(rule.arms), ambiguity_of(rule.settings)
    if not rule.policy.needs:
        scores = rule.policy.scores([], {}, 1)
    given = [] if scores is None else np.unique(scores.argmax(axis=1)).tolist()
    if scores is not None and len(given) == 1 and _are_flat(scores):
        yield f"The rule gives everyone {names[given[0]]}."
    else:
        if len(given) == 1:
            yield f"The rule gives every one of these patients {names[given[0]]}."
        heading, working = rule.policy.describe(tuple(names))
        yield heading
        yield from (Formula(x, isinstance(rule.policy, Linear)) for x in working.split("\n\n"))
    yield f"It aims for {rule.aim}. {rule.direction}{_limits(rule)}"
    if ambiguity.has_shift:
        yield describe_radius(ambiguity.c, ambiguity.k)
    if rule.edits:
        yield f"Edits: {'; '.join(rule.edits)}."
    if reason := rule.settings.get("loss_reason"):
        yield str(reason)


def _are_flat(scores: Array) -> bool:
    return bool((np.ptp(scores, axis=0) <= _FLAT * np.abs(scores[0])).all())


@section("The rule")
def the_rule(findings: Findings, in_full: bool) -> Iterator[Block]:
    rule = findings.rule
    yield from state_rule(rule, findings.scores)
    if (summary := findings.coefficients) is not None:
        yield summary.description.replace(f" It aims for {rule.aim}.", "")  # said just above
        yield Table(_coefficient_cells(summary.table, summary.level))
        yield from map(Aside, summary.notes)


@section("Calibration to the target")
def calibration(findings: Findings, in_full: bool) -> Iterator[Block]:
    if (account := findings.calibration) is None:
        return
    yield from str(account).splitlines()
    table = account.table
    if len(table) > _MOST_CANDIDATES:
        yield f"The best {_MOST_CANDIDATES} of {len(table)} candidates:"
        table = table.nlargest(_MOST_CANDIDATES, "gain")
    cells = table.map(number).rename_axis(None)
    places = decimals(table["se"].max())
    cells[["gain", "se"]] = table[["gain", "se"]].map(lambda value: f"{value:z,.{places}f}")
    yield Table(cells.assign(treated=table["treated"].map("{:.0%}".format)))
    yield Aside("The gain is over the standard rule, for each patient of the target.")
    caption = "How the DR-ITR's slopes change as it guards against a larger shift."
    yield Plot("plot_path", (findings.estimator.path_, account), caption)


@section("Who it treats")
def who_it_treats(findings: Findings, in_full: bool) -> Iterator[Block]:
    trial, (total, in_table) = findings.trial, findings.shares_in_table
    names, given = arm_names(trial.arms), findings.scores.argmax(axis=1)
    counts = np.bincount(given, minlength=len(names))
    shares = np.bincount(given, trial.weights, len(names)) / trial.weights.sum()
    order = [1, 0] if len(names) == 2 else list(range(len(names)))
    # Of two arms, one says it all.
    stated = [1] if len(names) == 2 else [j for j in order if counts[j] or in_table[j]]
    whose = "the trial's" if findings.calibration is not None else "the"
    lead = (
        f"It recommends {in_words([f'{names[j]} for {counts[j]:,}' for j in stated])} of {whose} "
        f"{len(trial):,} patients analysed ({in_words([f'{shares[j]:.0%}' for j in stated])}"
        f"{', weighted' if np.ptp(trial.weights) else ''})"
    )
    if total != len(trial):
        percents = in_words([f"{in_table[j]:.0%}" for j in stated])
        lead += f", and for {percents} of all {total:,} in the table"
    groups = {names[j]: 1.0 * (given == j) for j in order if counts[j] >= _SMALLEST_GROUP}
    if len(groups) < 2:
        yield f"{lead}."
        return
    yield f"{lead}. Covariate means, by recommendation:"
    yield Table(by_row(covariate_means(trial, groups)))
    if isinstance(findings.rule.policy, Linear):
        yield Plot("plot_scores", (findings.scores, trial.arms), "Patients near 0 are close calls.")


@section("The data")
def the_data(findings: Findings, in_full: bool) -> Iterator[Block]:
    trial, sources = findings.trial, findings.trial.sources
    facts = {"Patients analysed": f"{len(trial):,}"}
    if "treatment" in sources:
        counts = [
            f"{np.sum(trial.arm == j):,} got {x}" for j, x in enumerate(arm_names(trial.arms))
        ]
        facts["Arms"] = in_words(counts)
    roles = {"y": "Outcome", "status": "Status", "event": "Event", "treatment": "Treatment column"}
    roles |= {"propensity": "Known propensity", "sample_weight": "Sampling weights"}
    roles |= {"clusters": "Clusters", "effect": "Given effect", "rewards": "Given rewards"}
    facts |= {label: number(sources[role]) for role, label in roles.items() if role in sources}
    facts["Covariates"] = ", ".join(trial.encoding.columns)
    if declared := findings.rule.missing_codes:
        facts["Missing codes"] = "; ".join(
            f"{'every column' if name == EVERY_COLUMN else name}: "
            + (", ".join(x if isinstance(x, str) else f"{x:.15g}" for x in codes) or "none")
            for name, codes in declared.items()
        )
    yield _facts(facts)
    yield from findings.notes


@section("How it was solved")
def how_it_was_solved(findings: Findings, in_full: bool) -> Iterator[Block]:
    yield describe_solving(findings.rule, findings.solution, in_full)


def describe_solving(rule: Rule, solution: Solution | None, in_full: bool) -> Block:
    settings = ", ".join(
        f"{name} = {number(value)}"
        for name, value in rule.settings.items()
        if value is not None and name != "loss_reason" and (name != "cost" or value)
    )
    facts = {"Method": f"{rule.method}: {settings}."}
    if solution is not None:
        if in_full and solution.form in _FORMS:
            facts["Formulation"] = _FORMS[solution.form]
        facts |= _solver_record(solution)
    return _facts(facts) if in_full else " ".join(facts.values())


def _solver_record(solution: Solution) -> dict[str, str]:
    steps = f"{solution.iterations} iteration{'s' * (solution.iterations != 1)}"
    steps += f", {solution.seconds:.2f} s" * bool(solution.seconds)
    record = {
        "Solver": f"The {solution.form} model ({solution.model_class}) went to {solution.solver}: "
        f"{solution.status}, objective {solution.objective:.6g}, {steps}."
    }
    if solution.explicit_rows < solution.rows:
        record["Rows"] = (
            f"{solution.explicit_rows:,} of {solution.rows:,} rows were written out. The others "
            "were folded, and checked against the answer."
        )
    if solution.form == "exact" and solution.bound is not None:
        record["Bound"] = f"No rule can be below {solution.bound:.6g}, a gap of {solution.gap:.3g}."
    prices = [
        f"{name}: {x:.4g}"
        for name, x in solution.shadow_prices.items()
        if x and Role.DEFINITION not in role_of(name.partition("[")[0])
    ]
    if prices:
        shown = "; ".join(prices[:10]) + (
            f"; and {len(prices) - 10:,} more" if len(prices) > 10 else ""
        )
        record["Shadow prices"] = f"One more unit of a limit changes the objective by: {shown}."
    if gains := [f"{x:.3g} on {arms}" for arms, x in solution.gain_per_percent.items()]:
        record["Budget"] = (
            f"One more percent of patients would gain, on average over all: {'; '.join(gains)}."
        )
    return record | ({"Note": solution.message} if solution.message else {})


def _limits(rule: Rule) -> str:
    """The costs and the budgets, as further sentences."""
    names = dict(zip(map(str, rule.arms), arm_names(rule.arms), strict=True))
    others = list(names.values())[1:]

    def by_arm(setting: Setting) -> dict[str, Setting]:
        if isinstance(setting, dict):
            return {names[arm]: value for arm, value in setting.items()}
        return {} if setting is None else {" or ".join(others): setting}

    text = ""
    for name, cost in by_arm(rule.settings.get("cost")).items():
        if cost:
            price = f"each patient's {cost}" if isinstance(cost, str) else number(cost)
            text += f" Giving {name} costs {price}, in the outcome's units."
    for name, share in by_arm(rule.settings.get("budget")).items():
        if isinstance(share, float):
            text += f" The budget allows {name} for at most {100 * share:g}% of patients."
    return text


def _coefficient_cells(table: pd.DataFrame, level: float) -> pd.DataFrame:
    """Each coefficient is in its own units, so each has its own precision."""
    if table["se"].isna().all():
        return table[["estimate"]].map(number).rename_axis(None)
    cells = pd.concat([intervals(table.iloc[[j]], level, "estimate") for j in range(len(table))])
    cells["p"] = ["<0.001" if p < 0.001 else f"{p:z.3f}" for p in table["p"]]
    cells.iloc[table["se"].isna().to_numpy(), 1:] = "-"
    return cells.rename_axis(None)


def _facts(facts: dict[str, str]) -> Table:
    return Table(pd.DataFrame({"": facts}))
