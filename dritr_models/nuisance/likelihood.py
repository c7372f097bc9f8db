"""Maximising a likelihood under a ridge that the evidence sets."""

from typing import Protocol

import numpy as np

from dritr_models.core.arrays import Array
from dritr_models.nuisance.shrinkage import Prior

LARGEST_VARIANCE = 25.0
"""Keeps the coefficients finite where the covariates separate the events."""
_MOST_STEPS, _UPDATES_PER_STEP = 30, 3
_SETTLED = 1e-3
"""Newton's method converges quadratically, so after a step this short the error is negligible."""


class Likelihood(Protocol):
    """A convex loss in each row's linear predictor."""

    def loss(self, predictor: Array) -> float: ...

    def expand(self, design: Array, predictor: Array) -> tuple[Array, Array]:
        """The loss's second derivative in the coefficients of `design`, and minus its first."""


def maximise(
    likelihood: Likelihood, design: Array, theta: Array, prior: Prior, *, learn_prior: bool
) -> tuple[Array, Prior]:
    """Newton's method from `theta`: the coefficients, and the prior that they end under."""
    for step in range(_MOST_STEPS):
        live, before = prior.live, theta
        gram, moment = np.zeros((len(theta), len(theta))), np.zeros(len(theta))
        columns = design if len(live) == len(theta) else design[:, live]
        curvature, descent = likelihood.expand(columns, columns @ theta[live])
        gram[np.ix_(live, live)], moment[live] = curvature, curvature @ theta[live] + descent
        if learn_prior and step:  # the evidence is judged near the optimum
            for _ in range(_UPDATES_PER_STEP):
                prior = prior.updated(*prior.fit(gram, moment))
        theta = _descend(likelihood, design, prior, theta, prior.fit(gram, moment)[0])
        if step and np.abs(theta - before).max() < _SETTLED:
            break
    return theta, prior


def _descend(
    likelihood: Likelihood, design: Array, prior: Prior, start: Array, end: Array
) -> Array:
    """The step from `start` to `end`, halved until it is short or lowers the penalised loss."""

    def loss(theta: Array) -> float:
        return likelihood.loss(design @ theta) + float(prior.ridge @ theta[prior.live] ** 2) / 2

    start = np.where(prior.variance[prior.groups] > 0, start, 0.0)
    while np.abs(design @ (end - start)).max() > 1 and loss(end) > loss(start):
        end = (start + end) / 2
    return end
