"""The estimated quantile of the outcome under a rule, and a direct search for a high one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy.special import expit

from dritr_models.core.arrays import Array, Index
from dritr_models.core.design import Design
from dritr_models.core.space import RuleSpace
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
    arm: Index
    arm_count: int
    weights: Array
    level: float
    order: Index

    @classmethod
    def of(cls, trial: Trial, propensity: Array, tau: float) -> Self:
        benefit = trial.benefit - trial.own(trial.costs)
        weights = trial.weights / trial.own(propensity)
        level = tau if trial.higher_is_better else 1 - tau
        order = np.argsort(benefit, kind="stable")
        return cls(benefit, trial.arm, len(trial.arms), weights, level, order)

    def take(self, rows: Index) -> "Criterion":
        benefit = self.benefit[rows]
        order = np.argsort(benefit, kind="stable")
        return replace(
            self, benefit=benefit, arm=self.arm[rows], weights=self.weights[rows], order=order
        )

    def quantile(self, decisions: Index | int) -> float:
        """The smallest benefit with `level` of the weight at or below it."""
        weight = np.cumsum((self.weights * (self.arm == decisions))[self.order])
        if weight[-1] == 0:
            return -math.inf
        place = weight.searchsorted(self.level * weight[-1] * (1 - 1e-12))
        return float(self.benefit[self.order[place]])

    def in_arms(self) -> list[float]:
        return [self.quantile(arm) for arm in range(self.arm_count)]

    def surplus(self, threshold: float) -> Array:
        """What each row adds, if it follows the rule, toward a quantile above `threshold`.

        The quantile is above it exactly when the rows that follow the rule have a positive sum of
        ``weight * (level - (benefit <= threshold))``, which is linear in the decisions.
        """
        return self.weights * (self.level - (self.benefit <= threshold))


def find_guide(
    criterion: Criterion, trial: Trial, space: RuleSpace, propensity: Array, seed: int
) -> Array:
    """A steady first rule: the regression of the effect on passing the quantile.

    The criterion compares raw outcomes, so it has many peaks of nearly one height. This rule uses
    a baseline model, and tells which of them is least likely to be noise.
    """
    features, centred = space.mix(trial.features), (trial.received - propensity) @ space.contrasts
    design = Design.of(*((features, factor) for factor in np.ascontiguousarray(centred.T)))
    learner = DefaultLearner(trial.neutral_features, assign_folds(trial, FOLDS, seed), seed)
    gram = design.gram(trial.weights) + np.eye(design.width)
    ordered = criterion.benefit[criterion.order]
    shares = np.append(0.0, np.cumsum(trial.weights[criterion.order])) / len(trial)
    ranks = shares[ordered.searchsorted(criterion.benefit, "left")] / 2
    ranks += shares[ordered.searchsorted(criterion.benefit, "right")] / 2
    quantile = max(criterion.in_arms())
    for _ in range(2):
        passes = expit((ranks - shares[ordered.searchsorted(quantile)]) / _BLUR)
        surprise = passes - learner.cross_fit(passes, trial.weights).held_out
        guide = np.linalg.solve(gram, design.weighted_sum(trial.weights * surprise)).astype(float)
        quantile = max(quantile, criterion.quantile(space.decide(features, guide)))
    return guide


def climb(
    criterion: Criterion,
    space: RuleSpace,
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
    whitened, *maps = _whiten(features, criterion.benefit)
    to_theta, from_theta = (np.kron(np.eye(len(space.arms) - 1), one) for one in maps)
    members = [criterion.arm == arm for arm in range(len(space.arms))]
    by_arm = [np.ascontiguousarray(whitened[:, rows]) for rows in members]
    starts = np.vstack([np.tile(guide, (_CHAINS - len(starts), 1)), starts])
    chains, everyone = _unit(starts @ from_theta), np.arange(_CHAINS)
    quantiles = [criterion.quantile(space.decide(features, start)) for start in starts]
    best, quantile = starts[np.argmax(quantiles)], max(quantiles)
    surplus = criterion.surplus(quantile).astype(np.float32)
    pull, width = _PULL * np.linalg.norm(surplus) * chains[0], chains.shape[1]
    mirror = math.copysign(1.0, chains[0].sum())  # swapping the arms then mirrors every step
    for round_ in range(_ROUNDS):
        lengths = _SHORTEST * (_LONGEST / _SHORTEST) ** rng.random((_CHAINS, _TRIES, 1))
        lengths[:, -1] = 0.0  # staying is the last choice, so that a chain drifts over a plateau
        steps = mirror * lengths / math.sqrt(width) * rng.normal(size=(_CHAINS, _TRIES, width))
        tries = _unit(chains[:, None] + steps)
        gains = tries @ pull
        for arm, rows in enumerate(members):
            gains += _follows(space, tries, arm, by_arm[arm]) @ surplus[rows]
        chains, gains = tries[everyone, gains.argmax(axis=1)], gains.max(axis=1)
        leader = to_theta @ chains[gains.argmax()]
        if (reached := criterion.quantile(space.decide(features, leader))) > quantile:
            best, quantile = leader, reached
            surplus = criterion.surplus(quantile).astype(np.float32)
        if round_ % 10 == 9:  # the weaker chains start again from the stronger
            ranked = np.argsort(-gains, kind="stable")
            chains[ranked[-_CHAINS // 4 :]] = chains[ranked[: _CHAINS // 4]]
        if must_stop():
            break
    return best


def _follows(space: RuleSpace, tries: Array, arm: int, whitened: Array) -> Array:
    """1 where a try gives `arm` to a row of `whitened`, and else 0."""
    blocks = tries.reshape(_CHAINS * _TRIES, len(space.arms) - 1, -1)
    rivals = space.contrasts[arm] - np.delete(space.contrasts, arm, axis=0)
    lead = reduce(np.minimum, ((x @ blocks).astype(np.float32) @ whitened for x in rivals))
    return np.greater(lead, 0, out=lead).reshape(_CHAINS, _TRIES, -1)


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
