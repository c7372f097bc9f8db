"""The worst-case problem of a given rule: the primal of the risk that DR-ITR minimises."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr.relational_expr import RelationalExpression

from dritr_models.core.arrays import Array
from dritr_models.core.errors import EditError
from dritr_models.core.populations import Populations
from dritr_models.core.sets import Baseline, name_of
from dritr_models.formulations.rule_block import linear

Writer = Callable[[Any], object]
_SMALLEST_RATIO = 1e-12
"""Keeps a solver away from the logarithm of 0."""


def build_reweighting(baseline: Baseline, writers: Sequence[Writer]) -> pyo.ConcreteModel:
    """The rows, their density ratio, and the constraints that the user's functions write."""
    ids, shares = baseline.rows.tolist(), baseline.weights / baseline.weights.sum()
    model = pyo.ConcreteModel(name="worst_case")
    model.rows = pyo.Set(initialize=ids, dimen=1)
    model.names = pyo.Set(initialize=list(baseline.x), dimen=1)
    model.share = pyo.Param(model.rows, initialize=dict(zip(ids, shares.tolist(), strict=True)))
    cells = {
        (i, name): value
        for name, values in baseline.x.items()
        for i, value in zip(ids, values.tolist(), strict=True)
    }
    model.x = pyo.Param(model.rows, model.names, initialize=cells, doc="in original units")
    labels = ids if baseline.labels is None else baseline.labels[baseline.rows].tolist()
    model.label = pyo.Param(
        model.rows, initialize=dict(zip(ids, labels, strict=True)), within=pyo.Any
    )
    model.ratio = pyo.Var(model.rows, domain=pyo.NonNegativeReals, initialize=1.0)
    model.side_constraints = pyo.ConstraintList(doc="the user's constraints")
    for write in writers:
        _run(write, model)
    return model


def add_limits(model: pyo.ConcreteModel, populations: Populations) -> None:
    """Write the records and the ball.

    With shares w, and a level for each group::

        sum_i w[i] * ratio[i] = 1                             total
        sum_i w[i] * (ratio[i] / c)**k <= 1                   radius
        sum_i w[i] * ratio[i] * log(ratio[i]) <= delta        divergence
        low <= sum_i w[i] * ratio[i] * x[i, name] <= high     means[j]
        ratio[i] = level[group of i]                          grouped[i]

    At k = ∞ the radius becomes the bound ``ratio <= c``. At c = 1 every ratio is 1.
    """
    shares, ratios = _shares(model), list(model.ratio.values())
    c, k = populations.c, populations.k
    _add(model, "total", pyo.Constraint(expr=linear(shares.tolist(), ratios) == 1))
    if math.isfinite(c) and (math.isinf(k) or c == 1):
        for ratio in ratios:
            ratio.setub(c if ratio.ub is None else min(ratio.ub, c))
    elif math.isfinite(c):
        _add(model, "radius", pyo.Constraint(expr=_moment(model, k, c) <= 1))
    if math.isfinite(populations.divergence):
        terms = zip(shares.tolist(), ratios, strict=True)
        entropy = pyo.quicksum(w * ratio * pyo.log(ratio) for w, ratio in terms)
        _add(model, "divergence", pyo.Constraint(expr=entropy <= populations.divergence))
        for ratio in ratios:
            ratio.setlb(max(ratio.lb or 0.0, _SMALLEST_RATIO))
    if populations.means:
        means = _add(model, "means", pyo.ConstraintList())
        for limit in populations.means:
            low, high = (None if math.isinf(x) else x for x in (limit.low, limit.high))
            means.add((low, linear((shares * limit.values).tolist(), ratios), high))
    if populations.groups is not None:
        group = dict(zip(model.rows, populations.groups.tolist(), strict=True))
        level = _add(model, "level", pyo.Var(sorted(set(group.values())), initialize=1.0))
        same = pyo.Constraint(model.rows, rule=lambda m, i: m.ratio[i] == level[group[i]])
        _add(model, "grouped", same)


def aim_at_mean(model: pyo.ConcreteModel, values: Array) -> None:
    """Minimise ``sum_i w[i] * values[i] * ratio[i]``."""
    _aim(model, linear((_shares(model) * values).tolist(), model.ratio.values()))


def aim_at_norm(model: pyo.ConcreteModel, k: float) -> None:
    """Minimise the density ratio's k-norm."""
    if math.isfinite(k):
        _aim(model, _moment(model, k, 1.0))
        return
    top = _add(model, "largest", pyo.Var())
    _add(model, "below_largest", pyo.Constraint(model.rows, rule=lambda m, i: m.ratio[i] <= top))
    _aim(model, top)


def _aim(model: pyo.ConcreteModel, expression: Any) -> None:
    model.del_component("objective")
    model.objective = pyo.Objective(expr=expression)


def _shares(model: pyo.ConcreteModel) -> Array:
    return np.array(list(model.share.values()))


def _moment(model: pyo.ConcreteModel, k: float, c: float) -> Any:
    terms = zip((_shares(model) / c**k).tolist(), model.ratio.values(), strict=True)
    return pyo.quicksum(price * ratio**k for price, ratio in terms)


def _add(model: pyo.ConcreteModel, name: str, component: Any) -> Any:
    """Add a component without replacing one of the user's that has its name."""
    model.add_component(unique_component_name(model, name), component)
    return component


def _run(write: Writer, model: pyo.ConcreteModel) -> None:
    name, listed = name_of(write), model.side_constraints
    try:
        returned = write(model)
    except Exception as error:
        hint = ""
        if isinstance(error, KeyError) and "component 'x'" in str(error):
            hint = f" The names in model.x are {', '.join(map(repr, model.names))}."
        if isinstance(error, KeyError) and "indexed component" in str(error):
            hint += (
                " A fold or a resample has only some of the rows, so loop over model.rows, or "
                "test `i in model.rows` before you name a row."
            )
        raise EditError(
            f"The ambiguity function {name} raised {type(error).__name__}: {error}.{hint}"
        ) from error
    is_loose = isinstance(returned, RelationalExpression)
    if is_loose or model.side_constraints is not listed:
        raise EditError(
            f"The ambiguity function {name} must add its constraints, with "
            "model.side_constraints.add(...), and not return them or replace that list."
        )
    if "objective" in vars(model) or model.component_map(pyo.Objective):
        raise EditError(
            f"The ambiguity function {name} sets an objective, but the worst case has its own. "
            "Add only constraints."
        )
