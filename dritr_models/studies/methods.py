"""The estimators behind the method names of the printed tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from dritr_models.core.arrays import Array
from dritr_models.estimators.a_learning import RobustALearner
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.calibration import CalibratedDRITR
from dritr_models.estimators.marginal_quantile import MarginalQuantileITR
from dritr_models.methods.calibration.path import RulePath

FOREST = RandomForestRegressor(n_estimators=20, min_samples_leaf=10, max_samples=0.5)
"""In place of the paper's causal forest. Five folds make it 100 trees on doubly robust scores."""
_ALPHAS = (0.1, 1.0, 3.0, 10.0)
"""The supplement gives no penalty, so calibration chooses one of these along with c."""


def quantile_or_loss(method: str, baseline: str = "linear") -> RuleEstimator:
    """The estimator for a name such as "huber", "pinball-0.25" or "marginal-0.5"."""
    kind, _, tau = method.partition("-")
    if kind == "marginal":
        return MarginalQuantileITR(tau=float(tau))
    return RobustALearner(loss=kind, tau=float(tau or 0.5), baseline=baseline)


def paper_calibration(k: float = 2.0, effect_model: Any = FOREST) -> CalibratedDRITR:
    """The CTE-DR-ITR or the RCT-DR-ITR, according to the target that it is given."""
    return CalibratedDRITR("paper", k, effect_model, alphas=_ALPHAS)


def coefficients(fitted: RuleEstimator) -> Array:
    """A fitted rule's intercept and slopes, in original units."""
    return fitted.rule_.linear.table[1]


@dataclass(frozen=True, eq=False)
class PathCalibrator:
    """The choice of ``CalibratedDRITR("paper")`` among a path's rules, and nothing else.

    One replication calibrates to hundreds of targets. `calibrate` would also read, diagnose and
    solve for each of them, at a hundred times the cost. Targets are numeric and randomised 1:1.
    """

    path: RulePath

    def by_outcomes(self, X: pd.DataFrame, y: Array, treatment: Array) -> Array:
        """The RCT-DR-ITR: the rule whose followers in a small trial had the best mean outcome."""
        followed = self._treats(X) == treatment[:, None]
        count = followed.sum(axis=0)
        return self._best(np.where(count > 0, y @ followed / count.clip(1), y.min()))

    def by_covariates(self, samples: Sequence[pd.DataFrame]) -> list[Array]:
        """The CTE-DR-ITR for each sample, all of one size: the best mean predicted benefit."""
        effects = self.path.effects
        features = effects.trial.encoding.transform(pd.concat(samples, ignore_index=True))[0]
        predicted = np.split(effects.predict(effects.trial.neutral(features)), len(samples))
        return [self._best(c @ self._treats(X)) for X, c in zip(samples, predicted, strict=True)]

    @cached_property
    def _rules(self) -> Array:
        return self.path.coefficients.to_numpy()

    def _treats(self, X: pd.DataFrame) -> Array:
        return self._rules[:, 0] + X.to_numpy() @ self._rules[:, 1:].T > 0

    def _best(self, values: Array) -> Array:
        """Rules that decide alike on the sample tie, and the smallest c then wins."""
        return self._rules[np.lexsort((self.path.c, -values.round(9)))[0]]
