"""The exact 0-1 DR-ITR: a MILP with one binary for each decision."""

import math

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

    At c = 1 the loss is ``-sum_i w[i] * e[i] * (2 * treat[i] - 1)``. A score of zero would permit
    any decision, hence the `margin`. `algorithms.proof` covers the rules that it and the box omit.
    Decisions do not depend on the rule's scale, so there is no ridge penalty. By default `limit` is
    twice the start's largest coefficient, and at least 1. `algorithms.box` widens it for edits.
    """
    check_exact(len(problem.rows), problem.ambiguity)
    model = pyo.ConcreteModel(name="exact")
    add_rule(model, Origin("exact", problem.space, 1.0, len(problem.rows), problem))
    ids = problem.rows.tolist()
    model.rows = pyo.Set(initialize=sorted(ids), dimen=1)
    add_scores(model)
    features = problem.features
    model.theta.set_values(dict(enumerate(start.tolist())))
    chosen = dict(zip(ids, (features @ start > 0).astype(int).tolist(), strict=True))
    model.treat = pyo.Var(model.rows, domain=pyo.Binary, initialize=chosen)
    model.decides = pyo.Constraint(model.rows, (1, 0))
    set_limit(model, limit or max(2 * float(np.abs(start).max()), 1.0))
    effects = dict(zip(ids, problem.losses[:, 0].tolist(), strict=True))
    harm = {i: -effects[i] * (2 * model.treat[i] - 1) for i in ids}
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
    features = problem.features
    for i, row in sorted(zip(problem.rows.tolist(), features.tolist(), strict=True)):
        big = limit * sum(map(abs, row)) + margin
        switched = linear([*row, -big], [*theta, model.treat[i]])
        model.decides[i, 1], model.decides[i, 0] = switched >= margin - big, switched <= -margin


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
    return (
        f"rules with standardised coefficients within ±{model.limit.value:.3g} that keep every "
        f"score at least {model.margin.value:.3g} from zero"
    )
