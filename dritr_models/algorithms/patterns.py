"""Whether any rule that the linear edits allow gives a pattern of decisions, and if not, why.

Decisions depend only on a rule's direction. With ``theta = direction / t``, an edit
``a @ theta <= b`` becomes ``a @ direction <= b * t``, so no box or margin is needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.csgraph import connected_components

from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.tolerances import NOISE, ROUNDING
from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.problems import RobustProblem
from dritr_models.core.space import RuleSpace


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which skewed rows stay apart: medians for centres, and rows of length 1."""

    space: RuleSpace
    rows: Array
    to_theta: Array

    @classmethod
    def of(cls, space: RuleSpace, features: Array) -> Self:
        center = np.append(0.0, np.median(features[:, 1:], axis=0))
        away = features - center
        spread = np.array([np.median(x[x > 0]) if x.any() else 1.0 for x in abs(away).T])
        to_theta = np.diag(1 / spread)
        to_theta[0] -= center / spread
        rows = away / spread
        blocks = np.kron(np.eye(len(space.arms) - 1), to_theta)
        return cls(space, rows / abs(rows).sum(axis=1, keepdims=True), blocks)

    def comparisons(self, arms: Index) -> tuple[Array, Mask]:
        """Each row's lead over each of its rivals in turn, and whether a tie would lose."""
        count = len(self.space.arms)
        rows, rivals = np.nonzero(arms[:, None] != np.arange(count))
        return self.space.leads(self.rows[rows], arms[rows], rivals), rivals < arms[rows]


@dataclass(frozen=True, eq=False)
class LinearEdits:
    """``on_theta @ theta + on_rest @ x[rest] <= sides``: all linear limits that reach the rule."""

    on_theta: Array
    on_rest: sparse.csr_array
    sides: Array
    rest: Index
    """The other columns of the form that these limits use."""
    integer: Mask
    """Which of `rest` are integers."""

    @classmethod
    def of(cls, form: MatrixForm, theta: Index) -> Self:
        """Read them from a form that has no box. Integers end the chain from row to row."""
        uses = abs(form.matrix)
        real = uses @ sparse.diags_array(1.0 * ~form.integer)
        group = connected_components(real.T @ real, directed=False)[1]
        reached = np.isin(group, group[theta])
        rows = np.flatnonzero(uses @ reached)
        columns = np.flatnonzero(reached | (uses[rows].sum(axis=0) > 0))
        bounds = sparse.eye_array(len(group), format="csr")[columns]
        matrix = sparse.vstack([form.matrix[rows], bounds, -form.matrix[rows], -bounds]).tocsr()
        sides = np.concatenate(
            [form.row_upper[rows], form.upper[columns], -form.row_lower[rows], -form.lower[columns]]
        )
        finite, rest = np.flatnonzero(np.isfinite(sides)), np.setdiff1d(columns, theta)
        matrix = matrix[finite]
        return cls(
            matrix[:, theta].toarray(), matrix[:, rest], sides[finite], rest, form.integer[rest]
        )

    def dropped(self) -> Self:
        """No limits at all."""
        return replace(
            self, on_theta=self.on_theta[:0], on_rest=self.on_rest[:0], sides=np.zeros(0)
        )

    def at_integers(self, x: Array) -> Self:
        """These limits with each integer held at its value in `x`."""
        held, real = np.where(self.integer, x[self.rest], 0.0), np.flatnonzero(~self.integer)
        sides = self.sides - self.on_rest @ held
        sides[abs(sides) < ROUNDING * (abs(self.on_rest) @ abs(held))] = 0.0
        return type(self)(
            self.on_theta, self.on_rest[:, real], sides, self.rest[real], self.integer[real]
        )

    def cone(self, frame: Frame) -> sparse.csr_array:
        """The matrix of ``matrix @ (direction, rest, t) <= 0``, with t in a unit that suits it."""
        sizes = abs(self.sides[self.sides != 0])
        unit = np.sqrt(sizes.min() * sizes.max()) if len(sizes) else 1.0
        blocks = [self.on_theta @ frame.to_theta, self.on_rest, -self.sides[:, None] / unit]
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")


def integers_pin_slopes(
    space: RuleSpace, form: MatrixForm, theta: Index, edits: LinearEdits
) -> bool:
    """Whether equations make each slope a function of the integers, as on a scorecard."""
    if not edits.integer.any():
        return False
    real = np.append(theta, edits.rest[~edits.integer])
    equations = form.matrix[np.flatnonzero(form.row_lower == form.row_upper)][:, real].toarray()
    fixed = np.diag(1.0 * (form.lower == form.upper)[real])
    freedom = linalg.null_space(np.vstack([equations, fixed]))
    return bool((abs(freedom[space.slopes]) < NOISE).all())


def find_rule(problem: RobustProblem, arms: Index, edits: LinearEdits) -> Array | None:
    """`theta` and then `edits.rest` for a rule that gives `arms`, with no tie if it can."""
    frame, size = Frame.of(problem.space, problem.features), problem.space.rule_width
    leads, is_strict = frame.comparisons(arms)
    for needed in (np.ones(len(leads)), is_strict.astype(float)):
        result = _separate(leads, needed, edits.cone(frame))
        if result.success and result.fun < NOISE:
            theta, rest = frame.to_theta @ result.x[:size], result.x[size:-2]
            # Of the sizes that the edits allow, take the nearest to a largest coefficient of 1.
            used, sides = edits.on_theta @ theta + edits.on_rest @ rest, edits.sides
            least = (used[sides > 0] / sides[sides > 0]).max(initial=0.0)
            most = (used[sides < 0] / sides[sides < 0]).min(initial=np.inf)
            return np.append(theta, rest) / min(max(abs(theta).max() or 1.0, least), most)
    return None


def find_clashes(problem: RobustProblem, arms: Index, edits: LinearEdits) -> Iterator[Index]:
    """Small sets of rows to which no allowed rule gives their `arms`."""
    space, features = problem.space, problem.features
    frame, left = Frame.of(space, features), np.arange(len(arms))
    while len(left):
        weights = _blame(replace(frame, rows=frame.rows[left]), arms[left], edits)
        if not weights.any():
            return
        clash = left[weights > 0]
        # Rows that only seemed to coincide come apart in a frame of their own.
        if _blame(Frame.of(space, features[clash]), arms[clash], edits).any():
            yield clash
        left = np.delete(left, weights.argmax())


def _blame(frame: Frame, arms: Index, edits: LinearEdits) -> Array:
    """Each row's weight in a proof that no rule gives `arms`; zeros if there is no proof."""
    leads, is_strict = frame.comparisons(arms)
    result = _separate(leads, is_strict.astype(float), edits.cone(frame))
    if not result.success or result.fun < NOISE:
        return np.zeros(len(arms))
    weights = -result.ineqlin.marginals[: len(leads)].reshape(len(arms), -1).sum(axis=1)
    return np.where(weights > ROUNDING, weights, 0.0)


def _separate(leads: Array, needed: Array, cone: sparse.csr_array) -> Any:
    """Minimise the most by which a lead falls short of `needed`, with t at least 1."""
    free = cone.shape[1] - 1
    unused = sparse.csr_array((len(leads), cone.shape[1] - leads.shape[1]))
    scores = sparse.hstack([sparse.csr_array(-leads), unused])
    return optimize.linprog(
        np.append(np.zeros(free + 1), 1.0),
        A_ub=sparse.block_array([[scores, -np.ones((len(leads), 1))], [cone, None]]),
        b_ub=np.append(-needed, np.zeros(cone.shape[0])),
        bounds=[(None, None)] * free + [(1, None), (0, None)],
    )
