"""The sections on what the rule is worth, and how far that can be trusted."""

from collections.abc import Iterator
from textwrap import wrap

import pandas as pd

from dritr_models.core.errors import DritrError
from dritr_models.core.radii import describe_radius
from dritr_models.evaluation.curves import FEWEST_EFFECTIVE
from dritr_models.evaluation.declared_sets import FEWEST_UNITS
from dritr_models.evaluation.result import Evaluation
from dritr_models.evaluation.verdict import arm_names
from dritr_models.report.blocks import (
    Aside,
    Block,
    Headline,
    Plot,
    Table,
    by_row,
    intervals,
    number,
    section,
)
from dritr_models.report.findings import Findings, set_in_words
from dritr_models.report.wording import advantage_name, budget_names

_MODEST_SHIFT = 1.2
"""The radius at which the worst case is shown for a rule that has none of its own."""
_APART = (
    "Each line has its own worst population, so the distance between two lines is no gain or harm "
    "for any one group."
)
_MOST_SHIFTED = 8
_BUDGETS = (0.1, 0.25, 0.5, 0.75, 0.9)


@section("Verdict")
def verdict(findings: Findings, in_full: bool) -> Iterator[Block]:
    if (evaluation := findings.evaluation) is None:
        if in_full:
            yield "The rule has not been judged on held-out patients."
        return
    if findings.in_target is not None:
        count = len(findings.in_target.held.trial)
        yield from _verdicts(findings.in_target, "In the target population: ")
        yield Aside(
            f"Judged on {count:,} patients of the target, whose outcomes the rule never saw."
        )
    is_calibrated = findings.calibration is not None
    yield from _verdicts(evaluation, "In the trial's population: " if is_calibrated else "")
    held = evaluation.held
    if held.is_cross_fitted:
        source = (
            f"Cross-fitted: each of {len(held.trial):,} patients was judged by a rule fitted and "
            f"tuned without them, in {len(held.rule_scores)} folds."
        )
        if is_calibrated:
            source += (
                " This speaks of patients like the trial's, not of the target that the rule is for."
            )
        yield Aside(source)
    elif not evaluation.in_sample:
        yield Aside(
            f"Judged on {len(held.trial):,} patients, who must not be those that the rule was "
            "fitted on."
        )


def _verdicts(evaluation: Evaluation, place: str) -> Iterator[Block]:
    for one in filter(None, (evaluation.quantile_verdict, evaluation.verdict)):
        headline = place + one.headline[0].lower() + one.headline[1:] if place else one.headline
        yield Headline(headline, one.gain_shown)
        yield " ".join(one.reasons)


@section("What it is worth")
def values(findings: Findings, in_full: bool) -> Iterator[Block]:
    if (evaluation := findings.evaluation) is None:
        return
    measure, charge = evaluation.measure, _charge(evaluation)
    gains = " Gains are in percentage points." if measure.is_percent else ""
    where = " in the trial's population" if findings.calibration is not None else ""
    longest = max(len(wrap(f"over {rival.words}", 20)) for rival in evaluation.rivals)
    height = max(2.3, 0.8 + 0.2 * longest * len(evaluation.rivals))  # inches, for the names
    for table, is_quantile in ((evaluation.quantiles, True), (evaluation.table, False)):
        if table is not None:
            what = (
                f"The {evaluation.tau:g}-quantile of {measure.name}"
                if is_quantile
                else measure.mean
            )
            yield f"{what}{where}{charge}.{gains} A positive gain is better."
            yield Table(_value_cells(evaluation, measure.shown(table)))
            caption = "An interval that reaches 0 means that the difference could be chance."
            yield Plot("plot_gains", (evaluation,), caption, {"quantile": is_quantile}, height)
    if evaluation.events is not None:
        yield str(evaluation.events)
    if evaluation.held.trial.follow_up is not None:
        caption = (
            "Each curve rests on the patients whose arm agrees with it, weighted for allocation "
            "and censoring. The table also uses the covariates, so it can differ a little."
        )
        yield Plot("plot_survival", (evaluation,), caption, height=3.6)


def _charge(evaluation: Evaluation) -> str:
    trial, cost = evaluation.held.trial, evaluation.settings.get("cost")
    if not trial.costs.any():
        return ""
    if not isinstance(cost, float):
        return ", net of the cost of each patient's arm"
    others = " or ".join(arm_names(trial.arms)[1:])
    price = number(evaluation.measure.factor * trial.direction * -cost) + evaluation.measure.unit
    return f", with {price} added for each patient given {others}"


def _value_cells(evaluation: Evaluation, table: pd.DataFrame) -> pd.DataFrame:
    labels = _labels(evaluation)
    if len(evaluation.held.trial.arms) == 2:
        labels["rule"] += f" ({evaluation.share_treated:.0%} treated)"
    return intervals(table, evaluation.held.sampling.level, "estimate").rename(labels)


def _labels(evaluation: Evaluation) -> dict[str, str]:
    labels = {"rule": "The rule", "advantage": advantage_name(evaluation.held.trial.arms)}
    for rival in evaluation.rivals:
        remark = "" if rival.is_allowed else " (over budget)"
        labels[rival.row] = rival.words[0].upper() + rival.words[1:] + remark
        labels[rival.gain_row] = f"Gain over {rival.words}"
    return labels


@section("If the patients differ from the trial's")
def worst_case(findings: Findings, in_full: bool) -> Iterator[Block]:
    own_c, k, evaluation = findings.ambiguity.c, findings.ambiguity.k, findings.evaluation
    if evaluation is not None and evaluation.settings.get("ambiguity"):
        yield from _over_declared_set(evaluation, in_full)
        return
    if evaluation is None or not (in_full or own_c > 1):
        return
    c = own_c if own_c > 1 else _MODEST_SHIFT
    yield _worst_case_lead(evaluation, f"within c = {c:.3g}")
    if own_c == 1:  # otherwise the section on the rule has said it
        yield describe_radius(c, k)
    curve = evaluation.worst_case(c, k)
    yield _worst_case_table(evaluation, curve)
    if curve["se"].isna().any():
        yield Aside(
            f"A population that is worth under {FEWEST_EFFECTIVE} patients gets no interval, and "
            "its estimate is rough: the trial is too small for a shift of this size."
        )
    if not in_full:
        return
    yield Aside(
        f"{_APART} The intervals reach further on the bad side, because a trial may not reveal the "
        "very worst population."
    )
    options = {"radius": (c, k)}
    caption = "The worst mean outcome, as the shift grows. c = 1 is the trial itself."
    yield Plot("plot_worst_case", (evaluation,), caption, options)
    caption = "The worst advantage over always recommending the other arm."
    if len(evaluation.held.trial.arms) > 2:
        caption = (
            "The advantage is twice the rule's lead over the mean of each patient's two best arms."
        )
    yield Plot("plot_worst_case", (evaluation,), caption, options | {"advantage": True})
    yield from _worst_populations(evaluation, c, k)


def _over_declared_set(evaluation: Evaluation, in_full: bool) -> Iterator[Block]:
    try:
        curve = evaluation.worst_case()
    except DritrError as error:
        yield f"There is no worst case over the declared set. {error}"
        return
    yield _worst_case_lead(evaluation, set_in_words(evaluation))
    yield _worst_case_table(evaluation, curve)
    if curve["se"].isna().any():
        yield Aside(
            f"A population that is worth under {FEWEST_EFFECTIVE} patients gets no interval, nor "
            f"does a set with a group of under {FEWEST_UNITS} independent patients or clusters. "
            "Such an estimate is rough."
        )
    if evaluation.own_set.declared.group_columns:
        yield Aside(
            "The group that looks worst may have been unlucky, so the estimates are a little "
            "gloomy. The intervals allow for that."
        )
    if in_full:
        yield Aside(_APART)
        yield from _worst_populations(evaluation, None, None)


def _worst_case_lead(evaluation: Evaluation, limits: str) -> str:
    net = ", net of the cost," if evaluation.held.trial.costs.any() else ""
    return f"{evaluation.measure.mean}{net} for each policy, in its worst population {limits}."


def _worst_case_table(evaluation: Evaluation, curve: pd.DataFrame) -> Table:
    shown = evaluation.measure.shown(curve).droplevel("c").rename_axis(None)
    cells = intervals(shown, evaluation.held.sampling.level, "worst case")
    return Table(cells.rename(_labels(evaluation)))


def _worst_populations(evaluation: Evaluation, c: float | None, k: float | None) -> Iterator[Block]:
    ill, unsuited = (evaluation.worst_population(c, k, name) for name in ("rule", "advantage"))
    means = pd.DataFrame(
        {
            "trial": ill.means["trial"],
            "worst outcome": ill.means["worst"],
            "least advantage": unsuited.means["worst"],
        }
    )
    shift = pd.concat([ill.means["shift"], unsuited.means["shift"]], axis=1).abs().max(axis=1)
    sizes = " and ".join(dict.fromkeys(f"{one.effective_size:,.0f}" for one in (ill, unsuited)))
    yield (
        "Who they are: covariate means in the trial, where the outcome under the rule is worst, "
        f"and where its advantage is least. Their effective sample size is {sizes}."
    )
    yield Table(by_row(means.loc[shift.nlargest(_MOST_SHIFTED).index]))


@section("Gain against the budget")
def budget(findings: Findings, in_full: bool) -> Iterator[Block]:
    own, evaluation = findings.rule.settings.get("budget"), findings.evaluation
    if evaluation is None or not findings.has_ranking or not (in_full or own is not None):
        return
    for arm, limit in own.items() if isinstance(own, dict) else [(None, own)]:
        yield from _budget_curve(evaluation, arm, limit)


def _budget_curve(evaluation: Evaluation, arm: str | None, limit: object) -> Iterator[Block]:
    shares = sorted({*_BUDGETS, *([limit] if isinstance(limit, float) and limit else [])})
    curve = evaluation.measure.shown(evaluation.budget_curve(shares, arm=arm))
    gain = "gain in percentage points" if evaluation.measure.is_percent else "gain"
    scarce, fallback = budget_names(evaluation.held.trial.arms, arm)
    yield (
        f"The {gain} over giving everyone {fallback}, if {scarce} goes to a share of patients at "
        "random or to those with the highest scores, and how far the scores are ahead."
    )
    by_score, lead = curve.loc["gain_over_none"], curve.loc["gain_over_random"]
    parts = {"at random": by_score - lead, "by score": by_score, "lead": lead}
    both = pd.concat(parts).assign(se=by_score["se"].median())
    shown = intervals(both, evaluation.held.sampling.level, "estimate")
    cells = pd.concat(
        [shown["estimate"].unstack(0)[list(parts)], shown.loc["lead"].iloc[:, 1]], axis=1
    )
    yield Table(cells.rename(lambda share: f"{100 * share:g}%").rename_axis(None))
    caption = "Where the curve is above the dashed line, the scores pick better than chance."
    yield Plot("plot_budget", (evaluation,), caption, {"arm": arm})


@section("Diagnostics")
def diagnostics(findings: Findings, in_full: bool) -> Iterator[Block]:
    evaluation, stability = findings.evaluation, findings.stability
    varies = evaluation is not None and evaluation.held.propensity.std(axis=0).max() > 1e-9
    if evaluation is not None:
        yield f"Overlap. {evaluation.overlap}"
        if evaluation.held.trial.propensity is None:
            yield Aside(
                "Unless the arms were randomised, the results hold only if the covariates include "
                "everything that affected both the arm and the outcome."
            )
        if evaluation.held.trial.follow_up is not None:
            yield Aside(
                "The results hold only if, among patients alike in their covariates and arm, being "
                "censored says nothing of the event."
            )
    if stability is not None:
        yield f"Stability. {stability}"
    if varies:
        caption = "The arms can be compared where both are found."
        if len(findings.trial.arms) > 2:
            caption = "An arm can be judged only for patients whose chance of it is well above 0."
        yield Plot("plot_overlap", (evaluation,), caption)
    if stability is not None:
        caption = "Patients to the left might get another arm after another trial."
        yield Plot("plot_stability", (stability,), caption)
