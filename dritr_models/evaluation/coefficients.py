"""A rule's coefficients with standard errors, by the sandwich or by the bootstrap."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from html import escape

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from dritr_models.algorithms.engine import Engine
from dritr_models.core.arrays import Array
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.core.losses import Loss
from dritr_models.core.progress import parallel_map
from dritr_models.data.trial import Trial
from dritr_models.evaluation.resampling import resample_rows
from dritr_models.methods.a_learning.sandwich import ON_KINK, Regression, sandwich
from dritr_models.methods.a_learning.task import ALearningResult, ALearningTask
from dritr_models.rules.rule import Rule

_FEW_CLUSTERS = 20
_UNMOVED = 1e-4
"""Standardised coefficients this close differ by a solver's tolerance."""


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientSummary:
    """The decision function's intercept and coefficients, in original units."""

    table: pd.DataFrame
    """`estimate`, `se`, `low`, `high` and `p`, by coefficient; from three arms, by arm and name.
    NaN where none would be valid."""
    covariance: pd.DataFrame
    method: str
    """"sandwich" or "bootstrap"."""
    level: float
    description: str
    notes: tuple[str, ...] = ()
    """Reasons to read the table with care."""

    def __repr__(self) -> str:
        table = textwrap.indent(self._shown().to_string(), "  ")
        heading, *notes = (textwrap.fill(text, 96) for text in (self.description, *self.notes))
        return "\n\n".join([heading, table, *notes])

    def _repr_html_(self) -> str:
        heading, *notes = (f"<p>{escape(text)}</p>" for text in (self.description, *self.notes))
        return "\n".join([heading, self._shown().to_html(escape=True), *notes])

    def _shown(self) -> pd.DataFrame:
        shown = self.table.map("{:.4g}".format)
        shown["p"] = ["<0.001" if p < 0.001 else f"{p:.3f}" for p in self.table["p"]]
        return shown.mask(self.table.isna(), "-")


def sandwich_summary(
    rule: Rule, regression: Regression, loss: Loss, theta: Array, level: float
) -> CoefficientSummary:
    """Intervals from the sandwich. `theta` must be the optimum with no edits."""
    trial = regression.trial
    if loss.is_sharp and (reason := _without_density(loss, regression, theta)):
        return estimates_only(rule, level, reason)
    variance = sandwich(regression, loss, theta)
    allowed = {
        "clusters": trial.clusters is not None,
        "sampling weights": bool(np.ptp(trial.weights)),
        "the estimated propensity": regression.chance.design is not None,
    }
    allowing = " and ".join(name for name, present in allowed.items() if present)
    source = "sandwich standard errors" + (f", allowing for {allowing}" if allowing else "")
    summary = _summarise(rule, variance.covariance, variance.freedom, "sandwich", source, level)
    return replace(summary, notes=(*_note_blanks(summary.table), *_note_clusters(trial)))


def estimates_only(rule: Rule, level: float, reason: str) -> CoefficientSummary:
    """The table with no standard errors, where the sandwich would mislead."""
    size = len(coefficients_of(rule))
    blank = np.full((size, size), np.nan)
    note = (
        f"There are no standard errors, because the sandwich does not hold: {reason}. The "
        "bootstrap can give intervals, in Python only: summary(method='bootstrap')."
    )
    return replace(_summarise(rule, blank, 1, "sandwich", None, level), notes=(note,))


def bootstrap_summary(
    rule: Rule,
    trial: Trial,
    refit: Callable[[Trial], Rule],
    *,
    level: float,
    resamples: int,
    seed: int,
    n_jobs: int | None,
    constrained: bool,
) -> CoefficientSummary:
    """Intervals from the spread of `refit` over resampled patients, or resampled clusters.

    The coefficients of a `constrained` rule pile up on their limits, so they get percentile
    intervals and no p-values.
    """
    seeds = np.random.SeedSequence(seed).spawn(resamples)
    draws = np.array(parallel_map(partial(_draw, refit, trial), seeds, "Bootstrap", n_jobs))
    covariance = np.atleast_2d(np.cov(draws, rowvar=False))
    if not constrained:
        # A coefficient is exactly 0 where a resample cannot estimate it, or where ties flatten it.
        steady = np.mean(draws == 0, axis=0) < 0.25
        covariance = np.where(np.outer(steady, steady), covariance, np.nan)
    count = len(trial) if trial.clusters is None else len(np.unique(trial.clusters))
    units = "patients" if trial.clusters is None else "clusters"
    source = f"{resamples:,} bootstrap resamples of {count:,} {units}"
    summary = _summarise(rule, covariance, min(count, resamples) - 1, "bootstrap", source, level)
    if not constrained:
        return replace(summary, notes=(*_note_blanks(summary.table), *_note_clusters(trial)))
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    note = (
        "Edits or a budget shape this rule, so these are percentile intervals with no p-values. "
        "They show how the constrained rule varies, and need not cover the true contrast."
    )
    table = summary.table.assign(low=low, high=high, p=np.nan)
    return replace(summary, table=table, notes=(note, *_note_clusters(trial)))


def coefficients_of(rule: Rule) -> Array:
    return rule.linear.table[1:].ravel()


def free_optimum(rule: Rule, trial: Trial, result: ALearningResult) -> tuple[Loss, Array] | None:
    """The optimum with no edits and no budget, or None if they changed the rule."""
    fit = ALearningTask.prepare(trial, result.options).solve(Engine())
    moved = fit.problem.space.to_scaled(rule.linear.table - fit.rule)
    return fit.result.optimum if np.abs(moved).max() < _UNMOVED else None


def _without_density(loss: Loss, regression: Regression, theta: Array) -> str | None:
    """Why a sharp loss's sandwich, which needs the residuals' density at its kinks, would fail."""
    residual = regression.problem.residual(theta)
    if np.abs(residual).max() < ON_KINK:
        return None
    tied = np.count_nonzero(loss.distance_to_kink(residual) < ON_KINK)
    if tied > 2 * len(theta) + 0.02 * len(residual):
        return f"{tied:,} outcomes are tied on the fitted quantile, which has no density there"
    if loss.dead_zone and np.count_nonzero(loss.value(residual) > ON_KINK) < len(theta):
        return "nearly every residual lies inside the dead zone"
    return None


def _draw(refit: Callable[[Trial], Rule], trial: Trial, seed: np.random.SeedSequence) -> Array:
    rng = np.random.default_rng(seed)
    labels = np.arange(len(trial)) if trial.clusters is None else trial.clusters
    units = np.unique(labels, return_inverse=True)[1]
    for _ in range(100):
        rows = resample_rows(units, [np.unique(units)], rng)
        if trial.received[rows].any(axis=0).all():
            return coefficients_of(refit(trial.take(rows)))
    raise InputError("No resample holds every arm. The bootstrap needs a larger trial.")


def _summarise(
    rule: Rule,
    covariance: Array,
    freedom: Array | int,
    method: str,
    source: str | None,
    level: float,
) -> CoefficientSummary:
    names, others = pd.Index(["intercept", *rule.coef.index]), f"arm {rule.arms[1]}"
    if len(rule.arms) > 2:
        names = pd.MultiIndex.from_product([rule.arms[1:], names], names=["arm", "name"])
        others = "each other arm"
    estimate, se = coefficients_of(rule), np.sqrt(covariance.diagonal())
    reach = se * stdtrit(freedom, (1 + level) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
        p = 2 * stdtr(freedom, -np.abs(estimate) / se)
    columns = {"estimate": estimate, "se": se, "low": estimate - reach, "high": estimate + reach}
    cost = ", net of its cost" if rule.settings.get("cost") else ""
    description = (
        f"The benefit of {others} over arm {rule.arms[0]}{cost}, under "
        f"{rule.settings['loss']} loss. It aims for {rule.aim}."
    )
    if source:
        description += f" The {100 * level:g}% intervals come from {source}."
    table = pd.DataFrame(columns | {"p": p}, names)
    return CoefficientSummary(
        table, pd.DataFrame(covariance, names, names), method, level, description
    )


def _note_blanks(table: pd.DataFrame) -> list[str]:
    blank = list(table.index[table["se"].isna()])
    if table.index.nlevels > 1:
        blank = [f"{name} in arm {arm}" for arm, name in blank]
    note = f"No standard error for {listing(blank)}: too few patients or clusters bear on it."
    return [note] if blank else []


def _note_clusters(trial: Trial) -> list[str]:
    if trial.clusters is None or (count := len(np.unique(trial.clusters))) >= _FEW_CLUSTERS:
        return []
    return [f"With only {count} clusters, the standard errors are themselves rough."]
