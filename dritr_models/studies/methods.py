"""The estimators behind the method names of the printed tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from dritr_models.core.arrays import Array
from dritr_models.estimators.a_learning import RobustALearner
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.calibration import CalibratedDRITR
from dritr_models.estimators.marginal_quantile import MarginalQuantileITR
from dritr_models.methods.calibration.paper import Standings
from dritr_models.methods.calibration.path import RulePath, decide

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


def rct_rule(path: RulePath, X: pd.DataFrame, y: Array, treatment: Array) -> Array:
    """The RCT-DR-ITR for a target that was randomised 1:1.

    One replication has hundreds of targets. `calibrate` would also check, diagnose and solve for
    each of them, at a hundred times the cost.
    """
    followed = decide(path.space, _features(path, X), path.thetas) == treatment[:, None]
    return _winner(Standings.by_outcomes(path, followed, y, np.ones(len(y))))


def cte_rules(path: RulePath, samples: Sequence[pd.DataFrame]) -> list[Array]:
    """The CTE-DR-ITR for each sample. All have one size, and share one call of the forest."""
    features = _features(path, pd.concat(samples, ignore_index=True))
    gains = path.effects.predict(path.effects.trial.neutral(features))
    decisions = decide(path.space, features, path.thetas)
    return [
        _winner(Standings.by_effects(path, decisions[rows], gains[rows], np.ones(len(rows))))
        for rows in np.split(np.arange(len(features)), len(samples))
    ]


def _features(path: RulePath, X: pd.DataFrame) -> Array:
    return path.effects.trial.encoding.transform(X)[0]


def _winner(standings: Standings) -> Array:
    return standings.path.space.to_original(standings.path.thetas[standings.best])[1]
