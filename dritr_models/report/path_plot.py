"""Plots of the path of rules over c and alpha. Each draws on `ax`, or on new axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.methods.calibration.judging import Calibration
from dritr_models.methods.calibration.paper import Standings
from dritr_models.methods.calibration.path import RulePath, decide, with_costs
from dritr_models.nuisance.shift import read_target
from dritr_models.report.plots import axes_or_new, plain_text

_MOST_NAMED = 6


@plain_text
def plot_path(
    path: RulePath,
    calibration: Calibration | None = None,
    *,
    alpha: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How the rule turns as c grows: its standardised slopes, scaled to length 1.

    The penalty is `alpha`, or that of the calibration's best DR-ITR, or that of the standard ITR.
    """
    if alpha is None:
        alpha = path.alpha[path.standard] if calibration is None else _best_alpha(calibration)
    if not (shown := path.alpha == alpha).any():
        raise InputError(f"The path has no alpha of {alpha!r}, only {listing(path.grid.alphas)}.")
    ax, space = axes_or_new(ax), path.space
    tables = np.array([space.to_original(theta)[1:, 1:] for theta in path.thetas[shown]])
    slopes, names = (tables * space.spread).reshape(len(tables), -1), list(space.names)
    if len(space.arms) > 2:
        names = [f"{name}, for {arm}" for arm in space.arms[1:] for name in space.names]
    slopes = slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-12)
    order = np.argsort(-np.abs(slopes).max(axis=0), kind="stable")
    named, others = order[:_MOST_NAMED], order[_MOST_NAMED:]
    if len(others):
        ax.plot(path.c[shown], slopes[:, others], color="0.8", lw=0.8)
    lines = ax.plot(path.c[shown], slopes[:, named], marker=".")
    ax.legend(lines, [names[j] for j in named], frameon=False)
    ax.set_ylabel(f"Standardised slope, at alpha = {alpha:g}")
    return _along_radius(ax, path, calibration)


@plain_text
def plot_path_value(
    path: RulePath, target: Any, calibration: Calibration | None = None, *, ax: Axes | None = None
) -> Axes:
    """Each rule's predicted gain over the standard ITR on the table `target`, by c and alpha."""
    sample = with_costs(read_target(path.effects.trial, target), target, path.grid.cost)
    ax, decisions = axes_or_new(ax), decide(path.space, sample.features, path.thetas)
    gains = Standings.by_effects(path, decisions, path.predicted(sample), sample.weights).gains
    for alpha in np.unique(path.alpha):
        shown = path.alpha == alpha
        ax.plot(path.c[shown], gains[shown], marker=".", label=f"alpha = {alpha:g}")
    ax.legend(frameon=False)
    ax.set_ylabel("Predicted gain over the standard ITR")
    return _along_radius(ax, path, calibration)


def _best_alpha(calibration: Calibration) -> float:
    best = "robust" if "robust" in calibration.table.index else calibration.winner
    return float(calibration.table.loc[best, "alpha"])


def _along_radius(ax: Axes, path: RulePath, calibration: Calibration | None) -> Axes:
    ax.set(xscale="log", xlabel=f"Radius c (k = {path.grid.k:g})")
    ticks = [c for c in (1, 1.5, 2, 3, 5, 10, 20, 50, 100, 200) if c <= path.c.max()]
    ax.set_xticks(ticks, [f"{c:g}" for c in ticks])
    ax.xaxis.set_minor_formatter(NullFormatter())
    if calibration is not None and (needed := calibration.shift.radius) <= path.c.max():
        ax.axvline(needed, color="0.3", lw=0.8, ls=":")
        ax.text(needed, 1.01, "needed", ha="center", transform=ax.get_xaxis_transform())
    return ax
