"""Shadow prices in the user's units: the objective's change per unit added to a side or bound."""

from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.calculus.diff_with_pyomo import DifferentiationException

from dritr_models.backends.lagrangian import Prices, derivatives, find_prices
from dritr_models.backends.matrix import MatrixForm
from dritr_models.core.arrays import Array
from dritr_models.formulations.history import set_by_edits

_SLACK = 1e-4
"""A limit this far away has no price, whatever an interior-point solver leaves on it."""
Priced = list[tuple[Any, float]]


def shadow_prices(
    model: pyo.ConcreteModel, form: MatrixForm, x: Array, row_duals: Array | None
) -> dict[str, float]:
    """The prices at the loaded optimum `x`, by name. Suffixes `dual` and `rc` are filled too.

    A model in a user's hands gets every price. A fit's gets those of its edits, since its own rows
    come and go as it is condensed. A model with integers has none.
    """
    dual, rc = (_emptied_suffix(model, name) for name in ("dual", "rc"))
    is_whole = hasattr(model, "origin") and model.origin.rule is not None
    edited = set_by_edits(model)
    if form.integer.any() or not (is_whole or edited or dual is not None or rc is not None):
        return {}
    try:
        rows, bounds = _price_parts(model, form, x, row_duals)
    except (DifferentiationException, ArithmeticError, ValueError):  # the optimum is at a kink
        return {}
    for suffix, priced in ((dual, rows), (rc, bounds)):
        if suffix is not None:
            suffix.update(priced)
    return {_name(part): y for part, y in rows + bounds if is_whole or id(part) in edited}


def _price_parts(
    model: pyo.ConcreteModel, form: MatrixForm, x: Array, row_duals: Array | None
) -> tuple[Priced, Priced]:
    if row_duals is not None and form.model_class in ("LP", "QP"):
        prices = Prices(row_duals, form.gradient(x) - form.transposed @ row_duals, np.empty(0), [])
    elif (found := find_prices(form, x)) is not None:
        prices = found
    else:
        return [], []
    linear = _binding(prices.rows, form.matrix @ x, form.row_lower, form.row_upper)
    values = [*(linear * form.row_scale).tolist(), *_nonlinear(form, x, prices.nonlinear)]
    of_row = dict(zip(map(id, form.constraints + form.nonlinear_constraints), values, strict=True))
    rows = [
        (row, of_row.get(id(row), 0.0) / form.objective_scale + 0.0)
        for row in model.component_data_objects(pyo.Constraint, active=True)
    ]
    columns = _binding(prices.columns, x, form.lower, form.upper) / form.column_scale
    of_column = dict(zip(map(id, form.variables), columns.tolist(), strict=True))
    variables = list(model.component_data_objects(pyo.Var))
    bounds = [
        (v, of_column.get(id(v), 0.0) / form.objective_scale + 0.0)
        for v in variables
        if not v.fixed and v.bounds != (None, None)
    ]
    if fixed := [v for v in variables if v.fixed]:  # they were read as constants
        priced = form.objective.expr - pyo.quicksum(y * row.body for row, y in rows if y)
        bounds += zip(fixed, derivatives(priced, fixed).tolist(), strict=True)
    return rows, bounds


def _binding(prices: Array, at: Array, lower: Array, upper: Array) -> Array:
    room = np.where(prices > 0, at - lower, upper - at)
    return np.where(room <= _SLACK * (1 + abs(at)), prices, 0.0)


def _nonlinear(form: MatrixForm, x: Array, prices: Array) -> list[float]:
    values = []
    for row, scale, price in zip(
        form.nonlinear_constraints, form.nonlinear_scale, prices.tolist(), strict=True
    ):
        room = scale * row.slack() / (1 + scale * abs(pyo.value(row.body)))
        if cone := form.cones.get(id(row)):
            room = -cone.breach(x)
            price = price if row.lb is None else -price
            if cone.is_squared and price:  # at the tip, a square's price has no limit
                total = sum(cone.sides(x))
                price = price / total if total > 0 else price * np.inf
        values.append(0.0 if room > _SLACK else scale * price)
    return values


def _emptied_suffix(model: pyo.ConcreteModel, name: str) -> Any:
    suffix = vars(model).get(name)
    if not isinstance(suffix, pyo.Suffix):
        return None
    suffix.clear_all_values()
    return suffix


def _name(part: Any) -> str:
    """An instance keeps an edit's constraints in the block `changes`, under their first names."""
    is_stored = part.parent_component().name in ("changes.constraint", "changes.variable")
    return str(part.index() if is_stored else part.name)
