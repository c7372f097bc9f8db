"""The tree with the best worst case.

Over the paper's ball, a tree's risk is the least over η of ``c * F(η) ** (1 / k*) + η``, where F is
the mean of ``(loss - η)₊ ** k*``. F is a sum over patients, so η is found by branch and bound, with
two ordinary searches for each interval. For any other set, the tree is fitted to the worst
populations found so far, and its own worst population is added to them.
"""

import heapq
import math
import time
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from dritr_models.algorithms.trees.columns import Columns
from dritr_models.algorithms.trees.limited import Best, minimise
from dritr_models.algorithms.trees.outliers import usual_unit
from dritr_models.backends.tolerances import OPTIMALITY, SEARCH_GAP
from dritr_models.core.arrays import Array
from dritr_models.core.trees import Node, TreeProblem

_KEPT = 30
"""The trees that one round hands to the next, so that its prices start near their end."""
_MOST_COSTS = 50_000_000
"""Populations, times rows, times arms: 400 MB."""
_LARGEST_TERM = 1e100
"""A large k* must not overflow."""
_PIECES = 32
"""An interval's bound is the least over so many parts, which need no search of their own."""


def best_tree(problem: TreeProblem, deadline: float, *, quick: bool = False) -> Best:
    """The tree with the least risk. A `quick` search is for the mean alone, and proves nothing."""
    columns, now = Columns.of(problem), time.perf_counter()
    mean = (problem.weights[:, None] * problem.losses)[None]
    if quick or (problem.populations is None and not problem.ambiguity.has_shift):
        return minimise(problem, columns, mean, deadline, quick=quick)
    plain = minimise(problem, columns, mean, now + (deadline - now) / 4, quick=True)
    if plain.tree is None:
        plain = minimise(problem, columns, mean, deadline)
    if plain.tree is None:
        return plain
    if problem.populations is None:
        return _Ball(problem, columns, deadline, plain.tree, problem.risk(plain.tree)).search(plain)
    return _add_populations(problem, columns, deadline, plain.tree)


def _add_populations(problem: TreeProblem, columns: Columns, deadline: float, tree: Node) -> Best:
    """Quick rounds come first, since a proof against too few populations would be wasted."""
    risks, goals = {tree: problem.risk(tree)}, [problem.worst_costs(tree)]
    bound = -problem.worst_case(problem.losses.min(axis=1)).value
    tie, is_quick = OPTIMALITY * usual_unit(problem) / 2, True
    starts: tuple[Node, ...] = ()
    while bound < risks[tree] - tie and time.perf_counter() < deadline:
        best = minimise(
            problem, columns, np.array(goals), deadline, (*risks, *starts), quick=is_quick
        )
        assert best.tree is not None
        bound, starts, is_new = max(bound, best.bound), best.others[-_KEPT:], best.tree not in risks
        if is_new:
            risks[best.tree] = problem.risk(best.tree)
            tree = min(risks, key=risks.__getitem__)
        if is_new and risks[best.tree] > best.value + tie:
            if (len(goals) + 1) * goals[0].size > _MOST_COSTS:
                break
            goals.append(problem.worst_costs(best.tree))
        elif not is_quick:
            break
        else:
            is_quick = False
    return Best(tree, risks[tree], bound, np.array(goals), (*risks,))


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
        problem, tie = self.problem, SEARCH_GAP * usual_unit(self.problem)
        self._descend()
        low, top = float(problem.losses.min()), float(problem.losses.max())
        if self.power > 1:
            low = top - (top - low) * self.c / (self.c - 1)
        ideal = problem.worst_case(problem.losses.min(axis=1))
        # No tree beats the best arm for everyone, and no worst case is below the mean.
        waiting = [(max(plain.bound, -ideal.value), low, self.risk, 0, self.tree)]
        settled, searches = math.inf, 0
        while waiting and waiting[0][0] < self.risk - tie and time.perf_counter() < self.deadline:
            bound, low, high, _, near = heapq.heappop(waiting)
            high = min(high, self.risk)  # η is never above the risk
            is_wide, ends = high - low > tie, np.linspace(low, high, _PIECES + 1)
            bounds, hopes, near = self._bound(ends, near, quick=True)
            if bounds.min() < self.risk - tie <= hopes.min():  # only now is a proof worth its time
                bounds, hopes, near = self._bound(ends, near, quick=False)
            bounds = np.maximum(bounds, bound)
            (unsettled,) = np.nonzero(bounds < self.risk - tie)
            if len(unsettled) and hopes.min() < self.risk - tie and is_wide:
                first, last = ends[unsettled[0]], ends[unsettled[-1] + 1]
                for part in pairwise((first, (first + last) / 2, last)):
                    searches += 1
                    heapq.heappush(waiting, (float(bounds.min()), *part, searches, near))
            elif len(unsettled):
                settled = min(settled, float(bounds.min()))
        bound = min(self.risk, settled, *(entry[0] for entry in waiting))
        costs = self._costs_at(self.tree)
        if costs is None:
            costs = self._break_tie()
        return Best(self.tree, self.risk, bound, costs[None], plain.others)

    def _descend(self) -> None:
        """Alternate between η and the tree, for a good risk to rule intervals out with."""
        before = math.inf
        while self.risk < before and time.perf_counter() < self.deadline:
            before, costs = self.risk, self._costs_at(self.tree)
            if costs is not None:
                self._try(costs, self.tree, quick=True)

    def _bound(self, ends: Array, near: Node, *, quick: bool) -> tuple[Array, Array, Node]:
        """A bound on each part of an interval of η, from how far any tree could beat `near`.

        Also returns what the bounds would be if the trees found were the best, and the best one.

        Terms are convex in η. Where a tree changes a patient's arm, the new term is above its
        tangent and the old one below its chord. The most that any tree then gains is convex in η,
        so the gains at the two ends bound it. If both are 0, `near` is best in the whole interval.
        """
        problem, low, high = self.problem, float(ends[0]), float(ends[-1])
        own, arms = (
            problem.chosen(self.losses, near),
            (np.arange(len(self.weights)), problem.decide(near)),
        )
        scale = max(float(own.max()) - low, high - low)

        def terms(eta: float) -> Array:
            return self.weights * (np.maximum(own - eta, 0.0) / scale) ** self.power

        def norm(moments: Array) -> Array:
            return self.c * scale * np.maximum(moments, 0.0) ** (1 / self.power)

        found, most, rivals, middle = [], [], [near], (low + high) / 2
        for eta in (low, high):
            changes = self._tangents(middle, eta, scale) - terms(eta)[:, None]
            changes[arms] = 0.0
            best = self._try(changes, near, quick=quick)
            rivals.append(near if best.tree is None else best.tree)
            found.append(-float(problem.chosen(changes, rivals[-1]).sum()))  # 0 if no arm changes
            is_proven = best.value - best.bound <= SEARCH_GAP * abs(changes).sum()
            most.append(found[-1] if is_proven else -best.bound)
        least = np.clip(problem.worst_case(own).eta, ends[:-1], ends[1:])
        at_least, at_end = (np.array([terms(x).sum() for x in etas]) for etas in (least, ends[1:]))

        def bounds(gains: list[float]) -> Array:
            line = np.linspace(gains[0], gains[1], _PIECES + 1).clip(0)
            reduced = norm(at_end - np.maximum(line[:-1], line[1:]))
            return np.maximum(least + norm(at_least) - norm(at_end), ends[:-1]) + reduced

        costs = self._tangents(middle, middle, scale)
        return (
            bounds(most),
            bounds(found),
            min(rivals, key=lambda x: problem.chosen(costs, x).sum()),
        )

    def _tangents(self, at: float, eta: float, scale: float) -> Array:
        """Each term of F at η by its tangent, over ``scale ** k*``.

        The tree at hand sums to at most 1, so a term above 2 rules its arm out either way. Capping
        it spares the sums' precision.
        """
        excess = np.clip((self.losses - at) / scale, 0.0, _LARGEST_TERM ** (1 / self.power))
        slopes = self.power * np.where(excess > 0, excess ** (self.power - 1), 0.0)
        terms = excess**self.power - slopes * (eta - at) / scale
        return np.minimum(self.weights[:, None] * terms, 2.0)

    def _costs_at(self, tree: Node) -> Array | None:
        """The terms of F at the tree's own η; None if its risk is a single loss."""
        own = self.problem.chosen(self.losses, tree)
        eta = self.problem.worst_case(own).eta
        return self._tangents(eta, eta, float(own.max()) - eta) if own.max() > eta else None

    def _try(self, table: Array, start: Node, *, quick: bool = False) -> Best:
        best = minimise(
            self.problem, self.columns, table[None], self.deadline, [start], quick=quick
        )
        if best.tree is not None and (risk := self.problem.risk(best.tree)) < self.risk:
            self.tree, self.risk = best.tree, risk
        return best

    def _break_tie(self) -> Array:
        """If the risk is one patient's loss, many trees have it. The best mean then decides."""
        problem, is_worse = self.problem, self.losses > self.risk
        mean = self.weights[:, None] * problem.losses
        within = replace(
            problem, barred=is_worse if problem.barred is None else is_worse | problem.barred
        )
        best = minimise(within, self.columns, mean[None], self.deadline, [self.tree])
        if best.tree is not None and best.value < problem.chosen(mean, self.tree).sum():
            self.tree, self.risk = best.tree, problem.risk(best.tree)
        return mean + is_worse * np.ptp(mean, axis=1).sum()
