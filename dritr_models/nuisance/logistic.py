"""A logistic regression whose ridge is set by the evidence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from dritr_models.core.arrays import Array, Index
from dritr_models.nuisance.shrinkage import FREE, Prior

_LARGEST_VARIANCE = 25.0
"""Keeps the log odds finite where the covariates separate the events."""
_MOST_STEPS, _UPDATES_PER_STEP = 30, 3
_SETTLED = 1e-3
"""Newton's method converges quadratically, so after a step this short the error is negligible."""


@dataclass(frozen=True, eq=False)
class Logistic:
    """Coefficients, intercept first, and the prior that they were fitted under."""

    theta: Array
    prior: Prior

    @classmethod
    def fit(cls, design: Array, event: Array, weights: Array, groups: Index, doubt: Array) -> Self:
        """`groups` and `doubt` are those of a `Prior` for the columns after the leading ones."""
        variance = np.append(FREE, np.ones(len(doubt)))
        prior = Prior(np.append(0, groups + 1), variance, np.append(1.0, doubt), _LARGEST_VARIANCE)
        theta = np.zeros(design.shape[1])
        theta[0] = logit(np.clip(weights @ event / weights.sum(), 1 / FREE, 1 - 1 / FREE))
        return cls(theta, prior).refit(design, event, weights, _UPDATES_PER_STEP)

    def refit(self, design: Array, event: Array, weights: Array, updates: int = 0) -> Self:
        """Newton's method from here, with some `updates` of the prior after each step."""
        theta, prior = self.theta, self.prior
        for step in range(_MOST_STEPS):
            live, before = prior.live, theta
            gram, moment = np.zeros((len(theta), len(theta))), np.zeros(len(theta))
            columns = design if len(live) == len(theta) else design[:, live]
            gram[np.ix_(live, live)], moment[live] = _quadratic(
                columns, event, weights, theta[live]
            )
            for _ in range(updates if step else 0):  # the evidence is judged near the optimum
                prior = prior.updated(*prior.fit(gram, moment))
            theta = _descend(design, event, weights, prior, theta, prior.fit(gram, moment)[0])
            if step and np.abs(theta - before).max() < _SETTLED:
                break
        return type(self)(theta, prior)


def _quadratic(design: Array, event: Array, weights: Array, theta: Array) -> tuple[Array, Array]:
    """The Gram matrix and moment of the least-squares problem that matches the loss at `theta`."""
    chance = expit(design @ theta)
    scaled = design * np.sqrt(weights * chance * (1 - chance))[:, None]
    gram = scaled.T @ scaled
    return gram, gram @ theta + (weights * (event - chance)) @ design


def _descend(
    design: Array, event: Array, weights: Array, prior: Prior, start: Array, end: Array
) -> Array:
    """The step from `start` to `end`, halved until it is short or lowers the penalised loss."""

    def loss(theta: Array) -> float:
        odds, penalty = design @ theta, prior.ridge @ theta[prior.live] ** 2 / 2
        return float(weights @ (np.logaddexp(0, odds) - event * odds) + penalty)

    start = np.where(prior.variance[prior.groups] > 0, start, 0.0)
    while np.abs(design @ (end - start)).max() > 1 and loss(end) > loss(start):
        end = (start + end) / 2
    return end
