"""A convex QCQP restated as QPs that lie below it, for solvers that report no bound."""

from dataclasses import replace

import numpy as np
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dritr_models.backends.highs import METHODS, run_highs
from dritr_models.backends.matrix import MatrixForm
from dritr_models.core.arrays import Array


def lagrangian(form: MatrixForm, x: Array) -> MatrixForm:
    """The QP in which each quadratic constraint has a price. Its optimum is a lower bound.

    The prices are those of the constraints' tangents at `x`, so at an optimum the bound is tight.
    """
    priced = replace(form, nonlinear_constraints=[], nonlinear_scale=[], continuous_class="QP")
    rows = [_as_objective(priced, form, i) for i in range(len(form.nonlinear_constraints))]
    slopes, heights = np.array([row.gradient(x) for row in rows]), [row.value(x) for row in rows]
    tangents = replace(
        form,
        cost=form.gradient(x),
        hessian=None,
        matrix=sparse.vstack([form.matrix, sparse.csr_array(slopes)], format="csr"),
        row_lower=np.append(form.row_lower, np.full(len(rows), -np.inf)),
        row_upper=np.append(form.row_upper, slopes @ x - heights),
        lower=np.maximum(form.lower, x - 1 - abs(x)),
        upper=np.minimum(form.upper, x + 1 + abs(x)),
    )
    duals = run_highs(tangents, METHODS["LP"][0], None, None).row_duals
    prices = np.zeros(len(rows)) if duals is None else np.maximum(-duals[-len(rows) :], 0.0)
    for price, row in zip(prices.tolist(), rows, strict=True):
        if price > 0 and row.hessian is not None:
            bend = price * row.hessian
            priced = replace(
                priced,
                offset=priced.offset + price * row.offset,
                cost=priced.cost + price * row.cost,
                hessian=bend if priced.hessian is None else priced.hessian + bend,
            )
    return replace(priced, continuous_class="LP" if priced.hessian is None else "QP")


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
