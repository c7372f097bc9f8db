"""BSUM for the DR-ITR: Algorithms 1 (k < ∞) and 2 (k = ∞) of Mo, Qi and Liu (2021)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dritr_models.algorithms.convex import solve_convex
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.newton import descend
from dritr_models.algorithms.steps import newton_step
from dritr_models.algorithms.warm_start import warm_start
from dritr_models.core.ambiguity import Dual
from dritr_models.core.arrays import Array
from dritr_models.core.losses import HALF_RAMP
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic, RobustProblem
from dritr_models.core.risk import RampRisk
from dritr_models.core.solution import Status, Step
from dritr_models.formulations.convex import check_loss_kept
from dritr_models.formulations.editing import Scope

_KNOT_SLACK = 1e-4
_KNOT_DRAWS = 4


@dataclass(frozen=True)
class Stopping:
    """How hard a run works."""

    tolerance: float = 1e-10
    """It ends when an iteration lowers the objective by less than this."""
    iterations: int = 500
    accelerate: bool = True
    """Whether each majorant is taken after Newton steps on the risk itself."""
    through_model: bool = False
    """Whether every step must be a solver's answer, rather than a warm start that passes."""


@dataclass(frozen=True)
class MajorantStep(Step):
    touches: Callable[[], RampRisk]
    """The risk that the majorant touched, worked out afresh because it is large."""


@dataclass(frozen=True, eq=False)
class BsumRun:
    """Where BSUM ended from one start."""

    point: Iterate
    risk: RampRisk
    history: tuple[float, ...]
    anchors: tuple[Array, ...]
    """The rule at which each iteration's majorant touched the risk."""
    status: Status
    explicit_rows: int = 0
    is_sound: bool = True
    """False if the descent leads to λ = 0, where the risk ignores the rule."""
    steps: tuple[Step, ...] = ()
    """The models that were solved, each with the number of its iteration."""

    @property
    def objective(self) -> float:
        return self.risk.value + self.point.penalty

    @property
    def c(self) -> float:
        return self.risk.problem.ambiguity.c

    def after(self, earlier: "BsumRun") -> "BsumRun":
        """This run, with the record of `earlier` before its own.

        An iteration that only repeats the last one, to within a solver's rounding, replaces it.
        """
        kept = len(earlier.history)
        while (
            kept
            and self.history
            and 0 < self.history[0] - earlier.history[kept - 1] < _rounding(self)
        ):
            kept -= 1
        history, anchors = earlier.history[:kept], earlier.anchors[:kept]
        steps = tuple(step for step in earlier.steps if step.iteration < kept)
        steps += tuple(replace(step, iteration=kept + step.iteration) for step in self.steps)
        return replace(
            self,
            point=replace(self.point, steps=steps),
            history=history + self.history,
            anchors=anchors + self.anchors,
            steps=steps,
        )


def run_bsum(
    problem: RobustProblem,
    start: Iterate,
    engine: Engine,
    stopping: Stopping,
    rng: np.random.Generator,
) -> BsumRun:
    """Alternate the exact step in (η, λ) with a convex majorant, until neither descends."""
    run = BsumRun(start, RampRisk.at(problem, start.theta), (), (), Status.FEASIBLE)
    through_model = stopping.through_model or not engine.condense or engine.scope >= Scope.ROWS
    if engine.scope >= Scope.ROWS:
        check_loss_kept(engine.write(run.risk.majorant(), None))
    knots: list[Dual] | None = None
    for _ in range(stopping.iterations):
        # The last run starts where Newton steps have already led.
        is_fresh = stopping.through_model and not run.history
        if stopping.accelerate and knots is None and run.risk.is_sound and not is_fresh:
            run = _accelerate(run, engine, stopping)
        if not run.risk.is_resolvable:
            return replace(run, is_sound=False)
        anchor = replace(run.risk, dual=knots.pop()) if knots else run.risk
        step = _majorant_step(run, anchor, engine, through_model)
        descent = run.objective - step.objective
        rounding = _rounding(run) if through_model or engine.edits else 0.0
        if not step.risk.is_sound and descent > 0 and math.isfinite(descent):
            return replace(run, is_sound=False)
        # The first edited step is always taken, because the start may break an edit. A solver's
        # answer also replaces a warm start that it matches to within rounding.
        if descent > 0 or (anchor is run.risk and descent > -rounding):
            run = step
        if engine.clock.has_used():
            return _finish(run, engine, stopping, Status.TIME_LIMIT)
        # A majorant's step can be short far from the end, so Newton steps must be tried too.
        awaits_newton = is_fresh and stopping.accelerate and bool(run.history)
        if descent > max(stopping.tolerance, rounding) or awaits_newton:
            knots = None
            continue
        if knots is None:
            knots = _draw_knots(run.risk, rng)
        if not knots:
            return _finish(run, engine, stopping, Status.STATIONARY)
    return _finish(run, engine, stopping, Status.FEASIBLE)


def _rounding(run: BsumRun) -> float:
    """How far a solver's last digits can move the objective."""
    return 1e-9 * (1 + abs(run.risk.value))


def _finish(run: BsumRun, engine: Engine, stopping: Stopping, status: Status) -> BsumRun:
    """Take the last step through the model, so that the rule is a solver's checked answer."""
    if stopping.through_model and not run.explicit_rows and run.risk.is_sound:
        step = _majorant_step(run, run.risk, engine, through_model=True)
        assert step.point.answer is not None
        if step.point.answer.status is Status.TIME_LIMIT:
            status = Status.TIME_LIMIT
        if step.objective <= run.objective + _rounding(run) or run.point.answer is None:
            run = step
        else:  # a Newton step stands, and the majorant that touches the risk there has its prices
            answer = replace(run.point.answer, duals=step.point.answer.duals)
            run = replace(run, point=replace(run.point, answer=answer))
    return replace(run, point=replace(run.point, steps=run.steps), status=status)


def _majorant_step(run: BsumRun, anchor: RampRisk, engine: Engine, through_model: bool) -> BsumRun:
    majorant, explicit_rows = _rescaled(anchor.majorant(), anchor.margin), 0
    start = replace(run.point, penalty=run.point.penalty / majorant.unit)
    descent = None
    if engine.scope < Scope.ROWS:
        descent = warm_start(majorant, engine, start, relax=through_model)
    if through_model or descent is None or not (descent.converged or engine.clock.has_used()):
        fit = solve_convex(majorant, engine, descent or Iterate(start.theta))
        point, explicit_rows = fit.point, max(fit.explicit_rows, 1)
    else:
        point = descent.point
    point = replace(point, penalty=point.penalty * majorant.unit)
    risk = RampRisk.at(anchor.problem, point.theta, anchor.dual.eta)
    solved = point.steps if explicit_rows else ()
    touches = partial(_risk_with, anchor.problem, anchor.theta, anchor.dual)
    steps = tuple(
        MajorantStep(0, "majorant", x.rows, x.solver, x.objective, x.seconds, touches)
        for x in solved
    )
    history = (risk.value + point.penalty,)
    step = BsumRun(point, risk, history, (anchor.theta,), run.status, explicit_rows, steps=steps)
    return step.after(run)


def _risk_with(problem: RobustProblem, theta: Array, dual: Dual) -> RampRisk:
    return replace(RampRisk.at(problem, theta), dual=dual)


def _rescaled(majorant: ConvexProblem, margin: Array) -> ConvexProblem:
    """Weights and penalty shrunk together, if a large c has made the weights large."""
    unit, folded = float(majorant.weights @ HALF_RAMP.value(1 - margin)), majorant.folded
    if unit <= 100 or folded is None:
        return majorant
    unit /= 100
    return replace(
        majorant,
        weights=majorant.weights / unit,
        penalty=Penalty(majorant.penalty.ridge / unit, majorant.penalty.lasso),
        folded=Quadratic(folded.center, folded.constant / unit, folded.gradient / unit),
        unit=unit,
    )


def _draw_knots(risk: RampRisk, rng: np.random.Generator) -> list[Dual]:
    """Algorithm 2: at k = ∞ the best η is one of many knots, and a near-best one may lead on."""
    ambiguity = risk.problem.ambiguity
    if math.isfinite(ambiguity.k) or not ambiguity.has_shift or not risk.is_sound:
        return []
    knots = risk.near_optimal_knots(_KNOT_SLACK)
    return [knots[j] for j in rng.permutation(len(knots))[:_KNOT_DRAWS]]


@dataclass(frozen=True, eq=False)
class _Smooth:
    """The risk as Newton descent sees it: walled off at λ = 0, with its Hessian made convex."""

    risk: RampRisk

    @cached_property
    def value(self) -> float:
        return self.risk.value if self.risk.is_sound else math.inf

    def derivatives(self) -> tuple[Array, Array]:
        gradient, hessian = self.risk.derivatives()
        eigenvalues, vectors = np.linalg.eigh(hessian)
        return gradient, (vectors * np.abs(eigenvalues)) @ vectors.T


def _accelerate(run: BsumRun, engine: Engine, stopping: Stopping) -> BsumRun:
    """Descend on the risk itself. Majorants alone can need hundreds of iterations."""
    problem, latest = run.risk.problem, [run.risk]

    def evaluate(theta: Array) -> _Smooth:
        latest[0] = RampRisk.at(problem, theta, latest[0].dual.eta)
        return _Smooth(latest[0])

    if engine.scope >= Scope.ROWS:
        return run
    descent = descend(
        evaluate,
        newton_step(run.risk.majorant(), engine, relax=False),
        run.point,
        tolerance=max(stopping.tolerance / 100, 1e-10 if engine.edits else 0.0),
        damping=0.1,
        local=_Smooth(run.risk),
        must_stop=engine.clock.has_used,
    )
    if descent.point is run.point:
        return run
    return replace(run, point=descent.point, risk=descent.local.risk, explicit_rows=0)
