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

from dritr_models.core.arrays import Array, Index, Mask
from dritr_models.core.checks import check_number
from dritr_models.core.errors import EditError
from dritr_models.core.problems import Penalty
from dritr_models.core.space import Arms, RuleSpace
from dritr_models.data.arms import find_arm
from dritr_models.data.by_arm import Cap
from dritr_models.formulations.editing import Edit, apply_edits, new_block
from dritr_models.formulations.edits import ArmRecord, tighten
from dritr_models.formulations.exact import gets_arm
from dritr_models.formulations.rule_block import (
    Origin,
    add_objective,
    add_penalty,
    add_rule,
    add_scores,
    linear,
    named_arms,
    rule_variables,
)

MARGIN = 1e-5
"""How far from zero a held score stays, in standardised units: well past a solver's tolerance."""
_PRICE_OF_SLACK = 1e3


@dataclass(frozen=True, repr=False)
class RateGap(ArmRecord):
    """The shares given an arm in the groups of `column` differ by at most `limit`.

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

    def compared(self, arms: Arms) -> Mask:
        """A row for each arm whose rates are compared. Of two arms, one says it all."""
        each = np.eye(len(arms), dtype=bool)
        if self.arm is not None:
            return each[[find_arm(self.arm, arms, repr(self))]]
        return each[1:] if len(arms) == 2 else each


def limit_decisions(
    model: pyo.ConcreteModel,
    rows: Index,
    weights: Array,
    caps: Sequence[Cap],
    gaps: Sequence[tuple[RateGap, Index]],
) -> None:
    """State the limits in the exact model. Each gap comes with a group code for each row.

    With each row's share w of all patients, and v[g] of its group::

        sum_i w[i] * treat[i] <= budget                       capacity.budget
        sum_i (v[g, i] - v[h, i]) * treat[i] <= limit         capacity.gaps
    """
    block, labels = new_block(model, "capacity"), model.origin.space.arms
    gets = [gets_arm(model, i) for i in rows.tolist()]

    def total(shares: Array, arms: Mask) -> object:
        places = np.flatnonzero(arms).tolist()
        by_row = zip(shares.tolist(), gets, strict=True)
        return pyo.quicksum(share * row[a] for share, row in by_row for a in places)

    spent = [(None, total(weights / weights.sum(), cap.arms), cap.limit) for cap in caps]
    if len(caps) == 1:
        block.budget = pyo.Constraint(expr=spent[0])
    elif caps:
        by_arm = {labels[cap.arms.argmax()]: row for cap, row in zip(caps, spent, strict=True)}
        block.budget = pyo.Constraint(list(by_arm), rule=by_arm)
    block.gaps = pyo.ConstraintList()
    for gap, codes in gaps:
        inside = [weights * (codes == code) for code in np.unique(codes[codes >= 0])]
        for arm in gap.compared(labels):
            for one, other in permutations(inside, 2):
                block.gaps.add((None, total(one / one.sum() - other / other.sum(), arm), gap.limit))


def hold_decisions(
    model: pyo.ConcreteModel, space: RuleSpace, features: Array, arms: Index, barred: Mask
) -> None:
    """Keep each patient's arm ahead of the arms that `barred` marks in that arm's row::

    score[i, rival] - score[i, arm] <= -margin      capacity.untreated, for the first arm
                                                    capacity.treated, for the others
    """
    block, theta = new_block(model, "capacity"), list(model.theta.values())[: space.rule_width]
    features = features * np.append(1.0, space.spread / model.origin.space.spread)
    block.untreated, block.treated = pyo.ConstraintList(), pyo.ConstraintList()
    for arm, rival in np.argwhere(barred):
        distinct = np.unique(features[arms == arm], axis=0)
        for row in space.leads(distinct, rival[None], arm[None]).tolist():
            (block.treated if arm else block.untreated).add(linear(row, theta) <= -MARGIN)


def pin_rule(model: pyo.ConcreteModel, rule: Array) -> None:
    """Hold each arm's intercept, and as many of its coefficients as `rule` has, at those values."""
    space, variables = model.origin.space, rule_variables(model)
    for a, row in enumerate(rule[named_arms(space)].tolist()):
        for variable, value in zip(variables[a * space.size :], row, strict=False):
            tighten(variable, value, value)


def build_nearest(
    space: RuleSpace, edits: Sequence[Edit], rows: Index | None, target: Array, held: Array | None
) -> pyo.ConcreteModel:
    """The rule nearest `target` that meets `edits` and, where it can, keeps `held` below 0::

        min   distance(theta, target) + price * sum_i slack[i]        loss
        s.t.  held[i] @ theta <= slack[i] - margin,  slack >= 0       capacity.untreated[i]

    The distance is squared, or absolute if the edits have integers: a MILP needs no add-on.
    `rows` are the fitting rows, if an edit reads scores.
    """
    model = pyo.ConcreteModel(name="nearest")
    add_rule(model, Origin("convex", space, 1.0, 0))
    add_penalty(model, Penalty.on_slopes(space))
    if rows is not None:
        model.rows = pyo.Set(initialize=rows.tolist())
        add_scores(model)
    apply_edits(model, edits)
    model.penalty.set_value(0.0)  # the target has already paid it
    has_integers = not all(v.is_continuous() for v in model.component_data_objects(pyo.Var))
    block, theta = new_block(model, "capacity"), list(model.theta.values())[: space.rule_width]
    leads = [] if held is None else held.tolist()
    block.slack = pyo.Var(range(len(leads)), bounds=(0, None))
    block.untreated = pyo.ConstraintList()
    for row, slack in zip(leads, block.slack.values(), strict=True):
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
