"""Listing the trees that cost less than an allowance, with their sums of some further tables.

A price on a limit gives a bound, but the best tree within the limit need not be the cheapest at
any price. It is among those whose priced cost is within the gap, and these are listed here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dritr_models.algorithms.trees.search import Rows, Search, Shape, depth_of
from dritr_models.core.arrays import Array, Index
from dritr_models.core.trees import Branch, Node

_MOST_NUMBERS = 4_000_000
"""The size of one list. A longer one is thinned, and then proves nothing."""
_DECIMALS = 12
"""Sums of shares that agree this far are equal."""


@dataclass(frozen=True, eq=False)
class Listed:
    """Some trees on the same rows."""

    sums: Array
    """A row for each tree: its priced cost, and then its sum of each table."""
    build: Callable[[int], Node]

    def take(self, index: Index) -> "Listed":
        build = self.build
        return Listed(self.sums[index], lambda i: build(int(index[i])))


@dataclass(eq=False)
class Lister:
    """Lists trees by the costs of `search`. In each of `tables`, a smaller sum is better."""

    search: Search
    tables: Array
    is_complete: bool = True
    """False once a list has been thinned, or cut short by the clock."""

    def __post_init__(self) -> None:
        self._cells = np.dstack([self.search.costs, *self.tables])
        self._most = _MOST_NUMBERS // self._cells.shape[2]

    def batches(self, rows: Rows, shape: Shape, allowance: Callable[[], float]) -> Iterator[Listed]:
        """Every tree under the allowance, which may fall meanwhile, or one as good in each sum."""
        search = self.search
        is_required = rows.parent is None and search.problem.first is not None
        if not is_required and search.counts[rows.index].sum() >= search.min_leaf:
            sums = self._cells[rows.index].sum(axis=0)
            yield Listed(sums, int).take(np.flatnonzero(sums[:, 0] < allowance()))
        if shape is None or not len(search.columns.ranks):
            return
        if depth_of(shape) == 1 and not is_required:
            yield from (self._stumps(rows, j, allowance()) for j in range(len(rows.order)))
            return
        tried = search.try_cuts(rows, shape, search.open_cuts(rows, shape)[0], allowance)
        bounds = sorted((yes.bound + no.bound, yes.bound, cut) for cut, yes, no in tried)
        for total, yes_bound, cut in bounds:
            if total >= allowance() or search.is_late:
                break
            sides = rows.split(*cut)
            yes = self._all(sides[0], shape[0], allowance() - (total - yes_bound))
            no = self._all(sides[1], shape[1], allowance() - yes_bound)
            yield self._pair(cut, yes, no, allowance())
        self.is_complete &= not search.is_late

    def _all(self, rows: Rows, shape: Shape, allowance: float) -> Listed:
        parts, count = [Listed(self._cells[:0, 0], int)], 0
        for batch in self.batches(rows, shape, lambda: allowance):
            parts, count = [*parts, batch], count + len(batch.sums)
            if count > 2 * self._most:
                merged = _undominated(parts)
                parts = [merged.take(self._thin(len(merged.sums)))]
                count = len(parts[0].sums)
        return _undominated(parts)

    def _stumps(self, rows: Rows, column: int, allowance: float) -> Listed:
        order, columns = rows.order[column], self.search.columns
        sizes, fewest = self.search.counts[order].cumsum(), self.search.min_leaf
        places = np.flatnonzero(
            rows.ends[column] & (fewest <= sizes) & (sizes <= sizes[-1] - fewest)
        )
        running, arms = self._cells[order].cumsum(axis=0), self._cells.shape[1]
        places = places[self._thin(len(places), arms * (arms - 1))]
        yes, no = running[places], running[-1] - running[places]
        is_cheap = yes[:, :, None, 0] + no[:, None, :, 0] < allowance
        at, a, b = np.nonzero(is_cheap & ~np.eye(arms, dtype=bool))
        ranks = columns.ranks[column, order[places[at]]]
        return Listed(
            yes[at, a] + no[at, b],
            lambda i: Branch(columns.question(column, ranks[i]), int(a[i]), int(b[i])),
        )

    def _pair(self, cut: tuple[int, int], yes: Listed, no: Listed, allowance: float) -> Listed:
        no = no.take(np.argsort(no.sums[:, 0], kind="stable"))
        partners = no.sums[:, 0].searchsorted(allowance - yes.sums[:, 0])
        ends = partners.cumsum()
        pairs = self._thin(int(partners.sum()))
        left = ends.searchsorted(pairs, side="right")
        right = pairs - (ends - partners)[left]
        question = self.search.columns.question(*cut)
        return Listed(
            yes.sums[left] + no.sums[right],
            lambda i: Branch(question, yes.build(int(left[i])), no.build(int(right[i]))),
        )

    def _thin(self, count: int, each: int = 1) -> Index:
        step = 1 + count * each // self._most
        self.is_complete &= step == 1
        return np.arange(0, count, step)


def _undominated(parts: list[Listed]) -> Listed:
    """One list, less the trees that another is easily seen to match in every sum."""
    sums, ends = np.vstack([x.sums for x in parts]), np.cumsum([len(x.sums) for x in parts])
    builders = [x.build for x in parts]

    def build(i: int) -> Node:
        part = int(ends.searchsorted(i, side="right"))
        return builders[part](i - int(ends[part - 1] if part else 0))

    others = sums[:, 2:].round(_DECIMALS)
    order = np.lexsort((sums[:, 1], *others.T))
    kept = np.ones(len(order), dtype=bool)
    if others.shape[1] == 1:
        kept[1:] = sums[order[1:], 1] < np.minimum.accumulate(sums[order[:-1], 1])
    else:
        kept[1:] = (others[order[1:]] != others[order[:-1]]).any(axis=1)
    return Listed(sums, build).take(order[kept])
