"""The density ratio of a target sample to a trial, from a classifier that tells them apart.

The classifier is a logistic regression on each feature's normal score and its square. That is exact
for normal or log-normal covariates that change in location or spread, and no outlier can sway it.
A term stays only if the samples differ in it, and without clear evidence the ratio is exactly 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit, ndtri

from dritr_models.core.arrays import Array, Index, Mask, effective_size
from dritr_models.nuisance.basis import is_continuous
from dritr_models.nuisance.logistic import Logistic

_MOST_TERMS = 40
_LINE_DOUBT, _SQUARE_DOUBT = 0.5, 1.0
"""Degrees of freedom that a term must earn to stay: a z-score of about 1.9 and 2.4."""
_CLEAR_Z = 2.5


@dataclass(frozen=True, eq=False)
class Pool:
    """The trial's rows, then the target's."""

    features: Array
    """The standardised covariates."""
    in_target: Mask
    weights: Array
    """Sampling weights that sum, in each sample, to its effective size."""
    folds: Index

    @classmethod
    def of(cls, source: tuple[Array, Array, Index], target: tuple[Array, Array, Index]) -> "Pool":
        """The pool of two samples, each given as features, weights and folds."""
        features, folds = (source[0], target[0]), (source[2], target[2])
        weights = (source[1], target[1])
        return cls(
            np.vstack(features),
            np.repeat([False, True], [len(w) for w in weights]),
            np.concatenate([w * effective_size(w) / w.sum() for w in weights]),
            np.concatenate(folds),
        )


@dataclass(frozen=True, eq=False)
class DensityRatio:
    """Each pooled row's log odds of being the target's: the log ratio, plus a constant."""

    pool: Pool
    whole: Array
    """From all rows."""
    by_fold: dict[int, Array]
    """From all rows but one fold's."""
    held_out: Array
    """From the fit that left the row out, then scaled to what held-out rows bear out."""


def fit_density_ratio(pool: Pool) -> DensityRatio:
    curved = is_continuous(pool.features)
    lines = pool.features.copy()
    for j in np.flatnonzero(curved):
        lines[:, j] = _normal_scores(lines[:, j], ~pool.in_target)
    terms = np.hstack([lines, (lines[:, curved] ** 2 - 1) / 2])
    doubt = np.repeat([_LINE_DOUBT, _SQUARE_DOUBT], [len(curved), curved.sum()])
    event, by_fold, raw = pool.in_target.astype(float), {}, np.empty(len(terms))
    for fold in np.unique(pool.folds).tolist():
        held = pool.folds == fold
        weights = pool.weights * ~held
        by_fold[fold] = sparse_log_odds(terms, event, weights, doubt)
        raw[held] = by_fold[fold][held] - logit(weights @ event / weights.sum())
    # A shift that was only noise predicts held-out rows no better than chance, or worse.
    (spread, agreement), (_, balance) = np.cov(raw, event, aweights=pool.weights)
    is_clear = agreement > _CLEAR_Z * np.sqrt((spread + 1e-9) * balance / pool.weights.sum())
    checked = raw[:, None] / raw.std() if is_clear else np.zeros((len(raw), 1))
    whole = sparse_log_odds(terms, event, pool.weights, doubt)
    return DensityRatio(pool, whole, by_fold, sparse_log_odds(checked, event, pool.weights))


def _normal_scores(column: Array, in_source: Mask) -> Array:
    """The column, mapped so that the source is standard normal; beyond it, at most 1 further."""
    values, counts = np.unique(column[in_source].round(10), return_counts=True)
    scores = ndtri((counts.cumsum() - counts / 2) / counts.sum())
    beyond = column - column.clip(values[0], values[-1])
    return np.interp(column, values, scores) + beyond.clip(-1, 1)


def sparse_log_odds(
    terms: Array, event: Array, weights: Array, doubt: Array | float = _LINE_DOUBT
) -> Array:
    """Each row's fitted log odds, with a prior variance for each term.

    Terms have a spread of about 1. Rows of weight 0 are predicted, but not learned from.
    """
    share = float(weights @ event / weights.sum())
    terms = terms - weights @ terms / weights.sum()
    strength = ((weights * (event - share)) @ terms) ** 2 / (weights @ terms**2 + 1e-9)
    kept = np.sort(np.argsort(-strength)[:_MOST_TERMS])
    design = np.column_stack([np.ones(len(event)), terms[:, kept]])
    doubt = np.broadcast_to(doubt, len(strength))[kept]
    return design @ Logistic.fit(design, event, weights, np.arange(len(kept)), doubt).theta
