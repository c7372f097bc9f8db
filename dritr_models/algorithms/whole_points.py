"""From a rule with free coefficients to a good one with whole points.

Rounding at one scale can lose most of a rule. So it is rounded at many, and the best roundings
are then improved a point at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from dritr_models.algorithms.supports import Bowl, objective_of, sampled
from dritr_models.backends.tolerances import FEASIBILITY
from dritr_models.core.arrays import Array, Mask
from dritr_models.core.problems import ConvexProblem, RobustProblem

_SCALES = 20
_IMPROVED, _SWEEPS = 3, 4
_OVERSHOOT = 1.4
"""The largest points may be clipped by this factor, to leave finer ones for the rest."""


@dataclass(frozen=True, eq=False)
class Rounded:
    """Each arm's coefficients, but for the first arm's, are ``worth * points / per``."""

    points: Array
    worth: float
    theta: Array
    objective: float


def round_to_points(
    problem: ConvexProblem | RobustProblem,
    theta: Array,
    per: Array,
    limit: int,
    worths: Sequence[float] | None,
    allowed: Mask,
) -> list[Rounded]:
    """Cards near `theta` on the `allowed` features, the best first, with a point worth one of
    `worths`: by default, whatever suits."""
    space, is_ramp = problem.space, isinstance(problem, RobustProblem)
    if isinstance(problem, RobustProblem):
        problem = sampled(problem)
        bowl = Bowl.at_boundary(problem, theta)
    else:
        bowl = Bowl.of(problem, theta)
    objective, ideal = objective_of(problem), space.to_original(theta)[1:, 1:] * per
    if np.abs(theta[space.slopes]).max(initial=0) <= FEASIBILITY:
        ideal = np.zeros_like(ideal)  # a solver's noise must not be scaled up to points
    largest = float(np.abs(ideal).max(initial=0)) or space.unit
    tops = np.union1d(np.linspace(1, _OVERSHOOT * limit, _SCALES), np.arange(limit)[-_SCALES:] + 1)

    def card(points: Array, worth: float, stretch: float) -> Rounded:
        table = np.pad(worth * points / per, ((1, 0), (1, 0)))
        whole = stretch * bowl.completed(space.to_scaled(table)[space.slopes] / stretch)
        return Rounded(points, worth, whole, objective(whole))

    scales = [(float(f"{largest / top:.2g}"), 1.0) for top in tops]
    if worths is not None:
        # The ramp's rule decides alike at any size, but a regression's size is its meaning.
        stretches = [(x, x * top / largest) for x in worths for top in tops] if is_ramp else []
        scales = [(worth, 1.0) for worth in worths] + stretches
    starts = [
        (card((stretch * ideal / worth).round().clip(-limit, limit) + 0.0, worth, stretch), stretch)
        for worth, stretch in dict.fromkeys(scales)
    ]
    starts.sort(key=lambda start: start[0].objective)
    improved = [
        _improve(start, partial(card, worth=start.worth, stretch=stretch), limit, allowed)
        for start, stretch in starts[:_IMPROVED]
    ]
    cards = sorted([*improved, *(start for start, _ in starts)], key=lambda x: x.objective)
    distinct = {(x.worth, x.points.tobytes()): x for x in reversed(cards)}
    return sorted(distinct.values(), key=lambda x: x.objective)


def _improve(best: Rounded, card: Callable[[Array], Rounded], limit: int, allowed: Mask) -> Rounded:
    for _ in range(_SWEEPS):
        before = best
        for arm, j, change in product(range(len(best.points)), np.flatnonzero(allowed), (1, -1)):
            points = best.points.copy()
            points[arm, j] += change
            if abs(points[arm, j]) <= limit:
                best = min(best, card(points), key=lambda x: x.objective)
        if best is before:
            break
    return best
