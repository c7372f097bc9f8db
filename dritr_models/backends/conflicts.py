"""Naming the constraints that leave no feasible rule."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.backends.highs import run_highs
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.report import Termination
from dritr_models.core.errors import InfeasibleError
from dritr_models.formulations.components import Role, role_of
from dritr_models.formulations.exact import state_box

_MOST_SUSPECTS = 200
_SECONDS_PER_TRIAL = 2.0


def raise_if_infeasible(
    model: pyo.ConcreteModel, form: MatrixForm, *, claimed: bool = False
) -> None:
    """Raise with a smallest set of the user's linear constraints and bounds that cannot all hold.

    If the linear ones can hold, but the solver `claimed` otherwise, the nonlinear ones are named.
    """
    if not is_infeasible(form):
        if claimed and form.nonlinear_constraints:
            raise _error([_state_row(row) for row in form.nonlinear_constraints], minimal=False)
        return
    loose, box = form, []
    if hasattr(model, "origin") and model.origin.form == "exact":
        loose = without_box(model, form)
        if is_infeasible(loose):
            form = loose
        else:
            box = [f"decides: the exact model holds only {state_box(model)}"]
    rows = [i for i, row in enumerate(form.constraints) if _is_users(row, model)]
    bounded = np.flatnonzero(np.isfinite(loose.lower) | np.isfinite(loose.upper)).tolist()
    columns = [j for j in bounded if _is_users(form.variables[j], model) and not form.integer[j]]
    suspects = [(True, i) for i in rows] + [(False, j) for j in columns]
    minimal, conflict = len(suspects) <= _MOST_SUSPECTS, []
    for is_row, index in suspects[:_MOST_SUSPECTS]:
        without = _relaxed(form, is_row, index)
        if minimal and is_infeasible(without):
            form = without
        else:
            conflict.append(
                _state_row(form.constraints[index]) if is_row else _state(form.variables[index])
            )
    raise _error(box + conflict, minimal)


def without_box(model: pyo.ConcreteModel, form: MatrixForm) -> MatrixForm:
    """An exact model's `form` without its box on `theta`, or the big-M rows that rest on it."""
    boxed = np.array([variable.parent_component() is model.theta for variable in form.variables])
    kept = np.flatnonzero([row.parent_component() is not model.decides for row in form.constraints])
    return replace(
        form,
        lower=np.where(boxed & (form.lower == -model.limit.value), -np.inf, form.lower),
        upper=np.where(boxed & (form.upper == model.limit.value), np.inf, form.upper),
        constraints=[form.constraints[i] for i in kept],
        row_scale=form.row_scale[kept],
        matrix=form.matrix[kept],
        row_lower=form.row_lower[kept],
        row_upper=form.row_upper[kept],
    )


def _error(conflict: list[str], minimal: bool) -> InfeasibleError:
    lead = "These cannot all hold" if minimal else "The conflict involves some of these"
    shown = "".join(f"\n  {line}" for line in conflict[:20])
    return InfeasibleError(
        f"No rule satisfies every edit. {lead}:{shown}\nLoosen or remove one of them."
        if conflict
        else "No rule satisfies every edit. Loosen or remove one of them.",
        tuple(conflict),
    )


def is_infeasible(form: MatrixForm) -> bool:
    """Whether the linear constraints, bounds and integers are proven to leave no point."""
    if (form.lower > form.upper).any() or (form.row_lower > form.row_upper).any():
        return True
    bare = replace(form, cost=np.zeros_like(form.cost), hessian=None)
    return run_highs(bare, {}, _SECONDS_PER_TRIAL, None).claim in (
        Termination.INFEASIBLE,
        Termination.UNBOUNDED,
    )


def _relaxed(form: MatrixForm, is_row: bool, index: int) -> MatrixForm:
    low, high = (form.row_lower, form.row_upper) if is_row else (form.lower, form.upper)
    low, high = low.copy(), high.copy()
    low[index], high[index] = -np.inf, np.inf
    if is_row:
        return replace(form, row_lower=low, row_upper=high)
    return replace(form, lower=low, upper=high)


def _is_users(part: Any, model: pyo.ConcreteModel) -> bool:
    component = part.parent_component()
    is_built_in = Role.DEFINITION in role_of(component.local_name)
    return component.parent_block() is not model or not is_built_in


def _state_row(row: Any) -> str:
    text = str(row.expr).replace("  ", " ")
    return f"{row.name}: {text if len(text) <= 160 else text[:157] + '...'}"


def _state(variable: Any) -> str:
    low, high = variable.bounds
    facts = [f"== {variable.value:g}"] if variable.fixed else []
    if low is not None and low == high:
        facts.append(f"== {low:g}")
    else:
        facts += [f"{sign} {x:g}" for sign, x in ((">=", low), ("<=", high)) if x is not None]
    return f"{variable.name} {' and '.join(facts)}"
