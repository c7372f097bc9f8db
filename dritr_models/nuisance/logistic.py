"""A logistic regression whose ridge is set by the evidence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from dritr_models.core.arrays import Array, Index
from dritr_models.nuisance.likelihood import LARGEST_VARIANCE, maximise
from dritr_models.nuisance.shrinkage import FREE, Prior


@dataclass(frozen=True, eq=False)
class Logistic:
    """Coefficients, intercept first, and the prior that they were fitted under."""

    theta: Array
    prior: Prior

    @classmethod
    def fit(cls, design: Array, event: Array, weights: Array, groups: Index, doubt: Array) -> Self:
        """`groups` and `doubt` are those of a `Prior` for the columns after the leading ones."""
        variance = np.append(FREE, np.ones(len(doubt)))
        prior = Prior(np.append(0, groups + 1), variance, np.append(1.0, doubt), LARGEST_VARIANCE)
        theta = np.zeros(design.shape[1])
        theta[0] = logit(np.clip(weights @ event / weights.sum(), 1 / FREE, 1 - 1 / FREE))
        return cls(*maximise(_Binomial(event, weights), design, theta, prior, learn_prior=True))

    def refit(self, design: Array, event: Array, weights: Array) -> Self:
        """The fit to other rows under the same prior."""
        rows = _Binomial(event, weights)
        return type(self)(*maximise(rows, design, self.theta, self.prior, learn_prior=False))


@dataclass(frozen=True, eq=False)
class _Binomial:
    event: Array
    weights: Array

    def loss(self, predictor: Array) -> float:
        return float(self.weights @ (np.logaddexp(0, predictor) - self.event * predictor))

    def expand(self, design: Array, predictor: Array) -> tuple[Array, Array]:
        chance = expit(predictor)
        scaled = design * np.sqrt(self.weights * chance * (1 - chance))[:, None]
        return scaled.T @ scaled, (self.weights * (self.event - chance)) @ design
