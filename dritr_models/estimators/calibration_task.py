"""Calibration as a task: choose a candidate, then take it through the model like any DR-ITR."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.problems import RobustProblem, RuleSpace
from dritr_models.core.solution import Status
from dritr_models.data.rules import Setting
from dritr_models.estimators.base import Learned
from dritr_models.estimators.candidates import Candidate, Field, TargetModel
from dritr_models.estimators.judging import (
    JUDGING_SHARE,
    judge_as_paper,
    judge_held_out,
)
from dritr_models.estimators.robust_task import RobustTask
from dritr_models.estimators.rule_path import Grid, RulePath, rough_search, trace_path
from dritr_models.solving.bsum import Effort, Run
from dritr_models.solving.engine import Engine
from dritr_models.solving.robust import Search


@dataclass(frozen=True, eq=False)
class CalibrationTask:
    """The rule for one target. A budget holds on `audience`, and is met through `priced`."""

    model: TargetModel
    grid: Grid
    as_paper: bool
    seed: int
    paths: dict[float, RulePath] = field(default_factory=dict)
    """The paths traced so far, by the cost of treating. The real cost's comes first."""
    extra_names: tuple[str, ...] = ()

    @property
    def columns(self) -> Index:
        return np.arange(self.space.size)

    @property
    def space(self) -> RuleSpace:
        return self.model.effects.space

    @property
    def audience(self) -> Array:
        return self._everyone()[0]

    @property
    def audience_weights(self) -> Array:
        return self._everyone()[1]

    @property
    def effect(self) -> Array:
        return self.model.effects.held_out - self.grid.cost

    def priced(self, price: float, settings: dict[str, Setting] | None) -> "CalibrationTask":
        return replace(self, grid=replace(self.grid, cost=self.grid.cost + price))

    def risk(self, theta: Array) -> float:
        rows = self.model.pooled.corrected(self.model.correction(None))
        return -float(rows.values(theta[None], self.grid.cost)[0])

    def solve(self, engine: Engine) -> Learned:
        return self._calibrate(engine).solve(engine)

    def write(self, engine: Engine, **options: Any) -> tuple[Any, str, dict[str, Setting]]:
        return self._calibrate(engine).write(engine, **options)

    def _calibrate(self, engine: Engine) -> "_Winner":
        effects, comparison = self.model.effects, self.model.comparison
        if self.grid.cost not in self.paths:
            self.paths[self.grid.cost] = trace_path(effects, self.grid, engine)
        path, shift = self.paths[self.grid.cost], comparison.shift(self.grid.k)
        if self.as_paper:
            candidate, account = judge_as_paper(self.model, path, shift)
        else:
            search = rough_search(engine, self.seed)
            candidate, account = judge_held_out(
                Field(self.model, path, self.grid.cost, search), shift
            )
        notes = (*effects.notes, *comparison.target.notes, *shift.notes)
        notes += () if self.as_paper else self.model.wild_notes
        if not path.is_complete or engine.clock.has_used(JUDGING_SHARE):
            notes += ("The time limit cut the calibration short, so fewer rules were compared.",)
        return _Winner(
            *(effects.trial, self.effect, self.seed, candidate.c, self.grid.k, candidate.alpha),
            settings={
                "effect_model": effects.name,
                "candidate": account.winner,
                "needed_radius": shift.radius,
            },
            notes=notes,
            candidate=candidate,
            path=path,
            attributes={"path_": next(iter(self.paths.values())), "calibration_": account},
        )

    def _everyone(self) -> tuple[Array, Array]:
        """The target's patients, those without an outcome included: they too may be treated."""
        target = self.model.comparison.target
        if target.table is None:
            return target.features, target.weights
        return target.table.features(target.encoding), target.table.weights


@dataclass(frozen=True, eq=False, kw_only=True)
class _Winner(RobustTask):
    """The winning candidate, which needs no search: only BSUM's last steps."""

    candidate: Candidate
    path: RulePath
    attributes: dict[str, Any]

    def _run(self, engine: Engine) -> tuple[Run, dict[str, Any]]:
        search, problem = Search(engine, np.random.default_rng(self.seed)), self.candidate.problem
        run = search.run(
            problem or self.path.problem.tuned(c=self.c, alpha=self.alpha), self.candidate.theta
        )
        if problem is None and len(self.path.problem.rows) < len(self.trial):
            run = search.transfer(run, self.problem())
        return search.finish(run, Effort()), {"effect_": self.effect, **self.attributes}

    def _notes(self, problem: RobustProblem, theta: Array, status: Status) -> tuple[str, ...]:
        """As for a standard ITR: advice on the choice of c is for users who made that choice."""
        return RobustTask._notes(replace(self, c=1.0), problem.tuned(c=1.0), theta, status)

    def _describe(self, problem: RobustProblem) -> tuple[str, dict[str, Setting]]:
        return "the best mean outcome in the target population", super()._describe(problem)[1]
