"""What a solution and its rule take from the models that were solved."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from dritr_models.algorithms.bsum import MajorantStep
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.core.errors import InputError
from dritr_models.core.solution import Solution, Status, Step
from dritr_models.formulations.convex import build_majorant

_EDITED = "the optimum of an edited loss, in place of "


def with_record(solution: Solution, point: Iterate) -> Solution:
    """`solution` with its steps and shadow prices. Only a continuous optimum has prices."""
    is_optimum = solution.status in (Status.OPTIMAL, Status.STATIONARY)
    is_optimum &= not solution.has_integers  # its integers may have been held
    return replace(
        solution,
        models=tuple(Step(*(getattr(x, f.name) for f in fields(Step))) for x in point.steps),
        shadow_prices=point.answer.duals if point.answer and is_optimum else {},
        is_loss_edited=point.is_loss_edited,
    )


def write_steps(point: Iterate, engine: Engine) -> Iterator[Any]:
    """The full, edited model of each BSUM iteration on the way to `point`."""
    steps = {step.iteration: step for step in point.steps if isinstance(step, MajorantStep)}
    if not steps:
        raise InputError("This rule does not come from BSUM, so it has one model. Export that.")
    risks = (step.touches() for step in steps.values())
    # A step's damping is no part of the model.
    undamped = (replace(x, problem=replace(x.problem, is_damped=False)) for x in risks)
    return (engine.edited(build_majorant(risk)) for risk in undamped)


def aim_of(aim: str, is_loss_edited: bool) -> str:
    """A method's aim no longer describes a rule whose loss was edited."""
    return _EDITED + aim if is_loss_edited and not aim.startswith(_EDITED) else aim
