"""Every question that a tree may ask, as a cut of one of some ordered columns.

A number is one column. A category is several orders of its levels, chosen so that every subset of
the levels begins one of them. The search then needs to know only ordered columns.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.trees import Question, TreeProblem

_MOST_LEVELS = 12
_MOST_CELLS = 5_000_000
"""A category's orders, times the rows. Past either limit, its levels are ordered by effect."""


@dataclass(frozen=True, eq=False)
class Columns:
    """The ordered columns of one problem."""

    ranks: Index
    """A row for each column, with each patient's rank in it."""
    meanings: list[tuple[int, Index | None] | Question]
    """Each column's axis, with a category's order of levels; or the one question that it is."""
    first: Index
    """The columns that the first question may use."""
    is_complete: bool
    """Whether every subset of every category is among the cuts."""

    @classmethod
    def of(cls, problem: TreeProblem) -> Self:
        ranks, is_complete, count = [], True, len(problem.weights)
        meanings: list[tuple[int, Index | None] | Question] = []
        for j, axis in enumerate(problem.axes):
            if j in problem.forbidden:
                continue
            if not axis.levels:
                ranks.append(axis.codes)
                meanings.append((j, None))
                continue
            others = len(axis.levels) - 1
            if others < _MOST_LEVELS and math.comb(others, others // 2) * count <= _MOST_CELLS:
                orders = _covering_orders(len(axis.levels))
            else:
                orders, is_complete = _orders_by_effect(problem, j), False
            ranks += [np.argsort(order)[axis.codes] for order in orders]
            meanings += [(j, order) for order in orders]
        axes = [meaning[0] for meaning in meanings if isinstance(meaning, tuple)]
        first = [c for c, axis_of in enumerate(axes) if problem.first in (None, axis_of)]
        if isinstance(problem.first, Question):
            first = [len(ranks)]
            ranks.append(1 - problem.answers(problem.first, np.arange(count)))
            meanings.append(problem.first)
        table: Any = np.array(ranks, dtype=np.int32).reshape(-1, count)
        return cls(table, meanings, np.array(first, dtype=np.intp), is_complete)

    @cached_property
    def order(self) -> Index:
        narrow = self.ranks.astype(np.min_scalar_type(self.ranks.max()))  # for a radix sort
        return np.argsort(narrow, axis=1, kind="stable").astype(np.uint32)

    @cached_property
    def cut_count(self) -> int:
        return int(self.ranks.max(axis=1, initial=0).sum())

    @cached_property
    def all_cuts(self) -> list[tuple[int, int]]:
        """Each cut's column, and its largest rank on the yes side."""
        return [(j, rank) for j, top in enumerate(self.ranks.max(axis=1)) for rank in range(top)]

    @cached_property
    def indicators(self) -> Array:
        """For each patient, 1 under each of `all_cuts` that says yes, and then a last 1."""
        answers = [self.ranks[j] <= rank for j, rank in self.all_cuts]
        return np.array([*answers, np.ones_like(answers[0])]).T.astype(float, order="C")

    def question(self, column: int, rank: int) -> Question:
        if isinstance(meaning := self.meanings[column], Question):
            return meaning
        axis, order = meaning
        return Question(axis, int(rank) if order is None else frozenset(order[: rank + 1].tolist()))


def _covering_orders(levels: int) -> list[Index]:
    """The fewest orders such that each subset without the last level begins one.

    They are the symmetric chains of de Bruijn, Tengbergen and Kruyswijk (1951). A chain is its
    smallest subset, and the levels that are then added one at a time.
    """
    chains: list[tuple[list[int], list[int]]] = [([], [])]
    for level in range(levels - 1):
        longer = [(start, [*added, level]) for start, added in chains]
        chains = longer + [([*start, level], added[:-1]) for start, added in chains if added]
    return [np.array(list(dict.fromkeys([*s, *added, *range(levels)]))) for s, added in chains]


def _orders_by_effect(problem: TreeProblem, axis: int) -> list[Index]:
    codes, levels = problem.axes[axis].codes, len(problem.axes[axis].levels)
    sizes = np.bincount(codes, problem.weights, levels)
    totals = [np.bincount(codes, problem.weights * x, levels) for x in problem.losses.T]
    return [
        np.argsort((one - other) / np.where(sizes > 0, sizes, 1.0), kind="stable")
        for one, other in combinations(totals, 2)
    ]
