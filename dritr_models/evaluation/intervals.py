"""Weighted means of row scores, with standard errors that respect clusters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.data.folds import independent_units
from dritr_models.data.trial import Trial


class Interval(NamedTuple):
    """An estimate, its standard error and its confidence limits."""

    estimate: float
    se: float
    low: float
    high: float

    def times(self, sign: float) -> "Interval":
        """The interval for the quantity times 1 or -1."""
        low, high = sorted((sign * self.low, sign * self.high))
        return Interval(sign * self.estimate, self.se, low, high)


def typical_jump(deviations: Array, weights: Array | float = 1.0) -> float:
    """The third moment over the second: the size of a rare event, and 0 if there is no skew."""
    squares = weights * deviations * deviations
    return float(squares @ deviations / (squares.sum() or 1.0))


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the rows were drawn: their shares of the population, in independent units."""

    shares: Array
    units: Index
    level: float

    @classmethod
    def of(cls, trial: Trial, level: float) -> Self:
        return cls(trial.weights / trial.weights.sum(), independent_units(trial)[0], level)

    def mean(self, scores: Array) -> float:
        return float(self.shares @ scores)

    def variance(self, scores: Array) -> float:
        """The variance of `mean`. Each unit's residual is corrected for its leverage (CR2)."""
        return float(self._totals(scores) ** 2 @ (1 / (1 - self._unit_shares)))

    def jump(self, scores: Array) -> float:
        """How far one of the units that skew `scores` moves their mean, and which way."""
        return typical_jump(self._totals(scores))

    def interval(
        self,
        scores: Array,
        variance: float | None = None,
        jumps: tuple[float, float] = (0.0, 0.0),
        freedom: float = math.inf,
    ) -> Interval:
        """A t interval for the mean of `scores`, stretched for `jumps` down and up.

        A sample that lacks its share of rare, large values has both a low mean and a low variance.
        So, as in Wilson's (1927) interval, each limit uses the variance that would hold there: a
        mean that is higher by d, through jumps of size j, has a variance that is higher by d·j.
        """
        estimate = self.mean(scores)
        variance = self.variance(scores) if variance is None else variance
        critical = max(self.critical, float(stdtrit(freedom, (1 + self.level) / 2)))
        lean = self.normal_critical**2 * np.array(jumps) / 2
        down, up = (lean + np.sqrt(lean**2 + critical**2 * variance)).tolist()
        se = max(math.sqrt(variance), *jumps)
        return Interval(estimate, se, estimate - down, estimate + up)

    def _totals(self, scores: Array) -> Array:
        return np.bincount(self.units, self.shares * (scores - self.mean(scores))).astype(float)

    @property
    def normal_critical(self) -> float:
        return float(ndtri((1 + self.level) / 2))

    @cached_property
    def critical(self) -> float:
        freedom = max(effective_size(self._unit_shares) - 1, 1.0)
        return float(stdtrit(freedom, (1 + self.level) / 2))

    @cached_property
    def _unit_shares(self) -> Array:
        return np.bincount(self.units, self.shares).astype(float)
