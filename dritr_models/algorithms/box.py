"""The exact model's box on `theta`, which must leave room for the rules that the edits allow.

Decisions do not depend on a rule's scale, so any box serves until an edit fixes that scale.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pyomo.environ as pyo
from scipy import sparse

from dritr_models.algorithms.engine import check_big_m
from dritr_models.backends.conflicts import without_box
from dritr_models.backends.highs import run_highs
from dritr_models.backends.matrix import MatrixForm, read_model
from dritr_models.backends.report import Termination
from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import EditError
from dritr_models.core.space import RuleSpace
from dritr_models.formulations.exact import set_limit
from dritr_models.formulations.history import accept_state, is_changed_by_hand

_ROOM = 30.0
"""How many times the smallest allowed rule the box must hold. More would widen the margin too."""
_CLEARANCE = 1.01
"""Room for the margin, beyond the largest score."""
_WORTH_WIDENING = 1.001
"""A limit that differs by less is the same one, solved for again."""


def fit_box(model: pyo.ConcreteModel) -> None:
    """Widen an exact model's box as far as its linear edits call for. Leave other forms alone."""
    if getattr(getattr(model, "origin", None), "form", None) != "exact":
        return
    whole = read_model(model)
    form = replace(without_box(model, whole), integer=np.zeros_like(whole.integer))
    theta = theta_columns(model, form)
    limit = _ROOM * _smallest_size(form, theta)
    if _has_integer_edits(model, whole):
        problem = model.origin.problem
        reach = largest_slopes(problem.space, form, theta)
        check_big_m(model, reach)
        limit = max(limit, _CLEARANCE * room_for(problem.space, problem.features, reach))
    if limit > _WORTH_WIDENING * model.limit.value:
        was_as_built = not is_changed_by_hand(model)
        set_limit(model, limit)
        if was_as_built:
            accept_state(model)


def theta_columns(model: pyo.ConcreteModel, form: MatrixForm) -> Index:
    column = {id(variable): j for j, variable in enumerate(form.variables)}
    return np.array([column[id(variable)] for variable in model.theta.values()])


def largest_slopes(space: RuleSpace, form: MatrixForm, theta: Index) -> Array:
    """The largest size that the edits allow each slope; 0 for an intercept, or with no limit."""
    form, sizes = replace(form, integer=np.zeros_like(form.integer)), np.zeros(len(theta))
    for j in space.slopes:
        sizes[j] = max(abs(_extreme(form, int(theta[j]), sign)) for sign in (1.0, -1.0))
    return sizes


def room_for(space: RuleSpace, features: Array, reach: Array) -> float:
    """A size that holds slopes up to `reach`, and intercepts enough for any of their decisions.

    A step between two arms' intercepts decides nothing more once it outweighs every slope.
    """
    by_block = abs(features) @ reach.reshape(-1, space.size).T
    step = max((by_block @ abs(a - b)).max() for a, b in combinations(space.contrasts, 2))
    to_theta = np.linalg.norm(np.linalg.inv(space.contrasts[1:]), np.inf)
    return float(max((len(space.arms) - 1) * step * to_theta, reach.max()))


def _has_integer_edits(model: pyo.ConcreteModel, form: MatrixForm) -> bool:
    """Whether there are integers besides `treat` and AtMost's, which allow any scale."""
    integers = [
        variable
        for variable in (form.variables[j] for j in np.flatnonzero(form.integer))
        if variable.parent_component() is not model.treat
        and "big_m" not in vars(variable.parent_block())
    ]
    if unbounded := [variable.name for variable in integers if None in variable.bounds]:
        raise EditError(f"The exact model needs both bounds on the integer {unbounded[0]}.")
    return bool(integers)


def _smallest_size(form: MatrixForm, theta: Index) -> float:
    """The least ``max(abs(theta))`` that the edits allow; 0 if they allow nothing."""
    width, ones = len(form.cost), np.ones((len(theta), 1))
    chosen = sparse.eye_array(width, format="csr")[theta]
    blocks = [[form.matrix, None], [chosen, ones], [-chosen, ones]]
    with_size = replace(
        form,
        matrix=sparse.csr_array(sparse.block_array(blocks)),
        row_lower=np.append(form.row_lower, np.zeros(2 * len(theta))),
        row_upper=np.append(form.row_upper, np.full(2 * len(theta), np.inf)),
        lower=np.append(form.lower, 0.0),
        upper=np.append(form.upper, np.inf),
        integer=np.append(form.integer, False),
    )
    return _extreme(with_size, width, 1.0)


def _extreme(form: MatrixForm, column: int, sign: float) -> float:
    """The least (sign 1) or greatest (sign -1) value of a column; 0 if it has none."""
    cost = np.zeros(len(form.lower))
    cost[column] = sign
    reply = run_highs(replace(form, cost=cost, offset=0.0, hessian=None), {}, None, None)
    return (
        float(reply.x[column])
        if reply.claim is Termination.OPTIMAL and reply.x is not None
        else 0.0
    )
