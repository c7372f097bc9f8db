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
from dritr_models.evaluation.held_out import HeldOut, Policy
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
    """A rule's own set, or the trial's population if it has none."""
    return Ambiguity(float(settings.get("c") or 1.0), float(settings.get("k") or 2.0))


def quantities(held: HeldOut) -> list[str]:
    return ["rule", *(rival.row for rival in constant_rivals(held)), "advantage"]


def radii_around(c: float) -> Array:
    """Radii from 1 to past `c`, closer together near 1, where the curves are steepest."""
    grid = 1 + max(1.0, 1.25 * (c - 1)) * np.linspace(0, 1, 11) ** 2
    return np.union1d(grid.round(2), [c])


def worst_case_curve(held: HeldOut, ambiguity: Ambiguity, radii: Sequence[float]) -> pd.DataFrame:
    rows = dict[tuple[str, float], tuple[float, ...]]()
    for name in quantities(held):
        curve = _Curve.of(held, name, ambiguity)
        rows |= {(name, c): curve.row(c) for c in radii}
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "c"])
    return pd.DataFrame(rows.values(), index, [*Interval._fields, "effective_size"])


def worst_population(held: HeldOut, quantity: str, ambiguity: Ambiguity) -> WorstPopulation:
    trial, ratio = held.trial, _Curve.of(held, quantity, ambiguity).population(ambiguity.c).weights
    means = covariate_means(trial, {"trial": np.ones(len(trial)), "worst": ratio})
    means["shift"] = (means["worst"] - means["trial"]) / trial.encoding.spread[: len(means)]
    weights = pd.Series(ratio, trial.rows, name="weight")
    return WorstPopulation(weights, means, effective_size(ratio * trial.weights))


@dataclass(frozen=True, eq=False)
class _Curve:
    """One quantity against c. The regressions choose each population, and the scores measure it."""

    held: HeldOut
    ambiguity: Ambiguity
    """The set, whose radius varies along the curve."""
    policy: Policy
    loadings: Array
    sign: float
    modelled: Array
    scores: Array
    stakes: Array
    rungs: list[tuple[float, float]] = field(default_factory=list)
    """At each radius of the ladder so far: the modelled worst case, and the estimate."""

    @classmethod
    def of(cls, held: HeldOut, quantity: str, ambiguity: Ambiguity) -> Self:
        policy = {x.row: x.policy for x in constant_rivals(held)}.get(quantity, held.rule)
        loadings, sign, stakes = policy.chance, held.trial.direction, held.scored
        if quantity == "advantage":  # twice the lead over the mean of the two best arms
            best = np.argsort(held.modelled, axis=1)[:, -2:]
            loadings = 2 * loadings - np.eye(len(held.trial.arms))[best].sum(axis=1)
            sign, stakes = 1.0, 2 * stakes
        modelled, scores = (Policy(loadings).value(x) for x in (held.modelled, held.scored))
        # A fold with lucky outcomes has the lowest predictions from the other folds, and the
        # population must not favour it for that.
        shares, folds, unit = held.sampling.shares, held.folds, scores.std() or 1.0
        levels = np.bincount(folds, shares * modelled) / np.bincount(folds, shares)
        modelled = shares @ modelled + unit * ((modelled - levels[folds]) / unit).round(_PLACES)
        return cls(held, ambiguity, policy, loadings, sign, modelled, scores, stakes)

    def population(self, c: float) -> WorstCase:
        return replace(self.ambiguity, c=c).worst_case(self.modelled, self.held.trial.weights)

    def row(self, c: float) -> tuple[float, ...]:
        worst = self.population(c)
        interval = self._measured(worst, c) if c == 1 else self._interval(worst, c)
        if c > 1 and worst.effective_size < FEWEST_EFFECTIVE:
            return self.sign * interval.estimate, np.nan, np.nan, np.nan, worst.effective_size
        return *interval.times(self.sign), worst.effective_size

    def _interval(self, worst: WorstCase, c: float) -> Interval:
        """The chosen population can only be milder than the worst, so the interval leans low."""
        measured, estimate = self._measured(worst, c), self._estimate(c, worst.value)
        down, up = measured.estimate - measured.low, measured.high - measured.estimate
        # With a bias of known sign, only one limit can fail at a time (Imbens and Manski 2004).
        level, bias = self.held.sampling.level, self._bias(c, self.rungs[0][1] - estimate)
        down = max(down, bias + down * ndtri(level) / self.held.sampling.normal_critical)
        return Interval(estimate, measured.se, estimate - down, estimate + up)

    def _measured(self, worst: WorstCase, c: float) -> Interval:
        """The scores' mean in one population. The dual's terms carry the error in its make-up."""
        terms, ratio, tail = self.modelled, worst.weights, 0.0
        if c > 1:
            tail = ratio.max() / len(ratio) * self._tail_reach
            terms, power = np.full(len(ratio), -worst.eta), self.ambiguity.power
            if worst.lam > 0:
                excess = np.maximum(-self.modelled - worst.eta, 0.0) / worst.lam
                terms -= c * worst.lam * (excess**power / power + 1 / self.ambiguity.k)
        scores = terms + ratio * (self.scores - self.modelled)
        stakes, loadings = ratio[:, None] * self.stakes, ratio[:, None] * self.loadings
        return self.held.interval(scores, self.policy, stakes, loadings, tail)

    @cached_property
    def _tail_reach(self) -> float:
        """How far the population may go on below the sample's worst patient.

        A worst case rests on the tail, which most samples understate. The tail is extended as an
        exponential one, with the mean excess of the lowest √n patients.
        """
        count = math.isqrt(len(self.modelled))
        lowest = np.partition(self.modelled, count)[: count + 1]
        return -math.log((1 - self.held.sampling.level) / 2) * (lowest[-1] - lowest[:-1].mean())

    def _estimate(self, c: float, modelled: float) -> float:
        """The lowest mean measured on a fixed ladder of radii up to c, as the sets are nested.

        Between two rungs it follows the modelled worst case, which never rises either.
        """
        rungs, step = self.rungs, _RUNG**2 / self.ambiguity.power
        # Past this radius, the population can sit wholly on any one row.
        last = -math.log(self.held.sampling.shares.min()) / self.ambiguity.power
        upper = max(math.ceil(math.sqrt(min(math.log(c), last) / step)), 1)
        while len(rungs) <= upper:
            worst = self.population(math.exp(step * len(rungs) ** 2))
            mean = self.held.sampling.mean(worst.weights * self.scores)
            rungs.append((worst.value, min(mean, rungs[-1][1]) if rungs else mean))
        (start, before), (end, after) = rungs[upper - 1 : upper + 1]
        progress = (start - modelled) / (start - end) if start > end else 0.0
        return before + min(max(progress, 0.0), 1.0) * (after - before)

    def _bias(self, c: float, fall: float) -> float:
        """How much further the curve would fall, for differences too faint for the regressions.

        The variance between patients that they miss is about their own sampling variance, and no
        less than a test could overlook. Falls from unrelated causes add in squares.
        """
        width = self.held.trial.encoding.plain_count
        noise = self.held.sampling.variance(self.scores - self.modelled)
        hidden = max(
            _HIDDEN_FREEDOM * math.sqrt(width) * noise, self.held.model_variance(self.loadings)
        )
        normal = ndtri((np.arange(1000) + 0.5) / 1000)
        return (
            math.hypot(fall, math.sqrt(hidden) * worst_case(normal, c, self.ambiguity.k).value)
            - fall
        )
