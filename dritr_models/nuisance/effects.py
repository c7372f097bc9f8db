"""Cross-fitted treatment effects, and the doubly robust scores that come with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import InputError
from dritr_models.data.folds import assign_folds
from dritr_models.data.trial import Trial
from dritr_models.nuisance.learners import CrossFit, DefaultLearner
from dritr_models.nuisance.propensity import find_propensity

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Nuisance:
    """Held-out estimates for each row of a trial, of its `benefit` and before any cost."""

    trial: Trial
    folds: Index
    propensity: Array
    baseline: CrossFit
    """The mean benefit under the trial's own assignment."""
    effect: CrossFit
    notes: tuple[str, ...]

    def expected(self, arm: Array | float) -> Array:
        """The mean benefit of each row under `arm` (0 or 1)."""
        return self.baseline.held_out + (arm - self.propensity) * self.effect.held_out

    def score(self, arm: Array | float) -> Array:
        """The doubly robust score, whose mean is the mean benefit under `arm`."""
        treated = self.trial.treated
        chance = np.where(treated == 1, self.propensity, 1 - self.propensity)
        surprise = self.trial.benefit - self.expected(treated)
        return self.expected(arm) + (treated == arm) * surprise / chance

    @cached_property
    def effect_score(self) -> Array:
        """Γ, whose mean given the covariates is the effect."""
        return self.score(1.0) - self.score(0.0)

    @property
    def effect_to_follow(self) -> CrossFit:
        """The effect model for a rule. If a constant won, all that varies in it is noise."""
        if self.effect.name != "constant":
            return self.effect
        mean = float(np.average(self.effect_score, weights=self.trial.weights))
        return CrossFit("constant", np.full(len(self.trial), mean), lambda x: np.full(len(x), mean))


def fit_nuisance(
    trial: Trial, seed: int, effect_model: Any = None, *, refine: bool = False
) -> Nuisance:
    """Fit ``benefit = baseline(x) + (treated - propensity(x)) * effect(x)``, one part at a time.

    This is the R-learner (Nie and Wager 2021). A scikit-learn `effect_model` is then fitted to the
    doubly robust scores, which needs no row weights (the DR-learner; Kennedy 2023).

    A large effect is noise to the first fit of the baseline. `refine` fits it again without that.
    """
    folds = assign_folds(trial, FOLDS, seed)
    chance = find_propensity(trial, folds)
    learner, centred = (
        DefaultLearner(trial.neutral_features, folds, seed),
        trial.treated - chance.values,
    )
    explained: Array | float = 0.0
    # An estimated propensity may be wrong. Further passes approach the joint least-squares fit,
    # which does not depend on it.
    for _ in range(1 if trial.propensity is not None else 2):
        baseline = learner.cross_fit(trial.benefit - explained, trial.weights)
        ratio = (trial.benefit - baseline.held_out) / centred
        effect = learner.cross_fit(ratio, trial.weights * centred**2)
        explained = centred * effect.held_out
    if refine and trial.propensity is not None:
        baseline = learner.cross_fit(trial.benefit - explained, trial.weights)
    nuisance = Nuisance(trial, folds, chance.values, baseline, effect, chance.notes)
    if effect_model is None:
        return nuisance
    return replace(nuisance, effect=_cross_fit_users(effect_model, nuisance, seed))


def _cross_fit_users(model: Any, nuisance: Nuisance, seed: int) -> CrossFit:
    """The user's regressor sees named features in original units, and effects as recorded."""
    if not (hasattr(model, "fit") and hasattr(model, "predict")) or isinstance(model, type):
        raise InputError(f"effect_model must be a scikit-learn regressor; got {model!r}.")
    trial, folds = nuisance.trial, nuisance.folds
    as_table = _table_maker(trial)
    table, target = as_table(trial.neutral_features), trial.direction * nuisance.effect_score
    unseeded = [
        k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
    ]
    last, prefix = model, ""
    if isinstance(model, Pipeline):
        last, prefix = model.steps[-1][1], f"{model.steps[-1][0]}__"
    weighted = np.ptp(trial.weights) > 0 and has_fit_parameter(last, "sample_weight")
    held_out, fitted = np.empty(len(trial)), []
    for fold in np.unique(folds):
        held = folds == fold
        weights = {f"{prefix}sample_weight": trial.weights[~held]} if weighted else {}
        copy = clone(model).set_params(**dict.fromkeys(unseeded, seed))
        fitted.append(copy.fit(table[~held], target[~held], **weights))
        held_out[held] = np.ravel(copy.predict(table[held]))
    if not np.isfinite(held_out).all():
        raise InputError("effect_model predicted values that are not finite. Use another model.")

    def predict(features: Array) -> Array:
        new = as_table(features)
        return trial.direction * np.mean([np.ravel(one.predict(new)) for one in fitted], axis=0)

    return CrossFit(type(last).__name__, trial.direction * held_out, predict)


def _table_maker(trial: Trial) -> Callable[[Array], pd.DataFrame]:
    encoding, count = trial.encoding, trial.encoding.plain_count
    center, spread, names = encoding.center[:count], encoding.spread[:count], encoding.names[:count]
    to_original = np.linalg.inv(trial.to_neutral) * spread
    return lambda neutral: pd.DataFrame(center + neutral @ to_original, columns=list(names))
