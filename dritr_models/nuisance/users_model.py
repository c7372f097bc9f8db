"""Cross-fitting the user's own models: a regressor for the effect, or a survival model."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.data.trial import Trial
from dritr_models.nuisance.hazards import Curves, SurvivalModel, Times
from dritr_models.nuisance.learners import CrossFit

_SOONER = 1e-6
"""A share of a time that is too small to matter, and large enough for a model to see."""


def cross_fit_users(
    model: Any, trial: Trial, folds: Index, seed: int
) -> Callable[[Array, Array], CrossFit]:
    """A fit to a target and weights. It sees original units, and effects as they were recorded."""
    if not (hasattr(model, "fit") and hasattr(model, "predict")) or isinstance(model, type):
        raise InputError(f"effect_model must be a scikit-learn regressor; got {model!r}.")
    as_table, direction = table_maker(trial), trial.direction
    table, last = as_table(trial.neutral_features), _last_step(model)[0]

    def fit(target: Array, weights: Array) -> CrossFit:
        held_out, fitted = np.empty(len(trial)), []
        for fold in np.unique(folds):
            held = folds == fold
            copy = _fit_copy(model, table[~held], direction * target[~held], weights[~held], seed)
            fitted.append(copy)
            held_out[held] = np.ravel(copy.predict(table[held]))
        if not np.isfinite(held_out).all():
            raise InputError(
                "effect_model predicted values that are not finite. Use another model."
            )

        def predict(features: Array) -> Array:
            new = as_table(features)
            return direction * np.mean([np.ravel(one.predict(new)) for one in fitted], axis=0)

        return CrossFit(type(last).__name__, direction * held_out, predict)

    return fit


def cross_fit_survival(
    model: Any, trial: Trial, times: Times, folds: Index, seed: int
) -> SurvivalModel:
    """A copy of a scikit-survival estimator for each arm and fold."""
    if not hasattr(model, "predict_survival_function") or isinstance(model, type):
        raise InputError(
            "survival_model must have fit and predict_survival_function, as scikit-survival's "
            f"estimators do; got {model!r}."
        )
    table = table_maker(trial)(trial.neutral_features)
    target = np.empty(len(trial), dtype=[("event", bool), ("time", float)])
    target["event"], target["time"] = times.ends, times.time
    # Such a model counts every row of a tie as at risk, so those that go first are moved.
    target["time"][times.goes_first] *= 1 - _SOONER
    copies = {}
    for arm, fold in product(range(len(trial.arms)), np.unique(folds)):
        rows = (trial.arm == arm) & (folds != fold)
        if times.ends[rows].any():
            copies[arm, fold] = _fit_copy(
                model, table[rows], target[rows], trial.weights[rows], seed
            )

    def curves(rows: Index, arm: int) -> Curves:
        steps = [(np.zeros(0), np.ones(1))] * len(rows)
        for fold in np.unique(folds[rows]):
            if (copy := copies.get((arm, fold))) is not None:
                places = np.flatnonzero(folds[rows] == fold)
                found = copy.predict_survival_function(table.iloc[rows[places]])
                for place, curve in zip(places, found, strict=True):
                    steps[place] = curve.x, np.append(1.0, curve.y)

        def chances(at: Array) -> Array:
            each = zip(steps, np.broadcast_to(at, (len(rows), at.shape[-1])), strict=True)
            return np.array([y[x.searchsorted(t, "right")] for (x, y), t in each])

        return chances

    return curves


def _last_step(model: Any) -> tuple[Any, str]:
    """The estimator that ends a pipeline, and the prefix of its arguments."""
    if isinstance(model, Pipeline):
        return model.steps[-1][1], f"{model.steps[-1][0]}__"
    return model, ""


def _fit_copy(model: Any, table: pd.DataFrame, target: Any, weights: Array, seed: int) -> Any:
    unseeded = [
        k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
    ]
    (last, prefix), extra = _last_step(model), {}
    if np.ptp(weights) > 0 and has_fit_parameter(last, "sample_weight"):
        extra[f"{prefix}sample_weight"] = weights
    return clone(model).set_params(**dict.fromkeys(unseeded, seed)).fit(table, target, **extra)


def table_maker(trial: Trial) -> Callable[[Array], pd.DataFrame]:
    """Takes neutral covariates to a table of named features in original units."""
    encoding, count = trial.encoding, trial.encoding.plain_count
    center, spread, names = encoding.center[:count], encoding.spread[:count], encoding.names[:count]
    to_original = np.linalg.inv(trial.to_neutral) * spread
    return lambda neutral: pd.DataFrame(center + neutral @ to_original, columns=list(names))
