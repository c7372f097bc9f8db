"""Plots of an evaluation. Each draws on `ax`, or on new axes, and returns the axes."""

from collections.abc import Callable
from dataclasses import astuple
from functools import wraps
from textwrap import fill
from typing import Any, Literal, ParamSpec

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from dritr_models.core.arrays import Array
from dritr_models.core.space import Arms
from dritr_models.data.arms import find_arm
from dritr_models.evaluation.curves import radii_around
from dritr_models.evaluation.diagnostics import FIRM, Stability
from dritr_models.evaluation.result import Evaluation
from dritr_models.evaluation.rivals import constant_rivals
from dritr_models.evaluation.verdict import arm_names
from dritr_models.report.wording import advantage_name, budget_names

_RULE, _FIRST, _GUIDE = "#0b6aa2", "#6b7785", "#3d4752"
_ARMS = (_FIRST, "#d9730d", "#1b9e77", "#a04fb0", "#c9a400",
         "#d1435b", "#56b4e9", "#7a5230", "#7cae00", "#222222")  # fmt: skip
_DASHES = ("--", "-.", ":")
_Arguments = ParamSpec("_Arguments")


def plain_text(plot: Callable[_Arguments, Axes]) -> Callable[_Arguments, Axes]:
    """Keep dollar signs in users' labels from being read as mathematics."""

    @wraps(plot)
    def draw(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Axes:
        ax = plot(*arguments, **options)
        legend = ax.get_legend()
        labels = [ax.xaxis.label, ax.yaxis.label, *ax.get_yticklabels()]
        for label in labels + (legend.get_texts() if legend else []):
            label.set_parse_math(False)
        return ax

    return draw


@plain_text
def plot_gains(evaluation: Evaluation, *, quantile: bool = False, ax: Axes | None = None) -> Axes:
    """The rule's gain over each policy that ignores the covariates, with its interval."""
    ax, rivals = axes_or_new(ax), evaluation.rivals
    table = evaluation.quantiles if quantile else evaluation.table
    assert table is not None, "this evaluation has no tau"
    table = evaluation.measure.shown(table)
    gains, places = table.loc[[rival.gain_row for rival in rivals]], np.arange(len(rivals))
    ax.axvline(0, color=_GUIDE, lw=0.8)
    ax.hlines(places, gains["low"], gains["high"], color=_RULE, lw=2)
    ax.plot(gains["estimate"].to_numpy(), places, "o", color=_RULE, ms=7)
    ax.set_yticks(places, [fill(_short(f"over {x.words}", 80), 20) for x in rivals])
    ax.set(
        ylim=(len(rivals) - 0.5, -0.5),
        xlabel=_in_units(evaluation, "The rule's gain (right is better)"),
    )
    ax.locator_params(axis="x", nbins=5)
    return ax


@plain_text
def plot_worst_case(
    evaluation: Evaluation,
    *,
    advantage: bool = False,
    radius: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The worst-case outcome under the rule and each arm, or the rule's `advantage`, against c.

    `radius` is the (c, k) to mark; by default the rule's own.
    """
    ax, (c, k) = axes_or_new(ax), radius or astuple(evaluation.ambiguity)
    curve = evaluation.measure.shown(evaluation.worst_case(radii_around(c), k))
    trial = evaluation.held.trial
    if c > 1:
        ax.axvline(c, color=_GUIDE, lw=0.8, ls=":")
    ax.set_xlabel(f"Size of the population shift, c (k = {k:g})")
    if advantage:
        ax.axhline(0, color=_GUIDE, lw=0.8)
        _band(ax, curve.loc["advantage"], _RULE)
        ax.set_ylabel(_in_units(evaluation, advantage_name(trial.arms)))
        return ax
    for row, style in _arm_styles(evaluation).items():
        if len(trial.arms) == 2:
            _band(ax, curve.loc[row], **style)
        else:  # more bands would hide each other
            ax.plot(curve.loc[row, "estimate"], zorder=3, **style)
    _band(ax, curve.loc["rule"], _RULE, "the rule")
    better = "higher" if trial.higher_is_better else "lower"
    ax.set_ylabel(f"{_short(evaluation.measure.axis, 18)} ({better} is better)")
    _legend(ax)
    return ax


@plain_text
def plot_survival(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The share who are event-free against time, under the rule and under each arm."""
    ax, curves = axes_or_new(ax), evaluation.survival()
    for row, style in _arm_styles(evaluation).items():
        ax.step(curves.index, curves[row], where="post", lw=1.3, zorder=3, **style)
    ax.step(curves.index, curves["rule"], where="post", color=_RULE, lw=1.8, label="the rule")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=_short(str(evaluation.held.trial.sources["y"]), 40), ylabel="Event-free")
    ax.margins(x=0)
    _legend(ax)
    return ax


@plain_text
def plot_budget(evaluation: Evaluation, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """The gain against the share treated, or given `arm`, by the rule's score and at random."""
    ax, curves = axes_or_new(ax), evaluation.budget_curve(arm=arm)
    curve = evaluation.measure.shown(curves).loc["gain_over_none"]
    arms, budget = evaluation.held.trial.arms, evaluation.settings.get("budget")
    scarce, fallback = map(_short, budget_names(arms, arm))
    limits = budget if isinstance(budget, dict) else {None: budget}
    budget = limits.get(None if arm is None else str(arms[find_arm(arm, arms, "arm")]))
    ax.axhline(0, color=_GUIDE, lw=0.8)
    _band(ax, curve, _RULE, "highest scores first")
    ax.plot([0, 1], [0, curve["estimate"].iloc[-1]], color=_FIRST, ls="--", label="at random")
    if budget is not None:
        ax.axvline(budget, color=_GUIDE, lw=0.8, ls=":", label="the budget")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(
        xlabel=f"Share given {scarce}",
        ylabel=_in_units(evaluation, fill(f"Gain over everyone {fallback}", 38)),
    )
    ax.legend(frameon=False)
    return ax


@plain_text
def plot_scores(scores: Array, arms: Arms, *, ax: Axes | None = None) -> Axes:
    """How close patients' calls are, by recommended arm. `scores` are from `decision_function`."""
    ax, table = axes_or_new(ax), np.asarray(scores)
    table = np.outer(table, [0.0, 1.0]) if table.ndim == 1 else table
    given, scores, label = table.argmax(axis=1), table[:, 1], "The rule's score"
    if len(arms) > 2:
        scores, label = np.ptp(np.sort(table)[:, -2:], axis=1), "The top score's lead over the next"
    low, high = np.quantile(scores, [0.002, 0.998])
    width = (max(high, 0) - min(low, 0)) / 30 or 1.0
    edges = width * np.arange(np.floor(low / width) - 1, np.ceil(high / width) + 2)
    groups = [scores[given == arm] for arm in range(len(arms))]
    if len(arms) == 2:
        groups[0] = groups[0] - 1e-9 * width  # a score of 0 goes to the first arm
    _histograms(ax, groups, edges, [f"recommended {_short(name)}" for name in arm_names(arms)])
    ax.axvline(0, color=_GUIDE, lw=0.8)
    ax.set_xlabel(label)
    return ax


@plain_text
def plot_overlap(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The chance of the second arm, among those who got each; from three arms, of each arm."""
    ax, held = axes_or_new(ax), evaluation.held
    names = list(map(_short, arm_names(held.trial.arms)))
    groups, labels, axis = list(held.propensity.T), [f"chance of {x}" for x in names], "Chance"
    if len(names) == 2:
        groups = [held.propensity[held.trial.arm == arm, 1] for arm in (0, 1)]
        labels, axis = [f"got {name}" for name in names], f"Chance of {names[1]}"
    _histograms(ax, groups, np.linspace(0, 1, 40), labels, alpha=0.6)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(axis)
    return ax


def plot_stability(stability: Stability, *, ax: Axes | None = None) -> Axes:
    """Each patient's share of resamples that repeat their recommendation."""
    ax = axes_or_new(ax)
    shares = stability.agreement.to_numpy().clip(max=1 - 1e-6) + 1e-9
    ax.hist(shares, np.linspace(0, 1, 11).tolist(), color=_RULE, rwidth=0.92)
    ax.axvline(FIRM, color=_GUIDE, lw=0.8, ls=":")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="Resamples that agree", ylabel="Patients")
    return ax


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _arm_styles(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    """How to draw each arm for everyone, by its row in the table."""
    rows = {int(x.policy.chance.argmax()): x.row for x in constant_rivals(evaluation.held)}
    return {
        rows[arm]: {
            "color": _ARMS[arm],
            "ls": _DASHES[arm % 3],
            "label": f"everyone {_short(name)}",
        }
        for arm, name in enumerate(arm_names(evaluation.held.trial.arms))
    }


def _in_units(evaluation: Evaluation, label: str) -> str:
    return f"{label}\nin percentage points" if evaluation.measure.is_percent else label


def _band(ax: Axes, curve: pd.DataFrame, color: str, label: str = "", **style: Any) -> None:
    x, (estimate, low, high) = curve.index.to_numpy(), curve[["estimate", "low", "high"]].T.values
    ax.fill_between(x, low, high, color=color, alpha=0.14, lw=0)
    ax.plot(x, estimate, color=color, lw=1.8, label=label, **style)


def _histograms(
    ax: Axes, groups: list[Array], edges: Array, labels: list[str], alpha: float = 0.9
) -> None:
    style: dict[str, Any] = {"alpha": alpha, "rwidth": 0.9}
    if len(groups) > 2:  # so many bars would hide each other
        style = {"histtype": "step", "lw": 1.6}
    for values, colour, label in zip(groups, _ARMS, labels, strict=False):
        ax.hist(values, edges.tolist(), color=colour, label=label, **style)
    ax.margins(y=0.28)  # room for the legend
    ax.set_ylabel("Patients")
    _legend(ax, "upper right")


def _legend(ax: Axes, place: Literal["best", "upper right"] = "best") -> None:
    """More than three entries go above the axes, where they cover nothing."""
    if len(ax.get_legend_handles_labels()[1]) <= 3:
        ax.legend(frameon=False, loc=place)
    else:
        ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.45, 1), ncols=2)


def _short(text: str, width: int = 24) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
