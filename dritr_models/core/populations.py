"""A declared ambiguity set on particular rows, and all that a policy needs to know of any set."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from dritr_models.core.ambiguity import WorstCase
from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.core.errors import InfeasibleError, SolverError
from dritr_models.core.tilting import RESIDUAL, Limits, Tilt, solve_tilt

BARRIERS = (1e-7, 1e-6, 1e-5, 1e-4)
"""The error allowed in a worst case, in SDs of the values: the first that rounding permits."""
_RADIUS_ERROR = 1e-4
_LOOSENINGS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.7)


class AmbiguitySet(Protocol):
    """Some reweightings of a table's rows. The ball, `core.ambiguity.Ambiguity`, is one."""

    def worst_case(self, values: Array, weights: Array) -> WorstCase:
        """The smallest mean of `values`, and the density ratio that has it."""

    def take(self, index: Index, weights: Array) -> "AmbiguitySet":
        """The set on some of its rows, such as a fold, whose weights are `weights`."""


@dataclass(frozen=True, eq=False)
class MeanLimit:
    """``low <= E[w * values] <= high``."""

    name: str
    values: Array
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Populations:
    """The density ratios w, with mean 1, that meet every field's limit."""

    c: float = math.inf
    k: float = 2.0
    divergence: float = math.inf
    """The limit on ``E[w log w]``."""
    means: tuple[MeanLimit, ...] = ()
    groups: Index | None = None
    """Each row's group, within which w is constant."""
    box: Array | None = None
    """The lowest and the highest w, in two rows."""
    corners: Array | None = None
    """Density ratios, one in each row, of which w is a mixture. They go with no other limit."""

    def worst_case(self, values: Array, weights: Array) -> WorstCase:
        """The smallest mean of `values`. `eta` and `lam` belong to the ball alone, and are NaN."""
        shares = weights / weights.sum()
        cells = Cells.of(self, shares)
        ratio = cells.to_rows(cells.worst_ratio(cells.average(-values)))
        mass = ratio * shares
        return WorstCase(float(mass @ values), ratio, effective_size(mass), math.nan, math.nan)

    def take(self, index: Index, weights: Array) -> "Populations":
        """The set on some of its rows.

        Fewer rows may not reach the limits on means. Those then give way toward the rows' own
        means, so that a fold or a resample always has a worst case.
        """
        shares = weights / weights.sum()
        taken = replace(
            self,
            means=tuple(replace(limit, values=limit.values[index]) for limit in self.means),
            groups=None if self.groups is None else self.groups[index],
            box=None if self.box is None else self.box[:, index],
            corners=None if self.corners is None else self.corners[:, index],
        )
        for part in _LOOSENINGS:
            looser = replace(taken, means=tuple(_loosen(x, shares, part) for x in taken.means))
            if not looser.is_empty(shares):
                return looser
        return replace(taken, means=(), box=None)

    def is_empty(self, weights: Array) -> bool:
        if not self.means and self.box is None:
            return False
        return Cells.of(self, weights / weights.sum()).centre() is None

    def smallest_radius(self, weights: Array) -> float:
        """The smallest c that leaves a population; infinite if none does."""
        shares, unbounded = weights / weights.sum(), replace(self, c=math.inf)
        if not self.means and self.box is None:
            return 1.0
        if (member := Cells.of(unbounded, shares).centre()) is None:
            return math.inf
        low, high = 1.0, _norm(member, self.k)
        while math.isfinite(self.k):
            # With a barrier on the ball alone, the centre is the member furthest inside it. It is
            # accurate only once the ball is not much too large.
            cells = Cells.of(replace(self, c=high * (1 + 1 / self.k)), shares)
            barrier = np.full(len(cells.limits.sides), BARRIERS[1])
            if not cells.limits.has_ball:
                break
            barrier[len(cells.limits.bounds)] = 1.0
            if (member := cells.centre(barrier)) is None:
                break
            before, high = high, _norm(member, self.k)
            if (high / before) ** self.k > 0.5:
                return max(high, 1.0)
        while high > low * (1 + _RADIUS_ERROR):
            middle = math.sqrt(low * high)
            low, high = (
                (middle, high) if replace(self, c=middle).is_empty(shares) else (low, middle)
            )
        return high


@dataclass(frozen=True, eq=False)
class Cells:
    """A set as limits on the parts that are reweighted whole: rows, groups or corners."""

    members: Any
    """A matrix of each cell's density ratio at each row; None if the cells are the rows."""
    shares: Array
    mass: Array
    limits: Limits
    is_simplex: bool
    """Whether every mixture of the cells is allowed."""
    recent: dict[str, Any] = field(default_factory=dict)
    """What a fit's search reuses, such as the multipliers from which its next solve starts."""

    @classmethod
    def of(cls, populations: Populations, shares: Array) -> "Cells":
        count, members, mass = len(shares), None, shares
        lower, upper = np.zeros(count), np.full(count, np.inf)
        if populations.box is not None:
            lower, upper = populations.box
        columns, bounds, is_equality = _linear_limits(populations.means, shares)
        if populations.groups is not None:
            sizes = np.bincount(populations.groups, shares).astype(float)
            present = np.flatnonzero(sizes)
            inside = np.flatnonzero(sizes[populations.groups])
            cell, mass = present.searchsorted(populations.groups[inside]), sizes[present]
            members = sparse.csr_array((1 / mass[cell], (cell, inside)), (len(mass), count))
            by_row, lower, upper = (lower, upper), np.zeros(len(mass)), np.full(len(mass), np.inf)
            if populations.box is not None:
                np.maximum.at(lower, cell, by_row[0][inside])
                np.minimum.at(upper, cell, by_row[1][inside])
        elif populations.corners is not None:
            totals = populations.corners @ shares
            members = populations.corners[totals > 0] / totals[totals > 0, None]
            mass = np.full(len(members), 1 / len(members))
            lower, upper = np.zeros(len(mass)), np.full(len(mass), np.inf)
        if members is not None:
            columns = (members @ (columns * shares).T).T
        c, k, divergence = populations.c, populations.k, populations.divergence
        is_simplex = math.isinf(min(c, divergence)) and not populations.means
        smallest = float(mass[mass > 0].min())
        if math.isinf(k) or c >= smallest ** (1 / k - 1):  # so large a ball holds every population
            upper, c = np.minimum(upper, c if math.isinf(k) else np.inf), math.inf
        # Two limits that no population reaches: they keep the dual finite and smooth.
        upper = np.minimum(upper, 2 / np.maximum(mass, smallest))
        if math.isinf(c) or k > 2:
            divergence = min(divergence, 1 - math.log(smallest))
        limits = Limits(columns, bounds, is_equality, lower, upper, c, k, divergence)
        return cls(members, shares, mass, limits, is_simplex and populations.box is None)

    def average(self, by_row: Array) -> Array:
        return by_row if self.members is None else self.members @ (by_row * self.shares)

    def to_rows(self, ratio: Array) -> Array:
        return ratio if self.members is None else self._transposed @ (ratio * self.mass)

    def repeated(self, count: int) -> Limits:
        """The limits on `count` copies of the cells, one after the other."""
        if "repeated" not in self.recent:
            one = self.limits
            columns, lower, upper = (np.tile(x, count) for x in (one.columns, one.lower, one.upper))
            self.recent["repeated"] = replace(one, columns=columns, lower=lower, upper=upper)
        return self.recent["repeated"]

    def centre(self, barrier: Array | float = 1.0) -> Tilt | None:
        """A population well within the limits, or None if there is none."""
        if (self.limits.lower > self.limits.upper).any():
            return None
        tilt = solve_tilt(self.limits, np.zeros(len(self.mass)), self.mass, barrier)
        return tilt if tilt.is_solved else None

    def worst_ratio(self, loss: Array) -> Array:
        if self.is_simplex:
            is_worst = (self.mass > 0) & (loss == loss[self.mass > 0].max())
            return is_worst / (self.mass @ is_worst)
        centred = loss - self.mass @ loss
        scaled = centred / (math.sqrt(self.mass @ centred**2) or 1.0)
        for barrier in BARRIERS:
            tilt = solve_tilt(self.limits, scaled, self.mass, barrier)
            if tilt.is_solved:
                return tilt.ratio / (self.mass @ tilt.ratio)
        if self.centre() is None:
            raise InfeasibleError("The ambiguity set is empty under these rows' weights.")
        raise SolverError(
            "The worst case did not converge. Widen the ambiguity set a little, or solve the model "
            "from build_worst_case."
        )

    @cached_property
    def _transposed(self) -> Any:
        return self.members.T


def _linear_limits(means: tuple[MeanLimit, ...], shares: Array) -> tuple[Array, Array, Any]:
    """The total and the means as one-sided limits or equalities, in standard deviations."""
    rows = [(np.ones(len(shares)), 1.0, True)]
    for limit in means:
        mean = float(shares @ limit.values)
        centred = limit.values - mean
        spread = math.sqrt(shares @ centred**2)
        spread = spread if spread > RESIDUAL**2 * abs(mean) else abs(mean) or 1.0
        column, low, high = (
            centred / spread,
            (limit.low - mean) / spread,
            (limit.high - mean) / spread,
        )
        # A limit at the very edge of the rows leaves no room for a barrier, and needs none.
        if math.isclose(low, column.max(), abs_tol=RESIDUAL) and low <= high:
            high = low
        elif math.isclose(high, column.min(), abs_tol=RESIDUAL) and low <= high:
            low = high
        if abs(high - low) <= RESIDUAL:
            rows.append((column, high, True))
            continue
        if high < column.max():
            rows.append((column, high, False))
        if low > column.min():
            rows.append((-column, -low, False))
    columns, bounds, is_equality = map(np.array, zip(*rows, strict=True))
    return columns, bounds, is_equality


def _loosen(limit: MeanLimit, shares: Array, part: float) -> MeanLimit:
    mean = float(shares @ limit.values)
    short, over = max(limit.low - mean, 0.0), max(mean - limit.high, 0.0)
    return replace(limit, low=limit.low - part * short, high=limit.high + part * over)


def _norm(member: Tilt, k: float) -> float:
    present = member.mass > 0
    largest = float(member.ratio[present].max())
    return largest * float(member.mass[present] @ (member.ratio[present] / largest) ** k) ** (1 / k)
