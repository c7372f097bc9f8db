"""Choosing a tree's depth and leaf size on held-out rows."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dritr_models.algorithms.trees.robust import best_tree
from dritr_models.core.arrays import Array, Index
from dritr_models.core.trees import Axis, Question, TreeProblem

DEPTHS = (0, 1, 2, 3)
_LEAF_SHARES = (0.05, 0.01)
_FEWEST_IN_LEAF = 5
_MOST_ROWS = 5_000
_BINS = 32
"""Sizes are compared on so many rows, and with so many thresholds for each number."""
_STANDARD_ERRORS = 1.0
"""A larger tree must beat the simpler ones by this much, since each question costs a reader."""


def leaf_sizes(rows: int) -> list[int]:
    """The candidates for `min_leaf`, the largest first."""
    least = min(_FEWEST_IN_LEAF, max(rows // 4, 1))
    return list(dict.fromkeys(max(round(share * rows), least) for share in _LEAF_SHARES))


def choose_size(
    problem: TreeProblem,
    judge: Array,
    folds: Index,
    units: Index,
    depths: Sequence[int],
    sizes: Sequence[int],
    deadline: float,
) -> tuple[int, int, pd.Series]:
    """The simplest depth and leaf size whose held-out mean of `judge` is near the best.

    `units` codes the rows that are independent of each other. Also returns each candidate's mean.
    """
    count = len(problem.rows)
    rows = np.arange(count)
    if count > _MOST_ROWS:  # in an order that the table's own does not affect
        rows = np.lexsort(judge.T)[np.linspace(0, count - 1, _MOST_ROWS).astype(int)]
    coarse = replace(problem, axes=tuple(_binned(problem, j) for j in range(len(problem.axes))))
    sample, judge, folds = _take(coarse, rows), judge[rows], folds[rows]
    gains: dict[tuple[int, int], Array] = {}
    for depth in depths:
        if depth > 2 and gains and _simplest(gains, sample.weights, units[rows])[0] < depth - 1:
            break
        for size in sizes if depth else sizes[:1]:
            if gains and time.perf_counter() >= deadline:
                break
            arms = _held_out(replace(sample, depth=depth), size / count, folds, deadline)
            if arms is not None:
                gains[depth, size] = judge[np.arange(len(rows)), arms]
    means = pd.Series({key: sample.weights @ x for key, x in gains.items()}, dtype=float)
    if not gains:
        return min(depths[-1], max(depths[0], 2)), sizes[-1], means
    return *_simplest(gains, sample.weights, units[rows]), means.rename_axis(["depth", "min_leaf"])


def _simplest(gains: dict[tuple[int, int], Array], weights: Array, units: Index) -> tuple[int, int]:
    best = max(gains.values(), key=lambda x: float(weights @ x))

    def is_near(gain: Array) -> bool:
        loss = float(weights @ (best - gain))
        parts = np.bincount(units, weights * (best - gain - loss))
        return loss <= _STANDARD_ERRORS * math.sqrt(parts @ parts)

    return next(key for key, gain in gains.items() if is_near(gain))


def _held_out(problem: TreeProblem, share: float, folds: Index, deadline: float) -> Index | None:
    """Each row's arm by a tree from the other folds; None if the edits leave some fold no tree."""
    arms = np.empty(len(folds), dtype=np.intp)
    for fold in np.unique(folds):
        inside = folds == fold
        part = _take(problem, np.flatnonzero(~inside))
        part = replace(part, min_leaf=max(round(share * len(part.rows)), 1))
        if (tree := best_tree(part, deadline, quick=True).tree) is None:
            return None
        arms[inside] = problem.decide(tree)[inside]
    return arms


def _binned(problem: TreeProblem, j: int) -> Axis:
    """The axis with each code raised to the top of its bin, so that questions keep their sense."""
    axis = problem.axes[j]
    if axis.levels or len(axis.values) <= _BINS:
        return axis
    tops = np.quantile(axis.codes, np.arange(1, _BINS + 1) / _BINS, method="higher")
    if isinstance(problem.first, Question) and problem.first.axis == j:
        tops = np.append(tops, problem.first.codes)  # type: ignore[arg-type]
    codes = np.unique(tops).astype(np.intp)
    return replace(axis, codes=codes[codes.searchsorted(axis.codes)])


def _take(problem: TreeProblem, rows: Index) -> TreeProblem:
    def rescaled(shares: Array) -> Array:
        sides = np.maximum(shares[rows], 0.0), np.maximum(-shares[rows], 0.0)
        return sides[0] / (sides[0].sum() or 1.0) - sides[1] / (sides[1].sum() or 1.0)

    return replace(
        problem,
        axes=tuple(replace(axis, codes=axis.codes[rows]) for axis in problem.axes),
        rewards=problem.rewards[rows],
        weights=rescaled(problem.weights),
        rows=problem.rows[rows],
        limits=tuple(
            replace(x, shares=rescaled(x.shares)) for x in problem.limits if x.shares[rows].any()
        ),
        barred=None if problem.barred is None else problem.barred[rows],
    )
