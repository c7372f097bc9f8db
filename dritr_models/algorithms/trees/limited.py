"""The tree within the limits whose largest sum over some tables is least.

Any mixture of the tables, with any prices on the limits, gives a bound by one ordinary search. A
linear program over the trees found so far proposes the next prices (Dantzig and Wolfe 1960). The
trees that the best of these bounds leaves open are then listed.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.optimize import linprog

from dritr_models.algorithms.trees.columns import Columns
from dritr_models.algorithms.trees.listing import Listed, Lister
from dritr_models.algorithms.trees.outliers import OUTSIZED, capped
from dritr_models.algorithms.trees.search import Rows, Search, shapes
from dritr_models.backends.tolerances import NOISE
from dritr_models.core.arrays import Array, Index
from dritr_models.core.trees import SHARE_ROUNDING, Branch, Node, TreeProblem

_HIGHEST_PRICE = 1e4
"""In units of the costs' whole range. It keeps the program feasible before any tree is."""
_STAGES = (1 / 64, 1 / 8, 1.0)
"""Shares of the gap to list in turn. A short list often holds a tree that narrows the gap."""


@dataclass(frozen=True, eq=False)
class Best:
    """The best tree found, or None, and a lower bound for all trees."""

    tree: Node | None
    value: float
    bound: float
    goals: Array
    """Tables of costs. Among its rivals, the tree has the least largest sum of them."""
    others: tuple[Node, ...] = ()
    """Trees met on the way, whose questions may be worth combining."""


def minimise(
    problem: TreeProblem,
    columns: Columns,
    tables: Array,
    deadline: float,
    starts: Sequence[Node] = (),
    *,
    quick: bool = False,
) -> Best:
    """`tables` has a row for each patient and a column for each arm. `quick` proves nothing."""
    if len(tables) == 1 and not problem.limits:
        search = Search(problem, columns, tables[0], deadline)
        found = search.run(quick=quick)
        if found.cost >= search.ceiling:
            return Best(
                None, math.inf, math.inf if found.bound >= search.ceiling else -math.inf, tables
            )
        best = Best(found.build(), search.offset + found.cost, search.offset + found.bound, tables)
        is_blurred = 0 < OUTSIZED * found.cost < search.ceiling
    else:
        pricing = _Pricing(problem, columns, tables, deadline)
        best = pricing.run(starts, quick)
        is_blurred = OUTSIZED * (best.value - tables.min(axis=2).sum(axis=1).max()) < pricing.span
    if not is_blurred or best.tree is None or not (finer := capped(problem, tables, best.tree)):
        return best
    lowered, offset = finer
    again = minimise(problem, columns, lowered, deadline, (best.tree, *starts), quick=quick)
    before = float(problem.chosen(lowered, best.tree).sum(axis=1).max())
    if again.value > before:
        again = replace(again, tree=best.tree, value=before)
    return replace(again, value=offset + again.value, bound=offset + again.bound, goals=tables)


@dataclass(eq=False)
class _Pricing:
    problem: TreeProblem
    columns: Columns
    goals: Array
    deadline: float
    pool: dict[Node, Array] = field(default_factory=dict)
    """Trees, with their sums of `tables`."""
    tree: Node | None = None
    value: float = math.inf
    bound: float = -math.inf
    search: Search = field(init=False)
    """The search at the best prices so far."""
    base: float = field(init=False)
    """What turns one of its costs into a bound on the value."""
    least: float = field(init=False)
    """Its bound on the cost of every tree."""

    def __post_init__(self) -> None:
        limits = self.problem.limits
        self.span = float(np.ptp(self.goals, axis=2).sum(axis=1).max()) or 1.0
        self.tables = np.array([*self.goals, *(np.outer(x.shares, x.arms) for x in limits)])
        self.most = np.array([x.most for x in limits])
        self.tie = NOISE * self.span
        self.worst = float(self.goals.max(axis=2).sum(axis=1).max()) + self.span

    @property
    def is_done(self) -> bool:
        return self.bound >= self.value - self.tie or time.perf_counter() >= self.deadline

    def run(self, starts: Sequence[Node], quick: bool) -> Best:
        leaves = range(len(self.problem.arms)) if self.problem.first is None else ()
        for tree in (*starts, *leaves):
            self.add(tree)
        self.find_prices(quick)
        self.adjust()
        if not quick:
            self.close_gap()
        return Best(self.tree, self.value, min(self.bound, self.value), self.goals, (*self.pool,))

    def add(self, tree: Node) -> None:
        if replace(self.problem, limits=()).allows(tree):
            self.pool[tree] = self.problem.chosen(self.tables, tree).sum(axis=1)
            if (value := float(self._values(self.pool[tree][None])[0])) < self.value - self.tie:
                self.tree, self.value = tree, value

    def find_prices(self, quick: bool) -> None:
        """Set `search` to the one with the best bound. Half of the time is kept for the rest."""
        halfway = (time.perf_counter() + self.deadline) / 2
        prices = np.append(np.full(len(self.goals), 1 / len(self.goals)), 0 * self.most)
        is_rough, best = self.problem.depth > 2, -math.inf
        while True:
            search = Search(
                self.problem, self.columns, np.tensordot(prices, self.tables, 1), halfway
            )
            found = search.run(quick=is_rough)
            base = search.offset - float(prices[len(self.goals) :] @ self.most)
            if base + found.cost > best:
                best = base + found.cost
                self.search, self.base, self.least = search, base, found.bound
            self.bound = max(self.bound, base + found.bound)
            if found.bound >= search.ceiling or self.bound > self.worst:
                self.bound = math.inf
            if found.cost >= search.ceiling:
                return
            self.add(found.build())
            if self.is_done or search.is_late:
                return
            last, (prices, mixed) = prices, self._next_prices()
            if mixed <= best + self.tie or np.array_equal(prices, last):
                if quick or not is_rough:
                    return
                is_rough, best = False, -math.inf

    def adjust(self) -> None:
        """Try every other last question in the cheapest trees, which may fill a limit better."""
        self.search.deadline = self.deadline
        lister = Lister(self.search, self.tables)
        cheapest = sorted(self.pool, key=lambda x: self.problem.chosen(self.search.costs, x).sum())
        waiting, seen = cheapest[:4] + ([] if self.tree is None else [self.tree]), set[Node]()
        while waiting and not self.is_done:
            tree, before = waiting.pop(0), self.tree
            if tree not in seen:
                seen.add(tree)
                for listed in self._variants(lister, tree):
                    self._keep_best(listed)
            if self.tree is not None and self.tree is not before:
                waiting.append(self.tree)

    def close_gap(self) -> None:
        search, problem = self.search, self.problem
        for stage in _STAGES:
            if self.is_done:
                return
            lister = Lister(search, self.tables)
            most = self.least + stage * (self._allowance(math.inf) - self.least) + self.tie
            for shape in shapes(problem.depth, problem.max_leaves):
                for listed in lister.batches(
                    search.everyone, shape, partial(self._allowance, most)
                ):
                    self._keep_best(listed)
                if search.is_late:
                    return
            if lister.is_complete and self.columns.is_complete:
                self.bound = max(self.bound, self.base + most if stage < 1 else math.inf)

    def _allowance(self, most: float) -> float:
        """The priced cost from which a tree cannot beat the best one."""
        return min(min(self.value - self.tie, self.worst) - self.base, self.search.ceiling, most)

    def _values(self, sums: Array) -> Array:
        """Each tree's largest goal; infinity if it breaks a limit."""
        count = len(self.goals)
        fits = (sums[:, count:] <= self.most + SHARE_ROUNDING / 2).all(axis=1)
        return np.where(fits, sums[:, :count].max(axis=1), math.inf)

    def _keep_best(self, listed: Listed) -> None:
        values = self._values(listed.sums[:, 1:])
        if values.min(initial=math.inf) < self.value - self.tie:
            self.add(listed.build(int(values.argmin())))

    def _next_prices(self) -> tuple[Array, float]:
        """The multipliers and the value of the best mixture of the pool's trees."""
        count, sums = len(self.goals), np.array(list(self.pool.values())).T
        sums[:count] /= self.span
        is_goal = np.arange(len(sums)) < count
        reply = linprog(
            np.append(np.zeros(len(self.pool)), (1.0, _HIGHEST_PRICE)),
            A_ub=np.column_stack([sums, -1.0 * is_goal, -1.0 * ~is_goal]),
            b_ub=np.append(np.zeros(count), self.most),
            A_eq=[[1.0] * len(self.pool) + [0.0, 0.0]],
            b_eq=[1.0],
            bounds=[(0, None)] * len(self.pool) + [(None, None), (0, None)],
        )
        prices = np.maximum(-reply.ineqlin.marginals, 0.0) * np.where(is_goal, 1.0, self.span)
        return prices / prices[:count].sum(), reply.fun * self.span

    def _variants(self, lister: Lister, tree: Node) -> Iterator[Listed]:
        """The trees that differ from this one in a single last question."""
        problem, search = self.problem, self.search
        leaves = sum(isinstance(node, int) for node, _ in problem.walk(tree))
        may_grow = leaves < (problem.max_leaves or math.inf)
        cells = problem.chosen(np.array([search.costs, *self.tables]), tree)

        def visit(node: Node, index: Index, depth: int) -> Iterator[Listed]:
            is_last = may_grow and depth < problem.depth
            if isinstance(node, Branch):
                is_last = isinstance(node.yes, int) and isinstance(node.no, int)
                yes = problem.answers(node.question, index)
                for side, part in (("yes", index[yes]), ("no", index[~yes])):
                    for listed in visit(getattr(node, side), part, depth + 1):
                        yield Listed(listed.sums, partial(_graft, node, side, listed))
            if is_last and (depth or problem.first is None):
                rest = cells.sum(axis=1) - cells[:, index].sum(axis=1)
                rows = Rows(self.columns, index, search.everyone)
                room = partial(lambda spent: self._allowance(math.inf) - spent, rest[0])
                for listed in lister.batches(rows, (None, None), room):
                    yield replace(listed, sums=listed.sums + rest)

        return visit(tree, search.everyone.index, 0)


def _graft(node: Branch, side: str, listed: Listed, i: int) -> Node:
    subtree = listed.build(i)
    return replace(node, yes=subtree) if side == "yes" else replace(node, no=subtree)
