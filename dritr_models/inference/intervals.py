"""Weighted means of row scores, with standard errors that respect clusters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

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
        totals = np.bincount(self.units, self.shares * (scores - self.mean(scores)))
        return float(totals**2 @ (1 / (1 - self._unit_shares)))

    def interval(self, scores: Array, extra_variance: float = 0.0) -> Interval:
        """A t interval for the mean of `scores`."""
        estimate, se = self.mean(scores), math.sqrt(self.variance(scores) + extra_variance)
        return Interval(estimate, se, estimate - self.critical * se, estimate + self.critical * se)

    @cached_property
    def critical(self) -> float:
        freedom = max(effective_size(self._unit_shares) - 1, 1.0)
        return float(stdtrit(freedom, (1 + self.level) / 2))

    @cached_property
    def _unit_shares(self) -> Array:
        return np.bincount(self.units, self.shares).astype(float)
