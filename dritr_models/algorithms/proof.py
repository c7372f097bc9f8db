"""Solving the exact model over every rule that the edits allow.

The model's box and margin leave rules out, so its own bound proves nothing about them. The bound
comes from a relaxation instead. Each better pattern of decisions that it offers either becomes the
rule, or is cut off: combinatorial Benders cuts (Codato and Fischetti 2006).
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.box import fit_box, theta_columns
from dritr_models.algorithms.engine import Engine, Iterate, check_big_m, read_point
from dritr_models.algorithms.patterns import find_rule
from dritr_models.algorithms.relaxation import Relaxation
from dritr_models.backends.conflicts import is_infeasible, without_box
from dritr_models.backends.matrix import MatrixForm, read_model
from dritr_models.backends.tolerances import FEASIBILITY, OPTIMALITY, ROUNDING
from dritr_models.backends.verified import CheckedResult, solve_form
from dritr_models.core.arrays import Array, Index
from dritr_models.core.errors import EditError, SolverError
from dritr_models.core.solution import Status
from dritr_models.formulations.rule_block import named_arms, rule_variables

EXACT_SECONDS = 60.0
"""The exact model's time limit, when none is given."""
_SEARCH_SHARE = 0.5
"""The share of the time for the model as written. The rest is for the bound."""


def solve_over_all_rules(model: pyo.ConcreteModel, engine: Engine, *, warm: bool = True) -> Iterate:
    """The best rule found, loaded in `model`, with a bound that holds for every allowed rule."""
    fit_box(model)
    form, clock = read_model(model), engine.clock
    deadline = clock.elapsed + (clock.for_solver() or EXACT_SECONDS)
    seconds = _SEARCH_SHARE * (deadline - clock.elapsed)
    loose, best, failure = without_box(model, form), None, None
    try:
        answer = solve_form(model, form, engine.solver, seconds, warm=warm)
        clock.in_solvers += answer.seconds
        point = read_point(model, form, answer)
        check_big_m(model, point.theta)
        best = point
    except (EditError, SolverError) as error:  # the box itself may be the cause
        if not _states_decisions(model) or is_infeasible(loose):
            raise
        failure = error
    if best is None or _states_decisions(model):
        best = _close_gap(model, loose, best, engine, deadline)
    if best is None:
        assert failure is not None
        raise failure
    check_big_m(model, best.theta)
    return best


def is_proven(objective: float, bound: float | None) -> bool:
    return bound is not None and abs(objective - bound) <= OPTIMALITY * (1 + abs(objective))


def _states_decisions(model: pyo.ConcreteModel) -> bool:
    """False once a user has relaxed the model, whose optimum is then no rule's risk."""
    is_whole = all(treat.is_integer() for treat in model.treat.values())
    rows = [*model.decides.values(), *vars(model).get("one_arm", {}).values()]
    return is_whole and all(row.active for row in rows)


def _close_gap(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    best: Iterate | None,
    engine: Engine,
    deadline: float,
) -> Iterate | None:
    clock, sense, theta = engine.clock, int(form.objective.sense), theta_columns(model, form)
    height = sense * best.answer.objective if best and best.answer else math.inf
    floor, kept, relaxed = -math.inf, form.read_values(), None
    with suppress(SolverError):  # the best rule so far stands, with the bound so far
        while (seconds := deadline - clock.elapsed) > 0:
            relaxed = relaxed or Relaxation(model, form, theta)
            answer = _solve_relaxed(relaxed, form, kept, engine, seconds)
            if answer.bound is not None:
                floor = max(floor, sense * answer.bound)
            if best and sense * answer.objective >= height - OPTIMALITY * (1 + abs(height)):
                break
            x = np.array([v.value or 0.0 for v in relaxed.variables]) / form.column_scale
            arms = relaxed.arms
            found = _realise(model, form, relaxed, x, arms, theta, answer)
            if found and found.answer and sense * found.answer.objective < height:
                best, height, kept = found, sense * found.answer.objective, form.read_values()
            if found or not relaxed.exclude(x, arms):
                break
    form.load_values(kept)
    if best is None or best.answer is None:
        return None
    _load_rule(model, np.asarray(best.original))
    # A bound above a rule in hand shows that the solver went wrong.
    is_sound = math.isfinite(floor) and (floor <= height or is_proven(height, floor))
    status = Status.TIME_LIMIT if clock.elapsed >= deadline else Status.FEASIBLE
    if is_sound and is_proven(height, floor):
        status = Status.OPTIMAL
    bound = sense * floor if is_sound else None
    return replace(best, answer=replace(best.answer, status=status, bound=bound))


def _solve_relaxed(
    relaxed: Relaxation, form: MatrixForm, start: Array, engine: Engine, seconds: float
) -> CheckedResult:
    """Solve from the integers of the best rule so far."""
    master = read_model(relaxed.model)
    for variable in master.variables:
        if not variable.fixed:
            variable.set_value(None)
    for j in np.flatnonzero(form.integer & np.isfinite(start)):
        relaxed.variables[j].set_value(round(start[j]), skip_validation=True)
    answer = solve_form(relaxed.model, master, engine.solver, seconds)
    engine.clock.in_solvers += answer.seconds
    return answer


def _realise(
    model: pyo.ConcreteModel,
    form: MatrixForm,
    relaxed: Relaxation,
    x: Array,
    arms: Index,
    theta: Index,
    answer: CheckedResult,
) -> Iterate | None:
    """A rule that gives each row its arm in `arms` and meets every edit, loaded in `model`."""
    edits, space = relaxed.edits.at_integers(x), model.origin.space
    if (values := find_rule(relaxed.problem, arms, edits)) is None:
        return None
    x = x.copy()
    x[np.append(theta, edits.rest)] = values
    form.load_values(x)
    # A tie that an edit forces goes to the earlier arm, and rounding must not undo that.
    handicaps = space.from_arms(np.outer(np.arange(len(space.arms)), np.eye(space.size)[0]))
    rule = values[: space.rule_width]
    original = space.to_original(rule - ROUNDING * abs(rule).max() * handicaps)
    original[:, 1:] = [[float(f"{b:.14g}") for b in row] for row in original[:, 1:]]
    original = _load_rule(model, original)
    scaled, violation = space.to_scaled(original), form.violation(x)
    if violation > FEASIBILITY or (relaxed.problem.decide(scaled) != arms).any():
        return None
    answer = replace(answer, objective=pyo.value(form.objective), violation=violation)
    return Iterate(scaled, pyo.value(model.penalty), original, answer)


def _load_rule(model: pyo.ConcreteModel, original: Array) -> Array:
    """Set the intercepts and coefficients, within their bounds and domains, and return them."""
    loaded = original.copy()
    named = loaded[named_arms(model.origin.space)].reshape(-1)  # a view
    for j, variable in enumerate(rule_variables(model)):
        if not variable.fixed:
            low = -np.inf if variable.lb is None else variable.lb
            inside = float(np.clip(named[j], low, variable.ub))
            variable.set_value(round(inside) if variable.is_integer() else inside)
        named[j] = variable.value
    return loaded
