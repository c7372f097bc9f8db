"""The inner loops of the tree search, compiled by numba and cached.

A set of rows is an `order`: for each column, the rows sorted by it. A cut sends the first rows of
one column to the "yes" side. Costs are never negative, and a row's stake is its largest cost.

Moving a cut bounds its sides in two ways (as in ConTree; Briţa, van der Linden and Demirović 2025).
A side that gains rows costs no less, but that holds only with no least leaf size: such a bound is
called a floor. A side that loses rows saves at most their stakes, whatever the leaf size.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dritr_models.core.arrays import Array, Index, Mask

compiled = njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})

YES, YES_FLOOR, NO, NO_FLOOR = range(4)
"""The columns of `Cuts.known`."""


class Cuts(NamedTuple):
    """Every cut of some rows, and the progress of a bisection over them."""

    column: NDArray[np.int32]
    size: NDArray[np.int32]
    """The rows on the yes side. Each column's cuts begin with none and end with all."""
    stake: Array
    """Their stakes, summed."""
    known: Array
    """For a cut that has been tried, lower bounds on the costs of its sides."""
    queue: NDArray[np.int32]
    """Pairs of tried cuts, with untried ones between them."""
    cursor: Index
    """Where the queue begins and ends."""
    least: Array
    """The least bound and the least floor of all cuts that were tried or ruled out."""


class Sorted(NamedTuple):
    """Some rows, laid out so that a pass over one column reads memory in order."""

    order: Index
    costs: Array
    """By arm, column and place."""
    ends: Mask
    """Whether a cut may follow each place: the next row's value is larger."""
    counts: Index
    side: Array
    """By row: 1 on the yes side of the cut at hand, else 0."""
    min_leaf: int
    """0 if no tree can gain by breaking it."""


@compiled
def keep_rows(order: Index, kept: Mask, count: int) -> Index:
    result = np.empty(len(order) * count + 1, order.dtype)
    filled = 0
    for row in order.ravel():
        result[filled] = row
        filled += kept[row]
    return result[:-1].reshape(len(order), count)


@compiled
def find_ends(order: Index, ranks: Index) -> Mask:
    ends = np.zeros(order.shape, np.bool_)
    for j in range(len(order)):
        for i in range(order.shape[1] - 1):
            ends[j, i] = ranks[j, order[j, i]] != ranks[j, order[j, i + 1]]
    return ends


@compiled
def gather(order: Index, costs: Array) -> Array:
    result = np.empty((costs.shape[1], *order.shape))
    for arm in range(costs.shape[1]):
        for j in range(len(order)):
            for i in range(order.shape[1]):
                result[arm, j, i] = costs[order[j, i], arm]
    return result


@compiled
def list_cuts(order: Index, ends: Mask, stakes: Array, columns: Index, whole: Any) -> Cuts:
    """The cuts of these columns. `whole` is as `Cuts.known`, for a side that holds every row."""
    most = 0
    for j in columns:
        most += ends[j].sum() + 2
    column, size, stake = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most)
    known, queue = np.empty((most, 4)), np.empty((2 * most, 2), np.int32)
    cut, count = 0, order.shape[1]
    for place, j in enumerate(columns):
        first, total = cut, 0.0
        column[cut], size[cut], stake[cut] = j, 0, 0.0
        for i in range(count):
            total += stakes[order[j, i]]
            if ends[j, i] or i == count - 1:
                cut += 1
                column[cut], size[cut], stake[cut] = j, i + 1, total
        known[first, YES_FLOOR], known[cut, NO_FLOOR] = 0.0, 0.0
        known[first, NO], known[first, NO_FLOOR] = whole[NO], whole[NO_FLOOR]
        known[cut, YES], known[cut, YES_FLOOR] = whole[YES], whole[YES_FLOOR]
        queue[place, 0], queue[place, 1] = first, cut
        cut += 1
    cursor = np.zeros(2, np.int64)
    cursor[1] = len(columns)
    return Cuts(column, size, stake, known, queue, cursor, np.full(2, np.inf))


@compiled
def next_cut(cuts: Cuts, cutoff: float) -> int:
    """A cut that may cost less than `cutoff`, or -1. It must be recorded before the next call."""
    known, stake, queue, cursor = cuts.known, cuts.stake, cuts.queue, cuts.cursor
    while cursor[0] < cursor[1]:
        low, high = queue[cursor[0], 0], queue[cursor[0], 1]
        cursor[0] += 1
        first, last, least, least_floor = -1, -1, np.inf, np.inf
        for cut in range(low + 1, high):
            before, after = stake[cut] - stake[low], stake[high] - stake[cut]
            yes = max(known[low, YES_FLOOR], known[high, YES_FLOOR] - after)
            no = max(known[high, NO_FLOOR], known[low, NO_FLOOR] - before)
            bound = max(yes, known[high, YES] - after) + max(no, known[low, NO] - before)
            least, least_floor = min(least, bound), min(least_floor, yes + no)
            if bound < cutoff:
                first, last = cut if first < 0 else first, cut
        if first >= 0:
            middle, end = (first + last) // 2, cursor[1]
            queue[end, 0], queue[end, 1] = low, middle
            queue[end + 1, 0], queue[end + 1, 1] = middle, high
            cursor[1] += 2
            return middle
        cuts.least[0], cuts.least[1] = min(cuts.least[0], least), min(cuts.least[1], least_floor)
    return -1


@compiled
def record(cuts: Cuts, cut: int, sides: Any) -> None:
    for part in range(4):
        cuts.known[cut, part] = sides[part]
    cuts.least[0] = min(cuts.least[0], sides[YES] + sides[NO])
    cuts.least[1] = min(cuts.least[1], sides[YES_FLOOR] + sides[NO_FLOOR])


@compiled
def best_of_pair(rows: Sorted, side: float, j: int, a: int, b: int, totals: Array) -> Any:
    """One side's best cut on column `j` between two arms, with leaves that are large enough.

    `totals` is the side's cost of each arm, and then its size. Returns the cost and the last
    place on the yes side.
    """
    order, lead, size, best, place = rows.order[j], 0.0, 0.0, np.inf, -1
    first, second, ends = rows.costs[a, j], rows.costs[b, j], rows.ends[j]
    fewest = max(rows.min_leaf, 1)
    for i in range(len(order)):
        inside = 1.0 - abs(rows.side[order[i]] - side)
        lead += inside * (first[i] - second[i])
        size += inside * rows.counts[order[i]]
        cost = min(totals[b] + lead, totals[a] - lead)
        if cost < best and ends[i] and fewest <= size <= totals[-1] - fewest:
            best, place = cost, i
    return best, place


@compiled
def try_cut(rows: Sorted, column: Any, size: Any, may_ask: Any) -> Any:
    """A row of `Cuts.known`, exactly, where each side is a leaf or `may_ask` one more question.

    Between two arms, the best cut is at the extreme of the running sum of their difference.
    """
    arms, width, count = rows.costs.shape
    totals, side = np.zeros((2, arms + 1)), rows.side
    for part, start, stop in ((0, 0, size), (1, size, count)):
        people = 0
        for row in rows.order[column, start:stop]:
            side[row] = 1.0 - part
            people += rows.counts[row]
        totals[part, arms] = people
        for arm in range(arms):
            totals[part, arm] = rows.costs[arm, column, start:stop].sum()
    floors = np.full((2, width * arms * arms), np.inf)
    for j in range(width):
        order, ends = rows.order[j], rows.ends[j]
        for a in range(arms):
            for b in range(a):
                first, second = rows.costs[a, j], rows.costs[b, j]
                yes = no = yes_low = yes_high = no_low = no_high = 0.0
                for i in range(count):
                    lead = first[i] - second[i]
                    inside = lead * side[order[i]]
                    yes += inside
                    no += lead - inside
                    if ends[i]:
                        yes_low, yes_high = min(yes_low, yes), max(yes_high, yes)
                        no_low, no_high = min(no_low, no), max(no_high, no)
                pair = (j * arms + a) * arms + b
                floors[0, pair] = min(totals[0, b] + yes_low, totals[0, a] - yes_high)
                floors[1, pair] = min(totals[1, b] + no_low, totals[1, a] - no_high)
    yes, yes_floor = _settle(rows, 1.0, totals[0], floors[0], may_ask[0])
    no, no_floor = _settle(rows, 0.0, totals[1], floors[1], may_ask[1])
    return yes, yes_floor, no, no_floor


@compiled
def _settle(rows: Sorted, side: float, totals: Array, floors: Array, may_ask: bool) -> Any:
    """One side's cost and floor. Only the columns whose floors could win are read again."""
    arms, best, floor = len(totals) - 1, np.inf, np.inf
    for arm in range(arms):
        best = min(best, totals[arm])
    floor = best
    while may_ask:
        pair = 0
        for other in range(len(floors)):
            pair = other if floors[other] < floors[pair] else pair
        floor = min(floor, floors[pair])
        if not rows.min_leaf:
            return floor, floor
        if floors[pair] >= best or totals[-1] < 2 * rows.min_leaf:
            break
        j, a, b = pair // arms**2, pair // arms % arms, pair % arms
        best, floors[pair] = min(best, best_of_pair(rows, side, j, a, b, totals)[0]), np.inf
    return best if totals[-1] >= rows.min_leaf else np.inf, floor


@compiled
def bisect(rows: Sorted, cuts: Cuts, may_ask: Any, best: float, tie: float, tries: int) -> Any:
    """Try so many cuts. Returns the least cost, and its cut if that beats `best`; else -1."""
    winner = -1
    for _ in range(tries):
        cut = next_cut(cuts, best - tie)
        if cut < 0:
            break
        sides = try_cut(rows, np.int64(cuts.column[cut]), np.int64(cuts.size[cut]), may_ask)
        record(cuts, cut, sides)
        if sides[YES] + sides[NO] < best - tie:
            best, winner = sides[YES] + sides[NO], cut
    return best, winner
