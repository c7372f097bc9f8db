"""A rule's worth against the size of a population shift, and against a budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, effective_size
from dritr_models.core.problems import conjugate
from dritr_models.core.worst_case import worst_case
from dritr_models.inference.diagnostics import covariate_means
from dritr_models.inference.held_out import HeldOut, Policy, Response
from dritr_models.inference.intervals import Interval

QUANTITIES = ("rule", "treat_all", "treat_none", "advantage")
FEWEST_EFFECTIVE = 30
"""A worst population that is worth fewer patients gets no interval, as one would cover poorly."""


@dataclass(frozen=True, eq=False)
class WorstPopulation:
    """The population, within a radius, in which one quantity is at its worst."""

    weights: pd.Series
    """Its density ratio at each usable row, by position in the table."""
    means: pd.DataFrame
    """Covariate means in the `trial` and in the `worst` population; the `shift` is in SDs."""
    effective_size: float


def radius_of(settings: Mapping[str, Any]) -> tuple[float, float]:
    """A rule's own c and k, or 1 and 2 if it has none."""
    return float(settings.get("c") or 1.0), float(settings.get("k") or 2.0)


def radii_around(c: float) -> Array:
    """Radii from 1 to past `c`, closer together near 1, where the curves are steepest."""
    grid = 1 + max(1.0, 1.25 * (c - 1)) * np.linspace(0, 1, 11) ** 2
    return np.union1d(grid.round(2), [c])


def worst_case_curve(held: HeldOut, radii: Sequence[float], k: float) -> pd.DataFrame:
    rows = {(name, c): _worst_row(held, name, c, k) for name in QUANTITIES for c in radii}
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "c"])
    return pd.DataFrame(rows.values(), index, [*Interval._fields, "effective_size"])


def worst_population(held: HeldOut, quantity: str, c: float, k: float) -> WorstPopulation:
    trial, policy = held.trial, _policy(held, quantity)
    ratio = _tilt(held, _as(quantity, held.modelled).under(policy), c, k)[0]
    means = covariate_means(trial, {"trial": np.ones(len(trial)), "worst": ratio})
    means["shift"] = (means["worst"] - means["trial"]) / trial.encoding.spread[: len(means)]
    weights = pd.Series(ratio, trial.rows, name="weight")
    return WorstPopulation(weights, means, effective_size(ratio * trial.weights))


def _worst_row(held: HeldOut, quantity: str, c: float, k: float) -> tuple[float, ...]:
    """The regressions choose the population, and the doubly robust scores measure it."""
    policy, scored = _policy(held, quantity), _as(quantity, held.scored)
    modelled = _as(quantity, held.modelled).under(policy)
    ratio, plug_in = _tilt(held, modelled, c, k)
    scores = plug_in + ratio * (scored.under(policy) - modelled)
    interval = held.interval(scores, policy, ratio * scored.effect)
    sign = 1.0 if quantity == "advantage" else held.trial.direction
    size = effective_size(ratio * held.trial.weights)
    if c > 1 and size < FEWEST_EFFECTIVE:
        return sign * interval.estimate, np.nan, np.nan, np.nan, size
    return *interval.times(sign), size


def _policy(held: HeldOut, quantity: str) -> Policy:
    return {"treat_all": Policy(1.0), "treat_none": Policy(0.0)}.get(quantity, held.rule)


def _as(quantity: str, response: Response) -> Response:
    """The advantage is the paper's value: the rule's benefit less that of the opposite rule."""
    return Response(-response.effect, 2 * response.effect) if quantity == "advantage" else response


def _tilt(held: HeldOut, benefit: Array, c: float, k: float) -> tuple[Array, Array]:
    """The worst density ratio, and each row's term of the dual, whose mean is the worst case.

    Each fold is tilted on its own. A fold with lucky outcomes has the lowest predictions from the
    other folds, so a pooled tilt would favour it and come out too high.
    """
    ratio, terms, power = np.ones(len(benefit)), benefit.copy(), conjugate(k)
    for fold in np.unique(held.folds) if c > 1 else ():
        rows = held.folds == fold
        worst = worst_case(benefit[rows], c, k, held.trial.weights[rows])
        ratio[rows], terms[rows] = worst.weights, -worst.eta
        if worst.lam > 0:
            excess = np.maximum(-benefit[rows] - worst.eta, 0.0) / worst.lam
            terms[rows] -= c * worst.lam * (excess**power / power + 1 / k)
    return ratio, terms


def budget_curve(held: HeldOut, budgets: Sequence[float]) -> pd.DataFrame:
    """The gain from treating each share of patients, highest scores first."""
    effect, rows = held.scored.effect, {}
    centred = effect - held.sampling.mean(effect)
    above, tied = np.stack([_rank(line, held.sampling.shares) for line in held.rule_scores], 1)
    for budget in budgets:
        policy = held.policy(((budget - above) / tied).round(9).clip(0.0, 1.0))
        targeting = (policy.chance - budget) * centred
        rows["gain_over_none", budget] = held.interval(targeting + budget * effect, policy, centred)
        rows["gain_over_random", budget] = held.interval(targeting, policy, centred)
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "budget"])
    return pd.DataFrame(rows.values(), index, Interval._fields).sort_index()


def _rank(scores: Array, shares: Array) -> Array:
    """For each row, the share of patients with a higher score, and the share with the same."""
    place = np.unique(-scores, return_inverse=True)[1]
    tied = np.bincount(place, shares)
    return np.stack([tied.cumsum() - tied, tied])[:, place]
