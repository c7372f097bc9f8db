"""The sections on the rule itself: what it says, who it treats, and how it was found."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array
from dritr_models.core.radii import describe_radius
from dritr_models.core.round_numbers import written
from dritr_models.data.missing_codes import EVERY_COLUMN
from dritr_models.evaluation.curves import ambiguity_of
from dritr_models.evaluation.diagnostics import covariate_means
from dritr_models.evaluation.verdict import arm_names, decimals, in_words
from dritr_models.report.blocks import (
    Aside,
    Block,
    Formula,
    Plot,
    Table,
    by_row,
    facts_table,
    intervals,
    number,
    section,
)
from dritr_models.report.findings import Findings, card_of
from dritr_models.report.wording import tree_size
from dritr_models.rules.linear import Linear
from dritr_models.rules.rule import Rule, Setting
from dritr_models.rules.tree import Tree

_FLAT = 1e-4
"""Scores whose range is under this share of their size differ by the solver's rounding alone."""
_MOST_CANDIDATES = 8
_SMALLEST_GROUP = 5
"""The means of fewer patients would come close to showing their rows."""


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
        if (card := card_of(rule)) is not None:
            yield from _card(card)
        else:
            is_sum = isinstance(rule.policy, Linear)
            yield from (Formula(part, is_sum) for part in working.split("\n\n"))
    yield f"It aims for {rule.aim}. {rule.direction}{_limits(rule)}"
    if ambiguity.has_shift:
        yield describe_radius(ambiguity.c, ambiguity.k)
    if rule.edits:
        yield f"Edits: {'; '.join(rule.edits)}."
    if reason := rule.settings.get("loss_reason"):
        yield str(reason)


def _card(card: pd.DataFrame) -> Iterator[Block]:
    items, points = card.iloc[:-1], card.drop(columns=["item", "per"])
    reasons = [
        f"If {item}" if np.isnan(per) else f"Per {written(per)} of {item}"
        for item, per in zip(items["item"], items["per"], strict=True)
    ]
    signed = points.iloc[:-1].map(lambda x: f"{x:+.12g}" if x else "0")
    cells = pd.concat([signed, points.iloc[-1:].map(written)]).set_axis([*reasons, "Cut-off"])
    yield Table(cells.rename(columns=lambda name: name.removeprefix("points[").removesuffix("]")))
    if items["per"].notna().any():
        yield Aside("Fractions count: half of the amount earns half of the points.")


def _are_flat(scores: Array) -> bool:
    return bool((np.ptp(scores, axis=0) <= _FLAT * np.abs(scores[0])).all())


@section("The rule")
def the_rule(findings: Findings, in_full: bool) -> Iterator[Block]:
    rule = findings.rule
    yield from state_rule(rule, findings.scores)
    if (summary := findings.coefficients) is not None and card_of(rule) is None:
        yield summary.description.replace(f" It aims for {rule.aim}.", "")  # said just above
        yield Table(_coefficient_cells(summary.table, summary.level))
        yield from map(Aside, summary.notes)


@section("The leaves")
def leaves(findings: Findings, in_full: bool) -> Iterator[Block]:
    rule, evaluation, effects = findings.rule, findings.evaluation, findings.leaf_effects
    if not isinstance(rule.policy, Tree) or len(rule.leaves) == 1:
        return
    names = dict(zip(rule.arms, arm_names(rule.arms), strict=True))
    cells = pd.DataFrame({"gets": rule.leaves["arm"].map(names)})
    cells["patients"] = ["-" if n is None else f"{n:,}" for n in findings.leaf_sizes]
    lead = "Each leaf's patients"
    if evaluation is not None and effects is not None:
        effects = evaluation.measure.shown(effects.drop(columns="n")).assign(n=effects["n"])
        level, first = evaluation.held.sampling.level, names[rule.arms[0]]
        units = " in percentage points" if evaluation.measure.is_percent else ""
        lead += (
            f", and the gain{units} over {first} among held-out patients, net of any cost, with "
            f"its {100 * level:g}% interval. A positive gain is better"
        )
        estimate, limits = (column for _, column in intervals(effects, level, "gain").items())
        effects["text"] = (estimate + " (" + limits + ")").mask(effects["estimate"].isna(), "-")
        cells["held out"] = effects["n"].groupby("leaf").first().map("{:,}".format)
        for arm in rule.arms[1:]:
            cells[f"gain from {names[arm]}"] = effects["text"].xs(arm, level="arm")
    width, height = tree_size(rule)
    caption = "The shares are of the patients that the tree was fitted on."
    yield Plot("plot_tree", (rule, effects), caption, height=height, width=width)
    yield f"{lead}."
    rows = rule.leaves["condition"].tolist()
    if not in_full:  # a terminal has no room for the conditions beside the figures
        numbered = {f"Leaf {place}": condition for place, condition in enumerate(rows, start=1)}
        yield Formula("\n".join(f"{name}: {x}" for name, x in numbered.items()), is_sum=False)
        rows = list(numbered)
    yield Table(cells.set_axis(rows))
    if evaluation is not None and evaluation.held.is_cross_fitted:
        yield Aside(
            "These patients chose the leaves, so their effects within them would be too good. Each "
            "was sorted instead by a tree that never saw them, into its most similar leaf. A leaf "
            "with few held-out patients is one that other trees do not find: do not trust it."
        )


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
    yield facts_table(facts)
    yield from findings.notes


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
