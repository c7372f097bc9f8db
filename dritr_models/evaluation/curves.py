"""A rule's worth against the size of a population shift."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dritr_models.core.ambiguity import Ambiguity, WorstCase, worst_case
from dritr_models.core.arrays import Array, effective_size
from dritr_models.evaluation.diagnostics import covariate_means
from dritr_models.evaluation.held_out import Assignment, HeldOut
from dritr_models.evaluation.intervals import Interval
from dritr_models.evaluation.rivals import constant_rivals

FEWEST_EFFECTIVE = 30
"""A worst population that is worth fewer patients gets no interval, as one would cover poorly."""
_RUNG = 0.15
"""The ladder's step in √(k* log c). Along it, a worst case falls by about this many SDs a rung."""
_HIDDEN_FREEDOM = 2 * math.sqrt(2)
"""A χ² test on p covariates cannot see a signal within two of its SDs, which is this times √p."""
_PLACES = 9
"""Predictions that agree to this many places, in SDs of the scores, differ only by rounding."""


@dataclass(frozen=True, eq=False)
class WorstPopulation:
    """The population, within a radius, in which one quantity is at its worst."""

    weights: pd.Series
    """Its density ratio at each usable row, by position in the table."""
    means: pd.DataFrame
    """Covariate means in the `trial` and in the `worst` population; the `shift` is in SDs."""
    effective_size: float


def ambiguity_of(settings: Mapping[str, Any]) -> Ambiguity:
    """A rule's own ball. If it has none, or has a declared set, that is the trial's population."""
    c = None if settings.get("ambiguity") else settings.get("c")
    return Ambiguity(float(c or 1.0), float(settings.get("k") or 2.0))


def quantities(held: HeldOut) -> list[str]:
    return ["rule", *(rival.row for rival in constant_rivals(held)), "advantage"]


def radii_around(c: float) -> Array:
    """Radii from 1 to past `c`, closer together near 1, where the curves are steepest."""
    grid = 1 + max(1.0, 1.25 * (c - 1)) * np.linspace(0, 1, 11) ** 2
    return np.union1d(grid.round(2), [c])


def worst_case_rows(
    held: HeldOut, ambiguity: Ambiguity, radii: Sequence[float]
) -> dict[tuple[str, float], tuple[float, ...]]:
    rows = dict[tuple[str, float], tuple[float, ...]]()
    for name in quantities(held):
        curve = _Curve(Quantity.of(held, name), ambiguity)
        rows |= {(name, c): curve.row(c) for c in radii}
    return rows


def describe_population(held: HeldOut, ratio: Array) -> WorstPopulation:
    trial = held.trial
    means = covariate_means(trial, {"trial": np.ones(len(trial)), "worst": ratio})
    means["shift"] = (means["worst"] - means["trial"]) / trial.encoding.spread[: len(means)]
    weights = pd.Series(ratio, trial.rows, name="weight")
    return WorstPopulation(weights, means, effective_size(ratio * trial.weights))


@dataclass(frozen=True, eq=False)
class Quantity:
    """One of `quantities`, by row. The regressions choose a population; the scores measure it."""

    held: HeldOut
    policy: Assignment
    loadings: Array
    sign: float
    modelled: Array
    scores: Array
    stakes: Array

    @classmethod
    def of(cls, held: HeldOut, name: str) -> Self:
        policy = {x.row: x.policy for x in constant_rivals(held)}.get(name, held.rule)
        loadings, sign, stakes = policy.chance, held.trial.direction, held.scored
        if name == "advantage":  # twice the lead over the mean of the two best arms
            best = np.argsort(held.modelled, axis=1)[:, -2:]
            loadings = 2 * loadings - np.eye(len(held.trial.arms))[best].sum(axis=1)
            sign, stakes = 1.0, 2 * stakes
        modelled, scores = (Assignment(loadings).value(x) for x in (held.modelled, held.scored))
        # A fold with lucky outcomes has the lowest predictions from the other folds, and the
        # population must not favour it for that.
        shares, folds, unit = held.sampling.shares, held.folds, scores.std() or 1.0
        levels = np.bincount(folds, shares * modelled) / np.bincount(folds, shares)
        modelled = shares @ modelled + unit * ((modelled - levels[folds]) / unit).round(_PLACES)
        return cls(held, policy, loadings, sign, modelled, scores, stakes)

    def interval(self, scores: Array, ratio: Array, tail: float = 0.0) -> Interval:
        """The mean of `scores`, in which each row's outcome has the weight `ratio`."""
        stakes, loadings = ratio[:, None] * self.stakes, ratio[:, None] * self.loadings
        return self.held.interval(scores, self.policy, stakes, loadings, tail)

    def measured(self, terms: Array, ratio: Array) -> Interval:
        """The scores' mean in a worst population. The dual `terms` carry its own error."""
        tail = ratio.max() / len(ratio) * self._tail_reach
        return self.interval(terms + ratio * (self.scores - self.modelled), ratio, tail)

    def leaning_low(
        self, measured: Interval, estimate: float, fall: float, unit_fall: float
    ) -> Interval:
        """The chosen population can only be milder than the worst, so the interval leans low.

        The worst case is seen to `fall` so far, and that of a standard normal falls by `unit_fall`.
        The variance between patients that the regressions miss is about their own sampling
        variance, and no less than a test could overlook. Unrelated falls add in squares.
        """
        sampling, width = self.held.sampling, self.held.trial.encoding.plain_count
        noise = sampling.variance(self.scores - self.modelled)
        hidden = max(
            _HIDDEN_FREEDOM * math.sqrt(width) * noise, self.held.model_variance(self.loadings)
        )
        bias = math.hypot(fall, math.sqrt(hidden) * unit_fall) - fall
        down, up = measured.estimate - measured.low, measured.high - measured.estimate
        # With a bias of known sign, only one limit can fail at a time (Imbens and Manski 2004).
        down = max(down, bias + down * ndtri(sampling.level) / sampling.normal_critical)
        return Interval(estimate, measured.se, estimate - down, estimate + up)

    @cached_property
    def _tail_reach(self) -> float:
        """How far the population may go on below the sample's worst patient.

        A worst case rests on the tail, which most samples understate. The tail is extended as an
        exponential one, with the mean excess of the lowest √n patients.
        """
        count = math.isqrt(len(self.modelled))
        lowest = np.partition(self.modelled, count)[: count + 1]
        return -math.log((1 - self.held.sampling.level) / 2) * (lowest[-1] - lowest[:-1].mean())


@dataclass(frozen=True, eq=False)
class _Curve:
    """One quantity against the radius of a ball."""

    quantity: Quantity
    ambiguity: Ambiguity
    rungs: list[tuple[float, float]] = field(default_factory=list)
    """At each radius of the ladder so far: the modelled worst case, and the estimate."""

    def population(self, c: float) -> WorstCase:
        weights = self.quantity.held.trial.weights
        return replace(self.ambiguity, c=c).worst_case(self.quantity.modelled, weights)

    def row(self, c: float) -> tuple[float, ...]:
        quantity, worst = self.quantity, self.population(c)
        if c == 1:
            interval = quantity.interval(quantity.scores, worst.weights)
        else:
            interval = self._interval(worst, c)
            if worst.effective_size < FEWEST_EFFECTIVE:
                interval = Interval(interval.estimate, np.nan, np.nan, np.nan)
        return *interval.times(quantity.sign), worst.effective_size

    def _interval(self, worst: WorstCase, c: float) -> Interval:
        quantity, power, k = self.quantity, self.ambiguity.power, self.ambiguity.k
        terms = np.full(len(worst.weights), -worst.eta)
        if worst.lam > 0:
            excess = np.maximum(-quantity.modelled - worst.eta, 0.0) / worst.lam
            terms -= c * worst.lam * (excess**power / power + 1 / k)
        measured, estimate = quantity.measured(terms, worst.weights), self._estimate(c, worst.value)
        unit_fall = -worst_case(ndtri((np.arange(1000) + 0.5) / 1000), c, k).value
        return quantity.leaning_low(measured, estimate, self.rungs[0][1] - estimate, unit_fall)

    def _estimate(self, c: float, modelled: float) -> float:
        """The lowest mean measured on a fixed ladder of radii up to c, as the sets are nested.

        Between two rungs it follows the modelled worst case, which never rises either.
        """
        rungs, step = self.rungs, _RUNG**2 / self.ambiguity.power
        sampling = self.quantity.held.sampling
        # Past this radius, the population can sit wholly on any one row.
        last = -math.log(sampling.shares.min()) / self.ambiguity.power
        upper = max(math.ceil(math.sqrt(min(math.log(c), last) / step)), 1)
        while len(rungs) <= upper:
            worst = self.population(math.exp(step * len(rungs) ** 2))
            mean = sampling.mean(worst.weights * self.quantity.scores)
            rungs.append((worst.value, min(mean, rungs[-1][1]) if rungs else mean))
        (start, before), (end, after) = rungs[upper - 1 : upper + 1]
        progress = (start - modelled) / (start - end) if start > end else 0.0
        return before + min(max(progress, 0.0), 1.0) * (after - before)
