"""A relaxation of the exact model that holds every linear rule, with no box and no margin.

With the rows r of a `Frame`, it replaces `decides` by::

    treat[i] - 1 <= r[i] @ direction <= treat[i],   max(abs(direction)) = 1

A score of 0 permits either decision here. Cuts remove the patterns that no rule gives.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.box import largest_slopes
from dritr_models.algorithms.patterns import (
    Frame,
    LinearEdits,
    find_clashes,
    integers_pin_slopes,
)
from dritr_models.backends.matrix import MatrixForm
from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.formulations.editing import new_block
from dritr_models.formulations.exact import open_box
from dritr_models.formulations.rule_block import linear

_TIED = 1e-14
"""Scores this close differ only by the rounding of their terms."""


class Relaxation:
    """A relaxed copy of an exact `model`. `form` is that model without its box."""

    def __init__(self, model: pyo.ConcreteModel, form: MatrixForm, theta: Index) -> None:
        problem, memo = model.origin.problem, dict[Any, Any]()
        self.model = model.clone(memo)
        open_box(self.model)
        self.features = problem.features
        self.edits = LinearEdits.of(form, theta)
        self.variables = [memo[id(variable)] for variable in form.variables]
        self.treat = [self.model.treat[i] for i in problem.rows.tolist()]
        self._theta, self._is_scorecard = theta, integers_pin_slopes(form, theta, self.edits)
        self._block = block = new_block(self.model, "relaxation")
        block.rows, block.switches = pyo.ConstraintList(), pyo.VarList(domain=pyo.Binary)
        block.direction = pyo.Var(range(len(theta)), bounds=(-1, 1))
        frame, direction = Frame.of(self.features), list(block.direction.values())
        if self._is_scorecard:
            self._follow_slopes(frame, direction, largest_slopes(form, theta))
        else:
            self._follow_cone(frame, direction)
        first: dict[tuple[float, ...], Any] = {}
        for row, treat in zip(frame.rows.tolist(), self.treat, strict=True):
            if (twin := first.setdefault(tuple(row), treat)) is treat:
                block.rows.add((-1, linear([*row, -1.0], [*direction, treat]), 0))
            else:
                block.rows.add(treat == twin)

    def exclude(self, x: Array, treat: Mask) -> bool:
        """Cut off the point `x`, whose decisions no rule gives. Return whether a cut was found."""
        rows, before = self._block.rows, len(self._block.rows)
        for clash in find_clashes(self.features, treat, self.edits.dropped()):
            # With no edit in play, the opposite decisions are out of reach too.
            rows.add((1, self._changes(clash, treat), len(clash) - 1))
        if self._is_scorecard:
            self._keep_order(x)
        if len(rows) == before:
            clashes = list(find_clashes(self.features, treat, self.edits.at_integers(x)))
            moved = self._integers_move(x) if clashes else 0
            for clash in clashes:
                rows.add(self._changes(clash, treat) + moved >= 1)
        return len(rows) > before

    def _follow_cone(self, frame: Frame, direction: list[Any]) -> None:
        """Put the direction in the edits' cone and, if anyone is treated, on the cube's surface."""
        block, edits, cone = self._block, self.edits, self.edits.cone(frame)
        block.rest, block.t = pyo.Var(range(len(edits.rest))), pyo.Var(bounds=(0, None))
        columns = [*direction, *block.rest.values(), block.t]
        for i, (start, end) in enumerate(pairwise(cone.indptr)):
            if end > start:
                used = [columns[j] for j in cone.indices[start:end]]
                block.rows.add(linear(cone.data[start:end].tolist(), used) <= 0)
            if (switch := self._switch_of(i)) is not None:
                weights = edits.on_theta[i] @ frame.to_theta
                block.rows.add(linear((weights / abs(weights).sum()).tolist(), direction) <= switch)
        no_one, faces = block.switches.add(), []
        block.rows.add(pyo.quicksum(self.treat) <= len(self.treat) * (1 - no_one))
        for variable in direction:
            for sign in (1, -1):
                faces.append(block.switches.add())
                block.rows.add(sign * variable >= 2 * faces[-1] - 1)
        block.rows.add(no_one + pyo.quicksum(faces) == 1)

    def _switch_of(self, row: int) -> Any:
        """The binary b, if the edits' row reads ``a @ theta <= M * b``, as those of AtMost do."""
        edits, terms = self.edits, self.edits.on_rest[[row]]
        if (
            terms.nnz != 1
            or terms.data[0] >= 0
            or edits.sides[row]
            or not edits.on_theta[row].any()
        ):
            return None
        variable = self.variables[edits.rest[terms.indices[0]]]
        return variable if variable.is_integer() and variable.bounds == (0, 1) else None

    def _follow_slopes(self, frame: Frame, direction: list[Any], largest: Array) -> None:
        """Tie the direction to a scorecard's slopes, small enough for any threshold to fit."""
        stretch = np.diag(frame.to_theta)[1:]
        reach = largest[1:] / stretch
        size = max(float((abs(frame.rows[:, 1:] / frame.rows[:, :1]) @ reach).max()), *reach)
        for j, factor in enumerate((stretch * size).tolist(), start=1):
            self._block.rows.add(factor * direction[j] == self.model.theta[j])

    def _keep_order(self, x: Array) -> None:
        """While the integers stay as in `x`, a higher or equal score is treated no less."""
        slopes, moved = x[self._theta[1:]], self._integers_move(x)
        scores = self.features[:, 1:] @ slopes
        sizes = abs(self.features[:, 1:]) @ abs(slopes)
        for low, high in pairwise(scores.argsort().tolist()):
            self._block.rows.add(self.treat[low] <= self.treat[high] + moved)
            if scores[high] - scores[low] <= _TIED * (sizes[low] + sizes[high]):
                self._block.rows.add(self.treat[high] <= self.treat[low] + moved)

    def _changes(self, rows: Index, treat: Mask) -> Any:
        """The number of `rows` whose decision differs from that in `treat`."""
        return pyo.quicksum(1 - self.treat[i] if treat[i] else self.treat[i] for i in rows.tolist())

    def _integers_move(self, x: Array) -> Any:
        """A sum that can reach 1 only if some integer of the edits leaves its value in `x`."""
        block, moves = self._block, []
        for j in self.edits.rest[self.edits.integer].tolist():
            variable, value = self.variables[j], round(x[j])
            low, high = variable.bounds
            up, down = block.switches.add(), block.switches.add()
            block.rows.add(variable >= low + (value + 1 - low) * up)
            block.rows.add(variable <= high - (high + 1 - value) * down)
            moves += [up, down]
        return pyo.quicksum(moves)
