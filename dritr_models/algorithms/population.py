"""Solving a rule's worst-case model, and the ambiguity sets that only such a model can state."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.engine import Engine
from dritr_models.backends.catalogue import MissingSolverError, find_solver
from dritr_models.backends.matrix import MatrixForm, read_model
from dritr_models.backends.verified import CheckedResult, solve_form
from dritr_models.core.ambiguity import WorstCase
from dritr_models.core.arrays import Array, Index, effective_size
from dritr_models.core.errors import (
    EditError,
    InfeasibleError,
    InputError,
    SolverError,
    TimeLimitError,
)
from dritr_models.core.populations import MeanLimit, Populations
from dritr_models.core.sets import Baseline
from dritr_models.formulations.population import (
    Writer,
    add_limits,
    aim_at_mean,
    aim_at_norm,
    build_reweighting,
)

_MOST_MEANS = 100
"""With more linear constraints than this, the dual is no longer small."""
_CHORDS = 20
_BEND = 1e-9
"""A chord may fall this far short of a convex function, relative to its size, by rounding."""


@dataclass(frozen=True, eq=False)
class WorstCaseSolution:
    """The worst population, and the rule's mean gain there."""

    value: float
    weights: Array
    """The density ratio at each row."""
    answer: CheckedResult


def solve_worst_case(
    model: pyo.ConcreteModel,
    solver: str | os.PathLike[str] = "auto",
    time_limit: float | None = None,
) -> WorstCaseSolution:
    """Solve a model from ``build_worst_case``. The answer is checked, and loaded into the model."""
    if not hasattr(model, "ratio"):
        raise InputError("solve_worst_case needs a model that build_worst_case returned.")
    return _solve(model, Engine.configure(solver, time_limit))


def _solve(model: pyo.ConcreteModel, engine: Engine) -> WorstCaseSolution:
    typical_cost = float(np.abs(read_model(model).cost).mean()) or 1 / len(model.ratio)
    form = read_model(model, 1 / typical_cost)
    answer = solve_form(model, form, engine.solver, engine.clock.for_solver())
    return WorstCaseSolution(
        answer.objective, np.array([v.value for v in model.ratio.values()]), answer
    )


@dataclass(frozen=True, eq=False)
class WrittenSet:
    """Records and the user's own constraints. A solver finds each of its worst cases."""

    populations: Populations
    baseline: Baseline
    writers: tuple[Writer, ...]
    engine: Engine = field(default_factory=Engine)
    """The fit's solver and clock."""
    notes: list[str] = field(default_factory=list)
    """Why another solver stands in for the user's, once one has had to."""

    def worst_case(self, values: Array, weights: Array) -> WorstCase:
        shares, model = weights / weights.sum(), self._model_for(weights)
        centred = values - shares @ values
        aim_at_mean(model, centred if centred.any() else np.ones(len(values)))
        try:
            ratio = self._solve(model).weights.clip(0)
        except MissingSolverError as error:
            raise MissingSolverError(
                f"A solver must find this ambiguity set's worst case. {error} Linear constraints "
                "need only HiGHS with k=math.inf or c=math.inf."
            ) from error
        except InfeasibleError as error:
            raise InfeasibleError(
                f"The ambiguity set is empty on these {len(values):,} rows, which are too few to "
                "meet its constraints. Give a larger c, or widen them.",
                error.conflict,
            ) from error
        mass = ratio * shares
        return WorstCase(float(mass @ values), ratio, effective_size(mass), math.nan, math.nan)

    def take(self, index: Index, weights: Array) -> "WrittenSet":
        """The functions write the set again, on these rows."""
        populations = self.populations.take(index, weights)
        return replace(self, populations=populations, baseline=self.baseline.take(index, weights))

    def smallest_radius(self, weights: Array) -> float:
        """The smallest c that leaves a population; infinite if none does."""
        k = self.populations.k
        model = self._write(replace(self.populations, c=math.inf), weights)
        aim_at_norm(model, k)
        try:
            return max(self._solve(model).value ** (1 if math.isinf(k) else 1 / k), 1.0)
        except InfeasibleError:
            return math.inf

    def _solve(self, model: pyo.ConcreteModel) -> WorstCaseSolution:
        """By the user's solver if it can: it was chosen for the rule's model, of another class."""
        asked = self.engine.solver or find_solver("auto")
        automatic = replace(self.engine, solver=find_solver("auto", verbose=asked.verbose))
        if self.notes or (asked.interface == "auto" and not asked.options):
            return _solve(model, automatic)
        try:
            return _solve(model, self.engine)
        except (InfeasibleError, TimeLimitError):
            raise
        except (SolverError, InputError) as error:
            found = _solve(model, automatic)
            reason = str(error).splitlines()[0].split(". ")[0].rstrip(".")
            if asked.interface == "auto":
                reason = "the solve failed with your solver_options"
            self.notes.append(
                f"The ambiguity set's worst cases were found by {found.answer.solver}, with its "
                f"usual options, because {reason}."
            )
            return found

    def _model_for(self, weights: Array) -> pyo.ConcreteModel:
        own = self.baseline.weights
        if np.allclose(weights / weights.sum(), own / own.sum(), atol=0, rtol=_BEND):
            return self._model
        return self._write(self.populations, weights)

    @cached_property
    def _model(self) -> pyo.ConcreteModel:
        return self._write(self.populations, self.baseline.weights)

    def _write(self, populations: Populations, weights: Array) -> pyo.ConcreteModel:
        model = build_reweighting(replace(self.baseline, weights=weights), self.writers)
        add_limits(model, populations)
        return model


def read_written(
    populations: Populations, baseline: Baseline, writers: Sequence[Writer]
) -> Populations | WrittenSet:
    """Narrow `populations` by the user's functions.

    Bounds and a few linear constraints on the ratio join the records' dual, and need no solver.
    """
    model = build_reweighting(baseline, writers)
    aim_at_mean(model, np.ones(len(baseline.rows)))
    form = read_model(model)
    _check_convex(form)
    ratios, sizes = list(model.ratio.values()), np.diff(form.matrix.indptr)
    is_on_ratios = list(map(id, form.variables)) == list(map(id, ratios))
    if form.nonlinear_constraints or not is_on_ratios or (sizes != 1).sum() > _MOST_MEANS:
        return WrittenSet(populations, baseline, tuple(writers))
    shares, box = baseline.weights / baseline.weights.sum(), np.array([form.lower, form.upper])
    means = list(populations.means)
    for j, row in enumerate(form.constraints):
        span = slice(*form.matrix.indptr[j : j + 2])
        places, prices = form.matrix.indices[span], form.matrix.data[span]
        sides = np.array([form.row_lower[j], form.row_upper[j]])
        if len(places) == 1 and prices[0]:
            low, high = np.sort(sides / prices[0])
            box[:, places[0]] = max(box[0, places[0]], low), min(box[1, places[0]], high)
            continue
        values, scale = np.zeros(len(shares)), form.row_scale[j]
        np.add.at(values, places, prices / scale / shares[places])
        means.append(MeanLimit(row.name, values, *(sides / scale).tolist()))
    is_open = not box[0].any() and np.isinf(box[1]).all()
    return replace(populations, means=tuple(means), box=None if is_open else box)


def _check_convex(form: MatrixForm) -> None:
    """Refuse a set whose worst case a solver could not prove. The variables' values change."""
    remedy = "A worst case is proven only over a convex set."
    if form.integer.any():
        name = form.variables[int(form.integer.argmax())].name
        raise EditError(f"The ambiguity set is not convex: {name} is an integer. {remedy}")
    rows = [row for row in form.nonlinear_constraints if id(row) in form.not_convex]
    if not rows:
        return
    sure = (x for x in rows if (x.has_lb() and x.has_ub()) or x.body.polynomial_degree() == 2)
    if (bent := next(sure, None)) is None:
        bent = _bent_wrongly(form, rows)
    if bent is not None:
        raise EditError(
            f"The ambiguity set is not convex, because of {bent}. {remedy} Keep a convex function "
            "below a limit, or a concave one above."
        )


def _bent_wrongly(form: MatrixForm, rows: list[Any]) -> Any:
    """A constraint that some chord shows to curve the wrong way, or None."""
    rng = np.random.default_rng(0)
    signs = np.array([1.0 if row.has_ub() else -1.0 for row in rows])

    def bodies(x: Array) -> Array:
        form.load_values(x)
        values = [pyo.value(row.body, exception=False) for row in rows]
        return signs * np.array([x if isinstance(x, float | int) else np.nan for x in values])

    for spread in np.geomspace(0.1, 2, _CHORDS):
        ends = rng.lognormal(rng.normal(0, spread, (2, 1)), spread, (2, len(form.variables)))
        ends = ends.clip(form.lower, form.upper)
        chord, middle = (bodies(ends[0]) + bodies(ends[1])) / 2, bodies(ends.mean(axis=0))
        if (above := middle > chord + _BEND * (1 + abs(chord))).any():
            return rows[int(above.argmax())]
    return None
