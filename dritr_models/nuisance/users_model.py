"""Cross-fitting the user's own regressor for the effect."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.data.trial import Trial
from dritr_models.nuisance.learners import CrossFit


def cross_fit_users(
    model: Any, trial: Trial, folds: Index, seed: int
) -> Callable[[Array, Array], CrossFit]:
    """A fit to a target and weights. It sees original units, and effects as they were recorded."""
    if not (hasattr(model, "fit") and hasattr(model, "predict")) or isinstance(model, type):
        raise InputError(f"effect_model must be a scikit-learn regressor; got {model!r}.")
    as_table, direction = table_maker(trial), trial.direction
    table, parameters = as_table(trial.neutral_features), model.get_params()
    seeds = {k: seed for k, v in parameters.items() if k.endswith("random_state") and v is None}
    last, prefix = model, ""
    if isinstance(model, Pipeline):
        last, prefix = model.steps[-1][1], f"{model.steps[-1][0]}__"

    def fit(target: Array, weights: Array) -> CrossFit:
        weighted = np.ptp(weights) > 0 and has_fit_parameter(last, "sample_weight")
        held_out, fitted = np.empty(len(trial)), []
        for fold in np.unique(folds):
            held = folds == fold
            extra = {f"{prefix}sample_weight": weights[~held]} if weighted else {}
            copy = clone(model).set_params(**seeds)
            fitted.append(copy.fit(table[~held], direction * target[~held], **extra))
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


def table_maker(trial: Trial) -> Callable[[Array], pd.DataFrame]:
    """Takes neutral covariates to a table of named features in original units."""
    encoding, count = trial.encoding, trial.encoding.plain_count
    center, spread, names = encoding.center[:count], encoding.spread[:count], encoding.names[:count]
    to_original = np.linalg.inv(trial.to_neutral) * spread
    return lambda neutral: pd.DataFrame(center + neutral @ to_original, columns=list(names))
