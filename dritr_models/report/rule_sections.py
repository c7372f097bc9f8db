"""The sections on the rule itself: what it says, who it treats, and how it was found."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dritr_models.core.radii import describe_radius
from dritr_models.data.rules import Rule
from dritr_models.inference.diagnostics import covariate_means
from dritr_models.inference.verdict import arm_names
from dritr_models.report.blocks import Aside, Block, Formula, Plot, Table, by_row, number, section
from dritr_models.report.findings import Findings

_MOST_CANDIDATES = 8
_FORMS = {
    "convex": "one convex model of the loss, whose optimum is global",
    "majorant": "a sequence of convex models, each lying above the smoothed risk (BSUM)",
    "joint": "one nonlinear model of the smoothed worst-case risk and its dual variables",
    "exact": "one integer model, with a yes-or-no variable for each patient's recommendation",
}


@section("The rule")
def the_rule(findings: Findings, in_full: bool) -> Iterator[Block]:
    rule, (c, k) = findings.rule, findings.radius
    heading, _, formula = repr(rule).partition("\n\n")
    yield heading
    yield Formula(formula)
    better = f"{'Higher' if rule.higher_is_better else 'Lower'} {rule.sources.get('y', 'outcome')}"
    yield f"It aims for {rule.aim}. {better} is better.{_limits(rule)}"
    if c > 1:
        yield describe_radius(c, k)
    if rule.edits:
        yield f"Edits: {'; '.join(rule.edits)}."
    if reason := rule.settings.get("loss_reason"):
        yield str(reason)
    if (summary := findings.coefficients) is not None:
        yield summary.description.replace(f" It aims for {rule.aim}.", "")  # said just above
        cells = summary.table.map(number).rename_axis(None)
        cells["p"] = summary.table["p"].map(_p_value)
        yield Table(cells)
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
    yield Table(cells.assign(treated=table["treated"].map("{:.0%}".format)))
    yield Aside("The gain is over the standard rule, for each patient of the target.")


@section("Who it treats")
def who_it_treats(findings: Findings, in_full: bool) -> Iterator[Block]:
    trial, treats = findings.trial, findings.scores > 0
    (first, second), (total, share) = arm_names(trial.arms), findings.treated_in_table
    trial_is_weighted = bool(np.ptp(trial.weights))
    whose = "the trial's" if findings.calibration is not None else "the"
    lead = (
        f"It recommends {second} for {treats.sum():,} of {whose} {len(trial):,} patients analysed "
        f"({np.average(treats, weights=trial.weights):.0%}{', weighted' * trial_is_weighted})"
    )
    lead += f", and for {share:.0%} of all {total:,} in the table" * (total != len(trial))
    if treats.all() or not treats.any():
        yield f"{lead}."
        return
    yield f"{lead}. Covariate means, by recommendation:"
    groups = {second: 1.0 * treats, first: 1.0 * ~treats}
    yield Table(by_row(covariate_means(trial, groups)))
    caption = "Patients near 0 are close calls."
    yield Plot("plot_scores", (findings.scores, trial.arms), caption)


@section("The data")
def the_data(findings: Findings, in_full: bool) -> Iterator[Block]:
    trial, sources = findings.trial, findings.trial.sources
    facts = {"Patients analysed": f"{len(trial):,}"}
    if "treatment" in sources:
        counts = [
            f"{np.sum(trial.treated == j):,} {x}" for j, x in enumerate(arm_names(trial.arms))
        ]
        facts["Arms"] = " and ".join(counts)
    roles = {"y": "Outcome", "treatment": "Treatment column", "propensity": "Known propensity"}
    roles |= {"sample_weight": "Sampling weights", "clusters": "Clusters", "effect": "Given effect"}
    facts |= {label: number(sources[role]) for role, label in roles.items() if role in sources}
    facts["Covariates"] = ", ".join(trial.encoding.columns)
    yield _facts(facts)
    yield from findings.notes


@section("How it was solved")
def how_it_was_solved(findings: Findings, in_full: bool) -> Iterator[Block]:
    rule, solution = findings.rule, findings.solution
    settings = ", ".join(
        f"{name} = {number(value)}"
        for name, value in rule.settings.items()
        if value is not None and name != "loss_reason" and (name != "cost" or value)
    )
    lines = [f"{rule.method}: {settings}."]
    if solution is not None:
        steps = f"{solution.iterations} iteration{'s' * (solution.iterations != 1)}"
        steps += f", {solution.seconds:.2f} s" * bool(solution.seconds)
        if in_full and solution.form in _FORMS:
            lines.append(f"The formulation is {_FORMS[solution.form]}.")
        lines.append(
            f"{solution.solver} solved the {solution.form} model ({solution.model_class}): "
            f"{solution.status}, objective {solution.objective:.6g}, {steps}."
        )
        if solution.explicit_rows < solution.rows:
            lines.append(
                f"{solution.explicit_rows:,} of {solution.rows:,} rows were written out. The "
                "others were folded, and checked against the answer."
            )
        if solution.form == "exact" and solution.bound is not None:
            lines.append(f"No rule can be below {solution.bound:.6g}, a gap of {solution.gap:.3g}.")
        lines += [solution.message] * bool(solution.message)
    yield lines[0]
    yield from [" ".join(lines[1:])] * (len(lines) > 1)


def _limits(rule: Rule) -> str:
    second, (cost, budget) = arm_names(rule.arms)[1], map(rule.settings.get, ("cost", "budget"))
    priced = f" Giving {second} costs {number(cost)}, in the outcome's units." if cost else ""
    if not isinstance(budget, float):
        return priced
    return f"{priced} The budget allows {second} for at most {100 * budget:g}% of patients."


def _p_value(p: float) -> str:
    return "-" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _facts(facts: dict[str, str]) -> Table:
    return Table(pd.DataFrame({"": facts}))
