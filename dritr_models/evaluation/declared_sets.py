"""A rule's worth in the worst population of a declared ambiguity set."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit, xlogy

from dritr_models.algorithms.declared import Declared
from dritr_models.algorithms.population import WrittenSet
from dritr_models.core.ambiguity import WorstCase
from dritr_models.core.arrays import Array, Index, effective_size, weighted_quantile
from dritr_models.core.populations import Populations
from dritr_models.data.baseline import baseline_of
from dritr_models.data.cells import read_labels
from dritr_models.data.missing_codes import codes_of, empty_codes
from dritr_models.data.tables import get_column
from dritr_models.evaluation.curves import FEWEST_EFFECTIVE, Quantity
from dritr_models.evaluation.held_out import HeldOut
from dritr_models.evaluation.intervals import Interval

FEWEST_UNITS = 4
"""A group of fewer independent patients or clusters says too little of its own variance."""


@dataclass(frozen=True, eq=False)
class HeldOutSet:
    """A declared set on the held-out rows, with its radius settled."""

    held: HeldOut
    declared: Declared
    populations: Populations | WrittenSet

    @classmethod
    def of(cls, held: HeldOut, declared: Declared, patients: pd.DataFrame | None) -> Self:
        """`patients` is the user's table, for a column of groups that the trial does not hold."""
        trial, groups = held.trial, dict(held.trial.groups)
        for name in declared.group_columns:
            if name not in groups and patients is not None:
                column = get_column(patients, name, "The column of groups").iloc[trial.rows]
                codes = codes_of(trial.missing_codes, column.name)
                groups[name] = read_labels(empty_codes(column, codes)).codes
        return cls(held, *declared.on_baseline(replace(baseline_of(trial), groups=groups)))

    def population(self, quantity: Quantity) -> WorstCase:
        """The regressions choose it, unless it mixes groups, which they may not tell apart."""
        return self._worst(quantity.modelled if self._limits.groups is None else quantity.scores)

    def row(self, quantity: Quantity) -> tuple[float, ...]:
        worst, groups = self.population(quantity), self._limits.groups
        if groups is None:
            interval = self._over_patients(quantity, worst)
        else:
            interval = self._over_groups(quantity, worst, groups)
        if worst.effective_size < FEWEST_EFFECTIVE:
            interval = Interval(interval.estimate, np.nan, np.nan, np.nan)
        return *interval.times(quantity.sign), worst.effective_size

    @property
    def _limits(self) -> Populations:
        found = self.populations
        return found.populations if isinstance(found, WrittenSet) else found

    def _worst(self, values: Array) -> WorstCase:
        return self.populations.worst_case(values, self.held.trial.weights)

    def _over_groups(self, quantity: Quantity, worst: WorstCase, groups: Index) -> Interval:
        """The worst cases of the groups' own limits.

        The lower limit fails only if the truly worst mixture was lucky. The upper one fails if any
        group was unlucky, so the groups share its error (Bonferroni).
        """
        sampling, codes = self.held.sampling, np.unique(groups)
        tail, low, high = (1 - sampling.level) / 2, np.empty(len(groups)), np.empty(len(groups))
        for code in codes:
            inside = groups == code
            by_unit = np.bincount(sampling.units[inside], sampling.shares[inside])
            units = effective_size(by_unit.astype(float))
            if round(units) < FEWEST_UNITS:
                return Interval(worst.value, np.nan, np.nan, np.nan)
            own = self._mean_in(quantity, inside / sampling.mean(1.0 * inside))
            down, up = stdtrit(units - 1, [1 - tail, 1 - tail / len(codes)]) / sampling.critical
            low[inside] = own.estimate - down * (own.estimate - own.low)
            high[inside] = own.estimate + up * (own.high - own.estimate)
        se = self._mean_in(quantity, worst.weights).se
        return Interval(worst.value, se, self._worst(low).value, self._worst(high).value)

    @staticmethod
    def _mean_in(quantity: Quantity, ratio: Array) -> Interval:
        mean = quantity.held.sampling.mean(ratio * quantity.scores)
        return quantity.interval(mean + ratio * (quantity.scores - mean), ratio)

    def _over_patients(self, quantity: Quantity, worst: WorstCase) -> Interval:
        """As for the ball, the scores measure the population, and the interval leans low."""
        ratio, modelled = worst.weights, quantity.modelled
        terms = self._lagrangian(modelled, ratio)
        measured = quantity.measured(terms - self.held.sampling.mean(terms) + worst.value, ratio)
        # Limits on means may move every population one way, so the fall is from the set's middle.
        fall = max(-self._worst(-modelled).value - worst.value, 0.0) / 2
        return quantity.leaning_low(measured, measured.estimate, fall, self._unit_fall)

    def _lagrangian(self, modelled: Array, ratio: Array) -> Array:
        """Each row's influence on the modelled worst case, up to a constant.

        Where the ratio is off its bounds, the values equal the multipliers times the slopes of the
        limits. So a regression on those slopes recovers the multipliers.
        """
        limits, shares = self._limits, self.held.sampling.shares
        if isinstance(self.populations, WrittenSet):  # its limits are unknown, but for the total
            favoured = float(shares @ (ratio > 1))
            return ratio * (modelled - weighted_quantile(modelled, favoured, shares))
        linear = [np.ones(len(ratio)), *(x.values - shares @ x.values for x in limits.means)]
        slopes, terms = linear, [ratio * column for column in linear]
        lower, upper = (0.0, np.inf) if limits.box is None else limits.box
        if math.isinf(limits.k):
            upper = np.minimum(upper, limits.c)
        elif math.isfinite(limits.c):
            slopes.append((ratio / ratio.max()) ** (limits.k - 1))
            terms.append(ratio * slopes[-1] / limits.k)
        if math.isfinite(limits.divergence):
            slopes.append(xlogy(ratio > 0, ratio))
            terms.append(ratio * (slopes[-1] - 1))
        room = np.sqrt(shares) * ((ratio - lower) * (1 - ratio / np.maximum(upper, 1e-12))).clip(0)
        multipliers = np.linalg.lstsq((slopes * room).T, modelled * room, rcond=None)[0]
        return ratio * modelled - multipliers @ np.array(terms)

    @cached_property
    def _unit_fall(self) -> float:
        """How far the set can lower a standard normal variable that no limit mentions."""
        count = len(self.held.trial)
        normal = np.empty(count)
        # Steps of the golden ratio spread the quantiles evenly, whatever the order of the rows.
        steps = (np.arange(count) * (math.sqrt(5) - 1) / 2 % 1).argsort()
        normal[np.lexsort(self.held.scored.T)[steps]] = ndtri((np.arange(count) + 0.5) / count)
        return -(self._worst(normal).value + self._worst(-normal).value) / 2
