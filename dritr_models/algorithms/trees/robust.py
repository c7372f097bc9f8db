"""The tree with the best worst case.

Over the paper's ball, a tree's risk is the least over η of ``c * F(η) ** (1 / k*) + η``, where F is
the mean of ``(loss - η)₊ ** k*``. F is a sum over patients, so η is found by branch and bound, with
one ordinary search for each interval.
"""

import heapq
import math
import time
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from dritr_models.algorithms.trees.columns import Columns
from dritr_models.algorithms.trees.limited import Best, minimise
from dritr_models.backends.tolerances import SEARCH_GAP
from dritr_models.core.arrays import Array
from dritr_models.core.trees import Node, TreeProblem

_PIECES = 16
"""An interval's bound is the least over so many parts, which need no search of their own."""


def best_tree(problem: TreeProblem, deadline: float, *, quick: bool = False) -> Best:
    """The tree with the least risk. A `quick` search is for the mean alone, and proves nothing."""
    columns, now = Columns.of(problem), time.perf_counter()
    mean = (problem.weights[:, None] * problem.losses)[None]
    if quick or not problem.ambiguity.has_shift:
        return minimise(problem, columns, mean, deadline, quick=quick)
    plain = minimise(problem, columns, mean, now + (deadline - now) / 4)
    if plain.tree is None:
        return plain
    return _Ball(problem, columns, deadline, plain.tree, problem.risk(plain.tree)).search(plain)


@dataclass(eq=False)
class _Ball:
    problem: TreeProblem
    columns: Columns
    deadline: float
    tree: Node
    risk: float

    def __post_init__(self) -> None:
        self.c, self.power = self.problem.ambiguity.c, self.problem.ambiguity.power
        self.weights = self.problem.weights
        self.losses = np.where(self.weights[:, None] > 0, self.problem.losses, -math.inf)

    def search(self, plain: Best) -> Best:
        problem, tie = self.problem, SEARCH_GAP * self.problem.unit
        self._descend()
        low, top = float(problem.losses.min()), float(problem.losses.max())
        if self.power > 1:
            low = top - (top - low) * self.c / (self.c - 1)
        count = len(problem.rows)
        ideal = problem.ambiguity.worst_case(-self.losses[:count].min(axis=1), self.weights[:count])
        # No tree beats the best arm for everyone, and no worst case is below the mean.
        waiting = [(max(plain.bound, -ideal.value), low, self.risk, 0, self.tree)]
        settled, searches = math.inf, 0
        while waiting and waiting[0][0] < self.risk - tie and time.perf_counter() < self.deadline:
            bound, low, high, _, near = heapq.heappop(waiting)
            high = min(high, self.risk)  # η is never above the risk
            ends, bounds, near, is_exact = self._bound(low, high, near)
            bounds = np.maximum(bounds, bound)
            (unsettled,) = np.nonzero(bounds < self.risk - tie)
            if len(unsettled) and is_exact and high - low > tie:
                first, last = ends[unsettled[0]], ends[unsettled[-1] + 1]
                for part in pairwise((first, (first + last) / 2, last)):
                    searches += 1
                    heapq.heappush(waiting, (float(bounds.min()), *part, searches, near))
            elif len(unsettled):
                settled = min(settled, float(bounds.min()))
        self._break_tie()
        bound = min(self.risk, settled, *(entry[0] for entry in waiting))
        return Best(self.tree, self.risk, bound, (*plain.others, plain.tree or 0))

    def _descend(self) -> None:
        """Alternate between η and the tree, for a good risk to rule intervals out with."""
        before = math.inf
        while self.risk < before and time.perf_counter() < self.deadline:
            before, eta = self.risk, self._eta(self.tree)
            if (scale := float(self.problem.chosen(self.losses, self.tree).max()) - eta) > 0:
                self._try(self._moments(eta, scale), self.tree, quick=True)

    def _bound(self, low: float, high: float, near: Node) -> tuple[Array, Array, Node, bool]:
        """Parts of an interval of η, with a bound on each, by how much any tree could beat `near`.

        What another arm adds to a patient's term moves one way with η, so an end has the least.
        """
        problem, ends = self.problem, np.linspace(low, high, _PIECES + 1)
        own = problem.chosen(self.losses, near)
        scale = max(float(own.max()) - low, high - low)
        tables = [self._moments(eta, scale) for eta in (low, high)]
        changes = np.minimum(*(x - problem.chosen(x, near)[:, None] for x in tables))
        best = self._try(changes, near)
        is_exact = best.bound >= best.value - SEARCH_GAP * np.abs(changes).sum()
        gain = max(-best.bound, 0.0)
        if best.tree is not None and is_exact:  # summed afresh, it is exactly 0 if nothing changes
            gain = max(-float(problem.chosen(changes, best.tree).sum()), 0.0)

        def norm(etas: Array, less: float) -> Array:
            moments = [
                self.weights @ (np.maximum(own - x, 0.0) / scale) ** self.power for x in etas
            ]
            return self.c * scale * np.maximum(np.array(moments) - less, 0.0) ** (1 / self.power)

        least = np.clip(self._eta(near), ends[:-1], ends[1:])
        reduced = norm(ends[1:], gain)
        bounds = least + norm(least, 0.0) - (norm(ends[1:], 0.0) - reduced)
        bounds = np.maximum(bounds, ends[:-1] + reduced)
        return ends, bounds, near if best.tree is None else best.tree, is_exact

    def _moments(self, eta: float, scale: float) -> Array:
        """Each patient's term of F, over ``scale ** k*``, which the tree at hand keeps below 1.

        A term above 2 rules its arm out either way. Capping it spares the sums' precision.
        """
        with np.errstate(over="ignore"):
            terms = np.minimum((np.maximum(self.losses - eta, 0.0) / scale) ** self.power, 1e300)
        return np.minimum(self.weights[:, None] * terms, 2.0)

    def _eta(self, tree: Node) -> float:
        count = len(self.problem.rows)
        own = self.problem.chosen(self.losses, tree)[:count]
        return self.problem.ambiguity.worst_case(-own, self.weights[:count]).eta

    def _try(self, table: Array, start: Node, *, quick: bool = False) -> Best:
        best = minimise(
            self.problem, self.columns, table[None], self.deadline, [start], quick=quick
        )
        if best.tree is not None and (risk := self.problem.risk(best.tree)) < self.risk:
            self.tree, self.risk = best.tree, risk
        return best

    def _break_tie(self) -> None:
        """If the risk is one patient's loss, many trees have it. The best mean then decides."""
        problem = self.problem
        if problem.chosen(self.losses, self.tree).max() > self.risk:
            return
        barred = (self.losses > self.risk) | (False if problem.barred is None else problem.barred)
        mean = (self.weights[:, None] * problem.losses)[None]
        best = minimise(
            replace(problem, barred=barred), self.columns, mean, self.deadline, [self.tree]
        )
        if best.tree is not None and best.value < problem.chosen(mean, self.tree).sum():
            self.tree, self.risk = best.tree, problem.risk(best.tree)
