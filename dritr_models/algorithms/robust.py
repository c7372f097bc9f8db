"""The search for a DR-ITR: several starts, continuation in c, and the choice of the penalty."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dritr_models.algorithms.bsum import BsumRun, Stopping, run_bsum
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.core.arrays import Array, Index
from dritr_models.core.problems import RobustProblem
from dritr_models.core.progress import progress
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.core.solution import Status
from dritr_models.core.space import RuleSpace

ROUGH = Stopping(tolerance=1e-5, iterations=30)
"""Enough to compare starts, penalties and radii."""
_RADIUS_STEP = 1.6
_ROUNDING_SLOPE = 1e-5
_CLEAR = 1e-7
"""Two runs whose objectives differ by less are equally good."""


@dataclass(frozen=True, eq=False)
class Search:
    """Runs BSUM under one engine and one stream of random numbers."""

    engine: Engine
    rng: np.random.Generator
    stopping: Stopping = ROUGH

    def run(self, problem: RobustProblem, start: Iterate | BsumRun | Array) -> BsumRun:
        """BSUM from `start`, which may be a run on other rows or with another penalty."""
        start = start.point if isinstance(start, BsumRun) else start
        theta = start.theta if isinstance(start, Iterate) else start
        point = (
            Iterate(theta) if self.engine.edits else Iterate(theta, problem.penalty.value(theta))
        )
        return run_bsum(problem, point, self.engine, self.stopping, self.rng)

    def standard(self, problem: RobustProblem) -> BsumRun:
        """The best standard ITR (c = 1) from several starts."""
        problem = problem.tuned(c=1.0)
        best = self._best(problem, _starts(problem))
        if best.point.answer is not None and best.point.answer.model_class.startswith("MI"):
            # Whole points have a size of their own, and too small a start rounds to 0.
            best = self._best(
                problem, [size * _fitted_start(problem) for size in (4, 16, 64)], best
            )
        return best

    def robust(self, problem: RobustProblem) -> BsumRun:
        """The best sound run at the problem's c or, failing that, at the largest c with one."""
        standard, c = self.standard(problem), problem.ambiguity.c
        if not problem.ambiguity.has_shift:
            return standard
        continued, starts = self.continue_to(c, standard), [_tail_start(problem)]
        if c > _RADIUS_STEP:
            starts.insert(0, standard.point.theta)
        if continued.c == c:
            return self._best(problem, starts, continued)
        # Another start may be sound at c only because it is stuck in a far worse local minimum.
        best, widened = self._best(problem, starts), 1.01 * continued.point.theta
        rival = RampRisk.at(problem, widened).value + continued.point.penalty
        return best if best.is_sound and best.objective < rival else continued

    def continue_to(self, c: float, run: BsumRun) -> BsumRun:
        """Raise the radius in steps from that of `run`, and return the last sound run."""
        step = math.log(_RADIUS_STEP)
        while (now := run.c) < c and step > 0.02 and not self.engine.clock.has_used():
            following = min(now * math.exp(step), c)
            attempt = self.run(run.risk.problem.tuned(c=following), run)
            if attempt.is_sound:
                run = attempt
            else:
                step = math.log(following / now) / 2
        return run

    def transfer(self, run: BsumRun, problem: RobustProblem) -> BsumRun:
        """Carry a run on a sample over to all rows."""
        attempt = self.run(problem.tuned(c=run.c), run)
        if not attempt.is_sound:
            attempt = self.run(problem.tuned(c=1.0), run)
        return self.continue_to(problem.ambiguity.c, attempt)

    def finish(self, run: BsumRun, stopping: Stopping) -> BsumRun:
        """The run that gives the rule: each of its iterations is a model for the user's solver.

        It retraces `run` from its first majorant, and converges. Failing that it starts where `run`
        ended, and lowers c while that leads to λ = 0.
        """
        problem, stopping = run.risk.problem, replace(stopping, through_model=True)
        is_modelled = len({step.iteration for step in run.steps}) == len(run.history)
        # Under edits, retracing would repeat searches over integers for no better rule.
        retraces = not (is_modelled or (self.engine.edits and stopping.accelerate))
        if retraces and run.is_sound and self.engine.clock.limit is None:
            final = replace(self, stopping=stopping).run(problem, run.anchors[0])
            if final.is_sound and final.risk.is_sound and final.objective < run.objective + _CLEAR:
                return final
        while True:
            final = run_bsum(problem, run.point, self.engine, stopping, self.rng)
            if final.is_sound and final.risk.is_sound:
                break
            problem = problem.tuned(c=final.c**0.8 if final.c > 1.05 else 1.0)
        return final.after(run) if is_modelled and problem is run.risk.problem else final

    def _best(
        self, problem: RobustProblem, starts: Sequence[Array], best: BsumRun | None = None
    ) -> BsumRun:
        for start in starts:
            if best is not None and self.engine.clock.has_used():
                return replace(best, status=Status.TIME_LIMIT)
            run = self.run(problem, start)
            # A later start must be clearly better, or rounding would decide between equals.
            if best is None or (run.is_sound, best.objective) > (
                best.is_sound,
                run.objective + _CLEAR,
            ):
                best = run
        assert best is not None
        return best


def is_flat(point: Iterate, space: RuleSpace) -> bool:
    """Whether the rule's slopes are no more than a solver's last digits."""
    return bool(np.abs(point.theta[space.slopes]).max(initial=0) < _ROUNDING_SLOPE)


def penalty_path(
    problem: RobustProblem, alphas: Sequence[float], search: Search
) -> Iterator[BsumRun]:
    """A run for each penalty in rising order, each started from the one before."""
    run = None
    for alpha in alphas:
        tuned = problem.tuned(alpha=alpha)
        attempt = search.run(tuned, run) if run and run.c == problem.ambiguity.c else None
        if attempt is None or not attempt.is_sound:
            attempt = search.continue_to(
                problem.ambiguity.c, search.run(tuned.tuned(c=1), _fitted_start(tuned))
            )
        yield (run := attempt)


def cross_validate_alpha(
    problem: RobustProblem,
    folds: Index,
    alphas: Sequence[float],
    search: Search,
    rule_of: Callable[[BsumRun], Array] | None = None,
) -> tuple[float, Array]:
    """The penalty whose held-out decisions have the smallest worst-case loss, and each one's loss.

    `folds` follows the problem's rows. Time may cut the folds short; the rest are then left out.
    `rule_of` takes each run on to the rule that is judged.
    """
    decisions = np.zeros((len(alphas), len(folds)), dtype=np.intp)
    seen = np.zeros(len(folds), dtype=bool)
    for fold in progress(np.unique(folds), "Choosing alpha"):
        held = folds == fold
        path = penalty_path(problem.take(np.flatnonzero(~held)), alphas, search)
        rules = (rule_of(run) if rule_of else run.point.theta for run in path)
        decisions[:, held] = [problem.decide(theta)[held] for theta in rules]
        seen |= held
        if search.engine.clock.has_used(0.4):
            break
    scored = problem.take(np.flatnonzero(seen))
    worst = np.array([decision_risk(scored, arms[seen]) for arms in decisions])
    mean = np.array([decision_risk(scored.tuned(c=1), arms[seen]) for arms in decisions])
    # At a large c one row can set the worst case for every penalty; the mean then decides.
    best = np.lexsort((-np.asarray(alphas), mean.round(9), worst.round(9)))[0]
    return float(alphas[best]), worst


def _starts(problem: RobustProblem) -> list[Array]:
    """The least-squares rule, the same rule through the centre, and the best constant rule."""
    space, fitted = problem.space, _fitted_start(problem)
    centred, constant = np.zeros_like(fitted), np.zeros((len(space.arms), space.size))
    centred[space.slopes] = fitted[space.slopes]
    constant[np.argmin(problem.weights @ problem.losses), 0] = 1.0
    return [fitted, centred, space.from_arms(constant)]


def _tail_start(problem: RobustProblem) -> Array:
    """The least-squares rule for the patients with most at stake, whom a large c cares about."""
    lead = -problem.pairs.losses[0]  # of the best arm over the second
    emphasis = (lead / (lead.max() or 1.0)) ** min(problem.ambiguity.power, 3)
    for boost in (1.0, 2.0, 4.0, 16.0):
        start = boost * _fitted_start(problem, emphasis)
        if RampRisk.at(problem, start).is_sound:
            break
    return start


def _fitted_start(problem: RobustProblem, emphasis: Array | float = 1.0) -> Array:
    """The ridge regression of the stakes, scaled so that the best arm leads by about ±1."""
    pairs, shares = problem.pairs, problem.weights * (emphasis + 1e-3)
    shares /= shares.sum()
    weights = pairs.for_each(shares)
    shrunk = pairs.signed.gram(weights) + np.diag(problem.penalty.ridge / 2 + 1e-3)
    theta = np.linalg.solve(shrunk, pairs.signed.weighted_sum(weights * pairs.stakes)).astype(float)
    lead = pairs.signed.times(theta)[: len(shares)]
    return theta / (math.sqrt(shares @ lead**2) or 1.0)
