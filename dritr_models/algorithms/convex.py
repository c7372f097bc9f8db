"""Solving a convex problem: warm start, condense, solve, verify, and widen if need be."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from dritr_models.algorithms.branching import Searched, search_integers
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.folding import Curvature, Pieces
from dritr_models.algorithms.newton import Descent
from dritr_models.algorithms.warm_start import nearest, refine, subsample, warm_start
from dritr_models.backends.catalogue import choose_solver
from dritr_models.backends.matrix import read_model
from dritr_models.core.arrays import Array, Index, weighted_quantile
from dritr_models.core.errors import UnboundedError
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem
from dritr_models.core.solution import Status, Step
from dritr_models.formulations.editing import Scope

_FOLDING_ERROR = 1e-10
"""The error that folding may leave, relative to the objective."""
_HUBER_EFFICIENCY, _NORMAL_MAD = 1.345, 0.6745
_COLLAPSED = 1e-7
"""A δ this small, in robust SDs of the outcome, is a solver's rounding."""
_WHOLE_PRECISION, _MOST_WHOLE_MODELS = 1e-5, 30
"""A solver gives residuals to about this share of δ, and each round costs a full model."""


@dataclass(frozen=True, eq=False)
class ConvexFit:
    """A model's answer, checked against all rows."""

    point: Iterate
    objective: float
    """Over all rows, with the penalty, and before the problem's `unit`."""
    explicit_rows: int
    history: tuple[float, ...]
    """The best objective after each model that was solved."""


def solve_convex(
    problem: ConvexProblem, engine: Engine, start: Iterate | Descent[Pieces] | None = None
) -> ConvexFit:
    """The optimum of `problem` under the engine's edits, as a solver's answer to its model."""
    steps: list[Step] = []
    fit = _solve_widening(problem, engine, start, steps)
    numbered = tuple(replace(step, iteration=j) for j, step in enumerate(steps))
    return replace(fit, point=replace(fit.point, steps=numbered))


def _solve_widening(
    problem: ConvexProblem,
    engine: Engine,
    start: Iterate | Descent[Pieces] | None,
    steps: list[Step],
) -> ConvexFit:
    if not isinstance(start, Descent):
        start = warm_start(problem, engine.up_to(Scope.SCORES), start)
    if not engine.condense or engine.scope > Scope.RULE:
        return _solve_whole(problem, engine, start.point, steps)
    pieces = start.local
    explicit = _near_rows(pieces)
    best: ConvexFit | None = None
    searched: Searched | None = None
    history: tuple[float, ...] = ()
    while len(explicit) < 0.7 * len(problem.rows):
        condensed = pieces.fold(explicit)
        model = engine.write(condensed, pieces.theta)
        form = read_model(model, len(problem.rows) / problem.unit)
        # Folded lines lie below the loss, but folded parabolas need not. Only a convex model can
        # then be trusted to have no better optimum further away; integers are searched first.
        if not (form.is_convex or problem.loss.is_sharp or problem.loss.is_quadratic or searched):
            if form.model_class != "MIQP":
                break
            choose_solver(engine.solver, "MIQP")  # refuse before the search, not after it
            searched = search_integers(pieces, engine)
            pieces, explicit = searched.local, _near_rows(searched.local)
            continue
        try:
            point = engine.solve(model, searched.hold(form) if searched else form)
        except UnboundedError:
            if problem.loss.is_quadratic:
                raise
            explicit = np.union1d(explicit, _near_rows(pieces, 2 * len(explicit)))
            continue
        reached = Pieces.at(problem, pieces.curvature, point.theta)
        strays, errors = pieces.strays(explicit, reached)
        fit = ConvexFit(point, reached.value + point.penalty, len(explicit), ())
        best = fit if best is None or fit.objective < best.objective else best
        history += (best.objective,)
        steps += [replace(step, objective=problem.unit * best.objective) for step in point.steps]
        if searched and not searched.converged:
            return _out_of_time(best, history)
        if errors.sum() <= _FOLDING_ERROR * max(abs(fit.objective), 1e-3):
            return replace(fit, history=history)
        if engine.clock.has_used():
            return _out_of_time(best, history)
        room = len(problem.rows) if form.integer.any() and len(history) > 2 else len(explicit) + 10
        worst = strays[np.argsort(-errors)[:room]]
        explicit = np.union1d(explicit, worst)
        if len(strays) > room:
            explicit = np.union1d(explicit, _near_rows(pieces, len(explicit)))
    return _solve_whole(problem, engine, best.point if best else start.point, steps)


def _near_rows(pieces: Pieces, at_least: int = 0) -> Index:
    """The rows nearest a kink."""
    problem = pieces.problem
    if problem.loss.is_quadratic:
        return np.empty(0, dtype=np.intp)
    if not problem.loss.is_sharp:
        distance = pieces.distance()
        distance[problem.weights == 0] = np.inf
        if not pieces.curvature.is_even:  # solvers are more accurate with very heavy rows folded
            distance[problem.weights > 1.0] = np.inf
        return nearest(distance, max(at_least, 10))
    wanted, distance = max(at_least, 3 * problem.design.width + 10), pieces.distance()
    if np.count_nonzero(pieces.curved) <= 3 * problem.design.width + 10:
        return nearest(distance, wanted)
    is_tied = distance <= 30 * pieces.rounding
    untied = nearest(np.where(is_tied, np.inf, distance), wanted)
    return np.union1d(untied, _pinning_rows(pieces, np.flatnonzero(is_tied), wanted))


def _pinning_rows(pieces: Pieces, tied: Index, wanted: int) -> Index:
    """A few of the many rows that are tied on a kink, which pin every direction that all do."""
    problem = pieces.problem
    drawn = np.random.default_rng(0).choice(tied, min(len(tied), 20 * wanted), replace=False)
    rare = tied[nearest(-pieces.influence(tied), wanted // 2)]
    pool = np.union1d(drawn, rare)
    # A row pins its direction as firmly as its slope can still move either way.
    slope, loss = pieces.slope[pool], problem.loss
    room = np.minimum(loss.upper - slope, slope - loss.lower) * problem.weights[pool]
    spanning = linalg.qr(problem.design.rows(pool).T * room, mode="r", pivoting=True)[1]
    chosen = [drawn[: wanted // 2], rare, pool[spanning[: problem.design.width]]]
    return np.unique(np.concatenate(chosen))


def _solve_whole(
    problem: ConvexProblem, engine: Engine, start: Iterate, steps: list[Step]
) -> ConvexFit:
    point = engine.solve(engine.write(problem, start.theta))
    steps += point.steps
    objective = problem.fit_value(point.theta) + point.penalty
    return ConvexFit(point, objective, len(problem.rows), (objective,))


def _out_of_time(best: ConvexFit, history: tuple[float, ...]) -> ConvexFit:
    assert best.point.answer is not None
    answer = replace(best.point.answer, status=Status.TIME_LIMIT, bound=None)
    return replace(best, point=replace(best.point, answer=answer), history=history)


def tune_huber(
    problem: ConvexProblem, engine: Engine, precision: float = 1e-7
) -> tuple[float, Descent[Pieces]] | None:
    """The fixed point of ``δ = 1.345 * median(abs(residual)) / 0.6745``, and the fit there.

    This is the rule of R's ``MASS::rlm``. The δ of `problem` is ignored. None if δ collapses
    toward zero, as it can when half of the outcomes are equal.
    """
    if engine.scope > Scope.SCORES:
        return _tune_whole(problem, engine)
    sample, curvature = subsample(problem), Curvature(problem)
    rough = tune_huber(sample, engine, precision=1e-2) if sample else None
    first = Loss.squared() if rough is None else Loss.huber(rough[0])
    start = Iterate(np.zeros(problem.design.width)) if rough is None else rough[1].point
    descent = refine(replace(problem, loss=first), engine, start, curvature, tolerance=1e-6)
    deltas: list[float] = []
    for _ in range(200):
        delta = _delta_of(problem, descent.local.residual)
        if delta < _COLLAPSED:
            return None
        if deltas and abs(delta - deltas[-1]) <= precision * delta:
            return deltas[-1], descent
        deltas.append(delta)
        problem, tolerance = replace(problem, loss=Loss.huber(delta)), (precision * delta) ** 2
        descent = refine(problem, engine, descent.point, curvature, tolerance=tolerance)
    still_falling = deltas[-1] < 0.99 * deltas[-20]
    return None if still_falling else (deltas[-1], descent)


def _tune_whole(problem: ConvexProblem, engine: Engine) -> tuple[float, Descent[Pieces]] | None:
    """The same fixed point under edits of the loss or its rows, which only a full model holds."""
    if (tuned := tune_huber(problem, engine.up_to(Scope.SCORES))) is None:
        return None
    following, point = tuned[0], tuned[1].point
    for _ in range(_MOST_WHOLE_MODELS):
        delta, problem = following, replace(problem, loss=Loss.huber(following))
        point = engine.solve(engine.write(problem, point.theta))
        following = _delta_of(problem, problem.residual(point.theta))
        if following < _COLLAPSED:
            return None
        if abs(following - delta) <= _WHOLE_PRECISION * delta or engine.clock.has_used():
            break
    return delta, Descent(point, Pieces.at(problem, Curvature(problem), point.theta), True)


def _delta_of(problem: ConvexProblem, residual: Array) -> float:
    weights = problem.weights if np.ptp(problem.weights) else None
    return _HUBER_EFFICIENCY * (weighted_quantile(np.abs(residual), 0.5, weights) / _NORMAL_MAD)
