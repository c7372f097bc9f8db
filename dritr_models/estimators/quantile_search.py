"""The estimated quantile of the outcome under a rule, and a direct search for a high one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from dritr_models.core.arrays import Array, Mask
from dritr_models.data.trial import Trial

_CHAINS, _TRIES, _ROUNDS = 16, 12, 90
_STEPS = (0.01, 0.7)
"""The range of a step's length, for a rule whose scores have a root mean square of 1."""


@dataclass(frozen=True, eq=False)
class Criterion:
    """The quantile of the benefit over the rows that followed a rule, weighted by 1 / chance."""

    benefit: Array
    """Net of the cost."""
    treated: Mask
    weights: Array
    level: float
    order: Array

    @classmethod
    def of(cls, trial: Trial, propensity: Array, tau: float, cost: float) -> Self:
        benefit, treated = trial.benefit - cost * trial.treated, trial.treated == 1
        weights = trial.weights / np.where(treated, propensity, 1 - propensity)
        level = tau if trial.higher_is_better else 1 - tau
        return cls(benefit, treated, weights, level, np.argsort(benefit, kind="stable"))

    def quantile(self, treats: Mask | bool) -> float:
        """The smallest benefit with `level` of the weight at or below it."""
        weight = np.cumsum((self.weights * (self.treated == treats))[self.order])
        if weight[-1] == 0:
            return -math.inf
        place = weight.searchsorted(self.level * weight[-1] * (1 - 1e-12))
        return float(self.benefit[self.order[place]])

    def effects(self, threshold: float) -> Array:
        """Each row's gain from the second arm, toward a quantile above `threshold`.

        The quantile is above it exactly when the rows that follow the rule have a positive sum of
        ``weight * (level - (benefit <= threshold))``, which is linear in the decisions.
        """
        surplus = self.weights * (self.level - (self.benefit <= threshold))
        return np.where(self.treated, surplus, -surplus)


def climb(
    criterion: Criterion,
    features: Array,
    starts: Array,
    rng: np.random.Generator,
    must_stop: Callable[[], bool],
) -> Array:
    """The rule with the highest quantile that random steps from the rows of `starts` reach.

    A smooth loss cannot see single rows change sides. Here a few chains each try several steps at
    once, and keep the one that does most toward passing the best quantile so far.
    """
    whitened, to_theta, from_theta = _whiten(features)
    chains = _unit(starts @ from_theta)[np.arange(_CHAINS) % len(starts)]
    quantiles = [criterion.quantile(features @ start > 0) for start in starts]
    best, quantile = starts[np.argmax(quantiles)], max(quantiles)
    effects = criterion.effects(quantile).astype(np.float32)
    everyone, width = np.arange(_CHAINS), chains.shape[1]
    for round_ in range(_ROUNDS):
        lengths = np.exp(rng.uniform(*np.log(_STEPS), (_CHAINS, _TRIES, 1)))
        lengths[:, -1] = 0.0  # staying is the last choice, so that a chain drifts over a plateau
        steps = lengths / math.sqrt(width) * rng.normal(size=(_CHAINS, _TRIES, width))
        tries = _unit(chains[:, None] + steps)
        scores = tries.reshape(-1, width).astype(np.float32) @ whitened
        gains = (np.greater(scores, 0, out=scores) @ effects).reshape(_CHAINS, _TRIES)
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


def _whiten(features: Array) -> tuple[Array, Array, Array]:
    """Uncorrelated features, one to a row, and the maps between their coefficients and `theta`."""
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    kept = variances > 1e-9 * variances[-1]
    axes, spread = axes[:, kept], np.sqrt(variances[kept])
    # An axis's sign is arbitrary, and rounding must not choose it.
    axes = axes * np.where(np.sqrt(np.arange(2, len(axes) + 2)) @ axes < 0, -1.0, 1.0)
    return ((axes / spread).T @ features.T).astype(np.float32), axes / spread, axes * spread


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
