"""The estimated quantile of the outcome under a rule, and a direct search for a high one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.design import Design
from dritr_models.data.folds import FOLDS, assign_folds
from dritr_models.data.trial import Trial
from dritr_models.nuisance.learners import DefaultLearner

_CHAINS, _TRIES, _ROUNDS = 16, 12, 90
_SHORTEST, _LONGEST = (0.01, 0.7)
"""The range of a step's length, for a rule whose scores have a root mean square of 1."""
_PULL = 0.7
"""What a rule at right angles to the guide must gain, in standard errors, to be preferred."""
_BLUR = 0.08
"""The width, in ranks from 0 to 1, over which the guide's outcome rises from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Criterion:
    """The quantile of the benefit over the rows that followed a rule, weighted by 1 / chance."""

    benefit: Array
    """Net of the cost."""
    treated: Mask
    weights: Array
    level: float
    order: Index

    @classmethod
    def of(cls, trial: Trial, propensity: Array, tau: float) -> Self:
        benefit, treated = trial.benefit - trial.own(trial.costs), trial.arm == 1
        weights = trial.weights / trial.own(propensity)
        level = tau if trial.higher_is_better else 1 - tau
        return cls(benefit, treated, weights, level, np.argsort(benefit, kind="stable"))

    def take(self, rows: Index) -> "Criterion":
        benefit = self.benefit[rows]
        order = np.argsort(benefit, kind="stable")
        return Criterion(benefit, self.treated[rows], self.weights[rows], self.level, order)

    def quantile(self, treats: Mask | bool) -> float:
        """The smallest benefit with `level` of the weight at or below it."""
        weight = np.cumsum((self.weights * (self.treated == treats))[self.order])
        if weight[-1] == 0:
            return -math.inf
        place = weight.searchsorted(self.level * weight[-1] * (1 - 1e-12))
        return float(self.benefit[self.order[place]])

    def in_arms(self) -> tuple[float, float]:
        return self.quantile(False), self.quantile(True)

    def effects(self, threshold: float) -> Array:
        """Each row's gain from the second arm, toward a quantile above `threshold`.

        The quantile is above it exactly when the rows that follow the rule have a positive sum of
        ``weight * (level - (benefit <= threshold))``, which is linear in the decisions.
        """
        surplus = self.weights * (self.level - (self.benefit <= threshold))
        return np.where(self.treated, surplus, -surplus)


def find_guide(criterion: Criterion, trial: Trial, propensity: Array, seed: int) -> Array:
    """A steady first rule: the regression of the effect on passing the quantile.

    The criterion compares raw outcomes, so it has many peaks of nearly one height. This rule uses
    a baseline model, and tells which of them is least likely to be noise.
    """
    features, centred = trial.ridge_space.mix(trial.features), trial.arm - propensity
    learner = DefaultLearner(trial.neutral_features, assign_folds(trial, FOLDS, seed), seed)
    gram = Design.dense(features).gram(trial.weights * centred**2) + np.eye(features.shape[1])
    ordered = criterion.benefit[criterion.order]
    shares = np.append(0.0, np.cumsum(trial.weights[criterion.order])) / len(trial)
    ranks = shares[ordered.searchsorted(criterion.benefit, "left")] / 2
    ranks += shares[ordered.searchsorted(criterion.benefit, "right")] / 2
    quantile = max(criterion.in_arms())
    for _ in range(2):
        passes = expit((ranks - shares[ordered.searchsorted(quantile)]) / _BLUR)
        surprise = passes - learner.cross_fit(passes, trial.weights).held_out
        guide = np.linalg.solve(gram, (trial.weights * centred * surprise) @ features)
        quantile = max(quantile, criterion.quantile(features @ guide > 0))
    return guide


def climb(
    criterion: Criterion,
    features: Array,
    guide: Array,
    starts: Array,
    rng: np.random.Generator,
    must_stop: Callable[[], bool],
) -> Array:
    """The rule with the highest quantile that random steps from `guide` and `starts` reach.

    A smooth loss cannot see single rows change sides. Here a few chains each try several steps at
    once, and keep the one that does most toward passing the best quantile so far.
    """
    whitened, to_theta, from_theta = _whiten(features, criterion.benefit)
    starts = np.vstack([np.tile(guide, (_CHAINS - len(starts), 1)), starts])
    chains, everyone = _unit(starts @ from_theta), np.arange(_CHAINS)
    quantiles = [criterion.quantile(features @ start > 0) for start in starts]
    best, quantile = starts[np.argmax(quantiles)], max(quantiles)
    effects = criterion.effects(quantile).astype(np.float32)
    pull, width = _PULL * np.linalg.norm(effects) * chains[0], chains.shape[1]
    mirror = math.copysign(1.0, chains[0].sum())  # swapping the arms then mirrors every step
    for round_ in range(_ROUNDS):
        lengths = _SHORTEST * (_LONGEST / _SHORTEST) ** rng.random((_CHAINS, _TRIES, 1))
        lengths[:, -1] = 0.0  # staying is the last choice, so that a chain drifts over a plateau
        steps = mirror * lengths / math.sqrt(width) * rng.normal(size=(_CHAINS, _TRIES, width))
        tries = _unit(chains[:, None] + steps)
        scores = tries.reshape(-1, width).astype(np.float32) @ whitened
        gains = (np.greater(scores, 0, out=scores) @ effects).reshape(
            _CHAINS, _TRIES
        ) + tries @ pull
        chains, gains = tries[everyone, gains.argmax(axis=1)], gains.max(axis=1)
        leader = to_theta @ chains[gains.argmax()]
        if (reached := criterion.quantile(features @ leader > 0)) > quantile:
            best, quantile = leader, reached
            effects = criterion.effects(quantile).astype(np.float32)
        if round_ % 10 == 9:  # the weaker chains start again from the stronger
            ranked = np.argsort(-gains, kind="stable")
            chains[ranked[-_CHAINS // 4 :]] = chains[ranked[: _CHAINS // 4]]
        if must_stop():
            break
    return best


def _whiten(features: Array, benefit: Array) -> tuple[Array, Array, Array]:
    """Uncorrelated features, one to a row, and the maps between their coefficients and `theta`."""
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    kept = variances > 1e-9 * variances[-1]
    axes, spread = axes[:, kept], np.sqrt(variances[kept])
    # An axis's sign is arbitrary, and neither rounding nor the covariates' coding must choose it.
    axes = axes * np.where(
        (1.0 + np.unique(benefit, return_inverse=True)[1]) @ features @ axes < 0, -1.0, 1.0
    )
    return ((axes / spread).T @ features.T).astype(np.float32), axes / spread, axes * spread


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
