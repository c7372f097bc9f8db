"""The one convex model: an LP for sharp losses, a QP for soft ones and for BSUM's majorant."""

import math
from itertools import compress
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.expr import SumExpression
from pyomo.repn import generate_standard_repn

from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import EditError
from dritr_models.core.losses import HALF_RAMP, Loss
from dritr_models.core.problems import ConvexProblem, Quadratic
from dritr_models.core.risk import RampRisk
from dritr_models.formulations.rule_block import (
    Origin,
    add_objective,
    add_penalty,
    add_rule,
    add_scores,
    linear,
)


def build_convex(problem: ConvexProblem, *, scores: bool = True) -> pyo.ConcreteModel:
    """Write `problem` as a model.

    With row weights w, standardised design rows z and targets y, and the objective's unit u::

        min   loss + penalty                                  objective
              u * (sum_i w[i] * cost[i] + folded(theta))      loss
        where cost[i] is the loss of y[i] - z[i] @ theta      see add_loss

    `folded` is zero in a full regression. It holds the tangent of a majorant's concave part, and
    any rows that were condensed.
    """
    with PauseGC():
        model = pyo.ConcreteModel(name="convex")
        origin = Origin("convex", problem.space, problem.unit, len(problem.rows), problem)
        add_rule(model, origin)
        model.rows = pyo.Set(initialize=np.unique(problem.rows).tolist(), dimen=1)
        if scores:
            add_scores(model)
        ordered = problem.take(_order(problem))
        terms = []
        if len(problem.rows):
            add_loss(model, ordered)
            if scores and _is_regression(problem):
                _add_residuals(model, ordered)
            _settle_unpriced_rows(model, problem.loss, ordered.weights)
            terms.append(_weighted_cost(model, ordered))
        if problem.folded:
            terms.append(problem.unit * _quadratic(problem.folded, list(model.theta.values())))
        add_penalty(model, problem.penalty)
        add_objective(model, SumExpression(terms))
    return model


def build_majorant(risk: RampRisk) -> pyo.ConcreteModel:
    """BSUM's step II at a rule: the convex model, with that step's `eta` and `lam` as constants.

    With margins m, their values m0 at the rule, and weights w set by (eta, lam)::

        min   sum_i w[i] * (h(1 - m[i]) - h(-m0[i]) + h'(-m0[i]) * (m[i] - m0[i])) + constant

    which is equation (6) of the supplement to Mo, Qi and Liu (2021), with each row's two terms
    merged. The constant makes it equal the risk at the rule.
    """
    model = build_convex(risk.majorant())
    model.name = model.origin.form = "majorant"
    if risk.problem.ambiguity.has_shift:
        model.eta = pyo.Param(initialize=risk.dual.eta)
        model.lam = pyo.Param(initialize=risk.dual.lam)
    return model


def add_loss(model: pyo.ConcreteModel, problem: ConvexProblem) -> None:
    """Split each row's residual r into the parts that the loss prices.

    The parts are in the outcome's units, of which a standardised residual holds v. With slopes
    l <= 0 <= u, softness s and dead zone e::

        cost  (u * above - l * below) / v + s * (core / v)**2 / 2     summed in loss
        s.t.  v * r = above - below + s * core + inside               split[i]
              above, below >= 0,  -v * e <= inside <= v * e

    A part that the loss has no use for is left out. In a majorant for three or more arms, the
    index is one of `pairs`: a patient, the better arm and the worse.
    """
    loss, index, arms, parts = problem.loss, model.rows, problem.space.arms, []
    units = row_units(problem)
    if problem.pairs is not None:
        keys = zip(problem.rows.tolist(), problem.pairs.tolist(), strict=True)
        index = model.pairs = pyo.Set(initialize=[(i, arms[a], arms[b]) for i, (a, b) in keys])
    if not loss.is_quadratic:
        model.above = pyo.Var(index, bounds=(0, None), doc="residual on the upper slope")
        model.below = pyo.Var(index, bounds=(0, None), doc="residual on the lower slope")
        parts += [(1.0, model.above), (-1.0, model.below)]
    if not loss.is_sharp:
        model.core = pyo.Var(index, doc="residual on the quadratic piece")
        parts.append((loss.softness, model.core))
    if loss.dead_zone:
        widths = dict(zip(index, (loss.dead_zone * units).tolist(), strict=True))
        model.inside = pyo.Var(index, bounds={i: (-e, e) for i, e in widths.items()})
        parts.append((1.0, model.inside))
    if (units != 1).any():
        model.origin.sizes = {variable.name: units.tolist() for _, variable in parts}
    theta, signs = list(model.theta.values()), [sign for sign, _ in parts]
    own = zip(*(variable.values() for _, variable in parts), strict=True)
    splits = {
        i: (linear(row + signs, [*theta, *variables]), y)
        for i, row, variables, y in zip(
            index,
            (units[:, None] * problem.design.rows(slice(None))).tolist(),
            own,
            (units * problem.target).tolist(),
            strict=True,
        )
    }
    model.split = pyo.Constraint(index, rule=splits)


def row_units(problem: ConvexProblem) -> Array:
    """The size, in the outcome's units, of one unit of each row's residual; 1 in a majorant."""
    space = problem.space
    if not _is_regression(problem):
        return np.ones(len(problem.rows))
    if space.row_scales is None:
        return np.full(len(problem.rows), space.unit)
    return space.unit * space.row_scales[space.patients.searchsorted(problem.rows)]


def _is_regression(problem: ConvexProblem) -> bool:
    return problem.loss != HALF_RAMP


def _add_residuals(model: pyo.ConcreteModel, problem: ConvexProblem) -> None:
    """Name each row's outcome less its fit. It rests on `theta`, so it outlasts `split`."""
    theta, units = list(model.theta.values()), row_units(problem)
    rows = (-units[:, None] * problem.design.rows(slice(None))).tolist()
    parts = zip(model.rows, rows, (units * problem.target).tolist(), strict=True)
    residuals = {i: linear(row, theta) + y for i, row, y in parts}
    model.residual = pyo.Expression(model.rows, rule=residuals, doc="the outcome less its fit")


def start_convex(model: pyo.ConcreteModel, theta: Array) -> None:
    """Set the variables to the point `theta`, for solvers that can start from one."""
    problem: ConvexProblem = model.origin.problem
    loss, residual = problem.loss, problem.residual(theta)[_order(problem)]
    core = loss.value_and_slope(residual)[1]
    inside = residual.clip(-loss.dead_zone, loss.dead_zone)
    rest = residual - inside - loss.softness * core
    parts = {"core": core, "inside": inside}
    parts |= {"above": rest.clip(0, math.inf), "below": (-rest).clip(0, math.inf)}
    units = row_units(problem)[_order(problem)]
    for name, array in ({"theta": theta} | {k: units * x for k, x in parts.items()}).items():
        for variable, value in zip(
            vars(model).get(name, {}).values(), array.tolist(), strict=False
        ):
            if not variable.fixed:
                variable.set_value(value, skip_validation=True)


def check_loss_kept(majorant: pyo.ConcreteModel) -> None:
    """Refuse edits that reprice a majorant's rows: it would no longer bound any risk."""
    problem = majorant.origin.problem
    expected = problem.unit * problem.loss.upper * problem.weights[_order(problem)]
    objective = next(majorant.component_data_objects(pyo.Objective, active=True), majorant.loss)
    repn = generate_standard_repn(objective.expr)
    prices = dict(zip(map(id, repn.linear_vars), repn.linear_coefs, strict=True))
    found = [prices.get(id(variable), 0.0) for variable in majorant.above.values()]
    if not np.allclose(found, expected, atol=0) or not all(
        x.active for x in majorant.split.values()
    ):
        raise EditError(
            "An edit changes the loss itself, but BSUM's loss is only a bound that it rebuilds at "
            "each step. Add to model.penalty, or use DRITR(algorithm='joint')."
        )


def _order(problem: ConvexProblem) -> Index:
    """The problem's rows in the order of the model's."""
    return np.argsort(problem.rows, kind="stable")


def _settle_unpriced_rows(model: pyo.ConcreteModel, loss: Loss, weights: Array) -> None:
    """A row of weight 0 costs nothing however it is split, and a solver would drift with it."""
    if not (loss.is_sharp or loss.is_quadratic):
        for i in compress(model.above, weights == 0):
            model.above[i].setub(0)
            model.below[i].setub(0)


def _weighted_cost(model: pyo.ConcreteModel, problem: ConvexProblem) -> Any:
    loss, units, terms = problem.loss, row_units(problem), []
    weights = problem.unit * problem.weights / units
    if not loss.is_quadratic:
        terms.append(linear((loss.upper * weights).tolist(), model.above.values()))
    if loss.lower and not loss.is_quadratic:
        terms.append(linear((-loss.lower * weights).tolist(), model.below.values()))
    if not loss.is_sharp:
        prices = (loss.softness / 2 * weights / units).tolist()
        terms += [w * core * core for w, core in zip(prices, model.core.values(), strict=True)]
    return SumExpression(terms)


def _quadratic(quadratic: Quadratic, theta: list[Any]) -> Any:
    constant, gradient = quadratic.value_and_gradient(np.zeros(len(theta)))
    terms = [constant, linear(gradient.tolist(), theta)]
    if quadratic.hessian is not None:
        upper = (quadratic.hessian - np.diag(quadratic.hessian.diagonal() / 2)).tolist()
        terms += [theta[j] * linear(row[j:], theta[j:]) for j, row in enumerate(upper)]
    return SumExpression(terms)
