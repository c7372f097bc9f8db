"""Finding the neighbourhood of a convex problem's optimum, so that most rows can be folded."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.folding import Curvature, Pieces
from dritr_models.algorithms.newton import Descent, descend
from dritr_models.algorithms.steps import newton_step
from dritr_models.core.arrays import Array, Index, sample_rows
from dritr_models.core.problems import ConvexProblem, Quadratic

_SHRINK = 5.0
_ROWS_PER_COEFFICIENT = 2
"""Smoothing stops when this many rows per coefficient are left on the rounded kink."""


def warm_start(
    problem: ConvexProblem, engine: Engine, start: Iterate | None = None, *, relax: bool = True
) -> Descent[Pieces]:
    """Descend from `start`, or from the optimum of a subsample. A sharp loss is smoothed."""
    if problem.loss.is_sharp:
        return _sharpen(problem, engine, *_rough_start(problem, engine, start))
    start = start or _rough_start(problem, engine, None)[0]
    return refine(problem, engine, start, Curvature(problem), relax=relax)


def refine(
    problem: ConvexProblem,
    engine: Engine,
    start: Iterate,
    curvature: Curvature,
    *,
    rounding: float = 0.0,
    local: Pieces | None = None,
    tolerance: float = 1e-13,
    relax: bool = True,
) -> Descent[Pieces]:
    """Newton descent on a soft loss: the problem's own, or its sharp one with `rounding`."""
    return descend(
        partial(Pieces.at, problem, curvature, rounding=rounding),
        newton_step(problem, engine, relax=relax),
        start,
        tolerance=max(tolerance, 1e-10) if engine.edits and not rounding else tolerance,
        damping=1e-4,
        rebounds=0 if curvature.is_even else 8,
        local=local,
        must_stop=engine.clock.has_used,
    )


def subsample(problem: ConvexProblem) -> ConvexProblem | None:
    """A few rows that stand for a large problem, with the most influential all among them."""
    count, width = len(problem.rows), problem.design.width
    size = int(max(0.3 * count ** (2 / 3) * math.sqrt(width), 40 * width, 1000))
    if count < 4 * size or problem.loss.is_quadratic:
        return None
    # A soft loss recovers in a step or two from a category that the sample lacks.
    influence = problem.weights * (problem.design.leverage if problem.loss.is_sharp else 1.0)
    heavy = influence > 4 * influence.mean()
    drawn = sample_rows(count, size)
    light = drawn[~heavy[drawn]]
    chosen = np.flatnonzero(heavy)
    chosen = chosen[sample_rows(len(chosen), size)]
    sample = problem.take(np.concatenate([light, chosen]))
    represents = [count / size, np.count_nonzero(heavy) / max(len(chosen), 1)]
    return replace(
        sample, weights=sample.weights * np.repeat(represents, [len(light), len(chosen)])
    )


def _rough_start(
    problem: ConvexProblem, engine: Engine, start: Iterate | None
) -> tuple[Iterate, float]:
    """A first point, and a softness whose rounded stretch is about as wide as its error."""
    width, sample = problem.design.width, subsample(problem)
    start = start or Iterate(np.zeros(width))
    if not problem.loss.is_sharp:
        return (warm_start(sample, engine, start).point if sample else start), 0.0
    rows = sample or problem
    spread = np.abs(rows.residual(start.theta))
    softness = 2 * float(np.median(spread) or spread.mean() or 1.0)
    if sample is None:
        return start, softness
    rough = _sharpen(sample, engine, start, softness, 3 * math.sqrt(width * len(sample.rows)))
    return rough.point, rough.local.rounding


def _sharpen(
    problem: ConvexProblem,
    engine: Engine,
    start: Iterate,
    softness: float,
    enough: float | None = None,
    finest: float | None = None,
) -> Descent[Pieces]:
    """Follow the smoothed optimum as the softness shrinks, until `enough` rows are curved."""
    count, curvature = len(problem.rows), Curvature(problem)
    enough = enough or _ROWS_PER_COEFFICIENT * problem.design.width
    # An edited step has only a solver's precision.
    finest = finest or max((1e-4 if engine.edits else 1e-7) * softness, 1e-9)
    row_weight, local, may_narrow, before = float(problem.weights.mean()), None, True, count + 1
    while True:
        local = local or Pieces.at(problem, curvature, start.theta, softness)
        step = partial(refine, problem, engine, curvature=curvature, rounding=softness)
        scale = row_weight * softness * max(np.count_nonzero(local.curved), enough)
        descent = step(start=start, local=local, tolerance=3e-4 * scale)
        curved = int(np.count_nonzero(descent.local.curved))
        if curved <= enough or softness <= finest or engine.clock.has_used():
            precision = max(1e-6 * row_weight * softness, 1e-14)
            descent = step(start=descent.point, local=descent.local, tolerance=precision)
            return _balance(engine, descent) if softness <= finest else descent
        # Rows that are tied on a kink never leave it, and the path is then straight.
        are_tied = abs(before - curved) <= min(4 * enough, curved / 20)
        shrink = _SHRINK**3 if are_tied else min(_SHRINK, 1.5 * curved / enough)
        softness, before = max(softness / shrink, finest), curved
        if may_narrow and count > 2000 and 4 * curved < count:
            narrowed = _narrow(engine, descent, softness, enough, finest)
            if narrowed is not None:
                return narrowed
            may_narrow = False
        start, local = _predict(engine, descent, softness)


def _predict(engine: Engine, descent: Descent[Pieces], softness: float) -> tuple[Iterate, Pieces]:
    """Step along the path, assuming that the same rows stay curved at the new softness."""
    old = descent.local
    problem = old.problem
    stay = Pieces.at(problem, old.curvature, old.theta, softness)
    curved, ratio = np.flatnonzero(old.curved), old.rounding / softness
    sharp = problem.loss
    middle = np.sign(old.slope[curved]) / 2 if sharp.dead_zone else (sharp.lower + sharp.upper) / 2
    extra = problem.weights[curved] * (old.slope[curved] - middle) * (ratio - 1)
    gradient, hessian = old.derivatives()
    gradient = gradient - extra @ problem.design.rows(curved)
    point = _undamped_step(engine, old, gradient, ratio * hessian)
    moved = Pieces.at(problem, old.curvature, point.theta, softness)
    if moved.value + point.penalty < stay.value + descent.point.penalty:
        return point, moved
    return descent.point, stay


def _balance(engine: Engine, descent: Descent[Pieces]) -> Descent[Pieces]:
    """Balance the slopes of tied rows, by a step whose gain is too small for a descent test."""
    old = descent.local
    point = _undamped_step(engine, old, *old.derivatives())
    new = Pieces.at(old.problem, old.curvature, point.theta, old.rounding)
    is_no_worse = new.value + point.penalty <= old.value + descent.point.penalty + 1e-12
    return Descent(point, new, descent.converged) if is_no_worse else descent


def _undamped_step(engine: Engine, at: Pieces, gradient: Array, hessian: Array) -> Iterate:
    ridge = (1e-9 * hessian.trace() / len(gradient) + 1e-6) * np.eye(len(gradient))
    model = Quadratic(at.theta, 0.0, gradient, hessian + ridge)
    return newton_step(at.problem, engine, relax=True)(model)


def _narrow(
    engine: Engine, descent: Descent[Pieces], softness: float, enough: float, finest: float
) -> Descent[Pieces] | None:
    """Go on with the rows near a kink alone. None if many of the others then cross one."""
    old = descent.local
    problem, curved = old.problem, int(np.count_nonzero(old.curved))
    is_near = old.curved.copy()
    if curved < 100 * enough:
        is_near[nearest(old.distance(), curved + int(4 * enough))] = True
    for _ in range(3):
        near = np.flatnonzero(is_near)
        inner = _sharpen(old.fold(near), engine, descent.point, softness, enough, finest)
        whole = Pieces.at(problem, old.curvature, inner.point.theta, inner.local.rounding)
        crossed = (whole.slope != old.slope) & ~is_near
        if not crossed.any():
            return replace(inner, local=whole)
        if np.count_nonzero(crossed) > len(near):
            break
        is_near |= crossed
    return None


def nearest(distance: Array, count: int) -> Index:
    """The `count` rows with the smallest distance, in no order."""
    if count >= len(distance):
        return np.arange(len(distance))
    sample = distance[sample_rows(len(distance), 4000)]
    rank = min(int(2 * count * len(sample) / len(distance)) + 8, len(sample) - 1)
    # A cut-off from a sample spares a partition of every row.
    close = np.flatnonzero(distance <= np.partition(sample, rank)[rank])
    if len(close) <= count:
        close = np.arange(len(distance))
    return close[np.argpartition(distance[close], count)[:count]]
