"""Fitting by the joint NLP or the exact MILP, and solving a model that was edited by hand."""

import os
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo

from dritr_models.core.errors import InputError, SolverError, TimeLimitError
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.core.solution import Solution, Status
from dritr_models.data.rules import Rule
from dritr_models.formulations.editing import Reach
from dritr_models.formulations.exact import build_exact
from dritr_models.formulations.joint import build_joint
from dritr_models.solving.bsum import Run
from dritr_models.solving.convex import ConvexFit
from dritr_models.solving.engine import Engine, Point

EXACT_SECONDS = 60.0
"""The exact model's time limit, when none is given."""


def describe_point(
    point: Point, engine: Engine, form: str, objective: float, rows: int
) -> Solution:
    """The record of one model's answer, whose recomputed objective is `objective`."""
    answer = point.answer
    assert answer is not None
    bound = None if answer.bound is None else min(answer.bound, objective)
    return Solution(
        solver=answer.solver,
        status=answer.status,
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


def describe_run(run: Run, engine: Engine) -> Solution:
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


def solve_joint(start: Run, engine: Engine) -> tuple[Point, Solution]:
    """Solve the joint model from BSUM's rule."""
    problem = start.risk.problem
    point = engine.solve(engine.edited(build_joint(start.risk)))
    assert point.answer is not None
    objective = point.answer.objective
    if engine.reach < Reach.ROWS:
        objective = RampRisk.at(problem, point.theta).value + point.penalty
        if objective > start.objective + 1e-4 * (1 + abs(objective)):
            raise SolverError(
                f"{point.answer.solver} left its start, with objective {start.objective:.6g}, for "
                f"a worse point at {objective:.6g}. Use algorithm='bsum', or another solver."
            )
    solution = describe_point(point, engine, "joint", objective, len(problem.rows))
    history = (*start.history, objective)
    return point, replace(solution, history=history, iterations=len(history))


def solve_exact(problem: RobustProblem, start: Point, engine: Engine) -> tuple[Point, Solution]:
    """Search the exact model from the rule `start`, and return the better of the two rules."""
    model = engine.edited(build_exact(problem, start.theta))
    if engine.clock.limit is None:
        engine = replace(engine, clock=replace(engine.clock, limit=EXACT_SECONDS))
    start_objective = np.inf
    if engine.reach < Reach.ROWS:
        users_penalty = start.penalty - problem.penalty.value(start.theta)
        start_objective = decision_risk(problem, problem.signed @ start.theta) + users_penalty
    try:
        point = engine.solve(model)
    except TimeLimitError:
        if start.answer is None or np.isinf(start_objective):
            raise
        unproven = replace(start.answer, status=Status.TIME_LIMIT, bound=None, model_class="MILP")
        point = replace(start, answer=unproven, penalty=np.inf)
    assert point.answer is not None
    objective = point.answer.objective
    if engine.reach < Reach.ROWS:  # a big-M's tolerance lets `treat` disagree with the score
        objective = decision_risk(problem, problem.signed @ point.theta) + point.penalty
    if start_objective < objective - 1e-12:
        point, objective = replace(start, answer=point.answer), start_objective
    solution = describe_point(point, engine, "exact", objective, len(problem.rows))
    message = (
        f"The bound covers rules with standardised coefficients within ±{model.limit.value:.3g} "
        f"that keep every score at least {model.margin.value:.3g} from zero."
    )
    return point, replace(solution, message=message)


def solve(
    model: pyo.ConcreteModel,
    solver: str | os.PathLike[str] = "auto",
    time_limit: float | None = None,
) -> Rule:
    """Solve a model from ``build_model``, with any changes made by hand, and return its rule.

    The answer is checked, and loaded into the model. The rule's ``solution`` says how it was found.
    """
    origin = getattr(model, "origin", None)
    if origin is None or origin.rule is None:
        raise InputError("solve needs a model that an estimator's build_model returned.")
    if origin.form == "exact" and time_limit is None:
        time_limit = EXACT_SECONDS
    engine = Engine.configure(solver, time_limit)
    point = engine.solve(model)
    assert point.answer is not None and point.original is not None
    solution = describe_point(point, engine, origin.form, point.answer.objective, len(model.rows))
    if origin.form == "majorant":
        message = (
            "This is one convex step of BSUM, not a converged fit. For that, give the same change "
            "to the estimator as edits=[...]."
        )
        solution = replace(solution, message=message)
    return origin.rule.with_coefficients(point.original, solution)
