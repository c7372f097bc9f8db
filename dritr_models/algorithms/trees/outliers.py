"""Keeping a few huge costs, such as those that mark a contraindication, out of the tolerances."""

import numpy as np

from dritr_models.backends.tolerances import NOISE, ROUNDING
from dritr_models.core.arrays import Array
from dritr_models.core.trees import Node, TreeProblem

OUTSIZED = 1e3
"""A cost this many times the usual one would blur the differences between good trees."""
_SAMPLE = 10_000


def usual_unit(problem: TreeProblem) -> float:
    """The objective's natural size, but for any outsized gaps between a row's best two arms."""
    rewards = problem.rewards[: len(problem.rows) : len(problem.rows) // _SAMPLE + 1]
    second, best = np.sort(rewards, axis=1)[:, -2:].T
    gaps = (best - second)[best - second > ROUNDING * abs(best)]
    if not len(gaps):
        return problem.unit
    most = OUTSIZED * float(np.quantile(gaps, 0.25, method="lower"))
    if gaps.max() <= most:
        return problem.unit
    usual = float(np.minimum(gaps, most).mean()) / 2
    return min(problem.unit, max(usual, NOISE * problem.unit))  # sums keep no finer digits


def capped(problem: TreeProblem, tables: Array, tree: Node) -> tuple[Array, float] | None:
    """Tables with the same best tree, and what to add to their sums; None if they are no finer.

    A tree that beats `tree` cannot pay a cost above its whole sum, so any such cost may be lowered.
    """
    least = tables.min(axis=2, keepdims=True)
    extra, offsets = tables - least, least.sum(axis=1, keepdims=True)
    shifts = offsets - offsets.max()
    value = (problem.chosen(extra, tree).sum(axis=1) + shifts.ravel()).max()
    lowered = np.minimum(extra, 2 * (value - shifts))
    if value <= 0 or 2 * lowered.sum() > extra.sum():
        return None
    return lowered + shifts / tables.shape[1], float(offsets.max())
