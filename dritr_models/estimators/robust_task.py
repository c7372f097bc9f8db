"""Fitting and writing a rule from each row's effect: the work behind DRITR and its relatives."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dritr_models.core.arrays import Array, Index, effective_size, sample_rows
from dritr_models.core.checks import check_choice, check_count
from dritr_models.core.errors import InfeasibleError, InputError
from dritr_models.core.problems import RobustProblem, RuleSpace
from dritr_models.core.risk import RampRisk
from dritr_models.core.solution import Status
from dritr_models.core.worst_case import worst_case
from dritr_models.data.folds import assign_folds
from dritr_models.data.rules import Setting
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import Learned
from dritr_models.formulations.convex import build_majorant
from dritr_models.formulations.editing import Edit, Reach
from dritr_models.formulations.edits import Fix
from dritr_models.formulations.exact import build_exact, check_exact
from dritr_models.formulations.joint import build_joint
from dritr_models.nuisance.effects import FOLDS
from dritr_models.solving.bsum import Effort, Run
from dritr_models.solving.engine import Engine
from dritr_models.solving.forms import describe_run, solve_exact, solve_joint
from dritr_models.solving.robust import ROUGH, Search, cross_validate_alpha

ALGORITHMS = ("bsum", "joint", "exact")
ALPHAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_SEARCH_ROWS = 20_000
"""Starts and penalties are compared on at most this many rows."""
_FEW_ROWS = 20
ROUNDING_SLOPE = 1e-5
"""A standardised slope below this is a solver's last digits."""


@dataclass(frozen=True, eq=False)
class RobustTask:
    """The DR-ITR for given effects: each row's benefit from the second arm, net of its cost."""

    trial: Trial
    effect: Array
    seed: int
    c: float = 1.0
    k: float = 2.0
    alpha: float | None = None
    """None to cross-validate it."""
    algorithm: str = "bsum"
    accelerate: bool = True
    folds: Index | None = None
    settings: dict[str, Setting] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    extra_names: tuple[str, ...] = ()
    scores: Array | None = None
    """Each row's doubly robust effect, net of its cost, where there are outcomes."""

    @property
    def columns(self) -> Index:
        return np.arange(self.trial.features.shape[1])

    @property
    def space(self) -> RuleSpace:
        return self.trial.ridge_space

    def problem(self) -> RobustProblem:
        trial = self.trial
        return RobustProblem.from_effects(
            *(self.space, trial.features, self.effect, trial.weights, trial.rows),
            c=self.c,
            k=self.k,
            alpha=self.alpha or 0.0,
        )

    def solve(self, engine: Engine) -> Learned:
        if self.algorithm == "exact":
            check_exact(len(self.trial), self.c, self.k)
        start_engine = engine if self.algorithm == "bsum" else engine.up_to(Reach.SCORES)
        run, attributes = self._run(start_engine)
        problem = run.risk.problem
        if self.algorithm == "joint":
            point, solution = solve_joint(run, engine)
        elif self.algorithm == "exact":
            problem = problem.tuned(c=self.c)
            point, solution = solve_exact(problem, run.point, engine)
        else:
            point, solution = run.point, describe_run(run, engine)
        notes = self.notes + self._notes(problem, point.theta, solution.status)
        return Learned(point, solution, *self._describe(problem), notes, attributes)

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        default = "majorant" if self.algorithm == "bsum" else self.algorithm
        form = check_choice("form", options.get("form", default), ("majorant", "joint", "exact"))
        if form == "exact":
            check_exact(len(self.trial), self.c, self.k)
        run = self._run(engine if form == "majorant" else engine.up_to(Reach.SCORES))[0]
        problem, theta = run.risk.problem, run.point.theta
        if (iteration := options.get("iteration")) is not None:
            if check_count("iteration", iteration, at_least=0) >= len(run.anchors):
                raise InputError(
                    f"BSUM took {len(run.anchors)} iterations, numbered from 0; got {iteration}."
                )
            theta = run.anchors[iteration]
        if form == "exact":
            problem = problem.tuned(c=self.c)
            model = build_exact(problem, theta)
        else:
            model = (build_joint if form == "joint" else build_majorant)(
                RampRisk.at(problem, theta)
            )
        return engine.edited(model), *self._describe(problem)

    def _run(self, engine: Engine) -> tuple[Run, dict[str, Any]]:
        problem, attributes = self.problem(), {"effect_": self.effect}
        effort = Effort(accelerate=self.accelerate, iterations=500 if self.accelerate else 5000)
        rough = ROUGH if self.accelerate else replace(ROUGH, accelerate=False, iterations=300)
        search = Search(engine, np.random.default_rng(self.seed), rough)
        rows = sample_rows(len(self.trial), _SEARCH_ROWS)
        sample = problem.take(rows) if len(rows) < len(self.trial) else problem
        if self.alpha is None:
            folds = assign_folds(self.trial, FOLDS, self.seed) if self.folds is None else self.folds
            alpha, risks = cross_validate_alpha(sample, folds[sample.order], ALPHAS, search)
            attributes["alpha_risks_"] = pd.Series(risks, pd.Index(ALPHAS, name="alpha"))
            problem, sample = problem.tuned(alpha=alpha), sample.tuned(alpha=alpha)
        run = search.robust(sample)
        if len(rows) < len(self.trial):
            run = search.transfer(run, problem)
        return _without_rounding(search.finish(run, effort), search), attributes

    def _describe(self, problem: RobustProblem) -> tuple[str, dict[str, Setting]]:
        aim = "the best mean outcome"
        if problem.c > 1:
            aim += f" in the worst population within c = {problem.c:.3g} (k = {problem.k:g})"
        return aim, {"c": problem.c, "k": problem.k, "alpha": problem.alpha, **self.settings}

    def _notes(self, problem: RobustProblem, theta: Array, status: Status) -> tuple[str, ...]:
        notes = []
        gains = problem.stakes * np.sign(problem.signed @ theta)
        if status is Status.TIME_LIMIT:
            notes.append("The time limit ended the search. This is the best rule found by then.")
        elif status is Status.FEASIBLE:
            notes.append("The search ended before it converged. This is the best rule found.")
        if (gains >= 0).all():
            return tuple(notes)  # every decision is right, so no population could do better
        if not math.isclose(problem.c, self.c) and status is not Status.TIME_LIMIT:
            notes.append(
                f"At c = {self.c:g} the worst case rests on a single loss and no longer guides "
                f"the rule. This is the rule for c = {problem.c:.3g}, the largest that does."
            )
        elif problem.c > 1:
            size = worst_case(gains, problem.c, problem.k, problem.weights).effective_size
            if size < min(_FEW_ROWS, effective_size(problem.weights) / 4):
                notes.append(
                    f"The worst population at c = {problem.c:g} amounts to {size:.0f} patients, so "
                    "the rule rests on very few rows. Consider a smaller c."
                )
        return tuple(notes)


def _without_rounding(run: Run, search: Search) -> Run:
    """A rule that gives everyone one arm has no slopes, unless an edit calls for them."""
    problem, point, engine = run.risk.problem, run.point, search.engine
    if not 0 < np.abs(point.theta[1:]).max() < ROUNDING_SLOPE * min(abs(point.theta[0]), 1.0):
        return run
    if not engine.edits:
        theta = np.append(point.theta[0], np.zeros(len(point.theta) - 1))
        original = np.append(*problem.space.to_original(theta))
        return replace(run, point=replace(point, theta=theta, original=original))
    edits: list[Edit] = [*engine.edits, *[Fix(name, 0) for name in problem.space.names]]
    try:
        flat = replace(search, engine=engine.with_edits(edits, problem.space))
        return flat.finish(flat.run(problem, run), Effort())
    except InfeasibleError:
        return run
