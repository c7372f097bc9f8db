"""Fitting by the joint NLP or the exact MILP, and solving a model that was edited by hand."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.bsum import BsumRun
from dritr_models.algorithms.convex import ConvexFit
from dritr_models.algorithms.engine import Engine, Iterate, check_big_m, read_point
from dritr_models.algorithms.proof import EXACT_SECONDS, is_proven, solve_over_all_rules
from dritr_models.backends.catalogue import Solver
from dritr_models.backends.matrix import read_model
from dritr_models.backends.tolerances import CLEARLY_WORSE, ROUNDING
from dritr_models.backends.verified import solve_form
from dritr_models.core.errors import InputError, SolverError, TimeLimitError
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.core.solution import Solution, Status
from dritr_models.formulations.editing import Scope
from dritr_models.formulations.exact import build_exact
from dritr_models.formulations.history import edits_in_force
from dritr_models.formulations.joint import build_joint
from dritr_models.formulations.rule_block import Origin
from dritr_models.rules.rule import Rule

_ONE_STEP = (
    "This is one convex step of BSUM, not a converged fit. For that, give any change to the "
    "estimator as edits=[...]."
)


def describe_point(
    point: Iterate, engine: Engine, form: str, objective: float, rows: int
) -> Solution:
    """The record of one model's answer, whose recomputed objective is `objective`."""
    answer = point.answer
    assert answer is not None
    bound = None if answer.bound is None else min(answer.bound, objective)
    status = answer.status
    if form == "exact" and status is Status.OPTIMAL and not is_proven(objective, answer.bound):
        status = Status.FEASIBLE  # the rule's own decisions fall short of `treat`
    return Solution(
        solver=answer.solver,
        status=status,
        objective=objective,
        form=form,
        model_class=answer.model_class,
        history=(objective,),
        gap=None if bound is None else objective - bound,
        bound=bound,
        seconds=engine.clock.elapsed,
        solver_seconds=engine.clock.in_solvers,
        rows=rows,
        explicit_rows=rows,
        log=answer.log,
    )


def describe_convex(fit: ConvexFit, engine: Engine, unit: float, rows: int) -> Solution:
    solution = describe_point(fit.point, engine, "convex", unit * fit.objective, rows)
    history = tuple(unit * value for value in fit.history)
    return replace(
        solution, iterations=len(history), history=history, explicit_rows=fit.explicit_rows
    )


def describe_run(run: BsumRun, engine: Engine) -> Solution:
    """The record of a BSUM run. The last majorant's bound says nothing of the risk."""
    rows = len(run.risk.problem.rows)
    return replace(
        describe_point(run.point, engine, "majorant", run.objective, rows),
        status=run.status,
        iterations=len(run.history),
        history=run.history,
        explicit_rows=run.explicit_rows,
        gap=None,
        bound=None,
    )


def solve_joint(start: BsumRun, engine: Engine) -> tuple[Iterate, Solution]:
    """Solve the joint model from BSUM's rule."""
    problem = start.risk.problem
    point = engine.solve(engine.edited(build_joint(start.risk)))
    assert point.answer is not None
    objective = point.answer.objective
    if engine.scope < Scope.ROWS:
        objective = RampRisk.at(problem, point.theta).value + point.penalty
        if objective > start.objective + CLEARLY_WORSE * (1 + abs(objective)):
            raise SolverError(
                f"{point.answer.solver} left its start, with objective {start.objective:.6g}, for "
                f"a worse point at {objective:.6g}. Use algorithm='bsum', or another solver."
            )
    solution = describe_point(point, engine, "joint", objective, len(problem.rows))
    history = (*start.history, objective)
    return _after(start.point, point), replace(solution, history=history, iterations=len(history))


def solve_exact(problem: RobustProblem, start: Iterate, engine: Engine) -> tuple[Iterate, Solution]:
    """Search the exact model from the rule `start`, and return the better of the two rules."""
    model = engine.edited(build_exact(problem, start.theta))
    if engine.clock.limit is None:
        engine = replace(engine, clock=replace(engine.clock, limit=EXACT_SECONDS))
    start_objective = np.inf
    if engine.scope < Scope.ROWS:
        users_penalty = start.penalty - problem.penalty.value(start.theta)
        if pyo.is_constant(model.penalty.expr):  # under a huge ridge, that difference is rounding
            users_penalty = pyo.value(model.penalty)
        start_objective = decision_risk(problem, problem.decide(start.theta)) + users_penalty
    try:
        point = solve_over_all_rules(model, engine)
    except TimeLimitError:
        if start.answer is None or np.isinf(start_objective):
            raise
        unproven = replace(start.answer, status=Status.TIME_LIMIT, bound=None, model_class="MILP")
        point = replace(start, answer=unproven, penalty=np.inf)
    assert point.answer is not None
    objective = point.answer.objective
    if engine.scope < Scope.ROWS:  # a big-M's tolerance lets `treat` disagree with the score
        objective = decision_risk(problem, problem.decide(point.theta)) + point.penalty
    if start_objective < objective - ROUNDING:
        point, objective = replace(start, answer=point.answer), start_objective
    solution = describe_point(point, engine, "exact", objective, len(problem.rows))
    if solution.bound is None and engine.scope < Scope.ROWS and pyo.is_constant(model.penalty.expr):
        # The solver had no time for a bound, but no rule beats getting every decision right.
        bound = decision_risk(problem, problem.pairs.ranking[0]) + pyo.value(model.penalty)
        solution = replace(solution, bound=bound, gap=objective - bound)
    return _after(start, point), solution


def _after(start: Iterate, point: Iterate) -> Iterate:
    """`point`, with the models that led to `start` listed before its own."""
    count = start.steps[-1].iteration + 1 if start.steps else 0
    own = [replace(step, iteration=count) for step in point.steps if step not in start.steps]
    return replace(point, steps=(*start.steps, *own))


def check_built(model: pyo.ConcreteModel, user: str) -> Any:
    """The origin of a model that an estimator built."""
    if hasattr(model, "tree") and not hasattr(model, "origin"):
        raise InputError(f"{user} is for linear rules. Export a tree's model as .mps, .lp or .nl.")
    origin = getattr(model, "origin", None)
    if not isinstance(origin, Origin) or origin.rule is None:
        raise InputError(
            f"{user} needs a model that an estimator's build_model returned. For a model from "
            "build_worst_case, use solve_worst_case."
        )
    return origin


def solve_built(
    model: pyo.ConcreteModel,
    solver: str | os.PathLike[str] | Solver,
    time_limit: float | None,
    *,
    warm: bool = True,
) -> tuple[Iterate, Engine]:
    """Solve a model that an estimator built, as it stands."""
    engine = Engine.configure(solver, time_limit)
    if check_built(model, "solve").form == "exact":
        point = solve_over_all_rules(model, engine, warm=warm)
    else:
        form = read_model(model)
        answer = solve_form(model, form, engine.solver, engine.clock.limit, warm=warm)
        engine.clock.in_solvers += answer.seconds
        point = read_point(model, form, answer)
        check_big_m(model, point.theta)
    return point, engine


def rule_of(model: pyo.ConcreteModel, point: Iterate, engine: Engine, objective: float) -> Rule:
    """The rule of a solved model, with the record of how it was solved."""
    origin = model.origin
    solution = describe_point(point, engine, origin.form, objective, len(model.rows))
    if origin.form == "majorant":
        solution = replace(solution, message=_ONE_STEP)
    return blank_rule(model).with_coefficients(np.asarray(point.original), solution)


def blank_rule(model: pyo.ConcreteModel) -> Rule:
    """The rule that a solution of `model` fills in. It names only the edits that still hold."""
    rule: Rule = model.origin.rule
    return replace(rule, edits=edits_in_force(model, rule.edits))
