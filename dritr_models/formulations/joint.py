"""The joint DR-ITR model: the rule, η and λ are all variables of one NLP."""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk
from dritr_models.formulations.rule_block import (
    Origin,
    add_objective,
    add_penalty,
    add_rule,
    add_scores,
    linear,
)

_SMALLEST_LAMBDA = 1e-6


def build_joint(start: RampRisk) -> pyo.ConcreteModel:
    """Equation (3) of the supplement to Mo, Qi and Liu (2021), initialised at the rule `start`.

    With shares w, stakes a = abs(effect) over its mean, and p = k / (k - 1)::

        min   c / (p * lam**(p-1)) * moment + c * lam / k + eta       loss
        where moment = sum_i w[i] * (     wrong[i]  * excess[i, +1]**p
                                    + (1 - wrong[i]) * excess[i, -1]**p)
              wrong[i] = ramp(margin[i]) / 2                          wrong[i]
        s.t.  margin[i] = sign(effect[i]) * x[i] @ theta              signs[i]
              excess[i, s] >= s * a[i] - eta,  excess >= 0            exceeds[i, s]

    At k = ∞, lam drops out and the loss is ``c * moment + eta``. At c = 1 the minimum over eta is
    not attained, and the loss is its limit, ``sum_i w[i] * a[i] * (2 * wrong[i] - 1)``.
    """
    problem = start.problem
    model = pyo.ConcreteModel(name="joint")
    add_rule(model, Origin("joint", problem.space, 1.0, len(problem.rows), problem))
    model.theta.set_values(dict(enumerate(start.theta.tolist())))
    ids = problem.rows.tolist()
    model.rows = pyo.Set(initialize=sorted(ids), dimen=1)
    add_scores(model)
    theta = list(model.theta.values())
    signed = dict(zip(ids, problem.pairs.signed.rows(slice(None)).tolist(), strict=True))
    model.margin = pyo.Var(
        model.rows, initialize=dict(zip(ids, start.margin.tolist(), strict=True))
    )
    model.signs = pyo.Constraint(
        model.rows, rule=lambda m, i: m.margin[i] == linear(signed[i], theta)
    )
    model.wrong = pyo.Expression(model.rows, rule=lambda m, i: _ramp(m.margin[i]) / 2)
    if not problem.ambiguity.has_shift:
        prices = zip(ids, (problem.weights * problem.pairs.stakes).tolist(), strict=True)
        loss = pyo.quicksum(price * (2 * model.wrong[i] - 1) for i, price in prices)
    else:
        loss = _add_worst_case(model, problem, start)
    add_penalty(model, problem.penalty)
    add_objective(model, loss)
    return model


def _add_worst_case(model: pyo.ConcreteModel, problem: RobustProblem, start: RampRisk) -> Any:
    ambiguity, ids = problem.ambiguity, problem.rows.tolist()
    c, k, power = ambiguity.c, ambiguity.k, ambiguity.power
    stakes, largest = (
        dict(zip(ids, problem.pairs.stakes.tolist(), strict=True)),
        problem.losses.max(),
    )
    lowest_eta = float(-largest * (c + 1) / (c - 1))
    model.eta = pyo.Var(bounds=(lowest_eta, float(largest)), initialize=start.dual.eta)
    # The upper bound keeps the excess of a row with no chance of that loss from drifting away.
    model.excess = pyo.Var(
        model.rows,
        (1, -1),
        bounds=(0, float(largest) - lowest_eta + 1),
        initialize=lambda _, i, sign: float(np.maximum(sign * stakes[i] - start.dual.eta, 0)),
    )
    model.exceeds = pyo.Constraint(
        model.rows, (1, -1), rule=lambda m, i, sign: m.excess[i, sign] + m.eta >= sign * stakes[i]
    )
    wrong, excess = model.wrong, model.excess
    moments = [
        share * (wrong[i] * excess[i, 1] ** power + (1 - wrong[i]) * excess[i, -1] ** power)
        for i, share in zip(ids, problem.weights.tolist(), strict=True)
    ]
    if math.isinf(k):
        return c * pyo.quicksum(moments) + model.eta
    lam = max(start.dual.lam, _SMALLEST_LAMBDA)
    model.lam = pyo.Var(bounds=(_SMALLEST_LAMBDA, None), initialize=lam)
    # Dividing the whole sum at once would make Ipopt treat the Hessian as dense.
    scaled = pyo.quicksum(moment / model.lam ** (power - 1) for moment in moments)
    return c / power * scaled + c / k * model.lam + model.eta


def _ramp(u: Any) -> Any:
    """ψ without branches, which every NLP format can hold. It is continuously differentiable."""
    return 1 + u * abs(u) - ((u + 1) * abs(u + 1) + (u - 1) * abs(u - 1)) / 2
