"""Drawing many plausible patients from a few weighted ones: a smoothed bootstrap.

A rule fitted to 50 rows follows their accidents, such as a chance gap in a covariate that does not
matter. Here each drawn row is blurred with normal noise and shrunk so that means and correlations
stay as they were (Liu and West 2001). This happens on normal scores, so every covariate also keeps
its own distribution, however skewed, and takes only values that were seen. Categories stay put.
"""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.data.encoding import Encoding
from dritr_models.data.features import compute_features
from dritr_models.nuisance.basis import is_continuous


def draw_smoothed(
    covariates: Array, weights: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Index]:
    """`count` rows like the weighted `covariates`, and the row that each was drawn from."""
    # Sorting first makes the draws independent of the order of the user's rows.
    key = covariates @ np.sqrt(np.arange(2.0, covariates.shape[1] + 2))
    order = np.argsort(key.round(9), kind="stable")
    order = rng.permutation(order[weights[order] > 0])
    covariates, shares = covariates[order], weights[order] / weights.sum()
    parents = shares.cumsum()[:-1].searchsorted((np.arange(count) + rng.random()) / count)
    drawn, blurred = covariates[parents], is_continuous(covariates)
    if blurred.any():
        numbers, fixed = covariates[:, blurred], covariates[:, ~blurred]
        ranks = np.argsort(numbers.round(9), axis=0, kind="stable")
        levels = shares[ranks].cumsum(axis=0)
        scores = np.empty_like(numbers)
        np.put_along_axis(
            scores, ranks, ndtri((levels - shares[ranks] / 2).clip(1e-6, 1 - 1e-6)), 0
        )
        moved = ndtr(_blur(scores, fixed, shares, parents, rng))
        for j, column in enumerate(np.flatnonzero(blurred)):
            drawn[:, column] = numbers[ranks[levels[:-1, j].searchsorted(moved[:, j]), j], j]
    return drawn, order[parents]


def _blur(
    scores: Array, fixed: Array, shares: Array, parents: Index, rng: np.random.Generator
) -> Array:
    """The parents' scores, with part of what their categories do not explain drawn afresh."""
    width, root = scores.shape[1], np.sqrt(shares)[:, None]
    groups = np.column_stack([np.ones(len(shares)), fixed])
    expected = groups @ np.linalg.lstsq(root * groups, root * scores, rcond=1e-8)[0]
    own = scores - expected
    variances, axes = np.linalg.eigh((root * own).T @ (root * own))
    noise = rng.standard_normal((len(parents), width)) @ (axes * variances.clip(0) ** 0.5) @ axes.T
    # Silverman's bandwidth: the more rows there are, the less they are blurred.
    fresh = min((4 / (width + 2) / effective_size(shares)) ** (2 / (width + 4)), 1.0)
    return expected[parents] + math.sqrt(1 - fresh) * own[parents] + math.sqrt(fresh) * noise


def with_terms(encoding: Encoding, covariates: Array, parents: Array) -> Array:
    """Whole feature rows for drawn `covariates`, given those of the rows they were drawn from."""
    count, rows = encoding.plain_count, parents.copy()
    rows[:, 1 : count + 1] = covariates
    if count == len(encoding.features):
        return rows
    plain = encoding.center[:count] + encoding.spread[:count] * covariates
    levels = {covariate.name: covariate.levels for covariate in encoding.covariates}
    values, known = dict[str, Array | Index](), set[tuple[str, str | None]]()
    for feature, column in zip(encoding.features[:count], plain.T, strict=True):
        name, level = feature.factors[0].covariate, feature.factors[0].level
        known.add((name, level))
        if level is not None:
            column = np.where(column > 0.5, levels[name].index(level), values.get(name, 0))
        values[name] = column
    for j, feature in enumerate(encoding.features[count:], start=count):
        # A term of a column that was dropped as redundant keeps its parent's value.
        if all((factor.covariate, factor.level) in known for factor in feature.factors):
            (term,) = compute_features([feature], encoding.covariates, values)
            rows[:, j + 1] = (term - encoding.center[j]) / encoding.spread[j]
    return rows
