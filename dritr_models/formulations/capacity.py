"""Limits on who is treated, as far as a model can hold them.

A share of recommendations is a count, so only the exact model can state it. The others can keep
given patients on one side of the threshold, which implies the limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Literal

import numpy as np
import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr import identify_variables

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import check_number
from dritr_models.core.errors import EditError
from dritr_models.core.problems import Penalty, RuleSpace
from dritr_models.formulations.editing import Edit, apply_edits
from dritr_models.formulations.rule_block import (
    Origin,
    add_objective,
    add_penalty,
    add_rule,
    add_scores,
    linear,
)

MARGIN = 1e-5
"""How far from zero a held score stays, in standardised units: well past a solver's tolerance."""
_PRICE_OF_SLACK = 1e3


@dataclass(frozen=True)
class RateGap:
    """The shares treated in the groups of `column` differ by at most `limit`.

    `column` is a column of X. With `blind`, it serves for this limit alone, and the rule does not
    use it.
    """

    column: str
    limit: float
    blind: bool = False
    kind: Literal["rate_gap"] = field(default="rate_gap", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_number("A limit on the gap in treatment rates", self.limit, above=0, at_most=1)

    def __call__(self, model: pyo.ConcreteModel) -> None:
        raise EditError(
            f"{self} needs the patients' groups, which a model does not hold. Give it to an "
            "estimator, directly in edits=[...]."
        )


def limit_decisions(
    model: pyo.ConcreteModel,
    rows: Index,
    weights: Array,
    budget: float | None,
    gaps: Sequence[tuple[Index, float]],
) -> None:
    """State the limits in the exact model. Each gap is a group code for each row, and a limit.

    With each row's share w of all patients, and v[g] of its group::

        sum_i w[i] * treat[i] <= budget                       capacity.budget
        sum_i (v[g, i] - v[h, i]) * treat[i] <= limit         capacity.gaps
    """
    block, treat = _new_block(model), [model.treat[i] for i in rows.tolist()]
    if budget is not None:
        block.budget = pyo.Constraint(
            expr=linear((weights / weights.sum()).tolist(), treat) <= budget
        )
    block.gaps = pyo.ConstraintList()
    for codes, limit in gaps:
        inside = [weights * (codes == code) for code in np.unique(codes[codes >= 0])]
        for one, other in permutations(inside, 2):
            difference = one / one.sum() - other / other.sum()
            block.gaps.add(linear(difference.tolist(), treat) <= limit)


def hold_decisions(
    model: pyo.ConcreteModel, space: RuleSpace, untreated: Array, treated: Array
) -> None:
    """Keep the patients with these features of `space` on their side of the threshold::

    x[i] @ theta <= -margin         capacity.untreated[i]
    x[i] @ theta >=  margin         capacity.treated[i]
    """
    block, theta = _new_block(model), list(model.theta.values())[: space.size]
    stretch = np.append(1.0, space.spread / model.origin.space.spread)
    block.untreated, block.treated = pyo.ConstraintList(), pyo.ConstraintList()
    for row in np.unique(untreated * stretch, axis=0).tolist():
        block.untreated.add(linear(row, theta) <= -MARGIN)
    for row in np.unique(treated * stretch, axis=0).tolist():
        block.treated.add(linear(row, theta) >= MARGIN)


@dataclass(frozen=True, eq=False)
class EditedRules:
    """The rules that satisfy some edits, none of which touches the loss."""

    space: RuleSpace
    extra_names: tuple[str, ...]
    edits: tuple[Edit, ...]
    rows: Index | None
    """The fitting rows, if an edit reads scores."""

    def intercept_is_free(self) -> bool:
        """Whether the intercept can move with no regard to the edits."""
        model = self._edited()
        moved = (model.intercept, model.theta[0])
        if any(v.fixed or not v.is_continuous() or v.bounds != (None, None) for v in moved):
            return False
        return not any(
            variable is moved[0] or variable is moved[1]
            for constraint in model.component_data_objects(pyo.Constraint, active=True)
            if constraint.parent_component() is not model.tie
            for variable in identify_variables(constraint.body)
        )

    def nearest(self, target: Array, untreated: Array) -> pyo.ConcreteModel:
        """The model of the rule nearest `target` that, where it can, leaves `untreated` out::

            min   distance(theta, target) + price * sum_i slack[i]        loss
            s.t.  x[i] @ theta <= slack[i] - margin,  slack >= 0          capacity.untreated[i]

        The distance is squared, or absolute if the edits have integers: a MILP needs no add-on.
        """
        model = self._edited()
        model.penalty.set_value(0.0)  # the target has already paid it
        variables = model.component_data_objects(pyo.Var)
        has_integers = not all(variable.is_continuous() for variable in variables)
        block, theta = _new_block(model), list(model.theta.values())[: self.space.size]
        block.slack = pyo.Var(range(len(untreated)), bounds=(0, None))
        block.untreated = pyo.ConstraintList()
        for row, slack in zip(untreated.tolist(), block.slack.values(), strict=True):
            block.untreated.add(linear([*row, -1.0], [*theta, slack]) <= -MARGIN)
        moves = [variable - value for variable, value in zip(theta, target.tolist(), strict=True)]
        distance = pyo.quicksum(move**2 for move in moves)
        if has_integers:
            block.move = pyo.Var(range(len(moves)), bounds=(0, None))
            block.covers = pyo.Constraint(
                range(len(moves)), (-1, 1), rule=lambda b, j, sign: sign * moves[j] <= b.move[j]
            )
            distance = pyo.quicksum(block.move.values())
        add_objective(model, distance + _PRICE_OF_SLACK * pyo.quicksum(block.slack.values()))
        return model

    def _edited(self) -> pyo.ConcreteModel:
        model = pyo.ConcreteModel(name="nearest")
        add_rule(model, Origin("convex", self.space, 1.0, 0), self.extra_names)
        add_penalty(model, Penalty.on_slopes(len(model.theta)))
        if self.rows is not None:
            model.rows = pyo.Set(initialize=self.rows.tolist())
            add_scores(model)
        apply_edits(model, self.edits)
        return model


def _new_block(model: pyo.ConcreteModel) -> pyo.Block:
    block = pyo.Block()
    model.add_component(unique_component_name(model, "capacity"), block)
    return block
