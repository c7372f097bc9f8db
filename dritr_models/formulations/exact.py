"""The exact 0-1 DR-ITR: a MILP with one binary for each decision."""

import math
from itertools import permutations
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array
from dritr_models.core.errors import InputError
from dritr_models.core.problems import Penalty, RobustProblem
from dritr_models.formulations.rule_block import (
    Origin,
    add_objective,
    add_penalty,
    add_rule,
    add_scores,
    linear,
)

MAX_EXACT_ROWS = 20_000
MARGIN_PER_LIMIT = 1e-4
"""Well above a solver's tolerance on a binary, which the big-M multiplies by the limit."""


def check_exact(row_count: int, ambiguity: Ambiguity) -> None:
    """Refuse a problem that has no MILP, or one too large to search."""
    c, k = ambiguity.c, ambiguity.k
    if c > 1 and math.isfinite(k):
        raise InputError(
            f"The exact rule is a MILP only for c=1 or k=inf; got c={c:g}, k={k:g}. "
            "Change one of them, or use the smoothed rule."
        )
    if row_count > MAX_EXACT_ROWS:
        raise InputError(
            f"The exact model has one binary per row and takes at most {MAX_EXACT_ROWS:,} rows; "
            f"got {row_count:,}. Use the smoothed rule, or a sample of the rows."
        )


def build_exact(
    problem: RobustProblem, start: Array, limit: float | None = None
) -> pyo.ConcreteModel:
    """The rule with the smallest 0-1 risk, initialised at the rule `start`.

    With shares w, scaled effects e, and M[i] large enough for row i::

        min   eta + c * sum_i w[i] * shortfall[i]                     loss
        s.t.  shortfall[i] >= -e[i] * (2 * treat[i] - 1) - eta        tail[i]
              x[i] @ theta >=  margin - M[i] * (1 - treat[i])         decides[i, 1]
              x[i] @ theta <= -margin + M[i] * treat[i]               decides[i, 0]
              -limit <= theta <= limit,  shortfall >= 0,  treat binary

    From three arms on, with each arm's loss z::

              shortfall[i] >= sum_a z[i, a] * treat[i, a] - eta                     tail[i]
              score[i, a] - score[i, b] >= margin - M[i, a, b] * (1 - treat[i, a])  decides[i, a, b]
              sum_a treat[i, a] = 1                                                 one_arm[i]

    At c = 1 the loss is the mean of the patients' own. A tie in the scores would permit either
    decision, hence the `margin`. `algorithms.proof` covers the rules that it and the box omit.
    Decisions do not depend on the rule's scale, so there is no ridge penalty. By default `limit` is
    twice the start's largest coefficient, and at least 1. `algorithms.box` widens it for edits.
    """
    check_exact(len(problem.rows), problem.ambiguity)
    model = pyo.ConcreteModel(name="exact")
    add_rule(model, Origin("exact", problem.space, 1.0, len(problem.rows), problem))
    ids = problem.rows.tolist()
    model.rows = pyo.Set(initialize=sorted(ids), dimen=1)
    add_scores(model)
    model.theta.set_values(dict(enumerate(start.tolist())))
    _add_decisions(model, dict(zip(ids, problem.decide(start).tolist(), strict=True)))
    set_limit(model, limit or max(2 * float(np.abs(start).max()), 1.0))
    harm = {
        i: pyo.quicksum(loss * gets for loss, gets in zip(row, gets_arm(model, i), strict=True))
        for i, row in zip(ids, problem.losses.tolist(), strict=True)
    }
    if problem.ambiguity.has_shift:
        largest = float(problem.losses.max())
        model.eta = pyo.Var(bounds=(-largest, largest))
        model.shortfall = pyo.Var(model.rows, bounds=(0, None))
        model.tail = pyo.Constraint(model.rows, rule=lambda m, i: m.shortfall[i] + m.eta >= harm[i])
        prices = (problem.ambiguity.c * problem.weights).tolist()
        loss = model.eta + linear(prices, [model.shortfall[i] for i in ids])
    else:
        loss = pyo.quicksum(w * harm[i] for i, w in zip(ids, problem.weights.tolist(), strict=True))
    add_penalty(model, Penalty.on_slopes(problem.space))
    add_objective(model, loss)
    return model


def gets_arm(model: pyo.ConcreteModel, i: int) -> list[Any]:
    """For each arm, what is 1 if patient i gets it, and else 0."""
    arms = model.origin.space.arms
    if len(arms) == 2:
        return [1 - model.treat[i], model.treat[i]]
    return [model.treat[i, arm] for arm in arms]


def _add_decisions(model: pyo.ConcreteModel, start: dict[int, int]) -> None:
    arms = model.origin.space.arms
    if len(arms) == 2:
        model.treat = pyo.Var(model.rows, domain=pyo.Binary, initialize=start)
        model.decides = pyo.Constraint(model.rows, (1, 0))
        return
    model.treat = pyo.Var(
        model.rows,
        model.arms,
        domain=pyo.Binary,
        initialize=lambda _, i, a: int(a == arms[start[i]]),
    )
    model.one_arm = pyo.Constraint(model.rows, rule=lambda m, i: sum(gets_arm(m, i)) == 1)
    model.decides = pyo.Constraint(model.rows, list(permutations(arms, 2)))


def set_limit(model: pyo.ConcreteModel, limit: float) -> None:
    """Write the box, and the margin and big-Ms that rest on it. A bound set by an edit stays."""
    earlier = model.limit.value if "limit" in vars(model) else None
    margin, problem = MARGIN_PER_LIMIT * limit, model.origin.problem
    for name, value in (("limit", limit), ("margin", margin)):
        model.del_component(name)
        model.add_component(name, pyo.Param(initialize=value))
    theta = list(model.theta.values())
    for variable in theta:
        if earlier is None or variable.lb == -earlier:
            variable.setlb(-limit)
        if earlier is None or variable.ub == earlier:
            variable.setub(limit)
    space, order = problem.space, problem.rows.argsort()
    features, ids, labels = problem.features[order], problem.rows[order].tolist(), space.arms
    for arm, rival in [(1, 0)] if len(labels) == 2 else permutations(range(len(labels)), 2):
        leads = space.leads(features, np.array([arm]), np.array([rival]))
        for i, row in zip(ids, leads.tolist(), strict=True):
            big = limit * sum(map(abs, row)) + margin
            switched = linear([*row, -big], [*theta, gets_arm(model, i)[arm]])
            if len(labels) == 2:
                model.decides[i, 1] = switched >= margin - big
                model.decides[i, 0] = switched <= -margin
            else:
                model.decides[i, labels[arm], labels[rival]] = switched >= margin - big


def open_box(model: pyo.ConcreteModel) -> None:
    """Remove the box, and the rows that tie `treat` to the rule. A bound set by an edit stays."""
    model.decides.deactivate()
    for variable in model.theta.values():
        if variable.lb == -model.limit.value:
            variable.setlb(None)
        if variable.ub == model.limit.value:
            variable.setub(None)


def state_box(model: pyo.ConcreteModel) -> str:
    """The rules that an exact model can express, in words."""
    margin = f"at least {model.margin.value:.3g}"
    kept = f"score {margin} from zero" if len(model.arms) == 2 else f"best score {margin} ahead"
    box = f"standardised coefficients within ±{model.limit.value:.3g}"
    return f"rules with {box} that keep every {kept}"
