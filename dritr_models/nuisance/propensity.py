"""Each patient's chance of the second arm: used exactly if known, and otherwise estimated."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgWarning
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from dritr_models.core.arrays import Array, Index, effective_size, sample_rows
from dritr_models.core.errors import OverlapError
from dritr_models.data.overlap import check_arms_mix
from dritr_models.data.trial import Trial
from dritr_models.nuisance.basis import SmoothBasis
from dritr_models.nuisance.learners import TRAINING_ROWS

CLIP = 0.01
_MOST_CLIPPED = 0.15


@dataclass(frozen=True, eq=False)
class Chance:
    """Fitted probabilities."""

    values: Array
    design: Array | None = None
    """The logistic regression's columns, ones first; None if the probabilities are known."""
    notes: tuple[str, ...] = ()


def find_propensity(trial: Trial, folds: Index | None = None) -> Chance:
    """The known propensity, or a logistic estimate that is cross-fitted if `folds` are given."""
    if trial.propensity is not None:
        return Chance(trial.propensity)
    check_arms_mix(trial)
    fitted = fit_logistic(trial.neutral_features, trial.treated, trial.weights, folds)
    extreme = np.minimum(fitted.values, 1 - fitted.values) < CLIP
    share = float(trial.weights @ extreme / len(trial))
    if share > _MOST_CLIPPED and trial.whole is None:
        raise OverlapError(
            f"No overlap: for {share:.0%} of patients the covariates leave under a {CLIP:.0%} "
            "chance of one arm, so the arms cannot be compared for them. Keep to patients who "
            "could have had either arm, or give the known propensity."
        )
    note = f"Poor overlap: {extreme.sum():,} estimated propensities were clipped to [0.01, 0.99]."
    return Chance(fitted.values.clip(CLIP, 1 - CLIP), fitted.design, (note,) * bool(share))


def fit_logistic(features: Array, event: Array, weights: Array, folds: Index | None) -> Chance:
    """A lightly penalised logistic regression, with bends only where BIC calls for them."""
    training = sample_rows(len(event), TRAINING_ROWS)
    weights = weights * effective_size(weights) / weights.sum()
    design = np.column_stack([np.ones(len(event)), features])
    coefficients = _solve(design[training], event[training], weights[training])
    basis = SmoothBasis.learn(features, detail=False)
    extra = _missed_columns(
        basis, design[training], event[training], weights[training], coefficients
    )
    if len(extra):
        chunks = np.array_split(features, math.ceil(len(features) / TRAINING_ROWS))
        design = np.hstack([design, np.vstack([basis.expand(rows)[:, extra] for rows in chunks])])
        coefficients = _solve(design[training], event[training], weights[training])
    logit = design @ coefficients
    for fold in () if folds is None else np.unique(folds):
        assert folds is not None
        rows, held = training[folds[training] != fold], folds == fold
        logit[held] = design[held] @ _solve(design[rows], event[rows], weights[rows])
    return Chance(expit(logit), design)


def _missed_columns(
    basis: SmoothBasis, design: Array, event: Array, weights: Array, coefficients: Array
) -> Index:
    """The bends and products whose score statistic is too large for chance."""
    chance, width = expit(design @ coefficients), design.shape[1]
    candidates = basis.expand(design[:, 1:])[:, width:]
    information = weights * chance * (1 - chance)
    cross = (design.T * information) @ candidates
    explained = np.linalg.solve((design.T * information) @ design + np.eye(width), cross)
    variance = information @ candidates**2 - (cross * explained).sum(axis=0)
    statistic = ((weights * (event - chance)) @ candidates) ** 2 / (variance + 1.0)
    needed = math.log(weights.sum()) + 2 * math.log(max(candidates.shape[1], 1))
    return width + np.flatnonzero(statistic > needed)


def _solve(design: Array, event: Array, weights: Array) -> Array:
    if event.min() == event.max():
        return np.append(math.copysign(10.0, event[0] - 0.5), np.zeros(design.shape[1] - 1))
    with warnings.catch_warnings():
        # Near separation the solver complains and still ends well; the overlap check speaks for it.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", LinAlgWarning)
        model = LogisticRegression(C=4.0, solver="newton-cholesky", tol=1e-8)
        model.fit(design[:, 1:], event, sample_weight=weights)
    return np.append(model.intercept_, model.coef_[0])
