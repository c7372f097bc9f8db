"""Prices on nonlinear constraints, found from an answer alone, so that any solver's will do.

They give shadow prices, and for a convex model a QP that lies below it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.calculus.derivatives import Modes, differentiate
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dritr_models.backends.highs import METHODS, run_highs
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.tolerances import NOISE, OPTIMALITY
from dritr_models.core.arrays import Array

_REACH = 1e-2
"""How far tangents are followed: well past a solver's tolerance, and short of slack limits."""
_MOST_CUTS = 60
"""At its tip a cone has no tangent, and planes are added until they enclose it."""
_EXACT = {"primal_feasibility_tolerance": NOISE / 10, "dual_feasibility_tolerance": NOISE}


@dataclass(frozen=True, eq=False)
class Prices:
    """The change in the scaled objective per unit added to each scaled side or bound."""

    rows: Array
    columns: Array
    nonlinear: Array
    """A cone's is that of its norm's limit."""
    planes: list[tuple[Array, float]]
    """For each cone, the plane ``slope @ x <= side`` that stands for it at the optimum."""


def find_prices(form: MatrixForm, x: Array) -> Prices | None:
    """The multipliers of the LP of all tangents at `x`, which must be loaded."""
    cost, count = form.gradient(x), len(form.row_lower)
    if form.continuous_class == "NLP":
        cost = form.objective_scale * _gradient(form, form.objective.expr)
    cones = {j: form.cones.get(id(row)) for j, row in enumerate(form.nonlinear_constraints)}
    cuts = [_tangent(form, j, x) for j in cones]
    reach, owners = _REACH * (1 + abs(x)), list(cones)
    negligible = _REACH * OPTIMALITY * (1 + abs(form.value(x)))
    near = replace(
        form,
        cost=cost,
        hessian=None,
        lower=np.maximum(form.lower, x - reach),
        upper=np.minimum(form.upper, x + reach),
    )
    for _ in range(_MOST_CUTS):
        reply = run_highs(_with_rows(near, cuts), METHODS["LP"][0] | _EXACT, None, None)
        if reply.x is None or reply.row_duals is None:
            return None
        y, broken = reply.row_duals, []
        for j, cone in cones.items():
            if cone and cone.breach(reply.x) > NOISE:
                slope, side = cone.cut(reply.x)
                broken.append((j, (slope, -np.inf, side)))
        if not broken or cost @ (x - reply.x) <= negligible:
            break
        owners, cuts = owners + [j for j, _ in broken], cuts + [cut for _, cut in broken]
    used = len(y) - count
    shares = (np.array(owners[:used]) == np.arange(len(cones))[:, None]) * y[count:]
    slopes = np.array([cut[0] for cut in cuts[:used]]).reshape(used, len(x))
    sides, totals = np.nan_to_num([cut[2] for cut in cuts[:used]]), shares.sum(axis=1)
    planes = [
        (shares[j] @ slopes / totals[j], float(shares[j] @ sides / totals[j]))
        for j, cone in cones.items()
        if cone and totals[j] < 0
    ]
    columns = cost - form.transposed @ y[:count] - y[count:] @ slopes
    return Prices(y[:count], columns, totals, planes)


def lagrangian(form: MatrixForm, x: Array) -> MatrixForm:
    """The QP with a price on each quadratic constraint, and a plane for each cone.

    Its optimum is a lower bound, which is tight if `x` is optimal.
    """
    priced = replace(
        form, nonlinear_constraints=[], nonlinear_scale=[], cones={}, continuous_class="QP"
    )
    if (prices := find_prices(form, x)) is not None:
        priced = _with_rows(priced, [(slope, -np.inf, side) for slope, side in prices.planes])
        for j, price in enumerate(abs(prices.nonlinear).tolist()):
            if price > 0 and id(form.nonlinear_constraints[j]) not in form.cones:
                row = _as_objective(priced, form, j)
                assert row.hessian is not None
                bend = price * row.hessian
                priced = replace(
                    priced,
                    offset=priced.offset + price * row.offset,
                    cost=priced.cost + price * row.cost,
                    hessian=bend if priced.hessian is None else priced.hessian + bend,
                )
    return replace(priced, continuous_class="LP" if priced.hessian is None else "QP")


def derivatives(expression: Any, variables: list[Any]) -> Array:
    """The slope of `expression` in each variable, at their present values."""
    return np.array(differentiate(expression, wrt_list=variables, mode=Modes.reverse_numeric))


def _gradient(form: MatrixForm, expression: Any) -> Array:
    return derivatives(expression, form.variables) * form.column_scale


def _tangent(form: MatrixForm, index: int, x: Array) -> tuple[Array, float, float]:
    """A nonlinear constraint as ``lower <= slope @ x <= upper``, which `x` meets."""
    row, scale = form.nonlinear_constraints[index], form.nonlinear_scale[index]
    if cone := form.cones.get(id(row)):
        slope, side = cone.cut(x)
        return slope, -np.inf, side
    slope, height = scale * _gradient(form, row.body), pyo.value(row.body)
    below = np.inf if row.lb is None else scale * max(height - row.lb, 0.0)
    above = np.inf if row.ub is None else scale * max(row.ub - height, 0.0)
    return slope, float(slope @ x) - below, float(slope @ x) + above


def _with_rows(form: MatrixForm, rows: list[tuple[Array, float, float]]) -> MatrixForm:
    if not rows:
        return form
    slopes, lower, upper = map(np.array, zip(*rows, strict=True))
    return replace(
        form,
        matrix=sparse.vstack([form.matrix, sparse.csr_array(slopes)], format="csr"),
        row_lower=np.append(form.row_lower, lower),
        row_upper=np.append(form.row_upper, upper),
    )


def _as_objective(blank: MatrixForm, form: MatrixForm, index: int) -> MatrixForm:
    """`blank` with the objective q, where a quadratic constraint of `form` reads ``q(x) <= 0``."""
    row, width = form.nonlinear_constraints[index], len(form.variables)
    breach = row.body - row.ub if row.lb is None else row.lb - row.body
    repn = generate_standard_repn(form.nonlinear_scale[index] * breach, quadratic=True)
    column = {id(variable): j for j, variable in enumerate(form.variables)}
    cost = np.zeros(width)
    cost[[column[id(variable)] for variable in repn.linear_vars]] = repn.linear_coefs
    first, second = np.array([[column[id(v)] for v in pair] for pair in repn.quadratic_vars]).T
    values = np.array(repn.quadratic_coefs) * form.column_scale[first] * form.column_scale[second]
    half = sparse.csc_array((values, (first, second)), shape=(width, width))
    return replace(
        blank, offset=repn.constant, cost=cost * form.column_scale, hessian=(half + half.T).tocsc()
    )
