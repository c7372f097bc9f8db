"""The default survival model: Cox's, with a baseline for each arm and a ridge from the evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dritr_models.core.arrays import Array, Index, Mask, effective_size, sample_rows
from dritr_models.data.trial import Trial
from dritr_models.nuisance.basis import LINE, SmoothBasis
from dritr_models.nuisance.likelihood import LARGEST_VARIANCE, maximise
from dritr_models.nuisance.shrinkage import Prior

Curves = Callable[[Array], Array]
"""Some patients' chances of outlasting given times: the same row of times, or a column of them."""
SurvivalModel = Callable[[Index], Curves]
"""The curves of some of a trial's rows, all in one arm."""

_TRAINING_ROWS = 20_000
"""Slopes are fitted on at most this many rows, and baselines on all."""
_CHUNK = 20_000
_FEWEST_ENDS = 10
"""Fewer events say nothing of the covariates."""
_FIRST_VARIANCE = 0.1
_DOUBT_OF_LINE, _DOUBT_OF_BEND = 0.5, 1.0
"""Degrees of freedom that a group of columns must earn to stay."""
_LARGEST_LOG_RATIO = 15.0


@dataclass(frozen=True, eq=False)
class Times:
    """A time that ends in what is modelled, an event or a censoring, or else is cut short."""

    time: Array
    ends: Mask
    goes_first: Mask
    """Rows that leave just before any tied ends."""


def fit_hazards(trial: Trial, times: Times) -> SurvivalModel:
    """Smooth effects that the arms share, then straight departures from them in each arm."""
    features, arms = trial.neutral_features, range(len(trial.arms))
    members = [np.flatnonzero(trial.arm == arm) for arm in arms]
    log_ratio = np.zeros(len(trial))
    sample = sample_rows(len(trial), _TRAINING_ROWS)
    weights = trial.weights * effective_size(trial.weights) / len(trial)
    if times.ends[sample].sum() >= _FEWEST_ENDS:
        basis = SmoothBasis.learn(features, detail=False, products=False)
        strata = [sample[trial.arm[sample] == arm] for arm in arms]
        sets = [_RiskSets.of(times, rows, weights) for rows in strata]
        design = basis.expand(features[np.concatenate(strata)])[:, 1:]
        doubt = np.where(basis.kinds == LINE, _DOUBT_OF_LINE, _DOUBT_OF_BEND)
        shared = _slopes(_Partial(sets, np.zeros(len(sample))), design, basis.groups, doubt)
        for first in range(0, len(trial), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            log_ratio[chunk] = basis.expand(features[chunk])[:, 1:] @ shared
        lines = np.arange(features.shape[1])
        for risk_sets, rows, everyone in zip(sets, strata, members, strict=True):
            if times.ends[rows].sum() >= _FEWEST_ENDS:
                likelihood = _Partial([risk_sets], log_ratio[rows])
                own = _slopes(
                    likelihood, features[rows], lines, np.full(len(lines), _DOUBT_OF_BEND)
                )
                log_ratio[everyone] += features[everyone] @ own
    ratio = _ratio(log_ratio)
    baselines = [_RiskSets.of(times, rows, weights).baseline(ratio[rows]) for rows in members]

    def curves(rows: Index) -> Curves:
        steps, hazard = baselines[trial.arm[rows[0]]]
        return lambda at: np.exp(-ratio[rows, None] * hazard[steps.searchsorted(at, "right")])

    return curves


def _ratio(log_ratio: Array) -> Array:
    return np.exp(log_ratio.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))


def _slopes(likelihood: "_Partial", design: Array, groups: Index, doubt: Array) -> Array:
    prior = Prior(groups, np.full(len(doubt), _FIRST_VARIANCE), doubt, LARGEST_VARIANCE)
    return maximise(likelihood, design, np.zeros(len(groups)), prior, learn_prior=True)[0]


@dataclass(frozen=True, eq=False)
class _RiskSets:
    """One arm's rows, by how many of its distinct ending times each was at risk for."""

    steps: Array
    reach: Index
    ends: Array
    """Each row's weight if it ended, and else 0."""
    weights: Array

    @classmethod
    def of(cls, times: Times, rows: Index, weights: Array) -> "_RiskSets":
        time, ends = times.time[rows], times.ends[rows]
        steps = np.unique(time[ends])
        time = np.where(times.goes_first[rows], np.nextafter(time, -np.inf), time)
        return cls(steps, steps.searchsorted(time, "right"), ends * weights[rows], weights[rows])

    @cached_property
    def ended(self) -> Array:
        return self.by_step(self.ends)

    @cached_property
    def gone(self) -> Array:
        """How much of a row that ends is out of its last risk set, as in Efron's (1977) ties."""
        tied = np.bincount(self.reach, self.ends > 0)[self.reach]
        return (self.ends > 0) * (1 - 1 / np.maximum(tied, 1)) / 2

    @cached_property
    def _by_reach(self) -> sparse.csr_array:
        count, rows = len(self.steps) + 1, np.arange(len(self.reach))
        return sparse.csr_array((np.ones(len(rows)), (self.reach, rows)), (count, len(rows)))

    def by_step(self, values: Array) -> Array:
        """The total over the rows that leave at each step."""
        return np.asarray(self._by_reach @ values)[1:]

    def at_risk(self, values: Array) -> Array:
        return np.cumsum(self.by_step(values)[::-1], axis=0)[::-1]

    def exposed(self, values: Array) -> Array:
        return self.at_risk(values) - self.by_step((values.T * self.gone).T)

    def baseline(self, ratio: Array) -> tuple[Array, Array]:
        """The steps, and the cumulative hazard before and after each.

        It is Kalbfleisch and Prentice's (1973) without ties, and Kaplan-Meier's without covariates.
        """
        ending = self.by_step(self.ends * ratio)
        share = np.minimum(ending / self.at_risk(self.weights * ratio), np.nextafter(1.0, 0.0))
        return self.steps, np.append(0.0, np.cumsum(-np.log1p(-share) * self.ended / ending))


@dataclass(frozen=True, eq=False)
class _Partial:
    """Cox's partial likelihood, for rows that come arm by arm."""

    arms: Sequence[_RiskSets]
    offset: Array

    def loss(self, predictor: Array) -> float:
        total = 0.0
        for sets, ratio in zip(
            self.arms, self._split(_ratio(predictor + self.offset)), strict=True
        ):
            total += sets.ended @ np.log(sets.exposed(sets.weights * ratio))
            total -= sets.ends @ np.log(ratio)
        return total

    def expand(self, design: Array, predictor: Array) -> tuple[Array, Array]:
        curvature, descent = np.zeros((design.shape[1],) * 2), np.zeros(design.shape[1])
        ratios = self._split(_ratio(predictor + self.offset))
        for sets, ratio, columns in zip(self.arms, ratios, self._split(design), strict=True):
            risk = sets.weights * ratio
            exposed = sets.exposed(risk)
            hazard = np.append(0.0, sets.ended / exposed)
            expected = risk * (np.cumsum(hazard)[sets.reach] - sets.gone * hazard[sets.reach])
            means = sets.exposed(columns * risk[:, None]) * (np.sqrt(sets.ended) / exposed)[:, None]
            scaled = columns * np.sqrt(expected)[:, None]
            curvature += scaled.T @ scaled - means.T @ means
            descent += (sets.ends - expected) @ columns
        return curvature, descent

    def _split(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(sets.reach) for sets in self.arms])[:-1])
