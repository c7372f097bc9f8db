"""A relaxation of the exact model that holds every linear rule, with no box and no margin.

With the rows r of a `Frame`, it replaces `decides` by::

    treat[i] - 1 <= r[i] @ direction <= treat[i],   max(abs(direction)) = 1

A score of 0 permits either decision here. Cuts remove the patterns that no rule gives.

From three arms on, the same holds for each pair of arms. One pair could then tie for everyone while
another keeps the direction's size at 1, so each pair must also be split by a direction of its own.
"""

from itertools import combinations, islice, pairwise, permutations
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.box import largest_slopes, room_for
from dritr_models.algorithms.patterns import (
    Frame,
    LinearEdits,
    find_clashes,
    integers_pin_slopes,
)
from dritr_models.backends.matrix import MatrixForm
from dritr_models.core.arrays import Array, Index
from dritr_models.formulations.editing import new_block
from dritr_models.formulations.exact import gets_arm, open_box
from dritr_models.formulations.rule_block import linear

_TIED = 1e-14
"""Scores this close differ only by the rounding of their terms."""
_MOST_RELABELLINGS = 24
"""A clash is cut off under this many orders of the arms: all of them, up to four arms."""


class Relaxation:
    """A relaxed copy of an exact `model`. `form` is that model without its box."""

    def __init__(self, model: pyo.ConcreteModel, form: MatrixForm, theta: Index) -> None:
        problem, memo = model.origin.problem, dict[Any, Any]()
        self.model = model.clone(memo)
        open_box(self.model)
        self.problem, space = problem, problem.space
        self.edits = LinearEdits.of(form, theta)
        self.variables = [memo[id(variable)] for variable in form.variables]
        self._gets = [gets_arm(self.model, i) for i in problem.rows.tolist()]
        self._pairs = list(combinations(range(len(space.arms)), 2))
        self._theta, self._ordered = theta, set[tuple[float, ...]]()
        self._is_scorecard = integers_pin_slopes(space, form, theta, self.edits)
        self._block = block = new_block(self.model, "relaxation")
        block.rows, block.switches = pyo.ConstraintList(), pyo.VarList(domain=pyo.Binary)
        block.directions, block.sides = pyo.VarList(bounds=(-1, 1)), pyo.VarList(bounds=(0, 1))
        frame = Frame.of(space, problem.features)
        direction = [block.directions.add() for _ in theta]
        if self._is_scorecard:
            self._follow_slopes(frame, direction, largest_slopes(space, form, theta))
        else:
            self._follow_cone(frame, direction)
            self._leave_origin(direction, [1 - gets[0] for gets in self._gets])
        distinct = self._join_twins(frame.rows)
        for a, b in self._pairs:
            leads = space.leads(frame.rows, np.array([b]), np.array([a]))
            self._split(leads / abs(leads).sum(axis=1, keepdims=True), distinct, direction, a, b)
            if len(self._pairs) > 1:
                own = [block.directions.add() for _ in range(space.size)]
                self._leave_origin(own, [gets[b] for gets in self._gets])
                self._split(frame.rows, distinct, own, a, b)

    @property
    def arms(self) -> Index:
        """Each row's arm in the last solution."""
        return np.array([[pyo.value(x) for x in gets] for gets in self._gets]).argmax(axis=1)

    def exclude(self, x: Array, arms: Index) -> bool:
        """Cut off the point `x`, whose decisions no rule gives. Return whether a cut was found."""
        rows, before = self._block.rows, len(self._block.rows)
        orders = list(islice(permutations(range(len(self.model.arms))), _MOST_RELABELLINGS))
        for clash in find_clashes(self.problem, arms, self.edits.dropped()):
            # With no edit in play, the same decisions are out of reach under other labels too.
            for order in orders:
                rows.add(self._changes(clash, np.array(order)[arms]) >= 1)
        integers = tuple(x[self.edits.rest[self.edits.integer]].round().tolist())
        if self._is_scorecard and integers not in self._ordered:
            self._ordered.add(integers)
            self._keep_order(x)
        if len(rows) == before:
            clashes = list(find_clashes(self.problem, arms, self.edits.at_integers(x)))
            moved = self._integers_move(x) if clashes else 0
            for clash in clashes:
                rows.add(self._changes(clash, arms) + moved >= 1)
        return len(rows) > before

    def _join_twins(self, features: Array) -> list[int]:
        """Give equal rows the same arm, and return the first of each kind."""
        first: dict[tuple[float, ...], int] = {}
        for i, row in enumerate(features.tolist()):
            if (twin := first.setdefault(tuple(row), i)) != i:
                for ours, theirs in zip(self._gets[i][1:], self._gets[twin][1:], strict=True):
                    self._block.rows.add(ours == theirs)
        return list(first.values())

    def _split(self, leads: Array, rows: list[int], direction: list[Any], a: int, b: int) -> None:
        """Keep the lead of arm b over arm a at least 0 for b's patients, and at most 0 for a's."""
        for i, row in zip(rows, leads[rows].tolist(), strict=True):
            self._block.rows.add(linear(row, direction) >= self._gets[i][b] - 1)
            self._block.rows.add(linear(row, direction) <= 1 - self._gets[i][a])

    def _follow_cone(self, frame: Frame, direction: list[Any]) -> None:
        """Put the direction in the edits' cone."""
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

    def _leave_origin(self, direction: list[Any], treated: list[Any]) -> None:
        """Put the direction on the cube's surface if anyone gets an arm that loses every tie."""
        block = self._block
        no_one, faces = block.switches.add(), []
        block.rows.add(pyo.quicksum(treated) <= len(treated) * (1 - no_one))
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
        stretch = np.diag(frame.to_theta)
        size = room_for(frame.space, frame.rows / frame.rows[:, :1], largest / stretch)
        for j in frame.space.slopes.tolist():
            self._block.rows.add(float(stretch[j] * size) * direction[j] == self.model.theta[j])

    def _keep_order(self, x: Array) -> None:
        """While the integers stay as in `x`, a higher or equal lead favours its arm no less."""
        block, moved, features = self._block, self._integers_move(x), self.problem.features[:, 1:]
        slopes = self.problem.space.by_arm(x[self._theta])[:, 1:]
        for a, b in self._pairs:
            leads = features @ (slopes[b] - slopes[a])
            sizes = abs(features) @ (abs(slopes[b]) + abs(slopes[a]))
            sides = [self._side(gets, a, b) for gets in self._gets]
            for low, high in pairwise(leads.argsort().tolist()):
                block.rows.add(sides[low] <= sides[high] + moved)
                if leads[high] - leads[low] <= _TIED * (sizes[low] + sizes[high]):
                    block.rows.add(sides[high] <= sides[low] + moved)

    def _side(self, gets: list[Any], a: int, b: int) -> Any:
        """What is 1 for a patient who gets arm b, 0 for one who gets arm a, and else free."""
        if len(gets) == 2:
            return gets[b]
        side = self._block.sides.add()
        self._block.rows.add(side >= gets[b])
        self._block.rows.add(side <= 1 - gets[a])
        return side

    def _changes(self, rows: Index, arms: Index) -> Any:
        """The number of `rows` whose decision differs from that in `arms`."""
        return pyo.quicksum(1 - self._gets[i][arms[i]] for i in rows.tolist())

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
