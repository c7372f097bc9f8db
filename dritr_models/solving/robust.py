"""The search for a DR-ITR: several starts, continuation in c, and the choice of the penalty."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.design import Design
from dritr_models.core.problems import RobustProblem, conjugate
from dritr_models.core.progress import progress
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.core.solution import Status
from dritr_models.solving.bsum import Effort, Run, run_bsum
from dritr_models.solving.engine import Engine, Point

ROUGH = Effort(tolerance=1e-5, iterations=30)
"""Enough to compare starts, penalties and radii."""
_RADIUS_STEP = 1.6


@dataclass(frozen=True, eq=False)
class Search:
    """Runs BSUM under one engine and one stream of random numbers."""

    engine: Engine
    rng: np.random.Generator
    effort: Effort = ROUGH

    def run(self, problem: RobustProblem, start: Point | Run | Array) -> Run:
        """BSUM from `start`, which may be a run on other rows or with another penalty."""
        start = start.point if isinstance(start, Run) else start
        theta = start.theta if isinstance(start, Point) else start
        point = Point(theta) if self.engine.edits else Point(theta, problem.penalty.value(theta))
        return run_bsum(problem, point, self.engine, self.effort, self.rng)

    def standard(self, problem: RobustProblem) -> Run:
        """The best standard ITR (c = 1) from several starts."""
        problem = problem.tuned(c=1.0)
        best = self._best(problem, _starts(problem))
        if best.point.answer is not None and best.point.answer.model_class.startswith("MI"):
            # Whole points have a size of their own, and too small a start rounds to 0.
            best = self._best(
                problem, [size * _fitted_start(problem) for size in (4, 16, 64)], best
            )
        return best

    def robust(self, problem: RobustProblem, standard: Run | None = None) -> Run:
        """The best sound run at the problem's c or, failing that, at the largest c with one."""
        standard = standard or self.standard(problem)
        if problem.c == 1:
            return standard
        continued = self.continue_to(problem.c, standard)
        starts = [standard.point.theta] * (problem.c > _RADIUS_STEP) + [_tail_start(problem)]
        if continued.risk.problem.c == problem.c:
            return self._best(problem, starts, continued)
        # Another start may be sound at c only because it is stuck in a far worse local minimum.
        best, widened = self._best(problem, starts), 1.01 * continued.point.theta
        rival = RampRisk.at(problem, widened).value + continued.point.penalty
        return best if best.is_sound and best.objective < rival else continued

    def continue_to(self, c: float, run: Run) -> Run:
        """Raise the radius in steps from that of `run`, and return the last sound run."""
        step = math.log(_RADIUS_STEP)
        while (now := run.risk.problem.c) < c and step > 0.02 and not self.engine.clock.has_used():
            following = min(now * math.exp(step), c)
            attempt = self.run(run.risk.problem.tuned(c=following), run)
            if attempt.is_sound:
                run = attempt
            else:
                step = math.log(following / now) / 2
        return run

    def transfer(self, run: Run, problem: RobustProblem) -> Run:
        """Carry a run on a sample over to all rows."""
        attempt = self.run(problem.tuned(c=run.risk.problem.c), run)
        if not attempt.is_sound:
            attempt = self.run(problem.tuned(c=1.0), run)
        return self.continue_to(problem.c, attempt)

    def finish(self, run: Run, effort: Effort) -> Run:
        """Converge from `run`, ending on a solver's answer. Lower c while that leads to λ = 0."""
        problem, effort = run.risk.problem, replace(effort, through_model=True)
        while True:
            final = run_bsum(problem, run.point, self.engine, effort, self.rng)
            if final.is_sound and final.risk.is_sound:
                break
            problem = problem.tuned(c=problem.c**0.8 if problem.c > 1.05 else 1.0)
        if problem is not run.risk.problem:
            return final
        return final.after(run)

    def _best(
        self, problem: RobustProblem, starts: Sequence[Array], best: Run | None = None
    ) -> Run:
        for start in starts:
            if best is not None and self.engine.clock.has_used():
                return replace(best, status=Status.TIME_LIMIT)
            run = self.run(problem, start)
            # A later start must be clearly better, or rounding would decide between equals.
            if best is None or (run.is_sound, best.objective) > (
                best.is_sound,
                run.objective + 1e-7,
            ):
                best = run
        assert best is not None
        return best


def penalty_path(problem: RobustProblem, alphas: Sequence[float], search: Search) -> Iterator[Run]:
    """A run for each penalty in rising order, each started from the one before."""
    run = None
    for alpha in alphas:
        tuned = problem.tuned(alpha=alpha)
        attempt = search.run(tuned, run) if run and run.risk.problem.c == problem.c else None
        if attempt is None or not attempt.is_sound:
            attempt = search.continue_to(
                problem.c, search.run(tuned.tuned(c=1), _fitted_start(tuned))
            )
        yield (run := attempt)


def cross_validate_alpha(
    problem: RobustProblem, folds: Index, alphas: Sequence[float], search: Search
) -> tuple[float, Array]:
    """The penalty whose held-out decisions have the smallest worst-case loss, and each one's loss.

    `folds` follows the problem's rows. Time may cut the folds short; the rest are then left out.
    """
    margins, seen = np.zeros((len(alphas), len(folds))), np.zeros(len(folds), dtype=bool)
    for fold in progress(np.unique(folds), "Choosing alpha"):
        held = folds == fold
        path = penalty_path(problem.take(np.flatnonzero(~held)), alphas, search)
        thetas = np.array([run.point.theta for run in path])
        margins[:, held] = thetas @ problem.signed[held].T
        seen |= held
        if search.engine.clock.has_used(0.4):
            break
    scored = problem.take(np.flatnonzero(seen))
    worst = np.array([decision_risk(scored, margin[seen]) for margin in margins])
    mean = np.array([decision_risk(scored.tuned(c=1), margin[seen]) for margin in margins])
    # At a large c one row can set the worst case for every penalty; the mean then decides.
    best = np.lexsort((-np.asarray(alphas), mean.round(9), worst.round(9)))[0]
    return float(alphas[best]), worst


def _starts(problem: RobustProblem) -> list[Array]:
    """The least-squares rule, the same rule through the centre, and the better constant rule."""
    fitted = _fitted_start(problem)
    constant = np.zeros_like(fitted)
    constant[0] = 1.0 if problem.weights @ problem.effect > 0 else -1.0
    return [fitted, np.append(0.0, fitted[1:]), constant]


def _tail_start(problem: RobustProblem) -> Array:
    """The least-squares rule for the rows with most at stake, which a large c cares about."""
    emphasis = (problem.stakes / (problem.stakes[-1] or 1.0)) ** min(conjugate(problem.k), 3)
    for boost in (1.0, 2.0, 4.0, 16.0):
        start = boost * _fitted_start(problem, emphasis)
        if RampRisk.at(problem, start).is_sound:
            break
    return start


def _fitted_start(problem: RobustProblem, emphasis: Array | float = 1.0) -> Array:
    """The ridge regression of the effect on the features, scaled so that scores are about ±1."""
    weights = problem.weights * (emphasis + 1e-3)
    weights /= weights.sum()
    gram = Design.dense(problem.signed).gram(weights)
    shrunk = gram + np.diag(problem.penalty.ridge / 2 + 1e-3)
    theta = np.linalg.solve(shrunk, (weights * problem.stakes) @ problem.signed)
    return theta / (math.sqrt(max(theta @ gram @ theta, 0.0)) or 1.0)
