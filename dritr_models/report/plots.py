"""Plots of an evaluation. Each draws on `ax`, or on new axes, and returns the axes."""

from collections.abc import Callable
from dataclasses import astuple
from functools import wraps
from textwrap import fill
from typing import Any, ParamSpec

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from dritr_models.core.arrays import Array
from dritr_models.core.space import Arms
from dritr_models.evaluation.curves import radii_around
from dritr_models.evaluation.diagnostics import FIRM, Stability
from dritr_models.evaluation.evaluation import Evaluation
from dritr_models.evaluation.values import GAINS
from dritr_models.evaluation.verdict import arm_names

_RULE, _SECOND, _FIRST, _GUIDE = "#0b6aa2", "#d9730d", "#6b7785", "#3d4752"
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
    ax, names = axes_or_new(ax), evaluation.policy_names
    table = evaluation.quantiles if quantile else evaluation.table
    assert table is not None, "this evaluation has no tau"
    gains, places = table.loc[[GAINS[rival] for rival in names]], np.arange(len(names))
    ax.axvline(0, color=_GUIDE, lw=0.8)
    ax.hlines(places, gains["low"], gains["high"], color=_RULE, lw=2)
    ax.plot(gains["estimate"].to_numpy(), places, "o", color=_RULE, ms=7)
    ax.set_yticks(places, [fill(_short(f"over {name}", 54), 20) for name in names.values()])
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel="The rule's gain (right is better)")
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
    curve, trial = evaluation.worst_case(radii_around(c), k), evaluation.held.trial
    if c > 1:
        ax.axvline(c, color=_GUIDE, lw=0.8, ls=":")
    ax.set_xlabel(f"Size of the population shift, c (k = {k:g})")
    if advantage:
        ax.axhline(0, color=_GUIDE, lw=0.8)
        _band(ax, curve.loc["advantage"], _RULE)
        ax.set_ylabel("Advantage over the opposite rule")
        return ax
    first, second = map(_short, arm_names(trial.arms))
    _band(ax, curve.loc["treat_none"], _FIRST, f"everyone {first}", ls="--")
    _band(ax, curve.loc["treat_all"], _SECOND, f"everyone {second}", ls="-.")
    _band(ax, curve.loc["rule"], _RULE, "the rule")
    better = "higher" if trial.higher_is_better else "lower"
    ax.set_ylabel(f"{_short(str(trial.sources['y']), 18)} ({better} is better)")
    ax.legend(frameon=False)
    return ax


@plain_text
def plot_budget(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The gain against the share treated, in the order of the rule's score and at random."""
    ax, curve = axes_or_new(ax), evaluation.budget_curve().loc["gain_over_none"]
    first, second = map(_short, arm_names(evaluation.held.trial.arms))
    ax.axhline(0, color=_GUIDE, lw=0.8)
    _band(ax, curve, _RULE, "highest scores first")
    ax.plot([0, 1], [0, curve["estimate"].iloc[-1]], color=_FIRST, ls="--", label="at random")
    if (budget := evaluation.settings.get("budget")) is not None:
        ax.axvline(budget, color=_GUIDE, lw=0.8, ls=":", label="the budget")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=f"Share given {second}", ylabel=f"Gain over everyone {first}")
    ax.legend(frameon=False)
    return ax


@plain_text
def plot_scores(scores: Array, arms: Arms, *, ax: Axes | None = None) -> Axes:
    """How far patients' scores lie from the threshold, by recommended arm."""
    ax = axes_or_new(ax)
    low, high = np.quantile(scores, [0.002, 0.998])
    width = (max(high, 0) - min(low, 0)) / 30 or 1.0
    edges = width * np.arange(np.floor(low / width) - 1, np.ceil(high / width) + 2)
    groups = [scores[scores <= 0] - 1e-9 * width, scores[scores > 0]]
    _histograms(ax, groups, edges, [f"recommended {_short(name)}" for name in arm_names(arms)])
    ax.axvline(0, color=_GUIDE, lw=0.8)
    ax.set_xlabel("The rule's score")
    return ax


@plain_text
def plot_overlap(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The chance of the second arm, among those who got each arm."""
    ax, held = axes_or_new(ax), evaluation.held
    names = list(map(_short, arm_names(held.trial.arms)))
    groups = [held.propensity[held.trial.arm == arm, 1] for arm in (0, 1)]
    _histograms(ax, groups, np.linspace(0, 1, 40), [f"got {name}" for name in names], alpha=0.6)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"Chance of {names[1]}")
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


def _band(ax: Axes, curve: pd.DataFrame, colour: str, label: str = "", **style: Any) -> None:
    x, (estimate, low, high) = curve.index.to_numpy(), curve[["estimate", "low", "high"]].T.values
    ax.fill_between(x, low, high, color=colour, alpha=0.14, lw=0)
    ax.plot(x, estimate, color=colour, lw=1.8, label=label, **style)


def _histograms(
    ax: Axes, groups: list[Array], edges: Array, labels: list[str], alpha: float = 0.9
) -> None:
    for values, colour, label in zip(groups, (_FIRST, _SECOND), labels, strict=True):
        ax.hist(values, edges.tolist(), color=colour, alpha=alpha, rwidth=0.9, label=label)
    ax.margins(y=0.28)  # room for the legend
    ax.set_ylabel("Patients")
    ax.legend(frameon=False, loc="upper right")


def _short(text: str, width: int = 24) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
