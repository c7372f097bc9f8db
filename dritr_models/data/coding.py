"""Coordinates in which it does not matter how the user coded the covariates.

Which level is the reference, which way a scale runs and which column comes first are accidents of
the table. Each function here gives a matrix that takes standardised features to new ones, free of
the accidents that one kind of fit could notice.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.design import Design
from dritr_models.data.features import Feature

_ROWS_READ = 50_000
_TIE_BREAK = 1e-7
"""The outcome's weight where the covariates alone tie, as they do in a balanced design."""
_FLAT = 1e-12
"""The least variance of a direction, so that a redundant one cannot be divided by 0."""


def for_ridge(features: Sequence[Feature], matrix: Array, weights: Array) -> Array | None:
    """Make each category's and each term's columns uncorrelated; None if there is nothing to do.

    A ridge penalty is then the variance that each adds to the score. For a category, that is a
    weighted sum over all pairs of levels. `matrix` holds ones, then the `features`.
    """
    blocks = _blocks(features)
    if len(blocks) == len(features) and all(feature.is_plain for feature in features):
        return None
    gram = Design.dense(matrix).gram(weights / weights.sum())
    mixing = _without_parents(features, gram)
    gram = mixing.T @ gram @ mixing
    for block in blocks:
        variances, axes = np.linalg.eigh(gram[np.ix_(block, block)])
        mixing[:, block] = mixing[:, block] @ (axes / np.sqrt(variances.clip(_FLAT))) @ axes.T
    return mixing


def for_lasso(
    features: Sequence[Feature], matrix: Array, weights: Array, spread: Array, benefit: Array
) -> Array | None:
    """Make each category's commonest level its reference; None if there is nothing to do.

    A coefficient of 0 then says "as for most patients". The first level takes over that column.
    """
    if len(_blocks(features)) == len(features) and all(x.is_plain for x in features):
        return None
    gram = Design.dense(matrix).gram(weights / weights.sum())
    mixing = np.diag(np.append(1.0, spread))  # indicators add up only in their own units
    for covariate, level in _commonest_levels(features, matrix, weights, benefit).items():
        families = [_without_level(feature, covariate) for feature in features]
        for j, feature in enumerate(features):
            if any((x.covariate, x.level) == (covariate, level) for x in feature.factors):
                siblings = [i + 1 for i, family in enumerate(families) if family == families[j]]
                mixing[:, j + 1] = -mixing[:, siblings].sum(axis=1)
    mixing = mixing @ _without_parents(features, mixing.T @ gram @ mixing)
    return mixing / np.sqrt(np.einsum("ij,ij->j", mixing, gram @ mixing).clip(_FLAT))


def for_learners(
    features: Sequence[Feature], matrix: Array, weights: Array, spread: Array, benefit: Array
) -> Array:
    """As `for_lasso`, without the ones, and with the data's own choice of signs and order.

    Trees and the dealing of folds draw random numbers column by column.
    """
    mixing = for_lasso(features, matrix, weights, spread, benefit)
    mixing = (np.eye(matrix.shape[1]) if mixing is None else mixing)[1:, 1:]
    rows = sample_rows(len(matrix), _ROWS_READ)
    columns, shares = matrix[rows, 1:] @ mixing, weights[rows] / weights[rows].sum()
    skew = shares @ (columns * columns * columns) + _TIE_BREAK * (shares * benefit[rows]) @ columns
    return (mixing * np.where(skew < 0, -1.0, 1.0))[:, np.argsort(np.abs(skew), kind="stable")]


def _shape(feature: Feature) -> tuple[tuple[str, bool, bool], ...]:
    """What the features of one category, or of one term, have in common."""
    return tuple(sorted((x.covariate, bool(x.knots), bool(x.step)) for x in feature.factors))


def _blocks(features: Sequence[Feature]) -> list[Index]:
    blocks: dict[object, list[int]] = {}
    for j, feature in enumerate(features, start=1):
        blocks.setdefault(_shape(feature), []).append(j)
    return [np.array(block) for block in blocks.values()]


def _without_parents(features: Sequence[Feature], gram: Array) -> Array:
    """Take out of each term what simpler features of its covariates explain: a and b from a*b."""

    def complexity(feature: Feature) -> int:
        return sum(2 if factor.is_curved else 1 for factor in feature.factors)

    mixing = np.eye(len(gram))
    for block in _blocks(features):
        term = features[block[0] - 1]
        parents = [
            j
            for j, other in enumerate(() if term.is_plain else features, start=1)
            if set(other.covariates) <= set(term.covariates)
            and complexity(other) < complexity(term)
        ]
        if parents:
            rows = np.array(parents)[:, None]
            mixing[rows, block] = -np.linalg.lstsq(gram[rows, rows.T], gram[rows, block])[0]
    return mixing


def _commonest_levels(
    features: Sequence[Feature], matrix: Array, weights: Array, benefit: Array
) -> dict[str, str | None]:
    """The commonest level of each category in which that is not the reference already."""
    sizes, found = weights * (1 + _TIE_BREAK * benefit), {}
    for block in _blocks(features):
        first = features[block[0] - 1]
        if first.is_plain and first.factors[0].level is not None:
            counts = np.array([sizes @ (matrix[:, j] > 0) for j in block])
            if counts.max() > sizes.sum() - counts.sum():
                found[first.covariates[0]] = features[block[counts.argmax()] - 1].factors[0].level
    return found


def _without_level(feature: Feature, covariate: str) -> tuple[object, ...]:
    return tuple(replace(x, level=None) if x.covariate == covariate else x for x in feature.factors)
