"""The search for a declared set's rule.

Where only a model states the set, the search finds a worst case, answers it, and repeats. The rule
answers every mixture of the worst cases found so far, since answering the last alone cycles.
"""

from dataclasses import replace

import numpy as np

from dritr_models.algorithms.bsum import BsumRun
from dritr_models.algorithms.population import WrittenSet
from dritr_models.algorithms.robust import Search
from dritr_models.core.arrays import Array
from dritr_models.core.errors import TimeLimitError
from dritr_models.core.losses import ramp
from dritr_models.core.populations import Populations
from dritr_models.core.problems import RobustProblem
from dritr_models.core.risk import RampRisk
from dritr_models.core.solution import Status

_ROUNDS = 60
_CLOSE = 2e-3
"""The search ends when the set's worst case is this near the found ones', in mean stakes."""
_SMOOTH_ALPHA = 0.1
"""A penalty under which the risk has few local minima."""
_CLEARLY_BETTER = 1e-7


def best_run(problem: RobustProblem, search: Search) -> BsumRun:
    """The best of the usual starts, and of a run that sharpens a smoother rule by steps."""
    best = search.robust(problem)
    if problem.alpha >= _SMOOTH_ALPHA or search.engine.clock.has_used():
        return best
    run = search.robust(problem.tuned(alpha=_SMOOTH_ALPHA))
    for alpha in (_SMOOTH_ALPHA / 3, _SMOOTH_ALPHA / 10, _SMOOTH_ALPHA / 30):
        if alpha > problem.alpha:
            run = search.run(problem.tuned(alpha=alpha), run)
    run = search.run(problem, run)
    return run if run.objective < best.objective - _CLEARLY_BETTER else best


def alternate(problem: RobustProblem, written: WrittenSet, search: Search) -> BsumRun:
    """A run whose problem holds the worst cases found. It starts from any that `problem` has.

    `written` has the rows in the trial's order.
    """
    run, places = best_run(problem, search), written.baseline.rows.searchsorted(problem.rows)
    corners = np.empty((0, len(places)))
    if problem.populations is not None and problem.populations.corners is not None:
        corners = problem.populations.corners

    def worst_ratio(losses: Array) -> Array:
        values = -losses[places.argsort()]
        return written.worst_case(values, written.baseline.weights).weights[places]

    for done in range(_ROUNDS):
        losses = run.risk.patient_losses
        try:
            ratio, masses = worst_ratio(losses), problem.weights * losses
            if not done and (variance := run.risk.variance) > _CLOSE:
                # A smoothed rule could hedge against any fixed population by leaving patients half
                # decided. A real rule decides, so that is charged at what it would cost.
                drawn = _drawn_losses(run.risk, search.rng)
                cost = (worst_ratio(drawn) - ratio) @ (problem.weights * drawn)
                problem = replace(problem, indecision=max(float(cost), 0.0) / variance)
        except TimeLimitError:
            return replace(run, status=Status.TIME_LIMIT)
        is_close = done and ratio @ masses < (corners @ masses).max() + _CLOSE
        if is_close and not search.engine.clock.has_used():  # a solve cut short proves nothing
            return run
        corners = np.vstack([corners, ratio])
        problem = replace(problem, populations=Populations(corners=corners))
        run = search.run(problem, run)
        if search.engine.clock.has_used():
            return replace(run, status=Status.TIME_LIMIT)
    return replace(run, status=Status.FEASIBLE)


def _drawn_losses(risk: RampRisk, rng: np.random.Generator) -> Array:
    """Each patient's loss, with each smoothed decision settled by lot."""
    is_wrong = rng.random(len(risk.margin)) < ramp(risk.margin) / 2
    return replace(risk, margin=np.where(is_wrong, -1.0, 1.0)).patient_losses
