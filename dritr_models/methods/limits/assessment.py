"""The record of a rule that was moved to meet limits: its own objective, and no stale claim."""

from dataclasses import replace
from functools import partial

from dritr_models.algorithms.convex import solve_convex
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.core.arrays import Array
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.core.solution import Status
from dritr_models.formulations.capacity import pin_rule
from dritr_models.formulations.editing import Scope
from dritr_models.methods.task import Fit, R

_MOVED = "The rule was then moved to meet the limits on who is treated."


def assess(free: Fit[R], fit: Fit[R], rule: Array, engine: Engine) -> Fit[R]:
    """`fit` with `rule` as its rule, judged by the problem that `free` solved at the real price.

    The model is solved with the rule held in place, which raises InfeasibleError if an edit fails.
    """
    problem, solution, unit = free.problem, fit.solution, 1.0
    pinned = engine.up_to(Scope.ROWS).plus(partial(pin_rule, rule=rule), problem.space)
    if isinstance(problem, RobustProblem):
        assert isinstance(fit.problem, RobustProblem)
        problem = problem.tuned(c=fit.problem.ambiguity.c, alpha=fit.problem.alpha)
        theta = problem.space.to_scaled(rule)
        point = Iterate(theta, problem.penalty.value(theta))
        if engine.edits:
            point = solve_convex(RampRisk.at(problem.tuned(c=1.0), theta).majorant(), pinned).point
        objective = RampRisk.at(problem, theta).unrounded().value + point.penalty
        if solution.form == "exact":
            objective = decision_risk(problem, problem.decide(theta))
            objective += point.penalty - problem.penalty.value(theta)
    else:
        solved, unit = solve_convex(problem, pinned), problem.unit
        point, objective = solved.point, solved.objective
    bound = None if free.solution.bound is None else min(free.solution.bound, unit * objective)
    solution = replace(
        solution,
        status=Status.TIME_LIMIT if solution.status is Status.TIME_LIMIT else Status.FEASIBLE,
        objective=unit * objective,
        bound=bound,
        gap=None if bound is None else unit * objective - bound,
        message=solution.message if rule is fit.rule else _MOVED,
    )
    return replace(
        fit,
        problem=problem,
        point=replace(point, original=rule, steps=fit.point.steps),
        solution=solution,
    )


def users_penalty(fit: Fit[R]) -> float:
    """What edits add to the objective."""
    return fit.point.penalty - fit.problem.penalty.value(fit.point.theta)
