"""Damped Newton descent: the warm start for convex losses and for the ramp alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from dritr_models.algorithms.engine import Iterate
from dritr_models.core.arrays import Array
from dritr_models.core.problems import Quadratic


class Local(Protocol):
    """An objective, without its penalty, at one point."""

    @property
    def value(self) -> float: ...

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient, and a positive semidefinite Hessian."""


L = TypeVar("L", bound=Local)


@dataclass(frozen=True, eq=False)
class Descent(Generic[L]):
    point: Iterate
    local: L
    converged: bool


def descend(
    evaluate: Callable[[Array], L],
    minimise: Callable[[Quadratic], Iterate],
    start: Iterate,
    *,
    tolerance: float,
    damping: float,
    steps: int = 60,
    rebounds: int = 0,
    local: L | None = None,
    must_stop: Callable[[], bool] = bool,
) -> Descent[L]:
    """Levenberg-Marquardt steps, until the descent that a step promises is below `tolerance`.

    Steps are shortened by damping rather than by a line search, so that each point is an answer of
    `minimise`, and satisfies the edits even if they are not convex. `local` is the objective at
    `start`, if it is known. After a badly failed step, up to `rebounds` more are tried from there.
    """
    point, local = start, local or evaluate(start.theta)
    identity, least = np.eye(len(start.theta)), 1e-9 * damping
    gradient, hessian = local.derivatives()
    for _ in range(steps):
        model = Quadratic(point.theta, local.value, gradient, hessian + damping * identity)
        trial = minimise(model)
        modelled = model.value_and_gradient(trial.theta)[0]
        before = local.value + point.penalty
        promised = before - modelled - trial.penalty
        if promised <= tolerance:
            return Descent(point, local, True)
        reached, step = evaluate(trial.theta), trial.theta - point.theta
        surprise = reached.value - modelled
        # A steep kink in the way is found faster from its far side than by ever shorter steps.
        for _ in range(rebounds if 5 * promised < surprise < math.inf else 0):
            slope, bend = reached.derivatives()
            trial = minimise(
                Quadratic(trial.theta, reached.value, slope, bend + damping * identity)
            )
            reached = evaluate(trial.theta)
            if reached.value + trial.penalty < before:
                surprise = 0.0
                break
        if surprise > promised / 2:
            seen = 2 * surprise / float(step @ step) if math.isfinite(surprise) else 10 * damping
            damping = max(3 * damping, damping + min(seen, 1e3 * damping))
        else:
            damping = max(damping / 10, least)
        if surprise < promised or math.isinf(before):
            point, local = trial, reached
            if not math.isfinite(local.value) or must_stop():
                break
            gradient, hessian = local.derivatives()
    return Descent(point, local, False)
