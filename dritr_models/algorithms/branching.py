"""The warm start for a soft loss under integer edits: branch and bound over all rows.

Folded parabolas do not lie below the loss, so a condensed MIQP can miss a better rule far away, and
the full one takes minutes at a thousand rows. Here each relaxation is a few Newton steps.
"""

import heapq
import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np

from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.folding import Pieces
from dritr_models.algorithms.newton import Descent, descend
from dritr_models.algorithms.steps import Limits
from dritr_models.backends.conflicts import is_infeasible, raise_if_infeasible
from dritr_models.backends.matrix import MatrixForm
from dritr_models.backends.tolerances import NOISE, SEARCH_GAP
from dritr_models.backends.verified import SEARCH_SECONDS, solve_quietly
from dritr_models.core.arrays import Array
from dritr_models.core.errors import InfeasibleError, SolverError
from dritr_models.core.problems import ConvexProblem, Quadratic
from dritr_models.formulations.expressions import label_of

_DAMPING = 1e-6
"""A slight ridge, for Newton steps where no row is on the curved part of its loss."""


@dataclass(frozen=True, eq=False)
class Searched(Descent[Pieces]):
    """The best point that satisfies the edits. It has `converged` unless time ran out first."""

    integers: dict[str, float]

    def hold(self, form: MatrixForm) -> MatrixForm:
        """`form` with its integers at this point's: folded rows would lure a solver elsewhere."""
        lower, upper = form.lower.copy(), form.upper.copy()
        for j in np.flatnonzero(form.integer):
            if (value := self.integers.get(label_of(form.variables[j]))) is not None:
                lower[j] = upper[j] = value
        return replace(form, lower=lower, upper=upper)


def search_integers(start: Pieces, engine: Engine) -> Searched:
    """Search from the relaxed optimum `start`, taking the branch with the lowest bound first."""
    root, order = _Branch(start.problem, Limits.of(start.problem, engine)), count()
    raise_if_infeasible(root.limits.model, root.limits.form)
    clock = engine.clock if engine.clock.limit else replace(engine.clock, limit=SEARCH_SECONDS)
    best = Searched(Iterate(start.theta), start, False, {})
    waiting = [(-math.inf, next(order), root, start)]
    while waiting and waiting[0][0] < _height(best) - SEARCH_GAP:
        _, _, branch, near = heapq.heappop(waiting)
        # Dive toward the nearer whole number, so that there is soon a rule to beat.
        while (found := branch.relax(near)) and _height(found) < _height(best) - SEARCH_GAP:
            if clock.has_used():
                return replace(best, converged=False)
            if not (halves := branch.split()):
                best = Searched(found.point, found.local, found.converged, branch.integers())
                break
            branch, near = halves[0], found.local
            heapq.heappush(waiting, (_height(found), next(order), halves[1], near))
    return best


def _height(descent: Descent[Pieces]) -> float:
    return descent.local.value + descent.point.penalty


@dataclass(eq=False)
class _Branch:
    """The edits and penalty alone, with some integers confined."""

    problem: ConvexProblem
    limits: Limits
    x: Array = field(default_factory=lambda: np.empty(0))
    """The answer of the latest Newton step."""

    def relax(self, near: Pieces) -> Descent[Pieces] | None:
        """The optimum with the integers free to be fractional; None if there is no point."""
        problem = self.problem
        try:
            return descend(
                partial(Pieces.at, problem, near.curvature),
                self._step,
                Iterate(near.theta),
                tolerance=SEARCH_GAP / 10,
                damping=_DAMPING * float(problem.weights.sum()),
                steps=300,
                local=near,
            )
        except InfeasibleError:
            return None

    def split(self) -> list["_Branch"]:
        """Either side of the most fractional integer, the nearer first; none if all are whole."""
        form = self.limits.form
        x = self.x.clip(form.lower, form.upper)
        fraction = abs(x - x.round()) * form.integer
        j = fraction.argmax()
        if fraction[j] <= NOISE:
            return []
        upper, lower = form.upper.copy(), form.lower.copy()
        upper[j], lower[j] = math.floor(x[j]), math.ceil(x[j])
        halves = [replace(form, upper=upper), replace(form, lower=lower)]
        branches = [replace(self, limits=replace(self.limits, form=half)) for half in halves]
        return branches if x[j] % 1 < 0.5 else branches[::-1]

    def integers(self) -> dict[str, float]:
        form = self.limits.form
        return {label_of(form.variables[j]): round(self.x[j]) for j in np.flatnonzero(form.integer)}

    def _step(self, quadratic: Quadratic) -> Iterate:
        step = self.limits.relaxation(quadratic)
        x = solve_quietly(self.limits.model, step)
        if x is None and is_infeasible(step):
            raise InfeasibleError("This branch holds no point.")
        if x is None:
            raise SolverError("highs failed on a relaxation. Try condense=False.")
        self.x = x
        return self.limits.point(x)
