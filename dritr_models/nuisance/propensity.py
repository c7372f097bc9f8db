"""Each patient's chance of each arm: used exactly if known, and otherwise estimated."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from dritr_models.core.arrays import Array, Index, effective_size, sample_rows
from dritr_models.core.errors import OverlapError
from dritr_models.data.overlap import check_arms_mix
from dritr_models.data.trial import Trial
from dritr_models.nuisance.basis import ROUNDING, SmoothBasis, is_continuous
from dritr_models.nuisance.learners import TRAINING_ROWS
from dritr_models.nuisance.logistic import Logistic

CLIP = 0.01
_MOST_CLIPPED = 0.15
_DOUBT = 0.5
"""The degrees of freedom that a group of columns must earn to stay."""


@dataclass(frozen=True, eq=False)
class Propensity:
    """Fitted probabilities."""

    values: Array
    design: Array | None = None
    """The logistic regression's columns, ones first; None if the probabilities are known."""
    ridge: Array | None = None
    """The penalty on each of those columns."""
    notes: tuple[str, ...] = ()


def find_propensity(trial: Trial, folds: Index | None = None) -> Propensity:
    """The known propensity, or a logistic estimate that is cross-fitted if `folds` are given."""
    if trial.propensity is not None:
        return Propensity(trial.propensity)
    check_arms_mix(trial)
    features, received = trial.neutral_features, 1.0 * trial.received.T
    modelled = received[1:] if len(received) == 2 else received  # of two, one gives the other
    fits = [fit_logistic(features, x, trial.weights, folds) for x in modelled]
    values = np.array([fit.values for fit in fits]).T
    if len(received) == 2:
        values = np.column_stack([1 - values, values])
    extreme = (values / values.sum(axis=1, keepdims=True)).min(axis=1) < CLIP
    values = values.clip(CLIP, 1 - CLIP)
    share = float(trial.weights @ extreme / len(trial))
    if share > _MOST_CLIPPED and trial.whole is None:
        raise OverlapError(
            f"No overlap: for {share:.0%} of patients the covariates leave under a {CLIP:.0%} "
            "chance of one arm, so the arms cannot be compared for them. Keep to patients who "
            "could have had either arm, or give the known propensity."
        )
    note = f"Poor overlap: {extreme.sum():,} estimated propensities were clipped to [0.01, 0.99]."
    values /= values.sum(axis=1, keepdims=True)
    return replace(fits[-1], values=values, notes=(note,) if share else ())


def fit_logistic(features: Array, event: Array, weights: Array, folds: Index | None) -> Propensity:
    """A logistic regression that is shrunk as far as the evidence allows.

    The levels of each category share a prior variance, so many small sites count together if they
    differ, and not at all if they do not. The other covariates share one more. A line, bend or
    product that this fit clearly misses then gets a variance of its own.
    """
    training = sample_rows(len(event), TRAINING_ROWS)
    weights = weights * effective_size(weights) / weights.sum()
    seen = event[training], weights[training]
    groups = _categories(features[training])
    # One variance suits rare and common levels only if each steps by 1.
    steps = np.where(groups > 0, np.ptp(features[training], axis=0), 1.0)
    design = np.column_stack([np.ones(len(event)), features / steps])
    model = Logistic.fit(design[training], *seen, groups, np.full(groups.max() + 1, _DOUBT))
    basis = SmoothBasis.learn(features, detail=False)
    extra = _missed_columns(basis.expand(features[training]), design[training], *seen, model)
    if len(extra):
        chunks = np.array_split(features, math.ceil(len(features) / TRAINING_ROWS))
        design = np.hstack([design, np.vstack([basis.expand(rows)[:, extra] for rows in chunks])])
        groups = np.append(groups, groups.max() + 1 + np.arange(len(extra)))
        model = Logistic.fit(design[training], *seen, groups, np.full(groups.max() + 1, _DOUBT))
    logit = design @ model.theta
    for fold in () if folds is None else np.unique(folds):
        assert folds is not None
        rows, held = training[folds[training] != fold], folds == fold
        logit[held] = design[held] @ model.refit(design[rows], event[rows], weights[rows]).theta
    return Propensity(expit(logit), design[:, model.prior.live], model.prior.ridge)


def _categories(features: Array) -> Index:
    """A number from 1 for each set of indicators that never meet in a row, and else 0."""
    columns = np.flatnonzero(~is_continuous(features) & (np.ptp(features, axis=0) > ROUNDING))
    high = features[:, columns] > features[:, columns].min(axis=0) + ROUNDING
    marks = (high != (high.mean(axis=0) > 0.5)).astype(np.float32)
    together, sets = marks.T @ marks, list[list[int]]()
    for j in np.argsort(together.diagonal(), kind="stable").tolist():
        for members in sets:
            if not together[j, members].any():
                members.append(j)
                break
        else:
            sets.append([j])
    groups = np.zeros(features.shape[1], dtype=np.intp)
    for number, members in enumerate((one for one in sets if len(one) > 1), start=1):
        groups[columns[members]] = number
    return groups


def _missed_columns(
    candidates: Array, design: Array, event: Array, weights: Array, model: Logistic
) -> Index:
    """The candidates whose score statistic is too large for chance, by the extended BIC."""
    chance, design = expit(design @ model.theta), design[:, model.prior.live]
    information = weights * chance * (1 - chance)
    weighted = design.T * information
    cross = weighted @ candidates
    explained = np.linalg.solve(weighted @ design + np.diag(model.prior.ridge), cross)
    variance = information @ candidates**2 - (cross * explained).sum(axis=0)
    statistic = ((weights * (event - chance)) @ candidates) ** 2 / (variance + 1.0)
    return np.flatnonzero(statistic > math.log(weights.sum()) + 2 * math.log(len(statistic)))
