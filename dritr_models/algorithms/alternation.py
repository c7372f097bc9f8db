"""The rule for a set that only a model states: find a worst case, answer it, and repeat.

The rule answers every mixture of the worst cases found so far. Answering the last alone cycles.
"""

from dataclasses import replace

import numpy as np

from dritr_models.algorithms.bsum import BsumRun
from dritr_models.algorithms.population import WrittenSet
from dritr_models.algorithms.robust import Search
from dritr_models.core.arrays import Array
from dritr_models.core.populations import Populations
from dritr_models.core.problems import RobustProblem
from dritr_models.core.solution import Status

_ROUNDS = 60
_CLOSE = 2e-3
"""The search ends when the set's worst case is this near the found ones', in mean stakes."""


def alternate(problem: RobustProblem, written: WrittenSet, search: Search) -> BsumRun:
    """A run whose problem holds the worst cases found. It starts from any that `problem` has.

    `written` has the rows in the trial's order.
    """
    run, corners = search.robust(problem), list[Array]()
    places = written.baseline.rows.searchsorted(problem.rows)
    if problem.populations is not None and problem.populations.corners is not None:
        corners = list(problem.populations.corners)
    for _ in range(_ROUNDS):
        losses, values = run.risk.patient_losses, np.empty(len(places))
        values[places] = -losses
        worst = written.worst_case(values, written.baseline.weights)
        if corners and -worst.value < max(x @ (problem.weights * losses) for x in corners) + _CLOSE:
            return run
        corners.append(worst.weights[places])
        problem = replace(problem, populations=Populations(corners=np.array(corners)))
        run = search.run(problem, run)
        if search.engine.clock.has_used():
            return replace(run, status=Status.TIME_LIMIT)
    return replace(run, status=Status.FEASIBLE)
