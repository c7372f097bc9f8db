"""The default survival model: Cox's, with a baseline for each arm and a ridge from the evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dritr_models.core.arrays import Array, Index, Mask, effective_size, sample_rows
from dritr_models.core.space import even_contrasts
from dritr_models.data.trial import Trial
from dritr_models.nuisance.basis import LINE, SmoothBasis
from dritr_models.nuisance.likelihood import LARGEST_VARIANCE, maximise
from dritr_models.nuisance.shrinkage import Prior

Curves = Callable[[Array], Array]
"""Some patients' chances of outlasting given times: the same row of times, or a column of them."""
SurvivalModel = Callable[[Index, int], Curves]
"""The curves of some of a trial's rows, under one arm."""

_TRAINING_ROWS = 20_000
"""Slopes are fitted on at most this many rows, and baselines on all."""
_CHUNK = 20_000
_FEWEST_ENDS = 10
"""Fewer events say nothing of the covariates."""
_FIRST_VARIANCE = 0.1
_MOST_DEPARTURES = 100
"""Beyond so many columns, only the covariates with the largest score statistics may depart."""
_DOUBT_OF_LINE, _DOUBT_OF_BEND, _DOUBT_OF_DEPARTURE = 0.5, 1.0, 1.0
"""Degrees of freedom that a group of columns must earn to stay."""
_LARGEST_LOG_RATIO = 15.0


@dataclass(frozen=True, eq=False)
class Times:
    """A time that ends in what is modelled, an event or a censoring, or else is cut short."""

    time: Array
    ends: Mask
    goes_first: Mask
    """Rows that leave just before any tied ends."""


@dataclass(frozen=True, eq=False)
class Cox:
    """Smooth effects that the arms share, and straight departures from them in each arm."""

    ratios: Array
    """Each row's hazard under each arm, over that arm's baseline."""
    baselines: list[tuple[Array, Array]]
    has_departures: bool

    @classmethod
    def fit(cls, trial: Trial, times: Times) -> "Cox":
        weights = trial.weights * effective_size(trial.weights) / len(trial)
        log_ratios, has_departures = np.zeros((len(trial), len(trial.arms))), False
        sample = sample_rows(len(trial), _TRAINING_ROWS)
        if times.ends[sample].sum() >= _FEWEST_ENDS:
            strata = [sample[trial.arm[sample] == arm] for arm in range(len(trial.arms))]
            likelihood = _Partial([_RiskSets.of(times, rows, weights) for rows in strata])
            log_ratios, has_departures = _log_ratios(trial, likelihood, np.concatenate(strata))
        ratios, baselines = _ratio(log_ratios), []
        for arm in range(len(trial.arms)):
            rows = np.flatnonzero(trial.arm == arm)
            baselines.append(_RiskSets.of(times, rows, weights).baseline(ratios[rows, arm]))
        return cls(ratios, baselines, has_departures)

    def curves(self, rows: Index, arm: int) -> Curves:
        (steps, hazard), ratio = self.baselines[arm], self.ratios[rows, arm, None]
        return lambda at: np.exp(-ratio * hazard[steps.searchsorted(at, "right")])


def _log_ratios(trial: Trial, likelihood: "_Partial", rows: Index) -> tuple[Array, bool]:
    features = trial.neutral_features
    basis = SmoothBasis.learn(features, detail=False, products=False)
    shared, contrasts = basis.expand(features[rows])[:, 1:], even_contrasts(len(trial.arms))
    contrasts = contrasts - contrasts.mean(axis=0)
    doubt = np.where(basis.kinds == LINE, _DOUBT_OF_LINE, _DOUBT_OF_BEND)
    count = contrasts.shape[1]
    lines = np.arange(features.shape[1])
    if len(lines) * count > _MOST_DEPARTURES:
        predictor = shared @ _slopes(likelihood, shared, basis.groups, doubt)
        scores = (likelihood.residuals(predictor) * contrasts[trial.arm[rows]].T) @ features[rows]
        lines = np.argsort(-(scores**2).sum(axis=0))[: _MOST_DEPARTURES // count]
    departures = features[rows][:, lines, None] * contrasts[trial.arm[rows], None]
    slopes = _slopes(
        likelihood,
        np.hstack([shared, departures.reshape(len(rows), -1)]),
        np.append(basis.groups, len(doubt) + np.arange(len(lines)).repeat(count)),
        np.append(doubt, np.full(len(lines), _DOUBT_OF_DEPARTURE)),
    )
    common, own = np.split(slopes, [shared.shape[1]])
    chunks = (features[first : first + _CHUNK] for first in range(0, len(features), _CHUNK))
    level = np.concatenate([basis.expand(chunk)[:, 1:] @ common for chunk in chunks])
    by_arm = np.zeros((features.shape[1], len(trial.arms)))
    by_arm[lines] = own.reshape(len(lines), count) @ contrasts.T
    return level[:, None] + features @ by_arm, bool(own.any())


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

    def expected(self, ratio: Array) -> Array:
        risk = self.weights * ratio
        hazard = np.append(0.0, self.ended / self.exposed(risk))
        return risk * (np.cumsum(hazard)[self.reach] - self.gone * hazard[self.reach])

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

    def loss(self, predictor: Array) -> float:
        total = 0.0
        for sets, ratio in zip(self.arms, self._split(_ratio(predictor)), strict=True):
            total += float(sets.ended @ np.log(sets.exposed(sets.weights * ratio)))
            total -= float(sets.ends @ np.log(ratio))
        return total

    def residuals(self, predictor: Array) -> Array:
        """Each row's ends, less those expected of it."""
        pairs = zip(self.arms, self._split(_ratio(predictor)), strict=True)
        return np.concatenate([sets.ends - sets.expected(ratio) for sets, ratio in pairs])

    def expand(self, design: Array, predictor: Array) -> tuple[Array, Array]:
        curvature, ratios = np.zeros((design.shape[1],) * 2), self._split(_ratio(predictor))
        for sets, ratio, columns in zip(self.arms, ratios, self._split(design), strict=True):
            risk = sets.weights * ratio
            means = sets.exposed(columns * risk[:, None])
            means *= (np.sqrt(sets.ended) / sets.exposed(risk))[:, None]
            scaled = columns * np.sqrt(sets.expected(ratio))[:, None]
            curvature += scaled.T @ scaled - means.T @ means
        return curvature, self.residuals(predictor) @ design

    def _split(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(sets.reach) for sets in self.arms])[:-1])
