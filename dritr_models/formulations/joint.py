"""The joint DR-ITR model: the rule, η and λ are all variables of one NLP."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.arrays import Array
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

    From three arms on, `margin`, `signs` and `wrong` have the index [i, better, worse], `excess`
    and `exceeds` have [i, arm], and each pair moves `wrong` of the patient to its worse arm.
    """
    problem = start.problem
    model = pyo.ConcreteModel(name="joint")
    add_rule(model, Origin("joint", problem.space, 1.0, len(problem.rows), problem))
    model.theta.set_values(dict(enumerate(start.theta.tolist())))
    ids = problem.rows.tolist()
    model.rows = pyo.Set(initialize=sorted(ids), dimen=1)
    add_scores(model)
    theta = list(model.theta.values())
    keys, pairs = _pair_keys(problem), problem.pairs
    signed = dict(zip(keys, pairs.signed.rows(slice(None)).tolist(), strict=True))
    margins = dict(zip(keys, start.margin.tolist(), strict=True))
    index = model.rows if pairs.arms is None else sorted(keys, key=lambda key: key[0])
    model.margin = pyo.Var(index, initialize=margins)
    model.signs = pyo.Constraint(
        index, rule={key: model.margin[key] == linear(signed[key], theta) for key in keys}
    )
    model.wrong = pyo.Expression(index, rule={key: _ramp(model.margin[key]) / 2 for key in keys})
    wrong = [model.wrong[key] for key in keys]
    if not problem.ambiguity.has_shift:
        prices = (2 * pairs.for_each(problem.weights) * pairs.stakes).tolist()
        loss = pyo.quicksum(price * chance for price, chance in zip(prices, wrong, strict=True))
        loss += float(problem.weights @ pairs.losses[0])
    else:
        loss = _add_worst_case(model, start, wrong)
    add_penalty(model, problem.penalty)
    add_objective(model, loss)
    return model


def _pair_keys(problem: RobustProblem) -> list[Any]:
    pairs, labels = problem.pairs, problem.space.arms
    ids = pairs.for_each(problem.rows).tolist()
    if pairs.arms is None:
        return ids
    return [(i, labels[a], labels[b]) for i, (a, b) in zip(ids, pairs.arms.tolist(), strict=True)]


def _add_worst_case(model: pyo.ConcreteModel, start: RampRisk, wrong: list[Any]) -> Any:
    problem, ambiguity = start.problem, start.problem.ambiguity
    pairs, labels, ids = problem.pairs, problem.space.arms, problem.rows.tolist()
    c, k, power = ambiguity.c, ambiguity.k, ambiguity.power
    largest = float(problem.losses.max())
    lowest_eta = -largest * (c + 1) / (c - 1)
    model.eta = pyo.Var(bounds=(lowest_eta, largest), initialize=start.dual.eta)
    index = (1, -1) if len(labels) == 2 else model.arms
    # The upper bound keeps the excess of a row with no chance of that loss from drifting away.
    model.excess = pyo.Var(model.rows, index, bounds=(0, largest - lowest_eta + 1))
    model.exceeds = pyo.Constraint(model.rows, index)
    moments = []
    for row, (i, share) in enumerate(zip(ids, problem.weights.tolist(), strict=True)):
        names = (-1, 1) if len(labels) == 2 else [labels[a] for a in pairs.ranking[:, row]]
        masses = _masses(pairs.transfers, wrong[row :: len(ids)])
        for name, loss, (mass, debt) in zip(
            names, pairs.losses[:, row].tolist(), masses, strict=True
        ):
            excess = model.excess[i, name]
            excess.set_value(max(loss - start.dual.eta, 0.0))
            model.exceeds[i, name] = excess + model.eta >= loss
            moments.append(share * mass * excess**power)
            if debt is not None:  # a solver would inflate an `excess` that is subtracted
                moments.append(-share * debt * _positive_power(loss - model.eta, power))
    if math.isinf(k):
        return c * pyo.quicksum(moments) + model.eta
    lam = max(start.dual.lam, _SMALLEST_LAMBDA)
    model.lam = pyo.Var(bounds=(_SMALLEST_LAMBDA, None), initialize=lam)
    # Dividing the whole sum at once would make Ipopt treat the Hessian as dense.
    scaled = pyo.quicksum(moment / model.lam ** (power - 1) for moment in moments)
    return c / power * scaled + c / k * model.lam + model.eta


def _masses(transfers: Array, wrong: list[Any]) -> Iterator[tuple[Any, Any]]:
    """A patient's mass at each rank, as a difference of two parts that are never negative.

    The second is None unless the pairs can take more from an arm than it has.
    """
    for rank, signs in enumerate(transfers):
        gained, lost = ([wrong[j] for j in np.flatnonzero(signs == side)] for side in (1, -1))
        if rank == 0:
            kept = math.prod(1 - chance for chance in lost)
            yield kept, (kept + sum(lost) - 1 if len(lost) > 1 else None)
        else:
            yield sum(gained), (sum(lost) if lost else None)


def _positive_power(u: Any, power: float) -> Any:
    """``max(u, 0) ** power``, in a form whose derivatives are finite where u is negative."""
    return (u + abs(u)) / 2 * abs(u) ** (power - 1)


def _ramp(u: Any) -> Any:
    """ψ without branches, which every NLP format can hold. It is continuously differentiable."""
    return 1 + u * abs(u) - ((u + 1) * abs(u + 1) + (u - 1) * abs(u - 1)) / 2
