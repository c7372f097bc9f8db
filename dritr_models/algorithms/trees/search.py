"""The tree with the least sum of given costs, by branch and bound over every question."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np

from dritr_models.algorithms.trees import kernels
from dritr_models.algorithms.trees.columns import Columns
from dritr_models.algorithms.trees.kernels import Cuts, Sorted
from dritr_models.backends.tolerances import ROUNDING
from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.trees import Branch, Node, TreeProblem

Shape = tuple["Shape", "Shape"] | None
"""Where a tree may ask questions. It need not use them all."""

_FEW_CUTS = 64
"""With so few, one product of matrices gives the costs of all pairs of cuts."""
_CELLS_BETWEEN_CLOCKS = 20_000_000
"""About a twentieth of a second."""


@dataclass(frozen=True, eq=False)
class Found:
    """The best tree found for some rows, and what is proven of all the others."""

    cost: float
    bound: float
    floor: float
    """A bound that holds with no least leaf size."""
    build: Callable[[], Node]
    """Most subtrees lose, so each is written out only on request."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that reach a node."""

    columns: Columns
    index: Index
    parent: "Rows | None" = None
    sibling: "Rows | None" = None
    """For a no side, the rest of the parent's rows."""

    @cached_property
    def order(self) -> Index:
        if self.parent is None:
            return self.columns.order
        kept = np.zeros(self.columns.ranks.shape[1], dtype=bool)
        kept[self.index] = True
        return kernels.keep_rows(self.parent.order, kept, len(self.index))

    @cached_property
    def ends(self) -> Mask:
        return kernels.find_ends(self.order, self.columns.ranks)

    def cut_at(self, column: int, size: int) -> tuple[int, int]:
        return int(column), int(self.columns.ranks[column, self.order[column, size - 1]])

    def split(self, column: int, rank: int) -> tuple["Rows", "Rows"]:
        answers = self.columns.ranks[column].take(self.index) <= rank
        yes = Rows(self.columns, self.index.compress(answers), self)
        return yes, Rows(self.columns, self.index.compress(~answers), self, yes)


def shapes(depth: int, leaves: int | None = None) -> Iterator[Shape]:
    """The shapes that hold every tree of this depth and so many leaves, the most even first."""
    leaves, room = min(leaves or 2**depth, 2**depth), 2**depth // 2
    if leaves == 1:
        yield None
    choices = range(max(1, leaves - room), min(room, leaves - 1) + 1)
    for some in sorted(choices, key=lambda x: abs(2 * x - leaves)):
        for yes in shapes(depth - 1, some):
            yield from ((yes, no) for no in shapes(depth - 1, leaves - some))


def depth_of(shape: Shape) -> int:
    return 0 if shape is None else 1 + max(map(depth_of, shape))


def _top_of(shape: Shape, depth: int) -> Shape:
    if shape is None or depth == 0:
        return None
    return _top_of(shape[0], depth - 1), _top_of(shape[1], depth - 1)


@dataclass(eq=False)
class Search:
    """Searches on one table of costs. A cost of infinity means that no tree is allowed."""

    problem: TreeProblem
    columns: Columns
    table: Array
    deadline: float
    offset: float = field(init=False)
    """The cost if each row got its best arm. All other costs here are on top of it."""
    ceiling: float = field(init=False)
    """Only a tree that gives a row a barred arm costs as much."""

    def __post_init__(self) -> None:
        table = np.asfortranarray(self.table)  # for quick extremes along rows
        span = float(np.ptp(table, axis=1).sum()) or 1.0
        self.tie, self.ceiling = ROUNDING * span, 2 * span
        if self.problem.barred is not None:
            table = table + 2 * self.ceiling * self.problem.barred
        least = table.min(axis=1)
        self.offset, self.costs = float(least.sum()), np.subtract(table, least[:, None], order="C")
        self.stakes, self.counts = table.max(axis=1) - least, self.problem.counts
        is_free = self.problem.min_leaf == 1 and self.counts.all()
        self.min_leaf = 0 if is_free else self.problem.min_leaf
        self.everyone = Rows(self.columns, np.arange(len(self.costs)))
        self._side = np.zeros(len(self.costs))
        self._sums = WeakKeyDictionary[Rows, Array]()

    @property
    def is_late(self) -> bool:
        return time.perf_counter() >= self.deadline

    def run(self, *, quick: bool = False) -> Found:
        """The best tree of the problem. A `quick` search looks only two questions ahead."""
        problem, found, bound = self.problem, list[Found](), math.inf
        if problem.depth > 2 and not self._has_few_cuts:
            found = [
                self._look_ahead(self.everyone, next(shapes(problem.depth, problem.max_leaves)))
            ]
        for shape in shapes(problem.depth, problem.max_leaves):
            cost = min((x.cost for x in found), default=math.inf)
            if (found and self.is_late) or (cost < self.ceiling and quick and problem.depth > 2):
                bound = 0.0
                break
            # The search's own tree is the shallowest of its equals, so it gets the chance to tie.
            found.append(self.best(self.everyone, shape, cost + 2 * self.tie))
            bound = min(bound, found[-1].bound)
        cost = min(x.cost for x in found)
        best = next(x for x in reversed(found) if x.cost <= cost + self.tie)
        return self._proven(cost, bound if self.columns.is_complete else 0.0, 0.0, best.build)

    def best(self, rows: Rows, shape: Shape, cutoff: float = math.inf) -> Found:
        """The best tree of a shape. If none costs less than `cutoff`, it may be any tree."""
        is_required = rows.parent is None and self.problem.first is not None
        if shape is None or not len(self.columns.ranks):
            return _NOTHING if is_required else self._leaf(rows)
        if depth_of(shape) > 2 or is_required:
            return self._deep(rows, shape, cutoff)
        if depth_of(shape) == 1:
            return self._stump(rows)
        return self._pairs(rows, shape) if self._has_few_cuts else self._bisect(rows, shape)

    def open_cuts(self, rows: Rows, shape: Shape) -> tuple[Cuts, list[Found]]:
        """The cuts that a first question may use, and each side's tree if it held every row."""
        assert shape is not None
        alone = Rows(self.columns, rows.index, rows)
        whole = {side: self.best(alone, side) for side in dict.fromkeys(shape)}
        yes, no = whole[shape[0]], whole[shape[1]]
        columns = self.columns.first if rows.parent is None else np.arange(len(self.columns.ranks))
        known = (yes.bound, yes.floor, no.bound, no.floor)
        return kernels.list_cuts(rows.order, rows.ends, self.stakes, columns, known), [yes, no]

    def try_cuts(
        self, rows: Rows, shape: Shape, cuts: Cuts, cutoff: Callable[[], float]
    ) -> Iterator[tuple[tuple[int, int], Found, Found]]:
        """Each cut that the bounds do not rule out, with the best trees of its sides."""
        assert shape is not None
        while (index := kernels.next_cut(cuts, cutoff())) >= 0:
            cut = rows.cut_at(cuts.column[index], cuts.size[index])
            yes, no = map(self.best, rows.split(*cut), shape)
            kernels.record(cuts, index, (yes.bound, yes.floor, no.bound, no.floor))
            yield cut, yes, no
            if self.is_late:
                kernels.next_cut(cuts, -math.inf)  # the untried cuts give up their bounds

    @property
    def _has_few_cuts(self) -> bool:
        return 0 < self.columns.cut_count <= _FEW_CUTS and self.problem.depth <= 3

    def _leaf(self, rows: Rows) -> Found:
        totals = self.costs.take(rows.index, axis=0).sum(axis=0)
        floor, arm = float(totals.min()), int((totals <= totals.min() + self.tie).argmax())
        cost = floor if self.counts[rows.index].sum() >= self.min_leaf else math.inf
        return Found(cost, cost, floor, lambda: arm)

    def _sorted(self, rows: Rows) -> Sorted:
        costs = kernels.gather(rows.order, self.costs)
        return Sorted(rows.order, costs, rows.ends, self.counts, self._side, self.min_leaf)

    def _stump(self, rows: Rows) -> Found:
        cost, floor, _, _ = kernels.try_cut(self._sorted(rows), 0, len(rows.index), (True, False))
        return Found(cost, cost, floor, partial(self._build_stump, rows))

    def _build_stump(self, rows: Rows) -> Node:
        laid_out, best, cut = self._sorted(rows), self._leaf(rows).cost, None
        totals = np.append(self.costs[rows.index].sum(axis=0), self.counts[rows.index].sum())
        self._side[rows.index] = 1.0
        for j in range(len(rows.order)):
            for a, b in combinations(range(self.costs.shape[1]), 2):
                cost, place = kernels.best_of_pair(laid_out, 1.0, j, a, b, totals)
                if cost < best - self.tie:
                    best, cut = cost, rows.cut_at(j, place + 1)
        return self._build(rows, (None, None), cut) if cut else self._leaf(rows).build()

    def _build(self, rows: Rows, shape: Shape, cut: tuple[int, int] | None) -> Node:
        """The tree of depth 2 at most that begins with `cut`, or else the best single question."""
        if cut is None or shape is None:
            return self._build_stump(rows)
        sides = zip(rows.split(*cut), shape, strict=True)
        yes, no = (self._build_stump(x) if asks else self._leaf(x).build() for x, asks in sides)
        return Branch(self.columns.question(*cut), yes, no)

    def _bisect(self, rows: Rows, shape: Shape) -> Found:
        """Depth 2, in compiled code but for a look at the clock."""
        assert shape is not None
        laid_out, may_ask, count = self._sorted(rows), tuple(map(bool, shape)), len(rows.index)
        whole = (
            *kernels.try_cut(laid_out, 0, count, may_ask)[:2],
            *kernels.try_cut(laid_out, 0, 0, may_ask)[2:],
        )
        width = len(rows.order)
        cuts = kernels.list_cuts(rows.order, rows.ends, self.stakes, np.arange(width), whole)
        best, cut = min(whole[::2]), None
        tries = max(_CELLS_BETWEEN_CLOCKS // laid_out.costs.size, 1)
        while cuts.cursor[0] < cuts.cursor[1]:
            best, winner = kernels.bisect(laid_out, cuts, may_ask, best, self.tie, tries)
            if winner >= 0:
                cut = rows.cut_at(cuts.column[winner], cuts.size[winner])
            if self.is_late:
                kernels.next_cut(cuts, -math.inf)
        floor = min(*whole[1::2], cuts.least[1])
        return self._proven(best, cuts.least[0], floor, partial(self._build, rows, shape, cut))

    def _proven(self, cost: float, bound: float, floor: float, build: Callable[[], Node]) -> Found:
        """A bound that ties with the cost is the cost, or equal trees could not be ruled out."""
        bound, floor = (cost if x >= cost - 2 * self.tie else float(x) for x in (bound, floor))
        return Found(cost, bound, floor, build)

    def _pairs(self, rows: Rows, shape: Shape) -> Found:
        """Depth 2 with few cuts. The last indicator asks nothing, so shallower trees take part."""
        assert shape is not None
        both, base = self._joint_sums(rows), float(self.costs[:, 0].take(rows.index).sum())
        first = np.array([both, both[:, -1:] - both])  # by side, part, first cut and second cut
        cells = np.array([first, first[..., -1:] - first])
        floors = np.minimum(cells[:, :, : self.costs.shape[1] - 1].min(axis=2), 0.0).sum(axis=0)
        for side in np.flatnonzero([not asks for asks in shape]):
            floors[side, :, :-1] = math.inf
        allowed = floors
        if self.min_leaf:
            fits = cells[:, :, -1] >= self.min_leaf
            fits[1, :, :, -1] = True  # asking nothing leaves a side empty
            allowed = np.where(fits.all(axis=0), floors, math.inf)
        totals, stump = allowed.min(axis=2).sum(axis=0), allowed[0, -1].min()
        stump = stump if shape[0] else self._stump(rows).cost - base
        winner = int(totals[:-1].argmin())
        cut = self.columns.all_cuts[winner] if totals[winner] < stump - self.tie else None
        cost = base + float(min(totals[winner], stump))
        floor = base + float(floors.min(axis=2).sum(axis=0).min())
        return Found(cost, cost, floor, partial(self._build, rows, shape, cut))

    def _joint_sums(self, rows: Rows) -> Array:
        """For each two cuts that say yes: each arm's cost over the first's, and then any count."""
        if rows not in self._sums and rows.parent is not None and rows.sibling is not None:
            self._sums[rows] = self._joint_sums(rows.parent) - self._joint_sums(rows.sibling)
        if rows not in self._sums:
            answers, costs = (x.take(rows.index, 0) for x in (self.columns.indicators, self.costs))
            parts = [*(costs[:, 1:] - costs[:, :1]).T]
            parts += [self.counts[rows.index]] if self.min_leaf else []
            self._sums[rows] = np.array([(answers * x[:, None]).T @ answers for x in parts])
        return self._sums[rows]

    def _deep(self, rows: Rows, shape: Shape, cutoff: float) -> Found:
        cuts, whole = self.open_cuts(rows, shape)
        if rows.parent is None and self.problem.first is not None:
            whole = [_NOTHING]
        best = min(whole, key=lambda x: x.cost)

        def to_beat() -> float:
            return min(best.cost, cutoff) - self.tie

        for cut, yes, no in self.try_cuts(rows, shape, cuts, to_beat):
            if yes.cost + no.cost < best.cost - self.tie:
                best = self._join(cut, yes, no)
        bound = min(cuts.least[0], *(x.bound for x in whole))
        floor = min(cuts.least[1], *(x.floor for x in whole))
        return self._proven(best.cost, bound, floor, best.build)

    def _join(self, cut: tuple[int, int], yes: Found, no: Found) -> Found:
        question, sides = self.columns.question(*cut), (yes.build(), no.build())
        return Found(yes.cost + no.cost, 0.0, 0.0, lambda: Branch(question, *sides))

    def _look_ahead(self, rows: Rows, shape: Shape) -> Found:
        """A good deep tree, soon: each question is the first of the best tree of depth 2."""
        deadline, now = self.deadline, time.perf_counter()
        share = len(rows.index) / len(self.costs) / self.problem.depth
        self.deadline = now + (deadline - now) * share
        top = self.best(rows, _top_of(shape, 2))
        self.deadline, tree = deadline, top.build()
        if shape is None or depth_of(shape) <= 2 or not isinstance(tree, Branch):
            return top
        answers = self.problem.answers(tree.question, rows.index)
        sides = (Rows(self.columns, rows.index[side], rows) for side in (answers, ~answers))
        yes, no = map(self._look_ahead, sides, shape)
        if yes.cost + no.cost >= top.cost - self.tie:
            return top
        deeper = Branch(tree.question, yes.build(), no.build())
        return Found(yes.cost + no.cost, 0.0, 0.0, lambda: deeper)


_NOTHING = Found(math.inf, math.inf, math.inf, lambda: 0)
